"""Between turns: what is archived, and what the graph is handed."""

import logging
import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    RemoveMessage,
    SystemMessage,
    convert_to_messages,
)
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from langmem_rolling import pin
from langmem_rolling.errors import InvalidInputError, OwnershipError
from tests.support.chats import chat, config, contents
from tests.support.graphs import asked_in, chatbot, question, talk
from tests.support.memories import stretch_in
from tests.support.models import ScriptedModel, calling, text_of, tokens_of


def test_a_plain_graph_stays_within_the_limit_and_loses_nothing(memory, model):
    app = chatbot(model, memory.checkpointer())
    state = talk(app, 20)
    assert asked_in(memory.history("t")) == list(range(20))
    assert [message.type for message in memory.history("t")] == ["human", "ai"] * 20
    assert "Summary number" in state["messages"][0].content
    recent = asked_in(state["messages"])
    assert recent == list(range(recent[0], 20)) and 10 < recent[0] < 19


async def test_one_checkpointer_serves_invoke_and_ainvoke(memory, model):
    app = chatbot(model, memory.checkpointer())
    for n in range(0, 12, 2):
        talk(app, 1, n)
        await app.ainvoke({"messages": question(n + 1)}, config())
    assert asked_in(memory.history("t")) == list(range(12))
    assert (await app.aget_state(config())).values == app.get_state(config()).values


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_the_last_turn_is_archived_when_invoke_returns(open_memory, model, durability):
    memory = open_memory()
    app = chatbot(model, memory.checkpointer())
    for n in range(12):
        talk(app, 1, n, durability=durability)
        assert contents(memory.history("t"))[2 * n :] == [question(n), "Noted."]


def test_reading_calls_no_model_and_changes_nothing(open_memory, model, writer):
    saver, memory = InMemorySaver(), open_memory()
    talk(chatbot(ScriptedModel(), saver), 12)
    app = chatbot(model, memory.checkpointer(saver))
    assert len(app.get_state(config()).values["messages"]) == 24
    assert len(list(app.get_state_history(config()))) == 36
    assert (writer.calls, memory.history("t")) == ([], [])


def test_get_state_gives_what_the_next_turn_starts_from(open_memory, model):
    app = chatbot(model, open_memory().checkpointer())
    talk(app, 1)
    for n in range(1, 12):
        shown = app.get_state(config()).values
        assert next(app.get_state_history(config())).values == shown
        talk(app, 1, n)
        assert model.calls[-1][:-1] == shown["messages"]


def test_trim_false_keeps_the_whole_list(memory, writer):
    app = create_agent(
        ScriptedModel(limit=400),
        middleware=[memory.middleware()],
        checkpointer=memory.checkpointer(trim=False),
    )
    state = talk(app, 20)
    assert state["messages"] == app.get_state(config()).values["messages"] == memory.history("t")
    assert asked_in(state["messages"]) == list(range(20)) and writer.calls


def test_the_prompt_and_the_pins_stay(open_memory, model):
    app = chatbot(model, open_memory().checkpointer())
    app.invoke({"messages": [SystemMessage("Be brief."), pin("I am vegan.")]}, config())
    prompt, notes, pinned, *recent = talk(app, 15)["messages"]
    assert contents([prompt, pinned]) == ["Be brief.", "I am vegan."]
    assert notes.type == "system" and "Summary number" in notes.content
    assert 0 not in asked_in(recent)


def test_a_huge_reply_is_cut_in_the_state_and_whole_in_the_archive(open_memory, model):
    memory, essay = open_memory(), "word " * 5_000
    model.reply = lambda messages: essay if len(messages) == 1 else "Noted."
    talk(chatbot(model, memory.checkpointer()), 4)
    assert "archive:" in text_of(model.calls[1])
    assert contents(memory.history("t"))[1::2] == [essay, "Noted.", "Noted.", "Noted."]


def test_with_the_middleware_no_stretch_is_summarised_twice(memory, model, writer):
    app = create_agent(model, middleware=[memory.middleware()], checkpointer=memory.checkpointer())
    state = talk(app, 20)
    read = "\n".join(map(stretch_in, writer.calls))
    assert [read.count(f"q{n}x") for n in range(10)] == [1] * 10
    assert contents(memory.history("t")) == [t for n in range(20) for t in (question(n), "Noted.")]
    assert max(text_of(call).count("<memory>") for call in model.calls) == 1
    assert tokens_of(state["messages"]) < 500


def test_with_the_middleware_the_graph_runs_once_a_turn(open_memory, model, monkeypatch):
    memory, runs = open_memory(), []
    app = create_agent(model, middleware=[memory.middleware()], checkpointer=memory.checkpointer())
    talk(app, 1)
    window = memory._graph.window
    monkeypatch.setattr(memory._graph, "window", lambda *args: runs.append(1) or window(*args))
    talk(app, 15, 1)
    assert len(runs) == 15


def test_only_redacted_text_is_archived(open_memory, model):
    memory = open_memory()
    app = create_agent(
        model, middleware=[PIIMiddleware("email")], checkpointer=memory.checkpointer()
    )
    app.invoke({"messages": "Write to ming@example.com"}, config())
    assert contents(memory.history("t")) == ["Write to [REDACTED_EMAIL]", "Noted."]
    assert memory.search("ming@example.com", user_id="ming") == []


def test_a_removed_message_stays_out_of_the_state_and_in_the_archive(open_memory, model):
    memory = open_memory()
    app = chatbot(model, memory.checkpointer())
    talk(app, 3)
    app.update_state(config(), {"messages": [RemoveMessage("u1")]})
    assert asked_in(talk(app, 1, 3)["messages"]) == [0, 2, 3]
    app.update_state(config(), {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES)]})
    assert app.get_state(config()).values["messages"] == []
    assert asked_in(talk(app, 1, 4)["messages"]) == [4]
    assert asked_in(memory.history("t")) == [0, 1, 2, 3, 4]


def test_update_state_revises_the_archive_without_a_model(open_memory, model, writer):
    memory = open_memory()
    app = chatbot(model, memory.checkpointer())
    talk(app, 12)
    calls = len(writer.calls)
    app.update_state(config(), {"messages": [HumanMessage("I meant this.", id="u11")]})
    assert contents(memory.history("t"))[-2:] == ["I meant this.", "Noted."]
    assert len(writer.calls) == calls
    assert "I meant this." in contents(talk(app, 1, 12)["messages"])


def test_facts_join_the_summary_from_the_first_turn_on(memory, model):
    app = chatbot(model, memory.checkpointer())
    memory.remember("Ming is allergic to peanuts.", user_id="ming")
    talk(app, 1)
    assert "peanuts" in model.calls[-1][0].content
    memory.remember("Ming lives in Chengdu.", user_id="ming")
    talk(app, 1, 1)
    assert "Chengdu" in model.calls[-1][0].content
    talk(app, 1, where=config("other", "li"))
    assert contents(model.calls[-1]) == [question(0)]
    assert contents(memory.history("t")) == [question(0), "Noted.", question(1), "Noted."]


def test_a_thread_that_has_no_checkpoint_goes_on_from_the_archive(open_memory, model):
    memory = open_memory()
    memory.add(chat(15, ids=False), thread_id="t", user_id="ming")
    talk(chatbot(model, memory.checkpointer()), 2, 15)
    assert "Summary number" in model.calls[0][0].content
    assert asked_in(model.calls[0])[-2:] == [14, 15]
    assert asked_in(memory.history("t")) == list(range(17))


def test_another_user_can_neither_run_nor_read_a_thread(open_memory, model):
    app = chatbot(model, open_memory().checkpointer())
    talk(app, 1)
    with pytest.raises(OwnershipError):
        talk(app, 1, where=config(user="li"))
    with pytest.raises(OwnershipError):
        app.get_state(config(user="li"))
    with pytest.raises(OwnershipError):
        list(app.get_state_history(config(user="li")))
    assert len(model.calls) == 1


def test_the_user_may_come_from_the_context(open_memory, model):
    @dataclass
    class Context:
        user_id: str

    memory = open_memory()
    app = create_agent(model, context_schema=Context, checkpointer=memory.checkpointer())
    talk(app, 1, where={"configurable": {"thread_id": 7}}, context=Context("ming"))
    assert {hit.thread_id for hit in memory.search("q0x", user_id="ming")} == {"7"}


def test_nothing_is_trimmed_while_the_archive_fails(open_memory, tmp_path, caplog):
    saver, path, model = InMemorySaver(), str(tmp_path / "memory.db"), ScriptedModel()
    broken = open_memory(path)
    app = chatbot(model, broken.checkpointer(saver))
    broken.close()
    with caplog.at_level(logging.WARNING):
        assert asked_in(talk(app, 12)["messages"]) == list(range(12))
    assert "can't be archived" in caplog.text

    memory = open_memory(path)
    state = talk(chatbot(model, memory.checkpointer(saver)), 1, 12)
    assert asked_in(memory.history("t")) == list(range(13))
    assert 0 not in asked_in(state["messages"])


def test_a_failed_turn_is_archived_with_the_next(open_memory):
    memory, model = open_memory(), ScriptedModel(reply=lambda messages: 1 / 0)
    app = chatbot(model, memory.checkpointer())
    with pytest.raises(ZeroDivisionError):
        talk(app, 1)
    assert memory.history("t") == []
    model.reply = lambda messages: "Noted."
    talk(app, 1, 1)
    assert contents(memory.history("t")) == [question(0), question(1), "Noted."]


def test_tool_steps_are_trimmed_whole(open_memory, model):
    def weather(city: str) -> str:
        """Tell the weather."""
        return f"Sunny in {city}."

    model.limit = 500
    model.reply = lambda messages: (
        "Noted."
        if messages[-1].type == "tool"
        else calling("weather", f"c{len(model.calls)}", city="Xi'an")
    )
    memory = open_memory()
    talk(create_agent(model, [weather], checkpointer=memory.checkpointer()), 12)
    assert [m.type for m in memory.history("t")] == ["human", "ai", "tool", "ai"] * 12


def test_messages_without_ids_are_trimmed_too(open_memory, model):
    class State(TypedDict):
        messages: Annotated[list, operator.add]

    def answer(state):
        return {"messages": [AIMessage(model.invoke(state["messages"]).content)]}

    memory = open_memory()
    builder = StateGraph(State).add_node(answer).add_edge(START, "answer")
    app = builder.compile(checkpointer=memory.checkpointer())
    said = [text for n in range(14) for text in (question(n), "yes")]
    for text in said:
        app.invoke({"messages": [HumanMessage(text)]}, config())
    assert contents(memory.history("t"))[::2] == said


def test_a_state_of_dicts_is_handed_dicts(open_memory, model):
    class State(TypedDict):
        messages: Annotated[list, operator.add]

    def answer(state):
        assert {type(item) for item in state["messages"]} == {dict}
        return {
            "messages": [{"role": "assistant", "content": model.invoke(state["messages"]).text}]
        }

    memory = open_memory()
    builder = StateGraph(State).add_node(answer).add_edge(START, "answer")
    app = builder.compile(checkpointer=memory.checkpointer())
    assert talk(app, 15)["messages"][0]["role"] == "system"
    assert asked_in(memory.history("t")) == list(range(15)) and len(memory.history("t")) == 30
    memory.remember("Ming lives in Chengdu.", user_id="ming")
    assert "Chengdu" in talk(app, 1, where=config("next"))["messages"][0]["content"]


@pytest.mark.parametrize("saver", [lambda: None, InMemorySaver])
@pytest.mark.parametrize(
    "form",
    [
        lambda role, text: {"role": role, "content": text},
        lambda role, text: (role, text),
        lambda role, text: convert_to_messages([(role, text)])[0],
    ],
    ids=["dicts", "pairs", "objects"],
)
def test_a_users_first_thread_gets_facts_in_the_graphs_own_form(open_memory, saver, form):
    class State(TypedDict):
        messages: Annotated[list, operator.add]

    memory = open_memory()
    memory.remember("Ming lives in Chengdu.", user_id="ming")
    builder = StateGraph(State).add_node("answer", lambda _: {"messages": [form("ai", "Hello")]})
    app = builder.add_edge(START, "answer").compile(checkpointer=memory.checkpointer(saver()))
    notes, *said = app.invoke({"messages": [form("user", "Hi")]}, config())["messages"]
    assert isinstance(notes, BaseMessage if isinstance(said[0], BaseMessage) else type(said[0]))
    assert "Chengdu" in str(notes)
    assert said == [form("user", "Hi"), form("ai", "Hello")]
    assert [message.text for message in memory.history("t")] == ["Hi", "Hello"]


@pytest.mark.parametrize(("kind", "item"), [(list, ["started"]), (str, "started"), (int, 1)])
def test_facts_stay_out_of_a_channel_that_holds_no_conversation(open_memory, kind, item):
    class State(TypedDict):
        messages: Annotated[kind, operator.add]

    memory = open_memory()
    memory.remember("Ming lives in Chengdu.", user_id="ming")
    builder = StateGraph(State).add_node("log", lambda _: {"messages": item}).add_edge(START, "log")
    app = builder.compile(checkpointer=memory.checkpointer())
    assert app.invoke({"messages": item}, config()) == {"messages": item + item}


def test_a_list_that_its_reducer_extends_in_place_is_an_ordinary_list(open_memory, model):
    class State(TypedDict):
        messages: Annotated[list, operator.iadd]

    def answer(state):
        return {"messages": [model.invoke(state["messages"] + ["Be brief."])]}

    memory = open_memory()
    memory.remember("Ming lives in Chengdu.", user_id="ming")
    builder = StateGraph(State).add_node(answer).add_edge(START, "answer")
    builder.compile(checkpointer=memory.checkpointer()).invoke(
        {"messages": [HumanMessage("Hi")]}, config()
    )
    notes, *said = contents(model.calls[0])
    assert "Chengdu" in notes and said == ["Hi", "Be brief."]


def test_summaries_reach_callbacks_and_stay_out_of_the_token_stream(open_memory, model, writer):
    class Counting(BaseCallbackHandler):
        calls = 0

        def on_chat_model_start(self, *args, **kwargs):
            self.calls += 1

    app, counting, streamed = chatbot(model, open_memory().checkpointer()), Counting(), set()
    for n in range(12):
        where = config() | {"callbacks": [counting]}
        chunks = app.stream({"messages": question(n)}, where, stream_mode="messages")
        streamed |= {chunk.content for chunk, _ in chunks if chunk.content}
    assert streamed == {"Noted."}
    assert counting.calls == 12 + len(writer.calls) > 12


@pytest.mark.parametrize("options", [{"saver": "memory.db"}, {"saver": True}, {"trim": "no"}])
def test_a_wrong_option_is_named(open_memory, options):
    with pytest.raises(InvalidInputError, match=f"{next(iter(options))} must be"):
        open_memory().checkpointer(**options)


def test_a_turn_that_overlaps_another_takes_nothing_out_of_the_history(open_memory, model):
    memory = open_memory()
    app = chatbot(model, memory.checkpointer())
    talk(app, 1)
    slower = app.stream(
        {"messages": question(1)}, config(), stream_mode="values", durability="exit"
    )
    next(slower)
    talk(app, 1, 2)
    list(slower)
    memory.add([question(3), AIMessage("Imported.")], thread_id="t")
    talk(app, 1, 4)
    assert asked_in(memory.history("t")) == [0, 2, 1, 3, 4]


def test_a_reply_that_is_removed_to_be_made_again_is_replaced(open_memory, model):
    memory = open_memory()
    app = chatbot(model, memory.checkpointer())
    reply = talk(app, 2)["messages"][-1]
    model.reply = lambda messages: "Better."
    app.invoke({"messages": [RemoveMessage(reply.id)]}, config())
    assert contents(memory.history("t")) == [question(0), "Noted.", question(1), "Better."]


def test_a_checkpointer_that_knows_no_limit_archives_and_says_so_once(open_memory, caplog):
    memory = open_memory(max_tokens="model")
    state = talk(chatbot(ScriptedModel(), memory.checkpointer()), 3)
    assert state["messages"] == memory.history("t")
    assert caplog.text.count("knows no limit") == 1
