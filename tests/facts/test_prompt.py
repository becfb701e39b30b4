"""Reading extracted facts, with the mistakes that small models make."""

import json

import pytest

from langmem_rolling.facts.prompt import read_answer, request, schema
from langmem_rolling.messages.providers.answers import cut_short
from langmem_rolling.settings import Settings
from tests.support.memories import numbered
from tests.support.openai_server import OpenAIServer

BROKEN_OFF = '{"facts": [{"text": "Has a cat.", "sources": [1]},\n {"text": "Lives in'


def read(*facts):
    return read_answer(json.dumps({"facts": facts})).claims


def test_a_messages_number_never_replaces_a_known_fact():
    task = request(Settings(), ["Is a nurse.", "Lives in Oslo."], [([], "I moved to Bergen.")], "")[
        -1
    ].text
    (message,), (_, home) = numbered(task, "conversation"), numbered(task, "known")
    (claim,) = read({"text": "Lives in Bergen.", "replaces": [message, home], "repeats": message})
    assert (claim.replaces, claim.repeats) == ([2], None)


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
