"""What the checkpointer does between turns: archive at a turn's end, and trim before the next."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)
from langgraph.constants import START

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow
from langmem_rolling._internal.langgraph_internals import RUN_KEY, is_finished, runtime_of
from langmem_rolling.archive.placing import Origin
from langmem_rolling.errors import InvalidInputError, StorageError
from langmem_rolling.graph import Graph
from langmem_rolling.identity.callers import (
    Caller,
    check_id,
    identify,
    identify_outside_run,
    thread_at_start,
)
from langmem_rolling.identity.ownership import was_erased_since
from langmem_rolling.integrations.checkpointer import marks, state
from langmem_rolling.integrations.checkpointer.keeper import Keeper, own_thread
from langmem_rolling.integrations.checkpointer.saver import DatabaseSaver
from langmem_rolling.integrations.checkpointer.savers import Saver, ask, newest, store
from langmem_rolling.integrations.checkpointer.starting import Run, Starter
from langmem_rolling.integrations.checkpointer.views import StateReader
from langmem_rolling.messages.identity import is_said
from langmem_rolling.messages.parse import conversation_in
from langmem_rolling.storage import threads
from langmem_rolling.storage.threads import Thread
from langmem_rolling.window.draft import Purpose

logger = logging.getLogger(__name__)

_NO_START = Origin(checkpointed=True, start=())


class Turns:
    """Loads and saves checkpoints through a saver, and keeps the archive in step with them."""

    def __init__(self, core: Core, graph: Graph, trim: bool) -> None:
        self._core, self._keeper = core, Keeper(core, graph, trim)
        self._starter = Starter(self._keeper)

    def load(self, saver: Saver, config: RunnableConfig) -> Flow[CheckpointTuple | None]:
        """Return a checkpoint as the graph is to see it. Only a run may cause any work."""
        namespace = config["configurable"].get("checkpoint_ns")
        if runtime_of(config) and not namespace:
            return (yield from self._start_run(saver, config))
        found: CheckpointTuple | None = yield from ask(saver, "get_tuple", config)
        if found and self._is_void(saver, found):
            found = None
        # A subgraph keeps its state from call to call only if its namespace names no task.
        if namespace and not (found and self._keeper.trim and ":" not in namespace):
            return marks.removed(found)
        caller = _caller(self._core, config)
        with _sparing_the_turn(caller):
            if found and state.is_between_turns(found):
                items, messages = yield from state.read(saver, found)
                look = (
                    partial(StateReader.shared, frame=self._keeper.frame)
                    if namespace
                    else self._keeper.view
                )
                view = self._keeper.read(
                    caller, messages, look if messages else StateReader.unchanged
                )
                found = state.showing(found, view.messages, messages, items) if view else found
            else:
                self._keeper.read(caller, [], StateReader.unchanged)
        return marks.removed(found)

    def _start_run(self, saver: Saver, config: RunnableConfig) -> Flow[CheckpointTuple | None]:
        caller, thread = _caller(self._core, config), None
        if isinstance(saver, DatabaseSaver):
            with self._core.database.read() as session:
                found, thread = saver.read(session, config), own_thread(session, caller)
        else:
            found = yield from ask(saver, "get_tuple", config)
        with _sparing_the_turn(caller):
            thread = thread or self._keeper.take(caller)
            found = None if marks.is_void(found, thread) else found
            found = yield from self._starter.start_run(saver, config, caller, found, thread)
        return marks.removed(found)

    def latest(self, saver: Saver, config: RunnableConfig | None) -> Flow[CheckpointTuple | None]:
        """Return what `get_state` gives for the thread whose history is asked for."""
        if not config or config["configurable"].get("checkpoint_ns"):
            return None
        # The rest of the config tells who is asking.
        given = config["configurable"].items()
        where = {key: value for key, value in given if not key.startswith(("checkpoint_", "__"))}
        return (yield from self.load(saver, {"configurable": where | {"checkpoint_ns": ""}}))

    def listed(
        self, saver: Saver, found: CheckpointTuple, latest: CheckpointTuple | None
    ) -> Flow[CheckpointTuple | None]:
        """Return a checkpoint for a thread's history, which opens with what `get_state` gives."""
        yield from ()
        if latest and latest.checkpoint["id"] == found.checkpoint["id"]:
            return latest
        return None if self._is_void(saver, found) else marks.removed(found)

    def is_run_void(self, saver: Saver, config: RunnableConfig) -> bool:
        """Tell whether a run may store no more. Our own saver asks that within its transaction."""
        if isinstance(saver, DatabaseSaver) or not thread_at_start(config):
            return False
        with suppress(StorageError), self._core.database.read() as session:
            return marks.is_run_void(session, config)
        return False

    def save(
        self,
        saver: Saver,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> Flow[RunnableConfig]:
        """Store a checkpoint. Only a finished turn is archived, since it has passed redaction."""
        if self.is_run_void(saver, config):
            return marks.address_of(config, checkpoint["id"])
        noted = {marks.ERASURES: (yield from self._erasures(saver, config))}
        if config["configurable"].get("checkpoint_ns"):
            return (
                yield from _put(saver, config, checkpoint, metadata, new_versions, noted)
            ).config
        if runtime_of(config) is None:
            stamped = marks.added(metadata, noted)
            return (yield from self._save_edit(saver, config, checkpoint, stamped, new_versions))
        # If the archive was down when the run began, it has no `Run`.
        run = config["configurable"].get(RUN_KEY) or Run(
            self._core, _caller(self._core, config), _NO_START
        )
        checkpoint, new_versions = state.versioned(checkpoint, new_versions, run.new_version)
        run.read_input(checkpoint["channel_values"].get(START))
        finished = is_finished(checkpoint, metadata)
        noted |= _marks_of(run, config, metadata, finished)
        ends_turn = finished and run.caller.mode == "on" and metadata.get("source") == "loop"
        if ends_turn and run.seen:
            # In this order one flush serves both. A delta channel can be read only once stored.
            with _sparing_the_turn(run.caller):
                said = conversation_in(checkpoint["channel_values"].get(state.MESSAGES))
                yield from run.end_turn(config, said, None)
        stored = yield from _put(saver, config, checkpoint, metadata, new_versions, noted)
        if ends_turn:
            with _sparing_the_turn(run.caller):
                yield from self._end_turn(saver, config, stored, run)
        return stored.config

    def _save_edit(
        self,
        saver: Saver,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> Flow[RunnableConfig]:
        """Store what `update_state` has made."""
        caller = _caller(self._core, config)
        origin = yield from _origin_of_edit(saver, config, checkpoint)
        if (yield from state.is_replaced(saver, config, checkpoint, new_versions)):
            versions = state.next_version(saver, checkpoint)
            checkpoint, new_versions = state.versioned(checkpoint, new_versions, versions)
        mode = caller.mode
        if mode == "on":
            mode = marks.get((yield from ask(saver, "get_tuple", config)), marks.MODE)
        noted = _rewinding(origin) | {marks.MODE: mode}
        stored = yield from _put(saver, config, checkpoint, metadata, new_versions, noted)
        with _sparing_the_turn(caller):
            # An erasure finds a user's checkpoints by their threads in the archive.
            self._keeper.take(caller)
            if is_finished(checkpoint, metadata) and mode in (None, "on"):
                yield from self._archive(saver, config, stored, caller, origin)
        return stored.config

    def _erasures(self, saver: Saver, config: RunnableConfig) -> Flow[object]:
        """Return how often a thread had been erased when its run began, or else by now, if ever."""
        try:
            thread = thread_at_start(config) or self._thread_of(config)
        except StorageError:
            return marks.get((yield from newest(saver, config)), marks.ERASURES)
        return (thread and thread.erasures) or None

    def _is_void(self, saver: Saver, found: CheckpointTuple) -> bool:
        # From our own database an erasure has deleted them.
        if not isinstance(saver, DatabaseSaver):
            with suppress(StorageError):
                return marks.is_void(found, self._thread_of(found.config))
        return False

    def _thread_of(self, config: RunnableConfig) -> Thread | None:
        with self._core.database.read() as session:
            return threads.find(session, str(config["configurable"]["thread_id"]))

    def _end_turn(
        self, saver: Saver, config: RunnableConfig, stored: CheckpointTuple, run: Run
    ) -> Flow[None]:
        _, messages = yield from state.read(saver, stored)
        if messages:
            self._keeper.note_run(has_windows=run.has_windows)
        if run.seen:
            # Its windows have done all but archive the last messages.
            yield from run.end_turn(config, messages, None, is_last_write=True)
        else:
            origin = replace(run.origin, edited=run.input_removes)
            yield from self._archive(saver, config, stored, run.caller, origin)

    def _archive(
        self,
        saver: Saver,
        config: RunnableConfig,
        stored: CheckpointTuple,
        caller: Caller,
        origin: Origin,
    ) -> Flow[None]:
        """Archive a finished state that no window was made of, and trim it unless it is an edit."""
        items, messages = yield from state.read(saver, stored)
        if not messages:
            return
        is_edit = runtime_of(config) is None
        done, thread = self._keeper.look(
            caller, messages, lambda s: (s.ends_with_the_head(), s.thread)
        )
        if (done and not is_edit) or was_erased_since(caller.thread_at_start, thread):
            return
        if thread.epoch and isinstance(saver, DatabaseSaver):
            # The run may still hold what was erased while it ran. What it stored doesn't.
            _, messages = yield from state.read(saver, saver.get_tuple(stored.config) or stored)
        if self._keeper.trim and not (is_edit or self._keeper.frame.limit):
            self._core.warn_once(
                'With max_tokens="model" and no middleware, the checkpointer knows no limit and '
                "trims nothing. Give max_tokens as a number, or the memory a model with a profile."
            )
        if messages:
            purpose: Purpose = "state" if state.keeps_marks(items) else "state of dicts"
            yield from self._keeper.archive(
                config, caller, messages, origin, purpose, compress=not is_edit
            )


def _put(
    saver: Saver,
    config: RunnableConfig,
    checkpoint: Checkpoint,
    metadata: CheckpointMetadata,
    versions: ChannelVersions,
    noted: dict[str, object],
) -> Flow[CheckpointTuple]:
    metadata, ends = marks.added(metadata, noted), is_finished(checkpoint, metadata)
    saved = yield from store(saver, "put", config, checkpoint, metadata, versions, ends=ends)
    return CheckpointTuple(saved, checkpoint, metadata)


def _marks_of(run: Run, config: RunnableConfig, metadata: Any, finished: bool) -> dict[str, object]:
    places = (metadata, config.get("metadata") or {}, config["configurable"])
    has_id = any(place.get("run_id") for place in places)
    return ({} if finished else _rewinding(run.origin)) | {
        marks.MODE: run.caller.mode if run.caller.mode != "on" or run.holds_incognito else None,
        marks.RESENT: 1 if run.input_resends else None,
        marks.HEAD_BEFORE: run.head_before or 0 if has_id and run.caller.thread_at_start else None,
    }


def _rewinding(origin: Origin) -> dict[str, object]:
    known = {marks.REWOUND: origin.rewound_to, marks.REWOUND_FROM: origin.rewound_from}
    return dict(known) if origin.rewound else {}


def _origin_of_edit(saver: Saver, config: RunnableConfig, edited: Checkpoint) -> Flow[Origin]:
    """Tell whether `update_state` goes back to an old checkpoint, or takes back a turn's end."""
    if (latest := (yield from newest(saver, config))) is None:
        return _NO_START
    _, start = yield from state.read(saver, latest)
    rewound = config["configurable"].get("checkpoint_id") not in (None, latest.checkpoint["id"])
    if not is_finished(edited, {"source": "update"}):
        # Nothing is archived yet, and the run that goes on from here won't know what was removed.
        left = edited["channel_values"].get(state.MESSAGES)
        ids = {getattr(item, "id", None) for item in left} if isinstance(left, list) else set()
        kept = [message.id in ids for message in start if message.id and is_said(message)]
        rewound |= any(kept) and not kept[-1]
    origin = Origin(rewound=rewound, checkpointed=True, start=start)
    is_mid_turn = not (start and state.is_between_turns(latest))
    return marks.inherited(origin, latest) if is_mid_turn and not rewound else origin


def _caller(core: Core, config: RunnableConfig) -> Caller:
    runtime = runtime_of(config)
    caller = (
        identify(core.settings, config, runtime.context)
        if runtime
        else identify_outside_run(core.settings, config)
    )
    thread_id = check_id("thread_id", caller.thread_id)
    return replace(caller, thread_id=thread_id, namespace="", thread_at_start=None)


@contextmanager
def _sparing_the_turn(caller: Caller) -> Iterator[None]:
    try:
        yield
    except (StorageError, InvalidInputError) as error:
        logger.warning(
            "The thread %r can't be archived, so its state is left whole and the next turn will "
            "try again: %s",
            caller.thread_id,
            error,
        )
