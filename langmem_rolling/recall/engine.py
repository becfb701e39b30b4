"""Searches the archive, on request and unasked."""

from collections.abc import Collection, Sequence
from datetime import datetime

import numpy as np

from langmem_rolling.flow import Flow
from langmem_rolling.messages.text import full_text
from langmem_rolling.recall import terms
from langmem_rolling.settings import Settings
from langmem_rolling.storage import entries, messages, postings, threads
from langmem_rolling.storage.messages import Record
from langmem_rolling.storage.protocol import Database, Session
from langmem_rolling.storage.threads import Thread
from langmem_rolling.types import Hit


class Recall:
    """One memory's recall."""

    def __init__(self, database: Database, settings: Settings, embeddings: object) -> None:
        self._database = database

    def search(
        self,
        query: str,
        *,
        user_id: str | None,
        thread_id: str | None,
        limit: int,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> Flow[list[Hit]]:
        yield from ()
        with self._database.read() as session:
            thread = threads.find(session, thread_id) if thread_id else None
            scope = thread.scope if thread else threads.find_scope(session, user_id or "")
            return self._hits(session, scope, query, limit, ()) if scope else []

    def for_turn(
        self, thread: Thread, request: Record, earlier: Sequence[Record], shown: Collection[int]
    ) -> Flow[list[Hit]]:
        yield from ()
        with self._database.read() as session:
            return self._hits(
                session, thread.scope, full_text(request.message), 10, {*shown, request.id}
            )

    def catch_up(self, scope: int) -> Flow[None]:
        yield from ()

    def drop_caches(self) -> None:
        terms.drop_cache()

    def _hits(
        self, session: Session, scope: int, text: str, limit: int, shown: Collection[int]
    ) -> list[Hit]:
        found = postings.find(session, scope, np.unique(np.array(terms.keys(text), np.int64)), 4000)
        places, counts = np.unique(found.postings["place"], return_counts=True)
        ranked = dict(
            sorted(zip(places.tolist(), counts.tolist(), strict=True), key=lambda p: -p[1])[:100]
        )
        rows = entries.candidates(session, scope, ranked)
        scores = {
            m: ranked[p]
            for p, m in zip(rows.place.tolist(), rows.message.tolist(), strict=True)
            if m not in shown
        }
        records = sorted(messages.records(session, scope, scores), key=lambda r: -scores[r.id])
        return [
            Hit(
                r.message,
                scores[r.id],
                1.0,
                threads.get(session, r.thread).name,
                r.created_at,
                full_text(r.message)[:600],
                r.ref,
            )
            for r in records[:limit]
        ]
