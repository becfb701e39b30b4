"""Queries on summaries."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple

from langmem_rolling.storage import messages
from langmem_rolling.storage.columns import among, pack_text, pack_time, unpack_text, unpack_time
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread

REF_PREFIX = "summary:"


@dataclass(frozen=True)
class Summary:
    """A row of `memory_summaries`: an account of the positions from `start` up to `stop`."""

    start: int
    stop: int
    last_message: int
    level: int
    extractive: bool
    created_at: datetime
    text: str | None
    id: int = 0
    attempts: int = 0
    shown: bool = True
    tokens_before: int | None = None
    tokens_after: int | None = None
    span: tuple[datetime, datetime] | None = field(default=None, compare=False)
    """When its first and last message were said. Only `shown` looks that up."""

    @property
    def ref(self) -> str:
        """The address by which tools name this summary."""
        return f"{REF_PREFIX}{self.id}"


_OF_THREAD = "s.scope = ? AND s.thread = ?"
_ON_BRANCH = f"""{_OF_THREAD} AND EXISTS (
    SELECT 1 FROM memory_messages m
    WHERE m.scope = s.scope AND m.id = s.last_message AND m.active = 1)"""
_SPAN = ", ".join(
    f"""(SELECT m.created_at FROM memory_messages m
         WHERE m.scope = s.scope AND m.thread = s.thread AND m.active = 1 AND m.erased = 0
           AND m.position >= s.start AND m.position < s.stop
         ORDER BY m.position {order} LIMIT 1)"""
    for order in ("ASC", "DESC")
)


def shown(session: Session, thread: Thread) -> list[Summary]:
    """Return the summaries that the window holds, oldest first. They leave no gap."""
    where = f"{_OF_THREAD} AND s.shown = 1"
    return _select(session, where, thread.scope, thread.id, span=_SPAN)


def on_branch(session: Session, thread: Thread, start: int = 0) -> list[Summary]:
    """Return every summary that is true of the current branch, merged or not, from `start` on."""
    return _select(session, f"s.start >= ? AND {_ON_BRANCH}", start, thread.scope, thread.id)


def extractive(session: Session, thread: Thread) -> list[Summary]:
    """Return the current branch's extractive summaries."""
    return _select(session, f"s.extractive = 1 AND {_ON_BRANCH}", thread.scope, thread.id)


def every(session: Session, thread: Thread) -> list[Summary]:
    """Return the summaries of every branch."""
    return _select(session, _OF_THREAD, thread.scope, thread.id)


def insert(session: Session, thread: Thread, summary: Summary) -> Summary:
    ((key,),) = session.execute(
        """INSERT INTO memory_summaries (
               scope, thread, start, stop, last_message, level, created_at,
               extractive, attempts, shown, tokens_before, tokens_after, text)
           VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id""",
        [
            *(thread.scope, thread.id, summary.start, summary.stop, summary.last_message),
            *(summary.level, pack_time(summary.created_at), int(summary.extractive)),
            *(summary.attempts, int(summary.shown), summary.tokens_before, summary.tokens_after),
            summary.text and pack_text(summary.text),
        ],
    )
    return replace(summary, id=key)


def update(session: Session, thread: Thread, summary: Summary) -> None:
    """Store a summary's new text, with when and how it was written."""
    text, at = summary.text and pack_text(summary.text), pack_time(summary.created_at)
    session.execute(
        """UPDATE memory_summaries SET text = ?, created_at = ?, extractive = ?, attempts = ?
           WHERE scope = ? AND id = ?""",
        [text, at, int(summary.extractive), summary.attempts, thread.scope, summary.id],
    )


def set_sizes(session: Session, thread: Thread, summary: int, before: int, after: int) -> None:
    """Note the window's size around the compaction that wrote a summary."""
    session.execute(
        """UPDATE memory_summaries SET tokens_before = ?, tokens_after = ?
           WHERE scope = ? AND id = ?""",
        [before, after, thread.scope, summary],
    )


def set_shown(session: Session, thread: Thread, ids: Iterable[int], is_shown: bool) -> None:
    chosen, keys = among(session, "id", ids)
    session.execute(
        f"UPDATE memory_summaries SET shown = ? WHERE scope = ? AND {chosen}",
        [int(is_shown), thread.scope, keys],
    )


def delete(session: Session, thread: Thread, ids: Iterable[int]) -> None:
    chosen, keys = among(session, "id", ids)
    session.execute(
        f"DELETE FROM memory_summaries WHERE scope = ? AND {chosen}", [thread.scope, keys]
    )


def _select(
    session: Session, where: str, *params: object, span: str = "NULL, NULL"
) -> list[Summary]:
    rows = session.execute(
        f"""SELECT start, stop, last_message, level, extractive, created_at, text,
                   id, attempts, shown, tokens_before, tokens_after, {span}
            FROM memory_summaries s WHERE {where} ORDER BY start, id""",
        params,
    )
    return [_summary(row) for row in rows]


def _summary(row: Any) -> Summary:
    start, stop, last, level, extractive, created_at, text, key, attempts, is_shown, *rest = row
    before, after, first_at, last_at = rest
    span = None if first_at is None else (unpack_time(first_at), unpack_time(last_at))
    written = bool(extractive), unpack_time(created_at), text and unpack_text(text)
    return Summary(
        start, stop, last, level, *written, key, attempts, bool(is_shown), before, after, span
    )


class Stretch(NamedTuple):
    """A thread's positions from `start` up to `stop`."""

    thread: int
    start: int
    stop: int


def behind(session: Session, scope: int, ref: str) -> Stretch | None:
    """Return the stretch of a current branch that a message's or a summary's address names."""
    if ref.startswith(REF_PREFIX):
        key = messages.parse_ref(ref, REF_PREFIX)
        query = """SELECT s.thread, s.start, s.stop FROM memory_summaries s
                   JOIN memory_messages m ON m.scope = s.scope AND m.id = s.last_message
                   WHERE s.scope = ? AND s.id = ? AND m.active = 1"""
    else:
        key = messages.parse_ref(ref)
        query = """SELECT thread, position, position + 1 FROM memory_messages
                   WHERE scope = ? AND id = ? AND active = 1 AND erased = 0"""
    rows = [] if key is None else session.execute(query, [scope, key])
    return Stretch(*rows[0]) if rows else None


def covered(tiles: Sequence[Summary]) -> int:
    """Return the position of the first message that the summaries don't cover."""
    return tiles[-1].stop if tiles else 0
