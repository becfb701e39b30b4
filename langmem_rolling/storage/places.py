"""A message's thread and position as one number, and the part of a scope that a search may see."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

POSITION_BITS = 26
PLACE_BITS = 56
_NEVER = 2**62


def place_of(thread: int, position: int) -> int:
    return thread << POSITION_BITS | position


class Bounds(NamedTuple):
    """Places from `start` up to `stop`, and packed times from `since` up to `until`."""

    start: int = 0
    stop: int = _NEVER
    since: int = -_NEVER
    until: int = _NEVER

    def in_thread(self, thread: int) -> "Bounds":
        return self._replace(start=place_of(thread, 0), stop=place_of(thread + 1, 0))

    @property
    def dated(self) -> bool:
        return (self.since, self.until) != (-_NEVER, _NEVER)


EVERYWHERE = Bounds()
WITHIN = "place >= ? AND place < ? AND created_at >= ? AND created_at < ?"
"""The condition whose parameters are a `Bounds`."""
