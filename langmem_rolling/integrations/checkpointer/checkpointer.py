"""LangGraph's checkpointer interface, passed on to a saver."""

import copy
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from functools import cache, partial
from inspect import signature
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow, arun, both, run
from langmem_rolling._internal.langgraph_internals import private
from langmem_rolling.erasure.erase import forget
from langmem_rolling.errors import InvalidInputError, StorageError
from langmem_rolling.graph import Graph
from langmem_rolling.integrations.checkpointer import copying, rollback
from langmem_rolling.integrations.checkpointer.saver import DatabaseSaver
from langmem_rolling.integrations.checkpointer.savers import Saver, alisted, ask, listed, store
from langmem_rolling.integrations.checkpointer.turns import Turns
from langmem_rolling.thread.open_thread import warn_if_encrypting

_OPTIONAL = ("copy_thread", "delete_for_runs", "prune")


def make_checkpointer(core: Core, graph: Graph, saver: Saver | None, trim: bool) -> Saver:
    """Return a checkpointer around a saver, or with None in the memory's own database."""
    if saver is not None and not isinstance(saver, BaseCheckpointSaver):
        raise InvalidInputError(
            f"saver must be a LangGraph checkpoint saver or None, not {type(saver).__name__}. "
            "If it came from from_conn_string(), enter that with `with` first."
        )
    if not isinstance(trim, bool):
        raise InvalidInputError(f"trim must be True or False, not {trim!r}.")
    private()
    warn_if_encrypting(core, saver)
    if saver is None:
        saver = DatabaseSaver(core.database)
    elif _overrides(saver, "delete_thread") or _overrides(saver, "adelete_thread"):
        core.hooks.delete_threads.setdefault(id(saver), partial(_delete_from, saver, set()))
    lacking = tuple(
        form
        for name in _OPTIONAL
        if not (_overrides(saver, name) or _overrides(saver, f"a{name}"))
        for form in (name, f"a{name}")
    )
    return _without(lacking)(core, Turns(core, graph, trim), saver)


class RollingCheckpointer(BaseCheckpointSaver[Any]):
    """What `RollingMemory.checkpointer()` returns."""

    def __init__(self, core: Core, turns: Turns, saver: Saver) -> None:
        super().__init__(serde=saver.serde)
        self._core, self._turns, self._saver = core, turns, saver
        self._takes_task_path = all(
            "task_path" in signature(put).parameters
            for put in (saver.put_writes, saver.aput_writes)
        )

    @property
    def config_specs(self) -> list[Any]:
        return self._saver.config_specs

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self._saver.get_next_version(current, channel)

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Saver:
        clone = copy.copy(self)
        clone._saver = self._saver.with_allowlist(extra_allowlist)
        clone.serde = clone._saver.serde
        return self if clone._saver is self._saver else clone

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        latest = run(self._turns.latest(self._saver, config))
        for found in listed(self._saver, config, filter=filter, before=before, limit=limit):
            if shown := run(self._turns.listed(self._saver, found, latest)):
                yield shown

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        latest = await arun(self._turns.latest(self._saver, config))
        async for found in alisted(self._saver, config, filter=filter, before=before, limit=limit):
            if shown := await arun(self._turns.listed(self._saver, found, latest)):
                yield shown

    def _get_tuple(self, config: RunnableConfig) -> Flow[CheckpointTuple | None]:
        return self._turns.load(self._saver, config)

    def _put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> Flow[RunnableConfig]:
        return self._turns.save(self._saver, config, checkpoint, metadata, new_versions)

    def _put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> Flow[None]:
        path = [task_path] if self._takes_task_path else []
        # These are interrupts, their answers and errors.
        ends = any(channel in WRITES_IDX_MAP for channel, _ in writes)
        if not self._turns.is_run_void(self._saver, config):
            yield from store(self._saver, "put_writes", config, writes, task_id, *path, ends=ends)

    def _get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Flow[Mapping[str, DeltaChannelHistory]]:
        return ask(self._saver, "get_delta_channel_history", config=config, channels=channels)

    def _get_transcript(self, *, config: RunnableConfig, ref: Any) -> Flow[Any]:
        return ask(self._saver, "get_transcript", config=config, ref=ref)

    def _delete_thread(self, thread_id: str) -> Flow[None]:
        yield from forget(self._core, {"thread_id": thread_id})
        yield from ask(self._saver, "delete_thread", thread_id)

    def _copy_thread(self, source_thread_id: str, target_thread_id: str) -> Flow[None]:
        return copying.copy_thread(
            self._core.database, self._saver, source_thread_id, target_thread_id
        )

    def _delete_for_runs(self, run_ids: Sequence[str]) -> Flow[None]:
        return rollback.delete_for_runs(self._core, self._saver, run_ids)

    def _prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> Flow[None]:
        return ask(self._saver, "prune", thread_ids, strategy=strategy)

    get_tuple, aget_tuple = both(_get_tuple)
    put, aput = both(_put)
    put_writes, aput_writes = both(_put_writes)
    get_delta_channel_history, aget_delta_channel_history = both(_get_delta_channel_history)
    get_transcript, aget_transcript = both(_get_transcript)
    delete_thread, adelete_thread = both(_delete_thread)
    copy_thread, acopy_thread = both(_copy_thread)
    delete_for_runs, adelete_for_runs = both(_delete_for_runs)
    prune, aprune = both(_prune)


def _delete_from(saver: Saver, waiting: set[str], thread_ids: Sequence[str]) -> Flow[None]:
    """Delete erased threads from a saver that we wrap. What fails waits for the next erasure."""
    waiting.update(thread_ids)
    for thread_id in sorted(waiting):
        try:
            yield from ask(saver, "delete_thread", thread_id)
        except Exception as error:
            raise StorageError(
                f"The memory is erased, but your {type(saver).__name__} failed to delete the "
                f"threads {sorted(waiting)!r:.500} ({error}). Call forget again."
            ) from error
        waiting.discard(thread_id)


def _overrides(saver: Saver, method: str) -> bool:
    return getattr(type(saver), method) is not getattr(BaseCheckpointSaver, method)


@cache
def _without(methods: tuple[str, ...]) -> type[RollingCheckpointer]:
    """Return our class without what a saver lacks. LangGraph asks the class what it can do."""
    inherited = {method: getattr(BaseCheckpointSaver, method) for method in methods}
    return type(RollingCheckpointer.__name__, (RollingCheckpointer,), inherited)
