"""Merges a tree of messages into a thread. Every source of an import goes through this."""

from collections import Counter
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import groupby, islice

from langchain_core.messages import BaseMessage

from langmem_rolling.archive import branches
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.messages.codec import dump_message
from langmem_rolling.recall import index
from langmem_rolling.storage import imports, messages, summaries, threads
from langmem_rolling.storage.messages import ABANDONED, ASIDE, CURRENT, Link, Record
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread
from langmem_rolling.transfer.merging.matching import Matcher
from langmem_rolling.transfer.readers.conversation import Node

ERASED = "erased from this memory"

_INDEXED_AT_ONCE = 1_000
_SAME_MOMENT = timedelta(minutes=1)


class Backlog(list[Record]):
    """New messages, which are indexed far faster together. Flush it before a transaction ends."""

    def flush(self, session: Session) -> None:
        for _, records in groupby(self, lambda record: record.scope):
            while some := list(islice(records, _INDEXED_AT_ONCE)):
                index.add(session, some)
        self.clear()


class ThreadMerge:
    """Takes a tree's nodes in order, in one transaction or in several.

    `is_new` says that the thread begins with this tree. `is_own` says that the tree is this very
    thread's past, as its checkpoints are. Its dates then correct the archive's, and place its new
    messages among those that only the archive has.
    """

    def __init__(
        self, session: Session, thread: Thread, backlog: Backlog, *, is_new: bool, is_own: bool
    ) -> None:
        self.thread, self.backlog, self.is_new, self._is_own = thread, backlog, is_new, is_own
        links = [] if is_new else messages.all_links(session, thread)
        self.links = {link.id: link for link in links}
        self.kept: dict[int, int] = {}
        """By a node's key, its row, if the archive holds its text."""
        self.new: set[int] = set()
        self.added: Counter[str] = Counter()
        self.refused: Counter[str] = Counter()
        """These two count what the latest `take` added, and what it left out for each reason."""
        self._matcher = Matcher(links)
        self._rows: dict[int | None, int | None] = {}
        """By a node's key, the row that its children follow."""
        self._branch: dict[int, bool] = {}
        """The rows of the tree's current branch, and whether each is, or follows, a new one."""
        self._edits: list[tuple[Link, BaseMessage]] = []

    def take(
        self, session: Session, nodes: Sequence[Node], now: datetime, replaced: Collection[int] = ()
    ) -> None:
        """Store what is new. `replaced` holds the id hashes of messages that leave the branch."""
        self.added, self.refused, self._edits = Counter(), Counter(), []
        start = self.thread = threads.locked(session, self.thread)
        joining = []
        for node in nodes:
            parent, row = self._rows.get(node.parent), None
            try:
                row = self._place(session, node, parent, now)
            except InvalidInputError as error:
                self.refused[str(error)] += 1
            self._rows[node.key] = row or parent
            if row and node.active == CURRENT:
                is_back = self.links[row].active != CURRENT and self._branch.get(parent or 0, False)
                self._branch[row] = row in self.new or is_back
                joining += [row] if self._branch[row] else []
        if self.thread != start:
            threads.save(session, self.thread)
        if self._edits:
            self.backlog.flush(session)
            self.thread = branches.revise(session, self.thread, self._edits)
            self.added["revised"] = len(self._edits)
        if self._is_own or any(self.links[row].active != CURRENT for row in joining):
            self._splice(session, nodes, replaced)
        if joining and self.thread.head in joining and self._is_own:
            # Else a state that ends here would seem to have missed what `add` appended.
            threads.save(session, replace(self.thread, listed=self.thread.head))
        elif joining and self.thread.head in self._branch and not self._is_own:
            imports.note(session, self.thread, self.links[joining[0]].position)

    def _place(self, session: Session, node: Node, parent: int | None, now: datetime) -> int | None:
        """Return a node's row, if it is to have one."""
        item, matcher = node.item, self._matcher
        if node.active == ASIDE:
            return None if matcher.knows(item) else self._insert(session, node, parent, now)
        if (link := matcher.match(node)) is None:
            is_unwanted = self._is_own and matcher.is_set_aside(item)
            return None if is_unwanted else self._insert(session, node, parent, now)
        if link.erased:
            self.refused[ERASED] += 1
        elif link.digest == item.digest:
            self.kept[node.key] = link.id
        # An older export must not undo a revision, which may have been a redaction.
        elif not matcher.is_set_aside(item):
            # One that is too big must fail here, and not amid the revision of others.
            dump_message(item.message)
            self._edits.append((self.links[link.id], item.message))
            self.kept[node.key] = link.id
        return link.id

    def _insert(self, session: Session, node: Node, parent: int | None, now: datetime) -> int:
        """Store a message. One that doesn't extend the current branch is spliced into it later."""
        item, thread = node.item, self.thread
        active = ABANDONED if node.active == CURRENT and parent != thread.head else node.active
        position = self.links[parent].position + 1 if parent else 0
        place = thread if active == CURRENT else replace(thread, head=parent, length=position)
        date = item.created_at or node.changed_at or now
        record = messages.insert(session, place, item.message, date, active, item.digest)
        row = self.kept[node.key] = record.id
        self.links[row] = Link(row, parent, position, item.id_hash, item.digest, active, 0, 0, "")
        self.new.add(row)
        self.added["messages"] += 1
        if active == CURRENT:
            self.thread = replace(thread, head=row, length=position + 1)
            self.backlog.append(record)
        return row

    def _splice(self, session: Session, nodes: Sequence[Node], replaced: Collection[int]) -> None:
        """Weave the tree's current branch into the thread's."""
        self.backlog.flush(session)
        self._read_links(session)
        links, theirs = self.links.values(), self._matcher.taken | self.new
        current = sorted((x for x in links if x.active == CURRENT), key=lambda x: x.position)
        leaving = {link.id for link in current if link.id_hash in replaced}
        dates, late = None, {}
        if self._is_own:
            dates = imports.dates(session, self.thread)
            for node in nodes:
                row, date = self.kept.get(node.key), node.item.created_at
                if row and date and dates[row] - date > _SAME_MOMENT:
                    late[row] = date
        elif imported := imports.last_imported(session, self.thread)[0]:
            # A newer export may lack the branch that it has left.
            theirs.add(imported)
        staying = [link.id for link in current if link.id not in leaving]
        path = _weave(staying, self._branch, theirs, dates)
        if late or path != [link.id for link in current]:
            self._relink(session, path, leaving, late)

    def _relink(
        self, session: Session, path: list[int], leaving: set[int], late: dict[int, datetime]
    ) -> None:
        """Make a path the current branch. Set the `leaving` rows aside, and date the `late`."""
        links, thread = self.links, self.thread
        parents = {row: link.parent for row, link in links.items()}
        parents |= {row: parents[parent] for row, parent in parents.items() if parent in leaving}
        parents |= zip(path, [None, *path], strict=False)
        # An old wording stays beside its message.
        was = {row: (link.parent, link.position) for row, link in links.items()}
        beside = {was[row]: parents[row] for row in path}
        for link in links.values():
            if link.active == ASIDE:
                parents[link.id] = beside.get(was[link.id], parents[link.id])
        places = {row: (parents[row], depth) for row, depth in _depths(parents).items() if row}
        moved = {row: to for row, to in places.items() if to != was[row]}

        # Only rows that are out of recall can be moved or dated.
        changed = (row in moved or row in late or links[row].active != CURRENT for row in path)
        start = next((at for at, is_changed in enumerate(changed) if is_changed), len(path))
        thread = branches.move_head(session, thread, path[start - 1] if start else None, 0)
        if moved.keys() - self.new:
            every = summaries.every(session, thread)
            summaries.delete(session, thread, [x.id for x in every if x.stop > start])
        messages.set_active(session, thread.scope, leaving, ASIDE)
        imports.move(session, thread, moved)
        imports.redate(session, thread, late)
        self.thread = branches.move_head(session, thread, path[-1] if path else None, 0)
        self._read_links(session)

    def _read_links(self, session: Session) -> None:
        self.links = {link.id: link for link in messages.all_links(session, self.thread)}


def _weave(
    current: list[int],
    branch: Mapping[int, bool],
    theirs: Container[int],
    dates: Mapping[int, datetime] | None,
) -> list[int]:
    """Return the rows of one branch that holds the thread's and the source's.

    `branch` marks the source's rows that must join. Between two rows that both have, those
    replace what the source has on another branch (`theirs`). What only the thread has stays before
    them, or goes by its date if there are `dates`.
    """

    def between(old: list[int], new: list[int]) -> list[int]:
        if not any(branch[row] for row in new):
            return old
        if dates is None:
            return new if old and old[-1] in theirs else old + new
        for at, row in enumerate(old):
            if row in theirs or dates[row] > dates[new[0]]:
                return old[:at] + new + ([] if row in theirs else old[at:])
        return old + new

    places = {row: at for at, row in enumerate(current)}
    path: list[int] = []
    gap: list[int] = []
    start = 0
    for row in branch:
        if row not in places:
            gap.append(row)
        elif places[row] >= start:
            path += [*between(current[start : places[row]], gap), row]
            gap, start = [], places[row] + 1
    return path + between(current[start:], gap)


def _depths(parents: dict[int, int | None]) -> dict[int | None, int]:
    depths: dict[int | None, int] = {None: -1}
    for row in parents:
        unknown: list[int | None] = [row]
        while (last := unknown[-1]) is not None and last not in depths:
            unknown.append(parents[last])
        for depth, found in enumerate(reversed(unknown), depths[unknown[-1]]):
            depths[found] = depth
    return depths
