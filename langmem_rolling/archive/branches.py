"""Changes to a thread other than growth, and what each means for all that derives from it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from langchain_core.messages import BaseMessage

from langmem_rolling.erasure.echoes import Trace, words_of
from langmem_rolling.erasure.lineage import Walk, withdraw
from langmem_rolling.erasure.lineage import changed as changed
from langmem_rolling.facts import ledger
from langmem_rolling.messages.identity import TITLE
from langmem_rolling.messages.text import full_text
from langmem_rolling.recall import index
from langmem_rolling.storage import facts, lineage, messages, threads
from langmem_rolling.storage.messages import ABANDONED, ASIDE, CURRENT, Link, Record
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread
from langmem_rolling.summaries import tiling


def move_head(session: Session, thread: Thread, head: int | None, verbatim: int) -> Thread:
    """Make the path to a message the current branch. No summary covers its last `verbatim`."""
    joining: list[Link] = []
    fork = _link(session, thread, head)
    length = fork.position + 1 if fork else 0
    while fork and fork.active != CURRENT:
        joining.append(fork)
        fork = _link(session, thread, fork.parent)
    leaving = messages.links(session, thread, fork.position + 1 if fork else 0, thread.length)

    walk = Walk(session)
    walk.from_messages(thread, leaving, in_thread=False)
    withdraw(session, thread, leaving)
    messages.set_active(session, thread.scope, [link.id for link in leaving], ABANDONED)
    messages.set_active(session, thread.scope, [link.id for link in joining], CURRENT)
    records = messages.records(session, thread.scope, [link.id for link in joining])
    index.add(session, lineage.usable(session, thread, records))
    thread = replace(thread, head=head, length=length, opened_at=min(thread.opened_at, length))
    tiling.outdate_for_branch(session, thread, leaving)
    tiling.retile(session, thread, length - verbatim)
    ledger.reconsider(session, thread.scope, [link.id for link in leaving + joining])
    return _after(walk, session, thread)


def revise(session: Session, thread: Thread, edits: Sequence[tuple[Link, BaseMessage]]) -> Thread:
    """Give archived messages new content. The old text is set aside, out of every recall."""
    links = [link for link, _ in edits]
    ids = [link.id for link in links]
    walk = Walk(session)
    for link, message in edits:
        walk.from_messages(thread, [link], in_thread=True, narrow=partial(_removed, message))
    withdraw(session, thread, links)
    tiling.outdate(session, thread, links)
    revised = [(link, supplant(session, thread, link, message)) for link, message in edits]
    current = [record for link, record in revised if link.active == CURRENT]
    index.add(session, lineage.usable(session, thread, current))
    walk.drop_facts_of(thread, links, "edited")
    facts.mark_unread(session, thread.scope, ids)
    return _after(walk, session, thread)


def supplant(session: Session, thread: Thread, link: Link, message: BaseMessage) -> Record:
    """Put a message in another's place, and set that one aside."""
    (old,) = messages.records(session, thread.scope, [link.id])
    place = replace(thread, head=link.parent, length=link.position)
    messages.insert(session, place, old.message, old.created_at, ASIDE)
    if title := old.message.response_metadata.get(TITLE):
        metadata = {TITLE: title} | message.response_metadata
        message = message.model_copy(update={"response_metadata": metadata})
    return messages.overwrite(session, old, message)


def _removed(revised: BaseMessage, old: Trace) -> Trace:
    return old.within(old.words - words_of(full_text(revised)))


def _after(walk: Walk, session: Session, thread: Thread) -> Thread:
    changed(session, thread)
    walk.finish()
    return threads.get(session, thread.id)


def _link(session: Session, thread: Thread, key: int | None) -> Link | None:
    return None if key is None else messages.links_by(session, thread, "id", [key])[0]
