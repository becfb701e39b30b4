"""Recognises what each value of a file is, and hands it to its reader."""

from collections.abc import Iterator
from itertools import chain, groupby
from typing import IO, Any

from langmem_rolling.errors import InvalidInputError
from langmem_rolling.transfer.lossless import format as lossless
from langmem_rolling.transfer.readers import chatgpt, claude, claude_code
from langmem_rolling.transfer.readers import message_lists as lists
from langmem_rolling.transfer.readers.conversation import Part
from langmem_rolling.transfer.readers.fields import first_of, folded
from langmem_rolling.transfer.readers.json_stream import Value, values
from langmem_rolling.transfer.readers.report import Report, quoted

_PATIENCE = 100
"""A file that opens with this many values of no known format is some other kind of file."""
_TREES = {"mapping": chatgpt.read, "chat_messages": claude.read}
_LOGS = {"claude code": claude_code.read, "message": lists.read_log}


class UnknownFormatError(InvalidInputError):
    """Nothing in a file is in a format that we read."""


def read(name: str, text: IO[str], report: Report) -> Iterator[Part | lossless.Lines]:
    """Yield all that a file holds. Where it breaks off, yield what came before, and then raise."""
    errors: list[InvalidInputError] = []
    known = _known(values(name, text), report, errors)
    while (first := next(known, None)) and first[0] == "export":
        yield from lossless.read(first[1], (value for _, value in known), report)
    rest = chain([first] if first else [], known)
    for (kind, _), run in groupby(rest, lambda found: (found[0], found[1].within)):
        if kind in _LOGS:
            yield from _LOGS[kind]((value for _, value in run), report)
        else:
            for _, value in run:
                yield from _whole(kind, value.data, report.at(value.line, _title_of(value.data)))
    if errors:
        raise errors[0]


def _known(
    found: Iterator[Value], report: Report, errors: list[InvalidInputError]
) -> Iterator[tuple[str, Value]]:
    """Yield the values that some reader takes, and report the others once there is one."""
    faults: list[tuple[int, str]] = []
    is_known = is_ours = False
    try:
        for value in found:
            is_ours = is_ours or (not is_known and lossless.is_header(value.data))
            if kind := not value.fault and ("export" if is_ours else _kind_of(value.data)):
                is_known = True
            else:
                faults.append((value.line, value.fault or _described(value.data)))
            while is_known and faults:
                report.skip(*faults.pop(0))
            if kind:
                yield kind, value
            elif len(faults) >= _PATIENCE:
                break
    except InvalidInputError as error:
        errors.append(error if is_known else UnknownFormatError(error))
    if faults:
        line, cause = faults[0]
        unknown = f"it is not a chat export in a known format (line {line}: {cause})"
        raise UnknownFormatError(unknown if line else cause)


def _kind_of(data: object) -> str:
    """Return a key of `_LOGS`, the field that holds a conversation, or "" if we read neither."""
    if not isinstance(data, dict):
        return "messages" if isinstance(data, list) and any(map(lists.is_message, data)) else ""
    if claude_code.is_line(data):
        return "claude code"
    fields = folded(data)
    if "mapping" in fields:
        return "mapping" if chatgpt.has_authors(fields["mapping"]) else ""
    if "chat_messages" in fields:
        return "chat_messages"
    return lists.list_key(fields) or ("message" if lists.is_message(data) else "")


def _whole(key: str, data: Any, report: Report) -> Iterator[Part]:
    """Read a value that holds a conversation, or several, in one of its fields."""
    fields = folded(data) if isinstance(data, dict) else {key: data}
    with report.faults():
        if parts := [part for part in _TREES.get(key, lists.read)(fields, report) if part.nodes]:
            yield from parts
        elif fields[key]:
            report.unread("it has no messages that can be read")
        elif key in _TREES:
            # Most accounts have chats that were opened and never used.
            lists.report_others(fields, report)


def _described(data: object) -> str:
    keys = f". It has {quoted(data)}" if data and isinstance(data, dict) else ""
    return f"{_title_of(data)}it is no known kind of conversation or message{keys}"


def _title_of(data: object) -> str:
    """Name the conversation, since an export is often one long line."""
    fields = data if isinstance(data, dict) else {}
    title = first_of(fields, "title", "name", "conversation_id", "uuid", "id")
    return f"{str(title)[:80]!r}: " if isinstance(title, str | int) else ""
