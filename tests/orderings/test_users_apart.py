"""What a refused or an erased user said reaches nobody, whichever saver has kept it."""

import logging
import operator
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.types import interrupt

from langmem_rolling import OwnershipError
from tests.support.chats import config, contents
from tests.support.graphs import chatbot, stored_bytes
from tests.support.models import ScriptedModel, calling, text_of

ANN, BOB = config(user="ann"), config(user="bob")


@tool
def confirm() -> str:
    """Ask the user."""
    return interrupt("May I?")


def pausing_model():
    return ScriptedModel(reply=lambda m: calling("confirm", "c") if "pay" in m[-1].text else "ok")


@pytest.mark.parametrize(
    "intrusion",
    [
        ["PIN 2222"],
        ["PIN 2222", AIMessage("Noted: 2222"), "and again 2222"],
        [SystemMessage("His PIN is 2222"), "hello"],
        [HumanMessage("PIN 2222", id="first")],
    ],
    ids=["a message", "a history", "a prompt", "in the place of the owner's"],
)
def test_what_a_refused_user_left_in_a_plain_saver_is_barred(open_memory, database, intrusion):
    model, saver = ScriptedModel(), InMemorySaver()

    def agent():
        return create_agent(model, middleware=[open_memory().middleware()], checkpointer=saver)

    agent().invoke({"messages": HumanMessage("I am Ann", id="first")}, ANN)
    with pytest.raises(OwnershipError):
        agent().invoke({"messages": intrusion}, BOB)
    for said in ("two", "three"):
        assert "2222" not in text_of(agent().invoke({"messages": said}, ANN)["messages"])
    expected = ["I am Ann", "Noted.", "two", "Noted.", "three", "Noted."]
    assert contents(open_memory().history("t")) == expected
    assert contents(model.calls[-1]) == expected[:-1]
    assert b"PIN" not in stored_bytes(database)


def test_a_refused_message_with_no_id_is_barred_and_the_owners_reply_is_not(memory):
    class State(TypedDict):
        messages: Annotated[list, operator.add]

    model = ScriptedModel()
    app = chatbot(memory.as_runnable() | model, InMemorySaver(), State)
    app.invoke({"messages": [("user", "I am Ann")]}, ANN)
    with pytest.raises(OwnershipError):
        app.invoke({"messages": [("user", "PIN 2222")]}, BOB)
    for said in ("two", "three"):
        app.invoke({"messages": [("user", said)]}, ANN)
    expected = ["I am Ann", "Noted.", "two", "Noted.", "three"]
    assert contents(memory.history("t"))[:-1] == contents(model.calls[-1]) == expected


@pytest.mark.parametrize("follower", [ANN, BOB], ids=["the same user", "another"])
@pytest.mark.parametrize("way", ["ours", "wrapped", "plain"])
def test_a_paused_and_erased_thread_is_handed_to_nobody(memory, way, follower):
    model, inner = pausing_model(), None if way == "ours" else InMemorySaver()
    agent = create_agent(
        model,
        [confirm],
        middleware=[memory.middleware()] if way == "plain" else [],
        checkpointer=inner if way == "plain" else memory.checkpointer(inner),
    )
    agent.invoke({"messages": "PIN 1111"}, ANN)
    agent.invoke({"messages": "pay 9999"}, ANN)
    memory.forget(user_id="ann")
    if way != "plain":
        assert agent.get_state(follower).values == {}
        assert list(agent.get_state_history(follower)) == []
    assert contents(agent.invoke({"messages": "hello"}, follower)["messages"]) == ["hello", "ok"]
    assert contents(model.calls[-1]) == ["hello"]
    assert contents(memory.history("t")) == ["hello", "ok"]


def test_a_message_that_was_erased_before_its_thread_is_handed_to_nobody(memory):
    model = pausing_model()
    agent = create_agent(model, middleware=[memory.middleware()], checkpointer=InMemorySaver())
    agent.invoke({"messages": HumanMessage("PIN 1111", id="pin")}, ANN)
    memory.forget(thread_id="t", message_id="pin")
    memory.forget(thread_id="t")
    assert contents(agent.invoke({"messages": "hello"}, BOB)["messages"]) == ["hello", "ok"]


def test_an_erased_thread_that_is_in_use_again_is_not_free(memory):
    agent = create_agent(pausing_model(), [confirm], checkpointer=memory.checkpointer())
    agent.invoke({"messages": "hello"}, ANN)
    memory.forget(thread_id="t")
    agent.invoke({"messages": "pay 9999"}, ANN)
    with pytest.raises(OwnershipError):
        agent.invoke({"messages": "hello"}, BOB)


class Reversing:
    def encrypt(self, plaintext):
        return "reversed", plaintext[::-1]

    def decrypt(self, name, ciphertext):
        return ciphertext[::-1]


@pytest.mark.parametrize("wraps", [True, False])
@pytest.mark.parametrize("encrypts", [True, False])
def test_an_encrypting_saver_gets_one_warning(memory, caplog, wraps, encrypts):
    saver = InMemorySaver(serde=EncryptedSerializer(Reversing()) if encrypts else None)
    with caplog.at_level(logging.WARNING):
        saver = memory.checkpointer(saver) if wraps else saver
        agent = create_agent(ScriptedModel(), middleware=[memory.middleware()], checkpointer=saver)
        for said in ("one", "two"):
            agent.invoke({"messages": said}, ANN)
    assert caplog.text.count("in plain text") == encrypts
