"""Opens the back end that a `database` option names, and chooses its kind of vectors."""

import os
import re
import sqlite3
from contextlib import closing
from hashlib import sha256
from pathlib import Path
from uuid import uuid4

from langmem_rolling.errors import InvalidInputError, MissingExtraError
from langmem_rolling.storage.migrate import LEDGER
from langmem_rolling.storage.protocol import Database, Session
from langmem_rolling.storage.sqlite import IN_MEMORY, SqliteDatabase, SqliteSession
from langmem_rolling.storage.sqlite_vectors import SqliteVectors
from langmem_rolling.storage.vectors import Vectors

# A mistyped URL or libpq's `key=value` form must not become a file with a password for a name.
_POSTGRES = re.compile(
    r"\s*(postgres(ql)?(\+\w+)?:|(host|hostaddr|port|dbname|user|password|service|sslmode)\s*=)",
    re.IGNORECASE,
)
_PASSWORD = re.compile(r":[^/@]*@|password\s*=\s*[^\s&]*")
_OTHER_URL = re.compile(r"://|\0|\bpassword\s*=|^[^/\\]{2,}:.*@", re.IGNORECASE)


def connect(database: object) -> Database:
    """Open a path, ":memory:" or a PostgreSQL URL, creating and migrating as needed."""
    location = os.fspath(database) if isinstance(database, os.PathLike) else database
    if isinstance(location, str) and is_postgres(location):
        try:
            from langmem_rolling.storage.postgres import PostgresDatabase
        except ImportError as error:
            raise MissingExtraError("A PostgreSQL database", "postgres") from error
        return PostgresDatabase(location)
    if not isinstance(location, str) or not location or _OTHER_URL.search(location):
        # The value isn't shown, since a URL may hold a password.
        raise InvalidInputError('database must be a path, ":memory:" or a "postgresql://" URL.')
    return SqliteDatabase(location)


def public_name(database: object) -> str:
    """Return what names a database in every process that opens it, and tells nothing of it."""
    location = str(database)
    if location == IN_MEMORY:
        return uuid4().hex
    location = _PASSWORD.sub("", location) if is_postgres(location) else os.path.abspath(location)
    return sha256(location.encode(errors="replace")).hexdigest()[:16]


def is_postgres(location: str) -> bool:
    """Tell whether a location names a PostgreSQL database, and so may hold a password."""
    return bool(_POSTGRES.match(location))


def vectors_for(session: Session) -> Vectors:
    """Return the session's kind of vectors, with nothing cached."""
    if session.dialect == "postgres":
        from langmem_rolling.storage.pgvector import PgVectors

        return PgVectors()
    return SqliteVectors()


def is_vacant(location: str) -> bool:
    """Tell whether opening a location would make a new memory there.

    One that can't be read is not vacant: opening it gives the error that says why.
    """
    if is_postgres(location):
        try:
            from langmem_rolling.storage.postgres import transaction
            from langmem_rolling.storage.postgres_pool import Pool
        except ImportError:
            return False
        with closing(Pool(location)) as pool, transaction(pool) as session:
            return not session.has_table(LEDGER)
    path = os.path.abspath(os.path.expanduser(location))
    if not os.path.exists(path):
        return True
    try:
        # "ro" would leave the write-ahead log's files behind. "rw" creates nothing either.
        with closing(sqlite3.connect(f"{Path(path).as_uri()}?mode=rw", uri=True)) as connection:
            return not SqliteSession(connection).has_table(LEDGER)
    except sqlite3.Error:
        return False
