"""Whatever a caller hands in, as LangChain messages."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages
from langchain_core.messages.tool import default_tool_parser
from langchain_core.prompt_values import PromptValue

from langmem_rolling.errors import InvalidInputError

_ROLE_NAMES = ("human", "user", "ai", "assistant", "system", "developer")


def parse_messages(messages: object) -> list[BaseMessage]:
    """Read one message, a prompt value, or a list of what `convert_to_messages` takes."""
    if isinstance(messages, PromptValue):
        return messages.to_messages()
    is_pair = isinstance(messages, tuple) and len(messages) == 2 and messages[0] in _ROLE_NAMES
    if is_pair or isinstance(messages, str | BaseMessage | Mapping):
        return [parse_message(messages)]
    if not isinstance(messages, Iterable):
        raise InvalidInputError(
            f"messages must be a message or a list of them, not {type(messages).__name__}."
        )
    return [item if isinstance(item, BaseMessage) else parse_message(item) for item in messages]


def parse_message(item: Any) -> BaseMessage:
    """Read one message."""
    try:
        if isinstance(item, Mapping):
            return _from_mapping({"content": "", **item} if "role" in item else dict(item))
        return convert_to_messages([item])[0]
    except (ValueError, TypeError, KeyError, AttributeError, NotImplementedError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise InvalidInputError(
            f"This {type(item).__name__} is not a message ({cause}). Pass a LangChain message, "
            'a string, or a dict such as {"role": "user", "content": "Hi"}.'
        ) from error


def _from_mapping(fields: dict[str, Any]) -> BaseMessage:
    try:
        return convert_to_messages([fields])[0]
    except json.JSONDecodeError:
        # Models do write tool arguments that aren't JSON, and recorded runs keep them.
        message = convert_to_messages([{**fields, "tool_calls": []}])[0]
        if isinstance(message, AIMessage):
            valid, invalid = default_tool_parser(fields["tool_calls"])
            message.tool_calls, message.invalid_tool_calls = valid, invalid
        return message
