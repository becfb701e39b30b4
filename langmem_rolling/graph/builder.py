"""Builds the graph from its nodes."""

from collections.abc import Callable
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command

from langmem_rolling.flow import Flow, arun, run
from langmem_rolling.graph import archive, check_tokens, retrieve, summarize_and_trim
from langmem_rolling.graph.state import Input, Output, State
from langmem_rolling.parts import Parts

Graph = CompiledStateGraph[State, None, Input, Output]


class _Node(Runnable[State, State]):
    """Drives a node's flow for `invoke` and for `ainvoke`."""

    def __init__(self, node: Callable[[State, Parts], Flow[State]], parts: Parts) -> None:
        self.name = node.__name__
        self._node, self._parts = node, parts

    def invoke(self, input: State, config: RunnableConfig | None = None, **kwargs: Any) -> State:
        return run(self._flow(input))

    async def ainvoke(
        self, input: State, config: RunnableConfig | None = None, **kwargs: Any
    ) -> State:
        return await arun(self._flow(input))

    def _flow(self, state: State) -> Flow[State]:
        return (yield from self._node(state, self._parts))


class _Fork(_Node):
    """Names the next node itself, which costs less than a conditional edge."""

    def _flow(self, state: State) -> Flow[Any]:
        update = yield from super()._flow(state)
        goto = "summarize_and_trim" if update["memory_work"].over else "retrieve"
        return Command(update=update, goto=goto)


def build(parts: Parts) -> Graph:
    """Return the compiled graph. It keeps no checkpoint, even inside a graph that does."""
    builder = StateGraph(State, input_schema=Input, output_schema=Output)
    for node in (archive, check_tokens, summarize_and_trim, retrieve):
        if node is check_tokens:
            ways = {"retrieve": "fits", "summarize_and_trim": "over"}
            builder.add_node(node.__name__, _Fork(node, parts), destinations=ways)
        else:
            builder.add_node(node.__name__, _Node(node, parts))
    builder.add_edge(START, "archive")
    builder.add_edge("archive", "check_tokens")
    builder.add_edge("summarize_and_trim", "retrieve")
    builder.add_edge("retrieve", END)
    return builder.compile(checkpointer=False, name="langmem_rolling")
