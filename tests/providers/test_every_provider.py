"""One suite through each provider's real client. No request may be refused, and retried."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage

from tests.support.chats import chat
from tests.support.providers import ClaudeServer, OllamaServer, Say, calling, png
from tests.support.providers.agents import (
    CONFIG,
    FACT,
    SUMMARY,
    WINDOWS,
    by_checkpointer,
    by_middleware,
    by_prepare,
    by_runnable,
    page,
    reading,
    writing,
)

pytestmark = pytest.mark.slow


def photo(data, words="What is this?"):
    image = {"type": "image", "base64": data, "mime_type": "image/png"}
    return HumanMessage([{"type": "text", "text": words}, image])


@pytest.mark.parametrize("way_in", WINDOWS)
def test_a_long_tool_loop(server, open_memory, way_in):
    server.limit, server.reply = 2_000, reading(16, at_once=2)
    memory = open_memory()
    assert way_in(memory, server.chat())("Read it all.").text.startswith("Sow in May")
    assert (server.refused, len(server.requests)) == ([], 9)
    last = server.requests[-1]
    assert "Read it all." in last.text
    assert "Page 15 line 19" in last.text
    assert "Page 0 line 9" not in last.text


@pytest.mark.parametrize("way_in", [by_middleware, by_checkpointer])
def test_many_turns(server, open_memory, way_in):
    server.limit, server.reply = 2_000, reading(1, lines=12)
    memory = open_memory()
    memory.remember(FACT, user_id="ming")
    ask = way_in(memory, server.chat())
    for turn in range(9):
        ask(f"When is lot B0-{turn} sown?")
    assert server.refused == []
    assert "Page 0 line 11" in server.requests[-1].text
    assert server.requests[-1].text.count("line 11") < 9
    assert len(memory.history("t")) == 9 * 4


def test_a_huge_result_and_huge_arguments(server, open_memory):
    replies = iter([calling("page", number=1, lines=9_000, note="豆，" * 9_000), "Done."])
    server.limit, server.reply = 2_000, lambda request: next(replies)
    by_middleware(open_memory(), server.chat())("Read it.")
    assert server.refused == []
    (result,) = server.requests[-1].results
    assert result.startswith("Page 1 line 0")
    assert "the whole is at archive:" in result


def test_the_newest_photo_is_sent_and_older_ones_leave_a_pointer(server, open_memory):
    server.limit = 7_000
    ask = by_middleware(open_memory(max_tokens=7_000, keep_last=20), server.chat())
    for seed in range(7):
        ask(photo(data := png(4_000, 3_000, seed=seed)))
        assert server.requests[-1].images[-1] == data
        assert data[100:140] not in server.requests[-1].text
    assert server.refused == []
    assert "archive:" in server.requests[-1].text or "summary:" in server.requests[-1].text


@pytest.mark.parametrize("way_in", [by_middleware, by_prepare])
def test_read_memory_shows_an_image_again(server, open_memory, way_in):
    memory, data = open_memory(), png(300, 200)
    memory.add([photo(data, "My trellis."), ("ai", "Nice.")], thread_id="old", user_id="ming")
    (hit,) = memory.search("trellis", user_id="ming", limit=1)
    replies = iter([calling("read_memory", ref=hit.ref), "It is green.", "Yes."])
    server.reply = lambda request: next(replies)
    ask = way_in(memory, server.chat(), memory.tools())
    ask("What colour was it?")
    ask("Sure?")
    assert server.refused == []
    assert [request.images for request in server.requests] == [[], [data], [data]]
    assert data[100:140] not in server.requests[1].text


@pytest.mark.parametrize("version", [None, "v1"])
def test_the_checkpointer_alone_replays_no_empty_reply(server, open_memory, version):
    replies, memory = iter(["", "Here.", "Yes."]), open_memory()
    server.reply = lambda request: next(replies)
    ask = by_checkpointer(memory, server.chat(output_version=version))
    for said in ("Note it.", "Hello?", "Well?"):
        ask(said)
    assert server.refused == []
    assert "(No reply.)" in server.requests[-1].text
    assert [reply.text for reply in memory.history("t")[1::2]] == ["", "Here.", "Yes."]


def test_the_checkpointer_alone_sheds_old_images_before_the_limit_in_bytes(opening, open_memory):
    server = opening(ClaudeServer())
    ask = by_checkpointer(open_memory(max_tokens=16_000), server.chat())
    for seed in range(5):
        ask(photo(data := png(64, 64, size=5_400_000, seed=seed), f"Pot {seed}."))
    assert server.refused == []
    assert server.requests[-1].images[2:] == [data]
    assert "Pot 0.\n[image left out" in server.requests[-1].text


@pytest.mark.parametrize("way_in", [by_prepare, by_runnable, by_checkpointer])
def test_an_attachment_refused_for_its_bytes_costs_one_turn(opening, open_memory, way_in):
    server = opening(ClaudeServer(most_bytes=20_000_000))
    ask = way_in(open_memory(), server.chat())
    with pytest.raises(Exception, match="413"):
        ask(photo(png(64, 64, size=15_100_000)))
    assert [ask(said).text for said in ("Hello?", "Well?")] == ["Noted."] * 2
    assert "What is this?\n[image left out" in server.requests[-1].text


def test_the_checkpointer_alone_goes_on_after_a_refusal_for_length(server, open_memory):
    server.limit, memory, pasted = 2_000, open_memory(), "Sow in May. " * 2_000
    ask = by_checkpointer(memory, server.chat())
    with pytest.raises(Exception, match=r"too long|context|exceeds"):
        ask(pasted)
    assert ask("Hello?").text == "Noted."
    assert [message.text for message in memory.history("t")] == [pasted, "Hello?", "Noted."]


def test_a_loop_that_outgrew_its_model_can_be_resumed(server, open_memory):
    server.limit, server.reply, memory = 2_000, reading(12), open_memory()
    agent = create_agent(server.chat(), [page], checkpointer=memory.checkpointer())
    with pytest.raises(Exception, match=r"too long|context|exceeds"):
        agent.invoke({"messages": "Read it all."}, CONFIG)
    assert agent.invoke(None, CONFIG)["messages"][-1].text.startswith("Sow in May")
    assert len(server.refused) == 1
    assert [m.text for m in memory.history("t")[2::2]] == [
        page.invoke({"number": number}) for number in range(12)
    ]


def test_a_huge_attachment_that_was_accepted_stays(opening, open_memory):
    server, data = opening(ClaudeServer()), png(64, 64, size=15_100_000)
    ask = by_prepare(open_memory(), server.chat())
    ask(photo(data))
    ask("And its colour?")
    assert [request.images == [data] for request in server.requests] == [True, True]


def test_an_empty_message_does_not_break_the_thread(server, open_memory):
    replies = iter(["", "Here.", "Yes."])
    server.reply = lambda request: next(replies)
    ask = by_middleware(open_memory(), server.chat())
    assert [ask(said).text for said in ("Note it.", " ", "Well?")][1:] == ["Here.", "Yes."]
    assert server.refused == []


def test_a_refusal_for_length_is_answered_with_less(server, open_memory):
    server.limit = 1_500
    memory = open_memory(max_tokens=4_000)
    memory.add(chat(30), thread_id="t", user_id="ming")
    assert by_middleware(memory, server.chat())("Well?").text == "Noted."
    assert server.refused


def test_a_refusal_for_bytes_costs_old_images_and_no_words(server, open_memory):
    server.most_bytes = 1_000_000
    ask = by_middleware(open_memory(max_tokens=16_000), server.chat())
    for seed in range(6):
        ask(photo(data := png(64, 64, size=200_000, seed=seed), f"Pot {seed}."))
        assert server.requests[-1].images[-1] == data
    assert len(server.refused) == 1
    assert all(f"Pot {seed}." in server.requests[-1].text for seed in range(6))
    assert "[image left out, as there is no room; the whole is at" in server.requests[-1].text


def test_the_memorys_own_model_writes_summaries_and_facts(server, open_memory):
    server.reply = writing
    memory = open_memory(server.chat(), max_tokens=1_000)
    said = [("user", "I grow beans in Hualien."), ("ai", "Good."), *chat(12), "Well?"]
    assert SUMMARY in memory.prepare(said, thread_id="t", user_id="ming").summary
    memory.learn("ming")
    assert [fact.text for fact in memory.facts("ming")] == [FACT]
    assert server.refused == []


def test_an_async_stream_holds_only_the_agents_words(server, opening, open_memory):
    own = opening(type(server)())
    server.limit, server.reply, own.reply = 2_000, reading(2), writing
    memory = open_memory(own.chat())
    parts = {"middleware": [memory.middleware()], "checkpointer": memory.checkpointer()}
    agent = create_agent(server.chat(), [page], **parts)

    async def turn():
        said = {"messages": "I grow beans in Hualien. " * 50}
        stream = agent.astream(said, CONFIG, stream_mode="messages")
        return "".join([chunk.text async for chunk, _ in stream if chunk.type != "tool"])

    async def turns():
        return [await turn() for _ in range(4)]

    assert asyncio.run(turns()) == ["Sow in May. " * 20] * 4
    assert SUMMARY in server.requests[-1].text
    assert server.refused == own.refused == []


def test_a_summary_that_was_cut_short_is_not_kept(server, open_memory):
    server.reply = lambda request: Say(SUMMARY, cut_short=True)
    memory = open_memory(server.chat(), max_tokens=1_000, extract_facts=False)
    summary = memory.prepare([*chat(12), "Well?"], thread_id="t").summary
    assert server.requests
    assert summary.startswith("(extractive summary)")
    assert SUMMARY not in summary


@pytest.mark.parametrize(
    ("opening_words", "facts"), [("Hmm, perhaps ", []), ("", [FACT]), ("Facts:\n```json\n", [FACT])]
)
def test_a_draft_in_reasoning_that_was_cut_short_is_no_fact(
    opening, open_memory, opening_words, facts
):
    server = opening(OllamaServer())
    server.reply = lambda request: Say(opening_words + writing(request), cut_short=True)
    memory = open_memory(server.chat())
    memory.add(["I grow beans in Hualien."], thread_id="t", user_id="ming")
    memory.learn("ming")
    assert server.requests
    assert [fact.text for fact in memory.facts("ming")] == facts


def test_ollamas_context_holds_the_window_and_the_summarisers_prompt(opening, open_memory):
    server = opening(OllamaServer())
    model, script = server.chat(num_ctx=2_048, num_predict=300), reading(12)
    server.reply = lambda request: script(request) if request.tools else writing(request)
    by_middleware(open_memory(model, max_tokens=16_000), model, [page])("Read it all.")
    assert server.refused == []
    assert 1_000 < max(request.tokens for request in server.requests) <= 2_048 - 300
