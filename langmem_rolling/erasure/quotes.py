"""Records what a thread's model is given, and erases quotes that it may read no longer."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from langchain_core.messages import BaseMessage

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow
from langmem_rolling.archive.placing import Listing
from langmem_rolling.archive.writing import Stored
from langmem_rolling.erasure import erase
from langmem_rolling.erasure.marks import CALL, CHECKSUM, QUOTES, mark_of, quoted_by
from langmem_rolling.erasure.removal import Removal, Removed
from langmem_rolling.facts.standing import with_owner
from langmem_rolling.identity import sharing
from langmem_rolling.identity.callers import Caller
from langmem_rolling.identity.ownership import access_of
from langmem_rolling.messages.identity import hash_text, is_answer
from langmem_rolling.messages.text import content_text, role_of
from langmem_rolling.storage import facts, lineage, messages, threads
from langmem_rolling.storage.lineage import Edge, key_at
from langmem_rolling.storage.messages import Record
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.references import checksum
from langmem_rolling.storage.threads import Thread

Given = Mapping[str, str | None]
"""Addresses, each with the shared id that it belongs to unless it is the user's own."""


def note_given(core: Core, thread: Thread, given: Given) -> None:
    """Record that a thread's model is about to be given some messages and facts."""
    sources = {key: shared_id for ref, shared_id in given.items() if (key := key_at(ref))}
    if not sources:
        return
    with core.database.read() as session:
        for edge in lineage.leading_from(session, sources, thread.id):
            sources.pop(edge.source, None)
    if sources:
        with core.database.write(flush=False) as session:
            names = filter(None, set(sources.values()))
            scopes: dict[str | None, int] = {n: threads.find_scope(session, n) or 0 for n in names}
            since = thread.head or 0
            lineage.add(
                session,
                [
                    Edge(key, thread.id, 0, since, scopes.get(name, 0))
                    for key, name in sources.items()
                ],
            )
            lineage.add_readers(session, scopes.values(), with_owner(session, thread).scope)


def marked(core: Core, caller: Caller, result: str, given: Given) -> tuple[str, dict[str, object]]:
    """Return a tool's result with the artifact that says what it quotes."""
    # A state of plain dicts has no room for an artifact.
    core.quoting.put(hash_text(result), frozenset(given))
    with core.database.read() as session:
        mark: dict[str, object] = {QUOTES: sorted(given), CHECKSUM: _checksum(session, given)}
        # An incognito run writes nothing, unless our checkpointer will keep its result.
        is_kept = caller.mode == "on" or caller.thread_at_start
        thread = access_of(session, caller).thread if is_kept else None
    if thread:
        note_given(core, thread, given)
    return result, mark


def _checksum(session: Session, refs: Iterable[str]) -> int:
    return checksum(str(messages.digests(session, filter(None, map(messages.parse_ref, refs)))))


def quotes_in(core: Core, message: BaseMessage) -> set[str]:
    """Return the addresses that a message quotes, if it is a result of our tools."""
    if role_of(message) != "tool":
        return set()
    return quoted_by(message) or set(core.quoting.get(hash_text(content_text(message))) or ())


def note_stored(core: Core, session: Session, thread: Thread, added: Sequence[Record]) -> None:
    """Record what the results among some new messages quote."""
    for record in added:
        if keys := set(filter(None, map(key_at, quotes_in(core, record.message)))):
            main = threads.find(session, thread.name) or thread
            shared = {
                edge.source: edge.shared for edge in lineage.leading_from(session, keys, main.id)
            }
            lineage.add(
                session,
                [Edge(key, thread.id, record.id, record.id, shared.get(key, 0)) for key in keys],
            )


def erase_late(core: Core, listing: Listing, stored: Stored) -> Flow[bool]:
    """Erase a stored turn's quotes of what is gone or no longer shared. Tell if there were any."""
    has_erased = yield from follow_departures(core, Caller(stored.thread.name))
    has_erased |= yield from _erase_edited(core, stored)
    refs = {ref for quoted in _due(core, listing, stored) for ref in quoted}
    if not (refs and (gone := gone_among(core, Caller(stored.thread.name), refs))):
        return has_erased
    keys = set(filter(None, map(key_at, gone)))
    yield from erase.carry_out(core, partial(_remove, core, stored.thread, keys))
    return True


def _erase_edited(core: Core, stored: Stored) -> Flow[bool]:
    """Erase the quotes of texts that have been edited since.

    An edit only withholds those that were archived, and can't reach one that a paused run holds.
    """
    thread, added = stored.thread, stored.added
    is_new_turn = thread.epoch and any(role_of(record.message) == "user" for record in added)
    new = [record for record in added if CHECKSUM in mark_of(record.message)]
    if not (new or is_new_turn):
        return False
    with core.database.read() as session:
        stale = [
            record.id
            for record in new
            if mark_of(record.message)[CHECKSUM] != _checksum(session, quoted_by(record.message))
        ]
        stale += lineage.withheld(session, thread) if is_new_turn else ()
        links = messages.links_by(session, thread, "id", stale) if stale else []
        results = {x.id: x for x in links if x.role == "tool" and x.active == messages.CURRENT}
        records = messages.records(session, thread.scope, results) if results else []
    if not (ours := [results[record.id] for record in records if quotes_in(core, record.message)]):
        return False

    def remove(session: Session) -> Removed:
        current = threads.locked(session, thread)
        removal = Removal(session, current.scope, core.hooks)
        removal.of_quotes(current, ours)
        return removal.finish()

    # The archive keeps the old text, so the file needn't be rewritten for it.
    yield from erase.carry_out(core, remove, scrub=False)
    return True


def follow_departures(core: Core, caller: Caller) -> Flow[bool]:
    """Take a team's text out of the threads of a user who has left it. Return if there was any."""
    if core.settings.shared_ids is None:
        return False
    with core.database.read() as session:
        thread = threads.find(session, caller.thread_id) if caller.thread_id else None
        user_id = (thread and thread.user_id) or caller.user_id or ""
        reader = threads.find_scope(session, user_id) or 0
        read = lineage.scopes_read_by(session, reader)
    if not (read and (left := read - sharing.scopes(core, user_id).keys())):
        return False

    def remove(session: Session) -> Removed:
        session.lock(reader)
        own = [one.id for one in threads.with_their_chains(session, reader)]
        removal = Removal(session, reader, core.hooks)
        for scope in sorted(left):
            removal.along(lineage.cut_off(session, scope, reader, own))
        return removal.finish()

    # The team still has the text, so the file needn't be rewritten for it.
    yield from erase.carry_out(core, remove, scrub=False)
    return True


def gone_among(core: Core, caller: Caller, refs: Iterable[str]) -> set[str]:
    """Return the addresses of messages and facts that are erased, withheld or shared no longer."""
    with core.database.read() as session:
        access = access_of(session, caller)
    gone, shared = set(filter(key_at, refs)), sharing.scopes(core, access.user_id)
    with core.database.read() as session:
        own = threads.find_scope(session, access.user_id) if access.user_id else None
        here = [thread.scope for thread in (access.thread, *access.chains) if thread]
        for scope in filter(None, {own, *here, *shared}):
            rows = lineage.usable_among(session, scope, filter(None, map(messages.parse_ref, gone)))
            keys = filter(None, (messages.parse_ref(ref, facts.REF_PREFIX) for ref in gone))
            found = {fact.ref for fact in facts.by(session, scope, "id", keys)}
            gone -= found | {f"{messages.REF_PREFIX}{row}" for row in rows}
    return gone


def _due(core: Core, listing: Listing, stored: Stored) -> list[set[str]]:
    """Return what each of our tools' results quotes, in the turns that were just added to."""
    said: list[BaseMessage] = []
    reached = False
    for item in reversed(listing.items) if stored.added else ():
        if reached and item.role == "user":
            break
        reached |= item.message is stored.added[0].message
        said.append(item.message)
    # The model has yet to read that a fact is erased, or it would try again.
    is_over = bool(said) and (is_answer(said[0]) or role_of(said[0]) == "user")
    quoted = (quotes_in(core, message) for message in said)
    return [refs for refs in quoted if is_over or CALL not in refs]


def _remove(core: Core, thread: Thread, sources: set[int], session: Session) -> Removed:
    thread = threads.locked(session, thread)
    removal = Removal(session, thread.scope, core.hooks)
    removal.along([edge for edge in lineage.leading_from(session, sources, thread.id) if edge.made])
    return removal.finish()
