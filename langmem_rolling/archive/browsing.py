"""Reads the archive as it is: threads, their messages, and what stands behind an address."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import tzinfo
from typing import NamedTuple

from langchain_core.messages import BaseMessage

from langmem_rolling._internal.core import Core
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.identity import sharing
from langmem_rolling.identity.callers import Caller, check_id, optional_id
from langmem_rolling.identity.ownership import Access, access_of, find_thread
from langmem_rolling.messages.identity import TITLE
from langmem_rolling.messages.providers.blocks import Block, attachments_in
from langmem_rolling.messages.providers.calls import content_of
from langmem_rolling.messages.providers.media import standard_image
from langmem_rolling.messages.text import content_text, encodable, full_text, role_of
from langmem_rolling.recall.excerpts import heading, indented
from langmem_rolling.recall.index import recallable_text
from langmem_rolling.storage import (
    browsing,
    connect,
    facts,
    lineage,
    messages,
    summaries,
    threads,
    uploads,
)
from langmem_rolling.storage.columns import unpack_time
from langmem_rolling.storage.messages import Record
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.summaries import Stretch
from langmem_rolling.storage.threads import Thread
from langmem_rolling.types import ArchivedMessage, ThreadInfo

_MESSAGES_AT_ONCE = 100
_IMAGES_A_PAGE = 2
_TITLE_CHARACTERS = 60
_OPENING_MESSAGES = 20
_COMMAND = re.compile(r"\s*(/[\w:-]+(?!\S)|![\w.])")
_CURSOR = re.compile("cursor:(-?[0-9]{1,18}):([0-9]{1,18})")


class Page(NamedTuple):
    text: str
    """Empty past the last page."""
    is_last: bool
    images: Sequence[Block] = ()
    quoted: Mapping[str, str | None] = {}
    """The address of each message on it, with the shared id that it belongs to."""


def missing_memory(location: str) -> str | None:
    """If opening a location would make a new memory, name the place, without any password."""
    if not connect.is_vacant(location):
        return None
    return (
        "in that database" if connect.is_postgres(location) or "@" in location else f"at {location}"
    )


def list_threads(
    core: Core, user_id: str | None, limit: object, before: object
) -> list[ThreadInfo]:
    """Return a page of one user's threads, or with None of everyone's, the newest first."""
    count = None if limit is None else check_limit(limit)
    with core.database.read() as session:
        rank = browsing.TOP if before is None else _rank(session, user_id, before)
        scope = None if user_id is None else threads.find_scope(session, user_id)
        if user_id is not None and scope is None:
            return []
        listed = browsing.list_threads(session, scope, count, rank)
        entries = facts.diary(session, scope or 0, [thread.first.thread for thread in listed])
        diary = {entry.diary_of: entry.text for entry in entries if entry.is_current}
        return [_describe(x, _title(session, x), diary.get(x.first.thread)) for x in listed]


def transcript(
    core: Core,
    thread_id: object,
    user_id: object = None,
    limit: object = None,
    before: object = None,
    *,
    with_system: bool = False,
) -> list[ArchivedMessage]:
    """Return the last messages of a thread's current branch before an address, oldest first."""
    name, user = check_id("thread_id", thread_id), optional_id("user_id", user_id)
    count = None if limit is None else check_limit(limit)
    with core.database.read() as session:
        thread = find_thread(session, name, user)
        stop = None if before is None else _position(session, thread, before)
        if thread is None:
            return []
        records: list[Record] = []
        stop = thread.length if stop is None else stop
        while page := browsing.last_messages(session, thread, stop, count and count - len(records)):
            records[:0] = [r for r in page if with_system or role_of(r.message) != "system"]
            if count in (None, len(records)):
                break
            stop = page[0].position
    return [ArchivedMessage(record.message, record.created_at, record.ref) for record in records]


def history(core: Core, thread_id: object, user_id: object = None) -> list[BaseMessage]:
    return [entry.message for entry in transcript(core, thread_id, user_id, with_system=True)]


def users(core: Core, prefix: object) -> list[str]:
    """Return the ids of the users whom the memory knows, in order."""
    if not isinstance(prefix, str | None):
        raise InvalidInputError(f"prefix must be a string or None, not {prefix!r:.80}.")
    with core.database.read() as session:
        return browsing.users(session, prefix or "")


def check_limit(limit: object) -> int:
    if isinstance(limit, bool) or not isinstance(limit, int) or limit < 1:
        raise InvalidInputError(f"limit must be a whole number of at least 1, not {limit!r:.80}.")
    return limit


class _ListedId(str):
    """A thread's id that knows its place in a page, so that `before=page[-1].id` is stable."""

    cursor: str


def _describe(thread: browsing.Listed, title: str, diary: str | None) -> ThreadInfo:
    name = _ListedId(thread.name)
    name.cursor = f"cursor:{thread.rank.updated_at}:{thread.rank.head}"
    dates = thread.first.created_at, unpack_time(thread.rank.updated_at)
    return ThreadInfo(name, title, *dates, thread.messages, thread.user_id, name.cursor, diary)


def _title(session: Session, thread: browsing.Listed) -> str:
    """Return an import's title, or else the first request. A command such as /clear is neither."""
    first = thread.first
    imported = first.message.response_metadata.get(TITLE)
    if isinstance(imported, str) and not _COMMAND.match(imported):
        return encodable(imported)
    said = content_text(thread.first_request.message) if thread.first_request else ""
    if _COMMAND.match(said):
        span = first.position, first.position + _OPENING_MESSAGES
        opening = [
            x.message for x in messages.branch(session, threads.get(session, first.thread), *span)
        ]
        texts = (
            content_text(x) for role in ("user", "assistant") for x in opening if role_of(x) == role
        )
        said = next((text for text in texts if text.strip() and not _COMMAND.match(text)), "")
    line = " ".join(said.lstrip()[: 10 * _TITLE_CHARACTERS].split())
    return encodable(line[:_TITLE_CHARACTERS].rstrip())


def _rank(session: Session, user_id: str | None, before: object) -> browsing.Rank:
    given = before.cursor if isinstance(before, _ListedId) else check_id("before", before)
    if cursor := _CURSOR.fullmatch(given):
        return browsing.Rank(*map(int, cursor.groups()))
    thread = threads.find(session, given)
    # Another user's thread gets the answer that a missing one does.
    if thread and user_id in (None, thread.user_id) and (rank := browsing.rank_of(session, thread)):
        return rank
    raise InvalidInputError(
        f"before must be the id or the cursor of one of these threads, not {given!r}. "
        "Pass the cursor of a page's last thread, which holds even if that thread is erased."
    )


def _position(session: Session, thread: Thread | None, before: object) -> int:
    row = messages.parse_ref(before) if isinstance(before, str) else None
    if thread and row and (links := messages.links_by(session, thread, "id", [row])):
        return browsing.position_before(session, thread, links[0])
    raise InvalidInputError(
        f"before must be the ref of one of this thread's messages, such as 'archive:12', not "
        f"{before!r:.80}. Pass the ref of a page's first entry."
    )


def files_to_delete(core: Core) -> int:
    """Count the files of erased text that a vector store may still hold."""
    with core.database.read() as session:
        return sum(upload.state == uploads.RETRACTED for upload in uploads.to_clear(session))


def read_original(core: Core, caller: Caller, ref: str, page: int, size: int) -> Page | None:
    """Return a page of the messages behind an address, if the caller's run may see them."""
    shared = sharing.scopes_to_quote(core, caller)
    with core.database.read() as session:
        access = access_of(session, caller)
        if core.settings.recall_scope != "user":
            access, shared = access._replace(user_id=None), {}
        stretch = _behind(session, access, shared, ref.strip("[] \n"))
        if stretch is None:
            return None
        shared_id = shared.get(threads.get(session, stretch.thread).scope)
        texts = _texts(session, stretch, core.settings.now().tzinfo, shared_id)
        found, refs = _read_page(texts, page, size)
        later = _images(session, stretch)[(page - 1) * _IMAGES_A_PAGE :]
    is_last = found.is_last and len(later) <= _IMAGES_A_PAGE
    return Page(found.text, is_last, later[:_IMAGES_A_PAGE], dict.fromkeys(refs, shared_id))


def _images(session: Session, stretch: Stretch) -> list[Block]:
    """Return the images of a single message. A longer stretch gives each message's address."""
    if stretch.stop > stretch.start + 1:
        return []
    thread = threads.get(session, stretch.thread)
    records = messages.branch(session, thread, stretch.start, stretch.stop)
    said = [record.message for record in lineage.usable(session, thread, records)]
    attached = (b for m in said if recallable_text(m) for b in attachments_in(content_of(m)))
    return list(filter(None, map(standard_image, attached)))


def _behind(session: Session, access: Access, shared: Iterable[int], ref: str) -> Stretch | None:
    for thread in filter(None, (access.thread, *access.chains)):
        stretch = summaries.behind(session, thread.scope, ref)
        if stretch and stretch.thread == thread.id:
            return stretch
    scope = threads.find_scope(session, access.user_id) if access.user_id else None
    found = (summaries.behind(session, key, ref) for key in (scope, *shared) if key)
    return next(filter(None, found), None)


def _read_page(texts: Iterable[tuple[str, str]], number: int, size: int) -> tuple[Page, set[str]]:
    """Return a stretch's page, counted from 1, and its addresses. Bytes track tokens."""
    skip, held, refs = (number - 1) * size, b"", set[str]()
    for ref, text in texts:
        data = encodable(text).encode()
        if skip < len(data) or not refs:
            refs.add(ref)
        held += data[skip : skip + size + 4]
        skip = max(skip - len(data), 0)
        if len(held) >= size + 4:
            break
    # A character belongs to the page on which it begins.
    stop = size
    while stop < len(held) and held[stop] & 0xC0 == 0x80:
        stop += 1
    return Page(held[:stop].decode(errors="ignore"), len(held) <= stop), refs


def _texts(
    session: Session, stretch: Stretch, zone: tzinfo | None, shared_id: str | None
) -> Iterator[tuple[str, str]]:
    thread, between = threads.get(session, stretch.thread), ""
    for start in range(stretch.start, stretch.stop, _MESSAGES_AT_ONCE):
        stop = min(start + _MESSAGES_AT_ONCE, stretch.stop)
        for record in lineage.usable(
            session, thread, messages.branch(session, thread, start, stop)
        ):
            message = record.message
            # What our own tools returned may quote a message that has since been erased.
            read = full_text if role_of(message) == "system" else recallable_text
            text = read(message, verbatim=stretch.stop == stretch.start + 1)
            if text:
                yield (
                    record.ref,
                    between
                    + heading(message, record.created_at.astimezone(zone), record.ref, shared_id),
                )
                yield record.ref, indented(text) if stretch.stop > stretch.start + 1 else text
                between = "\n"
