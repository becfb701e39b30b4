"""What ranking notes about a message besides its words."""

import re

from langchain_core.messages import BaseMessage

from langmem_rolling.recall.terms import key_of, terms

FROM_USER, FROM_ASSISTANT, ASKS, ABOUT_LISTENER = 1, 2, 4, 8
"""The bits of an entry's `traits`. A tool's result has none."""

_ROLES = {"user": FROM_USER, "assistant": FROM_ASSISTANT}
_PERSON = re.compile(r"\b(?:(i|my|we|our)|your?)\b|(我)|[你您]")
_GLANCE = 300


def traits_of(role: str, text: str) -> int:
    if role not in _ROLES:
        return 0
    ending = text[-_GLANCE:]
    persons = [any(first) for first in _PERSON.findall(text[:_GLANCE].lower())]
    asks, about_listener = "?" in ending or "？" in ending, 2 * sum(persons) < len(persons)
    return _ROLES[role] | ASKS * asks | ABOUT_LISTENER * about_listener


def speaker_of(role: str, message: BaseMessage) -> int:
    """Return the key of the speaker's first name, or 0. A name like `weather_agent` is none."""
    first, *_ = (message.name or "").split(maxsplit=1) or [""]
    if role == "tool" or not first.isalpha():
        return 0
    found = terms(first)
    # A Chinese name gives several terms. Its last pair is the given name.
    return key_of(max(reversed(found), key=len)) if found else 0
