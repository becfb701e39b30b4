"""Queries that move whole threads into and out of the archive."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from langmem_rolling.storage.columns import among, pack_time, unpack_time
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread


class Use(NamedTuple):
    """What the memory has made of a message since it was stored."""

    mentions: int
    mentioned_at: datetime
    unread: int


class Raw(NamedTuple):
    """An archived message, still in its stored JSON."""

    id: int
    created_at: datetime
    use: Use
    body: bytes


def raw(session: Session, scope: int, ids: Iterable[int]) -> list[Raw]:
    """Return those of these messages that aren't erased, oldest first."""
    chosen, keys = among(session, "id", ids)
    rows = session.execute(
        f"""SELECT id, created_at, utc_offset, mentions, mentioned_at, unread, body
            FROM memory_messages WHERE scope = ? AND {chosen} AND erased = 0""",
        [scope, keys],
    )
    return [
        Raw(key, unpack_time(at, offset), Use(mentions, unpack_time(last), unread), body)
        for key, at, offset, mentions, last, unread, body in sorted(rows)
    ]


def set_uses(session: Session, scope: int, uses: Iterable[tuple[int, Use]]) -> None:
    session.execute_many(
        """UPDATE memory_messages SET mentions = ?, mentioned_at = ?, unread = ?
           WHERE scope = ? AND id = ?""",
        [(use.mentions, pack_time(use.mentioned_at), use.unread, scope, key) for key, use in uses],
    )


def has_messages(session: Session, thread: Thread) -> bool:
    """Tell whether any message of a thread, on any branch, isn't erased."""
    sql = "SELECT 1 FROM memory_messages WHERE scope = ? AND thread = ? AND erased = 0 LIMIT 1"
    return bool(session.execute(sql, [thread.scope, thread.id]))


def began(session: Session, thread: Thread) -> datetime | None:
    """Return the date of the current branch's first message."""
    rows = session.execute(
        """SELECT created_at FROM memory_messages
           WHERE scope = ? AND thread = ? AND active = 1 AND erased = 0
           ORDER BY position LIMIT 1""",
        [thread.scope, thread.id],
    )
    return unpack_time(rows[0][0]) if rows else None


def last_imported(session: Session, thread: Thread) -> tuple[int | None, int]:
    """Return the head that the latest import left, and how many first messages were imported."""
    rows = session.execute("SELECT head, length FROM memory_imports WHERE thread = ?", [thread.id])
    return rows[0] if rows else (None, thread.length)


def note(session: Session, thread: Thread, start: int) -> None:
    """Note that a thread was imported from a position to its end."""
    session.execute(
        """INSERT INTO memory_imports (thread, head, length) VALUES (?, ?, ?)
           ON CONFLICT (thread) DO UPDATE SET head = excluded.head, length = CASE
               WHEN memory_imports.length >= ? THEN excluded.length
               ELSE memory_imports.length END""",
        [thread.id, thread.head, thread.length, start],
    )
