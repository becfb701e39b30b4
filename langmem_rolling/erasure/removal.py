"""Removes messages, threads and facts from every table, within one transaction."""

from collections.abc import Collection, Sequence
from dataclasses import astuple

from langmem_rolling.archive import branches
from langmem_rolling.facts import ledger
from langmem_rolling.storage import checkpoints, facts, messages, summaries, threads, uploads
from langmem_rolling.storage.messages import ERASED_ALONE, ERASED_WITH_THREAD, Link
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread
from langmem_rolling.summaries import tiling
from langmem_rolling.types import Erased


def total(*counts: Erased) -> Erased:
    return Erased(*map(sum, zip(*map(astuple, counts), strict=True)))


def remove_messages(session: Session, thread: Thread, links: Sequence[Link]) -> Erased:
    """Erase messages of a locked thread. Their summaries are rebuilt from the rest when needed."""
    if not links:
        return Erased()
    records = messages.records(session, thread.scope, [link.id for link in links])
    outdated = tiling.outdate(session, thread, links)
    dropped = _blank(session, thread, links, ERASED_ALONE)
    checkpoints.erase(session, thread.name, [record.message for record in records])
    checkpoints.erase_derived(session, [thread.name])
    return Erased(messages=len(links), summaries=outdated, facts=dropped)


def remove_thread(session: Session, name: str) -> Erased:
    """Erase a thread with its branches, sub-agents and checkpoints, and leave it with no owner."""
    counts = []
    for thread in threads.with_chains(session, name):
        thread = threads.locked(session, thread)
        links = [link for link in messages.all_links(session, thread) if not link.erased]
        written = summaries.every(session, thread)
        summaries.delete(session, thread, [summary.id for summary in written])
        dropped = _blank(session, thread, links, ERASED_WITH_THREAD)
        uploads.retract(session, thread, None)
        facts.delete_standing(session, thread)
        if thread.user_id is not None:
            threads.move(session, thread, threads.ensure_scope(session, None))
        counts.append(
            Erased(int(bool(links) and not thread.chain), len(links), len(written), dropped)
        )
    checkpoints.erase(session, name, None)
    return total(Erased(), *counts)


def remove_user(session: Session, scope: int) -> Erased:
    """Erase all of a locked scope, and its user's id."""
    known = [fact.id for fact in facts.every(session, scope)]
    facts.delete(session, scope, known)
    counts = [remove_thread(session, thread.name) for thread in threads.in_scope(session, scope)]
    threads.disown(session, scope)
    threads.expire_caches(session, scope)
    return total(Erased(facts=len(known)), *counts)


def remove_facts(session: Session, scope: int, ids: Collection[int]) -> Erased:
    """Erase facts of a locked scope. The messages that they came from stay."""
    if not ids:
        return Erased()
    count = ledger.forget(session, scope, ids)
    _erase_shown_facts(session, scope)
    threads.expire_caches(session, scope)
    return Erased(facts=count)


def _blank(session: Session, thread: Thread, links: Sequence[Link], how: int) -> int:
    """Blank messages, and return how many facts went with them."""
    ids = [link.id for link in links]
    branches.withdraw(session, thread, links)
    messages.blank(session, thread.scope, ids, how)
    if dropped := ledger.drop_derived(session, thread.scope, ids):
        _erase_shown_facts(session, thread.scope)
    threads.expire_caches(session, thread.scope)
    branches.changed(session, thread)
    return dropped


def _erase_shown_facts(session: Session, scope: int) -> None:
    checkpoints.erase_derived(session, [thread.name for thread in threads.in_scope(session, scope)])
