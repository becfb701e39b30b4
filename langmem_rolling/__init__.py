"""Conversation memory for LangChain and LangGraph."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from langmem_rolling.errors import (
    InvalidInputError,
    MissingExtraError,
    OwnershipError,
    RollingMemoryError,
    StorageError,
    VectorStoreError,
    WindowTooSmallError,
)

if TYPE_CHECKING:
    from langmem_rolling.graph import MemoryState, Nodes
    from langmem_rolling.integrations.store.store import RollingStore
    from langmem_rolling.integrations.vector_store.option import OpenAIVectorStore
    from langmem_rolling.integrations.wrap import WrappedModel
    from langmem_rolling.memory import RollingMemory
    from langmem_rolling.messages.identity import pin
    from langmem_rolling.types import (
        ArchivedMessage,
        Context,
        Erased,
        Explanation,
        Fact,
        Hit,
        Imported,
        Skipped,
        Source,
        Synced,
        ThreadInfo,
    )

__all__ = [
    "ArchivedMessage",
    "Context",
    "Erased",
    "Explanation",
    "Fact",
    "Hit",
    "Imported",
    "InvalidInputError",
    "MemoryState",
    "MissingExtraError",
    "Nodes",
    "OpenAIVectorStore",
    "OwnershipError",
    "RollingMemory",
    "RollingMemoryError",
    "RollingStore",
    "Skipped",
    "Source",
    "StorageError",
    "Synced",
    "ThreadInfo",
    "VectorStoreError",
    "WindowTooSmallError",
    "WrappedModel",
    "pin",
]

# LangChain takes a second to import, which `langmem-rolling --help` shouldn't wait for.
# The names that aren't listed here are in `types`.
_HOMES = {
    "MemoryState": "graph",
    "Nodes": "graph",
    "WrappedModel": "integrations.wrap",
    "OpenAIVectorStore": "integrations.vector_store.option",
    "RollingMemory": "memory",
    "RollingStore": "integrations.store.store",
    "pin": "messages.identity",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'types')}"), name)

    def __dir__() -> list[str]:
        return list(__all__)
