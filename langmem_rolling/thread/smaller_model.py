"""Fits a thread to a smaller model for one call, so that its usual model loses nothing."""

from dataclasses import replace

from langmem_rolling.settings import Settings
from langmem_rolling.storage import messages, references
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.summaries import Summary
from langmem_rolling.storage.threads import Thread
from langmem_rolling.summaries.extractive import extract, spoken
from langmem_rolling.window import boundary
from langmem_rolling.window.draft import Draft

_RECENT_MESSAGES = 20
"""A smaller model that has written all replies among so many has become the thread's own."""
_NOT_STORED = -1


def recent_limit(session: Session, thread: Thread, settings: Settings) -> int:
    """Return the largest limit of the windows that the thread's latest replies were given."""
    links = messages.links(session, thread, thread.length - _RECENT_MESSAGES, thread.length)
    given = references.of_replies(session, thread.scope, [link.id for link in links])
    limit = max((window.limit for window in given.values()), default=0)
    return limit if settings.max_tokens == "model" else min(limit, settings.max_tokens)


def compacted_for_one_call(draft: Draft) -> Draft:
    """Return the draft as a compaction would leave it, with no model called and nothing stored."""
    frame, contents = draft.frame, draft.contents
    # No later call builds on this window, so it needs no room to grow.
    generous = replace(frame.settings, keep_tokens=frame.limit // 2)
    cleared, stop = boundary.after_compaction(draft.with_frame(settings=generous))
    working = contents.working._replace(cleared=cleared, kept=tuple(draft.kept_results.values()))
    if not (gone := [record for record in contents.recent if record.position < stop]):
        return draft.with_contents(working=working)
    text, last = extract(spoken(gone), draft.budget.notes // 2, frame.counter.text), gone[-1]
    summary = Summary(gone[0].position, stop, last.id, 0, True, last.created_at, text, _NOT_STORED)
    staying = [slot.record for step in draft.steps if draft.must_stay(step) for slot in step]
    rows = {record.id for record in filter(None, [*staying, contents.request])}
    return draft.with_contents(
        working=working,
        summaries=[*contents.summaries, summary],
        carried=[*contents.carried, *(record for record in gone if record.id in rows)],
        recent=contents.recent[len(gone) :],
    )
