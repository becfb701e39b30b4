"""The PostgreSQL back end: the `memory_*` tables in the connection's current schema."""

import re
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Literal
from weakref import WeakValueDictionary

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.pq.abc import PGresult

from langmem_rolling._internal import telemetry
from langmem_rolling._internal.forks import after_fork
from langmem_rolling._internal.workers import stop_sharing_thread
from langmem_rolling.errors import StorageError
from langmem_rolling.storage.migrate import COUNT_APPLIED, check_not_migrated, migrate
from langmem_rolling.storage.postgres_pipeline import Connection, Statement
from langmem_rolling.storage.postgres_pool import MAX_CONNECTIONS, Pool
from langmem_rolling.storage.protocol import LOCK_RETRY_SECONDS, PATIENCE_SECONDS, Params, Session

_BEGIN_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
# A writer must see what was committed while it waited for its lock, whatever the server's default.
_BEGIN_WRITE = "BEGIN ISOLATION LEVEL READ COMMITTED"
# The hash keeps clear of the app's own advisory locks, and of other schemas' memories.
_LOCK_KEY = "hashtextextended(concat('langmem_rolling.', current_schema()), ?)"
_WRITES = re.compile(r"\s*(INSERT|UPDATE|DELETE)\b")
_QUERIES = re.compile(r"\s*SELECT\b", re.IGNORECASE)
_MOST_QUEUED = 500
_TABLES = "FROM pg_tables WHERE schemaname = current_schema()"
_OURS = "^(memory_[a-z_]+|checkpoints|checkpoint_blobs|checkpoint_writes)$"

_lines: WeakValueDictionary[tuple[Pool, int], threading.Semaphore] = WeakValueDictionary()
"""By scope, where this process's waiters for a lock queue."""
after_fork(Pool, lambda _: _lines.clear())


class PostgresSession:
    """A `Session` that sends nothing until it needs an answer, and only then takes a connection.

    No write is sent before the session has passed its gate: one statement that tries for the
    first lock, and counts the migrations. Until then it can start again without any loss, so it
    waits for that lock without a connection.
    """

    dialect: Literal["postgres"] = "postgres"

    def __init__(self, pool: Pool, begin: str, migrations: int | None) -> None:
        self._pool, self._begin, self._migrations = pool, begin, migrations
        self._connection: Connection | None = None
        self._queued: list[Statement] = []
        self._locks: set[tuple[int, bool]] = set()
        self._gate: Statement | None = None if migrations is None else ("SELECT true", [])
        self._has_only_read = True

    @property
    def connection(self) -> Connection:
        """The transaction's connection, with all that was queued sent."""
        self._has_only_read = False
        self._flush()
        assert self._connection
        return self._connection

    def execute(self, sql: str, params: Params = ()) -> list[Any]:
        if _WRITES.match(sql) and "RETURNING" not in sql:
            self.execute_many(sql, [params])
            return []
        return self._rows(self._answer(sql, params))

    def execute_many(self, sql: str, rows: Iterable[Params]) -> None:
        for params in rows:
            self._has_only_read = False
            self._queued.append((sql, params))
            if len(self._queued) >= _MOST_QUEUED:
                self._flush()

    def records(self, sql: str, params: Params) -> list[dict[str, Any]]:
        """Run a query, and return its rows by the names of their columns."""
        result = self._answer(sql, params)
        names = [(result.fname(at) or b"").decode() for at in range(result.nfields)]
        return [dict(zip(names, row, strict=True)) for row in self._rows(result)]

    def lock(self, scope: int, *, shared: bool = False) -> None:
        if {(scope, False), (scope, shared)} & self._locks:
            return
        function = f"advisory_xact_lock{'_shared' if shared else ''}({_LOCK_KEY})"
        if self._has_only_read and not self._locks:
            self._gate = f"SELECT pg_try_{function}", [scope]
        else:
            # With something to lose, it has to wait on the server, which also finds deadlocks.
            stop_sharing_thread()
            self.execute_many(f"SELECT pg_{function}", [[scope]])
        self._locks.add((scope, shared))

    def has_table(self, name: str) -> bool:
        return bool(self.execute(f"SELECT 1 {_TABLES} AND tablename = ?", [name]))

    def commit(self) -> None:
        if self._connection and self._connection.has_failed:
            # COMMIT would undo it without a word.
            raise StorageError(f"A statement failed, so {self._pool.name} was not changed.")
        if self._connection or self._queued:
            self.execute_many("COMMIT", [()])
            self._flush()

    def close(self) -> None:
        """Undo what is not committed, and give the connection back."""
        connection, self._connection = self._connection, None
        if connection is None:
            return
        try:
            if connection.pgconn.pipeline_status:
                # It was interrupted, or lost, in the middle of a round trip.
                connection.close()
            elif connection.pgconn.transaction_status != TransactionStatus.IDLE:
                with suppress(psycopg.Error):
                    connection.rollback()
        finally:
            self._pool.give_back(connection)

    def _rows(self, result: PGresult) -> list[Any]:
        assert self._connection
        return self._connection.rows(result)

    def _answer(self, sql: str, params: Params) -> PGresult:
        self._has_only_read &= bool(_QUERIES.match(sql))
        self._queued.append((sql, params))
        return self._flush()[-1]

    def _flush(self) -> list[PGresult]:
        queued, self._queued = self._queued, []
        if self._gate is None:
            return self._send(queued)
        # A query can go with the gate, since running it twice does no harm.
        queries = queued if self._has_only_read else []
        results = self._try_gate(self._gate, queries) or self._wait_at_gate(self._gate, queries)
        self._gate = None
        return results if queries else self._send(queued)

    def _try_gate(self, gate: Statement, queries: list[Statement]) -> list[PGresult]:
        """Return the results, or none if the lock is taken. The transaction is then undone."""
        (attempt, params), known = gate, self._migrations
        results = self._send([(f"{attempt}, ({COUNT_APPLIED if known else 0})", params), *queries])
        ((has_passed, applied),) = self._rows(results[0])
        check_not_migrated(applied, known or 0)
        if not has_passed:
            self.close()
        return results if has_passed else []

    def _wait_at_gate(self, gate: Statement, queries: list[Statement]) -> list[PGresult]:
        """Try until the lock is free. Of this process's waiters, one tries at a time."""
        stop_sharing_thread()
        (_, (scope,)), started, pause = gate, time.monotonic(), 0.001
        try:
            with _lines.setdefault((self._pool, scope), threading.Semaphore()):
                while time.monotonic() < started + PATIENCE_SECONDS:
                    time.sleep(pause)
                    if results := self._try_gate(gate, queries):
                        return results
                    pause = min(2 * pause, LOCK_RETRY_SECONDS)
        finally:
            telemetry.lock_waits.record(time.monotonic() - started)
        raise StorageError(
            f"Can't use the database {self._pool.name}: another writer has kept its lock for "
            f"{PATIENCE_SECONDS} seconds. End its transaction and try again."
        )

    def _send(self, statements: list[Statement], tries: int = MAX_CONNECTIONS) -> list[PGresult]:
        if self._connection:
            return self._connection.send(statements) if statements else []
        connection = self._connection = self._pool.take()
        opening = [(self._begin, ()), *connection.setting_up]
        try:
            return connection.send([*opening, *statements])[len(opening) :]
        except psycopg.OperationalError:
            if not (connection.broken and tries):
                raise
        # After a restart every idle connection is dead, which shows only once it is used.
        self.close()
        return self._send(statements, tries - 1)


@contextmanager
def transaction(
    pool: Pool, begin: str = _BEGIN_READ, migrations: int | None = None
) -> Iterator[PostgresSession]:
    """Commit unless the block raises. A write is refused if there are more than `migrations`."""
    session = PostgresSession(pool, begin, migrations)
    try:
        yield session
        session.commit()
    except psycopg.Error as error:
        raise pool.explained(error) from error
    finally:
        session.close()


class PostgresDatabase:
    """A `Database` in which only the writers of one scope wait for each other."""

    def __init__(self, url: str) -> None:
        self._pool = Pool(url)
        self._migrations: int | None = None
        try:
            self._migrations = migrate(self)
        except BaseException:
            self.close()
            raise

    def read(self) -> AbstractContextManager[PostgresSession]:
        return transaction(self._pool)

    def write(self, *, flush: bool = True) -> AbstractContextManager[Session]:
        # Always flushed: a run can outlive the server's crash, and would build on what was lost.
        return transaction(self._pool, _BEGIN_WRITE, self._migrations)

    def scrub(self, *, wait: bool = True) -> None:
        with self.read() as session:
            ((tables,),) = session.execute(
                f"""SELECT string_agg(quote_ident(schemaname) || '.' || tablename, ', ')
                    {_TABLES} AND tablename ~ '{_OURS}'"""
            )
            session.connection.commit()
            stop_sharing_thread()
            # Unlike VACUUM FULL, which would rewrite the files, this keeps nobody waiting.
            session.connection.execute(f"VACUUM (SKIP_LOCKED, TRUNCATE false) {tables}")
            session.close()

    def close(self) -> None:
        self._pool.close()
