"""The four nodes, run as a user would: in a graph of their own, or as `memory.graph`."""

from typing import Annotated

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import HumanMessage
from langchain_core.prompts import ChatPromptTemplate
from langgraph.channels import UntrackedValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from langmem_rolling import Context, MemoryState, RollingMemory, RollingMemoryError
from tests.support.chats import chat, config, contents
from tests.support.graphs import add_memory_nodes, sync_only
from tests.support.memories import summariser
from tests.support.models import ScriptedModel, text_of

NODES = ["archive", "check_tokens", "summarize_and_trim", "retrieve"]


class State(MemoryState):
    system: str


def app_of(memory, model, saver=None, whole=False, before=lambda: None, **options):
    def answer(state: State):
        before()
        return {"messages": model.invoke(state["context"].messages)}

    builder = StateGraph(State).add_node(answer)
    if whole:
        builder.add_node("archive", memory.graph).add_edge("archive", "answer")
    else:
        add_memory_nodes(builder, memory, then="answer")
    return builder.add_edge(START, "archive").compile(checkpointer=saver, **options)


def test_archive_stores_the_messages(memory):
    assert memory.nodes.archive.invoke({"messages": chat(2)}, config()) == {}
    assert memory.history("t") == chat(2)


@pytest.mark.parametrize(("characters", "over"), [(3_172, False), (3_173, True)])
def test_check_tokens_is_over_past_four_fifths(memory, characters, over):
    state = {"messages": ["x" * characters]}
    assert memory.nodes.check_tokens.invoke(state, config()) == {"over": over}


def test_summarize_and_trim_keeps_the_last_three(open_memory):
    memory, state = open_memory(summariser(), recall_tokens=0), {"messages": chat(12)[:-1]}
    assert memory.nodes.summarize_and_trim.invoke(state, config()) == {}
    context = memory.nodes.retrieve.invoke(state, config())["context"]
    assert context.messages[1:] == state["messages"][-3:]
    assert context.summary.startswith("SUMMARY q0x")


async def test_retrieve_adds_dated_recall_to_the_request(memory):
    memory.add("My locker code is 4417", thread_id="old", user_id="ming")
    state = {"messages": ["What is my locker code?"], "thread_id": "t", "user_id": "ming"}
    context = (await memory.nodes.retrieve.ainvoke(state))["context"]
    request = context.messages[-1]
    assert request.text.endswith("</recalled>\n\nWhat is my locker code?")
    assert "2026-03-02" in request.text and "user: My locker code is 4417" in request.text
    assert contents(hit.message for hit in context.recalled) == ["My locker code is 4417"]


@pytest.mark.parametrize("saver", ["ours", "plain"])
@pytest.mark.parametrize("pause", [*NODES, "memory.graph"])
def test_a_run_pauses_after_any_node_and_another_process_resumes_it(
    open_memory, tmp_path, pause, saver
):
    def start():
        memory, model = open_memory(summariser()), ScriptedModel(limit=1_000)
        kept = memory.checkpointer() if saver == "ours" else sync_only(tmp_path / "saver.db")
        whole = pause == "memory.graph"
        after = ["archive" if whole else pause]
        return memory, model, app_of(memory, model, kept, whole, interrupt_after=after)

    memory, model, app = start()
    memory.add("My locker code is 4417", thread_id="old", user_id="ming")
    said = [*chat(12), HumanMessage("What is my locker code?", id="q")]
    app.invoke({"messages": said, "system": "Be brief."}, config())
    assert model.calls == []
    memory.close()
    memory, model, app = start()
    app.invoke(None, config())
    ((system, notes, *_, request),) = model.calls
    assert (system.text, request.id) == ("Be brief.", "q")
    assert "SUMMARY q0x" in notes.text and "4417" in request.text
    assert contents(memory.history("t")) == [*contents(said), "Noted."]


@pytest.mark.parametrize("whole", [False, True])
def test_checkpoints_keep_no_copy_of_a_window(memory, whole):
    memory.add("My locker code is 4417", thread_id="old", user_id="ming")
    saver, model = InMemorySaver(), ScriptedModel()
    inner = app_of(memory, model, None, whole, before=lambda: interrupt("Go on?"))
    builder = StateGraph(State).add_node("memory", memory.graph).add_node("inner", inner)
    app = builder.add_edge(START, "memory").add_edge("memory", "inner").compile(saver)
    app.invoke({"messages": "What is my locker code?"}, config())
    assert "4417" in text_of(app.get_state(config()).values["context"].messages)
    memory.forget(thread_id="old")
    app.invoke(Command(resume="yes"), config())
    assert contents(model.calls[0]) == ["What is my locker code?"]
    assert "is 4417" not in repr([saver.storage, saver.writes, saver.blobs])


def test_a_window_from_a_memory_that_is_gone_gives_a_clear_error():
    saver = InMemorySaver()
    with RollingMemory(database=":memory:") as memory:
        app_of(memory, None, saver, interrupt_after=["retrieve"]).invoke(
            {"messages": "Hi"}, config()
        )
    with (
        RollingMemory(database=":memory:") as other,
        pytest.raises(RollingMemoryError, match="same database"),
    ):
        app_of(other, ScriptedModel(), saver).invoke(None, config())


@pytest.mark.parametrize("whole", [False, True])
def test_a_long_chat_fits_streams_and_is_all_archived(open_memory, whole):
    memory, model = open_memory(summariser()), ScriptedModel(limit=1_000)
    app = app_of(memory, model, InMemorySaver(), whole)
    streamed = [
        chunk.text
        for question in chat(40)[::2]
        for chunk, _ in app.stream({"messages": question}, config(), stream_mode="messages")
    ]
    assert "".join(streamed) == "Noted." * 40
    assert "SUMMARY q0x" in model.calls[-1][0].text
    assert memory.history("t") == app.get_state(config()).values["messages"]


def test_incognito_nodes_summarise_once_and_store_nothing(open_memory):
    writer = summariser()
    memory, model = open_memory(writer), ScriptedModel(limit=1_000)
    run = {"configurable": config()["configurable"] | {"memory_mode": "off"}}
    app_of(memory, model).invoke({"messages": chat(12)[:-1]}, run)
    assert len(writer.calls) == 1 and "SUMMARY q0x" in model.calls[0][0].text
    assert memory.users() == []


def test_every_call_takes_the_graphs_path(memory):
    class Path(BaseCallbackHandler):
        def on_chain_start(self, serialized, inputs, *, name=None, **kwargs):
            names.extend([name] if name in NODES else [])

    for messages, middle in ((["Hi"], []), (chat(20), ["summarize_and_trim"])):
        names = []
        memory.as_runnable().invoke(messages, {**config(), "callbacks": [Path()]})
        assert names == ["archive", "check_tokens", *middle, "retrieve"]


async def test_the_runnable_takes_a_prompt_or_a_state(memory):
    prompt = ChatPromptTemplate([("system", "Be kind."), ("user", "{question}")])
    model = ScriptedModel()
    await (prompt | memory.as_runnable() | model).ainvoke({"question": "One"}, config())
    state = {"messages": [HumanMessage("Two")]}
    await (memory.as_runnable(system="Be brief.") | model).ainvoke(state, config())
    assert contents(model.calls[1]) == ["Be brief.", "One", "Two"]


def test_the_graph_describes_its_input(memory):
    fields = memory.graph.get_input_jsonschema()["properties"]
    assert list(fields) == ["messages", "thread_id", "user_id", "system", "tools"]


def test_the_callers_own_keys_stay_apart_from_the_graphs(memory):
    class State(MessagesState):
        turn: int
        window: str
        context: Annotated[Context, UntrackedValue]

    app = StateGraph(State).add_node("memory", memory.graph).add_edge(START, "memory").compile()
    state = app.invoke({"messages": "Hi", "turn": 7, "window": "aisle"}, config())
    assert (state["turn"], state["window"]) == (7, "aisle")
    assert contents(state["context"].messages) == ["Hi"]


def test_a_window_is_the_same_whether_or_not_callbacks_watch(open_memory):
    runnable = open_memory(summariser(), recall_tokens=0).as_runnable()
    unwatched, watched = (
        runnable.invoke(chat(20), {**config(name, name), "callbacks": callbacks})
        for name, callbacks in (("a", None), ("b", [BaseCallbackHandler()]))
    )
    assert unwatched[1:] == watched[1:] == chat(20)[-4:]
    assert "SUMMARY q0x" in unwatched[0].text and "SUMMARY q0x" in watched[0].text
