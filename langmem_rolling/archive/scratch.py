"""Archives in RAM, for conversations that must not be stored: incognito ones, and asides."""

import weakref
from collections.abc import Hashable, Sequence

from langmem_rolling._internal.cache import Cache
from langmem_rolling.messages.identity import Item, is_pinned
from langmem_rolling.storage.protocol import Database
from langmem_rolling.storage.sqlite import IN_MEMORY, SqliteDatabase

THREAD = "scratch"

_KEPT = 32


class Scratch:
    """One conversation's archive in RAM."""

    def __init__(self, owner: Hashable) -> None:
        self.owner = owner
        self.database: Database = SqliteDatabase(IN_MEMORY)
        self.holds: list[object] = []
        weakref.finalize(self, self.database.close)


class Scratches:
    """Keeps the latest ones, so that a conversation's calls don't each pay for its summaries."""

    def __init__(self) -> None:
        self._idle: Cache[Hashable, Scratch] = Cache(_KEPT)

    def borrow(self, owner: Hashable, items: Sequence[Item]) -> Scratch:
        """Return the owner's archive if it holds a beginning of these messages, else a new one."""
        given: list[object] = [(x.digest, x.message.name, is_pinned(x.message)) for x in items]
        scratch = self._idle.pop(owner)
        if scratch is None or scratch.holds != given[: len(scratch.holds)]:
            scratch = Scratch(owner)
        scratch.holds = given
        return scratch

    def give_back(self, scratch: Scratch) -> None:
        if scratch.owner is not None:
            self._idle.put(scratch.owner, scratch)

    def clear(self) -> None:
        self._idle.clear()
