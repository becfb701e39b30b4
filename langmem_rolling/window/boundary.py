"""Decides what leaves the window at a compaction: old tool results first, then old steps."""

from collections.abc import Sequence
from typing import NamedTuple

from langmem_rolling.storage.summaries import covered
from langmem_rolling.window.clearing import clear_before, position_of
from langmem_rolling.window.draft import COMPRESS_AT, Draft
from langmem_rolling.window.steps import Step, is_user_step, size_of

# Shares of the room. A compaction that frees less than the first would recur at every call.
_WORTHWHILE = 0.15
_LEFT_FULL = 0.5
"""The most that a compaction leaves of an agent's window. All of it is then paid for afresh."""
_CLEARING_SUFFICES = 0.7
_MOST_CLEARED = 0.2
"""Cleared steps say little, and are paid for again at each compaction until they are summarised."""
_LEAST_FREED = 2_800
"""In tokens. A compaction that frees less costs more, in new notes and summary, than it saves."""


class Boundaries(NamedTuple):
    """The positions before which tool results are cleared, and messages summarised."""

    cleared: int
    summarised: int


def current(draft: Draft) -> Boundaries:
    return Boundaries(draft.contents.working.cleared, covered(draft.contents.summaries))


def after_compaction(draft: Draft) -> Boundaries:
    """Return the boundaries for a window that is over. The same ones mean that it is put off."""
    now, frame = current(draft), draft.frame
    recent = [step for step in draft.steps if position_of(step) >= now.summarised]
    excess = draft.tokens - draft.budget.limit
    if not recent:
        return now
    start = _last_steps(draft, recent)
    if not (frame.clears and any(len(step) > 1 for step in recent)):
        return now._replace(summarised=_summarised(draft, recent, start, excess) or now.summarised)

    used, room = draft.free_room + excess, draft.free_room * draft.share_in_use
    room = min(room, used / COMPRESS_AT) if frame.is_forced else room
    whole = [step for step in draft.whole_steps if position_of(step) >= now.summarised]
    kept, end = draft.kept_results.values(), draft.contents.thread.length
    small = clear_before(whole, end, kept, frame.counter, frame.addressable)
    gains = [size_of([old]) - size_of([new]) for old, new in zip(recent, small, strict=True)]
    # What is cleared comes back in part, as working notes.
    noted = frame.counter.text(draft.notes.working)
    growth = min(max(0, draft.working_share - noted), sum(gains) // 4)
    used += growth
    target = min(_LEFT_FULL * room, room - _LEAST_FREED)

    # The model has read the older of two big results. It needs the newer one more.
    clear = start
    while clear < len(recent) - 1 and used - sum(gains[:clear]) > room:
        if max(gains[clear:-1]) < _WORTHWHILE * room:
            break
        clear += 1
    used -= sum(gains[:clear])
    pile = size_of(step for step in recent[:start] if position_of(step) < now.cleared)
    overdue = pile * 3 // 4 if pile > max(_MOST_CLEARED * room, _LEAST_FREED) else 0
    while clear and used - overdue + gains[clear - 1] <= target:
        clear -= 1
        used += gains[clear]

    freed = sum(gains[:clear])
    cleared = max(now.cleared, position_of(recent[clear])) if freed > 0 else now.cleared
    if used > _CLEARING_SUFFICES * room or overdue:
        steps = [*small[:clear], *recent[clear:]]
        first = _first_to_keep(draft, steps, start, max(used - target, overdue))
        if stop := _summarised(draft, steps, first, excess - freed, widen=first == start):
            return Boundaries(max(cleared, stop), stop)
    is_worthwhile = freed >= _WORTHWHILE * room or excess > 0 or frame.is_forced
    return now._replace(cleared=cleared) if is_worthwhile else now


def _last_steps(draft: Draft, steps: Sequence[Step]) -> int:
    """Return where the steps begin that `keep_last` and `keep_tokens` leave word for word."""
    frame, room, settings = draft.frame, draft.free_room, draft.frame.settings
    if (tokens := settings.keep_tokens) is None:
        tokens = min((draft.tokens if frame.is_forced else frame.limit) // 10, room // 4)
    # A compaction must free something too.
    tokens = min(tokens, int(room * (settings.compact_at or COMPRESS_AT) * 2 / 3))
    start, messages = len(steps), settings.keep_last
    while start and (messages > 0 or size_of([steps[start - 1]]) <= tokens):
        start -= 1
        messages -= sum(slot.record is not None for slot in steps[start])
        tokens -= size_of([steps[start]])
    return start


def _first_to_keep(draft: Draft, steps: Sequence[Step], latest: int, to_free: float) -> int:
    """Return the first step to keep, at a turn's start if possible, to free so many tokens."""
    first, request = 0, _opening(steps, latest)
    while first < latest and to_free > 0:
        if not (draft.must_stay(steps[first]) or first == request):
            to_free -= size_of([steps[first]])
        first += 1
    return next((at for at in range(first, latest) if is_user_step(steps[at])), first)


def _summarised(
    draft: Draft, recent: Sequence[Step], start: int, excess: int, widen: bool = True
) -> int | None:
    """Return the position from which messages stay, at about the step `start`, if any should go.

    `excess` is by how many tokens the window passes its limit.
    """
    budget = draft.budget
    # A short turn stays whole. Of a long tool loop, only the request and the newest steps do.
    opening = _opening(recent, start)
    in_use = size_of(recent) if draft.frame.is_forced else budget.room * draft.share_in_use
    short = min(budget.room, in_use) // 4
    if widen and opening is not None and size_of(recent[opening + 1 : start]) <= short:
        start = opening

    least = [sum(min(slot.size, budget.least_message) for slot in step) for step in recent]
    needed = sum(least[start:]) + budget.least_message
    crowded = sum(least) + budget.least_message > budget.room - budget.least_notes
    if needed > budget.room - budget.least_notes:
        while start < len(recent) - 1 and needed > budget.room // 2:
            needed -= least[start]
            start += 1

    opening = _opening(recent, start)
    freed = size_of(
        step
        for at, step in enumerate(recent[:start])
        if at != opening and not draft.must_stay(step)
    )
    urgent = draft.frame.is_forced or (excess > 0 and (crowded or freed >= excess))
    if freed < (1 if urgent else _WORTHWHILE * draft.free_room * draft.share_in_use):
        return None
    # A result that has no call is a step of its own, but may stand among another step's results.
    return min(position_of(step) for step in recent[start:])


def _opening(steps: Sequence[Step], start: int) -> int | None:
    return next((at for at in reversed(range(start + 1)) if is_user_step(steps[at])), None)
