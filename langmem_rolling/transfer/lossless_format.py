"""The lines of our JSON Lines format, which its writer and its reader share.

A new field needs a default, so that earlier exports are still read.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from langmem_rolling.storage import facts, messages, references
from langmem_rolling.transfer.readers.dates import read_date

NAME = "langmem-rolling"
VERSION = 1

BRANCHES = {"current": messages.CURRENT, "abandoned": messages.ABANDONED, "aside": messages.ASIDE}
EXTRACTIONS = {"pending": 1, "done": facts.READ, "barred": facts.BARRED, "withheld": facts.WITHHELD}
ORIGINS = {
    "extracted": facts.EXTRACTED,
    "application": facts.STATED,
    "agent": facts.STATED_IN_A_TURN,
    "diary": facts.DIARY,
}
AS_STORED = (
    *("text", "valid_from", "mentioned_at", "mentions", "pinned"),
    *("importance", "lasting", "expires_at", "field"),
)
"""The fields that a fact's line and its row have in common."""

Count = Annotated[int, Field(ge=0, lt=2**31)]
Date = Annotated[datetime, BeforeValidator(read_date)]
Place = tuple[int, int]
"""A thread's number in the file, and a message's key in that thread."""


def _one_of(words: dict[str, int]) -> object:
    return Field(pattern=f"^({'|'.join(words)})$")


@dataclass(frozen=True)
class ThreadLine:
    thread_id: str
    chain: str
    opened_at: Count


@dataclass(frozen=True)
class MessageLine:
    """All of the line but its `message`, which is written as the archive stores it."""

    key: Count
    parent: Count | None
    branch: Annotated[str, _one_of(BRANCHES)]
    created_at: Date
    mentioned_at: Date
    mentions: Count
    extraction: Annotated[str, _one_of(EXTRACTIONS)]
    source_of: tuple[int, ...] = ()


@dataclass(frozen=True)
class SummaryLine:
    """Its fields are those of a stored summary, with a key as `last_message`."""

    start: Count
    stop: Count
    last_message: Count
    level: Count
    extractive: bool
    attempts: Count
    shown: bool
    created_at: Date
    tokens_before: Count | None = None
    tokens_after: Count | None = None
    text: str | None = None


@dataclass(frozen=True, kw_only=True)
class FactLine:
    key: Count
    text: str
    origin: Annotated[str, _one_of(ORIGINS)]
    current: bool
    superseded_by: tuple[int, ...] = ()
    valid_from: Date
    mentioned_at: Date
    mentions: Count
    pinned: bool = False
    metadata: dict[str, Any] | None = None
    importance: Annotated[int, Field(ge=facts.MINOR, le=facts.VITAL)] = facts.NOTABLE
    lasting: bool = False
    expires_at: Date | None = None
    field: str | None = None
    contradicts: int | None = None
    """A fact's key."""
    diary_of: int | None = None
    """A thread's number in the file."""


@dataclass(frozen=True)
class Excerpt:
    message: Place
    start: Count
    stop: Count
    checksum: Count
    score: Count
    strength: Count
    reason: Annotated[int, Field(ge=0, lt=len(references.REASONS))] = 0


@dataclass(frozen=True)
class ReplyLine:
    """What a reply was given: facts by their keys, and summaries by their checksums."""

    message: Place
    facts: list[int]
    summaries: list[int]
    recalled: list[Excerpt]
    tokens: Count
    limit: Count
    missing: Count


@dataclass(frozen=True)
class LineageLine:
    """A message or a fact that went into a fact, or that a thread was given from a message on."""

    source: Place | int
    into: Place | int
    quoted: bool = False
    """Whether that message is a tool's quote of it."""


@dataclass(frozen=True)
class ItemLine:
    namespace: tuple[str, ...]
    key: str
    index: Any
    created_at: Date
    updated_at: Date
    ttl: float | None
    expires_at: Date | None
    value: dict[str, Any]


LINES: dict[str, type] = {
    "thread": ThreadLine,
    "message": MessageLine,
    "summary": SummaryLine,
    "fact": FactLine,
    "reply": ReplyLine,
    "lineage": LineageLine,
    "item": ItemLine,
}
"""By their `type`. A `header` comes before them, and an `end` after."""
