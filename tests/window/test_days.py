"""The model is told what day it is, and when each thing in its window was said."""

import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from langchain_core.messages import HumanMessage

from tests.support.chats import chat
from tests.support.memories import summariser
from tests.support.models import text_of

MING = {"thread_id": "t", "user_id": "ming"}


def turn(memory, text):
    memory.add([("user", text)], **MING)
    window = memory.prepare(**MING).messages
    memory.add([("ai", "Noted.")], **MING)
    return window


def test_a_window_with_nothing_dated_has_no_date(memory):
    turn(memory, "Hello")
    assert [message.text for message in turn(memory, "Explain tides.")] == [
        *("Hello", "Noted.", "Explain tides.")
    ]


def test_a_thread_that_resumes_is_marked_once_and_its_prefix_stays_put(memory, clock):
    turn(memory, "Hello")
    clock.advance(days=9)
    resumed = turn(memory, "Explain tides.")
    assert resumed[-1].text == (
        "[Today is Wednesday 2026-03-11. The previous message was 9 days ago.]\n\nExplain tides."
    )
    assert turn(memory, "Define entropy.")[-1].text == "Define entropy."
    clock.advance(days=1)
    later = turn(memory, "Name a moth.")
    assert later[: len(resumed)] == resumed
    assert later[-1].text == "[Today is Thursday 2026-03-12.]\n\nName a moth."
    assert "Today is" not in text_of(memory.history("t"))


def test_a_marked_window_that_is_handed_back_revises_nothing(memory, clock):
    memory.remember("Keeps bees.", user_id="ming")
    said = [HumanMessage([{"type": "text", "text": "Hello"}], id="1")]
    window = memory.prepare(said, **MING).messages
    assert [block["text"] for block in window[-1].content] == [
        *("[Today is Monday 2026-03-02.]", "Hello")
    ]
    memory.prepare([*window, ("ai", "Hi"), "Bye"], **MING)
    assert memory.history("t")[0] == said[0]


def test_a_summary_has_its_span_and_today_stays_out_of_the_system_message(open_memory, clock):
    memory = open_memory(summariser(), max_tokens=1_000, recall_tokens=0)
    for start in (0, 6, 12):
        memory.add(chat(6, start), **MING)
        clock.advance(days=2)
    notes, *said = turn(memory, "How long ago was that?")
    spans = " to ".join(re.findall('<summary .*dates="(.*)">', notes.text)).split(" to ")
    assert (spans[0], spans[-1]) == ("2026-03-02", "2026-03-06")
    assert "2026-03-08" not in notes.text
    assert said[-1].text.startswith("[Today is Sunday 2026-03-08. The previous message was 2 days")


def test_days_are_those_of_the_clocks_zone(open_memory, clock):
    clock.now = datetime(2026, 6, 10, 6, 30, tzinfo=ZoneInfo("Asia/Taipei"))
    memory, in_utc = open_memory(), clock.now.astimezone(ZoneInfo("UTC"))
    memory.add("I saw the dentist yesterday.", thread_id="old", user_id="ming", created_at=in_utc)
    memory.remember("Flies to Oslo tomorrow.", user_id="ming", created_at=in_utc)
    clock.advance(days=20)
    shown = text_of(turn(memory, "What did I do on June ninth?"))
    assert "- [2026-06-10] Flies to Oslo tomorrow. [tomorrow: 2026-06-11]\n" in shown
    assert "user: I saw the dentist yesterday. [yesterday: 2026-06-09]\n" in shown
    assert shown.count("[Today is Tuesday 2026-06-30.]") == 1


@pytest.mark.parametrize(
    ("said", "note", "question"),
    [
        ("I sold the piano three weeks ago.", "2026-02-09 to 2026-02-15", "2026-02-11"),
        ("The movers come next Friday.", "2026-03-06", "What happened on March 6?"),
        ("我前天去看了牙醫。", "2026-02-28", "2月28日我做了什麼？"),
    ],
)
def test_a_message_is_found_by_the_day_that_it_speaks_of(memory, clock, said, note, question):
    memory.add(said, thread_id="old", user_id="ming")
    memory.add("I like soup.", thread_id="x", user_id="ming", created_at=clock.now - timedelta(60))
    clock.advance(days=30)
    assert [hit.message.text for hit in memory.search(question, user_id="ming")] == [said]
    assert f": {note}]" in text_of(turn(memory, question))
    memory.forget(thread_id="old")
    with memory._core.database.read() as session:
        assert session.execute("SELECT * FROM memory_entry_days") == []


def test_the_next_month_of_a_story_is_not_taken_for_next_month(memory):
    said = "In 2019 I broke my leg, and the next month I sold my bike. I get a new bike next week."
    memory.add(said, thread_id="old", user_id="ming")
    asked = memory.prepare("When did I sell my bike?", thread_id="t", user_id="ming").messages[-1]
    assert "[next week: " in asked.text and "next month: " not in asked.text


@pytest.mark.parametrize(
    ("days", "question", "heading"),
    [
        (26, "How many days ago was the chimney swept?", "[2026-03-02 (26 days ago) archive:1]"),
        (1, "烟囱是多久以前扫的？", "[2026-03-02 (1 day ago) archive:1]"),
        (0, "When was the chimney swept?", "[2026-03-02 archive:1]"),
        (26, "Who swept the chimney?", "[2026-03-02 archive:1]"),
    ],
)
def test_a_question_about_time_is_given_each_excerpts_age(memory, clock, days, question, heading):
    memory.add("The chimney was swept. 烟囱扫过了。", thread_id="old", user_id="ming")
    clock.advance(days=days)
    assert f"{heading} user: The chimney" in turn(memory, question)[-1].text


@pytest.mark.parametrize("as_blocks", [False, True])
def test_recall_stands_between_the_days_mark_and_the_question(memory, clock, as_blocks):
    memory.add("The chimney was swept.", thread_id="old", user_id="ming")
    turn(memory, "Hello")
    clock.advance(days=9)
    question = "Tell me this.\n\nWho swept the chimney?"
    text = turn(memory, [{"type": "text", "text": question}] if as_blocks else question)[-1].text
    in_order = rf"\[Today is [^]]* 9 days ago.]\s*<recalled>.*</recalled>\s*{re.escape(question)}"
    assert re.fullmatch(in_order, text, re.DOTALL)
