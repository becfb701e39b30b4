"""Chooses the thread that a file's conversation goes into.

Thread ids are shared by all users, and files reuse ids or have none. So each conversation has a
fixed row of names to try. It takes the first that holds this very conversation, or else a free one.
"""

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from datetime import timedelta
from itertools import chain, count, islice
from typing import NamedTuple

from langmem_rolling.archive import branches
from langmem_rolling.identity.callers import MAX_ID_BYTES
from langmem_rolling.identity.ownership import is_erased, open_thread
from langmem_rolling.messages.identity import hash_text, id_hash
from langmem_rolling.messages.text import role_of
from langmem_rolling.storage import imports, messages, threads
from langmem_rolling.storage.columns import pack_time
from langmem_rolling.storage.messages import ASIDE, ERASED_WITH_THREAD, Link
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread
from langmem_rolling.transfer.merging.matching import Matcher
from langmem_rolling.transfer.readers.conversation import Node

_NAMELESS = "import"
_LONGEST_STEM = 100
_ENOUGH_TO_TELL = 200
_SAME_MOMENT = timedelta(seconds=1)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class _Pair(NamedTuple):
    node: Node
    link: Link
    is_sure: bool
    """Whether it was found by its id or in its very place, and not just by its words."""

    @property
    def is_same(self) -> bool:
        return self.node.digest == self.link.digest


def choose(
    session: Session,
    user_id: str,
    scope: int,
    key: str | None,
    nodes: Sequence[Node],
    met: Container[str],
) -> tuple[Thread, bool]:
    """Return the user's thread for a conversation, and whether it begins with this import.

    `met` holds the threads that other conversations of this import went into.
    """
    nodes = [node for node in nodes if node.active != ASIDE]
    names = _names(user_id, key, nodes)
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
            pairs = _pairs(session, thread, nodes)
            if _continues(session, thread, nodes, pairs, is_named=key is not None):
                return thread, False
            # Only message ids can show that one file holds two states of a conversation.
            may_be = name not in met or any(node.message.id for node in nodes)
            if key and not akin and may_be and _is_akin(session, thread, nodes, pairs):
                akin = thread


def count_held(
    session: Session, user_id: str, scope: int, key: str | None, nodes: Iterable[Node]
) -> int:
    """Count the messages that a conversation's thread, if there is one, has in their places."""
    rest = iter(nodes)
    first = list(islice(rest, _ENOUGH_TO_TELL))
    for name in _names(user_id, key, first):
        if not first or (thread := threads.find(session, name)) is None:
            break
        if thread.scope != scope or thread.head is None or _is_vacant(session, thread):
            continue
        pairs = _pairs(session, thread, first)
        if _continues(session, thread, first, pairs, is_named=key is not None) or (
            key and _is_akin(session, thread, first, pairs)
        ):
            return _in_place(messages.all_links(session, thread), chain(first, rest))
    return 0


def _in_place(links: Iterable[Link], nodes: Iterable[Node]) -> int:
    # A thread that was forgotten whole, and restored since, still has its old links.
    places = {(link.position, link.digest) for link in links if link.erased != ERASED_WITH_THREAD}
    positions: dict[int | None, int] = {None: -1}
    held = 0
    for node in nodes:
        position = positions[node.key] = positions[node.parent] + 1
        held += (position, node.digest) in places
    return held


def _names(user_id: str, key: str | None, nodes: Sequence[Node]) -> Iterator[str]:
    """Yield ever more particular names. A conversation that grows keeps those that it had."""
    stem, mark = (key or _NAMELESS)[:_LONGEST_STEM], hash_text(f"{user_id}\0{key}")
    if key:
        if len(key.encode("utf-8", "surrogatepass")) <= MAX_ID_BYTES:
            yield key
        yield _marked(stem, mark)
        nodes = [node for node in nodes if role_of(node.message) != "system"]
    if nodes and nodes[0].message.id:
        yield _marked(stem, hash_text(f"{mark}\0{nodes[0].message.id}"))
    for node in nodes:
        moment = node.created_at and pack_time(node.created_at) // 10**6
        yield _marked(stem, mark := hash_text(f"{mark}\0{node.digest}\0{moment}"))
    for attempt in count():
        yield _marked(stem, hash_text(f"{mark}\0{attempt}"))


def _marked(stem: str, mark: int) -> str:
    return f"{stem}-{mark % 2**48:012x}"


def _is_vacant(session: Session, thread: Thread) -> bool:
    """Tell whether a thread was forgotten whole, or has neither an owner nor a message."""
    if thread.user_id is not None and not is_erased(session, thread):
        return False
    family = threads.with_chains(session, thread.name)
    return not any(imports.has_messages(session, member) for member in family)


def _continues(
    session: Session, thread: Thread, nodes: Sequence[Node], pairs: list[_Pair], *, is_named: bool
) -> bool:
    """Tell whether the thread or the conversation begins with the whole of the other."""
    shared = min(len(nodes), imports.last_imported(session, thread)[1])
    placed = [p for p in pairs[:shared] if p.node.key == p.link.position < shared]
    changed = [pair for pair in placed if not pair.is_same]
    if is_named:
        return len(placed) == shared > 1 and not changed
    is_revised = all(pair.node.message.id for pair in changed) and 2 * len(changed) < shared
    return len(placed) == shared and is_revised


def _is_akin(session: Session, thread: Thread, nodes: Sequence[Node], pairs: list[_Pair]) -> bool:
    """Tell whether a thread is the conversation of the same id, revised or on another branch."""
    spoken = [pair for pair in pairs if pair.link.role != "system"] or pairs
    same = [pair for pair in spoken if pair.is_same]
    shorter = min(len(nodes), thread.length)
    if len(same) > max(1, shorter / 2):
        return True
    # Nobody uses a UUID twice, so under one a shared message id is proof enough.
    if _UUID.fullmatch(thread.name) and any(pair.node.message.id for pair in spoken):
        return True
    # A few messages in common may be greetings, and one id in common may be "1".
    if not (doubtful := same or (spoken if shorter == 1 else [])):
        return False
    node, link, is_sure = doubtful[0]
    records = messages.records(session, thread.scope, [link.id])
    if node.created_at and records:
        return abs(records[0].created_at - node.created_at) <= _SAME_MOMENT
    return is_sure and (shorter == 1 or node.message.id is not None)


def _pairs(session: Session, thread: Thread, nodes: Sequence[Node]) -> list[_Pair]:
    hashes = {key for node in nodes if (key := id_hash(node.message)) is not None}
    links = messages.links_by(session, thread, "digest", {node.digest for node in nodes})
    links += messages.links_by(session, thread, "id_hash", hashes) if hashes else []
    matcher = Matcher(links)
    found: dict[int | None, Link | None] = {}
    pairs = []
    for node in nodes:
        parent = found.get(node.parent)
        link = matcher.match(node, parent)
        found[node.key] = link or parent
        if link:
            follows = link.parent == (parent.id if parent else None)
            pairs.append(_Pair(node, link, follows or node.message.id is not None))
    return pairs
