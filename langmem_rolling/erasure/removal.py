"""Removes messages, threads and facts from every table, within one transaction."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from langchain_core.messages import BaseMessage

from langmem_rolling._internal.hooks import Hooks
from langmem_rolling.archive import branches
from langmem_rolling.facts import ledger, standing
from langmem_rolling.messages.text import OWN_TOOLS, content_text, role_of
from langmem_rolling.storage import (
    facts,
    items,
    messages,
    readers,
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

_REF = re.compile(r"\b(?:archive|summary|fact):[0-9]+")
_FACT_TOOLS = ("remember_fact", "forget_fact")


def total(*counts: Erased) -> Erased:
    return Erased(*map(sum, zip(*(vars(count).values() for count in counts), strict=True)))


class Removed(NamedTuple):
    counted: Erased = Erased()
    anything: bool = False
    """Whether anything went. Checkpoints and a user's id aren't counted."""


class Removal:
    """One erasure within a locked scope. `finish` completes it."""

    def __init__(self, session: Session, scope: int, hooks: Hooks) -> None:
        self._session, self._scope, self._hooks = session, scope, hooks
        self._count = Erased()
        self._refs: set[str] = set()
        self._blanked: set[int] = set()
        self._facts_went = False
        # The index is rewritten once, not once for each thread.
        self._unindexed: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        self._uncounted_went = False

    def of_messages(self, thread: Thread, links: Sequence[Link]) -> None:
        """Erase messages. Their summaries are rebuilt from the rest when they are next needed."""
        if not (links := [link for link in links if link.id not in self._blanked]):
            return
        session = self._session
        records = messages.records(session, thread.scope, [link.id for link in links])
        outdated = tiling.outdate(session, thread, links)
        self._refs |= {summary.ref for summary in outdated}
        self._blank(thread, links, ERASED_ALONE)
        for erase in self._hooks.erase_messages:
            erase(session, thread.name, [record.message for record in records])
        self._erase_derived([thread.name])
        self._add(Erased(summaries=len(outdated)))
        self._erase_copies(thread, {link.id_hash for link in links if link.id_hash is not None})

    def of_thread(self, name: str) -> None:
        """Erase a thread with its branches, sub-agents and checkpoints."""
        session = self._session
        for thread in threads.with_chains(session, name):
            thread = threads.locked(session, thread)
            links = [link for link in messages.all_links(session, thread) if not link.erased]
            written = summaries.every(session, thread)
            self._refs |= {summary.ref for summary in written}
            summaries.delete(session, thread, [summary.id for summary in written])
            threads.save(session, replace(thread, erasures=thread.erasures + 1, opened_at=0))
            self._blank(thread, links, ERASED_WITH_THREAD)
            # The head shows that the thread's id is free, even if it was erased earlier, alone.
            messages.blank(session, thread.scope, filter(None, [thread.head]), ERASED_WITH_THREAD)
            uploads.retract(session, thread, None)
            facts.delete_standing(session, standing.with_owner(session, thread))
            self._add(Erased(threads=int(bool(links) and not thread.chain), summaries=len(written)))
        for erase in self._hooks.erase_messages:
            self._uncounted_went |= erase(session, name, None)

    def of_user(self) -> None:
        """Erase all of the scope, and its user's items and id."""
        known = [fact.id for fact in facts.every(self._session, self._scope)]
        facts.delete(self._session, self._scope, known)
        self._add(Erased(facts=len(known)))
        self._refs |= {f"{facts.REF_PREFIX}{key}" for key in known}
        for thread in threads.in_scope(self._session, self._scope):
            self.of_thread(thread.name)
            threads.move(self._session, thread, threads.ensure_scope(self._session, None))
        self._add(Erased(items=items.delete_owned(self._session, self._scope)))
        threads.disown(self._session, self._scope)
        self._uncounted_went = True

    def of_facts(self, ids: Collection[int]) -> None:
        """Erase facts. The messages that they came from stay."""
        if ids:
            self._note_facts(ledger.forget(self._session, self._scope, ids))

    def of_quotes(self, refs: Collection[str]) -> None:
        """Erase our tools' results that quote these addresses."""
        self._refs.update(refs)

    def finish(self, *, shared: bool = True) -> Removed:
        """Erase the copies of what went, and return how much that was in all."""
        session, scope = self._session, self._scope
        gone = self._erase_quotes()
        for section, entries in self._unindexed.items():
            sections.delete(session, section, *zip(*entries, strict=True))
            threads.expire_caches(session, section)
        for reader in readers.of(session, scope) if gone and shared else ():
            # A member's agent may have quoted what was shared with them.
            session.lock(reader)
            theirs = Removal(session, reader, self._hooks)
            theirs.of_quotes(gone)
            self._add(theirs.finish(shared=False).counted)
        if self._facts_went:
            self._erase_derived([thread.name for thread in threads.in_scope(session, scope)])
        if self._count:
            threads.expire_caches(session, scope)
        return Removed(self._count, bool(self._count) or self._uncounted_went)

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

    def _erase_quotes(self) -> set[str]:
        """Erase what quotes the erased, and what quotes that. Return the addresses of them all."""
        gone: set[str] = set()
        while self._refs:
            refs, self._refs = self._refs, set()
            gone |= refs
            for thread, links in _quoting(self._session, self._scope, refs):
                self.of_messages(thread, links)
        return gone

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
        self._refs |= {f"{messages.REF_PREFIX}{key}" for key in ids}
        self._add(Erased(messages=len(ids)))
        self._note_facts(ledger.drop_derived(session, thread.scope, ids))
        branches.changed(session, threads.get(session, thread.id))

    def _note_facts(self, ids: Collection[int]) -> None:
        self._refs |= {f"{facts.REF_PREFIX}{key}" for key in ids}
        self._facts_went |= bool(ids)
        self._add(Erased(facts=len(ids)))

    def _add(self, count: Erased) -> None:
        self._count = total(self._count, count)


def quoted_by(message: BaseMessage) -> set[str]:
    """Return the addresses in a result of one of our tools. It gives one with each quote."""
    is_ours = role_of(message) == "tool" and (message.name or "").endswith(OWN_TOOLS)
    return addresses_in(content_text(message)) if is_ours else set()


def addresses_in(text: str) -> set[str]:
    return set(_REF.findall(text))


def _quoting(
    session: Session, scope: int, refs: Collection[str]
) -> list[tuple[Thread, list[Link]]]:
    """Return, by thread, our tools' results that quote these."""
    found = []
    for thread in threads.with_their_chains(session, scope) if refs else ():
        results = [
            record
            for record in messages.results_of(session, thread, OWN_TOOLS)
            if any(ref in refs for ref in quoted_by(record.message))
        ]
        if results:
            # The call that stated a fact, or named one to forget, holds its text too.
            stating = [r for r in results if (r.message.name or "").endswith(_FACT_TOOLS)]
            ids = [r.id for r in results] + [_call_of(session, thread, r.id) for r in stating]
            thread = threads.locked(session, thread)
            found.append(
                (thread, [x for x in messages.links_by(session, thread, "id", ids) if not x.erased])
            )
    return found


def _call_of(session: Session, thread: Thread, result: int) -> int:
    """Return the row id of the reply that a tool result answers."""
    (link,) = messages.links_by(session, thread, "id", [result])
    while link.role == "tool" and link.parent is not None:
        (link,) = messages.links_by(session, thread, "id", [link.parent])
    return link.id if link.role == "assistant" else result
