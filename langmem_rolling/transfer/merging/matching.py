"""Finds what the archive has of a conversation: its thread, and each of its messages there.

Thread ids are shared by all users, and files reuse ids or have none. So each conversation has a
fixed row of names to try. It takes the first that holds this very conversation, or else a free one.
"""

import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from datetime import timedelta
from itertools import count
from typing import NamedTuple

from langmem_rolling.archive import branches
from langmem_rolling.archive.align import Known, Match
from langmem_rolling.identity.callers import MAX_ID_BYTES
from langmem_rolling.identity.ownership import is_erased, open_thread
from langmem_rolling.messages.identity import Item, hash_text
from langmem_rolling.storage import imports, messages, threads
from langmem_rolling.storage.columns import pack_time
from langmem_rolling.storage.messages import ABANDONED, ASIDE, CURRENT, ERASED_WITH_THREAD, Link
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread
from langmem_rolling.transfer.readers.conversation import Node, Part

_ROOT = Link(0, None, -1, None, 0, CURRENT, 0, 0, "system")
_ERASED_ELSEWHERE = _ROOT._replace(erased=1)
_NAMELESS = "import"
_LONGEST_STEM = 100
_SAME_MOMENT = timedelta(seconds=1)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class Matcher:
    """Matches a tree's nodes, parents first, to a thread's links by the archive's rules."""

    def __init__(self, links: Iterable[Link]) -> None:
        # A thread that was forgotten whole, and has been restored since, still has its old links.
        links = [x for x in links if (x.erased, x.active) != (ERASED_WITH_THREAD, ABANDONED)]
        placed = sorted((x for x in links if x.active != ASIDE), key=lambda x: x.active)
        self.taken: set[int] = set()
        self._known = Known(_with_shortcuts(placed))
        self._prompts = {x.parent or 0: x for x in placed if x.role == "system"}
        self._erased = Counter(x.digest for x in placed if x.erased and x.id_hash is None)
        self._erased_ids = {x.id_hash for x in links if x.erased and x.id_hash}
        self._aside = {(x.id_hash, x.digest) for x in links if x.active == ASIDE}
        self._digests = {x.digest for x in links}
        self._last: dict[int | None, tuple[Link, bool]] = {}
        """By a node's key: the last match up to it, and whether new messages have come since."""

    def match(self, node: Node, *, loosely: bool = False) -> Link | None:
        """Return a node's link. One with the id 0 stands for a message erased in another place.

        After a new message, words alone match only the very next link, unless `loosely`.
        """
        if not self._digests:
            return None
        item, (last, departed) = node.item, self._last.get(node.parent, (_ROOT, False))
        if item.id_hash is None:
            link = self._known.after(item, Match(0, last, False))
            is_next = link and link.parent == last.id
            is_sure = not departed or loosely or (link and is_next and link.id not in self.taken)
            link = link if is_sure and (is_next or node.active == CURRENT) else None
        elif link := self._known.by_id(item, last) or self._known.by_id(item, None):
            is_same = (link.parent, link.digest) == (last.id, item.digest)
            link = link if is_same or link.id not in self.taken else None
        if link is None and item.role == last.role == "system" and not departed:
            # Applications rewrite their system prompt, with its id or without.
            prompt = self._prompts.get(last.id)
            link = prompt if prompt and prompt.id not in self.taken else None
        if link is None and item.id_hash is None and self._erased[item.digest] > 0:
            link = _ERASED_ELSEWHERE
        self._last[node.key] = (link, False) if link and link.id else (last, departed or not link)
        if link:
            self.taken.add(link.id)
            self._erased[item.digest] -= bool(link.erased)
        return link

    def is_set_aside(self, item: Item) -> bool:
        """Tell whether the thread keeps this text on no branch, as a revision does the old one."""
        return (item.id_hash, item.digest) in self._aside or item.id_hash in self._erased_ids

    def knows(self, item: Item) -> bool:
        """Tell whether the thread has, or has erased, this message anywhere."""
        return item.digest in self._digests or item.id_hash in self._erased_ids


def _with_shortcuts(links: list[Link]) -> Iterator[Link]:
    """Yield each link under its parent, and again under the parent that an export may give it.

    An export closes up erased and system messages, and siblings with the same words look alike.
    """
    erased = {(link.parent or 0, link.digest) for link in links if link.erased}
    stands_for: dict[int, int] = {}
    first: dict[tuple[int, int], int] = {}
    for link in sorted(links, key=lambda x: (x.position, -x.active, -x.id)):
        own = link.parent or 0
        place = (parent := stands_for.get(own, own)), link.digest
        is_left_out = link.erased or link.role == "system"
        stands_for[link.id] = parent if is_left_out else first.setdefault(place, link.id)
        yield link if own else link._replace(parent=0)
        if parent != own and place not in erased:
            yield link._replace(parent=parent)


class _Pair(NamedTuple):
    """A message of the conversation, and the thread's link for it."""

    item: Item
    link: Link
    is_in_place: bool


def choose_thread(
    session: Session, user_id: str, scope: int, part: Part, met: Container[str]
) -> tuple[Thread, bool]:
    """Return the user's thread for a conversation, and whether it begins with this import.

    `met` holds the threads that other conversations of this import went into.
    """
    key, nodes = part.id, [node for node in part.nodes if node.active != ASIDE]
    names = _names(user_id, key, [node.item for node in nodes])
    akin, vacated = None, None
    while True:
        name = next(names)
        if (thread := threads.find(session, name)) is None:
            if akin:
                return akin, False
            if vacated:
                thread = open_thread(session, vacated, user_id)
                return branches.move_head(session, thread, None, 0), True
            # Another user's import may take the name at this very moment.
            if (thread := threads.create(session, name, "", scope)).scope == scope:
                return thread, True
        elif thread.user_id in (None, user_id) and _is_vacant(session, thread):
            vacated = vacated or name
        elif thread.scope == scope:
            if not nodes or thread.head is None:
                return thread, False
            pairs, has_same_start = _compare(session, thread, nodes, is_named=key is not None)
            if has_same_start:
                return thread, False
            # Only message ids can show that one file holds two states of a conversation.
            may_be = name not in met or any(node.item.message.id for node in nodes)
            if key and not akin and may_be and _is_akin(session, thread, len(nodes), pairs):
                akin = thread


def _names(user_id: str, key: str | None, items: list[Item]) -> Iterator[str]:
    """Yield ever more particular names. A conversation that grows keeps those that it had."""
    stem, mark = (key or _NAMELESS)[:_LONGEST_STEM], hash_text(f"{user_id}\0{key}")
    if key:
        if len(key.encode("utf-8", "surrogatepass")) <= MAX_ID_BYTES:
            yield key
        yield _marked(stem, mark)
        items = [item for item in items if item.role != "system"]
    if items and items[0].message.id:
        yield _marked(stem, hash_text(f"{mark}\0{items[0].message.id}"))
    for item in items:
        moment = item.created_at and pack_time(item.created_at) // 10**6
        yield _marked(stem, mark := hash_text(f"{mark}\0{item.digest}\0{moment}"))
    for attempt in count():
        yield _marked(stem, hash_text(f"{mark}\0{attempt}"))


def _marked(stem: str, mark: int) -> str:
    return f"{stem}-{mark % 2**48:012x}"


def _is_vacant(session: Session, thread: Thread) -> bool:
    """Tell whether a thread was forgotten whole, or has neither an owner nor a message."""
    if thread.user_id is not None and not is_erased(session, thread):
        return False
    family = threads.with_chains(session, thread.name)
    return all(link.erased for member in family for link in messages.all_links(session, member))


def _compare(
    session: Session, thread: Thread, nodes: Sequence[Node], *, is_named: bool
) -> tuple[list[_Pair], bool]:
    """Return what the two share, and whether either begins with the whole of the other."""
    hashes = {node.item.id_hash for node in nodes if node.item.id_hash is not None}
    links = messages.links_by(session, thread, "digest", {node.item.digest for node in nodes})
    matcher = Matcher({*links, *messages.links_by(session, thread, "id_hash", hashes)})
    depths: dict[int | None, int] = {None: -1}
    pairs = []
    for node in nodes:
        depth = depths[node.key] = depths[node.parent] + 1
        if link := matcher.match(node, loosely=True):
            pairs.append(_Pair(node.item, link, link.position == depth))
    length = imports.last_imported(session, thread)[1]
    shared = sum(0 <= depth < length for depth in depths.values())
    placed = [pair for pair in pairs if pair.is_in_place and pair.link.position < length]
    changed = [item for item, link, _ in placed if item.digest != link.digest]
    if is_named:
        return pairs, len(placed) == shared > 1 and not changed
    is_revised = all(item.message.id for item in changed) and 2 * len(changed) < shared
    return pairs, len(placed) == shared and is_revised


def _is_akin(session: Session, thread: Thread, length: int, pairs: list[_Pair]) -> bool:
    """Tell whether a thread is the conversation of the same id, revised or on another branch."""
    spoken = [pair for pair in pairs if pair.item.role != "system"] or pairs
    same = [pair for pair in spoken if pair.item.digest == pair.link.digest]
    shorter = min(length, thread.length)
    if len(same) > max(1, shorter / 2):
        return True
    # Nobody uses a UUID twice, so under one a shared message id is proof enough.
    if _UUID.fullmatch(thread.name) and any(pair.item.message.id for pair in spoken):
        return True
    # A few messages in common may be greetings, and one id in common may be "1".
    if not (doubtful := same or (spoken if shorter == 1 else [])):
        return False
    item, link, is_in_place = doubtful[0]
    if item.created_at and (records := messages.records(session, thread.scope, [link.id])):
        return abs(records[0].created_at - item.created_at) <= _SAME_MOMENT
    return bool(item.message.id) or (is_in_place and shorter == 1)
