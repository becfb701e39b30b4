"""One message of a list or a log, in OpenAI's, Anthropic's, Gemini's or ShareGPT's form."""

import json
from typing import Any

from langchain_core.messages import BaseMessage

from langmem_rolling.errors import InvalidInputError
from langmem_rolling.messages.identity import is_ours
from langmem_rolling.messages.parse import parse_message
from langmem_rolling.messages.providers import blocks, items
from langmem_rolling.messages.text import to_json
from langmem_rolling.transfer.readers.content import Converter
from langmem_rolling.transfer.readers.conversation import INJECTED, Report
from langmem_rolling.transfer.readers.dates import DATE_KEYS
from langmem_rolling.transfer.readers.fields import folded, id_of, keyword, quoted

THREAD_KEYS = ("thread_id", "conversation_id", "session_id", "chat_id")
CAMEL_THREAD_KEYS = tuple(key.replace("_", "") for key in THREAD_KEYS)
ID_KEYS = ("id", "message_id", "messageid", "uuid")

_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "bot", "function_call"), "assistant"),
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "gemini"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "function_response"), "tool"),
    **{role: role for role in ("system", "developer")},
}
_TEXT_KEYS = ("content", "parts", "text", "value", "message", "refusal")
_SAYING_KEYS = (
    *("attachments", "files", "images", "audio", "toolcalls", "toolinvocations"),
    *("response", "reply", "answer", "completion", "output", "choices", "candidates"),
    *("human", "assistant", "ai", "bot", "question", *_TEXT_KEYS),
)
"""Where other formats keep a part of the conversation."""
_NOT_KEPT = frozenset((*DATE_KEYS, *THREAD_KEYS, "type", "message_id", "from", "function_call"))
_LABELS = frozenset((*_NOT_KEPT, *_TEXT_KEYS, "role", "name", "model", "status"))
_ENDINGS_OF_LABELS = ("id", "_metadata", "_reason")


def is_message(data: object) -> bool:
    if not isinstance(data, dict) or "messages" in (fields := fields_of(data)):
        return False
    return "role" in fields or _role_of_item(fields) != "" or keyword(fields.get("type")) in _ROLES


def fields_of(item: object) -> dict[str, Any]:
    """Return an entry's fields, with those of the message that it wraps."""
    if not isinstance(item, dict):
        raise InvalidInputError('it is not an object with a "role"')
    fields = folded(item)
    if isinstance(fields.get("data"), dict) and "role" not in fields:
        fields |= fields.pop("data")
    for key in ("message", "content"):
        if _is_wrapped(fields.get(key)) and not fields.get("parts"):
            inner = folded(fields.pop(key))
            fields = inner | {name: item for name, item in fields.items() if item is not None}
    if "from" in fields and "value" in fields:
        fields.setdefault("role", fields["from"])
    return fields


def role_in(fields: dict[str, Any]) -> str:
    spelled = _role_of_item(fields) or keyword(fields.get("role") or fields.get("type"))
    if spelled not in _ROLES:
        raise InvalidInputError(
            f"the role {spelled!r} is none of user, assistant, system, developer and tool"
        )
    return _ROLES[spelled]


def report_others(fields: dict[str, Any], report: Report) -> None:
    """Report the fields that hold more of a conversation than was read."""
    others = [
        name
        for name, item in fields.items()
        if _is_text(item) and (name in _SAYING_KEYS or _is_nested(_listed(item)[0]))
    ]
    if others:
        report.unread(f"what it holds under {quoted(others)} was not read")


def messages_of(
    entries: list[dict[str, Any]], converter: Converter, report: Report
) -> list[BaseMessage]:
    """Return the messages of one entry, or of several Responses items that make one reply."""
    fields = entries[0]
    role, key = role_in(fields), id_of(fields, "id", "message_id")
    if _role_of_item(fields):
        held = [{k: e[k] for k in e if k not in (*DATE_KEYS, *THREAD_KEYS)} for e in entries]
        speaker = "user" if role == "tool" else role
        return converter.ordinary(_parsed({"role": speaker, "content": held, "id": key}), report)

    if fields.get("isthought") is True:
        report.omit("reasoning")
        return []
    kept = {k: v for k, v in fields.items() if v not in (None, []) and k not in _NOT_KEPT}
    source = next((name for name in _TEXT_KEYS if kept.get(name, "") != ""), None)
    content = kept.pop(source) if source else ""
    # A second field often only says the same again, as a string or in parts.
    others = {
        k: v for k, v in kept.items() if k not in _TEXT_KEYS or _words(v) not in _words(content)
    }
    content = _content(fields, role, content)
    if role == "tool":
        kept.setdefault("tool_call_id", "")
    message = _parsed({**kept, "role": role, "content": content, "id": key})
    if is_ours(message):
        report.omit(INJECTED)
        return []
    made = converter.ordinary(message, report)
    if role == "user" and made and made[-1].type == "human":
        converter.end_turn()
    if (made and role != "tool") or _words(content).strip():
        report_others(others, report)
        return made
    unknown = [k for k in others.keys() - _LABELS if not k.endswith(_ENDINGS_OF_LABELS)]
    if (names := sorted(k for k in unknown if _is_text(others[k]))) or not fields.keys() & {
        *_TEXT_KEYS
    }:
        report.unread(
            f'it has no text under "content" or "parts". It has {quoted(names or fields)}'
        )
        return []
    report.omit("empty messages", not made)
    return made


def _content(fields: dict[str, Any], role: str, content: Any) -> str | list[Any]:
    called = fields.get("function_call")
    if keyword(fields.get("role")) == "function_call":
        # ShareGPT writes a call, or a list of them, as JSON.
        called, content = json.loads(content) if isinstance(content, str) else content, ""
    if isinstance(content, dict):
        is_data = role == "tool" and not content.keys() & {"type", "text"}
        content = to_json(content) if is_data else [content]
    elif not isinstance(content, str | list):
        content = str(content)
    if not called:
        return content  # type: ignore[no-any-return]
    return [*blocks.blocks_of(content), *({**call, "type": "tool_use"} for call in _listed(called))]


def _parsed(fields: dict[str, Any]) -> BaseMessage:
    try:
        return parse_message(fields)
    except InvalidInputError as error:
        # Its advice is for callers in Python.
        raise error.__cause__ or error from None


def _role_of_item(fields: dict[str, Any]) -> str:
    """Return the role of one of the Responses API's calls or results, which name none."""
    if "type" in fields and items.is_output_item(fields):
        return "assistant"
    return "tool" if "type" in fields and items.is_result_item(fields) else ""


def _words(content: object) -> str:
    """Return a content's text, with any other block spelled out."""
    parts = (x.get("text", x) if isinstance(x, dict) else x for x in _listed(content))
    return "".join(str(part) for part in parts if part)


def _is_wrapped(item: object) -> bool:
    """Tell a message inside an entry from a block of content."""
    if not isinstance(item, dict) or item.get("type", "message") != "message":
        return False
    return not item.keys().isdisjoint(("role", "content", "parts"))


def _is_nested(item: object) -> bool:
    keys = item.keys() if isinstance(item, dict) else set()
    return bool(keys & {"role", "from"} and keys & {*_TEXT_KEYS})


def _is_text(item: object) -> bool:
    return bool(item) and isinstance(item, str | list | dict)


def _listed(item: Any) -> list[Any]:
    return item if isinstance(item, list) else [item]
