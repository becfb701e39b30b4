"""Old tool results are cleared before any summary is paid for, and `keep_tools` stay."""

import re
from itertools import chain, pairwise
from operator import add
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, convert_to_openai_messages
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from typing_extensions import TypedDict

from langmem_rolling import InvalidInputError, OwnershipError, pin
from tests.support.chats import chat, config, contents
from tests.support.graphs import chatbot
from tests.support.loops import TASK, loop, reads, replay, step
from tests.support.memories import stretch_in, summariser, summary_calls
from tests.support.models import ScriptedModel, calling, fault_in, text_of, tokens_of

PLAN = {"todos": [{"content": f"Rename the part number {n} with care"} for n in range(20)]}


def results(messages):
    return [message.text for message in messages if message.type == "tool"]


def test_results_are_cleared_in_batches_and_no_model_is_called(open_memory):
    model, messages = summariser(), loop(*reads(30, words=800))
    memory = open_memory(model, max_tokens=16_000)
    contexts = replay(memory, messages, user_id="ming")
    breaks = [(a, b) for a, b in pairwise(contexts) if b.messages[: len(a.messages)] != a.messages]
    assert len(breaks) in (2, 3)
    assert all(4_000 < after.tokens <= 8_000 for _, after in breaks)
    assert model.calls == []
    last = contexts[-1].messages
    assert [m for m in last if m.type == "ai"] == messages[1::2]
    assert re.fullmatch(r"Contents of part 0 [a-z ]+\[… cleared; .* archive:3]", results(last)[0])
    assert memory.history("t") == messages


def test_read_memory_undoes_a_clearing(open_memory):
    memory, messages = open_memory(max_tokens=4_000), loop(*reads(8, words=500))
    (ref,) = re.findall(r"archive:\d+", results(replay(memory, messages)[-1].messages)[0])
    assert messages[2].text.strip() in memory.tools()[1].invoke({"ref": ref}, config(user=None))


def test_huge_old_arguments_are_shortened_and_small_ones_stay(open_memory):
    writes = [step(n, "Done", "write", path=f"f{n}.md", text="line " * 900) for n in range(6)]
    memory = open_memory(max_tokens=4_000)
    context = replay(memory, loop(*chain(*writes)))[-1]
    first, *_, last = [m.tool_calls[0]["args"] for m in context.messages if m.type == "ai"]
    assert first["path"] == "f0.md" and first["text"].endswith("the whole is at archive:2]")
    assert last == {"path": "f5.md", "text": "line " * 900}
    assert context.summary is None


def test_a_window_handed_back_revises_nothing(open_memory):
    memory, messages = open_memory(max_tokens=4_000), loop(*reads(8, words=500))
    window = replay(memory, messages)[-1].messages
    memory.prepare([*window, *reads(1, 8)], thread_id="t")
    assert memory.history("t") == [*messages, *reads(1, 8)]


def test_a_pinned_result_is_never_cleared(open_memory):
    messages = loop(*reads(12, words=500))
    messages[2] = pin(messages[2])
    assert messages[2] in replay(open_memory(max_tokens=4_000), messages)[-1].messages


@pytest.mark.parametrize("named", [False, True])
def test_the_latest_plan_never_leaves_and_an_older_one_does(open_memory, named):
    old, new = (step(n, f"Plan {n}: {PLAN}", "write_todos", **PLAN) for n in (100, 101))
    for result in (old[1], new[1]) if named else ():
        result.name = "write_todos"
    memory = open_memory(max_tokens=3_000)
    messages = loop(*old, *reads(25), *new, *reads(25, 25), *step(99, "row " * 9_000))
    windows = [context.messages for context in replay(memory, messages)]
    assert all(old[0] in window and old[1] in window for window in windows[1:27])
    assert all(new[0] in window and new[1] in window for window in windows[27:])
    assert old[1] not in windows[-1] and fault_in(windows[-1]) is None
    memory.forget(message_id="result-3")
    assert new[1] in memory.prepare(thread_id="t").messages
    assert new[1] in memory.prepare([*messages, *chat(30)[:-1]], thread_id="t").messages


def test_keep_tools_names_other_tools_and_refuses_a_bare_name(open_memory):
    plan, rules = step(100, str(PLAN), "write_todos"), step(101, "rule " * 200, "read_rules")
    memory = open_memory(max_tokens=3_000, keep_tools=["read_rules"])
    window = replay(memory, loop(*plan, *rules, *reads(40)))[-1].messages
    assert rules[1] in window and plan[1] not in window
    with pytest.raises(InvalidInputError, match="keep_tools must be a list"):
        open_memory(keep_tools="read_rules")


def test_compact_summarises_a_chat_that_fits(open_memory):
    memory, messages = open_memory(summariser(), max_tokens=16_000), chat(8)[:-1]
    memory.add(messages, thread_id="t", user_id="ming")
    with pytest.raises(OwnershipError):
        memory.compact("t", user_id="eve")
    memory.compact("t")
    context = memory.prepare(thread_id="t")
    assert (context.summary, contents(context.messages[1:-1])) == (
        "SUMMARY q0x to a5x",
        contents(messages[-3:-1]),
    )
    assert memory.history("t") == messages


async def test_compact_clears_a_loop_that_fits_and_creates_no_thread(open_memory):
    model = summariser()
    memory = open_memory(model, max_tokens=100_000)
    before = memory.prepare(loop(*reads(10, words=800)), thread_id="t").tokens
    await memory.acompact("t")
    assert memory.prepare(thread_id="t").tokens < before * 2 // 3
    assert model.calls == []
    memory.compact("unknown", user_id="eve")
    assert memory.users() == []


@pytest.mark.parametrize("background", [False, True])
def test_a_turn_of_many_calls_fits_and_every_summary_knows_the_task(open_memory, background):
    @tool
    def read_file(path: str) -> str:
        """Read a file."""
        return f"Start of {path}\n" + "some words " * 1_800 + "\nThe end"

    calls = iter([*(calling("read_file", f"c{n}", path=f"f{n}.py") for n in range(90)), "Done"])
    model = ScriptedModel(reply=lambda _: next(calls), limit=4_000)
    writer = summariser(lambda _: f"Gist {len(writer.calls)}. " + "It read files. " * 60)
    memory = open_memory(writer, max_tokens=4_000, background=background)
    create_agent(model, [read_file], middleware=[memory.middleware()]).invoke(
        {"messages": TASK}, config()
    )
    memory.close()
    asked = summary_calls(writer)
    assert 2 < len(asked) < 30
    assert all(
        TASK in call[-1].text and "errors and their fixes" in call[-1].text for call in asked
    )
    assert "So far:\nGist 1." in asked[1][-1].text
    assert any("Merge these" in stretch_in(call) for call in asked)
    assert "Start of f0.py" in asked[0][-1].text and "The end" in asked[0][-1].text
    assert max(map(tokens_of, asked)) <= 4_000


def test_the_checkpointer_alone_clears_the_state(open_memory):
    writer, model = summariser(), ScriptedModel(limit=4_000)
    memory = open_memory(writer, max_tokens=4_000)
    app = chatbot(model, memory.checkpointer())
    for n in range(10):
        app.invoke({"messages": [f"Read part {n}", *reads(1, n, words=400)]}, config())
    assert "cleared" in results(model.calls[-1])[0] and summary_calls(writer) == []
    assert results(memory.history("t")) == results(reads(10, words=400))


def test_a_state_of_dicts_is_summarised_since_it_cannot_mark_what_is_cleared(open_memory):
    class State(TypedDict):
        messages: Annotated[list, add]

    def answer(state):
        model.invoke(state["messages"])
        return {"messages": [{"role": "assistant", "content": "Noted."}]}

    model, memory = ScriptedModel(limit=4_000), open_memory(max_tokens=4_000)
    builder = StateGraph(State).add_node(answer).add_edge(START, "answer")
    app = builder.compile(checkpointer=memory.checkpointer())
    for n in range(12):
        said = convert_to_openai_messages([f"Read part {n}", *reads(1, n, words=400)])
        app.invoke({"messages": said}, config())
    assert "cleared" not in text_of(model.calls[-1])
    assert results(memory.history("t")) == results(reads(12, words=400))


def test_a_long_request_stays_whole_while_a_result_can_be_cut_instead(open_memory):
    request = HumanMessage("Mind this rule. " * 250)
    contexts = replay(open_memory(max_tokens=2_000), [request, *reads(4, words=3_000)])
    assert all(request.text in text_of(context.messages) for context in contexts)


def test_short_arguments_of_parallel_calls_are_never_cut(open_memory):
    steps = reads(8, words=3_000)
    reply = AIMessage("Reading. " * 300, tool_calls=[m.tool_calls[0] for m in steps[::2]])
    window = replay(open_memory(max_tokens=1_200), loop(reply, *steps[1::2]))[-1].messages
    (sent,) = (message for message in window if message.type == "ai")
    assert sent.tool_calls == reply.tool_calls


def test_cleared_steps_are_summarised_before_they_pile_up(open_memory):
    memory = open_memory(summariser(), max_tokens=16_000, extract_facts=False)
    windows = [context.messages for context in replay(memory, loop(*reads(150, words=600)))]
    assert 30 < max(text_of(window).count("[… cleared") for window in windows) < 90


def test_the_summariser_reads_each_result_with_its_call(open_memory):
    writer = summariser()
    memory = open_memory(writer, max_tokens=1_500, extract_facts=False)
    memory.prepare(loop(*reads(120, words=70)), thread_id="t")
    stretches = [stretch_in(call) for call in summary_calls(writer)]
    parts = [re.findall(r"Contents of part (\d+)", stretch) for stretch in stretches]
    assert sum(map(bool, parts)) > 5
    assert parts == [re.findall(r"src/part(\d+)", stretch) for stretch in stretches]
