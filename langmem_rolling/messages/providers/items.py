"""The OpenAI and Anthropic SDKs' objects, and Responses items, as the fields of chat messages."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from langmem_rolling.messages.providers import blocks
from langmem_rolling.messages.providers.blocks import Block
from langmem_rolling.messages.providers.calls import as_tool_call

_PARTS = ("input_text", "output_text", "input_image")
_OTHER_OUTPUT = ("reasoning", "compaction", "program", "mcp_list_tools", *blocks.SPECIAL_CALLS)
_SYSTEM = ("system", "developer")
_ABOUT_A_REPLY = ("model", "stop_reason", "stop_sequence", "usage")


def is_sdk_object(value: object) -> bool:
    return isinstance(value, BaseModel) and any(
        kind.__module__.startswith(("openai.", "anthropic.")) for kind in type(value).__mro__
    )


def as_data(value: Any) -> Any:
    """Return a message with plain data in the place of the SDK objects that it is or holds."""
    if is_sdk_object(value):
        # An SDK marks the fields that it adds for its user, and that its API would refuse.
        own = {"parsed", "parsed_arguments", *(getattr(value, "__api_exclude__", None) or ())}
        names = {name: field.alias or name for name, field in type(value).model_fields.items()}
        fields = {names.get(k, k): v for k, v in value if v is not None and k not in own}
        return {name: _listed(item) for name, item in fields.items()}
    if isinstance(value, Mapping):
        held = ("content", "tool_calls")
        return {key: _listed(item) if key in held else item for key, item in value.items()}
    return value


def _listed(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(as_data, value))
    return as_data(value) if is_sdk_object(value) else value


def is_output_item(data: object) -> bool:
    """Tell whether this is an item of a model's, other than a message: a call, or reasoning."""
    kind = _item_type(data)
    if not isinstance(data, Mapping) or is_result_item(data) or kind == "item_reference":
        return False
    # OpenAI keeps adding kinds. Each has an id, and a name unlike any of LangChain's roles.
    is_hosted = "id" in data and "_" in kind
    return is_hosted or kind.endswith(("_call", "_output")) or kind in _OTHER_OUTPUT


def is_result_item(data: object) -> bool:
    """Tell whether this is the application's answer to a call. A hosted tool's is the model's."""
    return _item_type(data) == "function_call_output" or _item_type(data) in blocks.RESULTS


def is_spoken_item(data: object) -> bool:
    """Tell whether this is the item in which a model speaks."""
    fields = data if isinstance(data, Mapping) else {}
    return fields.get("type") == "message" and fields.get("role") == "assistant"


def _item_type(data: object) -> str:
    if not isinstance(data, Mapping):
        return ""
    is_message = "role" in data and data.get("type") != "additional_tools"
    return "" if is_message or data.get("role") in _SYSTEM else str(data.get("type"))


def reply_of(items: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the items of one response as one reply, as LangChain's OpenAI client holds them."""
    content: list[Any] = []
    for item in items:
        if is_spoken_item(item):
            own = {key: item[key] for key in ("id", "phase") if item.get(key)}
            content += [part | own for part in blocks.blocks_of(chat_content(item["content"]))]
        else:
            content.append({key: value for key, value in item.items() if value is not None})
    if all(item["type"] != "reasoning" for item in items):
        content = blocks.unpaired(content)
    called = [item for item in items if item["type"] in ("function_call", "custom_tool_call")]
    return {
        "role": "assistant",
        "content": content,
        "tool_calls": [as_tool_call(item) | {"id": item["call_id"]} for item in called],
        "id": items[0].get("id"),
        "response_metadata": {"model_provider": "openai"},
    }


def result_of(item: Mapping[str, Any]) -> dict[str, Any]:
    """Return a result's item as the message that LangChain's OpenAI client turns back into it."""
    kind = item["type"]
    if kind not in ("function_call_output", "custom_tool_call_output", "computer_call_output"):
        return {"role": "user", "content": [dict(item)]}
    output = item["output"]
    fields = {"role": "tool", "tool_call_id": item["call_id"], "id": item.get("id")}
    if kind == "function_call_output":
        content = chat_content(output) if isinstance(output, str | list) else json.dumps(output)
        return fields | {"content": content}
    if kind == "custom_tool_call_output":
        return fields | {"content": [{"type": kind, "output": output}]}
    checks = {key: item[key] for key in item.keys() & {"acknowledged_safety_checks"}}
    screenshot = [{**output, "type": "input_image"}]
    return fields | {"content": screenshot, "additional_kwargs": {"type": kind, **checks}}


def message_of(data: Mapping[str, Any]) -> dict[str, Any]:
    """Return a chat message's fields as LangChain reads them."""
    if data.get("type") == "additional_tools":
        return {"role": data["role"], "content": [dict(data)]}
    fields = {"content": "", **data} if "role" in data else dict(data)
    if fields.get("type") == "message" and "stop_reason" in fields:
        about = {key: fields.pop(key) for key in _ABOUT_A_REPLY if key in fields}
        fields["response_metadata"] = about | {"model_provider": "anthropic"}
    if isinstance(calls := fields.get("tool_calls"), list):
        fields["tool_calls"] = [
            as_tool_call({**call["custom"], "type": "custom_tool_call", "id": call["id"]})
            if isinstance(call, Mapping) and "custom" in call
            else call
            for call in calls
        ]
    return fields


def chat_content(content: Any) -> Any:
    """Return content with the Responses API's parts as blocks that every client takes."""
    if not isinstance(content, list) or not any(blocks.kind_of(b) in _PARTS for b in content):
        return content
    return [_chat_part(part) if blocks.kind_of(part) in _PARTS else part for part in content]


def _chat_part(part: Block) -> Block:
    if part["type"] != "input_image":
        cited = {"annotations": part["annotations"]} if part.get("annotations") else {}
        return blocks.text_block(str(part.get("text") or "")) | cited
    if not part.get("image_url"):
        return part
    detail = {"detail": part["detail"]} if part.get("detail") else {}
    return {"type": "image_url", "image_url": {"url": part["image_url"], **detail}}
