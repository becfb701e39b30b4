"""Vectors in a table of SQLite's, searched through a FAISS index that is only a cache."""

import threading
from collections import OrderedDict

import numpy as np

from langmem_rolling._internal.forks import after_fork, new_lock
from langmem_rolling.storage import threads
from langmem_rolling.storage.columns import EVERYWHERE, Bounds
from langmem_rolling.storage.entries import scope_and_kind
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.vectors import Nearest, Values, Vectors

# Half precision moves a cosine by about 0.0001, and halves both the file and the cache.
_STORED = np.dtype("<f2")
_CACHE_BYTES = 256 * 2**20
_CACHE_SCOPES = 1_024
_PAGE = 2_048
_OF_EMBEDDER = "FROM memory_vectors WHERE scope = ? AND embedder = ?"


class SqliteVectors(Vectors):
    """Keeps the indexes of the scopes that were searched last."""

    table = "memory_vectors"

    def __init__(self) -> None:
        self._indexes: OrderedDict[tuple[int, str], _Index] = OrderedDict()
        self._lock = new_lock()
        # Another thread may have been halfway through changing an index.
        after_fork(self, lambda vectors: vectors._indexes.clear())

    def install(self, session: Session) -> None:
        """The migrations made the table."""

    def _encode(self, values: Values) -> bytes:
        return values.astype(_STORED).tobytes()

    def nearest(
        self, session: Session, scope: int, embedder: str, query: Values, limit: int, bounds: Bounds
    ) -> Nearest:
        key = (scope, embedder)
        with self._lock:
            index = self._indexes.get(key) or _Index(*key, len(query))
            self._indexes[key] = index
            self._indexes.move_to_end(key)
        with index.lock:
            grew = index.refresh(session)
            found = index.search(query, limit, bounds)
        if grew or len(self._indexes) > _CACHE_SCOPES:
            self._evict()
        return found

    def _evict(self) -> None:
        with self._lock:
            size = sum(index.size for index in self._indexes.values())
            while len(self._indexes) > (1 if size > _CACHE_BYTES else _CACHE_SCOPES):
                size -= self._indexes.popitem(last=False)[1].size


class _Index:
    """One embedder's vectors in one scope."""

    def __init__(self, scope: int, embedder: str, dimensions: int) -> None:
        import faiss

        self.lock = threading.Lock()
        self._key = (scope, embedder)
        self._epoch = -1
        self._last = 0
        # A row of id, place and time for each vector in the index.
        self._rows = np.empty((0, 3), np.int64)
        self._index = faiss.IndexScalarQuantizer(
            dimensions, faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_INNER_PRODUCT
        )

    @property
    def size(self) -> int:
        return int(len(self._rows) * self._index.code_size + self._rows.nbytes)

    def refresh(self, session: Session) -> bool:
        """Follow what any process has written or erased. Tell whether the index grew."""
        epoch = threads.scope_epoch(session, scope_and_kind(self._key[0])[0])
        # A reader with an older snapshot must not take newer rows for erased ones.
        if epoch > self._epoch and len(self._rows):
            kept = [key for (key,) in session.execute(f"SELECT id {_OF_EMBEDDER}", self._key)]
            gone = ~np.isin(self._rows[:, 0], kept)
            self._index.remove_ids(np.flatnonzero(gone))  # type: ignore[arg-type]
            self._rows = self._rows[~gone]
        if epoch < self._epoch:
            return False
        self._epoch, before = epoch, self._last
        while rows := session.execute(
            f"SELECT id, place, created_at, vector {_OF_EMBEDDER} AND id > ? ORDER BY id LIMIT ?",
            [*self._key, self._last, _PAGE],
        ):
            values = np.frombuffer(b"".join(row[3] for row in rows), _STORED)
            self._index.add(values.reshape(len(rows), -1).astype(np.float32))
            self._rows = np.concatenate([self._rows, [row[:3] for row in rows]])
            self._last = rows[-1][0]
        return self._last > before

    def search(self, query: Values, limit: int, bounds: Bounds) -> Nearest:
        import faiss

        _, places, times = self._rows.T
        options = None
        if bounds != EVERYWHERE:
            inside = (places >= bounds.start) & (places < bounds.stop)
            inside &= (times >= bounds.since) & (times < bounds.until)
            bits = np.packbits(inside, bitorder="little")
            options = faiss.SearchParameters(sel=faiss.IDSelectorBitmap(bits))  # type: ignore[call-arg, arg-type]
        (cosines,), (found,) = self._index.search(query[None], limit, params=options)
        return Nearest(places[found[found >= 0]], cosines[found >= 0].astype(np.float64))
