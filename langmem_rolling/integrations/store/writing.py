"""Puts, deletes and expires the store's items, and keeps the index in step with them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from langmem_rolling._internal.core import Core
from langmem_rolling.recall import index
from langmem_rolling.storage import items, threads
from langmem_rolling.storage.items import ItemRow, Labels
from langmem_rolling.storage.protocol import Session

SWEPT_AT_ONCE = 1_000


def lock_owner(session: Session, user_id: str) -> int:
    """Lock a user's scope, which is a new one if they were erased meanwhile."""
    while True:
        session.lock(scope := threads.ensure_scope(session, user_id))
        if threads.find_scope(session, user_id) == scope:
            return scope


def write(
    session: Session,
    labels: Labels,
    owner: int | None,
    changes: Mapping[str, ItemRow | None],
    now: int,
) -> int | None:
    """Put rows by key, or delete with None. Return the scope of any put. The owner is locked."""
    is_put = any(changes.values())
    namespace = (
        items.open_namespace(session, labels, owner)
        if is_put
        else items.lock_namespace(session, labels)
    )
    if namespace is None:
        return None
    scope, replaced, rows = namespace.scope, [], []
    for key, row in changes.items():
        if old := items.by_key(session, scope, key):
            replaced.append(old.id)
            if row and old.is_live(now):
                row = row._replace(created_at=old.created_at)
        if row:
            rows.append(row)
    items.delete(session, scope, replaced)
    if not is_put:
        items.drop_if_empty(session, scope)
        return None
    index.add_items(session, scope, [items.insert(session, scope, row) for row in rows])
    return scope


def renew(core: Core, read: Iterable[tuple[Labels, int]], now: int) -> None:
    """Start again the lifetimes of items that were read."""
    if due := _by_namespace(read):
        with core.database.write(flush=False) as session:
            for labels, ids in due:
                if items.lock_namespace(session, labels):
                    items.renew(session, ids, now)


def sweep(core: Core, now: int) -> int:
    """Delete one batch of expired items, and return its size."""
    with core.database.read() as session:
        due = _by_namespace(items.expired(session, now, SWEPT_AT_ONCE))
    if not due:
        return 0
    count = 0
    with core.database.write(flush=False) as session:
        for labels, ids in due:
            if namespace := items.lock_namespace(session, labels):
                # A reader may have renewed one meanwhile.
                ids = items.still_expired(session, ids, now)
                items.delete(session, namespace.scope, ids)
                items.drop_if_empty(session, namespace.scope)
                count += len(ids)
    return count


def _by_namespace(pairs: Iterable[tuple[Labels, int]]) -> list[tuple[Labels, list[int]]]:
    """Group ids, in the order in which their namespaces must be locked."""
    grouped = defaultdict(list)
    for labels, item in pairs:
        grouped[labels].append(item)
    return sorted(grouped.items())
