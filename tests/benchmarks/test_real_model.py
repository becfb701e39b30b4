"""The real-model benchmark scores what the model answers, and nothing else."""

import json
from argparse import Namespace

import pytest

from benchmarks import real_model
from langmem_rolling.window.estimate import estimate
from langmem_rolling.window.tokens import make_counter
from tests.support.openai_server import OpenAIServer, text_of


@pytest.fixture
def turns(tmp_path, monkeypatch):
    monkeypatch.setattr(real_model, "TOKENIZER", estimate)
    monkeypatch.setattr(real_model, "counter", make_counter(estimate))
    messages = [{"role": role, "content": "So it goes on. " * 5} for role in ("user", "assistant")]
    path = tmp_path / "chat.jsonl"
    path.write_text(json.dumps({"threads": [{"messages": messages * 40}]}))
    return real_model.conversation(path, 0, 1_500)


def test_each_detail_is_said_once_and_no_question_gives_it_away(turns):
    said = " ".join(text for turn in turns for text in turn)
    questions = " ".join(question for _, question, _ in real_model.DETAILS)
    assert [said.count(word) for _, _, word in real_model.DETAILS] == [1] * 20
    assert not any(real_model.holds(questions, word) for _, _, word in real_model.DETAILS)


@pytest.mark.parametrize("name", ["last messages", "RollingMemory"])
def test_an_answer_is_right_only_if_the_model_says_the_detail(turns, name):
    def answer(body):
        asked = text_of(body["messages"][-1]).endswith("Who has my ladder?")
        return None if "response_format" in body else "Ingrid has." if asked else "I don't know."

    with OpenAIServer() as server:
        server.always["m"] = answer
        options = Namespace(model="m", base_url=server.url, limit=1_000, show=False)
        right, shown, largest = real_model.measure(name, turns, options).split(" | ")[1:4]
    assert int(right) == 1 < int(shown)
    assert int(largest.replace(",", "")) <= 1_000
