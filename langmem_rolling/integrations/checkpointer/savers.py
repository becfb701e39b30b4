"""Reaches any saver from sync and async code, whichever of the two it was written for."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from langmem_rolling._internal.flow import Call, Flow, call, on_daemon_thread
from langmem_rolling._internal.langgraph_internals import is_provisional
from langmem_rolling.integrations.checkpointer.saver import DatabaseSaver

T = TypeVar("T")
Saver = BaseCheckpointSaver[Any]


def ask(saver: Saver, method: str, *args: Any, **kwargs: Any) -> Flow[Any]:
    """Call one of a saver's methods, named by its sync form."""
    plain, awaited = getattr(saver, method), getattr(saver, f"a{method}")
    if isinstance(saver, DatabaseSaver):
        # It is storage, so it runs wherever the flow does.
        return plain(*args, **kwargs)

    def blocking() -> Any:
        with suppress(NotImplementedError):
            return plain(*args, **kwargs)
        return _wait(awaited(*args, **kwargs))

    async def awaitable() -> Any:
        with suppress(NotImplementedError):
            return await awaited(*args, **kwargs)
        return await asyncio.to_thread(plain, *args, **kwargs)

    return (yield from call(Call(blocking, awaitable)))


def store(saver: Saver, method: str, config: RunnableConfig, *args: Any, ends: bool) -> Flow[Any]:
    """Call `put` or `put_writes`. What `ends` a run flushes its earlier steps to disk with it."""
    if isinstance(saver, DatabaseSaver) and is_provisional(config):
        return ask(saver, method, config, *args, flush=ends)
    return ask(saver, method, config, *args)


def listed(
    saver: Saver, config: RunnableConfig | None, **criteria: Any
) -> Iterator[CheckpointTuple]:
    async def collect() -> list[CheckpointTuple]:
        return [found async for found in saver.alist(config, **criteria)]

    try:
        yield from saver.list(config, **criteria)
    except NotImplementedError:
        yield from _wait(collect())


async def alisted(
    saver: Saver, config: RunnableConfig | None, **criteria: Any
) -> AsyncIterator[CheckpointTuple]:
    try:
        async for found in saver.alist(config, **criteria):
            yield found
    except NotImplementedError:
        rest = iter(await asyncio.to_thread(saver.list, config, **criteria))
        while following := await asyncio.to_thread(next, rest, None):
            yield following


def _wait(coroutine: Coroutine[Any, Any, T]) -> T:
    # This thread may be running a loop already, as a notebook's is.
    return on_daemon_thread(lambda: asyncio.run(coroutine)).result()


def newest(saver: Saver, config: RunnableConfig) -> Flow[CheckpointTuple | None]:
    """Return the latest checkpoint of a thread's root graph."""
    where = {"thread_id": config["configurable"]["thread_id"], "checkpoint_ns": ""}
    return ask(saver, "get_tuple", {"configurable": where})


def first(saver: Saver, filter: dict[str, Any]) -> Flow[CheckpointTuple | None]:
    """Return one checkpoint, of any thread, whose metadata passes a filter."""

    def blocking() -> list[CheckpointTuple]:
        return list(listed(saver, None, filter=filter, limit=1))

    async def awaitable() -> list[CheckpointTuple]:
        return [found async for found in alisted(saver, None, filter=filter, limit=1)]

    is_ours = isinstance(saver, DatabaseSaver)
    return next(iter(blocking() if is_ours else (yield from call(Call(blocking, awaitable)))), None)
