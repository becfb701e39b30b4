"""Tool calls and results in providers' own forms, read as LangChain's and written back."""

import json
from collections.abc import Mapping, Set
from contextlib import suppress
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage

from langmem_rolling.messages.providers import blocks
from langmem_rolling.messages.providers.blocks import Block, kind_of, unwrapped

IMAGES = "langmem_rolling_images"
"""The key in a result's `artifact` of images that a window is to show with it."""

_CUSTOM_INPUT = "__arg1"
"""The name under which LangChain holds a custom tool's one argument."""
_ARGUMENTS = ("input", "args", "arguments", "action", "actions", "operation")
_ANSWERED = ("tool_use_id", "call_id", "approval_request_id", "id")


def call_id(block: object) -> str | None:
    fields = unwrapped(block)
    key = fields.get("call_id", fields.get("id"))
    return key if isinstance(key, str) else None


def answered_id(block: object) -> str | None:
    fields = unwrapped(block)
    return next((str(fields[key]) for key in _ANSWERED if key in fields), None)


def call_blocks(content: object) -> dict[str | None, Mapping[str, Any]]:
    """Return, by id, the blocks in which a reply calls the application's tools."""
    if not (calls := _of_kinds(content, blocks.CALLS)):
        return {}
    # What the same reply answers, the provider has run itself.
    answered = set(map(answered_id, result_blocks(content)))
    return {key: block for block in calls if (key := call_id(block)) and key not in answered}


def as_tool_call(block: Mapping[str, Any]) -> dict[str, Any]:
    """Return a call's block as an entry of `AIMessage.tool_calls`."""
    kind = kind_of(block)
    field = next((key for key in _ARGUMENTS if block.get(key) is not None), None)
    arguments = block[field] if field else {}
    if kind == "custom_tool_call":
        arguments = {_CUSTOM_INPUT: arguments}
    elif isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments or "{}", strict=False)
    return {
        "name": str(block.get("name") or kind.removesuffix("_call")),
        "args": arguments if isinstance(arguments, dict) else {field: arguments},
        "id": call_id(block),
        "type": "tool_call",
    }


def as_call_block(kind: str, call: Mapping[str, Any]) -> Block | None:
    """Return a call, perhaps a shortened one, as a block of a kind that can hold it."""
    name, arguments = call["name"], call["args"]
    if kind == "tool_use" and isinstance(arguments, dict):
        return {"type": kind, "id": call["id"], "name": name, "input": arguments}
    if kind == "custom_tool_call" and isinstance(arguments, dict):
        text = "\n".join(map(str, arguments.values()))
        return {"type": kind, "call_id": call["id"], "name": name, "input": text}
    return None


def result_blocks(content: object) -> list[Mapping[str, Any]]:
    """Return the tools' results that a user's message holds."""
    return _of_kinds(content, blocks.RESULTS)


def _of_kinds(content: object, kinds: Set[str]) -> list[Mapping[str, Any]]:
    listed = content if isinstance(content, list) else ()
    return [unwrapped(block) for block in listed if kind_of(block) in kinds]


def without_results(content: str | list[Any]) -> str | list[Any]:
    """Return what a user's message says beside the tools' results that it holds."""
    if isinstance(content, str):
        return content
    return [block for block in content if kind_of(block) not in blocks.RESULTS]


def holds_only_results(content: object) -> bool:
    """Tell whether a message in the user's role has no word of the user's."""
    if not isinstance(content, list) or not result_blocks(content):
        return False
    return all(kind_of(block) == "cachePoint" for block in without_results(content))


def as_tool_message(result: Mapping[str, Any]) -> ToolMessage:
    return ToolMessage(
        blocks.result_content(result),
        tool_call_id=answered_id(result) or "",
        status="error" if result.get("is_error") else "success",
        id=None,
    )


def as_tool_result(message: ToolMessage) -> Block:
    """Return a result as Anthropic's block."""
    block = {"type": "tool_result", "tool_use_id": message.tool_call_id, "content": message.content}
    return block | ({"is_error": True} if message.status == "error" else {})


def is_computer_output(message: BaseMessage) -> bool:
    """Tell whether a result is marked as the screenshot that a `computer_call` takes."""
    return message.additional_kwargs.get("type") == "computer_call_output"


def content_of(message: BaseMessage) -> str | list[Any]:
    """Return a message's content, with a screenshot that is given by its bare URL as an image."""
    content = message.content
    if message.additional_kwargs and isinstance(content, str) and is_computer_output(message):
        is_url = content.startswith(("data:", "http"))
        return [{"type": "input_image", "image_url": content}] if is_url else content
    return content


def takes_images_in_results(reply: BaseMessage) -> bool:
    """Tell whether the API that made these calls does. OpenAI's Chat Completions doesn't."""
    metadata = reply.response_metadata
    is_completion = "token_usage" in metadata or "tool_calls" in str(metadata.get("finish_reason"))
    return not (is_completion and metadata.get("model_provider") == "openai")
