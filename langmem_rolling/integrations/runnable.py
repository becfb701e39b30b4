"""The memory as a step of a chain: messages in, the window out."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow, both
from langmem_rolling.archive.placing import Listing
from langmem_rolling.graph import Graph, running_stream
from langmem_rolling.identity.callers import running_caller
from langmem_rolling.messages.parse import parse_messages
from langmem_rolling.thread.turn import Turn, origin_of


def make_runnable(
    core: Core, graph: Graph, system: Sequence[BaseMessage], tools: Sequence[Any]
) -> Runnable[Any, list[BaseMessage]]:
    """Return a runnable that takes messages, a prompt value, or a state with `messages`."""

    def window(given: Any, config: RunnableConfig) -> Flow[list[BaseMessage]]:
        if isinstance(given, Mapping):
            messages = parse_messages(given.get("messages", given))
        else:
            messages = parse_messages(getattr(given, "messages", given))
        caller = running_caller(core.settings, config, messages)
        origin = origin_of(core, caller, config)
        turn = Turn(caller, Listing.of(messages), origin, system, tools, emit=running_stream())
        return (yield from graph.window(turn)).messages

    return RunnableLambda(*both(window), name="RollingMemory")
