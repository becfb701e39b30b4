"""Providers' own blocks become ordinary messages, which any client can send."""

import pytest

from langmem_rolling import RollingMemory
from tests.support.providers import SERVERS, png
from tests.transfer.samples import TOOL_RUNS, bring, left_out, said, shown, text


def tides(port: str):
    """Look up a port's tides."""


@pytest.mark.parametrize("form", TOOL_RUNS)
def test_every_form_of_a_tool_step_gives_the_same_messages(form):
    asked, called, result, told = shown(TOOL_RUNS[form])
    (call,) = called.tool_calls
    assert [m.type for m in (asked, called, result, told)] == ["human", "ai", "tool", "ai"]
    assert [m.content for m in (asked, called, told)] == ["Low tide?", "", "At six."]
    assert (call["name"], call["args"]) == ("tides", {"port": "Anping"})
    assert (result.tool_call_id, "06:00" in result.content) == (call["id"], True)


@pytest.mark.parametrize("kind", SERVERS)
def test_every_client_can_send_every_form(kind, tmp_path):
    with kind() as server, RollingMemory(database=":memory:") as memory:
        server.reply, model = lambda request: "Noon.", server.chat().bind_tools([tides])
        for form, run in TOOL_RUNS.items():
            bring(memory, tmp_path, {"id": form, "messages": run})
            model.invoke(memory.prepare("And high tide?", thread_id=form).messages)
            (result,) = server.requests[-1].results
            assert ("06:00" in result, "At six." in server.requests[-1].text) == (True, True)
        assert server.refused == []


def test_results_with_no_ids_find_their_calls_by_name():
    calls = [{"functionCall": {"name": name, "args": {}}} for name in ("sun", "moon")]
    results = [{"functionResponse": {"name": name, "response": name}} for name in ("moon", "sun")]
    called, *told = shown([{"role": "model", "parts": calls}, {"role": "user", "parts": results}])
    names = {call["id"]: call["name"] for call in called.tool_calls}
    assert [names[result.tool_call_id] for result in told] == ["moon", "sun"]


def test_results_with_no_ids_or_names_answer_the_calls_in_order():
    calls = [{"name": name, "arguments": "{}"} for name in ("sun", "moon", "sun")]
    results = [{"from": "observation", "value": str(number)} for number in range(3)]
    called, *told = shown([{"from": "function_call", "value": calls}, *results])
    assert [result.tool_call_id for result in told] == [call["id"] for call in called.tool_calls]


def test_an_image_is_kept_and_another_attachment_becomes_a_label():
    data = png(2, 2)
    parts = [{"inlineData": {"mimeType": m, "data": data}} for m in ("image/png", "audio/wav")]
    (message,) = shown(chat := [{"role": "user", "parts": parts}])
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    assert message.content == [image, text("[audio]")]
    assert message.response_metadata["attachments"][0]["data"] == data
    assert left_out(chat) == {"attachments, kept as labels": 1}


def test_reasoning_and_citations_are_counted():
    blocks = [{"type": "thinking", "thinking": "Hmm"}, text("Six") | {"citations": [{"page": 1}]}]
    assert said(shown(chat := [{"role": "assistant", "content": blocks}])) == ["Six"]
    assert left_out(chat) == {"reasoning": 1, "citations": 1}
