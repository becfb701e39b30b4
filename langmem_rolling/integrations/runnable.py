"""The memory as a step of a chain: messages in, the window out."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow, both
from langmem_rolling.graph import Graph
from langmem_rolling.identity.callers import running_caller
from langmem_rolling.messages.parse import parse_messages
from langmem_rolling.thread.conversation import Kind
from langmem_rolling.thread.open_thread import config_in_run, model_call


def make_runnable(
    core: Core, graph: Graph, system: Sequence[BaseMessage], tools: Sequence[Any], kind: Kind | None
) -> Runnable[Any, list[BaseMessage]]:
    """Return a runnable that takes messages, a prompt value, or a state with `messages`."""

    def window(given: Any, config: RunnableConfig) -> Flow[list[BaseMessage]]:
        config, messages = config_in_run(config), messages_in(given)
        caller = running_caller(core.settings, config)
        asked = model_call(core, caller, config, messages, kind, system=system, schemas=tools)
        return (yield from graph.window(asked.turn)).messages

    return RunnableLambda(*both(window), name="RollingMemory")


def messages_in(given: Any) -> list[BaseMessage]:
    """Read what a chat model takes, or a state that has `messages`."""
    if isinstance(given, Mapping):
        return parse_messages(given.get("messages", given))
    return parse_messages(getattr(given, "messages", given))
