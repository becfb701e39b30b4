"""Spares a caller who resends a long history the work on the part that the last call has placed."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from langmem_rolling._internal.cache import Cache
from langmem_rolling.archive.placing import Listing
from langmem_rolling.archive.writing import Stored
from langmem_rolling.messages.identity import is_from_a_window, is_pinned
from langmem_rolling.storage import threads
from langmem_rolling.storage.messages import Record
from langmem_rolling.storage.protocol import Database, Session
from langmem_rolling.storage.threads import Thread
from langmem_rolling.thread.turn import Turn
from langmem_rolling.window.draft import Contents

_LONG = 50
_THREADS = 256


class Placed(NamedTuple):
    """Where a list stood in its thread. It holds no text, so no erasure needs to reach it."""

    version: tuple[int, ...]
    keys: list[object]
    """What each of its messages was."""
    last_id: int | None
    """The hash of the id under which its last message is archived."""
    listed: frozenset[int]
    rows: list[tuple[Any, ...]]
    """The records of its last messages, which no summary covered, without the messages."""

    def rest_of(self, listing: Listing) -> Listing:
        """Return a list from the last placed message on, which is enough to place it."""
        last, *new = listing.items[len(self.keys) - 1 :]
        return listing._replace(items=[last._replace(id_hash=self.last_id), *new])

    def records(self, listing: Listing, thread: Thread) -> list[Record]:
        """Return what needn't be read again, unless placing the rest has changed the thread."""
        items = listing.items[len(self.keys) - len(self.rows) : len(self.keys)]
        pairs = zip(self.rows, items, strict=True) if _version(thread) == self.version else ()
        return [tuple.__new__(Record, (*row, item.message)) for row, item in pairs]


_placed: WeakKeyDictionary[Database, Cache[object, Placed]] = WeakKeyDictionary()


def placed_before(database: Database, session: Session, turn: Turn) -> Placed | None:
    """Return how the last call placed the start of this list, if that still holds."""
    known = _placed.get(database) if _is_resent(turn) else None
    placed = known and known.get(turn.caller.thread_id)
    if not placed or _keys(turn.listing)[: len(placed.keys)] != placed.keys:
        return None
    thread = threads.find(session, turn.caller.thread_id or "")
    return placed if thread and _version(thread) == placed.version else None


def note_placed(database: Database, turn: Turn, stored: Stored, contents: Contents) -> None:
    """Remember a long list that the thread now ends with, message for message."""
    items = turn.listing.items
    if not (_is_resent(turn) and stored.added and len(contents.listed) == len(items)):
        return
    recent: Sequence[Record] = contents.recent
    pairs = zip(reversed(recent), reversed(items), strict=False)
    is_same = 0 < len(recent) <= len(items) and all(r.message is x.message for r, x in pairs)
    ids = [item.id_hash for item in items]
    if is_same and ids[-1] and ids.count(ids[-1]) == 1:
        rows = [record[:-1] for record in recent]
        keys, version = _keys(turn.listing), _version(stored.thread)
        placed = Placed(version, keys, items[-1].id_hash, contents.listed, rows)
        _placed.setdefault(database, Cache(_THREADS)).put(turn.caller.thread_id, placed)


def _is_resent(turn: Turn) -> bool:
    origin = turn.origin
    is_plain = origin.kind == "conversation" and origin.start is None and not origin.checkpointed
    return is_plain and not turn.caller.chain and len(turn.listing.items) >= _LONG


def _version(thread: Thread) -> tuple[int, ...]:
    """Whatever changes a message that is stored already begins a new epoch."""
    return thread.id, thread.scope, thread.epoch, thread.scope_epoch


def _keys(listing: Listing) -> list[object]:
    return [
        (item.digest, is_pinned(item.message), is_from_a_window(item.message))
        if item.message.additional_kwargs
        else item.digest
        for item in listing.items
    ]
