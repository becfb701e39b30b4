"""Queries on threads, and on the scopes that own them."""

from dataclasses import dataclass
from operator import attrgetter

from langmem_rolling.storage.columns import pack_text, unpack_text
from langmem_rolling.storage.protocol import Session

_SELECT = """
    SELECT t.id, t.name, t.chain, s.user_id,
           t.scope, t.head, t.length, t.opened_at, t.epoch, t.listed, s.epoch,
           t.erasures, t.step, t.opened_step, t.mixed_until
    FROM memory_threads t JOIN memory_scopes s ON s.id = t.scope
"""
_CHANGING: tuple[str, ...] = ("head", "length", "opened_at", "epoch", "listed", "erasures")
_CHANGING += ("step", "opened_step", "mixed_until")
_DATES = "SELECT created_at FROM memory_messages m WHERE m.scope = t.scope AND m.erased = 0"
# The branch is searched only if its head is erased.
_SAVE = f"""
    UPDATE memory_threads AS t SET {" = ?, ".join(_CHANGING)} = ?, updated_at = COALESCE(
        ({_DATES} AND m.id = ?),
        ({_DATES} AND m.thread = t.id AND m.active = 1 ORDER BY position DESC LIMIT 1))
    WHERE id = ?
"""


@dataclass(frozen=True)
class Thread:
    """A row of `memory_threads`, with its scope's user and epoch."""

    id: int
    name: str
    """The `thread_id` that callers know it by."""
    chain: str
    user_id: str | None
    scope: int
    head: int | None
    length: int
    opened_at: int
    epoch: int
    listed: int | None
    scope_epoch: int
    erasures: int
    step: int | None
    opened_step: int | None
    mixed_until: int


def find(session: Session, name: str, chain: str = "") -> Thread | None:
    found = _select(session, "t.name = ? AND t.chain = ?", pack_text(name), pack_text(chain))
    return found[0] if found else None


def get(session: Session, thread: int) -> Thread:
    """Return a thread by its row id. Threads are emptied, but never deleted."""
    return _select(session, "t.id = ?", thread)[0]


def locked(session: Session, thread: Thread) -> Thread:
    """Lock a thread's scope for writing, and return the thread as it then stands."""
    while True:
        session.lock(thread.scope)
        current = get(session, thread.id)
        if current.scope == thread.scope:
            return current
        thread = current


def with_chains(session: Session, name: str) -> list[Thread]:
    """Return a thread and the chains of its sub-agents."""
    return _select(session, "t.name = ?", pack_text(name))


def in_scope(session: Session, scope: int) -> list[Thread]:
    return _select(session, "t.scope = ?", scope)


def latest_other(session: Session, thread: Thread) -> Thread | None:
    """Return the newest of the other threads in a thread's scope."""
    newest = "t.id = (SELECT MAX(id) FROM memory_threads WHERE scope = ? AND id <> ?)"
    return next(iter(_select(session, newest, thread.scope, thread.id)), None)


def with_their_chains(session: Session, scope: int) -> list[Thread]:
    """Return a scope's threads, and the chains of their sub-agents."""
    return _select(session, "t.name IN (SELECT name FROM memory_threads WHERE scope = ?)", scope)


def every(session: Session) -> list[Thread]:
    """Return every user's threads, without the chains of sub-agents."""
    return _select(session, "t.chain = ''")


def create(session: Session, name: str, chain: str, scope: int) -> Thread:
    """Create a thread, or return the one that another process has just created."""
    key = (pack_text(name), pack_text(chain))
    session.lock(scope)
    session.execute(
        "INSERT INTO memory_threads (name, chain, scope) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
        [*key, scope],
    )
    return _select(session, "t.name = ? AND t.chain = ?", *key)[0]


def save(session: Session, thread: Thread) -> None:
    """Write a thread's row, with the date by which it is listed: that of its last message."""
    session.execute(_SAVE, [*attrgetter(*_CHANGING)(thread), thread.head, thread.id])


def move(session: Session, thread: Thread, scope: int) -> Thread:
    """Move a thread, with its messages and summaries, to another scope."""
    for table in ("memory_messages", "memory_summaries", "memory_working_notes"):
        session.execute(
            f"UPDATE {table} SET scope = ? WHERE scope = ? AND thread = ?",
            [scope, thread.scope, thread.id],
        )
    session.execute("UPDATE memory_threads SET scope = ? WHERE id = ?", [scope, thread.id])
    return get(session, thread.id)


def find_scope(session: Session, user_id: str) -> int | None:
    rows = session.execute("SELECT id FROM memory_scopes WHERE user_id = ?", [pack_text(user_id)])
    return rows[0][0] if rows else None


def ensure_scope(session: Session, user_id: str | None) -> int:
    """Return a user's scope, creating it if need be. With no user, return a new scope."""
    while True:
        if user_id is not None and (scope := find_scope(session, user_id)) is not None:
            return scope
        if rows := session.execute(
            "INSERT INTO memory_scopes (user_id) VALUES (?) ON CONFLICT DO NOTHING RETURNING id",
            [None if user_id is None else pack_text(user_id)],
        ):
            return int(rows[0][0])


def scope_epoch(session: Session, scope: int) -> int:
    return int(session.execute("SELECT epoch FROM memory_scopes WHERE id = ?", [scope])[0][0])


def expire_caches(session: Session, scope: int) -> None:
    """Tell every process that something has left this scope."""
    session.execute("UPDATE memory_scopes SET epoch = epoch + 1 WHERE id = ?", [scope])


def disown(session: Session, scope: int) -> None:
    """Remove the user's id from a scope."""
    session.execute("UPDATE memory_scopes SET user_id = NULL WHERE id = ?", [scope])


def _select(session: Session, where: str, *params: object) -> list[Thread]:
    rows = session.execute(f"{_SELECT} WHERE {where} ORDER BY t.id", params)
    return [
        Thread(key, unpack_text(name), unpack_text(chain), user and unpack_text(user), *numbers)
        for key, name, chain, user, *numbers in rows
    ]
