"""Removes messages, threads and facts from every table, within one transaction."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from langmem_rolling._internal.hooks import Hooks
from langmem_rolling.erasure.echoes import words_of
from langmem_rolling.erasure.lineage import Walk, changed
from langmem_rolling.erasure.marks import CALL, quoted_by
from langmem_rolling.erasure.mentions import note_unread_mentions
from langmem_rolling.facts import ledger, standing
from langmem_rolling.storage import (
    facts,
    items,
    lineage,
    messages,
    sections,
    summaries,
    threads,
    uploads,
)
from langmem_rolling.storage.columns import place_of
from langmem_rolling.storage.messages import CURRENT, ERASED_ALONE, ERASED_WITH_THREAD, Link
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread
from langmem_rolling.summaries import tiling
from langmem_rolling.types import Erased


def total(*counts: Erased) -> Erased:
    return Erased(*map(sum, zip(*(vars(count).values() for count in counts), strict=True)))


class Removed(NamedTuple):
    counted: Erased = Erased()
    anything: bool = False
    """Whether anything went. Checkpoints and a user's id aren't counted."""
    threads: Sequence[str] = ()
    """The names of those that went whole."""


class Removal:
    """One erasure within a locked scope. `finish` completes it."""

    def __init__(
        self, session: Session, scope: int, hooks: Hooks, *, finds_echoes: bool = True
    ) -> None:
        self._session, self._scope, self._hooks = session, scope, hooks
        self._walk = Walk(session, finds_echoes=finds_echoes)
        self._count = Erased()
        self._blanked: set[int] = set()
        self._whole: list[str] = []
        # The index is rewritten once, not once for each thread.
        self._unindexed: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        self._uncounted_went = False

    def of_messages(
        self, thread: Thread, links: Sequence[Link], *, are_quotes: bool = False
    ) -> None:
        """Erase messages. Their summaries are rebuilt from the rest when they are next needed."""
        if not (links := [link for link in links if link.id not in self._blanked]):
            return
        session = self._session
        records = messages.records(session, thread.scope, [link.id for link in links])
        self._walk.from_messages(thread, links, in_thread=not are_quotes)
        self._add(Erased(summaries=len(tiling.outdate(session, thread, links))))
        self._blank(thread, links, ERASED_ALONE)
        for erase in self._hooks.erase_messages:
            erase(session, thread.name, [record.message for record in records])
        self._erase_derived([thread.name])
        self._erase_copies(thread, {link.id_hash for link in links if link.id_hash is not None})

    def of_thread(self, name: str) -> None:
        """Erase a thread with its branches, sub-agents and checkpoints."""
        session = self._session
        for thread in threads.with_chains(session, name):
            thread = threads.locked(session, thread)
            links = [link for link in messages.all_links(session, thread) if not link.erased]
            written = summaries.every(session, thread)
            summaries.delete(session, thread, [summary.id for summary in written])
            threads.save(session, replace(thread, erasures=thread.erasures + 1, opened_at=0))
            self._walk.from_messages(thread, links, in_thread=False)
            self._blank(thread, links, ERASED_WITH_THREAD)
            # The head shows that the thread's id is free, even if it was erased earlier, alone.
            messages.blank(session, thread.scope, filter(None, [thread.head]), ERASED_WITH_THREAD)
            uploads.retract(session, thread, None)
            facts.delete_standing(session, standing.with_owner(session, thread))
            self._add(Erased(threads=int(bool(links) and not thread.chain), summaries=len(written)))
        for erase in self._hooks.erase_messages:
            self._uncounted_went |= erase(session, name, None)
        self._whole.append(name)

    def of_user(self) -> None:
        """Erase all of the scope, and its user's items and id."""
        self._walk.drop_facts(self._scope, facts.every(self._session, self._scope))
        for thread in threads.in_scope(self._session, self._scope):
            self.of_thread(thread.name)
            threads.move(self._session, thread, threads.ensure_scope(self._session, None))
        self._add(Erased(items=items.delete_owned(self._session, self._scope)))
        threads.disown(self._session, self._scope)
        self._uncounted_went = True

    def of_facts(
        self, ids: Collection[int], *, has_faded: bool = False, mentions: Collection[int] = ()
    ) -> None:
        """Erase facts with their history.

        Unless they have only faded, withhold their sources, and the messages among `mentions`.
        """
        session, scope = self._session, self._scope
        rows = ledger.with_history(session, scope, ids)
        rows = [fact for fact in rows if not (has_faded and (fact.stated or fact.pinned))]
        sources = ledger.origins(session, scope, ids)
        self._walk.drop_facts(scope, rows, is_forgotten=not has_faded)
        facts.mark(session, scope, sources, facts.READ)
        if has_faded:
            return
        forgotten = words_of("\n".join(fact.text for fact in rows))
        for record in messages.records(session, scope, {*sources, *mentions}):
            self._walk.take_back(record, forgotten)
        for fact in rows:
            note_unread_mentions(session, scope, words_of(fact.text))

    def along(self, edges: Sequence[lineage.Edge]) -> None:
        """Erase what came by these edges, from sources that stay or have gone already."""
        self._walk.along(edges)

    def finish(self) -> Removed:
        """Erase the copies of what went, and return how much that was in all."""
        session, walk = self._session, self._walk
        walk.finish(self.of_quotes)
        for section, entries in self._unindexed.items():
            sections.delete(session, section, *zip(*entries, strict=True))
        lineage.delete(session, map(lineage.message_key, self._blanked))
        names = {thread.name for thread in walk.threads.values()} - set(self._whole)
        for name in sorted(names):
            for erase_quotes in self._hooks.erase_quotes:
                self._uncounted_went |= erase_quotes(session, name, walk.sources)
        self._erase_derived(sorted(names))
        touched = {thread.scope for thread in walk.threads.values()}
        for scope in {*touched, *self._unindexed, *walk.facts}:
            threads.expire_caches(session, scope)
        dropped = [fact for rows in walk.facts.values() for fact in rows]
        self._add(Erased(facts=sum(not f.diary_of for f in dropped), summaries=walk.summaries))
        if self._count:
            threads.expire_caches(session, self._scope)
        anything = bool(self._count or dropped or walk.threads or self._uncounted_went)
        return Removed(self._count, anything, self._whole)

    def of_quotes(self, thread: Thread, links: list[Link]) -> None:
        """Erase our tools' results. A call that stated or named a fact holds its text too."""
        session, calls = self._session, []
        for result in messages.records(session, thread.scope, [link.id for link in links]):
            # Results from before there were marks are known by their tool's name.
            if CALL in quoted_by(result.message) or (result.message.name or "").endswith("_fact"):
                (link,) = messages.links_by(session, thread, "id", [result.id])
                while link.role == "tool" and link.parent is not None:
                    (link,) = messages.links_by(session, thread, "id", [link.parent])
                calls += [link] if link.role == "assistant" and not link.erased else []
                if (result.message.name or "").endswith("forget_fact"):
                    # So does the request to forget it.
                    at = messages.nearest(session, thread, ("user",), link.position, back=True) or 0
                    for request in messages.branch(session, thread, at, at + 1):
                        self._walk.take_back(request)
        self.of_messages(thread, links, are_quotes=True)
        self.of_messages(thread, calls)

    def _erase_copies(self, thread: Thread, ids: Collection[int]) -> None:
        """A worker may have been handed a message, or have passed one up to its parent."""
        session = self._session
        family = (
            [threads.find(session, thread.name)]
            if thread.chain
            else [other for other in threads.with_chains(session, thread.name) if other.chain]
        )
        for other in filter(None, family) if ids else ():
            copies = messages.links_by(session, other, "id_hash", ids)
            if copies := [link for link in copies if not link.erased]:
                self.of_messages(threads.locked(session, other), copies)

    def _erase_derived(self, thread_names: list[str]) -> None:
        for erase in self._hooks.erase_derived:
            erase(self._session, thread_names)

    def _blank(self, thread: Thread, links: Sequence[Link], how: int) -> None:
        session, ids = self._session, [link.id for link in links]
        current = [link for link in links if link.active == CURRENT]
        if current:
            uploads.retract(session, thread, [link.position for link in current])
            self._unindexed[thread.scope] += [
                (place_of(thread.id, x.position), x.id) for x in current
            ]
        messages.blank(session, thread.scope, ids, how)
        self._blanked.update(ids)
        self._add(Erased(messages=len(ids)))
        self._walk.drop_facts_of(thread, links, "erased" if how == ERASED_ALONE else "with thread")
        changed(session, threads.get(session, thread.id))

    def _add(self, count: Erased) -> None:
        self._count = total(self._count, count)
