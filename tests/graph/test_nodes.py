from typing import Annotated

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import HumanMessage
from langchain_core.prompts import ChatPromptTemplate
from langgraph.channels import UntrackedValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from langmem_rolling import Context
from langmem_rolling._internal.flow import run
from langmem_rolling.graph import archive, check_tokens, retrieve, summarize_and_trim
from tests.support.chats import chat, config, contents
from tests.support.memories import summariser
from tests.support.models import ScriptedModel


def through(memory, nodes, messages):
    state = {"messages": messages, "thread_id": "t", "user_id": "ming"}
    for node in nodes:
        state |= run(node(state, memory._core))
    return state


def test_archive_stores_the_messages(memory):
    opened = through(memory, [archive], chat(2))["opened"]
    assert memory.history("t") == chat(2) == [r.message for r in opened.draft.contents.recent]


@pytest.mark.parametrize(("characters", "over"), [(3_172, False), (3_173, True)])
def test_check_tokens_is_over_past_four_fifths(memory, characters, over):
    state = through(memory, [archive, check_tokens], ["x" * characters])
    assert (state["opened"].draft.tokens, state["over"]) == (800 + over, over)


def test_summarize_and_trim_keeps_the_last_three(open_memory):
    memory, messages = open_memory(summariser()), chat(12)[:-1]
    draft = through(memory, [archive, summarize_and_trim], messages)["opened"].draft
    assert [record.message for record in draft.contents.kept] == messages[-3:]
    assert draft.notes.summary.startswith("SUMMARY q0x")


def test_retrieve_adds_dated_recall_to_the_request(memory):
    memory.add("My locker code is 4417", thread_id="old", user_id="ming")
    context = through(memory, [archive, retrieve], ["What is my locker code?"])["context"]
    (request,) = context.messages
    assert request.text.endswith("</recalled>\n\nWhat is my locker code?")
    assert "2026-03-02" in request.text and "user: My locker code is 4417" in request.text
    assert contents(hit.message for hit in context.recalled) == ["My locker code is 4417"]


def test_a_node_runs_alone_from_the_compiled_graph(memory):
    memory.graph.nodes["archive"].invoke({"messages": "Hi", "thread_id": "t"})
    assert contents(memory.history("t")) == ["Hi"]


def test_every_call_takes_the_graphs_path(memory):
    class Path(BaseCallbackHandler):
        def on_chain_start(self, serialized, inputs, *, name=None, **kwargs):
            if name in memory.graph.nodes and name != START:
                names.append(name)

    for messages, middle in ((["Hi"], []), (chat(20), ["summarize_and_trim"])):
        names = []
        memory.as_runnable().invoke(messages, {**config(), "callbacks": [Path()]})
        assert names == ["archive", "check_tokens", *middle, "retrieve"]


def test_a_hand_built_graph_uses_the_whole_as_one_node(open_memory):
    class State(MessagesState):
        context: Annotated[Context, UntrackedValue]

    memory, model = open_memory(summariser()), ScriptedModel(limit=1_000)
    builder = StateGraph(State)
    builder.add_node("memory", memory.graph)
    builder.add_node("answer", lambda state: {"messages": model.invoke(state["context"].messages)})
    builder.add_edge(START, "memory").add_edge("memory", "answer")
    app = builder.compile(checkpointer=InMemorySaver())
    streamed = [
        chunk.text
        for question in chat(40)[::2]
        for chunk, _ in app.stream({"messages": question}, config(), stream_mode="messages")
    ]
    assert "".join(streamed) == "Noted." * 40
    assert "SUMMARY q0x" in model.calls[-1][0].text
    assert memory.history("t") == app.get_state(config()).values["messages"][:-1]
    assert memory.search("q3x", user_id="ming")[0].message.id == "u3"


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
