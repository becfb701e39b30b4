"""What a run starts from: its trimmed state, or for a new state what the archive has."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, RemoveMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from langmem_rolling._internal.flow import Flow
from langmem_rolling._internal.langgraph_internals import RUN_KEY
from langmem_rolling.archive.placing import Listing, Origin
from langmem_rolling.errors import WindowTooSmallError
from langmem_rolling.identity.callers import Caller
from langmem_rolling.integrations.checkpointer import marks, state
from langmem_rolling.integrations.checkpointer.keeper import Keeper
from langmem_rolling.integrations.checkpointer.saver import DatabaseSaver
from langmem_rolling.integrations.checkpointer.savers import Saver, newest
from langmem_rolling.integrations.checkpointer.views import StateReader, View
from langmem_rolling.messages.providers.refusals import is_overflow
from langmem_rolling.messages.text import fence
from langmem_rolling.storage import threads
from langmem_rolling.storage.threads import Thread
from langmem_rolling.thread.conversation import MESSAGES, value_in
from langmem_rolling.thread.incognito import note_incognito
from langmem_rolling.thread.open_thread import OpenThread
from langmem_rolling.thread.storing import archive
from langmem_rolling.thread.turn import Turn
from langmem_rolling.window.draft import COMPRESS_AT, Purpose
from langmem_rolling.window.fit import Window
from langmem_rolling.window.steps import without_empty_replies

_SUMMARY_ID = "langmem-rolling-unkept-summary"


@dataclass(eq=False, repr=False)
class Run(OpenThread):
    """The run's open thread. Every other way in finds it in the run's config."""

    origin: Origin = Origin()  # noqa: RUF009
    head_before: int | None = None
    """The row of the thread's last message that is not the run's doing."""
    new_version: tuple[Any, Any] | None = None
    """The version of the stored messages, and one for the list that the run got in their place."""
    input_removes: bool = False
    input_resends: bool = False
    holds_incognito: bool = False
    """Whether its state holds a turn of a run whose memory wasn't on."""

    def read_input(self, graph_input: object) -> None:
        """Note what the run's input does to the messages that it started from."""
        given = value_in(graph_input, MESSAGES)
        given = given if isinstance(given, list) else [given]
        self.input_removes |= any(type(message) is RemoveMessage for message in given)
        if len(given) > 2 and not self.input_removes:
            known = {message.id for message in self.origin.start or ()} - {None}
            self.input_resends |= sum(value_in(message, "id") in known for message in given) > 1


def _was_refused(found: CheckpointTuple | None, messages: list[BaseMessage]) -> bool:
    """Tell whether a turn failed for its size. Left untrimmed, so would every later one."""
    writes = (found and found.pending_writes) or ()
    errors = [Exception(value) for _, channel, value in writes if channel == "__error__"]
    # Else it was no call to the model, and a tool may yet be run.
    awaits_a_reply = bool(messages) and messages[-1].type != "ai"
    return awaits_a_reply and len(errors) == len(writes) and any(map(is_overflow, errors))


class Starter:
    """Prepares the checkpoint that a run loads first."""

    def __init__(self, keeper: Keeper) -> None:
        self._core, self._keeper = keeper.core, keeper

    def start_run(
        self,
        saver: Saver,
        config: RunnableConfig,
        caller: Caller,
        found: CheckpointTuple | None,
        thread: Thread,
    ) -> Flow[CheckpointTuple | None]:
        """Return what a run starts from, and tell the other ways in what is known of it."""
        is_ours = isinstance(saver, DatabaseSaver)
        # LangGraph stores no channel until it is written, so until then each run is given it anew.
        is_new = not (found and MESSAGES in found.checkpoint["channel_versions"])
        items, messages = (yield from state.read(saver, found)) if found else ([], [])
        has_turns = bool(found and messages and state.is_between_turns(found))
        head = thread.head or 0
        origin = Origin(rewound_from=head, checkpointed=True, start=messages)
        origin = origin if has_turns else marks.inherited(origin, found)
        if named := config["configurable"].get("checkpoint_id"):
            latest = yield from newest(saver, config)
            if not latest or latest.checkpoint["id"] != named:
                origin = replace(origin, rewound=True, rewound_from=head)
        rewound = origin.rewound
        caller = replace(caller, thread_at_start=thread)
        run = config["configurable"][RUN_KEY] = Run(self._core, caller, origin, is_ours)
        stored = found

        stamp = marks.get(found, marks.MODE)
        is_between = has_turns or (is_new and not rewound)
        if caller.mode != "on" and is_between:
            view = yield from self._open_incognito(config, caller, origin, messages, bool(stamp))
            if found and has_turns:
                found = state.showing(found, view.messages, messages, items)
            else:
                found = yield from self._opened(saver, config, found, view)
        elif stamp and found and has_turns:
            # Memory is on again, so the state goes back to what the archive holds.
            view = yield from self._open_state(config, caller)
            found = state.showing(found, view.messages, messages, items)
        elif is_new and not rewound:
            view = yield from self._open_state(config, caller)
            found = yield from self._opened(saver, config, found, view)
        else:
            if found and has_turns and not rewound and marks.get(found, marks.RESENT):
                # A reducer would put the trimmed messages, sent again, after the recent ones.
                view = self._keeper.look(caller, messages, StateReader.untrimmed)
            elif has_turns or (caller.mode == "on" and not stamp and _was_refused(found, messages)):
                may_cut = state.keeps_marks(items)
                view = yield from self._trimmed(config, caller, origin, messages, may_cut)
                if may_cut and self._keeper.trim:
                    view = replace(view, messages=without_empty_replies(view.messages))
            elif messages and not is_ours:
                # An erasure can't reach into the caller's own saver.
                view = self._keeper.look(
                    caller, messages, lambda reader: reader.without_erased(self._keeper.frame)
                )
            else:
                view = self._keeper.look(caller, messages, StateReader.unchanged)
            if caller.mode == "off":
                view = replace(view, messages=[m for m in view.messages if not state.is_notes(m)])
            found = found and state.showing(found, view.messages, messages, items)
            run.holds_incognito = bool(stamp)
            if caller.mode != "on" and not (stamp or rewound):
                # A turn that failed or paused would leave the state along with this run's.
                yield from self._archive_earlier(caller, origin, view.messages)
            if stamp not in (None, "on"):
                note_incognito(self._core, caller, Listing.of(view.messages))
        run.origin = replace(origin, start=view.messages, start_length=view.thread.length)
        if rewound:
            reach = self._keeper.look(caller, messages, StateReader.reach)
            run.origin = replace(run.origin, rewound_to=max(reach, origin.rewound_to))
        # Earlier turns that it has just archived aren't the run's own.
        run.head_before = thread.head if rewound else view.thread.head
        if found and found is not stored:
            run.new_version = state.next_version(saver, found.checkpoint)
        return found

    def _trimmed(
        self,
        config: RunnableConfig,
        caller: Caller,
        origin: Origin,
        messages: list[BaseMessage],
        may_cut: bool = True,
    ) -> Flow[View]:
        """Return the list that a turn starts from. As a rule the last has left nothing to do."""
        view = self._keeper.look(caller, messages, self._keeper.view)
        purpose: Purpose = "state" if may_cut else "state of dicts"
        if view.place == "unknown" or (view.place == "behind" and origin.rewound):
            yield from self._keeper.archive(config, caller, messages, origin, purpose)
        elif view.is_stale or self._keeper.is_over(view):
            yield from self._keeper.archive(config, caller, [], Origin(), purpose)
        else:
            return view
        view = self._keeper.look(caller, messages, self._keeper.view)
        if may_cut and view.place == "head" and self._keeper.is_over(view):
            # The rest is room for the prompt and the question, which we aren't shown.
            frame = replace(self._keeper.frame, limit=int(self._keeper.frame.limit * COMPRESS_AT))
            with suppress(WindowTooSmallError):
                return self._keeper.look(caller, messages, lambda reader: reader.cut(frame))
        return view

    def _open_incognito(
        self,
        config: RunnableConfig,
        caller: Caller,
        origin: Origin,
        messages: list[BaseMessage],
        holds_incognito: bool,
    ) -> Flow[View]:
        """Return the list for a run whose memory isn't on. Only what came before it is archived."""
        view = self._keeper.look(caller, messages, StateReader.whole)
        if view.place == "unknown" and not holds_incognito:
            yield from self._archive_earlier(caller, origin, messages)
            view = self._keeper.look(caller, messages, StateReader.whole)
        said = [message for message in view.messages if not state.is_notes(message)]
        notes, frame = list[BaseMessage](), self._keeper.frame
        if not (self._keeper.trim and frame.limit):
            return replace(view, messages=said)
        window_for = partial(self._keeper.graph.window, callbacks=config.get("callbacks"))
        with suppress(WindowTooSmallError):
            if caller.mode == "read_only":
                stored = yield from window_for(Turn(caller, Listing.of([]), purpose="state"))
                said = said or _copies(stored)
                if stored.notes.summaries or not self._keeper.is_quiet:
                    notes = stored.notes.messages()
            reserved = sum(map(frame.counter.message, notes))
            if reserved + sum(map(frame.counter.message, said)) > COMPRESS_AT * frame.limit:
                turn = Turn(
                    Caller(None, mode="off"), Listing.of(said), reserved=reserved, purpose="state"
                )
                window = yield from window_for(turn)
                said = _copies(window)
                # The archive lacks this summary, so it stays as a message, to be summarised too.
                if summary := window.notes.summary:
                    said = state.led_by(
                        [HumanMessage(fence("summary", summary), id=_SUMMARY_ID)], said
                    )
        return replace(view, messages=state.led_by(notes, said))

    def _archive_earlier(
        self, caller: Caller, origin: Origin, messages: list[BaseMessage]
    ) -> Flow[object]:
        """Archive what a state holds from before a run whose memory isn't on."""
        return archive(self._core, Turn(replace(caller, mode="on"), Listing.of(messages), origin))

    def _open_state(self, config: RunnableConfig, caller: Caller) -> Flow[View]:
        """Return a new state's list: its user's facts, and what the archive has of the thread."""
        view = self._keeper.look(caller, [], lambda reader: reader.archived(trim=self._keeper.trim))
        has_facts = self._keeper.trim and view.thread.user_id and not self._keeper.is_quiet
        if view.thread.length or has_facts:
            origin = Origin(start=view.messages)
            return (yield from self._trimmed(config, caller, origin, view.messages))
        return view

    def _opened(
        self, saver: Saver, config: RunnableConfig, found: CheckpointTuple | None, view: View
    ) -> Flow[CheckpointTuple | None]:
        """Return a first checkpoint that holds a view, in the form that the graph keeps."""
        if not view.messages:
            return found
        with self._core.database.read() as session:
            other = threads.latest_other(session, view.thread)
        shown: list[Any] = state.Opening(view.messages)
        # An earlier thread tells in what form this graph keeps messages, whatever its reducer.
        if other and (
            earlier := (yield from newest(saver, {"configurable": {"thread_id": other.name}}))
        ):
            items, messages = yield from state.read(saver, earlier)
            if items and not messages:
                return found
            shown = state.in_form(shown, [], items) if items else shown
        return state.replaced(
            found or (yield from state.put_empty(saver, config, view.thread)), shown
        )


def _copies(window: Window) -> list[BaseMessage]:
    # A reducer gives an id to a message that has none, in place.
    return [*window.draft.prompt, *(slot.message.model_copy() for slot in window.slots)]
