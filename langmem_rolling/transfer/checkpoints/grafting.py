"""Adds a thread's history to what the archive has of it, each message in its own place.

A thread that had a turn before its import begins with what its state held then. So unlike a file's
messages, these may belong before the archive's.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta, tzinfo

from langchain_core.messages import BaseMessage

from langmem_rolling.archive import branches
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.integrations.checkpointer.blobs import is_stub
from langmem_rolling.messages.codec import dump_message
from langmem_rolling.messages.identity import Item, is_from_a_window
from langmem_rolling.storage import messages, relinking, summaries, threads
from langmem_rolling.storage.messages import ABANDONED, ASIDE, CURRENT, Link
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread
from langmem_rolling.transfer.checkpoints.history import History, Said, is_summary, pair_up

_SAME_MOMENT = timedelta(minutes=1)


class Graft:
    """One thread's import, within one transaction."""

    def __init__(
        self,
        session: Session,
        thread: Thread,
        history: History,
        zone: tzinfo | None,
        is_unkept: Callable[[BaseMessage], bool],
    ) -> None:
        self.added: Counter[str] = Counter()
        self.refused = Counter(history.refused)
        self._session, self._thread, self._history = session, thread, history
        self._zone, self._is_unkept = zone, is_unkept
        self._items = {said: Item.of(said.message) for said in history.every}
        links = messages.all_links(session, thread)
        self._links = {link.id: link for link in links}
        self._current = sorted((x for x in links if x.active == CURRENT), key=lambda x: x.position)
        self._dates = relinking.dates(session, thread)
        self._erased = {link.id_hash or link.digest for link in links if link.erased}
        self._aside = {(link.id_hash, link.digest) for link in links if link.active == ASIDE}
        self._known = self._match()
        self._theirs = {link.id for link in self._known.values()}
        self._parents = {link.id: link.parent for link in links}
        """The parent that each row is to have."""
        self._spliced: set[int] = set()
        self._replaced = [
            link.id
            for said, link in self._known.items()
            if said.is_aside and is_summary(said.message) and link.active == CURRENT
        ]
        """The rows of summaries whose messages have been recovered."""

    def write(self) -> bool:
        """Store what is new, date what was stored late, and tell whether anything changed."""
        edits = self._edits()
        if edits:
            self._thread = branches.revise(self._session, self._thread, edits)
            self.added["revised"] += len(edits)
            self._links |= {x.id: x for x in messages.all_links(self._session, self._thread)}
            self._parents = {link.id: link.parent for link in self._links.values()}
        late = {
            link.id: self._date(said)
            for said, link in self._known.items()
            if not link.erased and self._dates[link.id] - said.created_at > _SAME_MOMENT
        }
        for row in self._replaced:
            self._parents |= {k: self._parents[row] for k, v in self._parents.items() if v == row}
        head = self._add_new()
        if is_relinked := bool(late or self._replaced or self.added["messages"]):
            self._relink(head, late)
        return is_relinked or bool(edits)

    def _match(self) -> dict[Said, Link]:
        """Find the rows of known messages: by id, and else by their words and their order."""
        branch, items = self._history.branch, self._items
        pairs = pair_up(
            [link.id_hash or link.digest for link in self._current],
            [items[said].id_hash or items[said].digest for said in branch],
        )
        known = {branch[at]: self._current[was] for at, was in pairs.items()}
        free: defaultdict[object, list[Link]] = defaultdict(list)
        for link in sorted(set(self._links.values()) - set(known.values())):
            if link.active != ASIDE:
                free[link.id_hash or (link.parent, link.digest)].append(link)
        for said, item in items.items():
            parent = known[said.parent].id if said.parent in known else None
            same = free[item.id_hash or (parent, item.digest)]
            if same and said not in known:
                known[said] = max(same, key=lambda link: link.digest == item.digest)
                same.remove(known[said])
        return known

    def _edits(self) -> list[tuple[Link, BaseMessage]]:
        """Return the wordings that the thread has never had. An older one undoes no revision."""
        return [
            (link, said.message)
            for said, link in self._known.items()
            if link.digest != self._items[said].digest and self._is_wanted(said)
        ]

    def _is_wanted(self, said: Said) -> bool:
        item, message = self._items[said], said.message
        if (
            (item.id_hash or item.digest) in self._erased
            or (item.id_hash, item.digest) in self._aside
            or is_stub(message)
            or is_from_a_window(message)
            or (said.is_aside and is_summary(message))
        ):
            return False
        try:
            dump_message(message)
        except InvalidInputError as error:
            self.refused[str(error)] += 1
            return False
        return True

    def _add_new(self) -> int | None:
        """Store the new messages off the current branch, and return the head that it is to have."""
        rows: dict[Said | None, int | None] = {None: None}
        starts: dict[int | None, int] = {}
        """For each new row, the first of the new rows that lead up to it."""
        unkept = self._unkept()
        for said in self._items:
            parent = rows[said] = rows[said.parent]
            if link := self._known.get(said):
                rows[said] = parent if said.is_aside else link.id
                if parent in starts and link.active == CURRENT and not said.is_aside:
                    self._splice(starts[parent], parent, link.id)
            elif said not in unkept and self._is_wanted(said):
                row = self._insert(said, parent)
                if not said.is_aside:
                    rows[said], starts[row] = row, starts.get(parent, row)
        last = rows[self._history.branch[-1]] if self._history.branch else None
        return self._join(starts[last], last) if last in starts else self._thread.head

    def _unkept(self) -> set[Said]:
        """Return the messages of turns whose memory was off or read-only. One may show it."""
        request: dict[Said | None, Said] = {}
        for said, item in self._items.items():
            request[said] = said if item.role == "user" else request.get(said.parent, said)
        marked = {request[s] for s in self._items if s.is_incognito or self._is_unkept(s.message)}
        return {said for said in self._items if request[said] in marked}

    def _insert(self, said: Said, parent: int | None) -> int:
        place = replace(self._thread, head=parent, length=0)
        active = ASIDE if said.is_aside else ABANDONED
        row = messages.insert(self._session, place, said.message, self._date(said), active).id
        self._parents[row], self._dates[row] = parent, said.created_at
        self.added["messages"] += 1
        return row

    def _join(self, first: int, last: int | None) -> int | None:
        """Place the new end of the saver's branch, by its date, among what only the archive has."""
        fork = self._links.get(self._parents[first] or 0)
        if first in self._spliced or (fork and fork.active != CURRENT):
            return last
        for link in self._current[fork.position + 1 if fork else 0 :]:
            if link.id in self._theirs:
                break
            if not link.erased and self._dates[link.id] > self._dates[first]:
                self._splice(first, last, link.id)
                return self._thread.head
            self._parents[first] = link.id
        return last

    def _splice(self, first: int, last: int | None, following: int) -> None:
        """Put new rows right before a row of the current branch."""
        if first in self._spliced:
            return
        self._spliced.add(first)
        before, self._parents[following] = self._parents[following], last
        if before and before not in self._theirs:
            self._parents[first] = before

    def _relink(self, head: int | None, late: dict[int, datetime]) -> None:
        """Leave the branch where it first changes, move the rows, and go to the new head."""
        session, thread, parents = self._session, self._thread, self._parents
        moved = {(x.parent, x.position): x.id for x in self._current if x.parent != parents[x.id]}
        for link in self._links.values():
            # An old wording stays beside its message.
            if link.active == ASIDE and (link.parent, link.position) in moved:
                parents[link.id] = parents[moved[link.parent, link.position]]
        positions = _depths(parents)
        changed = [
            link
            for link in self._current
            if link.id in late
            or (link.parent, link.position) != (parents[link.id], positions[link.id])
        ]
        if changed:
            # The row before it may be a summary that is leaving.
            start = max(0, changed[0].position - 1)
            thread = branches.move_head(session, thread, self._current[start].parent, 0)
            if moved:
                stale = [s.id for s in summaries.every(session, thread) if s.stop > start]
                summaries.delete(session, thread, stale)
        messages.set_active(session, thread.scope, self._replaced, ASIDE)
        places = {row: (parent, positions[row]) for row, parent in parents.items()}
        old = {link.id: (link.parent, link.position) for link in self._links.values()}
        relinking.move(session, thread, {r: p for r, p in places.items() if p != old.get(r)})
        relinking.redate(session, thread, late)
        thread = branches.move_head(session, thread, head, 0)
        if head not in self._links:
            # Else a state that ends here would seem to have missed what `add` appended.
            threads.save(session, replace(thread, listed=head))

    def _date(self, said: Said) -> datetime:
        return said.created_at.astimezone(self._zone)


def _depths(parents: dict[int, int | None]) -> dict[int | None, int]:
    depths: dict[int | None, int] = {None: -1}
    for row in parents:
        unknown: list[int | None] = [row]
        while (last := unknown[-1]) is not None and last not in depths:
            unknown.append(parents[last])
        for depth, found in enumerate(reversed(unknown), depths[unknown[-1]]):
            depths[found] = depth
    return depths
