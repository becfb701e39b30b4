"""Leaves out what most of a user's messages share, such as an application's header."""

import re
from bisect import bisect
from collections.abc import Set
from dataclasses import replace

import numpy as np

from langmem_rolling.recall.question import Question
from langmem_rolling.recall.terms import key_of, terms
from langmem_rolling.recall.traits import FROM_USER, USERS_MESSAGE
from langmem_rolling.storage import postings
from langmem_rolling.storage.postings import Directory, Found
from langmem_rolling.storage.protocol import Session

_MOST = 0.6
# Fewer messages than these may share a header by chance, and fewer than these a word.
_FEWEST_WITH_HEADER, _FEWEST_WITH_WORD = 3, 10
_PART_END = re.compile(r"(?<=[\n\]】>|])|(?<=[:)] )|(?<=：)|(?=[\[【<])")


class Lookup:
    """The postings of a question's terms, and which of those most of the user's messages have."""

    def __init__(
        self, session: Session, held: Directory, question: Question, most: int, request: int
    ) -> None:
        keys = [key for key, _, _ in question.lookups]
        mark = bisect(keys, USERS_MESSAGE)
        keys.insert(mark, USERS_MESSAGE)
        every, which, frequencies = postings.find(session, held, np.array(keys, np.int64), most)
        # Of a common term only some postings are read. They show what share is the user's.
        is_users = (every["traits"] & FROM_USER > 0) & (every["place"] != request)
        read = np.maximum(np.bincount(which, minlength=len(keys)), 1)
        counts = np.bincount(which, is_users, len(keys)) / read * frequencies
        self._messages = counts[mark]
        self.shared: set[int] = set()
        if self._messages >= _FEWEST_WITH_HEADER:
            (common,) = (counts > _MOST * self._messages).nonzero()
            self.shared = {keys[at] for at in common.tolist()} & question.terms.keys()
        is_term = which != mark
        which = which[is_term]
        self.found = Found(
            every.compress(is_term),
            which - (which > mark),
            np.concatenate([frequencies[:mark], frequencies[mark + 1 :]]),
        )

    def typed(self, text: str) -> str:
        """Return a text without the lines and brackets that are mostly of shared terms."""
        kept: list[str] = []
        is_cut = False
        for part in _PART_END.split(text) if self.shared else ():
            # Mere signs and numbers belong to the part before, unless they end the text.
            if any(map(str.isalpha, part)) or (text.endswith(part) and part.strip().isalnum()):
                is_cut = _is_mostly(part, self.shared)
            if not is_cut:
                kept.append(part)
        return "".join(kept).strip() or text

    def discounted(self, question: Question) -> Question:
        """Return the question with no weight on shared terms, if another tells its subject."""
        if not self.shared or self._messages < _FEWEST_WITH_WORD:
            return question
        found = {
            key: term._replace(weight=0, subject=False, telling=False)
            if key in self.shared and term.text[0] != "#"
            else term
            for key, term in question.terms.items()
        }
        has_other = any(term.subject and term.telling for term in found.values())
        return replace(question, terms=found) if has_other else question


def _is_mostly(part: str, shared: Set[int]) -> bool:
    found = terms(part)
    common = sum(key_of(term) in shared for term in found)
    others = sum(key_of(term) not in shared and term.isalpha() for term in found)
    return common > others and not part.rstrip().endswith(("?", "？"))
