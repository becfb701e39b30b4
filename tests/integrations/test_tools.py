import re
from dataclasses import dataclass
from datetime import timedelta

import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from tests.support.chats import chat, config, play
from tests.support.models import ScriptedModel, calling

SECRET = "My locker code is 7391."
NOTHING_THERE = "Nothing has that address."


@dataclass
class Context:
    user_id: str


def use(memory, name, run=None, **arguments):
    (tool,) = [tool for tool in memory.tools() if tool.name == name]
    return tool.invoke(arguments, config() if run is None else run)


def ref_of(memory, query, user="ming"):
    return memory.search(query, user_id=user)[0].ref


def pages(memory, ref):
    texts = [use(memory, "read_memory", ref=ref)]
    while "There is more on page" in texts[-1]:
        texts.append(use(memory, "read_memory", ref=ref, page=len(texts) + 1))
    return [re.search(r"<recalled>\n(.*)\n</recalled>", text, re.DOTALL)[1] for text in texts]


@pytest.mark.parametrize("is_async", [False, True])
async def test_an_agent_searches_and_then_reads(open_memory, is_async):
    memory = open_memory(max_tokens=4_000, recall_tokens=0)
    memory.add([SECRET], thread_id="old", user_id="ming")
    memory.add(["My locker code is 1111."], thread_id="theirs", user_id="bo")

    def reply(messages):
        last = messages[-1]
        if last.type == "human":
            return calling("search_memory", "c1", query="locker code")
        if last.name == "search_memory":
            (ref,) = re.findall(r"archive:\d+", last.text)
            return calling("read_memory", "c2", ref=ref)
        return last.text

    agent = create_agent(
        ScriptedModel(reply=reply),
        memory.tools(),
        middleware=[memory.middleware()],
        context_schema=Context,
    )
    run = {"messages": "What is my locker code?"}, {"configurable": {"thread_id": "t"}}
    context = Context("ming")
    if is_async:
        state = await agent.ainvoke(*run, context=context)
    else:
        state = agent.invoke(*run, context=context)
    assert SECRET in state["messages"][-1].text
    assert "tool" not in {hit.message.type for hit in memory.search("7391", user_id="ming")}


async def test_a_plain_tool_node_takes_the_user_from_the_run_not_the_model(memory):
    memory.add([SECRET], thread_id="old", user_id="ming")
    builder = StateGraph(MessagesState).add_node("tools", ToolNode(memory.tools()))
    graph = builder.add_edge(START, "tools").compile()
    state = {"messages": [calling("search_memory", "c", query="locker", user_id="ming")]}
    assert SECRET in graph.invoke(state, config())["messages"][-1].text
    assert SECRET in (await graph.ainvoke(state, config()))["messages"][-1].text
    assert "Nothing was found" in graph.invoke(state, config("b", "bo"))["messages"][-1].text
    assert "no user_id" in graph.invoke(state)["messages"][-1].text


def test_a_search_keeps_to_its_dates(memory, clock):
    for days, dish in ((20, "curry"), (10, "risotto"), (0, "pie")):
        moment = clock.now - timedelta(days)
        memory.add([f"I cooked {dish}."] * 60, thread_id=dish, user_id="ming", created_at=moment)
    day, run = str(clock.now.date() - timedelta(10)), config("new")
    for query in ("cooked", ""):
        text = use(memory, "search_memory", run, query=query, since=day, until=day)
        assert set(re.findall(r"cooked (\w+)", text)) == {"risotto"}
    assert "YYYY-MM-DD" in use(memory, "search_memory", query="pie", since="Tuesday")


def test_the_pages_of_a_long_message_are_all_of_it(memory):
    text = "".join(f"第{number}行 line\n" for number in range(400)) + "walrus"
    memory.add([text], thread_id="t", user_id="ming")
    ref = ref_of(memory, "walrus")
    read = pages(memory, ref)
    assert len(read) > 5
    assert "".join(read) == f"[2026-03-02 {ref}] user: {text}"
    assert use(memory, "read_memory", ref=ref, page=len(read) + 1) == "There is no such page."
    assert use(memory, "read_memory", ref=ref, page=0) == "Pages are counted from 1."


def test_a_summary_leads_to_its_messages_but_not_to_erased_ones(memory):
    notes = play(memory, chat(14), user_id="ming")[-1].messages[0].text
    ref = re.search(r"summary:\d+", notes)[0]
    assert re.findall(r"\b[qa]\d+x", "".join(pages(memory, ref)))[:3] == ["q0x", "a0x", "q1x"]
    assert NOTHING_THERE in use(memory, "read_memory", config("b", "bo"), ref=ref)
    memory.forget(thread_id="t", message_id="a0")
    assert "a0x" not in use(memory, "read_memory", ref=ref)


def test_nothing_of_another_user_or_abandoned_or_erased_can_be_read(memory):
    start, where = chat(1), {"thread_id": "t", "user_id": "ming"}
    memory.add([SECRET], thread_id="theirs", user_id="bo")
    memory.prepare([*start, HumanMessage("walrus")], **where)
    refs = [ref_of(memory, "locker", "bo"), ref_of(memory, "walrus"), ref_of(memory, "a0x")]
    memory.prepare([*start, HumanMessage("otter")], **where)
    memory.forget(thread_id="t", message_id="a0")
    for ref in (*refs, "archive:" + "9" * 30, "summary:x", ""):
        assert NOTHING_THERE in use(memory, "read_memory", ref=ref)


@pytest.mark.parametrize(("options", "user"), [({"recall_scope": "thread"}, "ming"), ({}, None)])
def test_a_run_that_recalls_only_its_thread_reaches_no_other(open_memory, options, user):
    memory = open_memory(**options)
    memory.add([SECRET], thread_id="old", user_id="ming")
    memory.add(["The locker is blue.", ("ai", "Yes.")], thread_id="t", user_id=user)
    text = use(memory, "search_memory", config("t", user), query="locker")
    assert ("blue" in text, "7391" in text) == (True, False)
    assert NOTHING_THERE in use(
        memory, "read_memory", config("t", user), ref=ref_of(memory, "7391")
    )


def test_an_agent_inside_a_tool_reads_what_was_cut_from_its_own_window(open_memory):
    memory = open_memory(max_tokens=3_000)

    def agent(reply, tools):
        return create_agent(ScriptedModel(reply=reply), tools, middleware=[memory.middleware()])

    def read_the_cut(messages):
        if messages[-1].type == "tool":
            return messages[-1].text
        return calling("read_memory", "r", ref=re.search(r"archive:\d+", messages[-1].text)[0])

    def delegate() -> str:
        """Hand the work on."""
        task = {"messages": "walrus " * 5_000}
        return agent(read_the_cut, memory.tools()).invoke(task)["messages"][-1].text

    outer = agent(
        lambda messages: calling("delegate", "d") if messages[-1].type == "human" else "Done.",
        [delegate],
    )
    assert "user: walrus walrus" in outer.invoke({"messages": "Go"}, config())["messages"][-2].text


def test_a_search_for_nothing_lists_the_latest_messages(memory, clock):
    for number in range(12):
        memory.add([f"note{number}"], thread_id=f"day {number}", user_id="ming")
        clock.advance(days=1)
    listed = re.findall(r"note(\d+)", use(memory, "search_memory"))
    assert listed == [str(number) for number in range(2, 12)]
