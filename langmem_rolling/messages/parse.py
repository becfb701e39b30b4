"""Whatever a caller hands in, as LangChain messages."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import groupby
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages
from langchain_core.messages.tool import default_tool_parser
from langchain_core.prompt_values import PromptValue

from langmem_rolling.errors import InvalidInputError
from langmem_rolling.messages.digest import respelt
from langmem_rolling.messages.providers import items

_ROLE_NAMES = ("human", "user", "ai", "assistant", "system", "developer")
_MALFORMED = RecursionError, ValueError, TypeError, LookupError, AttributeError, NotImplementedError


def parse_messages(messages: object) -> list[BaseMessage]:
    """Read a message, a prompt value, an SDK's response, or a list of messages and items."""
    if isinstance(messages, PromptValue):
        return messages.to_messages()
    is_pair = isinstance(messages, tuple) and len(messages) == 2 and messages[0] in _ROLE_NAMES
    is_message = is_pair or isinstance(messages, str | BaseMessage | Mapping)
    if is_message or items.is_sdk_object(messages):
        messages = [messages]
    if not isinstance(messages, Iterable):
        raise InvalidInputError(
            f"messages must be a message or a list of them, not {type(messages).__name__}."
        )
    given = list(messages)
    if all(isinstance(item, BaseMessage) for item in given):
        return given
    parsed = []
    for is_reply, group in groupby(_unpacked(given), _may_be_of_a_response):
        run = list(group)
        # The Responses API gives one reply as several items: reasoning, words and calls.
        if is_reply and any(map(items.is_output_item, run)):
            with _explained(run[0]):
                parsed.append(_from_fields(items.reply_of(run)))
        else:
            parsed += map(parse_message, run)
    return parsed


def parse_message(item: Any) -> BaseMessage:
    """Read one message."""
    if isinstance(item, BaseMessage):
        return item
    with _explained(item):
        data = items.as_data(item)
        if not isinstance(data, Mapping):
            return convert_to_messages([data])[0]
        if items.is_output_item(data):
            return _from_fields(items.reply_of([data]))
        if items.is_result_item(data):
            return _from_fields(items.result_of(data))
        message = _from_fields(items.message_of(data))
        content = items.chat_content(message.content)
        return message if content is message.content else respelt(message, content)


def conversation_in(items: object) -> list[BaseMessage]:
    """Return a state's list as messages, one for each item, or none if it is no conversation."""
    if not isinstance(items, list) or is_log(items):
        return []
    try:
        return list(map(parse_message, items))
    except InvalidInputError:
        return []


def is_log(items: Iterable[object]) -> bool:
    """Tell whether a list holds only bare texts, as a log does and no conversation."""
    return all(isinstance(item, str) for item in items)


def _unpacked(given: Iterable[Any]) -> Iterator[Any]:
    """Yield each message as plain data, and each whole response as its messages or items."""
    for item in given:
        with _explained(item):
            data = items.as_data(item)
            kind = data.get("object") if isinstance(data, Mapping) and "role" not in data else None
            if kind == "response":
                yield from map(items.as_data, data.get("output") or ())
            elif kind == "chat.completion" and data.get("choices"):
                yield items.as_data(data["choices"][0]["message"])
            else:
                yield data


def _may_be_of_a_response(item: object) -> bool:
    return items.is_output_item(item) or items.is_spoken_item(item)


@contextmanager
def _explained(item: object) -> Iterator[None]:
    try:
        yield
    except _MALFORMED as error:
        cause = str(error).partition("\n")[0][:200]
        cause = f"it has no {cause}" if isinstance(error, KeyError) else cause
        raise InvalidInputError(
            f"This {type(item).__name__} is not a message ({cause}). Pass a LangChain message, "
            'a string, or a dict such as {"role": "user", "content": "Hi"}.'
        ) from error


def _from_fields(fields: dict[str, Any]) -> BaseMessage:
    try:
        return convert_to_messages([fields])[0]
    except json.JSONDecodeError:
        # Models do write tool arguments that aren't JSON, and recorded runs keep them.
        message = convert_to_messages([{**fields, "tool_calls": []}])[0]
        if isinstance(message, AIMessage):
            valid, invalid = default_tool_parser(fields["tool_calls"])
            message.tool_calls, message.invalid_tool_calls = valid, invalid
        return message
