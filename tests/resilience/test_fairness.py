"""One user's long write holds up nobody else, and a long list is stored in batches."""

import asyncio
from contextlib import closing

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from langmem_rolling import InvalidInputError, RollingMemory
from langmem_rolling._internal.flow import plain
from langmem_rolling.storage import threads
from langmem_rolling.storage.connect import connect
from langmem_rolling.thread import storing
from tests.support.chats import contents


async def test_turns_that_wait_for_their_user_take_no_shared_thread_or_connection(postgres_url):
    async with RollingMemory(database=postgres_url) as memory, asyncio.timeout(60):
        await memory.aadd("Hello.", thread_id="0", user_id="busy")
        for n in range(1, 13):
            await memory.aadd("Before signing in.", thread_id=f"{n}")
        with closing(connect(postgres_url)) as other_worker, other_worker.write() as session:
            threads.locked(session, threads.find(session, "0"))
            # More than there are threads or connections, in old, claimed and new threads.
            queued = [
                asyncio.create_task(memory.aprepare(f"Q{n}", thread_id=f"{n % 20}", user_id="busy"))
                for n in range(40)
            ]
            await asyncio.sleep(0)
            answered = await memory.aprepare("Hi.", thread_id="t", user_id="bob")
            assert answered.messages[-1].text.endswith("Hi.")
            assert not any(task.done() for task in queued)
        await asyncio.gather(*queued)
        assert sum(thread.messages for thread in await memory.athreads("busy")) == 53


@pytest.fixture
def between_batches(monkeypatch):
    """Make batches of three, and give a list for what is to happen between them."""
    events = []
    monkeypatch.setattr(storing, "_BATCH", 3)
    monkeypatch.setattr(storing, "pause", lambda _: plain(events.pop(0) if events else list))
    return events


def test_a_long_list_lets_others_write_but_not_between_a_call_and_its_result(
    memory, between_batches
):
    call = AIMessage("call", tool_calls=[{"id": "c", "name": "get", "args": {}}])
    between_batches.append(lambda: memory.add("meanwhile", thread_id="t"))
    memory.add(["a", "b", call, ToolMessage("result", tool_call_id="c"), *"cdef"], thread_id="t")
    assert contents(memory.history("t")) == ["a", "b", "call", "result", "meanwhile", *"cdef"]


def test_an_erasure_between_batches_takes_the_rest_of_the_list_too(memory, between_batches):
    between_batches.append(lambda: memory.forget(user_id="ming"))
    memory.add(list("abcdefgh"), thread_id="t", user_id="ming")
    assert (memory.history("t"), memory.users()) == ([], [])


def test_a_long_list_with_one_bad_message_stores_none(memory, between_batches):
    circular = {}
    circular["self"] = circular
    with pytest.raises(InvalidInputError, match="circular"):
        memory.add([*"abcdefg", HumanMessage("h", additional_kwargs=circular)], thread_id="t")
    assert memory.history("t") == []
