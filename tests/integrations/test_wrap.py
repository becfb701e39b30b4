"""`memory.wrap`: a model that does all that the middleware does."""

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from langmem_rolling import InvalidInputError
from tests.support.chats import chat, config, contents
from tests.support.graphs import chatbot, talk
from tests.support.memories import summariser
from tests.support.models import ScriptedModel, calling, text_of


@tool
def look(page: int) -> str:
    """Look a page up."""
    return f"Page {page}"


def test_a_chain_remembers_with_no_graph(memory):
    model = ScriptedModel()
    prompt = ChatPromptTemplate([("system", "Be kind."), ("user", "{question}")])
    for question in ("One", "Two"):
        assert (prompt | memory.wrap(model)).invoke(
            {"question": question}, config()
        ).text == "Noted."
    assert contents(model.calls[1]) == ["Be kind.", "One", "Noted.", "Two"]
    reply = memory.history("t")[-1]
    assert memory.explain("t", reply.id).limit == 1_000


async def test_every_way_to_call_it_archives_the_reply(memory):
    wrapped = memory.wrap(ScriptedModel(reply=lambda sent: f"Re {sent[-1].text}"), system="Hi.")
    await wrapped.ainvoke("1", config())
    assert contents(wrapped.stream("2", config()))[0] == "Re 2"
    assert contents([chunk async for chunk in wrapped.astream("3", config())])[0] == "Re 3"
    wrapped.batch(["4"], config())
    assert contents(memory.history("t")) == [text for n in "1234" for text in (n, f"Re {n}")]
    assert {message.type for message in memory.history("t")} == {"human", "ai"}


@pytest.mark.parametrize("saver", ["ours", "plain", None])
def test_a_graphs_long_chat_fits_with_its_tools_and_is_all_archived(open_memory, saver):
    big = {"name": "big", "description": "word " * 300, "parameters": {"type": "object"}}
    memory, model = open_memory(summariser()), ScriptedModel(limit=1_000)
    savers = {"ours": memory.checkpointer(), "plain": InMemorySaver(), None: None}
    talk(chatbot(memory.wrap(model).bind_tools([big]), savers[saver]), 30)
    assert len(model.calls) == 30 and "SUMMARY q0x" in model.calls[-1][0].text
    assert contents(memory.history("t"))[1::2] == ["Noted."] * 30


def test_an_agent_can_be_given_it_as_its_model(memory):
    script = iter([calling("look", "c", page=1), "Done."])
    model = ScriptedModel(reply=lambda _: next(script))
    agent = create_agent(memory.wrap(model), [look], system_prompt="Be brief.")
    state = agent.invoke({"messages": "Look."}, config())
    assert contents(model.calls[1]) == ["Be brief.", "Look.", "", "Page 1"]
    assert memory.history("t") == state["messages"]


@pytest.mark.parametrize("saver", ["ours", "plain"])
def test_a_node_that_calls_its_model_again_after_a_pause_keeps_only_the_last_reply(memory, saver):
    drafts = iter(["First draft.", "Second draft."])
    model = ScriptedModel(reply=lambda _: next(drafts))

    def write(state):
        reply = memory.wrap(model).invoke(state["messages"], config())
        interrupt("Send it?")
        return {"messages": reply}

    builder = StateGraph(MessagesState).add_node(write).add_edge(START, "write")
    app = builder.compile(memory.checkpointer() if saver == "ours" else InMemorySaver())
    app.invoke({"messages": "Write."}, config())
    app.invoke(Command(resume="yes"), config())
    assert list(map(contents, model.calls)) == [["Write."]] * 2
    assert contents(memory.history("t")) == ["Write.", "Second draft."]


def test_a_later_node_decides_what_the_reply_is(memory):
    def redact(state):
        return {"messages": AIMessage("PIN ****", id=state["messages"][-1].id)}

    wrapped = memory.wrap(ScriptedModel(reply=lambda _: "PIN 4417"))
    answer = ("answer", lambda state: {"messages": wrapped.invoke(state["messages"])})
    builder = StateGraph(MessagesState).add_sequence([answer, redact]).add_edge(START, "answer")
    builder.compile().invoke({"messages": "My PIN?"}, config())
    assert contents(memory.history("t")) == ["My PIN?", "PIN ****"]
    assert memory.search("4417", user_id="ming") == []


def test_an_aside_reads_and_stores_nothing(memory):
    memory.remember("Is allergic to peanuts.", user_id="ming")
    memory.add("My locker code is 4417", thread_id="old", user_id="ming")
    memory.add(chat(2), thread_id="t", user_id="ming")
    model = ScriptedModel()
    memory.wrap(model, kind="aside").invoke("What is my locker code?", config())
    assert ["peanuts" in (sent := text_of(model.calls[0])), "4417" in sent] == [True, True]
    assert [message.type for message in model.calls[0]] == ["system", "human"]
    assert memory.history("t") == chat(2)


def test_each_task_has_a_chain_of_its_own(memory):
    model = ScriptedModel()
    for task in ("Study lithium.", "Study cobalt."):
        memory.wrap(model, kind="task", system="Be thorough.").invoke(task, config())
    assert contents(model.calls[1]) == ["Be thorough.", "Study cobalt."]
    assert memory.history("t") == []
    assert memory.forget(thread_id="t").messages == 4


@pytest.mark.parametrize("way", ["wrap", "middleware"])
def test_a_thread_that_was_not_compacted_holds_exactly_what_was_said(memory, way):
    memory.remember("Is allergic to peanuts.", user_id="ming")
    model, saver = ScriptedModel(), memory.checkpointer()
    if way == "wrap":
        app = chatbot(memory.wrap(model), saver)
    else:
        app = create_agent(model, middleware=[memory.middleware()], checkpointer=saver)
    state = talk(app, 3)
    assert state["messages"] == app.get_state(config()).values["messages"] == memory.history("t")
    assert all("peanuts" in text_of(call) for call in model.calls)


def test_a_checkpointer_that_is_alone_in_its_graph_learns_to_give_facts(memory):
    memory.remember("Is allergic to peanuts.", user_id="ming")
    memory.middleware()
    talk(chatbot(model := ScriptedModel(), memory.checkpointer()), 2)
    assert "peanuts" in text_of(model.calls[1])


@pytest.mark.parametrize(("wanted", "events"), [(True, 3), (False, 0)])
def test_events_can_be_turned_off(open_memory, wanted, events):
    app = chatbot(open_memory(stream_events=wanted).wrap(ScriptedModel()), None)
    streamed = app.stream({"messages": chat(20)[:-1]}, config(), stream_mode="custom")
    assert len(list(streamed)) == events


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"model": None}, "takes a chat model"),
        ({"model": ScriptedModel(), "kind": "chat"}, "kind must be"),
        ({"model": ScriptedModel(), "system": 3}, "system must be"),
    ],
)
def test_bad_arguments_are_named(memory, arguments, error):
    with pytest.raises(InvalidInputError, match=error):
        memory.wrap(**arguments)
