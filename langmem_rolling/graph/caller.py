"""Who is calling: the thread and the user of the run, never of a model's arguments."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.runtime import get_runtime

from langmem_rolling.archive.threads import optional_id
from langmem_rolling.errors import InvalidInputError

# LangGraph doesn't say whether a graph runs inside a tool, so go by the node's name.
_TOOL_NODE = re.compile(r"(?:\w+_)?tools?(?:_?node|_executor)?:|action:", re.IGNORECASE)


@dataclass(frozen=True)
class Caller:
    """The run that a call comes from."""

    thread_id: str | None
    user_id: str | None
    namespace: str = ""
    """Where in the caller's graphs the call is made."""

    @property
    def chain(self) -> str:
        """The name of the chain of an agent that runs inside a tool, or else ""."""
        parts = self.namespace.split("|")
        for at in reversed(range(len(parts))):
            if _TOOL_NODE.match(parts[at]):
                # LangGraph numbers the second and later graphs that one task runs.
                numbered = at + 1 < len(parts) and parts[at + 1].isdigit()
                return "|".join(parts[: at + 1 + numbered])
        return ""


def identify(config: RunnableConfig | None, context: object) -> Caller:
    """Read the caller from a run's config and its context."""
    configurable = (config or {}).get("configurable") or {}
    named = context.get("user_id") if isinstance(context, Mapping) else None
    in_context = optional_id("user_id", getattr(context, "user_id", named))
    in_config = optional_id("user_id", configurable.get("user_id"))
    if in_context and in_config and in_context != in_config:
        raise InvalidInputError(
            f"The run's context has the user_id {in_context!r}, and its config {in_config!r}. "
            "Give the user in one of them only."
        )
    thread_id = optional_id("thread_id", configurable.get("thread_id"))
    return Caller(thread_id, in_context or in_config, configurable.get("checkpoint_ns") or "")


def running_caller(config: RunnableConfig | None = None) -> Caller:
    """Return the caller of the run that is under way, inside a graph or not."""
    try:
        context = getattr(get_runtime(), "context", None)
    except (RuntimeError, KeyError):
        context = None
    return identify(ensure_config(config), context)
