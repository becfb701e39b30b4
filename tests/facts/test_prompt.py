"""Reading extracted facts, with the mistakes that small models make."""

import json

import pytest

from langmem_rolling.facts.prompt import read_answer, schema
from langmem_rolling.messages.providers.answers import cut_short
from langmem_rolling.settings import Settings
from tests.support.memories import numbered
from tests.support.models import ScriptedModel
from tests.support.openai_server import OpenAIServer

BROKEN_OFF = '{"facts": [{"text": "Has a cat.", "sources": [1]},\n {"text": "Lives in'


def read(*facts):
    return read_answer(json.dumps({"facts": facts})).claims


def test_a_messages_number_never_replaces_a_known_fact(open_memory):
    def reply(prompt):
        (message,), known = (numbered(prompt[-1].text, tag) for tag in ("conversation", "known"))
        (home,) = (number for number, text in known.items() if "Oslo" in text)
        numbers = {"replaces": [message, message + 1, home], "repeats": message}
        return json.dumps({"facts": [{"text": "Lives in Bergen.", **numbers}]})

    memory = open_memory(ScriptedModel(reply=reply))
    for text in ("Is a nurse.", "Lives in Oslo."):
        memory.remember(text, user_id="ming")
    memory.add("I moved to Bergen.", thread_id="t", user_id="ming")
    memory.learn("ming")
    facts = {fact.text: [old.text for old in fact.history] for fact in memory.facts("ming")}
    assert facts == {"Is a nurse.": [], "Lives in Bergen.": ["Lives in Oslo."]}


def test_placeholders_questions_and_repeats_are_no_facts():
    claims = read("…", "What should I wear?", "Has a cat.", "Has a cat.", "要帶什麼？")
    assert [claim.text for claim in claims] == ["Has a cat."]


def test_a_correction_follows_its_fact_when_others_are_dropped():
    tea, coffee = "Prefers tea.", "Prefers coffee."
    claims = read("…", tea, {"text": coffee, "corrects": 2}, {"text": tea, "corrects": 3})
    assert [(c.text, c.corrects) for c in claims] == [(tea, None), (coffee, 1), (tea, 2)]


def test_the_whole_facts_of_an_answer_that_breaks_off_are_kept():
    assert [claim.text for claim in read_answer(BROKEN_OFF).claims] == ["Has a cat."]


@pytest.mark.parametrize(("text", "claims"), [('{"facts": [ ]}', ([], {})), ('{"facts": [', None)])
def test_no_facts_is_told_from_no_answer(text, claims):
    assert read_answer(text) == claims


def test_an_unfinished_answer_is_taken_from_the_clients_error():
    with OpenAIServer() as server:
        server.script({"content": BROKEN_OFF, "finish_reason": "length"})
        with pytest.raises(Exception, match="length limit") as raised:
            server.chat().with_structured_output(schema(Settings())).invoke("I have a cat.")
    assert cut_short(raised.value).text == BROKEN_OFF
    assert cut_short(TimeoutError()) is None
