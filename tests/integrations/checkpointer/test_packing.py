"""Values come back from the database as they went in, and each message is stored once."""

from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    ChatMessage,
    HumanMessage,
    RemoveMessage,
    ToolMessage,
)
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.types import Interrupt, Overwrite, Send

from langmem_rolling.integrations.checkpointer import blobs
from langmem_rolling.integrations.checkpointer.saver import DatabaseSaver
from langmem_rolling.storage.connect import connect
from tests.support.graphs import stored_bytes

AWKWARD = "nul\0 lone\ud800 中文"


class Whisper(HumanMessage):
    volume: int = 0


@pytest.fixture
def saver(database):
    opened = connect(database)
    yield DatabaseSaver(opened)
    opened.close()


def put(saver, value, thread="t", **metadata):
    checkpoint = empty_checkpoint()
    versions = {"state": saver.get_next_version(None, None)}
    checkpoint |= {"v": 4, "channel_values": {"state": value}, "channel_versions": versions}
    where = {"configurable": {"thread_id": thread, "checkpoint_ns": ""}}
    return saver.put(where, checkpoint, metadata, versions)


def got(saver, where):
    return saver.get(where)["channel_values"]["state"]


def test_every_kind_of_value_comes_back_the_same(saver):
    hello = HumanMessage("Hi", id="1")
    values = [
        AWKWARD,
        blobs.AS_LIST + b"12345678",
        [HumanMessage(AWKWARD, id=AWKWARD), hello, hello],
        AIMessage("", tool_calls=[{"name": "f", "id": "c", "args": {"text": AWKWARD}}]),
        ToolMessage("", tool_call_id="c", artifact={"at": datetime.now(UTC), "raw": blobs.MARK}),
        [ChatMessage("Hm", role="critic"), AIMessageChunk("H"), RemoveMessage("1")],
        [Whisper("psst", volume=2), HumanMessage("Hi", mood="glad")],
        [hello, "text", {"role": "user", "content": AWKWARD}, 3, None, []],
        [Send("node", {"messages": [hello]}), Interrupt({"about": hello}, id="i")],
        Overwrite([hello]),
    ]
    for value in values:
        where = put(saver, value)
        saver.put_writes(where, [("state", value)], "task")
        assert got(saver, where) == value
        assert saver.get_tuple(where).pending_writes == [("task", "state", value)]


def test_any_text_can_name_a_thread_or_stand_in_metadata(saver):
    where = put(saver, 1, thread=AWKWARD, user_id=AWKWARD)
    (found,) = saver.list(where, filter={"user_id": AWKWARD})
    assert found.config == where and where["configurable"]["thread_id"] == AWKWARD


def test_a_message_that_was_changed_in_place_is_stored_anew(saver):
    message = HumanMessage("before", id="1")
    first = put(saver, [message])
    message.content = "after"
    second = put(saver, [message])
    got(saver, second)[0].additional_kwargs["seen"] = True
    assert (got(saver, first)[0].content, got(saver, second)) == ("before", [message])


@given(
    st.lists(st.tuples(st.integers(0, 600), st.integers(0, 40), st.integers(0, 300)), max_size=4)
)
def test_lists_come_back_whole_after_any_edits_and_a_pruning(edits):
    saver, messages, stored = DatabaseSaver(connect(":memory:")), [], []
    for at, removed, added in edits:
        messages = list(messages)
        messages[at : at + removed] = [HumanMessage(f"{len(stored)} {n}") for n in range(added)]
        stored.append((put(saver, messages), messages))
    assert [got(saver, where) for where, _ in stored] == [kept for _, kept in stored]
    saver.prune(["t"])
    assert [got(saver, where) for where, _ in stored[-1:]] == [kept for _, kept in stored[-1:]]


def test_a_growing_list_takes_room_in_proportion_to_its_length(saver, database):
    def size():
        saver._database.scrub()
        return len(stored_bytes(database))

    messages, sizes = [], [size()]
    for n in range(400):
        messages.append(HumanMessage(f"<{n}>" + "x" * 150, id=str(n)))
        put(saver, messages)
        sizes += [size()] if n % 200 == 199 else []
    assert sizes[2] - sizes[1] < 1.25 * (sizes[1] - sizes[0])
    assert stored_bytes(database).count(b"<7>") == 1


def test_pruning_deletes_the_messages_that_nothing_refers_to(saver, database):
    put(saver, [HumanMessage("dropped"), HumanMessage("retained")])
    put(saver, [Send("node", [HumanMessage("retained")])])
    saver.prune(["t"])
    saver._database.scrub()
    assert b"dropped" not in stored_bytes(database) and b"retained" in stored_bytes(database)
