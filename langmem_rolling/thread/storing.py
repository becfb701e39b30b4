"""Admits a caller's list to its thread, unless the caller is refused or its turn was erased."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from langmem_rolling._internal.core import Core
from langmem_rolling.archive import writing
from langmem_rolling.archive.placing import Listing, Origin, place
from langmem_rolling.errors import OwnershipError
from langmem_rolling.identity import ownership
from langmem_rolling.identity.callers import Caller
from langmem_rolling.storage import facts
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread
from langmem_rolling.thread.conversation import is_task


def store(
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
def barring_the_refused(
    core: Core, caller: Caller, listing: Listing, origin: Origin
) -> Iterator[None]:
    """A saver has stored a run's input before we can refuse it, and will hand it to the owner."""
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
