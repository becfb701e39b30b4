"""Finds the passages of a long text that bear on what the user asks."""

import math
import re
from collections import Counter

from langchain_core.messages import BaseMessage

from langmem_rolling.messages.providers import blocks
from langmem_rolling.messages.text import block_text
from langmem_rolling.recall.terms import fold, terms

_PASSAGE = re.compile(
    r".{100,500}?(?:\n\n|\Z)|.{200,500}(?:\n|[.!?] |[。！？])|.{1,500}", re.DOTALL
)
_QUESTION = 600
_MOST_TERMS = 200
_COMMON = 8
"""A term that is in more than one passage of so many tells none from the others."""


def question_in(request: BaseMessage) -> str:
    """Return a request without the documents in it. People ask before or after what they paste."""
    texts = [block_text(block) for block in blocks.blocks_of(request.content)]
    short = [text for text in texts if len(text) <= 2 * _QUESTION]
    ends = [end for text in texts if text not in short for end in _ends(text)]
    return "\n".join([*short, *ends])


def _ends(text: str) -> tuple[str, str]:
    head, tail = text[:_QUESTION].strip(), text[-_QUESTION:].strip()
    return tail.rpartition("\n\n")[2], head.partition("\n\n")[0]


def best_passages(text: str, question: str) -> list[tuple[int, int]]:
    """Return the spans of the passages that share rare terms with a question, best first."""
    # A stem is the start of its words, but for the last letter of one such as "penalti".
    wanted = {term.removesuffix("i") or term: None for term in terms(question)}
    if not (needles := list(wanted)[:_MOST_TERMS]):
        return []
    spans = [found.span() for found in _PASSAGE.finditer(text)]
    folded = [fold(text[start:stop]) for start, stop in spans]
    scores: Counter[int] = Counter()
    for needle in needles:
        holders = [at for at, passage in enumerate(folded) if needle in passage]
        if len(holders) <= max(2, len(spans) // _COMMON):
            for at in holders:
                scores[at] += math.ceil(100 * math.log(len(spans) / len(holders)))
    # The answer often follows the passage that names its subject, such as a heading.
    for at, score in list(scores.items()):
        if at + 1 < len(spans):
            scores[at + 1] = max(scores[at + 1], score // 2)
    return [spans[at] for at, _ in scores.most_common()]
