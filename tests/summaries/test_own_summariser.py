"""`summarizer=`: what it is given, and that it can't fail a turn."""

import asyncio
import threading

import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.runnables import RunnableLambda

from langmem_rolling import InvalidInputError, RollingMemory
from tests.support.chats import chat, config, play
from tests.support.memories import fact_reader, summariser, summary_calls
from tests.support.models import ScriptedModel, count

MESSAGES = [SystemMessage("Be brief."), *chat(9), HumanMessage("And now?", id="last")]


def opened(model=None, **options):
    return RollingMemory(model, database=":memory:", max_tokens=600, tokenizer=count, **options)


@pytest.fixture(params=["sync", "async"])
def prepare(request):
    def call(memory, messages=MESSAGES):
        where = {"thread_id": "t", "user_id": "ming"}
        if request.param == "sync":
            return memory.prepare(messages, **where)
        return asyncio.run(memory.aprepare(messages, **where))

    return call


@pytest.mark.parametrize("form", ["function", "async function", "runnable"])
def test_it_is_given_the_messages_that_leave_the_window(prepare, form):
    given = []

    def write(messages):
        given.extend(messages)
        return "Summary: all about lorem."

    async def awrite(messages):
        return write(messages)

    forms = {"function": write, "async function": awrite, "runnable": RunnableLambda(write)}
    with opened(summarizer=forms[form]) as memory:
        context = prepare(memory)
    assert "Summary: all about lorem." in context.summary
    assert sorted(given, key=MESSAGES.index) == MESSAGES[1:-3]


def test_a_merge_gives_it_the_summaries_as_messages():
    calls = []

    def write(messages):
        calls.append(messages)
        return f"Part {len(calls)}. " + "word " * 30

    with opened(summarizer=write) as memory:
        play(memory, chat(40))
    merge = next(call for call in calls if call[0].text.startswith("Part"))
    assert [(m.type, m.text[:7]) for m in merge[:2]] == [("human", "Part 1."), ("human", "Part 2.")]


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: model.with_retry()])
def test_a_chat_model_is_prompted_in_the_place_of_the_model(prepare, wrap):
    main, cheap = summariser(), summariser()
    with opened(main, summarizer=wrap(cheap), summary_prompt="Be terse.") as memory:
        assert "SUMMARY q0x" in prepare(memory).summary
    assert {call[0].text for call in cheap.calls} == {"Be terse."}
    assert summary_calls(main) == []


@pytest.mark.parametrize(
    "fault", ["raises", "hangs", None, 42, " ", "word " * 5_000], ids=lambda f: str(f)[:6]
)
def test_an_extractive_summary_stands_in_and_facts_still_come(prepare, fault, caplog):
    released = threading.Event()

    def write(messages):
        if fault == "raises":
            raise RuntimeError
        return released.wait(30) and "Too late." if fault == "hangs" else fault

    model = fact_reader({"I live in Oslo": ("home", "Lives in Oslo.")})
    with opened(model, summarizer=write, timeout=0.5) as memory:
        context = prepare(memory, [HumanMessage("I live in Oslo."), *MESSAGES[2:]])
        released.set()
        assert "User: I live in Oslo." in context.summary
        assert "Lives in Oslo." in context.messages[0].text
    assert "An extractive summary stands in" in caplog.text


async def test_its_tokens_stay_out_of_the_callers_stream():
    inner = ScriptedModel(reply=lambda messages: "PRIVATE")
    with opened(summarizer=lambda messages: inner.invoke("Sum up.").text) as memory:
        agent = create_agent(ScriptedModel(), middleware=[memory.middleware()])
        given = {"messages": MESSAGES[1:]}
        chunks = list(agent.stream(given, config("a"), stream_mode="messages"))
        chunks += [c async for c in agent.astream(given, config("b"), stream_mode="messages")]
    assert len(inner.calls) >= 2
    assert [chunk.text for chunk, _ in chunks if chunk.text and "AI" in type(chunk).__name__] == [
        "Noted."
    ] * 2


@pytest.mark.parametrize("bad", [42, {"a": len}, [len], "", "postgresql://host/db"])
def test_a_bad_option_is_refused(bad):
    with pytest.raises(InvalidInputError, match="summarizer"):
        opened(summarizer=bad)
