"""Nodes that rebuild the conversation for a call, and subgraphs that keep some of it back."""

import re

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, after_agent
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from langmem_rolling import OwnershipError
from tests.support.chats import config, contents
from tests.support.models import ScriptedModel, calling

OFF = {"configurable": config()["configurable"] | {"memory_mode": "off"}}


@pytest.fixture(params=["ours", "plain"])
def saver(request, memory):
    return memory.checkpointer() if request.param == "ours" else InMemorySaver()


def line(*nodes, state=MessagesState, **options):
    named = [(f"n{at}", node) for at, node in enumerate(nodes)]
    return StateGraph(state).add_sequence(named).add_edge(START, "n0").compile(**options)


def saying(model):
    return lambda state: {"messages": model.invoke(state["messages"])}


def ask(app, *questions):
    for question in questions:
        app.invoke({"messages": question}, config())


@pytest.mark.parametrize(
    ("rewrite", "said", "sent"),
    [
        (lambda text: re.sub(r"\S+@\S+", "[EMAIL]", text), "I am m@x.org", "I am [EMAIL]"),
        (lambda text: re.sub(r"\S+@\S+", "[EMAIL]", text), "m@x.org", "[EMAIL]"),
        (lambda text: f"Said: {text}", "Hello", "Said: Hello"),
    ],
)
def test_a_list_that_is_rebuilt_without_ids_is_sent_as_rebuilt(memory, saver, rewrite, said, sent):
    wrapped = memory.wrap(model := ScriptedModel())

    def answer(state):
        return {"messages": wrapped.invoke([(m.type, rewrite(m.text)) for m in state["messages"]])}

    ask(line(answer, checkpointer=saver), said, "Thanks")
    assert contents(model.calls[1]) == [sent, rewrite("Noted."), rewrite("Thanks")]
    assert contents(memory.history("t")) == [said, "Noted.", "Thanks", "Noted."]


def test_a_request_that_is_said_again_stands_last(memory, saver):
    wrapped = memory.wrap(model := ScriptedModel())
    app = line(lambda s: {"messages": wrapped.invoke(s["messages"][-1].text)}, checkpointer=saver)
    ask(app, "Hi", "Thanks", "Hi")
    assert contents(model.calls[2]) == ["Hi", "Noted.", "Thanks", "Noted.", "Hi"]


def test_what_a_subgraph_keeps_back_is_not_the_conversation(memory, saver):
    main = ScriptedModel(reply=lambda _: "Answer")
    draft = line(lambda _: {"messages": "Check the policy"}, saying(memory.wrap(ScriptedModel())))

    def consult(state):
        draft.invoke({"messages": [("system", "You draft."), *state["messages"]]})

    ask(line(consult, saying(memory.wrap(main)), checkpointer=saver), "Hi", "Thanks")
    assert contents(main.calls[1]) == ["Hi", "Answer", "Thanks"]
    assert contents(memory.history("t")) == ["Hi", "Answer", "Thanks", "Answer"]


def test_a_subgraphs_reply_that_is_passed_on_as_a_copy_is_archived_once(memory, saver):
    worker = line(saying(memory.wrap(ScriptedModel(reply=lambda _: "Ticket QX551 is open."))))

    def delegate(state):
        reply = worker.invoke({"messages": state["messages"][-1].text})["messages"][-1]
        return {"messages": AIMessage(reply.text)}

    ask(line(delegate, checkpointer=saver), "Open a ticket")
    assert contents(memory.history("t")) == ["Open a ticket", "Ticket QX551 is open."]
    assert memory.search("QX551", user_id="ming")[0].message.text == "Ticket QX551 is open."


def test_a_reply_is_archived_while_its_graph_waits_for_the_user(memory, saver):
    def wait(_):
        return {"messages": HumanMessage(interrupt("And now?"))}

    ask(line(saying(memory.wrap(ScriptedModel())), wait, checkpointer=saver), "Hi")
    assert contents(memory.history("t")) == ["Hi", "Noted."]


def test_an_incognito_run_that_paused_between_nodes_resumes_incognito(memory, saver):
    nodes = memory.nodes.archive, saying(memory.wrap(ScriptedModel()))
    app = line(*nodes, checkpointer=saver, interrupt_before=["n1"])
    app.invoke({"messages": "A secret"}, OFF)
    app.invoke(None, config())
    assert memory.history("t") == []


@pytest.mark.parametrize("kind", ["aside", "task"])
def test_an_incognito_turn_with_only_a_call_on_the_side_is_never_archived(memory, saver, kind):
    side, main = memory.wrap(ScriptedModel(), kind=kind), memory.wrap(ScriptedModel())

    def answer(state):
        is_secret = "secret" in state["messages"][-1].text
        return {"messages": side.invoke("Do it") if is_secret else main.invoke(state["messages"])}

    app = line(answer, checkpointer=saver)
    app.invoke({"messages": "A secret"}, OFF)
    ask(app, "Hi")
    assert contents(memory.history("t")) == ["Hi", "Noted."]


def test_memory_is_on_again_where_the_question_has_a_key_of_its_own(memory, saver):
    class State(MessagesState):
        question: str

    wrapped = memory.wrap(ScriptedModel())

    def answer(state):
        reply = wrapped.invoke([*state["messages"], HumanMessage(state["question"])])
        return {"messages": [HumanMessage(state["question"]), reply]}

    app = line(answer, state=State, checkpointer=saver)
    for question, where in (("Hi", config()), ("A secret", OFF), ("Thanks", config())):
        app.invoke({"question": question}, where)
    assert contents(memory.history("t")) == ["Hi", "Noted.", "Thanks", "Noted."]


def test_a_reply_that_is_replaced_after_the_agent_is_never_archived(memory, saver):
    @after_agent
    def guard(state, runtime):
        return {"messages": [AIMessage("I can't say.", id=state["messages"][-1].id)]}

    model = ScriptedModel(reply=lambda _: "Unsafe words")
    ask(create_agent(model, middleware=[guard, memory.middleware()], checkpointer=saver), "Hi")
    assert contents(memory.history("t")) == ["Hi", "I can't say."]


def test_a_refused_user_cannot_approve_the_owners_paused_call(memory, saver):
    paid = []

    def pay(amount: int) -> str:
        """Send money."""
        paid.append(amount)
        return "Paid."

    model = ScriptedModel(reply=lambda m: calling("pay", "c", amount=5) if len(m) == 1 else "Done.")
    middleware = [HumanInTheLoopMiddleware({"pay": True}), memory.middleware()]
    agent = create_agent(model, [pay], middleware=middleware, checkpointer=saver)
    ask(agent, "Pay it")
    with pytest.raises(OwnershipError):
        agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), config(user="bob"))
    agent.invoke(Command(resume={"decisions": [{"type": "reject"}]}), config())
    assert paid == []
