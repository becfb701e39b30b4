"""Copies of the databases that a release wrote. A test module names its folder in `release`.

These tests use only the public interface, so they hold however the package is arranged. If one
fails, an upgrade would break a user: add a migration, and leave the stored files as they are.
"""

import shutil

import pytest

from tests.released.v0_1_0.application import open_memory
from tests.support.command import command
from tests.support.postgres import run_sql


@pytest.fixture
def sqlite_copy(release, tmp_path):
    return str(shutil.copyfile(release / "memory.db", tmp_path / "released.db"))


@pytest.fixture(params=["sqlite", "postgres", "migrated"])
def origin(request):
    return request.param


@pytest.fixture
def released(request, release, origin, sqlite_copy):
    """The location of the SQLite file, of the restored dump, or of the file after `migrate`."""
    if origin == "sqlite":
        return sqlite_copy
    url = request.getfixturevalue("postgres_url")
    if origin == "postgres":
        run_sql(url, (release / "postgres.sql").read_text(encoding="utf-8"))
    else:
        command("migrate", sqlite_copy, url)
    return url


@pytest.fixture
def upgraded(released):
    """Today's memory on a released database."""
    with open_memory(released) as memory:
        yield memory
