"""The diary: a dated line or two on each thread, by which the user's other threads know of it."""

from dataclasses import replace

from langmem_rolling.facts import ledger
from langmem_rolling.identity import speakers
from langmem_rolling.messages.secrets import without_secrets
from langmem_rolling.messages.text import own_words
from langmem_rolling.recall.small_talk import is_small_talk
from langmem_rolling.storage import facts, messages
from langmem_rolling.storage.facts import DIARY, MINOR, NOTABLE, FactRow
from langmem_rolling.storage.messages import Record
from langmem_rolling.storage.protocol import Session

LATEST = 3
"""How many entries a thread opens with."""

_QUOTED_BYTES = 160
_LOOKED_AT = 5


def current(session: Session, scope: int, threads: list[int]) -> dict[int, FactRow]:
    """Return the entries of those of the threads that have one, in the threads' order."""
    rows = facts.diary(session, scope, threads) if threads else []
    found = {entry.diary_of: entry for entry in rows if entry.is_current}
    return {thread: found[thread] for thread in threads if thread in found}


def to_show(session: Session, scope: int, threads: list[int]) -> list[FactRow]:
    """Return the threads' entries, but for quotes of what the user has since said otherwise."""
    entries = list(current(session, scope, threads).values())
    if not (extractive := [entry.id for entry in entries if entry.importance == MINOR]):
        return entries
    quoted = facts.sources(session, scope, "fact", extractive)
    outdated = ledger.outdated_sources(session, scope, [message for _, message, _ in quoted])
    stale = {entry for entry, message, _ in quoted if message in outdated}
    return [entry for entry in entries if entry.id not in stale]


def write(session: Session, last: Record, text: str, first: Record | None = None) -> FactRow:
    """Store a thread's entry, up to its `last` message. An extractive one quotes a `first` too."""
    scope, old = last.scope, current(session, last.scope, [last.thread]).get(last.thread)
    said_at = max(last.created_at, old.valid_from) if old else last.created_at
    importance = MINOR if first else NOTABLE
    new = FactRow(text, 0, DIARY, said_at, said_at, importance=importance, diary_of=last.thread)
    entry = ledger.insert(session, scope, new)
    earlier = first.id if first else _read_up_to(session, scope, old)
    facts.add_sources(session, scope, entry.id, filter(None, [last.id, earlier]))
    if old:
        # The old one stays as its history, since a reply may have repeated it.
        facts.add_successions(session, scope, [(old.id, entry.id)])
        facts.update(session, scope, replace(old, is_current=False))
    return entry


def catch_up(session: Session, scope: int, threads: list[int]) -> None:
    """Give threads an entry that quotes the user, where no model has written one."""
    entries = current(session, scope, threads)
    for thread in threads:
        entry = entries.get(thread)
        if entry and entry.importance > MINOR:
            continue
        last = _telling(session, scope, thread, newest=True)
        if last and last.id > _read_up_to(session, scope, entry):
            first = _telling(session, scope, thread, newest=False) or last
            ending = "" if first.id == last.id else f" And last: {_quoted(last)}"
            write(session, last, f"The user said: {_quoted(first)}{ending}", first)


def _read_up_to(session: Session, scope: int, entry: FactRow | None) -> int:
    """Return the row id of the last message that an entry covers, or 0."""
    sources = facts.sources(session, scope, "fact", [entry.id]) if entry else []
    return max((message for _, message, _ in sources), default=0)


def _telling(session: Session, scope: int, thread: int, *, newest: bool) -> Record | None:
    ids = facts.said_in(session, scope, thread, _LOOKED_AT, newest=newest)
    guests = speakers.guests_of(session, scope, ids)
    records = messages.records(session, scope, [key for key in ids if not guests[key]])
    said = (r for r in records[:: -1 if newest else 1] if not is_small_talk(own_words(r.message)))
    return next(said, None)


def _quoted(record: Record) -> str:
    text = " ".join(without_secrets(own_words(record.message)[:2_000], record.ref).split())
    # A Chinese character takes three bytes, and says as much as three letters.
    short = text.encode(errors="replace")[:_QUOTED_BYTES].decode(errors="ignore")
    return f"“{short}{'…' if len(short) < len(text) else ''}”"
