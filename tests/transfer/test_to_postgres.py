"""A SQLite memory moves into PostgreSQL whole."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest
from langchain_core.embeddings import DeterministicFakeEmbedding
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from langmem_rolling import RollingMemory
from langmem_rolling.errors import InvalidInputError, StorageError
from langmem_rolling.transfer.to_postgres import Transferred, transfer
from tests.support.postgres import run_sql

NOW = datetime(2025, 3, 1, tzinfo=UTC)
AWKWARD = "tab\t, newline\n, \\N, NUL\0, surrogate\ud800"
CONFIG = {"configurable": {"thread_id": "order", "user_id": "ming"}}


def open_memory(database):
    embeddings = DeterministicFakeEmbedding(size=32)
    return RollingMemory(
        database=database, max_tokens=600, embeddings=embeddings, clock=lambda: NOW
    )


def approval(memory):
    def ask(state):
        return {"messages": [("assistant", f"Order {interrupt('Approve?')}.")]}

    builder = StateGraph(MessagesState).add_node(ask).add_edge(START, "ask")
    return builder.compile(checkpointer=memory.checkpointer())


def view(memory):
    """Return all that a user can see of the memory."""
    hits = memory.search("我的貓 parcel 17", user_id="ming")
    return {
        "histories": [memory.history(name) for name in ("long", AWKWARD, "gone")],
        "summary": memory.prepare(thread_id="long").summary,
        "hits": [(hit.message, hit.thread_id) for hit in hits],
        "scores": [hit.score for hit in hits],
        "facts": memory.facts("ming"),
        "states": list(approval(memory).get_state_history(CONFIG)),
    }


@pytest.fixture
def source(tmp_path):
    path = str(tmp_path / "memory.db")
    with open_memory(path) as memory:
        for number in range(40):
            turn = [("user", f"Where is parcel {number} now?"), ("assistant", "At the harbour.")]
            memory.add(turn, thread_id="long", user_id="ming")
        memory.add(["我的貓叫小白。", AWKWARD], thread_id=AWKWARD, user_id="ming")
        memory.remember("Ming lives in Taipei.", user_id="ming")
        approval(memory).invoke({"messages": "Buy tea."}, CONFIG)
        memory.add("A secret.", thread_id="gone", user_id="lin")
        memory.forget(user_id="lin")
        memory.forget(fact_id=memory.remember("Ming is hungry.", user_id="ming").id)
    return path


def test_all_that_a_user_can_see_is_the_same_afterwards(source, postgres_url):
    with open_memory(source) as memory:
        before = view(memory)
    file, reports = Path(source).read_bytes(), []
    moved = transfer(source, postgres_url, lambda *counts: reports.append(counts))
    with open_memory(postgres_url) as memory:
        assert view(memory) == before | {"scores": pytest.approx(before["scores"], abs=0.01)}
    assert all(before.values())
    assert (moved.users, moved.checkpoints) == (1, len(before["states"]))
    assert reports == sorted(reports) and reports[-1][0] == reports[-1][1]
    assert Path(source).read_bytes() == file


def test_every_row_and_vector_arrives(source, postgres_url):
    transfer(source, postgres_url)
    with closing(sqlite3.connect(source)) as origin:
        names = "SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB 'memory_*'"
        counts = {n: f"SELECT count(*) FROM {n}" for (n,) in origin.execute(names)}
        before = {name: origin.execute(sql).fetchall() for name, sql in counts.items()}
    counts["memory_vectors"] = "SELECT count(*) FROM memory_pgvectors"
    assert {name: run_sql(postgres_url, sql) for name, sql in counts.items()} == before
    assert before["memory_vectors"][0][0] >= 80


def test_an_interrupted_graph_resumes_and_new_rows_get_new_ids(source, postgres_url):
    transfer(source, postgres_url)
    given = []
    for database in (source, postgres_url):
        with open_memory(database) as memory:
            state = approval(memory).invoke(Command(resume="approved"), CONFIG)
            notes, *said = (message.text for message in state["messages"])
            assert ("Taipei" in notes, said) == (True, ["Buy tea.", "Order approved."])
            memory.add("Hello.", thread_id="new", user_id="wei")
            given.append(memory.remember("Ming likes tea.", user_id="ming").id)
    assert given[0] == given[1]


def test_a_transfer_that_fails_leaves_nothing_and_can_be_repeated(source, postgres_url):
    def give_up(done, total):
        if done > total // 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        transfer(source, postgres_url, give_up)
    assert run_sql(postgres_url, "SELECT count(*) FROM memory_messages") == [(0,)]
    assert transfer(source, postgres_url).users == 1


def test_a_target_that_holds_a_memory_is_refused(source, postgres_url):
    with RollingMemory(database=postgres_url) as memory:
        memory.add("Mine.", thread_id="long")
        with pytest.raises(StorageError, match="already holds a memory"):
            transfer(source, postgres_url)
        assert [message.text for message in memory.history("long")] == ["Mine."]


def test_a_memory_with_no_vectors_or_checkpoints_moves_too(tmp_path, postgres_url):
    with RollingMemory(database=tmp_path / "memory.db") as memory:
        memory.add(["One.", "Two."], thread_id="t", user_id="ming")
    moved = transfer(tmp_path / "memory.db", postgres_url)
    assert moved == Transferred(users=1, threads=1, messages=2, checkpoints=0)


def test_a_missing_source_is_not_created_and_a_file_is_no_target(tmp_path):
    with pytest.raises(InvalidInputError, match="source"):
        transfer(tmp_path / "absent.db", "postgresql://127.0.0.1/app")
    with pytest.raises(InvalidInputError, match="target"):
        transfer(tmp_path / "absent.db", str(tmp_path / "other.db"))
    assert list(tmp_path.iterdir()) == []
