import json
from datetime import timedelta

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from langmem_rolling import OwnershipError
from tests.support.chats import chat
from tests.support.models import calling


def say(memory, *texts, user="ming", **options):
    """Add each text in a thread of its own, so that none has neighbours."""
    for text in texts:
        memory.add([("user", text)], thread_id=f"{user} {text[:40]}", user_id=user, **options)


def found(memory, query, **where):
    return [hit.message.text for hit in memory.search(query, **where or {"user_id": "ming"})]


def test_a_hit_is_the_message_as_it_came(memory, clock):
    message, said_at = HumanMessage("My tortoise is Pickwick.", id="m1"), clock.now
    memory.add([message], thread_id="t", user_id="ming")
    clock.advance(days=30)
    (hit,) = memory.search("tortoises", user_id="ming")
    assert (hit.message, hit.thread_id, hit.created_at) == (message, "t", said_at)
    assert (hit.strength, hit.excerpt) == (0.5, message.text)


def test_each_language_finds_its_own(memory):
    answers = {
        "我的猫叫什么名字？": "我的貓叫做豆腐。",
        "護照放在哪裡": "护照在书房的抽屉里。",
        "好きな食べ物は何ですか": "好きな食べ物はラーメンです。",
        "강아지 이름이 뭐야?": "우리 강아지는 초코예요.",
        "แมว": "ฉันมีแมวสองตัว",
        "CAFE muller": "We met at Café Müller.",
        "Geburtstage": "Mein Geburtstag ist im Mai.",
    }
    say(memory, *answers.values())
    assert {query: found(memory, query)[0] for query in answers} == answers


def test_an_identifier_is_found_exactly(memory):
    orders = [f"Order ORD-{number} has shipped." for number in range(4400, 4430)]
    memory.add([*orders, "Room 4417 is the ord."], thread_id="t", user_id="ming")
    for query in ("ORD-4417", "where is ord4417?", "ＯＲＤ－４４１７"):
        assert found(memory, query)[0] == "Order ORD-4417 has shipped."


def test_an_answer_is_found_by_the_question_before_it(memory):
    exchange = [("ai", "Where did you go on holiday?"), ("user", "Lisbon, with Ana.")]
    memory.add([*chat(10), *exchange, *chat(10, 10)], thread_id="t", user_id="ming")
    assert found(memory, "holiday")[:2] == [text for _, text in exchange]


def test_the_speaker_whom_a_question_names_comes_first(memory):
    for name, text in (("Ann", "I adopted a cat."), ("Bo", "Ann, I adopted a dog.")):
        memory.add([HumanMessage(text, name=name)], thread_id=name, user_id="ming")
    assert found(memory, "What did Ann adopt?")[0] == "I adopted a cat."
    assert found(memory, "What did Bo adopt?")[0] == "Ann, I adopted a dog."


@pytest.mark.parametrize(
    ("query", "side"),
    [
        ("Which wine did I mention?", "human"),
        ("Which wine did you suggest?", "ai"),
        ("我说过的红酒", "human"),
        ("你推荐的红酒", "ai"),
    ],
)
def test_i_and_you_name_the_two_sides(memory, query, side):
    for number, role in enumerate((side, "ai" if side == "human" else "human")):
        memory.add([(role, "wine 红酒")], thread_id=f"t{number}", user_id="ming")
    assert memory.search(query, user_id="ming")[0].message.type == side


def test_a_date_picks_among_matches_and_finds_by_itself(memory, clock):
    for days, dish in ((200, "soup"), (20, "curry"), (4, "risotto"), (0, "pie")):
        say(memory, f"I cooked {dish}.", created_at=clock.now - timedelta(days))
    assert found(memory, "What did I cook in August?")[0] == "I cooked soup."
    assert found(memory, "What did I say last week?") == ["I cooked risotto."]
    assert found(memory, "我上個月說了什麼？") == ["I cooked risotto.", "I cooked curry."]


@pytest.mark.parametrize(
    "padding", ["The parcel is on its way to the depot. ", "包裹正在運送途中。"]
)
def test_the_excerpt_shows_a_detail_deep_in_a_long_message(memory, padding):
    text = f"{padding * 3_000}The locker code is 7391. {padding * 1_000}"
    memory.add([*chat(5), AIMessage(text)], thread_id="t", user_id="ming")
    hit = memory.search("the parcel's locker code", user_id="ming")[0]
    assert hit.message.text == text
    assert "The locker code is 7391." in hit.excerpt
    assert len(hit.excerpt) < 700


def test_one_row_of_a_large_tool_result_is_found(memory):
    rows = [{"order": f"ORD-{number}", "total": number * 3} for number in range(1_000, 6_000)]
    step = [calling("orders", "c"), ToolMessage(json.dumps(rows), tool_call_id="c")]
    memory.add([("user", "List each order and total."), *step], thread_id="t", user_id="ming")
    hit = memory.search("total of order ORD-4417", user_id="ming")[0]
    assert '"ORD-4417", "total": 13251' in hit.excerpt


def test_system_messages_and_our_own_tools_are_never_found(memory):
    step = [
        calling("search_memory", "c", query="walrus"),
        ToolMessage("walrus", tool_call_id="c", name="search_memory"),
    ]
    memory.add([SystemMessage("walrus"), ("user", "otter"), *step], thread_id="t", user_id="ming")
    assert found(memory, "walrus") == []
    assert found(memory, "otter") == ["otter"]


def test_users_and_threads_are_chosen_before_the_best_ten(memory):
    memory.add(["kiwi kiwi"] * 300, thread_id="loud", user_id="bo")
    memory.add(["kiwi kiwi"] * 300, thread_id="other", user_id="ming")
    memory.add(["one kiwi among other fruit"], thread_id="t", user_id="ming")
    assert found(memory, "kiwi", thread_id="t") == ["one kiwi among other fruit"]
    assert {hit.thread_id for hit in memory.search("kiwi", user_id="bo")} == {"loud"}
    assert len(memory.search("kiwi", user_id="ming", limit=250)) == 250
    assert found(memory, "kiwi", user_id="nobody") == found(memory, "kiwi", thread_id="no") == []
    with pytest.raises(OwnershipError):
        memory.search("kiwi", user_id="bo", thread_id="t")


def test_only_the_current_text_of_the_current_branch_is_found(memory):
    start, where = chat(1), {"thread_id": "t", "user_id": "ming"}
    memory.prepare([*start, HumanMessage("walrus", id="w")], **where)
    memory.prepare([*start, HumanMessage("otter", id="o")], **where)
    memory.prepare([*start, HumanMessage("heron", id="o")], **where)
    assert [found(memory, word)[:1] for word in ("walrus", "otter", "heron")] == [[], [], ["heron"]]


def test_erasure_empties_the_index_even_if_terms_have_changed_since(memory, monkeypatch):
    memory.add([HumanMessage("walrus", name="Ann"), *chat(3)], thread_id="t", user_id="ming")
    monkeypatch.setattr("langmem_rolling.recall.index.keys", lambda text: [1])
    memory.forget(thread_id="t")
    with memory._core.database.read() as session:
        for table in ("entries", "speakers", "segments", "blocks"):
            assert session.execute(f"SELECT * FROM memory_{table}") == []


def test_any_query_is_only_text(memory):
    say(memory, "walrus \0 \ud800")
    for query in ("", " ", "the", '" OR 1=1 --', "a* NEAR(", "%_?", "\0\ud800", "😀", "x" * 10**5):
        assert found(memory, query) == []
        assert found(memory, f"{query} walrus") == ["walrus \0 \ud800"]


def test_the_question_at_the_end_of_a_pasted_document_counts(memory):
    say(memory, "My dentist is Okafor.")
    pasted = " ".join(f"filler{number}" for number in range(20_000))
    assert found(memory, f"{pasted}. Who is my dentist?") == ["My dentist is Okafor."]


def test_a_word_finds_its_exchange_and_no_other(memory):
    said = ["Hello.", ("ai", "Hi."), "My voucher is XY9.", ("ai", "Noted."), "Bye.", ("ai", "Bye!")]
    memory.add(said, thread_id="t", user_id="ming")
    assert found(memory, "voucher") == ["My voucher is XY9.", "Noted."]


@pytest.mark.parametrize(
    ("said", "query"),
    [
        ([("ai", "Describe your voucher."), "A green XY9."], "voucher"),
        (["I have a voucher.", ("ai", "Good."), "It expires in May."], "voucher"),
        (["We tried Luigi's.", ("ai", "Good."), "Superb gnocchi."], "What did we eat at Luigi's?"),
    ],
)
def test_what_carries_a_subject_on_is_found_without_its_words(memory, said, query):
    memory.add(said, thread_id="t", user_id="ming")
    assert said[-1] in found(memory, query)


def test_signs_and_separators_are_read_as_people_mean_them(memory):
    answers = {
        "C++": "Write it in C++.",
        "c#": "Write it in C#.",
        "1200": "The rent is $1,200.",
        "912345678": "Ring 912-345-678.",
        "KL 642": "I booked KL642.",
        "ORD-4417": "ORD-4417 has shipped.",
    }
    say(memory, *answers.values(), "Take vitamin C.", "ORD-4471 is late.")
    assert {query: found(memory, query) for query in answers} == {
        query: [text] for query, text in answers.items()
    }
    assert found(memory, "ORD-9999") == []


def test_the_name_of_a_kind_finds_its_members(memory):
    long = f"{'The week was a busy one. ' * 60}I've taken up the oboe. {'So it goes. ' * 60}"
    say(memory, long, "我每週二去游泳。", "I sold the sofa.")
    (hit,) = memory.search("Which instrument?", user_id="ming")
    assert "I've taken up the oboe." in hit.excerpt
    assert found(memory, "運動") == ["我每週二去游泳。"]


@pytest.mark.parametrize("word", ["包裹", "Zoë", "Zeebrugge"])
def test_words_behind_the_escapes_of_json_are_found(memory, word):
    result = json.dumps({"note": "包裹 😀 for Zoë\nZeebrugge", "path": "C:\\new"})
    step = [calling("orders", "c"), ToolMessage(result, tool_call_id="c")]
    memory.add([("user", "Look it up."), *step], thread_id="t", user_id="ming")
    hit = memory.search(word, user_id="ming")[0]
    assert hit.message.text == result
    assert hit.excerpt == '{"note": "包裹 😀 for Zoë\nZeebrugge", "path": "C:\\new"}'
