"""Cuts a big message to its ends and the passages asked about, with a pointer to the rest."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import accumulate, takewhile
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from langmem_rolling.messages.providers import blocks, media
from langmem_rolling.messages.providers.calls import content_of
from langmem_rolling.messages.providers.opaque import without_base64
from langmem_rolling.messages.text import content_text, to_json, tool_calls_of
from langmem_rolling.window.passages import best_passages
from langmem_rolling.window.steps import Slot, with_calls
from langmem_rolling.window.tokens import Counter

Span = tuple[int, int]
Finder = Callable[[str], Sequence[Span]]

_GAP = "\n[…]\n"
_LEAST_FOR_PASSAGES = 200
_LEAST_BESIDE_ATTACHMENTS = 40
# Hardly longer than the note that would replace them.
_SMALL_ARGUMENTS = 32
_SPOKEN = {"text", *blocks.REASONING, *blocks.CALLS, *blocks.RESULTS, *blocks.MEDIA}


def cut(slot: Slot, tokens: int, counter: Counter, addressable: bool, question: str = "") -> Slot:
    """Return the slot within `tokens`, or else as small as it can be made."""
    if slot.size <= tokens:
        return slot
    where = slot.pointer(addressable)
    message = slot.message.model_copy(update={"content": content_of(slot.message)})
    find = cache(partial(best_passages, question=question))
    for kept in _blocks_to_keep(message, tokens, counter):
        # Tokens don't add up exactly across a cut, so aim, measure, and aim lower.
        allowance = tokens
        for _ in range(8):
            shorter = _shortened(message, allowance, counter, where, kept, find)
            result = slot.showing(shorter, counter.message)._replace(whole=False)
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
    spans = _best(shown, ranked, tokens // 2, counter)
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


def _best(text: str, ranked: Sequence[Span], tokens: int, counter: Counter) -> list[Span]:
    """Return the best passages that `tokens` hold."""
    totals = accumulate(counter.text(_GAP + text[start:stop]) for start, stop in ranked)
    return list(ranked[: sum(1 for _ in takewhile(lambda total: total <= tokens, totals))])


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
        message = with_calls(message, dict(enumerate(shorter)))
    said = cut_text(text, tokens, counter, where, find)
    if note and (said == text or any(blocks.attachments_in(message.content))):
        said = f"{said}\n{note}".lstrip()
    content: str | list[Any] = said
    if kept:
        attached = list(filter(blocks.is_attachment, kept))
        content = [*kept[: len(kept) - len(attached)], *blocks.blocks_of(said), *attached]
    extras = {k: v for k, v in message.additional_kwargs.items() if k != "reasoning_content"}
    return message.model_copy(update={"content": content, "additional_kwargs": extras})


def _text_and_note(message: BaseMessage, kept: Sequence[Any], where: str) -> tuple[str, str]:
    """Return a message's text, and a note of what else it holds that is neither text nor kept."""
    note = ""
    if isinstance(message.content, list):
        others = [
            b for b in blocks.attachments_in(message.content) if not any(b is k for k in kept)
        ]
        # A file of text needn't go whole: it is cut as any text is.
        files = [block for block in others if media.file_text(block) is not None]
        lost = [block for block in others if block not in files]
        if lost:
            note = left_out(lost, where)
        elif not _SPOKEN.issuperset(map(blocks.kind_of, message.content)):
            note = f"[… cut{where} …]"
        said = [
            block for block in message.content if block in files or not blocks.is_attachment(block)
        ]
        message = message.model_copy(update={"content": said})
    return content_text(message, verbatim=True), note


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
