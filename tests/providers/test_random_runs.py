"""Whatever a run holds and however it is squeezed, its provider accepts every window."""

import random

import pytest
from langchain_core.messages import HumanMessage, ToolMessage

from langmem_rolling import pin
from tests.support.providers import SERVERS, ClaudeServer, ResponsesServer, Say, png

pytestmark = pytest.mark.slow

SEALED = png(1, 1, size=3_000)[40:]


def words(chance):
    return "sow lot B7 五月 " * chance.choice([0, 1, 1, 8, 40, 40, 900])


def image(chance):
    side = chance.choice([900, 3_000])
    return {
        "type": "image",
        "base64": png(side, side, seed=chance.random()),
        "mime_type": "image/png",
    }


def content(chance):
    said = words(chance)
    return (
        [{"type": "text", "text": said or "See."}, image(chance)] if chance.random() < 0.2 else said
    )


def own_blocks(server, chance):
    key = server.new_id("own")
    if isinstance(server, ClaudeServer):
        found = {"type": "web_search_result", "url": "a.example", "title": "A"}
        return [
            {"type": "server_tool_use", "id": key, "name": "web_search", "input": {}},
            {"type": "web_search_tool_result", "tool_use_id": key}
            | {"content": [found | {"encrypted_content": SEALED}]},
        ]
    if isinstance(server, ResponsesServer):
        custom = {"type": "custom_tool_call", "call_id": key, "name": "sh", "input": words(chance)}
        return [{"type": "web_search_call", "action": {"type": "search", "query": "leek"}}, custom]
    return []


def results(reply, chance, in_blocks):
    calls = chance.sample(reply.tool_calls, len(reply.tool_calls))
    if chance.random() < 0.1:
        calls.pop()
    if in_blocks:
        blocks = [
            {"type": "tool_result", "tool_use_id": c["id"], "content": words(chance)} for c in calls
        ]
        return [
            HumanMessage(blocks + [{"type": "text", "text": "Go on."}] * (chance.random() < 0.2))
        ]
    return [ToolMessage(content(chance), tool_call_id=call["id"]) for call in calls]


def play(server, memory, chance, calls, **options):
    def reply(request):
        made = [
            ("page", {"text": "，" + words(chance)}) for _ in range(chance.choice([0, 1, 1, 3]))
        ]
        own = own_blocks(server, chance) if chance.random() < 0.25 else []
        return Say(words(chance), made, own=own)

    server.reply = reply
    tools = [
        {"name": "page", "description": "Read.", "parameters": {"type": "object", "properties": {}}}
    ]
    model, messages = server.chat(**options).bind_tools(tools), [HumanMessage("Begin.")]
    in_blocks = isinstance(server, ClaudeServer) and chance.random() < 0.5
    for _ in range(calls):
        system = "Be brief." if chance.random() < 0.9 else "Be kind."
        context = memory.prepare(messages, thread_id="t", user_id="u", system=system, tools=tools)
        assert context.tokens <= server.limit
        messages.append(said := model.invoke(context.messages))
        assert SEALED[99:140] not in server.requests[-1].text
        answers = results(said, chance, in_blocks) if said.tool_calls else []
        messages += answers or [HumanMessage(content(chance))]
        if chance.random() < 0.05:
            messages[-1] = pin(messages[-1])
    memory.prepare(messages, thread_id="t", user_id="u")
    assert [m.content for m in memory.history("t")] == [m.content for m in messages]
    assert server.refused == []


@pytest.mark.parametrize("seed", [*range(11), 22])
def test_a_random_run(opening, open_memory, seed):
    chance = random.Random(seed)
    limit = chance.choice([1_200, 3_000, 8_000])
    server = opening(SERVERS[seed % len(SERVERS)](limit=limit))
    play(server, open_memory(max_tokens=limit), chance, 12)


def test_a_random_run_in_standard_blocks(server, open_memory):
    server.limit = 1_200
    play(server, open_memory(max_tokens=1_200), random.Random(1), 10, output_version="v1")
