"""Stores a list's messages where `placing` says that they belong."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from itertools import takewhile
from typing import NamedTuple

from langchain_core.messages import BaseMessage, ChatMessage

from langmem_rolling.archive import branches
from langmem_rolling.archive.placing import Listing, Origin, Placement, place, place_refused
from langmem_rolling.messages.identity import Item, is_from_a_window, is_pinned, pin
from langmem_rolling.recall import index
from langmem_rolling.storage import messages as stored
from langmem_rolling.storage import threads
from langmem_rolling.storage.messages import ASIDE, CURRENT, ERASED_WITH_THREAD, Link, Record
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread

ADDITION = Origin("addition")


class Stored(NamedTuple):
    """What a write did."""

    thread: Thread
    added: list[Record]
    at_hand: dict[int, BaseMessage]
    """The caller's own message objects, by row id."""
    prompt: list[BaseMessage]
    """The system messages that led the list."""
    listed: frozenset[int]
    """The row ids of all that the list holds."""
    barred: Sequence[BaseMessage] = ()
    """What the list holds and shouldn't: a refused user's messages, and an erased thread's."""


def store(
    session: Session,
    thread: Thread,
    listing: Listing,
    origin: Origin,
    now: datetime,
    keep_last: int = 3,
) -> Stored:
    """Store what is new in a list, which may continue, repeat, revise or leave the thread."""
    prompt = listing.prompt if origin.kind == "conversation" else []
    if prompt and thread.length:
        prompt = _replace_prompt(session, thread, prompt, now)
    elif prompt:
        thread, _ = _grow(session, thread, prompt, now)

    plan = place(session, thread, listing, origin)
    departs = plan.head != thread.head
    if plan.opens:
        thread = replace(thread, opened_at=thread.length)
    if plan.revised:
        thread = branches.revise(session, thread, [(x, item.message) for x, item in plan.revised])
    if departs:
        thread = branches.move_head(session, thread, plan.head, max(0, keep_last - len(plan.new)))
    _set_aside(session, thread, plan.aside, now)
    at_hand = _keep_pins(session, thread, plan.known)
    _store_hashes(session, thread, plan.refused, now, ASIDE)
    thread = _store_hashes(session, thread, plan.erased, now, CURRENT)
    thread = _note_order(session, thread, plan, origin)
    thread, added = _grow(session, thread, plan.new, now, listed=origin.kind != "addition")

    at_hand |= {record.id: record.message for record in added}
    listed = frozenset([*(link.id for link, _ in plan.known), *at_hand])
    barred = [item.message for item in plan.barred]
    return Stored(thread, added, at_hand, [item.message for item in prompt], listed, barred)


def refuse(
    session: Session, thread: Thread, listing: Listing, origin: Origin, now: datetime
) -> None:
    """Keep what a refused user has left in a graph's state from ever joining the thread."""
    plan = place_refused(session, thread, listing)
    _store_hashes(session, thread, plan.refused, now, ASIDE)
    _note_order(session, thread, plan, origin)


def _note_order(session: Session, thread: Thread, plan: Placement, origin: Origin) -> Thread:
    """Keep what later tells a state that ran beside this one from one that takes it back."""
    mixed_until = min(thread.mixed_until, thread.length)
    if plan.mixes and (plan.new or origin.step is not None):
        mixed_until = thread.length + len(plan.new)
    step = thread.step if origin.step is None or not plan.new else origin.step
    opened_step = origin.step if plan.opens or plan.starts_over else thread.opened_step
    noted = replace(thread, step=step, opened_step=opened_step, mixed_until=mixed_until)
    # New messages are saved with the thread anyway.
    if noted != thread and not plan.new:
        threads.save(session, noted)
    return noted


def _insert(
    session: Session, thread: Thread, item: Item, now: datetime, active: int = CURRENT
) -> Record:
    return stored.insert(session, thread, item.message, item.created_at or now, active, item.digest)


def _grow(
    session: Session, thread: Thread, new: Sequence[Item], now: datetime, listed: bool = False
) -> tuple[Thread, list[Record]]:
    if not new:
        return thread, []
    added = stored.append(session, thread, new, now)
    head, length = added[-1].id, thread.length + len(added)
    thread = replace(thread, head=head, length=length, listed=head if listed else thread.listed)
    index.add(session, added)
    threads.save(session, thread)
    return thread, added


def _store_hashes(
    session: Session, thread: Thread, items: Sequence[Item], now: datetime, active: int
) -> Thread:
    """Store messages' places and hashes, and never their text."""
    for item in items:
        empty = ChatMessage(content="", role=item.role, id=item.message.id)
        key = _insert(session, thread, item._replace(message=empty), now, active).id
        stored.blank(session, thread.scope, [key], ERASED_WITH_THREAD)
        if active == CURRENT:
            is_reopened = 0 < thread.length == thread.opened_at
            opened_at = thread.opened_at + is_reopened
            thread = replace(thread, head=key, length=thread.length + 1, opened_at=opened_at)
            threads.save(session, thread)
    return thread


def _replace_prompt(
    session: Session, thread: Thread, prompt: list[Item], now: datetime
) -> list[Item]:
    """Put a list's leading system messages in the place of the thread's. Return the unerased."""
    links = stored.links(session, thread, 0, len(prompt))
    places = list(takewhile(lambda link: link.role == "system", links))
    kept, others = [], []
    for at, item in enumerate(prompt):
        link = places[at] if at < len(places) else None
        if link and link.erased and link.id_hash is not None and link.id_hash == item.id_hash:
            continue
        kept.append(item)
        if link is None or link.erased:
            others.append(item)
        elif link.digest != item.digest:
            # Nothing derives from the prompt, so there is nothing to redo.
            branches.supplant(session, thread, link, item.message)
    _set_aside(session, thread, others, now)
    return kept


def _set_aside(session: Session, thread: Thread, items: Sequence[Item], now: datetime) -> None:
    """Keep messages on no branch, unless the thread has their words already."""
    new = {item.digest: item for item in items}
    for link in stored.links_by(session, thread, "digest", new) if new else ():
        new.pop(link.digest, None)
    for item in new.values():
        _insert(session, thread, item, now, ASIDE)


def _keep_pins(
    session: Session, thread: Thread, known: Sequence[tuple[Link, Item]]
) -> dict[int, BaseMessage]:
    """Store the pins that are new. Return the messages that can stand for their rows."""
    at_hand = {}
    for link, (message, *_) in known:
        if link.erased:
            continue
        pinned = is_pinned(message)
        if pinned and not link.pinned:
            (record,) = stored.records(session, thread.scope, [link.id])
            stored.overwrite(session, record, pin(record.message))
        if (pinned or not link.pinned) and not is_from_a_window(message):
            at_hand[link.id] = message
    return at_hand
