"""Gets, searches and lists the store's items. An expired item is never returned."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import NamedTuple, TypeVar

from langgraph.store.base import GetOp, ListNamespacesOp, MatchCondition, SearchOp

from langmem_rolling._internal.core import Core
from langmem_rolling.facts.metadata import read_filter
from langmem_rolling.recall.items import Scored
from langmem_rolling.storage import items
from langmem_rolling.storage.items import Clues, ItemRow, Labels, Namespace
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.vectors import Values

T = TypeVar("T")
Score = TypeVar("Score", float, float | None)

# Values are read a few at a time, as each may be large.
_LEAST_ROWS, _MOST_ROWS = 10, 256
_MOST_CLUES = 4
_LOWER, _UPPER = ("$eq", "$gt", "$gte"), ("$eq", "$lt", "$lte")
_WIDENING = 16


class Found(NamedTuple):
    labels: Labels
    row: ItemRow
    score: float | None = None


def is_live(row: ItemRow, now: int) -> bool:
    return row.expires_at is None or row.expires_at > now


def get(session: Session, op: GetOp, now: int) -> list[Found]:
    namespace = items.find_namespace(session, op.namespace)
    row = items.by_key(session, namespace.scope, op.key) if namespace else None
    return [Found(op.namespace, row)] if row and is_live(row, now) else []


def has_query(op: SearchOp) -> bool:
    return bool(op.query and op.query.strip())


def search(
    core: Core,
    session: Session,
    op: SearchOp,
    namespaces: Sequence[Namespace],
    vector: Values | None,
    now: int,
    unmatched: bool,
) -> list[Found]:
    """Return a page of items: the best for the query, or with none the last put."""
    if not namespaces:
        return []
    labels = {namespace.scope: namespace.labels for namespace in namespaces}
    scopes, wanted = list(labels), _Wanted(session, op.filter, now)
    candidates: Iterable[tuple[int, float | None]] = wanted.newest(scopes, op.offset + op.limit)
    skipped = op.offset
    if has_query(op):
        sieve = wanted.sieve if op.filter else None
        ranked = core.recall.items.ranked(session, scopes, op.query or "", vector, sieve)
        candidates = _distinct(chain(ranked, candidates)) if unmatched else ranked
    elif not op.filter:
        # Each of these is returned, so the earlier pages need no reading.
        candidates, skipped = _page(candidates, skipped, op.limit), 0
    found = _page(wanted.rows(candidates), skipped, op.limit)
    return [Found(labels[row.scope], row, score) for row, score in found]


def fixed_prefix(op: ListNamespacesOp) -> Labels:
    """Return labels with which every namespace that is listed must begin."""
    path = next((c.path for c in op.match_conditions or () if c.match_type == "prefix"), ())
    return tuple(path[: path.index("*")] if "*" in path else path)


def list_namespaces(
    session: Session, op: ListNamespacesOp, namespaces: Sequence[Namespace], now: int
) -> list[Labels]:
    shortened = (
        (namespace.labels[: op.max_depth], None)
        for namespace in namespaces
        if all(_matches(namespace.labels, condition) for condition in op.match_conditions or ())
        and items.newest(session, [namespace.scope], now, 1)
    )
    return [labels for labels, _ in _page(_distinct(shortened), op.offset, op.limit)]


class _Wanted:
    """Picks the live items that pass a filter."""

    def __init__(self, session: Session, wanted: Mapping[str, object] | None, now: int) -> None:
        self._session, self._now = session, now
        self._test = read_filter(wanted) if wanted else None
        # The database rules out most items by these, and the filter's own test has the last word.
        self._clues = _clues(wanted or {})

    def newest(self, scopes: Sequence[int], count: int) -> Iterator[tuple[int, None]]:
        before, count = sys.maxsize, max(count, _LEAST_ROWS)
        while True:
            ids = items.newest(self._session, scopes, self._now, count, before, self._clues)
            yield from ((item, None) for item in ids)
            if len(ids) < count:
                return
            before, count = ids[-1], count * _WIDENING

    def rows(self, candidates: Iterable[tuple[int, Score]]) -> Iterator[tuple[ItemRow, Score]]:
        waiting, size = iter(candidates), _LEAST_ROWS
        while some := dict(islice(waiting, size)):
            rows = {row.id: row for row in items.by_ids(self._session, some, self._clues)}
            for item, score in some.items():
                row = rows.get(item)
                if row and is_live(row, self._now) and (not self._test or self._test(row.value)):
                    yield row, score
            size = min(2 * size, _MOST_ROWS)

    def sieve(self, candidates: Iterable[Scored]) -> Iterator[Scored]:
        return ((row.id, score) for row, score in self.rows(candidates))


def _clues(wanted: Mapping[str, object]) -> Clues:
    pieces, bounds = [], []
    for keys, operator, operand in _comparisons(wanted, ()):
        if isinstance(operand, str) and operator == "$eq":
            pair = json.dumps({keys[-1]: operand}, ensure_ascii=False, separators=(",", ":"))
            pieces.append(items.encode(pair[1:-1]))
        elif isinstance(operand, int | float) and abs(operand) < sys.maxsize:
            sides = [False] * (operator in _LOWER) + [True] * (operator in _UPPER)
            bounds += [(keys, is_upper, float(operand)) for is_upper in sides]
    return Clues(pieces[:_MOST_CLUES], bounds[:_MOST_CLUES])


def _comparisons(wanted: object, keys: Labels) -> Iterator[tuple[Labels, str, object]]:
    """Yield what a filter demands, each as the keys to a field, an operator and its operand."""
    if not isinstance(wanted, Mapping):
        yield keys, "$eq", wanted
        return
    for name, inner in wanted.items():
        if keys and str(name).startswith("$"):
            yield keys, name, inner
        elif isinstance(name, str):
            yield from _comparisons(inner, (*keys, name))


def _matches(labels: Labels, condition: MatchCondition) -> bool:
    path = condition.path
    start = 0 if condition.match_type == "prefix" else len(labels) - len(path)
    return len(labels) >= len(path) and all(
        wanted in ("*", label) for wanted, label in zip(path, labels[start:], strict=False)
    )


def _distinct(pairs: Iterable[tuple[T, float | None]]) -> Iterator[tuple[T, float | None]]:
    seen: set[T] = set()
    for first, second in pairs:
        if first not in seen:
            seen.add(first)
            yield first, second


def _page(found: Iterable[T], offset: int, limit: int) -> Iterator[T]:
    return islice(found, min(offset, sys.maxsize), min(offset + limit, sys.maxsize))
