"""Restores what a file's replies were given, once its messages and facts have their rows."""

from collections.abc import Mapping

from langmem_rolling.storage import references, summaries
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.references import SummaryReference, checksum
from langmem_rolling.storage.threads import Thread
from langmem_rolling.transfer.readers.conversation import Place, Reply


class ReplyMerge:
    """Turns a file's keys into row ids. What wasn't imported is counted as missing."""

    def __init__(self) -> None:
        self._threads: dict[int, tuple[Thread, Mapping[int, int]]] = {}
        self._summaries: dict[int, dict[int, int]] = {}

    def note(self, number: int, thread: Thread, rows: Mapping[int, int]) -> None:
        """Note which thread one of the file's became, and the row of each of its keys."""
        if number == 0:
            # Another export begins, with numbers of its own.
            self._threads, self._summaries = {}, {}
        self._threads[number] = thread, rows

    def take(self, session: Session, reply: Reply, fact_rows: Mapping[int, int]) -> None:
        if (row := self._row(reply.place)) is None:
            return
        given, (thread, _) = reply.given, self._threads[reply.place[0]]
        written = self._summaries_of(session, thread) if given.summaries else {}
        restored = given._replace(
            facts=[fact_rows[key] for key in given.facts if key in fact_rows],
            summaries=[
                SummaryReference(written[summary.checksum], summary.checksum)
                for summary in given.summaries
                if summary.checksum in written
            ],
            recalled=[
                excerpt._replace(message=message)
                for excerpt, place in zip(given.recalled, reply.quoted, strict=True)
                if (message := self._row(place))
            ],
            missing=0,
        )
        restored = restored._replace(missing=given.held - restored.held)
        references.save(session, thread.scope, row, restored)

    def _row(self, place: Place) -> int | None:
        number, key = place
        return self._threads[number][1].get(key) if number in self._threads else None

    def _summaries_of(self, session: Session, thread: Thread) -> dict[int, int]:
        """Return the row ids of a thread's summaries, by checksum."""
        if thread.id not in self._summaries:
            every = summaries.every(session, thread)
            self._summaries[thread.id] = {checksum(s.text): s.id for s in every if s.text}
        return self._summaries[thread.id]
