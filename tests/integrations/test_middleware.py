import asyncio
from dataclasses import dataclass

import pytest
from deepagents import create_deep_agent
from deepagents.backends.utils import create_file_data
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ClearToolUsesEdit,
    ContextEditingMiddleware,
    HumanInTheLoopMiddleware,
    ModelRetryMiddleware,
    PIIMiddleware,
    wrap_model_call,
)
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.prebuilt import ToolNode
from langgraph.types import Command
from pydantic import BaseModel

from langmem_rolling import OwnershipError
from tests.support.chats import chat, config, contents
from tests.support.graphs import chatbot
from tests.support.memories import summariser, summary_calls
from tests.support.models import ScriptedModel, calling, text_of, tokens_of


@tool
def fetch(size: int) -> str:
    """Fetch a page."""
    return "row " * size


def agent_of(memory, model, tools=(), before=(), **options):
    options = {"checkpointer": InMemorySaver(), **options}
    return create_agent(model, tools, middleware=[*before, memory.middleware()], **options)


def scripted(*replies, **fields):
    remaining = iter(replies)
    return ScriptedModel(reply=lambda _: next(remaining, "Done."), **fields)


@pytest.mark.parametrize("saver", [InMemorySaver, lambda: None])
@pytest.mark.parametrize(
    ("detail", "filler", "question"),
    [
        ("My locker code is 4417.", "Let us talk of topic {} at length. " * 5, "My locker code?"),
        ("我的置物櫃密碼是 4417。", "我們來聊聊第{}個話題，慢慢說。" * 4, "我的置物櫃密碼是多少？"),
    ],
    ids=["english", "chinese"],
)
def test_a_chat_many_times_the_limit_recalls_its_start(
    open_memory, saver, detail, filler, question
):
    memory, model = open_memory(summariser()), ScriptedModel(limit=1_000)
    agent = agent_of(memory, model, system_prompt="Be kind.", checkpointer=saver())
    said = [detail, *(filler.replace("{}", str(n)) for n in range(70)), question]
    for text in said:
        agent.invoke({"messages": text}, config())
    assert tokens_of(memory.history("t")) > 3_000
    assert model.calls[-1][0].text == "Be kind."
    assert detail in model.calls[-1][-1].text
    assert contents(memory.history("t")) == [text for user in said for text in (user, "Noted.")]


async def test_a_long_tool_loop_keeps_its_request_and_the_state_is_untouched(open_memory):
    steps = [calling("fetch", f"c{n}", size=60_000 if n == 9 else 90) for n in range(30)]
    memory, model = open_memory(summariser()), scripted(*steps, limit=1_000)
    state = await agent_of(memory, model, [fetch]).ainvoke({"messages": "Audit it"}, config())
    assert len(model.calls) == 31
    assert all("Audit it" in contents(call) for call in model.calls[:9])
    assert all(any(m.text.endswith("Audit it") for m in call) for call in model.calls)
    assert len(state["messages"]) == 62
    assert await memory.ahistory("t") == state["messages"]


def test_recall_is_chosen_once_a_turn(memory):
    memory.add("The audit covers Lisbon", thread_id="old", user_id="ming")

    @tool
    def note() -> str:
        """Make a note."""
        memory.add("The audit covers Porto too", thread_id="old", user_id="ming")
        return "ok"

    model = scripted(calling("note", "c"))
    agent_of(memory, model, [note]).invoke({"messages": "What does the audit cover?"}, config())
    assert "Lisbon" in model.calls[0][1].text and "<recalled>" in model.calls[0][1].text
    assert model.calls[1][1] == model.calls[0][1]


def test_a_new_thread_after_a_restart_remembers_its_own_user_and_no_other(open_memory):
    @dataclass
    class Run:
        user_id: str

    with open_memory() as memory:
        agent = agent_of(memory, ScriptedModel())
        agent.invoke({"messages": "My cat is called Miso"}, config("a", "ming"))
        agent.invoke({"messages": "My cat is called Rex"}, config("b", "eve"))
    model = ScriptedModel()
    agent = agent_of(open_memory(), model, context_schema=Run)
    asked = {"messages": "What is my cat called?"}
    agent.invoke(asked, {"configurable": {"thread_id": "c"}}, context=Run("ming"))
    assert "Miso" in text_of(model.calls[0]) and "Rex" not in text_of(model.calls[0])
    with pytest.raises(OwnershipError):
        agent.invoke(asked, config("a", "eve"))


@pytest.mark.parametrize("turns_kept", [0, 2])
def test_an_edit_at_an_old_checkpoint_sees_nothing_of_the_abandoned_branch(open_memory, turns_kept):
    memory, model = open_memory(summariser()), ScriptedModel()
    agent = agent_of(memory, model)
    for question in chat(30)[::2]:
        agent.invoke({"messages": question}, config())
    old = next(
        state
        for state in agent.get_state_history(config())
        if len(state.values["messages"]) == 2 * turns_kept and state.next in ((), (START,))
        if not state.next or not turns_kept
    )
    state = agent.invoke({"messages": "What of q9x?"}, old.config)
    assert model.calls[-1] == state["messages"][:-1]
    assert memory.history("t") == state["messages"]


def test_a_regenerated_reply_takes_the_old_ones_place(memory):
    agent = agent_of(memory, scripted("One", "Two", "Better"))
    for text in ("First", "Second"):
        agent.invoke({"messages": text}, config())
    old = [state for state in agent.get_state_history(config()) if state.next == ("model",)][-1]
    agent.invoke(None, old.config)
    assert contents(memory.history("t")) == ["First", "Better"]


def test_what_is_redacted_is_never_archived(tmp_path):
    from langmem_rolling import RollingMemory

    redact = PIIMiddleware("email", apply_to_output=True, apply_to_tool_results=True)

    @tool
    def lookup() -> str:
        """Look up an address."""
        return "tool@example.com"

    step = calling("lookup", "c").model_copy(update={"content": "Trying step@example.com"})
    with RollingMemory(database=tmp_path / "m.db") as memory:
        agent = agent_of(memory, scripted(step, "Use reply@example.com"), [lookup], [redact])
        agent.invoke({"messages": "I am user@example.com"}, config())
        assert text_of(memory.history("t")).count("[REDACTED_EMAIL]") == 4
        assert not any(b"@example.com" in path.read_bytes() for path in tmp_path.iterdir())


@pytest.mark.parametrize("tool_node", ["tools", "execute"])
def test_a_sub_agent_leaves_its_parents_thread_intact(memory, tool_node):
    inner = ScriptedModel(reply=lambda _: "Zebras are striped")
    helper = create_agent(inner, middleware=[memory.middleware()])

    @tool
    def research() -> str:
        """Ask a sub-agent."""
        helper.invoke({"messages": "Study zebras"})
        return "Studied"

    model = scripted(calling("research", "c"))
    if tool_node == "tools":
        agent = agent_of(memory, model, [research])
    else:
        once = chatbot(memory.wrap(model), None)
        builder = StateGraph(MessagesState)
        builder.add_sequence([("first", once), (tool_node, ToolNode([research])), ("second", once)])
        agent = builder.add_edge(START, "first").compile()
    state = agent.invoke({"messages": "Go"}, config())
    assert contents(inner.calls[0]) == ["Study zebras"]
    assert memory.history("t") == state["messages"]
    assert memory.search("zebras", user_id="ming") == []
    assert memory.forget(thread_id="t").messages == 6


def test_an_interrupted_turn_resumes_in_another_process(open_memory):
    saver, approve = InMemorySaver(), [HumanInTheLoopMiddleware({"fetch": True})]
    first = agent_of(
        open_memory(), scripted(calling("fetch", "c", size=1)), [fetch], approve, checkpointer=saver
    )
    first.invoke({"messages": "Go"}, config())
    memory = open_memory()
    second = agent_of(memory, scripted(), [fetch], approve, checkpointer=saver)
    state = second.invoke(Command(resume={"decisions": [{"type": "approve"}]}), config())
    assert memory.history("t") == state["messages"]
    assert len(state["messages"]) == 4


async def test_turns_that_overlap_on_one_thread_lose_nothing(memory):
    def reply(messages):
        return "Done." if messages[-1].type == "tool" else calling("fetch", "c", size=1)

    model = ScriptedModel(reply=reply, delay=0.02)
    agent = agent_of(memory, model, [fetch], checkpointer=None)
    runs = [agent.ainvoke({"messages": f"Task {n}"}, config()) for n in range(4)]
    said = [message.id for state in await asyncio.gather(*runs) for message in state["messages"]]
    assert sorted(message.id for message in memory.history("t")) == sorted(said)
    answering = sorted(call[-3].text[-6:] for call in model.calls if call[-1].type == "tool")
    assert answering == [f"Task {n}" for n in range(4)]


def test_what_other_middleware_slips_in_is_sent_but_not_archived(memory):
    @wrap_model_call
    def remind(request, handler):
        return handler(request.override(messages=[*request.messages, HumanMessage("Be quick")]))

    model = ScriptedModel()
    agent = agent_of(memory, model, before=[remind])
    for text in ("One", "Two"):
        agent.invoke({"messages": text}, config())
    assert contents(model.calls[1]) == ["One", "Noted.", "Two", "Be quick"]
    assert contents(memory.history("t")) == ["One", "Noted.", "Two", "Noted."]


def test_with_no_thread_the_window_is_bounded_and_nothing_is_stored(open_memory):
    writer, model = summariser(), ScriptedModel(limit=1_000)
    memory = open_memory(writer)
    agent = agent_of(memory, model, checkpointer=None)
    for stop in (39, 41):
        agent.invoke({"messages": chat(21)[:stop]}, {"configurable": {"user_id": "ming"}})
    assert text_of(call[-1] for call in summary_calls(writer)).count("question q0x") == 1
    stranger = [chat(1)[0], AIMessage("Hello"), HumanMessage("Who am I?")]
    agent.invoke({"messages": stranger})
    assert model.calls[-1] == stranger
    assert memory.search("q1x", user_id="ming") == []


def test_the_response_format_is_counted(memory):
    class Answer(BaseModel):
        __doc__ = "An answer. " * 150
        text: str

    model = scripted(calling("Answer", "c", text="ok"), limit=1_000)
    state = agent_of(memory, model, response_format=Answer).invoke(
        {"messages": "paste " * 20_000}, config()
    )
    assert state["structured_response"].text == "ok"
    assert memory.history("t") == state["messages"]


def test_an_overflow_shrinks_the_window_and_is_not_met_again_at_once(memory):
    def reply(messages):
        if tokens_of(messages) > 500:
            raise ContextOverflowError("too long")
        return "Fits."

    model = ScriptedModel(reply=reply)
    agent = agent_of(memory, model)
    assert agent.invoke({"messages": chat(10)[:-1]}, config())["messages"][-1].text == "Fits."
    assert len(model.calls) == 2
    agent.invoke({"messages": "word " * 40}, config())
    assert len(model.calls) == 3
    roomy = ScriptedModel()
    agent_of(memory, roomy).invoke({"messages": chat(10)[:-1]}, config("another"))
    assert roomy.calls[0][:-1] == chat(9)
    with pytest.raises(ContextOverflowError):
        agent_of(memory, model, system_prompt="rule" * 600).invoke({"messages": "Hi"}, config("b"))


def test_the_count_is_corrected_by_reported_usage(memory):
    def reply(messages):
        used = tokens_of(messages) * 3 // 2
        usage = {"input_tokens": used, "output_tokens": 1, "total_tokens": used + 1}
        return AIMessage("Noted.", usage_metadata=usage)

    model = ScriptedModel(reply=reply)
    agent = agent_of(memory, model)
    for question in chat(40)[::2]:
        agent.invoke({"messages": question}, config())
    assert 750 < max(map(tokens_of, model.calls)) * 3 // 2 <= 1_000


def test_a_deep_agent_gives_up_its_own_summariser(open_memory):
    memory, model = open_memory(summariser(), max_tokens=9_000), ScriptedModel(limit=9_000)
    agent = create_deep_agent(model, middleware=[memory.middleware()], checkpointer=InMemorySaver())
    for question in chat(12, words=700)[::2]:
        state = agent.invoke({"messages": question}, config())
    assert "SUMMARY q0x" in text_of(model.calls[-1])
    assert memory.history("t") == state["messages"]


async def test_a_compaction_is_announced_on_the_custom_stream(open_memory):
    agent = agent_of(open_memory(summariser()), ScriptedModel())
    stream = agent.astream({"messages": chat(12)[:-1]}, config(), stream_mode="custom")
    start, end, given = [event async for event in stream]
    assert given["type"] == "langmem_rolling.recall"
    before = start["tokens_before"]
    expected = {"type": "langmem_rolling.compaction", "thread_id": "t", "tokens_before": before}
    assert start == {**expected, "phase": "start"}
    assert end == {**expected, "phase": "end", "tokens_after": end["tokens_after"]}
    assert end["tokens_after"] < 300 < 800 < before


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_what_a_deep_agent_adds_after_us_is_made_room_for(open_memory, asynchronous):
    memory, model = open_memory(max_tokens=9_000), ScriptedModel(limit=9_000)
    agent = create_deep_agent(
        model,
        memory=["/AGENTS.md"],
        middleware=[memory.middleware(), ModelRetryMiddleware(initial_delay=0)],
    )
    files = {"/AGENTS.md": create_file_data("house rule " * 700)}
    for question in chat(6, words=700)[::2]:
        given = {"messages": question, "files": files}
        state = (
            await agent.ainvoke(given, config()) if asynchronous else agent.invoke(given, config())
        )
        assert state["messages"][-1].text == "Noted."
    assert "house rule" in model.calls[-1][0].text
    assert len(model.calls) == 6


def test_an_edit_for_one_call_is_sent_and_revises_nothing(memory):
    clear = ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=1, keep=1)])
    model = scripted(*(calling("fetch", f"c{n}", size=5) for n in range(3)))
    state = agent_of(memory, model, [fetch], [clear]).invoke({"messages": "Go"}, config())
    assert text_of(model.calls[-1]).count("[cleared]") == 2
    assert memory.history("t") == state["messages"]


def test_what_is_rewritten_for_each_call_is_sent_and_not_archived(memory):
    @wrap_model_call
    def hide(request, handler):
        hidden = [
            message.model_copy(update={"content": message.text.replace("4417", "****")})
            for message in request.messages
        ]
        return handler(request.override(messages=hidden))

    model = ScriptedModel()
    agent = agent_of(memory, model, before=[hide], checkpointer=memory.checkpointer())
    for text in ("PIN 4417", "Thanks"):
        agent.invoke({"messages": text}, config())
    assert contents(model.calls[1]) == ["PIN ****", "Noted.", "Thanks"]
    assert contents(memory.history("t")) == ["PIN 4417", "Noted.", "Thanks", "Noted."]


def test_clearing_the_state_is_no_erasure(memory):
    agent = agent_of(memory, ScriptedModel())
    agent.invoke({"messages": "One"}, config())
    cleared = agent.update_state(config(), {"messages": RemoveMessage(REMOVE_ALL_MESSAGES)})
    agent.invoke({"messages": "Two"}, cleared)
    assert contents(memory.history("t")) == ["One", "Noted.", "Two", "Noted."]


def test_a_sub_agent_with_a_thread_of_its_own_keeps_it(memory):
    helper = create_agent(ScriptedModel(), middleware=[memory.middleware()])

    @tool
    def research() -> str:
        """Ask a sub-agent."""
        return helper.invoke({"messages": "Study"}, config("side"))["messages"][-1].text

    agent_of(memory, scripted(calling("research", "c")), [research]).invoke(
        {"messages": "Go"}, config()
    )
    assert contents(memory.history("side")) == ["Study", "Noted."]
    assert len(memory.history("t")) == 4


@pytest.mark.parametrize("ours", [False, True])
def test_what_is_added_to_a_live_thread_stays_in_it(memory, ours):
    model = ScriptedModel()
    agent = agent_of(memory, model, checkpointer=memory.checkpointer() if ours else InMemorySaver())
    agent.invoke({"messages": "One"}, config())
    memory.add(AIMessage("A colleague called back"), thread_id="t")
    for text in ("Two", "Three"):
        agent.invoke({"messages": text}, config())
    said = ["One", "Noted.", "A colleague called back", "Two", "Noted.", "Three"]
    assert contents(model.calls[-1]) == contents(memory.history("t"))[:-1] == said
