"""Erases results of our tools that reach the archive only after what they quote was erased.

An erasure finds the results that are archived. One that a running turn still holds is noted here,
and checked once it is stored.
"""

from collections.abc import Iterable
from functools import partial

from langchain_core.messages import BaseMessage

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow
from langmem_rolling.archive.placing import Listing
from langmem_rolling.archive.writing import Stored
from langmem_rolling.erasure import erase
from langmem_rolling.erasure.removal import Removal, Removed, addresses_in, quoted_by
from langmem_rolling.identity import sharing
from langmem_rolling.identity.callers import Caller
from langmem_rolling.identity.ownership import access_of
from langmem_rolling.messages.identity import hash_text
from langmem_rolling.messages.text import content_text, role_of, tool_calls_of
from langmem_rolling.storage import facts, messages, threads
from langmem_rolling.storage.protocol import Session


def note(core: Core, result: str, refs: Iterable[str]) -> str:
    """Note the messages and facts that a tool's result quotes, and return it."""
    core.quoting.put(hash_text(result), frozenset(refs))
    return result


def note_page(core: Core, caller: Caller, result: str) -> str:
    """Do the same by the addresses in it. A message may itself cite one that is long gone."""
    refs = addresses_in(result)
    return note(core, result, refs - gone_among(core, caller, refs))


def erase_late(core: Core, listing: Listing, stored: Stored) -> Flow[bool]:
    """Erase the results in a stored turn that quote what is gone. Return whether there were any."""
    refs = {
        ref
        for result in _due(listing, stored)
        for ref in core.quoting.get(hash_text(content_text(result))) or ()
    }
    if not (refs and (gone := gone_among(core, Caller(stored.thread.name), refs))):
        return False
    yield from erase.carry_out(core, partial(_remove, core, stored.thread.name, gone))
    return True


def _due(listing: Listing, stored: Stored) -> list[BaseMessage]:
    """Return our tools' results in the turns that were just added to."""
    if not stored.added:
        return []
    said: list[BaseMessage] = []
    reached = False
    for item in reversed(listing.items):
        if reached and item.role == "user":
            break
        reached |= item.message is stored.added[0].message
        said.append(item.message)
    # The model has yet to read that a fact is erased, or it would try again.
    is_answered = bool(said) and role_of(said[0]) != "tool" and not tool_calls_of(said[0])
    return [
        message
        for message in said
        if quoted_by(message) and (is_answered or not (message.name or "").endswith("forget_fact"))
    ]


def gone_among(core: Core, caller: Caller, refs: Iterable[str]) -> set[str]:
    """Return the addresses of messages and facts that are erased, or shared no longer."""
    with core.database.read() as session:
        access = access_of(session, caller)
    # A summary's address comes with those of its messages.
    gone = {ref for ref in refs if ref.startswith((messages.REF_PREFIX, facts.REF_PREFIX))}
    shared = sharing.scopes(core, access.user_id)
    with core.database.read() as session:
        own = threads.find_scope(session, access.user_id) if access.user_id else None
        here = [thread.scope for thread in (access.thread, *access.chains) if thread]
        for scope in filter(None, {own, *here, *shared}):
            rows = filter(None, map(messages.parse_ref, gone))
            keys = filter(None, (messages.parse_ref(ref, facts.REF_PREFIX) for ref in gone))
            found = {record.ref for record in messages.records(session, scope, rows)}
            gone -= found | {fact.ref for fact in facts.by(session, scope, "id", keys)}
    return gone


def _remove(core: Core, thread_name: str, gone: set[str], session: Session) -> Removed:
    if (thread := threads.find(session, thread_name)) is None:
        return Removed()
    removal = Removal(session, threads.locked(session, thread).scope, core.hooks)
    removal.of_quotes(gone)
    return removal.finish()
