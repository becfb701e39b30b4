"""A sync resumes, and leaves one copy of everything, whatever goes wrong."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.messages import HumanMessage

from langmem_rolling import RollingMemory
from langmem_rolling.errors import VectorStoreError
from langmem_rolling.integrations.vector_store import mirror, stretches, uploading
from langmem_rolling.types import Synced
from tests.support import mirrors
from tests.support.mirrors import SECRET, copies, found, small_talk, tell
from tests.support.vector_store_server import failing

server, opened = mirrors.server, mirrors.opened


@pytest.mark.parametrize("operation", ["create_store", "upload", "attach"])
def test_a_retry_that_lands_twice_leaves_one_copy(opened, server, operation):
    memory = opened()
    tell(memory)
    server.after[operation] = failing()
    assert memory.sync().uploaded == 1
    assert len(server.calls(operation)) == 2
    assert (copies(server), len(server.stores), found(memory)[0]) == (1, 1, SECRET)


@pytest.mark.parametrize("operation", ["create_store", "upload", "attach"])
def test_a_sync_resumes_after_answers_are_lost(opened, server, database, operation):
    memory = opened(database, client=server.client(max_retries=0))
    tell(memory)
    server.after[operation] = failing()
    with pytest.raises(VectorStoreError):
        memory.sync()
    assert memory.sync().uploaded == 1
    assert (copies(server), len(server.stores), found(memory)[0]) == (1, 1, SECRET)


def test_a_sync_resumes_after_its_process_is_killed(opened, server, tmp_path):
    memory = opened()
    for number in range(7):
        tell(memory, f"thread {number}", text=f"Secret {number}.")
    script = (
        "import sys, openai, langmem_rolling as m;"
        "store = m.OpenAIVectorStore('notes', openai.OpenAI(base_url=sys.argv[2], api_key='x'));"
        "m.RollingMemory(database=sys.argv[1], vector_store=store).sync()"
    )
    child = subprocess.Popen([sys.executable, "-c", script, tmp_path / "memory.db", server.url])
    server.after["upload"] = lambda: len(server.files) == 7 and (child.kill(), child.wait())
    assert child.wait(120) != 0
    server.after = {}
    assert memory.sync() == Synced(uploaded=3, deleted=3)
    assert [copies(server, f"Secret {number}.") for number in range(7)] == [1] * 7


def test_an_upload_that_lands_after_its_erasure_is_found(opened, server, monkeypatch):
    memory = opened(client=server.client(max_retries=0))
    tell(memory)
    server.before["upload"] = failing()
    with pytest.raises(VectorStoreError):
        memory.sync()
    memory.forget(thread_id="old")
    server.upload(**server.calls("upload")[0])
    monkeypatch.setattr(uploading, "LATE_SECONDS", -1)
    assert memory.sync() == Synced(deleted=1)
    with memory._core.database.read() as session:
        assert session.execute("SELECT * FROM memory_uploads") == []


def test_syncs_at_once_leave_one_copy_of_everything(opened, server, database):
    memories = [opened(database) for _ in range(3)]
    for number in range(20):
        tell(memories[0], f"thread {number}", text=f"Secret {number}.")
    with ThreadPoolExecutor(3) as pool:
        assert [result.failed for result in pool.map(RollingMemory.sync, memories)] == [0] * 3
    assert [copies(server, f"Secret {number}.") for number in range(20)] == [1] * 20
    assert [len(store.attached) for store in server.stores.values()] == [20]


def test_two_databases_share_a_store_without_harm(opened, server, tmp_path):
    ours, theirs = opened(), opened(tmp_path / "other.db")
    tell(ours)
    tell(theirs, text="The locker code is quince.")
    server.upload(("handbook.txt", b"Someone else's file."), "assistants")
    server.after["upload"] = failing()
    assert [ours.sync().uploaded, theirs.sync().uploaded] == [1, 1]
    assert found(ours)[::2] == [SECRET]
    ours.forget(user_id="ming")
    assert [ours.sync(), theirs.sync()] == [Synced(), Synced()]
    assert found(theirs)[::2] == ["The locker code is quince."]
    assert (len(server.files), len(server.stores)) == (2, 1)


def test_a_file_that_fails_to_index_is_reported_and_sent_again(opened, server, caplog):
    memory = opened()
    tell(memory)
    server.indexing = "failed"
    assert memory.sync() == Synced(uploaded=1, deleted=1, failed=1)
    assert "could not be processed" in caplog.text
    server.indexing = "completed"
    assert memory.sync() == Synced(uploaded=1)


def test_a_stuck_file_is_not_waited_for_and_is_replaced_in_time(opened, server, monkeypatch):
    monkeypatch.setattr(mirror, "_INDEXING", 0.05)
    memory = opened()
    tell(memory)
    server.indexing = "in_progress"
    assert [memory.sync(), memory.sync()] == [Synced(uploaded=1, indexing=1), Synced(indexing=1)]
    server.indexing = "completed"
    monkeypatch.setattr(uploading, "LATE_SECONDS", -1)
    assert memory.sync() == Synced(uploaded=1, deleted=1)


def test_one_refused_file_does_not_hold_up_the_rest(opened, server):
    memory = opened()
    for number in range(6):
        tell(memory, f"thread {number}")
    server.before["attach"] = failing(400)
    assert memory.sync() == Synced(uploaded=5, deleted=1, failed=1)


def test_a_large_sync_waits_out_the_rate_limit(opened, server, monkeypatch):
    monkeypatch.setattr(mirror, "_RATE_LIMIT_REST", 0.01)
    memory = opened(client=server.client(max_retries=0))
    for number in range(9):
        tell(memory, f"thread {number}")
    server.before["attach"] = failing(429, times=2, skip=4)
    assert memory.sync().uploaded == 9
    assert copies(server) == 9


def test_a_sync_restores_what_was_removed_from_the_store(opened, server):
    server.page_size = 2
    for name in "abc":
        server.create_store(name)
    memory = opened(store="c")
    for number in range(5):
        tell(memory, f"thread {number}")
    memory.sync()
    server.delete_file(max(server.files))
    assert memory.sync() == Synced(uploaded=1)
    assert len(server.stores) == 3
    server.delete_store(max(server.stores))
    assert memory.sync() == Synced(uploaded=5, deleted=5)
    assert (copies(server), found(memory)[0]) == (5, SECRET)


def test_a_store_is_the_same_by_id_and_by_name(opened, server):
    by_id = opened(store=server.create_store("notes")["id"])
    tell(by_id)
    assert [by_id.sync(), opened().sync()] == [Synced(uploaded=1), Synced()]
    with pytest.raises(VectorStoreError, match="Check the store's id"):
        opened(store="vs_unknown").sync()


def test_long_threads_and_messages_are_split_and_cut(opened, server, monkeypatch):
    monkeypatch.setattr(stretches, "MAX_MESSAGES", 10)
    monkeypatch.setattr(stretches, "MAX_CHARACTERS", 5_000)
    memory = opened()
    memory.add([HumanMessage("z" * 9_000), *small_talk(10)], thread_id="old")
    assert memory.sync().uploaded == 3
    assert (copies(server, "z" * 1_000), copies(server, "archive:")) == (5, 21)


def test_a_compaction_resumes_an_upload_that_was_cut_short_long_ago(opened, server, monkeypatch):
    memory = opened(max_tokens=600)
    tell(memory)
    cut_short = memory._mirror.sync()
    outcomes = None
    while not server.files:
        outcomes = [request.blocking() for request in cut_short.send(outcomes)]
    cut_short.close()
    monkeypatch.setattr(mirror, "LATE_SECONDS", -1)
    memory.prepare([*small_talk(12), HumanMessage("Hi")], thread_id="new", user_id="ming")
    memory._mirror.close()
    assert (copies(server), found(memory)[0]) == (1, SECRET)
