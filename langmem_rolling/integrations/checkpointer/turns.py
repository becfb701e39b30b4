"""What the checkpointer does between turns: archive at a turn's end, and trim before the next."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, cast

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
from langmem_rolling.integrations.checkpointer import incognito, rewinding, rollback, state, voiding
from langmem_rolling.integrations.checkpointer.keeper import Keeper, own_thread
from langmem_rolling.integrations.checkpointer.run import RESENT, Run
from langmem_rolling.integrations.checkpointer.saver import DatabaseSaver
from langmem_rolling.integrations.checkpointer.savers import Saver, ask, newest, store
from langmem_rolling.integrations.checkpointer.starting import Starter
from langmem_rolling.integrations.checkpointer.views import StateReader
from langmem_rolling.storage import threads
from langmem_rolling.storage.threads import Thread
from langmem_rolling.window.draft import Purpose

logger = logging.getLogger(__name__)

_MARKS = (
    rewinding.REWOUND,
    rewinding.REWOUND_FROM,
    rollback.HEAD_BEFORE,
    incognito.MODE,
    RESENT,
    voiding.ERASURES,
)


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
            return found and _without_marks(found)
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
        return found and _without_marks(found)

    def _start_run(self, saver: Saver, config: RunnableConfig) -> Flow[CheckpointTuple | None]:
        caller, thread = _caller(self._core, config), None
        if isinstance(saver, DatabaseSaver):
            with self._core.database.read() as session:
                found, thread = saver.read(session, config), own_thread(session, caller)
        else:
            found = yield from ask(saver, "get_tuple", config)
        with _sparing_the_turn(caller):
            thread = thread or self._keeper.take(caller)
            found = None if found and voiding.is_void(found, thread) else found
            found = yield from self._starter.start_run(saver, config, caller, found, thread)
            run = config["configurable"][RUN_KEY]
            run.head_before = rollback.head_before(self._core, run, thread)
        return found and _without_marks(found)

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
        return None if self._is_void(saver, found) else _without_marks(found)

    def is_run_void(self, saver: Saver, config: RunnableConfig) -> bool:
        """Tell whether a run may store no more. Our own saver asks that within its transaction."""
        if isinstance(saver, DatabaseSaver) or not thread_at_start(config):
            return False
        with suppress(StorageError), self._core.database.read() as session:
            return voiding.is_run_void(session, config)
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
            return voiding.address_of(config, checkpoint["id"])
        finished = is_finished(checkpoint, metadata)
        metadata = voiding.stamped(metadata, (yield from self._erasures(saver, config)))

        def put(marks: dict[str, int]) -> Flow[RunnableConfig]:
            marked = cast(Any, {**metadata, **marks}) if marks else metadata
            return store(saver, "put", config, checkpoint, marked, new_versions, ends=finished)

        if config["configurable"].get("checkpoint_ns"):
            return (yield from put({}))
        is_edit = runtime_of(config) is None
        run: Run | None = None if is_edit else config["configurable"].get(RUN_KEY)
        caller = run.caller if run else _caller(self._core, config)
        origin = run.origin if run else Origin(checkpointed=True, start=())
        if is_edit:
            origin = yield from rewinding.origin_of_edit(saver, config, checkpoint)
            if (yield from state.is_replaced(saver, config, checkpoint, new_versions)):
                versions = state.next_version(saver, checkpoint)
                checkpoint, new_versions = state.versioned(checkpoint, new_versions, versions)
        elif run:
            checkpoint, new_versions = state.versioned(checkpoint, new_versions, run.new_version)
            run.read_input(checkpoint["channel_values"].get(START))
            origin = replace(origin, edited=run.input_removes) if finished else origin
        stamp: str | None = (
            caller.mode if caller.mode != "on" or (run and run.holds_incognito) else None
        )
        if is_edit and not stamp:
            stamp = incognito.stamp_of((yield from ask(saver, "get_tuple", config)))
        metadata = incognito.stamped(metadata, stamp)
        begins_branch = origin.rewound and (is_edit or not finished)
        marks = rewinding.marks(origin) if begins_branch else {}
        marks |= {RESENT: 1} if run and run.input_resends else {}
        saved = yield from put(marks | rollback.marks(run, config, metadata))

        with _sparing_the_turn(caller):
            if is_edit:
                # An erasure finds a user's checkpoints by their threads in the archive.
                self._keeper.take(caller)
            if finished and stamp in (None, "on") and (is_edit or metadata.get("source") == "loop"):
                stored = CheckpointTuple(saved, checkpoint, metadata)
                yield from self._finish(saver, config, stored, caller, origin, run)
        return saved

    def _erasures(self, saver: Saver, config: RunnableConfig) -> Flow[int]:
        """Return how often a thread had been erased when its run began, or else by now."""
        try:
            thread = thread_at_start(config) or self._thread_of(config)
        except StorageError:
            return voiding.stamp_of((yield from newest(saver, config)))
        return thread.erasures if thread else 0

    def _is_void(self, saver: Saver, found: CheckpointTuple) -> bool:
        # From our own database an erasure has deleted them.
        if not isinstance(saver, DatabaseSaver):
            with suppress(StorageError):
                return voiding.is_void(found, self._thread_of(found.config))
        return False

    def _thread_of(self, config: RunnableConfig) -> Thread | None:
        with self._core.database.read() as session:
            return threads.find(session, str(config["configurable"]["thread_id"]))

    def _finish(
        self,
        saver: Saver,
        config: RunnableConfig,
        stored: CheckpointTuple,
        caller: Caller,
        origin: Origin,
        run: Run | None,
    ) -> Flow[None]:
        items, messages = yield from state.read(saver, stored)
        if run and messages:
            self._keeper.note_run(has_windows=run.has_windows)
        if run and run.seen:
            # Its windows have done all but archive the last messages.
            yield from run.end_turn(config, messages, None, is_last_write=True)
        if not messages or (run and run.seen):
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


def _without_marks(found: CheckpointTuple) -> CheckpointTuple:
    """Return a checkpoint with only the metadata that any saver would give."""
    if found.metadata.keys().isdisjoint(_MARKS):
        return found
    metadata: Any = {key: value for key, value in found.metadata.items() if key not in _MARKS}
    return found._replace(metadata=metadata)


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
