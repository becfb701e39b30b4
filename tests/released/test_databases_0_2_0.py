"""A database that release 0.2.0 wrote gives the same answers today, and its agents carry on."""

from datetime import timedelta

import pytest
from langgraph.types import Command

from tests.released.answers import (
    V0_2_0,
    explanation_data,
    fact_data,
    item_data,
    message_data,
    recorded,
)
from tests.released.v0_1_0.application import NOW, TopicEmbeddings, open_memory, refund_agent
from tests.released.v0_2_0.application import (
    CHECKPOINTED,
    OWNERS,
    assistant,
    config,
    conversation_in,
    graph_of,
    open_store,
    reply,
    say,
)
from tests.support.graphs import stored_bytes
from tests.support.models import ScriptedModel, calling, text_of

EXPECTED = recorded(V0_2_0)
FINDING = "Its lighthouse is whitewashed."


@pytest.fixture
def release():
    return V0_2_0


def ids(messages):
    return [message.id for message in messages if message.type != "system"]


def released_ids(thread_id):
    return [message["id"] for message in EXPECTED["history"][thread_id]]


def items_in(memory):
    return {item.key: item_data(item) for item in open_store(memory).search(())}


def next_window(memory, thread_id, text="Go on.", **more):
    """Take a turn, and return what the model was sent."""
    model = ScriptedModel(reply=reply)
    say(assistant(memory, model), thread_id, "next", text, **more)
    (window,) = model.calls
    return window


def found_by_agent(memory, thread_id, query):
    """Return what `search_memory` gives an agent in a thread."""

    def search(messages):
        is_done = messages[-1].type == "tool"
        return "Done." if is_done else calling("search_memory", "search", query=query)

    agent = assistant(memory, ScriptedModel(reply=search), memory.tools()[:1])
    return say(agent, thread_id, "look", "Look it up.")["messages"][-2].text


def test_every_user_has_their_threads_and_facts(upgraded):
    listed = {thread.id: user for user in upgraded.users() for thread in upgraded.threads(user)}
    assert listed == OWNERS
    for thread_id, history in EXPECTED["history"].items():
        assert [message_data(message) for message in upgraded.history(thread_id)] == history
    for user_id, facts in EXPECTED["facts"].items():
        assert [fact_data(fact) for fact in upgraded.facts(user_id)] == facts
    (seat,) = upgraded.facts("ming", filter={"topic": "travel"})
    assert (seat.text, seat.pinned) == ("Prefers an aisle seat.", True)


def test_messages_are_found(upgraded):
    for search in EXPECTED["keyword_searches"]:
        hits = upgraded.search(search["query"], user_id=search["user_id"], limit=3)
        assert search["answer"] in [hit.message.id for hit in hits]


def test_every_reply_is_explained_as_it_was(upgraded):
    for thread_id, replies in EXPECTED["explanations"].items():
        given = {name: explanation_data(upgraded.explain(thread_id, name)) for name in replies}
        assert given == replies


def test_checkpoints_give_the_same_conversations(upgraded):
    for thread_id in CHECKPOINTED:
        app, where = graph_of(upgraded, thread_id), config(thread_id)
        assert conversation_in(app.get_state(where)) == EXPECTED["state"][thread_id]
        steps = [state.metadata["step"] for state in app.get_state_history(where)]
        assert steps == EXPECTED["steps"][thread_id]


@pytest.mark.parametrize("thread_id", ["short", "long", "orders"])
def test_a_thread_goes_on_with_its_facts_summaries_and_working_notes(upgraded, thread_id):
    before, window = EXPECTED["windows"][thread_id], next_window(upgraded, thread_id)
    shown = text_of(window)
    assert [text for text in before["holds"] + before["notes"] if shown.count(text) != 1] == []
    # The diary takes room, so the oldest of them may now be summarised.
    said = ids([m for m in window if "<memory>" not in m.text])
    assert len(said) > 1 and said == [*before["messages"], "next"][-len(said) :]
    history = [message.id for message in upgraded.history(thread_id)]
    assert history == [*released_ids(thread_id), "next", "next-reply"]


def test_a_compacted_thread_is_compacted_again(upgraded):
    agent, days = assistant(upgraded), [f"more-{day}" for day in range(4)]
    for day in days:
        state = say(agent, "long", day, f"{day}. " + "The sun shone at last. " * 40)
    assert "thanks" not in ids(state["messages"])
    added = [name for day in days for name in (day, f"{day}-reply")]
    assert ids(upgraded.history("long")) == [*released_ids("long"), *added]
    assert "Juniper" in text_of(next_window(upgraded, "long", "Where is the rehearsal?"))


def test_a_chain_is_found_by_its_parent_alone(upgraded):
    assert upgraded.search("whitewashed", user_id="ming") == []
    assert FINDING not in found_by_agent(upgraded, "short", "whitewashed")
    assert FINDING in found_by_agent(upgraded, "research", "whitewashed")


def test_a_thread_with_a_chain_starts_another(upgraded):
    say(assistant(upgraded), "research", "delegate-2", "And another day?")
    added = [f"delegate-2{end}" for end in ("", "-call", "-call-result", "-call-result-reply")]
    assert ids(upgraded.history("research")) == [*released_ids("research"), *added]


async def test_a_paused_turn_is_resumed_and_archived(upgraded):
    await refund_agent(upgraded).ainvoke(Command(resume="approved"), config("refund"))
    assert [message.text for message in await upgraded.ahistory("refund")] == [
        *("The grinder came broken.", "I am sorry to hear that.", "Please refund it."),
        *("", "Order B-2291: approved", "Done. Order B-2291: approved"),
    ]


def test_a_paused_incognito_turn_stays_incognito(upgraded):
    state = refund_agent(upgraded).invoke(Command(resume="approved"), config("private-refund"))
    assert state["messages"][-1].text == "Done. Order B-2291: approved"
    assert upgraded.history("private-refund") == []
    assert upgraded.search("wig", user_id="lena") == []


def test_an_incognito_thread_goes_on_unarchived(upgraded):
    window = next_window(upgraded, "peek", memory_mode="read_only")
    assert ids(window) == ["secret", "secret-reply", "next"]
    assert "Prefers an aisle seat." in text_of(window)
    assert upgraded.history("peek") == []


def test_incognito_turns_are_left_out_when_memory_is_turned_on(upgraded):
    assert "quokka" not in text_of(next_window(upgraded, "peek"))
    assert ids(upgraded.history("peek")) == ["next", "next-reply"]


def test_items_are_read_found_and_replaced(upgraded):
    assert items_in(upgraded) == EXPECTED["items"]
    store = open_store(upgraded)
    for query, keys in {"Madagascar": ["pet"], "Hartmann": ["shop"], "Rye Kestrel": []}.items():
        assert [item.key for item in store.search(("users",), query=query)] == keys
    store.put(("users", "ming"), "pet", {"text": "A parrot"})
    assert store.search(("users",), query="Madagascar") == []
    assert store.get(("users", "ming"), "pet").created_at == NOW - timedelta(1)


def test_items_are_found_by_their_stored_vectors(released):
    embeddings = TopicEmbeddings()
    with open_memory(released, embeddings=embeddings) as memory:
        best, second, *_ = open_store(memory).search(("users",), query="Schildkröte")
    assert best.key == "pet" and best.score > second.score
    assert embeddings.documents == []


def test_an_item_expires_on_time(released):
    with open_memory(released, clock=lambda: NOW + timedelta(3)) as memory:
        assert EXPECTED["items"].keys() - items_in(memory).keys() == {"visa"}


def test_erasing_a_user_takes_their_notes_items_chains_and_incognito_state(released, upgraded):
    words = [b"marzipan", b"A-7100", b"Kestrel", b"lighthouse", b"quokka", b"aisle"]
    before = stored_bytes(released)
    assert upgraded.forget(user_id="ming").items == 3
    after = stored_bytes(released)
    assert [word for word in words if word not in before] == []
    assert [word for word in words if word in after] == []
    assert items_in(upgraded).keys() == {"shop", "theme"}
    paused = refund_agent(upgraded).get_state(config("refund"))
    assert conversation_in(paused) == EXPECTED["state"]["refund"]


def test_an_import_restores_items_chains_and_working_notes(database):
    with open_memory(database) as memory:
        memory.import_file(V0_2_0 / "ming.jsonl", user_id="ming")
        assert items_in(memory) == {key: EXPECTED["items"][key] for key in ("pet", "visa", "pin")}
        assert FINDING in found_by_agent(memory, "research", "whitewashed")
        assert "order_id: A-7100" in next_window(memory, "orders")[1].text


def test_an_erasure_follows_what_the_release_had_made_of_a_message(upgraded):
    def given():
        return str(explanation_data(upgraded.explain("short", "ask-locker-reply")))

    assert "marzipan" in given()
    assert len(upgraded.facts("ming")) == 2
    upgraded.forget(thread_id="monday")
    assert "marzipan" not in given()
    assert [fact.text for fact in upgraded.facts("ming")] == ["Prefers an aisle seat."]
    assert upgraded.search("marzipan", user_id="ming") == []
    window = text_of(next_window(upgraded, "short", "What is my locker code?"))
    assert "marzipan" not in window
    assert "花生" not in window
