"""Ranks a scope's messages for a question.

Postings and vectors alone pick a short list. Only that list's entries are read, and weighed by
speaker, date and strength.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import chain, zip_longest
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from langmem_rolling.recall import weights
from langmem_rolling.recall.question import Question
from langmem_rolling.recall.scoring import Flags, Keywords, Meanings, Scores, among, standing
from langmem_rolling.recall.strength import strengths
from langmem_rolling.recall.traits import CONTINUES, FROM_USER, ONLY_ASKS, PREFERS
from langmem_rolling.storage import entries
from langmem_rolling.storage.columns import DAY, EVERYWHERE, Bounds, Floats, Ints, pack_time
from langmem_rolling.storage.entries import Candidates
from langmem_rolling.storage.postings import Directory, Found, firsts
from langmem_rolling.storage.protocol import Session

T = TypeVar("T")
Reason = Literal["words", "meaning", "date", "neighbour", "room"]

# People tell of a day's events over the next few. The date's boost halves in this time.
_TOLD_WITHIN = 3 * DAY
# Asked what was said on a day, what was said of that day on another counts for this much.
_TOLD_OF = 0.5
# Of a long period, the short list is picked evenly from this many of its latest messages.
_MOST_DATED = 4_000
# The count of terms in an archive where no match is an accident, and where many are.
_SMALL, _LARGE = 200, 10_000
_REASONS = np.array(["neighbour", "date", "words", "meaning"], object)
# How many messages on each side of a match are scored, and for a turn that asks about the past.
_REACH, _FAR_REACH = 3, 6
_NOWHERE = np.empty(0, np.int64)


@dataclass(frozen=True)
class SearchArea:
    """Where a search looks, and how hard."""

    held: Directory
    shortlist: int
    """How many entries it may read."""
    bounds: Bounds = EVERYWHERE
    request: int = -1
    """The place of the question itself, which is no evidence."""
    shown: Ints = field(default_factory=_NOWHERE.copy)
    """Sorted places that are ranked, but take no room on the short list."""
    unasked: bool = False
    """Whether to give nothing for a question on which the archive has no bearing."""

    @property
    def scope(self) -> int:
        return self.held.section


class Ranked(NamedTuple):
    """A message's entry, and its standing. `Scores` says what the two matches are."""

    place: int
    message: int
    length: int
    traits: int
    created_at: int
    mentioned_at: int
    strength: float
    score: float = 0
    match: float = 0
    own_match: float = 0
    literal: bool = False
    telling: bool = False
    """Whether it has more in common with the question than an everyday word."""
    near: bool = False
    """Whether it is telling, or stands in one exchange with a message that is."""
    reason: Reason = "room"


def rank(
    session: Session,
    area: SearchArea,
    question: Question,
    found: Found,
    meanings: Meanings | None,
    half_life: timedelta | None,
) -> list[Ranked]:
    """Return the short list, best first. `found` has the postings of the question's terms."""
    timely = entries.dated(session, area.scope, area.bounds) if area.bounds.dated else None
    inside = _inside(found.postings["place"], area, timely)
    keywords = Keywords(found, inside, area.held, question)
    days = _Days.of(session, area, question)
    is_dated = question.of_the_past and bool(days and len(days.places))
    if area.unasked and not _has_bearing(session, keywords, meanings, is_dated, area, question):
        return []
    matches = [(keywords.places, keywords.totals()), *([meanings.totals()] if meanings else [])]
    seeds = [at[_best(scores, at, area)] for at, scores in matches]
    dated = days.places if days else _NOWHERE
    reach = _FAR_REACH if area.unasked and question.of_the_past else _REACH
    around = np.concatenate(seeds)[:, None] + np.arange(-reach, reach + 1)
    places = np.sort(np.append(around, dated))
    places = places[firsts(places)]
    places = places[_inside(places, area, timely)]
    if not len(places):
        return []
    scores = keywords.at(places)
    if meanings:
        scores = meanings.added_to(scores, places)
    rough = scores.in_context + scores.literal / 2
    if len(keywords.places):
        at = keywords.places.searchsorted(places)
        known = keywords.places.take(at, mode="clip") == places
        rough = np.where(known, rough * keywords.standing.take(at, mode="clip"), rough)
    if len(dated):
        rough = _on_date(rough, among(places, dated), question)
    short = {*places[_best(rough, places, area)].tolist()}
    # The best match by itself is always on the list, though many questions may outscore it.
    if len(keywords.places):
        short.add(int(keywords.places[matches[0][1].argmax()]))

    rows = entries.candidates(session, area.scope, short)
    if not len(rows.place):
        return []
    scores = Scores(*np.array(scores)[:, places.searchsorted(rows.place)])
    reasons = np.where(scores.by_meaning > scores.alone / 2, 3, 2 * (scores.alone > 0))
    if days:
        nearness = days.nearness(rows, question)
        scores = _dated_scores(scores, nearness, question)
        reasons = np.maximum(reasons, nearness > _TOLD_OF / 8)
    return _ordered(rows, scores, reasons, question, half_life)


def own_words(
    session: Session, area: SearchArea, now: datetime, half_life: timedelta | None, traits: int
) -> list[Ranked]:
    """Return the user's latest messages that have these traits, newest first."""
    most = 2 * area.shortlist + len(area.shown)
    newest = entries.dated(session, area.scope, area.bounds, most, FROM_USER | traits)
    rows = entries.candidates(session, area.scope, newest.tolist())
    strength = strengths(pack_time(now) - rows.mentioned_at, half_life, rows.mentions)
    return _listed(rows, np.lexsort((rows.message, rows.created_at))[::-1], strength)


def _listed(rows: Candidates, order: Ints, *standings: NDArray[Any]) -> list[Ranked]:
    """Return some of the rows in an order, given the columns of `Ranked` from `strength` on."""
    entry = rows.place, rows.message, rows.length, rows.traits, rows.created_at, rows.mentioned_at
    return list(map(Ranked, *(column[order].tolist() for column in (*entry, *standings))))


def _has_bearing(
    session: Session,
    keywords: Keywords,
    meanings: Meanings | None,
    is_dated: bool,
    area: SearchArea,
    question: Question,
) -> bool:
    """Tell whether anything out of sight matches better than chance would have it."""
    if question.of_the_past and question.personal:
        return True
    # The more that was ever said, the likelier that some message has a word or two by accident.
    size = min(math.log1p(area.held.length / _SMALL) / math.log1p(_LARGE / _SMALL), 1)
    is_lenient = question.personal or question.is_foreign or is_dated
    bar, least = weights.COVERAGE, weights.LEAST_SUBJECT
    if is_lenient and question.asks:
        bar, least = weights.OWN_COVERAGE, 0
    elif is_lenient:
        is_remark = question.is_brief and not question.for_advice
        bar = weights.REMARK_COVERAGE if is_remark else weights.OWN_COVERAGE
    bears = keywords.coverage(least, weights.AMPLE_MATCH) > size * bar
    if question.for_advice or question.is_open:
        bears |= keywords.marked()
    places = keywords.places[bears]
    if meanings:
        near, closeness = meanings.totals()
        places = np.append(places, near[closeness > meanings.bearing])
        if question.is_open and not len(places):
            close = near[closeness > weights.PREFERENCE_CLOSENESS].tolist()
            rows = entries.candidates(session, area.scope, close)
            places = rows.place[rows.traits & PREFERS > 0]
    return bool(len(places)) and not (len(area.shown) and among(places, area.shown).all())


class _Days(NamedTuple):
    """The time that a question asks about, and the messages worth a look for that alone."""

    readings: list[Bounds]
    places: Ints
    """In order."""
    speaking_of: dict[int, int]
    """The places that speak of that time as "yesterday" or the like, with how long theirs is."""

    @classmethod
    def of(cls, session: Session, area: SearchArea, question: Question) -> "_Days | None":
        when, most, readings = question.when, 4 * area.shortlist, []
        if when:
            zone = question.now.tzinfo
            readings = when.readings(session, area.scope, area.request, area.bounds, zone)
        elif area.bounds.dated and not question.has_subject:
            readings = [area.bounds]
        if not readings:
            return None
        spread = bool(when and when.answers)
        told_within = 0 if question.is_of_time_alone else _TOLD_WITHIN
        wanted = (most if question.has_subject else area.shortlist) // len(readings)
        found = []
        told: dict[int, int] = {}
        for days in readings:
            until = min(days.until + told_within, area.bounds.until)
            within = area.bounds._replace(since=max(days.since, area.bounds.since), until=until)
            places = entries.dated(session, area.scope, within, _MOST_DATED if spread else most)
            if len(area.shown):
                places = places[~among(places, area.shown)]
            if spread and len(places) > wanted:
                places = places[np.linspace(0, len(places) - 1, wanted).astype(int)]
            found.append(places[:wanted])
            if when and when.periods:
                told |= entries.speaking_of(session, area.scope, days, area.shortlist)
        return cls(readings, np.sort(np.concatenate([*found, np.array([*told], np.int64)])), told)

    def nearness(self, rows: Candidates, question: Question) -> Floats:
        times = rows.created_at
        gaps = [np.maximum(2.0 * (d.since - times), times - d.until + 1) for d in self.readings]
        gap = np.maximum(np.min(gaps, axis=0), 0)
        # "What did I say yesterday?" asks when it was said, not when it happened.
        nearness = 0.5 ** (gap / _TOLD_WITHIN) * (gap == 0 if question.is_of_time_alone else 1)
        if self.speaking_of:
            spans = np.array([self.speaking_of.get(at, math.inf) for at in rows.place.tolist()])
            # "Last week" is a seventh of an answer to a question about one day of it.
            told = np.minimum((self.readings[0].until - self.readings[0].since) / spans, 1) ** 0.5
            nearness = np.maximum(nearness, told * (_TOLD_OF if question.of_talk else 1))
        return np.asarray(nearness)


def _ordered(
    rows: Candidates,
    scores: Scores,
    reasons: Ints,
    question: Question,
    half_life: timedelta | None,
) -> list[Ranked]:
    strength = strengths(pack_time(question.now) - rows.mentioned_at, half_life, rows.mentions)
    boost = standing(rows.traits, rows.length, question)
    boost *= 1 - weights.DECAY * (1 - strength)
    if question.role:
        boost *= 1 + weights.SPEAKER * (rows.traits & question.role > 0)
    # In "What did Ann tell Bo?", the first name is the likelier speaker.
    for order, speaker in enumerate(question.speakers, 1):
        boost *= 1 + weights.SPEAKER / order * (rows.speaker == speaker)
    stating = scores.literal * (rows.traits & ONLY_ASKS == 0)
    score = _led_by_a_match(
        scores.in_context * boost,
        scores.alone * boost,
        stating if stating.any() else scores.literal,
    )
    telling = scores.telling > 0
    # An exchange is a message, the next, what continues that, and the user's message before it.
    adjoins, near = np.diff(rows.place) == 1, telling.copy()
    near[1:] |= adjoins & telling[:-1]
    near[1:] |= adjoins & near[:-1] & (rows.traits[1:] & CONTINUES > 0)
    near[:-1] |= adjoins & telling[1:] & (rows.traits[:-1] & FROM_USER > 0)
    best = np.lexsort((rows.message, rows.created_at, score))[::-1]
    matches = score, scores.match, scores.own_match, stating > 0, telling, near
    return _listed(rows, best[score[best] > 0], strength, *matches, _REASONS[reasons])


def _inside(places: Ints, area: SearchArea, timely: Ints | None) -> Flags:
    inside: Flags = places != area.request
    if area.bounds != EVERYWHERE:
        inside &= (places >= area.bounds.start) & (places < area.bounds.stop)
    return inside if timely is None else inside & np.isin(places, timely)


def _best(scores: Floats, places: Ints, area: SearchArea) -> Ints:
    """Return the indexes of a short list. Of equals, the later place is the better."""
    most = area.shortlist + len(area.shown)
    best = np.arange(len(scores))
    if len(scores) <= area.shortlist:
        return best
    if len(scores) > most:
        (best,) = (scores >= np.partition(scores, -most)[-most]).nonzero()
    best = best[scores[best].argsort(kind="stable")[: -most - 1 : -1]]
    if not len(area.shown):
        return best
    shown = among(places[best], area.shown)
    return np.concatenate([best[~shown][: area.shortlist], best[shown][: area.shortlist // 4]])


def _on_date(scores: Floats, nearness: Floats | Flags, question: Question) -> Floats:
    base = weights.DATE_ALONE if question.has_subject else 1
    boost = weights.DATE * (weights.TALK_DATE if question.of_talk else 1)
    return np.asarray((scores + base * nearness) * (1 + boost * nearness))


def _dated_scores(scores: Scores, nearness: Floats, question: Question) -> Scores:
    match, telling = scores.match, scores.telling
    if not question.has_subject:
        match, telling = np.maximum(match, nearness), telling + nearness
    elif (when := question.when) and (
        when.of_talk or (when.answers and not telling[nearness == 1].any())
    ):
        match = np.maximum(match, nearness == 1)
    return scores._replace(
        in_context=_on_date(scores.in_context, nearness, question),
        alone=_on_date(scores.alone, nearness, question),
        match=match,
        telling=telling,
    )


def _led_by_a_match(scores: Floats, alone: Floats, literal: Floats) -> Floats:
    """Put first a message that earns its score, and above all one with the question's words."""
    if len(scores):
        earning = literal > 0 if literal.any() else alone >= 0.7 * alone.max()
        leader = np.argmax(scores * earning)
        if scores[leader] < scores.max():
            scores[leader] = 1.001 * scores.max()
    return scores


def in_turns(rankings: Iterable[Sequence[T]]) -> list[T]:
    """Join rankings whose scores can't be compared: each one's best, then each one's second."""
    return list(filter(None, chain.from_iterable(zip_longest(*rankings))))
