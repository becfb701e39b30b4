"""The demo shows the real thing, and says what is scripted."""

import re
import socket
from functools import partial
from itertools import pairwise

import pytest
from click.testing import CliRunner
from langchain_core.messages import AIMessage

from langmem_rolling import RollingMemory
from langmem_rolling.cli import demo as scenes
from langmem_rolling.cli import main
from langmem_rolling.cli.demo import CallRecorder, ModelCall, say_chart
from tests.support.openai_server import OpenAIServer, error


def demo(*arguments):
    return CliRunner().invoke(main, ["demo", *arguments], catch_exceptions=False)


def section(output, heading):
    return " ".join(output.partition(heading)[2].split("\n\n")[0].split())


def headings(output):
    return re.findall("== (.*) ==", output)


@pytest.mark.parametrize("vocabularies", ["as found", "none"])
def test_every_scene_plays_offline_in_two_screens(vocabularies, monkeypatch, tmp_path):
    connections = []
    monkeypatch.setattr(socket.socket, "connect", connections.append)
    monkeypatch.chdir(tmp_path)
    if vocabularies == "none":
        monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    output = demo().output

    assert output.startswith("The model is scripted")
    assert headings(output) == [
        "A long chat stays under its limit",
        "A later thread recalls a detail (English)",
        "A later thread recalls a detail (Traditional Chinese)",
        "A long tool loop keeps its plan and its identifiers",
    ]
    assert "allergic to walnuts" in section(output, "keeps all 44 messages")
    assert "reply: The code is 4172. You told me on 2025-04-18." in output
    assert "reply: 密碼是5836，你在2025-04-18告訴過我。" in output
    assert (
        'what the user said in thread "planning" on 2025-04-18: '
        "I've rented a cabin near Coniston. The owner says the key box code is 4172."
    ) in section(output, "memory.explain()")
    assert section(output, "with trim_messages").startswith(
        "the user's request yes no the write_todos plan yes no the ticket id, CHG-48213 yes no"
    )
    assert "close_ticket answered: Closed CHG-48213." in output
    lines = output.splitlines()
    assert len(lines) <= 80
    assert max(map(len, lines)) <= 80
    assert (connections, list(tmp_path.iterdir())) == ([], [])


def test_a_language_plays_alone():
    output = demo("--language", "zh").output
    assert headings(output) == [
        "A long chat stays under its limit",
        "A later thread recalls a detail (Traditional Chinese)",
    ]
    assert "我叫怡君" in section(output, "keeps all 36 messages")


@pytest.fixture
def charts(monkeypatch):
    """The calls and the limit of each chart that the demo draws."""
    drawn = []
    monkeypatch.setattr(scenes, "say_chart", lambda calls, limit: drawn.append((calls[:], limit)))
    return drawn


@pytest.mark.parametrize("language", ["en", "zh"])
def test_the_chats_window_rolls_under_its_limit(language, charts):
    demo("--language", language)
    calls, limit = charts[0]
    sizes = [call.tokens(call.window) for call in calls]
    assert max(sizes) <= limit < calls[-1].tokens(calls[-1].whole_thread)
    assert sum(after < before - 50 for before, after in pairwise(sizes)) >= 2


def test_trimming_gets_the_whole_of_the_same_limit(charts):
    output = demo("--language", "en").output
    calls, limit = charts[1]
    trimmed = re.search(r"tokens +[\d,]+ +([\d,]+)", output)[1].replace(",", "")
    one_step = calls[4].tokens(calls[4].window) - calls[3].tokens(calls[3].window)
    assert limit - one_step < int(trimmed) <= limit
    assert max(call.tokens(call.window) for call in calls) <= limit


def test_the_demo_fails_if_nothing_is_recalled(monkeypatch):
    monkeypatch.setattr(scenes, "RollingMemory", partial(RollingMemory, recall_scope="thread"))
    result = demo("--language", "en")
    assert result.exit_code == 1
    assert "the window held no excerpt with the code" in result.output


def test_the_demo_fails_if_the_tickets_id_leaves_the_window(monkeypatch):
    class LastMessagesOnly(CallRecorder):
        def wrap_model_call(self, request, handler):
            if not request.tools:
                return super().wrap_model_call(request, handler)
            return handler(request.override(messages=request.state["messages"][-20:]))

    monkeypatch.setattr(scenes, "CallRecorder", LastMessagesOnly)
    result = demo("--language", "en")
    assert result.exit_code == 1
    assert "the window no longer held the ticket's id" in result.output


def test_a_column_is_as_high_as_its_window_is_large(capsys):
    calls = [ModelCall([AIMessage("")] * size, [AIMessage("")] * 90, len) for size in (10, 60, 30)]
    say_chart(calls, 60)
    output = capsys.readouterr().out
    assert [line.count("#") for line in output.splitlines() if "|" in line] == [1, 1, 1, 2, 2, 3]
    assert "The largest window was 60 tokens. The whole thread grew to 90." in output


@pytest.fixture
def server(monkeypatch):
    with OpenAIServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        yield server


def test_a_named_model_replies_and_summarises(server):
    said = "These words come from the model, and there are enough of them to fill a window in time."
    server.always["local"] = lambda body: None if "response_format" in body else said
    output = demo("--model", "openai:local", "--language", "en").output
    assert said in section(output, "sums up the older ones:")
    assert said in section(output, "reply:")
    assert section(output, "The user's lines are scripted.") == (
        "In the chats, replies and summaries are by openai:local. "
        "The tool loop's model is always scripted."
    )


def test_a_model_that_refuses_ends_the_demo_with_its_reason(server):
    server.always["local"] = error(401, "Incorrect API key.")
    result = CliRunner().invoke(main, ["demo", "--model", "openai:local"])
    assert result.exit_code == 1
    assert "Incorrect API key" in result.output
