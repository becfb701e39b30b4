"""Works out which messages of a list the thread has already. Pure, on hashes alone."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from langmem_rolling.messages.identity import Item
from langmem_rolling.storage.messages import ASIDE, CURRENT, ERASED_WITH_THREAD, Link

# How many of a list's first messages, and how many places for each, are tried as its start.
_OPENINGS = 4
_PLACES = 8


class Match(NamedTuple):
    """The item at `at` in the list is the archived `link`."""

    at: int
    link: Link
    by_id: bool


def align(items: Sequence[Item], links: Iterable[Link], head: int | None) -> list[Match]:
    """Match items to links, in order, up to where the list departs from the thread."""
    known = Known(links)
    for at, item in enumerate(items):
        if link := known.by_id(item, None):
            first = Match(at, link, True)
            return _lead_up(items, known, first) + _follow(items, known, first, head)
    best: list[Match] = []
    for at, item in enumerate(items[:_OPENINGS]):
        for link in known.places(item):
            path = _follow(items, known, Match(at, link, False), head)
            best = max(best, path, key=lambda matches: _worth(matches, head))
            if at == 0 and len(path) > 1 and path[-1].link.id == head:
                return best
    return best


def resent_order(items: Sequence[Item], links: Iterable[Link]) -> list[int]:
    """Return the indexes in the thread's order if old messages follow newer ones, else nothing.

    A reducer leaves them so when an app resends its whole history onto a trimmed state.
    """
    positions = {x.id_hash: x.position for x in links if x.active == CURRENT and x.id_hash}
    newest, stop = -1, 0
    for count, item in enumerate(items, 1):
        if (position := positions.get(item.id_hash or 0, newest)) < newest:
            stop = count
        else:
            newest = position
    ahead = sorted(range(stop), key=lambda at: positions.get(items[at].id_hash or 0, newest + 1))
    return ahead and [*ahead, *range(stop, len(items))]


class Known:
    """The links that a list may match, by id and by content."""

    def __init__(self, links: Iterable[Link]) -> None:
        self._ids: dict[int | None, list[Link]] = defaultdict(list)
        self._children: dict[tuple[int | None, int], Link] = {}
        self._current: dict[int, list[Link]] = defaultdict(list)
        for link in sorted(set(links), key=lambda link: (link.active, link.position, link.id)):
            if link.active == ASIDE:
                continue
            if link.id_hash is not None:
                self._ids[link.id_hash].append(link)
            self._children[link.parent, link.digest] = link
            if link.active == CURRENT:
                self._current[link.digest].append(link)

    def by_id(self, item: Item, after: Link | None) -> Link | None:
        found = [
            link
            for link in self._ids.get(item.id_hash, ())
            # An erased thread's ids are free to be used again.
            if (link.erased != ERASED_WITH_THREAD or link.digest == item.digest)
            and (after is None or (link.position > after.position and link.active <= after.active))
        ]
        if after and after.active == CURRENT:
            # What followed an edited message's old text would bring that text back.
            found = [x for x in found if x.position > after.position + 1 or x.parent == after.id]
        if len(found) < 2:
            return found[0] if found else None
        parent = after and after.id
        return max(found, key=lambda x: (x.digest == item.digest, x.parent == parent, x.active))

    def after(self, item: Item, last: Match) -> Link | None:
        if child := self._children.get((last.link.id, item.digest)):
            return child
        # A client that keeps ids would have kept this one, had it only left a gap.
        if last.link.active != CURRENT or (last.by_id and item.id_hash is not None):
            return None
        same = self._current.get(item.digest, [])
        at = bisect_right(same, last.link.position, key=lambda link: link.position)
        return same[at] if at < len(same) else None

    def before(self, item: Item, position: int) -> Link | None:
        same = self._current.get(item.digest, [])
        at = bisect_right(same, position - 1, key=lambda link: link.position)
        return same[at - 1] if at else None

    def places(self, item: Item) -> list[Link]:
        same = self._current.get(item.digest, [])
        places = same[:_PLACES] + same[_PLACES:][-_PLACES:]
        root = self._children.get((None, item.digest))
        return [*places, root] if root and root.active != CURRENT else places


def _lead_up(items: Sequence[Item], known: Known, first: Match) -> list[Match]:
    path, position = [], first.link.position
    for at in reversed(range(first.at)):
        if link := known.before(items[at], position):
            path.append(Match(at, link, False))
            position = link.position
    return path[::-1]


def _follow(items: Sequence[Item], known: Known, first: Match, head: int | None) -> list[Match]:
    path = [first]
    for at in range(first.at + 1, len(items)):
        if link := known.by_id(items[at], path[-1].link):
            path.append(Match(at, link, True))
        elif link := known.after(items[at], path[-1]):
            path.append(Match(at, link, False))
        else:
            break
    while path and (doubtful := _doubtful_end(items, path, head)):
        del path[-doubtful:]
    return path


def _doubtful_end(items: Sequence[Item], path: list[Match], head: int | None) -> int:
    """Count the last matches that may be chance: people say "yes" twice."""
    last = path[-1]
    # What was erased may be said again.
    said_again = last.link.erased and last.at == len(items) - 1
    if last.by_id or (last.link.id == head and not said_again):
        return 0
    count = 0
    for at in reversed(range(len(path))):
        match = path[at]
        if match.by_id:
            break
        if items[match.at].role == "assistant":
            return 0
        count += 1
        if at and match.link.parent != path[at - 1].link.id:
            break
    return count


def _worth(path: list[Match], head: int | None) -> float:
    # Between readings that explain about as much, a continuation abandons nothing.
    return len(path) + (1.5 if path and path[-1].link.id == head else 0)
