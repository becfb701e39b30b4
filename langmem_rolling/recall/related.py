"""Ranks a user's facts for a text. Facts are short, and have no neighbours and no speakers."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cache

import numpy as np

from langmem_rolling.recall import weights
from langmem_rolling.recall.question import Question
from langmem_rolling.recall.scoring import Meanings, rarities
from langmem_rolling.recall.terms import key_of, terms
from langmem_rolling.recall.traits import FROM_USER, fact_topic_keys
from langmem_rolling.storage import facts, postings
from langmem_rolling.storage.entries import FACTS, candidates, scope_and_kind, section_of
from langmem_rolling.storage.facts import FactRow
from langmem_rolling.storage.postings import Directory
from langmem_rolling.storage.protocol import Session

_POSTINGS = 100_000
_CHARACTERS_READ = 20_000
_READ_AT_ONCE = 200


def subjects(text: str) -> set[int]:
    """Return the keys of a text's terms, and of the topics that they belong to."""
    keys = set(map(key_of, set(terms(text[:_CHARACTERS_READ])) - _about_the_user()))
    return keys.union(fact_topic_keys(keys))


def with_keys(session: Session, scope: int, keys: set[int], limit: int) -> list[FactRow]:
    """Return the current facts that hold any of the keys, best first."""
    held = postings.directory(session, section_of(scope, FACTS))
    scores = _scores(session, held, {key: (key, 1.0) for key in keys})
    return _current(session, scope, scores, limit)


def said_with(
    session: Session, scope: int, words: Collection[str], least: int, limit: int | None = None
) -> list[int]:
    """Return the row ids of the user's recallable messages that hold at `least` so many terms.

    Past the limit, those that hold the fewest are left out, the oldest first.
    """
    keys = np.unique(np.array(list(map(key_of, words)), np.int64))
    found = postings.find(session, postings.directory(session, scope), keys, _POSTINGS).postings
    places, counts = np.unique(found["place"][found["traits"] & FROM_USER > 0], return_counts=True)
    best = np.argsort(counts, kind="stable")[::-1][:limit]
    chosen = places[best][counts[best] >= least]
    return list(map(int, candidates(session, scope, chosen.tolist()).message))


def rank_facts(
    session: Session,
    held: Directory,
    question: Question,
    meanings: Meanings | None,
    limit: int | None,
    *,
    unasked: bool = False,
) -> list[FactRow]:
    """Return the current facts that bear on a question, best first."""
    asked = list(question.terms.values())
    usable = [
        term.text not in _about_the_user()
        and (not unasked or term.telling or (term.subject and question.of_the_past))
        for term in asked
    ]
    keys = {
        key: (number, asked[number].weight * share)
        for key, number, share in question.lookups
        if usable[number]
    }
    if not unasked or question.personal:
        keys |= {key: (key, weights.FACT_TOPIC) for key in fact_topic_keys(question.terms)}
    scores = _scores(session, held, keys)
    if meanings:
        is_own = question.personal or not unasked
        least = weights.FACT_CLOSENESS if is_own else weights.CLOSENESS
        for fact, closeness in zip(*meanings.totals(), strict=True):
            if closeness > least or fact in scores:
                scores[int(fact)] += weights.MEANING * float(closeness)
    if unasked:
        bar = max(weights.FACT_BAR, weights.LEAST_SHARE * max(scores.values(), default=0))
        scores = {fact: score for fact, score in scores.items() if score >= bar}
    return _current(session, scope_and_kind(held.section)[0], scores, limit)


def _scores(
    session: Session, held: Directory, keys: Mapping[int, tuple[int, float]]
) -> dict[int, float]:
    """Score facts by keys, each given with its weight and with the term that it is a form of."""
    ordered = sorted(keys)
    found = postings.find(session, held, np.array(ordered, np.int64), _POSTINGS)
    scores: dict[int, float] = defaultdict(float)
    if not len(found.terms):
        return scores
    worth = rarities(found.frequencies, held.entries) ** 2 * [keys[key][1] for key in ordered]
    # Of two facts with the same words, the one with fewer others is the more about them.
    values = worth[found.terms] * (1 + 0.1 / found.postings["length"])
    best: dict[tuple[int, int], float] = {}
    for fact, at, value in zip(
        found.postings["place"].tolist(), found.terms.tolist(), values.tolist(), strict=True
    ):
        pair = fact, keys[ordered[at]][0]
        best[pair] = max(best.get(pair, 0), value)
    for (fact, _), value in best.items():
        scores[fact] += value
    return scores


def _current(
    session: Session, scope: int, scores: Mapping[int, float], limit: int | None
) -> list[FactRow]:
    ranked = sorted(scores, key=lambda fact: (scores[fact], fact), reverse=True)
    found: list[FactRow] = []
    size = min(3 * limit, _READ_AT_ONCE) if limit else _READ_AT_ONCE
    for start in range(0, len(ranked), size):
        ids = ranked[start : start + size]
        rows = {row.id: row for row in facts.by(session, scope, "id", ids) if row.is_current}
        found += [rows[key] for key in ids if key in rows]
        if limit and len(found) >= limit:
            break
    return found[:limit]


@cache
def _about_the_user() -> set[str]:
    """Return the terms that any fact may hold."""
    return set(terms("user 用戶 使用者"))
