"""What the model was given for a past reply."""

import io
import json
from datetime import timedelta
from itertools import count

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage

from langmem_rolling import InvalidInputError, OwnershipError
from tests.support.chats import chat, config, play
from tests.support.graphs import stored_bytes
from tests.support.memories import summariser
from tests.support.models import ScriptedModel, calling, text_of

LOCKER = "My locker code is 7391."
QUESTION = "What is my locker code?"


def replying(*first):
    """A model that gives these replies, and then others with the ids r0, r1 and so on."""
    script, numbers = list(first), count()
    return ScriptedModel(
        reply=lambda _: script.pop(0) if script else AIMessage("Noted.", id=f"r{next(numbers)}")
    )


def answered(memory):
    """Have a reply with the id "r" written from a fact, summaries and recall. Return its window."""
    memory.add(HumanMessage(LOCKER, id="locker"), thread_id="old", user_id="ming")
    memory.remember("Lives in Paris.", user_id="ming")
    play(memory, chat(14), user_id="ming")
    context = memory.prepare([*chat(14), HumanMessage(QUESTION, id="q")], thread_id="t")
    memory.add(AIMessage("7391", id="r"), thread_id="t")
    return context


def gist(given):
    recalled = [(hit.thread_id, hit.message.id, hit.excerpt) for hit in given.recalled]
    return (
        [fact.text for fact in given.facts],
        given.summaries,
        recalled,
        given.tokens,
        given.missing,
    )


async def test_a_reply_is_explained_as_it_was_written_whatever_came_later(open_memory, clock):
    memory = open_memory(summariser())
    context = answered(memory)
    clock.advance(days=1)
    (paris,) = memory.facts("ming")
    memory.remember("Lives in Berlin.", user_id="ming", replaces=paris.id)
    memory.add(chat(30, first=14), thread_id="t")
    memory.prepare(thread_id="t")

    given = await open_memory().aexplain("t", "r")
    assert [(fact.text, fact.valid_until) for fact in given.facts] == [(paris.text, clock.now)]
    assert "\n\n".join(given.summaries) == context.summary
    assert gist(given)[2] == [("old", "locker", LOCKER)]
    assert given.recalled[0].score == pytest.approx(context.recalled[0].score, abs=0.001)
    assert (given.tokens, given.limit, given.missing) == (context.tokens, 1_000, 0)
    (ref,) = [entry.ref for entry in memory.transcript("t") if entry.message.id == "r"]
    assert gist(memory.explain("t", ref, user_id="ming")) == gist(given)


def test_an_excerpt_of_a_long_message_is_the_one_that_was_sent(open_memory):
    memory = open_memory(max_tokens=4_000)
    memory.add(
        "起 filler. " * 500 + LOCKER + " More filler…" * 500, thread_id="old", user_id="ming"
    )
    (sent,) = memory.prepare(QUESTION, thread_id="t", user_id="ming").recalled
    memory.add(AIMessage("7391", id="r"), thread_id="t")
    assert [hit.excerpt for hit in memory.explain("t", "r").recalled] == [sent.excerpt]
    assert LOCKER in sent.excerpt[1:-1]


@pytest.mark.parametrize("checkpointed", [False, True])
def test_the_stream_gives_the_same_before_each_reply(memory, checkpointed):
    memory.add(LOCKER, thread_id="old", user_id="ming")
    memory.remember("Lives in Paris.", user_id="ming")
    step = calling("search_memory", "c", query="weather")
    model, saver = replying(step), memory.checkpointer() if checkpointed else None
    agent = create_agent(
        model, memory.tools()[:1], middleware=[memory.middleware()], checkpointer=saver
    )
    seen = list(agent.stream({"messages": QUESTION}, config(), stream_mode=["custom", "messages"]))

    assert [mode for mode, _ in seen][:2] == ["custom", "messages"]
    events = json.loads(json.dumps([data for mode, data in seen if mode == "custom"]))
    replies = [message.id for message in memory.history("t") if message.type == "ai"]
    heading = {"type": "langmem_rolling.recall", "thread_id": "t"}
    assert events == [heading | memory.explain("t", reply).to_dict() for reply in replies]
    assert events[0]["tokens"] < events[1]["tokens"]
    for event, window in zip(events, model.calls, strict=True):
        assert [hit["excerpt"] for hit in event["recalled"]] == [LOCKER]
        assert [fact["text"] for fact in event["facts"]] == ["Lives in Paris."]
        assert LOCKER in text_of(window)


def test_a_regenerated_reply_and_the_one_that_it_replaced_each_have_their_own(memory):
    agent = create_agent(replying(), middleware=[memory.middleware()])
    asked = {"messages": [HumanMessage(QUESTION, id="q")]}
    agent.invoke(asked, config())
    memory.remember("Lives in Paris.", user_id="ming")
    agent.invoke(asked, config())
    assert [message.id for message in memory.history("t")] == ["q", "r1"]
    assert [len(memory.explain("t", reply).facts) for reply in ("r0", "r1")] == [0, 1]


def test_a_reply_that_comes_with_the_next_list_is_explained_too(memory):
    memory.add(LOCKER, thread_id="old", user_id="ming")
    memory.prepare([QUESTION], thread_id="t", user_id="ming")
    memory.prepare([QUESTION, ("ai", "7391"), "Thanks"], thread_id="t")
    assert gist(memory.explain("t", memory.transcript("t")[1].ref))[2] == [("old", None, LOCKER)]


def test_what_is_erased_is_counted_and_not_shown(open_memory, database):
    memory = open_memory(summariser())
    answered(memory)
    before = memory.explain("t", "r")
    memory.forget(thread_id="old")
    memory.forget(fact_id=before.facts[0].id)
    memory.forget(message_id="u0")
    # The summary is written again, which isn't what the model read.
    assert memory.prepare(thread_id="t").summary
    assert gist(memory.explain("t", "r")) == ([], before.summaries[1:], [], before.tokens, 4)
    assert b"locker code is" not in stored_bytes(database)
    memory.forget(message_id="r")
    with pytest.raises(InvalidInputError, match="has no reply 'r'"):
        memory.explain("t", "r")


def test_words_that_were_revised_since_are_not_passed_off_as_given(memory):
    answered(memory)
    memory.prepare(HumanMessage("My locker code is 0000.", id="locker"), thread_id="old")
    given = memory.explain("t", "r")
    assert (given.recalled, given.diary, given.missing) == ([], [], 2)


def test_only_a_reply_of_ones_own_thread_is_explained(memory):
    memory.add(
        [HumanMessage("Hi", id="q"), AIMessage("Hello", id="r")], thread_id="t", user_id="ming"
    )
    assert memory.explain("t", "r") is None
    for thread_id, message_id in [("t", "q"), ("t", "none"), ("none", "r"), ("t", "archive:99")]:
        with pytest.raises(InvalidInputError, match="has no reply"):
            memory.explain(thread_id, message_id)
    with pytest.raises(OwnershipError):
        memory.explain("t", "r", user_id="ada")


def test_an_export_carries_explanations_to_another_database(open_memory, clock, tmp_path):
    memory = open_memory(summariser())
    answered(memory)
    path = memory.export(tmp_path / "ming.jsonl", user_id="ming")
    with type(memory)(database=":memory:", clock=clock) as other:
        other.add(chat(3), thread_id="hers", user_id="ada", created_at=clock.now - timedelta(1))
        other.remember("Keeps bees.", user_id="ada")
        assert other.import_file(path, user_id="ming").skipped == ()
        assert gist(other.explain("t", "r")) == gist(memory.explain("t", "r"))
        again = other.export(io.BytesIO(), user_id="ming", format="jsonl")
        assert again.getvalue() == path.read_bytes()

    memory.export(path, thread_id="t")
    with type(memory)(database=":memory:") as other:
        other.import_file(path, user_id="ming")
        given = other.explain("t", "r")
        assert (given.facts, given.recalled, given.missing) == ([], [], 3)
