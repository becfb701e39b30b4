"""The command behaves in a shell: errors, exit codes, pipes, signals and encodings."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from langchain_core.messages import HumanMessage

from langmem_rolling import RollingMemory
from langmem_rolling.cli import main
from tests.support.command import command, listed, start
from tests.support.openai_server import HANG, OpenAIServer

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[2] / "docs" / "cli.md"

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and terminals")


@pytest.fixture(autouse=True)
def filled(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with RollingMemory() as memory:
        memory.add([HumanMessage("你好 café " * 20_000)], thread_id="long", user_id="ming")


@pytest.mark.parametrize("name", main.commands)
def test_the_manual_lists_each_command_with_its_options(name):
    (row,) = re.findall(rf"^\| `{name}[ `].*", PAGE.read_text(encoding="utf-8"), re.MULTILINE)
    options = {param.opts[-1] for param in main.commands[name].params}
    assert {x for x in options if x.startswith("--")} - {"--database"} <= {
        *re.findall(r"--[a-z-]+", row)
    }


def test_help_loads_no_framework():
    script = "import sys, langmem_rolling.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"langchain_core", "langgraph", "openai", "jinja2", "numpy"}.isdisjoint(loaded)


def test_the_database_is_named_after_the_command_before_it_or_in_the_environment():
    os.rename("memory.db", "moved.db")
    right, wrong = ({"LANGMEM_ROLLING_DATABASE": name} for name in ("moved.db", "none.db"))
    assert listed("threads", env=right)
    assert listed("-d", "moved.db", "threads", env=wrong)
    assert listed("-d", "none.db", "threads", "-d", "moved.db", env=wrong)


@pytest.mark.parametrize(
    ("words", "code"),
    [
        (["history", "unknown"], 1),
        (["inspect", "unknown"], 1),
        (["inspect", "-o", "no/folder/page.html"], 1),
        (["export", "out.docx", "-u", "ming"], 1),
        (["import", "memory.db", "-u", "ming"], 1),
        (["threads", "-d", "."], 1),
        (["threads", "-d", "a\0b"], 1),
        (["search", "x", "-u", "ada", "-t", "long"], 1),
        (["search", "x"], 2),
        (["history", "long", "-n", "0"], 2),
        (["import", "absent.json", "-u", "ming"], 2),
        (["thread"], 2),
    ],
    ids=str,
)
def test_an_error_is_one_line(words, code):
    result = command(*words, code=code)
    assert re.fullmatch(r"Error: .+\n", result.stderr)
    assert result.stdout == ""


@pytest.mark.parametrize(
    "location",
    [
        "postgresql://ming:hunter2@127.0.0.1:{port}/db",
        "postgresql://ming:p@ss hunter2@127.0.0.1:{port}/db",
        "mysql://ming:hunter2@127.0.0.1:{port}/db",
        "host=127.0.0.1 port={port} password=hunter2",
    ],
)
@pytest.mark.parametrize("before", ["threads -d", "threads", "history", "migrate memory.db", ""])
def test_a_password_is_never_printed(before, location):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        url = location.format(port=refusing.getsockname()[1])
        result = command(*before.split(), url, code=2 if before in ("threads", "") else 1)
    assert "hunter2" not in result.output


@posix
def test_a_closed_pipe_ends_the_command_quietly():
    with start("history", "long") as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_a_terminal_that_lacks_a_character_gets_an_escape():
    text = command("history", "long", charset="latin-1").stdout_bytes
    assert b"\\u4f60\\u597d caf\xe9" in text
    as_json = command("history", "long", "--json", charset="latin-1").stdout_bytes
    assert json.loads(as_json.decode("ascii"))[0]["content"].startswith("你好 café")


@posix
def test_ctrl_c_ends_a_command_even_while_the_model_hangs():
    with OpenAIServer() as server:
        asked = threading.Event()
        server.script("Hello.", lambda _: asked.set() or HANG)
        env = {**os.environ, "OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "test"}
        with start("chat", "-m", "openai:agent", env=env, preexec_fn=_heed_ctrl_c) as process:
            process.stdin.write(b"caf\xe9\nAnd?\n")
            process.stdin.flush()
            assert process.stdout.readline() == b"Hello.\n"
            assert asked.wait(60)
            process.send_signal(signal.SIGINT)
            assert (process.wait(60), process.stderr.read()) == (130, b"\n")
    assert listed("history", "chat")[0]["content"] == "caf\ufffd"


@pytest.mark.parametrize(("answer", "code", "left"), [("\n", 1, 1), ("y\n", 0, 0)])
def test_at_a_terminal_forget_asks_first(answer, code, left, monkeypatch):
    monkeypatch.setattr("click.testing._NamedTextIOWrapper.isatty", lambda _: True)
    result = command("forget", "-t", "long", input=answer, code=code)
    assert "Erase 1 thread, 1 message for good? [y/N]" in result.stderr
    assert len(listed("threads")) == left


def test_progress_is_drawn_only_on_a_terminal(monkeypatch):
    command("export", "all.jsonl", "-u", "ming")
    assert command("import", "all.jsonl", "-u", "ming").stderr == ""
    monkeypatch.setattr("click.testing._NamedTextIOWrapper.isatty", lambda _: True)
    assert "100%" in command("import", "all.jsonl", "-u", "ming").stderr


def _heed_ctrl_c():
    """A test run in the background inherits a SIGINT that is ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
