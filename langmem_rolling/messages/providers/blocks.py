"""The kinds of content block that LangChain and the providers use."""

from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.messages import BaseMessage

Block = dict[str, Any]

THINKING = frozenset({"thinking", "redacted_thinking", "reasoning_content", "reasoningContent"})
"""Claude's reasoning, in Anthropic's form and in Bedrock's."""
REASONING = THINKING | {"reasoning"}
COMPACTION = "compaction"
"""A summary of the conversation that a provider wrote itself."""
FUNCTION_CALLS = frozenset({"tool_use", "tool_call", "function_call", "invalid_tool_call"})
"""Calls that LangChain's clients rebuild from `AIMessage.tool_calls`."""
SPECIAL_CALLS = {
    "custom_tool_call": "custom_tool_call_output",
    "computer_call": "computer_call_output",
    "apply_patch_call": "apply_patch_call_output",
    "shell_call": "shell_call_output",
    "local_shell_call": "local_shell_call_output",
    "mcp_approval_request": "mcp_approval_response",
}
"""OpenAI's other calls that the application answers, each with the only kind of answer it takes."""
CALLS = FUNCTION_CALLS | SPECIAL_CALLS.keys()
RESULTS = frozenset({"tool_result", *SPECIAL_CALLS.values()})
"""Tools' results, which providers' own formats put in a user's message."""

MEDIA = {
    **dict.fromkeys(("image", "image_url", "input_image", "computer_screenshot"), "image"),
    "image_generation_call": "image",
    **dict.fromkeys(("audio", "input_audio"), "audio"),
    **dict.fromkeys(("video", "video_url"), "video"),
    **dict.fromkeys(("file", "input_file", "text-plain"), "file"),
    **{kind: kind for kind in ("media", "document")},
}
"""Each kind of attachment, and the word for it."""


def unwrapped(block: object) -> Mapping[str, Any]:
    """Return a block's fields. LangChain's standard form wraps the blocks that it doesn't know."""
    if not isinstance(block, dict):
        return {}
    if "type" not in block:
        return _converse_step(block) or block
    inner = block.get("value") if block["type"] == "non_standard" else None
    return inner if isinstance(inner, dict) else block


def _converse_step(block: Block) -> Block | None:
    """Read Bedrock's own call or result as Anthropic's, which has the same parts."""
    if isinstance(call := block.get("toolUse"), dict):
        named = {key: call.get(key) for key in ("name", "input")}
        return {"type": "tool_use", "id": call.get("toolUseId"), **named}
    if not isinstance(result := block.get("toolResult"), dict):
        return None
    content = [
        {"type": "text"} | part if isinstance(part, dict) and "text" in part else part
        for part in blocks_of(result.get("content"))
    ]
    failed = {"is_error": True} if result.get("status") == "error" else {}
    answered = result.get("toolUseId")
    return {"type": "tool_result", "tool_use_id": answered, "content": content, **failed}


def kind_of(block: object) -> str:
    """Return a block's type. Bedrock's own blocks have none, and one key that says it."""
    fields = unwrapped(block)
    if "type" in fields:
        return str(fields["type"])
    if not fields:
        return "text"
    return str(next(iter(fields))) if len(fields) == 1 else ""


def blocks_of(content: object) -> list[Any]:
    """Return a message's content as a list of blocks."""
    if isinstance(content, list):
        return content
    return [text_block(str(content))] if content else []


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def in_its_version(message: BaseMessage) -> BaseMessage:
    """Clients take a reply of `output_version="v1"` for blocks, and fail on a text or drop it."""
    if type(message.content) is str and message.response_metadata.get("output_version") == "v1":
        return message.model_copy(update={"content": blocks_of(message.content)})
    return message


def is_attachment(block: object) -> bool:
    """Tell an image, a recording or a file from text, and from a document that is only text."""
    return kind_of(block) in MEDIA and document_text(unwrapped(block)) is None


def document_text(block: Mapping[str, Any]) -> str | None:
    """Return the text that a block holds as such, if any."""
    source = block.get("source")
    if isinstance(source, Mapping) and source.get("type") == "text":
        return str(source.get("data", ""))
    if isinstance(source, Mapping) and source.get("type") == "content":
        parts = blocks_of(source.get("content") or "")
        if all(kind_of(part) == "text" and isinstance(part, Mapping) for part in parts):
            return "\n\n".join(str(part.get("text", "")) for part in parts)
    text = block.get("text")
    return text if isinstance(text, str) else None


def attachments_in(content: object) -> Iterator[Mapping[str, Any]]:
    """Yield the attachments in a message's content, those inside tools' results too."""
    for block in content if isinstance(content, list) else ():
        fields = unwrapped(block)
        if is_attachment(block):
            yield fields
        elif kind_of(block) in RESULTS:
            yield from attachments_in(result_content(fields))


def result_content(result: Mapping[str, Any]) -> str | list[Any]:
    """Return what a block of one of the `RESULTS` kinds says."""
    content = result.get("content", result.get("output"))
    if content is None and "approve" in result:
        return "Approved." if result["approve"] else "Not approved."
    if isinstance(content, str | list):
        return content
    return [content] if isinstance(content, Mapping) else "" if content is None else str(content)


def server_call_id(block: object) -> str | None:
    """Return the id of a call that the provider ran itself, and answers in a block of its own."""
    is_call = kind_of(block) in ("server_tool_use", "mcp_tool_use", "server_tool_call")
    return unwrapped(block).get("id") if is_call else None


def server_result_id(block: object) -> str | None:
    """Return the id of the call that a reply's block answers, such as `web_search_tool_result`."""
    fields = unwrapped(block)
    is_result = kind_of(block).endswith("tool_result")
    return fields.get("tool_use_id") or fields.get("tool_call_id") if is_result else None


def without_citations(reply: BaseMessage) -> BaseMessage:
    """Anthropic looks a citation up among what precedes it, and refuses one that it can't find."""
    metadata = reply.response_metadata
    form = metadata.get("model_provider"), metadata.get("output_version")
    field = "annotations" if form == ("anthropic", "v1") else "citations"
    content = [
        {key: value for key, value in block.items() if key != field}
        if kind_of(block) == "text" and isinstance(block, dict) and block.get(field)
        else block
        for block in blocks_of(reply.content)
    ]
    is_same = content == blocks_of(reply.content)
    return reply if is_same else reply.model_copy(update={"content": content})


def is_reasoning_item(block: object) -> bool:
    return str(unwrapped(block).get("id")).startswith("rs_")


def unpaired(blocks: list[Any]) -> list[Any]:
    """Return blocks without OpenAI's reasoning items, and without what is tied to them.

    OpenAI takes a reasoning item only with the very items that followed it, and they with it.
    Words and functions' calls can do without their ids. Other items, such as a search, must go.
    """
    has_reasoning = any(map(is_reasoning_item, blocks))
    kept = []
    for block in blocks:
        kind, key = kind_of(block), str(unwrapped(block).get("id") or "")
        if key and kind in ("text", "refusal", "function_call", "custom_tool_call"):
            fields = unwrapped(block)
            is_item = "call_id" in fields or key.startswith("msg_")
            kept.append({k: v for k, v in fields.items() if k != "id"} if is_item else block)
        elif kind == "tool_call" and "item_id" in block.get("extras", ()):
            extras = {k: v for k, v in block["extras"].items() if k != "item_id"}
            kept.append(block | {"extras": extras})
        elif not (has_reasoning and key and kind not in FUNCTION_CALLS):
            kept.append(block)
    return kept
