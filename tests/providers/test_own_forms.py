"""Tool steps, server tools and SDK objects in the providers' own forms."""

import anthropic
import openai
import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from langmem_rolling import InvalidInputError
from tests.support.models import ScriptedModel, text_of
from tests.support.providers import (
    BedrockServer,
    ClaudeServer,
    CompletionsServer,
    ResponsesServer,
    Say,
    png,
)
from tests.support.providers.agents import by_checkpointer, by_middleware, page, reading

LONG = "beans and peas " * 3_000


def use(key, **arguments):
    return {"type": "tool_use", "id": key, "name": "page", "input": arguments}


def result(key, content="ok"):
    return {"type": "tool_result", "tool_use_id": key, "content": content}


def said(role, *blocks):
    return {"role": role, "content": list(blocks)}


def window(memory, messages):
    return memory.prepare(messages, thread_id="t", user_id="ming").messages


def test_a_loop_on_anthropics_sdk(opening, open_memory):
    server, writer = opening(ClaudeServer(limit=2_000)), ScriptedModel(reply=lambda _: "[]")
    server.reply = reading(16, at_once=2)
    client = anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0)
    memory, messages = open_memory(writer), [{"role": "user", "content": "Read it all."}]
    while True:
        shown = window(memory, messages)
        reply = client.messages.create(
            model="claude-test",
            max_tokens=99,
            system="".join(m.content for m in shown if m.type == "system"),
            messages=[
                {"role": {"human": "user", "ai": "assistant"}[m.type], "content": m.content}
                for m in shown
                if m.type != "system"
            ],
        )
        # Programs append the whole object, or a dict that holds its blocks.
        messages.append(reply if len(messages) % 4 == 1 else said("assistant", *reply.content))
        if not (calls := [block for block in reply.content if block.type == "tool_use"]):
            break
        messages.append(said("user", *(result(c.id, page.invoke(c.input)) for c in calls)))
    assert (server.refused, server.requests[1].thinking) == ([], 1)
    assert "Read it all." in server.requests[-1].texts[1]
    assert len(memory.history("t")) == 17
    memory.learn("ming")
    for_facts = [text_of(call) for call in writer.calls if "lasting facts" in call[0].text]
    assert for_facts
    assert not any("sow lot" in prompt for prompt in for_facts)


@pytest.mark.parametrize(
    "tail",
    [
        [said("assistant", use("a"), use("b")), said("user", result("b", LONG), result("a"))],
        [said("assistant", use("a", text=LONG)), said("user", result("a"))],
        [said("assistant", use("a"), use("b")), said("user", result("a"))],
        [said("assistant", use("a")), "Never mind."],
        [said("assistant", use("a")), said("user", result("a"), {"type": "text", "text": "Stop."})],
        [said("assistant", use("a")), said("user", result("a"), result("x"))],
        [said("assistant", use("a")), said("user", result("a"))] * 2,
        [said("assistant", use("a")), ToolMessage("ok", tool_call_id="a")],
        [
            said("assistant", *(use(f"c{n}", n=n) for n in range(90))),
            said("user", *(result(f"c{n}", "beans " * 90) for n in range(90))),
        ],
    ],
    ids=["huge", "arguments", "lost", "open", "words", "stray", "reused", "mixed", "many"],
)
def test_awkward_steps_in_anthropics_form(opening, open_memory, tail):
    claude, other = opening(ClaudeServer(limit=2_000)), opening(CompletionsServer(limit=2_000))
    memory = open_memory()
    claude.chat().invoke(shown := window(memory, ["Go.", *tail]))
    assert claude.requests[0].results
    # Neither the list nor its window, handed back, is taken for anything new.
    history = memory.history("t")
    for again in (["Go.", *tail], shown):
        window(memory, again)
        assert memory.history("t") == history
    by_middleware(memory, other.chat())("And now?")
    assert other.refused == []


def test_words_that_come_with_a_result_are_read_for_facts_without_it(open_memory):
    writer = ScriptedModel(reply=lambda _: "[]")
    memory, words = open_memory(writer), {"type": "text", "text": "I live in Hualien."}
    step = [said("assistant", use("a")), said("user", result("a", "I am a tool."), words)]
    memory.add(step, thread_id="t", user_id="ming")
    memory.learn("ming")
    assert "I live in Hualien." in text_of(writer.calls[0])
    assert "I am a tool." not in text_of(writer.calls[0])


def test_steps_in_bedrocks_own_form(opening, open_memory):
    server, writer = opening(BedrockServer(limit=2_000)), ScriptedModel(reply=lambda _: "[]")
    memory, messages = open_memory(writer), ["Read it all."]
    model = server.chat().bind_tools([page])
    for n in range(12):
        call = {"toolUseId": f"c{n}", "name": "page", "input": {"number": n}}
        answer = {"toolUseId": f"c{n}", "content": [{"text": page.invoke({"number": n})}]}
        messages += [said("assistant", {"toolUse": call}), said("user", {"toolResult": answer})]
        model.invoke(window(memory, messages))
        assert server.requests[-1].body["messages"][-2:] == messages[-2:]
    by_middleware(memory, server.chat())("And now?")
    assert server.refused == []
    memory.learn("ming")
    for_facts = [text_of(call) for call in writer.calls if "lasting facts" in call[0].text]
    assert for_facts
    assert not any("sow lot" in prompt for prompt in for_facts)


@pytest.mark.parametrize(("kind", "key"), [("shell_call", "call_id"), ("local_shell_call", "id")])
def test_a_shells_output_is_a_tools_result(open_memory, kind, key):
    writer = ScriptedModel(reply=lambda _: "[]")
    memory = open_memory(writer)
    call = {"type": kind, "call_id": "c", "action": {"commands": ["whoami"]}}
    output = {"type": f"{kind}_output", key: "c", "output": "I am root."}
    shown = window(memory, ["I am Ming.", call, output])
    assert [message.content for message in shown[1:]] == [[call], [output]]
    memory.learn("ming")
    assert "I am root." not in text_of(writer.calls[0])


def test_a_loop_on_the_responses_sdk(opening, open_memory):
    server = opening(ResponsesServer(limit=2_000))
    server.reply = reading(12, at_once=2)
    client = openai.OpenAI(base_url=server.url, api_key="none", max_retries=0)
    memory, items = open_memory(), [said("user", {"type": "input_text", "text": "Read it all."})]
    while True:
        payload = server.chat()._get_request_payload(window(memory, items))
        items += (output := client.responses.create(**payload).output)
        if not (calls := [item for item in output if item.type == "function_call"]):
            break
        items += [
            {
                "type": "function_call_output",
                "call_id": c.call_id,
                "output": page.invoke({"number": 1}),
            }
            for c in calls
        ]
    assert (server.refused, server.requests[1].thinking) == ([], 1)
    window(memory, items)
    history = memory.history("t")
    assert [m.type for m in history] == ["human", *["ai", "tool", "tool"] * 6, "ai"]
    assert (history[0].text, history[-1].text) == ("Read it all.", "Sow in May. " * 20)


def test_whole_responses_are_added_as_they_come(opening, open_memory):
    memory, asked = open_memory(), [{"role": "user", "content": "Hi"}]
    completions, responses = opening(CompletionsServer()), opening(ResponsesServer())
    completions.reply = responses.reply = lambda request: Say("Wait.", [("page", {"number": 1})])
    chat = openai.OpenAI(base_url=completions.url, api_key="none").chat
    completion = chat.completions.create(model="m", messages=asked)
    response = openai.OpenAI(base_url=responses.url, api_key="none").responses.create(input=asked)
    for thread, given in enumerate([completion, completion.choices[0].message, response]):
        memory.add(given, thread_id=str(thread))
        (reply,) = memory.history(str(thread))
        assert (reply.text, reply.tool_calls[0]["args"]) == ("Wait.", {"number": 1})


def test_parallel_calls_that_are_added_one_by_one_keep_their_results(opening, open_memory):
    server, memory = opening(ResponsesServer()), open_memory()
    items = [
        "Go.",
        {"type": "reasoning", "id": "rs_1", "summary": []},
        *({"type": "function_call", "call_id": k, "name": "f", "arguments": "{}"} for k in "ab"),
        *({"type": "function_call_output", "call_id": k, "output": k * 3} for k in "ab"),
    ]
    for item in items:
        memory.add(item, thread_id="t", user_id="ming")
    server.chat().invoke(window(memory, None))
    assert server.requests[0].results == ["aaa", "bbb"]


def test_a_hosted_tools_items_of_any_kind_are_part_of_the_reply(opening, open_memory):
    server, writer = opening(ResponsesServer()), ScriptedModel(reply=lambda _: "[]")
    hosted = [
        {"type": "current_time_reminder", "current_time": "2026-05-01T08:00:00Z"},
        {"type": "clock_call", "call_id": "c"},
        {"type": "clock_call_output", "call_id": "c", "output": "2026-05-01T08:00:01Z"},
    ]
    undeliverable = [
        {"type": "program", "call_id": "p", "code": "1", "fingerprint": "f"},
        {"type": "program_output", "call_id": "p", "result": "1"},
        {"type": "additional_tools", "role": "unknown", "tools": []},
    ]
    server.reply = lambda request: Say("It is May.", own=hosted + undeliverable)
    client, memory = openai.OpenAI(base_url=server.url, api_key="none"), open_memory(writer)
    response = client.responses.create(input=[{"role": "user", "content": "Hi"}])
    server.chat().invoke(window(memory, ["I am Ming.", response, "Thanks."]))
    assert kinds_sent(server)[1:-2] == ["reasoning", *(item["type"] for item in hosted)]
    _, reply, _ = memory.history("t")
    assert [b["type"] for b in reply.content[1:-1]] == [i["type"] for i in hosted + undeliverable]
    memory.learn("ming")
    assert "T08:00" not in text_of(writer.calls[0])


def test_items_of_kinds_to_come_are_taken(open_memory):
    tools = {"type": "additional_tools", "role": "developer", "tools": []}
    item = {"type": "weather_report", "id": "wr_1"}
    shown = window(open_memory(), [tools, "Well?", item, "And?"])
    assert [(m.type, m.content) for m in shown[::2]] == [("system", [tools]), ("ai", [item])]


def test_a_broken_item_is_named(open_memory):
    with pytest.raises(InvalidInputError, match="it has no 'call_id'"):
        open_memory().add({"type": "function_call_output", "output": "ok"}, thread_id="t")


def kinds_sent(server):
    return [item["type"] for item in server.requests[-1].body["input"]]


@pytest.mark.parametrize("version", ["responses/v1", "v1"])
@pytest.mark.parametrize("as_url", [False, True])
def test_computer_use_keeps_its_newest_screenshot(opening, open_memory, as_url, version):
    server, memory = opening(ResponsesServer(limit=4_000)), open_memory(max_tokens=4_000)
    click = {"type": "computer_call", "action": {"type": "screenshot"}, "pending_safety_checks": []}
    model, messages = server.chat(output_version=version), [HumanMessage("Book it.")]
    for step in range(6):
        server.reply = lambda _, step=step: Say(own=[click | {"call_id": f"c{step}"}])
        messages.append(model.invoke(window(memory, messages)))
        if step:
            assert server.requests[-1].images[-1] == png(1_024, 768, seed=step - 1)
            assert kinds_sent(server)[-3:] == ["reasoning", "computer_call", "computer_call_output"]
        url = f"data:image/png;base64,{png(1_024, 768, seed=step)}"
        content = url if as_url else [{"type": "input_image", "image_url": url}]
        marks = {"type": "computer_call_output"}
        messages.append(ToolMessage(content, tool_call_id=f"c{step}", additional_kwargs=marks))
    model.invoke(window(open_memory(max_tokens=600), messages))
    assert server.refused == []
    assert "[image left out" in server.requests[-1].results[-1]
    assert not any("iVBOR" in request.text for request in server.requests)


@pytest.mark.parametrize(
    ("given", "output"), [("ls", "ok"), (LONG, "ok"), ("ls", LONG), ("ls", None)], ids=range(4)
)
def test_a_custom_call_is_answered_in_kind_however_it_is_cut(opening, open_memory, given, output):
    server = opening(ResponsesServer(limit=2_000))
    call = {"type": "custom_tool_call", "id": "ctc_1", "call_id": "c", "name": "sh", "input": given}
    server.reply = lambda request: Say(own=[call])
    messages = ["Go.", server.chat().invoke("Go.")]
    if output:
        block = {"type": "custom_tool_call_output", "output": output}
        messages.append(ToolMessage([block], tool_call_id="c"))
    server.chat().invoke(window(open_memory(), messages))
    assert kinds_sent(server)[-2:] == ["custom_tool_call", "custom_tool_call_output"]
    assert server.requests[-1].results[0].startswith((output or "This call was not")[:20])


def test_a_patch_is_answered_in_a_users_message(opening, open_memory):
    server = opening(ResponsesServer())
    operation = {"type": "delete_file", "path": "a.py"}
    call = {
        "type": "apply_patch_call",
        "call_id": "c",
        "status": "completed",
        "operation": operation,
    }
    output = {
        "type": "apply_patch_call_output",
        "call_id": "c",
        "status": "completed",
        "output": "ok",
    }
    server.chat().invoke(window(open_memory(), ["Go.", call, output]))
    assert server.requests[0].body["input"][1:] == [call, output]


SEALED = png(1, 1, size=30_000)[40:]
SEARCH = {
    "type": "server_tool_use",
    "id": "srv_1",
    "name": "web_search",
    "input": {"query": "leek"},
}
PAGE = {"type": "web_search_result", "url": "https://seeds.example", "title": "Sowing leeks"}
FOUND = {
    "type": "web_search_tool_result",
    "tool_use_id": "srv_1",
    "content": [PAGE | {"encrypted_content": SEALED}],
}
CITATION = PAGE | {
    "type": "web_search_result_location",
    "encrypted_index": "Eo8B",
    "cited_text": "May",
}
CITING = {"type": "text", "text": "In May.", "citations": [CITATION]}


@pytest.mark.parametrize(("limit", "stays"), [(30_000, True), (2_000, False)])
@pytest.mark.parametrize(
    "replies",
    [
        [AIMessage([SEARCH, FOUND, CITING])],
        [AIMessage([SEARCH]), AIMessage([FOUND, CITING])],
        [AIMessage([SEARCH, FOUND]), HumanMessage("So?"), AIMessage([CITING])],
    ],
    ids=["one reply", "paused", "cited later"],
)
def test_a_server_tools_step_stays_or_goes_whole(opening, open_memory, replies, limit, stays):
    server, memory = opening(ClaudeServer(limit=limit)), open_memory(max_tokens=limit, keep_last=9)
    server.chat().invoke(window(memory, ["When?", *replies, "Thanks."]))
    (request,) = server.requests
    assert (SEALED in str(request.body)) == stays
    assert "In May." in request.text
    assert SEALED[200:240] not in request.text
    assert SEALED[-240:-200] not in request.text


@pytest.mark.parametrize("version", [None, "v1"])
@pytest.mark.parametrize(("way_in", "kept"), [(by_middleware, 5), (by_checkpointer, 4)])
def test_a_citation_goes_with_the_search_that_it_cites(opening, open_memory, way_in, kept, version):
    server, memory = opening(ClaudeServer()), open_memory(keep_last=kept)
    found = FOUND | {"content": [PAGE | {"encrypted_content": SEALED[:4_000]}]}
    replies = iter([Say(own=[SEARCH, found]), Say(own=[CITING]), "Leeks. " * 400, "Bye."])
    server.reply = lambda request: next(replies)
    ask = way_in(memory, server.chat(output_version=version))
    for turn in range(4):
        ask(f"Question {turn}?")
    assert server.refused == []
    assert ["cited_text" in str(request.body) for request in server.requests[2:]] == [True, False]
    assert "In May." in server.requests[-1].texts
    assert "cited_text" in str(memory.history("t")[3].content)


def test_usage_that_includes_a_search_does_not_shrink_the_window(opening, open_memory):
    server = opening(ClaudeServer())
    usage = {
        "input_tokens": 9_000,
        "server_tool_use": {"web_search_requests": 1, "web_fetch_requests": 0},
    }
    replies = iter([Say("In May.", usage=usage), "Good."])
    server.reply = lambda request: next(replies)
    ask = by_middleware(open_memory(), server.chat())
    ask(question := "When are leeks sown? " * 220)
    ask("Thanks.")
    assert server.requests[-1].texts[0] == question
