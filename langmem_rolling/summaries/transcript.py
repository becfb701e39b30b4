"""A stretch of messages as text for the summariser, in pieces that fit its limit."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import tzinfo
from itertools import chain
from typing import TypeVar

from langchain_core.messages import BaseMessage

from langmem_rolling.messages.secrets import without_secrets
from langmem_rolling.messages.text import content_text, escape, role_of, to_json, tool_calls_of
from langmem_rolling.storage.messages import Record
from langmem_rolling.window.provider_summaries import without_compactions
from langmem_rolling.window.steps import changed_texts

T = TypeVar("T")
Count = Callable[[str], int]


def transcript(
    records: Iterable[Record],
    clip: Callable[[str], str] = str,
    zone: tzinfo | None = None,
    clip_reply: Callable[[str], str] = str,
) -> list[str]:
    """Return a line for each message, led by its date wherever the day changes.

    `clip` shortens tool steps, and `clip_reply` answers.
    """
    lines, day = [], None
    for record in records:
        message, role = record.message, role_of(record.message)
        made = [f"{call['name']}({to_json(call['args'])})" for call in tool_calls_of(message)]
        shorten = clip if made or role == "tool" else clip_reply if role == "assistant" else str
        parts = filter(None, [content_text(message), *made])
        text = "\n".join(shorten(without_secrets(part, record.ref)) for part in parts)
        line = escape(f"{role} ({message.name}): {text}" if message.name else f"{role}: {text}")
        said_on = (record.created_at.astimezone(zone) if zone else record.created_at).date()
        lines.append(line if said_on == day else f"[{said_on:%A %Y-%m-%d}]\n{line}")
        day = said_on
    return lines


def message_to_summarise(record: Record) -> BaseMessage:
    """Return a message for a summariser that takes messages, with a pointer for each secret."""

    def hidden(text: str, key: str) -> str:
        # A value is known for a secret by its key.
        label = key and f"{key}: "
        return without_secrets(label + text, record.ref)[len(label) :]

    message = without_compactions(record.message)
    return message.model_copy(update=changed_texts(message, hidden))


def batches(items: Sequence[T], sizes: Iterable[int], room: int) -> list[list[T]]:
    """Group items in order, so that no group passes `room` unless one item does.

    Such an item is split later anyway, so its small neighbours share its group.
    """
    groups: list[list[T]] = []
    used = 0
    for item, size in zip(items, sizes, strict=True):
        if not groups or (used + size > room and size <= room):
            groups.append([])
            used = 0
        groups[-1].append(item)
        used = used + size if size <= room else (used + size) % room
    return groups


def whole_steps(records: Sequence[Record], sizes: Iterable[int], room: int) -> list[list[Record]]:
    """Group messages as `batches` does, but never part a result from its call."""
    steps: list[list[Record]] = []
    totals: list[int] = []
    for record, size in zip(records, sizes, strict=True):
        if not steps or role_of(record.message) != "tool":
            steps.append([])
            totals.append(0)
        steps[-1].append(record)
        totals[-1] += size
    return [list(chain.from_iterable(group)) for group in batches(steps, totals, room)]


def pieces(lines: Iterable[str], room: int, count: Count) -> list[str]:
    """Return all of the lines, as texts of at most `room` tokens."""
    parts = [part for line in lines for part in _split(line, room - 1, count)]
    groups = batches(parts, [size + 1 for _, size in parts], room)
    return ["\n".join(text for text, _ in group) for group in groups]


def _split(text: str, room: int, count: Count) -> Iterator[tuple[str, int]]:
    size = count(text)
    if size <= room or len(text) < 2:
        yield text, size
        return
    step = max(1, min(len(text) * room * 9 // (size * 10), len(text) - 1))
    start = 0
    while start < len(text):
        stop = start + step
        if stop < len(text):
            # Break between words where there are any, so that no name or number is torn.
            near = stop - step // 8
            stop = max(text.rfind(mark, near, stop) for mark in "\n 。") + 1 or stop
        yield from _split(text[start:stop], room, count)
        start = stop
