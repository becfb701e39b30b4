"""Cuts a big message to its ends and the passages asked about, with a pointer to the rest."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import accumulate, takewhile
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from langmem_rolling.messages.providers import blocks, media
from langmem_rolling.messages.providers.calls import content_of
from langmem_rolling.messages.providers.opaque import without_base64
from langmem_rolling.messages.text import block_text, content_text, to_json, tool_calls_of
from langmem_rolling.recall.ranking import in_turns
from langmem_rolling.recall.terms import fold, terms
from langmem_rolling.window.steps import Slot, altered, with_calls
from langmem_rolling.window.tokens import Counter

Span = tuple[int, int]
Finder = Callable[[str], Sequence[Span]]

_GAP = "\n[…]\n"
_LEAST_FOR_PASSAGES = 200
_LEAST_BESIDE_ATTACHMENTS = 40
# Hardly longer than the note that would replace them.
_SMALL_ARGUMENTS = 32
_SPOKEN = {"text", *blocks.REASONING, *blocks.CALLS, *blocks.RESULTS, *blocks.MEDIA}
_PASSAGE = re.compile(
    r".{100,500}?(?:\n\n|\Z)|.{200,500}(?:\n|[.!?] |[。！？])|.{1,500}", re.DOTALL
)
_QUESTION, _MOST_TERMS = 600, 200
_OUTER_PARAGRAPHS, _OPENING = 3, 200
_ASKING = re.compile(r"[^\n]{1,200}(?:？|\?(?![a-z0-9]))")
_COMMON = 8
"""A term that is in more than one passage of so many tells none from the others."""


def cut(
    slot: Slot, tokens: int, counter: Counter, addressable: bool, asked: Sequence[str] = ()
) -> Slot:
    """Return the slot within `tokens`, or else as small as it can be made."""
    if slot.size <= tokens:
        return slot
    where = slot.pointer(addressable)
    message = altered(slot.message, content=content_of(slot.message))
    find = cache(partial(_passages, asked=asked))
    for kept in _blocks_to_keep(message, tokens, counter):
        # Tokens don't add up exactly across a cut, so aim, measure, and aim lower.
        allowance = tokens
        for _ in range(8):
            shorter = _shortened(message, allowance, counter, where, kept, find)
            result = slot.shortened(shorter, counter)
            if result.size <= tokens or allowance <= 0:
                break
            allowance -= result.size - tokens + 1
        if result.size <= tokens:
            break
    return result if result.size < slot.size else slot


def left_out(attachments: Sequence[Any], where: str) -> str:
    """Return the note that stands for attachments which the window has no room for."""
    words = {blocks.MEDIA[blocks.kind_of(block)] for block in attachments}
    word = words.pop() if len(words) == 1 else "attachment"
    what = f"{len(attachments)} {word}s" if len(attachments) > 1 else word
    return f"[{what} left out, as there is no room{where}]"


def cut_text(
    text: str, tokens: int, counter: Counter, where: str = "", find: Finder | None = None
) -> str:
    """Return about `tokens` of a text around a note of the cut: its ends, and what `find` gives.

    Base64 goes first, since a part of it is of no use.
    """
    shown = without_base64(text)
    ranked = find(shown) if find and tokens >= _LEAST_FOR_PASSAGES else []
    totals = accumulate(counter.text(_GAP + shown[start:stop]) for start, stop in ranked)
    spans = ranked[: len(list(takewhile(lambda total: total <= tokens // 2, totals)))]
    head = tail = ""
    # A passage that lies in the head or the tail needs no room of its own, so they can then grow.
    for _ in range(3 if spans else 1):
        end = len(shown) - len(tail)
        between = filter(None, (shown[max(a, len(head)) : min(b, end)] for a, b in spans))
        left = tokens - sum(counter.text(_GAP + passage) for passage in between)
        head = counter.clip(shown, left * 2 // 3)
        tail = counter.clip(shown[len(head) :], left // 3, from_end=True)
    parts, stop = [head], len(head)
    for start, end in sorted([*spans, (len(shown) - len(tail), len(shown))]):
        if start > stop:
            parts.append("")
        parts[-1] += shown[max(start, stop) : end]
        stop = max(stop, end)
    missing = len(text) - sum(map(len, parts))
    note = f"\n[… {missing} characters cut{where} …]\n"
    if len(parts) == 1 and len(shown) < len(text):
        return shown + note.rstrip()
    return parts[0] + note + _GAP.join(parts[1:]) if missing > len(note) else text


def questions_in(request: BaseMessage) -> list[str]:
    """Return the parts of a request that may say what it wants, the likeliest first.

    People ask before or after what they paste, though a greeting or a template may lie beyond.
    """
    short, asking, outer = [], list[str](), list[str]()
    for text in map(block_text, blocks.blocks_of(request.content)):
        if len(text) <= 2 * _QUESTION:
            short.append(text)
            continue
        head, tail = text[:_QUESTION].strip(), text[-_QUESTION:].strip()
        asking += _ASKING.findall(f"{tail}\n{head}")
        ends = _paragraphs(tail)[::-1], _paragraphs(head)
        outer += in_turns([paragraphs[:_OUTER_PARAGRAPHS] for paragraphs in ends])
    parts = ["\n".join(short), "\n".join(asking), *outer]
    return list(filter(None, parts))[: 2 + 2 * _OUTER_PARAGRAPHS]


def _paragraphs(text: str) -> list[str]:
    return list(filter(str.strip, text.split("\n\n" if "\n\n" in text else "\n")))


def _passages(text: str, asked: Sequence[str]) -> list[Span]:
    """Return the spans of the passages that match: each question's best, then each one's second."""
    spans = [found.span() for found in _PASSAGE.finditer(text)] if asked else []
    folded = [fold(text[start:stop]) for start, stop in spans]
    rankings, ends = [], text[:_QUESTION] + text[-_QUESTION:]
    for question in asked:
        # A request's own ends stay anyway, and would be its best matches.
        is_own = question[:_OPENING].partition("\n")[0] in ends
        margin = _QUESTION if is_own else 0
        ranked = (spans[at] for at in _matches(folded, question))
        rankings.append([(a, b) for a, b in ranked if b > margin and a < len(text) - margin])
    return list(dict.fromkeys(in_turns(rankings)))


def _matches(passages: Sequence[str], question: str) -> list[int]:
    """Return the indexes of the passages that share rare terms with a question, best first."""
    # A stem is the start of its words, but for the last letter of one such as "penalti".
    needles = list({term.removesuffix("i") or term: None for term in terms(question)})[:_MOST_TERMS]
    scores: dict[int, int] = defaultdict(int)
    for needle in needles:
        holders = [at for at, passage in enumerate(passages) if needle in passage]
        if len(holders) <= max(2, len(passages) // _COMMON):
            for at in holders:
                scores[at] += math.ceil(100 * math.log(len(passages) / len(holders)))
    # The answer often follows the passage that names its subject, such as a heading.
    for at, score in list(scores.items()):
        if at + 1 < len(passages):
            scores[at + 1] = max(scores[at + 1], score // 2)
    return sorted(scores, key=lambda at: -scores[at])


def _blocks_to_keep(message: BaseMessage, tokens: int, counter: Counter) -> list[list[Any]]:
    """Return what to try to keep, most first. Such a block is sent whole or not at all."""
    content = blocks.unpaired(message.content) if isinstance(message.content, list) else []
    reasoning = [block for block in content if blocks.kind_of(block) in blocks.REASONING]
    attachments, room = [], tokens - _LEAST_BESIDE_ATTACHMENTS
    # A generated image is one of OpenAI's items, which can't outlive the reasoning before it.
    for block in blocks.attachments_in(content):
        size = counter.attachment(block)
        if size <= room and blocks.kind_of(block) != "image_generation_call":
            attachments.append(block)
            room -= size
    return [*([reasoning + attachments] if reasoning else []), *filter(None, [attachments]), []]


def _shortened(
    message: BaseMessage,
    tokens: int,
    counter: Counter,
    where: str,
    kept: Sequence[Any],
    find: Finder,
) -> BaseMessage:
    text, note = _text_and_note(message, kept, where)
    calls = tool_calls_of(message)
    if calls and isinstance(message, AIMessage):
        each = tokens // (len(calls) + bool(text))
        shorter = [
            {**call, "args": _arguments(call["args"], each, counter, where)} for call in calls
        ]
        tokens -= sum(counter.text(to_json(call["args"])) for call in shorter)
        message = with_calls(message, shorter)
    said = cut_text(text, tokens, counter, where, find)
    if note and (said == text or any(blocks.attachments_in(message.content))):
        said = f"{said}\n{note}".lstrip()
    content: str | list[Any] = said
    if kept:
        attached = list(filter(blocks.is_attachment, kept))
        content = [*kept[: len(kept) - len(attached)], *blocks.blocks_of(said), *attached]
    extras = {k: v for k, v in message.additional_kwargs.items() if k != "reasoning_content"}
    return altered(message, content=content, additional_kwargs=extras)


def _text_and_note(message: BaseMessage, kept: Sequence[Any], where: str) -> tuple[str, str]:
    """Return a message's text, and a note of what else it holds that is neither text nor kept."""
    content = blocks.blocks_of(message.content)
    others = [b for b in blocks.attachments_in(content) if not any(b is k for k in kept)]
    # A file of text needn't go whole: it is cut as any text is.
    files = [block for block in others if media.file_text(block) is not None]
    said = [block for block in content if block in files or not blocks.is_attachment(block)]
    text = content_text(altered(message, content=said), verbatim=True)
    if lost := [block for block in others if block not in files]:
        return text, left_out(lost, where)
    return text, "" if _SPOKEN.issuperset(map(blocks.kind_of, content)) else f"[… cut{where} …]"


def _arguments(arguments: Any, tokens: int, counter: Counter, where: str) -> Any:
    if not isinstance(arguments, dict):
        return arguments and cut_text(str(arguments), tokens, counter, where)
    text = to_json(arguments)
    if counter.text(text) <= max(tokens, _SMALL_ARGUMENTS):
        return arguments
    each = tokens // max(1, len(arguments))
    by_value = {
        name: cut_text(value, each, counter, where) if isinstance(value, str) else value
        for name, value in arguments.items()
    }
    as_one = {"arguments": cut_text(text, tokens, counter, where)}
    # Keeping the names shows the model a call of the right shape, so prefer that when it is close.
    sizes = [counter.text(to_json(form)) for form in (by_value, as_one)]
    return by_value if sizes[0] <= sizes[1] + tokens // 4 else as_one
