"""Admits a caller's list to its thread, unless the caller is refused or its turn was erased."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import MAXYEAR, MINYEAR, datetime
from itertools import chain

from langchain_core.messages import BaseMessage

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow, pause
from langmem_rolling.archive import incognito as marks
from langmem_rolling.archive import writing
from langmem_rolling.archive.placing import Listing, Origin, place
from langmem_rolling.erasure import quotes
from langmem_rolling.errors import InvalidInputError, OwnershipError
from langmem_rolling.identity import ownership
from langmem_rolling.identity.callers import Caller
from langmem_rolling.messages.codec import dump_message
from langmem_rolling.storage import facts
from langmem_rolling.storage.protocol import LOCK_RETRY_SECONDS, Session
from langmem_rolling.storage.threads import Thread
from langmem_rolling.thread.conversation import is_task
from langmem_rolling.thread.turn import Turn
from langmem_rolling.window import references

_BATCH = 500


def add(
    core: Core, caller: Caller, messages: Sequence[BaseMessage], created_at: object
) -> Flow[None]:
    """Append messages to a thread, and count what they mention."""
    moment = core.settings.now(caller.timezone) if created_at is None else created_at
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise InvalidInputError(
            f"created_at must be an aware datetime, such as datetime.now(UTC), not {moment!r}."
        )
    if not MINYEAR < moment.year < MAXYEAR:
        raise InvalidInputError(
            f"created_at is in the year {moment.year}, which stands for no date. Leave it out."
        )
    if caller.mode != "on":
        marks.mark(caller.thread_id, messages)
        return
    listing = Listing.of(messages)
    core.incognito.release_request(caller.thread_id, listing)
    first, *rest = _batches(_without_incognito(core, caller, listing, writing.ADDITION))
    for item in chain.from_iterable(batch.items for batch in rest):
        # A message that can't be stored is refused before any other is.
        dump_message(item.message)
    stored = yield from _append(core, caller, first, moment)
    caller = replace(caller, thread_at_start=stored.thread)
    for batch in rest:
        yield from pause(2 * LOCK_RETRY_SECONDS)
        stored = yield from _append(core, caller, batch, moment)
        if ownership.was_erased_since(caller.thread_at_start, stored.thread):
            return
    core.recall.reinforce(stored.thread, stored.added)
    yield from embed(core, stored.thread.scope)


def _batches(listing: Listing) -> list[Listing]:
    """Split a long list, so that no writer waits long. A tool's result stays with its call."""
    batches = [Listing(listing.prompt, [])]
    for item in listing.items:
        if len(batches[-1].items) >= _BATCH and item.role != "tool":
            batches.append(Listing([], []))
        batches[-1].items.append(item)
    return batches


def _append(core: Core, caller: Caller, batch: Listing, now: datetime) -> Flow[writing.Stored]:
    with core.database.write() as session:
        stored = store(core, session, Turn(caller, batch, writing.ADDITION), now)
    yield from quotes.erase_late(core, batch, stored)
    return stored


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
    listing = _without_incognito(core, turn.caller, turn.listing, turn.origin)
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


def _without_incognito(core: Core, caller: Caller, listing: Listing, origin: Origin) -> Listing:
    return marks.without(listing, core.incognito.turns(caller.thread_id, listing, origin))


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
