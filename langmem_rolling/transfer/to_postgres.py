"""Copies a SQLite memory into PostgreSQL, whole."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import groupby
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from langmem_rolling.errors import InvalidInputError, StorageError
from langmem_rolling.integrations.checkpointer import saver
from langmem_rolling.storage.connect import connect, is_postgres, vectors_for
from langmem_rolling.storage.migrate import LEDGER, is_outdated
from langmem_rolling.storage.protocol import Database, Session
from langmem_rolling.storage.sqlite import SqliteSession
from langmem_rolling.storage.vectors import Vector

if TYPE_CHECKING:
    from langmem_rolling.storage.postgres import PostgresSession

_PAGE = 500
_VECTORS = "memory_vectors"


@dataclass(frozen=True)
class Transferred:
    """What a transfer copied."""

    users: int
    threads: int
    messages: int
    checkpoints: int


def transfer(
    source: str | os.PathLike[str],
    target: str,
    progress: Callable[[int, int], None] | None = None,
) -> Transferred:
    """Copy a SQLite file's memory into an empty PostgreSQL one, all of it or none.

    The file is left as it is. `progress` is given the counts of rows done and in all.
    """
    if not isinstance(target, str) or not is_postgres(target):
        raise InvalidInputError('The target of a transfer must be a "postgresql://" URL.')
    path = os.path.expanduser(source)
    if not os.path.isfile(path) or not os.path.getsize(path):
        raise InvalidInputError("The source of a transfer must be a SQLite memory's file.")
    with (
        _safe_to_open(path) as safe_path,
        closing(connect(safe_path)) as origin,
        closing(connect(target)) as destination,
        origin.read() as session,
    ):
        return _transfer(cast(SqliteSession, session), destination, progress or (lambda *_: None))


@contextmanager
def _safe_to_open(path: str) -> Iterator[str]:
    """Give a copy of an older release's file, so that that release can still open the original."""
    with TemporaryDirectory() as folder:
        try:
            with closing(sqlite3.connect(path)) as original:
                if is_outdated(SqliteSession(original)):
                    original.execute("VACUUM INTO ?", [path := os.path.join(folder, "memory.db")])
        except sqlite3.Error as error:
            raise StorageError(f"Can't read or copy the transfer's source: {error}.") from error
        yield path


def _transfer(
    source: SqliteSession, destination: Database, progress: Callable[[int, int], None]
) -> Transferred:
    names = source.execute(
        "SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB 'memory_*'"
    )
    sizes = {name: _count(source, name) for (name,) in names if name != LEDGER}
    done, total = 0, sum(sizes.values())
    with destination.write() as session:
        target = cast("PostgresSession", session)
        # Keep other writers out until the transfer ends, and check that none came before.
        target.execute(f"LOCK TABLE {', '.join(sizes)} IN EXCLUSIVE MODE")
        for table in sizes:
            if target.execute(f"SELECT 1 FROM {table} LIMIT 1"):
                raise StorageError(
                    f"The target already holds a memory (in {table}), and was not changed. "
                    "Transfer into a new database, or a new schema."
                )
        for table in filter(sizes.get, sizes):
            for rows in (_copy_vectors if table == _VECTORS else _copy)(source, target, table):
                done += rows
                progress(done, total)
        # An id that an erasure has freed must not be given out again.
        for table, last in source.execute("SELECT name, seq FROM sqlite_sequence WHERE seq > 0"):
            if table in sizes:
                target.execute("SELECT setval(pg_get_serial_sequence(?, 'id'), ?)", [table, last])
        saver.transfer(source, target)
        target.execute(f"ANALYZE {', '.join(sizes)}")
    return Transferred(
        users=_count(source, "memory_scopes WHERE user_id IS NOT NULL"),
        threads=_count(source, "memory_threads WHERE chain = '' AND length > 0"),
        messages=_count(source, "memory_messages WHERE erased = 0"),
        checkpoints=_count(source, "checkpoints") if source.has_table("checkpoints") else 0,
    )


def _copy(source: SqliteSession, target: "PostgresSession", table: str) -> Iterator[int]:
    names = source.execute("SELECT name FROM pragma_table_info(?)", [table])
    columns = ", ".join(f'"{name}"' for (name,) in names)
    with target.connection.cursor().copy(f"COPY {table} ({columns}) FROM STDIN") as copy:
        for rows in _pages(source, f"SELECT {columns} FROM {table}"):
            for row in rows:
                copy.write_row(row)
            yield len(rows)


def _copy_vectors(source: SqliteSession, target: "PostgresSession", table: str) -> Iterator[int]:
    vectors = vectors_for(target)
    vectors.install(target)
    select = f"SELECT scope, embedder, place, created_at, vector FROM {table} ORDER BY 1, 2, id"
    for rows in _pages(source, select):
        for (scope, embedder), group in groupby(rows, lambda row: row[:2]):
            decoded = [
                Vector(place, at, np.frombuffer(values, "<f2").astype(np.float32))
                for *_, place, at, values in group
            ]
            vectors.insert(target, scope, embedder, decoded)
        yield len(rows)


def _pages(source: SqliteSession, select: str) -> Iterator[list[Any]]:
    with closing(source.connection.execute(select)) as cursor:
        while rows := cursor.fetchmany(_PAGE):
            yield rows


def _count(source: Session, rows: str) -> int:
    return int(source.execute(f"SELECT count(*) FROM {rows}")[0][0])
