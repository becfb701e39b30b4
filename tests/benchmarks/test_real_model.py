"""The real-model benchmark scores what the model answers, and nothing else."""

import json
from argparse import Namespace

import pytest

from benchmarks import real_model, real_model_cases, real_model_memories
from benchmarks.real_model_cases import PLANTED, Check, holds
from langmem_rolling.recall.terms import terms
from langmem_rolling.window.estimate import estimate
from langmem_rolling.window.tokens import make_counter
from tests.support.openai_server import OpenAIServer, text_of


@pytest.fixture
def conversation(tmp_path, monkeypatch):
    monkeypatch.setattr(real_model_memories, "TOKENIZER", estimate)
    monkeypatch.setattr(real_model_memories, "counter", make_counter(estimate))
    messages = [{"role": role, "content": "So it goes on. " * 8} for role in ("user", "assistant")]
    history = json.dumps({"threads": [{"messages": messages * 40}]})
    (tmp_path / "recall").mkdir()
    for planted in PLANTED.values():
        (tmp_path / f"recall/{planted['file']}.jsonl").write_text(f"{history}\n" * 9)
    return lambda name: real_model_cases.conversation(tmp_path, name, 7_000)


def measure(memory, case, answer):
    def reply(body):
        return None if "response_format" in body else answer(text_of(body["messages"][-1]))

    with OpenAIServer() as server:
        server.always["m"] = reply
        options = Namespace(model="m", base_url=server.url, limit=1_200, show=False)
        return real_model.measure(memory, case, options)


def total(tally, what):
    return sum(tally[kind, what] for kind in real_model_cases.KINDS)


@pytest.mark.parametrize("name", PLANTED)
def test_each_detail_is_said_once_and_no_question_gives_it_away(conversation, name):
    case = conversation(name)
    for question in case.questions:
        (check,) = question.checks
        assert sum(holds(turn.said, check.evidence[0]) for turn in case.turns) == 1
        assert not holds(question.said, check.right)


@pytest.mark.parametrize("name", PLANTED)
def test_a_question_in_other_words_shares_none_with_its_detail(name):
    for said, question, _ in PLANTED[name]["other words"]:
        assert not set(terms(said)) & set(terms(question))


def test_an_answer_that_gives_the_old_value_too_is_wrong():
    check = Check("changed", "204", ("204",), wrong="518")
    answers = ["Room 204.", "Room 518.", "518 or 204.", "Room 2045."]
    assert [check.is_met(answer) for answer in answers] == [True, False, False, False]


@pytest.mark.parametrize("memory", ["ours", "last messages and BM25"])
def test_an_answer_is_right_only_if_the_model_says_the_detail_and_no_framing(conversation, memory):
    answers = {"Who has my ladder?": "Ingrid has.", "Who is my dentist?": "<facts> Dr. Okafor"}
    tally = measure(
        memory, conversation("tuning"), lambda asked: answers.get(asked.split("\n")[-1], "No idea.")
    )
    assert (total(tally, "right"), tally["copied"], tally["over"]) == (1, 1, 0)
    assert tally["same words", "known"] == 10


@pytest.mark.parametrize(("memory", "known"), [("ours, no model", 1), ("last messages", 0)])
def test_a_loop_is_long_enough_to_push_its_identifier_out(conversation, memory, known):
    tally = measure(memory, real_model_cases.tool_loop(0), lambda _: "Done.")
    assert [total(tally, what) for what in ("asked", "known", "right")] == [1, known, 0]
