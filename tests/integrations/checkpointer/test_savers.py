"""The saver interface, in the memory's own database and around the user's saver."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from langmem_rolling.errors import InvalidInputError, OwnershipError, StorageError
from langmem_rolling.integrations.checkpointer import saver as saver_module
from tests.integrations.checkpointer.test_graphs import DeltaState
from tests.support.chats import config
from tests.support.graphs import AsyncOnlySaver, asked_in, chatbot, stored_bytes, sync_only, talk
from tests.support.models import ScriptedModel

SQLITE_FULL_SYNC = 2
WORKER = """
import sys
from langmem_rolling import RollingMemory
from tests.support.chats import config
from tests.support.graphs import chatbot, talk
from tests.support.models import ScriptedModel

print("ready", flush=True)
input()
with RollingMemory(database=sys.argv[1], max_tokens=400) as memory:
    talk(chatbot(ScriptedModel(), memory.checkpointer()), 10, where=config(sys.argv[2]))
"""


async def conformance_of(checkpointer):
    conformance = pytest.importorskip("langgraph.checkpoint.conformance")

    @conformance.checkpointer_test(name="rolling")
    async def factory():
        yield checkpointer

    results = (await conformance.validate(factory)).results
    assert [failure for result in results.values() for failure in result.failures] == []
    return {name for name, result in results.items() if result.passed}


async def test_the_whole_conformance_suite_passes(memory):
    assert await conformance_of(memory.checkpointer()) == {
        *("put", "put_writes", "get_tuple", "list", "delete_thread"),
        *("delete_for_runs", "copy_thread", "prune"),
    }


@pytest.mark.parametrize("make", [InMemorySaver, lambda: sync_only(":memory:")])
async def test_around_a_saver_it_conforms_and_claims_no_more_than_the_saver(open_memory, make):
    checkpointer = open_memory().checkpointer(make())
    assert len(await conformance_of(checkpointer)) == 5
    with pytest.raises(NotImplementedError):
        checkpointer.prune(["t"])


@pytest.mark.parametrize("make", [InMemorySaver, AsyncOnlySaver, lambda: sync_only(":memory:")])
async def test_any_saver_serves_sync_and_async_calls(open_memory, model, make):
    memory = open_memory()
    app = chatbot(model, memory.checkpointer(make()))
    talk(app, 10)
    await app.ainvoke({"messages": "Hi"}, config())
    assert len(memory.history("t")) == 22
    assert len([state async for state in app.aget_state_history(config())]) == 33
    assert len(list(app.get_state_history(config()))) == 33


async def test_a_saver_that_is_bound_to_the_loop_works(open_memory, model):
    memory = open_memory()
    async with AsyncSqliteSaver.from_conn_string(":memory:") as saver:
        app = chatbot(model, memory.checkpointer(saver))
        await asyncio.gather(*(app.ainvoke({"messages": "Hi"}, config(name)) for name in "ab"))
    assert [len(memory.history(name)) for name in "ab"] == [2, 2]


def test_a_long_thread_is_adopted_and_stays_readable_without_us(open_memory, model):
    saver, memory = sync_only(":memory:"), open_memory()
    plain = chatbot(ScriptedModel(), saver)
    talk(plain, 40)
    state = talk(chatbot(model, memory.checkpointer(saver)), 1, 40)
    assert asked_in(memory.history("t")) == list(range(41))
    assert plain.get_state(config()).values == state
    assert {type(m).__module__.split(".")[0] for m in state["messages"]} == {"langchain_core"}
    assert max(len(s.values["messages"]) for s in plain.get_state_history(config())) == 80


def test_a_file_of_the_plain_saver_can_become_the_database(open_memory, model, tmp_path):
    path = str(tmp_path / "old.db")
    talk(chatbot(ScriptedModel(), saver := sync_only(path)), 12)
    saver.conn.close()
    memory = open_memory(path)
    talk(chatbot(model, memory.checkpointer()), 1, 12)
    assert asked_in(memory.history("t")) == list(range(13))
    memory.forget(message_id="u3")
    assert b"q3x" not in stored_bytes(path) and b"q4x" in stored_bytes(path)


@dataclass
class Ticket:
    number: int


def test_the_allowlist_reaches_the_saver(open_memory):
    strict = InMemorySaver(serde=JsonPlusSerializer(allowed_msgpack_modules=None))
    checkpointer = open_memory().checkpointer(strict)
    talk(chatbot(ScriptedModel(), checkpointer), 1)
    where = checkpointer.get_tuple(config()).config
    checkpointer.put_writes(where, [("ticket", Ticket(7))], "task")
    allowing = checkpointer.with_allowlist([(Ticket.__module__, "Ticket")])
    assert allowing.get_tuple(where).pending_writes == [("task", "ticket", Ticket(7))]
    assert checkpointer.get_tuple(where).pending_writes == [("task", "ticket", {"number": 7})]


def test_a_copy_is_a_whole_conversation_of_the_same_user(memory, model, writer):
    checkpointer = memory.checkpointer()
    app = chatbot(model, checkpointer)
    talk(app, 15)
    calls = len(writer.calls)
    checkpointer.copy_thread("t", "copy")
    checkpointer.delete_thread("t")
    talk(app, 1, 15, where=config("copy"))
    assert asked_in(memory.history("copy")) == list(range(16))
    assert "Summary number" in model.calls[-1][0].content
    assert not any("q0x" in str(call) for call in writer.calls[calls:])
    talk(app, 1, where=config("hers", "li"))
    with pytest.raises(OwnershipError):
        checkpointer.copy_thread("copy", "hers")


@pytest.mark.parametrize("delta", [False, True])
def test_pruning_keeps_the_state_and_the_archive(memory, model, delta):
    checkpointer = memory.checkpointer()
    app = chatbot(model, checkpointer, *([DeltaState] if delta else []))
    talk(app, 15)
    before = app.get_state(config()).values
    checkpointer.prune(["t"])
    assert app.get_state(config()).values == before
    assert len(list(checkpointer.list(config()))) <= (24 if delta else 1)
    talk(app, 1, 15)
    assert asked_in(memory.history("t")) == list(range(16))
    with pytest.raises(InvalidInputError, match="list of ids"):
        checkpointer.prune("t")


def test_workers_that_start_together_all_get_their_turns(open_memory, database):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    workers = [
        subprocess.Popen([sys.executable, "-c", WORKER, database, name], text=True, **pipes)
        for name in "abc"
    ]
    assert [worker.stdout.readline() for worker in workers] == ["ready\n"] * 3
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda worker: worker.communicate("\n")[1], workers)) == [""] * 3
    memory = open_memory(database)
    assert [asked_in(memory.history(name)) for name in "abc"] == [list(range(10))] * 3


@pytest.mark.parametrize(
    "make", [lambda memory: memory.checkpointer(), lambda memory: InMemorySaver(), lambda _: None]
)
def test_an_agents_turn_is_flushed_by_its_last_write(open_memory, model, monkeypatch, make):
    memory, flushes = open_memory(), []
    app = create_agent(model, middleware=[memory.middleware()], checkpointer=make(memory))
    talk(app, 1)
    write = memory._core.database.write

    def noting(flush=True):
        flushes.append(flush)
        return write(flush=flush)

    monkeypatch.setattr(memory._core.database, "write", noting)
    talk(app, 1, 1, durability="exit" if app.checkpointer else None)
    assert flushes == [False] * (len(flushes) - 1) + [True] and len(flushes) > 1


def test_a_closed_memory_says_so(memory, model):
    app = chatbot(model, memory.checkpointer())
    memory.close()
    with pytest.raises(StorageError, match="closed"):
        talk(app, 1)


@pytest.mark.parametrize(("durability", "flushed"), [(None, 1), ("sync", 5), ("exit", 1)])
def test_a_turns_last_checkpoint_is_always_flushed(
    open_memory, model, monkeypatch, durability, flushed
):
    memory, levels, packer = open_memory(), [], saver_module.Packer

    def noting(session, *args):
        levels.append(session.execute("PRAGMA synchronous")[0][0])
        return packer(session, *args)

    monkeypatch.setattr(saver_module, "Packer", noting)
    talk(chatbot(model, memory.checkpointer()), 1, durability=durability)
    assert levels.count(SQLITE_FULL_SYNC) == flushed
