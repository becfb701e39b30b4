"""Reads the word lists and patterns in `lexicon/`, which has a file for each language.

A list or a pattern is that of all languages together, so no text's language need be known.
"""

import re
import tomllib
from functools import cache
from importlib.resources import files
from typing import Any


def listed(name: str) -> list[str]:
    """Return the words of a list."""
    return table("words")[name]


@cache
def table(name: str) -> dict[str, list[str]]:
    """Return a table's lists of words, by their keys."""
    joined: dict[str, list[str]] = {}
    for language in _languages():
        for key, words in language.get(name, {}).items():
            joined.setdefault(key, []).extend(words.split())
    return joined


def has(name: str, folded: str) -> bool:
    """Tell whether a folded text holds a pattern."""
    return pattern(name, folded.isascii()).search(folded) is not None


@cache
def pattern(name: str, for_ascii: bool = False) -> re.Pattern[str]:
    """Return a pattern. One `for_ascii` leaves out the other scripts, and is quicker."""
    languages = [one for one in _languages() if not (for_ascii and one.get("own_script"))]
    forms = [form for language in languages for form in language["patterns"].get(name, ())]
    return re.compile("|".join(forms) or "(?!)")


@cache
def _languages() -> list[dict[str, Any]]:
    paths = sorted((files(__package__) / "lexicon").iterdir(), key=str)
    return [tomllib.loads(p.read_text("utf-8")) for p in paths if p.name.endswith(".toml")]


STOP_WORDS = frozenset(filter(str.isascii, listed("stop")))
STOP_CHARACTERS = frozenset(w for w in listed("stop") if len(w) == 1) - STOP_WORDS
BASE_FORMS = {form: base for base, forms in table("forms").items() for form in forms}
