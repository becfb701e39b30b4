"""Merges one conversation into its thread."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from langchain_core.messages import BaseMessage

from langmem_rolling.archive import branches
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.messages.codec import dump_message
from langmem_rolling.messages.identity import id_hash
from langmem_rolling.recall import index
from langmem_rolling.storage import imports, messages, summaries, threads
from langmem_rolling.storage.messages import ASIDE, CURRENT, Link, Record
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.summaries import Summary
from langmem_rolling.storage.threads import Thread
from langmem_rolling.summaries import tiling
from langmem_rolling.transfer.merging.facts import FactMerge
from langmem_rolling.transfer.merging.matching import Matcher
from langmem_rolling.transfer.readers.conversation import ConversationPart, Node

_MOST = 1_000


class Backlog:
    """Flush it before its transaction ends, and before anything leaves a current branch."""

    def __init__(self) -> None:
        self._records: list[Record] = []

    def add(self, session: Session, record: Record) -> None:
        if self._records and (
            len(self._records) >= _MOST or record.scope != self._records[0].scope
        ):
            self.flush(session)
        self._records.append(record)

    def flush(self, session: Session) -> None:
        if self._records:
            index.add(session, self._records)
        self._records = []


class ThreadMerge:
    """Takes a conversation's parts in order, each in any transaction."""

    def __init__(
        self,
        session: Session,
        thread: Thread,
        is_new: bool,
        now: datetime,
        facts: FactMerge,
        backlog: Backlog,
    ) -> None:
        self.thread = thread
        self.rows: dict[int, int] = {}
        """The row of each key, where later lines of the file may refer to it."""
        self._added: Counter[str] = Counter()
        self._refused: Counter[str] = Counter()
        self._now, self._facts, self._backlog = now, facts, backlog
        self._is_new = is_new
        self._matcher = Matcher([] if is_new else messages.all_links(session, thread))
        self._links: dict[int | None, Link | None] = {}
        self._stale: list[int] = []
        """The positions at which the archive doesn't hold the file's text."""
        self._has_grown = False
        self._kept = thread.length
        """How much of the branch that was current still is."""
        self._grown_from: int | None = None
        """The position of the first new message since the thread was last saved."""
        self._edits: list[tuple[Link, BaseMessage]] = []
        self._uses: list[tuple[int, imports.Use]] = []

    def take(self, session: Session, part: ConversationPart) -> tuple[Counter[str], Counter[str]]:
        """Return the counts of what was added, and of the messages left out for each reason."""
        self._added, self._refused = Counter(), Counter()
        self.thread = threads.locked(session, self.thread)
        for node in part.nodes:
            try:
                self._take(session, node)
            except InvalidInputError as error:
                self._leave_out(node, str(error))
            # One that was left out is linked to its parent, or to what is left of it.
            link = self._links.get(node.key) if part.conversation.number is not None else None
            if link and not link.erased and link is not self._links.get(node.parent):
                self.rows[node.key] = link.id
            if part.conversation.is_linear:
                self._links.pop(node.parent, None)
        self._flush(session)
        if self._is_new and (opened_at := min(part.conversation.opened_at, self.thread.length)):
            self.thread = replace(self.thread, opened_at=opened_at)
            threads.save(session, self.thread)
        if part.summaries:
            self._take_summaries(session, part.summaries)
        return self._added, self._refused

    def _take(self, session: Session, node: Node) -> None:
        parent = self._links.get(node.parent)
        if node.active == ASIDE:
            if not self._matcher.knows(node):
                self._insert(session, node, parent)
            return
        parent_is_new = parent is not None and parent.id not in self._matcher.taken
        link = self._matcher.match(node, parent, parent_is_new)
        # Once the branch has new messages, one that it has left behind must be said again.
        is_behind = link and not (link.active == CURRENT and link.position < self._kept)
        must_follow = node.active == CURRENT and self._has_grown and is_behind
        if link and link.erased:
            self._leave_out(node, "erased from this memory")
            self._stale.append(link.position)
            self._links[node.key] = parent if must_follow else link
        elif link and not must_follow:
            self._keep(node, link)
        elif node.active == CURRENT:
            self._extend(session, node, parent)
        else:
            self._insert(session, node, parent)

    def _keep(self, node: Node, link: Link) -> None:
        self._links[node.key] = link
        # An older export must not undo a revision, which may have been a redaction.
        if link.digest != node.digest and self._matcher.is_aside(node):
            self._stale.append(link.position)
            self._facts.lose(node.source_of)
            return
        if link.digest != node.digest:
            # One that is too big must fail here, and not amid the revision of others.
            dump_message(node.message)
            self._edits.append((link, node.message))
        self._facts.cite(node.source_of, link.id, is_new=False)

    def _extend(self, session: Session, node: Node, parent: Link | None) -> None:
        head, fork = self.thread.head, parent.id if parent else None
        # If people have talked in the thread since, what is new follows what they said.
        if (not self._has_grown and fork != head) and (
            head in self._matcher.taken or head == imports.last_imported(session, self.thread)[0]
        ):
            self._flush(session)
            self._backlog.flush(session)
            self.thread = branches.move_head(session, self.thread, fork, 0)
            self._kept = self.thread.length if parent and parent.active == CURRENT else 0
        record = self._store(session, node, self.thread)
        self.thread = replace(self.thread, head=record.id, length=record.position + 1)
        self._backlog.add(session, record)
        if self._grown_from is None:
            self._grown_from = record.position
        self._has_grown = True

    def _insert(self, session: Session, node: Node, parent: Link | None) -> None:
        head, length = (parent.id, parent.position + 1) if parent else (None, 0)
        self._store(session, node, replace(self.thread, head=head, length=length))

    def _store(self, session: Session, node: Node, place: Thread) -> Record:
        created_at = node.created_at or self._now
        record = messages.insert(session, place, node.message, created_at, node.active)
        hashes = id_hash(node.message), node.digest
        link = Link(record.id, place.head, record.position, *hashes, node.active, 0, 0, "")
        self._links[node.key] = link
        self._added["messages"] += 1
        if node.use and node.use != (0, created_at, 1):
            self._uses.append((record.id, node.use))
        self._facts.cite(node.source_of, record.id, is_new=True)
        return record

    def _leave_out(self, node: Node, reason: str) -> None:
        parent = self._links[node.key] = self._links.get(node.parent)
        self._stale.append(parent.position + 1 if parent else 0)
        self._refused[reason] += 1
        self._facts.lose(node.source_of)

    def _flush(self, session: Session) -> None:
        if self._uses:
            imports.set_uses(session, self.thread.scope, self._uses)
        if self._grown_from is not None:
            threads.save(session, self.thread)
            imports.note(session, self.thread, self._grown_from)
        if self._edits:
            self._backlog.flush(session)
            self.thread = branches.revise(session, self.thread, self._edits)
            self._added["revised"] += len(self._edits)
        self._grown_from, self._edits, self._uses = None, [], []

    def _take_summaries(self, session: Session, found: Sequence[Summary]) -> None:
        """Add those that are true of the archive. Compaction writes any other afresh."""
        known = summaries.every(session, self.thread)
        stored = {(s.start, s.last_message, s.level) for s in known}
        # An export closes up what was erased, which moves the ends of a summary.
        written = {(s.created_at, s.text) for s in known}
        stale = sorted(self._stale)
        shown = summaries.shown(session, self.thread)
        candidates = list(shown)
        for summary in found:
            last = self._links.get(summary.last_message)
            if (
                last is None
                or not summary.start < summary.stop == last.position + 1
                or (summary.start, last.id, summary.level) in stored
                or (summary.created_at, summary.text) in written
                or bisect_left(stale, summary.start) < bisect_left(stale, summary.stop)
            ):
                continue
            new = replace(summary, last_message=last.id, shown=False)
            new = summaries.insert(session, self.thread, new)
            self._added["summaries"] += 1
            candidates += [new] if summary.shown else []
        if self._added["summaries"]:
            true = {summary.id for summary in summaries.on_branch(session, self.thread)}
            tiles = tiling.tile([s for s in candidates if s.id in true], self.thread.length)
            summaries.set_shown(session, self.thread, [s.id for s in shown], False)
            summaries.set_shown(session, self.thread, [s.id for s in tiles], True)
            self.thread = branches.changed(session, self.thread)
