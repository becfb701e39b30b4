"""Knows the turns of runs whose memory was off or read-only, when a later list holds them again.

A graph's state keeps such a turn, and nothing about it may be written to the archive. So its
messages carry a mark, which the state's saver stores with them. This process also remembers their
hashes, for a run that fails before its state is saved, and for lists that can't hold a mark.

Both hold for one thread. The same objects may stand in another, whose memory is on.
"""

from collections.abc import Iterable, Sequence
from itertools import dropwhile, pairwise

from langchain_core.messages import BaseMessage

from langmem_rolling._internal.cache import Cache
from langmem_rolling.archive.placing import Listing, Origin
from langmem_rolling.messages.identity import Item, is_answer

_MARK = "langmem_rolling_unkept"
_THREADS = 10_000

Key = tuple[int, int]
"""A request's id, or else its place in the list, with its digest."""


def mark(thread_id: str | None, messages: Iterable[BaseMessage]) -> None:
    """Mark the state's own objects, as LangGraph does when it gives them ids."""
    for message in messages:
        if thread_id and thread_id not in (marked := _threads_of(message)):
            _set_threads(message, [*marked, thread_id])


def _threads_of(message: BaseMessage) -> Sequence[str]:
    marked = message.additional_kwargs.get(_MARK)
    return marked if isinstance(marked, list) else ()


def _set_threads(message: BaseMessage, thread_ids: list[str]) -> None:
    # A saver may be reading the old dict on another thread.
    others = {key: value for key, value in message.additional_kwargs.items() if key != _MARK}
    message.additional_kwargs = others | ({_MARK: thread_ids} if thread_ids else {})


class IncognitoTurns:
    """One memory's record of them. It holds no text."""

    def __init__(self) -> None:
        self._requests: Cache[str | None, set[Key]] = Cache(_THREADS)

    def note(self, thread_id: str | None, listing: Listing, new: Sequence[Item]) -> None:
        """Note the turns that a list's new messages open, and the turn that it leaves open."""
        # A reply that comes before any new request is an earlier run's, and waits to be archived.
        chosen = {id(item) for item in dropwhile(lambda item: item.role != "user", new)}
        requests = [(at, item) for at, item in enumerate(listing.items) if item.role == "user"]
        known = self._requests.get(thread_id) or set()
        is_open = bool(requests) and not is_answer(listing.items[-1].message)
        for at, item in requests:
            if id(item) in chosen or (at == requests[-1][0] and is_open):
                mark(thread_id, [item.message])
                known |= _keys(at, item)
        self._requests.put(thread_id, known)

    def release_request(self, thread_id: str | None, listing: Listing) -> None:
        """Let a list's last message be kept if it is a request: it is being sent again, to keep."""
        if listing.items and (last := listing.items[-1]).role == "user":
            if thread_id in (marked := _threads_of(last.message)):
                _set_threads(last.message, [other for other in marked if other != thread_id])
            if known := self._requests.get(thread_id):
                known -= _keys(len(listing.items) - 1, last)

    def turns(self, thread_id: str | None, listing: Listing, origin: Origin) -> list[range]:
        """Return where a list holds such turns, each from its request up to the next."""
        items = listing.items
        known = self._requests.get(thread_id) or set()
        found = {at for at, item in enumerate(items) if thread_id in _threads_of(item.message)}
        for at, item in enumerate(items) if known else ():
            # A whole conversation that no checkpointer holds may come with fresh ids each time.
            by_place = origin.kind == "conversation" and not (item.id_hash and origin.checkpointed)
            if (item.id_hash, item.digest) in known or (by_place and (at, item.digest) in known):
                found.add(at)
        if not found:
            return []
        starts = [at for at, item in enumerate(items) if item.role == "user" or at == 0]
        turns = [range(start, stop) for start, stop in pairwise([*starts, len(items)])]
        return [turn for turn in turns if not found.isdisjoint(turn)]

    def ends(self, thread_id: str | None, listing: Listing, origin: Origin) -> bool:
        """Tell whether a list ends with such a turn."""
        turns = self.turns(thread_id, listing, origin)
        return bool(turns) and turns[-1].stop == len(listing.items)


def without(listing: Listing, turns: Sequence[range]) -> Listing:
    """Return a list without some of its turns."""
    if not turns:
        return listing
    gone = {at for turn in turns for at in turn}
    return listing._replace(items=[x for at, x in enumerate(listing.items) if at not in gone])


def _keys(at: int, item: Item) -> set[Key]:
    return {(place, item.digest) for place in (at, item.id_hash) if place is not None}
