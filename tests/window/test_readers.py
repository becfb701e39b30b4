"""A window's limit belongs to the model that reads it, however large or small that is."""

import threading

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ModelFallbackMiddleware,
    ModelRetryMiddleware,
    wrap_model_call,
)
from langchain.chat_models import init_chat_model
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import ConfigurableField
from langchain_core.tools import StructuredTool

from langmem_rolling import InvalidInputError, WindowTooSmallError, pin
from tests.support.memories import summariser, summary_calls
from tests.support.models import ScriptedModel, calling, text_of, tokens_of
from tests.support.providers import OllamaServer

CONFIG = {"configurable": {"thread_id": "t", "user_id": "ming"}}


def talk(turns, words=80):
    return [
        message
        for n in range(turns)
        for message in (
            HumanMessage(f"Question q{n}x?", id=f"q{n}"),
            AIMessage(f"Answer a{n}x." + " word" * words, id=f"a{n}"),
        )
    ]


def sized(tokens, **fields):
    return ScriptedModel(profile={"max_input_tokens": tokens}, limit=tokens, **fields)


@pytest.mark.parametrize(("keep_tokens", "replies"), [(None, 8), (3_000, 26), (0, 1)])
def test_a_compaction_leaves_keep_tokens_of_the_newest(open_memory, keep_tokens, replies):
    memory = open_memory(max_tokens=10_000, keep_tokens=keep_tokens)
    window = memory.prepare([*talk(90), "Next?"], thread_id="t").messages
    assert [m for m in window if m.type == "ai"] == talk(90)[1::2][-replies:]


@pytest.mark.parametrize("share", [0.2, 0.5, 0.95])
def test_a_compaction_starts_at_compact_at(open_memory, share):
    memory = open_memory(summariser(), max_tokens=6_000, compact_at=share, recall_tokens=0)
    said = talk(60)
    sizes = [memory.prepare(said[:stop], thread_id="t").tokens for stop in range(1, 120, 2)]
    assert 6_000 * share - 120 < max(sizes) <= 6_000 * share


@pytest.mark.parametrize(
    "option",
    [{"keep_tokens": -1}, {"keep_tokens": 1_000}, {"compact_at": 80}, {"keep_tools": [3]}],
)
def test_a_bad_option_is_named(open_memory, option):
    with pytest.raises(InvalidInputError, match=f"^{next(iter(option))} must be"):
        open_memory(**option)


def test_a_large_window_is_summarised_in_pieces_side_by_side(open_memory):
    together = threading.Barrier(5, timeout=20)
    writer = summariser(lambda _: f"Part {together.wait()}.", profile={"max_input_tokens": 10**6})
    memory = open_memory(writer, max_tokens=200_000, extract_facts=False)
    context = memory.prepare([*talk(330, 400), "Next?"], thread_id="t")
    assert sorted(context.summary.split("\n\n")) == [f"Part {n}." for n in range(5)]


@pytest.mark.parametrize("order", [1, -1], ids=["fallback first", "memory first"])
def test_a_small_fallback_leaves_the_thread_as_it_was(open_memory, order):
    is_down = False

    def answer(_):
        if is_down:
            raise RuntimeError("503")
        return "Fine."

    large, small, writer = sized(50_000, reply=answer), sized(1_500), summariser()
    memory = open_memory(writer, max_tokens="model")
    middleware = [ModelFallbackMiddleware(small), memory.middleware()][::order]
    agent = create_agent(large, middleware=middleware, checkpointer=memory.checkpointer())
    agent.invoke({"messages": [pin("Never book Ryanair."), *talk(40), "Next?"]}, CONFIG)
    is_down = True
    for _ in range(12):
        agent.invoke({"messages": "Still there?"}, CONFIG)
    is_down = False
    agent.invoke({"messages": "And now?"}, CONFIG)
    assert len(small.calls) == 12
    assert all(part in text_of(small.calls[0]) for part in ("Ryanair", "a39x", "<summary"))
    assert large.calls[-1][1:81] == talk(40)
    assert summary_calls(writer) == []


def ask(memory, way, model, said):
    if way == "wrap":
        return memory.wrap(model).invoke(said, CONFIG)
    if way == "stream":
        return list(memory.wrap(model).stream(said, CONFIG))[-1]
    agent = create_agent(model, middleware=[memory.middleware()])
    return agent.invoke({"messages": said}, CONFIG)["messages"][-1]


def down(_):
    raise ConnectionError("503")


@pytest.mark.parametrize("way", ["middleware", "wrap", "stream"])
def test_each_of_a_models_own_fallbacks_gets_a_window_that_it_reads(open_memory, way):
    large, small = sized(50_000, reply=down), sized(1_500)
    memory = open_memory(max_tokens=50_000)
    ask(memory, way, large.with_fallbacks([small]), [*talk(40), "Next?"])
    assert large.calls[0][:80] == talk(40)
    assert "a39x" in text_of(small.calls[0])
    assert len(memory.history("t")) == 82


def test_fallbacks_that_are_given_a_config_get_their_own_windows_too(open_memory):
    model = sized(50_000, reply=down).with_fallbacks([small := sized(1_500)])
    open_memory(max_tokens=50_000).wrap(model.with_config(tags=["a"])).invoke(
        [*talk(40), "Next?"], CONFIG
    )
    assert "a39x" in text_of(small.calls[0])


def test_later_middleware_may_retry_a_model_with_its_fallbacks(memory):
    model = ScriptedModel(reply=down).with_fallbacks([ScriptedModel(reply=lambda _: "Here.")])
    agent = create_agent(model, middleware=[memory.middleware(), ModelRetryMiddleware()])
    assert agent.invoke({"messages": "Hello"}, CONFIG)["messages"][-1].text == "Here."


def test_later_middleware_may_configure_the_model(memory):
    @wrap_model_call
    def route(request, handler):
        model = request.model.with_config(configurable={"model": "ollama:other"})
        return handler(request.override(model=model))

    with OllamaServer() as server:
        model = init_chat_model("ollama:local", base_url=server.url, configurable_fields=["model"])
        create_agent(model, middleware=[memory.middleware(), route]).invoke(
            {"messages": "Hi"}, CONFIG
        )
    assert server.requests[0].body["model"] == "other"


def test_a_fallback_with_no_profile_does_not_stop_a_model_that_has_one(open_memory):
    model = sized(5_000, reply=lambda _: "Here.").with_fallbacks([ScriptedModel()])
    assert ask(open_memory(max_tokens="model"), "middleware", model, "Hello").text == "Here."


def test_when_every_fallback_fails_the_first_error_is_raised(memory):
    model = ScriptedModel(reply=down).with_fallbacks([ScriptedModel(reply=lambda _: 1 / 0)])
    with pytest.raises(ConnectionError):
        memory.wrap(model).invoke("Hello", CONFIG)


def test_a_small_model_that_takes_over_gets_summaries_of_its_own(open_memory):
    writer = summariser()
    memory = open_memory(writer, max_tokens=50_000)
    memory.wrap(sized(50_000)).invoke([*talk(40), "Next?"], CONFIG)
    written = []
    for n in range(11):
        memory.wrap(sized(1_500)).invoke(f"Question {n}", CONFIG)
        written.append(bool(summary_calls(writer)))
    assert written == [False] * 10 + [True]


@pytest.mark.parametrize("max_tokens", ["model", 10_000])
def test_a_small_summariser_does_not_cap_a_large_agent(open_memory, max_tokens):
    writer, model = summariser(profile={"max_input_tokens": 1_000}), sized(10_000)
    memory = open_memory(writer, max_tokens=max_tokens)
    agent = create_agent(
        model, middleware=[memory.middleware()], checkpointer=memory.checkpointer()
    )
    agent.invoke({"messages": [*talk(30), "Next?"]}, CONFIG)
    assert agent.invoke({"messages": "More?"}, CONFIG)["messages"][:60] == talk(30)
    assert model.calls[-1][:60] == talk(30)


def test_a_raised_limit_is_taken_at_its_word(open_memory):
    memory = open_memory(summariser(profile={"max_input_tokens": 1_000}), max_tokens=20_000)
    assert memory.prepare([*talk(30), "Next?"], thread_id="t").messages[:60] == talk(30)


def test_ollama_is_sent_what_its_default_context_holds(open_memory):
    with OllamaServer() as server:
        chat = server.chat(num_ctx=None)
        open_memory(chat, max_tokens=16_000).wrap(chat).invoke([*talk(60), "Next?"], CONFIG)
    assert server.refused == []
    assert server.requests[-1].text.endswith("Next?")


CONFIGURABLE = {
    "fields": lambda server: server.chat(num_ctx=None).configurable_fields(
        temperature=ConfigurableField("temperature")
    ),
    "by name": lambda server: init_chat_model(
        "ollama:local", base_url=server.url, configurable_fields=["temperature"]
    ),
    "with options": lambda server: CONFIGURABLE["by name"](server).bind(stop=["END"]),
}


@pytest.mark.parametrize("way", ["middleware", "wrap"])
@pytest.mark.parametrize("kind", CONFIGURABLE)
def test_a_configurable_model_has_the_limit_of_the_one_it_stands_for(open_memory, kind, way):
    with OllamaServer() as server:
        ask(open_memory(max_tokens=16_000), way, CONFIGURABLE[kind](server), [*talk(60), "Next?"])
    assert server.refused == []
    assert server.requests[-1].text.endswith("Next?")


def test_a_calls_own_options_may_lower_ollamas_context(open_memory):
    with OllamaServer() as server:
        model = open_memory(max_tokens=16_000).wrap(server.chat(num_ctx=16_000))
        model.invoke([*talk(60), "Next?"], CONFIG, options={"num_ctx": 2_048})
    assert server.refused == []
    assert server.requests[-1].text.endswith("Next?")


def deferred_tools():
    return [
        StructuredTool.from_function(
            lambda query: "",
            name=f"tool_{n}",
            description="Works. " * 200,
            extras={"defer_loading": True},
        )
        for n in range(50)
    ]


@pytest.mark.parametrize("place", ["model", "fallback"])
def test_deferred_tools_count_in_full_for_a_model_that_cannot_search(open_memory, place):
    memory = open_memory(max_tokens=16_000)
    with OllamaServer() as server, pytest.raises(WindowTooSmallError):
        small = server.chat(num_ctx=4_096)
        model = small if place == "model" else ScriptedModel(reply=down)
        middleware = [memory.middleware(), *[ModelFallbackMiddleware(small)] * (model is not small)]
        create_agent(model, deferred_tools(), middleware=middleware).invoke(
            {"messages": "Hi"}, CONFIG
        )
    assert server.requests == []


def test_a_deferred_tool_counts_once_the_search_has_found_it(open_memory):
    tools = deferred_tools()
    found = [{"type": "tool_reference", "tool_name": "tool_7"}]
    memory, search = open_memory(), calling("tool_search", "c")
    before = memory.prepare("Hi", thread_id="t", tools=tools).tokens
    step = [search, ToolMessage(found, tool_call_id="c")]
    after = memory.prepare(step, thread_id="t", tools=tools).tokens
    assert before < 200
    assert 350 < after - before < 500


def test_a_resent_history_is_placed_as_a_short_one_is(open_memory):
    memory, said = open_memory(max_tokens=8_000, recall_tokens=0), talk(60, 8)

    def window(stop):
        return memory.prepare(said[:stop], thread_id="t").messages

    assert [window(stop) for stop in (61, 63, 65)] == [said[:61], said[:63], said[:65]]
    said[4].content = "Edited in place."
    assert [window(67), window(69)] == [said[:67], said[:69]]
    memory.forget(thread_id="t", message_id="q1")
    assert window(71) == window(73)[:-2] == said[:2] + said[3:71]
    assert memory.history("t") == said[:2] + said[3:73]


def test_a_resent_history_with_fresh_ids_goes_through_compactions(open_memory):
    memory, model = open_memory(summariser(), max_tokens=2_000), ScriptedModel(limit=2_000)
    agent, said = create_agent(model, middleware=[memory.middleware()]), [("system", "Be kind.")]
    for n in range(70):
        said.append(("user", f"Question q{n}x?" + " word" * 20))
        said.append(("ai", agent.invoke({"messages": said}, CONFIG)["messages"][-1].text))
        assert model.calls[-1][0].text == "Be kind."
        assert model.calls[-1][-1].text.endswith(said[-2][1])
    assert [message.text for message in memory.history("t")][-140:] == [t for _, t in said[1:]]
    assert max(map(tokens_of, model.calls)) > 1_400
