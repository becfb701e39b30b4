"""Recall in chats with an assistant that answers at length."""

import random
from datetime import timedelta
from pydoc_data.topics import topics

import pytest

from langmem_rolling import RollingMemory
from langmem_rolling.recall.small_talk import is_small_talk
from tests.support.memories import Clock
from tests.support.models import count

WORDS = [word for word in " ".join(topics.values()).split() if word.isalpha()]
SAID = "My greenhouse budget is 900 euros."


def essay(seed, extra):
    words = random.Random(seed).choices(WORDS, k=500) + extra.split()
    return " ".join(random.Random(seed).sample(words, len(words))) + "."


@pytest.fixture(scope="module")
def archive():
    clock = Clock()
    with RollingMemory(database=":memory:", clock=clock, tokenizer=count) as memory:
        for number in range(40):
            extra = "greenhouse budget " * 4 + ("river capital worked" if number % 8 else "")
            said = [f"Go on to part p{number}x.", ("ai", essay(number, extra))]
            memory.add(said, thread_id=f"essay {number}", user_id="ming")
        for text in (SAID, "I can't stand coriander.", "Parcel PKG-7731 came damaged."):
            memory.add([text, ("ai", "Noted.")], thread_id=text, user_id="ming")
        yield memory


def recalled(memory, *messages):
    context = memory.prepare(list(messages), thread_id="asking", user_id="ming")
    memory.forget(thread_id="asking", scrub=False)
    return [hit.message.text for hit in context.recalled]


def test_long_replies_do_not_crowd_out_what_the_user_said(archive):
    assert recalled(archive, "What is my greenhouse budget?")[0] == SAID
    assert recalled(archive, "What did you say about the greenhouse budget?")[0] != SAID


@pytest.mark.parametrize(
    "text", ["Perfect, that worked", "Which river runs through the capital of Laos?"]
)
def test_a_word_that_matches_by_chance_recalls_nothing(archive, text):
    assert recalled(archive, text) == []


def test_an_identifier_is_enough_in_any_turn(archive):
    turn = "Draft a stern letter to the courier firm about compensation, quoting PKG-7731."
    assert recalled(archive, turn)[0] == "Parcel PKG-7731 came damaged."


def test_advice_brings_back_a_preference_that_shares_no_word_with_it(archive):
    assert "I can't stand coriander." in recalled(archive, "Can you recommend a Mexican starter?")


def test_a_long_turn_fills_its_room_with_both_sides(archive):
    told = "I am thinking about glass, staging, heaters and vents for the spring. " * 5
    found = recalled(archive, f"{told}How should I spend my greenhouse budget?")
    assert SAID in found
    assert sum(len(text) > 1_000 for text in found) == 9


@pytest.mark.parametrize(
    "text",
    ["Perfect, that worked", "Great, that fixed it!", "I'll give that a try", "太好了，搞定了"],
)
def test_a_reaction_is_small_talk(text):
    assert is_small_talk(text)


@pytest.mark.parametrize(
    "text", ["What's the plan?", "my job", "Did that work for Ann?", "What did you think?"]
)
def test_everyday_words_can_still_ask(text):
    assert not is_small_talk(text)


def test_a_long_follow_up_leans_on_the_turn_before(memory):
    for text in ("Mei's birthday is 3 May.", "Tom's birthday is 9 June."):
        memory.add(text, thread_id=text, user_id="ming")
    follow_up = (
        "Oh, and before I forget all about it again, could you remind me when her birthday is?"
    )
    assert recalled(memory, "I'm visiting Mei.", ("ai", "Enjoy."), follow_up)[0].startswith("Mei")


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        (["What did we discuss on March twelfth?"], "kayaks"),
        (["What did we chat about on the twenty-second of March?"], "lutes"),
        (["What did we talk about in our first conversation?"], "kilns"),
        (["What did we discuss two sessions ago?"], "kayaks"),
        (["What did we talk about last time?"], "lutes"),
        (["我们第二次对话聊了什么？"], "kayaks"),
        (["We talked on March 12th.", ("ai", "We did."), "Can you summarize that chat?"], "kayaks"),
        (["We talked 30 days ago.", ("ai", "Shall I sum it up?"), "Yes, please."], "kilns"),
        (["We talked 30 days ago.", ("ai", "About kilns."), "Perfect, thanks."], None),
    ],
)
def test_a_conversation_is_found_by_its_time(memory, clock, turns, expected):
    for subject in ("kilns", "kayaks", "lutes"):
        memory.add([f"Explain {subject}.", ("ai", f"On {subject}:")], thread_id="t", user_id="ming")
        clock.advance(days=10)
    wanted = [f"Explain {expected}.", f"On {expected}:"] if expected else []
    assert sorted(recalled(memory, *turns)) == wanted


def test_a_long_period_is_recalled_from_end_to_end(open_memory, clock):
    memory = open_memory(max_tokens=16_000)
    for day in range(28):
        said = [f"Note n{day}x{n}." for n in range(10)]
        moment = clock.now - timedelta(29 - day)
        memory.add(said, thread_id=f"t{day}", user_id="ming", created_at=moment)
    days = {int(text[6:].partition("x")[0]) for text in recalled(memory, "Summarize last month.")}
    assert len(days) > 20


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ("Ferries make me queasy, so I stay away from them.", True),
        ("As a lodger I can't keep a dog.", True),
        ("I don't know what you mean.", False),
        ("That didn't compile for me.", False),
        ("I planted leeks.", False),
    ],
)
def test_a_limit_stated_in_any_words_comes_back_for_advice(memory, said, expected):
    memory.add(said, thread_id="t", user_id="ming")
    assert recalled(memory, "Can you recommend a weekend outing?") == [said] * expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Oh, how damaged", []),
        ("Ok, chase up the damaged parcel", ["Parcel PKG-7731 came damaged."]),
    ],
)
def test_a_reaction_needs_more_than_one_word_to_recall(archive, text, expected):
    assert recalled(archive, text)[:1] == expected


def test_that_one_points_to_the_past(archive):
    asked = "What was that parcel from the Danish ceramics wholesaler?"
    assert recalled(archive, asked)[0] == "Parcel PKG-7731 came damaged."
    assert recalled(archive, asked.replace("that", "the first")) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Plan a weekend trip to Ghent.", ["I hate hostels."]),
        ("Make up a bedtime story.", []),
        ("Who opened the first hotel?", []),
        ("What are good names for a boat?", ["I hate hostels.", "I never eat eel."]),
    ],
)
def test_a_request_brings_back_the_preferences_on_its_topic(memory, text, expected):
    for said in ("I hate hostels.", "I never eat eel."):
        memory.add(said, thread_id=said, user_id="ming")
    assert sorted(recalled(memory, text)) == expected


def test_a_search_for_a_word_gives_no_preference_that_lacks_it(archive):
    assert archive.search("I crave a trombone", user_id="ming") == []
