"""What the index knows of a text besides its words: who speaks, of what, and in what manner."""

import re
from collections.abc import Iterable
from functools import cache

from langmem_rolling.recall.terms import fold, key_of, terms
from langmem_rolling.recall.words import has, table

FROM_USER, FROM_ASSISTANT, ONLY_ASKS, OF_SELF, CONTINUES, PREFERS = 1, 2, 16, 32, 64, 128
"""The bits of an entry's `traits`, which postings hold too. A tool's result has none."""
USERS_MESSAGE = key_of("#user")
"""The key that each of the user's messages has, by which they are counted."""
PREFERENCE = "#preference"
"""The term of a user's message that tells a like, a dislike or a standing wish."""

_STATES = re.compile(r"[.!](?!\w)|[。！\n]")
_GLANCE, _FIRST_WORD = 300, 6


def traits_of(role: str, text: str) -> int:
    if role not in ("user", "assistant"):
        return 0
    ending = text[-_GLANCE:]
    asks = "?" in ending or "？" in ending
    if role == "assistant":
        return FROM_ASSISTANT | ONLY_ASKS * (asks and _is_one_sentence(text))
    # An application's header may fill the opening.
    folded = fold(text if len(text) <= 2 * _GLANCE else f"{text[:_GLANCE]}\n{ending}")
    is_question = _is_one_sentence(text) and has("asks", folded)
    # "I'm stuck on the loft, can you help?" tells something. "Where is my loft?" doesn't.
    may_tell = not is_question or ", " in folded
    of_self = may_tell and (has("first_person", folded) or has("my", folded))
    # Users mostly ask. One who briefly states a limit of their own wants it to be remembered.
    is_brief = of_self and not asks and len(text) <= _GLANCE
    prefers = (may_tell and has("prefers", folded[:_GLANCE])) or (
        is_brief and has("limits", folded) and not has("of_the_moment", folded)
    )
    traits = FROM_USER | ONLY_ASKS * (is_question and not of_self) | OF_SELF * of_self
    return traits | PREFERS * prefers | CONTINUES * has("leans_back", folded[:_FIRST_WORD])


def _is_one_sentence(text: str) -> bool:
    return not _STATES.search(text, 0, len(text) - 1)


def speaker_of(role: str, name: str | None) -> int:
    """Return the key of the speaker's first name, or 0. A name like `weather_agent` is none."""
    if not name or role == "tool" or not (first := name.strip().partition(" ")[0]).isalpha():
        return 0
    found = terms(first)
    # A Chinese name gives several terms. Its last pair is the given name.
    return key_of(max(reversed(found), key=len)) if found else 0


def topics_of(keys: Iterable[int]) -> list[str]:
    """Return the terms of the topics, such as `#travel`, of the terms that have these keys."""
    return sorted({topic for key in _cues().keys() & keys for topic in _cues()[key]})


def fact_topic_keys(keys: Iterable[int]) -> list[int]:
    """Return the keys of facts' topics, since "I moved" shares no word with "Lives in Paris"."""
    return [key_of(topic) for topic in topics_of(keys) if topic[1:] in table("fact_topics")]


@cache
def _cues() -> dict[int, list[str]]:
    cues: dict[int, list[str]] = {}
    for topic, words in (table("fact_topics") | table("interests")).items():
        for word in words:
            # Of a Chinese word's terms, the pair is the word itself.
            cues.setdefault(key_of(max(terms(word), key=len)), []).append(f"#{topic}")
    return cues
