"""Which threads, facts and items an export holds."""

import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import TypeAlias

from langmem_rolling.errors import InvalidInputError
from langmem_rolling.identity.ownership import find_thread
from langmem_rolling.storage import facts, items, messages, threads
from langmem_rolling.storage.columns import pack_time
from langmem_rolling.storage.facts import FactRow
from langmem_rolling.storage.items import ItemRow, Labels
from langmem_rolling.storage.messages import ASIDE, Link
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.summaries import Summary
from langmem_rolling.storage.threads import Thread

Advance: TypeAlias = Callable[[int], None]
"""Is told of each further count of messages that has been written."""


@dataclass(frozen=True)
class Selection:
    """The threads, without their sub-agents' chains, and the facts that go with them."""

    user_id: str | None
    thread_id: str | None
    """None when all of the user's memory is exported."""
    threads: list[Thread]
    facts: list[FactRow]
    sources: dict[int, list[int]]
    """The messages that each fact was taken from."""
    successors: dict[int, list[int]]
    """The facts that supersede each fact."""
    whole: bool

    def holds(self, link: Link) -> bool:
        return not link.erased and (self.whole or link.role != "system")

    def summaries_among(self, found: list[Summary], links: list[Link]) -> list[Summary]:
        """Leave out those that may quote a system message. None quotes a thread's opening ones."""
        placed = [link for link in links if link.active != ASIDE and not self.whole]
        opening = min((link.position for link in placed if link.role != "system"), default=0)
        later = sorted(x.position for x in placed if x.role == "system" and x.position > opening)
        return [s for s in found if bisect_left(later, s.start) == bisect_left(later, s.stop)]


def select(session: Session, user_id: str | None, thread_id: str | None, whole: bool) -> Selection:
    if thread_id is not None:
        if (thread := find_thread(session, thread_id, user_id)) is None:
            raise InvalidInputError(f"There is no thread {thread_id!r} to export. Check its id.")
        user_id, scope, chosen = thread.user_id, thread.scope, [thread]
    elif user_id is None:
        raise InvalidInputError("export needs a user_id, a thread_id, or both.")
    elif (found := threads.find_scope(session, user_id)) is None:
        raise InvalidInputError(f"There is no user {user_id!r} to export. Check the id.")
    else:
        scope, chosen = found, threads.in_scope(session, found)

    known = facts.every(session, scope) + facts.diary(session, scope, [x.id for x in chosen])
    ids = [fact.id for fact in known]
    sources, successors = defaultdict(list), defaultdict(list)
    for fact, message, _ in facts.sources(session, scope, "fact", ids):
        sources[fact].append(message)
    for earlier, later in sorted(facts.successions(session, scope, "earlier", ids)):
        successors[earlier].append(later)
    if thread_id is not None:
        kept = _of_thread(session, chosen[0], sources, successors)
        known = [fact for fact in known if fact.id in kept]
    return Selection(user_id, thread_id, chosen, known, sources, successors, whole)


def stored_items(
    session: Session, selection: Selection, now: datetime
) -> Iterator[tuple[Labels, ItemRow]]:
    """Yield the live items of a whole user, by namespace and then in the order of their writing."""
    owner = None if selection.thread_id else threads.find_scope(session, selection.user_id or "")
    for namespace in items.owned_by(session, owner) if owner else ():
        for item in reversed(items.newest(session, [namespace.scope], pack_time(now), sys.maxsize)):
            yield namespace.labels, items.by_ids(session, [item])[0]


def _of_thread(
    session: Session,
    thread: Thread,
    sources: dict[int, list[int]],
    successors: dict[int, list[int]],
) -> set[int]:
    """Return the facts taken from a thread, but for those that would wrongly seem to hold."""
    cited = {message for found in sources.values() for message in found}
    here = {link.id for link in messages.links_by(session, thread, "id", cited)}
    kept = {fact for fact, found in sources.items() if not here.isdisjoint(found)}
    while outdated := {fact for fact in kept if not kept.issuperset(successors.get(fact, ()))}:
        kept -= outdated
    return kept
