"""A slow summariser holds up no turn that can do without it. Gates stand in for the clock."""

import asyncio
import threading
from contextlib import closing

import pytest
from langchain.agents import create_agent

from langmem_rolling import RollingMemory
from langmem_rolling.storage.connect import connect
from tests.support.chats import chat, config, contents, turn
from tests.support.models import ScriptedModel, count, fault_in, text_of

OPTIONS = {"max_tokens": 1_000, "tokenizer": count, "extract_facts": False, "recall_tokens": 0}
# Enough to make a compaction due, and too few to overflow the window.
DUE = 11
PATIENCE = 60


class Gate:
    """A summariser's reply, which waits to be let through."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def __call__(self, messages):
        self.reached.set()
        assert self.opened.wait(PATIENCE)
        return "They spoke of q0x." if "q0x" in text_of(messages) else "They spoke."


def stored_summaries(database):
    with closing(connect(database)) as opened, opened.read() as session:
        return [text for (text,) in session.execute("SELECT text FROM memory_summaries")]


@pytest.fixture
def compacting(database):
    """A memory whose first compaction is waiting at a gate, in the background."""
    gate = Gate()
    model = ScriptedModel(reply=gate)
    with RollingMemory(model, database=database, background=True, **OPTIONS) as memory:
        memory.prepare(chat(DUE)[:-1], thread_id="t", user_id="ming")
        assert gate.reached.wait(PATIENCE)
        yield memory, gate, model
        gate.opened.set()


def test_turns_go_on_while_the_summary_is_written(compacting, database):
    memory, gate, model = compacting
    messages = chat(DUE + 1)[:-1]
    assert contents(memory.prepare(messages, thread_id="t").messages) == contents(messages)
    gate.opened.set()
    memory.close()
    assert (stored_summaries(database), len(model.calls)) == (["They spoke of q0x."], 1)


def test_a_turn_that_would_overflow_waits_for_the_summary_under_way(compacting):
    memory, gate, model = compacting
    threading.Timer(0.2, gate.opened.set).start()
    context = memory.prepare(chat(DUE + 4)[:-1], thread_id="t")
    assert "They spoke of q0x." in context.summary
    assert context.tokens <= 1_000
    assert sum("q0x lorem" in text_of(call) for call in model.calls) == 1


@pytest.mark.parametrize("erased", [{"user_id": "ming"}, {"thread_id": "t", "message_id": "u0"}])
def test_a_summary_of_what_another_worker_erased_meanwhile_is_dropped(compacting, database, erased):
    memory, gate, _ = compacting
    with RollingMemory(database=database) as other:
        other.forget(**erased)
    gate.opened.set()
    memory.close()
    assert "q0x" not in str(stored_summaries(database))


def test_closing_abandons_a_summary_that_hangs(compacting, database, monkeypatch, caplog):
    monkeypatch.setattr("langmem_rolling._internal.background._GRACE_SECONDS", 0)
    memory, _, _ = compacting
    memory.close()
    assert (stored_summaries(database), caplog.records) == ([], [])
    with RollingMemory(ScriptedModel(), database=database, **OPTIONS) as reopened:
        assert "Noted." in reopened.prepare(chat(DUE + 4)[:-1], thread_id="t").summary


class AsyncOnly(ScriptedModel):
    """Awaits `gate()` before each answer."""

    gate: object

    def _generate(self, *_, **__):
        raise AssertionError("An async turn made a blocking call.")

    async def _agenerate(self, messages, *_, **__):
        await self.gate()
        return await super()._agenerate(messages)


async def test_fifty_conversations_compact_at_once_and_leave_the_event_loop_free(database):
    def watched(begin):
        return lambda **options: users.append(threading.get_ident()) or begin(**options)

    # Nobody passes the barrier until all fifty summaries are awaited together.
    model, users = AsyncOnly(gate=asyncio.Barrier(50).wait), []
    async with RollingMemory(model, database=database, timeout=PATIENCE, **OPTIONS) as memory:
        opened = memory._core.database
        agent = create_agent(ScriptedModel(), middleware=[memory.middleware()])
        opened.read, opened.write = watched(opened.read), watched(opened.write)
        said = {"messages": chat(DUE + 2)[:-1]}
        await asyncio.gather(*(agent.ainvoke(said, config(str(n), str(n))) for n in range(50)))
    assert set(stored_summaries(database)) == {"Noted."}
    assert len(stored_summaries(database)) == len(model.calls) >= 50
    assert users and threading.get_ident() not in users


async def test_a_turn_cancelled_in_its_compaction_leaves_its_messages_and_no_summary(database):
    async def cancel():
        task.cancel()
        await asyncio.sleep(PATIENCE)

    messages = chat(DUE + 2)[:-1]
    async with RollingMemory(AsyncOnly(gate=cancel), database=database, **OPTIONS) as memory:
        task = asyncio.create_task(memory.aprepare(messages, thread_id="t"))
        with pytest.raises(asyncio.CancelledError):
            await task
        assert contents(await memory.ahistory("t")) == contents(messages)
        assert stored_summaries(database) == []
        # The cancelled turn's lease must not keep the next one waiting.
        async with RollingMemory(ScriptedModel(), database=database, **OPTIONS) as other:
            context = await asyncio.wait_for(other.aprepare(thread_id="t"), PATIENCE / 2)
    assert "Noted." in context.summary


async def test_turns_cancelled_at_any_moment_leave_the_memory_consistent(database):
    model, answered = ScriptedModel(limit=1_000, delay=0.002), []
    async with RollingMemory(ScriptedModel(delay=0.002), database=database, **OPTIONS) as memory:
        saver = memory.checkpointer()
        agent = create_agent(model, middleware=[memory.middleware()], checkpointer=saver)
        for number in range(25):
            doomed, question = turn(2 * number)[0], turn(2 * number + 1)[0]
            task = asyncio.create_task(agent.ainvoke({"messages": [doomed]}, config()))
            await asyncio.sleep(number * 0.0015)
            task.cancel()
            await asyncio.wait([task])
            assert task.cancelled() or not task.exception()
            state = await agent.ainvoke({"messages": [question]}, config())
            answered += [question.id, state["messages"][-1].id]
        ids = [message.id for message in await memory.ahistory("t")]
        window = await memory.aprepare(thread_id="t")
    assert [key for key in ids if key in answered] == answered
    assert len(ids) == len(set(ids))
    assert (fault_in(window.messages), bool(window.summary)) == (None, True)
