"""The lines of our JSON Lines format, and how a file of them is read.

A new field needs a default, so that earlier exports are still read.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby, islice
from operator import itemgetter
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field, TypeAdapter

from langmem_rolling.errors import InvalidInputError
from langmem_rolling.messages.codec import load_message
from langmem_rolling.messages.identity import Item
from langmem_rolling.storage import facts, messages, references
from langmem_rolling.transfer.readers.conversation import Node, Part, in_parts
from langmem_rolling.transfer.readers.dates import read_date
from langmem_rolling.transfer.readers.fields import keyword
from langmem_rolling.transfer.readers.json_stream import Value
from langmem_rolling.transfer.readers.report import Report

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
_AT_ONCE = {"lineage": 1_000, "reply": 100, "item": 100}
"""Facts and summaries bear on each other, so each run of those is taken whole."""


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
_CHECKS: dict[str, TypeAdapter[Any]] = {kind: TypeAdapter(line) for kind, line in LINES.items()}


class Lines(NamedTuple):
    """A run of lines of one type. An empty one marks a header, or a thread that is left out."""

    report: Report
    kind: str
    lines: list[Any]

    @property
    def weight(self) -> int:
        return len(self.lines)


def is_header(data: object) -> bool:
    return isinstance(data, dict) and data.get("format") == NAME


def read(header: Value, values: Iterable[Value], report: Report) -> Iterator[Part | Lines]:
    """Read the lines from a header to its `end`. A bad line is left out."""
    if (version := header.data.get("version")) not in (VERSION, str(VERSION)):
        raise InvalidInputError(
            f"it is in version {str(version)[:20]} of the export format, and this "
            f"langmem-rolling reads version {VERSION}. Upgrade langmem-rolling"
        )
    yield Lines(report, "header", [])
    name = None
    for (kind, _), run in groupby(_checked(values, report), itemgetter(0)):
        if kind == "end":
            return
        if kind != "thread":
            while some := list(islice(run, _AT_ONCE.get(kind))):
                yield Lines(report.at(some[0][1].line), kind, [line for *_, line in some])
            continue
        _, value, thread = next(run)
        if isinstance(thread, ThreadLine) and (not thread.chain or thread.thread_id == name):
            name, nodes = thread.thread_id, _nodes(run, report)  # noqa: B031
            yield from in_parts(report.at(value.line), name, nodes, thread)
        else:
            report.skip(value.line, "the messages from here on don't follow their thread's line")
            yield Lines(report, "thread", [])
    raise InvalidInputError('it is cut short, with no "end" line. Export it again')


def _checked(values: Iterable[Value], report: Report) -> Iterator[tuple[Any, Value, Any]]:
    """Yield each sound line, under a key that a thread shares with its messages."""
    threads = 0
    for value in values:
        with report.at(value.line).faults():
            if (kind := keyword(value.data["type"])) not in (*_CHECKS, "end"):
                raise InvalidInputError(f"its type {kind!r:.40} is unknown")
            threads += kind == "thread"
            line = None if kind == "end" else _CHECKS[kind].validate_python(value.data)
            yield ("thread" if kind == "message" else kind, threads), value, line


def _nodes(run: Iterable[tuple[Any, Value, Any]], report: Report) -> Iterator[Node]:
    keys: set[int | None] = {None}
    latest: dict[int, int] = {}
    for _, value, line in run:
        with report.at(value.line).faults():
            if line.key in keys:
                raise InvalidInputError(f"its thread has two messages with the key {line.key}")
            message = load_message(json.dumps(value.data["message"]).encode())
            item, active = Item.of(message, line.created_at), BRANCHES[line.branch]
            # Its parent's line may be damaged, or may have been taken out.
            parent = line.parent if line.parent in keys else latest.get(active)
            if active != messages.ASIDE:
                keys.add(line.key)
                latest[active] = line.key
            yield Node(line.key, parent, item, active, exported=line)
