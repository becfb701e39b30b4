"""The diary: a dated line or two on each thread, by which the user's other threads know of it."""

from dataclasses import replace

from langmem_rolling.facts import ledger
from langmem_rolling.messages.secrets import without_secrets
from langmem_rolling.messages.text import own_words
from langmem_rolling.recall.small_talk import is_small_talk
from langmem_rolling.settings import Settings
from langmem_rolling.storage import facts, messages
from langmem_rolling.storage.facts import DIARY, MINOR, NOTABLE, FactRow
from langmem_rolling.storage.messages import Record
from langmem_rolling.storage.protocol import Session

LATEST = 3
"""How many entries a thread opens with."""

_QUOTED_BYTES = 160
_LOOKED_AT = 5


def is_kept(settings: Settings) -> bool:
    return settings.recall_scope == "user" and settings.recall_tokens != 0


def current(session: Session, scope: int, threads: list[int]) -> dict[int, FactRow]:
    """Return the entries of those of the threads that have one, in the threads' order."""
    found = {
        fact.diary_of: fact for fact in facts.diary(session, scope, threads) if fact.is_current
    }
    return {thread: found[thread] for thread in threads if thread in found}


def to_show(session: Session, scope: int, threads: list[int]) -> list[FactRow]:
    """Return the threads' entries, but for quotes of what the user has since said otherwise."""
    entries = list(current(session, scope, threads).values()) if threads else []
    quoted = (
        facts.sources(session, scope, "fact", [e.id for e in entries if e.importance == MINOR])
        if entries
        else []
    )
    outdated = (
        facts.outdated_sources(session, scope, [row for _, row, _ in quoted]) if quoted else ()
    )
    stale = {entry for entry, row, _ in quoted if row in outdated}
    return [entry for entry in entries if entry.id not in stale]


def write(session: Session, last: Record, text: str, first: Record | None = None) -> FactRow:
    """Store a thread's entry, up to its `last` message. An extractive one quotes a `first` too."""
    is_extractive = first is not None
    scope, old = last.scope, list(current(session, last.scope, [last.thread]).values())
    said_at = max([last.created_at, *(entry.valid_from for entry in old)])
    entry = ledger.statement(text, said_at, DIARY, diary_of=last.thread)
    entry = replace(entry, digest=0, importance=MINOR if is_extractive else NOTABLE)
    entry = ledger.insert(session, scope, entry)
    facts.add_sources(
        session,
        scope,
        entry.id,
        [last.id, *([first.id] if first else _read_up_to(session, scope, old))],
    )
    # The old one stays as its history, since a reply may have repeated it.
    facts.add_successions(session, scope, [(one.id, entry.id) for one in old])
    for one in old:
        facts.update(session, scope, replace(one, is_current=False))
    return entry


def catch_up(session: Session, scope: int, threads: list[int]) -> None:
    """Give threads an entry that quotes the user, where no model has written one."""
    entries = current(session, scope, threads)
    for thread in threads:
        entry = entries.get(thread)
        if entry and entry.importance > MINOR:
            continue
        last = _telling(session, scope, thread, newest=True)
        if last and last.id > max(_read_up_to(session, scope, [entry] if entry else []), default=0):
            first = _telling(session, scope, thread, newest=False) or last
            text = f"The user said: {_quoted(first)}"
            text += "" if first.id == last.id else f" And last: {_quoted(last)}"
            write(session, last, text, first)


def _read_up_to(session: Session, scope: int, entries: list[FactRow]) -> list[int]:
    sources = facts.sources(session, scope, "fact", [entry.id for entry in entries])
    return sorted(message for _, message, _ in sources)[-1:]


def _telling(session: Session, scope: int, thread: int, *, newest: bool) -> Record | None:
    records = messages.records(
        session, scope, facts.said_in(session, scope, thread, _LOOKED_AT, newest=newest)
    )
    said = (r for r in records[:: -1 if newest else 1] if not is_small_talk(own_words(r.message)))
    return next(said, None)


def _quoted(record: Record) -> str:
    text = " ".join(without_secrets(own_words(record.message)[:2_000], record.ref).split())
    # A Chinese character takes three bytes, and says as much as three letters.
    short = text.encode(errors="replace")[:_QUOTED_BYTES].decode(errors="ignore")
    return f"“{short}{'…' if len(short) < len(text) else ''}”"
