"""The support agent works across a real restart, and with the real OpenAI client."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from langmem_rolling import RollingMemory
from tests.support.openai_server import OpenAIServer, calls, text_of

pytestmark = pytest.mark.slow

AGENT = Path(__file__).parents[1] / "examples" / "support_agent.py"
QUESTION = "我家大門的密碼是多少？"


def run(folder, *arguments, **environment):
    environment |= {"PYTHONUTF8": "1", "TIKTOKEN_CACHE_DIR": str(folder / "empty")}
    done = subprocess.run(
        [sys.executable, AGENT, *arguments],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        encoding="utf-8",
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_a_second_process_carries_on_where_the_first_stopped(database, tmp_path):
    monday = run(tmp_path, "--database", database, "--day", "monday")
    assert monday.endswith("waiting for approval: refund {'order': 'A-1042'}\n")
    with RollingMemory(database=database) as memory:
        request, _, log, *_ = memory.history("ticket-2")
        assert request.text == "Where is order B-2077? I paid with [REDACTED_CREDIT_CARD]."
        assert len(log.text.splitlines()) == 400

    friday = run(tmp_path, "--database", database, "--day", "friday")
    assert "staff: (approves)\n  agent: Order A-1042 is refunded.\n" in friday
    assert f"ming: {QUESTION}\n  agent: You told us: 我家大門的密碼是 8821" in friday
    assert f"alex: {QUESTION}\n  agent: Noted.\n" in friday
    assert "cracked lid\n  agent: You told us: The teapot's lid is cracked." in friday
    assert "alex opens ming's ticket: The thread 'ticket-1' belongs to another user" in friday
    assert "ming's facts: ['I want replies in Traditional Chinese.']" in friday
    with RollingMemory(database=database) as memory:
        assert memory.history("ticket-2") == []
        last_turn = memory.history("ticket-1")[-4:]
        assert [message.type for message in last_turn] == ["human", "ai", "tool", "ai"]
        assert last_turn[2].text == "Order A-1042 is refunded."


def test_a_real_client_is_sent_valid_windows_within_the_limit(tmp_path):
    def answer(body):
        last = body["messages"][-1]
        if "tools" in body and last["role"] == "user":
            if text_of(last).endswith("Please refund A-1042."):
                return calls(("refund", {"order": "A-1042"}))
            if text_of(last).endswith("Where is order A-1042?"):
                return calls(("track_order", {"order": "A-1042"}))
        return None

    with OpenAIServer() as server:
        server.always["loopback"], server.limits["loopback"] = answer, 3_000
        environment = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "none"}
        printed = run(tmp_path, "--model", "openai:loopback", **environment)
    assert server.refused == []
    assert "agent: Noted: Order A-1042 is refunded." in printed
    assert "4111 1111" not in str(server.requests)
    windows = [str(body["messages"]) for body in server.requests if "tools" in body]
    asked = [window for window in windows if QUESTION in window][:2]
    assert sorted("8821" in window for window in asked) == [False, True]
    assert list(tmp_path.iterdir()) == []
