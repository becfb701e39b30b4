"""All that we use of LangGraph beyond its public interface.

Its private classes are imported when the checkpointer first needs them, so that every other way in
works without them. Where one of its conventions has changed, each answer here is the safe one.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AsyncExitStack
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import UUID

from langchain_core.runnables import RunnableConfig
from langgraph.constants import START
from langgraph.runtime import Runtime
from langgraph.types import Command

from langmem_rolling._internal.flow import Flow, arun, run
from langmem_rolling.errors import RollingMemoryError

if TYPE_CHECKING:
    from langgraph.checkpoint.base import Checkpoint, CheckpointMetadata

RUN_KEY = "__pregel_langmem_rolling_run"
"""Ours, in a run's `configurable`. LangGraph keeps this prefix out of metadata and streams."""

TOOL_CALL = "lc_tool_call_id"
"""In the metadata of all that runs inside a tool."""

_RUNTIME, _TASK_ID, _SENDS = "__pregel_runtime", "__pregel_task_id", "__pregel_tasks"
_DURABILITY, _CHECKPOINTER = "__pregel_durability", "__pregel_checkpointer"
_CALL, _PUSH = "__pregel_call", "__pregel_push"
_EDGE, _JOIN = "branch:", "join:"


class Private(NamedTuple):
    """What LangGraph hands to a saver, and doesn't export."""

    delta_snapshot: Any
    delta_snapshot_code: int
    transcript_ref: Any
    transcript_write: Any
    empty_checkpoint: "Callable[[], Checkpoint]"


@cache
def private() -> Private:
    try:
        from langgraph.checkpoint.serde.jsonplus import EXT_DELTA_SNAPSHOT
        from langgraph.checkpoint.serde.types import (
            _DeltaSnapshot,
            _TranscriptRef,
            _TranscriptWrite,
        )
        from langgraph.pregel._checkpoint import empty_checkpoint
    except ImportError as error:
        raise RollingMemoryError(
            f"The checkpointer needs a part of LangGraph that this release lacks ({error}). "
            "Upgrade langmem-rolling, or install langgraph 1.3.6 and langgraph-checkpoint 4.4.2. "
            "The middleware works without it, beside any other checkpointer."
        ) from error
    return Private(
        _DeltaSnapshot, EXT_DELTA_SNAPSHOT, _TranscriptRef, _TranscriptWrite, empty_checkpoint
    )


def sql_cursor(saver: Any) -> Any:
    """Return the context manager of a cursor on a SQLite or PostgreSQL saver, sync or async."""
    if hasattr(saver, "_cursor"):
        return saver._cursor()
    return saver.cursor(transaction=False) if hasattr(saver, "cursor") else saver.conn.cursor()


def runtime_of(config: RunnableConfig) -> Runtime[Any] | None:
    """Return the runtime if a graph's run is calling a saver. A read has none, even in a node."""
    configurable = config.get("configurable", {})
    runtime = configurable.get(_RUNTIME)
    return runtime if isinstance(runtime, Runtime) and _TASK_ID not in configurable else None


def checkpointer_of(config: RunnableConfig) -> object:
    """Return the checkpointer of the graph in which the node with this config runs, or None."""
    return config.get("configurable", {}).get(_CHECKPOINTER) or None


def step_of(config: RunnableConfig) -> int | None:
    """Return the step of a node's outermost graph, which counts on from turn to turn."""
    configurable = config.get("configurable", {})
    if "|" not in (configurable.get("checkpoint_ns") or ""):
        step: int | None = config.get("metadata", {}).get("langgraph_step")
        return step
    try:
        # A checkpoint's id holds the last 14 bits of its step. The first two steps are negative.
        return (UUID(configurable["checkpoint_map"][""]).clock_seq + 1) % 2**14
    except (KeyError, ValueError):
        return None


class GraphRun:
    """One run of one graph."""

    def __init__(self, loop: Any) -> None:
        self._loop = loop
        self.config: RunnableConfig = loop.config
        self.namespace: str = loop.config["configurable"].get("checkpoint_ns") or ""
        self.input: object = loop.input
        self.notes: dict[object, Any] = vars(loop).setdefault("_langmem_rolling", {})
        """What we keep for as long as it runs."""

    @property
    def last_step(self) -> int:
        return int(self._loop.step) - 1

    def has(self, key: str) -> bool:
        return key in self._loop.channels

    def value(self, key: str) -> Any:
        """Return what its state now holds under a key, or None."""
        channel = self._loop.channels.get(key)
        return channel.get() if channel is not None and channel.is_available() else None

    def at_end(self, work: Callable[[BaseException | None], Flow[object]]) -> None:
        """Have work done before the run returns. It is given what ended the run early, if any."""

        def leave(kind: object, error: BaseException | None, traceback: object) -> None:
            run(work(error))

        async def aleave(kind: object, error: BaseException | None, traceback: object) -> None:
            await arun(work(error))

        if isinstance(stack := self._loop.stack, AsyncExitStack):
            stack.push_async_exit(aleave)
        else:
            stack.push(leave)


class NodeRun(NamedTuple):
    """One run of one node."""

    graph: GraphRun
    namespace: str
    name: str
    is_sent: bool
    """Whether `Send` started it, with an input of its own."""
    tool_call: str | None
    """The id of the call that it is carrying out, if it is running a tool."""


def nodes_around(config: RunnableConfig) -> Iterator[NodeRun]:
    """Yield the node that has this config, and then those that it runs inside, inmost first."""
    thread_id = config.get("configurable", {}).get("thread_id")
    # What was given a thread of its own is no part of the graph around it.
    while (loop := _loop_of(config)) and loop.config["configurable"].get("thread_id") == thread_id:
        graph, metadata = GraphRun(loop), config.get("metadata", {})
        path, call = metadata.get("langgraph_path") or ("", ""), metadata.get(TOOL_CALL)
        yield NodeRun(
            graph,
            config["configurable"].get("checkpoint_ns") or "",
            metadata.get("langgraph_node") or "",
            path[0] == _PUSH and isinstance(path[1], int),
            None if call == graph.config.get("metadata", {}).get(TOOL_CALL) else call,
        )
        if not graph.namespace:
            return
        config = graph.config


def is_resumed(config: RunnableConfig) -> bool:
    """Tell whether a node's outermost graph goes on from a pause, and has no input of its own."""
    outermost = list(nodes_around(config))[-1:]
    return any(isinstance(node.graph.input, Command | None) for node in outermost)


def config_of_run(config: RunnableConfig) -> RunnableConfig | None:
    """Return the config from which a node's or a saver's run makes those of its later tasks."""
    loop = _loop_of(config)
    return loop.config if loop else config if runtime_of(config) else None


def is_stateless(config: RunnableConfig) -> bool:
    """Tell whether a node's run is one that LangGraph Server makes on no thread.

    The server gives every other run a checkpointer.
    """
    if "langgraph_request_id" not in (config.get("configurable") or {}):
        return False
    outermost = None
    while loop := _loop_of(config):
        outermost, config = loop, loop.config
    is_root = outermost is not None and not config["configurable"].get("checkpoint_ns")
    return is_root and getattr(outermost, "checkpointer", True) is None


def _loop_of(config: RunnableConfig) -> Any:
    """Return the run of a task's graph. LangGraph gives a subgraph no other way to its parent."""
    keywords = getattr(config.get("configurable", {}).get(_CALL), "keywords", {})
    loop = getattr(keywords.get("schedule_task"), "__self__", None)
    is_known = all(
        isinstance(getattr(loop, name, None), Mapping) for name in ("config", "channels")
    )
    return loop if is_known and all(hasattr(loop, name) for name in ("input", "stack")) else None


def is_provisional(config: RunnableConfig) -> bool:
    """Tell whether a saver's caller is a run that doesn't wait for its steps to be stored."""
    configurable = config["configurable"]
    return _RUNTIME in configurable and configurable.get(_DURABILITY, "async") == "async"


def is_finished(checkpoint: "Checkpoint", metadata: "CheckpointMetadata") -> bool:
    """Tell whether a state graph has no node left to run at this checkpoint."""
    values, source = checkpoint["channel_values"], metadata.get("source")
    if source == "input" or START in values or values.get(_SENDS):
        return False
    # Any channel may set off a node of a bare Pregel graph.
    channels = checkpoint["channel_versions"]
    if source == "loop" and not any(name.startswith((START, _EDGE)) for name in channels):
        return False
    return not any(_sets_off_a_node(channel, value) for channel, value in values.items())


def _sets_off_a_node(channel: str, value: Any) -> bool:
    if not channel.startswith(_JOIN):
        return channel.startswith(_EDGE)
    # The channel is named "join:a+b:c", and holds those of a and b that have run.
    arrived = value[0] if isinstance(value, list | tuple) and len(value) == 2 else value
    awaited = channel.removeprefix(_JOIN).rpartition(":")[0]
    return not isinstance(arrived, set) or len("+".join(arrived)) >= len(awaited)
