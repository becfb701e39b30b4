"""Scores places by the question's terms and meaning, in themselves and in their neighbours."""

from functools import cache
from typing import NamedTuple

import numpy as np

from langmem_rolling.recall.traits import ASKS
from langmem_rolling.recall.weights import Weights
from langmem_rolling.storage.places import PLACE_BITS, Floats, Ints
from langmem_rolling.storage.postings import Found, Postings
from langmem_rolling.storage.vectors import Nearest

# Past this many times the mean length, a message loses no more for being long.
_LONGEST = 4
# Rarity is judged as if the archive had this many more messages, so that a new one is sane.
_PRIOR = 20
_TOPIC = 8
_FENCE_POSTS = np.array([-(2**62), 2**62 + 2**PLACE_BITS])


class Evidence(NamedTuple):
    """What each of some places scores for one term, or for the question's meaning."""

    terms: Ints
    places: Ints
    scores: Floats
    asks: Ints
    """1 where the message asks a question, and so lends more to the next."""


def rarities(found: Found, weights: Weights) -> Floats:
    """Return each term's rarity: 1 if one message has it, and near 0 if all do."""
    size = found.entries + _PRIOR + 1
    rarity = np.log(size / (np.maximum(found.frequencies, 1) + 0.5)) / np.log(size / 1.5)
    return np.asarray(rarity**weights.rarity)


def of_terms(
    postings: Postings, terms: Ints, worth: Floats, mean_length: float, weights: Weights
) -> Evidence:
    """Return BM25's score for each posting."""
    k1, b = weights.saturation, weights.brevity
    counts = postings["count"].astype(np.float64)
    lengths = np.minimum(postings["length"] * (k1 * b / mean_length), k1 * b * _LONGEST)
    scores = counts / (counts + lengths + k1 * (1 - b)) * (worth * (k1 + 1))[terms]
    return Evidence(terms, postings["place"].copy(), scores, postings["traits"] // ASKS & 1)


def closeness(nearest: Nearest) -> tuple[Ints, Floats]:
    """Return sorted places, and how near each is: 0 like the farthest, and 1 for the same.

    Embedders differ widely in the cosine that they give unrelated texts, so it is measured.
    """
    count = len(nearest.places)
    floor = max(nearest.cosines[-1], 0) * count / (count + 2) if count else 0
    places, best = np.unique(nearest.places, return_index=True)
    scores = (nearest.cosines[best] - floor) / (1 - floor)
    return places[scores > 0], scores[scores > 0]


def totals(places: Ints, scores: Floats) -> tuple[Ints, Floats]:
    """Return the distinct places in order, with the sum of each one's scores."""
    order = places.argsort(kind="stable")
    places = places[order]
    starts = firsts(places)
    return places[starts], np.add.reduceat(scores[order], starts)


def firsts(ordered: Ints) -> Ints:
    """Return the index of the first of each run of equal numbers."""
    new = np.ones(len(ordered), bool)
    new[1:] = ordered[1:] != ordered[:-1]
    return new.nonzero()[0]


def in_context(
    evidence: Evidence, count: int, places: Ints, weights: Weights
) -> tuple[Floats, Floats]:
    """Return, for `count` terms by places, what each scores itself and with its neighbours.

    An answer rarely repeats its question's words. A term counts once, from wherever it counts
    most: so neighbours add the terms that a message lacks, and repeating one adds nothing.
    """
    keys = np.concatenate([evidence.terms << PLACE_BITS | evidence.places, _FENCE_POSTS])
    order = keys.argsort(kind="stable")
    keys = keys[order]
    scores = np.concatenate([evidence.scores, (0, 0)])[order]
    asks = np.concatenate([evidence.asks, (0, 0)])[order]
    wanted = (np.arange(count) << PLACE_BITS)[:, None] | places
    after = keys.searchsorted(wanted)
    before = after - 1
    ahead, behind = keys[after] - wanted, wanted - keys[before]
    lent = _lent(weights)
    following, preceding = scores[after], scores[before]
    answered = (behind == 1) * asks[before] * weights.answer
    shared = np.maximum(
        following * lent.take(ahead, mode="clip"),
        preceding * (lent.take(behind, mode="clip") + answered),
    )
    return following * (ahead == 0), shared


def at(places: Ints, values: Floats, wanted: Ints) -> Floats:
    """Return the values at the wanted places, or 0. `places` is sorted and not empty."""
    index = places.searchsorted(wanted)
    return np.asarray(values.take(index, mode="clip") * (places.take(index, mode="clip") == wanted))


@cache
def _lent(weights: Weights) -> Floats:
    """Return what a term is worth at each distance. The last is for all that are farther."""
    near = np.array([1, weights.neighbour, weights.neighbour / 2, *[0] * (_TOPIC - 2)])
    topic = weights.topic * (1 - np.arange(_TOPIC + 1) / (4 * _TOPIC))
    return np.append(near + topic, 0)
