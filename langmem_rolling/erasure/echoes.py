"""Tells whether a message repeats a text that its model had been given.

Lineage says which messages may. A model rephrases, so this goes by words, and in doubt says yes.
"""

import re
from collections.abc import Iterable, Set
from typing import NamedTuple

from langmem_rolling.recall.terms import fold, is_unspaced, terms

_SENTENCE = re.compile(r"(?:[^.!?;。！？；\n]|\.(?=\S))+")
_CODE = re.compile(r"(?a)\b(?!(?:19|20)\d\d\b|\d{1,3}0{3,}\b)(?=[a-z_]*\d)\w{4,}")
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{3,}")
_MOST_CHARACTERS = 100_000
# A shorter word is seldom rare enough to give a sentence away by itself.
_TELLING_LETTERS = 5


class Trace(NamedTuple):
    """What to look for of a text that is gone."""

    sentences: tuple[frozenset[str], ...]
    marks: frozenset[str]
    """Its codes and names. One of them is enough."""
    is_told: bool
    """Whether it is the user's word, of which less gives away more."""
    is_forgotten: bool = False
    """Whether it is a fact that the user took back, so that their own mentions of it count too."""


def trace_of(text: str, *, is_told: bool, but_for: str = "") -> Trace:
    """Return a text's trace, without what it shares with the text that has taken its place."""
    text, staying = text[:_MOST_CHARACTERS], set(_sentences(but_for))
    names = terms(" ".join(_NAME.findall(text))) if is_told else []
    marks = frozenset([*_CODE.findall(fold(text)), *names]) - words_of(but_for)
    return Trace(tuple(s for s in _sentences(text) if s and s not in staying), marks, is_told)


def words_of(text: str) -> frozenset[str]:
    text = text[:_MOST_CHARACTERS]
    return _terms(text).union(_CODE.findall(fold(text)))


def repeats(words: Set[str], traces: Iterable[Trace], known: Set[str]) -> bool:
    """Tell whether a message's words give a trace away. `known` ones could be from elsewhere."""
    for trace in traces:
        if not words.isdisjoint(trace.marks - known):
            return True
        for sentence in trace.sentences:
            shared, fresh = sentence & words, sentence - known
            if len(shared) >= (2 if trace.is_told else 4) and 3 * len(shared) >= 2 * len(sentence):
                return True
            new = shared & fresh
            is_telling = len(new) > 1 or any(
                len(w) >= _TELLING_LETTERS or is_unspaced(w) for w in new
            )
            if trace.is_told and is_telling and 3 * len(new) >= len(fresh):
                return True
    return False


def _sentences(text: str) -> Iterable[frozenset[str]]:
    return map(_terms, _SENTENCE.findall(text))


def _terms(text: str) -> frozenset[str]:
    # One Chinese character says too little. The pairs stay.
    found = frozenset(term for term in terms(text) if len(term) > 1 or not is_unspaced(term))
    return found - {"user", "用户"}
