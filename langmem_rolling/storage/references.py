"""What a reply's window held of the memory, kept as row ids so that an erasure needn't find it."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple
from zlib import crc32

import ormsgpack

from langmem_rolling.storage.columns import among, unpack_text
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread

REASONS: tuple[Any, ...] = ("words", "meaning", "date", "neighbour", "room", "retriever")


class SummaryReference(NamedTuple):
    id: int
    checksum: int
    """A summary can be rewritten in place, and is then no longer what the model read."""


class ExcerptReference(NamedTuple):
    """The characters from `start` up to `stop` of a recalled message."""

    message: int
    start: int
    stop: int
    checksum: int
    score: int
    strength: int
    """Both are in thousandths."""
    reason: int = 0
    """Its place in `REASONS`."""


class References(NamedTuple):
    tokens: int
    limit: int
    facts: Sequence[int]
    summaries: Sequence[SummaryReference]
    recalled: Sequence[ExcerptReference]
    missing: int = 0
    """How many more things the window held, to which there is no reference."""
    epoch: int = 0
    """Its scope's, when the window was made. This and the next are not stored."""
    shown: Sequence[int] = ()
    """The row ids of the messages that it showed."""

    @property
    def held(self) -> int:
        """How many things the window held in all."""
        return len(self.facts) + len(self.summaries) + len(self.recalled) + self.missing


def checksum(text: str) -> int:
    """Return a number by which to notice that a text has changed."""
    return crc32(text.encode("utf-8", "surrogatepass")) & 0x7FFFFFFF


def save(session: Session, scope: int, reply: int, given: References) -> None:
    """Keep references with a reply, unless it is erased or has its own."""
    session.execute(
        """UPDATE memory_messages SET given = ?
           WHERE scope = ? AND id = ? AND erased = 0 AND given IS NULL""",
        [ormsgpack.packb(given[:-2], default=list), scope, reply],
    )


def of_replies(session: Session, scope: int, replies: Iterable[int]) -> dict[int, References]:
    """Return the references of those of these messages that have any."""
    chosen, keys = among(session, "id", replies)
    rows = session.execute(
        f"SELECT id, given FROM memory_messages WHERE scope = ? AND {chosen} AND given IS NOT NULL",
        [scope, keys],
    )
    return {key: _unpack(packed) for key, packed in sorted(rows)}


def first_reply(session: Session, thread: Thread) -> int | None:
    """Return the position of a thread's first reply that was written from one of our windows."""
    rows = session.execute(
        """SELECT position FROM memory_messages
           WHERE scope = ? AND thread = ? AND active = 1 AND given IS NOT NULL
           ORDER BY position LIMIT 1""",
        [thread.scope, thread.id],
    )
    return rows[0][0] if rows else None


def summary_texts(
    session: Session, thread: Thread, ids: Iterable[int]
) -> dict[SummaryReference, str]:
    """Return these summaries as they now read, each under the reference that it would get."""
    chosen, keys = among(session, "id", ids)
    rows = session.execute(
        f"SELECT id, text FROM memory_summaries WHERE scope = ? AND {chosen} AND text IS NOT NULL",
        [thread.scope, keys],
    )
    texts = {key: unpack_text(text) for key, text in rows}
    return {SummaryReference(key, checksum(text)): text for key, text in texts.items()}


def _unpack(packed: bytes) -> References:
    tokens, limit, facts, summaries, recalled, missing = ormsgpack.unpackb(packed)
    summaries = list(map(SummaryReference._make, summaries))
    recalled = [ExcerptReference(*excerpt) for excerpt in recalled]
    return References(tokens, limit, facts, summaries, recalled, missing)
