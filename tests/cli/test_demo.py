"""The demo shows the real thing, and says what is scripted."""

import re
import socket
from itertools import pairwise

import pytest
from click.testing import CliRunner

from langmem_rolling.cli import main
from langmem_rolling.cli.demo_play import LIMIT
from tests.support.openai_server import OpenAIServer, error


def section(output, heading):
    return output.partition(heading)[2].split("\n\n")[0]


@pytest.mark.parametrize("vocabularies", ["as found", "none"])
@pytest.mark.parametrize(("language", "detail"), [("en", "4172"), ("zh", "5836")])
def test_the_window_rolls_and_an_early_detail_comes_back_offline(
    language, detail, vocabularies, monkeypatch, tmp_path
):
    connections = []
    monkeypatch.setattr(socket.socket, "connect", connections.append)
    monkeypatch.chdir(tmp_path)
    if vocabularies == "none":
        monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    output = (
        CliRunner().invoke(main, ["demo", "--language", language], catch_exceptions=False).output
    )

    sizes = [int(size) for size in re.findall(r"^ +\d+  [#.]+ +(\d+)", output, re.MULTILINE)]
    assert (
        max(sizes) <= LIMIT < int(re.search(r"([\d,]+) tokens, word", output)[1].replace(",", ""))
    )
    assert sum(after < before - 50 for before, after in pairwise(sizes)) >= 2
    assert "User: " in section(output, "The summary in the last window:")
    assert detail in section(output, "Recalled for it")
    assert detail in section(output, "The reply (scripted")
    assert f"holds all {2 * len(sizes)} messages" in output
    assert "Every reply is scripted, and summaries are extractive" in output
    assert (connections, list(tmp_path.iterdir())) == ([], [])


def test_both_conversations_play_by_default():
    assert re.findall("== (.*) ==", CliRunner().invoke(main, ["demo"]).output) == [
        "English",
        "Traditional Chinese",
    ]


@pytest.fixture
def server(monkeypatch):
    with OpenAIServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        yield server


def test_a_named_model_replies_and_summarises(server):
    said = "These words come from the model, and there are enough of them to fill a window in time."
    server.always["local"] = lambda body: None if "response_format" in body else said
    output = (
        CliRunner().invoke(main, ["demo", "--model", "openai:local", "--language", "en"]).output
    )
    assert said in section(output, "The summary in the last window:")
    assert said in section(output, "The reply:")
    assert "Every reply is scripted" not in output


def test_a_model_that_refuses_ends_the_demo_with_its_reason(server):
    server.always["local"] = error(401, "Incorrect API key.")
    result = CliRunner().invoke(main, ["demo", "--model", "openai:local"])
    assert result.exit_code == 1
    assert "Incorrect API key" in result.output
