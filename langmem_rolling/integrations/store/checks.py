"""Checks the store's operations, so that a batch is refused before any of it is done."""

from collections.abc import Mapping
from datetime import timedelta

from langgraph.store.base import (
    GetOp,
    ListNamespacesOp,
    Op,
    PutOp,
    SearchOp,
    TTLConfig,
    validate_op_namespace,
)

from langmem_rolling.errors import InvalidInputError
from langmem_rolling.facts.metadata import pack_json, read_filter
from langmem_rolling.storage.items import ItemRow, encode, path_of

MAX_VALUE_BYTES = 16 * 2**20
# PostgreSQL can't index a much longer one.
MAX_NAME_BYTES = 2_048
_LONGEST_TTL = timedelta(days=365_000)


def check(op: Op) -> None:
    """Raise if an operation is malformed. The value of a put is checked by `row_of`."""
    if not isinstance(op, GetOp | SearchOp | PutOp | ListNamespacesOp):
        raise InvalidInputError(f"A batch takes LangGraph's four operations, not {op!r:.80}.")
    validate_op_namespace(op)
    if isinstance(op, ListNamespacesOp):
        _check_count("max_depth", op.max_depth or 0)
        for kind, _ in op.match_conditions or ():
            if kind not in ("prefix", "suffix"):
                raise InvalidInputError(f'match_type must be "prefix" or "suffix", not {kind!r}.')
    elif not isinstance(op[0], tuple | list):
        raise InvalidInputError(f"A namespace must be a tuple of labels, not {op[0]!r:.80}.")
    if isinstance(op, GetOp | PutOp):
        if not isinstance(op.key, str):
            raise InvalidInputError(f"A key must be a string, not {op.key!r:.80}.")
        return
    _check_count("limit", op.limit)
    _check_count("offset", op.offset)
    if isinstance(op, SearchOp):
        read_filter({} if op.filter is None else op.filter)
        if not isinstance(op.query, str | None):
            raise InvalidInputError(f"query must be a string or None, not {op.query!r:.80}.")


def row_of(op: PutOp, now: int) -> ItemRow | None:
    """Return what a put stores at a packed time, or None if it deletes."""
    if op.value is None:
        return None
    if not op.namespace:
        raise InvalidInputError("An item's namespace can't be empty.")
    for name, data in (("namespace", path_of(op.namespace)), ("key", encode(op.key))):
        if len(data) > MAX_NAME_BYTES:
            raise InvalidInputError(
                f"An item's {name} takes {len(data):,} bytes, and the limit is {MAX_NAME_BYTES:,}."
            )
    fields: object = [] if op.index is False else op.index
    if fields is not None and not (
        isinstance(fields, list | tuple) and all(isinstance(path, str) for path in fields)
    ):
        raise InvalidInputError(
            f"index must be a list of paths, False or None, not {fields!r:.80}."
        )
    if not isinstance(op.value, Mapping):
        raise InvalidInputError(f"An item's value must be a dict, not {type(op.value).__name__}.")
    data, ttl = pack_json("An item's value", op.value, MAX_VALUE_BYTES), _lifetime(op.ttl)
    return ItemRow(op.key, data, fields, now, now, ttl, None if ttl is None else now + ttl)


def ttl_config(option: object) -> TTLConfig | None:
    """Return the `ttl` option as LangGraph's settings. A number is their `default_ttl`."""
    if option is None:
        return None
    given = dict(option) if isinstance(option, Mapping) else {"default_ttl": option}
    if unknown := given.keys() - TTLConfig.__annotations__.keys():
        known = ", ".join(TTLConfig.__annotations__)
        raise InvalidInputError(f"ttl has no setting {unknown.pop()!r}. It has {known}.")
    _lifetime(given.get("default_ttl"))
    return TTLConfig(**given)  # type: ignore[no-any-return, typeddict-item, unused-ignore]


def _lifetime(minutes: object) -> int | None:
    if minutes is None:
        return None
    if isinstance(minutes, bool) or not isinstance(minutes, int | float) or not minutes >= 0:
        raise InvalidInputError(f"A ttl must be a number of minutes, not {minutes!r:.80}.")
    lifetime = timedelta(minutes=min(minutes, _LONGEST_TTL / timedelta(minutes=1)))
    return lifetime // timedelta.resolution


def _check_count(name: str, count: object) -> None:
    if not isinstance(count, int) or count < 0:
        raise InvalidInputError(f"{name} must be a whole number, 0 or more, not {count!r:.80}.")
