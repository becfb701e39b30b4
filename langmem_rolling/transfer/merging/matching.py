"""Finds the archived message that each of a file's messages is. Pure, on hashes alone."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable

from langmem_rolling.messages.identity import id_hash
from langmem_rolling.messages.text import role_of
from langmem_rolling.storage.messages import ABANDONED, ASIDE, CURRENT, ERASED_WITH_THREAD, Link
from langmem_rolling.transfer.readers.conversation import Node


class Matcher:
    """Gives each of a thread's links to one node at most. Parents are asked for first."""

    def __init__(self, links: Iterable[Link]) -> None:
        self.taken: set[int] = set()
        self._by_id: dict[int | None, list[Link]] = defaultdict(list)
        self._children: dict[int | None, list[Link]] = defaultdict(list)
        self._current: dict[int, list[Link]] = defaultdict(list)
        self._erased: dict[int, list[Link]] = defaultdict(list)
        self._aside: set[tuple[int | None, int]] = set()
        self._digests: set[int] = set()
        elders: dict[int | None, int | None] = {}
        for link in sorted(set(links), key=lambda link: (link.position, link.id)):
            if (link.erased, link.active) == (ERASED_WITH_THREAD, ABANDONED):
                # The thread was forgotten, and has been restored since.
                continue
            self._digests.add(link.digest)
            if link.active == ASIDE:
                self._aside.add((link.id_hash, link.digest))
                continue
            self._children[link.parent].append(link)
            # Our export closes up what was erased.
            elder = elders.get(link.parent, link.parent)
            if link.erased:
                elders[link.id] = elder
            elif elder != link.parent:
                self._children[elder].append(link)
            if link.id_hash is not None:
                self._by_id[link.id_hash].append(link)
            elif link.erased:
                self._erased[link.digest].append(link)
            elif link.active == CURRENT:
                self._current[link.digest].append(link)

    def match(self, node: Node, parent: Link | None, parent_is_new: bool = False) -> Link | None:
        """Return a node's link, given its parent's."""
        key = id_hash(node.message)
        link = self._with_id(node, key, parent) if key is not None else None
        if link is None and not parent_is_new:
            link = self._following(node, key, parent)
        if link is None and key is None:
            link = next(iter(self._free(self._erased.get(node.digest, ()))), None)
        if link:
            self.taken.add(link.id)
        return link

    def is_aside(self, node: Node) -> bool:
        """Tell whether the thread has set this text aside, as a revision does with the old one."""
        return (id_hash(node.message), node.digest) in self._aside

    def knows(self, node: Node) -> bool:
        """Tell whether the thread has, or has erased, this message anywhere."""
        same_id = self._by_id.get(id_hash(node.message), ())
        return node.digest in self._digests or any(link.erased for link in same_id)

    def _with_id(self, node: Node, key: int, parent: Link | None) -> Link | None:
        found = [
            link
            for link in self._free(self._by_id.get(key, ()))
            # An erased thread's ids are free to be used again.
            if link.erased != ERASED_WITH_THREAD or link.digest == node.digest
        ]
        return _likeliest(found, node, parent)

    def _following(self, node: Node, key: int | None, parent: Link | None) -> Link | None:
        children = self._free(self._children.get(parent.id if parent else None, ()))
        if role_of(node.message) == "system" and (parent is None or parent.role == "system"):
            # Applications rewrite their system prompt, with its id or without.
            return _likeliest([link for link in children if link.role == "system"], node, parent)
        if key is not None:
            return None
        if same := [link for link in children if link.digest == node.digest]:
            return _likeliest(same, node, parent)
        # The file may lack what was erased, or said, between the two.
        later = self._current.get(node.digest, [])
        at = bisect_right(later, parent.position if parent else -1, key=lambda x: x.position)
        is_plausible = node.active == CURRENT and (parent is None or parent.active == CURRENT)
        return next(iter(self._free(later[at : at + 1])), None) if is_plausible else None

    def _free(self, links: Iterable[Link]) -> list[Link]:
        return [link for link in links if link.id not in self.taken]


def _likeliest(links: list[Link], node: Node, parent: Link | None) -> Link | None:
    def likeness(link: Link) -> tuple[bool, ...]:
        same_place = link.parent == (parent.id if parent else None)
        return not link.erased, same_place, link.digest == node.digest, link.active == node.active

    return max(links, key=likeness, default=None)
