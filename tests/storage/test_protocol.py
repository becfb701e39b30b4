"""What every back end guarantees."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from langmem_rolling import RollingMemory
from langmem_rolling.errors import StorageError
from langmem_rolling.storage import threads
from langmem_rolling.storage.connect import connect
from tests.support.workers import Chat


@pytest.fixture
def opened(database):
    with closing(connect(database)) as opened:
        yield opened


def users(database):
    with database.read() as session:
        return [
            user for (user,) in session.execute("SELECT user_id FROM memory_scopes ORDER BY id")
        ]


def test_a_write_outlives_its_connection(database):
    with closing(connect(database)) as first, first.write() as session:
        session.execute_many("INSERT INTO memory_scopes (user_id) VALUES (?)", [["明"], ["100%?"]])
    with closing(connect(database)) as second:
        assert users(second) == ["明", "100%?"]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_write_that_raises_is_undone(opened, error):
    with pytest.raises(error), opened.write() as session:
        threads.ensure_scope(session, "ming")
        raise error
    assert users(opened) == []


def test_a_failing_statement_is_a_storage_error_and_the_next_one_works(opened):
    with pytest.raises(StorageError, match="no_such_table"), opened.write() as session:
        session.execute("SELECT * FROM no_such_table")
    assert users(opened) == []


def test_values_come_back_as_they_went_in(opened):
    row = (-(2**63), 2**63 - 1, b"\0\xff", "é中😀", None)
    with opened.write() as session:
        blob = "BYTEA" if session.dialect == "postgres" else "BLOB"
        session.execute(f"CREATE TABLE sample (a BIGINT, b BIGINT, c {blob}, d TEXT, e TEXT)")
        session.execute("INSERT INTO sample VALUES (?, ?, ?, ?, ?)", row)
        assert session.execute("SELECT * FROM sample") == [row]
        assert (session.has_table("sample"), session.has_table("other")) == (True, False)


def test_a_read_sees_one_snapshot(opened):
    def add():
        with opened.write() as session:
            threads.ensure_scope(session, "ming")

    with opened.read() as session, ThreadPoolExecutor() as pool:
        assert threads.find_scope(session, "ming") is None
        pool.submit(add).result()
        assert threads.find_scope(session, "ming") is None
    assert users(opened) == ["ming"]


def test_a_lock_lets_no_update_be_lost(opened):
    with opened.write() as session:
        scope = threads.ensure_scope(session, "ming")
    start = threading.Barrier(24)

    def count_up(_):
        start.wait()
        for _ in range(5):
            with opened.write() as session:
                session.lock(scope)
                ((epoch,),) = session.execute("SELECT epoch FROM memory_scopes")
                session.execute("UPDATE memory_scopes SET epoch = ?", [epoch + 1])

    with ThreadPoolExecutor(24) as pool:
        list(pool.map(count_up, range(24)))
    with opened.read() as session:
        assert session.execute("SELECT epoch FROM memory_scopes") == [(120,)]


def test_scrubbing_keeps_what_was_not_deleted(opened):
    with opened.write() as session:
        session.execute_many("INSERT INTO memory_scopes (user_id) VALUES (?)", [["a"], ["b"]])
        session.execute("DELETE FROM memory_scopes WHERE user_id = 'a'")
    opened.scrub()
    assert users(opened) == ["b"]


def test_a_closed_database_says_so(opened):
    opened.close()
    opened.close()
    with pytest.raises(StorageError, match="closed"):
        users(opened)


def test_a_newer_schema_is_refused(database):
    with closing(connect(database)) as first, first.write() as session:
        session.execute("INSERT INTO memory_migrations (name) VALUES ('9999_future')")
    with pytest.raises(StorageError, match=r"newer schema.*9999_future.*Upgrade"):
        connect(database)


def test_a_worker_whose_database_was_migrated_under_it_writes_and_erases_nothing(database, opened):
    with RollingMemory(database=database) as memory:
        chat = Chat(memory, "checkpointer", "t", "ming")
        said = chat.turn()
        with opened.write() as session:
            session.execute("INSERT INTO memory_migrations (name) VALUES ('9999_future')")
        for write in (
            chat.turn,
            lambda: memory.forget(user_id="ming"),
            lambda: memory.remember("Likes tea", user_id="ming"),
            lambda: memory.store().put(("notes",), "key", {}),
        ):
            with pytest.raises(StorageError, match=r"migrated the database.*Upgrade"):
                write()
        assert [message.text for message in memory.history("t")] == said
    with pytest.raises(StorageError, match="migrated"), opened.write() as session:
        session.execute("DELETE FROM memory_scopes")
    assert users(opened) == ["ming"]
