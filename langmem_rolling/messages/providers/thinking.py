"""Claude's thinking, which is valid only after exactly what it was written after."""

from collections.abc import Sequence
from typing import Any, TypeVar

from langchain_core.messages import BaseMessage

from langmem_rolling.messages.providers.blocks import THINKING, kind_of

M = TypeVar("M", bound=BaseMessage)

_PROVIDERS = ("anthropic", "bedrock", "bedrock_converse")
"""Those whose thinking stands in LangChain's standard `reasoning` block. OpenAI's isn't bound."""


def thinking_of(reply: BaseMessage) -> list[Any]:
    """Return a reply's thinking blocks."""
    beside = [reply.additional_kwargs[key] for key in _extras(reply)]
    if isinstance(reply.content, str):
        return beside
    return beside + [block for block in reply.content if _is_thinking(block, reply)]


def without_thinking(reply: M) -> M:
    """Return a reply without its thinking, or the reply itself if it has none."""
    if not thinking_of(reply):
        return reply
    content, gone = reply.content, _extras(reply)
    if isinstance(content, list):
        content = [block for block in content if not _is_thinking(block, reply)] or ""
    extras = {key: value for key, value in reply.additional_kwargs.items() if key not in gone}
    return reply.model_copy(update={"content": content, "additional_kwargs": extras})


def up_to_last_thinking(reply: BaseMessage) -> Sequence[Any]:
    """Return the part of a reply that its own thinking is bound to."""
    content = reply.content if isinstance(reply.content, list) else []
    ends = [at for at, block in enumerate(content, 1) if _is_thinking(block, reply)]
    return content[: max(ends, default=0)]


def _is_thinking(block: object, reply: BaseMessage) -> bool:
    kind = kind_of(block)
    return kind in THINKING or (
        kind == "reasoning" and reply.response_metadata.get("model_provider") in _PROVIDERS
    )


def _extras(reply: BaseMessage) -> list[str]:
    """LiteLLM and OpenRouter hold the blocks beside the content."""
    extras = reply.additional_kwargs
    if not extras:
        return []
    keys = ["thinking_blocks"] if extras.get("thinking_blocks") else []
    details = extras.get("reasoning_details")
    is_claudes = isinstance(details, list) and any(
        isinstance(detail, dict) and "anthropic" in str(detail.get("format")) for detail in details
    )
    return [*keys, "reasoning_details"] if is_claudes else keys
