"""The memory as JSON Lines, from which an import restores all of it."""

import json
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import fields
from datetime import datetime, timedelta
from typing import TypeAlias

from langmem_rolling.storage import imports, lineage, messages, references, summaries, threads
from langmem_rolling.storage.columns import unpack_time
from langmem_rolling.storage.facts import FactRow
from langmem_rolling.storage.items import ItemRow, Labels
from langmem_rolling.storage.messages import CURRENT, Link
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread
from langmem_rolling.transfer import lossless_format as format
from langmem_rolling.transfer.writing.selection import Advance, Selection, stored_items

_Written: TypeAlias = list[tuple[Thread, list[int]]]
"""Each thread in the file, with the row id of each key."""

_MESSAGES_AT_ONCE = 64
_TYPES = {line: kind for kind, line in format.LINES.items()}
# UTF-8 can't hold a lone surrogate, and some readers take the others for line ends.
_TO_ESCAPE = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def lines(
    session: Session, selection: Selection, now: datetime, advance: Advance
) -> Iterator[bytes]:
    """Yield the file's lines. They hold no row id, so equal memories give equal files."""
    keys = {fact.id: key for key, fact in enumerate(selection.facts)}
    source_of = defaultdict(list)
    for row, key in keys.items():
        for message in selection.sources.get(row, ()):
            source_of[message].append(key)
    header = {"type": "header", "format": format.NAME, "version": format.VERSION}
    yield _line(header | {"user_id": selection.user_id, "exported_at": now})
    written: _Written = []
    for main in selection.threads:
        family = sorted(threads.with_chains(session, main.name), key=lambda thread: thread.chain)
        numberings = [_Numbering(messages.all_links(session, x), selection) for x in family]
        for thread, numbering in zip(family, numberings, strict=True):
            if numbering.kept or (not thread.chain and any(x.kept for x in numberings)):
                yield from _thread(session, selection, thread, numbering, source_of, advance)
                written.append((thread, numbering.kept))
    numbers = {thread.id: number for number, (thread, _) in enumerate(written)}
    places = {row: (n, key) for n, (_, rows) in enumerate(written) for key, row in enumerate(rows)}
    for fact in selection.facts:
        if not fact.diary_of or fact.diary_of in numbers:
            yield _line(_fact(fact, keys, selection.successors.get(fact.id, []), numbers))
    yield from sorted(set(map(_line, _lineage(session, written, places, keys))))
    yield from map(_line, _replies(session, written, places, keys))
    yield from (_line(_item(*found)) for found in stored_items(session, selection, now))
    yield _line({"type": "end"})


class _Numbering:
    """A thread's keys and positions, with the messages that the export lacks closed up."""

    def __init__(self, links: list[Link], selection: Selection) -> None:
        self.links: dict[int | None, Link] = {link.id: link for link in links}
        self.kept: list[int] = []
        self.key: dict[int | None, int | None] = {None: None}
        """For each row, the key of the last message up to it that is kept."""
        self.length: dict[int | None, int] = {None: 0}
        """For each row, how many messages up to it are kept."""
        # Messages that were spliced in may be newer rows than those that follow them.
        newest: dict[int | None, int] = {None: 0}
        for link in sorted(links, key=lambda link: link.position):
            newest[link.id] = max(link.id, newest.get(link.parent, 0))
        for link in sorted(links, key=lambda link: (newest[link.id], link.position)):
            is_kept = selection.holds(link)
            self.key[link.id] = len(self.kept) if is_kept else self.key[link.parent]
            self.length[link.id] = self.length[link.parent] + is_kept
            self.kept += [link.id] if is_kept else []

    def position(self, row: int | None, position: int) -> int:
        """Return what a position becomes, on the branch that runs through a row."""
        while row is not None and self.links[row].position >= position:
            row = self.links[row].parent
        return self.length[row]


def _thread(
    session: Session,
    selection: Selection,
    thread: Thread,
    numbering: _Numbering,
    source_of: dict[int, list[int]],
    advance: Advance,
) -> Iterator[bytes]:
    opened_at = numbering.position(thread.head, thread.opened_at)
    yield _line(format.ThreadLine(thread.name, thread.chain, opened_at))
    for start in range(0, len(numbering.kept), _MESSAGES_AT_ONCE):
        rows = numbering.kept[start : start + _MESSAGES_AT_ONCE]
        found = imports.raw(session, thread.scope, rows)
        for key, row in enumerate(rows, start):
            link, (created_at, use, body) = numbering.links[row], found[row]
            line = format.MessageLine(
                key=key,
                parent=numbering.key[link.parent],
                branch=_word(link.active, format.BRANCHES),
                created_at=created_at,
                mentioned_at=use.mentioned_at,
                mentions=use.mentions,
                extraction=_word(use.unread, format.EXTRACTIONS),
                source_of=tuple(source_of.get(row, ())),
            )
            yield _line(line, body)
        if not thread.chain:
            advance(sum(numbering.links[row].active == CURRENT for row in rows))
    every = summaries.every(session, thread)
    for summary in selection.summaries_among(every, list(numbering.links.values())):
        last = summary.last_message
        start, stop = numbering.position(last, summary.start), numbering.length[last]
        if start < stop:
            held = {
                field.name: getattr(summary, field.name) for field in fields(format.SummaryLine)
            }
            held |= {"start": start, "stop": stop, "last_message": numbering.key[last]}
            yield _line(format.SummaryLine(**held))


def _fact(
    fact: FactRow, keys: dict[int, int], successors: list[int], numbers: dict[int, int]
) -> format.FactLine:
    return format.FactLine(
        key=keys[fact.id],
        origin=_word(fact.stated, format.ORIGINS),
        current=fact.is_current,
        superseded_by=tuple(keys[later] for later in successors),
        metadata=json.loads(fact.metadata or "null"),
        contradicts=keys.get(fact.contradicts or 0),
        diary_of=numbers.get(fact.diary_of or 0),
        **{name: getattr(fact, name) for name in format.AS_STORED},
    )


def _item(labels: Labels, item: ItemRow) -> format.ItemLine:
    dates = unpack_time(item.created_at), unpack_time(item.updated_at)
    ttl = item.ttl and timedelta(microseconds=item.ttl) / timedelta(minutes=1)
    expires_at = unpack_time(item.expires_at) if item.expires_at else None
    return format.ItemLine(labels, item.key, item.fields, *dates, ttl, expires_at, item.value)


def _replies(
    session: Session, written: _Written, places: dict[int, format.Place], fact_keys: dict[int, int]
) -> Iterator[format.ReplyLine]:
    """Yield what each reply was given. What the file doesn't hold is only counted."""
    for thread, rows in written:
        for start in range(0, len(rows), _MESSAGES_AT_ONCE):
            some = rows[start : start + _MESSAGES_AT_ONCE]
            for row, given in references.of_replies(session, thread.scope, some).items():
                texts = references.summary_texts(session, thread, [s.id for s in given.summaries])
                facts = [fact_keys[key] for key in given.facts if key in fact_keys]
                checksums = [summary.checksum for summary in given.summaries if summary in texts]
                quoted = [excerpt for excerpt in given.recalled if excerpt.message in places]
                recalled = [format.Excerpt(places[message], *rest) for message, *rest in quoted]
                missing = given.held - len([*facts, *checksums, *recalled])
                sizes = given.tokens, given.limit, missing
                yield format.ReplyLine(places[row], facts, checksums, recalled, *sizes)


def _lineage(
    session: Session, written: _Written, places: dict[int, format.Place], fact_keys: dict[int, int]
) -> Iterator[format.LineageLine]:
    """Yield what has gone into what, where the file holds both."""
    sources: dict[int, format.Place | int] = {lineage.message_key(x): places[x] for x in places}
    sources |= {lineage.fact_key(row): key for row, key in fact_keys.items()}
    rows_of = {thread.id: sorted(rows) for thread, rows in written}
    for edge in lineage.leading_from(session, sources):
        if not edge.thread and edge.made in fact_keys:
            yield format.LineageLine(sources[edge.source], fact_keys[edge.made])
        elif rows := rows_of.get(edge.thread):
            row = rows[min(bisect_left(rows, edge.since), len(rows) - 1)]
            yield format.LineageLine(sources[edge.source], places[row], row == edge.made)


def _word(code: int, words: Mapping[str, int]) -> str:
    return next(word for word in words if words[word] == code)


def _line(line: object, message: bytes = b"") -> bytes:
    text = json.dumps(
        line if isinstance(line, dict) else {"type": _TYPES[type(line)], **vars(line)},
        ensure_ascii=False,
        separators=(",", ":"),
        default=lambda value: value.isoformat() if isinstance(value, datetime) else vars(value),
    )
    if message:
        text = f'{text[:-1]},"message":{message.decode("utf-8", "surrogatepass")}}}'
    return (_TO_ESCAPE.sub(lambda found: f"\\u{ord(found[0]):04x}", text) + "\n").encode()
