"""A list of messages as release 0.1.0 stored it: in the file's order, with blocks as they are.

A thread that was imported so is still read so, or a second import would double it, and bring back
what was erased from it. None of this can change.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any, TypeAlias

from langchain_core.messages import BaseMessage

from langmem_rolling.messages.identity import OURS
from langmem_rolling.messages.text import listed_calls
from langmem_rolling.transfer.readers import entries
from langmem_rolling.transfer.readers.content import Converter
from langmem_rolling.transfer.readers.conversation import (
    MALFORMED,
    Node,
    Report,
    first_of,
    id_of,
    keyword,
    node,
)
from langmem_rolling.transfer.readers.dates import read_date

CountHeld: TypeAlias = Callable[[str | None, Iterable[Node]], int]
"""Counts the messages of a conversation, given with its id, that its thread has in their places."""

_DATE_KEYS = tuple(key for key in entries.DATE_KEYS if key != "createtime")
_NOT_KEPT = frozenset((*_DATE_KEYS, *entries.THREAD_KEYS, "type", "message_id"))
_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "bot"), "assistant"),
    **{role: role for role in ("system", "developer", "tool", "function")},
}


class LostTextError(Exception):
    """The release stored a blank for a message, so its reading is not one to keep to."""


def thread_of(item: dict[str, Any]) -> str | None:
    return id_of(entries.folded(item), *entries.THREAD_KEYS)


def nodes(
    items: Iterable[tuple[int, dict[str, Any]]],
    date: datetime | None,
    report_at: Callable[[int], Report],
) -> Iterator[Node]:
    """Yield the messages of numbered entries, each linked to the one before."""
    ids, count = set(), 0
    for number, item in items:
        fields = entries.folded(item)
        if isinstance(fields.get("data"), dict) and "role" not in fields:
            fields |= fields.pop("data")
        try:
            date = read_date(first_of(fields, *_DATE_KEYS)) or date
            if (
                fields.get("type") == "reasoning"
                or OURS in (message := _message(fields)).additional_kwargs
            ):
                continue
        except MALFORMED:
            report_at(number).unread(
                "release 0.1.0 imported its thread without it. Forget the thread and import again"
            )
            continue
        is_blank = not (message.content or listed_calls(message) or fields.get("function_call"))
        if is_blank and message.type not in ("tool", "function") and _says_something(item):
            raise LostTextError
        message.id = None if message.id in ids else message.id
        ids.add(message.id)
        yield node(count, count - 1 if count else None, message, date)
        count += 1


def _message(fields: dict[str, Any]) -> BaseMessage:
    kind, key = fields.get("type"), id_of(fields, "id", "message_id")
    if kind == "function_call":
        function = {"name": fields["name"], "arguments": fields.get("arguments") or "{}"}
        call = {"id": fields["call_id"], "type": "function", "function": function}
        fields = {"role": "assistant", "tool_calls": [call]}
    elif kind == "function_call_output":
        fields = {"role": "tool", "tool_call_id": fields["call_id"], "content": fields["output"]}
    role = _ROLES[keyword(fields.get("role") or kind)]
    kept = {k: v for k, v in fields.items() if v not in (None, []) and k not in _NOT_KEPT}
    if "content" not in fields and "text" in kept:
        kept["content"] = kept.pop("text")
    if isinstance(content := kept.get("content", kept.get("refusal", "")), dict):
        content = [content]
    elif not isinstance(content, str | list):
        content = str(content)
    if role == "tool":
        kept.setdefault("tool_call_id", "")
    return entries.parsed({**kept, "role": role, "content": content, "id": key})


def _says_something(item: dict[str, Any]) -> bool:
    unread: list[str] = []
    report = Report(lambda _, reason: unread.append(reason), Counter())
    try:
        return bool(entries.messages_of([entries.fields_of(item)], Converter(), report) or unread)
    except MALFORMED:
        return True
