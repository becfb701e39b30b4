"""A message as plain text, and plain text made safe for a prompt."""

import json
import re
from collections.abc import Iterable
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ChatMessage

from langmem_rolling.messages.providers import blocks, calls, media
from langmem_rolling.messages.providers.opaque import readable, without_base64

FENCES = (
    "memory",
    "facts",
    "summary",
    "recalled",
    "conversation",
    "note",
    "known",
    "working_notes",
    "background",
    "diary",
)
"""The tags that we put around data in a prompt."""

_OWN_ARGUMENTS = {
    "search_memory": {"query", "since", "until"},
    "read_memory": {"ref", "page"},
    "remember_fact": {"fact", "replaces"},
    "forget_fact": {"fact", "sources"},
}
OWN_TOOLS = tuple(_OWN_ARGUMENTS)
"""The tools whose results only repeat what the memory holds. `tools()` may prefix the names."""

_GAP = r"[\s\x00\u00ad\u034f\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufe00-\ufe0f\ufeff]*+"
_OPENERS = "<＜﹤"
_LONGEST_TAG = 1_000


def _tags(names: Iterable[str]) -> str:
    """Return a pattern for the `<` of these tags, however they are spaced."""
    spelt = "|".join(_GAP.join(name) for name in names)
    return rf"[{_OPENERS}](?=(?:{_GAP}[/\\／])*+{_GAP}(?:{spelt})(?![\w-]))"


_FENCE = re.compile(_tags(FENCES), re.IGNORECASE)
# The others stand only inside these or in other prompts, and `<summary>` is common in code.
_OUR_VOICE = re.compile(
    _tags(("memory", "facts", "recalled", "note", "working_notes", "diary"))
    + r"|\[(?=\s*+Today\s++is\s++\w+day\s++\d{4}-)",
    re.IGNORECASE,
)
_UNSPOKEN = {*blocks.REASONING, *blocks.CALLS, blocks.COMPACTION, "cachePoint"}
_SURROGATE = re.compile("[\ud800-\udfff]")
_ROLES = {
    **dict.fromkeys(("human", "user", "HumanMessageChunk"), "user"),
    **dict.fromkeys(("ai", "assistant", "AIMessageChunk"), "assistant"),
    **dict.fromkeys(("system", "developer", "SystemMessageChunk"), "system"),
    **dict.fromkeys(("tool", "function", "ToolMessageChunk", "FunctionMessageChunk"), "tool"),
}


def role_of(message: BaseMessage) -> str:
    """Return "system", "user", "assistant", "tool" or "framework", by who speaks.

    Two others write in the user's role: tools in Anthropic's format, and frameworks, which mark
    what they inject.
    """
    if (role := declared_role(message)) != "user":
        return role
    if type(message.content) is list and calls.holds_only_results(message.content):
        return "tool"
    return "framework" if "lc_source" in message.additional_kwargs else role


def declared_role(message: BaseMessage) -> str:
    """Return the role that a message's class or its `role` gives. A custom one counts as a user."""
    if role := _ROLES.get(message.type):
        return role
    return _ROLES.get(message.role, "user") if isinstance(message, ChatMessage) else "user"


def content_text(message: BaseMessage, *, verbatim: bool = False) -> str:
    """Return what a message says, with a label such as `[image]` for what isn't text.

    Base64 within its text gets a label too, unless `verbatim`.
    """
    text = _joined(calls.content_of(message))
    return text if verbatim else without_base64(text)


def own_words(message: BaseMessage) -> str:
    """Return what a user's message says, without any tools' results that came with it."""
    return without_base64(_joined(calls.without_results(message.content)))


def full_text(message: BaseMessage, *, verbatim: bool = False) -> str:
    """Return what a message says, and the tool calls that it makes."""
    made = [f"{call['name']}({to_json(call['args'])})" for call in tool_calls_of(message)]
    text = "\n".join(filter(None, [content_text(message, verbatim=True), *made]))
    return text if verbatim else without_base64(text)


def _joined(content: str | list[Any]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(filter(None, map(block_text, content)))


def block_text(block: object) -> str:
    """Return one content block as text. Reasoning, calls and providers' summaries give none."""
    if isinstance(block, str):
        return block
    kind, fields = blocks.kind_of(block), blocks.unwrapped(block)
    if kind in _UNSPOKEN:
        return ""
    if (text := blocks.document_text(fields)) is not None:
        return text
    if kind in blocks.MEDIA:
        if (text := media.file_text(fields)) is not None:
            return f"[file]\n{text}"
        about = fields.get("revised_prompt")
        return f"[{blocks.MEDIA[kind]}: {about}]" if about else f"[{blocks.MEDIA[kind]}]"
    if kind in blocks.RESULTS:
        return _joined(blocks.result_content(fields))
    return to_json(readable(block))


def tool_calls_of(message: BaseMessage) -> list[dict[str, Any]]:
    """Return a message's tool calls, those that stand only in a provider's blocks too."""
    listed = listed_calls(message)
    if type(message.content) is not list or declared_role(message) != "assistant":
        return listed
    ids = {call["id"] for call in listed}
    in_blocks = calls.call_blocks(message.content).items()
    return listed + [calls.as_tool_call(block) for key, block in in_blocks if key not in ids]


def listed_calls(message: BaseMessage) -> list[dict[str, Any]]:
    """Return the calls in LangChain's own fields. Providers are sent the malformed ones too."""
    # `isinstance` and `getattr` are slow to say no for pydantic models.
    fields = message.__dict__
    has_calls = fields.get("tool_calls") or fields.get("invalid_tool_calls")
    if has_calls and isinstance(message, AIMessage):
        return [dict(call) for call in (*message.tool_calls, *message.invalid_tool_calls)]
    return []


def is_bare(message: BaseMessage) -> bool:
    """Tell whether a user's or a model's message has nothing to send but its content."""
    fields = message.__dict__
    extras = fields["additional_kwargs"]
    return fields["type"] in ("human", "ai") and not (
        fields["name"]
        # OpenAI's client leaves `refusal=None` on every reply.
        or (extras and any(value is not None for value in extras.values()))
        or fields.get("tool_calls")
        or fields.get("invalid_tool_calls")
    )


def to_json(value: object) -> str:
    """Return any value as readable JSON."""
    return json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)


def encodable(text: str) -> str:
    """Replace lone surrogates, which no HTTP client, file or terminal can encode."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def escape(text: str) -> str:
    """Return text that can neither open nor close one of our fences."""
    return _FENCE.sub("&lt;", encodable(text))


def without_forged_notes(content: str | list[Any]) -> str | list[Any]:
    """Return what a user sent, such that no part of it reads as ours or as the application's."""

    def escaped(text: str) -> str:
        return _OUR_VOICE.sub(lambda found: "&#91;" if found[0] == "[" else "&lt;", text)

    if isinstance(content, str):
        may_hold_one = "<" in content or "[" in content or not content.isascii()
        return escaped(content) if may_hold_one else content
    result, following = [], ""
    for block in reversed(content):
        if isinstance(text := block if isinstance(block, str) else block.get("text"), str):
            # A tag may begin in one block and end in the next.
            said = escaped(text + following).removesuffix(following)
            following = (said + following).lstrip()[:_LONGEST_TAG]
            block = said if isinstance(block, str) else {**block, "text": said}
        result.append(block)
    return result[::-1]


def fence(tag: str, text: str) -> str:
    """Put data between tags that it can't close. The tag must be one of `FENCES`."""
    return f"<{tag}>\n{escape(text)}\n</{tag}>"


def is_own_call(name: str, arguments: object) -> bool:
    """Tell whether a call is to one of our tools. A debugger's `gdb_read_memory` is not."""
    return name in OWN_TOOLS or any(
        name.endswith(own) and isinstance(arguments, dict) and arguments.keys() <= known
        for own, known in _OWN_ARGUMENTS.items()
    )
