"""A whole message as JSON, and back. Reading runs no code that the data names."""

import base64
import dataclasses
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache
from operator import attrgetter, methodcaller
from typing import Any
from uuid import UUID

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, messages_from_dict
from ormsgpack import MsgpackEncodeError, packb, unpackb
from pydantic import BaseModel

from langmem_rolling.errors import InvalidInputError

MAX_MESSAGE_BYTES = 64 * 2**20
MAX_DEPTH = 256
"""No less than a checkpoint can hold, and within Python's stack for any later window."""

_TOO_DEEP = (
    "A message holds data that is circular or nested too deeply to store (about 250 levels). "
    "Flatten it, or pass it as text."
)
_EMPTY_BY_DEFAULT = ("additional_kwargs", "response_metadata", "tool_calls", "invalid_tool_calls")
_SPOKEN: dict[str, type[BaseMessage]] = {"human": HumanMessage, "ai": AIMessage}
_set = object.__setattr__
_TAG = "$type"
_iso, _parts = methodcaller("isoformat"), attrgetter("days", "seconds", "microseconds")
_TAGGED: dict[str, tuple[Any, Callable[[Any], object], Callable[[Any], object]]] = {
    "dict": (dict, lambda pairs: list(map(list, pairs.items())), dict),
    "tuple": (tuple, list, tuple),
    "set": (set, list, set),
    "frozenset": (frozenset, list, frozenset),
    "bytes": (bytes | bytearray, lambda data: base64.b64encode(data).decode(), base64.b64decode),
    "datetime": (datetime, _iso, datetime.fromisoformat),
    "date": (date, _iso, date.fromisoformat),
    "time": (time, _iso, time.fromisoformat),
    "timedelta": (timedelta, lambda span: [*_parts(span)], lambda parts: timedelta(*parts)),
    "decimal": (Decimal, str, Decimal),
    "uuid": (UUID, str, UUID),
    "document": (Document, dict, lambda fields: Document(**fields)),
    "message": (BaseMessage, lambda message: _fields(message), lambda fields: _message(fields)),
}
"""By its tag, each class that JSON lacks, how it is written, and how it is read."""


def dump_message(message: BaseMessage) -> bytes:
    """Return the message as JSON in UTF-8, in which lone surrogates are let through."""
    if isinstance(message.content, str):
        _check_size(len(message.content))
    with refusing_deep_data():
        fields = {name: _tagged(value) for name, value in _fields(message).items()}
        text = json.dumps(fields, ensure_ascii=False, separators=(",", ":"))
    if text.count("{") + text.count("[") > MAX_DEPTH and _depth(fields) > MAX_DEPTH:
        raise InvalidInputError(_TOO_DEEP)
    body = text.encode("utf-8", "surrogatepass")
    _check_size(len(body))
    return body


@contextmanager
def refusing_deep_data() -> Iterator[None]:
    """Explain why Python or the serialiser gave up on a message's data."""
    try:
        yield
    except (RecursionError, MsgpackEncodeError) as error:
        if "recursion" not in str(error).lower():
            raise
        raise InvalidInputError(_TOO_DEEP) from None


def load_message(body: bytes) -> BaseMessage:
    """Return the message that `dump_message` was given."""
    text = body.decode("utf-8", "surrogatepass")
    return _message(json.loads(text, object_hook=_untag if _TAG in text else None))


def restore(kind: type[BaseMessage], fields: dict[str, Any]) -> BaseMessage:
    """Make a message of all the fields that a valid one had. Validating would take far longer."""
    message = object.__new__(kind)
    _set(message, "__dict__", fields)
    _set(message, "__pydantic_fields_set__", set(fields))
    _set(message, "__pydantic_extra__", {})
    _set(message, "__pydantic_private__", None)
    return message


def _fields(message: BaseMessage) -> dict[str, Any]:
    return {
        name: value
        for name, value in message
        if value is not None and (name not in _EMPTY_BY_DEFAULT or value)
    }


def _message(fields: dict[str, Any]) -> BaseMessage:
    kind = _SPOKEN.get(fields["type"])
    if kind and (empty := unpackb(_packed_defaults(kind))).keys() >= fields.keys():
        return restore(kind, empty | fields)
    return messages_from_dict([{"type": fields["type"], "data": fields}])[0]


@cache
def _packed_defaults(kind: type[BaseMessage]) -> bytes:
    """Unpacking these gives each message lists and dicts of its own."""
    return packb(vars(kind(content="")) | {"id": None})


def _check_size(size: int) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise InvalidInputError(
            f"A message of {size / 2**20:,.1f} MB passes the limit of {MAX_MESSAGE_BYTES >> 20} MB."
            " Split it, or keep the data elsewhere and send a link to it."
        )


def _depth(data: Any) -> int:
    depth, level = 0, [data]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [x for item in level for x in (item.values() if isinstance(item, dict) else item)]
    return depth


def _tagged(value: Any) -> Any:
    if isinstance(value, Enum):
        return _tagged(value.value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [_tagged(item) for item in value]
    if isinstance(value, dict) and _TAG not in value and all(isinstance(k, str) for k in value):
        return {key: _tagged(item) for key, item in value.items()}
    for tag, (kind, write, _) in _TAGGED.items():
        if isinstance(value, kind):
            return {_TAG: tag, "value": _tagged(write(value))}
    # The application's own classes come back as their data.
    if isinstance(value, BaseModel):
        return _tagged(dict(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: _tagged(getattr(value, f.name)) for f in dataclasses.fields(value)}
    return _tagged(value.tolist()) if hasattr(value, "tolist") else repr(value)


def _untag(fields: dict[str, Any]) -> object:
    if _TAG not in fields:
        return fields
    _, _, read = _TAGGED[fields[_TAG]]
    return read(fields["value"])
