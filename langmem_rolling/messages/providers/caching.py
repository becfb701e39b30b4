"""Marks for the prompt caches that write only where they are told: Claude's, GPT-5.6's and later.

A request is marked where it ends, for the next to read, and where those before it ended, to read
what they wrote. Recall follows the last mark, since the next turn won't have it.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal

from langchain_core.messages import BaseMessage, ToolMessage

from langmem_rolling.messages.providers import blocks, calls, limits

Style = Literal["prompt_cache_breakpoint", "cache_control", "cachePoint"]
"""The key of a mark for OpenAI, for Anthropic and for Bedrock's Converse API."""

MOST_MARKS = 4

_ENDS_WITH_RECALL = "langmem_rolling_ends_with_recall"
_OPENAI_OPTION, _CLAUDE_OPTION = "prompt_cache_options", "cache_control"
_STYLES: dict[Style, str] = {
    "prompt_cache_breakpoint": r"(azure-)?openai-chat (ft:|openai/)?gpt-(5\.([6-9]|\d\d)|[6-9])",
    "cache_control": r"anthropic-\S* .*claude",
    "cachePoint": r"amazon_bedrock_converse_chat .*(claude-(?!v2|instant|3-(?!7|5-haiku))"
    r"|amazon\.nova)",
}
"""The models that take each, by their client's type and their name."""


class _Ours(dict[str, Any]):
    """A mark or an option that we set. Its class tells it from the caller's, even in a copy."""


def style_of(model: object) -> Style | None:
    """Return the kind of mark that a model takes, if it and all its fallbacks take the same."""
    styles = {_style(reader) for reader in limits.readers_of(model)}
    return styles.pop() if len(styles) == 1 else None


def _style(model: object) -> Style | None:
    named = f"{getattr(model, '_llm_type', '')} {limits.name_of(model)}"
    return next((style for style, models in _STYLES.items() if re.match(models, named)), None)


def followed_by(request: BaseMessage, recall: str) -> BaseMessage:
    """Return a request with recall in a last block of its own, which `with_marks` leaves out."""
    content = [*blocks.blocks_of(request.content), blocks.text_block(f"\n\n{recall}")]
    extras = {**request.additional_kwargs, _ENDS_WITH_RECALL: True}
    return request.model_copy(update={"content": content, "additional_kwargs": extras})


def with_marks(
    messages: Sequence[BaseMessage],
    tools: Sequence[Any],
    options: Mapping[str, Any],
    model: object,
    *,
    writes_end: bool = True,
) -> tuple[list[BaseMessage], dict[str, Any]]:
    """Return a call's messages and options, marked for a model. Our earlier marks are taken out.

    Without `writes_end`, what is new isn't written, as when no later call will repeat it.
    """
    given = {key: value for key, value in options.items() if not isinstance(value, _Ours)}
    if (style := style_of(model)) is None:
        return without_our_marks(messages), given
    earlier = [mark for m in messages if type(m.content) is list for mark in _marks(m.content)]
    messages = without_our_marks(messages) if earlier else list(messages)
    if style == "cachePoint":
        messages[1:] = [_apart(message, last) for last, message in pairwise(messages)]
    own = limits.own_options(model)
    is_openai = style == "prompt_cache_breakpoint"
    name = _OPENAI_OPTION if is_openai else _CLAUDE_OPTION
    option = (own | given).get(name) or {}
    mark = _Ours(mode="explicit") if is_openai else _mark_like(style, [*earlier, option])
    is_nova = "amazon.nova" in limits.name_of(limits.readers_of(model)[0])

    def marked(message: BaseMessage) -> BaseMessage | None:
        return None if is_nova and message.type == "tool" else _marked(message, style, mark)

    # A provider's own mark at the very end would pay to write recall. Ours takes its place.
    may_replace = limits.takes_options(model) and option.get("mode") != "implicit"
    replaces = may_replace and bool(messages and marked(messages[-1]))
    is_automatic = option.get("mode") != "explicit" if is_openai else bool(option)
    free = MOST_MARKS - (is_automatic and not replaces) - count_marks(tools)
    messages = with_newest_marks(messages, free - 1)
    free -= count_marks(messages)
    for at in list(_places(messages))[not writes_end :]:
        if free > 0 and not count_marks([messages[at]]) and (message := marked(messages[at])):
            messages[at], free = message, free - 1
    if replaces and is_automatic and (not writes_end or count_marks(messages[-1:])):
        given.pop(name, None)
        if is_openai or name in own:
            given[name] = _Ours(option, mode="explicit") if is_openai else None
    return messages, given


def without_our_marks(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    return [_without(m, _is_ours) if type(m.content) is list else m for m in messages]


def with_newest_marks(messages: Sequence[BaseMessage], most: int) -> list[BaseMessage]:
    """Return messages whose older marks are gone, so that with the system's they have `most`.

    A caller who marks each new message would otherwise pass the limit by the fifth.
    """
    result = list(messages)
    excess = count_marks(messages) - most

    def is_excess(mark: object) -> bool:
        nonlocal excess
        excess -= 1
        return excess >= 0

    for at, message in enumerate(messages if excess > 0 else ()):
        if message.type != "system" and type(message.content) is list:
            result[at] = _without(message, is_excess)
    return result


def count_marks(holders: Sequence[Any]) -> int:
    """Count the marks on messages or on tools."""
    fields = (x if type(x) is dict else getattr(x, "__dict__", {}) for x in holders)
    return sum(len(list(_marks(part))) for part in fields if type(part.get("content")) is not str)


def _marks(content: object) -> Iterator[Any]:
    for block in content if isinstance(content, list) else [content]:
        if isinstance(block, dict):
            yield from _marks(block.get("content"))
            yield from _marks(block.get("extras"))
            yield from (block[key] for key in _STYLES if block.get(key))


def _is_ours(mark: object) -> bool:
    return isinstance(mark, _Ours)


def _mark_like(style: Style, others: Sequence[Mapping[str, Any]]) -> _Ours:
    """A mark lives as long as the caller's last one, since a longer life can't follow a shorter."""
    last: Mapping[str, Any] = next(filter(None, reversed(others)), {})
    life = {"ttl": last["ttl"]} if last.get("ttl", "5m") != "5m" else {}
    return _Ours(type="ephemeral" if style == "cache_control" else "default", **life)


def _apart(message: BaseMessage, last: BaseMessage) -> BaseMessage:
    """Bedrock's client joins two texts of one role unless one is marked, and marks move on."""
    if message.type != last.type or message.type == "tool" or not isinstance(message.content, str):
        return message
    return message.model_copy(update={"content": blocks.blocks_of(message.content)})


def _places(messages: Sequence[BaseMessage]) -> Iterator[int]:
    """Yield the indexes of the messages to mark, the most useful first."""

    def last(kinds: tuple[str, ...], stop: int) -> int:
        return next((at for at in reversed(range(stop)) if messages[at].type in kinds), -1)

    reply = last(("ai",), len(messages))
    # The last call's end is gone if its turn had recall. That turn's own words then still match.
    ends = [last(("human", "tool"), len(messages)), last(("human", "tool"), reply)]
    prompt = 0 if messages and messages[0].type == "system" else -1
    return (at for at in (*ends, last(("human",), reply), prompt) if at >= 0)


def _marked(message: BaseMessage, style: Style, mark: _Ours) -> BaseMessage | None:
    """Return a message with a mark after its last lasting text, or None if it has no such text."""
    content = [
        blocks.text_block(block) if isinstance(block, str) else block
        for block in blocks.blocks_of(calls.content_of(message))
    ]
    lasting = content[: -1 if _ENDS_WITH_RECALL in message.additional_kwargs else None]
    texts = [at for at, block in enumerate(lasting) if str(block.get("text") or "").strip()]
    is_claudes_result = style == "cache_control" and isinstance(message, ToolMessage)
    if is_claudes_result and content:
        # The client moves the mark to the result as a whole, whatever its last block is.
        texts = [len(content) - 1]
    if not texts:
        return None
    if style == "cachePoint":
        content.insert(texts[-1] + 1, {style: mark})
    elif is_claudes_result and isinstance(message, ToolMessage) and type(message.content) is str:
        # As a block, its text would have another form than in later requests.
        content = [{"is_error": False, **calls.as_tool_result(message), style: mark}]
    else:
        content[texts[-1]] = {**content[texts[-1]], style: mark}
    return message.model_copy(update={"content": content})


def _without(message: BaseMessage, is_unwanted: Callable[[object], bool]) -> BaseMessage:
    def stripped(value: Any) -> Any:
        if isinstance(value, list):
            return [block for block in map(stripped, value) if block != {}]
        if not isinstance(value, dict):
            return value
        return {
            key: stripped(item) if key in ("content", "extras") else item
            for key, item in value.items()
            if not (key in _STYLES and item and is_unwanted(item))
        }

    if not count_marks([message]) or (content := stripped(message.content)) == message.content:
        return message
    first = content[0] if content else None
    if message.type == "tool" and blocks.kind_of(first) == "tool_result":
        content = blocks.result_content(content[0])
    elif len(content) == 1 and isinstance(first, dict) and first.keys() == {"type", "text"}:
        content = first["text"]
    return blocks.in_its_version(message.model_copy(update={"content": content}))
