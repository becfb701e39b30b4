"""The finished window. Where compressing wasn't enough, things give way in turn until it fits."""

import logging
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from langmem_rolling._internal.cache import cached_property
from langmem_rolling.messages.providers.caching import followed_by, style_of, with_marks
from langmem_rolling.messages.text import tool_calls_of
from langmem_rolling.types import Context, Hit
from langmem_rolling.window import attachments
from langmem_rolling.window.clearing import holds_any
from langmem_rolling.window.cut import cut
from langmem_rolling.window.days import led_by
from langmem_rolling.window.draft import Draft
from langmem_rolling.window.forms import in_providers_forms, with_few_marks, without_response_id
from langmem_rolling.window.notes import Notes
from langmem_rolling.window.steps import (
    OPENING,
    Slot,
    Step,
    opened,
    request_in,
    size_of,
    with_calls,
)

logger = logging.getLogger(__name__)

# Cuts come in a few sizes, so that a cut message stays the same from one call to the next.
_CUT_SIZES = 16


@dataclass(frozen=True)
class Window:
    """What the model is given for one call."""

    draft: Draft
    notes: Notes
    slots: list[Slot]
    request: int | None
    """Where the current user message stands in `slots`."""
    room_for_notes: int
    """How many tokens the notes could have taken."""
    recalled: Sequence[Hit] = ()

    @classmethod
    def of(cls, draft: Draft) -> "Window":
        """Return the draft, cut if need be to fit its limit."""
        steps, notes, room_for_notes = _fit(draft)
        if steps:
            attachments.log_what_is_unseen(draft.steps[-1], steps[-1])
        has_gaps = bool(draft.contents.summaries) or len(steps) < len(draft.steps)
        as_given = draft.frame.reader is None
        if draft.with_blocks or draft.has_tool_steps:
            has_gaps = has_gaps or bool(draft.lead)
            steps = in_providers_forms(steps, has_gaps=has_gaps, as_given=as_given)
        slots = list(chain.from_iterable(steps))
        asked = request_in(steps)
        after = (at for at in reversed(range(len(slots))) if slots[at] is asked[0])
        request = next(after) if asked else None
        if draft.with_blocks:
            slots = with_few_marks(slots, [*draft.prompt, *draft.frame.schemas])
        if as_given and (has_gaps or draft.contents.working.cleared or draft.has_lost_text):
            slots = list(map(without_response_id, slots))
        return cls(draft, notes, slots, request, room_for_notes)

    @cached_property
    def opening(self) -> list[BaseMessage]:
        """What stands before the slots: the system messages, Claude's summary, and other notes."""
        notes = self.notes.messages()
        system = [message for message in notes if message.type == "system"]
        return [*self.draft.prompt, *system, *self.draft.lead, *notes[len(system) :]]

    @cached_property
    def tokens(self) -> int:
        budget = self.draft.budget
        notes = self.notes.size(self.draft.frame.counter)
        return budget.limit - budget.room + notes + sum(slot.size for slot in self.slots)

    @property
    def messages(self) -> list[BaseMessage]:
        return [*self.opening, *[slot.message for slot in self.slots]]

    def marked(
        self,
        messages: Sequence[BaseMessage],
        tools: Sequence[Any],
        options: dict[str, Any],
        model: object,
    ) -> tuple[list[BaseMessage], dict[str, Any]]:
        """Return the messages and options of this window's call, with its model's cache marks."""
        if not self.draft.frame.marks_cache:
            return list(messages), options
        # The next call clears a result that had to be cut, and so can't read what this one writes.
        is_cut = any(slot.message.type == "tool" and not slot.whole for slot in self.slots[-1:])
        return with_marks(messages, tools, options, model, writes_end=not is_cut)

    @cached_property
    def context(self) -> Context:
        tokens = self.tokens
        if self.request is not None:
            slot = self.slots[self.request]
            tokens += self.draft.frame.counter.message(slot.message) - slot.size
        return Context(self.messages, tokens, self.notes.summary, list(self.recalled))

    def with_recall(
        self, text: str, hits: Sequence[Hit], tokens: int, *, is_marked: bool
    ) -> "Window":
        """Return the window with a text of about `tokens` added to its request, if that fits."""
        if not text or self.request is None:
            return self
        slot, frame = self.slots[self.request], self.draft.frame
        if frame.marks_cache and style_of(frame.reader):
            longer = followed_by(slot.message, text)
        else:
            # With the excerpts last, a small model recites them instead of answering.
            # With the day's mark after them, it takes the mark's "2 days ago" for the answer.
            longer = led_by(slot.message, text, is_marked=is_marked)
        # Counting takes time, and only near the limit could the exact count matter.
        is_near = self.tokens + 2 * tokens > frame.limit
        slots, guessed = list(self.slots), slot._replace(size=slot.size + tokens)
        slots[self.request] = guessed.showing(longer, frame.counter if is_near else None)
        window = replace(self, slots=slots, recalled=hits)
        return self if is_near and window.tokens > frame.limit else window


def _fit(draft: Draft) -> tuple[list[Step], Notes, int]:
    """Return steps and notes that fit the budget's room together, and the notes' share of it."""
    notes, budget, counter = draft.notes, draft.budget, draft.frame.counter
    least_notes = min(notes.size(counter), budget.least_notes)
    # Working notes are worth more than the middle of a big message.
    wanted = min(notes.size(counter), budget.least_notes + counter.text(notes.working))
    steps = draft.steps
    if draft.with_blocks or draft.has_tool_steps:
        steps = attachments.without_oldest(steps, budget.room - wanted, draft.frame)
    whole = opened(steps, counter)
    if (spare := budget.room - size_of(whole)) >= wanted:
        return whole, notes.within(spare, counter), spare

    squeeze = _Squeeze(draft, steps)
    squeeze.shed(budget.room - least_notes)
    squeeze.spare_request(budget.room - wanted)
    # Once a message is cut anyway, a little more of it is worth less than summaries and recall.
    spare = budget.room - squeeze.least()
    share = max(least_notes if spare >= least_notes else 0, spare // 2, min(wanted, spare * 4 // 5))
    notes = notes.within(share, counter)
    room = budget.room - notes.size(counter)
    fitted = squeeze.cut_to(room - max(0, min(budget.recall, (room - squeeze.least()) // 2)))
    if size_of(fitted) > room:
        raise budget.too_small(size_of(fitted))
    return fitted, notes, share


class _Squeeze:
    """Steps that are being cut down."""

    def __init__(self, draft: Draft, steps: Sequence[Step]) -> None:
        self._draft, self._budget, self._counter = draft, draft.budget, draft.frame.counter
        self._steps, self._request = list(steps), request_in(steps)
        self._attached, self._floor = attachments.newest_attached(steps), draft.budget.least_message
        self._smallest: dict[int, tuple[Slot, int]] = {}
        self._spare_pins, self._spare_request = True, False

    def least(self) -> int:
        """Return the size of the steps with every message cut as far as it may be."""
        return sum(sum(self._leasts(step)) for step in opened(self._steps, self._counter))

    def shed(self, room: int) -> None:
        """Drop what must go for the rest to fit: older steps, parallel calls, the oldest pins."""
        if self.least() <= room:
            return
        last = self._steps[-1]
        optional = [step for step in self._steps[:-1] if step is not self._request]
        self._drop([step for step in optional if not self._draft.must_stay(step)], room)
        if self.least() > room:
            self._steps[-1] = self._thinned(last, max(self._left_for_last(room), room // 2))
        if dropped := self._drop(list(filter(self._draft.must_stay, optional)), room):
            logger.warning(
                "%d pinned messages don't fit in the window, and were left out, oldest first. "
                "They are still in the archive. Raise max_tokens, or pin less.",
                dropped,
            )
        if self.least() > room:
            self._floor, self._spare_pins = 0, False
            self._steps[-1] = self._thinned(last, self._left_for_last(room))

    def _left_for_last(self, room: int) -> int:
        return room - self.least() + sum(self._leasts(self._steps[-1]))

    def spare_request(self, room: int) -> None:
        """Keep a tool loop's request whole if the rest then fits: its middle is still the task."""
        self._spare_request = len(self._steps[-1]) > 1
        if self.least() + self._budget.room // 16 > room:
            self._spare_request = False

    def cut_to(self, room: int) -> list[Step]:
        """Cut the biggest messages to one size, the largest at which all fit."""
        steps = opened(self._steps, self._counter)
        bounds = [list(zip(step, self._leasts(step), strict=True)) for step in steps]

        def total(cap: int) -> int:
            return sum(max(least, min(slot.size, cap)) for step in bounds for slot, least in step)

        cap = max(0, bisect_right(range(max(room, 0) + 1), room, key=total) - 1)
        grain = max(1, self._budget.limit // _CUT_SIZES)
        cap -= cap % grain if cap > 3 * grain else 0
        return [[self._cut(slot, max(least, cap)) for slot, least in step] for step in bounds]

    def _cut(self, slot: Slot, tokens: int) -> Slot:
        result = cut(
            slot, tokens, self._counter, self._draft.frame.addressable, self._draft.questions
        )
        return result if result.size <= tokens or not tokens else self._cut(slot, 0)

    def _leasts(self, step: Step) -> list[int]:
        spared = {id(slot) for slot in self._spared(step)}
        return [slot.size if id(slot) in spared else self._least(slot) for slot in step]

    def _spared(self, step: Step) -> Step:
        """Return what stays whole of a step: all of it, or else the results that are kept."""
        if self._spare_request and step is self._request:
            return step
        if not (self._spare_pins and self._draft.must_stay(step)):
            return []
        kept = [slot for slot in step if holds_any([slot], self._draft.kept_results.values())]
        return next((x for x in (step, kept) if size_of([x]) <= self._budget.room // 2), [])

    def _least(self, slot: Slot) -> int:
        if slot.size <= self._floor or not slot.whole:
            return slot.size
        if slot is self._attached and self._spare_pins:
            # Text can be cut and an attachment can't, so the newest is spared while it has room.
            held = sum(map(self._counter.attachment, attachments.attachments_of(slot.message)))
            if held + 4 * self._floor <= self._budget.room - self._budget.least_notes:
                return min(slot.size, held + 2 * self._floor)
        if id(slot) not in self._smallest:
            self._smallest[id(slot)] = slot, self._cut(slot, 0).size
        return max(self._floor, self._smallest[id(slot)][1])

    def _drop(self, candidates: Sequence[Step], room: int) -> int:
        opening = self._counter.message(OPENING)
        excess = self.least() - room
        gone: set[int] = set()
        for step in candidates:
            if excess <= (-opening if gone else 0):
                break
            excess -= sum(self._leasts(step))
            gone.add(id(step))
        self._steps = [step for step in self._steps if id(step) not in gone]
        return len(gone)

    def _thinned(self, step: Step, room: int) -> Step:
        """Keep as many of a step's parallel calls as fit, the last ones, each with its result."""
        reply = step[0].message
        if len(step) < 3 or not isinstance(reply, AIMessage) or sum(self._leasts(step)) <= room:
            return step
        calls = tool_calls_of(reply)

        def keeping(count: int) -> Step:
            gone = len(calls) - count
            slot = step[0].showing(with_calls(reply, calls[gone:], gone), self._counter)
            fewer = self._cut(slot, self._floor * count).message.model_copy()
            note = f"[{gone} more calls were made here. They don't fit, and are in the archive "
            note += "with their results.]"
            if isinstance(fewer.content, str):
                fewer.content = f"{fewer.content}\n{note}".lstrip()
            else:
                fewer.content = [*fewer.content, {"type": "text", "text": note}]
            ids = {call["id"] for call in calls[gone:]}
            results = [s for s in step[1:] if getattr(s.message, "tool_call_id", None) in ids]
            return [slot.shortened(fewer, self._counter), *results]

        counts = range(1, len(calls))
        fitting = bisect_right(counts, room, key=lambda n: sum(self._leasts(keeping(n))))
        return keeping(max(1, fitting))
