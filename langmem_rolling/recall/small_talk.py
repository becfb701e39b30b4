"""Tells the messages that ask nothing of the memory, and tell it nothing."""

import re
from functools import cache

from langmem_rolling.recall.terms import fold, is_unspaced, terms, tokens
from langmem_rolling.recall.words import STOP_CHARACTERS, has, listed, pattern

_LONGEST_SMALL_TALK, _LONGEST_QUESTION = 80, 200
_OF_ONESELF = re.compile(r"\b(?:i|my|we|our)\b|我")
_PLAIN_QUESTION = re.compile(
    r"(?:wh(?:at|ere|en|o|ich|y)|how|is|are|does|explain|define|describe|translate|tell me)\b"
    r"[^.!?\n]*[.?]?"
)
_PLAIN_HAN_QUESTION = re.compile(r"[^。!?,\n]*(?:什么|怎么|如何|多少|[哪谁吗])[^。!?,\n]*\??")
_OF_THE_SPEAKER = re.compile(
    r"\b(?:(?<!how do )(?<!how can )i|(?<!tell )me|my|mine|we|us|our|always|never|from now)\b"
    r"|[我咱]"
)


def is_small_talk(text: str) -> bool:
    """Tell whether a message only greets, thanks, agrees or reacts."""
    if len(text) > _LONGEST_SMALL_TALK:
        return False
    words, phrases = _small_talk()
    folded = fold(text)
    rest = phrases.sub(" ", folded)
    found = [term for term in terms(rest) if not set(term) <= STOP_CHARACTERS]
    if not words.issuperset(found) or has("my", folded):
        return False
    if not (("?" in folded or has("asks", folded)) and tokens(folded)):
        return True
    # "How are you?" is small talk, unlike "and her?" or "what's the plan?".
    is_greeting = has("greets", folded) or (rest != folded and not found)
    return is_greeting and not _OF_ONESELF.search(folded)


def tells_nothing(text: str) -> bool:
    """Tell whether a message is small talk, or one plain question that isn't about its speaker."""
    if len(text) > _LONGEST_QUESTION:
        return False
    folded = fold(text).strip()
    is_question = _PLAIN_QUESTION.fullmatch(folded) or _PLAIN_HAN_QUESTION.fullmatch(folded)
    return bool(is_question and not _OF_THE_SPEAKER.search(folded)) or is_small_talk(text)


@cache
def _small_talk() -> tuple[frozenset[str], re.Pattern[str]]:
    words = sorted(listed("small_talk"), key=len, reverse=True)
    spaced = " ".join(word for word in words if not is_unspaced(word))
    phrases = [pattern("pleasantries").pattern, *filter(is_unspaced, words)]
    return frozenset(terms(spaced)), re.compile("|".join(phrases))
