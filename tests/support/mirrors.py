"""Memories on a loopback vector store, and a little to tell them."""

from contextlib import ExitStack

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from langmem_rolling import OpenAIVectorStore, RollingMemory
from langmem_rolling._internal.flow import run
from langmem_rolling.identity.ownership import open_thread
from langmem_rolling.recall.retrievers import READABLE, Readable
from tests.support.vector_store_server import VectorStoreServer

SECRET = "The locker code is marzipan 4471."


def tell(memory, thread_id="old", user_id="ming", text=SECRET):
    pair = [HumanMessage(text, id="told"), AIMessage("Noted, with thanks.", id="noted")]
    memory.add(pair, thread_id=thread_id, user_id=user_id)


def small_talk(turns):
    return [
        kind(f"Remark {turn} of the {kind.__name__} on weather and trains. " * 3)
        for turn in range(turns)
        for kind in (HumanMessage, AIMessage)
    ]


def searching(memory, question, thread_id="new", user_id="ming", shown=()):
    """The store's own hits, which a turn would merge with local recall."""
    with memory._core.database.write() as session:
        thread = open_thread(session, thread_id, user_id)
    return memory._mirror.search(
        question, {"configurable": {READABLE: Readable(thread.scope, thread.id, shown)}}
    )


def found(memory, question="locker code marzipan", **where):
    return [hit.message.content for hit in run(searching(memory, question, **where))]


def copies(server, text=SECRET):
    return sum(file.count(text) for file in server.texts())


@pytest.fixture
def server():
    with VectorStoreServer() as running:
        yield running


@pytest.fixture
def opened(server, tmp_path):
    """Opens memories on one database and one store, unless told otherwise."""
    client = server.client()
    with ExitStack() as stack:

        def open_memory(database=tmp_path / "memory.db", store="notes", **options):
            store = store and OpenAIVectorStore(
                store, options.pop("client", client), options.pop("format", "txt")
            )
            return stack.enter_context(
                RollingMemory(database=database, vector_store=store, **options)
            )

        yield open_memory
