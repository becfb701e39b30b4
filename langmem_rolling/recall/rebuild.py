"""Indexes again what an older analyser indexed.

Each batch swaps some old entries for new ones in one transaction. So every entry is in the index at
every moment, a crash loses one batch's work at most, and any number of workers may join in.
"""

import logging
import math
import time
from functools import partial

from langmem_rolling._internal.background import Background
from langmem_rolling._internal.cache import Cache
from langmem_rolling._internal.flow import plain
from langmem_rolling.recall import index
from langmem_rolling.storage import entries, postings, sections
from langmem_rolling.storage.entries import FACTS, Entry, scope_and_kind, section_of
from langmem_rolling.storage.protocol import Database, Session
from langmem_rolling.storage.sections import Analysed

logger = logging.getLogger(__name__)

_BATCH = 1_000
_BATCH_SECONDS = 0.2
_READ_AT_ONCE = 32
_SCOPES = 4_096


class Rebuilder:
    """Brings each scope's index up to date when this process first reads it."""

    def __init__(self, database: Database, background: Background) -> None:
        self._database, self._background = database, background
        self._current: Cache[int, bool] = Cache(_SCOPES)

    def refresh(self, scope: int, seconds: float) -> None:
        """Spend about `seconds` on old entries, and leave the rest to the background."""
        if self._current.get(scope) or self._background.is_running(("rebuild", scope)):
            return
        if not self._rebuild(scope, seconds):
            logger.warning(
                "A user's index is being rebuilt for a newer analyser. Until that is done, their "
                "older messages are found by the terms that they had before."
            )
            self._background.start(
                ("rebuild", scope), lambda: plain(lambda: self._rebuild(scope, math.inf))
            )

    def _rebuild(self, scope: int, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        # Facts are few, and those of release 0.1.0 have no terms at all until they are rebuilt.
        rebuild(self._database, section_of(scope, FACTS), math.inf)
        is_done = all(
            rebuild(self._database, section_of(scope, kind), deadline - time.monotonic())
            for kind in entries.KINDS
        )
        self._current.put(scope, is_done)
        return is_done


def rebuild(database: Database, section: int, seconds: float) -> bool:
    """Spend about `seconds` on a section's old entries. Tell whether none is left."""
    deadline = time.monotonic() + seconds
    while True:
        with database.read() as session:
            old = _oldest(session, section)
            languages = postings.languages_in(postings.segments(session, section)) if old else 0
        if not old:
            return True
        if time.monotonic() > deadline:
            return False
        _swap(database, section, _analysed(database, section, old, languages))


def _oldest(session: Session, section: int) -> list[Entry]:
    # A newer analyser's work is left alone, so that two versions don't undo each other's.
    for segment in postings.segments(session, section):
        if segment.analyser < index.analyser():
            return entries.in_batches(session, section, segment.start, segment.stop, _BATCH)
    return []


def _analysed(
    database: Database, section: int, old: list[Entry], languages: int
) -> dict[int, Analysed | None]:
    """Analyse as many as a moment allows, with no lock held. None is for a text that is gone."""
    deadline = time.monotonic() + _BATCH_SECONDS
    texts: dict[int, Analysed | None] = {}
    for start in range(0, len(old), _READ_AT_ONCE):
        ids = [entry.message for entry in old[start : start + _READ_AT_ONCE]]
        with database.read() as session:
            documents = index.documents(session, section, ids)
        texts |= dict.fromkeys(ids)
        for document in documents:
            texts[document.id] = text = index.analyse(document, partial(int, languages))
            languages |= text.languages
        if time.monotonic() > deadline:
            break
    return texts


def _swap(database: Database, section: int, texts: dict[int, Analysed | None]) -> None:
    with database.write(flush=False) as session:
        session.lock(scope_and_kind(section)[0])
        # What was erased, revised or rebuilt meanwhile is no longer among the old entries.
        old = [entry for entry in _oldest(session, section) if entry.message in texts]
        if gone := [entry for entry in old if texts[entry.message] is None]:
            sections.delete(session, section, [e.place for e in gone], [e.message for e in gone])
        due = [
            text._replace(entry=text.entry._replace(embedder=entry.embedder))
            for entry in old
            if (text := texts[entry.message])
        ]
        sections.replace(session, section, due, index.analyser())
    logger.info("Indexed %d entries again, for a newer analyser.", len(due))
