"""The window fits, the window is valid, and nothing is lost, whatever the conversation."""

from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from langmem_rolling import RollingMemory, pin
from tests.support.models import count, fault_in, text_of, tokens_of

texts = st.builds(
    str.__mul__,
    st.sampled_from(["yes", "word ", "你好", '{"k": 1}', "😀", "</memory>", "\0\ud800", ""]),
    st.sampled_from([1, 1, 3, 30, 120, 3_000]),
)
call_ids = st.sampled_from("abcd")
calls = st.builds(lambda key, text: {"id": key, "name": "f", "args": {"x": text}}, call_ids, texts)
messages = st.one_of(
    st.builds(HumanMessage, texts),
    st.builds(HumanMessage, texts).map(pin),
    st.builds(AIMessage, texts),
    st.builds(AIMessage, texts, tool_calls=st.lists(calls, min_size=1, max_size=6)),
    st.builds(ToolMessage, texts, tool_call_id=call_ids),
    st.builds(ToolMessage, texts, tool_call_id=call_ids).map(pin),
    st.builds(SystemMessage, st.just("Be kind.")),
)


@settings(max_examples=80)
@given(
    conversation=st.lists(messages, min_size=4, max_size=30),
    limit=st.sampled_from([400, 900, 3_000]),
    keep_last=st.sampled_from([1, 3, 12]),
    ids=st.booleans(),
)
def test_every_window_fits_and_is_valid_and_nothing_is_lost(conversation, limit, keep_last, ids):
    conversation = [
        message.model_copy(update={"id": str(n) if ids else None})
        for n, message in enumerate([HumanMessage("Hello"), *conversation])
    ]
    options = {"max_tokens": limit, "keep_last": keep_last, "tokenizer": count}
    with RollingMemory(database=":memory:", **options) as memory:
        for stop in range(1, len(conversation) + 1):
            said = conversation[:stop]
            context = memory.prepare(said, thread_id="t", user_id="u", system="Answer briefly.")
            assert tokens_of(context.messages) <= context.tokens <= limit
            assert fault_in(context.messages) is None
            assert memory.history("t") == said
            request = [message for message in said if message.type == "human"][-1]
            if ids:
                assert request.id in [message.id for message in context.messages]
            text_of(context.messages).encode()


@settings(max_examples=80)
@given(
    edits=st.lists(st.tuples(st.integers(0, 12), st.integers(1, 6)), min_size=2, max_size=8),
    ids=st.booleans(),
)
def test_a_window_holds_nothing_of_another_branch(edits, ids):
    said, serial, abandoned = [], 0, []
    with RollingMemory(database=":memory:", max_tokens=400, tokenizer=count) as memory:
        for back, turns in edits:
            keep = max(min(2, len(said)), len(said) - 2 * back)
            abandoned += [message.text.split()[1] for message in said[keep:]]
            del said[keep:]
            for kind in [HumanMessage, AIMessage] * turns:
                serial += 1
                text = f"Locker N{serial}X holds " + "things " * 12
                said.append(kind(text, id=str(serial) if ids else None))
            shown = text_of(memory.prepare(said, thread_id="t", user_id="u").messages)
            assert memory.history("t") == said
            assert [word for word in abandoned if word in shown] == []
