"""Topics of facts and preferences: "I moved to Berlin" shares no word with "Lives in Paris"."""

import re
from collections.abc import Iterable, Set
from functools import cache

from langmem_rolling.recall.terms import fold, key_of, terms
from langmem_rolling.recall.words import table

VITAL = key_of("#vital")
"""The term of facts that it does harm to overlook: those of health, and standing wishes."""
PREFERENCE = "#preference"
"""The term of a user's message that tells a like, a dislike or a standing wish."""

_VITAL = re.compile(
    r"al+erg|anaphyla|epipen|intoleran|co?eliac|diabet|epilep|asthma|pregnan|medication|wheelchair"
    r"|pacemaker|过敏|糖尿病|哮喘|癫痫|怀孕|轮椅|アレルギ|알레르기|аллерг"
    r"|^(?:please )?(?:always|never|do not|don['’]t) |^(?:answer|reply|respond|address|call) "
    r"|\b(?:wants?|prefers?|asks?)\b.{0,30}\b(?:answer|repl[iy]|respon[ds]|addressed|called)"
    r"|^请?(?:总是|一律|永远|不要)|用.{1,4}(?:回答|回复)"
)


def topics_of(words: Set[str]) -> list[str]:
    """Return the terms of the topics of facts that these terms belong to."""
    return [topic for topic in preference_topics(words) if topic[1:] in table("fact_topics")]


def preference_topics(words: Set[str]) -> list[str]:
    """Return the terms of all the topics that these terms belong to."""
    cues = _cues()
    return sorted({topic for word in words & cues.keys() for topic in cues[word]})


def preference_keys(found: Iterable[int]) -> list[int]:
    """Return the hashes by which a preference is found, given those of its words."""
    cues = _cues_by_key()
    topics = {topic for key in cues.keys() & found for topic in cues[key]}
    return list(map(key_of, [PREFERENCE, *sorted(topics)]))


def topic_keys(text: str) -> list[int]:
    """Return the hashes by which a fact is found, besides those of its words."""
    found = list(map(key_of, topics_of(set(terms(text)))))
    return [*found, VITAL] if _VITAL.search(fold(text)) else found


@cache
def _cues_by_key() -> dict[int, list[str]]:
    return {key_of(word): topics for word, topics in _cues().items()}


@cache
def _cues() -> dict[str, list[str]]:
    cues: dict[str, list[str]] = {}
    for topic, words in (table("fact_topics") | table("interests")).items():
        for word in words:
            # Of a Chinese word's terms, the pair is the word itself.
            cues.setdefault(max(terms(word), key=len), []).append(f"#{topic}")
    return cues
