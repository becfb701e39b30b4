"""Which threads, facts and items an export holds."""

import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime

from langmem_rolling.errors import InvalidInputError
from langmem_rolling.identity.ownership import find_thread
from langmem_rolling.messages.identity import TITLE
from langmem_rolling.storage import facts, items, messages, threads
from langmem_rolling.storage.columns import pack_time
from langmem_rolling.storage.items import ItemRow, Labels
from langmem_rolling.storage.messages import ASIDE, Link
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.summaries import Summary
from langmem_rolling.storage.threads import Thread

MESSAGES_AT_ONCE = 64


@dataclass
class Snapshot:
    """One thread, or with no `thread_id` all of a user's memory, as one read finds it."""

    session: Session
    now: datetime
    user_id: str | None
    thread_id: str | None
    whole: bool
    progress: Callable[[int, int], None] | None

    def __post_init__(self) -> None:
        session, name = self.session, self.thread_id
        if name is not None:
            if (thread := find_thread(session, name, self.user_id)) is None:
                raise InvalidInputError(f"There is no thread {name!r} to export. Check its id.")
            self.user_id, scope, chosen = thread.user_id, thread.scope, [thread]
        elif self.user_id is None:
            raise InvalidInputError("export needs a user_id, a thread_id, or both.")
        elif (found := threads.find_scope(session, self.user_id)) is None:
            raise InvalidInputError(f"There is no user {self.user_id!r} to export. Check the id.")
        else:
            scope, chosen = found, threads.in_scope(session, found)
        self.threads, self._scope = chosen, scope
        self._done, self._total = 0, sum(thread.length for thread in chosen)

        known = facts.every(session, scope) + facts.diary(session, scope, [x.id for x in chosen])
        self.facts = {fact.id: fact for fact in known}
        self.sources: dict[int, list[int]] = defaultdict(list)
        """The messages that each fact was taken from."""
        self.successors: dict[int, list[int]] = defaultdict(list)
        for fact, message, _ in facts.sources(session, scope, "fact", self.facts):
            self.sources[fact].append(message)
        for earlier, later in sorted(facts.successions(session, scope, "earlier", self.facts)):
            self.successors[earlier].append(later)
        if name is not None:
            self._keep_facts_of(chosen[0])

    def holds(self, link: Link) -> bool:
        return not link.erased and (self.whole or link.role != "system")

    def title(self, thread: Thread, links: list[Link]) -> str | None:
        """Return the title that an import has put on a thread's first message, held or not."""
        first = [link.id for link in links if link.parent is None]
        records = messages.records(self.session, thread.scope, first)
        return next(filter(None, (x.message.response_metadata.get(TITLE) for x in records)), None)

    def summaries_among(self, found: list[Summary], links: list[Link]) -> list[Summary]:
        """Leave out those that may quote a system message. None quotes a thread's opening ones."""
        placed = [link for link in links if link.active != ASIDE and not self.whole]
        opening = min((link.position for link in placed if link.role != "system"), default=0)
        later = sorted(x.position for x in placed if x.role == "system" and x.position > opening)
        return [s for s in found if bisect_left(later, s.start) == bisect_left(later, s.stop)]

    def items(self) -> Iterator[tuple[Labels, ItemRow]]:
        """Yield a whole user's live items, by namespace and then in the order of their writing."""
        for namespace in () if self.thread_id else items.owned_by(self.session, self._scope):
            live = items.newest(self.session, [namespace.scope], pack_time(self.now), sys.maxsize)
            for item in reversed(live):
                yield namespace.labels, items.by_ids(self.session, [item])[0]

    def advance(self, count: int = sys.maxsize) -> None:
        """Tell `progress` that so many more messages of current branches, or all, are written."""
        self._done = min(self._done + count, self._total)
        if self.progress:
            self.progress(self._done, self._total)

    def _keep_facts_of(self, thread: Thread) -> None:
        """Keep the facts taken from a thread, but for those that would wrongly seem to hold."""
        cited = {message for found in self.sources.values() for message in found}
        here = {link.id for link in messages.links_by(self.session, thread, "id", cited)}
        kept = {fact for fact, found in self.sources.items() if not here.isdisjoint(found)}
        while outdated := {fact for fact in kept if not kept.issuperset(self.successors[fact])}:
            kept -= outdated
        self.facts = {row: fact for row, fact in self.facts.items() if row in kept}
