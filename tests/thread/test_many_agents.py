"""Workers keep chains of their own, handoffs share the thread, and all know the user's facts."""

from itertools import count
from operator import add
from threading import Barrier
from typing import Annotated

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, TodoListMiddleware
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send
from typing_extensions import TypedDict

from tests.support.chats import config, contents
from tests.support.graphs import stored_bytes
from tests.support.memories import fact_reader
from tests.support.models import ScriptedModel, calling, text_of

TOPICS = ["zebras", "walruses", "lemurs"]
RULES = {topic: (topic, f"Studies {topic}") for topic in TOPICS} | {
    "peanut": ("allergy", "Is allergic to peanuts")
}


class Research(MessagesState):
    findings: Annotated[list, add]


class NoMessages(TypedDict):
    findings: Annotated[list, add]


@tool
def look_up(topic: str) -> str:
    """Look something up."""
    return f"The keeper of the {topic} is Okonkwo, on extension 4417."


def looks_up(messages):
    if messages[-1].type == "tool":
        return "Studied"
    return calling("look_up", "c", topic=messages[-1].text.split()[-1])


def agent_of(memory, model, tools=(), before=()):
    return create_agent(model, tools, middleware=[*before, memory.middleware()])


def fan_out(worker, state=Research, task=lambda state, topic: [f"Study {topic}"], **options):
    def work(given):
        return {"findings": [worker.invoke(given)["messages"][-1].text]}

    builder = StateGraph(state).add_node("work", work, input_schema=MessagesState)
    builder.add_conditional_edges(
        START, lambda state: [Send("work", {"messages": task(state, t)}) for t in TOPICS]
    )
    return builder.compile(**options)


def assert_apart(model):
    assert {sum(f"Study {t}" in text_of(call) for t in TOPICS) for call in model.calls} == {1}


@pytest.mark.parametrize("saver", ["none", "plain", "ours"])
@pytest.mark.parametrize("adds", [False, True], ids=["a task", "the conversation and a task"])
def test_workers_see_only_their_own_task_which_is_not_the_users(open_memory, saver, adds):
    memory, model = open_memory(fact_reader(RULES)), ScriptedModel(reply=looks_up)
    savers = {"none": None, "plain": InMemorySaver(), "ours": memory.checkpointer()}
    app = fan_out(
        agent_of(memory, model, [look_up]),
        task=lambda state, topic: [*state["messages"] * adds, HumanMessage(f"Study {topic}")],
        checkpointer=savers[saver],
    )
    for text in ("Write a report", "And another"):
        app.invoke({"messages": text}, config())
    assert len(model.calls) == 12
    assert_apart(model)
    assert contents(memory.history("t")) == ["Write a report", "And another"]
    assert memory.learn("ming") == []


async def test_workers_that_are_nodes_stay_apart_and_their_merged_tasks_are_no_facts(open_memory):
    memory, model = open_memory(fact_reader(RULES)), ScriptedModel(reply=looks_up)
    builder = StateGraph(MessagesState).add_node("work", agent_of(memory, model, [look_up]))
    builder.add_conditional_edges(
        START, lambda _: [Send("work", {"messages": [f"Study {t}"]}) for t in TOPICS]
    )
    app = builder.compile(checkpointer=memory.checkpointer())
    state = await app.ainvoke({"messages": "No peanuts, please"}, config())
    assert_apart(model)
    assert memory.history("t") == state["messages"]
    memory.learn("ming")
    assert [fact.text for fact in memory.facts("ming")] == ["Is allergic to peanuts"]


def test_workers_of_a_graph_with_no_conversation_stay_apart_and_are_erased(memory, database):
    model = ScriptedModel(reply=looks_up)
    fan_out(agent_of(memory, model, [look_up]), NoMessages).invoke({"findings": []}, config())
    assert_apart(model)
    assert memory.forget(user_id="ming").messages == 12
    assert b"Okonkwo" not in stored_bytes(database)


def test_a_chain_in_a_sent_node_is_a_worker_too(memory):
    model = ScriptedModel()
    chain = memory.as_runnable() | model | (lambda reply: {"messages": [reply]})
    fan_out(chain).invoke({"messages": "Write a report"}, config())
    assert_apart(model)


def test_an_interrupted_worker_goes_on_in_its_own_chain(memory):
    model, approve = ScriptedModel(reply=looks_up), HumanInTheLoopMiddleware({"look_up": True})
    worker = agent_of(memory, model, [look_up], [approve])
    app = fan_out(worker, checkpointer=memory.checkpointer())
    waiting = app.invoke({"messages": "Write a report"}, config())["__interrupt__"]
    decisions = {each.id: {"decisions": [{"type": "approve"}]} for each in waiting}
    assert app.invoke(Command(resume=decisions), config())["findings"] == ["Studied"] * 3
    assert_apart(model)
    assert memory.forget(thread_id="t").messages == 13


@pytest.mark.parametrize(
    ("hand", "shares"),
    [
        (lambda messages: messages, True),
        (lambda messages: messages[-1:], True),
        (lambda messages: messages[-1].text, True),
        (lambda messages: f"Study {messages[-1].text}", False),
    ],
    ids=["the list", "its end", "its last words", "a task"],
)
def test_an_agent_inside_a_node_shares_the_thread_if_handed_the_conversation(memory, hand, shares):
    agent = agent_of(memory, ScriptedModel())

    def answer(state):
        return {"messages": agent.invoke({"messages": hand(state["messages"])})["messages"][-1:]}

    app = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer")
    app.compile().invoke({"messages": "zebras"}, config())
    assert contents(memory.history("t")) == ["zebras", "Noted."]
    assert memory.forget(thread_id="t").messages == (2 if shares else 4)


@pytest.mark.parametrize("sends", [False, True])
def test_a_handoff_on_a_shared_list_stays_in_the_thread(memory, sends):
    def route(state):
        return Send("second", state) if sends else "second"

    model = ScriptedModel()
    builder = StateGraph(MessagesState).add_edge(START, "first")
    builder.add_node("first", agent_of(memory, model)).add_node("second", agent_of(memory, model))
    app = builder.add_conditional_edges("first", route).compile(checkpointer=InMemorySaver())
    for text in ("One", "Two"):
        state = app.invoke({"messages": text}, config())
    assert memory.history("t") == state["messages"] and len(state["messages"]) == 6


def parent_of(memory, helper, *replies):
    @tool
    def delegate(task: str) -> str:
        """Ask a sub-agent."""
        return helper.invoke({"messages": task})["messages"][-1].text

    script = iter(replies)
    model = ScriptedModel(reply=lambda messages: next(script, None) or messages[-1].text)
    return agent_of(memory, model, [delegate, *memory.tools()])


@pytest.mark.parametrize("known", ["stated", "said just now", "another user's"])
def test_a_sub_agent_knows_its_users_facts(open_memory, known):
    memory, inner = open_memory(fact_reader(RULES)), ScriptedModel()
    if known != "said just now":
        memory.remember("Is allergic to peanuts", user_id="ming" if known == "stated" else "eve")
    agent = parent_of(
        memory, agent_of(memory, inner), calling("delegate", "c", task="Book a table")
    )
    agent.invoke({"messages": "No peanuts" if known == "said just now" else "Dinner"}, config())
    assert ("Is allergic to peanuts" in text_of(inner.calls[0])) == (known != "another user's")


def test_a_forgotten_fact_leaves_a_running_sub_agents_window(memory):
    fact = memory.remember("Is allergic to peanuts", user_id="ming")

    def reply(messages):
        memory.forget(fact_id=fact.id)
        return looks_up(messages)

    inner = ScriptedModel(reply=reply)
    helper = agent_of(memory, inner, [look_up])
    parent_of(memory, helper, calling("delegate", "c", task="Book")).invoke(
        {"messages": "Dinner"}, config()
    )
    assert ["peanuts" in text_of(call) for call in inner.calls] == [True, False]


def test_the_parents_tools_find_what_a_sub_agent_found_and_no_one_elses_do(memory):
    search, read = memory.tools()[:2]
    inner = ScriptedModel(reply=looks_up)
    agent = parent_of(
        memory,
        agent_of(memory, inner, [look_up]),
        *(calling("delegate", t, task=f"Study {t}") for t in TOPICS),
        calling("search_memory", "s", query="keeper of the zebras"),
    )
    found = agent.invoke({"messages": "Go"}, config())["messages"][-1].text
    assert "zebras is Okonkwo" in found
    assert all(text_of(call).count("Okonkwo") <= 1 for call in inner.calls)
    ref = found.partition("zebras is Okonkwo")[0].rpartition("archive:")[2].partition("]")[0]
    assert "extension 4417" in read.invoke({"ref": f"archive:{ref}"}, config())
    assert "4417" not in read.invoke({"ref": f"archive:{ref}"}, config("other", "eve"))
    assert "4417" not in search.invoke({"query": "keeper"}, config("other", "eve"))


def test_what_sub_agents_found_doesnt_bury_what_the_user_said(memory):
    memory.add("My keeper is Ana.", thread_id="earlier", user_id="ming")
    agent = parent_of(
        memory,
        agent_of(memory, ScriptedModel(reply=looks_up), [look_up]),
        *(calling("delegate", f"c{n}", task=f"Study pen{n}") for n in range(12)),
        calling("search_memory", "s", query="keeper and extension"),
    )
    found = agent.invoke({"messages": "Go"}, config())["messages"][-1].text
    assert "My keeper is Ana" in found
    assert "is Okonkwo" in found


def test_a_sub_agents_tools_dont_find_what_another_found(memory):
    def reply(messages):
        if len(messages) == 3:
            return calling("search_memory", "s", query="keeper")
        return looks_up(messages)

    inner = ScriptedModel(reply=reply)
    helper = agent_of(memory, inner, [look_up, memory.tools()[0]])
    tasks = (calling("delegate", t, task=f"Study {t}") for t in TOPICS[:2])
    parent_of(memory, helper, *tasks).invoke({"messages": "Go"}, config())
    assert "walruses is Okonkwo" in inner.calls[-1][-1].text
    assert "zebras is Okonkwo" not in inner.calls[-1][-1].text


def test_a_deep_agent_and_its_sub_agents_fit_and_keep_the_plan(open_memory):
    @tool
    def fetch(page: int) -> str:
        """Fetch a page."""
        return f"Page {page}\n" + "some words " * 1_800

    def fetching(count, *first):
        script = iter([*first, *(calling("fetch", f"f{n}", page=n) for n in range(count))])
        return ScriptedModel(reply=lambda _: next(script, "Done"), limit=12_000)

    memory = open_memory(max_tokens=12_000)
    memory.remember("Is allergic to peanuts", user_id="ming")
    todos = [{"content": "Compare the menus", "status": "pending"}]
    task = calling("task", "t", description="Read the menus", subagent_type="reader")
    inner, outer = fetching(12), fetching(12, calling("write_todos", "p", todos=todos), task)
    reader = {"name": "reader", "description": "Reads", "system_prompt": "Read.", "model": inner}
    agent = create_deep_agent(
        outer,
        [fetch],
        subagents=[reader | {"middleware": [memory.middleware()]}],
        middleware=[TodoListMiddleware(), memory.middleware()],
        checkpointer=memory.checkpointer(),
    )
    state = agent.invoke({"messages": "Plan a dinner"}, config())
    assert (len(inner.calls), len(outer.calls)) == (13, 15)
    assert all("peanuts" in text_of(call) for call in inner.calls)
    assert all("Compare the menus" in text_of(call) for call in outer.calls[1:])
    assert contents(memory.history("t")) == contents(state["messages"])


def test_a_message_that_workers_were_handed_is_erased_from_their_chains(memory, database):
    app = fan_out(
        agent_of(memory, ScriptedModel()),
        task=lambda state, topic: [*state["messages"], HumanMessage(f"Study {topic}")],
        checkpointer=memory.checkpointer(),
    )
    app.invoke({"messages": HumanMessage("My pin is quokka", id="m")}, config())
    assert memory.forget(user_id="ming", message_id="m").messages == 4
    assert b"quokka" not in stored_bytes(database)


def test_workers_that_start_together_pay_once_for_what_the_user_just_said(open_memory):
    reader = fact_reader(RULES)
    memory, model = open_memory(reader), ScriptedModel()
    memory.add(HumanMessage("No peanuts"), thread_id="t", user_id="ming")
    fan_out(agent_of(memory, model)).invoke({"messages": "Go"}, config())
    assert ["allergic to peanuts" in text_of(call) for call in model.calls] == [True] * 3
    assert len(reader.calls) == 1


@pytest.mark.parametrize("mode", ["on", "read_only", "off"])
def test_a_sub_agent_is_given_facts_but_none_of_the_users_conversations(open_memory, mode):
    memory, inner = open_memory(shared_ids=lambda user: ["team"]), ScriptedModel()
    memory.remember("Is allergic to peanuts", user_id="ming")
    memory.remember("The budget is 40 euros", user_id="team")
    for user in ("ming", "team"):
        memory.add("Book a table at Quokka again", thread_id=f"old {user}", user_id=user)
    task = calling("delegate", "c", task="Book a table at the usual place again")
    run = {"configurable": config()["configurable"] | {"memory_mode": mode}}
    parent_of(memory, agent_of(memory, inner), task).invoke({"messages": "Dinner"}, run)
    shown = [words in text_of(inner.calls[0]) for words in ("peanuts", "40 euros", "Quokka")]
    assert shown == [mode != "off", mode != "off", False]


def test_a_sub_agents_reply_is_explained_with_its_users_facts(memory):
    fact = memory.remember("Is allergic to peanuts", user_id="ming")
    helper = agent_of(memory, ScriptedModel(reply=lambda _: AIMessage("Booked", id="r")))
    parent_of(memory, helper, calling("delegate", "c", task="Book")).invoke(
        {"messages": "Dinner"}, config()
    )
    assert [known.id for known in memory.explain("t", "r").facts] == [fact.id]


def test_an_agent_in_a_subgraph_with_no_messages_is_held_against_the_conversation(memory):
    agent = agent_of(memory, ScriptedModel())
    inner = StateGraph(NoMessages).add_edge(START, "study")
    inner.add_node("study", lambda _: {"findings": [agent.invoke({"messages": "Study zebras"})]})
    app = StateGraph(Research).add_node("inner", inner.compile()).add_edge(START, "inner")
    app.compile(checkpointer=memory.checkpointer()).invoke({"messages": "Report"}, config())
    assert contents(memory.history("t")) == ["Report"]


@pytest.mark.parametrize("saver", ["none", "plain", "ours"])
def test_agents_that_answer_side_by_side_store_each_message_once(memory, saver):
    numbers, together = count(), Barrier(3, timeout=30)

    def reply(messages):
        together.wait()
        if messages[-1].type == "tool":
            return f"Answer {next(numbers)}"
        return calling("look_up", f"c{next(numbers)}", topic=messages[-1].text)

    builder = StateGraph(MessagesState)
    for name in TOPICS:
        builder.add_node(name, agent_of(memory, ScriptedModel(reply=reply), [look_up]))
        builder.add_edge(START, name)
    savers = {"none": None, "plain": InMemorySaver(), "ours": memory.checkpointer()}
    app, said = builder.compile(checkpointer=savers[saver]), []
    for text in ("One", "Two", "Three"):
        said = app.invoke({"messages": [*said * (saver == "none"), text]}, config())["messages"]
    assert len(said) == 30
    assert sorted(m.id for m in memory.history("t")) == sorted(m.id for m in said)
