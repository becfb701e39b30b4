import json

import pytest

from tests.transfer.samples import NOON, gpt_chat, gpt_node, gpt_nodes, gpt_tree, read, said, shown


@pytest.mark.parametrize("wrap", [lambda c: c, lambda c: [c], lambda c: {"conversations": [c]}])
def test_a_conversation_keeps_its_roles_ids_dates_and_title(wrap):
    (part,), _ = read(wrap(gpt_chat("Hi", "Hello", title="Greeting")))
    assert part.id == "chat"
    assert [
        (n.item.message.type, n.item.message.id, n.item.created_at.timestamp()) for n in part.nodes
    ] == [
        ("human", "m0", NOON),
        ("ai", "m1", NOON + 60),
    ]
    assert part.nodes[0].item.message.response_metadata == {"conversation_title": "Greeting"}


@pytest.mark.parametrize(("marked", "answer"), [("m1", "Old"), (None, "New"), ("gone", "New")])
def test_the_marked_branch_is_current_or_else_the_newest(marked, answer):
    retry = gpt_node("retry", "m0", "assistant", "New", NOON + 500)
    assert said(shown(gpt_tree(retry, *gpt_nodes("Hi", "Old"), current_node=marked))) == [
        "Hi",
        answer,
    ]


def test_a_missing_date_is_that_of_the_message_before():
    root = {"id": "root", "message": None, "children": ["q"]}
    question, answer = (
        gpt_node("q", None, "user", "Hi", None),
        gpt_node("a", "q", "assistant", "Yo", None),
    )
    (part,), _ = read(gpt_tree(root, question, answer, create_time=NOON, title=None))
    assert [node.item.created_at.timestamp() for node in part.nodes] == [NOON, NOON]


def test_a_very_deep_tree_is_read():
    texts = [str(number) for number in range(2_500)]
    assert said(shown(gpt_chat(*texts))) == texts


def test_parents_in_a_loop_are_reported():
    loop = gpt_tree(gpt_node("a", "b", "user", "Hi"), gpt_node("b", "a", "assistant", "Yo"))
    assert read([loop]) == ([], [(1, "'chat': its messages' parents form a loop")])


def test_what_nobody_saw_is_left_out():
    hidden = {"is_visually_hidden_from_conversation": True}
    chat = gpt_tree(
        gpt_node("a", None, "system", "You are ChatGPT"),
        gpt_node("b", "a", "user", {"content_type": "user_editable_context", "text": "Be brief"}),
        gpt_node("c", "b", "user", "Injected", metadata=hidden),
        gpt_node("d", "c", "user", "Hi"),
        gpt_node("e", "d", "assistant", {"content_type": "reasoning_recap", "content": "Thought"}),
        gpt_node("f", "e", "assistant", ""),
        gpt_node("g", "f", "assistant", "Hello"),
    )
    assert said(shown(chat)) == ["Hi", "Hello"]


def test_voice_turns_images_and_attachments_are_kept():
    recording = {"content_type": "real_time_user_audio_video_asset_pointer"}
    voice = [{"content_type": "audio_transcription", "text": "你好"}, recording]
    picture = [{"content_type": "image_asset_pointer"}, "Look"]
    chat = gpt_tree(
        gpt_node("a", None, "user", {"content_type": "multimodal_text", "parts": voice}),
        gpt_node("b", "a", "user", {"content_type": "multimodal_text", "parts": picture}),
        gpt_node("c", "b", "user", "", metadata={"attachments": [{"name": "plan.pdf"}]}),
    )
    assert said(shown(chat)) == ["你好", "[image]\nLook", "[attachment: plan.pdf]"]


def test_citation_marks_go_but_the_names_in_them_stay():
    text = (
        '\ue203Visit \ue200entity\ue202["city","Tainan",0]\ue201.\ue204 '
        "\ue200cite\ue202turn0search3\ue201 It is old【4†source】. 【重要】"
    )
    assert said(shown(gpt_chat("Where?", text)))[1] == "Visit Tainan. It is old. 【重要】"


def test_every_tool_result_follows_a_call_of_its_own():
    chat = gpt_tree(
        gpt_node("a", None, "user", "Draw"),
        gpt_node("b", "a", "assistant", "a cat", recipient="dalle.text2im"),
        gpt_node("c", "b", "tool", "Drawn"),
        gpt_node("d", "c", "tool", "Shown", author={"role": "tool", "name": "dalle.text2im"}),
    )
    _, first_call, first, second_call, second = messages = shown(chat)
    assert said(messages[1:]) == [
        'dalle_text2im({"input": "a cat"})',
        "Drawn",
        "dalle_text2im({})",
        "Shown",
    ]
    assert first_call.tool_calls[0]["id"] == first.tool_call_id != second.tool_call_id
    assert second_call.tool_calls[0]["id"] == second.tool_call_id


def test_a_reply_that_was_stopped_within_a_citation_keeps_none_of_it():
    chat = gpt_chat("Why?", "Tides. \ue200cite\ue202turn0sea")
    assert said(shown(chat)) == ["Why?", "Tides."]


def test_a_research_report_is_taken_from_its_widget():
    def chat(state):
        widget = {"chatgpt_sdk": {"widget_state": state}}
        return gpt_tree(*gpt_nodes("Research"), gpt_node("w", "m0", "tool", "", metadata=widget))

    report = {"report_message": {"content": {"content_type": "text", "parts": ["Findings"]}}}
    assert said(shown(chat(json.dumps(report)))) == ["Research", "Findings"]
    ((_, reason),) = read(chat("{"))[1]
    assert reason.startswith("'chat': in the state of a widget, a field has the wrong")
