"""The checkpointer and the store in the form that LangGraph Server's `langgraph.json` names."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TypeAlias, TypeVar

T = TypeVar("T")
Factory: TypeAlias = Callable[[], AbstractAsyncContextManager[T]]


def factory_of(part: T) -> Factory[T]:
    """Return a factory that lends one object, which serves any thread and any event loop.

    The server enters a factory once on each of its threads, so leaving it closes nothing.
    """

    @asynccontextmanager
    async def factory() -> AsyncIterator[T]:
        yield part

    return factory
