"""Turns a provider's content blocks into ordinary messages, which any client can send.

Those hold text, a user's images, tool calls and tool results.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage

from langmem_rolling.messages.digest import hash_message, respelt
from langmem_rolling.messages.identity import hash_text
from langmem_rolling.messages.providers import blocks, calls, items, media
from langmem_rolling.messages.providers.blocks import Block
from langmem_rolling.messages.providers.opaque import readable
from langmem_rolling.messages.text import block_text, declared_role, listed_calls, to_json
from langmem_rolling.transfer.readers.fields import first_of
from langmem_rolling.transfer.readers.report import BOOKKEEPING, LABELLED, Report, quoted

ATTACHMENTS = "attachments"
"""The key in `response_metadata` of the blocks that a label such as `[file]` stands for."""

_NOT_IN_NAMES = re.compile("[^A-Za-z0-9_-]")
_TEXT = ("text", "input_text", "output_text", "refusal")
_REASONING = (*blocks.REASONING, "reasoningContent")
_UNSAID = ("cachePoint", "compaction", "mcp_list_tools", "tool_search_output")
_ABOUT_A_CALL = ("type", "id", "name", "action", "arguments")
_SHOWN_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def tool_call(name: object, args: dict[str, Any], seed: str) -> ToolCall:
    """Return a call whose name and id every provider accepts, so that the thread can go on."""
    safe = _NOT_IN_NAMES.sub("_", str(name or "tool"))[:64]
    return ToolCall(name=safe, args=args, id=f"call_{hash_text(seed) % 2**64:016x}")


class Converter:
    """Takes one conversation's messages in order, since some formats pair calls by order alone."""

    def __init__(self) -> None:
        self.unanswered: dict[str, str] = {}
        """The tool's name, by the id of each call that has had no result since the user spoke."""
        self._made_up = 0

    def ordinary(self, message: BaseMessage, report: Report) -> list[BaseMessage]:
        """Return the messages that one stands for. None of them is blank, but a tool's result."""
        role = declared_role(message)
        if role == "tool":
            return self._result(message, report)
        if isinstance(message.content, str) and not listed_calls(message):
            return [message] if message.content.strip() else []
        made = list(self._steps(message, role, report))
        for number, step in enumerate(made):
            step.id = f"{message.id}#{number}" if message.id and number else message.id
        return made

    def _steps(self, message: BaseMessage, role: str, report: Report) -> Iterator[BaseMessage]:
        """Split a message where it holds results: a reply goes on after a hosted tool's."""
        said: list[Block] = []
        called: list[ToolCall] = []
        results: list[BaseMessage] = []
        listed = [call["id"] for call in listed_calls(message)]

        def step(is_last: bool) -> list[BaseMessage]:
            made = _with_content(message, said, report)
            if isinstance(made, AIMessage):
                made.tool_calls = [*called, *map(self._note, made.tool_calls if is_last else ())]
                made.invalid_tool_calls = made.invalid_tool_calls if is_last else []
            spoken = [made] if made.content or listed_calls(made) else []
            # A result must follow its call at once.
            return [*spoken, *results] if role == "assistant" else [*results, *spoken]

        for block in _typed(message.content):
            call, result = _call_in(block), _result_in(block)
            if role == "assistant" and results and result is None:
                yield from step(is_last=False)
                said, called, results = [], [], []
            if call and role == "assistant":
                called += [] if call["id"] in listed else [self._note(call)]
            elif result is None:
                said.append(block)
            if result is not None:
                results += self._result(result, report)
        yield from step(is_last=True)

    def _note(self, call: ToolCall) -> ToolCall:
        self._made_up += not call["id"]
        safe = tool_call(call["name"], call["args"], str(self._made_up))
        key = call["id"] or safe["id"]
        self.unanswered[str(key)] = safe["name"]
        return ToolCall(name=safe["name"], args=call["args"], id=key, type="tool_call")

    def _result(self, message: BaseMessage, report: Report) -> list[BaseMessage]:
        result = _with_content(message, list(_typed(message.content)), report)
        assert isinstance(result, ToolMessage)
        made: list[BaseMessage] = []
        if not result.tool_call_id:
            name = result.name and tool_call(result.name, {}, "")["name"]
            key = next((k for k, tool in self.unanswered.items() if tool == (name or tool)), None)
            if key is None:
                # Providers refuse a result that has no call.
                call = self._note(ToolCall(name=name or "tool", args={}, id=None))
                made.append(AIMessage("", tool_calls=[call], id=None))
            result.tool_call_id = key or str(call["id"])
        self.unanswered.pop(result.tool_call_id, None)
        return [*made, result]


def _typed(content: str | list[Any]) -> Iterator[Block]:
    for block in blocks.blocks_of(content):
        if isinstance(block, str):
            yield blocks.text_block(block)
        elif fields := {k: v for k, v in blocks.unwrapped(block).items() if v is not None}:
            yield fields if "type" in fields else _with_a_type(fields)


def _with_a_type(part: Block) -> Block:
    """Read one of Gemini's parts or Bedrock's blocks, which only a key names."""
    fields = {key.replace("_", "").lower(): value for key, value in part.items()}
    if fields.get("thought") or fields.keys() <= {"thought", "thoughtsignature"}:
        return {"type": "reasoning"}
    if fields.get("text") or fields.keys() <= {"text", "thought", "thoughtsignature"}:
        return {"type": "text", "text": fields["text"]}
    if call := fields.get("functioncall"):
        return {**call, "type": "tool_use", "id": first_of(call, "id")}
    if result := fields.get("functionresponse"):
        said = [to_json(readable(result["response"]))] if "response" in result else []
        content = [*blocks.blocks_of(said or result.get("content")), *(result.get("parts") or ())]
        named = {"tool_use_id": result.get("id") or "", "name": result.get("name")}
        return {"type": "tool_result", "content": content, **named}
    if file := first_of(fields, "inlinedata", "filedata"):
        mime = str(first_of(file, "mimeType", "mime_type") or "")
        kind = next((name for name in ("image", "audio", "video") if name in mime), "file")
        return {**file, "type": kind, "mime_type": mime}
    if code := first_of(fields, "executablecode", "codeexecutionresult"):
        return blocks.text_block(f"```\n{first_of(code, 'code', 'output', 'outcome')}\n```")
    if "json" in fields:
        return blocks.text_block(to_json(fields["json"]))
    return {"type": next(iter(part)), **part}


def _is_hosted(block: Block) -> bool:
    """Tell whether an item is both a call of a tool that OpenAI ran, and its result."""
    is_call = str(block["type"]).endswith("_call") and block["type"] not in blocks.CALLS
    return is_call and "call_id" not in block and not blocks.server_call_id(block)


def _own_id(key: object) -> str | None:
    """Clients know a provider's own calls by their ids, and would send them as such."""
    return tool_call(None, {}, str(key))["id"]


def _call_in(block: Block) -> ToolCall | None:
    is_providers = _is_hosted(block) or blocks.server_call_id(block)
    if not (is_providers or block["type"] in blocks.CALLS or str(block["type"]).endswith("_call")):
        return None
    call = calls.as_tool_call(block)
    key = _own_id(call["id"] or block) if is_providers else call["id"]
    return ToolCall(name=call["name"], args=call["args"], id=key)


def _result_in(block: Block) -> ToolMessage | None:
    if items.is_result_item(block):
        result = calls.as_tool_message(block)
        result.name = block.get("name")
        if isinstance(output := first_of(block, "content", "output"), Mapping):
            result.content = result.content if blocks.is_attachment(output) else _as_text(output)
        return result
    if _is_hosted(block):
        outcome = {key: value for key, value in block.items() if key not in _ABOUT_A_CALL}
        key = _own_id(block.get("id") or block)
        return ToolMessage(_as_text(outcome), tool_call_id=key, id=None)
    if answered := blocks.server_result_id(block):
        text = _as_text(first_of(block, "content", "output"))
        return ToolMessage(text, tool_call_id=_own_id(answered), id=None)
    return None


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else to_json(readable(value))


def _with_content(message: BaseMessage, said: list[Block], report: Report) -> BaseMessage:
    """Return a copy that says what these blocks do, in a form that every client takes."""
    role, content, attachments = declared_role(message), [], []
    for block in said:
        kind = block["type"]
        if kind in _REASONING:
            report.omit("reasoning")
        elif kind in _UNSAID or block.keys() == {"type"}:
            report.omit(BOOKKEEPING)
        elif (text := _text_in(block)) is not None:
            content += [blocks.text_block(text)] if text.strip() else []
            report.omit("citations", bool(block.get("citations") or block.get("annotations")))
        elif role == "user" and (image := _image_in(block)):
            content.append(image)
        elif kind in blocks.MEDIA:
            content.append(blocks.text_block(block_text(block)))
            attachments.append(block)
            report.omit(LABELLED)
        elif role == "tool":
            content.append(blocks.text_block(_as_text(block)))
        else:
            report.unread(f"a block of the type {quoted([kind])} was not understood")
    is_text = len(content) < 2 and all(block["type"] == "text" for block in content)
    formed: Any = "".join(block["text"] for block in content) if is_text else content
    copy = message.model_copy(update={"content": formed})
    if attachments:
        copy.response_metadata = message.response_metadata | {ATTACHMENTS: attachments}
    is_respelt = content != message.content and len(said) == len(message.content)
    if not is_respelt or hash_message(copy) == hash_message(message):
        return copy
    # It keeps the hash of the file's blocks, by which a second import or a client's list finds it.
    return respelt(copy.model_copy(update={"content": message.content}), formed)


def _text_in(block: Block) -> str | None:
    if block["type"] in blocks.MEDIA:
        return blocks.document_text(block)
    text = first_of(block, "text", "refusal", "content", "value")
    text = text.get("value") if isinstance(text, dict) else text or block.get("text")
    return text if block["type"] in _TEXT and isinstance(text, str) else None


def _image_in(block: Block) -> Block | None:
    if block["type"] == "image_url" and isinstance(block.get("image_url"), dict):
        return block
    image = media.standard_image(block) or {}
    if image.get("mime_type") in _SHOWN_IMAGES:
        image["url"] = f"data:{image['mime_type']};base64,{image['base64']}"
    return {"type": "image_url", "image_url": {"url": image["url"]}} if "url" in image else None
