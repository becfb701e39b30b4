"""Prompt caches that write only at marks are read, through each provider's real client."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_aws.middleware import BedrockPromptCachingMiddleware
from langchain_core.messages import AIMessage, HumanMessage
from pydantic import BaseModel

from tests.support.providers import (
    BedrockServer,
    ClaudeServer,
    CompletionsServer,
    GeminiServer,
    RefusedError,
    ResponsesServer,
    calling,
)
from tests.support.providers.agents import CONFIG, SYSTEM, by_middleware, by_wrap, page, reading
from tests.support.providers.caches import PromptCache, marks_in
from tests.support.providers.openai import CACHING_GPT

THINGS = ("locker", "bicycle", "passport", "piano")
GPT = {"model": CACHING_GPT}
MARKING = [
    (CompletionsServer, GPT),
    (ResponsesServer, GPT),
    (ClaudeServer, {}),
    (BedrockServer, {}),
]


@pytest.fixture
def memory(open_memory):
    memory = open_memory(max_tokens=16_000)
    for thing in THINGS:
        memory.add(f"My {thing} came from Oslo.", thread_id=thing, user_id="ming")
    return memory


def priced(server):
    cache = PromptCache(isinstance(server, CompletionsServer | ResponsesServer), least=0)
    return [cache.see(request.body) for request in server.requests]


def assert_read_back(server, calls_a_turn):
    """Each call reads all that the one before wrote, or else its turn's words without recall."""
    bills = priced(server)
    assert server.refused == []
    assert len(bills) == calls_a_turn * len(THINGS)
    for at in range(1, len(bills)):
        earlier = bills[at - 1 if at % calls_a_turn else at - calls_a_turn]
        assert bills[at]["read"] == earlier["read"] + earlier["written"] > 0
    for request, bill in list(zip(server.requests, bills, strict=True))[::calls_a_turn]:
        assert "came from Oslo" in request.texts[-1]
        assert bill["plain"] > 20


@pytest.mark.parametrize("way", [by_middleware, by_wrap])
@pytest.mark.parametrize(("kind", "options"), MARKING)
def test_recall_costs_no_later_call_its_cache(opening, memory, kind, options, way):
    server = opening(kind())
    server.reply = reading(24, lines=1, at_once=12)
    ask = way(memory, server.chat(**options))
    for thing in THINGS:
        ask(f"Where did my {thing} come from?")
    assert_read_back(server, 3)
    assert marks_in([message.content for message in memory.history("t")]) == []


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize(
    ("kind", "caching"),
    [
        (ClaudeServer, AnthropicPromptCachingMiddleware),
        (BedrockServer, BedrockPromptCachingMiddleware),
    ],
)
def test_beside_langchains_caching_middleware(opening, memory, kind, caching, is_first):
    server = opening(kind())
    server.reply = reading(1, lines=1)
    middleware = [caching(ttl="1h"), memory.middleware()][:: 1 if is_first else -1]
    agent = create_agent(server.chat(), [page], system_prompt=SYSTEM, middleware=middleware)
    for thing in THINGS:
        agent.invoke({"messages": f"Where did my {thing} come from?"}, CONFIG)
    assert_read_back(server, 2)
    assert {mark["ttl"] for mark in marks_in(server.requests[-1].body)} == {"1h"}


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (CompletionsServer, {"model": "gpt-5.5"}),
        (GeminiServer, {}),
        (ClaudeServer, {"model": "deepseek-chat"}),
        (BedrockServer, {"model": "anthropic.claude-3-haiku-20240307-v1:0"}),
    ],
)
def test_a_model_that_takes_no_marks_gets_none_and_reads_the_question_last(
    opening, memory, kind, options
):
    server = opening(kind())
    by_wrap(memory, server.chat(**options))("Where did my piano come from?")
    (request,) = server.requests
    assert marks_in(request.body) == []
    assert request.text.endswith("</recalled>\n\nWhere did my piano come from?")


def down(request):
    raise RefusedError("Overloaded.", 503)


@pytest.mark.parametrize("way", ["before", "after", "with_fallbacks"])
def test_a_fallback_is_not_sent_another_providers_marks(opening, memory, way):
    first, second = opening(CompletionsServer()), opening(ClaudeServer())
    first.reply, chat = down, first.chat(**GPT)
    if way == "with_fallbacks":
        memory.wrap(chat.with_fallbacks([second.chat()])).invoke("Hi", CONFIG)
    else:
        both = [ModelFallbackMiddleware(second.chat()), memory.middleware()]
        agent = create_agent(chat, middleware=both[:: 1 if way == "before" else -1])
        agent.invoke({"messages": "Hi"}, CONFIG)
    # One mark is on the diary, and one on the request.
    assert marks_in(second.requests[0].body) == [{"type": "ephemeral"}] * 2


def test_a_server_that_refuses_marks_is_asked_again_without_them(opening, memory):
    server = opening(CompletionsServer())

    def reply(request):
        if marks_in(request.body):
            raise RefusedError("Unknown parameter: 'prompt_cache_breakpoint'.")
        return "Noted."

    server.reply = reply
    ask = by_middleware(memory, server.chat(**GPT))
    assert [ask("Hi").text, ask("Again").text] == ["Noted.", "Noted."]
    assert len(server.refused) == 1


@pytest.mark.parametrize("way", ["prepare", "wrap"])
def test_a_caller_who_marks_every_message_never_passes_four(opening, memory, way):
    server = opening(ClaudeServer())
    chat = server.chat(model_kwargs={"cache_control": {"type": "ephemeral"}})
    for n in range(6):
        text = {"type": "text", "text": f"Question {n}", "cache_control": {"type": "ephemeral"}}
        if way == "wrap":
            memory.wrap(chat).invoke([HumanMessage([text])], CONFIG)
        else:
            reply = chat.invoke(memory.prepare(HumanMessage([text]), thread_id="t").messages)
            memory.add(reply, thread_id="t")
    assert server.refused == []
    assert marks_in(server.requests[-1].body["messages"][-1]) == [{"type": "ephemeral"}]


def test_a_result_that_is_cut_is_not_written(opening, open_memory):
    server = opening(CompletionsServer())
    server.reply = lambda request: (
        "Done." if request.results else calling("page", number=1, lines=900)
    )
    by_middleware(open_memory(), server.chat(**GPT))("Read it.")
    assert priced(server)[-1]["plain"] > len(server.requests[-1].results[0]) // 4


def test_a_call_id_from_another_provider_still_matches_its_marked_result(opening, memory):
    server, call = opening(ClaudeServer()), {"name": "page", "args": {}, "id": "functions.page:0"}
    result = {"role": "tool", "content": "Beans.", "tool_call_id": call["id"]}
    memory.wrap(server.chat()).invoke(["Read.", AIMessage("", tool_calls=[call]), result], CONFIG)
    assert len(marks_in(server.requests[0].body["messages"][-1])) == 1


def test_structured_output_streams_with_its_raw_reply(opening, memory):
    class Answer(BaseModel):
        city: str

    server = opening(CompletionsServer())
    server.reply = lambda request: '{"city": "Oslo"}'
    model = memory.wrap(server.chat(**GPT)).with_structured_output(
        Answer, include_raw=True, method="function_calling"
    )
    assert {"parsed": Answer(city="Oslo")} in list(model.stream("Where?", CONFIG))
