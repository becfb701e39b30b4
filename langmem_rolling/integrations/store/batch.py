"""Runs a batch of the store's operations: the reads on one snapshot, then the writes as one."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from langgraph.store.base import (
    GetOp,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
)

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow
from langmem_rolling.identity.callers import check_user, optional_id
from langmem_rolling.integrations.store import checks, reading, writing
from langmem_rolling.integrations.store.access import StoreAccess
from langmem_rolling.integrations.store.reading import Found
from langmem_rolling.storage.columns import pack_time, unpack_time
from langmem_rolling.storage.entries import ITEMS
from langmem_rolling.storage.items import ItemRow, Labels
from langmem_rolling.storage.vectors import Values


@dataclass(frozen=True)
class StoreOptions:
    owner: Callable[[Labels], object] | None
    unmatched: bool

    def owner_of(self, labels: Labels) -> str | None:
        return optional_id("What owner returns", self.owner(labels)) if self.owner else None


def run_batch(core: Core, options: StoreOptions, given: Iterable[Op]) -> Flow[list[Result]]:
    """Return each operation's result. As in LangGraph's stores, no read sees the batch's puts."""
    ops, now = list(given), pack_time(core.settings.now())
    changes: dict[Labels, dict[str, ItemRow | None]] = defaultdict(dict)
    for op in ops:
        checks.check(op)
        if isinstance(op, PutOp):
            changes[tuple(op.namespace)][op.key] = checks.row_of(op, now)
    owners = {
        labels: options.owner_of(labels) for labels, rows in changes.items() if any(rows.values())
    }
    access = StoreAccess.of_run(core)
    for user_id in owners.values():
        check_user(access.user_id, user_id)
    results: list[Result] = [None] * len(ops)
    if not all(isinstance(op, PutOp) for op in ops):
        results = yield from _read(core, options, access, ops, now)
    if changes:
        with core.database.write() as session:
            for labels in changes:
                access.check(session, labels, reads=False)
            users = sorted(set(filter(None, owners.values())))
            scopes: dict[str | None, int] = {u: writing.lock_owner(session, u) for u in users}
            written = [
                writing.write(session, labels, scopes.get(owners.get(labels)), changes[labels], now)
                for labels in sorted(changes)
            ]
        writing.sweep(core, now)
        for scope in filter(None, written):
            yield from core.recall.catch_up(scope, [ITEMS])
    return results


def sweep_all(core: Core) -> int:
    """Delete all items that have expired, and return their count."""
    now, count = pack_time(core.settings.now()), 0
    while swept := writing.sweep(core, now):
        count += swept
    return count


def _read(
    core: Core, options: StoreOptions, access: StoreAccess, ops: list[Op], now: int
) -> Flow[list[Result]]:
    vectors: dict[int, Values | None] = {}
    for at, op in enumerate(ops):
        if isinstance(op, SearchOp) and reading.has_query(op):
            with core.database.read() as session:
                scopes = [one.scope for one in access.under(session, op.namespace_prefix)]
            vectors[at] = yield from core.recall.items.prepare(op.query or "", scopes)
    results: list[Result] = []
    renewed: list[Found] = []
    with core.database.read() as session:
        for at, op in enumerate(ops):
            if isinstance(op, PutOp):
                results.append(None)
            elif isinstance(op, ListNamespacesOp):
                namespaces = access.under(session, reading.fixed_prefix(op))
                results.append(reading.list_namespaces(session, op, namespaces, now))
            elif isinstance(op, GetOp):
                access.check(session, op.namespace, reads=True)
                found = reading.get(session, op._replace(namespace=tuple(op.namespace)), now)
                results.append(_item(found[0]) if found else None)
                renewed += found if op.refresh_ttl else []
            else:
                namespaces, vector = access.under(session, op.namespace_prefix), vectors.get(at)
                found = reading.search(
                    core, session, op, namespaces, vector, now, options.unmatched
                )
                results.append(list(map(_search_item, found)))
                renewed += found if op.refresh_ttl else []
    writing.renew(core, renewed, now)
    return results


def _item(found: Found) -> Item:
    labels, row, _ = found
    created, updated = unpack_time(row.created_at), unpack_time(row.updated_at)
    return Item(
        namespace=labels, key=row.key, value=row.value, created_at=created, updated_at=updated
    )


def _search_item(found: Found) -> SearchItem:
    labels, row, score = found
    times = unpack_time(row.created_at), unpack_time(row.updated_at)
    return SearchItem(labels, row.key, row.value, *times, score)
