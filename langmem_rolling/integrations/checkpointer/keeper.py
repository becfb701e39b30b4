"""How the checkpointer reaches a state's thread: to take it, look at it, and archive into it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow
from langmem_rolling._internal.langgraph_internals import runtime_of
from langmem_rolling.archive.placing import Listing, Origin
from langmem_rolling.errors import InvalidInputError, WindowTooSmallError
from langmem_rolling.graph import Graph
from langmem_rolling.identity import ownership
from langmem_rolling.identity.callers import Caller
from langmem_rolling.identity.ownership import find_thread, was_erased_since
from langmem_rolling.integrations.checkpointer.views import StateReader, View
from langmem_rolling.messages.providers.limits import MOST_BYTES
from langmem_rolling.storage import threads
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread
from langmem_rolling.thread.storing import archive
from langmem_rolling.thread.turn import Turn, limit_for
from langmem_rolling.window.attachments import bytes_in
from langmem_rolling.window.draft import COMPRESS_AT, Frame, Purpose

T = TypeVar("T")


def own_thread(session: Session, caller: Caller) -> Thread | None:
    """Return the caller's thread, unless it has yet to be made theirs."""
    thread = threads.find(session, caller.thread_id or "")
    if thread is None or caller.user_id not in (None, thread.user_id):
        return None
    return None if thread.epoch and ownership.is_erased(session, thread) else thread


class Keeper:
    """Holds a state's messages against the archive, with one checkpointer's settings."""

    def __init__(self, core: Core, graph: Graph, trim: bool) -> None:
        self.core, self.graph, self.trim = core, graph, trim
        # With max_tokens="model", it may be that only the middleware learns the limit.
        self.frame = Frame(core.settings, core.counter, 0, attachment_bytes=MOST_BYTES)
        with suppress(InvalidInputError):
            self.frame = replace(self.frame, limit=limit_for(core))
        self._runs_have_windows: bool | None = None

    @property
    def is_quiet(self) -> bool:
        """Whether another way in gives the model its facts, so that the state needn't hold them."""
        return self.core.makes_windows and self._runs_have_windows is not False

    def note_run(self, *, has_windows: bool) -> None:
        """One memory may serve graphs of both kinds. Only its runs tell which this one is."""
        self._runs_have_windows = self._runs_have_windows or has_windows

    def archive(
        self,
        config: RunnableConfig,
        caller: Caller,
        messages: list[BaseMessage],
        origin: Origin,
        purpose: Purpose,
        compress: bool = True,
    ) -> Flow[None]:
        runtime = runtime_of(config)
        emit = runtime.stream_writer if runtime else None
        turn = Turn(caller, Listing.of(messages), origin, purpose=purpose, emit=emit)
        if compress and self.trim and self.frame.limit:
            # By then the messages are stored, and the state can only be left as large as it is.
            with suppress(WindowTooSmallError):
                yield from self.graph.window(turn, config.get("callbacks"))
        elif messages:
            yield from archive(self.core, turn)

    def read(
        self, caller: Caller, messages: list[BaseMessage], look: Callable[[StateReader], T]
    ) -> T | None:
        """Set a state's messages against their thread, if it exists."""
        with self.core.database.read() as session:
            thread = find_thread(session, caller.thread_id, caller.user_id)
            return look(StateReader(session, thread, messages, self.is_quiet)) if thread else None

    def look(
        self, caller: Caller, messages: list[BaseMessage], look: Callable[[StateReader], T]
    ) -> T:
        """Set a state's messages against their thread, which becomes the caller's if it is free."""
        start = caller.thread_at_start or self.take(caller)
        with self.core.database.read() as session:
            thread = threads.get(session, start.id)
            if not was_erased_since(start, thread):
                ownership.check_owner(thread, caller.user_id)
            return look(StateReader(session, thread, messages, self.is_quiet))

    def take(self, caller: Caller) -> Thread:
        """Make a thread the caller's, before its state holds anything of theirs."""
        with self.core.database.read() as session:
            if thread := own_thread(session, caller):
                return thread
        with self.core.database.write() as session:
            thread = ownership.open_thread(session, caller.thread_id or "", caller.user_id)
            return (
                ownership.reopen(session, thread)
                if ownership.is_erased(session, thread)
                else thread
            )

    def view(self, reader: StateReader) -> View:
        return reader.trimmed(self.frame) if self.trim else reader.whole()

    def is_over(self, view: View) -> bool:
        """A compaction counts cleared results as small, so it may have left the list too long."""
        limit = self.frame.limit * (COMPRESS_AT if view.has_cleared else 1)
        return (self.trim and limit > 0) and (
            sum(map(self.frame.counter.message, view.messages)) > limit
            or bytes_in(view.messages) > MOST_BYTES
        )
