"""Lists a saver's threads and checkpoints, without loading what they hold.

A saver's `list` decodes every state, and PostgreSQL's fetches them all first. So where the saver
is one of LangGraph's SQL savers, the keys are read from its table.
"""

from inspect import iscoroutinefunction
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from langmem_rolling._internal.flow import Call, Flow, call
from langmem_rolling._internal.langgraph_internals import sql_cursor
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.integrations.checkpointer.savers import Saver, alisted, listed

_PLACEHOLDERS = {"SqliteSaver": "?", "PostgresSaver": "%s"}
_ROOT = "FROM checkpoints WHERE checkpoint_ns = ''"


def thread_ids(saver: Saver) -> Flow[list[str]]:
    """Return the ids of all threads, in order."""
    if _placeholder(saver):
        rows = yield from _select(saver, f"SELECT DISTINCT thread_id {_ROOT}")
        return sorted(thread_id for (thread_id,) in rows)
    return sorted({thread_id for thread_id, _, _ in (yield from _scan(saver, None))})


def parents(saver: Saver, thread_id: str) -> Flow[dict[str, str | None]]:
    """Return the ids of a root graph's checkpoints, oldest first, each with its parent's."""
    if mark := _placeholder(saver):
        sql = f"SELECT checkpoint_id, parent_checkpoint_id {_ROOT} AND thread_id = {mark}"
        return dict(sorted((yield from _select(saver, sql, thread_id))))
    found = yield from _scan(saver, {"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}})
    return dict(sorted((key, parent) for _, key, parent in found))


def _placeholder(saver: Saver) -> str | None:
    """Return how an SQL saver's driver writes a parameter, or None for any other saver."""
    bases = (base for base in type(saver).__mro__ if base.__module__.startswith("langgraph."))
    names = (base.__name__.removeprefix("Async") for base in bases)
    return next(filter(None, map(_PLACEHOLDERS.get, names)), None)


def _select(saver: Any, sql: str, *params: str) -> Flow[list[Any]]:
    is_async = iscoroutinefunction(saver.setup)

    def blocking() -> list[Any]:
        if is_async:
            raise InvalidInputError(
                f"{type(saver).__name__} is async. Use `await memory.aimport_checkpoints(...)`."
            )
        with sql_cursor(saver) as cursor:
            return list(cursor.execute(sql, params))

    async def awaitable() -> list[Any]:
        if hasattr(saver, "is_setup"):
            # SQLite's makes its tables at their first use.
            await saver.setup()
        async with sql_cursor(saver) as cursor:
            await cursor.execute(sql, params)
            return list(await cursor.fetchall())

    rows = yield from call(Call(blocking, awaitable if is_async else None))
    return [tuple(row.values() if isinstance(row, dict) else row) for row in rows]


def _scan(saver: Saver, config: RunnableConfig | None) -> Flow[list[tuple[str, str, str | None]]]:
    def keys(found: CheckpointTuple) -> tuple[str, str, str | None]:
        parent = (found.parent_config or {}).get("configurable", {}).get("checkpoint_id")
        return found.config["configurable"]["thread_id"], found.checkpoint["id"], parent

    async def awaitable() -> list[tuple[str, str, str | None]]:
        return [keys(found) async for found in alisted(saver, config)]

    return call(Call(lambda: list(map(keys, listed(saver, config))), awaitable))
