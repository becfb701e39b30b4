"""Where vectors are kept and searched: what both back ends share."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from langmem_rolling.storage.columns import Bounds, Floats, Ints, among
from langmem_rolling.storage.protocol import Session

Values = NDArray[np.float32]


class Vector(NamedTuple):
    """One passage of a message. A long message has several, all with the same place."""

    place: int
    created_at: int
    values: Values
    """Of length 1, or all zero."""


class Nearest(NamedTuple):
    """Vectors' places and their cosines with a query, best first. A place may repeat."""

    places: Ints
    cosines: Floats


class Vectors(ABC):
    """A back end's vectors. Making one is cheap. Writers hold the scope's lock.

    An embedder's name ends with its count of dimensions, so one name never has two.
    """

    table: str

    def insert(
        self, session: Session, scope: int, embedder: str, vectors: Sequence[Vector]
    ) -> None:
        session.execute_many(
            f"""INSERT INTO {self.table} (scope, embedder, place, created_at, vector)
                VALUES (?, ?, ?, ?, ?)""",
            [(scope, embedder, place, at, self._encode(values)) for place, at, values in vectors],
        )

    def delete(self, session: Session, scope: int, places: Collection[int]) -> None:
        """Delete every embedder's vectors at these places. It works without `install`."""
        chosen, keys = among(session, "place", places)
        session.execute(f"DELETE FROM {self.table} WHERE scope = ? AND {chosen}", [scope, keys])

    @abstractmethod
    def install(self, session: Session) -> None:
        """Make the database ready, or raise a `StorageError` that says what it lacks."""

    @abstractmethod
    def nearest(
        self, session: Session, scope: int, embedder: str, query: Values, limit: int, bounds: Bounds
    ) -> Nearest:
        """Return the embedder's nearest vectors among those within the bounds, in a read."""

    @abstractmethod
    def _encode(self, values: Values) -> object:
        """Return a vector as a statement's parameter."""
