"""`MemoryState`, whose `context` lasts through a pause though no checkpoint holds its text."""

from collections.abc import Callable
from dataclasses import fields
from typing import Annotated, Any, Self
from weakref import WeakValueDictionary

from langgraph.channels import UntrackedValue
from langgraph.graph import MessagesState

from langmem_rolling.errors import RollingMemoryError
from langmem_rolling.types import Context

Reference = dict[str, str | None]
"""The database, memory, thread, user and mode that a window was made for."""

remakers: WeakValueDictionary[str | None, Callable[[Reference], Context]] = WeakValueDictionary()
"""How each open memory makes a window again, by the name that its references give it."""

_FIELDS = frozenset(field.name for field in fields(Context))


class SavedContext(Context):
    """A window that is saved as a reference, and made again when it is next read."""

    def __init__(self, reference: Reference, ready: Context | None = None) -> None:
        vars(self).update(vars(ready) if ready else {}, _reference=reference)

    def __getattr__(self, name: str) -> Any:
        if name not in _FIELDS:
            raise AttributeError(name)
        reference = self._reference
        if not (remake := remakers.get(reference["memory"]) or remakers.get(reference["database"])):
            raise RollingMemoryError(
                "This run was paused with a window from a memory that isn't open. Resume it with "
                "the nodes of a RollingMemory on the same database."
            )
        vars(self).update(vars(remake(reference)))
        return vars(self)[name]

    def __repr__(self) -> str:
        return super().__repr__() if "messages" in vars(self) else "Context(<made when read>)"

    def _asdict(self) -> dict[str, Reference]:
        """LangGraph's serialiser stores what this gives, wherever in a state the window lies."""
        return {"reference": self._reference}


class _ContextChannel(UntrackedValue[Context]):
    def checkpoint(self) -> Any:
        if isinstance(self.value, SavedContext):
            return vars(self.value)["_reference"]
        return super().checkpoint()

    def from_checkpoint(self, checkpoint: Any) -> Self:
        channel = super().from_checkpoint(checkpoint)
        if isinstance(checkpoint, dict):
            channel.value = SavedContext(checkpoint)
        return channel


class MemoryState(MessagesState):
    """The state of a graph that runs the memory's nodes. Add keys of your own in a subclass."""

    over: bool
    """From `check_tokens`: whether it is time to summarise."""
    context: Annotated[Context, _ContextChannel]
    """From `retrieve`: the window to send to the model."""
