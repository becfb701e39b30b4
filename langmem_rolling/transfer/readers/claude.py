"""A conversation in Claude's data export."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, repeat
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage

from langmem_rolling.errors import InvalidInputError
from langmem_rolling.transfer.readers.content import tool_call
from langmem_rolling.transfer.readers.conversation import ROOT, Part, Turn, nodes_of
from langmem_rolling.transfer.readers.dates import read_date
from langmem_rolling.transfer.readers.fields import first_of, id_of, keyword
from langmem_rolling.transfer.readers.report import BOOKKEEPING, INJECTED, LABELLED, Report, quoted

_PARENT = "parent_message_uuid"
_NO_ID = "\0"
_NOBODY = "00000000-0000-4000-8000-000000000000"
"""The parent of a first message."""
_SAID = ("text", "voice_note")
_STEPS = ("tool_use", "tool_result")
_UNSAID = {"thinking": "reasoning", "injected_prompt_block": INJECTED, "token_budget": BOOKKEEPING}
_PLACEHOLDER = re.compile(
    r"(```\s{0,9})?This block is not supported on your current device yet\.?(?(1)\s{0,9}```)"
)


def read(fields: dict[str, Any], report: Report) -> Iterator[Part]:
    """Read the object that has `chat_messages`."""
    if not isinstance(entries := fields["chat_messages"] or [], list):
        raise InvalidInputError('its "chat_messages" is not a list')
    is_linked = any(isinstance(entry, dict) and entry.get(_PARENT) for entry in entries)
    turns: dict[str, Turn] = {}
    for number, entry in enumerate(entries):
        with report.faults():
            date, key = read_date(entry.get("created_at")), id_of(entry, "uuid")
            key = key if key and key not in turns else f"{_NO_ID}{number}"
            parent: object = id_of(entry, _PARENT)
            if is_linked and _PARENT in entry and parent in (None, _NOBODY):
                parent = ROOT
            role = "user" if keyword(entry.get("sender")) == "human" else ""
            make = partial(_messages, report, key, entry)
            turns[key] = Turn(parent, date, make, role=role, changed=entry.get("updated_at"))
    about = fields | {"title": fields.get("name")}
    nodes = nodes_of(turns, about, report, id_of(fields, "current_leaf_message_uuid"))
    yield Part(report, id_of(fields, "uuid"), list(nodes))


def _messages(report: Report, key: str, fields: Any, _: BaseMessage | None) -> list[BaseMessage]:
    if (sender := keyword(fields["sender"])) == "system":
        report.omit("system prompts")
        return []
    if sender not in ("human", "user", "assistant"):
        raise InvalidInputError(f"a message has the unknown sender {sender!r}")
    blocks = _blocks(fields, report)
    if not fields.keys() & {"text", "content"}:
        report.unread(f'a message has no "text" or "content". It has {quoted(fields)}')
    for kind in (block["type"] for block in blocks):
        if kind in _UNSAID:
            report.omit(_UNSAID[kind])
        elif kind not in _SAID and (kind not in _STEPS or sender != "assistant"):
            report.unread(f"a block of the type {kind!r} was not understood")
    report.omit("citations", sum(bool(block.get("citations")) for block in blocks))
    text = _joined([block["text"] for block in blocks if block["type"] in _SAID])
    asked: list[BaseMessage] = [HumanMessage(text)] if text else []
    messages = list(_reply(key, blocks, report)) if sender == "assistant" else asked
    for number, message in enumerate(messages):
        # The random id that LangChain gave it would make it a new message at every import.
        message.id = None if key.startswith(_NO_ID) else f"{key}#{number}" if number else key
    return messages


def _blocks(fields: dict[str, Any], report: Report) -> list[dict[str, Any]]:
    """Return the message's blocks, with its attachments and files as text blocks."""
    content = fields.get("content") or []
    blocks = [
        {**block, "type": keyword(block.get("type")), "text": block.get("text") or ""}
        if isinstance(block, dict)
        else {"type": "text", "text": block or ""}
        for block in (content if isinstance(content, list) else [content])
    ]
    texts = []
    if not any(block["text"].strip() for block in blocks if block["type"] in _SAID):
        # `text` runs all the blocks together, those that nobody said among them.
        text = _PLACEHOLDER.sub("", fields.get("text") or "")
        for block in blocks:
            unsaid = first_of(block, "thinking", "prompt", "text")
            if block["type"] in _UNSAID and isinstance(unsaid, str):
                text = text.replace(unsaid, "").strip()
        texts.append(text)
    for file in fields.get("attachments") or ():
        label = f"[attachment: {file.get('file_name') or 'pasted text'}]"
        texts.append(f"{label}\n{file.get('extracted_content') or ''}".rstrip())
    files = fields.get("files") or fields.get("files_v2") or []
    texts += [f"[file: {file.get('file_name') or 'unnamed'}]" for file in files]
    report.omit(LABELLED, len(files))
    return [*blocks, *({"type": "text", "text": text} for text in texts)]


def _reply(key: str, blocks: list[dict[str, Any]], report: Report) -> Iterator[BaseMessage]:
    """Split a reply into steps: what was said, the tools that were called, and their results."""
    said: list[str] = []
    calls: list[ToolCall] = []
    results: list[str] = []
    for number, block in enumerate(blocks):
        kind = block["type"]
        speaks = kind in _SAID and block["text"].strip()
        if calls and (speaks or (kind == "tool_use" and results)):
            yield from _step(said, calls, results)
            said, calls, results = [], [], []
        if speaks:
            said.append(block["text"])
        elif kind == "tool_use" or (kind == "tool_result" and len(results) == len(calls)):
            args = block.get("input") or {}
            args = args if isinstance(args, dict) else {"input": args}
            calls.append(tool_call(block.get("name"), args, f"{key}#{number}"))
        if kind == "tool_result":
            results.append(_result(block.get("content") or [], report))
    yield from _step(said, calls, results)


def _step(said: list[str], calls: list[ToolCall], results: list[str]) -> Iterator[BaseMessage]:
    if said or calls:
        yield AIMessage(_joined(said), tool_calls=calls)
    for call, text in zip(calls, chain(results, repeat("")), strict=False):
        yield ToolMessage(text, tool_call_id=call["id"], name=call["name"])


def _result(content: Any, report: Report) -> str:
    parts = content if isinstance(content, list) else [content]
    texts = [first_of(p, "text", "title", "name") if isinstance(p, dict) else p for p in parts]
    report.omit("parts of tool results with no text", texts.count(None))
    return _joined([str(text) for text in texts if text is not None])


def _joined(texts: list[str]) -> str:
    return "\n\n".join(text for text in texts if text.strip())
