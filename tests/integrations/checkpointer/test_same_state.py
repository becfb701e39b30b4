"""The state is a plain saver's, but for the trimming, and what a run was handed is what is kept."""

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from tests.support.chats import chat, config, contents
from tests.support.models import ScriptedModel, text_of


class State(MessagesState):
    counter: int


def pausing(model, checkpointer):
    builder = StateGraph(State).add_edge(START, "answer")
    builder.add_node("answer", lambda state: {"messages": [model.invoke(state["messages"])]})
    return builder.compile(checkpointer=checkpointer, interrupt_before=["answer"])


@pytest.mark.parametrize("trim", [True, False])
def test_an_edit_invents_no_message(memory, trim):
    builder = StateGraph(State).add_edge(START, "answer")
    builder.add_node("answer", lambda state: {"messages": [AIMessage("ok", id="r")]})
    app = builder.compile(checkpointer=memory.checkpointer(trim=trim))
    app.invoke({"messages": [AIMessage("Welcome!"), "hi"]}, config())
    app.update_state(config(), {"messages": [AIMessage("edited", id="r")]})
    assert contents(app.get_state(config()).values["messages"]) == ["Welcome!", "hi", "edited"]


@pytest.mark.parametrize("inner", [None, InMemorySaver])
def test_a_run_that_pauses_before_any_message_keeps_its_opening(memory, model, inner):
    memory.remember("Lives in Oslo.", user_id="ming")
    memory.add("Added earlier.", thread_id="t", user_id="ming")
    app = pausing(model, memory.checkpointer(inner and inner()))
    app.invoke({"counter": 1}, config())
    app.invoke(None, config())
    assert "Lives in Oslo." in text_of(model.calls[0])
    assert model.calls[0][-1].text == "Added earlier."


@pytest.mark.parametrize("by_edit", [False, True])
@pytest.mark.parametrize("inner", [None, InMemorySaver])
def test_and_its_trim(memory, model, inner, by_edit):
    saver = memory.checkpointer(inner and inner())
    long = pausing(ScriptedModel(), saver)
    long.invoke({"messages": [*chat(30), "next"]}, config())
    long.invoke(None, config())
    app = pausing(model, saver)
    if by_edit:
        app.update_state(config(), {"counter": 1}, as_node=START)
    else:
        app.invoke({"counter": 1}, config())
    app.invoke(None, config())
    assert "<summary" in text_of(model.calls[0])
    assert len(model.calls[0]) < 10
