"""Real graphs that use the rest of LangGraph keep working under the checkpointer."""

import operator
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import END, START, MessagesState, StateGraph, add_messages
from langgraph.graph.message import _messages_delta_reducer
from langgraph.types import Command, Send, interrupt

from tests.support.chats import config, contents
from tests.support.graphs import asked_in, chatbot, question, talk
from tests.support.models import ScriptedModel, calling, text_of


class DeltaState(TypedDict):
    messages: Annotated[list, DeltaChannel(_messages_delta_reducer, snapshot_frequency=1_000)]


class TranscriptState(TypedDict):
    messages: Annotated[list, TranscriptChannel(list)]


def approving(model, checkpointer):
    def answer(state):
        if "q11x" in state["messages"][-1].content:
            return {"messages": [AIMessage(f"You said {interrupt('Sure?')}.")]}
        return {"messages": [model.invoke(state["messages"])]}

    builder = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer")
    return builder.compile(checkpointer=checkpointer)


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_an_interrupt_is_resumed_after_a_restart(open_memory, database, model, durability):
    with open_memory(database) as memory:
        paused = talk(approving(model, memory.checkpointer()), 12, durability=durability)
        assert asked_in(memory.history("t")) == list(range(11))
    memory = open_memory(database)
    app = approving(model, memory.checkpointer())
    assert [i.value for i in app.get_state(config()).interrupts] == ["Sure?"]
    state = app.invoke(Command(resume="yes"), config(), durability=durability)
    assert state["messages"][:-1] == paused["messages"]
    assert contents(memory.history("t"))[22:] == [question(11), "You said yes."]


def test_time_travel_sees_nothing_of_the_future(memory, model, writer):
    writer.reply = lambda messages: " ".join(w for w in text_of(messages).split() if w[-1] == "x")
    app = chatbot(model, memory.checkpointer())
    talk(app, 20)
    ends = [state for state in app.get_state_history(config()) if not state.next]
    assert [asked_in(state.values["messages"])[-1] for state in ends] == list(range(19, -1, -1))

    talk(app, 1, 100, where=ends[-9].config)
    talk(app, 1, 101)
    seen = text_of(model.calls[-2] + model.calls[-1])
    assert "q0x" in seen and "q8x" in seen
    assert [n for n in range(9, 20) if f"q{n}x" in seen] == []
    assert asked_in(memory.history("t")) == [*range(9), 100, 101]


def test_an_edit_of_the_very_first_message_makes_a_branch(open_memory, model):
    memory = open_memory()
    app = chatbot(model, memory.checkpointer())
    talk(app, 2)
    first = list(app.get_state_history(config()))[-2]
    edit = [RemoveMessage("u0"), HumanMessage("Something else.")]
    app.invoke(None, app.update_state(first.config, {"messages": edit}))
    assert contents(memory.history("t")) == ["Something else.", "Noted."]


@pytest.mark.parametrize("own_history", [None, True])
def test_a_subgraph_is_handed_the_trimmed_state(open_memory, model, own_history):
    memory = open_memory()
    builder = StateGraph(MessagesState).add_node("inner", chatbot(model, own_history))
    app = builder.add_edge(START, "inner").compile(checkpointer=memory.checkpointer())
    talk(app, 15)
    assert contents(memory.history("t")) == [t for n in range(15) for t in (question(n), "Noted.")]
    assert 0 not in asked_in(app.get_state(config()).values["messages"])


def test_an_interrupt_in_a_subgraph_is_resumed(memory, model):
    builder = StateGraph(MessagesState).add_node("inner", approving(model, None))
    app = builder.add_edge(START, "inner").compile(checkpointer=memory.checkpointer())
    talk(app, 2, 10)
    (task,) = app.get_state(config(), subgraphs=True).tasks
    assert asked_in(task.state.values["messages"]) == [10, 11]
    assert app.invoke(Command(resume="no"), config())["messages"][-1].content == "You said no."


@pytest.mark.parametrize("defer", [False, True])
def test_parallel_branches_are_archived_once_they_have_joined(open_memory, defer):
    memory, archived_early = open_memory(), []

    def saying(text):
        def node(state):
            archived_early.append(len(memory.history("t")) % 6)
            return {"messages": [AIMessage(text)]}

        return node

    builder = StateGraph(MessagesState)
    for name in ("a", "b", "sent"):
        builder.add_node(name, saying(name))
    builder.add_node("join", saying("join"), defer=defer)
    builder.add_edge(START, "a").add_edge(START, "b").add_edge(["a", "b"], "join")
    builder.add_conditional_edges("join", lambda state: [Send("sent", state)] * 2)
    talk(builder.compile(checkpointer=memory.checkpointer()), 8, durability="sync")
    assert set(archived_early) == {0}
    assert contents(memory.history("t")) == [
        text for n in range(8) for text in (question(n), "a", "b", "join", "sent", "sent")
    ]


def test_a_join_that_is_never_completed_does_not_hold_up_the_turn(open_memory):
    memory, builder = open_memory(), StateGraph(MessagesState)
    for name in ("a", "b", "join"):
        builder.add_node(name, lambda state: {"messages": [AIMessage("Noted.")]})
    builder.add_edge(START, "a").add_edge(["a", "b"], "join")
    talk(builder.compile(checkpointer=memory.checkpointer()), 1)
    assert contents(memory.history("t")) == [question(0), "Noted."]


def test_messages_under_another_name_are_kept_and_left_alone(memory):
    class State(TypedDict):
        chat: Annotated[list, add_messages]

    memory.remember("Ming lives in Chengdu.", user_id="ming")
    builder = StateGraph(State).add_node("answer", lambda state: {"chat": [AIMessage("Noted.")]})
    app = builder.add_edge(START, "answer").compile(checkpointer=memory.checkpointer())
    for n in range(12):
        state = app.invoke({"chat": question(n)}, config())
    assert state == app.get_state(config()).values and len(state["chat"]) == 24
    assert memory.history("t") == []


def test_a_graph_without_messages_is_only_checkpointed(memory):
    class State(TypedDict):
        total: Annotated[int, operator.add]
        messages: Annotated[list[str], operator.add]

    builder = StateGraph(State).add_node("add", lambda state: {"total": 1, "messages": ["added"]})
    builder.add_edge(START, "add").add_edge("add", END)
    app = builder.compile(checkpointer=memory.checkpointer())
    app.invoke({"total": 10}, config())
    assert app.invoke({"total": 10}, config()) == {"total": 22, "messages": ["added", "added"]}
    assert memory.history("t") == []


def test_the_functional_api_keeps_its_previous_value(open_memory):
    @entrypoint(checkpointer=open_memory().checkpointer())
    def collect(text, *, previous=None):
        return [*(previous or []), HumanMessage(text)]

    collect.invoke("one", config())
    assert contents(collect.invoke("two", config())) == ["one", "two"]


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("state", [DeltaState, TranscriptState])
@pytest.mark.parametrize("saver", [lambda: None, InMemorySaver], ids=["ours", "theirs"])
def test_delta_and_transcript_channels_are_trimmed(open_memory, model, saver, state, durability):
    memory = open_memory()
    checkpointer = memory.checkpointer(saver())
    app = chatbot(model, checkpointer, state)
    talk(app, 16, durability=durability)
    assert contents(memory.history("t")) == [t for n in range(16) for t in (question(n), "Noted.")]
    app.update_state(config(), {"messages": [RemoveMessage("u15")]})
    recent = asked_in(talk(app, 1, 16, durability=durability)["messages"])
    assert recent[-2:] == [14, 16] and 0 not in recent
    before_last = list(app.get_state_history(config(), limit=2))[-1]
    assert 0 not in asked_in(before_last.values["messages"])


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_deep_agent_keeps_its_files_and_a_bounded_state(open_memory, database, durability):
    deepagents = pytest.importorskip("deepagents")

    def reply(messages):
        if messages[-1].text.endswith(question(0)):
            return calling("write_file", "c0", file_path="/plan.md", content="Go north.")
        return "Noted. " + "ipsum " * 700

    memory, model = open_memory(database, max_tokens=9_000), ScriptedModel(reply=reply, limit=9_000)
    memory.remember("Ming lives in Chengdu.", user_id="ming")
    app = deepagents.create_deep_agent(
        model, middleware=[memory.middleware()], checkpointer=memory.checkpointer()
    )
    for n in range(9):
        app.invoke({"messages": question(n)}, config(), durability=durability)
    state = app.get_state(config()).values
    assert list(state["files"]) == ["/plan.md"]
    assert 0 not in asked_in(state["messages"]) and "Summary number" in state["messages"][1].text
    assert asked_in(memory.history("t")) == list(range(9)) and len(memory.history("t")) == 20
