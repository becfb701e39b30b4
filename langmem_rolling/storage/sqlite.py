"""The SQLite back end: one file in WAL mode, or a database in memory.

Before 3.51.3, SQLite can lose a commit if a checkpoint runs while another connection starts the
log anew (its "WAL-reset bug"). So no connection checkpoints by itself, and we do so only while
another one holds the writers' lock.
"""

import atexit
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from typing import Any, Literal

from langmem_rolling._internal import telemetry
from langmem_rolling._internal.workers import stop_sharing_thread
from langmem_rolling.errors import StorageError
from langmem_rolling.storage.migrate import COUNT_APPLIED, LEDGER, check_not_migrated, migrate
from langmem_rolling.storage.protocol import PATIENCE_SECONDS, Params, Session

IN_MEMORY = ":memory:"

# The first that has `RETURNING`.
_OLDEST_VERSION = (3, 35)
_BRIEF_READ_SECONDS, _BRIEF_WRITE_SECONDS = 0.01, 0.1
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


class SqliteSession:
    """A `Session` on one connection."""

    dialect: Literal["sqlite"] = "sqlite"

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self._pragmas: dict[str, object] = {}

    def set(self, pragma: str, value: object) -> None:
        """Change one of the connection's settings, unless it has that value already."""
        if self._pragmas.get(pragma) != value:
            self.execute(f"PRAGMA {pragma} = {value}")
            self._pragmas[pragma] = value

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

    def __init__(self, path: str, *, is_template: bool = False) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_VERSION:
            raise StorageError(
                "The memory needs SQLite 3.35 or later, and this Python has "
                f"{'.'.join(map(str, sqlite3.sqlite_version_info))}. Use a Python that is built "
                'with a newer one, or pass a "postgresql://" URL as `database`.'
            )
        self.path = path if path == IN_MEMORY else os.path.abspath(os.path.expanduser(path))
        self._idle: list[SqliteSession] = []
        self._closed = False
        # Threads queue here, which is fairer and quicker than SQLite's sleep and retry.
        self._writing, self._writing_since = threading.RLock(), 0.0
        self._log = f"{os.path.realpath(self.path)}-wal"
        self._migrations: int | None = None
        with _opening:
            _databases.add(self)
            if path != IN_MEMORY:
                _create_private(self.path)
        try:
            if path == IN_MEMORY and not is_template:
                self._idle.append(copy := self._take())
                with _template().read() as original:
                    original.connection.backup(copy.connection)
            else:
                self._adopt()
                self._migrations = migrate(self)
        except BaseException:
            self.close()
            raise

    def read(self) -> AbstractContextManager[SqliteSession]:
        return self._transaction("BEGIN")

    @contextmanager
    def write(self, *, flush: bool = True) -> Iterator[Session]:
        started = time.monotonic()
        with self._transaction(_BEGIN_WRITE, flush) as session:
            if (waited := time.monotonic() - started) > _UNCONTENDED_SECONDS:
                telemetry.lock_waits.record(waited)
            if self._log_bytes() > _LOG_BYTES:
                self._checkpoint(session)
            if self._migrations is not None:
                check_not_migrated(session.execute(COUNT_APPLIED)[0][0], self._migrations)
            yield session

    def scrub(self, *, wait: bool = True) -> None:
        with self._transaction(flush=True) as session:
            # secure_delete misses the stale copies that rebalancing leaves inside live pages.
            session.execute("VACUUM")
        deadline, pause = time.monotonic() + (PATIENCE_SECONDS if wait else 0), 0.01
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
        with self._transaction(_BEGIN_WRITE, flush=True) as session:
            self._checkpoint(session, grace)
            ((page,),) = session.execute("PRAGMA page_size")
            ((version,),) = session.execute("PRAGMA user_version")
            session.set("journal_size_limit", 0)
            session.execute(f"PRAGMA user_version = {version}")
            session.execute("COMMIT")
            return self._log_bytes() < 2 * int(page)

    def _checkpoint(self, writer: SqliteSession, grace: float = 0) -> None:
        """Copy the log into the file, under a write transaction that has yet to write.

        The copy stops at the oldest reader, and the log starts anew only once none is left in
        it. `grace` is how long readers are given for each of the two.
        """
        if self.path == IN_MEMORY:
            return
        with self._transaction() as other:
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
                self._idle.pop().connection.close()

    def _adopt(self) -> None:
        with self._transaction() as session:
            rows = session.execute(
                "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'"
            )
            tables = {name for (name,) in rows}
            if LEDGER not in tables and (foreign := tables - _SAVER_TABLES):
                raise StorageError(
                    f"{self.path} is another program's database (it has the table "
                    f"{min(foreign)!r}), and was not changed. Pass another path as `database`."
                )
            _enter_wal_mode(session)

    @contextmanager
    def _transaction(self, begin: str = "", flush: bool | None = None) -> Iterator[SqliteSession]:
        """Lend a connection, to a writer if `flush` is given. Its errors leave as ours."""
        # A database in memory lives in its one connection.
        is_alone = flush is not None or self.path == IN_MEMORY
        with self._turn() if is_alone else nullcontext(0) as seconds_waited:
            if self._closed:
                raise StorageError("This memory is closed. Open a new RollingMemory.")
            try:
                session = self._take()
                try:
                    session.set("busy_timeout", 1000 * max(PATIENCE_SECONDS - seconds_waited, 1))
                    if flush is not None:
                        session.set("synchronous", "FULL" if flush else "NORMAL")
                        # A new log is cut to this size, so a larger one is due for a checkpoint.
                        session.set("journal_size_limit", _LOG_BYTES)
                    if begin:
                        session.execute(begin)
                    yield session
                    # Unlike `commit()`, a statement is prepared only once.
                    if session.connection.in_transaction:
                        session.execute("COMMIT")
                finally:
                    self._give_back(session)
            except sqlite3.Error as error:
                kind = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
                message = f"Can't use the database {self.path}: {error}. {_CURES.get(kind, '')}"
                raise StorageError(message.strip()) from error

    @contextmanager
    def _turn(self) -> Iterator[int]:
        """Wait for this process's other writers, and give the whole seconds that it took."""
        started = time.monotonic()
        brief = max(self._writing_since + _BRIEF_WRITE_SECONDS - started, 0)
        if not self._writing.acquire(timeout=brief):
            stop_sharing_thread()
            self._writing.acquire()
        try:
            self._writing_since = time.monotonic()
            yield int(self._writing_since - started)
        finally:
            self._writing.release()

    def _take(self) -> SqliteSession:
        with suppress(IndexError):
            return self._idle.pop()
        connection = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute("PRAGMA wal_autocheckpoint = 0")
        return SqliteSession(connection)

    def _give_back(self, session: SqliteSession) -> None:
        session.connection.rollback()
        if self._closed or len(self._idle) >= _IDLE_CONNECTIONS:
            session.connection.close()
        else:
            self._idle.append(session)


@cache
def _template() -> SqliteDatabase:
    """Return an empty database in memory. To copy it is far quicker than to migrate another."""
    template = SqliteDatabase(IN_MEMORY, is_template=True)
    atexit.register(template.close)
    return template


def _create_private(path: str) -> None:
    """Create a missing file for its owner alone. SQLite gives its -wal and -shm the same mode.

    No other thread may open it meanwhile, since closing any descriptor drops the process's locks.
    """
    # Where this fails, so does SQLite, with the error that we explain.
    with suppress(OSError):
        os.close(os.open(os.path.realpath(path), os.O_CREAT | os.O_EXCL, 0o600))


def _enter_wal_mode(session: Session) -> None:
    # This pragma ignores the busy time-out when several processes create the file at once.
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            session.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _pause_all() -> None:
    """Let no connection cross a fork, as it would under a preloading web server.

    A child inherits SQLite's record of the file's locks but not the locks. It could then write
    to a log that another process has deleted, believing itself the last to leave.
    """
    _opening.acquire()
    for database in list(_databases):
        _pauses.enter_context(database.paused())


def _resume_all() -> None:
    _pauses.close()
    _opening.release()


_databases: weakref.WeakSet[SqliteDatabase] = weakref.WeakSet()
_opening, _pauses = threading.Lock(), ExitStack()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause_all, after_in_parent=_resume_all, after_in_child=_resume_all)
