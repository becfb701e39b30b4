"""A database that release 0.1.0 wrote gives the same answers today, and can be carried on."""

import shutil
from pathlib import Path

import pytest
from langchain_core.messages import HumanMessage
from langgraph.types import Command

from langmem_rolling import OwnershipError
from tests.released.answers import (
    V0_1_0,
    fact_data,
    hit_data,
    message_data,
    recorded,
    state_data,
    without_additions,
)
from tests.released.v0_1_0.application import (
    OWNERS,
    TopicEmbeddings,
    chatbot,
    config,
    graph_of,
    open_memory,
    refund_agent,
)
from tests.support.chats import chat
from tests.support.command import command, listed
from tests.support.graphs import stored_bytes
from tests.support.models import fault_in, text_of

EXPECTED = recorded(V0_1_0)
TEXTS = EXPECTED["summaries_and_facts"]
TRIP = {"thread_id": "trip", "user_id": "ming"}


@pytest.fixture
def release():
    return V0_1_0


def history(memory, thread_id):
    return [message_data(message) for message in memory.history(thread_id)]


def ids(messages):
    return [message.id for message in messages]


def released_ids(thread_id):
    return [message["id"] for message in EXPECTED["history"][thread_id]]


def found(memory, query, user_id="ming"):
    return [hit.message.id for hit in memory.search(query, user_id=user_id)]


def assert_answered(memory, search):
    """The ranking may change, so the answer need only be among the first few."""
    (answer,) = [hit for hit in search["hits"] if hit["id"] == search["answer"]]
    hits = memory.search(search["query"], user_id=search["user_id"])
    assert answer in [hit_data(hit) for hit in hits[:3]], search["query"]
    assert {OWNERS[hit.thread_id] for hit in hits} == {search["user_id"]}


def test_every_thread_has_its_history(upgraded):
    assert {thread_id: history(upgraded, thread_id) for thread_id in OWNERS} == EXPECTED["history"]


def test_threads_keep_their_owners(upgraded):
    with pytest.raises(OwnershipError):
        upgraded.prepare(thread_id="trip", user_id="lena")


def test_facts_keep_their_sources_and_history(upgraded):
    for user_id, facts in EXPECTED["facts"].items():
        assert [fact_data(fact) for fact in upgraded.facts(user_id)] == facts


def test_the_commands_list_the_same(released):
    for line, rows in EXPECTED["listings"].items():
        assert without_additions(listed(*line.split(), database=released), rows) == rows


def test_keywords_find_english_and_chinese(upgraded):
    for search in EXPECTED["keyword_searches"]:
        assert_answered(upgraded, search)


def test_what_was_revised_abandoned_or_erased_is_not_found(upgraded):
    for query in ("Albatross", "catamaran", "quokka", "wombat"):
        assert found(upgraded, query) == []


def test_stored_vectors_are_searched_without_embedding_again(released, upgraded):
    embeddings = TopicEmbeddings()
    with open_memory(released, embeddings=embeddings) as memory:
        for search in EXPECTED["vector_searches"]:
            assert found(upgraded, search["query"], search["user_id"]) == []
            assert_answered(memory, search)
    assert embeddings.documents == []


def test_windows_hold_the_stored_summaries_facts_and_pins(upgraded):
    for thread_id, window in EXPECTED["windows"].items():
        context = upgraded.prepare(thread_id=thread_id, user_id=OWNERS[thread_id])
        shown = text_of(context.messages)
        assert [text for text in TEXTS if text in shown] == window["holds"]
        assert all(text in context.summary for text in TEXTS if text in window["summary"])
        said = [m for m in context.messages if m.type != "system" and "<memory>" not in m.text]
        assert ids(said) == window["messages"]
        assert fault_in(context.messages) is None


def test_a_new_thread_recalls_an_old_one(upgraded):
    context = upgraded.prepare("What is my locker code?", thread_id="new", user_id="ming")
    assert "marzipan 4417" in text_of(context.messages)


def test_a_faded_fact_returns_with_a_question_that_bears_on_it(upgraded):
    fact = "Keeps a tortoise called Biscuit."
    for question, is_shown in (("Good morning!", False), ("What do tortoises eat?", True)):
        context = upgraded.prepare(question, thread_id=question, user_id="ming")
        assert (fact in text_of(context.messages)) == is_shown


def test_a_fact_that_is_said_again_is_not_stored_twice(upgraded):
    known = {fact["text"]: fact["id"] for fact in EXPECTED["facts"]["ming"]}
    assert upgraded.remember("lives in chengdu", user_id="ming").id == known["Lives in Chengdu."]
    assert len(upgraded.facts("ming")) == len(known)


def test_a_new_fact_extends_an_old_history(upgraded):
    (old,) = [fact for fact in upgraded.facts("ming") if fact.text == "Lives in Chengdu."]
    new = upgraded.remember("Lives in Oslo.", user_id="ming", replaces=old.id)
    assert [fact.text for fact in new.history] == ["Lives in Chengdu.", "Lives in Paris."]


@pytest.mark.parametrize("thread_id", ["chat", "refund"])
def test_checkpoints_give_the_same_states(upgraded, origin, thread_id):
    app, where = graph_of(upgraded, thread_id), config(thread_id)
    assert state_data(app.get_state(where), EXPECTED) == EXPECTED["state"][thread_id]
    states = [state_data(state, EXPECTED) for state in app.get_state_history(where)]
    answers = EXPECTED if origin == "sqlite" else EXPECTED | EXPECTED["on_postgres"]
    assert states == answers["state_history"][thread_id]


async def test_a_paused_turn_is_resumed_and_archived(upgraded):
    state = await refund_agent(upgraded).ainvoke(Command(resume="approved"), config("refund"))
    assert state["messages"][-1].text == "Done. Order B-2291: approved"
    assert [message.text for message in await upgraded.ahistory("refund")] == [
        *("The grinder came broken.", "I am sorry to hear that.", "Please refund it."),
        *("", "Order B-2291: approved", "Done. Order B-2291: approved"),
    ]


def test_a_checkpointed_thread_goes_on(upgraded):
    state = chatbot(upgraded).invoke({"messages": [HumanMessage("Hi", id="hi")]}, config("chat"))
    ours, *said = state["messages"]
    before = EXPECTED["state"]["chat"]["messages"]
    assert [text for text in TEXTS if text in ours.text] == before[0]["holds"]
    assert ids(said) == [*before[1:], "hi", "hi-reply"]
    assert ids(upgraded.history("chat")) == [*released_ids("chat"), "hi", "hi-reply"]


def test_a_run_from_an_old_checkpoint_starts_a_branch(upgraded):
    app = chatbot(upgraded)
    (first,) = app.get_state_history(config("chat"), filter={"step": 1})
    where = {"configurable": config("chat")["configurable"] | first.config["configurable"]}
    app.invoke({"messages": [HumanMessage("Hi", id="hi")]}, where)
    kept = released_ids("chat")[: released_ids("chat").index("diary")]
    assert ids(upgraded.history("chat")) == [*kept, "hi", "hi-reply"]


def test_a_thread_goes_on_through_further_compactions(released):
    embeddings, more = TopicEmbeddings(), chat(20)
    with open_memory(released, embeddings=embeddings) as memory:
        context = memory.prepare(memory.history("trip") + more, **TRIP)
        assert context.tokens <= 1_000
        assert context.summary != EXPECTED["windows"]["trip"]["summary"]
        assert "metric" in ids(context.messages)
        assert ids(memory.history("trip")) == released_ids("trip") + ids(more)
        assert "u7" in found(memory, "q7x")
        assert "locker" in found(memory, "marzipan")
    assert {text.strip() for text in embeddings.documents} == {m.text.strip() for m in more}


def test_a_thread_that_is_resent_without_ids_is_recognised(upgraded):
    resent = [message.model_copy(update={"id": None}) for message in upgraded.history("trip")]
    upgraded.prepare(resent, **TRIP)
    assert history(upgraded, "trip") == EXPECTED["history"]["trip"]


def test_an_abandoned_branch_can_be_taken_up_again(upgraded):
    ferry = HumanMessage("Let us take the catamaran.", id="ferry")
    upgraded.prepare([*upgraded.history("trip")[:-2], ferry], **TRIP)
    assert ids(upgraded.history("trip")) == [*released_ids("trip")[:-2], "ferry"]
    assert "ferry" in found(upgraded, "catamaran")


@pytest.mark.parametrize("message_id", ["safe", None])
def test_an_erased_message_is_refused_when_it_is_handed_in_again(released, upgraded, message_id):
    said = upgraded.history("trip")
    erased = HumanMessage("The safe opens with quokka 9035.", id=message_id)
    said.insert(ids(said).index("safe-reply"), erased)
    assert "quokka" not in text_of(upgraded.prepare(said, **TRIP).messages)
    assert history(upgraded, "trip") == EXPECTED["history"]["trip"]
    assert b"quokka" not in stored_bytes(released)


def test_an_erased_message_stays_out_of_checkpoints(released, upgraded):
    erased = HumanMessage("The alarm stops with wombat 7710.", id="alarm")
    chatbot(upgraded).invoke({"messages": [erased, HumanMessage("Hi", id="hi")]}, config("chat"))
    assert "wombat" not in text_of(upgraded.history("chat"))
    assert b"wombat" not in stored_bytes(released)


@pytest.mark.parametrize(
    ("thread_id", "message_id", "words"),
    [
        pytest.param("trip", "hotel", ["Pelican", "Albatross"], id="revised"),
        pytest.param("trip", "peanuts", ["花生過敏"], id="source of a fact"),
        pytest.param("bakery", "oven", ["Hartmann"], id="quoted in a summary"),
        pytest.param("chat", "rehearsal", ["Juniper"], id="checkpointed"),
    ],
)
def test_erasing_a_message_leaves_none_of_it(released, upgraded, thread_id, message_id, words):
    before = stored_bytes(released)
    assert upgraded.forget(thread_id=thread_id, message_id=message_id)
    after = stored_bytes(released)
    for word in words:
        assert word.encode() in before
        assert word.encode() not in after
        assert found(upgraded, word, OWNERS[thread_id]) == []
    assert ids(upgraded.history(thread_id)) == [
        kept for kept in released_ids(thread_id) if kept != message_id
    ]


def test_erasing_a_fact_takes_its_history_and_its_copies_in_checkpoints(released, upgraded):
    texts = [b"Lives in Chengdu.", b"Lives in Paris."]
    assert all(text in stored_bytes(released) for text in texts)
    (fact,) = [fact for fact in upgraded.facts("ming") if fact.text == "Lives in Chengdu."]
    assert upgraded.forget(user_id="ming", fact_id=fact.id).facts == 2
    assert not any(text in stored_bytes(released) for text in texts)
    assert history(upgraded, "trip") == EXPECTED["history"]["trip"]


def test_erasing_a_user_leaves_only_the_other(released, upgraded):
    words = ["marzipan", "Biscuit", "catamaran", "Albatross", "Juniper", "圖書館", "Account 0"]
    before = stored_bytes(released)
    assert upgraded.forget(user_id="ming").threads == 3
    after = stored_bytes(released)
    assert [word for word in words if word.encode() not in before] == []
    assert [word for word in words if word.encode() in after] == []
    assert upgraded.facts("ming") == []
    assert history(upgraded, "bakery") == EXPECTED["history"]["bakery"]
    paused = refund_agent(upgraded).get_state(config("refund"))
    assert state_data(paused, EXPECTED) == EXPECTED["state"]["refund"]


def test_migrate_leaves_the_file_as_it_is(sqlite_copy, postgres_url):
    before = Path(sqlite_copy).read_bytes()
    command("migrate", sqlite_copy, postgres_url)
    assert Path(sqlite_copy).read_bytes() == before


def test_the_database_is_named_by_option_or_variable_or_is_memory_db(
    sqlite_copy, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    threads = listed("threads", database=sqlite_copy)
    assert listed("--database", sqlite_copy, "threads") == threads
    assert listed("threads", env={"LANGMEM_ROLLING_DATABASE": sqlite_copy}) == threads
    command("threads", code=1)
    shutil.copyfile(sqlite_copy, "memory.db")
    assert listed("threads") == threads
