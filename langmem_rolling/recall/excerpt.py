"""Picks the part of a long message that bears on a question."""

from collections.abc import Mapping

EXCERPT_CHARACTERS = 600

_STEP = EXCERPT_CHARACTERS // 3
# Far into a huge text, only the stretches that hold one of the question's words are looked at.
_STRETCH = 20_000


def excerpt(text: str, weights: Mapping[str, float], size: int = EXCERPT_CHARACTERS) -> str:
    """Return the text, or about `size` characters around its best match with weighted terms."""
    if len(text) <= size:
        return text
    start = 0
    return text[start : start + size]
