"""The PostgreSQL back end: the `memory_*` tables in the connection's current schema."""

import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Literal
from weakref import WeakValueDictionary

import psycopg
from psycopg.adapt import Dumper
from psycopg.pq import Format, TransactionStatus
from psycopg.pq.abc import PGresult

from langmem_rolling._internal import telemetry
from langmem_rolling._internal.forks import after_fork
from langmem_rolling._internal.workers import stop_sharing_thread
from langmem_rolling.errors import StorageError
from langmem_rolling.storage.migrate import COUNT_APPLIED, check_not_migrated, migrate
from langmem_rolling.storage.postgres_pipeline import Connection, Statement
from langmem_rolling.storage.postgres_pool import MAX_CONNECTIONS, PATIENCE_SECONDS, Pool
from langmem_rolling.storage.protocol import LOCK_RETRY_SECONDS, Params, Session

_BEGIN_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
# A writer must see what was committed while it waited for its lock, whatever the server's default.
_BEGIN_WRITE = "BEGIN ISOLATION LEVEL READ COMMITTED"
# Every query has an index. A scan that was planned while a table was small would outlive that.
_SETTINGS = f"""SELECT set_config('lock_timeout', '{PATIENCE_SECONDS}s', true),
    set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)"""
# The hash keeps clear of the app's own advisory locks, and of other schemas' memories.
_LOCK_KEY = "hashtextextended(concat('langmem_rolling.', current_schema()), ?)"
_WRITES = re.compile(r"\s*(INSERT|UPDATE|DELETE)\b")
_MOST_QUEUED = 500
_TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
_OURS = "^(memory_[a-z_]+|checkpoints|checkpoint_blobs|checkpoint_writes)$"


@dataclass(frozen=True)
class Encoded:
    """A parameter in the server's binary form, of whichever type its statement expects."""

    data: bytes


class _EncodedDumper(Dumper):
    format = Format.BINARY

    def dump(self, obj: Encoded) -> bytes:
        return obj.data


psycopg.adapters.register_dumper(Encoded, _EncodedDumper)


class PostgresSession:
    """A `Session` that sends nothing until it needs an answer, and only then takes a connection."""

    dialect: Literal["postgres"] = "postgres"

    def __init__(self, pool: Pool, begin: str, migrations: int | None) -> None:
        self._pool, self._migrations = pool, migrations
        self._opening = [Statement(begin), Statement(_SETTINGS)]
        if (path := pool.search_path) is not None:
            self._opening.append(Statement("SELECT set_config('search_path', ?, true)", [path]))
        if migrations is not None:
            self._opening.append(Statement(COUNT_APPLIED))
        self._connection: Connection | None = None
        self._queued: list[Statement] = []
        self._locks: set[tuple[int, bool]] = set()
        self._first_lock: tuple[int, bool] | None = None
        """The lock to take before the next statement, while starting again would lose nothing."""
        self._has_only_read = True

    @property
    def connection(self) -> Connection:
        """The transaction's connection, with all that was queued sent."""
        self._take_first_lock()
        self._has_only_read = False
        return self._flush()[0]

    def execute(self, sql: str, params: Params = ()) -> list[Any]:
        if _WRITES.match(sql) and "RETURNING" not in sql:
            self.execute_many(sql, [params])
            return []
        connection, result = self._answer(Statement(sql, params))
        return connection.rows(result)

    def execute_many(self, sql: str, rows: Iterable[Params]) -> None:
        for params in rows:
            self._take_first_lock()
            self._has_only_read = False
            self._queued.append(Statement(sql, params))
            if len(self._queued) >= _MOST_QUEUED:
                self._flush()

    def records(self, sql: str, params: Params) -> list[dict[str, Any]]:
        """Run a query, and return its rows by the names of their columns."""
        connection, result = self._answer(Statement(sql, params))
        names = [(result.fname(at) or b"").decode() for at in range(result.nfields)]
        return [dict(zip(names, row, strict=True)) for row in connection.rows(result)]

    def lock(self, scope: int, *, shared: bool = False) -> None:
        if {(scope, False), (scope, shared)} & self._locks:
            return
        if self._has_only_read and not self._locks:
            self._first_lock = scope, shared
        else:
            # With something to lose, it has to wait on the server, which also finds deadlocks.
            stop_sharing_thread()
            self.execute_many(_locking("pg_advisory_xact_lock", shared), [[scope]])
        self._locks.add((scope, shared))

    def has_table(self, name: str) -> bool:
        return bool(self.execute(f"{_TABLES} AND tablename = ?", [name]))

    def commit(self) -> None:
        if self._queued and self._connection is None:
            # The schema has yet to be checked.
            self._flush()
        if self._connection is None:
            return
        status = self._connection.pgconn.transaction_status
        # COMMIT would undo a failed transaction without a word.
        if status == TransactionStatus.INERROR:
            raise StorageError(f"A statement failed, so {self._pool.name} was not changed.")
        if status != TransactionStatus.IDLE:
            self._connection.send([*self._queued, Statement("COMMIT")])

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

    def _answer(self, statement: Statement) -> tuple[Connection, PGresult]:
        is_query = statement.sql.lstrip()[:6].upper() == "SELECT"
        results = self._take_first_lock(statement) if is_query else self._take_first_lock()
        self._has_only_read &= is_query
        if not (is_query and results):
            self._queued.append(statement)
            _, results = self._flush()
        assert self._connection
        return self._connection, results[-1]

    def _take_first_lock(self, *queries: Statement) -> list[PGresult]:
        """Take it if it is due, and run queries under it. Waiting holds nothing that is shared."""
        if self._first_lock is None:
            return []
        scope, shared = self._first_lock
        attempt = Statement(_locking("pg_try_advisory_xact_lock", shared), [scope])

        def tried() -> list[PGresult]:
            self._queued = [attempt, *queries]
            connection, results = self._flush()
            if connection.rows(results[0]) == [(True,)]:
                self._first_lock = None
                return results
            self.close()
            return []

        return tried() or _in_turn(self._pool, scope, tried)

    def _flush(self) -> tuple[Connection, list[PGresult]]:
        queued, self._queued = self._queued, []
        if self._connection:
            return self._connection, self._connection.send(queued) if queued else []
        # After a restart every idle connection is dead, which shows only once it is used.
        for tries_left in reversed(range(MAX_CONNECTIONS + 1)):
            connection = self._connection = self._pool.take()
            try:
                results = connection.send(self._opening + queued)
                break
            except psycopg.OperationalError:
                if not (connection.broken and tries_left):
                    raise
                self.close()
        if self._migrations is not None:
            ((applied,),) = connection.rows(results[len(self._opening) - 1])
            check_not_migrated(applied, self._migrations)
        return connection, results[len(self._opening) :]


def _locking(function: str, shared: bool) -> str:
    return f"SELECT {function}{'_shared' if shared else ''}({_LOCK_KEY})"


_lines: WeakValueDictionary[tuple[Pool, int], threading.Semaphore] = WeakValueDictionary()
after_fork(_locking, lambda _: _lines.clear())


def _in_turn(pool: Pool, scope: int, tried: Callable[[], list[PGresult]]) -> list[PGresult]:
    """Try for a scope's lock until it is free. Of this process's waiters, one tries at a time."""
    stop_sharing_thread()
    started, pause = time.monotonic(), 0.001
    try:
        with _lines.setdefault((pool, scope), threading.Semaphore()):
            while time.monotonic() < started + PATIENCE_SECONDS:
                time.sleep(pause)
                if results := tried():
                    return results
                pause = min(2 * pause, LOCK_RETRY_SECONDS)
    finally:
        telemetry.lock_waits.record(time.monotonic() - started)
    raise StorageError(
        f"Can't use the database {pool.name}: another writer has kept its lock for "
        f"{PATIENCE_SECONDS} seconds. End its transaction and try again."
    )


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
        self.pool = Pool(url)
        self._migrations: int | None = None
        try:
            if self.pool.encoding not in ("UTF8", "SQL_ASCII"):
                raise StorageError(
                    f"{self.pool.name} has the encoding {self.pool.encoding}, which can't hold "
                    "every language. Use a database that was created with ENCODING 'UTF8'."
                )
            self._migrations = migrate(self)
        except BaseException:
            self.close()
            raise

    def read(self) -> AbstractContextManager[PostgresSession]:
        return transaction(self.pool)

    def write(self, *, flush: bool = True) -> AbstractContextManager[Session]:
        # Always flushed: a run can outlive the server's crash, and would build on what was lost.
        return transaction(self.pool, _BEGIN_WRITE, self._migrations)

    def scrub(self, *, wait: bool = True) -> None:
        with self.read() as session:
            ((tables,),) = session.execute(
                f"""SELECT string_agg(quote_ident(current_schema()) || '.' || tablename, ', ')
                    FROM ({_TABLES}) AS tables WHERE tablename ~ '{_OURS}'"""
            )
            session.connection.commit()
            stop_sharing_thread()
            # Unlike VACUUM FULL, which would rewrite the files, this keeps nobody waiting.
            session.connection.execute(f"VACUUM (SKIP_LOCKED, TRUNCATE false) {tables}")

    def close(self) -> None:
        self.pool.close()
