"""Claude's thinking is sent back exactly where all that precedes it is unchanged."""

from itertools import count
from operator import add
from typing import Annotated, TypedDict

import anthropic
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import dynamic_prompt, wrap_model_call
from langchain_core.messages import HumanMessage
from langgraph.graph import START, StateGraph

from tests.support.providers import BedrockServer, ClaudeServer
from tests.support.providers.agents import (
    CONFIG,
    FACT,
    WINDOWS,
    by_checkpointer,
    by_middleware,
    page,
    reading,
)


@pytest.fixture(params=[ClaudeServer, BedrockServer])
def server(request, opening):
    return opening(request.param())


def sent_back(server):
    assert server.refused == []
    return [request.thinking for request in server.requests]


@pytest.mark.parametrize("way_in", WINDOWS)
def test_thinking_stays_until_a_compaction_and_gathers_again_after_it(server, open_memory, way_in):
    server.reply = reading(14, lines=16)
    memory = open_memory(max_tokens=2_600)
    memory.remember(FACT, user_id="ming")
    way_in(memory, server.chat())("Read it all.")
    counts = sent_back(server)
    lost = counts.index(0, 1)
    assert lost > 4
    assert counts[: lost + 3] == [*range(lost), 0, 1, 2]


@pytest.mark.parametrize("options", [{"output_version": "v1"}, {"streaming": True}])
def test_standard_blocks_and_streamed_replies(opening, open_memory, options):
    server = opening(ClaudeServer())
    server.reply = reading(12)
    by_middleware(open_memory(), server.chat(**options))("Read it all.")
    assert sent_back(server)[:3] == [0, 1, 2]


def test_the_checkpointer_alone_drops_thinking_only_when_it_trims(server, open_memory):
    memory = open_memory(max_tokens=800)
    server.reply = lambda request: "Sow in May. " * 20
    ask = by_checkpointer(memory, server.chat())
    for turn in range(12):
        ask(f"Question {turn}?")
    counts = sent_back(server)
    lost = counts.index(0, 1)
    assert counts[: lost + 2] == [*range(lost), 0, 1]
    assert all(reply.content[0]["type"] != "text" for reply in memory.history("t")[1::2])


def test_a_state_of_anthropics_own_dicts_keeps_their_form(opening, open_memory):
    class State(TypedDict):
        messages: Annotated[list, add]

    server, memory = opening(ClaudeServer()), open_memory(max_tokens=1_000)
    server.reply = reading(1, lines=8)
    client = anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0)

    def answer(state):
        system = "".join(m["content"] for m in state["messages"] if m["role"] == "system")
        said, new = [m for m in state["messages"] if m["role"] != "system"], []
        while True:
            reply = client.messages.create(
                model="claude-test", max_tokens=99, system=system, messages=said + new
            )
            new.append({"role": "assistant", "content": reply.to_dict()["content"]})
            if (call := reply.content[-1]).type != "tool_use":
                return {"messages": new}
            result = {"type": "tool_result", "tool_use_id": call.id}
            new.append({"role": "user", "content": [result | {"content": page.invoke(call.input)}]})

    builder = StateGraph(State).add_node(answer).add_edge(START, "answer")
    graph = builder.compile(checkpointer=memory.checkpointer())
    for turn in range(8):
        graph.invoke({"messages": [{"role": "user", "content": f"Question {turn}?"}]}, CONFIG)
    assert sent_back(server)[:4] == [0, 1, 2, 3]
    assert "<summary" in server.requests[-1].texts[0]
    assert len(memory.history("t")) == 8 * 4


def test_a_system_prompt_that_changes_in_mid_loop(server, open_memory):
    calls = count()
    clock = dynamic_prompt(lambda request: f"It is {next(calls) // 3} o'clock.")
    server.reply = reading(5, lines=1)
    by_middleware(open_memory(), server.chat(), middleware=[clock])("Read it all.")
    assert sent_back(server) == [0, 1, 2, 0, 1, 2]


def test_a_reminder_that_is_added_for_one_call(server, open_memory):
    @wrap_model_call
    def remind(request, handler):
        return handler(request.override(messages=[*request.messages, HumanMessage("Be brief.")]))

    server.reply = reading(3, lines=1)
    by_middleware(open_memory(), server.chat(), middleware=[remind])("Read it all.")
    assert sent_back(server) == [0, 0, 0, 0]


def test_a_change_that_is_made_after_us_costs_one_retry(server, open_memory):
    calls = count()
    late = dynamic_prompt(lambda request: f"Skills: {min(next(calls) // 2, 1)}")
    server.reply = reading(5, lines=1)
    agent = create_agent(server.chat(), [page], middleware=[open_memory().middleware(), late])
    agent.invoke({"messages": "Read it all."}, CONFIG)
    assert len(server.refused) == 1
    assert [request.thinking for request in server.requests] == [0, 1, 0, 1, 2, 3]


def test_another_process_resumes_a_loop_with_its_thinking(server, open_memory, tmp_path):
    server.reply, given = reading(2, lines=1), {"messages": "Read it all."}
    for _ in range(3):
        memory = open_memory(database=tmp_path / "memory.db")
        memory.remember(FACT, user_id="ming")
        agent = create_agent(
            server.chat(),
            [page],
            middleware=[memory.middleware()],
            checkpointer=memory.checkpointer(),
            interrupt_before=["tools"],
        )
        agent.invoke(given, CONFIG)
        given = None
    assert sent_back(server) == [0, 1, 2]
