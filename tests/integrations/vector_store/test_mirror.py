"""The vector store, through the real client against a loopback server."""

import asyncio
import threading

import openai
import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.runnables import RunnableLambda

from langmem_rolling import InvalidInputError, OpenAIVectorStore
from langmem_rolling._internal.flow import arun, run
from langmem_rolling.archive.placing import Listing
from langmem_rolling.archive.writing import ADDITION, store
from langmem_rolling.errors import VectorStoreError
from langmem_rolling.identity.ownership import open_thread
from langmem_rolling.integrations.vector_store import mirror
from langmem_rolling.types import Synced
from tests.support import mirrors
from tests.support.mirrors import SECRET, copies, found, searching, small_talk, tell

server, opened = mirrors.server, mirrors.opened


def test_a_sync_uploads_only_what_is_new(opened, server, database):
    memory = opened(database)
    tell(memory)
    assert memory.sync() == Synced(uploaded=1)
    assert memory.sync() == Synced()
    memory.add([HumanMessage("And the bike is blue.")], thread_id="old")
    assert memory.sync() == Synced(uploaded=1)
    assert (copies(server), copies(server, "bike is blue"), len(server.stores)) == (1, 1, 1)


@pytest.mark.parametrize("format", ["txt", "pdf"])
@pytest.mark.parametrize(
    ("text", "question"), [(SECRET, "locker code"), ("我的猫叫团子，喜欢吃三文鱼。", "猫叫什么")]
)
def test_a_fragment_comes_back_as_the_archived_message(opened, server, format, text, question):
    memory = opened(format=format)
    memory.add(small_talk(6), thread_id="old", user_id="ming")
    tell(memory, text=text)
    memory.sync()
    best = run(searching(memory, question))[0]
    local = memory.search(text, user_id="ming")[0]
    assert (best.message.id, best.excerpt, best.thread_id) == ("told", text, "old")
    assert (best.ref, best.created_at) == (local.ref, local.created_at)
    assert [file.filename[-3:] for file in server.files.values()] == [format]


@pytest.mark.parametrize("format", ["txt", "pdf"])
def test_a_fragment_of_a_long_message_gives_that_part(opened, format):
    memory = opened(format=format)
    filler = [f"Entry {number} is routine." for number in range(400)]
    tell(memory, text=" ".join([*filler[:200], SECRET, *filler[200:]]))
    memory.sync()
    (hit,) = run(searching(memory, "locker marzipan"))
    assert "marzipan" in hit.excerpt
    assert hit.excerpt in hit.message.content
    assert len(hit.excerpt) < 800


def test_a_turn_recalls_what_only_the_store_can_find(opened, server):
    memory = opened()
    tell(memory)
    memory.sync()
    question = [HumanMessage("How do I open my gym cupboard?")]
    assert opened(store=None).prepare(question, thread_id="a", user_id="ming").recalled == []
    by_words = server.search
    server.search = lambda store, query, **options: by_words(store, "locker", **options)
    context = memory.prepare(question, thread_id="b", user_id="ming")
    assert SECRET in context.messages[-1].text


def test_a_read_only_run_searches_the_store_beside_other_retrievers(opened, server):
    handbook = RunnableLambda(lambda query: [Document("Towels are free.")])
    memory = opened(retrievers=[handbook])
    tell(memory)
    memory.sync()
    by_words = server.search
    server.search = lambda store, query, **options: by_words(store, "locker", **options)

    def window(user_id):
        ids = {"thread_id": "new", "user_id": user_id, "memory_mode": "read_only"}
        question = [HumanMessage("How do I open my gym cupboard?")]
        return memory.as_runnable().invoke(question, {"configurable": ids})[-1].text

    assert [text in window("ming") for text in (SECRET, "Towels are free.")] == [True, True]
    assert [text in window("ada") for text in (SECRET, "Towels are free.")] == [False, True]


def test_what_the_window_shows_is_left_out(opened):
    memory = opened()
    tell(memory)
    memory.sync()
    told = run(searching(memory, "locker"))[0]
    assert SECRET not in found(memory, shown={int(told.ref.removeprefix("archive:"))})


def test_a_compaction_uploads_the_stretch_that_left(opened, server):
    memory = opened(max_tokens=600)
    messages = [HumanMessage(SECRET), AIMessage("Noted."), *small_talk(12), HumanMessage("Newest.")]
    assert memory.prepare(messages, thread_id="old", user_id="ming").summary
    memory.close()
    assert (copies(server), copies(server, "Newest.")) == (1, 0)
    assert server.calls("get_attached") == []


@pytest.mark.parametrize("filtering", [True, False])
def test_users_stay_apart_whatever_the_service_returns(opened, server, database, filtering):
    server.filtering = filtering
    memory = opened(database)
    tell(memory)
    tell(memory, "hers", "ada", "My locker code is quince.")
    tell(memory, "nobody's", None, "A locker code of rhubarb.")
    memory.sync()
    assert found(memory)[::2] == [SECRET]
    assert found(memory, thread_id="hers", user_id="ada")[::2] == ["My locker code is quince."]
    assert found(memory, thread_id="nobody's", user_id=None)[::2] == ["A locker code of rhubarb."]
    assert found(memory, thread_id="other", user_id=None) == []
    assert len({call["filters"]["value"] for call in server.calls("search")}) == 3


@pytest.mark.parametrize("filtering", [True, False])
def test_recall_scope_thread_is_honoured(opened, server, filtering):
    server.filtering = filtering
    memory = opened(recall_scope="thread")
    tell(memory)
    memory.sync()
    assert found(memory) == []
    assert found(memory, thread_id="old")[0] == SECRET


def test_a_claimed_thread_is_filed_under_its_new_owner(opened, server, database):
    memory = opened(database)
    tell(memory, user_id=None)
    memory.sync()
    memory.add([HumanMessage("It's me.")], thread_id="old", user_id="ming")
    assert memory.sync() == Synced(uploaded=1, deleted=1)
    assert found(memory)[0] == SECRET
    assert server.calls("attach")[-1]["attributes"]["user_id"] == "ming"


def test_sub_agents_and_system_prompts_are_not_uploaded(opened, server):
    memory = opened()
    memory.add([SystemMessage("House rules."), HumanMessage("Hi")], thread_id="old", user_id="ming")
    with memory._core.database.write() as session:
        chain = open_thread(session, "old", "ming", "tools:1")
        store(
            session,
            chain,
            Listing.of([HumanMessage(SECRET)]),
            ADDITION,
            memory._core.settings.now(),
        )
    run(memory._mirror.push(chain))
    assert memory.sync() == Synced(uploaded=1)
    assert (copies(server), copies(server, "House rules")) == (0, 0)


CHANGES = {
    "message": lambda memory: memory.forget(thread_id="old", message_id="told"),
    "thread": lambda memory: memory.forget(thread_id="old"),
    "user": lambda memory: memory.forget(user_id="ming"),
    "revision": lambda memory: memory.prepare(
        [*OPENING, HumanMessage("[redacted]", id="told")], thread_id="old"
    ),
    "branch": lambda memory: memory.prepare(
        [*OPENING, HumanMessage("Never mind.", id="other")], thread_id="old"
    ),
}
OPENING = [HumanMessage("Hello there.", id="1"), AIMessage("Good morning.", id="2")]


@pytest.mark.parametrize("change", CHANGES)
def test_withdrawn_text_never_comes_back_and_leaves_the_store(opened, server, database, change):
    server.lagging = True
    memory = opened(database)
    memory.add(OPENING, thread_id="old", user_id="ming")
    tell(memory)
    tell(memory, "kept", text="The locker is by the stairs.")
    memory.sync()
    assert SECRET in found(memory)
    CHANGES[change](memory)
    assert SECRET not in found(memory)
    if change in ("message", "thread", "user"):
        assert copies(server) == 0
    memory.sync()
    assert SECRET not in found(memory)
    assert copies(server) == 0
    assert copies(server, "Good morning.") == (change not in ("thread", "user"))
    assert len(server.calls("detach")) == len(server.calls("delete_file"))


@pytest.mark.parametrize("eraser", ["is cut off", "has no store"])
def test_an_erasure_that_missed_the_store_is_finished_by_a_sync(opened, server, eraser):
    memory = opened()
    tell(memory)
    memory.sync()
    server.down = True
    opened(store="notes" if eraser == "is cut off" else None).forget(thread_id="old")
    server.down = False
    assert (copies(server), found(memory)) == (1, [])
    assert memory.sync() == Synced(deleted=1)
    assert server.files == {}


@pytest.mark.parametrize("moment", ["upload", "attach"])
def test_an_erasure_overtakes_an_upload(opened, server, moment):
    memory, other = opened(), opened()
    tell(memory)
    server.before[moment] = lambda: other.forget(thread_id="old")
    assert memory.sync().uploaded == 0
    assert server.files == {}


def test_an_outage_fails_no_turn_and_is_not_asked_about_again(opened, server, caplog):
    memory = opened(max_tokens=1_000)
    tell(memory)
    memory.sync()
    server.down, server.log = True, []
    for turn in range(3):
        messages = [*small_talk(20), HumanMessage("What is the locker code?")]
        context = memory.prepare(messages, thread_id=f"new {turn}", user_id="ming")
        assert SECRET in context.messages[-1].text
    assert len({name for name, _ in server.log}) <= 2
    assert len(server.log) <= 4
    assert "status 503" in caplog.text
    with pytest.raises(VectorStoreError, match=r"status 503.*Sync again"):
        memory.sync()
    server.down = False
    assert memory.sync().uploaded == 3
    assert found(memory)[0] == SECRET


def test_a_turn_ends_while_the_store_hangs(opened, server, monkeypatch):
    monkeypatch.setattr(mirror, "_SEARCH", 0.1)
    monkeypatch.setattr(mirror, "_PUSH", 0.01)
    memory = opened(max_tokens=600)
    tell(memory)
    memory.sync()
    released = threading.Event()
    server.before = dict.fromkeys(("search", "upload"), lambda: released.wait(60))
    messages = [*small_talk(12), HumanMessage("What is the locker code?")]
    context = memory.prepare(messages, thread_id="new", user_id="ming")
    assert context.summary
    assert len(server.files) == 1
    released.set()
    memory.close()
    assert len(server.files) == 2


def test_any_text_and_any_id_can_be_uploaded_and_asked(opened, database):
    memory, odd = opened(database), "\0\ud800\x1b" + "x" * 300
    tell(memory, odd, odd, f"{SECRET} \0\ud800 archive:2 · ")
    assert memory.sync() == Synced(uploaded=1)
    assert found(memory, "locker \0\ud800" * 900, user_id=odd)[0].startswith(SECRET)


async def test_an_async_client_serves_async_and_sync_calls(opened, server):
    async with server.client(openai.AsyncOpenAI) as client:
        memory = opened(client=client, max_tokens=600)
        tell(memory)
        await memory.aprepare([*small_talk(12), HumanMessage("Hi")], thread_id="old")
        await memory.asearch("locker", user_id="ming")
        await memory.async_()
        assert copies(server) == 1
        assert (await arun(searching(memory, "locker")))[0].excerpt == SECRET
        memory.forget(user_id="ming")
        assert server.files == {}
        assert (await client.vector_stores.list()).data[0].name == "notes"


async def test_a_sync_client_does_not_block_the_event_loop(opened, server):
    memory, loop, asked = opened(), asyncio.get_running_loop(), threading.Event()
    tell(memory)
    memory.sync()
    server.before["search"] = lambda: (loop.call_soon_threadsafe(asked.set), asked.wait(60))
    assert (await arun(searching(memory, "locker")))[0].excerpt == SECRET


def test_the_default_client_comes_from_the_environment_on_first_use(opened, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    memory = opened(client=None)
    tell(memory)
    with pytest.raises(VectorStoreError, match="Set OPENAI_API_KEY"):
        memory.sync()
    monkeypatch.setenv("OPENAI_API_KEY", "test")
    assert memory.sync() == Synced(uploaded=1)


@pytest.mark.parametrize(
    "arguments", [("",), (None,), ("a\0",), ("x" * 300,), ("notes", "key"), ("notes", None, "md")]
)
def test_a_bad_option_is_refused(arguments):
    with pytest.raises(InvalidInputError):
        OpenAIVectorStore(*arguments)


@pytest.mark.parametrize("kind", [openai.OpenAI, openai.AsyncOpenAI])
async def test_an_upload_outlives_its_async_turn_and_closing_waits_for_it(
    opened, server, monkeypatch, kind
):
    monkeypatch.setattr(mirror, "_PUSH", 0.01)
    memory, released = opened(client=server.client(kind), max_tokens=600), threading.Event()
    server.before["upload"] = lambda: released.wait(60)
    await memory.aprepare([*small_talk(12), HumanMessage("Hi")], thread_id="old")
    assert server.files == {}
    released.set()
    await memory.aclose()
    assert [len(store.attached) for store in server.stores.values()] == [1]


def test_a_fragment_that_matches_no_message_is_quoted_as_it_came(opened, server):
    memory = opened()
    tell(memory)
    memory.sync()
    (store,) = server.stores.values()
    for attachment in store.attached.values():
        attachment.chunks = ["locker: m4rz1p4n"]
    assert found(memory, "locker") == ["locker: m4rz1p4n"]
