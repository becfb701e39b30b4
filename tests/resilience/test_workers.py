"""Many processes on one database."""

import os
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest

from langmem_rolling import RollingMemory
from langmem_rolling.errors import OwnershipError
from langmem_rolling.storage.connect import connect
from tests.support import ordeals
from tests.support.openai_server import OpenAIServer
from tests.support.workers import MAX_TOKENS, PROCESSES, Audit, Chat, fresh_text, together

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("way", "sharing"),
    [
        ("add", "one thread"),
        ("middleware", "one thread"),
        ("checkpointer", "one thread"),
        ("checkpointer", "one user"),
    ],
)
def test_eight_processes_that_start_at_once_lose_and_double_nothing(database, way, sharing):
    ledger = ordeals.crowd(database, way, sharing, processes=8, turns=3)
    assert ledger.errors == []
    assert ledger.audit(database) == Audit(48, lost=0, doubled=0, unfindable=0)


def _add_known(database, number):
    with RollingMemory(database=database) as memory:
        for key in range(6):
            memory.add({"role": "user", "content": f"Hi {key}", "id": str(key)}, thread_id="t")


def test_a_message_that_every_process_adds_is_stored_once(database):
    together(_add_known, database, processes=8)
    with RollingMemory(database=database) as memory:
        assert [message.id for message in memory.history("t")] == list("012345")


def _claim(database, number):
    won = []
    with RollingMemory(database=database) as memory:
        for name in map(str, range(8)):
            try:
                memory.add(f"I am user {number}", thread_id=name, user_id=f"user {number}")
                won.append((name, f"I am user {number}"))
            except OwnershipError:
                pass
    return won


def test_of_the_users_who_race_for_a_thread_exactly_one_gets_it(database):
    with RollingMemory(database=database) as memory:
        for name in "0246":
            memory.add(("system", "Unowned."), thread_id=name)
        won = sorted(pair for pairs in together(_claim, database, processes=4) for pair in pairs)
        said = [(n, m.text) for n in "01234567" for m in memory.history(n) if m.type == "human"]
    assert [name for name, _ in won] == list("01234567")
    assert said == won


def _summarise(job, number):
    from langchain_openai import ChatOpenAI

    database, url = job
    model = ChatOpenAI(model="writer", base_url=url, api_key="none")
    with RollingMemory(model, database=database, max_tokens=2_000, extract_facts=False) as memory:
        return memory.prepare(thread_id="t").summary


def test_a_summary_that_every_process_needs_is_written_once(database):
    def write(_):
        server.closed.wait(0.3)
        return fresh_text()

    with OpenAIServer() as server, RollingMemory(database=database) as memory:
        server.always["writer"] = write
        roles = ["user", "assistant"] * 28
        memory.add([(role, fresh_text()) for role in roles], thread_id="t")
        summaries = together(_summarise, (database, server.url), processes=4)
    with closing(connect(database)) as opened, opened.read() as session:
        stored = session.execute("SELECT text FROM memory_summaries")
    assert len(set(summaries)) == 1
    assert len(stored) == len(server.requests) >= 1
    assert all(text in summaries[0] for (text,) in stored)


def _serve_forked(database, _):
    """Open a memory and then fork, as a preloading web server does. The parent leaves first."""
    memory = RollingMemory(database=database, max_tokens=MAX_TOKENS)
    chat = Chat(memory, "checkpointer", "t", "ming")
    texts = chat.turn()
    parent, child = PROCESSES.Pipe()
    if not (pid := os.fork()):
        try:
            child.send(chat.turn())
            child.recv()
            child.send(chat.turn())
        finally:
            os._exit(0)
    child.close()
    texts += parent.recv() + chat.turn()
    memory.close()
    parent.send("closed")
    texts += parent.recv()
    os.waitpid(pid, 0)
    return texts


def test_a_memory_that_was_opened_before_a_fork_serves_parent_and_child(database):
    (texts,) = together(_serve_forked, database, processes=1)
    with RollingMemory(database=database) as memory:
        assert [message.text for message in memory.history("t")] == texts


def test_more_threads_than_connections_all_get_their_turn(database):
    def talk(number):
        chat = Chat(memory, "checkpointer", str(number), f"user {number % 3}")
        return chat.turn() + chat.turn()

    with RollingMemory(database=database) as memory, ThreadPoolExecutor(24) as pool:
        said = list(pool.map(talk, range(24)))
        assert [[m.text for m in memory.history(str(number))] for number in range(24)] == said


def test_erasures_beside_running_turns_deadlock_with_none(database):
    def talk(name):
        chat = Chat(memory, "checkpointer", name, "ming")
        for _ in range(6):
            chat.turn()

    with RollingMemory(database=database) as memory, ThreadPoolExecutor() as pool:
        talking = [pool.submit(talk, name) for name in "ab"]
        while wait(talking, 0.03).not_done:
            memory.forget(thread_id="a")
            memory.forget(user_id="ming")
        assert [future.exception() for future in talking] == [None, None]
        memory.forget(user_id="ming")
        assert (memory.history("a"), memory.search("parcel", user_id="ming")) == ([], [])
