"""Opens the back end that a `database` option names."""

import os

from langmem_rolling.errors import InvalidInputError
from langmem_rolling.storage.protocol import Database
from langmem_rolling.storage.sqlite import SqliteDatabase


def connect(database: object) -> Database:
    """Open a path or ":memory:", creating and migrating as needed."""
    location = os.fspath(database) if isinstance(database, os.PathLike) else database
    if not isinstance(location, str) or not location or "://" in location or "\0" in location:
        # The value isn't shown, since a URL may hold a password.
        raise InvalidInputError('database must be a path, ":memory:" or a "postgresql://" URL.')
    return SqliteDatabase(location)
