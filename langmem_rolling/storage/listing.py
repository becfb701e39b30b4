"""Queries that describe a whole database, and change nothing in it."""

import os
import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from langmem_rolling.storage.columns import pack_text, unpack_text, unpack_time
from langmem_rolling.storage.connect import is_postgres
from langmem_rolling.storage.migrate import LEDGER
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.sqlite import SqliteSession


class Listed(NamedTuple):
    """A thread's current branch at a glance."""

    thread_id: str
    user_id: str | None
    messages: int
    first_at: datetime
    last_at: datetime


def list_threads(session: Session, user_id: str | None = None) -> list[Listed]:
    """Return the threads that hold a message, the latest first."""
    rows = session.execute(
        f"""SELECT t.name, s.user_id, COUNT(*), MIN(m.created_at), MAX(m.created_at)
            FROM memory_threads t
            JOIN memory_scopes s ON s.id = t.scope
            JOIN memory_messages m ON m.scope = t.scope AND m.thread = t.id
            WHERE t.chain = '' AND m.active = 1 AND m.erased = 0
              {"" if user_id is None else "AND s.user_id = ?"}
            GROUP BY t.id, t.name, s.user_id ORDER BY MAX(m.created_at) DESC, t.id DESC""",
        [] if user_id is None else [pack_text(user_id)],
    )
    return [
        Listed(unpack_text(name), user and unpack_text(user), count, *map(unpack_time, times))
        for name, user, count, *times in rows
    ]


def is_vacant(location: str) -> bool:
    """Tell whether opening a location would make a new memory there.

    One that can't be read is not vacant: opening it gives the error that says why.
    """
    if is_postgres(location):
        return _is_vacant_schema(location)
    path = os.path.abspath(os.path.expanduser(location))
    if not os.path.exists(path):
        return True
    try:
        # "ro" would leave the write-ahead log's files behind. "rw" creates nothing either.
        with closing(sqlite3.connect(f"{Path(path).as_uri()}?mode=rw", uri=True)) as connection:
            return not SqliteSession(connection).has_table(LEDGER)
    except sqlite3.Error:
        return False


def _is_vacant_schema(url: str) -> bool:
    try:
        from langmem_rolling.storage.postgres import PostgresSession
        from langmem_rolling.storage.postgres_pool import Pool
    except ImportError:
        return False
    with closing(Pool(url)) as pool, pool.connection() as connection:
        return not PostgresSession(connection).has_table(LEDGER)
