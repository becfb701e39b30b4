"""Merges a file's store items into the namespaces of the user who imports it."""

from collections.abc import Callable, Collection

from langmem_rolling.integrations.store import writing
from langmem_rolling.storage import items
from langmem_rolling.storage.items import Labels
from langmem_rolling.storage.protocol import Session
from langmem_rolling.transfer.readers.conversation import StoredItems

Owners = Collection[Callable[[Labels], str | None]]


def is_theirs(session: Session, scope: int, user_id: str, labels: Labels, owners: Owners) -> bool:
    """Tell whether an import may write to a namespace. A file can name anyone's."""
    if namespace := items.lock_namespace(session, labels):
        return namespace.owner == scope
    return not owners or any(owner_of(labels) == user_id for owner_of in owners)


def merge(session: Session, scope: int, given: StoredItems, now: int) -> int:
    """Put the items that are new, or newer than those of their keys, and return their count."""
    namespace = items.find_namespace(session, given.labels)
    due = {}
    for row in given.rows:
        held = items.by_key(session, namespace.scope, row.key) if namespace else None
        if held is None or held.updated_at < row.updated_at:
            due[row.key] = row
    writing.write(session, given.labels, scope, due, now)
    return len(due)
