"""What a way in asks of the graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage, SystemMessage
from langgraph.config import get_stream_writer

from langmem_rolling.archive.placing import Intent
from langmem_rolling.errors import InvalidInputError

Emit = Callable[[Any], None]


@dataclass(frozen=True, repr=False)
class Request:
    """One window to prepare."""

    messages: Sequence[BaseMessage]
    thread_id: str | None
    """With none, the window is bounded and nothing is stored."""
    user_id: str | None = None
    chain: str = ""
    system: Sequence[BaseMessage] = ()
    schemas: Sequence[Any] = ()
    passing: Sequence[BaseMessage] = ()
    model: object = None
    """The model that will read the window, where it is known."""
    limit: int | None = None
    recall: bool = True
    intent: Intent = "unknown"
    reserved: int = 0
    """Tokens that will be added to the window after it is made."""
    flush: bool = True
    """False where a later write of the same turn will flush the archive to disk."""
    emit: Emit | None = None
    """Writes to the custom stream of the caller's graph."""


def system_messages(system: object) -> list[BaseMessage]:
    """Read a `system` argument."""
    if system is None or system == "":
        return []
    if isinstance(system, str | SystemMessage):
        return [SystemMessage(system, id=None) if isinstance(system, str) else system]
    raise InvalidInputError(
        f"system must be a string or a SystemMessage, not {type(system).__name__}."
    )


def tool_list(tools: object) -> Sequence[Any]:
    """Read a `tools` argument."""
    if tools is None or isinstance(tools, list | tuple):
        return tools or ()
    raise InvalidInputError(f"tools must be a list of tools, not {type(tools).__name__}.")


def running_stream() -> Emit | None:
    """Return the writer of the graph that is running, if one is."""
    try:
        return get_stream_writer()
    except (RuntimeError, KeyError):
        return None
