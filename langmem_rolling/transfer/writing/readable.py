"""The memory as a document for people: facts, each thread's summaries and transcript, and items."""

import json
from collections.abc import Iterator
from datetime import datetime

from langmem_rolling.messages.identity import TITLE
from langmem_rolling.storage import imports, messages, summaries
from langmem_rolling.storage.columns import unpack_time
from langmem_rolling.storage.facts import FactRow
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread
from langmem_rolling.transfer.pages.model import (
    Block,
    Document,
    Heading,
    LabelledText,
    stamp,
    transcript,
)
from langmem_rolling.transfer.writing.selection import Advance, Selection, stored_items

_MESSAGES_AT_ONCE = 64


def document(session: Session, selection: Selection, now: datetime, advance: Advance) -> Document:
    """Return the document. Its blocks are read from the session as they are asked for."""
    whose = f"Memory of {selection.user_id}" if selection.user_id else "Memory"
    title = f"{whose}: {selection.thread_id}" if selection.thread_id else whose
    return Document(title, _blocks(session, selection, now, advance))


def _blocks(
    session: Session, selection: Selection, now: datetime, advance: Advance
) -> Iterator[Block]:
    yield LabelledText(f"Exported {stamp(now)}")
    known = [fact for fact in selection.facts if not fact.diary_of]
    current = [fact for fact in known if fact.is_current]
    if current:
        yield Heading("Facts")
        yield from (LabelledText(_origin(fact), fact.text) for fact in current)
    if former := [fact for fact in known if fact.supported and not fact.is_current]:
        yield Heading("Facts that no longer hold")
        yield from (LabelledText(f"{_origin(fact)} · superseded", fact.text) for fact in former)
    for thread in sorted(selection.threads, key=lambda x: imports.began(session, x) or now):
        yield from _thread(session, selection, thread, advance)
    for number, (labels, item) in enumerate(stored_items(session, selection, now)):
        if number == 0:
            yield Heading("Stored items")
        label = f"{stamp(unpack_time(item.updated_at))} · {'.'.join(labels)} · {item.key}"
        yield LabelledText(label, json.dumps(item.value, ensure_ascii=False, indent=2))


def _origin(fact: FactRow) -> str:
    return f"{stamp(fact.valid_from)} · {'stated' if fact.stated else 'learned'}"


def _thread(
    session: Session, selection: Selection, thread: Thread, advance: Advance
) -> Iterator[Block]:
    links = messages.links(session, thread, 0, thread.length)
    if not (rows := [link.id for link in links if selection.holds(link)]):
        return
    (first,) = messages.records(session, thread.scope, [next(x.id for x in links if not x.erased)])
    title = first.message.response_metadata.get(TITLE)
    yield Heading(f"{title} ({thread.name})" if title else f"Thread {thread.name}")
    shown = selection.summaries_among(summaries.shown(session, thread), links)
    if written := [summary for summary in shown if summary.text]:
        yield Heading("Summaries", 2)
        for summary in written:
            label = f"{stamp(summary.created_at)} · messages {summary.start + 1} to {summary.stop}"
            yield LabelledText(label, summary.text or "")
    yield Heading("Transcript", 2)
    for start in range(0, len(rows), _MESSAGES_AT_ONCE):
        records = messages.records(session, thread.scope, rows[start : start + _MESSAGES_AT_ONCE])
        yield from transcript(sorted(records, key=lambda record: record.position))
        advance(len(records))
