"""Nothing acknowledged is lost, and the next turn works, whatever happened in between."""

import resource
import signal
from functools import partial

import pytest

from langmem_rolling import RollingMemory
from langmem_rolling.errors import StorageError
from tests.support import ordeals
from tests.support.postgres import run_sql, scratch_database
from tests.support.workers import Audit, Chat, together

pytestmark = pytest.mark.slow


def assert_intact(ledger, location, at_least):
    audit = ledger.audit(location)
    assert audit == Audit(audit.acknowledged, lost=0, doubled=0, unfindable=0)
    assert audit.acknowledged >= at_least


@pytest.mark.parametrize("way", ["add", "checkpointer"])
def test_a_killed_worker_loses_nothing_it_acknowledged(database, way):
    ledger = ordeals.kills(database, way, count=4)
    assert ledger.errors == []
    assert_intact(ledger, database, at_least=10)


def test_a_conversation_outlives_a_restart_and_a_crash_of_the_server(own_server):
    with scratch_database(own_server.url) as url:
        ledger, failed_after = ordeals.restarts(
            own_server, url, "checkpointer", ["fast", "immediate"]
        )
        assert_intact(ledger, url, at_least=8)
    assert failed_after == 0
    assert [error for error in ledger.errors if not error.startswith("StorageError")] == []


def test_a_server_that_stays_down_gives_a_clear_error_until_it_is_back(own_server, monkeypatch):
    monkeypatch.setattr("langmem_rolling.storage.postgres_pool.RESTART_SECONDS", 0.2)
    with scratch_database(own_server.url) as url, RollingMemory(database=url) as memory:
        chat = Chat(memory, "middleware", "thread", "user")
        texts = chat.turn()
        own_server.stop()
        try:
            with pytest.raises(StorageError, match="Check that the server is running"):
                chat.turn()
        finally:
            own_server.start()
        texts += chat.turn()
        assert [message.text for message in memory.history("thread")] == texts


def _fill_a_file(job, _):
    """Have the kernel refuse to let any of this process's files grow, as a full disk does."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE)
    return ordeals.full_disk(*job, lambda: limit((2**16, hard)), lambda: limit((soft, hard)))


@pytest.mark.parametrize("way", ["middleware", "checkpointer"])
def test_a_full_disk_under_sqlite_is_named_and_survived(tmp_path, way):
    path = str(tmp_path / "memory.db")
    ((ledger, recovered),) = together(_fill_a_file, (path, way), processes=1)
    assert recovered
    assert [e.startswith("StorageError") and "disk is full" in e for e in ledger.errors] == [
        True
    ] * 3
    assert_intact(ledger, path, at_least=22)


def test_a_full_disk_that_postgres_reports_is_named_and_survived(postgres_url):
    fill = """
        CREATE FUNCTION full_disk() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN RAISE disk_full; END';
        CREATE TRIGGER full_disk BEFORE INSERT ON memory_entries EXECUTE FUNCTION full_disk()"""
    free = "DROP FUNCTION full_disk CASCADE"
    ledger, recovered = ordeals.full_disk(
        postgres_url, "middleware", *(partial(run_sql, postgres_url, sql) for sql in (fill, free))
    )
    assert recovered
    assert [e.startswith("StorageError") and "disk is full" in e for e in ledger.errors] == [
        True
    ] * 3
    assert_intact(ledger, postgres_url, at_least=22)
