"""Turns that no id ties to their thread: in a state of dicts, and after a deletion."""

import operator
from typing import Annotated, TypedDict

import pytest
from langgraph.graph import START, StateGraph

from tests.support.chats import config, contents
from tests.support.graphs import asked_in, chatbot, question


class Dicts(TypedDict):
    messages: Annotated[list, operator.add]


def dict_bot(checkpointer, answer=lambda state: "Yes."):
    def reply(state):
        return {"messages": [{"role": "assistant", "content": answer(state)}]}

    builder = StateGraph(Dicts).add_node(reply).add_edge(START, "reply")
    return builder.compile(checkpointer=checkpointer)


def ask(app, n):
    return app.invoke({"messages": [{"role": "user", "content": question(n)}]}, config())


@pytest.mark.parametrize("period", [1, 2, 9])
def test_a_state_without_ids_loses_no_repeated_turn(open_memory, period):
    memory, asked = open_memory(), [n % period for n in range(24)]
    app = dict_bot(memory.checkpointer())
    assert max(len(ask(app, n)["messages"]) for n in asked) < 20
    assert asked_in(memory.history("t")) == asked and len(memory.history("t")) == 48


def test_a_huge_reply_in_a_state_of_dicts_stays_whole_in_the_archive(open_memory):
    replies = ["Yes.", "big " * 2_000, *(f"Reply {n}." for n in range(5))]
    memory, script = open_memory(), iter(replies)
    app = dict_bot(memory.checkpointer(), lambda state: next(script))
    for n in range(len(replies)):
        state = ask(app, n)
    assert contents(memory.history("t"))[1::2] == replies
    assert "big" not in str(state)


def test_a_question_that_a_node_has_archived_is_not_stored_again(open_memory):
    def answer(state):
        memory.prepare(state["messages"], thread_id="t")
        return "Yes."

    memory = open_memory()
    app = dict_bot(memory.checkpointer(), answer)
    for n in range(3):
        ask(app, n)
    assert asked_in(memory.history("t")) == [0, 1, 2] and len(memory.history("t")) == 6


@pytest.mark.parametrize("has_facts", [False, True])
def test_a_deleted_thread_can_begin_with_the_same_words(memory, model, has_facts):
    app = chatbot(model, memory.checkpointer())
    if has_facts:
        memory.remember("Ming lives in Chengdu.", user_id="ming")
    for _ in range(2):
        app.checkpointer.delete_thread("t")
        for text in ("Hi", "And then?"):
            state = app.invoke({"messages": text}, config())
        assert contents(memory.history("t")) == ["Hi", "Noted.", "And then?", "Noted."]
        assert state["messages"][has_facts:] == memory.history("t")
