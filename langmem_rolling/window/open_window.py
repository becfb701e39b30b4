"""A window on its way through the graph, and when facts are extracted for it and enter it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from langchain_core.messages import BaseMessage

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow
from langmem_rolling.archive.scratch import Scratch
from langmem_rolling.facts import standing
from langmem_rolling.storage import facts, leases
from langmem_rolling.storage.entries import FACTS
from langmem_rolling.storage.protocol import Database
from langmem_rolling.storage.threads import Thread
from langmem_rolling.window.draft import Draft, reload_contents

# The fences and the words around the facts.
_FRAMING = 45


@dataclass(frozen=True, repr=False)
class OpenWindow:
    """A draft, and where it was read from."""

    database: Database
    scratch: Scratch | None
    """The archive in memory of a conversation that has no thread."""
    at_hand: Mapping[int, BaseMessage]
    """The caller's own message objects, by row id."""
    draft: Draft

    @property
    def thread(self) -> Thread:
        return self.draft.contents.thread

    def owner(self) -> Thread:
        """Return the thread with the user and the scope whose facts it is given."""
        if not self.thread.chain:
            return self.thread
        with self.database.read() as session:
            return standing.with_owner(session, self.thread)


def open_with_facts(core: Core, opened: OpenWindow, is_new: bool) -> Flow[OpenWindow]:
    """Choose a window's facts. A user who comes from another thread first has that one read."""
    thread = opened.owner()

    def learn_ahead() -> Flow[None]:
        if (yield from learn(core, opened, without_thread=thread.id)):
            with opened.database.write() as session:
                facts.expire_standing(session, thread.scope)

    core.recall.refresh(thread.scope)
    if is_new and core.extractor and not core.settings.background:
        reading = partial(learn, core, opened, without_thread=thread.id)
        if thread.chain:
            # Workers start together. One reads what the user has just said, and the others wait.
            # No thread's id is negative, so this lease is the user's.
            yield from leases.alone(opened.database, -thread.scope, core.settings.timeout, reading)
        else:
            yield from reading()
    with_facts = reread(opened, choose_facts=True)
    if is_new and core.settings.background and core.extractor:
        core.background.start(("learn", thread.scope), learn_ahead)
    return with_facts


def learn(core: Core, opened: OpenWindow, without_thread: int = 0) -> Flow[bool]:
    """Read a batch of the user's unread messages, once a turn at most. Return if facts came."""
    thread, request = opened.owner(), opened.draft.contents.request
    turn = thread.id, request.id if request else 0
    if not (core.extractor and thread.user_id) or core.learnt.get(turn):
        return False
    core.recall.refresh(thread.scope)
    found = yield from core.extractor.read(
        thread.scope,
        opened.draft.frame.limit,
        newest=True,
        without_thread=without_thread,
        in_a_hurry=bool(without_thread) and not core.settings.background,
        on_call=lambda: core.learnt.put(turn, True),
    )
    if found:
        yield from embed_facts(core, thread.scope)
    return bool(found)


def embed_facts(core: Core, scope: int) -> Flow[None]:
    """Embed a user's new facts: now, or off the caller's path."""
    if core.settings.background:
        core.background.start(("embed facts", scope), lambda: core.recall.catch_up(scope, [FACTS]))
    else:
        yield from core.recall.catch_up(scope, [FACTS])


def reread(opened: OpenWindow, *, choose_facts: bool = False) -> OpenWindow:
    """Read the window again, after a wait in which its thread may have changed."""
    with opened.database.read() as session:
        contents = reload_contents(session, opened.draft.contents, opened.at_hand)
        thread = contents.thread
        user_id = standing.with_owner(session, thread).user_id
        held = standing.held(session, thread)[1]
    draft = Draft(opened.draft.frame, contents)
    if held is None or (choose_facts and user_id):
        budget, counter = draft.budget, draft.frame.counter
        spare = budget.notes - max(draft.notes.size(counter), _FRAMING)
        room = min(budget.facts, max(spare, budget.facts // 2))
        held = standing.choose(opened.database, thread, draft.frame.settings, room, counter.text)
    return replace(opened, draft=replace(draft, facts=held or ()))
