"""The pool of PostgreSQL connections, and the edge at which psycopg's errors become ours."""

import os
import time
import weakref
from contextlib import suppress
from functools import partial
from typing import Any

import psycopg
from psycopg_pool import ConnectionPool, PoolTimeout

from langmem_rolling._internal.forks import new_lock
from langmem_rolling.errors import StorageError
from langmem_rolling.storage.postgres_pipeline import Connection
from langmem_rolling.storage.postgres_url import read_url
from langmem_rolling.storage.protocol import PATIENCE_SECONDS

MAX_CONNECTIONS = 10
RESTART_SECONDS = 5.0
"""How long a server that has answered before is given to come back."""

_RETRY_SECONDS = 0.5
# Every query has an index. A scan that was planned while a table was small would outlive that.
_SETTINGS = {"lock_timeout": f"{PATIENCE_SECONDS}s", "enable_seqscan": "off", "jit": "off"}
_LOST = "The connection was lost. Try again once the server is back."
# By SQLSTATE, or by its class.
_CURES = {
    "25006": "The server is read-only. Connect to the primary.",
    "3F000": "Create the schema that the URL's search_path names.",
    "40": "It was undone to let another transaction finish. Try again.",
    "42501": "Grant this role CREATE on the schema, and all rights on the memory_* tables.",
    "42P07": "Another program uses that name. Give the memory a schema or a database of its own.",
    "53100": "The server's disk is full. Free some space and try again; what was stored is intact.",
    "55P03": "Another program is holding a transaction open. End that and try again.",
    "57P": _LOST,
}


class Pool:
    """Lends connections from one of psycopg's pools in each process."""

    def __init__(self, url: str) -> None:
        self.name, options, settings = read_url(url)
        self._options: dict[str, Any] = options | {"autocommit": True, "prepare_threshold": None}
        self._set_up = partial(Connection.set_up, settings=_SETTINGS | settings)
        # A forked child must neither use nor close its parent's connections.
        self._pools: dict[int, ConnectionPool[Connection]] = {}
        self._opening = new_lock()
        self.close = weakref.finalize(self, _close, self._pools)
        if (encoding := self._probe()) not in ("UTF8", "SQL_ASCII"):
            raise StorageError(
                f"{self.name} has the encoding {encoding}, which can't hold every language. "
                "Use a database that was created with ENCODING 'UTF8'."
            )

    def take(self) -> Connection:
        started, failures = time.monotonic(), set()
        while True:
            with suppress(PoolTimeout):
                return self._pool().getconn(_RETRY_SECONDS)
            waited = time.monotonic() - started
            # The pool gives a time-out both when it is busy and when it can't connect.
            failures.add(self._pool().get_stats().get("connections_errors"))
            if waited > RESTART_SECONDS and len(failures) > 1:
                self._probe()
            if waited > PATIENCE_SECONDS:
                raise StorageError(
                    f"All {MAX_CONNECTIONS} connections to {self.name} stayed busy. "
                    "Check the server's load and its locks."
                )

    def give_back(self, connection: Connection) -> None:
        self._pools[os.getpid()].putconn(connection)

    def explained(self, error: psycopg.Error) -> StorageError:
        # The rest of a server's message may quote a row.
        cause = error.diag.message_primary or str(error).partition("\n")[0]
        cures = (cure for state, cure in _CURES.items() if (error.sqlstate or "").startswith(state))
        is_lost = isinstance(error, psycopg.OperationalError) and not error.sqlstate
        cure = next(cures, _LOST if is_lost else "")
        return StorageError(
            f"Can't use the database {self.name}: {cause.rstrip('.')}. {cure}".strip()
        )

    def _pool(self) -> ConnectionPool[Connection]:
        with self._opening:
            if not self.close.alive:
                raise StorageError("This memory is closed. Open a new RollingMemory.")
            if os.getpid() not in self._pools:
                self._pools[os.getpid()] = ConnectionPool(
                    connection_class=Connection,
                    kwargs=self._options,
                    configure=self._set_up,
                    min_size=0,
                    max_size=MAX_CONNECTIONS,
                    # Callers retry at their own pace. The pool would back off for minutes.
                    reconnect_timeout=0,
                    num_workers=1,
                    open=True,
                )
            return self._pools[os.getpid()]

    def _probe(self) -> str | None:
        """Connect on this thread, to learn the database's encoding or why it can't be reached."""
        try:
            with Connection.connect(**self._options) as connection:
                self._set_up(connection)
                return connection.info.parameter_status("server_encoding")
        except (psycopg.Error, UnicodeError) as error:
            cause = " ".join(str(error).partition("\n")[0].split())
        # Raised out here, unchained, since psycopg's error carries the password.
        raise StorageError(
            f"Can't connect to {self.name}: {cause.rstrip('.')}. Check that the server is "
            "running, and the URL's host, port, user, password and database."
        )


def _close(pools: dict[int, ConnectionPool[Connection]]) -> None:
    if pool := pools.get(os.getpid()):
        pool.close()
