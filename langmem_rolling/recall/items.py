"""Ranks the items of some namespaces for a query, by their words and by their meaning."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np

from langmem_rolling._internal.flow import Flow
from langmem_rolling.recall import index
from langmem_rolling.recall.meaning import Meaning
from langmem_rolling.recall.question import read_question
from langmem_rolling.recall.rebuild import Rebuilder
from langmem_rolling.recall.scoring import Keywords
from langmem_rolling.settings import Settings
from langmem_rolling.storage import postings
from langmem_rolling.storage.columns import EVERYWHERE, Floats, Ints
from langmem_rolling.storage.entries import ITEMS, section_of
from langmem_rolling.storage.protocol import Database, Session
from langmem_rolling.storage.vectors import Values

Scored = tuple[int, float]
"""An item's id, and its score."""
Sieve = Callable[[Iterable[Scored]], Iterable[Scored]]
"""Lets through, lazily, the items that a search may return."""

# The postings that one search may read. One with a filter can't tell which of them it will keep.
_POSTINGS, _FILTERED_POSTINGS = 100_000, 10_000_000
# So many items score for their meaning. A fixed count keeps a score the same on every page.
_NEAREST = 100
_WIDENING = 16
_LEAST_SPREAD = 0.2
_REBUILD_SECONDS = 2


class ItemRanking:
    """One memory's search of its store."""

    def __init__(
        self, database: Database, settings: Settings, rebuilder: Rebuilder, meaning: Meaning | None
    ) -> None:
        self._database, self._settings = database, settings
        self._rebuilder, self._meaning = rebuilder, meaning

    def prepare(self, query: str, scopes: Sequence[int]) -> Flow[Values | None]:
        """Bring the namespaces' index up to date, and return the query's vector if it has one."""
        sections = [section_of(scope, ITEMS) for scope in scopes]
        with self._database.read() as session:
            outdated = postings.older_than(session, sections, index.analyser())
        for scope, section in zip(scopes, sections, strict=True):
            if section in outdated:
                self._rebuilder.refresh(scope, _REBUILD_SECONDS)
        if not (self._meaning and sections):
            return None
        return (yield from self._meaning.embed_for(sections, query))

    def ranked(
        self,
        session: Session,
        scopes: Sequence[int],
        query: str,
        vector: Values | None,
        sieve: Sieve | None,
    ) -> Iterator[Scored]:
        """Yield items best first, with scores from 1 down to 0. Not all need pass the sieve."""
        sections = [section_of(scope, ITEMS) for scope in scopes]
        ids, scores = self._by_words(session, sections, query, sieve is not None)
        farther: Iterator[Scored] = iter(())
        if vector is not None:
            by_meaning = self._by_meaning(session, sections, vector)
            farther = iter(sieve(by_meaning) if sieve else by_meaning)
            ids, scores = _with_meaning(ids, scores, list(islice(farther, _NEAREST)))
        order = np.lexsort((ids, scores))[::-1]
        best = zip(map(int, ids[order]), map(float, scores[order]), strict=True)
        return chain(best, _others(farther, ids))

    def _by_words(
        self, session: Session, sections: list[int], query: str, is_filtered: bool
    ) -> tuple[Ints, Floats]:
        held = postings.joint_directory(session, sections)
        question = read_question(query, self._settings.now(), held.languages)
        keys = np.array([key for key, _, _ in question.lookups], np.int64)
        found = postings.find(session, held, keys, _FILTERED_POSTINGS if is_filtered else _POSTINGS)
        if not len(found.terms):
            return found.terms, np.zeros(0)
        keywords = Keywords(found, np.ones(len(found.terms), bool), held, question)
        totals = keywords.totals()
        return keywords.places, totals / totals.max()

    def _by_meaning(
        self, session: Session, sections: list[int], vector: Values
    ) -> Iterator[Scored]:
        """Yield every item that has a vector, the nearest first, with its cosine."""
        assert self._meaning
        seen: set[int] = set()
        limit = 2 * _NEAREST
        while True:
            found = [self._meaning.nearest(session, s, vector, EVERYWHERE, limit) for s in sections]
            ids, cosines = map(np.concatenate, zip(*found, strict=True))
            for at in np.argsort(-cosines, kind="stable")[:limit]:
                if (item := int(ids[at])) not in seen:
                    seen.add(item)
                    yield item, float(cosines[at])
            if len(ids) < limit:
                return
            limit *= _WIDENING


def _with_meaning(ids: Ints, scores: Floats, nearest: list[Scored]) -> tuple[Ints, Floats]:
    """Give words and meaning half of the score each."""
    if not nearest:
        return ids, scores
    near, cosines = map(np.array, zip(*nearest, strict=True))
    # Embedders differ widely in the cosine that they give unrelated texts, so that is measured.
    floor = min(cosines[-1], cosines[-1] * len(near) / (len(near) + 2))
    closeness = (cosines - floor) / max(cosines[0] - floor, _LEAST_SPREAD)
    every, at = np.unique(np.append(ids, near), return_inverse=True)
    return every, np.bincount(at, np.append(scores, closeness)) / 2


def _others(farther: Iterator[Scored], ranked: Ints) -> Iterator[Scored]:
    taken = set(ranked.tolist())
    yield from ((item, 0.0) for item, _ in farther if item not in taken)
