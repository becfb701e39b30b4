"""Graphs that are built by hand, and the exact windows that their models get."""

import operator
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ClearToolUsesEdit, ContextEditingMiddleware, before_agent
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Send

from tests.support.chats import config, contents
from tests.support.graphs import chatbot
from tests.support.models import ScriptedModel, calling, text_of


@pytest.fixture(params=["ours", "plain", "none"])
def saver(request, memory):
    return {"ours": memory.checkpointer(), "plain": InMemorySaver()}.get(request.param)


@pytest.mark.parametrize("kind", [None, "aside"])
def test_a_router_and_a_template_are_sent_once_and_never_archived(memory, saver, kind):
    router, writer = ScriptedModel(reply=lambda _: "billing"), ScriptedModel()

    def route(state):
        memory.wrap(router, kind=kind).invoke([*state["messages"], HumanMessage("Which desk?")])

    def answer(state):
        template = HumanMessage(f"Passages: none. Question: {state['messages'][-1].text}")
        return {"messages": memory.wrap(writer).invoke([SystemMessage("Cite."), template])}

    builder = StateGraph(MessagesState).add_sequence([route, answer]).add_edge(START, "route")
    for text in ("Refunds?", "Shipping?"):
        builder.compile(saver).invoke({"messages": text}, config())
    assert contents(router.calls[1]) == ["Refunds?", "Noted.", "Shipping?", "Which desk?"]
    assert contents(writer.calls[1]) == [
        *("Cite.", "Refunds?", "Noted."),
        "Passages: none. Question: Shipping?",
    ]
    assert contents(memory.history("t")) == ["Refunds?", "Noted.", "Shipping?", "Noted."]


def test_a_template_gets_recall_for_the_users_own_question(memory):
    for text in ("My locker code is 4417", "The passages were icy"):
        memory.add(text, thread_id=text, user_id="ming")
    model = ScriptedModel()

    def answer(state):
        template = f"Icy passages: none. {state['messages'][-1].text}"
        return {"messages": memory.wrap(model).invoke(template)}

    app = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile()
    reply = app.invoke({"messages": "What is my locker code?"}, config())["messages"][-1]
    assert model.calls[0][-1].text.endswith(
        "</recalled>\n\nIcy passages: none. What is my locker code?"
    )
    matches = [hit.excerpt for hit in memory.explain("t", reply.id).recalled if hit.matched]
    assert matches == ["My locker code is 4417"]


def test_a_supervisor_and_its_experts_share_the_conversation(memory, saver):
    turns = iter(["maths", "poet", END] * 2)
    boss, expert = ScriptedModel(reply=lambda _: next(turns)), ScriptedModel()

    def choose(state):
        return memory.wrap(boss, kind="aside").invoke([*state["messages"], ("user", "Who?")]).text

    builder = StateGraph(MessagesState).add_conditional_edges(START, choose)
    for name in ("maths", "poet"):
        model = memory.wrap(expert, system=f"You are the {name}.")
        builder.add_node(name, lambda state, m=model: {"messages": m.invoke(state["messages"])})
        builder.add_conditional_edges(name, choose)
    for text in ("One", "Two"):
        builder.compile(saver).invoke({"messages": text}, config())
    said = ["One", "Noted.", "Noted.", "Two", "Noted.", "Noted."]
    assert contents(memory.history("t")) == said
    assert contents(expert.calls[3]) == ["You are the poet.", *said[:5]]
    assert list(map(contents, boss.calls[3:])) == [[*said[:n], "Who?"] for n in (4, 5, 6)]


@pytest.mark.parametrize("how", ["send", "subgraph", "loop"])
def test_workers_see_their_own_task_and_stay_out_of_the_history(memory, saver, how):
    class Work(TypedDict):
        steps: Annotated[list, operator.add]

    class Research(MessagesState):
        steps: Annotated[list, operator.add]

    memory.remember("Works for a battery maker.", user_id="ming")
    model, tasks = ScriptedModel(), ["Study lithium.", "Study cobalt."]
    wrapped = memory.wrap(model, kind="task" if how == "loop" else None)

    def work(state: Work):
        first = wrapped.invoke(state["steps"])
        return {"steps": [wrapped.invoke([*state["steps"], first, HumanMessage("Check it.")])]}

    builder = StateGraph(Research).add_node("report", lambda _: {"messages": AIMessage("Done.")})
    inputs = [{"steps": [HumanMessage(task)]} for task in tasks]
    if how == "send":
        builder.add_node(work).add_conditional_edges(
            START, lambda _: [Send("work", x) for x in inputs]
        )
    else:
        worker = StateGraph(Work).add_node(work).add_edge(START, "work").compile()
        run = work if how == "loop" else worker.invoke
        builder.add_node("work", lambda _: {"steps": list(map(run, inputs))}).add_edge(
            START, "work"
        )
    builder.add_edge("work", "report").compile(saver).invoke({"messages": "Compare."}, config())
    assert sorted([m.text.rpartition("\n")[2] for m in call[1:]] for call in model.calls) == sorted(
        steps for task in tasks for steps in ([task], [task, "Noted.", "Check it."])
    )
    assert all("battery maker" in call[0].text for call in model.calls)
    assert contents(memory.history("t")) == (["Compare.", "Done."])


def test_results_that_other_middleware_clears_for_one_call_are_archived_whole(memory):
    def fetch(page: int) -> str:
        """Fetch a page."""
        return f"Page {page}. " + "More text. " * 30

    script = iter([*(calling("fetch", f"c{n}", page=n) for n in range(3)), "Done."])
    model = ScriptedModel(reply=lambda _: next(script))
    editing = ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=10, keep=0)])
    agent = create_agent(model, [fetch], middleware=[editing, memory.middleware()])
    agent.invoke({"messages": "Read."}, config())
    assert contents(model.calls[-1])[2::2] == ["[cleared]"] * 3
    assert contents(memory.history("t"))[2::2] == list(map(fetch, range(3)))


def test_a_turn_that_a_guardrail_answers_is_archived(memory, saver):
    @before_agent(can_jump_to=["end"])
    def refuse(state, runtime):
        return {"messages": [AIMessage("Please call us.")], "jump_to": "end"}

    agent = create_agent(
        ScriptedModel(), middleware=[refuse, memory.middleware()], checkpointer=saver
    )
    agent.invoke({"messages": "A refund?"}, config())
    assert contents(memory.history("t")) == ["A refund?", "Please call us."]


def test_what_a_framework_injects_is_not_the_users_request(memory):
    memory.add("My staging host is larch", thread_id="old", user_id="ming")
    skill = HumanMessage("Always write in French.", additional_kwargs={"lc_source": "skills"})
    _, request, injected = memory.prepare(
        ["Which is my staging host?", skill], thread_id="t", user_id="ming"
    ).messages
    assert "larch" in request.text and injected == skill


def test_examples_that_come_with_each_question_hide_no_turn(memory):
    agent = create_agent(ScriptedModel(), middleware=[memory.middleware()])
    for text in ("One", "Two", "Three"):
        agent.invoke({"messages": [("user", "2+2?"), ("ai", "4"), ("user", text)]}, config())
    assert contents(memory.history("t"))[::2] == ["2+2?", "One", "Two", "Three"]


def test_a_history_that_is_sent_again_stays_in_order(memory):
    model, history = ScriptedModel(), []
    app = chatbot(model, memory.checkpointer())
    for n in range(8):
        history.append(HumanMessage(f"{n} " + "word " * 200, id=f"m{n}"))
        history.append(app.invoke({"messages": history}, config())["messages"][-1])
    assert model.calls[-1] == history[:-1] and memory.history("t") == history


@pytest.mark.parametrize("mode", ["off", "read_only", "no thread", "nobody"])
def test_runs_that_open_with_the_same_words_share_nothing(memory, mode):
    model = ScriptedModel()
    for user in ("ann", "bob"):
        where = {"user_id": user, "thread_id": user, "memory_mode": mode}
        where = {"no thread": {"user_id": user}, "nobody": {}}.get(mode, where)
        said = [HumanMessage("My balance?", name=user), SystemMessage(f"Account of {user}")]
        memory.wrap(model).invoke(said, {"configurable": where})
    assert "Account of bob" in text_of(model.calls[1]) and "ann" not in repr(model.calls[1]).split(
        "'"
    )
    assert "of ann" not in text_of(model.calls[1])


def test_a_run_with_a_user_and_no_thread_reads_that_users_memory(memory):
    memory.remember("Is allergic to peanuts.", user_id="ming", pinned=True)
    memory.wrap(model := ScriptedModel()).invoke("A snack?", {"configurable": {"user_id": "ming"}})
    assert "peanuts" in text_of(model.calls[0]) and memory.threads("ming") == []
