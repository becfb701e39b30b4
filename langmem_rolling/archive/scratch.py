"""Archives in memory, for conversations that have no thread and so must not be stored."""

import weakref
from collections.abc import Sequence

from langmem_rolling._internal.cache import Cache
from langmem_rolling.messages.identity import Item
from langmem_rolling.storage.protocol import Database
from langmem_rolling.storage.sqlite import IN_MEMORY, SqliteDatabase

THREAD = "scratch"

_KEPT = 32


class Scratch:
    """One conversation's archive in memory."""

    def __init__(self) -> None:
        self.database: Database = SqliteDatabase(IN_MEMORY)
        self.digests: list[int] = []
        weakref.finalize(self, self.database.close)


class Scratches:
    """Keeps the latest ones, so that the calls of one run don't each pay for its summaries."""

    def __init__(self) -> None:
        self._idle: Cache[tuple[int, ...], Scratch] = Cache(_KEPT)

    def borrow(self, items: Sequence[Item]) -> Scratch:
        """Return an archive that holds nothing but a beginning of these very messages."""
        digests = [item.digest for item in items if item.role != "system"]
        scratch = self._idle.pop(tuple(digests[:1]))
        if scratch is None or scratch.digests != digests[: len(scratch.digests)]:
            scratch = Scratch()
        scratch.digests = digests
        return scratch

    def give_back(self, scratch: Scratch) -> None:
        self._idle.put(tuple(scratch.digests[:1]), scratch)

    def clear(self) -> None:
        self._idle.clear()
