"""Writes the memory as JSON Lines. They hold no row id, so equal memories give equal files."""

import json
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import fields
from datetime import datetime, timedelta

from langmem_rolling.messages.codec import dump_message, load_message
from langmem_rolling.messages.identity import TITLE
from langmem_rolling.storage import imports, lineage, messages, references, summaries, threads
from langmem_rolling.storage.columns import unpack_time
from langmem_rolling.storage.items import ItemRow, Labels
from langmem_rolling.storage.messages import CURRENT, Link
from langmem_rolling.storage.threads import Thread
from langmem_rolling.transfer.lossless import format
from langmem_rolling.transfer.snapshot import MESSAGES_AT_ONCE, Snapshot

_TYPES = {line: kind for kind, line in format.LINES.items()}
# UTF-8 can't hold a lone surrogate, and some readers take the others for line ends.
_TO_ESCAPE = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff]")


class _Numbering:
    """A thread's keys and positions, with the messages that the export lacks closed up."""

    def __init__(self, links: list[Link], snapshot: Snapshot) -> None:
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
            is_kept = snapshot.holds(link)
            self.key[link.id] = len(self.kept) if is_kept else self.key[link.parent]
            self.length[link.id] = self.length[link.parent] + is_kept
            self.kept += [link.id] if is_kept else []

    def position(self, row: int | None, position: int) -> int:
        """Return what a position becomes, on the branch that runs through a row."""
        while row is not None and self.links[row].position >= position:
            row = self.links[row].parent
        return self.length[row]


class Writer:
    """Gives each thread, message and fact its number in the file, for the lines that cite it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._session = snapshot, snapshot.session
        self._facts = {row: key for key, row in enumerate(snapshot.facts)}
        self._threads: list[tuple[Thread, list[int]]] = []
        """Those written so far, each with the row of each key."""
        self._places: dict[int, format.Place] = {}
        self._source_of: dict[int, list[int]] = defaultdict(list)
        for row, key in self._facts.items():
            for message in snapshot.sources[row]:
                self._source_of[message].append(key)

    def lines(self) -> Iterator[bytes]:
        snapshot, session = self._snapshot, self._session
        header = {"type": "header", "format": format.NAME, "version": format.VERSION}
        yield _line(header | {"user_id": snapshot.user_id, "exported_at": snapshot.now})
        for main in snapshot.threads:
            family = sorted(threads.with_chains(session, main.name), key=lambda x: x.chain)
            numberings = [_Numbering(messages.all_links(session, x), snapshot) for x in family]
            for thread, numbering in zip(family, numberings, strict=True):
                if numbering.kept or (not thread.chain and any(x.kept for x in numberings)):
                    yield from self._messages(thread, numbering)
                    yield from map(_line, self._summaries(thread, numbering))
        yield from map(_line, self._fact_lines())
        yield from sorted(set(map(_line, self._lineage())))
        yield from map(_line, self._replies())
        yield from (_line(_item(*found)) for found in snapshot.items())
        yield _line({"type": "end"})

    def _messages(self, thread: Thread, numbering: _Numbering) -> Iterator[bytes]:
        opened_at = numbering.position(thread.head, thread.opened_at)
        yield _line(format.ThreadLine(thread.name, thread.chain, opened_at))
        self._places |= {row: (len(self._threads), key) for key, row in enumerate(numbering.kept)}
        self._threads.append((thread, numbering.kept))
        for start in range(0, len(numbering.kept), MESSAGES_AT_ONCE):
            rows = numbering.kept[start : start + MESSAGES_AT_ONCE]
            found = imports.raw(self._session, thread.scope, rows)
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
                    source_of=tuple(self._source_of.get(row, ())),
                )
                if line.parent is None and link.parent and not self._snapshot.whole:
                    # It opens the thread in the place of a message that is left out.
                    title = self._snapshot.title(thread, list(numbering.links.values()))
                    body = _titled(body, title) if title else body
                yield _line(line, body)
            if not thread.chain:
                self._snapshot.advance(sum(numbering.links[x].active == CURRENT for x in rows))

    def _summaries(self, thread: Thread, numbering: _Numbering) -> Iterator[format.SummaryLine]:
        every = summaries.every(self._session, thread)
        for summary in self._snapshot.summaries_among(every, list(numbering.links.values())):
            last = summary.last_message
            start, stop = numbering.position(last, summary.start), numbering.length[last]
            if start < stop:
                held = {x.name: getattr(summary, x.name) for x in fields(format.SummaryLine)}
                held |= {"start": start, "stop": stop, "last_message": numbering.key[last]}
                yield format.SummaryLine(**held)

    def _fact_lines(self) -> Iterator[format.FactLine]:
        numbers = {thread.id: number for number, (thread, _) in enumerate(self._threads)}
        for row, fact in self._snapshot.facts.items():
            if not fact.diary_of or fact.diary_of in numbers:
                yield format.FactLine(
                    key=self._facts[row],
                    origin=_word(fact.stated, format.ORIGINS),
                    current=fact.is_current,
                    superseded_by=tuple(self._facts[x] for x in self._snapshot.successors[row]),
                    metadata=json.loads(fact.metadata or "null"),
                    contradicts=self._facts.get(fact.contradicts or 0),
                    diary_of=numbers.get(fact.diary_of or 0),
                    **{name: getattr(fact, name) for name in format.AS_STORED},
                )

    def _lineage(self) -> Iterator[format.LineageLine]:
        """Yield what has gone into what, where the file holds both."""
        places, facts = self._places, self._facts
        sources: dict[int, format.Place | int] = {lineage.message_key(x): places[x] for x in places}
        sources |= {lineage.fact_key(row): key for row, key in facts.items()}
        rows_of = {thread.id: sorted(rows) for thread, rows in self._threads}
        for edge in lineage.leading_from(self._session, sources):
            if not edge.thread and edge.made in facts:
                yield format.LineageLine(sources[edge.source], facts[edge.made])
            elif rows := rows_of.get(edge.thread):
                row = rows[min(bisect_left(rows, edge.since), len(rows) - 1)]
                yield format.LineageLine(sources[edge.source], places[row], row == edge.made)

    def _replies(self) -> Iterator[format.ReplyLine]:
        for thread, rows in self._threads:
            for start in range(0, len(rows), MESSAGES_AT_ONCE):
                some = rows[start : start + MESSAGES_AT_ONCE]
                for row, given in references.of_replies(self._session, thread.scope, some).items():
                    yield self._reply(thread, row, given)

    def _reply(self, thread: Thread, row: int, given: references.References) -> format.ReplyLine:
        """Return what a reply was given. What the file doesn't hold is only counted."""
        texts = references.summary_texts(self._session, thread, [s.id for s in given.summaries])
        facts = [self._facts[key] for key in given.facts if key in self._facts]
        checksums = [summary.checksum for summary in given.summaries if summary in texts]
        quoted = [excerpt for excerpt in given.recalled if excerpt.message in self._places]
        recalled = [format.Excerpt(self._places[message], *rest) for message, *rest in quoted]
        sizes = given.tokens, given.limit, given.held - len([*facts, *checksums, *recalled])
        return format.ReplyLine(self._places[row], facts, checksums, recalled, *sizes)


def _titled(body: bytes, title: str) -> bytes:
    message = load_message(body)
    message.response_metadata[TITLE] = title
    return dump_message(message)


def _item(labels: Labels, item: ItemRow) -> format.ItemLine:
    dates = unpack_time(item.created_at), unpack_time(item.updated_at)
    ttl = item.ttl and timedelta(microseconds=item.ttl) / timedelta(minutes=1)
    expires_at = unpack_time(item.expires_at) if item.expires_at else None
    return format.ItemLine(labels, item.key, item.fields, *dates, ttl, expires_at, item.value)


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
