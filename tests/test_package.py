import subprocess
import sys

import pytest

import langmem_rolling

pytestmark = pytest.mark.slow


def python(script, cwd):
    done = subprocess.run([sys.executable, "-c", script], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_the_public_names():
    assert set(langmem_rolling.__all__) == {
        *("MemoryState", "Nodes", "RollingStore", "Skipped", "Source", "WrappedModel"),
        *("ArchivedMessage", "Explanation", "ThreadInfo"),
        *("Context", "Erased", "Fact", "Hit", "Imported", "InvalidInputError", "MissingExtraError"),
        *("OpenAIVectorStore", "OwnershipError", "RollingMemory", "RollingMemoryError"),
        *("StorageError", "Synced", "VectorStoreError", "WindowTooSmallError", "pin"),
    }
    for name in langmem_rolling.__all__:
        value = getattr(langmem_rolling, name)
        assert not name.endswith("Error") or issubclass(value, langmem_rolling.RollingMemoryError)


def test_importing_does_nothing(tmp_path):
    script = "import sys, langmem_rolling; print([m for m in sys.modules if 'langchain' in m])"
    assert python(script, tmp_path) == "[]"
    assert list(tmp_path.iterdir()) == []


def test_the_defaults_open_no_connection_and_load_nothing_heavy(tmp_path):
    script = """
import os, sys
os.environ["TIKTOKEN_CACHE_DIR"] = "empty"
seen = []
sys.addaudithook(lambda event, _: seen.append(event))
from langmem_rolling import RollingMemory
with RollingMemory() as memory:
    memory.middleware(), memory.checkpointer(), memory.tools()
    assert memory.prepare(["word " * 900] * 30, thread_id="t", user_id="u").summary
    assert memory.search("word", user_id="u")
heavy = {"faiss", "openai", "reportlab", "psycopg", "onnxruntime"} & sys.modules.keys()
print(sorted(heavy | {"socket.connect", "socket.getaddrinfo"} & set(seen)))
"""
    assert python(script, tmp_path) == "[]"


@pytest.mark.parametrize("name", ["_TranscriptRef", "_TranscriptWrite", "_DeltaSnapshot"])
def test_only_the_checkpointer_needs_langgraphs_private_names(tmp_path, name):
    script = f"""
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde import types
del types.{name}
from langmem_rolling import RollingMemory, RollingMemoryError
with RollingMemory() as memory:
    model = GenericFakeChatModel(messages=iter(["Hello"]))
    agent = create_agent(model, middleware=[memory.middleware()], checkpointer=InMemorySaver())
    agent.invoke({{"messages": "Hi"}}, {{"configurable": {{"thread_id": "t", "user_id": "u"}}}})
    print([message.text for message in memory.history("t")], memory.forget(user_id="u").messages)
    try:
        memory.checkpointer()
    except RollingMemoryError as error:
        print(error)
"""
    worked, refusal = python(script, tmp_path).splitlines()
    assert worked == "['Hi', 'Hello'] 2"
    assert refusal.startswith("The checkpointer needs") and name in refusal
