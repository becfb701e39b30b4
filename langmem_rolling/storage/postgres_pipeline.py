"""Sends PostgreSQL several statements in one round trip.

psycopg's cursors take as much CPU for a statement in a pipeline as for one alone, which over a
turn is more than all of the memory's own work. So this uses the libpq wrapper below them.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

import psycopg
from psycopg import generators
from psycopg.abc import PQGen
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, Format
from psycopg.pq.abc import PGresult

from langmem_rolling.storage.protocol import Params

_MOST_PREPARED = 500


class Statement(NamedTuple):
    """SQL with `?` or `%s` placeholders, and its parameters."""

    sql: str
    params: Params = ()


class Connection(psycopg.Connection[Any]):
    """A connection in autocommit mode, on which psycopg itself prepares nothing."""

    def set_up(self) -> None:
        self._adapter, self._numbers = Transformer(self), count()
        self._statements: dict[object, bytes] = {}
        # A pooler such as PgBouncer makes up a process id. It may give each transaction another
        # of the server's connections, where our prepared statements would be missing.
        is_direct = self.execute("SELECT pg_backend_pid()").fetchone() == (self.info.backend_pid,)
        self._room = _MOST_PREPARED if is_direct else 0

    def send(self, statements: Sequence[Statement]) -> list[PGresult]:
        """Run statements in order, and return their results. An error skips the rest."""
        pgconn, adapter, new = self.pgconn, self._adapter, dict[object, bytes]()
        pgconn.enter_pipeline_mode()
        wanted = []
        for sql, params in statements:
            values = adapter.dump_sequence(params, [PyFormat.AUTO] * len(params))
            types, formats = adapter.types, adapter.formats
            name = self._statements.get(key := (sql, types)) or new.get(key)
            if not name and len(self._statements) + len(new) < self._room:
                name = new[key] = b"langmem_rolling_%d" % next(self._numbers)
                pgconn.send_prepare(name, _numbered(sql), types)
                wanted.append(False)
            if name:
                pgconn.send_query_prepared(name, values, formats, Format.BINARY)
            else:
                pgconn.send_query_params(_numbered(sql), values, types, formats, Format.BINARY)
            wanted.append(True)
        pgconn.pipeline_sync()
        *results, _ = self.wait(self._results(len(wanted) + 1))
        pgconn.exit_pipeline_mode()
        for result in results:
            if result.status == ExecStatus.FATAL_ERROR:
                raise error_from_result(result)
        self._statements |= new
        return [result for result, is_wanted in zip(results, wanted, strict=True) if is_wanted]

    def rows(self, result: PGresult) -> list[Any]:
        if not result.ntuples:
            return []
        self._adapter.set_pgresult(result)
        rows = self._adapter.load_rows(0, result.ntuples, tuple)
        self._adapter.set_pgresult(None)
        return rows

    def _results(self, expected: int) -> PQGen[list[PGresult]]:
        yield from generators.send(self.pgconn)
        results = []
        for _ in range(expected):
            results += yield from generators.fetch_many(self.pgconn)
        if len(results) != expected:
            raise psycopg.OperationalError("the server closed the connection")
        return results


@lru_cache(_MOST_PREPARED)
def _numbered(sql: str) -> bytes:
    numbers = count(1)
    return re.sub("%s" if "%s" in sql else r"\?", lambda _: f"${next(numbers)}", sql).encode()
