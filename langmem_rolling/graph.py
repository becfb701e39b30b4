"""The graph's state, its four nodes, and the two ways in which they are run."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from langchain_core.callbacks import BaseCallbackManager, CallbackManager, Callbacks
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langgraph.config import get_stream_writer
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from typing_extensions import TypedDict

from langmem_rolling._internal.cache import cached_property
from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Call, Flow, arun, call, run
from langmem_rolling.archive.placing import Listing
from langmem_rolling.identity.callers import Caller, optional_id, running_caller
from langmem_rolling.identity.sharing import acting_user
from langmem_rolling.messages.parse import parse_messages
from langmem_rolling.thread import compaction
from langmem_rolling.thread import turn as turns
from langmem_rolling.thread.turn import Turn
from langmem_rolling.types import Context
from langmem_rolling.window.fit import Window
from langmem_rolling.window.open_window import OpenWindow

_STEPS = 10


class Input(TypedDict, total=False):
    """The thread and the user are read from the run where they aren't given here."""

    messages: Any
    thread_id: str | None
    user_id: str | None
    system: Any
    tools: Any


class Output(TypedDict, total=False):
    context: Context


class State(Input, Output, total=False):
    turn: Turn
    opened: OpenWindow
    over: bool
    wants_window: bool
    """Set by our own ways in, which take the window itself in the place of `context`."""
    window: Window


Compiled = CompiledStateGraph[State, None, Input, Output]
Node = Callable[[State, Core], Flow[State]]


def archive(state: State, core: Core) -> Flow[State]:
    """Store what is new, before anything can be left out of a window."""
    turn = state.get("turn") or _turn_of(state, core)
    return {"turn": turn, "opened": (yield from turns.open_window(core, turn))}


def check_tokens(state: State, core: Core) -> Flow[State]:
    """Decide whether the window needs compressing."""
    yield from ()
    return {"over": turns.needs_compaction(state["opened"])}


def summarize_and_trim(state: State, core: Core) -> Flow[State]:
    """Put a summary in the place of old messages."""
    return {"opened": (yield from compaction.compact(core, state["turn"], state["opened"]))}


def retrieve(state: State, core: Core) -> Flow[State]:
    """Bring back from the archive what the question needs."""
    window = yield from turns.finish_window(core, state["turn"], state["opened"])
    return {"window": window} if state.get("wants_window") else {"context": window.context}


class Graph:
    """One memory's graph."""

    def __init__(self, core: Core) -> None:
        self._core = core

    @cached_property
    def compiled(self) -> Compiled:
        return self._compile(Input)

    def window(self, turn: Turn, callbacks: Callbacks = None) -> Flow[Window]:
        """Return the window for a turn.

        A run of LangGraph's costs as much as the nodes do, so it is made only if callbacks or a
        tracer would see it. Else the same nodes are called in the same order.
        """
        state: State = {"turn": turn, "wants_window": True}
        if _is_observed(callbacks or ensure_config().get("callbacks")):
            return (yield from self._run_compiled(state, callbacks))
        state |= yield from archive(state, self._core)
        if (yield from check_tokens(state, self._core))["over"]:
            state |= yield from summarize_and_trim(state, self._core)
        state |= yield from retrieve(state, self._core)
        return state["window"]

    @cached_property
    def _compiled_for_turns(self) -> Any:
        return self._compile(State)

    def _compile(self, input_schema: Any) -> Compiled:
        """The graph keeps no checkpoint, even inside a graph that does."""
        builder = StateGraph(State, input_schema=input_schema, output_schema=Output)
        for node in (archive, check_tokens, summarize_and_trim, retrieve):
            builder.add_node(node.__name__, _Step(node, self._core))
        builder.add_edge(START, "archive").add_edge("archive", "check_tokens")
        builder.add_conditional_edges(
            "check_tokens", _verdict, {"fits": "retrieve", "over": "summarize_and_trim"}
        )
        builder.add_edge("summarize_and_trim", "retrieve").add_edge("retrieve", END)
        return builder.compile(checkpointer=False, name="langmem_rolling")

    def _run_compiled(self, state: State, callbacks: Callbacks) -> Flow[Window]:
        # Naming a thread detaches the run from the caller's graph: it keeps the callbacks, but adds
        # nothing to that graph's streams and takes no place among its subgraphs.
        config: RunnableConfig = {
            "configurable": {"thread_id": state["turn"].caller.thread_id or "none"},
            "recursion_limit": _STEPS,
            "callbacks": callbacks,
        }
        graph = self._compiled_for_turns
        result: State = yield from call(
            Call(
                lambda: graph.invoke(state, config, output_keys=["window"]),
                lambda: graph.ainvoke(state, config, output_keys=["window"]),
            )
        )
        return result["window"]


def running_stream() -> Callable[[Any], None] | None:
    """Return the writer of the graph that is running, if one is."""
    try:
        return get_stream_writer()
    except (RuntimeError, KeyError):
        return None


class _Step(Runnable[State, Any]):
    """Drives a node's flow for `invoke` and for `ainvoke`."""

    def __init__(self, node: Node, core: Core) -> None:
        self.name = node.__name__
        self._node, self._core = node, core

    def invoke(self, input: State, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return run(self._node(input, self._core))

    async def ainvoke(
        self, input: State, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Any:
        return await arun(self._node(input, self._core))


def _verdict(state: State) -> str:
    return "over" if state["over"] else "fits"


def _is_observed(callbacks: Callbacks) -> bool:
    if not isinstance(callbacks, BaseCallbackManager):
        # This adds the tracer that the environment asks for.
        callbacks = CallbackManager.configure(callbacks)
    # LangGraph's own handlers only feed the caller's streams, which show nothing of ours.
    return any(
        not type(h).__module__.startswith("langgraph.") for h in callbacks.inheritable_handlers
    )


def _turn_of(state: State, core: Core) -> Turn:
    caller = running_caller(core.settings)
    # This node is one level deeper than the graph that the caller made a node of.
    caller = replace(caller, namespace=caller.namespace.rpartition("|")[0])
    user_id = acting_user(core, state.get("user_id")) or caller.user_id
    thread_id = optional_id("thread_id", state.get("thread_id"))
    caller = (
        Caller(thread_id, user_id, mode=caller.mode)
        if thread_id
        else replace(caller, user_id=user_id)
    )
    messages = state.get("messages")
    return Turn(
        caller,
        Listing.of([] if messages is None else parse_messages(messages)),
        turns.origin_of(core, caller, ensure_config()),
        turns.system_messages(state.get("system")),
        turns.tool_list(state.get("tools")),
        emit=running_stream(),
    )
