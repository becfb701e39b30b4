"""Gets, searches and lists the store's items. An expired item is never returned."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby, islice, takewhile
from typing import Any, TypeVar

from langgraph.store.base import (
    GetOp,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    Result,
    SearchItem,
    SearchOp,
)

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow
from langmem_rolling.facts.metadata import read_filter
from langmem_rolling.identity.callers import check_user
from langmem_rolling.identity.sharing import shared_ids
from langmem_rolling.integrations.store import writing
from langmem_rolling.recall.items import Scored
from langmem_rolling.storage import items
from langmem_rolling.storage.columns import unpack_time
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


class Reader:
    """The reads of one batch. One held to a user sees theirs, their shared ids' and nobody's."""

    def __init__(self, core: Core, user_id: str | None, now: int, unmatched: bool) -> None:
        self._core, self._now, self._unmatched = core, now, unmatched
        self._user_id, self._shared = user_id, shared_ids(core, user_id)
        self._to_renew: list[tuple[Labels, int]] = []

    def answer(self, ops: Sequence[Op]) -> Flow[list[Result]]:
        """Return each operation's result on one snapshot. That of a put is None."""
        vectors: dict[int, Values | None] = {}
        for at, op in enumerate(ops):
            if isinstance(op, SearchOp) and op.query and op.query.strip():
                with self._core.database.read() as session:
                    scopes = [one.scope for one in self._under(session, op.namespace_prefix)]
                vectors[at] = yield from self._core.recall.items.prepare(op.query, scopes)
        results: list[Result] = [None] * len(ops)
        with self._core.database.read() as session:
            for at, op in enumerate(ops):
                if isinstance(op, GetOp):
                    results[at] = self._get(session, op)
                elif isinstance(op, SearchOp):
                    results[at] = self._search(session, op, vectors.get(at))
                elif isinstance(op, ListNamespacesOp):
                    results[at] = self._list(session, op)
        writing.renew(self._core, self._to_renew, self._now)
        return results

    def _get(self, session: Session, op: GetOp) -> Item | None:
        if not (namespace := items.find_namespace(session, op.namespace)):
            return None
        check_user(self._user_id, namespace.user_id, self._shared)
        row = items.by_key(session, namespace.scope, op.key)
        return Item(**self._read(op, namespace, row)) if row and row.is_live(self._now) else None

    def _search(self, session: Session, op: SearchOp, vector: Values | None) -> list[SearchItem]:
        """Return a page of items: the best for the query, or with none the last put."""
        namespaces = {one.scope: one for one in self._under(session, op.namespace_prefix)}
        if not namespaces:
            return []
        scopes, wanted = list(namespaces), _Wanted(session, op.filter, self._now)
        candidates: Iterable[tuple[int, float | None]] = wanted.newest(scopes, op.offset + op.limit)
        skipped = op.offset
        if op.query and op.query.strip():
            sieve = wanted.sieve if op.filter else None
            ranked = self._core.recall.items.ranked(session, scopes, op.query, vector, sieve)
            candidates = _distinct(chain(ranked, candidates)) if self._unmatched else ranked
        elif not op.filter:
            # Each of these is returned, so the earlier pages need no reading.
            candidates, skipped = _page(candidates, skipped, op.limit), 0
        return [
            SearchItem(**self._read(op, namespaces[row.scope], row), score=score)
            for row, score in _page(wanted.rows(candidates), skipped, op.limit)
        ]

    def _list(self, session: Session, op: ListNamespacesOp) -> list[Labels]:
        conditions = op.match_conditions or ()
        path = next((one.path for one in conditions if one.match_type == "prefix"), ())
        shortened = (
            namespace.labels[: op.max_depth]
            for namespace in self._under(session, tuple(takewhile(lambda x: x != "*", path)))
            if all(_matches(namespace.labels, condition) for condition in conditions)
            and items.newest(session, [namespace.scope], self._now, 1)
        )
        return [labels for labels, _ in _page(groupby(shortened), op.offset, op.limit)]

    def _under(self, session: Session, prefix: Labels) -> list[Namespace]:
        readable, found = {None, self._user_id, *self._shared}, items.under(session, prefix)
        return [one for one in found if one.user_id in readable] if self._user_id else found

    def _read(self, op: GetOp | SearchOp, namespace: Namespace, row: ItemRow) -> dict[str, Any]:
        """Return the fields of LangGraph's item, and note that its lifetime may start again."""
        if op.refresh_ttl and row.ttl is not None:
            self._to_renew.append((namespace.labels, row.id))
        return {
            "namespace": namespace.labels,
            "key": row.key,
            "value": row.value,
            "created_at": unpack_time(row.created_at),
            "updated_at": unpack_time(row.updated_at),
        }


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
                if row and row.is_live(self._now) and (not self._test or self._test(row.value)):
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
