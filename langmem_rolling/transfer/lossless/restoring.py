"""Restores what our own export holds besides its messages, such as summaries and facts."""

from collections import defaultdict
from dataclasses import astuple, replace
from itertools import groupby

from langgraph.store.base import PutOp

from langmem_rolling._internal.core import Core
from langmem_rolling.archive import branches
from langmem_rolling.erasure.lineage import Walk
from langmem_rolling.facts import ledger
from langmem_rolling.facts.metadata import pack_metadata
from langmem_rolling.integrations.store import checks, writing
from langmem_rolling.storage import facts, imports, items, lineage, references, summaries, threads
from langmem_rolling.storage.columns import pack_time
from langmem_rolling.storage.lineage import Edge, fact_key, message_key
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.references import ExcerptReference, References, SummaryReference
from langmem_rolling.storage.threads import Thread
from langmem_rolling.summaries import tiling
from langmem_rolling.thread.conversation import TASK
from langmem_rolling.transfer.lossless import format
from langmem_rolling.transfer.lossless.format import (
    FactLine,
    ItemLine,
    Lines,
    ReplyLine,
    SummaryLine,
)
from langmem_rolling.transfer.merging.thread import ThreadMerge
from langmem_rolling.transfer.readers.conversation import Part
from langmem_rolling.transfer.readers.report import Report


class Restorer:
    """Learns which row each of one export's messages has become, for the lines that refer to it."""

    def __init__(self, core: Core, user_id: str) -> None:
        self._core, self._user_id = core, user_id
        self._merge: ThreadMerge | None = None
        self._intact: dict[int | None, int] = {}
        """By a key of the latest thread: how many messages in a row, up to it, are as exported."""
        self._threads: dict[int, tuple[Thread, dict[int, int]] | None] = {}
        """By their numbers in the file, each with the row of each key."""
        self._sources: dict[int, list[int]] = defaultdict(list)
        self._cited_before: set[int] = set()
        self._lost: set[int] = set()
        """The facts that came from a text that has since been erased or revised."""
        self._facts: dict[int | None, int] = {}

    def follow(self, session: Session, part: Part, merge: ThreadMerge) -> None:
        """Take note of a thread's messages, which have just been merged."""
        if merge is not self._merge:
            self._merge, self._intact = merge, {}
            self._threads[len(self._threads)] = merge.thread, merge.kept
        uses, withheld = [], []
        for node in part.nodes:
            line, row = node.exported, merge.kept.get(node.key)
            self._intact[node.key] = self._intact.get(node.parent, 0) + 1 if row else 0
            use = imports.Use(line.mentions, line.mentioned_at, format.EXTRACTIONS[line.extraction])
            if row in merge.new and use != (0, line.created_at, 1):
                uses.append((row, use))
            # Release 0.2.0 barred the sources of a forgotten fact, as it did an agent's tasks.
            is_task = merge.thread.chain or TASK in node.item.message.additional_kwargs
            is_forgotten = use.unread == facts.BARRED and not is_task
            if row in merge.new and (use.unread == facts.WITHHELD or is_forgotten):
                withheld.append(merge.links[row])
            # A sub-agent's chain is the source of no fact.
            for key in () if merge.thread.chain else line.source_of:
                if row is None:
                    self._lost.add(key)
                else:
                    self._sources[key].append(row)
                    self._cited_before |= {row} - merge.new
        imports.set_uses(session, merge.thread.scope, uses)
        if withheld:
            merge.backlog.flush(session)
            Walk(session).withhold(merge.thread, withheld)
            merge.thread = threads.get(session, merge.thread.id)
        if merge.is_new and (opened_at := part.exported.opened_at):
            merge.thread = replace(merge.thread, opened_at=min(opened_at, merge.thread.length))
            threads.save(session, merge.thread)

    def take(self, session: Session, scope: int, run: Lines) -> int:
        """Store what is new in a run of lines, and return its count."""
        match run.kind:
            case "thread":
                self._merge = self._threads[len(self._threads)] = None
            case "summary" if self._merge:
                return self._add_summaries(session, self._merge, run.lines)
            case "fact":
                return self._add_facts(session, scope, run.lines)
            case "reply":
                self._add_replies(session, run.lines)
            case "lineage":
                lineage.add(session, [edge for line in run.lines if (edge := self._edge(line))])
            case "item":
                return self._add_items(session, scope, run.lines, run.report)
        return 0

    def _add_summaries(self, session: Session, merge: ThreadMerge, lines: list[SummaryLine]) -> int:
        """Add those that are true of the archive. Compaction writes any other afresh."""
        thread, added = threads.locked(session, merge.thread), 0
        known = summaries.every(session, thread)
        stored = {(s.start, s.last_message, s.level) for s in known}
        # An export closes up what was erased, which moves the ends of a summary.
        written = {(s.created_at, s.text) for s in known}
        shown = summaries.shown(session, thread)
        candidates = list(shown)
        for line in lines:
            row = merge.kept.get(line.last_message)
            if (
                row in merge.links
                and line.stop == merge.links[row].position + 1
                and 0 < line.stop - line.start <= self._intact[line.last_message]
                and (line.start, row, line.level) not in stored
                and (line.created_at, line.text) not in written
            ):
                new = replace(summaries.Summary(**vars(line)), last_message=row, shown=False)
                new, added = summaries.insert(session, thread, new), added + 1
                candidates += [new] if line.shown else []
        if added:
            true = {summary.id for summary in summaries.on_branch(session, thread)}
            tiles = tiling.tile([s for s in candidates if s.id in true], thread.length)
            summaries.set_shown(session, thread, [s.id for s in shown], False)
            summaries.set_shown(session, thread, [s.id for s in tiles], True)
            branches.changed(session, thread)
        return added

    def _add_facts(self, session: Session, scope: int, lines: list[FactLine]) -> int:
        states = facts.read_states(session, scope, self._cited_before)
        known, held = defaultdict(list), [found[0].id for found in self._threads.values() if found]
        for fact in facts.every(session, scope) + facts.diary(session, scope, held):
            known[fact.digest, fact.diary_of].append(fact)
        rows, added = self._facts, set()
        for line in lines:
            of_thread = None if line.diary_of is None else self._threads.get(line.diary_of)
            if (line.origin == "diary") != bool(of_thread):
                continue
            fact = _fact_of(line, of_thread and of_thread[0].id)
            sources = self._sources.get(line.key, [])
            # One that was superseded and said again stands twice.
            twins = known[fact.digest, fact.diary_of]
            same = [x for x in twins if x.valid_from == fact.valid_from]
            if same := same or [x for x in twins if x.is_current and fact.is_current]:
                rows[line.key] = same[0].id
            elif any(states.get(source, 0) < 0 for source in sources) or (
                line.key in self._lost and fact.stated != facts.STATED
            ):
                continue
            else:
                fact = replace(fact, contradicts=rows.get(line.contradicts))
                rows[line.key] = ledger.insert(session, scope, fact).id
                added.add(rows[line.key])
            facts.add_sources(session, scope, rows[line.key], sources)
        pairs = [
            (rows[line.key], rows[later])
            for line in lines
            for later in line.superseded_by
            if line.key in rows and later in rows and rows[line.key] != rows[later]
            # Of two facts that the memory knew, it knows the order better than the file does.
            if added & {rows[line.key], rows[later]}
        ]
        facts.add_successions(session, scope, pairs)
        sourced = {row for key, row in rows.items() if key in self._sources}
        ledger.settle(session, scope, sourced.union(*pairs))
        if added:
            facts.expire_standing(session, scope)
        return sum(rows.get(line.key) in added for line in lines if line.origin != "diary")

    def _add_replies(self, session: Session, lines: list[ReplyLine]) -> None:
        """Turn the file's keys into row ids. What wasn't imported is counted as missing."""
        for number, replies in groupby(lines, lambda line: line.message[0]):
            if not (found := self._threads.get(number)):
                continue
            every = summaries.every(session, found[0])
            written = {references.checksum(s.text): s.id for s in every if s.text}
            for line in replies:
                known = [self._facts[key] for key in line.facts if key in self._facts]
                read = [SummaryReference(written[x], x) for x in line.summaries if x in written]
                quoted = [(self._row(*x.message), *astuple(x)[1:]) for x in line.recalled]
                recalled = [ExcerptReference._make(excerpt) for excerpt in quoted if excerpt[0]]
                given = References(line.tokens, line.limit, known, read, recalled)
                held = line.missing + len([*line.facts, *line.summaries, *line.recalled])
                if row := self._row(*line.message):
                    given = given._replace(missing=held - given.held)
                    references.save(session, found[0].scope, row, given)
                    # A file of release 0.2.0 has no other record of what a thread was given.
                    keys = {*map(fact_key, known), *(message_key(x.message) for x in recalled)}
                    keys -= {x.source for x in lineage.leading_from(session, keys, found[0].id)}
                    lineage.add(session, [Edge(key, found[0].id, 0, row) for key in keys])

    def _edge(self, line: format.LineageLine) -> Edge | None:
        if isinstance(line.source, int):
            source = (row := self._facts.get(line.source)) and fact_key(row)
        else:
            source = (row := self._row(*line.source)) and message_key(row)
        if isinstance(line.into, int):
            made = self._facts.get(line.into)
            return Edge(source, 0, made) if source and made else None
        found, row = self._threads.get(line.into[0]), self._row(*line.into)
        if not (source and found and row):
            return None
        return Edge(source, found[0].id, row * line.quoted, row)

    def _row(self, number: int, key: int) -> int | None:
        return found[1].get(key) if (found := self._threads.get(number)) else None

    def _add_items(
        self, session: Session, scope: int, lines: list[ItemLine], report: Report
    ) -> int:
        """Put the items that are new, or newer than those of their keys."""
        added, owners = 0, self._core.hooks.namespace_owners.values()
        for labels, run in groupby(lines, lambda line: line.namespace):
            rows = []
            for line in run:
                with report.at(report.line, f"the item {line.key!r:.80}: ").faults():
                    rows.append(_item_of(line))
            if not rows:
                continue
            namespace = items.lock_namespace(session, labels)
            # A file can name anyone's namespace.
            is_theirs = not owners or any(owner_of(labels) == self._user_id for owner_of in owners)
            if namespace.owner != scope if namespace else not is_theirs:
                reason = f"the store's namespace {labels!r:.80} is not this user's"
                report.unread(f"{len(rows):,} items: {reason}")
                continue
            due = {}
            for row in rows:
                held = items.by_key(session, namespace.scope, row.key) if namespace else None
                if held is None or held.updated_at < row.updated_at:
                    due[row.key] = row
            writing.write(session, labels, scope, due, pack_time(self._core.settings.now()))
            added += len(due)
        return added


def _fact_of(line: FactLine, diary_of: int | None) -> facts.FactRow:
    return facts.FactRow(
        digest=0 if diary_of else ledger.digest_of(line.text),
        stated=format.ORIGINS[line.origin],
        is_current=line.current,
        metadata=pack_metadata(line.metadata),
        diary_of=diary_of,
        **{name: getattr(line, name) for name in format.AS_STORED},
    )


def _item_of(line: ItemLine) -> items.ItemRow:
    checks.check(put := PutOp(line.namespace, line.key, line.value, line.index, line.ttl))
    row = checks.row_of(put, pack_time(line.updated_at))
    assert row
    expires_at = pack_time(line.expires_at) if row.ttl and line.expires_at else row.expires_at
    return row._replace(created_at=pack_time(line.created_at), expires_at=expires_at)
