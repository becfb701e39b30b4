"""Tells whether a message repeats a text that its model had been given.

Lineage says which messages may. A model rephrases, so this goes by words, and in doubt says yes.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence, Set
from itertools import chain
from typing import NamedTuple

from langmem_rolling.recall.terms import fold, is_unspaced, terms
from langmem_rolling.recall.words import STOP_CHARACTERS

Words = frozenset[str]

_CLAUSE = re.compile(r"(?:[^.,:!?;。，：！？；\n]|[.,:](?=\S))+")
_CODE = re.compile(r"(?a)\b(?!(?:19|20)\d\d\b|\d{1,3}0{3,}\b)(?=[a-z_]*\d)\w{4,}")
_NAME = re.compile(r"(?<=[a-z,] )[A-Z](?:[a-z]{2,}|[A-Z]{2,}\b)")
_NO_WORD = re.compile(r"(?<=\d),(?=\d{3})|用[户戶]|\b[Uu]ser\b")
_MOST_CHARACTERS = 100_000
# A shorter word is seldom rare enough to give a clause away by itself.
_TELLING_LETTERS = 5
# Two texts with more pairs of words than this share one or two by chance.
_FEW_PAIRS = 400
_OFTEN = 3


class Trace(NamedTuple):
    """What to look for of a text that is gone."""

    clauses: tuple[Words, ...]
    marks: Words
    """Its codes and names. One of them is enough."""
    is_told: bool
    """Whether it is the user's word, of which less gives away more."""
    is_forgotten: bool = False
    """Whether it is a fact that the user took back, so that their own mentions of it count too."""
    lacks: int = 0
    """How many more words that fact has, if these are only those of a mention."""

    @property
    def words(self) -> Words:
        return self.marks.union(*self.clauses)

    def joined(self, other: "Trace") -> "Trace":
        clauses = tuple(dict.fromkeys(self.clauses + other.clauses))
        flags = self.is_told or other.is_told, self.is_forgotten or other.is_forgotten
        return Trace(clauses, self.marks | other.marks, *flags, min(self.lacks, other.lacks))

    def within(self, words: Set[str]) -> "Trace":
        clauses = filter(None, (clause & words for clause in self.clauses))
        return self._replace(clauses=tuple(clauses), marks=self.marks & words)


def trace_of(text: str, *, is_told: bool) -> Trace:
    text = _plain(text)
    names = terms(" ".join(_NAME.findall(text))) if is_told else []
    clauses = filter(None, map(_terms, _CLAUSE.findall(text)))
    return Trace(tuple(clauses), frozenset([*_CODE.findall(fold(text)), *names]), is_told)


def words_of(text: str) -> Words:
    return _terms(text := _plain(text)).union(_CODE.findall(fold(text)))


class Usual(NamedTuple):
    """The words that a reply could have had from anywhere, by the kind of trace."""

    beside_told: Words
    beside_forgotten: Words
    beside_replies: Words

    @classmethod
    def of(cls, said: Sequence[Words], replies: Sequence[Words]) -> "Usual":
        """Go by what the user has said and keeps, and by the assistant's stock phrases."""
        own, answered = (Counter(chain.from_iterable(texts)) for texts in (said, replies))
        # A user who wants something forgotten may have named it once or twice more.
        everyday = frozenset(word for word, count in own.items() if count >= _OFTEN)
        often, always = max(_OFTEN, len(replies) / 2), max(2 * _OFTEN, len(replies) * 0.9)
        # A code that is often repeated is more likely an account's than part of a sign-off.
        stock = {w for w, n in answered.items() if n >= (always if _CODE.match(w) else often)}
        return cls(frozenset(own), everyday, frozenset(own).union(stock))

    def echo(self, words: Words, traces: Iterable[Trace], known: Set[str]) -> Trace | None:
        """Return what a reply repeats of some traces. Its thread had `known` from elsewhere."""
        clauses, marks, is_told = [], Words(), False
        for trace in traces:
            usual = self.beside_forgotten if trace.is_forgotten else self.beside_told
            usual = usual if trace.is_told else self.beside_replies
            if shared := _shared(words, trace, (words | trace.words) - usual - known):
                clauses.append(shared)
                marks, is_told = marks | (shared & trace.marks), is_told or trace.is_told
        return Trace(tuple(clauses), marks, is_told) if clauses else None


def _shared(words: Words, trace: Trace, fresh: Words) -> Words:
    """Return the words by which a reply gives a trace away. Only `fresh` ones have no excuse."""
    unknown = words & fresh
    found = trace.marks & unknown
    is_short = len(unknown) * len(trace.words & fresh) <= _FEW_PAIRS
    for clause in trace.clauses:
        shared, new = clause & words, clause & unknown
        is_whole = 3 * len(shared) >= 2 * len(clause)
        if not trace.is_told:
            is_echo = is_whole and len(shared) >= 4 and len(new) >= 2
        elif is_short:
            is_telling = len(new) > 1 or any(_is_telling(word, clause & fresh) for word in new)
            is_echo = is_telling or (is_whole and len(shared) > 1)
        else:
            is_echo = is_whole and len(new) > 1
        found |= shared if is_echo else frozenset()
    return found


def says_again(text: str, trace: Trace) -> bool:
    """Tell whether a clause of a text has all of a trace's words, and few others."""
    wanted = frozenset().union(*trace.clauses)
    clauses = trace_of(text, is_told=False).clauses
    return any(wanted <= clause and len(clause) < 2 * len(wanted) for clause in clauses)


def _is_telling(word: str, others: Set[str]) -> bool:
    if is_unspaced(word):
        # A pair with a character such as "of" in it says no more than its other one.
        return len(others) <= 3 or STOP_CHARACTERS.isdisjoint(word)
    return len(word) >= _TELLING_LETTERS or word.isdigit() or len(others) == 1


def _plain(text: str) -> str:
    return _NO_WORD.sub("", text[:_MOST_CHARACTERS])


def _terms(text: str) -> Words:
    # One Chinese character says too little. The pairs stay.
    return frozenset(term for term in terms(text) if len(term) > 1 or not is_unspaced(term))
