"""`examples/server` under a real `langgraph dev`, with its check for blocking calls left on."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from langgraph_sdk import get_sync_client

from langmem_rolling import RollingMemory
from tests.support.models import text_of
from tests.support.ports import free_port

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
SEALED = {
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LANGSMITH_TRACING": "false",
}
# Two more graphs beside the example's, whose model can be made to wait or to call a tool.
PUPPET = """
import asyncio
from agent_memory import memory
from deepagents import create_deep_agent
from deepagents.backends import StoreBackend
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from tests.support.models import ScriptedModel, calling

@wrap_model_call
async def stall(request, handler):
    if request.messages[-1].text.endswith("Wait."):
        await asyncio.sleep(60)
    return await handler(request)

def reply(messages):
    call, last = f"c{len(messages)}", messages[-1].text
    if last.endswith("Keep it."):
        return calling("remember_fact", call, fact="Keeps bees")
    if last.endswith("File it."):
        return calling("write_file", call, file_path="/plan.md", content="Take the ferry")
    if last.endswith("Delegate it."):
        return calling("task", call, description="Count owls", subagent_type="general-purpose")
    return "Noted."

model = ScriptedModel(reply=reply)
agent = create_agent(model, memory.tools(), middleware=[memory.middleware(), stall])
deep = create_deep_agent(
    model,
    backend=StoreBackend(namespace=lambda runtime: (runtime.server_info.user.identity, "files")),
    middleware=[memory.middleware()],
    interrupt_on={"write_file": True},
)
"""


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Server:
    def __init__(self, folder, stack):
        self.folder, self.log = folder, folder / "log.txt"
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        environment = {k: v for k, v in os.environ.items() if not k.startswith("LANGGRAPH_")}
        environment |= SEALED | {"PYTHONPATH": str(ROOT), "AGENT_MODEL": ""}
        self.process = subprocess.Popen(
            [
                *(sys.executable, "-m", "langgraph_cli", "dev", "--no-browser", "--no-reload"),
                *("--host", "127.0.0.1", "--port", str(port), "--n-jobs-per-worker", "4"),
            ],
            cwd=folder,
            env=environment,
            stdout=stack.enter_context(self.log.open("wb")),
            stderr=subprocess.STDOUT,
        )
        stack.callback(self.stop)
        until(self.is_up)
        self.memory = stack.enter_context(RollingMemory(database=folder / "memory.db"))
        self.alice, self.bob = (
            stack.enter_context(
                get_sync_client(
                    url=self.url, api_key=None, headers={"Authorization": f"Bearer {name}-token"}
                )
            )
            for name in ("alice", "bob")
        )

    def is_up(self):
        assert self.process.poll() is None, self.log.read_text("utf-8")[-4_000:]
        try:
            return httpx.get(f"{self.url}/ok", trust_env=False).is_success
        except httpx.TransportError:
            return False

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        try:
            self.process.wait(20)
        finally:
            self.process.kill()

    def found(self, query, user="alice"):
        return [hit.message.text for hit in self.memory.search(query, user_id=user) if hit.matched]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    pytest.importorskip("langgraph_api", reason="needs langgraph-cli[inmem], of the test extra")
    folder = tmp_path_factory.mktemp("server")
    ignored = shutil.ignore_patterns("memory.db*", ".*")
    shutil.copytree(ROOT / "examples" / "server", folder, ignore=ignored, dirs_exist_ok=True)
    (folder / "puppet.py").write_text(PUPPET)
    config = json.loads((folder / "langgraph.json").read_text())
    config["graphs"] |= {"puppet": "./puppet.py:agent", "deep": "./puppet.py:deep"}
    (folder / "langgraph.json").write_text(json.dumps(config))
    with ExitStack() as stack:
        server = Server(folder, stack)
        yield server
    # The memory logs some failures and carries on.
    assert "Blocking call" not in server.log.read_text("utf-8")


def new_thread(client):
    return client.threads.create()["thread_id"]


def say(client, thread, text, graph="agent", **options):
    state = client.runs.wait(thread, graph, input={"messages": text}, **options)
    return state["messages"][-1]["content"]


def test_the_signed_in_user_is_the_memorys_user(server):
    alice, bob = server.alice, server.bob
    thread = new_thread(alice)
    assert say(alice, thread, "My locker code is 4417.") == "Noted."
    assert "4417" in say(alice, new_thread(alice), "What is my locker code?")
    assert say(bob, new_thread(bob), "What is my locker code?") == "Noted."
    for claim in (
        {"config": {"configurable": {"user_id": "alice"}}},
        {"context": {"user_id": "alice"}},
    ):
        with pytest.raises(Exception, match="identify="):
            say(bob, new_thread(bob), "My parrot asks for the locker code.", **claim)
    assert server.found("parrot") == server.found("parrot", "bob") == []

    alice.threads.update_state(thread, {"messages": [{"role": "ai", "content": "Edited in."}]})
    assert len(alice.threads.get_history(thread)[0]["values"]["messages"]) == 3
    copy = alice.threads.copy(thread)["thread_id"]
    assert text_of(server.memory.history(copy, user_id="alice")).endswith("Noted.\nEdited in.")


def test_deleting_a_thread_erases_it(server):
    thread = new_thread(server.alice)
    say(server.alice, thread, "The safe opens with zq9921.")
    assert server.found("zq9921")
    server.alice.threads.delete(thread)
    assert server.found("zq9921") == server.memory.history(thread) == []
    assert not any(b"zq9921" in path.read_bytes() for path in server.folder.glob("memory.db*"))


def test_nobody_else_takes_the_id_of_a_thread_that_only_the_memory_has(server):
    thread = str(uuid.uuid4())
    server.memory.add("Imported from elsewhere.", thread_id=thread, user_id="alice")
    with pytest.raises(httpx.HTTPStatusError, match="is taken"):
        server.bob.threads.create(thread_id=thread)
    with pytest.raises(httpx.HTTPStatusError, match="is taken"):
        server.bob.runs.create(thread, "agent", input={"messages": "Hi"}, if_not_exists="create")
    say(server.alice, thread, "Go on.", if_not_exists="create")
    assert text_of(server.memory.history(thread)).startswith("Imported from elsewhere.\nGo on.")


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_rolled_back_run_leaves_recall(server, durability):
    alice, thread = server.alice, new_thread(server.alice)
    say(alice, thread, "Hello.", "puppet")
    regretted = {"messages": "Book the zeppelin. Wait."}
    alice.runs.create(thread, "puppet", input=regretted, durability=durability)
    until(lambda: server.found("zeppelin"))
    say(alice, thread, "Book the train.", "puppet", multitask_strategy="rollback")
    assert server.found("zeppelin") == []
    assert text_of(server.memory.history(thread)) == "Hello.\nNoted.\nBook the train.\nNoted."


def test_a_stateless_run_recalls_and_leaves_nothing(server):
    bob, memory = server.bob, server.memory
    say(bob, new_thread(bob), "My bicycle is a green Brompton.")
    before = memory.threads("bob")
    assert "Brompton" in say(bob, None, "Which bicycle is mine?")
    say(bob, None, "I keep bees. Keep it.", "puppet")
    assert (memory.threads("bob"), memory.facts("bob")) == (before, [])
    assert not any(b"bees" in path.read_bytes() for path in server.folder.glob("memory.db*"))
    say(bob, new_thread(bob), "I keep bees. Keep it.", "puppet")
    assert [fact.text for fact in memory.facts("bob")] == ["Keeps bees"]


@pytest.mark.parametrize("graph", ["agent", "deep"])
def test_a_long_thread_is_whole_in_the_state_and_summarised_in_the_window(server, graph):
    alice, thread = server.alice, new_thread(server.alice)
    said = [f"Part {n} for {graph}. " + f"{graph}{n} goes on. " * 500 for n in range(6)]
    for text in said:
        events = alice.runs.stream(thread, graph, input={"messages": text}, stream_mode="messages")
        assert "error" not in [event.event for event in events]
    assert [message.text for message in server.memory.history(thread)[::2]] == said
    state = alice.threads.get_state(thread)["values"]["messages"]
    assert [message["content"] for message in state[::2]] == said
    assert server.memory.explain(thread, state[-1]["id"]).summaries


def test_a_deep_agent_pauses_delegates_and_files(server):
    alice, thread = server.alice, new_thread(server.alice)
    alice.runs.wait(thread, "deep", input={"messages": "File it."})
    alice.runs.wait(thread, "deep", command={"resume": {"decisions": [{"type": "approve"}]}})
    say(alice, thread, "Delegate it.", "deep")
    assert [m.type for m in server.memory.history(thread)] == ["human", "ai", "tool", "ai"] * 2
    assert alice.store.search_items(["alice"], query="ferry")["items"][0]["key"] == "/plan.md"
    before = server.memory.threads("alice")
    assert say(alice, None, "Delegate it.", "deep") == "Noted."
    assert server.memory.threads("alice") == before


def test_everyone_sees_the_assistants_and_nobody_changes_them(server):
    (assistant,) = server.alice.assistants.search(graph_id="agent")
    with pytest.raises(httpx.HTTPStatusError, match=r"Forbidden|403"):
        server.bob.assistants.update(assistant["assistant_id"], name="Bob's")


def test_the_servers_store_is_ours(server):
    server.bob.store.put_item(["bob", "notes"], "diet", {"text": "对花生过敏"})
    server.bob.store.put_item(["bob", "notes"], "trip", {"text": "Lisbon"}, ttl=5)
    found = server.bob.store.search_items(["bob"], query="花生")["items"]
    assert [item["key"] for item in found] == ["diet"]
    assert server.bob.store.list_namespaces(["bob"])["namespaces"] == [["bob", "notes"]]
    with pytest.raises(httpx.HTTPStatusError, match=r"Forbidden|403"):
        server.alice.store.search_items(["bob"])
    assert server.memory.forget(user_id="bob").items == 2
