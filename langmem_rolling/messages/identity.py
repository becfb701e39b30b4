"""How a message is recognised when it is handed in again: by our marks, and by short hashes.

The marks are in `additional_kwargs`, which providers aren't sent.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from langchain_core.messages import BaseMessage, MessageLikeRepresentation

from langmem_rolling.messages.digest import hash_message
from langmem_rolling.messages.digest import hash_text as hash_text
from langmem_rolling.messages.parse import parse_message
from langmem_rolling.messages.text import is_bare, role_of, tool_calls_of

M = TypeVar("M", bound=BaseMessage)

_PINNED = "langmem_rolling_pinned"
OURS = "langmem_rolling_ours"
_STANDS_FOR = "langmem_rolling_stands_for"

_REMEMBERED = 20_000
# It holds no text, so an erasure leaves nothing in it.
_of_bare_messages: dict[int | None, tuple[Any, ...]] = {}

TITLE = "conversation_title"
"""The key in `response_metadata` under which a first message keeps its conversation's title."""

MEMORY_OPENING = "<memory>\nNotes from earlier conversation. "
"""How the message that holds facts and summaries begins."""


def pin(message: MessageLikeRepresentation) -> BaseMessage:
    """Return a copy of the message that is never compressed."""
    return _marked(parse_message(message), _PINNED, True)


def is_pinned(message: BaseMessage) -> bool:
    return bool(message.additional_kwargs.get(_PINNED))


def as_ours(message: M) -> M:
    """Mark a message that we wrote, so that it is never archived as if someone had said it."""
    return _marked(message, OURS, True)


def is_ours(message: BaseMessage) -> bool:
    if OURS in message.additional_kwargs:
        return True
    # A round trip through a provider's format drops marks. Users can't write system messages.
    content = message.content
    if not (isinstance(content, str) and content.startswith(MEMORY_OPENING)):
        return False
    return message.type == "system" or is_sealed(content)


def sealed(text: str) -> str:
    """Return a text of ours with a checksum, by which it is known in the user's role, unmarked."""
    return f"{text}\n#{hash_text(text) % 16**6:06x}"


def is_sealed(text: str) -> bool:
    """Tell whether a text is `sealed`, or is what an erasure has left of such a text."""
    return text in (sealed(text.rpartition("\n")[0]), f"{MEMORY_OPENING}</memory>")


def standing_for(altered: M, digest: int) -> M:
    """Mark a window's altered copy, so that handing it back isn't taken for a revision."""
    return _marked(unmarked(altered), _STANDS_FOR, str(digest))


def is_from_a_window(message: BaseMessage) -> bool:
    """Tell whether this is our own altered copy, which the archive has better."""
    return _STANDS_FOR in message.additional_kwargs


def unmarked(message: M) -> M:
    """Return a message without the marks of an altered copy."""
    if _STANDS_FOR not in message.additional_kwargs:
        return message
    kept = {k: v for k, v in message.additional_kwargs.items() if k != _STANDS_FOR}
    return message.model_copy(update={"additional_kwargs": kept})


def _marked(message: M, key: str, value: Any) -> M:
    marks = {**message.additional_kwargs, key: value}
    return message.model_copy(update={"additional_kwargs": marks})


def id_hash(message: BaseMessage) -> int | None:
    return hash_text(message.id) if message.id else None


def digest_of(message: BaseMessage) -> int:
    """Return the hash of what a message says, or of the original that it stands for."""
    original = message.additional_kwargs.get(_STANDS_FOR)
    return hash_message(message) if original is None else int(original)


class Item(NamedTuple):
    """A message that was handed in, with its hashes."""

    message: BaseMessage
    id_hash: int | None
    digest: int
    role: str
    created_at: datetime | None = None
    """When it was said, if not now."""

    @classmethod
    def of(cls, message: BaseMessage, created_at: datetime | None = None) -> "Item":
        return cls(message, id_hash(message), digest_of(message), role_of(message), created_at)


def items_said(messages: Iterable[BaseMessage]) -> list[Item]:
    """Return the conversation's part of a list, which may be a whole history at every call."""
    items = []
    for message in messages:
        fields, key = message.__dict__, None
        if type(fields["content"]) is str and is_bare(message):
            # Python hashes a string only once.
            key = hash((fields["type"], fields["id"], fields["content"]))
        if hashes := _of_bare_messages.get(key):
            items.append(tuple.__new__(Item, (message, *hashes)))
        elif is_said(message):
            items.append(Item.of(message))
            if len(_of_bare_messages) >= _REMEMBERED:
                _of_bare_messages.clear()
            if key is not None:
                _of_bare_messages[key] = items[-1][1:]
    return items


def is_said(message: BaseMessage) -> bool:
    """Tell a part of the conversation from our own messages, and from orders to remove one."""
    return message.type != "remove" and not is_ours(message)


def is_answer(message: BaseMessage) -> bool:
    """Tell whether a message ends a turn: it is the assistant's, and calls no tool."""
    return role_of(message) == "assistant" and not tool_calls_of(message)


def key_of(message: BaseMessage) -> object:
    """Return what tells a message from the others of its run: its id, or else the object itself."""
    return message.id or id(message)
