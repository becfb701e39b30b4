"""What was said is read, or else reported. A blank is never counted as a message."""

import pytest

from tests.transfer.samples import as_lines, left_out, read, said, shown, text

SHAREGPT = [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]
GEMINI = [{"role": "user", "parts": [{"text": "Hi"}]}, {"role": "model", "parts": ["Hello"]}]


@pytest.mark.parametrize(
    "data",
    [
        SHAREGPT,
        {"id": "a", "conversations": SHAREGPT},
        [{"id": "a", "conversations": SHAREGPT}],
        as_lines({"conversations": SHAREGPT}, {"messages": []}),
        GEMINI,
        {"contents": GEMINI},
        [{"role": "user", "message": "Hi"}, {"role": "ai", "message": {"content": "Hello"}}],
        [{"role": "user", "content": "", "parts": [text("Hi")]}, GEMINI[1]],
        [GEMINI[0], {"role": "model", "text": "Hmm", "isThought": True}, GEMINI[1]],
    ],
)
def test_text_is_found_wherever_a_known_format_keeps_it(data):
    assert [(m.type, m.content) for m in shown(data)] == [("human", "Hi"), ("ai", "Hello")]


@pytest.mark.parametrize(
    ("data", "kept", "named"),
    [
        ([{"role": "user", "body": "Hi"}], [], "'body'"),
        ([{"role": "user", "content": None, "msg": "Hi"}], [], "'msg'"),
        ([{"role": "user", "name": "Bo", "email": "bo@example.com"}], [], "'email'"),
        ([{"role": "user", "content": [{"type": "hologram", "x": 1}]}], [], "'hologram'"),
        ([{"role": "user", "content": "Hi", "response": "Hello"}], ["Hi"], "'response'"),
        ([{"role": "user", "content": "Hi", "children": GEMINI[1:]}], ["Hi"], "'children'"),
        ([{"conversations": SHAREGPT[:1], "chosen": SHAREGPT[1]}], ["Hi"], "'chosen'"),
        ({"messages": [], "history": GEMINI}, [], "'history'"),
        ({"chat_messages": [], "transcript": GEMINI}, [], "'transcript'"),
        ({"chat_messages": [{"sender": "human", "body": "Hi"}]}, [], "'body'"),
        ({"mapping": {"a": {"message": {"author": "user", "body": "Hi"}}}}, [], "'body'"),
    ],
)
def test_what_only_resembles_a_known_format_is_reported_by_name(data, kept, named):
    parts, skipped = read(data)
    assert said(node.item.message for part in parts for node in part.nodes) == kept
    assert named in skipped[0][1]


@pytest.mark.parametrize("nothing", [" ", None, [], [{}], [{"text": None}], [text("")]])
def test_what_is_left_out_by_design_is_counted(nothing):
    blank = {"role": "model", "parts": nothing}
    chat = {"systemInstruction": {"parts": ["Be brief"]}, "contents": [*GEMINI, blank]}
    assert said(shown(chat)) == ["Hi", "Hello"]
    assert left_out(chat) == {"system prompts": 1, "empty messages": 1}
