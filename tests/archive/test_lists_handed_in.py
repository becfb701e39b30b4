import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from langmem_rolling import OwnershipError, pin
from tests.support.chats import chat, contents, play, turn
from tests.support.memories import summariser, summary_calls
from tests.support.models import calling, text_of

HERE = {"thread_id": "t", "user_id": "ming"}
NEXT = HumanMessage("And then?")
with_and_without_ids = pytest.mark.parametrize("ids", [True, False])


def found(memory, query):
    return contents(hit.message for hit in memory.search(query, user_id="ming"))


@with_and_without_ids
def test_only_the_new_messages_are_stored_and_a_retry_stores_nothing(memory, ids):
    messages = chat(4, ids=ids)
    for stop in (1, 1, 3, 3, 8, 8):
        memory.prepare(messages[:stop], **HERE)
        assert memory.history("t") == messages[:stop]


def test_a_thread_resent_with_fresh_ids_is_matched_by_content(memory):
    memory.prepare(chat(3), **HERE)
    fresh = [m.model_copy(update={"id": f"new-{m.id}"}) for m in chat(4)]
    memory.prepare(fresh, **HERE)
    assert memory.history("t") == chat(3) + fresh[6:]


@with_and_without_ids
@pytest.mark.parametrize("kept", [[8, 9], [9], [0, 1, 8, 9], [0, 3, 4, 9], [5, 6, 7, 8, 9]])
def test_a_list_with_its_head_cut_off_or_with_gaps_is_a_continuation(memory, ids, kept):
    messages = chat(5, ids=ids)
    memory.prepare(messages, **HERE)
    memory.prepare([*(messages[at] for at in kept), NEXT], **HERE)
    assert memory.history("t") == [*messages, NEXT]


@with_and_without_ids
def test_a_window_handed_back_is_a_continuation(memory, ids):
    messages = chat(30, ids=ids)
    messages[-2].content += " about q1x"
    messages[-3].content = "long " * 5_000
    window = play(memory, messages, user_id="ming")[-1]
    assert window.summary and window.recalled
    memory.prepare([*window.messages, messages[-1], NEXT], **HERE)
    assert memory.history("t") == [*messages, NEXT]


def test_a_revision_leaves_recall_and_its_summary_is_redone(open_memory):
    model = summariser(lambda prompt: "kiwi" if "kiwi" in text_of(prompt) else "no fruit")
    memory, messages = open_memory(model), chat(30)
    messages[2] = HumanMessage("My password is kiwi", id="u1")
    assert "kiwi" in play(memory, messages, user_id="ming")[-1].summary
    messages[2] = HumanMessage("My password is [hidden]", id="u1")
    context = memory.prepare([*messages, HumanMessage("My password?")], **HERE)
    assert "kiwi" not in text_of(context.messages)
    assert "[hidden]" in context.messages[-1].text
    assert memory.history("t")[:60] == messages
    assert found(memory, "kiwi") == []


@with_and_without_ids
def test_an_edit_sees_nothing_of_the_abandoned_branch_which_can_come_back(open_memory, ids):
    model = summariser()
    memory, messages = open_memory(model), chat(40, ids=ids)
    before = play(memory, messages, user_id="ming")[-1]
    edited = [*messages[:6], HumanMessage("Instead, what of q9x?")]
    context = memory.prepare(edited, **HERE)
    assert context.messages == edited == memory.history("t")
    assert found(memory, "a20x") == []

    paid = len(summary_calls(model))
    assert memory.prepare(messages[:-1], **HERE).summary == before.summary
    assert len(summary_calls(model)) == paid
    assert found(memory, "a20x")[0] == messages[41].content


def test_an_edit_that_keeps_its_id_is_a_branch(memory):
    memory.prepare(chat(3), **HERE)
    edited = [HumanMessage("Another start", id="u0")]
    assert memory.prepare(edited, **HERE).messages == edited
    memory.prepare(chat(3), **HERE)
    assert memory.history("t") == chat(3)


@with_and_without_ids
def test_a_regenerated_reply_replaces_the_old_one(memory, ids):
    messages = chat(3, ids=ids)
    memory.prepare(messages, **HERE)
    assert memory.prepare(messages[:-1], **HERE).messages == messages[:-1]
    memory.add(AIMessage("A better answer"), **HERE)
    assert memory.history("t") == [*messages[:-1], AIMessage("A better answer")]


def test_a_list_that_shares_nothing_is_a_continuation_and_people_say_yes_twice(memory):
    for _ in range(3):
        context = memory.prepare("yes", **HERE)
        memory.add(AIMessage("ok"), **HERE)
    assert contents(context.messages) == ["yes", "ok", "yes", "ok", "yes"]


def test_a_thread_of_identical_turns_grows_by_each_one(memory):
    messages = [HumanMessage("yes"), AIMessage("ok")] * 30
    play(memory, messages)
    assert memory.history("t") == messages[:-1]


def test_a_message_put_in_midway_is_kept_once(memory):
    asked = [HumanMessage("Go", id="1"), calling("f", "c").model_copy(update={"id": "2"})]
    rest = turn(1)
    memory.prepare([*asked, *rest], **HERE)
    patched = [*asked, ToolMessage("Cancelled", tool_call_id="c", id="3"), *rest]
    for _ in range(2):
        memory.prepare(patched, **HERE)
        assert memory.history("t") == patched


def test_a_system_prompt_that_changes_each_turn_makes_no_branch(open_memory):
    model = summariser()
    memory, messages = open_memory(model), chat(30, ids=False)
    for at in range(1, 60, 2):
        prompt = [SystemMessage("Be kind."), SystemMessage(f"It is minute {at}.")]
        context = memory.prepare([*prompt, *messages[:at]], **HERE)
        assert context.messages[:2] == prompt
    assert memory.history("t") == [*prompt, *messages[:-1]]
    assert text_of(call[-1] for call in summary_calls(model)).count("question q0x") == 1
    assert memory.prepare(thread_id="t").messages[:2] == prompt


def test_a_message_can_be_pinned_after_it_was_archived(memory):
    messages = chat(30)
    memory.prepare(messages[:4], **HERE)
    messages[2] = pin(messages[2])
    assert messages[2] in play(memory, messages)[-1].messages


def test_add_stores_a_known_id_once_and_ids_belong_to_their_thread(memory):
    memory.add([*turn(0), *turn(0)], **HERE)
    memory.add(chat(2), **HERE)
    memory.add(turn(0), thread_id="other", user_id="ming")
    assert memory.history("t") == chat(2)
    assert memory.history("other") == turn(0)


def test_a_thread_has_one_owner(memory):
    memory.add("I keep bees", thread_id="t")
    memory.add("I keep goats", thread_id="stranger's")
    assert memory.prepare("What do I keep?", thread_id="new").recalled == []
    assert found(memory, "bees") == []
    memory.add("Hello", **HERE)
    assert found(memory, "bees")[0] == "I keep bees"
    with pytest.raises(OwnershipError, match="thread_id of its own"):
        memory.prepare("Hi", thread_id="t", user_id="eve")
    memory.add("Bye", thread_id="t")
    assert contents(memory.history("t")) == ["I keep bees", "Hello", "Bye"]


def test_a_greeting_sent_before_each_request_abandons_nothing(memory):
    hello = AIMessage("Hi! How can I help?")
    for n in range(3):
        memory.prepare([hello, turn(n)[0]], **HERE)
        memory.add(turn(n)[1], **HERE)
    assert memory.history("t") == [hello, *chat(3)]


def test_an_exchange_that_recurs_and_a_stock_reply_are_new(memory):
    said = []
    for question, answer in [("status?", "Good."), ("and?", "Noted."), ("so?", "Noted.")] * 2:
        said += [question, answer]
        memory.prepare([HumanMessage(question), AIMessage(answer)], **HERE)
    assert contents(memory.history("t")) == said


def test_add_pins_a_message_that_it_knows(memory):
    memory.add(chat(30), **HERE)
    memory.add(pin(turn(1)[0]), **HERE)
    assert pin(turn(1)[0]) in memory.prepare(thread_id="t").messages
