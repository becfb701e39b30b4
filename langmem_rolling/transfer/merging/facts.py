"""Merges a file's facts, with their sources and history, into a user's."""

from collections import defaultdict
from collections.abc import Sequence

from langmem_rolling.facts import ledger
from langmem_rolling.storage import facts
from langmem_rolling.storage.facts import BARRED, STATED, FactRow
from langmem_rolling.storage.protocol import Session
from langmem_rolling.transfer.readers.conversation import Statement


class FactMerge:
    """Learns each fact's sources while the messages are merged, and then takes the facts."""

    def __init__(self) -> None:
        self._sources: dict[int, list[int]] = defaultdict(list)
        self._known_before: set[int] = set()
        self.rows: dict[int, int] = {}
        """The row of each key among the facts that were taken last."""
        self._lost: set[int] = set()

    def cite(self, keys: Sequence[int], message: int, *, is_new: bool) -> None:
        for key in keys:
            self._sources[key].append(message)
            if not is_new:
                self._known_before.add(message)

    def lose(self, keys: Sequence[int]) -> None:
        """Note that these facts came from a text that has since been erased or revised."""
        self._lost.update(keys)

    def take(self, session: Session, scope: int, statements: Sequence[Statement]) -> int:
        """Store the facts that are new, and return their count."""
        states = facts.read_states(session, scope, self._known_before)
        known = defaultdict(list)
        for fact in facts.every(session, scope):
            known[fact.digest].append(fact)
        rows = self.rows = {}
        added = set()
        for said in statements:
            digest, sources = ledger.digest_of(said.text), self._sources.get(said.key, [])
            if same := _same(known[digest], said):
                rows[said.key] = same.id
            elif any(states.get(source) == BARRED for source in sources) or (
                said.key in self._lost and said.stated != STATED
            ):
                continue
            else:
                new = _row(said, digest)
                rows[said.key] = ledger.insert(session, scope, new).id
                added.add(rows[said.key])
            facts.add_sources(session, scope, rows[said.key], sources)
        pairs = [
            (rows[said.key], rows[later])
            for said in statements
            for later in said.superseded_by
            if said.key in rows and later in rows and rows[said.key] != rows[later]
            # Of two facts that the memory knew, it knows the order better than the file does.
            if added & {rows[said.key], rows[later]}
        ]
        facts.add_successions(session, scope, pairs)
        sourced = {row for key, row in rows.items() if key in self._sources}
        ledger.settle(session, scope, sourced.union(*pairs))
        if added:
            facts.expire_standing(session, scope)
        self._sources, self._known_before, self._lost = defaultdict(list), set(), set()
        return len(added)


def _same(alike: list[FactRow], said: Statement) -> FactRow | None:
    """Return the fact that this is. One that was superseded and said again stands twice."""
    begun_together = [fact for fact in alike if fact.valid_from == said.valid_from]
    both_current = [fact for fact in alike if fact.is_current and said.is_current]
    return next(iter(begun_together + both_current), None)


def _row(said: Statement, digest: int) -> FactRow:
    dates = said.valid_from, said.mentioned_at
    return FactRow(said.text, digest, said.stated, *dates, said.mentions, True, said.is_current)
