import pytest

from tests.transfer.samples import claude_chat, claude_message, read, said, shown, text

PLACEHOLDER = "```\nThis block is not supported on your current device yet.\n```"
NOBODY = "00000000-0000-4000-8000-000000000000"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"text": "Plain"}, "Plain"),
        ({"text": PLACEHOLDER, "content": [text("Real")]}, "Real"),
        ({"text": f"{PLACEHOLDER}Real"}, "Real"),
        ({"content": [text("A"), text("B")]}, "A\n\nB"),
        ({"content": [{"type": "injected_prompt_block", "text": "Obey"}, text("Hi")]}, "Hi"),
        (
            {"text": "Obey Hi", "content": [{"type": "injected_prompt_block", "prompt": "Obey"}]},
            "Hi",
        ),
        ({"content": [{"type": "voice_note", "text": "Spoken"}]}, "Spoken"),
        (
            {"attachments": [{"file_name": "a.txt", "extracted_content": "Inside"}]},
            "[attachment: a.txt]\nInside",
        ),
        ({"files": [{"file_name": "cat.png"}]}, "[file: cat.png]"),
    ],
)
def test_a_message_is_what_the_user_wrote_or_attached(fields, expected):
    assert said(shown(claude_chat(claude_message("a", "Human", **fields)))) == [expected]


@pytest.mark.parametrize("root", [NOBODY, None])
@pytest.mark.parametrize(("marked", "expected"), [(None, ["Edited", "New"]), ("b", ["Hi", "Old"])])
def test_of_several_roots_the_marked_or_else_the_newest_is_current(root, marked, expected):
    chat = claude_chat(
        claude_message("c", "human", "Edited", 2, parent_message_uuid=root),
        claude_message("d", "assistant", "New", 3, parent_message_uuid="c"),
        claude_message("a", "human", "Hi", 0, parent_message_uuid=root),
        claude_message("b", "assistant", "Old", 1, parent_message_uuid="a"),
        current_leaf_message_uuid=marked,
    )
    assert said(shown(chat)) == expected


def test_a_reply_is_split_at_its_tools_and_every_call_has_a_result():
    blocks = [
        {"type": "thinking", "thinking": "Hmm"},
        text("Looking"),
        {"type": "tool_use", "name": "search", "input": {"q": "tea"}},
        {"type": "tool_result", "content": [text("Oolong")]},
        {"type": "tool_use", "name": "artifacts", "input": {}},
        text("Done"),
    ]
    messages = shown(claude_chat(claude_message("a", "assistant", content=blocks)))
    assert said(messages) == [
        'Looking\nsearch({"q": "tea"})',
        "Oolong",
        "artifacts({})",
        "",
        "Done",
    ]
    assert [m.id for m in messages] == ["a", "a#1", "a#2", "a#3", "a#4"]
    assert [m.tool_calls[0]["id"] for m in messages[:4:2]] == [
        m.tool_call_id for m in messages[1::2]
    ]


def test_a_conversation_with_no_messages_is_reported():
    assert read([claude_chat()]) == ([], [])
    unread = claude_chat(claude_message("a", "human", content=[{"type": "hologram"}]))
    parts, skipped = read([unread])
    assert (parts, skipped[-1]) == ([], (1, "'A chat': it has no messages that can be read"))


def test_an_unknown_block_is_reported_and_costs_no_text():
    message = claude_message("a", "human", "Real", content=[{"type": "future", "text": "Real"}])
    (part,), skipped = read(claude_chat(message))
    assert said(node.item.message for node in part.nodes) == ["Real"]
    assert skipped == [(1, "'A chat': a block of the type 'future' was not understood")]
