"""Reads all that the inspector shows of a thread. It calls no model, and writes nothing."""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

from langmem_rolling._internal.core import Core
from langmem_rolling.archive.browsing import list_threads
from langmem_rolling.facts import standing
from langmem_rolling.facts.known import current
from langmem_rolling.messages.identity import hash_text, is_pinned
from langmem_rolling.messages.providers.limits import window_limit
from langmem_rolling.messages.text import full_text, role_of
from langmem_rolling.storage import messages, summaries, threads
from langmem_rolling.storage.messages import Record
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.summaries import Summary
from langmem_rolling.storage.threads import Thread
from langmem_rolling.types import Explanation, Fact
from langmem_rolling.window.draft import Draft, Frame, load_contents
from langmem_rolling.window.explain import explanations
from langmem_rolling.window.tokens import REPLY_PRIMING, Counter

Point = tuple[int, int]
"""A count of messages, and a count of tokens."""

_MOST_POINTS = 1_000
_MOST_CHARACTERS = 4_000
_MOST_SOURCES = 5
_BATCH = 1_000


class Quote:
    """As much of a message as the page shows. `omitted` counts the characters left off its end."""

    def __init__(self, record: Record, thread: Thread, counter: Counter) -> None:
        message, text = record.message, full_text(record.message)
        self.thread, self.position, self.ref = thread.name, record.position, record.ref
        self.role, self.name, self.created_at = role_of(message), message.name, record.created_at
        self.tokens, self.pinned = counter.message(message), is_pinned(message)
        self.text, self.omitted = text[:_MOST_CHARACTERS], max(0, len(text) - _MOST_CHARACTERS)


class Reply(NamedTuple):
    request: Quote | None
    quote: Quote
    given: Explanation


class Belief(NamedTuple):
    """A fact, with the first of its sources."""

    fact: Fact
    in_window: bool
    quotes: list[Quote]


class Mark(NamedTuple):
    """A compaction after `at` messages, with the window's tokens before and after it."""

    at: int
    before: int
    after: int
    summary: Summary


@dataclass
class Stretch:
    """A summary, and what it replaced."""

    summary: Summary
    tokens: int
    replaced_tokens: int
    replaced_messages: int
    quotes: list[Quote]
    merged_from: list[Summary] = field(default_factory=list)
    merged_into: Summary | None = None


class Report:
    """A thread as the page shows it, with the `last` of its replies and of its messages quoted.

    With no `limit`, it takes the one under which the thread's last reply was written.
    """

    def __init__(
        self,
        core: Core,
        name: str,
        limit: int | None,
        last: int,
        progress: Callable[[int, int], None],
    ) -> None:
        self._core, self._last, self.now = core, last, core.settings.now()
        with core.database.read() as session:
            owner = (thread := threads.find(session, name)) and thread.user_id
        facts = current(core, owner) if owner else []
        listed = list_threads(core, owner, None, None) if owner else []
        self.titles = {thread.id: thread.title for thread in listed if thread.title}
        self.dates: list[datetime] = []
        """Of each message. It stays empty if there is no such thread."""
        self._positions: list[int] = []
        self._totals = [0]
        """By a count of messages, their tokens."""
        with core.database.read() as session:
            if thread := threads.find(session, name):
                self.thread, every = thread, summaries.on_branch(session, thread)
                quoted = self._read_messages(session, every, progress)
                self.limit = limit or (self.replies[-1].given.limit if self.replies else None)
                self._read_window(session, facts)
                self.marks = list(self._marks(every))
                self.stretches = list(self._stretches(every, quoted))

    def archive_line(self) -> list[Point]:
        """Return what the window would be if nothing were compressed."""
        count = len(self.dates)
        return [(at, self._totals[at]) for at in (*self._steps(0, count), count)]

    def window_line(self) -> list[Point]:
        """Return the size that each reply's window had, and estimates where none was recorded.

        The estimates are exact at each compaction and at the end, and scaled between. They know
        only of summaries, so they miss each clearing of old tool results.
        """
        estimates: list[Point] = []
        start, level, totals = 0, 0, self._totals
        end = len(self.dates), self.tokens, self.tokens, None
        for stop, before, after, _ in [*self.marks, end]:
            scale = (before - level) / max(totals[stop] - totals[start], 1)
            for at in self._steps(start, stop):
                estimates.append((at, level + round((totals[at] - totals[start]) * scale)))
            estimates += [(stop, before), (stop, after)]
            start, level = stop, after
        sent = [(self._count(reply.quote.position), reply.given.tokens) for reply in self.replies]
        if not sent:
            return estimates
        first, last = sent[0][0], sent[-1][0]
        goes_on_unrecorded = any(mark.at > last + 1 for mark in self.marks)
        earlier = [point for point in estimates if point[0] < first]
        later = [point for point in estimates if point[0] > last and goes_on_unrecorded]
        return earlier + sent + later

    def _steps(self, start: int, stop: int) -> range:
        return range(start, stop, 1 + len(self.dates) // _MOST_POINTS)

    def _count(self, position: int) -> int:
        """Return how many messages come before a position, which also counts erased ones."""
        return bisect_left(self._positions, position)

    def _read_messages(
        self, session: Session, every: list[Summary], progress: Callable[[int, int], None]
    ) -> list[Quote]:
        """Measure every message, and return the last of those that summaries have replaced."""
        thread, request = self.thread, None
        summarised = max((summary.stop for summary in every), default=0)
        quoted: deque[Quote] = deque(maxlen=self._last)
        answers: deque[tuple[int, Quote | None, Quote]] = deque(maxlen=self._last)
        for start in range(0, thread.length, _BATCH):
            for record in messages.branch(session, thread, start, start + _BATCH):
                quote = Quote(record, thread, self._core.counter)
                self.dates.append(record.created_at)
                self._positions.append(record.position)
                self._totals.append(self._totals[-1] + quote.tokens)
                if record.position < summarised:
                    quoted.append(quote)
                if quote.role == "user":
                    request = quote
                elif quote.role == "assistant":
                    answers.append((record.id, request, quote))
            progress(start + _BATCH, thread.length)
        given = explanations(self._core, session, thread, [row for row, *_ in answers], {})
        self.replies = [
            Reply(asked, said, given[row]) for row, asked, said in answers if row in given
        ]
        return list(quoted)

    def _read_window(self, session: Session, facts: list[Fact]) -> None:
        """Work out what the window holds now, without recall, and each part's tokens."""
        thread, settings, counter = self.thread, self._core.settings, self._core.counter
        limit = self.limit or window_limit(settings.max_tokens, self._core.model)
        draft = Draft(Frame(settings, counter, limit), load_contents(session, thread))
        _, held = standing.held(session, thread) if thread.user_id else (True, [])
        if held is None:
            room = draft.budget.facts
            held = standing.strongest(session, thread.scope, settings, room, counter.text)
        draft = replace(draft, facts=held)
        notes, contents, ids = draft.notes, draft.contents, {fact.ref for fact in held}
        self.beliefs = [Belief(x, x.id in ids, list(self._sources(session, x))) for x in facts]
        self.prompt = [Quote(record, thread, counter) for record in contents.prompt]
        self.carried = [Quote(record, thread, counter) for record in contents.carried]
        self.recent = [Quote(record, thread, counter) for record in contents.recent[-self._last :]]
        self.recent_count, self.working_notes = len(contents.recent), notes.working
        only_facts = replace(notes, summaries=(), working="").size(counter)
        with_summaries = replace(notes, working="").size(counter)
        self.tokens = draft.tokens
        self.shares = {
            "prompt": sum(quote.tokens for quote in self.prompt),
            "facts": only_facts,
            "summaries": with_summaries - only_facts,
            "working": notes.size(counter) - with_summaries,
            "carried": sum(quote.tokens for quote in self.carried),
        }
        self.shares["recent"] = max(0, draft.tokens - sum(self.shares.values()))

    def _sources(self, session: Session, fact: Fact) -> Iterator[Quote]:
        for source in fact.sources[:_MOST_SOURCES]:
            if thread := threads.find(session, source.thread_id):
                row = messages.parse_ref(source.message_id)
                column, value = ("id", row) if row else ("id_hash", hash_text(source.message_id))
                links = messages.links_by(session, thread, column, [value])
                rows = [link.id for link in links if link.active == messages.CURRENT]
                for record in messages.records(session, thread.scope, rows):
                    yield Quote(record, thread, self._core.counter)

    def _marks(self, every: list[Summary]) -> Iterator[Mark]:
        times, at, level = list(accumulate(self.dates, max)), 0, REPLY_PRIMING
        for summary in sorted(every, key=attrgetter("id")):
            if summary.tokens_before is None or summary.tokens_after is None:
                continue
            # It came after its stretch, and when the window had grown to the size that it recorded.
            grown = bisect_left(self._totals, self._totals[at] + summary.tokens_before - level)
            by_then = bisect_right(times, summary.created_at) or len(times)
            at, level = (
                max(at, self._count(summary.stop), min(grown, by_then)),
                summary.tokens_after,
            )
            yield Mark(at, summary.tokens_before, level, summary)

    def _stretches(self, every: list[Summary], quoted: list[Quote]) -> Iterator[Stretch]:
        """Yield the summaries by their starts, each merged one before its parts."""
        positions = [quote.position for quote in quoted]
        around: list[Stretch] = []
        for summary in sorted(every, key=lambda s: (s.start, -s.stop, -s.level)):
            first, end = self._count(summary.start), self._count(summary.stop)
            start, stop = (
                bisect_left(positions, summary.start),
                bisect_left(positions, summary.stop),
            )
            tokens = self._core.counter.text(summary.text or "")
            replaced = self._totals[end] - self._totals[first]
            stretch = Stretch(summary, tokens, replaced, end - first, quoted[start:stop])
            while around and around[-1].summary.stop < summary.stop:
                around.pop()
            if around and around[-1].summary.level > summary.level:
                stretch.merged_into = around[-1].summary
                around[-1].merged_from.append(summary)
            around.append(stretch)
            yield stretch
