"""Finds the archived message that each message of a tree is, by the archive's rules for a list."""

from collections import Counter
from collections.abc import Iterable, Iterator

from langmem_rolling.archive.align import Match, _Known
from langmem_rolling.messages.identity import Item
from langmem_rolling.storage.messages import ABANDONED, ASIDE, CURRENT, ERASED_WITH_THREAD, Link
from langmem_rolling.transfer.readers.conversation import Node

_ROOT = Link(0, None, -1, None, 0, CURRENT, 0, 0, "system")
_ERASED_ELSEWHERE = _ROOT._replace(erased=1)


class Matcher:
    """Matches a tree's nodes to a thread's links. Parents are asked for first."""

    def __init__(self, links: Iterable[Link]) -> None:
        # A thread that was forgotten whole, and has been restored since, still has its old links.
        links = [x for x in links if (x.erased, x.active) != (ERASED_WITH_THREAD, ABANDONED)]
        placed = sorted((x for x in links if x.active != ASIDE), key=lambda x: x.active)
        self.taken: set[int] = set()
        self._known = _Known(_with_shortcuts(placed))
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
