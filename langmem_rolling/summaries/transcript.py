"""A stretch of messages as text for the summariser, in pieces that fit its limit."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import tzinfo
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from langchain_core.messages import BaseMessage

from langmem_rolling.messages.secrets import without_secrets
from langmem_rolling.messages.text import (
    content_text,
    escape,
    own_words,
    role_of,
    to_json,
    tool_calls_of,
)
from langmem_rolling.storage.messages import Record
from langmem_rolling.window.provider_summaries import without_compactions

T = TypeVar("T")
Count = Callable[[str], int]


def transcript(
    records: Iterable[Record],
    clip: Callable[[str], str] = str,
    zone: tzinfo | None = None,
    clip_reply: Callable[[str], str] = str,
) -> list[str]:
    """Return a line for each message. `clip` shortens tool steps, and `clip_reply` answers."""
    lines = []
    for record in records:
        message, hide = record.message, partial(without_secrets, ref=record.ref)
        text = "" if tool_calls_of(message) else hide(content_text(message))
        speaker = role_of(message) + (f" ({message.name})" if message.name else "")
        if calls := tool_calls_of(message):
            made = [f"{call['name']}({to_json(call['args'])})" for call in calls]
            text = "\n".join(clip(hide(part)) for part in [content_text(message), *made] if part)
        elif role_of(message) == "tool":
            text = clip(text)
        elif role_of(message) == "assistant":
            text = clip_reply(text)
        lines.append((record, escape(f"{speaker}: {text}")))
    return dated(lines, "\n", zone)


def message_to_summarise(record: Record) -> BaseMessage:
    """Return a message for a summariser that takes messages, with a pointer for each secret."""
    message = without_compactions(record.message)

    def hidden(value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: hidden(item, f"{name}: ") for name, item in value.items()}
        if isinstance(value, list):
            return [hidden(item, key) for item in value]
        # A value is known for a secret by its key.
        return without_secrets(key + value, record.ref)[len(key) :] if type(value) is str else value

    fields = {name: vars(message).get(name) for name in ("content", "tool_calls")}
    return message.model_copy(update={name: hidden(old) for name, old in fields.items() if old})


def is_tool_work(records: Iterable[Record]) -> bool:
    return any(role_of(record.message) == "tool" for record in records)


def dated(lines: Iterable[tuple[Record, str]], joint: str, zone: tzinfo | None) -> list[str]:
    """Return each message's line, led by its date wherever the day changes."""
    result, day = [], None
    for record, line in lines:
        said_on = (record.created_at.astimezone(zone) if zone else record.created_at).date()
        result.append(line if said_on == day else f"[{said_on:%A %Y-%m-%d}]{joint}{line}")
        day = said_on
    return result


def spoken(records: Iterable[Record]) -> list[tuple[str, str]]:
    """Return the speaker and text of each message, as the extractive summary takes them."""
    lines = []
    tools: dict[str | None, str] = {}
    for record in records:
        message, role = record.message, role_of(record.message)
        tools |= {call["id"]: call["name"] for call in tool_calls_of(message)}
        if role == "tool":
            name = tools.get(getattr(message, "tool_call_id", None)) or message.name or "tool"
            lines.append((role, f"{name}:"))
            continue
        text = without_secrets(own_words(message), record.ref)
        if role == "user" and message.name:
            role = f"user ({message.name})"
        lines.append((role, text))
    return lines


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
