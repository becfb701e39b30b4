"""Looks a question up in the index, without what most of a user's messages share.

That is an application's header, as a rule, and tells nothing of what the user typed.
"""

import re
from bisect import bisect
from collections.abc import Set
from dataclasses import replace
from datetime import datetime

import numpy as np

from langmem_rolling.recall import question as questions
from langmem_rolling.recall.question import Earlier, Question, Term
from langmem_rolling.recall.small_talk import is_small_talk
from langmem_rolling.recall.terms import key_of, terms
from langmem_rolling.recall.traits import FROM_USER, USERS_MESSAGE
from langmem_rolling.storage import entries, postings
from langmem_rolling.storage.postings import Directory, Found
from langmem_rolling.storage.protocol import Session

TURN_POSTINGS, SEARCH_POSTINGS = 1_000, 30_000
"""How many postings an ordinary turn may read, and a search or a question about the past."""

_MOST = 0.6
# Fewer messages than these may share a header by chance, and fewer than these a word.
_FEWEST_WITH_HEADER, _FEWEST_WITH_WORD = 3, 10
_PART_END = re.compile(r"(?<=[\n\]】>|])|(?<=[:)] )|(?<=：)|(?=[\[【<])")


def look_up(
    session: Session,
    held: Directory,
    text: str,
    now: datetime,
    earlier: Earlier | None = None,
    request: int = -1,
    most: int = TURN_POSTINGS,
) -> tuple[Question, Found] | None:
    """Read a question, and find its terms. None is for small talk under a header.

    A turn, unlike a search, has what was said `earlier`, and may have its place as `request`.
    """
    text, unasked = questions.ends(text).strip(), earlier is not None
    question = questions.read_question(text, now, held.languages, earlier)
    if question.asks or not unasked:
        speakers = entries.speakers(session, held.section, question.terms)
        question = questions.naming(question, speakers)
    if question.for_advice or (unasked and question.is_open):
        question = questions.with_preferences(question)
    afforded = max(most, SEARCH_POSTINGS * question.of_the_past)
    found, shared, messages = _find(session, held, question, afforded, request)
    if not shared or messages < _FEWEST_WITH_HEADER:
        return question, found
    if (typed := _typed(text, shared)) == text:
        return _discounted(question, shared) if messages >= _FEWEST_WITH_WORD else question, found
    if unasked and is_small_talk(typed):
        return None
    return look_up(session, held, typed, now, earlier, request, most)


def _find(
    session: Session, held: Directory, question: Question, most: int, request: int
) -> tuple[Found, set[int], float]:
    """Return the terms' postings, the terms that most of the user's messages have, and how many
    messages the user has."""
    keys = [key for key, _, _ in question.lookups]
    mark = bisect(keys, USERS_MESSAGE)
    keys.insert(mark, USERS_MESSAGE)
    every, which, frequencies = postings.find(session, held, np.array(keys, np.int64), most)
    # Of a common term only some postings are read. They show what share is the user's.
    is_users = (every["traits"] & FROM_USER > 0) & (every["place"] != request)
    read = np.maximum(np.bincount(which, minlength=len(keys)), 1)
    counts = np.bincount(which, is_users, len(keys)) / read * frequencies
    (common,) = (counts > _MOST * counts[mark]).nonzero()
    is_term = which != mark
    which = which[is_term]
    frequencies = np.concatenate([frequencies[:mark], frequencies[mark + 1 :]])
    found = Found(every.compress(is_term), which - (which > mark), frequencies)
    return found, {keys[at] for at in common.tolist()} & question.terms.keys(), counts[mark]


def _typed(text: str, shared: Set[int]) -> str:
    """Return a text without the lines and brackets that are mostly of shared terms."""
    kept, is_cut = "", False
    for part in _PART_END.split(text):
        # Mere signs and numbers belong to the part before, unless they end the text.
        if any(map(str.isalpha, part)) or (text.endswith(part) and part.strip().isalnum()):
            found = terms(part)
            common = sum(key_of(term) in shared for term in found)
            others = sum(key_of(term) not in shared and term.isalpha() for term in found)
            is_cut = common > others and not part.rstrip().endswith(("?", "？"))
        if not is_cut:
            kept += part
    return kept.strip() or text


def _discounted(question: Question, shared: Set[int]) -> Question:
    """Return the question with no weight on shared terms, if another tells its subject."""
    found = {
        key: Term(term.text, 0, False, False, term.forms)
        if key in shared and not term.is_mark
        else term
        for key, term in question.terms.items()
    }
    has_other = any(term.subject and term.telling for term in found.values())
    return replace(question, terms=found) if has_other else question
