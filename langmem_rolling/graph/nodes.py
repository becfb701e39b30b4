"""The four nodes, and the order in which they run."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any, cast

from langchain_core.callbacks import BaseCallbackManager, CallbackManager, Callbacks
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from typing_extensions import TypedDict

from langmem_rolling._internal import telemetry
from langmem_rolling._internal.cache import cached_property
from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Call, Flow, arun, call, run
from langmem_rolling._internal.langgraph_internals import nodes_around
from langmem_rolling.archive.placing import Listing
from langmem_rolling.graph.state import Reference, SavedContext, remakers
from langmem_rolling.identity.callers import Caller, Mode, optional_id, running_caller
from langmem_rolling.identity.sharing import acting_user
from langmem_rolling.messages.parse import parse_messages
from langmem_rolling.thread import compaction, windows
from langmem_rolling.thread.conversation import MESSAGES, value_in
from langmem_rolling.thread.open_thread import config_in_run, model_call
from langmem_rolling.thread.turn import Turn, system_messages, tool_list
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
    """What the nodes pass on within one run of the memory's own graph."""

    turn: Turn
    opened: OpenWindow
    over: bool
    window: Window


Compiled = CompiledStateGraph[State, None, Input, Output]
Node = Callable[[State, Core], Flow[State]]


def _traced(node: Node) -> Node:
    @wraps(node)
    def in_span(state: State, core: Core) -> Flow[State]:
        # In the memory's own graph, the call belongs to the graph around it.
        turn = state.get("turn") or _turn_of(core, state, _outer_config())
        # A resumed run may name no user, and acts for its thread's.
        user_id = turn.caller.user_id or ("opened" in state and state["opened"].thread.user_id)
        flow = node({**state, "turn": turn}, core)
        return telemetry.traced(node.__name__, user_id or None, turn.caller.thread_id, flow)

    return in_span


@_traced
def archive(state: State, core: Core) -> Flow[State]:
    """Store what is new, before anything can be left out of a window."""
    return {"turn": state["turn"], "opened": (yield from windows.open_window(core, state["turn"]))}


@_traced
def check_tokens(state: State, core: Core) -> Flow[State]:
    """Decide whether the window needs compressing."""
    yield from ()
    return {"over": windows.needs_compaction(state["turn"], state["opened"])}


@_traced
def summarize_and_trim(state: State, core: Core) -> Flow[State]:
    """Put a summary in the place of old messages."""
    return {"opened": (yield from compaction.compact(core, state["turn"], state["opened"]))}


@_traced
def retrieve(state: State, core: Core) -> Flow[State]:
    """Bring back from the archive what the question needs."""
    window = yield from windows.finish_window(core, state["turn"], state["opened"])
    if state["turn"].purpose == "model call":
        telemetry.window_tokens.record(window.tokens)
        telemetry.recalled.record(len(window.recalled))
        telemetry.cuts.add(int(window.draft.tokens > window.draft.budget.limit))
    return {"window": window}


_NODES: dict[str, Node] = {
    node.__name__: node for node in (archive, check_tokens, summarize_and_trim, retrieve)
}
_EDGES: dict[str, str | dict[Any, str]] = {
    START: "archive",
    "archive": "check_tokens",
    "check_tokens": {"fits": "retrieve", "over": "summarize_and_trim"},
    "summarize_and_trim": "retrieve",
    "retrieve": END,
}


@dataclass(frozen=True)
class Nodes:
    """The four nodes, for a graph of your own whose state is a `MemoryState`.

    Each reads `messages`, and `system`, `tools`, `thread_id` and `user_id` if the state has them.
    """

    archive: Runnable[Any, Any]
    """Stores what is new in `messages`."""
    check_tokens: Runnable[Any, Any]
    """Sets `over`, which says whether it is time to summarise."""
    summarize_and_trim: Runnable[Any, Any]
    """Puts a summary in the place of old messages, in the window and not in `messages`."""
    retrieve: Runnable[Any, Any]
    """Sets `context`, the window with what was recalled."""


class Graph:
    """One memory's graph."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._name = f"{core.name} {core.settings.max_tokens} {core.settings.recall_scope}"
        self._remake = self._window_again
        core.closing.callback(self._withdraw_remaking)

    @cached_property
    def compiled(self) -> Compiled:
        self._offer_remaking()
        return self._compile(Input, _NODES | {"retrieve": self._retrieve_context})

    @cached_property
    def nodes(self) -> Nodes:
        self._offer_remaking()
        return Nodes(*(_Step(name, partial(self._alone, name)) for name in _NODES))

    def window(self, turn: Turn, callbacks: Callbacks = None) -> Flow[Window]:
        """Return the window for a turn.

        A run of LangGraph's costs as much as the nodes do, so it is made only if callbacks or a
        tracer would see it.
        """
        state: State = {"turn": turn}
        if _is_observed(callbacks or ensure_config().get("callbacks")):
            return (yield from self._run_compiled(state, callbacks))
        name = START
        while (name := _after(name, state)) != END:
            state |= yield from _NODES[name](state, self._core)
        return state["window"]

    def _alone(self, name: str, given: object, config: RunnableConfig | None) -> Flow[State]:
        """Run one node by itself. The archive holds all that the nodes before it have done."""
        state: State = {"turn": _turn_of(self._core, given, config_in_run(config))}
        state |= yield from archive(state, self._core)
        if name == "retrieve":
            return (yield from self._retrieve_context(state, self._core))
        if name != "archive":
            state |= yield from _NODES[name](state, self._core)
        windows.release(self._core, state["opened"])
        return {"over": state["over"]} if "over" in state else {}

    def _retrieve_context(self, state: State, core: Core) -> Flow[State]:
        window, caller = (yield from retrieve(state, core))["window"], state["turn"].caller
        ids = {"thread_id": caller.thread_id, "user_id": caller.user_id, "mode": caller.mode}
        return {
            "context": SavedContext(
                {"database": core.name, "memory": self._name, **ids}, window.context
            )
        }

    def _offer_remaking(self) -> None:
        # A run may be resumed under other settings than it was paused with.
        remakers[self._name] = remakers[self._core.name] = self._remake

    def _withdraw_remaking(self) -> None:
        for name in (self._name, self._core.name):
            if remakers.get(name) is self._remake:
                del remakers[name]

    def _window_again(self, reference: Reference) -> Context:
        """Make a paused run's window from its state, or outside any run from the archive."""
        config = ensure_config()
        if node := next(nodes_around(config), None):
            state = {key: node.graph.value(key) for key in Input.__annotations__}
            turn = _turn_of(self._core, state, config)
        else:
            mode: Mode = "off" if reference["mode"] == "off" else "read_only"
            turn = Turn(
                Caller(reference["thread_id"], reference["user_id"], mode=mode), Listing.of([])
            )
        return run(self.window(turn)).context

    @cached_property
    def _compiled_for_turns(self) -> Any:
        return self._compile(State, _NODES)

    def _compile(self, input_schema: Any, nodes: dict[str, Node]) -> Compiled:
        """The graph keeps no checkpoint, even inside a graph that does."""
        builder = StateGraph(State, input_schema=input_schema, output_schema=Output)
        for name, node in nodes.items():
            builder.add_node(name, _Step(name, partial(self._bound, node)))
        for name, edge in _EDGES.items():
            if isinstance(edge, str):
                builder.add_edge(name, edge)
            else:
                builder.add_conditional_edges(name, _verdict, edge)
        return builder.compile(checkpointer=False, name="langmem_rolling")

    def _bound(self, node: Node, state: object, config: RunnableConfig | None) -> Flow[State]:
        return node(cast(State, state), self._core)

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


class _Step(Runnable[Any, Any]):
    """Drives a node's flow for `invoke` and for `ainvoke`."""

    def __init__(
        self, name: str, start: Callable[[Any, RunnableConfig | None], Flow[State]]
    ) -> None:
        # `add_node` reads the one, and `add_sequence` the other.
        self.name = self.__name__ = name
        self._start = start

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return run(self._start(input, config))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await arun(self._start(input, config))


def _verdict(state: State) -> str:
    return "over" if state["over"] else "fits"


def _after(name: str, state: State) -> str:
    edge = _EDGES[name]
    return edge if isinstance(edge, str) else edge[_verdict(state)]


def _is_observed(callbacks: Callbacks) -> bool:
    if not isinstance(callbacks, BaseCallbackManager):
        # This adds the tracer that the environment asks for.
        callbacks = CallbackManager.configure(callbacks)
    # LangGraph's own handlers only feed the caller's streams, which show nothing of ours.
    return any(
        not type(h).__module__.startswith("langgraph.") for h in callbacks.inheritable_handlers
    )


def _outer_config() -> RunnableConfig:
    config = ensure_config()
    return next((node.graph.config for node in nodes_around(config)), config)


def _turn_of(core: Core, state: object, config: RunnableConfig) -> Turn:
    caller = running_caller(core.settings, config)
    user_id = acting_user(core, value_in(state, "user_id")) or caller.user_id
    if (thread_id := optional_id("thread_id", value_in(state, "thread_id"))) in (
        None,
        caller.thread_id,
    ):
        caller = replace(caller, user_id=user_id)
    else:
        caller = Caller(thread_id, user_id, mode=caller.mode, timezone=caller.timezone)
    messages = value_in(state, MESSAGES)
    return model_call(
        core,
        caller,
        config,
        [] if messages is None else parse_messages(messages),
        system=system_messages(value_in(state, "system")),
        schemas=tool_list(value_in(state, "tools")),
    ).turn
