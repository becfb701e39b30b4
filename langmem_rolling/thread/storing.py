"""Admits a caller's list to its thread, unless the caller is refused or its turn was erased."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

from langchain_core.messages import BaseMessage

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow
from langmem_rolling.archive import incognito as marks
from langmem_rolling.archive import writing
from langmem_rolling.archive.placing import Listing, Origin, place
from langmem_rolling.erasure import quotes
from langmem_rolling.errors import InvalidInputError, OwnershipError
from langmem_rolling.identity import ownership
from langmem_rolling.identity.callers import Caller
from langmem_rolling.storage import facts
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread
from langmem_rolling.thread.conversation import is_task
from langmem_rolling.thread.turn import Turn
from langmem_rolling.window import references


def add(
    core: Core, caller: Caller, messages: Sequence[BaseMessage], created_at: object
) -> Flow[None]:
    """Append messages to a thread, and count what they mention."""
    moment = core.settings.now(caller.timezone) if created_at is None else created_at
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise InvalidInputError(
            f"created_at must be an aware datetime, such as datetime.now(UTC), not {moment!r}."
        )
    turn = Turn(caller, Listing.of(messages), writing.ADDITION)
    if caller.mode != "on":
        marks.mark(caller.thread_id, messages)
        return
    core.incognito.release_request(caller.thread_id, turn.listing)
    with core.database.write() as session:
        stored = store(core, session, turn, moment)
    yield from quotes.erase_late(core, turn.listing, stored)
    core.recall.reinforce(stored.thread, stored.added)
    yield from embed(core, stored.thread.scope)


def archive(core: Core, turn: Turn) -> Flow[list[BaseMessage]]:
    """Store what is new in a turn's list, and return that. No window is made."""
    if turn.caller.mode != "on":
        return []
    with barring_the_refused(core, turn), core.database.write(flush=turn.flush) as session:
        stored = store(core, session, turn, core.settings.now(turn.caller.timezone))
    yield from quotes.erase_late(core, turn.listing, stored)
    if core.settings.background:
        yield from embed(core, stored.thread.scope)
    return [record.message for record in stored.added]


def store(core: Core, session: Session, turn: Turn, now: datetime) -> writing.Stored:
    """Store what is new in a turn's list, within the caller's transaction."""
    hidden = core.incognito.turns(turn.caller.thread_id, turn.listing, turn.origin)
    listing = marks.without(turn.listing, hidden)
    stored = _admit(core, session, turn.caller, listing, turn.origin, now)
    references.keep(core, session, listing, stored)
    if turn.on_stored:
        turn.on_stored(listing, stored)
    return stored


def embed(core: Core, scope: int) -> Flow[None]:
    """Embed what a scope lacks: now, or off the turn's path."""
    if core.settings.background:
        core.background.start(("embed", scope), lambda: core.recall.catch_up(scope))
    else:
        yield from core.recall.catch_up(scope)


def _admit(
    core: Core, session: Session, caller: Caller, listing: Listing, origin: Origin, now: datetime
) -> writing.Stored:
    """Store what is new in a list. What belongs to an erased turn isn't, nor is its user's id."""
    user_id = caller.user_id
    thread = ownership.lock_thread(session, caller.thread_id or "", user_id)
    if thread.erasures:
        if _is_of_an_erased_run(session, caller, thread):
            origin = Origin("erased")
        is_theirs = user_id is not None and user_id == thread.user_id
        if not is_theirs and _only_ends_what_was_erased(session, thread, listing, origin):
            # That is no claim on the thread, even if it is free.
            if listing.items:
                ownership.check_owner(thread, user_id)
            user_id = user_id if thread.user_id else None
    thread = ownership.enter(session, thread, user_id, caller.chain)
    stored = writing.store(session, thread, listing, origin, now, core.settings.keep_last)
    if tasks := [record.id for record in stored.added if is_task(record.message)]:
        facts.mark(session, thread.scope, tasks, facts.BARRED)
    return stored


@contextmanager
def barring_the_refused(core: Core, turn: Turn) -> Iterator[None]:
    """A saver has stored a run's input before we can refuse it, and will hand it to the owner."""
    caller, listing, origin = turn.caller, turn.listing, turn.origin
    try:
        yield
    except OwnershipError:
        if origin.checkpointed and not caller.chain:
            with core.database.write() as session:
                thread = ownership.lock_thread(session, caller.thread_id or "", None)
                writing.refuse(session, thread, listing, origin, core.settings.now())
        raise


def _is_of_an_erased_run(session: Session, caller: Caller, thread: Thread) -> bool:
    if caller.chain:
        return ownership.was_erased_in_mid_turn(session, caller, thread)
    return ownership.was_erased_since(caller.thread_at_start, thread)


def _only_ends_what_was_erased(
    session: Session, thread: Thread, listing: Listing, origin: Origin
) -> bool:
    if origin.kind == "erased":
        return True
    return ownership.is_erased(session, thread) and not place(session, thread, listing, origin).new
