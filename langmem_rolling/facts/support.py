"""Holds a model's claim against what it had read: whether that supports it, and what it took."""

import calendar
import re
from collections.abc import Sequence, Set
from typing import NamedTuple

from langmem_rolling.recall.terms import fold, is_unspaced, terms
from langmem_rolling.storage.messages import Record

_CLAUSE = re.compile(r"(?:[^.!?,;。！？，；\n]|[.,](?=\d))+[?？]?")
_ASKING_WORD = r"\bwh(?:at|ere|en|o|ich)\b|\bhow (?:much|many|old|long)\b"
_ASKING_WORD += "|什[么麼]|多少|哪[里裡儿兒个個]?|[谁誰吗嗎]"
_ASKING = re.compile(f"{_ASKING_WORD}|tell|remind", re.IGNORECASE)
_ASKS = re.compile(rf"[?？]$|^\s*(?:tell|remind) me\b.*(?:{_ASKING_WORD})|[吗嗎]$", re.IGNORECASE)
# "Can you call me Bo?" and "Why does my knee hurt?" tell as much as they ask.
_TELLS_ANYWAY = re.compile(
    r"^\s*(?:why|(?:can|could|would|will) you)\b|为什么|為什麼|你能|能不能", re.IGNORECASE
)
_USER = re.compile(r"(?i)\busers?\b|用[户戶]|使用者")
_DATE = re.compile(
    rf"(?:\d\d? )?\b(?:{'|'.join([*calendar.month_name[1:], *calendar.day_name])})\b(?: \d\d?\b)?"
    r"|\d+[年月日号號]"
)
_NAME = re.compile(r"(?<= )[A-Z][a-z]+")
# Years, dates and round numbers can be worked out from words alone, such as "next May".
_NUMBER = re.compile(r"(?!(?:19|20)\d\d\b)(?<![\d-])\d+(?:,\d{3}\b)*(?:-\d+)*")
_NUMBER_WORD = re.compile(
    r"\b(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w{3,5}teen"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|million)\b"
)
_DIGITS_OF_A_CODE = 4
# Fewer are a count or a turn of phrase: "book 12 seats", "that one", "查一下".
_DIGITS_TO_WORK_FROM = 3


class Said(NamedTuple):
    """One message of a batch, as the model read it."""

    record: Record
    text: str
    question: Record | None
    """The reply before it, if that ends in a question which it may answer."""
    asked: str
    words: Set[str]
    """Those of the message and of that question."""


def words_of(text: str) -> set[str]:
    """Return a text's terms other than "user", which any fact may hold."""
    return set(terms(_USER.sub(" ", text)))


def sources_of(claim: str, cited: Sequence[int], batch: Sequence[Said]) -> list[Said]:
    """Return a claim's messages. Erasure relies on these, so a model's word is not enough."""
    places, about = {n - 1 for n in cited if 0 < n <= len(batch)}, words_of(claim)
    shared = [len(about & said.words) for said in batch]
    if (most := max(shared)) > max((shared[at] for at in places), default=0):
        places |= {at for at, count in enumerate(shared) if count == most}
    return [batch[at] for at in sorted(places)] or list(batch)


def is_supported(
    claim: str, sources: Sequence[Said], replaced: list[str], shown: list[str]
) -> bool:
    """Tell whether the sources tell a claim, or take it for granted, and don't merely ask it.

    `replaced` has the texts of the facts that it replaces, and `shown` all that the model read.
    """
    undated = _DATE.sub("", claim)
    basis = fold(" ".join([*replaced, *(said.text for said in sources)]))
    figures = sum(map(str.isnumeric, basis)) + 2 * len(_NUMBER_WORD.findall(basis))
    # With too few figures to work it out from, a code must be among those that the model read.
    if figures < _DIGITS_TO_WORK_FROM:
        lines = "\n".join(shown).split("\n")
        digits = " ".join("".join(str(int(c)) for c in line if c.isdecimal()) for line in lines)
        codes = (re.sub(r"\D", "", number).strip("0") for number in _NUMBER.findall(undated))
        if any(len(code) >= _DIGITS_OF_A_CODE and code not in digits for code in codes):
            return False

    words, asked = _single(claim), set[str]()
    is_affirmed = False
    for said in sources:
        for clause in _CLAUSE.findall(said.text):
            if not _ASKS.search(clause) or _TELLS_ANYWAY.search(clause):
                if words & _single(f"{said.asked} {clause}"):
                    return True
            elif words & (question := _single(_ASKING.sub(" ", clause))):
                asked |= question
                # "When does my daughter Mia start school?" takes all but its answer for granted.
                is_open = _NAME.search(clause) and re.search(f"(?i){_ASKING_WORD}", clause)
                is_affirmed |= question <= words and not is_open
    # A model's own answer affirms a whole question, or adds a name or a number to one.
    details = _single(" ".join([*_NAME.findall(undated), *_NUMBER.findall(undated)]))
    return not (is_affirmed or (asked and details - asked))


def _single(text: str) -> set[str]:
    # Pairs of characters change with the order of the words, which an answer doesn't keep.
    return {word for word in words_of(text) if len(word) == 1 or not is_unspaced(word)}
