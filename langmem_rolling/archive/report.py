"""Reads all that the inspector shows of a thread. It calls no model, and writes nothing."""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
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
from langmem_rolling.storage.facts import REF_PREFIX
from langmem_rolling.storage.messages import Record
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.summaries import Summary
from langmem_rolling.storage.threads import Thread
from langmem_rolling.types import Explanation, Fact, Source
from langmem_rolling.window.draft import Draft, Frame, load_contents
from langmem_rolling.window.explain import explanations
from langmem_rolling.window.tokens import REPLY_PRIMING, Counter

Point = tuple[int, int]
"""A count of messages, and a count of tokens."""

_MOST_POINTS = 1_000
MAX_CHARACTERS = 4_000
MAX_SOURCES = 5
_BATCH = 1_000


class Said(NamedTuple):
    """A message, without its text."""

    position: int
    created_at: datetime
    tokens: int


class Mark(NamedTuple):
    """A compaction, after `at` messages."""

    at: int
    before: int
    after: int
    summary: Summary


@dataclass(frozen=True)
class Curve:
    window: list[Point]
    archive: list[Point]
    """What the window would be if nothing were compressed."""
    marks: list[Mark]


def trace(said: Sequence[Said], summaries: Sequence[Summary], tokens_now: int) -> Curve:
    """Return the curve. It is exact at each compaction and at the end, and scaled between."""
    totals = [0, *accumulate(message.tokens for message in said)]
    stride = 1 + len(said) // _MOST_POINTS
    marks = _marks(said, totals, summaries)
    window: list[Point] = []
    start, level = 0, 0
    ends = [(mark.at, mark.before, mark.after) for mark in marks]
    for stop, before, after in [*ends, (len(said), tokens_now, tokens_now)]:
        scale = (before - level) / max(totals[stop] - totals[start], 1)
        for at in range(start, stop, stride):
            window.append((at, level + round((totals[at] - totals[start]) * scale)))
        window += [(stop, before), (stop, after)]
        start, level = stop, after
    archive = [(at, totals[at]) for at in (*range(0, len(said), stride), len(said))]
    return Curve(window, archive, marks)


def _marks(said: Sequence[Said], totals: list[int], summaries: Sequence[Summary]) -> list[Mark]:
    positions = [message.position for message in said]
    times = list(accumulate((message.created_at for message in said), max))
    marks: list[Mark] = []
    for summary in sorted(summaries, key=lambda summary: summary.id):
        if summary.tokens_before is None or summary.tokens_after is None:
            continue
        at, level = (marks[-1].at, marks[-1].after) if marks else (0, REPLY_PRIMING)
        # It came after its stretch, and when the window had grown to the size that it recorded.
        grown = bisect_left(totals, totals[at] + summary.tokens_before - level)
        by_then = bisect_right(times, summary.created_at) or len(said)
        at = max(at, bisect_left(positions, summary.stop), min(grown, by_then))
        marks.append(Mark(at, summary.tokens_before, summary.tokens_after, summary))
    return marks


@dataclass(frozen=True)
class Quote:
    """A message as the page shows it."""

    ref: str
    thread: str
    position: int
    role: str
    name: str | None
    created_at: datetime
    tokens: int
    pinned: bool
    text: str
    omitted: int
    """How many characters were left off its end."""


@dataclass(frozen=True)
class SummarySection:
    """A summary, and what it replaced."""

    summary: Summary
    tokens: int
    replaced_tokens: int
    replaced_messages: int
    quotes: list[Quote]
    merged_from: list[Summary]
    merged_into: Summary | None


@dataclass(frozen=True)
class Belief:
    """A fact, with the first of its sources."""

    fact: Fact
    in_window: bool
    quotes: list[Quote]


@dataclass(frozen=True)
class ExplainedReply:
    """A reply, with the request before it and what the model was given."""

    request: Quote | None
    quote: Quote
    given: Explanation


@dataclass(frozen=True)
class Report:
    thread: Thread
    now: datetime
    limit: int | None
    said: list[Said]
    curve: Curve
    tokens: int
    """The window's size now, without recall."""
    shares: dict[str, int]
    working_notes: str
    prompt: list[Quote]
    carried: list[Quote]
    recent: list[Quote]
    recent_count: int
    """How many recent messages there are, quoted or not."""
    stretches: list[SummarySection]
    beliefs: list[Belief]
    replies: list[ExplainedReply]
    titles: dict[str, str]
    """Those of the user's threads, by their ids."""


def read_report(
    core: Core, name: str, limit: int | None, last: int, progress: Callable[[int, int], None]
) -> Report | None:
    """Return the report on a thread, or None if it has no message.

    With no `limit`, it is the one under which the thread's last reply was written.
    """
    counter = core.counter
    with core.database.read() as session:
        thread = threads.find(session, name)
    known = current(core, thread.user_id) if thread and thread.user_id else []
    with core.database.read() as session:
        if (thread := threads.find(session, name)) is None:
            return None
        every = summaries.on_branch(session, thread)
        summarised = max((summary.stop for summary in every), default=0)
        said: list[Said] = []
        quoted: deque[Quote] = deque(maxlen=last)
        answers: deque[tuple[int, Quote | None, Quote]] = deque(maxlen=last)
        request = None
        for start in range(0, thread.length, _BATCH):
            for record in messages.branch(session, thread, start, start + _BATCH):
                quote = _quote(record, name, counter)
                said.append(Said(record.position, record.created_at, quote.tokens))
                if record.position < summarised:
                    quoted.append(quote)
                if quote.role == "user":
                    request = quote
                elif quote.role == "assistant":
                    answers.append((record.id, request, quote))
            progress(start + _BATCH, thread.length)
        given = explanations(core, session, thread, [row for row, *_ in answers], {})
        replies = [
            ExplainedReply(asked, reply, given[row])
            for row, asked, reply in answers
            if row in given
        ]
        limit = limit or (replies[-1].given.limit if replies else None)
        draft = _draft(
            session, core, thread, limit or window_limit(core.settings.max_tokens, core.model)
        )
        held = {f"{REF_PREFIX}{fact.id}" for fact in draft.facts}
        beliefs = [
            Belief(fact, fact.id in held, _sources(session, fact.sources, counter))
            for fact in known
        ]
    if not said:
        return None
    prompt, carried, recent = (
        [_quote(record, name, counter) for record in records]
        for records in (
            draft.contents.prompt,
            draft.contents.carried,
            draft.contents.recent[-last:],
        )
    )
    facts = replace(draft.notes, summaries=(), working="").size(counter)
    facts_and_summaries = replace(draft.notes, working="").size(counter)
    shares = {
        "prompt": sum(quote.tokens for quote in prompt),
        "facts": facts,
        "summaries": facts_and_summaries - facts,
        "working": draft.notes.size(counter) - facts_and_summaries,
        "carried": sum(quote.tokens for quote in carried),
    }
    shares["recent"] = max(0, draft.tokens - sum(shares.values()))
    return Report(
        thread,
        core.settings.now(),
        limit,
        said,
        trace(said, every, draft.tokens),
        draft.tokens,
        shares,
        draft.notes.working,
        prompt,
        carried,
        recent,
        len(draft.contents.recent),
        _stretches(every, said, list(quoted), counter),
        beliefs,
        replies,
        {t.id: t.title for t in list_threads(core, thread.user_id, None, None) if t.title}
        if thread.user_id
        else {},
    )


def _draft(session: Session, core: Core, thread: Thread, limit: int) -> Draft:
    frame = Frame(core.settings, core.counter, limit)
    draft = Draft(frame, load_contents(session, thread))
    _, facts = standing.held(session, thread) if thread.user_id else (True, [])
    if facts is None:
        room, count = draft.budget.facts, core.counter.text
        facts = standing.strongest(session, thread.scope, core.settings, room, count)
    return replace(draft, facts=facts)


def _quote(record: Record, thread: str, counter: Counter) -> Quote:
    message = record.message
    text = full_text(message)
    return Quote(
        record.ref,
        thread,
        record.position,
        role_of(message),
        message.name,
        record.created_at,
        counter.message(message),
        is_pinned(message),
        text[:MAX_CHARACTERS],
        max(0, len(text) - MAX_CHARACTERS),
    )


def _sources(session: Session, sources: tuple[Source, ...], counter: Counter) -> list[Quote]:
    quotes = []
    for source in sources[:MAX_SOURCES]:
        if thread := threads.find(session, source.thread_id):
            if (row := messages.parse_ref(source.message_id)) is None:
                links = messages.links_by(
                    session, thread, "id_hash", [hash_text(source.message_id)]
                )
            else:
                links = messages.links_by(session, thread, "id", [row])
            ids = [link.id for link in links if link.active == messages.CURRENT]
            records = messages.records(session, thread.scope, ids)
            quotes += [_quote(record, thread.name, counter) for record in records]
    return quotes


def _stretches(
    every: list[Summary], said: list[Said], quoted: list[Quote], counter: Counter
) -> list[SummarySection]:
    """Return the summaries, oldest first, each merged one after those that it was made from."""
    parents: dict[int, Summary] = {}
    children: dict[int, list[Summary]] = {summary.id: [] for summary in every}
    around: list[Summary] = []
    for summary in sorted(every, key=lambda s: (s.start, -s.stop, -s.level)):
        while around and around[-1].stop < summary.stop:
            around.pop()
        if around and around[-1].level > summary.level:
            parents[summary.id] = around[-1]
            children[around[-1].id].append(summary)
        around.append(summary)

    totals = [0, *accumulate(message.tokens for message in said)]
    position = attrgetter("position")
    stretches = []
    for summary in sorted(every, key=lambda s: (s.stop, s.level)):
        bounds = summary.start, summary.stop
        first, end = (bisect_left(said, bound, key=position) for bound in bounds)
        start, stop = (bisect_left(quoted, bound, key=position) for bound in bounds)
        merged = children[summary.id]
        stretches.append(
            SummarySection(
                summary,
                counter.text(summary.text or ""),
                totals[end] - totals[first],
                end - first,
                [] if merged else quoted[start:stop],
                merged,
                parents.get(summary.id),
            )
        )
    return stretches
