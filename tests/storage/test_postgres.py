"""What is particular to PostgreSQL: URLs, passwords, roles and a shared database."""

import logging
import os
import socket
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest

from langmem_rolling import RollingMemory
from langmem_rolling.errors import InvalidInputError, MissingExtraError, StorageError
from langmem_rolling.storage import migrate, threads
from langmem_rolling.storage.connect import connect
from tests.support.postgres import run_sql, scratch_database, with_options
from tests.support.postgres_server import PASSWORD
from tests.support.workers import Chat

# Each holds a password that begins with "open" and ends with "sesame".
WELL_FORMED = [
    "postgresql://ming:opensesame@{server}/app",
    "postgres://ming:open%40sesame@{server}/app",
    "postgresql+psycopg://ming:open#sesame@{server}/app",
    " POSTGRESQL://ming:open?sesame@{server}/app\n",
    "postgresql://ming:open:sesame@{server}/app",
    "postgresql://{server}/app?user=ming&password=open@sesame",
    "postgresql://{server}/app?sslpassword=opensesame",
    "host=127.0.0.1 port={port} password='open sesame'",
]
MALFORMED = [
    "postgresql://ming:open@sesame@{server}/app",
    "postgresql://ming:open/sesame@{server}/app",
    "postgresql://ming:open@x/sesame@{server}/app",
    "postgresql://ming:open/x?sesame@{server}/app",
    "postgresql://ming:open%sesame@{server}/app",
    "postgresql://ming:open%ffsesame@{server}/app",
    "postgresql://ming:open sesame@{server}/app",
    "postgresql://ming:open\0sesame@{server}/app",
    "postgresql://ming:open\ud800sesame@{server}/app",
    "postgresql://ming:opensesame/app",
    "postgresql://ming:opensesame@[::1/app",
    "postgresql://ming:opensesame@{server}/app?nonsense=1",
    "postgresql://{server}?password=open@sesame",
    "postgresql://{server}/app?password=open&sesame",
    "postgresql:/ming:opensesame@{server}/app",
    "host=127.0.0.1 port={port} password=open sesame",
    "mysql://ming:opensesame@{server}/app",
    "ming:opensesame@{server}/app",
]


@pytest.fixture
def closed_port(monkeypatch):
    # A misread URL must fail the test, not send its password to a name server.
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: pytest.fail(f"asked {host}"))
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def everything_said(error, caplog):
    said = [caplog.text, *traceback.format_exception(error)]
    while error:
        said.append(repr(error))
        error = error.__cause__ or error.__context__
    return "".join(said)


@pytest.mark.usefixtures("postgres_server")
@pytest.mark.parametrize("form", WELL_FORMED + MALFORMED, ids=ascii)
def test_no_form_of_url_shows_its_password(form, closed_port, caplog, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "psycopg")
    expected, advice = (
        (StorageError, "server is running") if form in WELL_FORMED else (InvalidInputError, "URL")
    )
    with pytest.raises(expected, match=advice) as raised:
        connect(form.format(server=f"127.0.0.1:{closed_port}", port=closed_port))
    said = everything_said(raised.value, caplog)
    assert ("open" in said, "sesame" in said, list(tmp_path.iterdir())) == (False, False, [])


def test_a_wrong_password_is_named_as_the_cause_and_not_shown(own_server, caplog):
    url = own_server.url.replace("w0rd", "sesame")
    with pytest.raises(StorageError, match="password authentication failed") as raised:
        connect(url)
    assert "sesame" not in everything_said(raised.value, caplog)


def test_a_working_password_is_in_no_log_error_or_repr(own_server, caplog):
    caplog.set_level(logging.DEBUG, "psycopg")
    with scratch_database(own_server.url) as url, closing(connect(url)) as database:
        with pytest.raises(StorageError, match="nothing") as raised, database.read() as session:
            session.execute("SELECT nothing")
        shown = repr([database, vars(database), session, vars(session)])
    assert PASSWORD[-4:] not in shown + everything_said(raised.value, caplog)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "langmem_rolling.storage.postgres", raising=False)
    with pytest.raises(MissingExtraError, match=r"\[postgres\]"):
        connect("postgresql://127.0.0.1/app")


def test_a_missing_database_is_named(postgres_server):
    with pytest.raises(StorageError, match='"absent" does not exist'):
        connect(with_options(postgres_server, dbname="absent"))


def test_a_missing_schema_is_named(postgres_server):
    with pytest.raises(StorageError, match="Create the schema"):
        connect(with_options(postgres_server, options="-csearch_path=absent"))


def test_a_database_that_cannot_hold_chinese_is_refused(postgres_server):
    clauses = "TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'"
    with scratch_database(postgres_server, clauses) as url:
        with pytest.raises(StorageError, match=r"LATIN1.*UTF8"):
            connect(url)
        assert run_sql(url, "SELECT to_regclass('memory_migrations')") == [(None,)]


def test_an_apps_own_tables_are_left_alone(postgres_url):
    run_sql(postgres_url, "CREATE TABLE orders AS SELECT 7 AS id")
    with closing(connect(postgres_url)) as database:
        database.scrub()
    assert run_sql(postgres_url, "SELECT id FROM orders") == [(7,)]


def test_a_clashing_table_leaves_the_database_as_it_was(postgres_url):
    run_sql(postgres_url, "CREATE TABLE memory_threads (note TEXT)")
    with pytest.raises(StorageError, match=r"memory_threads.*schema or a database of its own"):
        connect(postgres_url)
    tables = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    assert run_sql(postgres_url, tables) == [("memory_threads",)]


def test_a_role_needs_no_right_to_create_once_the_tables_exist(own_server):
    run_sql(own_server.url, "CREATE ROLE worker LOGIN PASSWORD 'pw'")
    with scratch_database(own_server.url) as url:
        as_worker = with_options(url, user="worker", password="pw")
        with pytest.raises(StorageError, match=r"permission denied.*Grant"):
            connect(as_worker)
        with RollingMemory(database=url) as memory:
            Chat(memory, "checkpointer", "first", "ming").turn()
        rights = "SELECT, INSERT, UPDATE, DELETE"
        run_sql(url, f"GRANT {rights} ON ALL TABLES IN SCHEMA public TO worker")
        with RollingMemory(database=as_worker) as memory:
            Chat(memory, "checkpointer", "second", "ming").turn()
            assert memory.forget(user_id="ming").messages == 4


def test_writers_of_different_users_do_not_wait_for_each_other(postgres_url):
    def write_other():
        with database.write() as other:
            other.lock(2)
            return threads.ensure_scope(other, "lin")

    database = connect(postgres_url)
    with closing(database), ThreadPoolExecutor() as pool, database.write() as session:
        session.lock(1)
        session.execute("SELECT 1")
        assert pool.submit(write_other).result(timeout=30) == 1


@pytest.mark.parametrize("failing", [["SELECT nothing"], ["SELECT ?", ["\ud800"]]])
def test_a_write_whose_error_was_swallowed_is_not_acknowledged(postgres_url, failing):
    database, refusal = connect(postgres_url), pytest.raises(StorageError, match="not changed")
    with closing(database), refusal, database.write() as session:
        threads.ensure_scope(session, "ming")
        with suppress(Exception):
            session.execute(*failing)
    assert run_sql(postgres_url, "SELECT * FROM memory_scopes") == []


def test_a_write_that_fails_on_its_way_with_the_commit_undoes_all(postgres_url):
    database, refusal = connect(postgres_url), pytest.raises(StorageError, match="duplicate key")
    with closing(database), refusal, database.write() as session:
        session.execute_many("INSERT INTO memory_scopes (user_id) VALUES (?)", ["a", "b", "a"])
    assert run_sql(postgres_url, "SELECT * FROM memory_scopes") == []


def test_a_round_trip_may_fill_the_socket_in_both_directions(postgres_url):
    large = os.urandom(4 * 2**20)
    with closing(connect(postgres_url)) as database, database.read() as session:
        session.execute_many("SELECT ?", [[large]] * 8)
        assert session.execute("SELECT ?", [large]) == [(large,)]


def test_a_search_path_that_the_server_cannot_read_is_named(postgres_server):
    with pytest.raises(StorageError, match=r'invalid value for parameter "search_path"'):
        connect(with_options(postgres_server, options="-csearch_path=a,,b"))


def test_the_planners_statistics_hold_no_text_that_an_erasure_would_miss(postgres_url):
    with RollingMemory(database=postgres_url) as memory:
        for number in "123":
            memory.add(f"secret {number}", thread_id=f"secret {number}", user_id=f"secret {number}")
            memory.remember(f"secret {number}", user_id="secret 1")
    run_sql(postgres_url, "ANALYZE memory_scopes, memory_threads, memory_messages, memory_facts")
    sampled = str(
        run_sql(postgres_url, "SELECT s::text FROM pg_stats s WHERE tablename ~ 'memory_'")
    )
    assert ("position" in sampled, "secret" in sampled, b"secret".hex() in sampled) == (
        True,
        False,
        False,
    )


@pytest.mark.parametrize(("pooler", "prepared"), [(False, 1), (True, 0)])
def test_no_statement_is_prepared_behind_a_pooler(postgres_url, monkeypatch, pooler, prepared):
    if pooler:
        monkeypatch.setattr("psycopg.ConnectionInfo.backend_pid", -7)
    with closing(connect(postgres_url)) as database, database.read() as session:
        for _ in range(9):
            session.execute("SELECT 42")
        kept = session.execute("SELECT 1 FROM pg_prepared_statements WHERE statement = 'SELECT 42'")
    assert len(kept) == prepared


@pytest.mark.parametrize(("pooler", "afterwards"), [(False, "2min"), (True, "0")])
def test_no_setting_outlives_its_transaction_behind_a_pooler(
    postgres_url, monkeypatch, pooler, afterwards
):
    if pooler:
        monkeypatch.setattr("psycopg.ConnectionInfo.backend_pid", -7)
    with closing(connect(postgres_url)) as database, database.read() as session:
        assert session.execute("SHOW lock_timeout") == [("2min",)]
        session.connection.commit()
        assert session.execute("SHOW lock_timeout") == [(afterwards,)]


def test_the_tables_can_be_partitioned_by_user(postgres_url):
    connect(postgres_url).close()
    keyed_by_scope = """SELECT tablename FROM pg_indexes WHERE schemaname = current_schema()
                        AND indexname ~ '_pkey$' AND indexdef ~ '[(]scope,'"""
    tables = {table for (table,) in run_sql(postgres_url, keyed_by_scope)}
    assert tables >= {"memory_messages", "memory_summaries", "memory_blocks", "memory_facts"}
    split = """ALTER TABLE {0} RENAME TO whole;
        CREATE TABLE {0} (LIKE whole INCLUDING ALL) PARTITION BY LIST (scope);
        CREATE TABLE {0}_first PARTITION OF {0} FOR VALUES IN (1);
        CREATE TABLE {0}_rest PARTITION OF {0} DEFAULT;
        DROP TABLE whole"""
    run_sql(postgres_url, ";".join(map(split.format, tables)))
    with RollingMemory(database=postgres_url) as memory:
        memory.add("I like tea.", thread_id="a", user_id="ming")
        memory.add("I like coffee.", thread_id="b", user_id="lin")
        assert [hit.thread_id for hit in memory.search("coffee", user_id="lin")] == ["b"]
    assert run_sql(postgres_url, "SELECT count(*) FROM memory_messages_rest") == [(1,)]


@pytest.mark.parametrize("form", ["-csearch_path={}", "-c search_path={} -c work_mem=5MB"])
def test_a_schema_is_chosen_without_the_startup_option_that_pgbouncer_refuses(
    postgres_server, form
):
    with scratch_database(postgres_server) as url:
        run_sql(url, 'CREATE SCHEMA "My memory"')
        chosen = with_options(url, options=form.format(r'"My\ memory"'))
        with RollingMemory(database=chosen) as memory:
            Chat(memory, "checkpointer", "thread", "ming").turn()
            assert memory.forget(user_id="ming").messages == 2
        with closing(connect(chosen)) as database, database.read() as session:
            started_with = dict(session.execute("SELECT name, reset_val FROM pg_settings"))
        assert started_with["search_path"] == '"$user", public'
        assert (started_with["work_mem"] == "5120") == ("work_mem" in form)
        schemas = "SELECT DISTINCT schemaname FROM pg_tables WHERE tablename ~ '^(memory_|checkp)'"
        assert run_sql(url, schemas) == [("My memory",)]


def test_connections_that_the_server_ended_while_idle_fail_no_call(postgres_url):
    others = """SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
        WHERE application_name = current_setting('application_name') AND pid <> pg_backend_pid()"""
    with RollingMemory(database=postgres_url) as memory:
        memory.add("One.", thread_id="t")
        assert (True,) in run_sql(postgres_url, others)
        memory.add("Two.", thread_id="t")
        assert [message.text for message in memory.history("t")] == ["One.", "Two."]


def test_a_migration_waits_for_the_writes_under_way(postgres_url, monkeypatch):
    waiting = (
        "SELECT 1 FROM pg_locks WHERE relation = 'memory_migrations'::regclass AND NOT granted"
    )
    with closing(connect(postgres_url)) as old, ThreadPoolExecutor() as pool:
        with old.write() as session:
            threads.ensure_scope(session, "ming")
            files = migrate._files() | {"9999_future": Path(os.devnull)}
            monkeypatch.setattr(migrate, "_files", lambda: files)
            newer = pool.submit(connect, postgres_url)
            while not (run_sql(postgres_url, waiting) or newer.done()):
                time.sleep(0.01)
            assert not newer.done()
        newer.result().close()
