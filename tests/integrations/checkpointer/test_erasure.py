"""What is erased is in no checkpoint, and the thread goes on."""

import operator
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, PIIMiddleware
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

from tests.integrations.checkpointer.test_graphs import DeltaState
from tests.support.chats import config, contents
from tests.support.graphs import asked_in, chatbot, question, stored_bytes, talk
from tests.support.models import ScriptedModel, calling, text_of

WORD = "zanzibar"
SECRET = f'The "vault" code\nis {WORD}, 别说出去'
INPUTS = {
    "text": SECRET,
    "pair": [("user", SECRET)],
    "dict": [{"role": "user", "content": SECRET}],
    "blocks": [{"role": "user", "content": [{"type": "text", "text": SECRET}]}],
    "object": [HumanMessage(SECRET + "\0\ud800")],
}


def forget_secret(memory, database, thread="t"):
    assert WORD.encode() in stored_bytes(database)
    hit, *_ = memory.search(WORD, thread_id=thread)
    assert memory.forget(thread_id=thread, message_id=hit.ref).messages
    assert WORD.encode() not in stored_bytes(database)


@pytest.mark.parametrize("form", INPUTS)
def test_raw_input_is_erased_in_whatever_form_it_came(memory, database, model, form):
    app = chatbot(model, memory.checkpointer())
    talk(app, 1)
    app.invoke({"messages": INPUTS[form]}, config())
    talk(app, 1, 1)
    forget_secret(memory, database)
    state = talk(app, 1, 2)
    said = [question(0), "Noted.", "Noted.", question(1), "Noted.", question(2), "Noted."]
    assert contents(state["messages"]) == contents(memory.history("t")) == said
    assert WORD not in str(list(app.get_state_history(config())))


@pytest.mark.parametrize("form", ["text", "pair", "dict"])
def test_delta_writes_and_snapshots_are_erased(memory, database, model, form):
    reducer = pytest.importorskip("deepagents._messages_reducer")._messages_delta_reducer

    class State(TypedDict):
        messages: Annotated[list, DeltaChannel(reducer, snapshot_frequency=3)]

    app = chatbot(model, memory.checkpointer(), State)
    app.invoke({"messages": INPUTS[form]}, config())
    talk(app, 2)
    forget_secret(memory, database)
    assert asked_in(talk(app, 1, 2)["messages"]) == asked_in(memory.history("t")) == [0, 1, 2]
    assert len(memory.history("t")) == 7
    assert WORD not in str(list(app.get_state_history(config())))


def test_the_text_from_before_a_redaction_is_erased_too(memory, database, model):
    app = create_agent(
        model, middleware=[PIIMiddleware("email")], checkpointer=memory.checkpointer()
    )
    app.invoke({"messages": [{"role": "user", "content": f"{WORD} is ming@example.com"}]}, config())
    assert b"ming@example.com" in stored_bytes(database)
    forget_secret(memory, database)
    assert b"ming@example.com" not in stored_bytes(database)


@pytest.mark.parametrize("erased", ["call", "result"])
def test_an_erased_tool_step_leaves_a_valid_state(memory, database, model, erased):
    def look_up(key: str) -> str:
        """Look something up."""
        return SECRET if erased == "result" else "Nothing."

    key = SECRET if erased == "call" else "vault"
    model.reply = lambda seen: calling("look_up", "c1", key=key) if len(seen) == 1 else "Noted."
    approval = HumanInTheLoopMiddleware({"look_up": True})
    app = create_agent(model, [look_up], middleware=[approval], checkpointer=memory.checkpointer())
    talk(app, 1)
    app.invoke(Command(resume={"decisions": [{"type": "approve"}]}), config())
    forget_secret(memory, database)
    talk(app, 1, 1)
    assert [m.type for m in model.calls[-1]] == ["human", "ai", "tool", "ai", "human"]
    assert len(memory.history("t")) == 5


class Order(BaseModel):
    note: str
    earlier: list[HumanMessage]


def test_copies_in_sends_subgraphs_interrupts_and_metadata_are_erased(memory, database):
    class State(MessagesState):
        topic: str
        order: Order
        status: str

    def ask_inner(state):
        inner = chatbot(ScriptedModel(), None)
        inner.invoke({"messages": f"Think about: {state['text']}"})
        interrupt({"confirm": state["text"]})
        order = Order(note=state["text"], earlier=state["messages"])
        return {
            "topic": state["text"],
            "order": order,
            "status": "done",
            "messages": AIMessage("Ok."),
        }

    builder = StateGraph(State).add_node("ask", ask_inner)
    builder.add_conditional_edges(START, lambda state: Send("ask", state | {"text": SECRET}))
    app = builder.compile(checkpointer=memory.checkpointer())
    app.invoke({"messages": SECRET}, config() | {"metadata": {"title": SECRET}})
    app.invoke(Command(resume=True), config())
    forget_secret(memory, database)
    values = app.get_state(config()).values
    assert (values["topic"], values["order"].note) == ("[erased]", "[erased]")
    assert values["status"] == "done"


def test_other_messages_keep_the_words_they_share(open_memory, model):
    memory = open_memory()
    app = chatbot(model, memory.checkpointer())
    said = ["answer", "yes", "yes", "thank you so much", "thank you so much, Li"]
    for n, text in enumerate(said):
        app.invoke({"messages": HumanMessage(text, id=f"m{n}")}, config())
    for key in ("m0", "m1", "m3"):
        memory.forget(message_id=key)
    state = app.invoke({"messages": "thank you so much"}, config())
    expected = ["yes", "thank you so much, Li", "thank you so much"]
    assert [m.content for m in state["messages"] if m.type == "human"][1:] == expected
    assert [m.content for m in memory.history("t") if m.type == "human"] == expected


def test_words_without_an_id_can_be_said_again(open_memory, model):
    class State(TypedDict):
        messages: Annotated[list, operator.add]

    memory = open_memory()
    app = chatbot(model, memory.checkpointer(), State)
    for text in ("Hi", SECRET):
        app.invoke({"messages": [HumanMessage(text)]}, config())
    memory.forget(message_id=memory.search(WORD, thread_id="t")[0].ref)
    assert SECRET not in contents(app.get_state(config()).values["messages"])
    app.invoke({"messages": [HumanMessage(SECRET)]}, config())
    assert contents(app.get_state(config()).values["messages"])[-2:] == [SECRET, "Noted."]


def test_our_summary_is_erased_by_a_process_with_no_checkpointer(
    open_memory, database, model, writer
):
    writer.reply = lambda seen: WORD if WORD in text_of(seen) else "Small talk."
    app = chatbot(model, open_memory(database).checkpointer())
    app.invoke({"messages": SECRET}, config())
    assert WORD in talk(app, 12)["messages"][0].content
    forget_secret(open_memory(database), database)
    assert "Small talk." in talk(app, 1, 12)["messages"][0].content
    assert WORD not in text_of(model.calls[-1]) and WORD.encode() not in stored_bytes(database)


def test_a_forgotten_fact_leaves_every_checkpoint(memory, database, model):
    fact = memory.remember(f"Ming was born in {WORD}.", user_id="ming")
    memory.remember("Ming likes tea.", user_id="ming")
    app = chatbot(model, memory.checkpointer())
    talk(app, 2)
    memory.forget(fact_id=fact.id)
    assert WORD.encode() not in stored_bytes(database)
    talk(app, 1, 2)
    assert "tea" in model.calls[-1][0].content and WORD not in text_of(model.calls[-1])


@pytest.mark.parametrize(
    "what", [{"message_id": "secret"}, {"thread_id": "t"}, {"user_id": "ming"}]
)
@pytest.mark.parametrize("earlier", [1, 9], ids=["verbatim", "summarised"])
def test_a_run_under_way_does_not_write_it_back(memory, database, model, writer, what, earlier):
    writer.reply = lambda seen: WORD if WORD in text_of(seen) else "Small talk."
    app = chatbot(model, memory.checkpointer())
    app.invoke({"messages": HumanMessage(SECRET, id="secret")}, config())
    talk(app, earlier)
    model.reply = lambda seen: f"Forgot {memory.forget(**what).messages}."
    talk(app, 1, 50, durability="sync" if earlier == 1 else "exit")
    assert WORD in text_of(model.calls[-1])
    assert WORD.encode() not in stored_bytes(database)
    model.reply = lambda seen: "Noted."
    talk(app, 1, 51)
    assert WORD not in text_of(model.calls[-1])


def test_an_erased_message_that_is_handed_in_again_is_not_stored(memory, database, model):
    app = chatbot(model, memory.checkpointer())
    again = {"role": "user", "content": SECRET, "id": "secret"}
    app.invoke({"messages": [again]}, config())
    forget_secret(memory, database)
    app.invoke({"messages": [again, {"role": "user", "content": "Hi"}]}, config())
    assert WORD.encode() not in stored_bytes(database)


@pytest.mark.parametrize("state", [MessagesState, DeltaState])
def test_deleting_a_thread_erases_it_everywhere(memory, database, model, state):
    checkpointer = memory.checkpointer()
    app = chatbot(model, checkpointer, state)
    app.invoke({"messages": [HumanMessage(SECRET, id="u0")]}, config())
    talk(app, 1, 7, where=config("other"))
    half_read = checkpointer.list(config())
    next(half_read)
    checkpointer.delete_thread("t")
    assert WORD.encode() not in stored_bytes(database)
    assert (list(half_read), memory.history("t"), app.get_state(config()).values) == ([], [], {})
    assert asked_in(app.get_state(config("other")).values["messages"]) == [7]
    talk(app, 2)
    assert asked_in(app.get_state(config()).values["messages"]) == [0, 1]


def test_forgetting_a_user_reaches_copies_and_unfinished_turns(memory, database, model):
    checkpointer = memory.checkpointer()
    app = chatbot(model, checkpointer)
    app.invoke({"messages": SECRET}, config())
    checkpointer.copy_thread("t", "copy")
    app.invoke({"messages": SECRET}, config("paused"), interrupt_before=["answer"])
    app.update_state(config("seeded"), {"messages": SECRET}, as_node=START)
    memory.forget(user_id="ming")
    assert WORD.encode() not in stored_bytes(database) and b"ming" not in stored_bytes(database)


def test_forgetting_a_message_reaches_its_copies(memory, database, model):
    checkpointer = memory.checkpointer()
    chatbot(model, checkpointer).invoke({"messages": HumanMessage(SECRET, id="secret")}, config())
    checkpointer.copy_thread("t", "copy")
    assert memory.forget(message_id="secret").messages == 2
    assert WORD.encode() not in stored_bytes(database)


@pytest.mark.parametrize("trim", [True, False])
@pytest.mark.parametrize("paused", [True, False])
def test_what_the_users_saver_still_holds_is_not_sent(open_memory, model, trim, paused):
    memory = open_memory()
    app = chatbot(model, memory.checkpointer(InMemorySaver(), trim=trim))
    app.invoke({"messages": HumanMessage(SECRET, id="secret")}, config())
    talk(app, 1, interrupt_before=["answer"] if paused else None)
    memory.forget(message_id="secret")
    app.invoke(None if paused else {"messages": "Hi"}, config())
    assert WORD not in text_of(model.calls[-1]) + text_of(memory.history("t"))
    assert asked_in(model.calls[-1]) == [0]
