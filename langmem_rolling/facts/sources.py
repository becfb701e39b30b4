"""Holds a model's claim against the messages that it was made from."""

import re
from collections.abc import Sequence, Set
from typing import NamedTuple

from langmem_rolling.facts.prompt import Claim
from langmem_rolling.messages.text import own_words
from langmem_rolling.recall.dates import relative_dates
from langmem_rolling.recall.related import own_terms, subjects
from langmem_rolling.recall.terms import fold, is_unspaced
from langmem_rolling.storage.messages import Record

_HAN_WH = "什[么麼]|多少|哪[里裡儿兒个個]?|[谁誰]"
# Unlike "Can you call me Bo?" and "Why does my knee hurt?", these take next to nothing for granted.
_ASKS_FOR_A_VALUE = re.compile(
    r"(?:wh(?:at|ere|en|o|ich)(?! about| if)|how (?:much|many|old|long)|(?:do|am|have) i)\b"
    r"[^.,!?\n]{0,200}\?"
    rf"|[^。！？，,?\n]{{0,40}}(?:{_HAN_WH})[^。！？，,?\n]{{0,20}}[?？]",
    re.IGNORECASE,
)
_NAME_OR_NUMBER = re.compile(r"\d+|(?<= )[A-Z][a-z]+")
_NUMBER = re.compile(r"[0-9]+(?:,[0-9]{3}\b)*")
_YEAR = re.compile(r"(?:19|20)[0-9]{2}")
_DIGITS_OF_A_CODE = 4
_NUMBER_WORD = re.compile(
    r"\b(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w{3,5}teen"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|million)\b"
)
# Fewer are a count or a turn of phrase: "book 12 seats", "that one", "查一下".
_DIGITS_TO_WORK_FROM = 3


class Said(NamedTuple):
    """One message of a batch."""

    record: Record
    text: str
    subjects: Set[int]
    asked: Set[str]
    """Its terms, if it is a bare question such as "Who is my dentist?"."""

    @classmethod
    def of(cls, record: Record) -> "Said":
        text = own_words(record.message).strip()
        is_bare = _ASKS_FOR_A_VALUE.fullmatch(text) and not (
            _NAME_OR_NUMBER.search(text) or relative_dates(fold(text), record.created_at.date())
        )
        asked = _words(re.sub(_HAN_WH, " ", text)) if is_bare else set()
        return cls(record, text, subjects(text), asked)


def sources_of(claim: Claim, batch: Sequence[Said]) -> list[Said]:
    """Return a claim's messages. Erasure relies on these, so a model's word is not enough."""
    cited = {n - 1 for n in claim.sources if 0 < n <= len(batch)}
    about = subjects(claim.text)
    shared = [len(about & said.subjects) for said in batch]
    if (most := max(shared)) > max((shared[at] for at in cited), default=0):
        cited |= {at for at, count in enumerate(shared) if count == most}
    return [batch[at] for at in sorted(cited)] or list(batch)


def answers_a_question(claim: Claim, sources: Sequence[Said]) -> bool:
    """Tell whether a claim is the model's own answer to something that the user only asked.

    No statement bears such a claim out. It takes up a question and adds a name or a number, or it
    repeats the whole question and adds anything.
    """
    about, words = subjects(claim.text), _words(claim.text)
    if any(about & said.subjects for said in sources if not said.asked):
        return False
    names = _words(" ".join(_NAME_OR_NUMBER.findall(claim.text)))
    questions = [said.asked for said in sources if said.asked & words]
    adds_a_name = bool(questions and names.difference(*questions))
    return adds_a_name or any(asked < words for asked in questions)


def invents_a_number(claim: Claim, basis: Sequence[str], shown: Sequence[str]) -> bool:
    """Tell whether a claim holds a code or an exact amount that came from nowhere.

    A model may copy a number from anything it was `shown`. It may also work one out, as a sum or
    in other units, if the claim's `basis` (its messages, and the facts it replaces) has numbers.
    """
    # Years and round numbers can be worked out from words alone, such as "next May".
    numbers = (n.replace(",", "") for n in _NUMBER.findall(claim.text) if not _YEAR.fullmatch(n))
    codes = [code for n in numbers if len(code := n.strip("0")) >= _DIGITS_OF_A_CODE]
    if not codes or sum(map(_count_digits, basis)) >= _DIGITS_TO_WORK_FROM:
        return False
    # People group a number's digits in many ways, and write them in many scripts.
    digits = " ".join("".join(str(int(c)) for c in text if c.isdecimal()) for text in shown)
    return any(code not in digits for code in codes)


def _count_digits(text: str) -> int:
    """Count digits and Chinese numerals, and two for each word such as "forty" or "twelve"."""
    return sum(map(str.isnumeric, text)) + 2 * len(_NUMBER_WORD.findall(fold(text)))


def _words(text: str) -> set[str]:
    # Pairs of characters change with the order of the words, which an answer doesn't keep.
    return {term for term in own_terms(text) if len(term) == 1 or not is_unspaced(term)}
