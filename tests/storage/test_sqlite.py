"""What is particular to SQLite: files that can't be used, and a database in memory."""

import asyncio
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest

from langmem_rolling import RollingMemory
from langmem_rolling.errors import InvalidInputError, StorageError
from langmem_rolling.storage import sqlite, threads
from langmem_rolling.storage.connect import connect


@pytest.mark.parametrize("location", ["", None, 7, b"memory.db", "a\0b", "sqlite:///memory.db"])
def test_what_is_no_location_is_refused(location):
    with pytest.raises(InvalidInputError, match="must be a path"):
        connect(location)


@pytest.mark.parametrize("name", ["记忆 #1?.db", "ming@example.com.db", "postgres.db", "50%.db"])
def test_a_file_name_is_taken_as_it_is(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    connect(name).close()
    assert os.listdir() == [name]


@pytest.mark.parametrize("name", [".", "absent/memory.db"])
def test_a_path_that_cannot_be_a_file_says_what_to_check(name, tmp_path):
    with pytest.raises(StorageError, match="folder exists"):
        connect(tmp_path / name)


def test_a_file_that_may_not_be_read_says_what_to_check(tmp_path):
    path, user = tmp_path / "memory.db", os.geteuid()
    connect(path).close()
    path.chmod(0)
    # Permissions don't bind root.
    os.seteuid(user or 65534)
    try:
        with pytest.raises(StorageError, match="this process may write"):
            connect(path)
    finally:
        os.seteuid(user)


def test_a_backup_taken_while_the_file_is_open_is_a_whole_memory(tmp_path):
    with closing(connect(tmp_path / "memory.db")) as database:
        with database.write() as session:
            threads.ensure_scope(session, "ming")
        with closing(sqlite3.connect(tmp_path / "memory.db")) as other:
            other.execute("VACUUM INTO ?", [str(tmp_path / "backup.db")])
    with closing(connect(tmp_path / "backup.db")) as restored, restored.read() as session:
        assert threads.find_scope(session, "ming") == 1


def test_a_file_that_is_no_database_is_refused_unchanged(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("Buy milk. " * 100)
    with pytest.raises(StorageError, match="not a SQLite database"):
        connect(path)
    assert path.read_text() == "Buy milk. " * 100


def test_another_programs_database_is_refused_unchanged(tmp_path):
    path = tmp_path / "shop.db"
    with closing(sqlite3.connect(path)) as shop:
        shop.execute("CREATE TABLE orders (id)")
    before = path.read_bytes()
    with pytest.raises(StorageError, match=r"another program's database.*orders"):
        connect(path)
    assert (path.read_bytes(), os.listdir(tmp_path)) == (before, ["shop.db"])


def test_a_damaged_file_is_named_as_such(tmp_path):
    path = tmp_path / "memory.db"
    connect(path).close()
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(StorageError, match="Restore a backup"):
        connect(path)


def test_threads_share_one_database_in_memory():
    def add(user):
        with database.write() as session:
            return threads.ensure_scope(session, user)

    with closing(connect(":memory:")) as database, ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(add, map(str, range(40)))) == list(range(1, 41))


def test_databases_in_memory_begin_alike_and_stay_apart(tmp_path):
    def contents(database):
        with database.read() as session:
            tables = ("memory_migrations", "memory_scopes", "sqlite_stat1")
            return [sorted(session.execute(f"SELECT * FROM {table}")) for table in tables]

    with closing(connect(":memory:")) as first, first.write() as session:
        threads.ensure_scope(session, "ming")
    with closing(connect(":memory:")) as second, closing(connect(tmp_path / "new.db")) as file:
        assert contents(second) == contents(file)


async def test_writers_that_wait_behind_a_long_write_hold_up_no_reader(tmp_path):
    async with RollingMemory(database=tmp_path / "memory.db") as memory:
        await memory.aadd("Hello.", thread_id="t")
        with closing(sqlite3.connect(tmp_path / "memory.db")) as other_program:
            other_program.execute("BEGIN IMMEDIATE")
            # More than there are shared threads.
            queued = [asyncio.create_task(memory.aadd(f"{n}", thread_id="t")) for n in range(40)]
            await asyncio.sleep(0)
            assert len(await asyncio.wait_for(memory.ahistory("t"), 30)) == 1
        await asyncio.gather(*queued)
        assert len(memory.history("t")) == 41


def test_the_time_in_the_queue_counts_against_a_writers_patience(tmp_path, monkeypatch):
    def patience():
        with database.write() as session:
            return session.execute("PRAGMA busy_timeout")[0][0]

    seconds = iter([0, 0, 100])
    with closing(connect(tmp_path / "memory.db")) as database:
        with monkeypatch.context() as patch:
            patch.setattr(sqlite, "time", SimpleNamespace(monotonic=lambda: next(seconds, 100)))
            patch.setattr(database, "_writing_since", 0)
            assert patience() == 20_000
        assert patience() == 120_000


def test_too_old_a_sqlite_is_named_before_any_file_is_made(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(StorageError, match=r"needs SQLite 3\.35 or later, .* has 3\.34\.1"):
        connect(tmp_path / "memory.db")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_a_new_file_is_its_owners_alone_and_an_old_one_keeps_its_mode(tmp_path):
    def modes():
        with closing(connect(tmp_path / "memory.db")):
            return [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()]

    assert modes() == [0o600] * 3
    (tmp_path / "memory.db").chmod(0o640)
    assert modes() == [0o640] * 3


def test_the_log_is_checkpointed_only_while_no_other_writer_can_start(tmp_path, monkeypatch):
    path, plain_connect, could_write, sizes = tmp_path / "memory.db", sqlite3.connect, [], []

    def try_to_write(sql):
        if "wal_checkpoint" in sql:
            with closing(plain_connect(path, timeout=0)) as other:
                try:
                    could_write.append(bool(other.execute("BEGIN IMMEDIATE")))
                except sqlite3.OperationalError:
                    could_write.append(False)

    def traced(*args, **options):
        connection = plain_connect(*args, **options)
        connection.set_trace_callback(try_to_write)
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    with closing(connect(path)) as database:
        for number in range(30):
            with database.write(flush=False) as session:
                assert session.execute("PRAGMA wal_autocheckpoint") == [(0,)]
                session.execute(f"CREATE TABLE big_{number} AS SELECT zeroblob(1000000)")
            sizes.append(os.path.getsize(f"{path}-wal"))
        database.scrub()
        assert os.path.getsize(f"{path}-wal") < 5_000
    assert could_write == [False] * 7
    assert max(sizes) < 5.5e6
