"""The second node: decides whether the window needs compressing."""

from dataclasses import replace

from langchain_core.messages import HumanMessage

from langmem_rolling.flow import Flow, plain
from langmem_rolling.graph.state import State, Work
from langmem_rolling.parts import Parts


def check_tokens(state: State, parts: Parts) -> Flow[State]:
    """Count the window, without recall, against its limit."""
    work: Work = state["memory_work"]
    draft = work.draft
    if draft.budget.room <= 0:
        raise draft.budget.too_small(draft.frame.counter.message(HumanMessage("")))
    over = draft.is_over or draft.is_outdated
    return plain(lambda: {"memory_work": replace(work, over=over)})
