"""The SQLite back end: one file in WAL mode, or a database in memory.

Before 3.51.3, SQLite can lose a commit if a checkpoint runs while another connection starts the
log anew (its "WAL-reset bug"). So no connection checkpoints by itself, and we do so only while
another one holds the writers' lock.
"""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any, Literal

from langmem_rolling._internal import telemetry
from langmem_rolling.errors import StorageError
from langmem_rolling.storage.migrate import COUNT_APPLIED, LEDGER, check_not_migrated, migrate
from langmem_rolling.storage.protocol import Params, Session

IN_MEMORY = ":memory:"

# The first that has `RETURNING`.
_OLDEST_VERSION = (3, 35)
_PATIENCE_SECONDS = 120
_BRIEF_READ_SECONDS = 0.01
_LOG_BYTES = 4 * 2**20
_UNCONTENDED_SECONDS = 0.001
_BEGIN_WRITE = "BEGIN IMMEDIATE"
_LONGEST_PAUSE_SECONDS = 0.25
_IDLE_CONNECTIONS = 4
# A file that only LangGraph's saver has used so far is a fair place for the archive.
_SAVER_TABLES = {"checkpoints", "writes"}
_CURES = {
    "SQLITE_FULL": "The disk is full. Free some space and try again; what was stored is intact.",
    "SQLITE_IOERR": "The disk is full or failing. Check it and try again.",
    "SQLITE_CANTOPEN": "Check that its folder exists, and that this process may write both.",
    "SQLITE_READONLY": "Give this process write access to the file and its folder.",
    "SQLITE_NOTADB": "It is not a SQLite database. Pass another path as `database`.",
    "SQLITE_CORRUPT": "The file is damaged. Restore a backup, or try sqlite3's `.recover`.",
    "SQLITE_BUSY": "Another program is holding a transaction open on it. End that and try again.",
}


class _Connection(sqlite3.Connection):
    flushes: bool | None = None

    def set_flushing(self, flushes: bool) -> None:
        if flushes != self.flushes:
            self.execute(f"PRAGMA synchronous = {'FULL' if flushes else 'NORMAL'}")
            self.flushes = flushes


class SqliteSession:
    """A `Session` on one connection."""

    dialect: Literal["sqlite"] = "sqlite"

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    def execute(self, sql: str, params: Params = ()) -> list[Any]:
        return self.connection.execute(sql, params).fetchall()

    def execute_many(self, sql: str, rows: Iterable[Params]) -> None:
        self.connection.executemany(sql, rows)

    def lock(self, scope: int, *, shared: bool = False) -> None:
        """A write transaction already has the whole file to itself."""

    def has_table(self, name: str) -> bool:
        return bool(self.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [name]))


class SqliteDatabase:
    """A `Database` in which readers never wait, and writers take turns."""

    def __init__(self, path: str) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_VERSION:
            raise StorageError(
                "The memory needs SQLite 3.35 or later, and this Python has "
                f"{'.'.join(map(str, sqlite3.sqlite_version_info))}. Use a Python that is built "
                'with a newer one, or pass a "postgresql://" URL as `database`.'
            )
        self.path = path if path == IN_MEMORY else os.path.abspath(os.path.expanduser(path))
        self._idle: list[_Connection] = []
        self._closed = False
        # Threads queue here, which is fairer and quicker than SQLite's sleep and retry.
        self._writing = threading.RLock()
        # A database in memory lives in its one connection.
        self._reading = self._writing if path == IN_MEMORY else nullcontext()
        self._log = f"{os.path.realpath(self.path)}-wal"
        self._migrations: int | None = None
        _FORKS.watch(self)
        try:
            self._adopt()
            self._migrations = migrate(self)
        except BaseException:
            self.close()
            raise

    def read(self) -> AbstractContextManager[Session]:
        return self._transaction(self._reading, "BEGIN", None)

    @contextmanager
    def write(self, *, flush: bool = True) -> Iterator[Session]:
        started = time.monotonic()
        with self._transaction(self._writing, _BEGIN_WRITE, flush) as session:
            if (waited := time.monotonic() - started) > _UNCONTENDED_SECONDS:
                telemetry.lock_waits.record(waited)
            if self._log_bytes() > _LOG_BYTES:
                self._checkpoint(session)
            if self._migrations is not None:
                check_not_migrated(session.execute(COUNT_APPLIED)[0][0], self._migrations)
            yield session

    def scrub(self, *, wait: bool = True) -> None:
        with self._transaction(self._writing, None, True) as session:
            # secure_delete misses the stale copies that rebalancing leaves inside live pages.
            session.execute("VACUUM")
        deadline, pause = time.monotonic() + (_PATIENCE_SECONDS if wait else 0), 0.01
        while not self._empty_log():
            if time.monotonic() > deadline:
                raise StorageError(
                    f"The erasure is done, but its text is still in the log of {self.path}. "
                    "Another program is reading the file. Call scrub() once it has finished."
                )
            time.sleep(pause := min(2 * pause, _LONGEST_PAUSE_SECONDS))

    def _empty_log(self) -> bool:
        """Writers wait while this runs, so it gives way to any reader that lingers."""
        return self._restart_log(0) or self._restart_log(_BRIEF_READ_SECONDS)

    def _restart_log(self, grace: float) -> bool:
        """Try once to leave nothing in the log but one write of the file's header.

        A TRUNCATE checkpoint won't do: if it can't get the writers' lock, it runs without it.
        """
        with self._transaction(self._writing, _BEGIN_WRITE, True) as session:
            self._checkpoint(session, grace)
            ((page,),) = session.execute("PRAGMA page_size")
            ((version,),) = session.execute("PRAGMA user_version")
            session.execute("PRAGMA journal_size_limit = 0")
            try:
                session.execute(f"PRAGMA user_version = {version}")
                session.execute("COMMIT")
            finally:
                session.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES}")
            return self._log_bytes() < 2 * int(page)

    def _checkpoint(self, writer: SqliteSession, grace: float = 0) -> None:
        """Copy the log into the file, under a write transaction that has yet to write.

        The copy stops at the oldest reader, and the log starts anew only once none is left in
        it. `grace` is how long readers are given for each of the two.
        """
        if self.path == IN_MEMORY:
            return
        with self._transaction(nullcontext(), None, None) as other:
            for _ in range(2 if grace else 1):
                # On a full disk the log stays whole, and may have room for this write.
                with suppress(sqlite3.OperationalError):
                    other.execute("PRAGMA wal_checkpoint(PASSIVE)")
                time.sleep(grace)
        # Only a transaction that begins after the copy can start the log anew.
        writer.execute("ROLLBACK")
        writer.execute(_BEGIN_WRITE)

    def _log_bytes(self) -> int:
        with suppress(FileNotFoundError):
            return 0 if self.path == IN_MEMORY else os.path.getsize(self._log)
        return 0

    def close(self) -> None:
        with self._writing:
            self._closed = True
            self._close_idle()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Keep this process's writers waiting, with the file's idle connections closed."""
        with self._writing:
            if self.path != IN_MEMORY:
                self._close_idle()
            yield

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _adopt(self) -> None:
        with self._transaction(self._reading, None, None) as session:
            connection = session.connection
            rows = connection.execute(
                "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'"
            )
            tables = {name for (name,) in rows}
            if LEDGER not in tables and (foreign := tables - _SAVER_TABLES):
                raise StorageError(
                    f"{self.path} is another program's database (it has the table "
                    f"{min(foreign)!r}), and was not changed. Pass another path as `database`."
                )
            _enter_wal_mode(connection)

    @contextmanager
    def _transaction(
        self, turn: AbstractContextManager[Any], begin: str | None, flush: bool | None
    ) -> Iterator[SqliteSession]:
        """Lend a connection, in a transaction unless `begin` is None. Its errors leave as ours."""
        with turn:
            if self._closed:
                raise StorageError("This memory is closed. Open a new RollingMemory.")
            try:
                connection = self._take()
                try:
                    if flush is not None:
                        connection.set_flushing(flush)
                    if begin:
                        connection.execute(begin)
                    yield SqliteSession(connection)
                    # Unlike `commit()`, a statement is prepared only once.
                    if connection.in_transaction:
                        connection.execute("COMMIT")
                finally:
                    self._give_back(connection)
            except sqlite3.Error as error:
                kind = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
                message = f"Can't use the database {self.path}: {error}. {_CURES.get(kind, '')}"
                raise StorageError(message.strip()) from error

    def _take(self) -> _Connection:
        try:
            return self._idle.pop()
        except IndexError:
            connection = sqlite3.connect(
                self.path,
                timeout=_PATIENCE_SECONDS,
                isolation_level=None,
                check_same_thread=False,
                factory=_Connection,
            )
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute("PRAGMA wal_autocheckpoint = 0")
        # A log that starts anew is cut to this size, so a larger file is due for a checkpoint.
        connection.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES}")
        return connection

    def _give_back(self, connection: _Connection) -> None:
        connection.rollback()
        if self._closed or len(self._idle) >= _IDLE_CONNECTIONS:
            connection.close()
        else:
            self._idle.append(connection)


class _Forks:
    """Lets no connection cross a fork, as it would under a preloading web server.

    A child inherits SQLite's record of the file's locks but not the locks. It could then write
    to a log that another process has deleted, believing itself the last to leave.
    """

    def __init__(self) -> None:
        self._databases: weakref.WeakSet[SqliteDatabase] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._pauses = ExitStack()
        if hasattr(os, "register_at_fork"):
            resume = self._resume
            os.register_at_fork(before=self._pause, after_in_parent=resume, after_in_child=resume)

    def watch(self, database: SqliteDatabase) -> None:
        with self._lock:
            self._databases.add(database)
            if database.path != IN_MEMORY:
                _create_private(database.path)

    def _pause(self) -> None:
        self._lock.acquire()
        for database in list(self._databases):
            self._pauses.enter_context(database.paused())

    def _resume(self) -> None:
        self._pauses.close()
        self._lock.release()


_FORKS = _Forks()


def _create_private(path: str) -> None:
    """Create a missing file for its owner alone. SQLite gives its -wal and -shm the same mode.

    No other thread may open it meanwhile, since closing any descriptor drops the process's locks.
    """
    # Where this fails, so does SQLite, with the error that we explain.
    with suppress(OSError):
        os.close(os.open(os.path.realpath(path), os.O_CREAT | os.O_EXCL, 0o600))


def _enter_wal_mode(connection: sqlite3.Connection) -> None:
    # This pragma ignores the busy time-out when several processes create the file at once.
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
