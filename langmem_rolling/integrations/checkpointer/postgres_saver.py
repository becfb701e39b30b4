"""LangGraph's saver for PostgreSQL, with its statements sent in the session's round trips."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.base import SerializerProtocol

from langmem_rolling.storage.postgres import PostgresSession
from langmem_rolling.storage.protocol import Params


class SessionSaver(PostgresSaver):
    """Good for `get_tuple`, `put` and `put_writes`, until the session's transaction ends."""

    def __init__(self, session: Any, serde: SerializerProtocol) -> None:
        # One is made for each transaction, and the base's constructor takes longer than a write.
        self._session, self.serde = session, serde

    def _cursor(self, *, pipeline: bool = False) -> AbstractContextManager[Any]:  # type: ignore[override]
        return nullcontext(_Cursor(self._session, only_writes=pipeline))


class _Cursor:
    def __init__(self, session: PostgresSession, only_writes: bool) -> None:
        self._session, self._only_writes = session, only_writes
        self._rows: list[dict[str, Any]] = []

    def execute(self, sql: str, params: Params) -> None:
        if self._only_writes:
            self.executemany(sql, [params])
        else:
            self._rows = self._session.records(sql, params)

    def executemany(self, sql: str, rows: Iterable[Params]) -> None:
        self._session.execute_many(sql, rows)

    def fetchone(self) -> dict[str, Any] | None:
        return self._rows.pop(0) if self._rows else None
