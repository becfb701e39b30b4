"""Recognises what each value of a file is, and hands it to its reader."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import IO

from langmem_rolling.errors import InvalidInputError
from langmem_rolling.transfer.readers import (
    chatgpt,
    claude,
    claude_code,
    entries,
    lossless,
    message_lists,
)
from langmem_rolling.transfer.readers.conversation import (
    MALFORMED,
    Conversation,
    ConversationPart,
    Piece,
    Report,
    Skip,
    first_of,
    quoted,
    reason_for,
)
from langmem_rolling.transfer.readers.json_stream import Value, values
from langmem_rolling.transfer.readers.verbatim import CountHeld

_PATIENCE = 100
"""A file that opens with this many values of no known format is some other kind of file."""
_TREES = {"mapping": chatgpt.read, "chat_messages": claude.read}


class UnknownFormatError(InvalidInputError):
    """A file holds JSON, but no conversations."""


def read(
    name: str,
    text: IO[str],
    skip: Skip,
    omitted: Counter[str] | None = None,
    held: CountHeld | None = None,
) -> Iterator[Piece]:
    """Yield all that the file holds. `omitted` counts what is left out by design, by its kind."""
    report = Report(skip, Counter() if omitted is None else omitted)
    known = _known(name, values(name, text), skip)
    first = next(known, None)
    while first and lossless.is_header(first.data):
        yield from lossless.read(name, first, known, skip)
        first = next(known, None)
    for (kind, _), group in groupby(chain([first] if first else [], known), key=_run):
        if kind == "claude code":
            yield from claude_code.stream(group, report)
        elif kind == "message":
            yield from message_lists.stream(group, report, held)
        else:
            for value in group:
                yield from _conversations(
                    kind, value, report.at(value.line, _title_of(value)), held
                )


def _known(name: str, found: Iterable[Value], skip: Skip) -> Iterator[Value]:
    """Pass on the values that some reader takes, and report the others once there is one."""
    held: list[tuple[int, str]] = []
    recognised = is_ours = False
    for value in found:
        is_ours = is_ours or (not recognised and lossless.is_header(value.data))
        if value.fault or not (is_ours or _kind_of(value.data)):
            held.append((value.line, value.fault or _title_of(value) + _described(value.data)))
        else:
            recognised = True
            yield value
        if recognised:
            for fault in held:
                skip(*fault)
            held.clear()
        elif len(held) >= _PATIENCE:
            break
    if held:
        raise UnknownFormatError(
            f"{name} is not a chat export (line {held[0][0]}: {held[0][1]}). Import ChatGPT's or "
            "Claude's data export, Claude Code's logs, messages in OpenAI's, Anthropic's, Gemini's "
            "or ShareGPT's format, or a .jsonl from export()."
        )


def _run(value: Value) -> tuple[str, int]:
    return _kind_of(value.data), value.within


def _kind_of(data: object) -> str:
    """Return a key of `_TREES`, "claude code", "list", "message", or "" if no reader takes it."""
    if not isinstance(data, dict):
        return "list" if isinstance(data, list) and any(map(entries.is_message, data)) else ""
    if claude_code.is_line(data):
        return "claude code"
    fields = entries.folded(data)
    if tree := next((key for key in _TREES if key in fields), None):
        return tree
    return "list" if message_lists.list_key(fields) else "message" * entries.is_message(data)


def _conversations(
    kind: str, value: Value, report: Report, held: CountHeld | None
) -> Iterator[ConversationPart]:
    try:
        tree = _TREES.get(kind)
        found = [tree(value.data, report)] if tree else message_lists.read(value.data, report, held)
    except MALFORMED as error:
        report.unread(reason_for(error))
        return
    yield from (ConversationPart(Conversation(value.line, k), nodes) for k, nodes in found if nodes)
    if any(nodes for _, nodes in found):
        return
    if not _is_blank(value.data):
        report.unread("it has no messages that can be read")
    elif tree:
        entries.report_others(entries.folded(value.data), report)


def _is_blank(data: object) -> bool:
    """Tell a chat that was opened and never used, as most accounts have, from an unread one."""
    if not isinstance(data, dict):
        return False
    fields = entries.folded(data)
    return not any(fields.get(key or "") for key in (*_TREES, message_lists.list_key(fields)))


def _described(data: object) -> str:
    if not (isinstance(data, dict) and data):
        return "it is neither a conversation nor a message"
    return f"it is neither a conversation nor a message. It has {quoted(data)}"


def _title_of(value: Value) -> str:
    """Name the conversation, since an export is often one long line."""
    fields = value.data if isinstance(value.data, dict) else {}
    title = first_of(fields, "title", "name", "conversation_id", "uuid", "id")
    return f"{str(title)[:80]!r}: " if isinstance(title, str | int) else ""
