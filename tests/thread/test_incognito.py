"""Runs whose `memory_mode` is "read_only" or "off" leave nothing, through any way in."""

import io
from dataclasses import dataclass
from operator import add
from typing import Annotated, TypedDict

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from langmem_rolling import InvalidInputError, OwnershipError
from tests.support.chats import chat, config, contents, play
from tests.support.graphs import chatbot, question, stored_bytes
from tests.support.memories import fact_reader, summariser
from tests.support.models import ScriptedModel, calling, text_of, tokens_of

LOCKER = "My locker code is 7391."
SECRET = "What is my locker code? I hid the marzipan there."
FACT = "Lives in Paris."
MODES = pytest.mark.parametrize("mode", ["read_only", "off"])


class DictState(TypedDict):
    messages: Annotated[list, add]


def run(mode, thread="t", user="ming"):
    given = config(thread, user)
    given["configurable"]["memory_mode"] = mode
    return given


def everything(memory):
    """All that is remembered of ming, with each strength and what is still unread."""
    lines = memory.export(io.BytesIO(), user_id="ming", format="jsonl").getvalue().splitlines()
    return lines[1:], memory.users()


def known(memory, clock):
    memory.add(LOCKER, thread_id="old", user_id="ming")
    memory.remember(FACT, user_id="ming")
    clock.advance(days=40)
    return everything(memory)


def one_node(node, saver, state=MessagesState):
    return StateGraph(state).add_node("n", node).add_edge(START, "n").compile(checkpointer=saver)


def through(way, memory, model, saver):
    """Return a graph that uses the memory in one way. `saver` outlives the process."""

    def prepared(state, config):
        ids = {key: config["configurable"][key] for key in ("thread_id", "user_id")}
        reply = model.invoke(memory.prepare(state["messages"], **ids).messages)
        memory.add(reply, **ids)
        return {"messages": [reply]}

    def as_dicts(state):
        return {
            "messages": [{"role": "assistant", "content": model.invoke(state["messages"]).text}]
        }

    def chained(window):
        return one_node(lambda state: {"messages": [(window | model).invoke(state)]}, saver)

    ours = [memory.middleware()] if way.startswith(("middleware", "both", "deep")) else []
    return {
        "middleware": lambda: create_agent(model, middleware=ours),
        "middleware, plain saver": lambda: create_agent(model, middleware=ours, checkpointer=saver),
        "both": lambda: create_agent(
            model, middleware=ours, checkpointer=memory.checkpointer(saver)
        ),
        "deep agent": lambda: create_deep_agent(model, middleware=ours, checkpointer=saver),
        "checkpointer": lambda: chatbot(model, memory.checkpointer(saver)),
        "dicts": lambda: one_node(as_dicts, memory.checkpointer(saver), DictState),
        "runnable": lambda: chained(memory.as_runnable()),
        "graph": lambda: chained(memory.graph | (lambda result: result["context"].messages)),
        "prepare": lambda: one_node(prepared, saver),
    }[way]()


WAYS = ["middleware", "middleware, plain saver", "both", "deep agent", "checkpointer", "dicts"]
WAYS += ["runnable", "graph", "prepare"]


def say(app, text, where):
    return app.invoke({"messages": [{"role": "user", "content": text}]}, where)


def echo():
    return ScriptedModel(reply=lambda window: f"You said {window[-1].text.splitlines()[-1]}")


@MODES
@pytest.mark.parametrize("way", WAYS)
def test_nothing_is_kept_then_or_once_memory_is_on_again(open_memory, clock, database, way, mode):
    model, saver = echo(), InMemorySaver()
    memory = open_memory(fact_reader({"marzipan": ("food", "Hides marzipan.")}), max_tokens=16_000)
    app = through(way, memory, model, saver)
    say(app, "First words.", config())
    before = known(memory, clock)
    say(app, SECRET, run(mode))
    say(app, SECRET, run(mode, thread="new"))
    assert everything(memory) == before
    recalls = mode == "read_only" and way not in ("checkpointer", "dicts")
    for window in map(text_of, model.calls[-2:]):
        assert (FACT in window, LOCKER in window) == (mode == "read_only", recalls)
    assert ("First words." in text_of(model.calls[-2])) == (mode != "off" or way != "middleware")

    restarted = open_memory(max_tokens=16_000)
    app = through(way, restarted, model, saver)
    say(app, "Back again.", config())
    say(app, "And again.", config())
    assert "marzipan" not in text_of(model.calls[-1])
    assert contents(restarted.history("t"))[:5] == [
        *("First words.", "You said First words.", "Back again.", "You said Back again."),
        "And again.",
    ]
    assert b"marzipan" not in stored_bytes(database)


@MODES
@pytest.mark.parametrize("way", ["both", "middleware, plain saver", "checkpointer"])
def test_a_long_run_is_bounded_and_keeps_its_own_summary(open_memory, clock, way, mode):
    memory, model = open_memory(summariser()), ScriptedModel()
    before = known(memory, clock)
    app = through(way, memory, model, InMemorySaver())
    for n in range(45):
        say(app, question(n), run(mode))
    assert max(map(tokens_of, model.calls)) <= 1_000
    assert "SUMMARY q0x" in text_of(model.calls[-1])
    assert "q43x" in text_of(model.calls[-1])
    assert everything(memory) == before


def test_read_only_gives_the_window_that_on_would(open_memory, clock):
    memory = open_memory(summariser())
    play(memory, chat(14), user_id="ming")
    known(memory, clock)
    memory.prepare(chat(14), thread_id="t")
    looked = memory.prepare(SECRET, thread_id="t", memory_mode="read_only")
    kept = memory.prepare(SECRET, thread_id="t")
    assert looked.summary == kept.summary is not None
    assert FACT in looked.messages[0].text
    assert contents(looked.messages)[1:] == contents(kept.messages)[1:]
    assert [hit.excerpt for hit in looked.recalled] == [hit.excerpt for hit in kept.recalled]
    assert looked.recalled[0].excerpt == LOCKER


@MODES
async def test_the_mode_may_come_in_the_context(memory, clock, mode):
    @dataclass
    class Context:
        memory_mode: str

    before, model = known(memory, clock), echo()
    agent = create_agent(model, middleware=[memory.middleware()], context_schema=Context)
    await agent.ainvoke({"messages": SECRET}, run("on"), context=Context(mode))
    await agent.ainvoke({"messages": SECRET}, run(mode, "t2", "ada"), context=Context("on"))
    assert (LOCKER in text_of(model.calls[0])) == (mode == "read_only")
    assert everything(memory) == before


@pytest.mark.parametrize("mode", ["incognito", "OFF", False, ""])
def test_an_unknown_mode_is_refused_before_anything_is_kept(memory, mode):
    for way in ("middleware", "checkpointer"):
        with pytest.raises(InvalidInputError, match='memory_mode must be "on", "read_only" or'):
            say(through(way, memory, echo(), None), SECRET, run(mode))
    assert memory.users() == []


@MODES
def test_the_tools_and_the_retriever_change_nothing(memory, clock, mode):
    before, ref = known(memory, clock), memory.transcript("old")[0].ref
    search, read, remember, forget = memory.tools()
    found = [search.invoke({"query": "locker"}, run(mode)), read.invoke({"ref": ref}, run(mode))]
    found.append(str(memory.as_retriever(user_id="ming").invoke("locker", run(mode))))
    assert [LOCKER in text for text in found] == [mode == "read_only"] * 3
    assert "nothing was changed" in remember.invoke({"fact": SECRET}, run(mode))
    assert "nothing was changed" in forget.invoke({"fact": FACT}, run(mode))
    with pytest.raises(InvalidInputError, match="memory_mode"):
        RunnableLambda(lambda text: memory.remember(text, user_id="ming")).invoke(SECRET, run(mode))
    assert everything(memory) == before


@pytest.mark.parametrize("way", ["middleware, plain saver", "both", "checkpointer"])
def test_a_run_that_failed_is_not_kept_later(memory, way):
    model = ScriptedModel(reply=lambda window: "Noted." if "Back" in window[-1].text else 1 / 0)
    app = through(way, memory, model, InMemorySaver())
    with pytest.raises(ZeroDivisionError):
        say(app, SECRET, run("off"))
    say(app, "Back again.", config())
    assert contents(memory.history("t")) == ["Back again.", "Noted."]
    assert b"marzipan" not in b"".join(everything(memory)[0])


@pytest.mark.parametrize("ours", [False, True])
def test_a_paused_turn_stays_unkept_if_its_resumption_names_no_mode(open_memory, ours):
    saver = InMemorySaver()

    def agent(memory):
        def dig() -> str:
            """Dig."""
            return "Found the marzipan."

        model = ScriptedModel(
            reply=lambda w: "Done." if w[-1].type == "tool" else calling("dig", "c")
        )
        middleware = [HumanInTheLoopMiddleware({"dig": True}), memory.middleware()]
        checkpointer = memory.checkpointer(saver) if ours else saver
        return create_agent(model, [dig], middleware=middleware, checkpointer=checkpointer)

    say(agent(open_memory()), SECRET, run("off"))
    memory = open_memory()
    state = agent(memory).invoke(Command(resume={"decisions": [{"type": "approve"}]}), config())
    assert (state["messages"][-1].text, memory.history("t")) == ("Done.", [])


@pytest.mark.parametrize("ours", [False, True])
def test_nor_does_its_tool_then_state_a_fact(open_memory, ours):
    saver, stating = InMemorySaver(), calling("remember_fact", "c", fact="Hides marzipan.")

    def agent(memory):
        model = ScriptedModel(reply=lambda w: "Done." if w[-1].type == "tool" else stating)
        middleware = [HumanInTheLoopMiddleware({"remember_fact": True})]
        middleware += [] if ours else [memory.middleware()]
        checkpointer = memory.checkpointer(saver) if ours else saver
        return create_agent(model, memory.tools(), middleware=middleware, checkpointer=checkpointer)

    say(agent(open_memory(max_tokens=4_000)), SECRET, run("off"))
    memory = open_memory(max_tokens=4_000)
    state = agent(memory).invoke(Command(resume={"decisions": [{"type": "approve"}]}), config())
    assert "nothing was changed" in state["messages"][-2].text
    assert (memory.facts("ming"), memory.history("t")) == ([], [])


@pytest.mark.parametrize("way", ["middleware", "checkpointer"])
@pytest.mark.parametrize("in_context", [False, True])
async def test_a_sub_agent_with_a_thread_of_its_own_inherits_the_mode(open_memory, way, in_context):
    memory = open_memory(max_tokens=4_000)
    inner = create_agent(echo(), middleware=[memory.middleware()])

    def ask() -> str:
        """Ask a colleague."""
        memory.as_runnable().invoke(SECRET, config("chain"))
        return say(inner, SECRET, config("colleague"))["messages"][-1].text

    model = ScriptedModel(reply=lambda w: "Done." if w[-1].type == "tool" else calling("ask", "c"))
    given = [memory.middleware()] if way == "middleware" else memory.checkpointer()
    agent, where = create_agent(model, [ask], **{way: given}), config() | {"metadata": {"a": 1}}
    if in_context:
        await agent.ainvoke({"messages": "Ask."}, where, context={"memory_mode": "off"})
    else:
        agent.invoke({"messages": "Ask."}, where | run("off"))
    assert (SECRET in model.calls[-1][-1].text, memory.threads("ming")) == (True, [])
    agent.invoke({"messages": "Ask again."}, where)
    assert {thread.id for thread in memory.threads("ming")} == {"t", "chain", "colleague"}


def test_a_side_call_with_memory_off_costs_the_conversation_nothing(memory):
    titler = create_agent(ScriptedModel(), middleware=[memory.middleware()])

    def answer(state):
        titler.invoke(state, run("off", thread="title"))
        return {"messages": [AIMessage("Noted.")]}

    app = one_node(answer, memory.checkpointer())
    for text in ("One", "Two"):
        say(app, text, config())
    assert contents(memory.history("t")) == ["One", "Noted.", "Two", "Noted."]


def test_a_look_at_a_finished_turn_leaves_its_reply_to_be_kept(memory):
    said = chat(2)
    memory.prepare(said[:1], thread_id="t")
    memory.prepare(said[:2], thread_id="t", memory_mode="read_only")
    memory.prepare(said, thread_id="t")
    assert contents(memory.history("t")) == contents(said)


def test_a_failed_turn_from_before_is_still_kept(memory):
    model = ScriptedModel(reply=lambda window: 1 / 0 if "Fail" in window[-1].text else "Noted.")
    app = through("checkpointer", memory, model, None)
    memory.remember(FACT, user_id="ming")
    with pytest.raises(ZeroDivisionError):
        say(app, "Fail.", config())
    say(app, SECRET, run("off"))
    assert [FACT in text_of(window) for window in model.calls] == [True, False]
    say(app, "Back again.", config())
    assert contents(memory.history("t")) == ["Fail.", "Back again.", "Noted."]


@MODES
async def test_add_takes_the_mode_as_prepare_does(memory, mode):
    where = {"thread_id": "t", "user_id": "ming", "memory_mode": mode}
    await memory.aprepare(SECRET, **where)
    await memory.aadd(AIMessage("Marzipan!"), **where)
    assert memory.users() == []


@pytest.mark.parametrize("owner", ["ming", "team"])
@pytest.mark.parametrize("erased", ["message", "fact"])
def test_what_a_tool_quoted_leaves_a_read_only_window_once_erased(open_memory, owner, erased):
    memory = open_memory(max_tokens=4_000, recall_tokens=0, shared_ids=lambda _: ["team"])
    memory.add(HumanMessage(LOCKER, id="locker"), thread_id="old", user_id=owner)
    fact = memory.remember("Has a locker.", user_id=owner)
    script = [calling("search_memory", "c", query="locker")]
    model = ScriptedModel(reply=lambda _: script.pop() if script else "Noted.")
    agent = create_agent(
        model, memory.tools(), middleware=[memory.middleware()], checkpointer=memory.checkpointer()
    )
    for text in ("Search.", "Thanks."):
        say(agent, text, run("read_only"))
    assert LOCKER in text_of(model.calls[-1])
    memory.forget(**{"message_id": "locker"} if erased == "message" else {"fact_id": fact.id})
    say(agent, "And now?", run("read_only"))
    assert (LOCKER if erased == "message" else fact.text) not in text_of(model.calls[-1])
    assert "Thanks." in text_of(model.calls[-1])


def test_an_edit_of_the_state_does_not_keep_it_either(memory):
    app = through("checkpointer", memory, echo(), None)
    say(app, SECRET, run("off"))
    assert app.get_state(config()).values["messages"][0].text == SECRET
    app.update_state(config(), {"messages": [AIMessage("A note.")]})
    say(app, "Back again.", config())
    assert contents(memory.history("t")) == ["Back again.", "You said Back again."]


def test_a_client_that_sends_its_whole_history_again_does_not_get_it_kept(memory):
    said = ["First words.", ("ai", "Hello."), SECRET]
    memory.prepare(said[:1], thread_id="t")
    memory.prepare(said, thread_id="t", memory_mode="off")
    memory.prepare([*said, ("ai", "Marzipan!"), "Back again."], thread_id="t")
    assert contents(memory.history("t")) == ["First words.", "Hello.", "Back again."]


def test_a_message_that_is_sent_again_with_memory_on_is_kept(memory):
    agent, asked = through("middleware", memory, ScriptedModel(), None), HumanMessage(SECRET)
    agent.invoke({"messages": [asked]}, run("off"))
    agent.invoke({"messages": [asked]}, config())
    assert contents(memory.history("t")) == [SECRET, "Noted."]


@MODES
def test_ownership_and_erasure_hold(memory, mode):
    model = ScriptedModel()
    app = through("middleware, plain saver", memory, model, InMemorySaver())
    app.invoke({"messages": [HumanMessage(LOCKER, id="locker")]}, config())
    memory.forget(message_id="locker")
    with pytest.raises(OwnershipError):
        say(app, "Hers.", run(mode, user="ada"))
    say(app, "Hello.", run(mode))
    assert LOCKER not in text_of(model.calls[-1])
    assert "Hers." not in text_of(model.calls[-1])


def test_our_checkpoints_of_such_a_run_are_its_users_and_go_with_them(memory, database):
    app = through("both", memory, echo(), None)
    say(app, SECRET, run("off"))
    assert b"marzipan" in stored_bytes(database)
    assert (memory.threads("ming"), memory.search("marzipan", user_id="ming")) == ([], [])
    with pytest.raises(OwnershipError):
        say(app, "Hers.", run("off", user="ada"))
    memory.forget(user_id="ming")
    assert b"marzipan" not in stored_bytes(database)
