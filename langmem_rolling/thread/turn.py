"""All that a way in knows of one turn."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage, SystemMessage

from langmem_rolling._internal.core import Core
from langmem_rolling.archive.placing import Listing, Origin
from langmem_rolling.archive.writing import Stored
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.identity.callers import Caller
from langmem_rolling.messages.providers.limits import window_limit
from langmem_rolling.window.changes import NO_CHANGES, Changes
from langmem_rolling.window.draft import Purpose

_NOTHING_KNOWN = Origin()
WHOLE = Origin("task")


@dataclass(frozen=True, repr=False)
class Turn:
    """All that a way in knows of one turn, worked out once."""

    caller: Caller
    listing: Listing
    origin: Origin = _NOTHING_KNOWN
    system: Sequence[BaseMessage] = ()
    schemas: Sequence[Any] = ()
    changes: Changes = NO_CHANGES
    """What this call alone is to be sent in the place of the list."""
    model: object = None
    """The model that will read the window, where it is known."""
    limit: int | None = None
    larger_limit: int = 0
    """The limit of the model that this call was first meant for, if it has fallen back."""
    marks_cache: bool = False
    reserved: int = 0
    """Tokens that will be added to the window after it is made."""
    attachment_bytes: int | None = None
    keeps_thinking: bool = True
    """False once the provider has refused a thinking block."""
    purpose: Purpose = "model call"
    flush: bool = True
    """False where a later write of the same turn will flush the archive to disk."""
    emit: Callable[[Any], None] | None = None
    """Writes to the custom stream of the caller's graph."""
    on_stored: Callable[[Listing, Stored], None] | None = None
    """Is given the list once it is stored."""

    def announce(self, core: Core, event: Callable[[], object]) -> None:
        """Write an event to the caller's stream."""
        if self.emit and core.settings.stream_events and not self.caller.is_aside:
            # Work in the background can outlive the run whose stream this is.
            with suppress(RuntimeError):
                self.emit(event())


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


def limit_for(core: Core, model: object = None) -> int:
    """Return the limit of a window for the model that will read it, or else for our own."""
    return window_limit(core.settings.max_tokens, core.model, model)
