import logging
from itertools import pairwise

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from langmem_rolling import WindowTooSmallError, pin
from tests.support.chats import chat, contents, play
from tests.support.memories import summariser
from tests.support.models import calling, fault_in, text_of, tokens_of


def window(memory, messages, limit=1_000, **options):
    context = memory.prepare(messages, thread_id="t", **options)
    assert fault_in(context.messages) is None
    assert tokens_of(context.messages) <= context.tokens <= limit
    return context.messages


def test_a_compaction_leaves_a_summary_and_the_last_three_messages(open_memory):
    messages = chat(20)
    contexts = play(open_memory(summariser(), recall_tokens=0), messages)
    first = next(at for at, context in enumerate(contexts) if context.summary)
    assert 700 < contexts[first - 1].tokens <= 800
    summary, *rest = contexts[first].messages
    assert summary.type == "system"
    assert f"SUMMARY q0x to a{first - 2}x" in summary.text
    assert rest == messages[2 * first - 2 : 2 * first + 1]


def test_the_summary_can_be_sent_as_a_user_message(open_memory):
    messages = window(open_memory(summary_role="user"), chat(20)[:-1], system="Be kind.")
    assert [message.type for message in messages] == ["system", "human", "human", "ai", "human"]


def test_the_prefix_stays_put_between_compactions(memory):
    memory.add("Mind q40x.", thread_id="old", user_id="ming")
    contexts = play(memory, chat(80), user_id="ming")
    steady = [(a, b) for a, b in pairwise(contexts) if len(a.messages) < len(b.messages)]
    assert len(steady) > 60
    assert any(before.recalled for before, _ in steady)
    for before, after in steady:
        assert after.messages[: len(before.messages) - 1] == before.messages[:-1]


@pytest.mark.parametrize("filler", ["word ", "漢字", '{"a":1}', " "])
def test_a_message_that_is_too_big_keeps_its_head_and_tail_and_a_pointer(memory, filler):
    paste = HumanMessage(f"HEAD{filler * 200_000}TAIL")
    (shown,) = window(memory, [paste])
    assert shown.text.startswith("HEAD") and shown.text.endswith("TAIL")
    assert "the whole is at archive:" in shown.text
    assert tokens_of([shown]) > 700
    assert memory.history("t") == [paste]


def test_a_huge_result_costs_neither_the_summary_nor_the_request(memory):
    step = [calling("read", "c"), ToolMessage("row " * 60_000, tool_call_id="c")]
    messages = window(memory, [*chat(20), HumanMessage("Read the file"), *step])
    assert [message.type for message in messages] == ["human", "human", "ai", "tool"]
    assert "<summary" in messages[0].text
    assert messages[1].text.endswith("Read the file")


def test_huge_arguments_are_cut_in_every_copy(memory):
    arguments = {"path": "a.txt", "text": "line " * 9_000}
    block = {"type": "tool_use", "id": "c", "name": "write", "input": arguments}
    reply = AIMessage([block], tool_calls=[{"id": "c", "name": "write", "args": arguments}])
    shown = window(memory, ["Write it", reply, ToolMessage("Done", tool_call_id="c")])[1]
    assert shown.tool_calls[0]["args"]["path"] == "a.txt"
    assert len(repr(shown)) < 5_000


def test_two_hundred_calls_at_once_fit(memory):
    calls = [{"name": "look", "id": f"c{n}", "args": {"n": n}} for n in range(200)]
    results = [ToolMessage("found " * 100, tool_call_id=call["id"]) for call in calls]
    messages = window(memory, ["Look at all", AIMessage("", tool_calls=calls), *results])
    (reply,) = [message for message in messages if message.type == "ai"]
    kept = len(reply.tool_calls)
    assert kept > 3
    assert f"{200 - kept} more calls" in reply.text


def test_an_image_stays_when_its_text_is_cut_and_goes_when_it_cannot_fit(open_memory):
    image = {"type": "image_url", "image_url": {"url": "https://example.invalid/a.png"}}
    message = HumanMessage([{"type": "text", "text": "word " * 9_000}, image])
    assert image in window(open_memory(max_tokens=4_000), [message], 4_000)[0].content
    assert "[image left out" in window(open_memory(), [message])[0].content


def test_what_cannot_be_cut_is_named_with_its_size_and_nothing_is_lost(memory):
    with pytest.raises(WindowTooSmallError, match=r"system prompt takes 20\d\d.*Raise max_tokens"):
        memory.prepare("Hi", thread_id="t", system="rule" * 2_000)
    assert contents(memory.history("t")) == ["Hi"]


def test_tool_schemas_take_their_room(memory):
    tool = {"name": "f", "description": "word " * 300, "parameters": {"type": "object"}}
    messages = window(memory, ["paste " * 5_000], tools=[tool])
    assert tokens_of(messages, [tool]) <= 1_000


def test_a_broken_history_is_mended_in_the_window_only(memory):
    messages = [
        AIMessage("Welcome"),
        ToolMessage("stray", tool_call_id="nobody"),
        SystemMessage("Now speak French."),
        calling("f", "same"),
        HumanMessage("Never mind"),
        calling("f", "same"),
        ToolMessage("result", tool_call_id="same"),
    ]
    shown = text_of(window(memory, messages))
    assert all(text in shown for text in ("Welcome", "stray", "French", "no result", "result"))
    assert memory.history("t") == messages


def test_thinking_is_kept_only_in_the_running_loop(memory):
    thought = {"type": "thinking", "thinking": "hm", "signature": "s"}
    said = {"type": "text", "text": "Hello"}
    running = AIMessage([thought], tool_calls=[{"name": "f", "id": "c", "args": {}}])
    result = ToolMessage("ok", tool_call_id="c")
    messages = window(memory, ["Hi", AIMessage([thought, said]), "Go", running, result])
    assert (messages[1].content, messages[3].content) == ([said], [thought])


def test_a_pin_keeps_its_whole_step(memory):
    step = [calling("f", "c"), pin(ToolMessage("The code is 4417", tool_call_id="c"))]
    messages = window(memory, ["Fetch it", *step, *chat(30)[:-1]])
    assert messages[2:4] == step


def test_the_oldest_pins_give_way_last_with_a_warning(memory, caplog):
    pins = [pin(HumanMessage(f"rule{n} " + "word " * 100)) for n in range(12)]
    with caplog.at_level(logging.WARNING):
        messages = window(memory, [*pins, *chat(3), "Well?"])
    assert pins[-4:] == [message for message in messages if message in pins][-4:]
    assert pins[0] not in messages
    assert messages[-1].text.endswith("Well?")
    assert "pinned messages don't fit" in caplog.text


def test_keep_last_gives_way_when_it_cannot_fit(open_memory):
    messages = chat(60)[:-1]
    shown = window(open_memory(keep_last=100, recall_tokens=0), messages)
    assert shown[0].type == "system"
    assert shown[-5:] == messages[-5:]


def test_the_limit_is_lowered_to_the_models_own(open_memory):
    model = summariser(profile={"max_input_tokens": 700})
    for wanted in (5_000, "model"):
        assert (
            tokens_of(window(open_memory(model, max_tokens=wanted), ["word " * 9_000], 700)) > 500
        )


def test_a_pin_past_the_limit_does_not_compact_every_turn(open_memory):
    model = summariser()
    memory, messages = open_memory(model), [pin("rule " * 2_000), *chat(21, words=2)[1:]]
    play(memory, messages[:6])
    paid = len(model.calls)
    for stop in range(7, 42, 2):
        window(memory, messages[:stop])
    assert len(model.calls) - paid <= 8


def test_a_long_loop_loses_the_thinking_that_a_summary_now_precedes(memory):
    steps = [
        [calling("f", f"c{n}"), ToolMessage("x " * 150, tool_call_id=f"c{n}")] for n in range(20)
    ]
    for reply, _ in steps:
        reply.content = [{"type": "thinking", "thinking": "hm", "signature": "s"}]
    messages = window(memory, ["Go", *(message for step in steps for message in step)])
    assert (messages[-2].content, messages[-2].tool_calls) == ("", steps[-1][0].tool_calls)
    assert "signature" not in repr(messages)


def test_a_reasoning_item_never_outlives_the_items_that_followed_it(memory):
    arguments = {"text": "line " * 9_000}
    blocks = [
        {"type": "reasoning", "id": "rs_1", "summary": []},
        {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "f", "arguments": "{}"},
    ]
    reply = AIMessage(blocks, tool_calls=[{"id": "c", "name": "f", "args": arguments}])
    assert "rs_1" not in repr(window(memory, ["Go", reply, ToolMessage("ok", tool_call_id="c")]))
