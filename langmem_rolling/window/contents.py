"""Reads from the archive what a thread's window is made of."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from langchain_core.messages import BaseMessage

from langmem_rolling.messages.text import role_of, tool_calls_of
from langmem_rolling.storage import messages, summaries, threads
from langmem_rolling.storage.messages import Record
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.summaries import Summary
from langmem_rolling.storage.threads import Thread
from langmem_rolling.summaries.tiling import covered
from langmem_rolling.window.steps import has_thinking


@dataclass(frozen=True)
class Contents:
    """A thread's current branch, as its summaries and the messages that stay verbatim."""

    thread: Thread
    prompt: list[Record]
    """The system messages that open the thread."""
    summaries: list[Summary]
    carried: list[Record]
    """What stays though it is summarised: pins, and the request that `recent` answers."""
    recent: list[Record]
    listed: frozenset[int] = frozenset()
    """The row ids of the list that the window is for."""

    @cached_property
    def kept(self) -> list[Record]:
        """What the window shows. Of turns that overlap, each must end with its own request."""
        records = self.carried + self.recent
        own = [
            at
            for at, record in enumerate(records)
            if record.id in self.listed and role_of(record.message) == "user"
        ]
        if not own:
            return records
        return records[: own[-1]] + [r for r in records[own[-1] :] if r.id in self.listed]

    @property
    def request(self) -> Record | None:
        """The newest user message."""
        return next((r for r in reversed(self.kept) if role_of(r.message) == "user"), None)


def load(
    session: Session,
    thread: Thread,
    at_hand: Mapping[int, BaseMessage] | None = None,
    listed: frozenset[int] = frozenset(),
) -> Contents:
    """Read a window's contents. The cost follows the window, not the thread."""
    shown = summaries.shown(session, thread)
    start = covered(shown)
    recent = messages.branch(session, thread, start, at_hand=at_hand)
    if not start:
        prompt = list(takewhile(lambda record: role_of(record.message) == "system", recent))
        return Contents(thread, prompt, shown, [], recent[len(prompt) :], listed)

    spoken = messages.nearest(session, thread, ("user", "assistant", "tool"), 0, back=False)
    prompt = messages.branch(session, thread, 0, min(spoken, start), at_hand) if spoken else []
    carried = {
        record.position: record
        for pin in messages.pinned(session, thread, start)
        for record in _step_around(session, thread, pin)
        if (spoken or 0) <= record.position < start
    }
    if not recent or role_of(recent[0].message) != "user":
        opening = messages.nearest(session, thread, ("user",), start - 1, back=True)
        if opening is not None:
            request, *reply = messages.branch(session, thread, opening, opening + 2, at_hand)
            # Claude's running turn must open with its thinking, which is in its first step.
            is_running = all(role_of(record.message) != "user" for record in recent)
            thinks = reply and is_running and has_thinking(reply[0].message)
            step = _step_around(session, thread, reply[0]) if thinks else []
            carried |= {r.position: r for r in [request, *step] if r.position < start}
    return Contents(thread, prompt, shown, [carried[at] for at in sorted(carried)], recent, listed)


def reload(session: Session, old: Contents, at_hand: Mapping[int, BaseMessage]) -> Contents:
    """Read a window's contents again, after a wait in which the thread may have changed."""
    current = threads.get(session, old.thread.id)
    return load(
        session, current, at_hand if current.epoch == old.thread.epoch else None, old.listed
    )


def _step_around(session: Session, thread: Thread, record: Record) -> list[Record]:
    if role_of(record.message) != "tool" and not any(tool_calls_of(record.message)):
        return [record]
    others = ("assistant", "user", "system")
    start = messages.nearest(session, thread, others, record.position, back=True)
    stop = messages.nearest(session, thread, others, record.position + 1, back=False)
    return messages.branch(session, thread, start or 0, stop)
