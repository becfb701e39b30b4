"""Recall by meaning: embeds questions, and keeps the index's vectors caught up."""

import logging
import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from langmem_rolling._internal.cache import Cache
from langmem_rolling._internal.flow import Flow, call_all
from langmem_rolling.recall.embedder import Embedder
from langmem_rolling.recall.index import Document, documents
from langmem_rolling.storage import entries
from langmem_rolling.storage.columns import Bounds, pack_time
from langmem_rolling.storage.connect import vectors_for
from langmem_rolling.storage.entries import MESSAGES, scope_and_kind
from langmem_rolling.storage.protocol import Database, Session
from langmem_rolling.storage.vectors import Nearest, Values, Vector

logger = logging.getLogger(__name__)

# Passages in one call. At their longest they stay below OpenAI's 300,000 tokens a request.
_BATCH = 64
_NEAREST = 100


class _Batch(NamedTuple):
    passages: list[tuple[Document, list[str]]]
    texts: list[str]
    """The distinct passages."""


class Meaning:
    """One embedder's work on one database. A failing embedder is logged, and never raises."""

    def __init__(self, database: Database, embedder: Embedder, timeout: float) -> None:
        self._database = database
        self._embedder = embedder
        self._timeout = timeout
        self._failures: Cache[tuple[int, int], int] = Cache(4_096)
        self._hangs = 0
        self._hung_at = -math.inf
        with database.write() as session:
            self._vectors = vectors_for(session)
            self._vectors.install(session)

    @property
    def hanging(self) -> bool:
        """Whether calls keep timing out, so that a turn shouldn't wait for another just yet."""
        return self._hangs > 2 and time.monotonic() < self._hung_at + 5 * self._timeout

    @property
    def is_multilingual(self) -> bool:
        return self._embedder.is_multilingual

    def embed(self, section: int, question: str, seconds: float) -> Flow[Values | None]:
        """Return a question's vector, if there is one, and spend about `seconds` on the backlog."""
        deadline = time.monotonic() + seconds
        if self._embedder.needs_loading:
            (outcome,) = yield from call_all([self._embedder.query("load")])
            if self._checked(outcome, 1) is None:
                return None
        asks = [self._embedder.query(question)] if self._embedder.reads(question) else []
        batch = self._next(section) if seconds else _Batch([], [])
        marks = self._embedder.marks
        # The two go together, so that a turn waits for one round trip.
        outcomes = yield from call_all([*asks, *self._calls(batch)])
        vectors = self._checked(outcomes.pop(0), 1) if asks else None
        # The first answer shows the dimensions, and with them whether old vectors will do.
        more = bool(batch.passages) or self._embedder.marks != marks
        while self._store(section, batch, outcomes) and more and time.monotonic() < deadline:
            batch = self._next(section)
            outcomes, more = (yield from call_all(self._calls(batch))), bool(batch.passages)
        return None if vectors is None else vectors[0]

    def embed_for(self, sections: Sequence[int], question: str) -> Flow[Values | None]:
        """The same for several sections, whose backlogs share one time-out."""
        deadline = time.monotonic() + self._timeout
        if (vector := (yield from self.embed(sections[0], question, 0))) is not None:
            with self._database.read() as session:
                behind = entries.with_unembedded(session, sections, self._embedder.marks)
            for section in behind:
                if (seconds := deadline - time.monotonic()) > 0:
                    yield from self.embed(section, "", seconds)
        return vector

    def nearest(
        self, session: Session, section: int, query: Values, bounds: Bounds, limit: int
    ) -> Nearest:
        name = self._embedder.name
        return self._vectors.nearest(session, section, name, query, max(limit, _NEAREST), bounds)

    def drop_cache(self) -> None:
        self._vectors = type(self._vectors)()

    def _next(self, section: int) -> _Batch:
        with self._database.read() as session:
            ids = entries.unembedded(session, section, self._embedder.marks, 4 * _BATCH)
            # What has failed goes last and in ever smaller batches, so that one text which the
            # embedder refuses holds up no other.
            failures = {key: self._failures.get((section, key)) or 0 for key in ids}
            fewest = min(failures.values(), default=0)
            ids = [key for key in ids if failures[key] == fewest][: _BATCH >> fewest or 1]
            due = documents(session, section, ids) if ids else []
        passages = []
        texts: dict[str, None] = {}
        for document in reversed(due):
            if len(texts) < _BATCH:
                parts = self._embedder.passages(document.text)
                passages.append((document, parts))
                texts |= dict.fromkeys(parts)
        return _Batch(passages, list(texts))

    def _calls(self, batch: _Batch) -> list[Any]:
        return [self._embedder.documents(batch.texts)] if batch.texts else []

    def _store(self, section: int, batch: _Batch, outcomes: list[Any]) -> bool:
        """Store a batch's vectors, and tell whether the embedder gave them."""
        if not batch.passages:
            return True
        by_text = {}
        if batch.texts:
            if (values := self._checked(outcomes[0], len(batch.texts))) is None:
                for document, _ in batch.passages:
                    key = section, document.id
                    self._failures.put(key, (self._failures.get(key) or 0) + 1)
                return False
            by_text = dict(zip(batch.texts, values, strict=True))
        with self._database.write() as session:
            scope, kind = scope_and_kind(section)
            session.lock(scope)
            # A message may have been revised during the call. What was erased has no entry.
            standing = {document.id: document.digest for document, _ in batch.passages}
            if kind == MESSAGES:
                standing = entries.digests(session, scope, standing)
            current = {
                document.place: (pack_time(document.created_at), parts)
                for document, parts in batch.passages
                if standing.get(document.id) == document.digest
            }
            places = entries.mark_embedded(session, section, self._embedder.marks.start, current)
            self._vectors.delete(session, section, places)
            vectors = [
                Vector(place, created_at, by_text[part])
                for place, (created_at, parts) in current.items()
                if place in places
                for part in parts
            ]
            self._vectors.insert(session, section, self._embedder.name, vectors)
        return True

    def _checked(self, outcome: Any, count: int) -> Values | None:
        try:
            values = self._embedder.vectors(outcome, count)
        except Exception as error:
            if isinstance(error, TimeoutError):
                self._hangs, self._hung_at = self._hangs + 1, time.monotonic()
            logger.warning(
                "Embedding failed (%s: %s). Recall goes by keywords, and will catch up later.",
                type(error).__name__,
                error,
            )
            return None
        self._hangs = 0
        return values
