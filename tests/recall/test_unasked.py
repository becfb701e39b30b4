from datetime import timedelta
from itertools import count

import pytest
from langchain_core.messages import HumanMessage

from langmem_rolling.recall.small_talk import is_small_talk
from langmem_rolling.recall.strength import strength
from tests.support.chats import chat

THREADS = (f"thread {number}" for number in count())
BIKE = "My bicycle is a green Brompton."


@pytest.fixture
def memory(open_memory):
    return open_memory(max_tokens=4_000)


def say(memory, *texts):
    for text in texts:
        memory.add([("user", text)], thread_id=next(THREADS), user_id="ming")


def recalled(memory, *messages, thread=None):
    context = memory.prepare(list(messages), thread_id=thread or next(THREADS), user_id="ming")
    return [hit.message.text for hit in context.recalled]


def strength_of(memory, text):
    hits = memory.search(text, user_id="ming")
    return next(hit.strength for hit in hits if hit.message.text == text)


@pytest.mark.parametrize(
    "text",
    [
        *("Hi!", "ok thanks", "Thank you so much!", "How are you today?", "Good morning", "👍", ""),
        *("What's up?", "sounds good", "你好", "謝謝你！", "好的，明白了", "哈哈哈", "你好吗？"),
        *("ありがとうございます", "감사합니다", "Nice to meet you!"),
        *("You're the best", "謝謝你的幫忙", "わかりました", "よろしくお願いします", "고맙습니다"),
    ],
)
def test_small_talk_is_known(text):
    assert is_small_talk(text)


@pytest.mark.parametrize(
    "text",
    [
        *("Thanks! And my order?", "and her?", "why?", "Who am I?", "4417", "猫", "她呢？"),
        *("你好，我的貓呢", "我的爱好", "银行", "What did I say today?", "What did I get?"),
    ],
)
def test_a_short_question_is_not_small_talk(text):
    assert not is_small_talk(text)


def test_nothing_comes_back_for_small_talk_or_another_subject(memory):
    say(memory, "Thanks, good morning!", BIKE)
    assert recalled(memory, "Good morning, thanks!") == []
    assert recalled(memory, "Explain photosynthesis.") == []
    assert recalled(memory, "Which bicycle do I own?") == [BIKE]


def test_what_the_window_shows_is_left_out_and_crowds_nothing_out(memory):
    say(memory, BIKE)
    shown = [
        message for n in range(60) for message in (("user", "bicycle"), ("ai", f"bicycle {n}"))
    ]
    assert recalled(memory, *shown, "Which bicycle do I own?") == [BIKE]


def test_recall_can_keep_to_its_thread(open_memory):
    memory = open_memory(recall_scope="thread")
    say(memory, BIKE)
    own = "That bicycle was stolen."
    assert recalled(memory, own, ("ai", "Oh."), *chat(30), "Which bicycle?")[0] == own
    assert recalled(memory, "Which bicycle?") == []


@pytest.mark.parametrize(
    ("wanted", "other", "before", "follow_up"),
    [
        (
            "Mei's birthday is 3 May.",
            "Tom's birthday is 9 June.",
            "I'm visiting Mei.",
            "And her birthday?",
        ),
        ("小美的生日是五月。", "阿强的生日是六月。", "我要去看小美。", "那她的生日呢？"),
    ],
)
def test_a_follow_up_leans_on_the_turn_before(memory, wanted, other, before, follow_up):
    say(memory, wanted, other)
    assert recalled(memory, follow_up)[0] == other
    assert recalled(memory, before, ("ai", "Enjoy."), follow_up)[0] == wanted


def test_a_wordy_chinese_question_finds_a_year_old_answer(memory, clock):
    say(memory, "我妹妹住在高雄，是一名護士。")
    clock.advance(days=365)
    assert recalled(memory, "帮我写一个排序算法") == []
    assert recalled(memory, "你還記得我妹妹是做什麼工作的嗎？")[0] == "我妹妹住在高雄，是一名護士。"


def test_a_match_brings_its_answer_but_not_the_questions_that_follow(memory):
    said = [("user", "What is my lock's code?"), ("ai", "It is 7391."), ("user", "Will it rain?")]
    memory.add([*said, ("ai", "No."), *chat(3)], thread_id="t", user_id="ming")
    assert recalled(memory, "The lock code, please.") == [text for _, text in said[:2]]
    assert "Will it rain?" not in recalled(memory, "Was it 7391?")


def test_a_new_subject_does_not_lean_back(memory):
    say(memory, BIKE)
    assert recalled(memory, "About my bicycle.", ("ai", "Yes?"), "Explain photosynthesis.") == []


def test_a_date_alone_brings_its_days_back(memory, clock):
    say(memory, "I sold the piano.")
    clock.advance(days=10)
    say(memory, BIKE)
    clock.advance(days=1)
    assert recalled(memory, "What did I say yesterday?") == [BIKE]


def test_a_value_is_not_recalled_without_its_update_beside_a_match_in_the_window(memory):
    old, new = "My accountant is Halloran.", "Do you like your accountant? Mine is now Petrova."
    say(memory, old, new)
    shown = ["I had to shut my Barclays account.", ("ai", "Oh dear.")]
    memory.add(shown, thread_id="t", user_id="ming")
    assert recalled(memory, "Who is my accountant?", thread="t") == [old, new]


def test_strength_halves_with_each_half_life():
    month = timedelta(30)
    assert [strength(n * month, month) for n in (-1, 0, 1, 2)] == [1, 1, 0.5, 0.25]
    assert strength(2 * month, month, mentions=1) == 0.5
    assert strength(99 * month, None) == 1


def test_the_newer_of_two_equals_wins_and_a_better_match_beats_both(memory, clock):
    say(memory, "My locker code is 1111.")
    clock.advance(days=365)
    memory.add(["My locker is blue."], thread_id="new", user_id="ming")
    long_ago = clock.now - timedelta(90)
    memory.add(["My locker is grey."], thread_id="old", user_id="ming", created_at=long_ago)
    found = [hit.message.text for hit in memory.search("locker code", user_id="ming")]
    assert found == ["My locker code is 1111.", "My locker is blue.", "My locker is grey."]


@pytest.mark.parametrize(("days", "expected"), [(1, [BIKE]), (365, [])])
def test_a_faded_memory_needs_a_stronger_match(memory, clock, days, expected):
    say(memory, BIKE)
    clock.advance(days=days)
    assert recalled(memory, "Suggest green paint, tiles, rugs and lamps for a hall.") == expected
    assert recalled(memory, "What make is my bicycle?") == [BIKE]


@pytest.mark.parametrize("mention", [recalled, say])
def test_a_mention_restores_a_memory_which_then_fades_more_slowly(memory, clock, mention):
    say(memory, BIKE, "I sold the piano.")
    clock.advance(days=60)
    mention(memory, "The Brompton bicycle has a puncture.")
    assert (strength_of(memory, BIKE), strength_of(memory, "I sold the piano.")) == (1, 0.25)
    clock.advance(days=60)
    assert strength_of(memory, BIKE) == 0.5


def test_a_retried_turn_is_one_mention(open_memory, clock):
    say(open_memory(), BIKE)
    clock.advance(days=60)
    for _ in range(2):
        memory = open_memory()
        recalled(memory, HumanMessage("Where is my bicycle?", id="q"), thread="t")
        clock.advance(days=30)
    assert strength_of(memory, BIKE) == 0.5


def test_being_searched_shown_or_said_by_the_assistant_restores_nothing(memory, clock):
    memory.add([BIKE, ("ai", "Those fold well.")], thread_id="t", user_id="ming")
    clock.advance(days=30)
    memory.search("fold", user_id="ming")
    memory.add([("ai", "Those fold well indeed.")], thread_id="other", user_id="ming")
    assert "Those fold well." in recalled(memory, "Which bicycle do I own?")
    assert strength_of(memory, "Those fold well.") == 0.5


@pytest.mark.parametrize(
    ("said", "unrelated", "related"),
    [
        ("I work at the best zoo in the world.", "How does a jet engine work?", "Where do I work?"),
        ("Help me write to the landlord.", "Help me write a sonnet.", "Has the landlord replied?"),
        ("幫我寫一封信給房東。", "帮我写一首关于大海的诗", "房东回信了吗？"),
        ("我在台積電工作。", "請解釋一下光合作用", "我在哪里工作？"),
        ("おすすめの本を教えてください。", "光合成について教えてください。", "おすすめの本は？"),
        ("좋은 소설을 추천해 주세요.", "광합성을 설명해 주세요.", "그 소설 제목이 뭐였지?"),
    ],
)
def test_an_everyday_word_alone_recalls_and_restores_nothing(
    memory, clock, said, unrelated, related
):
    say(memory, said)
    clock.advance(days=15)
    assert recalled(memory, unrelated) == []
    assert strength_of(memory, said) == pytest.approx(0.5**0.5)
    assert said in recalled(memory, related)


@pytest.mark.parametrize(
    ("said", "mention"),
    [
        ("I adopted a kitten.", "The kitten scratched the sofa, so I ordered a new cover online."),
        ("我養了一隻貓，名字叫豆腐。", "我的貓生病了"),
        ("犬の名前はポチです。", "ポチと散歩に行きました"),
    ],
)
def test_one_telling_word_brings_a_subject_up_again(memory, clock, said, mention):
    say(memory, said)
    clock.advance(days=30)
    assert recalled(memory, mention) == [said]
    assert strength_of(memory, said) == 1


@pytest.mark.parametrize(
    "question",
    ["Summarize our conversation from yesterday", "昨日何を話しましたか？", "어제 무슨 얘기 했지?"],
)
def test_a_day_comes_back_however_it_is_asked_for(memory, clock, question):
    say(memory, "I sold the piano.")
    clock.advance(days=2)
    say(memory, BIKE)
    clock.advance(days=1)
    assert recalled(memory, question) == [BIKE]


@pytest.mark.parametrize("question", ["Is it going to rain?", "Is there life on Mars?"])
def test_an_it_that_refers_to_nothing_does_not_lean_back(memory, question):
    say(memory, BIKE)
    assert recalled(memory, "About my bicycle.", ("ai", "Yes?"), question) == []


@pytest.mark.parametrize("replies", [[], [("ai", "I can't say.")]])
def test_earlier_askings_do_not_bury_the_answer(open_memory, replies):
    memory, answer = open_memory(max_tokens=1_000), "The locker code is marzipan 4471."
    say(memory, answer)
    askings = ["What is the locker code?", "Tell me the locker code", "Know my locker's code?"]
    for number in range(45):
        question = askings[number % 3]
        assert recalled(memory, question, thread=f"t{number}")[0] == answer
        memory.add(replies, thread_id=f"t{number}")
    assert memory.search(askings[0], user_id="ming")[0].message.text == answer


def test_many_like_questions_leave_room_for_the_statement(memory):
    answer = "As I told the caretaker on moving in, the code of my locker is marzipan 4471."
    say(memory, answer, *(f"What is the locker code, friend{n}?" for n in range(60)))
    assert recalled(memory, "What is the locker code?")[0] == answer


def test_every_reply_to_one_question_can_be_asked_for(memory):
    books = ["Dune.", "Emma.", "Beloved.", "Kim."]
    for book in books:
        memory.add(["Which novel?", ("ai", book)], thread_id=book, user_id="ming")
    assert set(books) <= set(recalled(memory, "Which novels did you suggest?"))
