"""The benchmark of answers gives each grade to the window that earned it."""

import json

from benchmarks.answers import BM25, OURS, WHOLE, measure
from tests.support.models import ScriptedModel, text_of


def test_shuffled_grades_go_back_to_their_windows():
    said = {"id": "m", "role": "user", "name": None, "content": "My locker code is 4417."}
    history = {
        "id": "h",
        "threads": [{"id": "t", "messages": [said | {"created_at": "2026-03-02T09:00:00+00:00"}]}],
        "questions": [{"question": "My locker code?", "answer": "4417", "kind": "detail"}],
    }

    def model_for(role, label):
        def reply(messages):
            if role == "judge":
                return json.dumps([int(x) for x in json.loads(messages[-1].text)["answers"]])
            assert "4417" in text_of(messages)
            return {"h": '{"facts": []}', "a0-h": "90", "b0-h": "50", "whole-h": '["70"]'}[label]

        return ScriptedModel(reply=reply)

    results = {result.given: result for result in measure(history, 1, model_for)}
    assert [results[given].grade for given in (OURS, BM25, WHOLE)] == [90, 50, 70]
    assert results[BM25].tokens <= results[OURS].tokens
