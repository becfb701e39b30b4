"""Keeps a user's facts true: repeated, superseded, unsupported, and erased ones."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import datetime
from typing import Any

from langmem_rolling.facts.profile import items_in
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
    repeated: FactRow | None = None,
) -> FactRow:
    """Store a statement: as a new fact, or as one more mention of the fact that it repeats."""
    replaces = set(replaces)
    if new.field:
        replaces |= {old.id for old in facts.of_profile(session, scope) if old.field == new.field}
    same = facts.by(session, scope, "digest", [new.digest])
    same += facts.by(session, scope, "id", [repeated.id]) if repeated else []
    current = [old for old in same if old.is_current and old.field == new.field]
    # A fact that is put in its twin's place corrects its spelling.
    if twins := [old for old in current if old.text == new.text or old.id not in replaces]:
        fact = _said_again(twins[0], new)
        facts.update(session, scope, fact)
    else:
        fact = insert(session, scope, new)
        # Saying again what was superseded is a return to it, so what superseded it now goes.
        replaces |= _reachable(session, scope, [old.id for old in same], "earlier")
    facts.add_sources(session, scope, fact.id, sources)

    if rivals := facts.by(session, scope, "id", replaces - {fact.id}):
        # An old conversation, imported or read late, can't overturn what was said since.
        older = {old for old in rivals if old.mentioned_at <= new.valid_from}
        pairs = [(old.id, fact.id) if old in older else (fact.id, old.id) for old in rivals]
        facts.add_successions(session, scope, pairs)
        # Only the application takes a pin away, so what a model puts in its fact's place has it.
        pinned = fact.pinned or (new.stated != STATED and any(old.pinned for old in older))
        # A change of address is as important as the address was.
        importance = max(one.importance for one in (fact, *rivals))
        facts.update(session, scope, replace(fact, pinned=pinned, importance=importance))
        settle(session, scope, [fact.id])
    return facts.by(session, scope, "id", [fact.id])[0]


def _said_again(old: FactRow, new: FactRow) -> FactRow:
    return replace(
        old,
        stated=STATED if STATED in (new.stated, old.stated) else max(new.stated, old.stated),
        mentioned_at=max(old.mentioned_at, new.valid_from),
        mentions=old.mentions + 1,
        importance=max(old.importance, new.importance),
        lasting=old.lasting or new.lasting,
        expires_at=new.expires_at or old.expires_at,
    )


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
    if not (ids := {fact.id for fact in rows}):
        return
    read = facts.sources(session, scope, "fact", [fact.id for fact in rows if not fact.diary_of])
    facts.mark_unread(session, scope, {message for _, message, _ in read})
    earlier = _reachable(session, scope, ids, "later") - ids
    # What came before a deleted fact is still superseded by what came after it.
    for old in {old for old, _ in facts.successions(session, scope, "later", ids)} - ids:
        later = _reachable(session, scope, [old], "earlier") - ids
        facts.add_successions(session, scope, [(old, new) for new in later])
    facts.delete(session, scope, ids)
    settle(session, scope, earlier)
    facts.expire_standing(session, scope)


def with_history(session: Session, scope: int, ids: Collection[int]) -> list[FactRow]:
    """Return facts and those that they superseded, which would be current again without them."""
    return facts.by(session, scope, "id", {*ids, *_reachable(session, scope, ids, "later")})


def origins(session: Session, scope: int, ids: Collection[int]) -> set[int]:
    """Return the messages that facts, and those that they superseded, came from."""
    keys = [fact.id for fact in with_history(session, scope, ids)]
    return {message for _, message, _ in facts.sources(session, scope, "fact", keys)}


def outdated_sources(session: Session, scope: int, messages: Iterable[int]) -> set[int]:
    """Return those of the messages that said something which has since changed."""
    if not (given := facts.superseded_from(session, scope, messages)):
        return set()
    rows = facts.by(session, scope, "id", {fact for fact, _ in given})
    standing = {fact.id for fact in rows if fact.field and _is_still_listed(session, scope, fact)}
    return {message for fact, message in given if fact not in standing}


def _is_still_listed(session: Session, scope: int, fact: FactRow) -> bool:
    """Tell whether a profile's list still has all the items that an earlier value added to it."""
    earlier = [old for old, _ in facts.successions(session, scope, "later", [fact.id])]
    added = items_in([fact]) - items_in(facts.by(session, scope, "id", earlier))
    current = [one for one in facts.of_profile(session, scope) if one.field == fact.field]
    return bool(added) and added <= items_in(current)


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
    superseded = _reachable(session, scope, supported, "later")
    for fact in rows:
        holds = fact.id in supported
        settled = replace(fact, supported=holds, is_current=holds and fact.id not in superseded)
        if settled != fact:
            facts.update(session, scope, settled)
