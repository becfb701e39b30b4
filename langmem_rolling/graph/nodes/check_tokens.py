"""The second node: decides whether the window needs compressing."""

from dataclasses import replace

from langmem_rolling.flow import Flow, plain
from langmem_rolling.graph.state import State, Work
from langmem_rolling.parts import Parts
from langmem_rolling.window.budget import COMPRESS_AHEAD_AT, COMPRESS_AT


def check_tokens(state: State, parts: Parts) -> Flow[State]:
    """Count the window, without recall, against its limit."""
    work: Work = state["memory_work"]
    draft = work.draft
    if draft.budget.room < 0:
        raise draft.budget.too_small(min(draft.tokens - draft.frame.limit + draft.budget.room, 40))
    share = COMPRESS_AHEAD_AT if parts.settings.background and not work.scratch else COMPRESS_AT
    over = draft.tokens > share * draft.budget.limit or draft.is_outdated
    return plain(lambda: {"memory_work": replace(work, over=over)})
