"""Our own JSON Lines export."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import count
from typing import Any

from langgraph.store.base import PutOp

from langmem_rolling.errors import InvalidInputError
from langmem_rolling.integrations.store import checks
from langmem_rolling.messages.codec import load_message
from langmem_rolling.storage.columns import pack_time
from langmem_rolling.storage.imports import Use
from langmem_rolling.storage.items import ItemRow, Labels
from langmem_rolling.storage.messages import ASIDE
from langmem_rolling.storage.references import ExcerptReference, References, SummaryReference
from langmem_rolling.storage.summaries import Summary
from langmem_rolling.transfer.lossless_format import BRANCHES, EXTRACTIONS, NAME, ORIGINS, VERSION
from langmem_rolling.transfer.readers.conversation import (
    MALFORMED,
    PART_CHARACTERS,
    Conversation,
    ConversationPart,
    Node,
    Piece,
    Place,
    Reply,
    Skip,
    Statement,
    StoredItems,
    keyword,
    node,
    reason_for,
)
from langmem_rolling.transfer.readers.dates import read_date
from langmem_rolling.transfer.readers.json_stream import Value

_LARGEST_COUNT = 2**31 - 1


def is_header(data: object) -> bool:
    return isinstance(data, dict) and data.get("format") == NAME


def read(name: str, header: Value, values: Iterable[Value], skip: Skip) -> Iterator[Piece]:
    """Read the lines from a header to its `end`. A bad line is left out."""
    if (version := header.data.get("version")) not in (VERSION, str(VERSION)):
        raise InvalidInputError(
            f"{name} is in version {str(version)[:20]} of the export format, and this "
            f"langmem-rolling reads version {VERSION}. Upgrade langmem-rolling."
        )
    reader = _Reader()
    for value in values:
        try:
            if (kind := keyword(value.data["type"])) == "end":
                break
            yield from reader.take(kind, value)
        except MALFORMED as error:
            skip(value.line, reason_for(error))
    else:
        yield from reader.finish()
        raise InvalidInputError(f'{name} is cut short: it has no "end" line. Export it again.')
    yield from reader.finish()


class _Reader:
    """Gathers lines into the thread that they follow."""

    def __init__(self) -> None:
        self._thread: Conversation | None = None
        self._open: Conversation | None = None
        self._nodes: list[Node] = []
        self._summaries: list[Summary] = []
        self._facts: list[Statement] = []
        self._items: StoredItems | None = None
        self._size = 0
        self._numbers = count()
        self._keys: set[int] = set()
        self._latest: dict[int, int] = {}

    def take(self, kind: str, value: Value) -> Iterator[Piece]:
        fields = value.data
        if kind == "fact":
            self._facts.append(_statement(fields))
        elif kind == "reply":
            yield from self.finish()
            yield _reply(fields)
        elif kind == "item":
            labels, row = _item(fields)
            if not self._items or self._items.labels != labels or self._size > PART_CHARACTERS:
                yield from self.finish()
            self._items = self._items or StoredItems(value.line, labels, [])
            self._items.rows.append(row)
            self._size += value.size
        elif kind == "thread":
            yield from self._close()
            self._begin(fields, value.line)
        elif kind not in ("message", "summary"):
            raise InvalidInputError(f"its type {kind!r} is unknown")
        elif self._open is None:
            raise InvalidInputError("it follows no thread's line")
        elif kind == "summary":
            self._summaries.append(_summary(fields))
        else:
            self._nodes.append(self._node(fields))
            self._size += value.size
            if self._size > PART_CHARACTERS:
                yield ConversationPart(self._open, self._nodes, is_last=False)
                self._nodes, self._size = [], 0

    def finish(self) -> Iterator[Piece]:
        yield from self._close()
        if self._facts:
            yield self._facts
            self._facts = []
        if self._items:
            yield self._items
            self._items = None

    def _begin(self, fields: dict[str, Any], line: int) -> None:
        number = next(self._numbers)
        name, opened_at = _text(fields, "thread_id"), _count(fields, "opened_at")
        if not fields.get("chain"):
            self._thread = self._open = Conversation(line, name, False, opened_at, number=number)
        elif self._thread and self._thread.id == name:
            self._open = Conversation(line, _text(fields, "chain"), True, opened_at, number=number)
        else:
            raise InvalidInputError("this sub-agent's chain doesn't follow its thread")

    def _close(self) -> Iterator[ConversationPart]:
        if self._open:
            yield ConversationPart(self._open, self._nodes, summaries=self._summaries)
        self._open, self._nodes, self._summaries, self._size = None, [], [], 0
        self._keys, self._latest = set(), {}

    def _node(self, fields: dict[str, Any]) -> Node:
        key, active = _count(fields, "key"), _code(fields, "branch", BRANCHES)
        if key in self._keys:
            raise InvalidInputError(f"its thread has two messages with the key {key}. Remove one")
        parent = None if fields.get("parent") is None else _count(fields, "parent")
        if parent is not None and parent not in self._keys:
            # Its parent's line is damaged, or was taken out.
            parent = self._latest.get(active)
        created_at = _date(fields, "created_at")
        unread = _code(fields, "extraction", EXTRACTIONS)
        message = load_message(json.dumps(fields["message"]).encode())
        made = node(key, parent, message, created_at, active)._replace(
            use=Use(_count(fields, "mentions"), _date(fields, "mentioned_at"), unread),
            source_of=tuple(map(int, fields.get("source_of") or ())),
        )
        if active != ASIDE:
            self._keys.add(key)
            self._latest[active] = key
        return made


def _summary(fields: dict[str, Any]) -> Summary:
    before, after = (
        None if fields.get(name) is None else _count(fields, name)
        for name in ("tokens_before", "tokens_after")
    )
    return Summary(
        start=_count(fields, "start"),
        stop=_count(fields, "stop"),
        last_message=_count(fields, "last_message"),
        level=_count(fields, "level"),
        extractive=_flag(fields, "extractive"),
        created_at=_date(fields, "created_at"),
        text=None if fields.get("text") is None else _text(fields, "text"),
        attempts=_count(fields, "attempts"),
        shown=_flag(fields, "shown"),
        tokens_before=before,
        tokens_after=after,
    )


def _statement(fields: dict[str, Any]) -> Statement:
    return Statement(
        key=_count(fields, "key"),
        text=_text(fields, "text"),
        stated=_code(fields, "origin", ORIGINS),
        valid_from=_date(fields, "valid_from"),
        mentioned_at=_date(fields, "mentioned_at"),
        mentions=_count(fields, "mentions"),
        is_current=_flag(fields, "current"),
        superseded_by=tuple(map(int, fields.get("superseded_by") or ())),
    )


def _item(fields: dict[str, Any]) -> tuple[Labels, ItemRow]:
    put = PutOp(*(fields[name] for name in PutOp._fields))
    checks.check(put)
    if (row := checks.row_of(put, pack_time(_date(fields, "updated_at")))) is None:
        raise InvalidInputError('its "value" is empty')
    expires_at = None if row.ttl is None else pack_time(_date(fields, "expires_at"))
    created_at = pack_time(_date(fields, "created_at"))
    return tuple(put.namespace), row._replace(created_at=created_at, expires_at=expires_at)


def _reply(fields: dict[str, Any]) -> Reply:
    excerpts = fields["recalled"]
    given = References(
        _count(fields, "tokens"),
        _count(fields, "limit"),
        [int(key) for key in fields["facts"]],
        [SummaryReference(0, int(checksum)) for checksum in fields["summaries"]],
        [
            ExcerptReference(0, *(_count(excerpt, name) for name in ExcerptReference._fields[1:]))
            for excerpt in excerpts
        ],
        _count(fields, "missing"),
    )
    return Reply(_place(fields), given, list(map(_place, excerpts)))


def _place(fields: dict[str, Any]) -> Place:
    thread, key = map(int, fields["message"])
    return thread, key


def _text(fields: dict[str, Any], name: str) -> str:
    if not isinstance(text := fields[name], str):
        raise InvalidInputError(f'its "{name}" must be a string')
    return text


def _count(fields: dict[str, Any], name: str) -> int:
    if not 0 <= (number := int(fields[name])) <= _LARGEST_COUNT:
        raise InvalidInputError(f'its "{name}" must be from 0 to {_LARGEST_COUNT}')
    return number


def _flag(fields: dict[str, Any], name: str) -> bool:
    return bool(_code(fields, name, {0: "false", 1: "true"}))


def _code(fields: dict[str, Any], name: str, words: dict[int, str]) -> int:
    word = str(fields[name]).strip().lower()
    for code, known in words.items():
        if word == known:
            return code
    raise InvalidInputError(f'its "{name}" must be one of {", ".join(words.values())}')


def _date(fields: dict[str, Any], name: str) -> datetime:
    if (moment := read_date(fields[name])) is None:
        raise InvalidInputError(f'its "{name}" is empty')
    return moment
