"""A window as it would be if nothing more were compressed or cut: its contents and budget."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, tzinfo
from itertools import takewhile
from operator import attrgetter
from typing import Any, Literal

from langchain_core.messages import BaseMessage

from langmem_rolling._internal.cache import cached_property
from langmem_rolling.errors import WindowTooSmallError
from langmem_rolling.messages.text import content_text, role_of, tool_calls_of
from langmem_rolling.settings import Settings
from langmem_rolling.storage import messages, summaries, threads, working_notes
from langmem_rolling.storage.facts import FactRow
from langmem_rolling.storage.messages import Record
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.summaries import Summary, covered
from langmem_rolling.storage.threads import Thread
from langmem_rolling.storage.working_notes import WorkingNotes
from langmem_rolling.window.changes import NO_CHANGES, Changes
from langmem_rolling.window.clearing import clear_before, holds_any, kept_results
from langmem_rolling.window.cut import questions_in
from langmem_rolling.window.days import with_days
from langmem_rolling.window.notes import Notes, without_quotes
from langmem_rolling.window.provider_summaries import compactions_in, placed
from langmem_rolling.window.steps import (
    ERASED,
    Slot,
    Step,
    arrange,
    is_pinned_step,
    opened,
    request_in,
    sendable,
    size_of,
)
from langmem_rolling.window.tokens import REPLY_PRIMING, Counter

COMPRESS_AT = 0.8
COMPRESS_AHEAD_AT = 0.65
"""In the background a compaction starts earlier, to be done before its room is needed."""
_AGENTS_COMPRESS_AT = 0.95
"""Of the free room. Each compaction breaks the prompt cache, and an agent makes many calls."""
_WORKING_NOTES, _MOST_WORKING_NOTES = 700, 3_000

Purpose = Literal["model call", "state", "state of dicts"]
"""What a window is for. A graph's state must leave room for a prompt that we aren't shown."""


@dataclass(frozen=True)
class Budget:
    """A limit, and the part of it that can't be compressed."""

    limit: int
    prompt: int
    schemas: int
    recall: int

    @property
    def room(self) -> int:
        """What is left for notes, messages and recall."""
        return self.limit - self.prompt - self.schemas

    @property
    def notes(self) -> int:
        """The share of facts and summaries together."""
        return min(self.limit * 3 // 10, self.room * 2 // 5)

    @property
    def facts(self) -> int:
        return self.notes // 3

    @property
    def least_notes(self) -> int:
        """What the notes keep when room is short."""
        return self.notes // 3

    @property
    def least_message(self) -> int:
        """The size below which a cut message is of no use."""
        return min(80, self.room // 4)

    def too_small(self, messages: int) -> WindowTooSmallError:
        return WindowTooSmallError(
            f"The window can't fit in {self.limit} tokens: the system prompt takes {self.prompt}, "
            f"the tool schemas and response format {self.schemas}, and the messages at least "
            f"{messages}. Raise max_tokens, shorten the prompt, or pass fewer tools."
        )


@dataclass(frozen=True)
class Contents:
    """A thread's current branch, as its summaries and the messages that stay verbatim."""

    thread: Thread
    prompt: list[Record]
    """The system messages that open the thread."""
    summaries: list[Summary]
    carried: list[Record]
    """What stays though it is summarised: pins, `keep_tools`, and the request being answered."""
    recent: list[Record]
    listed: frozenset[int] = frozenset()
    """The row ids of the list that the window is for."""
    working: WorkingNotes = working_notes.NONE
    borrows_tool_work: bool = False
    """Whether it holds another thread's summaries of tool steps."""

    @cached_property
    def kept(self) -> list[Record]:
        """What the window shows. Of turns that overlap, each must end with its own request."""
        records = self.carried + self.recent
        for at in reversed(range(len(records))):
            if records[at].id in self.listed and role_of(records[at].message) == "user":
                return records[:at] + [r for r in records[at:] if r.id in self.listed]
        return records

    @property
    def request(self) -> Record | None:
        """The newest user message."""
        return next((r for r in reversed(self.kept) if role_of(r.message) == "user"), None)


def load_contents(
    session: Session,
    thread: Thread,
    at_hand: Mapping[int, BaseMessage] | None = None,
    listed: frozenset[int] = frozenset(),
    known: Sequence[Record] = (),
) -> Contents:
    """Read a window's contents. The cost follows the window, not the thread.

    `known` is how the thread went on after its summaries when it was last read, in this epoch.
    """
    shown = summaries.shown(session, thread)
    start = covered(shown)
    known = known[bisect_left(known, start, key=attrgetter("position")) :]
    unread = known[-1].position + 1 if known else start
    prompt, pins, rest = messages.for_window(session, thread, unread, at_hand or {})
    staying = [record for record in pins if record.position < start]
    recent = [*([] if start else prompt), *known, *rest]
    working = working_notes.NONE
    if start or known or any(role_of(record.message) == "tool" for record in recent):
        working = working_notes.get(session, thread)
    if not start:
        prompt = list(takewhile(lambda record: role_of(record.message) == "system", recent))
        return Contents(thread, prompt, shown, [], recent[len(prompt) :], listed, working)

    for at in working.kept:
        staying += messages.branch(session, thread, at, min(at + 1, start), at_hand)
    carried = {
        record.position: record
        for anchor in staying
        for record in step_around(session, thread, anchor)
        if (prompt[-1].position if prompt else -1) < record.position < start
    }
    wanted = _own_turn(session, thread, listed, recent)
    if not recent or role_of(recent[0].message) != "user":
        opening = messages.nearest(session, thread, ("user",), start - 1, back=True)
        wanted += [] if opening is None else [opening]
    for at in wanted:
        carried |= {r.position: r for r in messages.branch(session, thread, at, at + 1, at_hand)}
    in_order = [carried[at] for at in sorted(carried)]
    return Contents(thread, prompt, shown, in_order, recent, listed, working)


def _own_turn(
    session: Session, thread: Thread, listed: frozenset[int], recent: Sequence[Record]
) -> list[int]:
    """Return where a run's request and last step are, if runs beside it had them summarised."""
    own = {record.id: role_of(record.message) for record in recent if record.id in listed}
    is_alone = recent and len(own) == len(recent)
    if not listed or is_alone or "user" in own.values():
        return []
    links = messages.links_by(session, thread, "id", listed)
    gone = [x for x in links if x.active == messages.CURRENT and not x.erased and x.id not in own]
    if (request := max((x.position for x in gone if x.role == "user"), default=None)) is None:
        return []
    reply = max((x.position for x in gone if x.role == "assistant"), default=-1)
    if reply < request or next(iter(own.values()), None) == "assistant":
        return [request]
    return [request, *(link.position for link in gone if link.position >= reply)]


def reload_contents(
    session: Session, old: Contents, at_hand: Mapping[int, BaseMessage]
) -> Contents:
    """Read a window's contents again, after a wait in which the thread may have changed."""
    current = threads.get(session, old.thread.id)
    return load_contents(
        session, current, at_hand if current.epoch == old.thread.epoch else None, old.listed
    )


def step_around(session: Session, thread: Thread, record: Record) -> list[Record]:
    """Return a message with the call that it answers, and with that reply's results."""
    if role_of(record.message) != "tool" and not tool_calls_of(record.message):
        return [record]
    others = ("assistant", "user", "system", "framework")
    start = messages.nearest(session, thread, others, record.position, back=True)
    stop = messages.nearest(session, thread, others, record.position + 1, back=False)
    return messages.branch(session, thread, start or 0, stop)


@dataclass(frozen=True)
class Frame:
    """What surrounds the conversation in one model call."""

    settings: Settings
    counter: Counter
    limit: int
    prompt: Sequence[BaseMessage] = ()
    """The caller's system messages. With none, those that open the stored thread are used."""
    schemas: Sequence[Any] = ()
    changes: Changes = NO_CHANGES
    addressable: bool = True
    """Whether there is an archive to point into."""
    reserved: int = 0
    is_dated: bool = False
    """Whether it shows dates even with no archive to point into."""
    attachment_bytes: int | None = None
    """The most that the provider was found to take."""
    reader: object = None
    """The model that will read the window, where it is known."""
    marks_cache: bool = False
    """Whether the window may be given cache marks."""
    is_forced: bool = False
    """Whether to compact as if the window had reached its limit."""
    purpose: Purpose = "model call"
    timezone: tzinfo | None = None
    """The user's, where it is known. Else days are counted in the clock's."""

    @property
    def clears(self) -> bool:
        """A plain dict has no room for the mark that tells a cleared result from an edit."""
        return self.purpose != "state of dicts"


@dataclass(frozen=True)
class Draft:
    """A thread's contents and facts in a frame. Making one reads and calls nothing."""

    frame: Frame
    contents: Contents
    facts: Sequence[FactRow] = ()

    def with_frame(self, **fields: Any) -> "Draft":
        return replace(self, frame=replace(self.frame, **fields))

    def with_contents(self, **fields: Any) -> "Draft":
        return replace(self, contents=replace(self.contents, **fields))

    @cached_property
    def prompt(self) -> list[BaseMessage]:
        given = self.frame.prompt or [record.message for record in self.contents.prompt]
        return [sendable(message) for message in given]

    @cached_property
    def budget(self) -> Budget:
        frame = self.frame
        fixed = REPLY_PRIMING + sum(map(frame.counter.message, [*self.prompt, *self.lead]))
        fixed += frame.reserved + frame.counter.loaded_schemas(frame.schemas, self.with_blocks)
        recall = frame.settings.recall_budget(frame.limit)
        return Budget(frame.limit, fixed, frame.counter.schemas(frame.schemas), recall)

    @cached_property
    def with_blocks(self) -> list[BaseMessage]:
        """The messages whose content is a list of blocks."""
        return [r.message for r in self._records if type(r.message.content) is list]

    @cached_property
    def _records(self) -> Sequence[Record]:
        return self.frame.changes.applied_to(self.contents.kept, self.contents.thread)

    @property
    def has_lost_text(self) -> bool:
        """Whether anything was erased or revised, which a provider's own memory may still hold."""
        return bool(self.contents.thread.epoch or self.contents.thread.scope_epoch)

    @cached_property
    def _shown(self) -> tuple[list[BaseMessage], Sequence[Record]]:
        frame, records = self.frame, self._records
        if not any(map(compactions_in, self.with_blocks)):
            return [], records
        # What is withheld stays in its thread, so even a later block of that thread may repeat it.
        most = 0 if (thread := self.contents.thread).epoch else frame.limit // 4
        return placed(records, frame.reader, frame.counter, most, thread.scope_epoch)

    @property
    def lead(self) -> list[BaseMessage]:
        """Claude's own summary, which must come before all but the system messages."""
        return self._shown[0]

    @cached_property
    def zone(self) -> tzinfo | None:
        """The zone of its dates. With no archive, nothing knows when a message was said."""
        frame, zone = self.frame, self.frame.timezone or self.frame.settings.zone
        return zone if frame.addressable or frame.is_dated else None

    @cached_property
    def notes(self) -> Notes:
        facts, role = self.facts, self.frame.settings.summary_role
        contents, shown = self.contents, self.contents.summaries
        if contents.carried and (request := contents.request):
            shown = [
                without_quotes(summary, content_text(request.message))
                if summary.extractive and summary.start <= request.position < summary.stop
                else summary
                for summary in shown
            ]
        working, addressable = contents.working, self.frame.addressable
        has_read_tools = working.cleared > 0 or contents.borrows_tool_work
        return Notes(facts, shown, role, addressable, working.text, self.zone, has_read_tools)

    @cached_property
    def whole_steps(self) -> list[Step]:
        """The steps with nothing cleared."""
        counter, shown = self.frame.counter, self._shown[1]
        if not shown and self.contents.thread.length > len(self.contents.prompt):
            return [[Slot(ERASED, counter.message(ERASED), None)]]
        steps = arrange(shown, counter)
        if self.zone is None or self.frame.purpose != "model call":
            return steps
        # Summaries of the same day need no mark after them. Facts always do.
        span = self.contents.summaries[0].span if self.contents.summaries else None
        known = date.min if self.facts else span[0].astimezone(self.zone).date() if span else None
        return with_days(steps, self.zone, counter, known)

    @cached_property
    def steps(self) -> list[Step]:
        frame, working = self.frame, self.contents.working
        if not (working.cleared and frame.clears):
            return self.whole_steps
        return clear_before(
            self.whole_steps, working.cleared, working.kept, frame.counter, frame.addressable
        )

    @cached_property
    def has_tool_steps(self) -> bool:
        return max(map(len, self.whole_steps), default=0) > 1

    @cached_property
    def kept_results(self) -> dict[object, int]:
        """The positions of the results that `keep_tools` holds in the window."""
        if not self.has_tool_steps:
            return {}
        return kept_results(self.whole_steps, self.frame.settings.keep_tools, self.free_room // 3)

    @cached_property
    def questions(self) -> list[str]:
        """What the user asks, by which a big message is cut."""
        request = request_in(self.whole_steps)
        return questions_in(request[0].record.message) if request and request[0].record else []

    def must_stay(self, step: Step) -> bool:
        """Tell whether a step is pinned, or is held by `keep_tools`."""
        return is_pinned_step(step) or holds_any(step, self.kept_results.values())

    @cached_property
    def free_room(self) -> int:
        """The room that a compaction can win back. A tool loop's request never leaves it."""
        steps = self.whole_steps
        if not steps or len(steps[-1]) == 1:
            return self.budget.room
        return max(self.budget.room - size_of([request_in(steps)]), self.budget.room // 4)

    @cached_property
    def working_share(self) -> int:
        """The most that working notes take. Where no tool was called they hold little."""
        if not (self.has_tool_steps or self.contents.working.cleared):
            return min(self.budget.notes // 4, _WORKING_NOTES // 2)
        wanted = min(max(self.free_room // 5, _WORKING_NOTES), _MOST_WORKING_NOTES)
        return min(wanted, self.free_room * 9 // 20)

    @cached_property
    def tokens(self) -> int:
        """The window's size, without recall."""
        counter = self.frame.counter
        said = self.notes.size(counter) + size_of(opened(self.steps, counter))
        return self.budget.limit - self.budget.room + said

    @property
    def in_background(self) -> bool:
        return self.frame.settings.background and self.frame.addressable

    @property
    def is_over(self) -> bool:
        """Whether it is time to compress."""
        budget, share = self.budget, COMPRESS_AHEAD_AT if self.in_background else COMPRESS_AT
        chosen = self.frame.settings.compact_at
        spare = (1 - (chosen or share)) * budget.limit
        if self.has_tool_steps and not chosen:
            # Else a long prompt or request would leave an agent few steps between compactions.
            spare = (1 - share) * self.free_room
            if not self.in_background and self.frame.purpose == "model call":
                spare = min(
                    spare, max(budget.recall / 2, (1 - _AGENTS_COMPRESS_AT) * self.free_room)
                )
        return self.frame.is_forced or self.tokens > budget.limit - spare

    @property
    def share_in_use(self) -> float:
        """The part of the usual room that a window fills, if `compact_at` makes that less."""
        return min(1.0, (self.frame.settings.compact_at or 1) / COMPRESS_AT)

    @property
    def lacks_summary(self) -> bool:
        """Whether a revision or an erasure has left a summary to redo."""
        return any(summary.text is None for summary in self.contents.summaries)

    @property
    def lacks_notes(self) -> bool:
        """Whether the working notes were written for other summaries than these, or never."""
        return self.contents.working.covered != covered(self.contents.summaries)

    @property
    def is_outdated(self) -> bool:
        return self.lacks_summary or self.lacks_notes
