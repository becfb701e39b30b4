"""What every reader makes of a file."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

from langchain_core.messages import BaseMessage

from langmem_rolling.errors import InvalidInputError
from langmem_rolling.messages.identity import digest_of
from langmem_rolling.storage.imports import Use
from langmem_rolling.storage.items import ItemRow, Labels
from langmem_rolling.storage.messages import CURRENT
from langmem_rolling.storage.references import References
from langmem_rolling.storage.summaries import Summary

PART_CHARACTERS = 4_000_000
"""How much of a conversation that comes one message at a time is gathered into a part."""

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError)
"""What reading data of an unexpected shape raises."""

INJECTED = "hidden and injected messages"
LABELLED = "attachments, kept as labels"

Skip: TypeAlias = Callable[[int, str], None]
"""Reports the line of something that is left out, and why."""


class Report(NamedTuple):
    """Is told what a reader leaves out of one place in a file."""

    skip: Skip
    omitted: Counter[str]
    line: int = 0
    place: str = ""

    def at(self, line: int, place: str = "") -> "Report":
        return Report(self.skip, self.omitted, line, self.place + place)

    def unread(self, reason: str) -> None:
        """Report what wasn't understood."""
        self.skip(self.line, self.place + reason)

    def omit(self, kind: str, count: int = 1) -> None:
        """Count what was understood, and is no part of the conversation."""
        if count:
            self.omitted[kind] += count


class Node(NamedTuple):
    """A message in a conversation's tree. It comes after its parent."""

    key: int
    parent: int | None
    message: BaseMessage
    digest: int
    created_at: datetime | None
    active: int
    use: Use | None = None
    source_of: tuple[int, ...] = ()
    """The keys of the facts that were taken from it."""


@dataclass(frozen=True, eq=False)
class Conversation:
    """A thread as a file names it."""

    line: int
    id: str | None
    is_chain: bool = False
    """Whether it is a sub-agent's chain in the thread before it, with its namespace as `id`."""
    opened_at: int = 0
    is_linear: bool = False
    """Whether nothing refers to a message but the next, so that no more need be kept in mind."""
    number: int | None = None
    """Its place among the file's threads, where later lines refer to it by that."""


@dataclass(frozen=True)
class ConversationPart:
    """Some of a conversation's messages. A long one is read in several parts."""

    conversation: Conversation
    nodes: Sequence[Node]
    is_last: bool = True
    summaries: Sequence[Summary] = ()
    """Each one's `last_message` is a node's key."""
    characters: int = 0
    """Its size, where the position in the file doesn't show that."""


@dataclass(frozen=True)
class Statement:
    """A fact as a file has it."""

    key: int
    text: str
    stated: int
    valid_from: datetime
    mentioned_at: datetime
    mentions: int
    is_current: bool
    superseded_by: tuple[int, ...]


Place: TypeAlias = tuple[int, int]
"""A thread's number in a file, and a message's key in that thread."""


@dataclass(frozen=True)
class Reply:
    """What a reply was given, as a file has it."""

    place: Place
    given: References
    """Its facts are keys, its summaries have only checksums, and its excerpts no message yet."""
    quoted: Sequence[Place]
    """Where the message of each of those excerpts is."""


@dataclass(frozen=True)
class StoredItems:
    """Some of the items in one namespace of the store."""

    line: int
    labels: Labels
    rows: list[ItemRow]


Piece: TypeAlias = ConversationPart | list[Statement] | Reply | StoredItems


def node(
    key: int,
    parent: int | None,
    message: BaseMessage,
    created_at: datetime | None,
    active: int = CURRENT,
) -> Node:
    return Node(key, parent, message, digest_of(message), created_at, active)


def first_of(fields: dict[str, Any], *keys: str) -> Any:
    """Return the first of these fields that isn't missing, null or empty."""
    return next((fields[key] for key in keys if fields.get(key) not in (None, "")), None)


def id_of(fields: dict[str, Any], *keys: str) -> str | None:
    """Return the first of these fields as an id, which files also write as a number."""
    found = first_of(fields, *keys)
    if isinstance(found, float) and found.is_integer():
        found = int(found)
    return str(found).strip() or None if isinstance(found, str | int) else None


def keyword(value: object) -> str:
    """Return a role or a type in its usual spelling, whatever its case, width or padding."""
    return unicodedata.normalize("NFKC", str(value or "")[:80]).strip().rstrip(".:").lower()


def quoted(names: Iterable[object]) -> str:
    """Return the first few of a file's own names, for a report."""
    return ", ".join(repr(str(name)[:40]) for name in islice(names, 6))


def reason_for(error: Exception) -> str:
    """Say what was wrong with data that raised one of `MALFORMED`."""
    if isinstance(error, InvalidInputError):
        return str(error)
    if isinstance(error, KeyError):
        return f"it lacks {str(error)[:80]}"
    return f"a field has the wrong type or value ({str(error).partition(chr(10))[0][:160]})"
