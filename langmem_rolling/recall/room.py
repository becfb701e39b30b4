"""Chooses what a turn recalls: the best matches, and for a question about the past, more."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from langmem_rolling.recall.question import Question
from langmem_rolling.recall.ranking import Ranked
from langmem_rolling.recall.terms import fold, is_unspaced
from langmem_rolling.recall.traits import FROM_ASSISTANT, FROM_USER, OF_SELF, ONLY_ASKS
from langmem_rolling.recall.weights import Weights
from langmem_rolling.recall.words import has

# The least tokens that a recalled message takes besides its terms.
_HEADING_TOKENS = 16
_EXCERPT_TOKENS = 120
# An answer that more messages than these give, or come close to, is no single one.
_MOST_ANSWERS, _MOST_RIVALS = 3, 8
# What may have updated such an answer gets this fraction of an ordinary room.
_UPDATES = 4


class Room(NamedTuple):
    """How many tokens recall may take."""

    ordinary: int
    for_the_past: int

    def needed_by(self, question: Question) -> int:
        return self.for_the_past if question.of_the_past else self.ordinary


def choose(
    ranked: Sequence[Ranked],
    own_words: Callable[[int], list[Ranked]],
    shown: Collection[int],
    question: Question,
    room: Room,
    weights: Weights,
) -> tuple[list[Ranked], int]:
    """Return what to recall, best first, and its room.

    `own_words` gives the user's newest messages that have the traits that it is given.
    """
    # A question that only stands near a match may pass for the request.
    ranked = [one for one in ranked if one.reason != "neighbour" or not one.traits & ONLY_ASKS]
    matches = _matches(ranked, shown, question, weights)
    if not question.of_the_past:
        return _within(matches, room.ordinary, question), room.ordinary
    if question.when and question.when.answers:
        return _within(matches, room.for_the_past, question), room.for_the_past
    if not (ranked or question.personal):
        return [], room.ordinary
    if not has("gathers", fold(question.text)) and (answers := _clear_answers(ranked)):
        # "I moved to Bristol" updates "I live in Leeds" with none of its words.
        since = min(one.created_at for one in answers)
        later = (o for o in own_words(OF_SELF) if o.created_at > since and o.message not in shown)
        updates = _within(later, room.ordinary // _UPDATES, question)
        matches = [one for one in matches if one.near or one.reason != "neighbour"]
        return _within([*matches, *updates], room.ordinary, question), room.ordinary
    # The user's words are short, and hold most of what there is to know of them.
    is_of_both = question.role == FROM_ASSISTANT or question.speakers
    weaker = [one for one in ranked if is_of_both or one.traits & FROM_USER]
    newest = [one for one in own_words(0) if not one.traits & ONLY_ASKS]
    newest.sort(key=lambda one: not one.traits & OF_SELF)
    more = [one for one in (*weaker, *newest) if one.message not in shown and weights.own_words]
    best = _within(matches, room.ordinary, question)
    return _within([*best, *more], room.for_the_past, question), room.for_the_past


def _clear_answers(ranked: Sequence[Ranked]) -> list[Ranked]:
    """Return the messages that state the question's whole subject, if a few stand out."""
    answers = [one for one in ranked if one.literal]
    if not 0 < len(answers) <= _MOST_ANSWERS:
        return []
    rivals = sum(one.telling and one.score > answers[0].score / 2 for one in ranked)
    return answers if rivals <= _MOST_RIVALS else []


def _matches(
    ranked: Sequence[Ranked], shown: Collection[int], question: Question, weights: Weights
) -> list[Ranked]:
    fresh, faded = weights.fresh_bar, weights.faded_bar
    passing = [
        one
        for one in ranked
        if (one.near or question.personal)
        and one.match >= faded + (fresh - faded) * one.strength
        and one.message not in shown
    ]
    if not passing:
        return []
    best = passing[0]
    if not question.of_the_past:
        in_sight = max((one.score for one in ranked if one.message in shown), default=0)
        bar = weights.beside_shown * in_sight
        if best.score < bar:
            return []
        # A later match may be the update of the best one, which alone would mislead.
        passing = [
            one
            for one in passing
            if one.score >= bar or (one.telling and one.message > best.message)
        ]
    return [
        one
        for one in passing
        if one.score >= best.score * (weights.least_share if one.near else weights.neighbour_share)
    ]


def _within(wanted: Iterable[Ranked], room: int, question: Question) -> list[Ranked]:
    """Return the first ones that may fit. Decoding is dear, so no more are read to be counted."""
    # Chinese has two terms to a character, and English one to two tokens.
    per_term = 0.4 if any(is_unspaced(term.text) for term in question.terms.values()) else 1.6
    chosen: dict[int, Ranked] = {}
    room -= 2 * _HEADING_TOKENS
    for one in wanted:
        if chosen and room <= _HEADING_TOKENS:
            break
        if one.message not in chosen:
            chosen[one.message] = one
            room -= _HEADING_TOKENS + min(int(one.length * per_term), _EXCERPT_TOKENS)
    return list(chosen.values())
