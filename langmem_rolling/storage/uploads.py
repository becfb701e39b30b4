"""Queries on our record of what is in a vector store."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from langmem_rolling.storage.columns import among
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread

RESERVED, ATTACHED, RETRACTED, DELETED = range(4)
"""The values of `state`. It never falls, but from DELETED to RETRACTED when a file lands late."""


class Store(NamedTuple):
    """A row of `memory_stores`."""

    id: str
    tag: str


class Upload(NamedTuple):
    """A row of `memory_uploads`."""

    id: int
    scope: int
    thread: int
    store: str
    start: int
    stop: int
    filename: str
    file_id: str | None
    state: int
    in_doubt: int
    created_at: int
    """Seconds since 1970."""


_COLUMNS = ", ".join(Upload._fields)
_LIVE = f"state IN ({RESERVED}, {ATTACHED})"
_DROP_DELETED = f"DELETE FROM memory_uploads WHERE state = {DELETED} AND in_doubt = 0"


def retract(session: Session, thread: Thread, positions: Collection[int] | None) -> None:
    """Withdraw the files that hold any of these positions, or with None all of the thread's.

    They leave recall at once, and the store when a mirror next reaches it.
    """
    for upload in _select(session, f"thread = ? AND {_LIVE}", thread.id):
        if positions is None or any(at in positions for at in range(upload.start, upload.stop)):
            withdraw(session, upload)


def withdraw(session: Session, upload: Upload, state: int | None = None) -> bool:
    """Retract one file, if it is live or in the given state. Tell whether it was."""
    condition = _LIVE if state is None else f"state = {state}"
    return _update(session, upload, f"state = {RETRACTED}", condition)


def find_store(session: Session, id_or_name: str) -> Store | None:
    rows = session.execute(
        "SELECT id, tag FROM memory_stores WHERE id = ? OR name = ?", [id_or_name, id_or_name]
    )
    return Store(*rows[0]) if rows else None


def register_store(session: Session, store: Store, name: str | None) -> Store:
    """Record a store. Return what another process recorded, if it came first."""
    session.execute(
        "INSERT INTO memory_stores (id, name, tag) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
        [store.id, name, store.tag],
    )
    if name is not None and find_store(session, name) is None:
        session.execute("UPDATE memory_stores SET name = ? WHERE id = ?", [name, store.id])
    return find_store(session, name or store.id) or store


def drop_store(session: Session, store: Store) -> None:
    """Retract all that was in a store that no longer exists. Its files outlive it."""
    session.execute(
        f"UPDATE memory_uploads SET state = {RETRACTED} WHERE store = ? AND {_LIVE}", [store.id]
    )
    session.execute("DELETE FROM memory_stores WHERE id = ?", [store.id])


def reserve(
    session: Session, store: Store, thread: Thread, stretch: range, filename: str, now: int
) -> Upload:
    values = (thread.scope, thread.id, store.id, stretch.start, stretch.stop, filename)
    row = (*values, None, RESERVED, 1, now)
    ((key,),) = session.execute(
        f"""INSERT INTO memory_uploads ({_COLUMNS.removeprefix("id, ")})
            VALUES ({", ".join("?" * len(row))}) RETURNING id""",
        row,
    )
    return Upload(key, *row)


def set_file(session: Session, upload: Upload, in_doubt: bool) -> bool:
    """Record the file that an upload made. Tell whether it is still wanted."""
    change, values = "file_id = ?, in_doubt = ?", (upload.file_id, int(in_doubt))
    if _update(session, upload, change, f"state = {RESERVED}", *values):
        return True
    _update(session, upload, f"{change}, state = {RETRACTED}", "TRUE", *values)
    return False


def set_attached(session: Session, upload: Upload) -> bool:
    """Record that a file is in the store. Tell whether it is still wanted."""
    return _update(session, upload, f"state = {ATTACHED}", f"state = {RESERVED}")


def set_deleted(session: Session, gone: Iterable[Upload]) -> None:
    """Record that retracted files are gone, unless another has landed since a row was read."""
    same_file = "COALESCE(file_id, '') = ?"
    for upload in gone:
        _update(session, upload, f"state = {DELETED}", same_file, upload.file_id or "")
    session.execute(_DROP_DELETED)


def settle(session: Session, settled: Iterable[Upload]) -> None:
    """Record that no unknown copy of these files is left."""
    for upload in settled:
        _update(session, upload, "in_doubt = 0", "TRUE")
    session.execute(_DROP_DELETED)


def covered(session: Session, store: Store, thread: Thread) -> list[range]:
    """Return the stretches of a thread that are in a store or on their way, in order."""
    rows = session.execute(
        f"""SELECT start, stop FROM memory_uploads
            WHERE thread = ? AND {_LIVE} AND store = ? ORDER BY start""",
        [thread.id, store.id],
    )
    return [range(*row) for row in rows]


def in_state(session: Session, store: Store, state: int) -> list[Upload]:
    return _select(session, "state = ? AND store = ?", state, store.id)


def to_clear(session: Session) -> list[Upload]:
    """Return, for every store, what is retracted and what may have left a stray copy."""
    doubtful = f"state IN ({ATTACHED}, {DELETED}) AND in_doubt = 1"
    return _select(session, f"state = {RETRACTED} OR ({doubtful})")


def any_attached(session: Session, store: Store, scope: int) -> bool:
    where = f"scope = ? AND state = {ATTACHED} AND store = ?"
    return bool(
        session.execute(f"SELECT 1 FROM memory_uploads WHERE {where} LIMIT 1", [scope, store.id])
    )


def attached(session: Session, scope: int, file_id: str) -> Upload | None:
    """Return the record of a file, if it is one that this scope may still be shown."""
    found = _select(session, f"scope = ? AND state = {ATTACHED} AND file_id = ?", scope, file_id)
    return found[0] if found else None


def mentions(session: Session, scope: int, ids: Collection[int]) -> dict[int, tuple[int, int]]:
    """Return when each of these messages last came up, and how often it has."""
    chosen, keys = among(session, "id", ids)
    rows = session.execute(
        f"SELECT id, mentioned_at, mentions FROM memory_messages WHERE scope = ? AND {chosen}",
        [scope, keys],
    )
    return {key: (moment, count) for key, moment, count in rows}


def _update(session: Session, upload: Upload, change: str, condition: str, *params: object) -> bool:
    sql = f"UPDATE memory_uploads SET {change} WHERE {condition} AND scope = ? AND id = ?"
    return bool(session.execute(f"{sql} RETURNING id", [*params, upload.scope, upload.id]))


def _select(session: Session, where: str, *params: object) -> list[Upload]:
    rows = session.execute(
        f"SELECT {_COLUMNS} FROM memory_uploads WHERE {where} ORDER BY id", params
    )
    return list(map(Upload._make, rows))
