"""What a thread knows of the user's others: the diary, rated facts and the profile."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from langchain_core.messages import HumanMessage
from pydantic import BaseModel, Field

from langmem_rolling import InvalidInputError
from tests.support.memories import fact_reader
from tests.support.models import ScriptedModel, text_of


class Person(BaseModel):
    city: str
    age: int | None = Field(None, ge=0)
    allergies: list[str] = Field([], description="Foods to avoid")


def answering(*answers):
    script = iter(answers)
    return ScriptedModel(reply=lambda _: json.dumps(next(script, {"facts": []})))


def window(memory, text="Let's go on.", thread="new", **options):
    return text_of(memory.prepare(text, thread_id=thread, user_id="ming", **options).messages)


def say(memory, thread, *said):
    memory.add(list(said), thread_id=thread, user_id="ming")


def diary(memory):
    return {thread.id: thread.diary for thread in memory.threads("ming") if thread.diary}


def test_with_no_model_a_new_thread_opens_with_quotes_of_the_latest_three(open_memory, clock):
    memory = open_memory(max_tokens=4_000)
    for n in range(4):
        say(memory, f"t{n}", "Hi", f"Plan trip {n}", ("ai", "Where to?"), f"去花莲{n}", "Thanks")
        clock.advance(days=1)
    shown = window(memory, "继续吧")
    assert "[2026-03-05] The user said: “Plan trip 3” And last: “去花莲3”" in shown
    assert "trip 0" not in shown and memory.facts("ming") == []
    assert sorted(diary(memory)) == ["t1", "t2", "t3"]


@pytest.mark.parametrize("option", [{"recall_scope": "thread"}, {"recall_tokens": 0}])
def test_the_diary_can_be_turned_off(open_memory, option):
    memory = open_memory(model := answering(), **option)
    say(memory, "old", "Plan my trip to Hualien")
    assert window(memory) == "Let's go on." and "diary" not in text_of(model.calls[0])


def test_the_call_for_facts_writes_the_entry_and_older_ones_are_recalled(open_memory, clock):
    entry = "Planned a wedding speech; the toast is left."
    model = answering({"facts": [], "diary": [{"conversation": 1, "text": entry}]})
    memory = open_memory(model, max_tokens=4_000)
    say(memory, "old", "Help me write something for my brother's big day")
    assert entry in window(memory) and len(model.calls) == 1
    for n in range(3):
        clock.advance(days=1)
        say(memory, f"t{n}", f"Fix my bug {n}")
    assert entry not in window(memory, "Hello", "a")
    assert entry in window(memory, "Where did I get to with my wedding speech?", "b")
    assert memory.facts("ming", "wedding") == []


def test_an_entry_goes_with_any_message_of_its_thread(open_memory):
    entry = {"conversation": 1, "text": "Talked of a xylophone and of goats."}
    memory = open_memory(answering({"facts": [], "diary": [entry]}))
    say(memory, "old", HumanMessage("I play the xylophone", id="m"), "I keep goats")
    assert "xylophone" in window(memory)
    memory.forget(message_id="m")
    assert "xylophone" not in window(memory, "And then?")
    assert diary(memory)["old"] == "The user said: “I keep goats”"


def test_an_open_thread_learns_what_was_told_in_another(open_memory):
    memory = open_memory(fact_reader({"peanuts": ("allergy", "Is allergic to peanuts.")}))
    window(memory, "Hello", "open")
    window(memory, "I am allergic to peanuts.", "health")
    assert "Is allergic to peanuts." in window(memory, "Order me the satay.", "open")


def test_a_plan_leaves_the_window_when_it_is_over(open_memory, clock):
    plan = {"text": "Is in Oslo this week.", "sources": [1], "until": "2026-03-08"}
    memory = open_memory(answering({"facts": [plan]}), recall_tokens=0)
    say(memory, "old", "I am in Oslo this week")
    assert "Oslo" in window(memory)
    clock.advance(days=7)
    assert "Oslo" not in window(memory, thread="later")
    assert memory.facts("ming")[0].expires_at.date() == datetime(2026, 3, 8, tzinfo=UTC).date()


def test_a_contradiction_that_is_no_change_keeps_both_and_says_so(open_memory):
    denial = {"text": "Has never used Flask.", "sources": [1], "contradicts": 501}
    memory = open_memory(answering({"facts": [denial]}))
    first = memory.remember("Wrote a Flask app.", user_id="ming")
    say(memory, "old", "I have never used Flask")
    assert "Has never used Flask. [contradicts an earlier statement" in window(memory)
    assert {fact.contradicts for fact in memory.facts("ming")} == {None, first.id}
    memory.forget(fact_id=first.id)
    assert [fact.contradicts for fact in memory.facts("ming")] in ([], [None])


def test_the_extractor_sees_the_question_that_a_word_answers(open_memory):
    memory = open_memory(model := answering({"facts": ["Is allergic to sesame."]}))
    say(memory, "t", ("ai", "Here is a plan. Do you have any food allergies?"), "Sesame.")
    assert [fact.text for fact in memory.learn("ming")] == ["Is allergic to sesame."]
    assert "(The assistant asked: Do you have any food allergies?)\n1. " in model.calls[0][-1].text
    assert "Here is a plan" not in text_of(model.calls[0])


def test_a_lone_speaker_is_the_owner_whatever_their_name(open_memory):
    memory = open_memory(fact_reader({"Berlin": ("home", "Lives in Berlin.")}))
    say(memory, "t", HumanMessage("I moved to Berlin.", name="Ming Lee"))
    assert [fact.text for fact in memory.learn("ming")] == ["Lives in Berlin."]


def test_a_fact_can_be_replaced_by_its_own_words_spelt_otherwise(memory):
    old = memory.remember("The network is sunshine", user_id="ming")
    memory.remember("The network is SunShine!", user_id="ming", replaces=old.id)
    assert [fact.text for fact in memory.facts("ming")] == ["The network is SunShine!"]


async def test_a_profiles_fields_are_facts_with_a_history(open_memory):
    found = [
        {"text": "Berlin", "field": "city", "sources": [1]},
        {"text": '["sesame", "milk"]', "field": "allergies", "sources": [2]},
        {"text": "minus five", "field": "age", "sources": [1]},
    ]
    memory = open_memory(model := answering({"facts": found}), profile=Person, max_tokens=4_000)
    assert memory.profile("ming") == Person.model_construct(city=None)
    memory.remember("Paris", user_id="ming", field="city")
    memory.remember("41", user_id="ming", field="age")
    say(memory, "t", HumanMessage("I moved to Berlin.", id="m"), "No sesame or milk for me.")
    assert "city: Berlin" in window(memory) and "Foods to avoid" in model.calls[0][0].text
    expected = Person(city="Berlin", age=41, allergies=["sesame", "milk"])
    assert await memory.aprofile("ming") == expected
    (city,) = [fact for fact in memory.facts("ming") if fact.field == "city"]
    assert (city.text, city.history[0].text, city.sources[0].message_id) == ("Berlin", "Paris", "m")
    memory.forget(message_id="m")
    assert memory.profile("ming").city == "Paris"


@pytest.mark.parametrize(
    ("field", "before", "given", "after"),
    [("allergies", ["milk"], "[]", []), ("allergies", ["milk"], [], []), ("age", 1, 0, 0)],
)
def test_extraction_can_set_a_field_to_nothing(open_memory, field, before, given, after):
    found = [{"text": given, "field": field}, {"text": "Keeps bees."}]
    memory = open_memory(answering({"facts": found}), profile=Person)
    memory.remember(before, user_id="ming", field=field)
    say(memory, "t", "That was wrong. And I keep bees.")
    assert len(memory.learn("ming")) == 2
    assert getattr(memory.profile("ming"), field) == after


@pytest.mark.parametrize(
    ("profile", "field", "value", "error"),
    [
        (None, "city", "Paris", "needs a profile"),
        (Person, "town", "Paris", "has no field 'town'. It has city, age"),
        (Person, "age", -1, "no value for age"),
        (dict, "age", 1, "must be a Pydantic model"),
    ],
)
def test_a_bad_field_is_named(open_memory, profile, field, value, error):
    with pytest.raises(InvalidInputError, match=error):
        open_memory(profile=profile).remember(value, user_id="ming", field=field)


def test_today_is_the_users(open_memory, clock):
    memory, clock.now = open_memory(), datetime(2026, 3, 2, 20, tzinfo=UTC)
    memory.remember("Keeps bees.", user_id="ming")
    assert "Today is Tuesday 2026-03-03" in window(memory, timezone="Asia/Taipei")
    run = {"configurable": {"thread_id": "t", "user_id": "ming", "timezone": "Asia/Taipei"}}
    assert "2026-03-03.]" in text_of(memory.as_runnable().invoke("Hi", run))
    with pytest.raises(InvalidInputError, match="IANA name"):
        window(memory, timezone="Mars/Olympus")


def listing(*lists):
    found = ({"text": json.dumps(items), "field": "allergies", "sources": [1]} for items in lists)
    return answering(*({"facts": [fact]} for fact in found))


def test_a_message_is_outdated_only_once_its_own_item_has_left_a_list(open_memory):
    lists = ["sesame"], ["sesame", "milk"], ["milk"]
    memory = open_memory(listing(*lists), profile=Person, max_tokens=4_000)
    outdated = []
    for n, said in enumerate(["Sesame harms me.", "Milk harms me too.", "Sesame is fine now."]):
        say(memory, f"t{n}", said)
        memory.learn("ming")
        hits = memory.search("harms", user_id="ming")
        outdated.append([hit.message.text for hit in hits if hit.outdated])
    assert outdated == [[], [], ["Sesame harms me."]]


def test_prune_spares_a_stated_value_that_a_faded_one_had_replaced(open_memory, clock):
    memory = open_memory(listing(["sesame", "milk"]), profile=Person)
    memory.remember(["sesame"], user_id="ming", field="allergies")
    say(memory, "t", "No milk for me either.")
    memory.learn("ming")
    assert memory.profile("ming").allergies == ["sesame", "milk"]
    clock.advance(days=400)
    assert memory.prune(older_than=timedelta(365)).facts == 1
    assert memory.profile("ming").allergies == ["sesame"]
