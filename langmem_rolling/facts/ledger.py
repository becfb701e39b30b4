"""Keeps a user's facts true: repeated, superseded, unsupported, and erased ones."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import datetime
from typing import Any

from langmem_rolling.messages.identity import hash_text
from langmem_rolling.recall import index
from langmem_rolling.storage import facts
from langmem_rolling.storage.facts import STATED, FactRow
from langmem_rolling.storage.messages import parse_ref
from langmem_rolling.storage.protocol import Session

# Signs and decimal points stay, since they change what a number says.
_IGNORED = re.compile(r"""[\s,;:!?"'“”‘’、。]|\.(?!\d)""")


def digest_of(text: str) -> int:
    return hash_text(_IGNORED.sub("", unicodedata.normalize("NFKC", text).casefold()))


def parse_id(fact_id: str) -> int:
    """Return the row id in a fact's id. No fact has the 0 that any other text gives."""
    return parse_ref(fact_id, facts.REF_PREFIX) or 0


def insert(session: Session, scope: int, fact: FactRow) -> FactRow:
    """Store a new fact, and index it."""
    fact = facts.insert(session, scope, fact)
    # Recall finds the messages that an extractive diary entry quotes.
    if not (fact.diary_of and fact.importance == facts.MINOR):
        index.add_fact(session, scope, fact)
    return fact


def statement(text: str, said_at: datetime, stated: int, **more: Any) -> FactRow:
    """Return a fact that is not stored yet."""
    return FactRow(text, digest_of(text), stated, said_at, said_at, **more)


def record(
    session: Session,
    scope: int,
    new: FactRow,
    sources: Collection[int] = (),
    replaces: Collection[int] = (),
    repeats: int | None = None,
) -> FactRow:
    """Store a statement: as a new fact, or as one more mention of the fact that it repeats."""
    said_at, stated = new.valid_from, new.stated
    if new.field:
        replaces = {
            *replaces,
            *(f.id for f in facts.of_profile(session, scope) if f.field == new.field),
        }
    same = facts.by(session, scope, "digest", [new.digest])
    same += facts.by(session, scope, "id", [repeats]) if repeats else []
    # A fact that is put in its twin's place corrects its spelling.
    current = [
        old
        for old in same
        if old.is_current
        and old.field == new.field
        and (old.text == new.text or old.id not in replaces)
    ]
    if current:
        old = current[0]
        fact = replace(
            old,
            stated=STATED if STATED in (stated, old.stated) else max(stated, old.stated),
            mentioned_at=max(old.mentioned_at, said_at),
            mentions=old.mentions + 1,
            importance=max(old.importance, new.importance),
            lasting=old.lasting or new.lasting,
            expires_at=new.expires_at or old.expires_at,
        )
        facts.update(session, scope, fact)
    else:
        fact = insert(session, scope, new)
        # Saying again what was superseded is a return to it, so what superseded it now goes.
        later = _reachable(session, scope, [old.id for old in same], "earlier")
        replaces = {*replaces, *later}
    facts.add_sources(session, scope, fact.id, sources)

    rivals = [old for old in facts.by(session, scope, "id", replaces) if old.id != fact.id]
    # An old conversation, imported or read late, can't overturn what was said since.
    pairs = [
        (old.id, fact.id) if old.mentioned_at <= said_at else (fact.id, old.id) for old in rivals
    ]
    # Only the application takes a pin away, so what a model puts in a pinned fact's place has it.
    if stated != STATED and any(old.pinned and old.mentioned_at <= said_at for old in rivals):
        facts.update(session, scope, fact := replace(fact, pinned=True))
    # A change of address is as important as the address was.
    if (most := max((old.importance for old in rivals), default=0)) > fact.importance:
        facts.update(session, scope, replace(fact, importance=most))
    if pairs:
        facts.add_successions(session, scope, pairs)
        settle(session, scope, [fact.id])
    return facts.by(session, scope, "id", [fact.id])[0]


def reconsider(session: Session, scope: int, messages: Collection[int]) -> None:
    """Settle the facts whose sources have joined or left a current branch."""
    if touched := {fact for fact, _, _ in facts.sources(session, scope, "message", messages)}:
        settle(session, scope, touched)
        facts.expire_standing(session, scope)


def taken_from(session: Session, scope: int, messages: Collection[int]) -> list[FactRow]:
    """Return the facts taken from these messages, other than those that the application stated."""
    touched = {fact for fact, _, _ in facts.sources(session, scope, "message", messages)}
    return [fact for fact in facts.by(session, scope, "id", touched) if fact.stated != STATED]


def drop(session: Session, scope: int, rows: Collection[FactRow]) -> None:
    """Delete facts. What is left of their sources will be read again."""
    if rows:
        read = _source_messages(session, scope, [fact.id for fact in rows if not fact.diary_of])
        facts.mark_unread(session, scope, read)
        delete(session, scope, {fact.id for fact in rows})


def with_history(session: Session, scope: int, ids: Collection[int]) -> list[FactRow]:
    """Return facts and those that they superseded, which would be current again without them."""
    return facts.by(session, scope, "id", {*ids, *_reachable(session, scope, ids, "later")})


def origins(session: Session, scope: int, ids: Collection[int]) -> set[int]:
    """Return the messages that facts, and those that they superseded, came from."""
    return _source_messages(session, scope, [fact.id for fact in with_history(session, scope, ids)])


def _source_messages(session: Session, scope: int, ids: Collection[int]) -> set[int]:
    return {message for _, message, _ in facts.sources(session, scope, "fact", ids)}


def delete(session: Session, scope: int, ids: set[int]) -> None:
    earlier = _reachable(session, scope, ids, "later") - ids
    # What came before a deleted fact is still superseded by what came after it.
    bridges = [
        (old, new)
        for old, _ in facts.successions(session, scope, "later", ids)
        if old not in ids
        for new in _reachable(session, scope, [old], "earlier") - ids
    ]
    facts.add_successions(session, scope, bridges)
    facts.delete(session, scope, ids)
    settle(session, scope, earlier)
    facts.expire_standing(session, scope)


def _reachable(session: Session, scope: int, ids: Iterable[int], *columns: str) -> set[int]:
    """Return the facts reached by following successions from their `earlier` or `later` end."""
    found: set[int] = set()
    frontier = set(ids)
    while frontier:
        frontier = {
            pair[column == "earlier"]
            for column in columns
            for pair in facts.successions(session, scope, column, frontier)
        } - found
        found |= frontier
    return found


def settle(session: Session, scope: int, ids: Collection[int]) -> None:
    """Work out which of these facts, and of those before and after them, are current."""
    family = {*ids, *_reachable(session, scope, ids, "earlier", "later")}
    rows = facts.by(session, scope, "id", family)
    supported = {fact for fact, _, live in facts.sources(session, scope, "fact", family) if live}
    supported |= {fact.id for fact in rows if fact.stated == STATED}
    before = defaultdict(set)
    for earlier, later in facts.successions(session, scope, "later", family):
        before[later].add(earlier)
    superseded: set[int] = set()
    frontier = set(supported)
    while frontier:
        frontier = {earlier for later in frontier for earlier in before[later]} - superseded
        superseded |= frontier
    for fact in rows:
        holds = fact.id in supported
        settled = replace(fact, supported=holds, is_current=holds and fact.id not in superseded)
        if settled != fact:
            facts.update(session, scope, settled)
