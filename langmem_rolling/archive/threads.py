"""Opens threads, and keeps each to its one owner."""

from uuid import UUID

from langmem_rolling.errors import InvalidInputError, OwnershipError
from langmem_rolling.recall import index
from langmem_rolling.storage import messages, threads, uploads
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread

MAX_ID_BYTES = 512


def check_id(argument: str, value: object) -> str:
    """Return an id as text. LangGraph users pass numbers and UUIDs too."""
    if isinstance(value, bool) or not isinstance(value, str | int | UUID) or value == "":
        raise InvalidInputError(f"{argument} must be a string that isn't empty, not {value!r}.")
    text = str(value)
    if len(text.encode("utf-8", "surrogatepass")) > MAX_ID_BYTES:
        raise InvalidInputError(f"{argument} is over {MAX_ID_BYTES} bytes. Use a shorter one.")
    return text


def optional_id(argument: str, value: object) -> str | None:
    return None if value is None else check_id(argument, value)


def check_owner(thread: Thread, user_id: str | None) -> None:
    if user_id is not None and thread.user_id not in (None, user_id):
        raise OwnershipError(
            f"The thread {thread.name!r} belongs to another user than {user_id!r}. "
            "Give each user's conversation a thread_id of its own, or pass no user_id to act "
            "for the owner."
        )


def open_thread(session: Session, name: str, user_id: str | None, chain: str = "") -> Thread:
    """Return a thread, locked for writing: created if new, and claimed if it has no owner."""
    thread = _locked(session, name, "", user_id)
    if user_id not in (None, thread.user_id):
        if not _is_erased(session, thread):
            check_owner(thread, user_id)
        thread = _claim(session, thread, user_id)
    # A sub-agent's chain has a scope of its own, so it feeds neither facts nor the user's recall.
    return _locked(session, name, chain, None) if chain else thread


def _locked(session: Session, name: str, chain: str, user_id: str | None) -> Thread:
    thread = threads.find(session, name, chain)
    if thread is None:
        thread = threads.create(session, name, chain, threads.ensure_scope(session, user_id))
    return threads.locked(session, thread)


def _is_erased(session: Session, thread: Thread) -> bool:
    """Tell whether nothing was said since the thread was erased, which frees its id."""
    last = messages.links(session, thread, thread.length - 1, thread.length)
    return bool(last) and last[0].erased == messages.ERASED_WITH_THREAD


def _claim(session: Session, thread: Thread, user_id: str | None) -> Thread:
    scope = threads.ensure_scope(session, user_id)
    session.lock(scope)
    records = messages.branch(session, thread)
    if records:
        index.remove(session, records)
        uploads.retract(session, thread, None)
    thread = threads.move(session, thread, scope)
    if records:
        index.add(session, [record._replace(scope=scope) for record in records])
    return thread
