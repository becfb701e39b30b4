"""Ranks a scope's messages for a question.

Postings and vectors alone pick a short list. Only that list's entries are read, and weighed by
speaker, date and strength.
"""

import math
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from typing import Literal, NamedTuple

import numpy as np

from langmem_rolling.recall import conversations
from langmem_rolling.recall.question import Question
from langmem_rolling.recall.scoring import Flags, Keywords, Meanings, Scores, among, standing
from langmem_rolling.recall.strength import strengths
from langmem_rolling.recall.traits import CONTINUES, FROM_USER, ONLY_ASKS, PREFERS
from langmem_rolling.recall.weights import Weights
from langmem_rolling.storage import entries
from langmem_rolling.storage.columns import DAY, EVERYWHERE, Bounds, Floats, Ints, pack_time
from langmem_rolling.storage.entries import Candidates
from langmem_rolling.storage.postings import Directory, Found, firsts
from langmem_rolling.storage.protocol import Session

Reason = Literal["words", "meaning", "date", "neighbour", "room"]

# People tell of a day's events over the next few. The date's boost halves in this time.
_TOLD_WITHIN = 3 * DAY
# Asked what was said on a day, what was said of that day on another counts for this much.
_TOLD_OF = 0.5
# Of a long period, the short list is picked evenly from this many of its latest messages.
_MOST_DATED = 4_000
# The count of terms in an archive where no match is an accident, and where many are.
_SMALL, _LARGE = 200, 10_000
_REASONS: list[Reason] = ["neighbour", "date", "words", "meaning"]
_AROUND = np.arange(-3, 4)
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
    """A message's standing. `Scores` says what the two matches are."""

    message: int
    score: float
    strength: float
    match: float
    own_match: float
    literal: bool
    telling: bool
    """Whether it has more in common with the question than an everyday word."""
    near: bool
    """Whether it is telling, or stands in one exchange with a message that is."""
    traits: int
    created_at: int
    mentioned_at: int
    length: int
    reason: Reason


def rank(
    session: Session,
    area: SearchArea,
    question: Question,
    found: Found,
    meanings: Meanings | None,
    half_life: timedelta | None,
    weights: Weights,
) -> list[Ranked]:
    """Return the short list, best first. `found` has the postings of the question's terms."""
    timely = entries.dated(session, area.scope, area.bounds) if area.bounds.dated else None
    inside = _inside(found.postings["place"], area, timely)
    keywords = Keywords(found, inside, area.held, question, weights)
    days = _Days.of(session, area, question, weights) if question.of_the_past else None
    if area.unasked and not _has_bearing(
        session, keywords, meanings, days, area, question, weights
    ):
        return []
    if not question.of_the_past:
        days = _Days.of(session, area, question, weights)
    matches = [(keywords.places, keywords.totals()), *([meanings.totals()] if meanings else [])]
    seeds = [at[_best(scores, at, area)] for at, scores in matches]
    dated = days.places if days else _NOWHERE
    places = np.sort(np.append(np.concatenate(seeds)[:, None] + _AROUND, dated))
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
        rough = _on_date(rough, among(places, dated), question, weights)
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
        scores = _dated_scores(scores, nearness, question, weights)
        reasons = np.maximum(reasons, nearness > _TOLD_OF / 8)
    return _ordered(rows, scores, reasons, question, half_life, weights)


def own_words(
    session: Session, area: SearchArea, now: datetime, half_life: timedelta | None, traits: int
) -> list[Ranked]:
    """Return the user's latest messages that have these traits, newest first."""
    most = 2 * area.shortlist + len(area.shown)
    newest = entries.dated(session, area.scope, area.bounds, most, FROM_USER | traits)
    rows = entries.candidates(session, area.scope, newest.tolist())
    strength = strengths(pack_time(now) - rows.mentioned_at, half_life, rows.mentions)
    order = np.lexsort((rows.message, rows.created_at))[::-1]
    columns = (rows.message, strength, rows.traits, rows.created_at, rows.mentioned_at, rows.length)
    return [
        Ranked(message, 0, fresh, 0, 0, False, False, False, traits, said, named, length, "room")
        for message, fresh, traits, said, named, length in zip(
            *[column[order].tolist() for column in columns], strict=True
        )
    ]


def _has_bearing(
    session: Session,
    keywords: Keywords,
    meanings: Meanings | None,
    days: "_Days | None",
    area: SearchArea,
    question: Question,
    weights: Weights,
) -> bool:
    """Tell whether anything out of sight matches better than chance would have it."""
    if question.of_the_past and question.personal:
        return True
    # The more that was ever said, the likelier that some message has a word or two by accident.
    size = min(math.log1p(area.held.length / _SMALL) / math.log1p(_LARGE / _SMALL), 1)
    is_lenient = question.personal or question.is_foreign or bool(days and len(days.places))
    bar = size * (weights.own_coverage if is_lenient else weights.coverage)
    least = 0 if is_lenient and question.asks else weights.least_subject
    bears = keywords.coverage(least, weights.ample_match) > bar
    if question.for_advice or question.is_open:
        bears |= keywords.marked()
    places = keywords.places[bears]
    if meanings:
        near, closeness = meanings.totals()
        places = np.append(places, near[closeness > meanings.bearing])
        if question.is_open and not len(places):
            close = near[closeness > weights.preference_closeness].tolist()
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
    def of(
        cls, session: Session, area: SearchArea, question: Question, weights: Weights
    ) -> "_Days | None":
        if not (readings := _asked_times(session, area, question, weights)):
            return None
        when, most = question.when, 4 * area.shortlist
        is_told_later = question.has_subject and not (when and when.of_talk)
        spread = bool(when and when.answers)
        wanted = (most if question.has_subject else area.shortlist) // len(readings)
        found = []
        told: dict[int, int] = {}
        for days in readings:
            until = min(days.until + _TOLD_WITHIN * is_told_later, area.bounds.until)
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
        of_talk = bool(question.when and question.when.of_talk)
        fades = question.has_subject and not of_talk
        nearness = np.asarray(0.5 ** (gap / _TOLD_WITHIN) if fades else gap == 0, float)
        if self.speaking_of:
            spans = np.array([self.speaking_of.get(at, math.inf) for at in rows.place.tolist()])
            # "Last week" is a seventh of an answer to a question about one day of it.
            told = np.minimum((self.readings[0].until - self.readings[0].since) / spans, 1) ** 0.5
            nearness = np.maximum(nearness, told * (_TOLD_OF if of_talk else 1))
        return nearness


def _ordered(
    rows: Candidates,
    scores: Scores,
    reasons: Ints,
    question: Question,
    half_life: timedelta | None,
    weights: Weights,
) -> list[Ranked]:
    strength = strengths(pack_time(question.now) - rows.mentioned_at, half_life, rows.mentions)
    boost = standing(rows.traits, rows.length, question, weights)
    boost *= 1 - weights.decay * (1 - strength)
    if question.role:
        boost *= 1 + weights.speaker * (rows.traits & question.role > 0)
    # In "What did Ann tell Bo?", the first name is the likelier speaker.
    for order, speaker in enumerate(question.speakers, 1):
        boost *= 1 + weights.speaker / order * (rows.speaker == speaker)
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
    best = best[score[best] > 0]
    matches = (scores.match, scores.own_match, stating > 0, telling, near)
    entry = (rows.traits, rows.created_at, rows.mentioned_at, rows.length)
    columns = [
        column[best].tolist() for column in (rows.message, score, strength, *matches, *entry)
    ]
    named = [_REASONS[reason] for reason in reasons[best].tolist()]
    return list(map(Ranked._make, zip(*columns, named, strict=True)))


def _inside(places: Ints, area: SearchArea, timely: Ints | None) -> Flags:
    inside: Flags = places != area.request
    if area.bounds != EVERYWHERE:
        inside &= (places >= area.bounds.start) & (places < area.bounds.stop)
    return inside if timely is None else inside & np.isin(places, timely)


def _asked_times(
    session: Session, area: SearchArea, question: Question, weights: Weights
) -> list[Bounds]:
    """Return each reading of the time that the question asks about, in the user's zone."""
    if (when := question.when) is None or not weights.date:
        return [area.bounds] if area.bounds.dated and not question.has_subject else []
    if not when.periods:
        number = when.conversation
        held = conversations.times_of(session, area.scope, number, area.request, area.bounds)
        return [held] if held else []

    def midnight(day: date) -> int:
        return pack_time(datetime.combine(day, time(), question.now.tzinfo))

    return [
        Bounds(since=midnight(first), until=midnight(last) + DAY) for first, last in when.periods
    ]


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


def _on_date(
    scores: Floats, nearness: Floats | Flags, question: Question, weights: Weights
) -> Floats:
    base = weights.date_alone if question.has_subject else 1
    boost = weights.date * (weights.talk_date if question.when and question.when.of_talk else 1)
    return np.asarray((scores + base * nearness) * (1 + boost * nearness))


def _dated_scores(scores: Scores, nearness: Floats, question: Question, weights: Weights) -> Scores:
    match, telling = scores.match, scores.telling
    if not question.has_subject:
        match, telling = np.maximum(match, nearness), telling + nearness
    elif (when := question.when) and (
        when.of_talk or (when.answers and not telling[nearness == 1].any())
    ):
        match = np.maximum(match, nearness == 1)
    return scores._replace(
        in_context=_on_date(scores.in_context, nearness, question, weights),
        alone=_on_date(scores.alone, nearness, question, weights),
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
