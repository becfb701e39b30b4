"""A real agent with the memory, and the real OpenAI clients, against a server on loopback."""

import asyncio
from contextlib import ExitStack

import openai
import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from langmem_rolling import RollingMemory
from langmem_rolling.window.estimate import estimate
from tests.support.openai_server import (
    EMBEDDER,
    HANG,
    RATE_LIMIT,
    SERVER_ERROR,
    OpenAIServer,
    calls,
    overflow,
    prompt_tokens,
    text_of,
)

pytestmark = pytest.mark.slow

LIMIT = 900
CONFIG = {"configurable": {"thread_id": "t", "user_id": "ming"}}
SUMMARY = "WRITTEN-BY-THE-SUMMARISER"
FORMS = ["openai", "llama.cpp", "transformers"]
DETAIL, QUESTION = "The code for my locker is 7391.", "What is the code for my locker?"


def long_turn(number):
    return f"This is part {number}. " + "We go on talking about the garden and the rain. " * 12


def wants_facts(body):
    return "response_format" in body or "JSON" in text_of(body["messages"][0])


def whole(body):
    return "\n".join(map(text_of, body["messages"]))


class Chat:
    """One user's thread with an agent, by its sync or its async methods."""

    def __init__(self, server, memory, is_async, model=None, **options):
        self.server, self.memory, self.is_async = server, memory, is_async
        self.agent = create_agent(
            model or server.chat("agent"),
            middleware=[memory.middleware()],
            checkpointer=InMemorySaver(),
            **options,
        )

    async def say(self, text):
        given = text and {"messages": text}
        if self.is_async:
            return await self.agent.ainvoke(given, CONFIG)
        return await asyncio.to_thread(self.agent.invoke, given, CONFIG)

    async def talk(self, turns):
        for number in range(turns):
            await self.say(long_turn(number))

    async def stream(self, text, **options):
        given = {"messages": text}
        if self.is_async:
            return [part async for part in self.agent.astream(given, CONFIG, **options)]
        return await asyncio.to_thread(list, self.agent.stream(given, CONFIG, **options))

    @property
    def window(self):
        return whole(self.server.sent_to("agent")[-1])

    @property
    def history(self):
        return [message.text for message in self.memory.history("t")]


@pytest.fixture
def server():
    with OpenAIServer() as server:
        server.always["agent"] = "Go on, please."
        server.always["writer"] = lambda body: '{"facts": []}' if wants_facts(body) else SUMMARY
        yield server


@pytest.fixture(params=["sync", "async"])
def start(request, server):
    with ExitStack() as stack:

        def start(writer=None, agent=(), **options):
            options = {"max_tokens": LIMIT, "recall_tokens": 120, "tokenizer": estimate} | options
            memory = RollingMemory(writer or server.chat("writer"), database=":memory:", **options)
            stack.enter_context(memory)
            return Chat(server, memory, request.param == "async", **dict(agent))

        yield start


async def test_a_long_conversation_fits_and_an_early_detail_comes_back(server, start):
    server.limits["agent"] = LIMIT
    chat = start(embeddings=server.embeddings())
    await chat.say(DETAIL)
    await chat.talk(15)
    assert SUMMARY in chat.window
    assert "7391" not in chat.window
    await chat.say(QUESTION)
    assert DETAIL in text_of(server.sent_to("agent")[-1]["messages"][-1])
    assert chat.history[::2] == [DETAIL, *map(long_turn, range(15)), QUESTION]
    assert server.sent_to(EMBEDDER)
    assert server.refused == []


@pytest.mark.parametrize("subgraphs", [False, True])
async def test_the_users_token_stream_holds_only_the_reply(server, start, subgraphs):
    chat = start(server.chat("writer", streaming=subgraphs))
    for number in range(6):
        parts = await chat.stream(long_turn(number), stream_mode="messages", subgraphs=subgraphs)
        texts = [(part[1] if subgraphs else part)[0].text for part in parts]
        assert list(filter(None, texts)) == ["Go", " on,", " please."]
    assert SUMMARY in chat.window
    assert chat.history[1::2] == ["Go on, please."] * 6


@pytest.mark.parametrize("start", ["async"], indirect=True)
@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(
    "wrap", [lambda m: m, lambda m: m.with_fallbacks([m])], ids=["bare", "wrapped"]
)
async def test_streamed_events_hold_only_the_replys_tokens(server, start, streaming, wrap):
    chat = start(wrap(server.chat("writer", streaming=streaming)))
    for number in range(6):
        given = {"messages": long_turn(number)}
        events = [event async for event in chat.agent.astream_events(given, CONFIG)]
        chunks = [e["data"]["chunk"].text for e in events if e["event"] == "on_chat_model_stream"]
        assert "".join(chunks) == "Go on, please."
    assert SUMMARY in chat.window
    assert any(map(wants_facts, server.sent_to("writer")))


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_tool_loop_stays_valid_and_keeps_its_request(server, start, streamed):
    @tool
    def read_page(number: int) -> str:
        """Read one page of the report."""
        return long_turn(number) * (40 if number == 5 else 1)

    server.limits["agent"] = LIMIT
    steps = [calls(("read_page", {"number": n}), ("read_page", {"number": -n})) for n in range(8)]
    server.script(*steps, model="agent")
    chat, request = start(agent={"tools": [read_page]}), "Read the report, and list its faults."
    await (chat.stream(request, stream_mode="messages") if streamed else chat.say(request))
    assert [request in whole(body) for body in server.sent_to("agent")] == [True] * 9
    assert SUMMARY in chat.window
    assert len(chat.history) == 26
    assert long_turn(5) * 40 in chat.history
    assert server.refused == []


async def test_a_structured_response_is_still_given(server, start):
    class Verdict(BaseModel):
        faults: list[str]

    del server.always["agent"]
    chat = start(agent={"response_format": Verdict})
    await chat.talk(6)
    assert (await chat.say("And now?"))["structured_response"] == Verdict(faults=[])
    assert SUMMARY in chat.window
    assert server.refused == []


@pytest.mark.parametrize(
    "fault", [RATE_LIMIT, SERVER_ERROR, HANG, overflow()], ids=["429", "500", "hang", "overflow"]
)
async def test_a_failing_summariser_fails_no_turn_and_is_caught_up(server, start, fault, caplog):
    healthy, server.always["writer"] = server.always["writer"], fault
    chat = start(timeout=1.5 if fault is HANG else 60)
    await chat.say(DETAIL)
    await chat.talk(5)
    assert "<summary extractive" in chat.window
    assert f"User: {DETAIL}" in chat.window
    assert "The summariser failed" in caplog.text

    server.always["writer"] = healthy
    server.requests.clear()
    await chat.talk(5)
    assert "<summary extractive" not in chat.window
    assert any(DETAIL in whole(body) for body in server.sent_to("writer") if not wants_facts(body))


@pytest.mark.parametrize("form", FORMS)
async def test_a_summariser_with_a_small_context_still_reads_everything(server, start, form):
    server.limits, server.overflow_form = {"writer": 600}, form
    chat = start(max_tokens=2_000, extract_facts=False)
    await chat.talk(12)
    read = "\n".join(whole(body) for body in server.sent_to("writer") if prompt_tokens(body) <= 600)
    assert server.refused
    assert [read.count(f"This is part {number}.") for number in range(7)] == [1] * 7
    assert SUMMARY in chat.window
    assert "<summary extractive" not in chat.window


@pytest.mark.parametrize("form", FORMS)
async def test_a_window_that_the_provider_refuses_is_shrunk_and_sent_again(server, start, form):
    server.limits, server.overflow_form = {"agent": 800}, form
    chat = start(max_tokens=2_000)
    await chat.talk(12)
    assert 1 <= len(server.refused) <= 3
    assert chat.history == [text for n in range(12) for text in (long_turn(n), "Go on, please.")]


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (RATE_LIMIT, openai.RateLimitError),
        (SERVER_ERROR, openai.InternalServerError),
        (HANG, openai.APITimeoutError),
    ],
    ids=["429", "500", "hang"],
)
async def test_the_agents_own_failure_is_raised_and_loses_nothing(server, start, fault, error):
    chat = start(agent={"model": server.chat("agent", timeout=1 if fault is HANG else 60)})
    server.script(fault, model="agent")
    with pytest.raises(error):
        await chat.say(DETAIL)
    assert chat.history == [DETAIL]
    await chat.say(None)
    assert chat.history == [DETAIL, "Go on, please."]
    assert len(server.sent_to("agent")) == 2


async def test_a_provider_that_refuses_every_window_is_not_asked_for_ever(server, start):
    chat = start()
    await chat.talk(3)
    server.always["agent"] = overflow()
    with pytest.raises(openai.BadRequestError, match="maximum context length"):
        await chat.say(QUESTION)
    assert len(server.sent_to("agent")) <= 3 + 6
    assert chat.history[-1] == QUESTION


@pytest.mark.parametrize("fault", [RATE_LIMIT, SERVER_ERROR, HANG], ids=["429", "500", "hang"])
async def test_failing_embeddings_leave_keyword_recall(server, start, fault, caplog):
    server.always[EMBEDDER] = fault
    chat = start(embeddings=server.embeddings(timeout=0.1 if fault is HANG else 60))
    await chat.say(DETAIL)
    await chat.talk(6)
    await chat.say(QUESTION)
    assert DETAIL in text_of(server.sent_to("agent")[-1]["messages"][-1])
    assert server.sent_to(EMBEDDER)
    assert "embed" in caplog.text.lower()
