"""Ranks a scope's messages for a question.

Postings and vectors alone pick a short list. Only that list's entries are read, and weighed by
speaker, date, substance and strength.
"""

from dataclasses import dataclass, field
from datetime import datetime, time, timedelta
from typing import NamedTuple

import numpy as np

from langmem_rolling.recall import scoring
from langmem_rolling.recall.question import Question
from langmem_rolling.recall.strength import strengths
from langmem_rolling.recall.terms import is_unspaced
from langmem_rolling.recall.traits import ABOUT_LISTENER
from langmem_rolling.recall.weights import Weights
from langmem_rolling.storage import entries, postings
from langmem_rolling.storage.columns import pack_time
from langmem_rolling.storage.entries import Candidates
from langmem_rolling.storage.places import EVERYWHERE, Bounds, Floats, Ints
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.vectors import Nearest

_DAY = 86_400 * 10**6
# People tell of a day's events over the next few. The date's boost halves in this time.
_TOLD_WITHIN = 3 * _DAY
_AROUND = np.arange(-3, 4)
_NOWHERE = np.empty(0, np.int64)
# Past this worth in all, a longer question makes a match no weaker.
_WORDIEST = 12


@dataclass(frozen=True)
class Reach:
    """Where a search looks, and how hard."""

    scope: int
    postings: int
    """How many postings it may read."""
    shortlist: int
    """How many entries it may read."""
    bounds: Bounds = EVERYWHERE
    request: int = -1
    """The place of the question itself, which is no evidence."""
    shown: Ints = field(default_factory=_NOWHERE.copy)
    """Places that are ranked, but take no room on the short list."""


class Ranked(NamedTuple):
    """A message's standing."""

    message: int
    score: float
    strength: float
    match: float
    """How well it and its neighbours match, on a scale that is the same for every question."""
    own_match: float
    """How well it alone matches this question's own subject."""
    mentioned_at: int
    length: int


def rank(
    session: Session,
    reach: Reach,
    question: Question,
    nearest: Nearest | None,
    half_life: timedelta | None,
    weights: Weights,
) -> list[Ranked]:
    """Return the short list, best first."""
    keys = sorted(question.terms)
    found = postings.find(session, reach.scope, np.array(keys, np.int64), reach.postings)
    mean_length = max(found.length / max(found.entries, 1), 1)
    worth = scoring.rarities(found, weights) * [question.terms[key].weight for key in keys]
    evidence = scoring.of_terms(found.postings, found.terms, worth, mean_length, weights)
    allowed = entries.dated(session, reach.scope, reach.bounds) if reach.bounds.dated else None
    if reach.bounds != EVERYWHERE or reach.request >= 0:
        inside = _inside(evidence.places, reach, allowed)
        evidence = scoring.Evidence(*(column[inside] for column in evidence))
    close = _close(nearest, reach)
    days = _days(question) if weights.date else None
    dated = _dated(session, reach, days, allowed, question)

    places = _seeds(evidence, close, dated, reach, weights)
    if not len(places):
        return []
    places = np.sort((places[:, None] + _AROUND).ravel())
    places = places[scoring.firsts(places)]
    if reach.bounds != EVERYWHERE or reach.request >= 0:
        places = places[_inside(places, reach, allowed)]
    subject = np.array([question.terms[key].subject for key in keys], bool)
    values = _values(evidence, close, places, worth, subject, question, weights)

    rough = values[0] + 1e-9
    if len(dated):
        rough = _on_date(rough, _among(places, dated), question, weights)
    chosen = places[_shortlist(rough, places, reach)]
    rows = entries.candidates(session, reach.scope, chosen.tolist())
    score, alone, match, own_match = values[:, places.searchsorted(rows.place)]
    if days or (allowed is not None and not keys):
        nearness = _nearness(rows.created_at, days or reach.bounds)
        score, alone = (_on_date(value, nearness, question, weights) for value in (score, alone))
        if not question.has_subject:
            match = np.maximum(match, nearness == 1)
    strength = strengths(pack_time(question.now) - rows.mentioned_at, half_life, rows.mentions)
    boost = _boost(rows, question, mean_length, weights) * (1 - weights.decay * (1 - strength))
    score = _led_by_a_match(score * boost, alone * boost)
    order = np.lexsort((rows.message, rows.created_at, score))[::-1]
    columns = (rows.message, score, strength, match, own_match, rows.mentioned_at, rows.length)
    order = order[score[order] > 0]
    return list(map(Ranked, *(column[order].tolist() for column in columns)))


def _inside(places: Ints, reach: Reach, allowed: Ints | None) -> np.ndarray:
    start, stop, _, _ = reach.bounds
    inside = (places >= start) & (places < stop) & (places != reach.request)
    return np.asarray(inside if allowed is None else inside & np.isin(places, allowed))


def _among(places: Ints, ordered: Ints) -> np.ndarray:
    return np.asarray(ordered.take(ordered.searchsorted(places), mode="clip") == places)


def _close(nearest: Nearest | None, reach: Reach) -> tuple[Ints, Floats] | None:
    if nearest is None:
        return None
    others = nearest.places != reach.request
    close = scoring.closeness(Nearest(nearest.places[others], nearest.cosines[others]))
    return close if len(close[0]) else None


def _days(question: Question) -> Bounds | None:
    """Return the times of the period that the question names, in the clock's zone."""
    if question.period is None:
        return None
    first, last = (datetime.combine(day, time(), question.now.tzinfo) for day in question.period)
    return Bounds(since=pack_time(first), until=pack_time(last) + _DAY)


def _dated(
    session: Session, reach: Reach, days: Bounds | None, allowed: Ints | None, question: Question
) -> Ints:
    """Return, in order, the places that are worth a look for their date alone."""
    most = reach.shortlist * 4
    if days is None:
        return _NOWHERE if allowed is None or question.terms else np.sort(allowed[:most])
    until = days.until + _TOLD_WITHIN * question.has_subject
    since, until = max(days.since, reach.bounds.since), min(until, reach.bounds.until)
    bounds = reach.bounds._replace(since=since, until=until)
    return np.sort(entries.dated(session, reach.scope, bounds, most))


def _seeds(
    evidence: scoring.Evidence,
    close: tuple[Ints, Floats] | None,
    dated: Ints,
    reach: Reach,
    weights: Weights,
) -> Ints:
    """Return the places that score best by themselves."""
    seeds = [dated]
    if len(evidence.places):
        places, scores = scoring.totals(evidence.places, evidence.scores)
        seeds.append(places[_shortlist(scores, places, reach)])
    if close:
        seeds.append(close[0][_shortlist(close[1], close[0], reach)])
    return np.concatenate(seeds)


def _shortlist(scores: Floats, places: Ints, reach: Reach) -> Ints:
    """Return the indexes of the best scores. Of equals, the later place is the better."""
    if len(scores) <= reach.shortlist:
        return np.arange(len(scores))
    most = reach.shortlist + len(reach.shown)
    best = np.arange(len(scores))
    if len(scores) > most:
        (best,) = (scores >= np.partition(scores, -most)[-most]).nonzero()
    best = best[scores[best].argsort(kind="stable")[: -most - 1 : -1]]
    if not len(reach.shown):
        return best
    shown = _among(places[best], reach.shown)
    return np.concatenate([best[~shown][: reach.shortlist], best[shown][: reach.shortlist // 4]])


def _values(
    evidence: scoring.Evidence,
    close: tuple[Ints, Floats] | None,
    places: Ints,
    worth: Floats,
    subject: np.ndarray,
    question: Question,
    weights: Weights,
) -> Floats:
    """Return four rows: each place's score in context and alone, and its match likewise."""
    values = np.zeros((4, len(places)))
    if len(evidence.places):
        own, shared = scoring.in_context(evidence, len(worth), places, weights)
        score = shared.sum(axis=0)
        best = max(score.max(), 0.5)
        # Matching one word of nine is worth a third of matching one word of one.
        scale = min(worth[subject].sum() or worth.sum(), _WORDIEST) ** 0.5
        values[0], values[1] = score / best, own.sum(axis=0) / best
        values[2], values[3] = score / (scale * (1 + weights.topic)), subject @ own / scale
    if close and weights.meaning:
        around = scoring.at(*close, places + np.arange(-2, 3)[:, None])
        near, far = weights.neighbour * 0.6, weights.neighbour * 0.3
        shared = np.array([far, near + weights.answer / 3, 1, near, far]) @ around
        scale = weights.meaning / max(close[1].max(), 0.2)
        if any(is_unspaced(term.text) for term in question.terms.values()):
            scale *= weights.unspaced_meaning
        values[0] += shared * scale
        values[1] += around[2] * scale
        values[2:] = np.maximum(values[2:], 2 * around[2] - 0.2)
    return values


def _nearness(times: Ints, days: Bounds) -> Floats:
    gap = np.maximum(np.maximum(2.0 * (days.since - times), times - days.until + 1), 0)
    return np.asarray(0.5 ** (gap / _TOLD_WITHIN))


def _on_date(scores: Floats, nearness: np.ndarray, question: Question, weights: Weights) -> Floats:
    # "What did I say last week?" has nothing but its date to go by.
    base = 0.2 if question.has_subject else 1
    return np.asarray((scores + base * nearness) * (1 + weights.date * nearness))


def _boost(rows: Candidates, question: Question, mean_length: float, weights: Weights) -> Floats:
    boost = np.minimum((rows.length + 1) / (mean_length + 1), 3) ** weights.substance
    if question.role:
        boost *= 1 + weights.speaker * (rows.traits & question.role > 0)
    else:
        boost *= 1 - weights.substance * (rows.traits & ABOUT_LISTENER > 0)
    # In "What did Ann tell Bo?", the first name is the likelier speaker.
    for order, speaker in enumerate(question.speakers, 1):
        boost *= 1 + weights.speaker / order * (rows.speaker == speaker)
    return np.asarray(boost)


def _led_by_a_match(scores: Floats, alone: Floats) -> Floats:
    """Keep a message that only borrows its score from passing the best one that earns it."""
    if not len(scores):
        return scores
    earning = alone >= 0.7 * alone.max()
    return np.where(earning, scores, np.minimum(scores, 0.999 * scores[earning].max()))
