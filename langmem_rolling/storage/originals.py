"""Finds the messages behind an address, if they are on a current branch of a scope."""

from typing import NamedTuple

from langmem_rolling.storage import messages, summaries
from langmem_rolling.storage.protocol import Session


class Stretch(NamedTuple):
    """A thread's positions from `start` up to `stop`."""

    thread: int
    start: int
    stop: int


def behind(session: Session, scope: int, ref: str) -> Stretch | None:
    """Return the stretch that a message's or a summary's address stands for."""
    if ref.startswith(summaries.REF_PREFIX):
        key = messages.parse_ref(ref.replace(summaries.REF_PREFIX, messages.REF_PREFIX))
        query = """SELECT s.thread, s.start, s.stop FROM memory_summaries s
                   JOIN memory_messages m ON m.scope = s.scope AND m.id = s.last_message
                   WHERE s.scope = ? AND s.id = ? AND m.active = 1"""
    else:
        key = messages.parse_ref(ref)
        query = """SELECT thread, position, position + 1 FROM memory_messages
                   WHERE scope = ? AND id = ? AND active = 1 AND erased = 0"""
    rows = [] if key is None else session.execute(query, [scope, key])
    return Stretch(*rows[0]) if rows else None
