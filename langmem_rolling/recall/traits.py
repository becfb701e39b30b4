"""What ranking notes about a message besides its words."""

import re

from langchain_core.messages import BaseMessage

from langmem_rolling.recall.terms import key_of, terms

FROM_USER, FROM_ASSISTANT, ASKS, FIRST_PERSON, SECOND_PERSON = 1, 2, 4, 8, 16
"""The bits of an entry's `traits`. A tool's result is from neither."""

_ROLES = {"user": FROM_USER, "assistant": FROM_ASSISTANT}
_FIRST = re.compile(r"\b(?:i|my|we|our)\b|[我私僕]")
_SECOND = re.compile(r"\byour?\b|[你您]")


def traits_of(role: str, folded: str) -> int:
    asks = folded.rstrip().endswith("?")
    first, second = len(_FIRST.findall(folded)), len(_SECOND.findall(folded))
    return (
        _ROLES.get(role, 0)
        | ASKS * asks
        | FIRST_PERSON * (first > second)
        | SECOND_PERSON * (second > first)
    )


def speaker_of(role: str, message: BaseMessage) -> int:
    """Return the key of the speaker's first name, or 0. A name like `weather_agent` is none."""
    first, *_ = (message.name or "").split(maxsplit=1) or [""]
    if role == "tool" or not first.isalpha():
        return 0
    found = terms(first)
    # A Chinese name gives several terms. Its last pair is the given name.
    return key_of(max(reversed(found), key=len)) if found else 0
