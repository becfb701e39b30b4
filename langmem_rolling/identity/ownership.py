"""Which threads a caller may use. Ownership is checked here and nowhere else."""

from dataclasses import replace
from typing import NamedTuple

from langmem_rolling.archive.placing import awaits_erased_reply
from langmem_rolling.errors import OwnershipError
from langmem_rolling.identity.callers import NOBODY, Caller
from langmem_rolling.recall import index
from langmem_rolling.storage import lineage, messages, threads, uploads
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread


def was_erased_since(start: Thread | None, thread: Thread | None) -> bool:
    """Tell whether the whole thread has been erased since `start`."""
    return bool(start and thread and start.id == thread.id and start.erasures < thread.erasures)


def was_erased_in_mid_turn(session: Session, caller: Caller, thread: Thread) -> bool:
    """Tell whether the turn in which a tool or a sub-agent runs has been erased."""
    if caller.thread_at_start:
        return was_erased_since(caller.thread_at_start, thread)
    return awaits_erased_reply(session, thread)


def check_owner(thread: Thread, user_id: str | None) -> None:
    if user_id == NOBODY and thread.user_id:
        raise OwnershipError(
            f"The thread {thread.name!r} has an owner, and this run gives user_id=None. Give the "
            "owner's id, or leave user_id out to act for the owner."
        )
    if user_id is not None and thread.user_id not in (None, user_id):
        raise OwnershipError(
            f"The thread {thread.name!r} belongs to another user than {user_id!r}. "
            "Give each user's conversation a thread_id of its own. For several people in one "
            "thread, run it under one user_id, such as the group's, and give each message the "
            "name of its speaker."
        )


def find_thread(session: Session, name: str | None, user_id: str | None) -> Thread | None:
    """Return a thread to read, if it exists."""
    if thread := threads.find(session, name) if name else None:
        check_owner(thread, user_id)
    return thread


class Access(NamedTuple):
    """What an agent's tools may use."""

    user_id: str | None
    """The owner of the run's thread, or else the run's user."""
    thread: Thread | None
    chains: list[Thread]
    """For a sub-agent, its own and those of its sub-agents. For any other, all of the thread's."""
    request: int | None
    """The row id of the message that is being answered, if it is in the archive."""
    is_sub_agent: bool = False


def access_of(session: Session, caller: Caller) -> Access:
    if (thread := find_thread(session, caller.thread_id, caller.user_id)) is None:
        return Access(caller.user_id or None, None, [], None)
    if thread.erasures and was_erased_in_mid_turn(session, caller, thread):
        return Access(None, None, [], None)
    chains = [chain for chain in threads.with_chains(session, thread.name) if chain.chain]
    own = [_graph_of(c) for c in chains if f"{caller.graph}|".startswith(f"{_graph_of(c)}|")]
    if inmost := max(own, key=len, default=""):
        chains = [c for c in chains if f"{_graph_of(c)}|".startswith(f"{inmost}|")]
    user_id = thread.user_id or caller.user_id or None
    return Access(user_id, thread, chains, _request_in(session, thread), bool(inmost))


def _graph_of(chain: Thread) -> str:
    return chain.chain.rpartition("#")[0]


def open_thread(session: Session, name: str, user_id: str | None, chain: str = "") -> Thread:
    """Return a thread, locked for writing: created if new, and claimed if it has no owner."""
    return enter(session, lock_thread(session, name, user_id), user_id, chain)


def lock_thread(session: Session, name: str, user_id: str | None) -> Thread:
    """The first half of `open_thread`. A thread that exists is neither checked nor claimed."""
    return _locked(session, name, "", user_id or None)


def enter(session: Session, thread: Thread, user_id: str | None, chain: str = "") -> Thread:
    """The second half of `open_thread`."""
    if user_id is not None and (user_id or None) != thread.user_id:
        if not is_erased(session, thread):
            check_owner(thread, user_id)
        thread = _claim(session, thread, user_id or None)
    return _locked(session, thread.name, chain, None) if chain else thread


def _locked(session: Session, name: str, chain: str, user_id: str | None) -> Thread:
    thread = threads.find(session, name, chain)
    if thread is None:
        # A thread's chains share a scope, which feeds neither facts nor the user's recall.
        family = threads.with_chains(session, name) if chain else []
        scope = next((other.scope for other in family if other.chain), None)
        scope = scope or threads.ensure_scope(session, user_id)
        thread = threads.create(session, name, chain, scope)
    elif user_id and not thread.user_id and (owner := threads.find_scope(session, user_id)):
        # A claim needs this lock too, and only a first lock is waited for without a connection.
        session.lock(owner)
        thread = threads.get(session, thread.id)
    # On SQLite the transaction had the whole file to itself before the thread was read.
    return thread if session.dialect == "sqlite" else threads.locked(session, thread)


def is_erased(session: Session, thread: Thread) -> bool:
    """Tell whether nobody has used the thread since it was erased, which frees its id."""
    if thread.opened_at >= thread.length:
        return False
    last = messages.links(session, thread, thread.length - 1, thread.length)
    return bool(last) and last[0].erased == messages.ERASED_WITH_THREAD


def reopen(session: Session, thread: Thread) -> Thread:
    """Note that an erased thread is in use again, though nothing of that is archived yet."""
    threads.save(session, thread := replace(thread, opened_at=thread.length))
    return thread


def _claim(session: Session, thread: Thread, user_id: str | None) -> Thread:
    scope = threads.ensure_scope(session, user_id)
    session.lock(scope)
    records = messages.branch(session, thread)
    if records:
        index.remove(session, records)
        uploads.retract(session, thread, None)
    thread = threads.move(session, thread, scope)
    if records:
        index.add(
            session, [r._replace(scope=scope) for r in lineage.usable(session, thread, records)]
        )
    return thread


def _request_in(session: Session, thread: Thread) -> int | None:
    # With the checkpointer alone, the request isn't archived until its turn is over.
    last = messages.links(session, thread, thread.length - 1, thread.length)
    if not last or last[0].role == "assistant":
        return None
    at = messages.nearest(session, thread, ("user",), thread.length, back=True)
    request = [] if at is None else messages.links(session, thread, at, at + 1)
    return request[0].id if request else None
