"""When a window is compacted: now, in the background, or by another worker."""

import logging
from dataclasses import replace

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow
from langmem_rolling.archive.placing import Listing
from langmem_rolling.identity.callers import Caller
from langmem_rolling.identity.ownership import find_thread
from langmem_rolling.storage import leases, summaries
from langmem_rolling.summaries.compaction import Compaction
from langmem_rolling.thread import working_notes
from langmem_rolling.thread.smaller_model import compacted_for_one_call, recent_limit
from langmem_rolling.thread.turn import Turn, limit_for
from langmem_rolling.thread.windows import open_window
from langmem_rolling.window import boundary
from langmem_rolling.window.boundary import Boundaries
from langmem_rolling.window.draft import Draft
from langmem_rolling.window.open_window import OpenWindow, learn, reread

logger = logging.getLogger(__name__)

EVENT = "langmem_rolling.compaction"

_ATTEMPTS = 3


def compact(core: Core, turn: Turn, opened: OpenWindow) -> Flow[OpenWindow]:
    """Make room in a window. While it still fits, its summary may be written in the background."""
    if opened.draft.lacks_notes and not opened.draft.lacks_summary:
        opened = working_notes.rewrite(opened)
    with opened.database.read() as session:
        recent = recent_limit(session, opened.thread, core.settings)
    # A larger model may also read this thread, and is to lose nothing to this one.
    usual = max(turn.larger_limit, recent if recent > limit_for(core, turn.model) else 0)
    if usual > opened.draft.budget.limit and turn.purpose != "model call":
        opened = replace(opened, draft=opened.draft.with_frame(limit=usual))
    elif usual > opened.draft.budget.limit and opened.draft.tokens <= usual:
        return replace(opened, draft=compacted_for_one_call(opened.draft))
    job, limit = ("compact", opened.thread.id), opened.draft.budget.limit
    if opened.draft.in_background and _needs_summary(opened.draft):
        if opened.draft.tokens <= limit:
            if opened.draft.lacks_notes:
                opened = working_notes.rewrite(opened)
            core.background.start(job, lambda: _compact_alone(core, turn, reread(opened)))
            return opened
        if (yield from core.background.join(job)):
            opened = reread(opened)
            if opened.draft.tokens <= limit and not opened.draft.lacks_notes:
                return opened
    return (yield from _compact_alone(core, turn, opened))


def compact_thread(core: Core, caller: Caller) -> Flow[None]:
    """Compact a thread now, as if its window had just reached the limit."""
    with core.database.read() as session:
        if find_thread(session, caller.thread_id, caller.user_id) is None:
            return
    turn = Turn(caller, Listing.of([]))
    opened = yield from open_window(core, turn)
    forced = replace(opened, draft=opened.draft.with_frame(is_forced=True))
    yield from _compact_alone(core, turn, forced)


def _planned(draft: Draft) -> Boundaries:
    return boundary.after_compaction(draft) if draft.is_over else boundary.current(draft)


def _needs_summary(draft: Draft) -> bool:
    return draft.lacks_summary or _planned(draft).summarised > boundary.current(draft).summarised


def _compact_alone(core: Core, turn: Turn, opened: OpenWindow) -> Flow[OpenWindow]:
    """Keep two workers from paying a model for the same stretch."""
    if core.writer.model is None or opened.scratch or not _needs_summary(opened.draft):
        return _compact_now(core, turn, opened)
    lease = opened.database, opened.thread.id, 2 * core.settings.timeout
    return leases.alone(*lease, lambda: _compact_now(core, turn, reread(opened)))


def _compact_now(core: Core, turn: Turn, opened: OpenWindow) -> Flow[OpenWindow]:
    draft, before = opened.draft, opened.draft.tokens
    plan = _planned(draft)
    if plan == boundary.current(draft) and not draft.lacks_summary:
        is_due = draft.lacks_notes or working_notes.would_add(draft)
        return working_notes.rewrite(opened) if is_due else opened
    _announce(core, turn, phase="start", tokens_before=before)
    summarises, stored, model_is_up = _needs_summary(draft), False, False
    for _ in range(_ATTEMPTS if summarises else 0):
        compaction = Compaction(core, opened.database, opened.draft)
        stored = yield from compaction.run(plan.summarised)
        # A summariser's failure says nothing of another model, which extracts the facts.
        model_is_up = compaction.summariser.available or core.writer.model is not core.model
        if stored and model_is_up and not core.settings.background:
            yield from learn(core, opened)
        opened = reread(opened, choose_facts=stored)
        # Another worker may have done it first, or an erasure may have undone it.
        if not stored or opened.thread.epoch != draft.contents.thread.epoch:
            plan = _planned(opened.draft)
        if not (opened.draft.lacks_summary or (not stored and _needs_summary(opened.draft))):
            break
    opened = working_notes.rewrite(opened, plan.cleared)
    thread, after = opened.thread, opened.draft.tokens
    known = {summary.id for summary in draft.contents.summaries}
    if stored and (new := [s for s in opened.draft.contents.summaries if s.id not in known]):
        with opened.database.write(flush=turn.flush) as session:
            summaries.set_sizes(session, thread, new[-1].id, before, after)
    _announce(core, turn, phase="end", tokens_before=before, tokens_after=after)
    logger.info("Compacted the thread %r from %d to %d tokens.", thread.name, before, after)
    if core.settings.background and model_is_up:
        core.background.start(("learn", thread.scope), lambda: learn(core, opened))
    for hook in core.hooks.after_compaction if summarises and not opened.scratch else []:
        yield from hook(thread)
    return opened


def _announce(core: Core, turn: Turn, **fields: object) -> None:
    turn.announce(core, lambda: {"type": EVENT, "thread_id": turn.caller.thread_id, **fields})
