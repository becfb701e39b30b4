"""Room by need: what a turn recalls, how much of it, and what it never shows."""

import json
from datetime import UTC, datetime, timedelta, timezone

import pytest
from langchain_core.documents import Document
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.runnables import RunnableLambda

from langmem_rolling import RollingMemory
from langmem_rolling.recall import index
from langmem_rolling.storage import messages, postings
from tests.support.models import ScriptedModel, calling

LIMIT = 8_000
DIARY = [f"I spent {number} euros on item{number}x at the market." for number in range(200)]
SPENT = "How much have I spent in all?"


def say(memory, *texts, **options):
    for text in texts:
        memory.add([("user", text)], thread_id=text[-60:], user_id="ming", **options)


def ask(memory, *said, **options):
    context = memory.prepare(list(said), thread_id="asking", user_id="ming", **options)
    memory.forget(thread_id="asking", scrub=False)
    return context


def texts(context):
    return [hit.message.text for hit in context.recalled]


def with_diary(open_memory, **options):
    memory = open_memory(max_tokens=LIMIT, **options)
    said = [
        one
        for n, text in enumerate(DIARY)
        for one in (text if n % 2 else f"Note n{n}x.", ("ai", "Ok."))
    ]
    memory.add(said, thread_id="diary", user_id="ming")
    return memory


def test_room_follows_need(open_memory, clock):
    memory = with_diary(open_memory)
    clock.advance(days=1)
    say(memory, "My locker code is 4417.")
    assert ask(memory, "Thanks!").recalled == []
    assert LIMIT / 20 < ask(memory, "I spent too much at the market.").tokens < LIMIT / 10 + 30
    assert LIMIT / 4 < ask(memory, SPENT).tokens < LIMIT / 2
    assert texts(ask(memory, "What is my locker code?")) == ["My locker code is 4417."]


def test_a_request_for_help_with_ones_own_things_is_an_ordinary_turn(open_memory):
    memory = with_diary(open_memory)
    for turn in (
        "How do I cut my spending?",
        "My market stall is failing, what now?",
        "帮我看看我的 market 预算？",
    ):
        assert ask(memory, turn).tokens < LIMIT / 10 + 40


def test_a_short_request_for_advice_gets_more_room_for_many_tastes(open_memory):
    memory = open_memory(max_tokens=LIMIT)
    said = [f"I love the market, where prices are {n} euros." for n in range(100)]
    memory.add([*said, *(f"Note n{n}x." for n in range(300))], thread_id="t", user_id="ming")
    assert LIMIT / 8 < ask(memory, "Which market would you recommend?").tokens < LIMIT / 4
    assert LIMIT / 20 < ask(memory, "What are the prices at a market?").tokens < LIMIT / 10 + 30


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ("What was the first instrument I ever learned?", ["I grew up with an oboe.", "I hiked."]),
        ("What happens if I mix bleach and ammonia?", []),
    ],
)
def test_a_question_is_about_the_past_if_its_i_is_no_supposition(memory, asked, expected):
    say(memory, "I grew up with an oboe.", "I hiked.")
    assert texts(ask(memory, asked)) == expected


def test_a_summary_is_given_both_sides_of_the_talk(open_memory):
    memory = open_memory(max_tokens=LIMIT)
    memory.add([f"I dug bed{n}x of the garden." for n in range(60)], thread_id="a", user_id="ming")
    memory.add([f"I sold lot{n}x." for n in range(200)], thread_id="b", user_id="ming")
    reply = f"Drain the garden first. {'Then lay the pipes with care. ' * 60}"
    memory.add([("ai", reply)], thread_id="c", user_id="ming")
    assert reply in texts(ask(memory, "Summarize how my garden came along."))
    assert reply not in texts(ask(memory, "How did my garden come along?"))


def test_a_question_about_the_past_gets_the_diary_of_the_threads_that_it_quotes(open_memory, clock):
    def reply(_):
        entry = {"conversation": 1, "text": f"Settled matter{len(model.calls)}x."}
        return json.dumps({"facts": [], "diary": [entry]})

    memory = open_memory(model := ScriptedModel(reply=reply), max_tokens=16_000)
    for text in DIARY[:12]:
        memory.prepare(text, thread_id=text, user_id="ming")
        clock.advance(days=1)

    def entries(turn):
        return ask(memory, turn).messages[-1].text.count("In an earlier conversation: Settled")

    # The window opens with the latest three.
    assert entries(SPENT) == 9
    assert entries("I spent too much at the market.") == 0


@pytest.mark.parametrize("most", [300, 5_000])
def test_recall_tokens_is_the_most_and_may_all_be_used(open_memory, most):
    tokens = ask(with_diary(open_memory, recall_tokens=most), SPENT).tokens
    assert most / 2 < tokens < most + 30


def test_a_turns_tool_calls_leave_its_recall_as_it_was(open_memory):
    memory, where = with_diary(open_memory), {"thread_id": "t", "user_id": "ming"}
    said = [HumanMessage(SPENT, id="q")]
    first = memory.prepare(said, **where).messages[-1].text
    said += [calling("bank", "c"), ToolMessage("row " * 1_000, tool_call_id="c")]
    for reader in (memory, open_memory(max_tokens=LIMIT)):
        assert reader.prepare(said, **where).messages[-3].text == first


def test_the_users_own_words_answer_a_question_that_shares_none(memory):
    memory.add(
        ["I grew up in Tromso.", ("ai", "Chilly."), "Why is ice slippery?"],
        thread_id="t",
        user_id="ming",
    )
    (hit,) = ask(memory, "Where did I spend my childhood?").recalled
    assert (hit.excerpt, hit.reason, hit.matched) == ("I grew up in Tromso.", "room", False)


@pytest.mark.parametrize(
    ("old", "new", "question"),
    [
        ("I live in Leeds.", "I moved to Bristol last week.", "Where do I live?"),
        ("My dentist is Okafor.", "I see Dr Lindqvist now.", "Who is my dentist?"),
        ("我在青松物流工作。", "我上个月跳槽到白鹭科技了。", "我在哪里工作？"),
    ],
)
def test_an_update_in_other_words_comes_with_the_old_answer(memory, clock, old, new, question):
    say(memory, old)
    clock.advance(days=80)
    say(memory, new)
    assert texts(ask(memory, question)) == [old, new]


def test_each_hit_says_why_it_came(memory, clock):
    memory.add(["My kettle is red.", ("ai", "Noted.")], thread_id="t", user_id="ming")
    clock.advance(days=1)
    say(memory, "I sold the piano.")
    reasons = [hit.reason for hit in ask(memory, "What colour is my kettle?").recalled]
    assert reasons == ["words", "neighbour", "room"]
    assert {hit.reason for hit in ask(memory, "What did I say yesterday?").recalled} == {"date"}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda words, n: f'Details:\n```json\n{{"seq": {n}, "from": "Robin Vale"}}\n```\n\n{words}',
        lambda words, n: f"[Telegram Robin 2026-03-{n + 1:02} 14:{n:02} UTC] {words}",
        lambda words, n: f"{words}\n\n<context>Page: dashboard. Plan: premium.</context>",
        lambda words, n: f"【来自微信用户王小明】{words}",
    ],
)
@pytest.mark.parametrize("count", [4, 40])
def test_an_applications_header_counts_for_nothing(memory, wrap, count):
    said = ["My locker code is 4417.", *(f"Explain topic{n}x." for n in range(1, count))]
    for number, words in enumerate(said):
        memory.add([wrap(words, number % 28), ("ai", "Done.")], thread_id=words, user_id="ming")
    for idle in ("Thanks!", "How deep is Lake Baikal?"):
        assert ask(memory, wrap(idle, 2)).recalled == []
    assert set(texts(ask(memory, wrap("What's my locker code?", 2)))) - {"Done."} == {
        wrap(said[0], 0)
    }


@pytest.mark.parametrize(
    ("said", "asked"),
    [
        ("Ravintola Savotta oli ihana.", "Muistatko vielä, mikä se ravintola oli, josta puhuimme?"),
        ("Daktari wangu ni Okafor.", "Unakumbuka nilikuambia jina la daktari juzi jioni?"),
        (
            "Стоматолога зовут Окафор.",
            "Напомни, пожалуйста, как фамилия того стоматолога из центра?",
        ),
    ],
)
def test_a_question_in_a_language_with_no_patterns_gets_its_matches(open_memory, said, asked):
    memory = with_diary(open_memory)
    say(memory, said)
    assert texts(ask(memory, asked)) == [said]


def test_a_message_with_no_entry_comes_back_by_no_path(memory, clock):
    said = ["My kettle is red.", "I have gout.", "I sold the piano."]
    memory.add(said, thread_id="t", user_id="ming")
    (ref,) = (hit.ref for hit in memory.search("gout", user_id="ming") if hit.matched)
    with memory._core.database.write() as session:
        index.remove(session, messages.records(session, 1, [messages.parse_ref(ref)]))
    clock.advance(days=1)
    for question in ("What did I say yesterday?", "What is my kettle?", "What are my ailments?"):
        assert set(texts(ask(memory, question))) - {said[2]} == {said[0]}


def test_unasked_recall_shows_no_credential(open_memory):
    key = "-----BEGIN PRIVATE KEY-----\n" + "staging Zm9vYmFy\n" * 200 + "-----END PRIVATE KEY-----"
    document = Document("The staging password: Tr0ub4dor&3", metadata={"source": "wiki"})
    memory = open_memory(retrievers=[RunnableLambda(lambda _: [document])])
    say(memory, f"Keep this for staging.\n{key}")
    context = ask(memory, "What did I say about staging?")
    assert [(hit.excerpt, hit.reason) for hit in context.recalled] == [
        ("Keep this for staging.\n[secret at archive:1]", "words"),
        ("The staging password: [secret]", "retriever"),
    ]
    assert key in context.recalled[0].message.text


def test_tomorrow_is_read_by_the_speakers_own_clock(memory):
    evening = datetime(2026, 3, 10, 19, tzinfo=timezone(timedelta(hours=-7)))
    say(memory, "My dentist appointment is tomorrow.", created_at=evening)
    assert "[tomorrow: 2026-03-11]" in ask(memory, "When is my dentist?").messages[-1].text


def test_yesterday_is_the_users(open_memory):
    memory = open_memory(clock=lambda: datetime(2026, 3, 12, 2, tzinfo=UTC))
    for text, day in (("I sold the piano.", 10), ("I painted the fence.", 11)):
        say(memory, text, created_at=datetime(2026, 3, day, 18, tzinfo=UTC))
    question, zone = "What did I say yesterday?", "America/Los_Angeles"
    assert texts(ask(memory, question)) == ["I painted the fence."]
    assert texts(ask(memory, question, timezone=zone)) == ["I sold the piano."]
    retriever = memory.as_retriever(user_id="ming")
    found = retriever.invoke(question, {"configurable": {"timezone": zone}})
    assert [document.page_content for document in found] == ["I sold the piano."]


def test_an_ambiguous_date_is_searched_both_ways_and_not_between(memory):
    for text, month, day in (("A kettle.", 4, 3), ("A fence.", 3, 4), ("A piano.", 3, 20)):
        say(memory, text, created_at=datetime(2024, month, day, 12, tzinfo=UTC))
    assert texts(ask(memory, "What did I say on 03/04/2024?")) == ["A kettle.", "A fence."]


def test_messages_get_the_same_terms_together_as_one_by_one():
    said = ["Kedim hasta", "Kedimin adı Pamuk", "Kedim uyudu", "I hate eel.", "我的貓叫豆腐"]

    def indexed(batches):
        with RollingMemory(database=":memory:") as memory:
            for batch in batches:
                memory.add(batch, thread_id="t", user_id="ming")
            with memory._core.database.read() as session:
                blocks = session.execute("SELECT postings FROM memory_blocks")
        return sorted(postings._join([data for (data,) in blocks]).tolist())

    assert indexed([said]) == indexed([[text] for text in said])
