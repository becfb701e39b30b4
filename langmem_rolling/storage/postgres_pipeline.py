"""Sends PostgreSQL several statements in one round trip.

psycopg's own pipeline mode takes nearly three times the CPU for four statements. So this uses
`psycopg.pq`, the libpq wrapper below its cursors.
"""

import re
import selectors
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import compress, count
from selectors import EVENT_READ, EVENT_WRITE
from typing import Any

import psycopg
from psycopg.adapt import Dumper, PyFormat, Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, Format, TransactionStatus
from psycopg.pq.abc import PGresult

from langmem_rolling.storage.protocol import Params

Statement = tuple[str, Params]
"""SQL with `?` or `%s` placeholders, and its parameters."""

_MOST_PREPARED = 500
# `select` refuses a descriptor over 1,023, and Windows has nothing else.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class Encoded(bytes):
    """A parameter in the server's binary form, of whichever type its statement expects."""


class _EncodedDumper(Dumper):
    format = Format.BINARY

    def dump(self, obj: Encoded) -> bytes:
        return bytes(obj)


class Connection(psycopg.Connection[Any]):
    """A connection in autocommit mode, on which psycopg itself prepares nothing."""

    def set_up(self, settings: Mapping[str, str]) -> None:
        self.adapters.register_dumper(Encoded, _EncodedDumper)
        self._adapter, self._numbers = Transformer(self), count()
        self._statements: dict[object, bytes] = {}
        self._socket = _Selector()
        self._socket.register(self.fileno(), EVENT_READ)
        # A pooler such as PgBouncer makes up a process id. It may give each transaction another
        # of the server's connections, without our prepared statements and our settings.
        is_pooled = self.execute("SELECT pg_backend_pid()").fetchone() != (self.info.backend_pid,)
        self._room = 0 if is_pooled else _MOST_PREPARED
        changes = ", ".join(f"set_config('{name}', ?, {is_pooled})" for name in settings)
        self.setting_up: list[Statement] = [(f"SELECT {changes}", list(settings.values()))]
        """What each transaction must run first."""
        if not is_pooled:
            self.send([self.setting_up.pop()])

    @property
    def has_failed(self) -> bool:
        """Whether a statement of this transaction has failed, or could not be sent."""
        pgconn = self.pgconn
        return (
            bool(pgconn.pipeline_status) or pgconn.transaction_status == TransactionStatus.INERROR
        )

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
        results = self._results(len(wanted))
        pgconn.exit_pipeline_mode()
        for result in results:
            if result.status == ExecStatus.FATAL_ERROR:
                raise error_from_result(result)
        self._statements |= new
        return list(compress(results, wanted))

    def rows(self, result: PGresult) -> list[Any]:
        if not result.ntuples:
            return []
        self._adapter.set_pgresult(result)
        rows = self._adapter.load_rows(0, result.ntuples, tuple)
        self._adapter.set_pgresult(None)
        return rows

    def _results(self, expected: int) -> list[PGresult]:
        """Send what libpq holds, and read the commands' results and the pipeline's end."""
        pgconn, results = self.pgconn, list[PGresult]()
        while pgconn.flush():
            self._socket.modify(pgconn.socket, EVENT_READ | EVENT_WRITE)
            self._receive()
            self._socket.modify(pgconn.socket, EVENT_READ)
        while len(results) <= expected:
            while pgconn.is_busy():
                self._receive()
            if (result := pgconn.get_result()) is None:
                raise psycopg.OperationalError("the server closed the connection")
            results.append(result)
            # None follows each command's result.
            pgconn.get_result()
        return results

    def _receive(self) -> None:
        self._socket.select()
        self.pgconn.consume_input()


@lru_cache(_MOST_PREPARED)
def _numbered(sql: str) -> bytes:
    numbers = count(1)
    return re.sub("%s" if "%s" in sql else r"\?", lambda _: f"${next(numbers)}", sql).encode()
