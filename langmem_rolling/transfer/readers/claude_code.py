"""The session logs that Claude Code keeps in `~/.claude/projects`."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from langmem_rolling.messages.providers import blocks, calls
from langmem_rolling.transfer.readers.content import Converter
from langmem_rolling.transfer.readers.conversation import Part, Turn, in_parts, nodes_of
from langmem_rolling.transfer.readers.dates import read_date
from langmem_rolling.transfer.readers.fields import first_of, id_of
from langmem_rolling.transfer.readers.json_stream import Value
from langmem_rolling.transfer.readers.message_lists import Spool, messages_of, role_in
from langmem_rolling.transfer.readers.report import BOOKKEEPING, INJECTED, Report, quoted

_EVENTS = ("system", "progress", "attachment")
_NOTES = (
    *("summary", "custom-title", "ai-title", "last-prompt", "tag", "agent-name", "agent-color"),
    *("file-history-snapshot", "queue-operation", "permission-mode", "mode", "pr-link"),
)
"""The types of the lines that stand outside a session's tree."""
_TAGS = (
    "system-reminder|task-notification|ide_[a-z_]{1,20}|user-prompt-submit-hook"
    "|(?:local-command|bash|command)-[a-z]{1,9}"
)
# An element ends at the next of its kind, so that unclosed ones don't take quadratic time.
_ELEMENT = re.compile(rf"(?:^[ \t]*|(?<=>))<({_TAGS})>((?:(?!</?\1>).)*+)</\1>", re.M | re.S)
_TYPED = {"command-name": "{}", "command-args": "{}", "bash-input": "!{}"}
_COMMANDS = ("/", "!", "<command-")
_INTERRUPTED = re.compile(r"\[Request interrupted by user[ a-z]{0,20}\]")


def is_line(data: object) -> bool:
    if not isinstance(data, dict) or "role" in data or not isinstance(data.get("type"), str):
        return False
    if data["type"] in _NOTES:
        return bool(data.keys() & {"sessionId", "leafUuid", "messageId"})
    return "sessionId" in data and "uuid" in data


def read(values: Iterable[Value], report: Report) -> Iterator[Part]:
    """Read each session as a thread, without what Claude Code itself put in the user's mouth."""
    sessions: dict[str | None, _Session] = {}
    titles: dict[str | None, str] = {}
    with Spool() as spool:
        for value in values:
            line, key = value.data, id_of(value.data, "sessionId")
            if line["type"] in _NOTES:
                is_lost = line.get("operation") == "remove" and line.get("content")
                report.omit("prompts taken off the queue" if is_lost else BOOKKEEPING)
                title = first_of(line, "customTitle", "aiTitle", "summary")
                if title and not str(title).startswith(_COMMANDS):
                    titles[key or id_of(line, "leafUuid")] = title
            elif line.get("isSidechain"):
                report.omit("sub-agents' steps")
            else:
                if key not in sessions:
                    sessions[key] = _Session(spool, report.at(value.line))
                with (here := report.at(value.line)).faults():
                    sessions[key].take(line, here)
        for key, session in sessions.items():
            named = (titles[name] for name in (key, *session.links) if name in titles)
            nodes = nodes_of(session.turns(), {"title": next(named, None)}, session.report)
            yield from in_parts(session.report, key, nodes)


class _Line(NamedTuple):
    """A line that says something, without what it says."""

    uuid: str
    number: int
    date: datetime | None
    role: str
    at: int
    """Where its message is in the spool."""


class _Session:
    """A reply takes a line for each block, and its tools' results hang off those lines.

    All of these make one turn. Lines that say nothing stand between turns, and pass links on.
    """

    def __init__(self, spool: Spool, report: Report) -> None:
        self.report, self._spool, self._converter = report, spool, Converter()
        self.links: dict[str, str | None] = {}
        self._lines: dict[str, list[_Line]] = {}
        """By the turn that they make: a reply's id, or else the line's own."""
        self._results: list[tuple[str | None, _Line]] = []
        """Each with the id of its call."""
        self._calls: dict[str | None, str] = {}
        """The turn that makes each call."""

    def take(self, line: dict[str, Any], report: Report) -> None:
        uuid = str(line["uuid"])
        if uuid in self.links:
            # A resumed session writes some lines again.
            return report.omit(BOOKKEEPING)
        # Where the context was compacted, this may point ahead, at a line that was carried over.
        earlier = id_of(line, "logicalParentUuid")
        self.links[uuid] = id_of(line, "parentUuid") or (earlier if earlier in self.links else None)
        if (fields := _message_in(line, report)) is None:
            return None
        role, content = role_in(fields), fields.get("content")
        date = read_date(line.get("timestamp"))
        kept = _Line(uuid, report.line, date, role, self._spool.put(fields))
        if results := calls.result_blocks(content):
            self._results.append((calls.answered_id(results[0]), kept._replace(role="tool")))
            return None
        key = (role == "assistant" and isinstance(content, list) and id_of(fields, "id")) or uuid
        self._lines.setdefault(key, []).append(kept)
        self._calls |= dict.fromkeys(calls.call_blocks(content), key)
        return None

    def turns(self) -> dict[str, Turn]:
        for lines in self._lines.values():
            lines.sort(key=lambda line: (line.date is not None, line.date))
        for call, line in self._results:
            self._lines.setdefault(self._calls.get(call, line.uuid), []).append(line)
        owners: dict[str | None, str | None] = {
            line.uuid: key for key, lines in self._lines.items() for line in lines
        }
        turns = {}
        for key, lines in sorted(self._lines.items(), key=lambda item: item[1][0].number):
            parents = (self._turn_above(line.uuid, owners) for line in lines)
            parent, role = next((above for above in parents if above != key), None), lines[0].role
            # Only the user can go back, and does so by typing another prompt.
            rival = role if role == "user" else None
            turns[key] = Turn(parent, lines[0].date, partial(self._messages, lines), rival, role)
        return turns

    def _messages(self, lines: list[_Line], _: object) -> list[BaseMessage]:
        said = [(line, self._spool.get(line.at)) for line in lines]
        if len(reply := [fields for line, fields in said if line.role == "assistant"]) > 1:
            content = [block for fields in reply for block in fields["content"]]
            said[: len(reply)] = [(lines[0], reply[0] | {"content": content})]
        made = []
        for line, fields in said:
            with (report := self.report.at(line.number)).faults():
                made += messages_of([fields | {"id": line.uuid}], self._converter, report)
        return made

    def _turn_above(self, uuid: str, owners: dict[str | None, str | None]) -> str | None:
        passed, above = [], self.links[uuid]
        while above in self.links and above not in owners:
            passed.append(above)
            owners[above], above = None, self.links[above]
        owners |= dict.fromkeys(passed, owners.get(above))
        return owners.get(above)


def _message_in(line: dict[str, Any], report: Report) -> dict[str, Any] | None:
    """Return the fields of what the user, the model or a tool said in a line, if any did."""
    message, attached = line.get("message"), line.get("attachment")
    if isinstance(attached, dict) and attached.get("type") == "queued_command":
        # The user typed this while the model was working.
        message = {"role": "user", "content": attached.get("prompt")}
    elif line["type"] in _EVENTS:
        report.omit(BOOKKEEPING)
        return None
    if not isinstance(message, dict):
        report.unread(f"a line of the type {quoted([line['type']])} has no message to read")
        return None
    flags = ("isMeta", "isCompactSummary", "isApiErrorMessage")
    if any(map(line.get, flags)) or message.get("model") == "<synthetic>":
        report.omit(INJECTED)
        return None
    about = ("type", "model", "usage", "stop_reason", "stop_sequence")
    fields = {"role": line["type"]} | {k: v for k, v in message.items() if k not in about}
    if fields["role"] == "user" and (content := fields.get("content")):
        fields["content"] = [b for b in (_typed(b, report) for b in blocks.blocks_of(content)) if b]
        return fields if fields["content"] else None
    return fields


def _typed(block: Any, report: Report) -> Any:
    """Return a block with only what the user typed, or None if that is nothing."""
    if not (isinstance(block, dict) and block.get("type") == "text"):
        return block

    def kept(element: re.Match[str]) -> str:
        if element[1] not in (*_TYPED, "command-message"):
            report.omit(INJECTED)
        return _TYPED.get(element[1], "").format(element[2])

    text, count = _ELEMENT.subn(kept, block["text"])
    if count and "<command-name>" in block["text"]:
        text = " ".join(text.split(maxsplit=1))
    if _INTERRUPTED.fullmatch(text):
        report.omit(INJECTED)
        return None
    return blocks.text_block(text.strip() if count else text) if text.strip() else None
