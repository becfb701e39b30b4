import logging

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from langmem_rolling import InvalidInputError
from langmem_rolling.facts.prompt import read_answer
from tests.support.chats import chat, config, play
from tests.support.memories import fact_reader, is_fact_request
from tests.support.models import ScriptedModel, calling, text_of, tokens_of

RULES = {
    "live in Paris": ("home", "The user lives in Paris."),
    "moved to Berlin": ("home", "The user lives in Berlin."),
    "love tea": ("tea", "The user likes tea."),
    "hate tea": ("tea", "The user dislikes tea."),
    "住在台北": ("住", "使用者住在台北。"),
    "搬到高雄": ("住", "使用者住在高雄。"),
}


@pytest.fixture
def reader():
    return fact_reader(RULES)


@pytest.fixture
def memory(open_memory, reader):
    return open_memory(reader)


def say(memory, text, thread="t", **fields):
    memory.add(HumanMessage(text, **fields), thread_id=thread, user_id="ming")


def texts(facts):
    return [fact.text for fact in facts]


def notes(memory, thread="new", question="Hello"):
    return text_of(memory.prepare(question, thread_id=thread, user_id="ming").messages)


def fact_calls(model):
    return [call for call in model.calls if is_fact_request(call)]


@pytest.mark.parametrize("in_one_batch", [False, True])
@pytest.mark.parametrize(
    "said",
    [
        ["live in Paris", "moved to Berlin"],
        ["love tea", "hate tea", "love tea"],
        ["住在台北", "搬到高雄"],
    ],
)
def test_a_change_ends_with_one_current_fact_and_its_history(memory, clock, said, in_one_batch):
    dates = []
    for n, words in enumerate(said):
        clock.advance(days=1)
        dates.append(clock.now)
        say(memory, f"I {words}", f"t{n}", id="m")
        if not in_one_batch:
            memory.learn("ming")
    memory.learn("ming")
    (fact,) = memory.facts("ming")
    versions = [fact, *fact.history][::-1]
    assert texts(versions) == [RULES[words][1] for words in said]
    assert [version.valid_from for version in versions] == dates
    assert [version.valid_until for version in versions] == [*dates[1:], None]
    assert [(s.thread_id, s.message_id) for s in fact.sources] == [(f"t{len(said) - 1}", "m")]
    assert f"<facts>\n- [{dates[-1].date()}] {fact.text}\n</facts>" in notes(memory)


def test_an_old_conversation_read_late_does_not_overturn_the_present(memory, clock):
    say(memory, "I moved to Berlin")
    memory.learn("ming")
    then = clock.now.replace(year=2020)
    memory.add("I live in Paris", thread_id="imported", user_id="ming", created_at=then)
    memory.learn("ming")
    (fact,) = memory.facts("ming")
    assert texts([fact, *fact.history]) == ["The user lives in Berlin.", "The user lives in Paris."]


def test_a_fact_on_an_abandoned_branch_gives_way_to_the_one_before(memory):
    start = [HumanMessage("I live in Paris"), AIMessage("Nice")]
    moved = [*start, HumanMessage("I moved to Berlin"), AIMessage("Oh")]
    here = {"thread_id": "t", "user_id": "ming"}
    memory.prepare(moved, **here)
    memory.learn("ming")
    assert "Berlin" in notes(memory, "other")
    assert "Berlin" not in text_of(memory.prepare([*start, "No news"], **here).messages)
    assert texts(memory.facts("ming")) == ["The user lives in Paris."]
    assert "Berlin" not in notes(memory, "other")
    memory.prepare(moved, **here)
    assert texts(memory.facts("ming")) == ["The user lives in Berlin."]


def test_a_repeated_fact_is_reinforced_and_a_faded_one_is_still_recalled(memory, clock):
    say(memory, "I love tea")
    memory.learn("ming")
    memory.remember("The user is allergic to nuts.", user_id="ming")
    clock.advance(days=120)
    assert [fact.strength for fact in memory.facts("ming")] == [1, 0.0625]
    assert "tea" not in notes(memory, "a") and "nuts" in notes(memory, "a")
    assert "The user likes tea." in notes(memory, "b", "Which tea should I buy?")
    say(memory, "I still love tea")
    memory.learn("ming")
    assert [fact.strength for fact in memory.facts("ming")] == [1, 1]
    assert "The user likes tea." in notes(memory, "c")


def test_each_message_is_read_once_and_only_what_the_user_said(memory, reader):
    step = [calling("f", "c"), ToolMessage("I live in Paris", tool_call_id="c")]
    messages = [HumanMessage("I love tea"), *step, AIMessage("I moved to Berlin"), *chat(40)]
    for at in (1, 3, *range(5, len(messages), 2)):
        before = len(fact_calls(reader))
        memory.prepare(messages[:at], thread_id="t", user_id="ming")
        assert len(fact_calls(reader)) <= before + 1
    assert texts(memory.facts("ming")) == ["The user likes tea."]
    memory.learn("ming")
    read = text_of(call[-1] for call in fact_calls(reader))
    assert [read.count(f"question q{n}x") for n in range(40)] == [1] * 40
    assert "Paris" not in read and "answer" not in read


def test_a_new_thread_learns_from_the_others(memory, reader):
    memory.prepare("I love tea", thread_id="t", user_id="ming")
    assert reader.calls == []
    assert "The user likes tea." in notes(memory)
    assert "tea" not in text_of(memory.prepare("Hi", thread_id="e", user_id="eve").messages)


def test_extracted_facts_wait_for_a_compaction_and_stated_ones_do_not(memory):
    messages = [HumanMessage("I love tea"), *chat(20)[1:]]
    memory.prepare(messages[:1], thread_id="t", user_id="ming")
    memory.learn("ming")
    for context in play(memory, messages, user_id="ming"):
        assert ("likes tea" in context.messages[0].text) == bool(context.summary)
    fact = memory.remember("The user is a nurse.", user_id="ming")
    assert "nurse" in memory.prepare(thread_id="t").messages[0].text
    memory.forget(fact_id=fact.id)
    assert "nurse" not in text_of(memory.prepare(thread_id="t").messages)


def test_with_extraction_off_no_call_is_made(open_memory, reader):
    memory = open_memory(reader, extract_facts=False)
    play(memory, [HumanMessage("I love tea"), *chat(20)[1:]], user_id="ming")
    notes(memory)
    assert (memory.learn("ming"), fact_calls(reader)) == ([], [])


def test_many_facts_cost_no_more_than_few_and_the_right_one_is_superseded(memory, reader, clock):
    say(memory, "I live in Paris")
    memory.learn("ming")
    clock.advance(days=1)
    for n in range(300):
        memory.remember(f"The user owns stamp number {n}.", user_id="ming")
    say(memory, "I moved to Berlin")
    (fact,) = memory.learn("ming")
    assert texts(fact.history) == ["The user lives in Paris."]
    assert tokens_of(reader.calls[-1]) < 1_000
    assert tokens_of(memory.prepare("Hi", thread_id="new", user_id="ming").messages) < 170


@pytest.mark.parametrize("answer", ["Sure!", '{"facts": [{"text": "cut o', '{"facts": [7]}', ""])
def test_a_malformed_answer_changes_nothing_and_is_made_up_for(open_memory, reader, caplog, answer):
    broken = open_memory(ScriptedModel(reply=lambda _: answer))
    say(broken, "I love tea")
    with caplog.at_level(logging.WARNING):
        assert "<facts>" not in notes(broken)
    assert "read again later" in caplog.text
    assert broken.learn("ming") == broken.facts("ming") == []
    assert texts(open_memory(reader).learn("ming")) == ["The user likes tea."]


@pytest.mark.parametrize(
    "answer",
    [
        AIMessage('Here:\n```json\n{"facts": [{"text": "A", "sources": ["1"],},]}\n```'),
        AIMessage('<think>{"facts": []}</think>["A"]'),
        calling("Facts", "c", facts=[{"text": "A", "sources": [1]}]),
    ],
)
def test_answers_are_read_tolerantly(answer):
    assert [claim.text for claim in read_answer(answer).claims] == ["A"]


def test_remember_stores_a_fact_once_and_can_replace_one(open_memory):
    memory = open_memory()
    first = memory.remember("Works at Acme.", user_id="ming")
    assert memory.remember("works at  ACME", user_id="ming").id == first.id
    second = memory.remember("Is retired.", user_id="ming", replaces=first.id)
    assert memory.facts("ming") == [second]
    assert texts(second.history) == ["Works at Acme."]
    with pytest.raises(InvalidInputError, match="no fact"):
        memory.remember("Is rich.", user_id="eve", replaces=second.id)
    with pytest.raises(InvalidInputError, match="1 to 2,000"):
        memory.remember(" ", user_id="ming")


async def test_an_agent_remembers_and_forgets_for_the_user_of_its_run_only(open_memory):
    memory = open_memory(max_tokens=4_000)
    secret = memory.remember("Keeps bees.", user_id="eve")

    async def use(name, **arguments):
        replies = iter([calling(name, "c", **arguments), "Done."])
        model = ScriptedModel(reply=lambda _: next(replies))
        agent = create_agent(model, memory.tools(), middleware=[memory.middleware()])
        return (await agent.ainvoke({"messages": "Please"}, config()))["messages"][2].text

    await use("remember_fact", fact="Keeps goats.", user_id="eve")
    await use("remember_fact", fact="Keeps sheep.", replaces="Keeps goats.")
    (fact,) = memory.facts("ming")
    assert texts([fact, *fact.history]) == ["Keeps sheep.", "Keeps goats."]
    assert "Nothing was erased" in await use("forget_fact", fact=secret.id)
    assert fact.id in await use("forget_fact", fact="the sheep")
    assert "The fact is erased" in await use("forget_fact", fact=fact.id)
    assert (memory.facts("ming"), memory.facts("eve")) == ([], [secret])


def test_a_message_that_is_always_refused_holds_up_no_other(open_memory, reader):
    def reply(prompt):
        if "forbidden" in prompt[-1].text:
            raise ValueError("content filter")
        return reader.reply(prompt)

    memory = open_memory(ScriptedModel(reply=reply))
    for text in ("I love tea", "forbidden", "I live in Paris"):
        say(memory, text)
    for _ in range(12):
        memory.learn("ming")
    assert sorted(texts(memory.facts("ming"))) == [
        "The user likes tea.",
        "The user lives in Paris.",
    ]
