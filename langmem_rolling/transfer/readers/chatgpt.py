"""A conversation in ChatGPT's data export."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from langmem_rolling.errors import InvalidInputError
from langmem_rolling.transfer.readers.content import tool_call
from langmem_rolling.transfer.readers.conversation import ROOT, Part, Turn, nodes_of
from langmem_rolling.transfer.readers.dates import read_date
from langmem_rolling.transfer.readers.fields import first_of, id_of, keyword
from langmem_rolling.transfer.readers.report import INJECTED, LABELLED, Report, quoted

_UNSAID = {
    **dict.fromkeys(("user_editable_context", "model_editable_context"), INJECTED),
    **dict.fromkeys(("thoughts", "reasoning_recap"), "reasoning"),
}
_ABOUT_CONTENT = ("content_type", "parts", "language", "response_format_name")
_MARKED = re.compile("[†\ue200-\ue20f]")
_WIDGET = re.compile("( ?)\ue200([^\ue200\ue201]*)\ue201")
_MARKS = re.compile(" ?【[^【】†\n]{0,40}†[^【】\n]{0,200}】|[\ue200-\ue20f]")
_CUT_WIDGET = re.compile(" ?\ue200[^\ue200\ue201\\s]*\\Z")


def has_authors(mapping: object) -> bool:
    """Tell ChatGPT's tree from other services', whose messages have no author."""
    entries = mapping.values() if isinstance(mapping, dict) else ()
    said = [x["message"] for x in entries if isinstance(x, dict) and x.get("message")]
    return not said or any(isinstance(message, dict) and "author" in message for message in said)


def read(fields: dict[str, Any], report: Report) -> Iterator[Part]:
    """Read the object that has a `mapping`."""
    if not isinstance(mapping := fields["mapping"], dict):
        raise InvalidInputError('its "mapping" is not an object')
    entries = {key: entry for key, entry in mapping.items() if isinstance(entry, dict)}
    parents = {str(x): key for key, entry in entries.items() for x in entry.get("children") or ()}
    is_linked = parents or any(entry.get("parent") for entry in entries.values())
    turns = {}
    for key, entry in mapping.items():
        with report.faults():
            message = (entry or {}).get("message") or {}
            parent = id_of(entry or {}, "parent") or parents.get(key, ROOT if is_linked else None)
            date = read_date(message.get("create_time"))
            make = partial(_messages, report, id_of(message, "id") or key, message)
            turns[key] = Turn(parent, date, make, changed=message.get("update_time"))
    nodes = nodes_of(turns, fields, report, id_of(fields, "current_node"))
    yield Part(report, id_of(fields, "conversation_id", "id"), list(nodes))


def _messages(
    report: Report, key: str, fields: dict[str, Any], before: BaseMessage | None
) -> list[BaseMessage]:
    made = _said(report, key, fields, before) if fields else []
    # Deep Research shows its report in a widget, and no message holds it.
    if state := ((fields.get("metadata") or {}).get("chatgpt_sdk") or {}).get("widget_state"):
        with report.at(report.line, "in the state of a widget, ").faults():
            state = json.loads(state) if isinstance(state, str) else state
            if not (message := state.get("report_message")):
                report.omit("widgets")
            elif text := _unmarked(_text(message["content"], report), report):
                made.append(AIMessage(text, id=f"{key}#report"))
    return made


def _said(
    report: Report, key: str, fields: dict[str, Any], before: BaseMessage | None
) -> list[BaseMessage]:
    author, metadata = fields["author"], fields.get("metadata") or {}
    role = keyword(author if isinstance(author, str) else author["role"])
    if role not in ("user", "assistant", "tool", "system"):
        raise InvalidInputError(f"a message has the unknown role {role!r}")
    if "content" not in fields:
        report.unread(f'a message has no "content". It has {quoted(fields)}')
    text = _text(fields.get("content") or {}, report)
    text = text if role == "user" else _unmarked(text, report)
    if role == "tool" and isinstance(before, AIMessage) and before.tool_calls:
        call = before.tool_calls[0]
        return [ToolMessage(text, tool_call_id=call["id"], name=call["name"], id=key)]
    if role == "system" or metadata.get("is_visually_hidden_from_conversation") is True:
        report.omit(INJECTED, bool(text.strip()))
        return []
    names = [first_of(file, "name", "id") for file in metadata.get("attachments") or ()]
    report.omit(LABELLED, len(names))
    text = "\n".join(filter(None, [text, *(f"[attachment: {name}]" for name in names)]))
    if not text.strip():
        return []
    if role == "user":
        return [HumanMessage(text, id=key)]
    if role == "tool":
        # Some tools answer twice or unasked, and providers refuse a result that has no call.
        call = tool_call(author.get("name") if isinstance(author, dict) else None, {}, key)
        result = ToolMessage(text, tool_call_id=call["id"], name=call["name"], id=key)
        return [AIMessage("", tool_calls=[call], id=f"{key}#call"), result]
    if keyword(recipient := fields.get("recipient")) not in ("", "all"):
        return [AIMessage("", tool_calls=[tool_call(recipient, {"input": text}, key)], id=key)]
    return [AIMessage(text, id=key)]


def _text(content: dict[str, Any] | str, report: Report) -> str:
    if isinstance(content, str):
        return content
    if (kind := keyword(content.get("content_type"))) in _UNSAID:
        report.omit(_UNSAID[kind])
        return ""
    parts = content.get("parts") or [first_of(content, "text", "result", "content", "output_str")]
    parts = parts if isinstance(parts, list) else [parts]
    said = [text for part in parts if (text := _part(part, report))]
    if not said and (others := [k for k, v in content.items() if v and k not in _ABOUT_CONTENT]):
        report.unread(f"content of the type {kind!r} was not understood. It has {quoted(others)}")
    # A voice turn has its recording beside its transcript.
    return "\n".join([text for text in said if text != "[audio]"] or said[:1])


def _part(part: object, report: Report) -> str:
    if not isinstance(part, dict):
        return "" if part is None else str(part)
    if isinstance(text := part.get("text"), str):
        return text
    kind = keyword(part.get("content_type"))
    if medium := next((name for name in ("image", "audio", "video") if name in kind), None):
        report.omit(LABELLED)
        return f"[{medium}]"
    report.unread(f"a part of the type {kind!r} was not understood")
    return ""


def _unmarked(text: str, report: Report) -> str:
    if not _MARKED.search(text):
        return text
    report.omit("citations")
    return _MARKS.sub("", _CUT_WIDGET.sub("", _WIDGET.sub(_widget_text, text)))


def _widget_text(found: re.Match[str]) -> str:
    """Drop a citation, but keep the words of a name or a link that was part of the sentence."""
    kind, label = f"{found[2]}\ue202".split("\ue202")[:2]
    if kind in ("url", "link_title", "video"):
        return found[1] + label
    if kind.endswith("entity"):
        with suppress(ValueError, LookupError, TypeError):
            return found[1] + str(json.loads(label)[1])
    return ""
