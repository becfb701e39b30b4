"""A model's own answer to a question, or a number of its own, is not a fact about the user."""

import json

import pytest
from langchain_core.language_models import FakeListChatModel


def learned(open_memory, said, claim, known=None, **options):
    """Return the user's facts after a model has made this claim, citing every message."""
    fact = {"text": claim, "sources": list(range(1, len(said) + 1)), "replaces": [501]}
    memory = open_memory(FakeListChatModel(responses=[json.dumps({"facts": [fact]})]), **options)
    if known:
        memory.remember(known, user_id="ming")
    memory.add(said, thread_id="t", user_id="ming")
    memory.learn("ming")
    return [fact.text for fact in memory.facts("ming")]


@pytest.mark.parametrize(
    ("said", "claim"),
    [
        (["What is my locker code?"], "My locker code is 1234."),
        (["Who's my dentist?", "I like trains."], "The user's dentist is Dr. Smith."),
        (["How much rent do I pay?"], "The rent is $1200."),
        (["Which tea do I like best?"], "Likes Earl Grey."),
        (["Do I have any allergies?"], "Has no known allergies."),
        (["我的牙醫是誰？"], "使用者的牙醫是王醫生。"),
        (["我住在哪里？"], "用户住在北京。"),
    ],
)
def test_an_invented_answer_is_dropped_and_replaces_nothing(open_memory, said, claim):
    assert learned(open_memory, said, claim, known="Owns a kayak.") == ["Owns a kayak."]


@pytest.mark.parametrize(
    ("said", "claim"),
    [
        (["What is my locker code?", "Ah, it's 4417."], "The locker code is 4417."),
        (["What should I feed my diabetic cat?"], "Owns a diabetic cat."),
        (["When does my daughter Mia start school?"], "Daughter Mia will start school soon."),
        (["what should i see on my trip to paris?"], "Is going to Paris."),
        (["What should I pack for my trip tomorrow?"], "Has a trip on 2026-03-03."),
        (["Why does my knee hurt?"], "Reports that a knee hurts."),
        (["Can you always answer in German?"], "Always wants answers in German."),
        (["I'm a nurse, so what is my bonus?"], "Is a nurse and expects a bonus."),
        (["I don't eat meat."], "Is vegetarian."),
        (["我的糖尿病该吃什么？"], "用户患有糖尿病。"),
    ],
)
def test_what_a_question_takes_for_granted_or_a_statement_bears_out_is_kept(
    open_memory, said, claim
):
    assert learned(open_memory, said, claim) == [claim]


@pytest.mark.parametrize(
    ("said", "claim"),
    [
        (["Book 12 seats, and tell me the booking number."], "Booking number: 48213"),
        (["I lost my card.", "I ride the 41 bus."], "The card ends in 4471."),
        (["I got a raise."], "Earns $58,347 a year."),
        (["帮我查一下订单。"], "用户的订单号是77123。"),
    ],
)
def test_a_number_that_nobody_said_is_dropped_and_replaces_nothing(open_memory, said, claim):
    assert learned(open_memory, said, claim, known="Owns a kayak.") == ["Owns a kayak."]


@pytest.mark.parametrize(
    ("said", "claim"),
    [
        (["Ring me on (020) 7946 0321."], "The phone number is 02079460321."),
        (["I earn 58347 a year."], "Earns $58,347 a year."),
        (["I earn 125k."], "Earns 125000."),
        (["I turn 40 this year."], "Was born in 1986."),
        (["Wake me at 6:45 pm on 3 May."], "Wants waking at 18:45 on 2026-05-03."),
        (["My code is four four one seven."], "The code is 4417."),
        (["我的密码是四四一七。"], "用户的密码是4417。"),
        (["我的密码是４４１７。"], "用户的密码是4417。"),
        (["رقمي ٤٤١٧"], "The number is 4417."),
    ],
)
def test_a_number_that_was_said_in_another_form_is_kept(open_memory, said, claim):
    assert learned(open_memory, said, claim) == [claim]


@pytest.mark.parametrize(
    ("said", "claim"),
    [
        ("My rent is $1,450, plus $85 for parking.", "Pays $1,535 a month."),
        ("Text me on (415) 555-0134.", "The mobile number is +14155550134."),
        ("My flat is 120 square metres.", "The flat is 1,292 square feet."),
        ("My house is 150 years old.", "The house was built in 1876."),
        ("My PIN is twelve fifteen.", "The PIN is 1215."),
        ("I pay a thousand and five.", "Pays 1005."),
        ("我的存款是12万零350元。", "用户有120350元存款。"),
        ("我的门禁密码是四、四、一、七。", "用户的门禁密码是4417。"),
        ("我的房租是壹仟贰佰叁拾肆元。", "用户的房租是1234元。"),
    ],
)
def test_a_number_that_was_worked_out_from_the_message_is_kept(open_memory, said, claim):
    assert learned(open_memory, [said], claim) == [claim]


@pytest.mark.parametrize(
    ("known", "said", "claim"),
    [
        ("Rent is $1,850.", "My rent went up by $125.", "Rent is $1,975."),
        ("Earns $85,000.", "I got a 5% raise.", "Earns $89,250."),
        ("Owns 1,234 shares.", "My shares have doubled.", "Owns 2,468 shares."),
        ("用户的工号是52318。", "工号的末位应该是9。", "用户的工号是52319。"),
    ],
)
def test_a_number_that_was_worked_out_from_a_known_fact_replaces_it(
    open_memory, known, said, claim
):
    assert learned(open_memory, [said], claim, known=known) == [claim]


def test_a_number_may_come_from_a_known_fact(open_memory):
    claim = "Sold the van with plate 7312."
    assert learned(open_memory, ["I sold the van."], claim, known="Van's plate: 7312.") == [claim]


def test_an_applications_own_prompt_may_keep_what_was_asked(open_memory):
    claim = "Asked what the refund policy is."
    found = learned(open_memory, ["What is the refund policy?"], claim, fact_prompt="List queries.")
    assert found == [claim]
