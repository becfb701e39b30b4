"""Chooses what a turn recalls: the best matches, and more where the question needs it."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from langmem_rolling.recall import weights
from langmem_rolling.recall.question import Question
from langmem_rolling.recall.ranking import Ranked
from langmem_rolling.recall.terms import fold
from langmem_rolling.recall.traits import FROM_USER, OF_SELF, ONLY_ASKS, PREFERS
from langmem_rolling.recall.words import has

# The least tokens that a recalled message takes besides its terms.
_HEADING_TOKENS = 16
_EXCERPT_TOKENS = 120
# An answer that more messages than these give, or come close to, is no single one.
_MOST_ANSWERS, _MOST_RIVALS = 3, 5
# More matches than these show a subject that the user has dwelt on.
_FEW_MATCHES = 8
# What may have updated a single answer gets this fraction of an ordinary room, and the
# assistant's replies this fraction of a summary's.
_UPDATES, _REPLIES = 4, 3


class Room(NamedTuple):
    """How many tokens recall may take."""

    ordinary: int
    for_the_past: int

    def most_for(self, question: Question) -> int:
        if question.of_the_past:
            return self.for_the_past
        return max(self.for_the_past // 2, self.ordinary) if question.of_tastes else self.ordinary


def choose(
    ranked: Sequence[Ranked],
    own_words: Callable[[int], list[Ranked]],
    shown: Collection[int],
    question: Question,
    room: Room,
) -> tuple[list[Ranked], int]:
    """Return what to recall, best first, and its room.

    `own_words` gives the user's newest messages that have the traits that it is given.
    """

    def within(tokens: int, *wanted: Iterable[Ranked]) -> list[Ranked]:
        unseen = (one for some in wanted for one in some if one.message not in shown)
        return _within(unseen, tokens, question)

    # A question that only stands near a match may pass for the request.
    ranked = [one for one in ranked if one.reason != "neighbour" or not one.traits & ONLY_ASKS]
    matches, most = _matches(ranked, shown, question), room.most_for(question)
    if question.when and question.when.answers and question.is_of_time_alone:
        return within(most, matches), most
    best = within(room.ordinary, matches)
    # The user's words are short, and hold most of what there is to know of them.
    weaker = (one for one in ranked if question.is_of_others or one.traits & FROM_USER)
    if not question.of_the_past:
        # One who tells of themselves recalls on a word or two, so their matches show less.
        if (question.of_tastes or not question.personal) and _is_dwelt_on(matches, question):
            return within(most, best, weaker), most
        return best, room.ordinary
    if not (ranked or question.personal):
        return [], room.ordinary
    folded = fold(question.text)
    sums_up = has("sums_up", folded)
    if not (sums_up or has("gathers", folded)) and (answers := _clear_answers(ranked)):
        # "I moved to Bristol" updates "I live in Leeds" with none of its words.
        since = min(one.created_at for one in answers)
        later = (one for one in own_words(OF_SELF) if one.created_at > since)
        near = (one for one in matches if one.near or one.reason != "neighbour")
        return within(room.ordinary, near, within(room.ordinary // _UPDATES, later)), room.ordinary
    newest = [one for one in own_words(0) if not one.traits & ONLY_ASKS]
    newest.sort(key=lambda one: not one.traits & OF_SELF)
    # A summary is of both sides of the talk.
    replies = (one for one in ranked if sums_up and one.telling and not one.traits & FROM_USER)
    return within(most, best, within(most // _REPLIES, replies), weaker, newest), most


def _is_dwelt_on(matches: Sequence[Ranked], question: Question) -> bool:
    """Tell whether many messages mention the subject, or for advice, tell a taste."""
    least = 0 if question.for_advice else weights.MENTION_BAR
    return sum(one.telling and one.own_match >= least for one in matches) > _FEW_MATCHES


def _clear_answers(ranked: Sequence[Ranked]) -> list[Ranked]:
    """Return the messages that state the question's whole subject, if a few stand out."""
    answers = [one for one in ranked if one.literal]
    if not 0 < len(answers) <= _MOST_ANSWERS:
        return []
    rivals = sum(one.telling and one.score > answers[0].score / 2 for one in ranked)
    return answers if rivals <= _MOST_RIVALS else []


def _matches(ranked: Sequence[Ranked], shown: Collection[int], question: Question) -> list[Ranked]:
    fresh, faded = weights.FRESH_BAR, weights.FADED_BAR
    passing = [
        one
        for one in ranked
        if (one.near or question.personal or one.traits & PREFERS)
        and one.match >= faded + (fresh - faded) * one.strength
        and one.message not in shown
    ]
    in_sight = max((one.score for one in ranked if one.message in shown), default=0)
    bar = 0 if question.of_the_past else weights.BESIDE_SHOWN * in_sight
    if not passing or (best := passing[0]).score < bar:
        return []
    return [
        one
        for one in passing
        # A later match may be the update of the best one, which alone would mislead.
        if (one.score >= bar or (one.telling and one.message > best.message))
        and one.score >= best.score * (weights.LEAST_SHARE if one.near else weights.NEIGHBOUR_SHARE)
    ]


def _within(wanted: Iterable[Ranked], room: int, question: Question) -> list[Ranked]:
    """Return the first ones that may fit. Decoding is dear, so no more are read to be counted."""
    # Chinese has two terms to a character, and English one to two tokens.
    per_term = 0.4 if question.is_unspaced else 2
    chosen: dict[int, Ranked] = {}
    room -= 2 * _HEADING_TOKENS
    for one in wanted:
        if chosen and room <= _HEADING_TOKENS:
            break
        if one.message not in chosen:
            chosen[one.message] = one
            room -= _HEADING_TOKENS + min(int(one.length * per_term), _EXCERPT_TOKENS)
    return list(chosen.values())
