from datetime import UTC, datetime

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, messages_to_dict

from tests.transfer.samples import as_lines, read, said, shown, turns

PAIR = [HumanMessage("Hi", id=None), AIMessage("Hello", id=None)]


@pytest.mark.parametrize(
    "data",
    [
        turns("Hi", "Hello"),
        [turns("Hi", "Hello")],
        {"model": "gpt-5-mini", "messages": turns("Hi", "Hello")},
        [{"messages": turns("Hi", "Hello")}],
        as_lines(*turns("Hi", "Hello")),
        [{"Role": " USER ", "Content": "Hi"}, {"role": "Ａｓｓｉｓｔａｎｔ", "content": "Hello"}],
        [{"role": "human", "text": "Hi", "name": float("nan")}, {"role": "AI", "text": "Hello"}],
        messages_to_dict(PAIR),
    ],
)
def test_every_layout_of_a_list_gives_the_same_messages(data):
    assert shown(data) == PAIR


@pytest.mark.parametrize("wrap", [lambda chat: chat, lambda chat: {"messages": chat}])
def test_each_line_can_be_a_conversation(wrap):
    parts, _ = read(as_lines(wrap(turns("a", "b")), wrap(turns("c"))), "chats.jsonl")
    assert [said(node.item.message for node in part.nodes) for part in parts] == [["a", "b"], ["c"]]


def test_the_interleaved_threads_of_a_log_are_told_apart():
    log = [{"role": "user", "content": str(n), "session_id": 7.0 + n % 2} for n in range(4)]
    parts, _ = read(as_lines(*log))
    found = {part.id: said(node.item.message for node in part.nodes) for part in parts}
    assert found == {"7": ["0", "2"], "8": ["1", "3"]}


def test_tool_steps_of_both_of_openais_apis_are_read():
    call = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
    completions = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": 2},
    ]
    responses = [
        {"type": "reasoning", "summary": []},
        {"type": "function_call", "call_id": "c1", **call["function"]},
        {"type": "function_call_output", "call_id": "c1", "output": "2"},
    ]
    expected = [
        AIMessage("", tool_calls=[{"name": "add", "args": {"a": 1}, "id": "c1"}]),
        ToolMessage("2", tool_call_id="c1"),
    ]
    assert shown(completions) == shown(responses) == expected


def test_a_date_holds_until_the_next_one():
    messages = turns("a", "b", "c")
    messages[1]["timestamp"] = "2024-03-05"
    (part,), _ = read({"created_at": "2024-03-04", "messages": messages})
    assert [node.item.created_at for node in part.nodes] == [
        datetime(2024, 3, day, tzinfo=UTC) for day in (4, 5, 5)
    ]


def test_a_repeated_id_loses_no_message():
    messages = shown([message | {"id": 1} for message in turns("a", "b")])
    assert [(message.id, message.content) for message in messages] == [("1", "a"), (None, "b")]


def test_a_bad_message_is_reported_by_its_place():
    bad = {"role": "narrator", "content": "Once"}
    reason = "the role 'narrator' is none of user, assistant, system, developer and tool"
    (part,), skipped = read(as_lines(*turns("a"), bad, *turns("b")))
    assert (len(part.nodes), skipped) == (2, [(2, reason)])
    (part,), skipped = read({"id": 7, "messages": [*turns("a"), bad, *turns("b")]})
    assert (len(part.nodes), skipped) == (2, [(1, f"'7': message 2: {reason}")])


def test_a_refusal_is_what_the_assistant_said():
    refusal = {"role": "assistant", "content": None, "refusal": "I can't help with that."}
    assert said(shown([refusal])) == ["I can't help with that."]
