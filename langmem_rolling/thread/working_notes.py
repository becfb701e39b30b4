"""Brings a window's working notes up to date, and with them what is cleared and what is kept."""

from collections.abc import Sequence
from dataclasses import replace

from langmem_rolling.errors import WindowTooSmallError
from langmem_rolling.messages.secrets import without_secrets
from langmem_rolling.messages.text import content_text, full_text
from langmem_rolling.storage import lineage, messages, summaries, threads
from langmem_rolling.storage import working_notes as stored
from langmem_rolling.storage.protocol import Session
from langmem_rolling.summaries import working_notes
from langmem_rolling.window.clearing import results_by_call
from langmem_rolling.window.draft import Draft, step_around
from langmem_rolling.window.fit import Window
from langmem_rolling.window.notes import Notes
from langmem_rolling.window.open_window import OpenWindow, reread
from langmem_rolling.window.steps import Slot, arrange

_MOST_MESSAGES = 1_000
"""How far back a thread is read when its notes are made from nothing."""
# The fences and the lines around the notes.
_FRAMING = 25


def rewrite(opened: OpenWindow, cleared: int = 0) -> OpenWindow:
    """Clear the results before a position, and note what the window then lacks."""
    draft, thread = opened.draft, opened.thread
    with opened.database.read() as session:
        old = stored.get(session, thread)
        known = working_notes.load(stored.sources(session, thread))
        start = max(old.read_until, thread.length - _MOST_MESSAGES)
        unread = messages.branch(session, thread, start, at_hand=opened.at_hand)
        if unread:
            # A result is read with its call, which may have been the thread's end before.
            step = step_around(session, thread, unread[0])
            unread[:1] = [record for record in step if record.position <= unread[0].position]
        unread = lineage.usable(session, thread, unread)
        kept, stop = _kept_results(session, draft, old), summaries.covered(draft.contents.summaries)
        # So `cleared` also tells whether the summaries have read any tool's result.
        if (
            not old.cleared
            and messages.nearest(session, thread, ("tool",), stop - 1, back=True) is not None
        ):
            cleared = max(cleared, stop)
    found = (source for source in working_notes.sources_in(unread) if source.position >= start)
    sources = [*known, *found]
    notes = stored.WorkingNotes(stop, thread.length, max(cleared, old.cleared), kept)
    # Sources that an earlier release stored may hold secrets.
    notes = notes._replace(text=without_secrets(_written(draft, notes, sources)))
    packed = working_notes.dump(sources)
    with opened.database.write(flush=False) as session:
        current = threads.locked(session, thread)
        is_same = (current.epoch, current.scope) == (thread.epoch, thread.scope)
        if is_same and stored.get(session, current) == old:
            stored.put(session, current, notes, packed)
    return reread(opened)


def would_add(draft: Draft) -> bool:
    """Tell whether a new call or result is about to be cut, so that its values need noting."""
    if draft.tokens <= draft.budget.limit or not draft.has_tool_steps:
        return False
    unread, big = draft.contents.working.read_until, draft.free_room // 4
    return any(
        slot.record and slot.record.position >= unread and slot.size > big
        for step in draft.steps
        for slot in (step if len(step) > 1 else ())
    )


def _written(draft: Draft, notes: stored.WorkingNotes, sources: list[working_notes.Source]) -> str:
    """Return the notes for what the window will lack once they have taken their room in it."""
    if not sources:
        return ""
    frame, request = draft.frame, draft.contents.request
    asked = content_text(request.message) if request else ""

    def beside(memory: Notes, slots: Sequence[Slot], tokens: int) -> str:
        texts = [full_text(message) for message in [*bare.prompt, *(s.message for s in slots)]]
        visible = "\n".join([*texts, replace(memory, working="", addressable=False).text])
        rows = {slot.record.id for slot in slots if slot.record}
        count = frame.counter.text
        return working_notes.write(sources, asked, visible, rows, tokens, count, frame.addressable)

    bare = draft.with_contents(working=notes)
    tokens = max(0, bare.working_share - _FRAMING)
    if bare.tokens + bare.working_share <= bare.budget.limit:
        return beside(bare.notes, [slot for step in bare.steps for slot in step], tokens)
    # Something will be cut. A trial with notes of full size shows what.
    full = notes._replace(text=beside(bare.notes, [], tokens))
    try:
        trial = Window.of(draft.with_contents(working=full))
    except WindowTooSmallError:
        return ""
    if trial.notes.working != full.text:
        rest = min(bare.notes.size(frame.counter), trial.room_for_notes // 5)
        tokens = max(0, min(tokens, trial.room_for_notes - rest - 2 * _FRAMING))
    return beside(trial.notes, trial.slots, tokens)


def _kept_results(session: Session, draft: Draft, old: stored.WorkingNotes) -> tuple[int, ...]:
    """Return the position of the latest result of each of `keep_tools`, wherever it is."""
    thread, latest = draft.contents.thread, dict(draft.kept_results)
    stop, counter = summaries.covered(draft.contents.summaries), draft.frame.counter
    for tool in draft.frame.settings.keep_tools:
        if isinstance(tool, str) and latest.get(tool, -1) < stop:
            for at in stored.possible_results(session, thread, tool, old.covered, stop):
                found = messages.branch(session, thread, at, at + 1)
                step = arrange(found and step_around(session, thread, found[0]), counter)
                if any((c["name"], p) == (tool, at) for c, _, p in results_by_call(step)):
                    latest[tool] = at
                    break
    return tuple(sorted(latest.values()))
