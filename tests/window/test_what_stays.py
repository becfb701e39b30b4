"""What is asked about, and what an agent works from, stay when other things go."""

import base64
import logging

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from tests.support.loops import loop, reads, replay, step
from tests.support.models import calling, text_of

LEASES = {
    "English": (
        "The tenant shall give written notice of repairs. ",
        "The penalty for keeping a parrot is 7,350 euros.",
        "What are the penalties for parrots?",
    ),
    "Chinese": (
        "承租人應以書面通知出租人進行修繕。",
        "飼養鸚鵡者應付違約金 7,350 元。",
        "養鸚鵡要罰多少？",
    ),
}


def text(words):
    return {"type": "text", "text": words}


def file(words, encoding="utf-8"):
    data = base64.b64encode(words.encode(encoding)).decode()
    return {"type": "file", "base64": data, "mime_type": "text/plain"}


FORMS = {
    "question last": lambda lease, asked: [f"{lease}\n\n{asked}"],
    "question first": lambda lease, asked: [f"{asked}\n\n{lease}"],
    "template": lambda lease, asked: [f"Use the text.\n\n{lease}\n\nQuestion: {asked}\n\nAnswer:"],
    "letter": lambda lease, asked: [f"Hello,\n\n{asked}\n\n{lease}\n\nBest,\nMing"],
    "signed": lambda lease, asked: [f"{lease}\n\n{asked}\n\n谢谢！\n\nMing"],
    "no blank line": lambda lease, asked: [lease.replace("\n\n", "\n") + f"\n{asked}"],
    "earlier file": lambda lease, asked: [
        HumanMessage([file(lease)]),
        ("ai", "Read."),
        HumanMessage([text(asked), file("Something else. " * 2_000)]),
    ],
    "UTF-16 file": lambda lease, asked: [HumanMessage([text(asked), file(lease, "utf-16")])],
    "document": lambda lease, asked: [
        HumanMessage(
            [
                text(asked),
                {"type": "document", "source": {"type": "content", "content": [text(lease)]}},
            ]
        )
    ],
    "blocks": lambda lease, asked: [HumanMessage([text(lease), text(asked), text(lease[:3_000])])],
    "file": lambda lease, asked: [HumanMessage([text(asked), file(lease)])],
    "next turn": lambda lease, asked: [lease, ("ai", "Read."), asked],
    "result": lambda lease, asked: [
        asked,
        calling("read", "c"),
        ToolMessage(lease, tool_call_id="c"),
    ],
}


def lease_in(language):
    filler, clause, _ = LEASES[language]
    return "\n\n".join(f"{n}. {clause if n == 150 else filler * 8}" for n in range(300))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("language", LEASES)
def test_a_cut_keeps_the_passage_that_is_asked_about(open_memory, language, form):
    _, clause, asked = LEASES[language]
    memory = open_memory(max_tokens=3_000, recall_tokens=0)
    context = memory.prepare(FORMS[form](lease_in(language), asked), thread_id="t")
    shown = text_of(context.messages)
    assert clause in shown and asked in shown and "the whole is at archive:" in shown
    assert context.tokens <= 3_000


def test_a_cut_goes_by_a_request_that_is_no_question(open_memory):
    said = f"Hello,\n\nQuote the clause on parrots.\n\n{lease_in('English')}\n\nThanks."
    context = open_memory(max_tokens=3_000, recall_tokens=0).prepare(said, thread_id="t")
    assert LEASES["English"][1] in text_of(context.messages)


def test_a_cut_request_is_logged_without_its_text(memory, caplog):
    with caplog.at_level(logging.WARNING):
        memory.prepare(lease_in("English"), thread_id="t")
    assert "The newest message was cut" in caplog.text and "tenant" not in caplog.text


def test_a_text_attachment_is_searchable(memory):
    memory.add(HumanMessage([file(lease_in("English"))]), thread_id="t", user_id="ming")
    assert "7,350" in memory.search("parrot", user_id="ming")[0].excerpt


def skill(n, words=40):
    return step(f"s{n}", "Look. " * words + f"Rule {n}.", file_path=f"/skills/{n}/SKILL.md")


def test_a_skill_stays_for_its_turn(open_memory):
    memory, task = open_memory(max_tokens=2_000), loop(*skill(1, 100), *reads(16))
    assert all("Rule 1." in text_of(context.messages) for context in replay(memory, task)[1:])
    later = replay(memory, [*task, HumanMessage("Go on."), *reads(12, 40)], thread_id="u")
    assert "Rule 1." not in text_of(later[-1].messages)


def test_a_skill_stays_whole_beside_big_results_of_the_same_step(open_memory):
    results = {"/skills/a/SKILL.md": "Look. " * 350 + "Never on Fridays. " + "Look. " * 350}
    results |= dict.fromkeys("abcd", "Data. " * 2_000)
    calls = [{"name": "read_file", "id": path, "args": {"file_path": path}} for path in results]
    answers = [ToolMessage(said, tool_call_id=path) for path, said in results.items()]
    task = loop(AIMessage("", tool_calls=calls), *answers)
    context = open_memory(max_tokens=6_000).prepare(task, thread_id="t")
    assert context.messages[-5].text == answers[0].text
    assert context.tokens <= 6_000


def test_skills_take_at_most_a_third_of_the_room_newest_first(open_memory):
    task = loop(*(message for n in range(5) for message in skill(n, 180)), *reads(20))
    shown = text_of(replay(open_memory(max_tokens=2_000), task)[-1].messages)
    assert [n for n in range(5) if f"Look. Rule {n}." in shown] == [3, 4]


def test_keep_tools_takes_a_function_and_outlives_its_errors(open_memory):
    choosers = [lambda call: call["args"]["other"], lambda call: call["args"]["topic"] == "tax"]
    memory = open_memory(max_tokens=2_000, keep_tools=choosers)
    rules = [
        step(topic, "Mind. " * 90 + f"End of {topic}.", topic=topic) for topic in ("tax", "tea")
    ]
    shown = text_of(replay(memory, loop(*rules[0], *rules[1], *reads(20)))[-1].messages)
    assert "End of tax." in shown and "End of tea." not in shown


def test_the_names_of_a_script_that_is_cut_are_noted(open_memory):
    names = [f"x_{n}.fit_part" for n in range(40)]
    script = "\n".join(
        f"{name}()  # and then we wait for a good while to see" * 3 for name in names
    )
    task = loop(*step(1, "Failed.", "python", code=script))
    shown = str(open_memory(max_tokens=1_200).prepare(task, thread_id="t").messages)
    assert "characters cut" in shown
    assert [name for name in names if name not in shown] == []
