"""Scores places by the question's terms and meaning, in themselves and in their neighbours."""

import math
import re
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from langmem_rolling.recall import weights
from langmem_rolling.recall.question import MOST_TERMS, TERM_BITS, Question
from langmem_rolling.recall.traits import FROM_ASSISTANT, ONLY_ASKS, PREFERS
from langmem_rolling.storage.columns import PLACE_BITS, Floats, Ints
from langmem_rolling.storage.postings import Directory, Found, firsts
from langmem_rolling.storage.vectors import Nearest

Flags = NDArray[np.bool_]

# Past this many times the mean length, a message loses no more for being long.
_LONGEST = 4
# Rarity is judged as if the archive had this many more messages, so that a new one is sane.
_PRIOR = 20
# Past this worth in all, a longer question makes a match no weaker.
_WORDIEST = 12
# The share of the subject's worth that makes a match literal.
_LITERAL = 0.7
# A best score below these is not blown up to 1.
_LEAST_KEYWORDS, _LEAST_MEANING = 0.5, 0.2
_CHARACTER = 0.25
_TOPIC = 8
_IDENTIFIER = re.compile(r"[a-z]+\d{3}|\d{5}")
_NEIGHBOURS = np.arange(-2, 3)[:, None]
_SENTINELS = np.array([-(2**62), 2**62 + 2**PLACE_BITS])


class Scores(NamedTuple):
    """What each of some places scores."""

    in_context: Floats
    alone: Floats
    literal: Floats
    """1 where the message itself has nearly all of the subject, the everyday words aside."""
    match: Floats
    """How well it and its neighbours match, on a scale that is the same for every question."""
    own_match: Floats
    """How well it alone matches this question's own subject, on that scale."""
    telling: Floats
    """Above 0 where it has more in common with the question than an everyday word."""
    by_meaning: Floats
    """The part of `alone` that isn't for its words."""


def rarities(frequencies: Floats, entries: int) -> Floats:
    """Return 1 for a term that one entry has, and near 0 for one that all have."""
    size = entries + _PRIOR + 1
    return np.asarray(np.log(size / (np.maximum(frequencies, 1) + 0.5)) / math.log(size / 1.5))


def standing(traits: Ints, lengths: Ints, question: Question) -> Floats:
    """Return how much messages count for, whatever they match: long replies less, tastes more."""
    factor = np.ones(len(traits))
    # A long turn carries some work on, much of which stands in the assistant's long replies.
    is_at_work = not (question.is_brief or question.of_the_past)
    if not question.is_of_others:
        least = weights.LONG_REPLY_AT_WORK if is_at_work else weights.LONG_REPLY
        damped = np.maximum(weights.SHORT_REPLY / np.maximum(lengths, 1), least)
        np.minimum(damped, 1, out=factor, where=traits & FROM_ASSISTANT > 0)
    if not is_at_work and (question.for_advice or not question.of_the_past):
        factor[traits & PREFERS > 0] += weights.PREFERENCE
    return factor


class Keywords:
    """BM25's score of each of the question's terms in each place that has it, in any form."""

    def __init__(self, found: Found, kept: Flags, held: Directory, question: Question) -> None:
        lookups = np.array(question.lookups).reshape(-1, 3)
        numbers, shares = lookups[:, 1].astype(np.int64), lookups[:, 2]
        figures = [(term.weight, term.subject, term.telling) for term in question.terms.values()]
        weight, self._subject, self._telling = np.array(figures, float).reshape(-1, 3).T
        postings, which = found.postings.compress(kept), found.terms[kept]
        rarity = rarities(found.frequencies, held.entries)
        own = lookups[:, 0].searchsorted(list(question.terms))
        self._worth = rarity[own] * weight
        self._marks = [n for n, term in enumerate(question.terms.values()) if term.is_mark]
        if self._marks:
            # However few preferences there are, one that shares no word mustn't drown a match.
            said = self._subject * (np.bincount(numbers[which], minlength=len(weight)) > 0)
            most = weights.ANY_PREFERENCE * (self._worth @ said or 1)
            self._worth[self._marks] = np.minimum(self._worth[self._marks], most)
        # No other form of a word is worth more than the word.
        worth = np.minimum(rarity * weight[numbers], self._worth[numbers]) * shares

        k1, b = weights.SATURATION, weights.BREVITY
        mean_length = max(held.length / max(held.entries, 1), 1)
        counts = postings["count"].astype(float)
        lengths = np.minimum(postings["length"] * (k1 * b / mean_length), k1 * b * _LONGEST)
        scores = counts / (counts + lengths + k1 * (1 - b)) * (worth * (k1 + 1))[which]
        # A term counts once in a place, by its best form.
        pairs = postings["place"] << TERM_BITS | numbers[which]
        order = pairs.argsort()
        starts = firsts(pairs := pairs[order])
        self._places, self._terms = pairs[starts] >> TERM_BITS, pairs[starts] & MOST_TERMS - 1
        self._scores = np.maximum.reduceat(scores[order], starts)
        self._shares = np.maximum.reduceat(shares[which[order]], starts)
        postings = postings.take(order[starts])

        self._main = self._subject * (weight > weights.ASIDE)
        # A Chinese character is counted in its pairs too, and alone is a part of many words.
        self._wholeness = [
            _CHARACTER if len(term.text) == 1 else 1 for term in question.terms.values()
        ]
        self._identifiers = [
            n for n, term in enumerate(question.terms.values()) if _IDENTIFIER.match(term.text)
        ]
        self._asked = self._worth * self._subject
        self._whole = float(self._asked.sum() or self._worth.sum())

        self._starts = starts = firsts(self._places)
        self.places: Ints = self._places[starts]
        """The places that match, in order."""
        self._traits = postings["traits"][starts]
        self.standing = standing(self._traits, postings["length"][starts], question)

    def marked(self) -> Flags:
        """Tell which of `places` are preferences that the question wants."""
        is_mark = np.zeros(len(self._worth), bool)
        is_mark[self._marks] = True
        return self._any(is_mark[self._terms])

    def _any(self, postings: Flags) -> Flags:
        return np.asarray(np.logical_or.reduceat(postings, self._starts))

    def totals(self) -> Floats:
        """Return what each of `places` scores by itself."""
        totals = np.add.reduceat(self._scores, self._starts) * self.standing
        # However many questions match, they leave room on the short list for what answers them.
        return np.where(self._traits & ONLY_ASKS, totals / 2, totals)

    def coverage(self, least: float, ample: float) -> Floats:
        """Return the share that each of `places` has of the subject, or of an `ample` part of it.

        The subject counts as `least` terms or more, and only the sentence that asks counts. An
        identifier, such as ORD-4417, is enough by itself.
        """
        # With no subject of its own, a follow-up has that of the turn before.
        main = self._main if self._main.any() else self._telling
        telling, main = self._telling * main, main * self._wholeness
        whole = float(self._asked @ main or self._worth @ main)
        whole = min(whole * max(least / max(main.sum(), 1), 1), ample) or 1
        scores = np.minimum(self._scores, self._worth[self._terms]) * main[self._terms] / whole
        if self._identifiers:
            scores[np.isin(self._terms, self._identifiers)] = 1 / weights.LONG_REPLY
        # A long reply shares words by chance, but a preference's boost is no evidence of a match.
        shares = np.add.reduceat(scores, self._starts) * np.minimum(self.standing, 1)
        # Everyday words are nothing to go by.
        if telling.any() or least:
            shares *= self._any(telling[self._terms] > 0)
        return np.asarray(shares)

    def at(self, places: Ints) -> Scores:
        if not len(self._places):
            return Scores(*np.zeros((len(Scores._fields), len(places))))
        own, holds, shared = self._in_context(places)
        if self._marks:
            # What a message is marked as says nothing of its neighbours.
            shared[self._marks] = own[self._marks] * (1 + weights.TOPIC)
        score = shared.sum(axis=0)
        best = max(score.max(), _LEAST_KEYWORDS)
        whole = self._whole
        # Matching one word of nine is worth a third of matching one word of one.
        scale = min(whole, min(whole, _WORDIEST) ** 0.5)
        gist = self._asked * self._telling
        gist = gist if gist.any() else self._asked
        literal = gist @ holds > _LITERAL * gist.sum()
        match = score / (scale * (1 + weights.TOPIC))
        if self._marks:
            # A taste or a standing wish doesn't fade.
            match = np.maximum(match, own[self._marks].any(axis=0) * weights.FADED_BAR)
        return Scores(
            score / best,
            own.sum(axis=0) / best,
            literal.astype(float),
            match,
            self._subject @ own / scale,
            self._telling @ holds + literal,
            np.zeros(len(places)),
        )

    def _in_context(self, places: Ints) -> tuple[Floats, Floats, Floats]:
        """Return, for terms by places, what each scores alone, holds, and scores with neighbours.

        An answer rarely repeats its question's words. A term counts once, from wherever it counts
        most: so neighbours add the terms that a message lacks, and repeating one adds nothing.
        """
        keys = np.concatenate([self._terms << PLACE_BITS | self._places, _SENTINELS])
        order = keys.argsort()
        keys = keys[order]
        # The sentinels have no score. `clip` gives them one, which is harmless: no message is
        # near enough to borrow it.
        scores = self._scores.take(order, mode="clip")
        wanted = (np.arange(len(self._worth)) << PLACE_BITS)[:, None] | places
        after = keys.searchsorted(wanted)
        before = after - 1
        ahead, behind = keys[after] - wanted, wanted - keys[before]
        lent, following, here = _lent(weights.NEIGHBOUR, weights.TOPIC), scores[after], ahead == 0
        shared = np.maximum(
            following * lent.take(ahead, mode="clip"),
            scores[before] * lent.take(behind, mode="clip"),
        )
        return following * here, self._shares.take(order, mode="clip")[after] * here, shared


class Meanings:
    """How close each of the nearest vectors is: 0 like the farthest of them, and 1 for the same.

    Embedders differ widely in the cosine that they give unrelated texts, so that is measured.
    """

    def __init__(
        self, nearest: Nearest, request: int, question: Question, is_multilingual: bool
    ) -> None:
        others = nearest.places != request
        cosines, count = nearest.cosines[others], int(others.sum())
        floor = min(max(cosines[-1], 0), 1) * count / (count + 2) if count else 0
        places, best = np.unique(nearest.places[others], return_index=True)
        closeness = (cosines[best] - floor) / (1 - floor)
        self._places, self._closeness = places[closeness > 0], closeness[closeness > 0]
        self.bearing = weights.OWN_CLOSENESS if question.personal else weights.CLOSENESS
        """The closeness from which a text may well bear on the question."""
        self._telling = weights.OWN_CLOSENESS if question.is_open else self.bearing
        self._weight = weights.NAMED_MEANING if question.speakers else weights.MEANING
        if not is_multilingual and question.is_unspaced:
            self._weight *= weights.UNSPACED_MEANING
        self._scale = self._weight / self._closeness.max(initial=_LEAST_MEANING)

    def totals(self) -> tuple[Ints, Floats]:
        return self._places, self._closeness

    def added_to(self, scores: Scores, places: Ints) -> Scores:
        if not len(self._places):
            return scores
        wanted = places + _NEIGHBOURS
        around = self._closeness.take(self._places.searchsorted(wanted), mode="clip")
        around *= among(wanted, self._places)
        # Neighbours are alike in meaning anyway, so they lend less of it than of their words.
        near = 0.6 * weights.NEIGHBOUR
        shared = np.array([near / 2, near, 1, near, near / 2]) @ around
        match = 2 * around[2] - _LEAST_MEANING
        shown = np.maximum(match, (around[2] > self._telling) * weights.FADED_BAR)
        return Scores(
            # What has the question's very words is about it, whatever the embedder makes of them.
            scores.in_context + np.maximum(shared * self._scale, scores.literal * self._weight),
            scores.alone + around[2] * self._scale,
            scores.literal,
            np.maximum(scores.match, shown),
            np.maximum(scores.own_match, match),
            scores.telling + (around[2] > self._telling),
            around[2] * self._scale,
        )


def among(places: Ints, ordered: Ints) -> Flags:
    """Tell which places are among some that are sorted, and not none."""
    return np.asarray(ordered.take(ordered.searchsorted(places), mode="clip") == places)


@cache
def _lent(neighbour: float, topic: float) -> Floats:
    """Return what a term is worth at each distance. The last is for all that are farther."""
    near = np.array([1, neighbour, neighbour / 2, *[0] * (_TOPIC - 2)])
    return np.append(near + topic * (1 - np.arange(_TOPIC + 1) / (4 * _TOPIC)), 0)
