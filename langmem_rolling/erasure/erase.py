"""Finds what `forget` and `prune` name, and sees its erasure through to the files."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow
from langmem_rolling.erasure.removal import Removal, Removed, total
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.facts import ledger
from langmem_rolling.facts.standing import strength_of
from langmem_rolling.identity.callers import Caller, check_id
from langmem_rolling.identity.ownership import access_of
from langmem_rolling.messages.identity import hash_text
from langmem_rolling.recall.strength import strength
from langmem_rolling.settings import Settings
from langmem_rolling.storage import facts, messages, scrubs, threads
from langmem_rolling.storage.messages import ASIDE, CURRENT, Link
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread
from langmem_rolling.types import Erased

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Target:
    user_id: str | None = None
    thread_id: str | None = None
    message_id: str | None = None
    fact_id: str | None = None
    sources: bool = False
    asker: Caller | None = None
    """The run whose request asks for a fact to be forgotten, and so names it as a rule."""


class _DryRunError(Exception):
    """Undoes a transaction that was only run to count."""


def forget(
    core: Core,
    ids: Mapping[str, object],
    dry_run: bool = False,
    *,
    scrub: object = True,
    sources: object = False,
    asker: Caller | None = None,
) -> Flow[Erased]:
    """Erase what the ids name, in one transaction. They narrow one another."""
    if not ids:
        raise InvalidInputError(
            "forget needs at least one of user_id, thread_id, message_id and fact_id."
        )
    if not isinstance(sources, bool):
        raise InvalidInputError(f"sources must be True or False, not {sources!r}.")
    if sources and "fact_id" not in ids:
        raise InvalidInputError("sources=True erases the messages behind a fact: give its fact_id.")
    target = _Target(
        **{name: check_id(name, value) for name, value in ids.items()}, sources=sources, asker=asker
    )
    if not isinstance(scrub, bool):
        raise InvalidInputError(f"scrub must be True or False, not {scrub!r}.")
    removed = _erase(core, lambda session: _forget(core, session, target), dry_run, scrub)
    return removed.counted if dry_run else (yield from _finish(core, [removed], scrub))


def carry_out(
    core: Core, remove: Callable[[Session], Removed], *, scrub: bool = True
) -> Flow[Erased]:
    """Make a removal, and see it through to the files."""
    return _finish(core, [_erase(core, remove, False, scrub)], scrub)


def scrub(core: Core) -> None:
    """Rewrite the database's files, if anything was erased since that was last done."""
    scrubs.finish(core.database, deferred=True)


def prune(
    core: Core, older_than: object, weaker_than: object, user_id: str | None, dry_run: bool
) -> Flow[Erased]:
    """Erase what passes every bound that is given, except pins and stated facts."""
    expired = _bounds(older_than, weaker_than, core.settings)
    with core.database.read() as session:
        if user_id is None:
            scopes = sorted({thread.scope for thread in threads.every(session)})
        else:
            scopes = list(filter(None, [threads.find_scope(session, user_id)]))
    done = [
        _erase(core, partial(_prune, core, scope=scope, expired=expired), dry_run)
        for scope in scopes
    ]
    return _counted(done) if dry_run else (yield from _finish(core, done))


def _erase(
    core: Core, remove: Callable[[Session], Removed], dry_run: bool, scrub: bool = True
) -> Removed:
    removed = Removed()
    with suppress(_DryRunError), core.database.write() as session:
        removed = remove(session)
        if dry_run:
            raise _DryRunError
        if removed.anything:
            scrubs.request(session, core.settings.now(), deferred=not scrub)
    return removed


def _counted(done: Sequence[Removed]) -> Erased:
    return total(Erased(), *(removed.counted for removed in done))


def _finish(core: Core, done: Sequence[Removed], scrub: bool = True) -> Flow[Erased]:
    count = _counted(done)
    core.drop_caches()
    if scrub:
        scrubs.finish(core.database)
    logger.info("%s", count)
    for hook in core.hooks.after_erasure:
        yield from hook()
    for delete in list(core.hooks.delete_threads.values()):
        yield from delete([name for removed in done for name in removed.threads])
    return count


def _prune(
    core: Core, session: Session, scope: int, expired: Callable[[datetime, float], bool]
) -> Removed:
    session.lock(scope)
    now, half_life = core.settings.now(), core.settings.half_life
    faded = [
        fact.id
        for fact in facts.every(session, scope)
        if not (fact.stated or fact.pinned)
        and expired(fact.mentioned_at, strength_of(fact, core.settings))
    ]
    # What is pruned is old, and no secret: newer messages that say the same stay as they are.
    removal = Removal(session, scope, core.hooks, finds_echoes=False)
    removal.of_facts(faded, has_faded=True)
    for main in threads.in_scope(session, scope):
        parts = []
        for thread in threads.with_chains(session, main.name):
            thread = threads.locked(session, thread)
            doomed = {
                key
                for key, said, mentioned, mentions in messages.ages(session, thread)
                if expired(said, strength(now - mentioned, half_life, mentions))
            }
            live = [link for link in messages.all_links(session, thread) if not link.erased]
            parts.append((thread, [link for link in live if link.id in doomed], live))
        if all(len(doomed) == len(live) > 0 for _, doomed, live in parts):
            removal.of_thread(main.name)
        else:
            for thread, links, _ in parts:
                removal.of_messages(thread, links)
    return removal.finish()


def _bounds(
    older_than: object, weaker_than: object, settings: Settings
) -> Callable[[datetime, float], bool]:
    if older_than is None and weaker_than is None:
        raise InvalidInputError("prune needs a bound: older_than, weaker_than, or both.")
    cutoff = older_than
    if isinstance(older_than, timedelta) and older_than >= timedelta(0):
        cutoff = settings.now() - min(older_than, timedelta(days=365_000))
    if not (cutoff is None or (isinstance(cutoff, datetime) and cutoff.utcoffset() is not None)):
        raise InvalidInputError(
            f"older_than must be a timedelta above zero or an aware datetime, not {older_than!r}."
        )
    if not (weaker_than is None or (isinstance(weaker_than, int | float) and 0 < weaker_than <= 1)):
        raise InvalidInputError(f"weaker_than must be above 0 and at most 1, not {weaker_than!r}.")
    return lambda moment, rating: (
        (cutoff is None or moment < cutoff) and (weaker_than is None or rating < weaker_than)
    )


def _forget(core: Core, session: Session, target: _Target) -> Removed:
    scope = None
    if target.user_id is not None:
        if (scope := threads.find_scope(session, target.user_id)) is None:
            return Removed()
        session.lock(scope)
    if target.thread_id is not None and (thread := threads.find(session, target.thread_id)):
        owner = threads.locked(session, thread).scope
        if scope not in (None, owner):
            return Removed()
        scope = owner
    elif target.thread_id is not None and scope is not None:
        return Removed()

    if target.fact_id is not None:
        return _forget_fact(core, session, target, target.fact_id, scope)
    if target.message_id is not None:
        found = _find_messages(session, target, target.message_id, scope)
        main = threads.find(session, found[0][0].name) if found else None
        removal = Removal(session, main.scope if main else 0, core.hooks)
        for thread, links in found:
            removal.of_messages(thread, links)
        return removal.finish()
    removal = Removal(session, scope or 0, core.hooks)
    if target.thread_id is not None:
        removal.of_thread(target.thread_id)
    else:
        removal.of_user()
    return removal.finish()


def _forget_fact(
    core: Core, session: Session, target: _Target, fact_id: str, scope: int | None
) -> Removed:
    key = ledger.parse_id(fact_id)
    owner = facts.scope_of(session, key)
    if owner is None or scope not in (None, owner):
        return Removed()
    session.lock(owner)
    if target.thread_id is not None or target.message_id is not None:
        ids = [message for _, message, _ in facts.sources(session, owner, "fact", [key])]
        if not any(
            target.thread_id in (None, threads.get(session, source.thread).name)
            and target.message_id in (None, source.message.id, source.ref)
            for source in messages.records(session, owner, ids)
        ):
            return Removed()
    removal = Removal(session, owner, core.hooks)
    origins = ledger.origins(session, owner, [key]) if target.sources else ()
    request = target.asker and access_of(session, target.asker).request
    removal.of_facts([key], mentions=[request] if request else [])
    for source in messages.records(session, owner, origins):
        within = _Target(thread_id=threads.get(session, source.thread).name)
        for thread, links in _find_messages(session, within, source.ref, owner):
            removal.of_messages(thread, links)
    return removal.finish()


def _find_messages(
    session: Session, target: _Target, message_id: str, scope: int | None
) -> list[tuple[Thread, list[Link]]]:
    """Return the message in each thread that has it, with its old texts and its copies."""
    row = messages.parse_ref(message_id)
    column, value = ("id_hash", hash_text(message_id)) if row is None else ("id", row)
    if target.thread_id is not None:
        holders = threads.with_chains(session, target.thread_id)
    else:
        holders = [
            threads.get(session, key)
            for key in messages.threads_with(session, column, value, scope)
        ]
        if len({thread.scope for thread in holders if not thread.chain}) > 1:
            raise InvalidInputError(
                f"Several users have a message with the id {message_id!r}, and nothing was erased. "
                "Give the thread_id or the user_id too."
            )
    found = []
    for thread in holders:
        thread = threads.locked(session, thread)
        named = messages.links_by(session, thread, column, [value])
        ids = {link.id_hash for link in named} - {None}
        places = {(link.parent, link.position) for link in named}
        # With no id to tell them apart, the same words on another branch are the same message.
        words = {link.digest for link in named if link.id_hash is None}
        links = [
            link
            for link in (messages.all_links(session, thread) if named else [])
            if link in named
            or link.id_hash in ids
            or (link.active == ASIDE and (link.parent, link.position) in places)
            or (link.active != CURRENT and link.id_hash is None and link.digest in words)
        ]
        found.append((thread, [link for link in links if not link.erased]))
    return found
