"""Exports a thread, or all of a user's memory, as a document for people or as JSON Lines."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from langmem_rolling._internal.core import Core
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.identity.callers import optional_id
from langmem_rolling.storage import imports, messages, summaries
from langmem_rolling.storage.columns import unpack_time
from langmem_rolling.storage.facts import FactRow
from langmem_rolling.storage.threads import Thread
from langmem_rolling.transfer.lossless.writing import Writer
from langmem_rolling.transfer.pages import render
from langmem_rolling.transfer.pages.model import (
    Block,
    Document,
    Heading,
    LabelledText,
    stamp,
    transcript,
)
from langmem_rolling.transfer.paths import check_path, replacing, spooling
from langmem_rolling.transfer.snapshot import MESSAGES_AT_ONCE, Snapshot


def export(
    core: Core,
    file: object,
    user_id: str | None,
    thread_id: str | None,
    progress: Callable[[int, int], None] | None = None,
    format: object = None,
    *,
    whole: bool = False,
) -> Any:
    """Write one snapshot of the memory, in the format given or else in that of the path's suffix.

    System messages are the application's, and are left out unless the copy is to be `whole`.
    `progress` is told how many messages of current branches are written, and how many there are.
    """
    target: Any = file if hasattr(file, "write") else check_path(file)
    is_path = isinstance(target, Path)
    kind = target.suffix.lower().removeprefix(".") if is_path and format is None else format
    if kind not in (*render.FORMATS, "jsonl"):
        raise InvalidInputError(
            f"Can't export as {kind!r:.80}. A path must end in .txt, .md, .pdf or .jsonl, "
            'or else format must be "txt", "md", "pdf" or "jsonl".'
        )
    ids = optional_id("user_id", user_id), optional_id("thread_id", thread_id)
    with replacing(target) if is_path else spooling(target) as out, core.database.read() as session:
        snapshot = Snapshot(session, core.settings.now(), *ids, whole, progress)
        if kind == "jsonl":
            out.writelines(Writer(snapshot).lines())
        else:
            whose = f"Memory of {snapshot.user_id}" if snapshot.user_id else "Memory"
            title = f"{whose}: {snapshot.thread_id}" if snapshot.thread_id else whose
            render.write(Document(title, _blocks(snapshot)), str(kind), out)
        snapshot.advance()
    return target


def _blocks(snapshot: Snapshot) -> Iterator[Block]:
    """Yield a document's facts, each thread's summaries and transcript, and its items."""
    yield LabelledText(f"Exported {stamp(snapshot.now)}")
    known = [fact for fact in snapshot.facts.values() if not fact.diary_of]
    if current := [fact for fact in known if fact.is_current]:
        yield Heading("Facts")
        yield from (LabelledText(_origin(fact), fact.text) for fact in current)
    if former := [fact for fact in known if fact.supported and not fact.is_current]:
        yield Heading("Facts that no longer hold")
        yield from (LabelledText(f"{_origin(fact)} · superseded", fact.text) for fact in former)
    session, now = snapshot.session, snapshot.now
    for thread in sorted(snapshot.threads, key=lambda x: imports.began(session, x) or now):
        yield from _thread(snapshot, thread)
    for number, (labels, item) in enumerate(snapshot.items()):
        if number == 0:
            yield Heading("Stored items")
        label = f"{stamp(unpack_time(item.updated_at))} · {'.'.join(labels)} · {item.key}"
        yield LabelledText(label, json.dumps(item.value, ensure_ascii=False, indent=2))


def _origin(fact: FactRow) -> str:
    return f"{stamp(fact.valid_from)} · {'stated' if fact.stated else 'learned'}"


def _thread(snapshot: Snapshot, thread: Thread) -> Iterator[Block]:
    session = snapshot.session
    links = messages.links(session, thread, 0, thread.length)
    if not (rows := [link.id for link in links if snapshot.holds(link)]):
        return
    title = snapshot.title(thread, links)
    yield Heading(f"{title} ({thread.name})" if title else f"Thread {thread.name}")
    shown = snapshot.summaries_among(summaries.shown(session, thread), links)
    if written := [summary for summary in shown if summary.text]:
        yield Heading("Summaries", 2)
    for summary in written:
        label = f"{stamp(summary.created_at)} · messages {summary.start + 1} to {summary.stop}"
        yield LabelledText(label, summary.text or "")
    yield Heading("Transcript", 2)
    for start in range(0, len(rows), MESSAGES_AT_ONCE):
        records = messages.records(session, thread.scope, rows[start : start + MESSAGES_AT_ONCE])
        yield from transcript(sorted(records, key=lambda record: record.position))
        snapshot.advance(len(records))
