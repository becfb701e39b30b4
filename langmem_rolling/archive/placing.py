"""Decides what a list that is handed in means for its thread. It only reads."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from langmem_rolling.archive.align import Item, Match, align
from langmem_rolling.storage import messages as stored
from langmem_rolling.storage.messages import CURRENT, Link
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread

Intent = Literal["unknown", "answered", "extend", "rewind"]
"""What the run knows of a list.

With "extend" it abandons nothing, even if other runs have added to the thread meanwhile. "answered"
says so too, and that its last reply is new. With "rewind" it starts from an old checkpoint.
"""

_SPEAKERS = ("user", "assistant", "tool")


class Placement(NamedTuple):
    """Where a list belongs."""

    links: list[Link]
    """All that was read of the thread."""
    matches: list[Match]
    head: int | None
    """The message that the new ones follow. If it isn't the thread's head, they make a branch."""
    first_new: int


def place(session: Session, thread: Thread, items: list[Item], intent: Intent) -> Placement:
    """Match a list to its thread, and find where it continues or leaves it."""
    links, matches = _match(session, thread, items)
    if intent == "answered":
        # The last reply was just written, so it is new even if it reads like an older one.
        reply = max((at for at, item in enumerate(items) if item.is_reply), default=len(items))
        matches = [match for match in matches if match.by_id or match.at < reply]
    if not matches or _is_chance(thread, items, matches):
        starts_over = intent == "rewind" and items and thread.length
        head = _parent_of(session, thread, thread.opened_at) if starts_over else thread.head
        return Placement(links, [], head, 0)
    if _abandons_nothing(session, thread, items, matches, intent):
        return Placement(links, matches, thread.head, matches[-1].at + 1)

    last = matches[-1]
    head, first_new = last.link.id, last.at + 1
    # New content under a known id, with what followed it left out, is an edit and not a revision.
    while head != thread.head and matches and is_revision(items[matches[-1].at], matches[-1].link):
        last = matches.pop()
        head, first_new = last.link.parent, last.at
    if matches and matches[0].at:
        start = stored.nearest(session, thread, _SPEAKERS, 0, back=False) or 0
        if 0 <= matches[0].link.position - start <= matches[0].at:
            # The list reaches back as far as the thread does, and begins otherwise.
            return Placement(links, [], _parent_of(session, thread, start), 0)
    return Placement(links, matches, head, first_new)


def is_revision(item: Item, link: Link) -> bool:
    return item.digest != link.digest and not link.erased


def by_ids(session: Session, thread: Thread, hashes: Iterable[int | None]) -> list[Link]:
    wanted = {key for key in hashes if key is not None}
    return stored.links_by(session, thread, "id_hash", wanted) if wanted and thread.length else []


def _match(session: Session, thread: Thread, items: list[Item]) -> tuple[list[Link], list[Match]]:
    """Align a list, reading no more of the thread than it takes."""
    if not items or thread.length == 0:
        return [], []
    links = stored.links(session, thread, thread.length - len(items), thread.length)
    near = {(link.id_hash, link.digest) for link in links}
    far = [item.id_hash for item in items if (item.id_hash, item.digest) not in near]
    links += by_ids(session, thread, far)
    matches = align(items, links, thread.head)
    sure = bool(matches) and matches[-1].link.id == thread.head
    sure = sure and matches[-1].at == len(matches) - 1 and (len(matches) > 1 or matches[0].by_id)
    if not sure and (matches or any(item.is_reply for item in items)):
        identified = {match.at for match in matches if match.by_id}
        digests = {item.digest for at, item in enumerate(items) if at not in identified}
        links += stored.links_by(session, thread, "digest", digests) if len(items) > 1 else []
        matches = align(items, links, thread.head)
    return links, matches


def _is_chance(thread: Thread, items: list[Item], matches: list[Match]) -> bool:
    """Tell whether what matched by content was only said again."""
    if any(match.by_id for match in matches):
        return False
    first, last = matches[0], matches[-1]
    requests = sum(match.link.role == "user" for match in matches)
    if not requests:
        # A stock reply, given to a request that is new.
        return first.at > 0 and items[first.at - 1].is_request
    # One earlier exchange, and nothing more.
    is_earlier = last.link.active == CURRENT and last.link.id != thread.head
    return is_earlier and requests == 1 and len(matches) == len(items)


def _abandons_nothing(
    session: Session, thread: Thread, items: list[Item], matches: list[Match], intent: Intent
) -> bool:
    """Tell whether a list that leaves out the thread's end carries on after it all the same."""
    last = matches[-1]
    if last.link.active != CURRENT or intent == "rewind":
        return False
    if intent != "unknown":
        return True
    asks_on = last.at + 1 < len(items) and items[last.at + 1].is_request
    if last.link.id == thread.head or not (asks_on and items[last.at].is_reply):
        return False
    # What follows came by `add`, which the caller's state never saw.
    if last.link.id == thread.listed:
        return True
    # An app that sends only the newest message may put its greeting before each.
    return stored.nearest(session, thread, ("user",), last.link.position, back=True) is None


def _parent_of(session: Session, thread: Thread, position: int) -> int | None:
    links = stored.links(session, thread, position, position + 1)
    return links[0].parent if links else thread.head
