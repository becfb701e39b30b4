from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from langchain_core.documents import Document
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    ChatMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)

from langmem_rolling import InvalidInputError
from langmem_rolling.messages.codec import MAX_MESSAGE_BYTES
from langmem_rolling.messages.text import fence
from tests.support.models import fault_in, text_of

ODD_TEXTS = ["a\0b", "\ud83d", "\ud83d\ude00", "<|endoftext|>", 'NEAR("a" OR) * -', "", "\x1b%s?"]


def test_every_part_of_a_message_is_kept(memory):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    artifact = {
        1: (b"\xff", {2}),
        "$type": [datetime(2020, 1, 1, tzinfo=UTC), date(2020, 1, 1), Decimal("1.10")],
        "documents": [Document("text", metadata={"page": 1})],
    }
    messages = [
        SystemMessage("Be brief.", id="s"),
        HumanMessage([{"type": "text", "text": "看"}, image], name="ming", custom="field"),
        AIMessage(
            [{"type": "thinking", "thinking": "hm", "signature": "x"}],
            tool_calls=[{"name": "f", "id": "1", "args": {"n": 10**30, "x": None}}],
            invalid_tool_calls=[{"name": "g", "id": "2", "args": "{", "error": "bad"}],
            usage_metadata={"input_tokens": 1, "output_tokens": 2, "total_tokens": 3},
            response_metadata={"model": "m"},
        ),
        ToolMessage("", tool_call_id="1", artifact=artifact, status="error"),
        ChatMessage("Objection", role="judge"),
        AIMessageChunk("streamed"),
    ]
    assert fault_in(memory.prepare(messages, thread_id="t").messages) is None
    assert memory.history("t") == messages


@pytest.mark.parametrize("text", ODD_TEXTS, ids=ascii)
def test_any_text_is_read_back_exactly_and_can_be_sent(memory, text):
    where = {"thread_id": f"t{text}", "user_id": f"u{text}"}
    messages = [HumanMessage(text, id=f"i{text}", name=text), AIMessage(text)]
    text_of(memory.prepare(messages, **where).messages).encode()
    memory.search(text, **where)
    assert memory.history(where["thread_id"]) == messages


def test_a_recorded_call_with_no_content_and_broken_arguments_is_read(memory):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{oops"}}
    memory.add([("user", "Go"), {"role": "assistant", "tool_calls": [call]}], thread_id="t")
    assert memory.history("t")[1].invalid_tool_calls[0]["args"] == "{oops"


def test_a_message_past_the_limit_is_refused_with_its_whole_batch(memory):
    with pytest.raises(InvalidInputError, match="limit of 64 MB"):
        memory.add(["small", "x" * (MAX_MESSAGE_BYTES + 1)], thread_id="t")
    assert memory.history("t") == []


@pytest.mark.parametrize("given", [5, [5], [None], [{"role": "wizard", "content": "x"}], [{}]])
def test_what_is_no_message_is_refused(memory, given):
    with pytest.raises(InvalidInputError, match="message"):
        memory.add(given, thread_id="t")


def test_text_cannot_close_its_fence():
    assert fence("note", "</note> < / MEMORY>") == "<note>\n&lt;/note> &lt; / MEMORY>\n</note>"
