"""Our own JSON Lines export."""

import json
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from operator import itemgetter
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from langmem_rolling.errors import InvalidInputError
from langmem_rolling.messages.codec import load_message
from langmem_rolling.messages.identity import Item
from langmem_rolling.storage.messages import ASIDE
from langmem_rolling.transfer.lossless_format import BRANCHES, LINES, NAME, VERSION, ThreadLine
from langmem_rolling.transfer.readers.conversation import Conversation, Node, Part, Report, in_parts
from langmem_rolling.transfer.readers.fields import keyword
from langmem_rolling.transfer.readers.json_stream import Value

_CHECKS: dict[str, TypeAdapter[Any]] = {kind: TypeAdapter(line) for kind, line in LINES.items()}
_AT_ONCE = {"lineage": 1_000, "reply": 100, "item": 100}
"""Facts and summaries bear on each other, so each run of those is taken whole."""


class Lines(NamedTuple):
    """A run of lines of one type. An empty one marks a header, or a thread that is left out."""

    report: Report
    kind: str
    lines: list[Any]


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
            yield from in_parts(Conversation(report.at(value.line), name, nodes, thread))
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
            item = Item.of(
                load_message(json.dumps(value.data["message"]).encode()), line.created_at
            )
            active = BRANCHES[line.branch]
            # Its parent's line may be damaged, or may have been taken out.
            parent = line.parent if line.parent in keys else latest.get(active)
            if active != ASIDE:
                keys.add(line.key)
                latest[active] = line.key
            yield Node(line.key, parent, item, active, exported=line)
