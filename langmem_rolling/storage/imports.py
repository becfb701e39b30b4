"""Queries that move whole threads into and out of the archive."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from langmem_rolling.storage.columns import among, pack_time, unpack_time
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread


class Use(NamedTuple):
    """What the memory has made of a message since it was stored."""

    mentions: int
    mentioned_at: datetime
    unread: int


def raw(session: Session, scope: int, ids: Iterable[int]) -> dict[int, tuple[datetime, Use, bytes]]:
    """Return the date, the use and the stored JSON of each of these messages that isn't erased."""
    chosen, keys = among(session, "id", ids)
    rows = session.execute(
        f"""SELECT id, created_at, utc_offset, mentions, mentioned_at, unread, body
            FROM memory_messages WHERE scope = ? AND {chosen} AND erased = 0""",
        [scope, keys],
    )
    return {
        key: (unpack_time(at, offset), Use(mentions, unpack_time(last), unread), body)
        for key, at, offset, mentions, last, unread, body in rows
    }


def set_uses(session: Session, scope: int, uses: Iterable[tuple[int, Use]]) -> None:
    session.execute_many(
        """UPDATE memory_messages SET mentions = ?, mentioned_at = ?, unread = ?
           WHERE scope = ? AND id = ?""",
        [(use.mentions, pack_time(use.mentioned_at), use.unread, scope, key) for key, use in uses],
    )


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


def dates(session: Session, thread: Thread) -> dict[int, datetime]:
    """Return the date of each of a thread's messages, by row id."""
    sql = "SELECT id, created_at FROM memory_messages WHERE scope = ? AND thread = ?"
    return {key: unpack_time(at) for key, at in session.execute(sql, [thread.scope, thread.id])}


def move(session: Session, thread: Thread, places: Mapping[int, tuple[int | None, int]]) -> None:
    """Set each row's parent and position. None may be on the current branch."""
    session.execute_many(
        "UPDATE memory_messages SET parent = ?, position = ? WHERE scope = ? AND id = ?",
        [(*place, thread.scope, key) for key, place in places.items()],
    )


def redate(session: Session, thread: Thread, moments: Mapping[int, datetime]) -> None:
    """Set each row's date, which is also its last mention if it has had none."""
    rows = []
    for key, moment in moments.items():
        at, offset = pack_time(moment), (moment.utcoffset() or timedelta(0)) // timedelta(seconds=1)
        rows.append((at, at, offset, thread.scope, key))
    session.execute_many(
        """UPDATE memory_messages
           SET mentioned_at = CASE WHEN mentions = 0 THEN ? ELSE mentioned_at END,
               created_at = ?, utc_offset = ?
           WHERE scope = ? AND id = ?""",
        rows,
    )
