"""What happens when a file meets an archive that holds some of it, or something like it."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from langmem_rolling import RollingMemory
from langmem_rolling.transfer import importing
from langmem_rolling.transfer.readers import conversation
from langmem_rolling.types import Imported
from tests.transfer.samples import (
    NOON,
    as_lines,
    bring,
    claude_chat,
    claude_message,
    exported,
    gpt_chat,
    gpt_node,
    gpt_nodes,
    gpt_tree,
    histories,
    said,
    turns,
)


def claude(*texts):
    senders = ("human", "assistant")
    return claude_chat(
        *(claude_message(f"m{n}", senders[n % 2], t, n) for n, t in enumerate(texts))
    )


def named(*texts):
    return {"id": "chat", "messages": turns(*texts)}


def nameless(*texts):
    return {"messages": turns(*texts)}


def claude_without_ids(*texts):
    return claude_chat(*(message | {"uuid": None} for message in claude(*texts)["chat_messages"]))


FORMATS = [gpt_chat, claude, claude_without_ids, named, nameless, turns]


@pytest.fixture
def memory(database):
    with RollingMemory(database=database) as memory:
        yield memory


def found(memory, query, user_id="ming"):
    return [
        hit.message.content
        for hit in memory.search(query, user_id=user_id)
        if query in hit.message.content
    ]


@pytest.mark.parametrize("chat", FORMATS)
def test_each_export_adds_only_what_is_new_for_each_of_two_users(memory, tmp_path, chat):
    old, new = chat("yes", "Sure?", "yes"), chat("yes", "Sure?", "yes", "Sure?", "yes")
    for user in ("ming", "ana"):
        added = [bring(memory, tmp_path, data, user).messages for data in (old, old, new, old, new)]
        assert added == [3, 0, 2, 0, 0]
    mings, anas = (histories(memory, tmp_path, user) for user in ("ming", "ana"))
    assert list(mings.values()) == list(anas.values()) == [["yes", "Sure?", "yes", "Sure?", "yes"]]
    assert mings.keys() != anas.keys()
    assert bring(memory, tmp_path, new, "ana").thread_ids == tuple(anas)


@pytest.mark.parametrize("chat", [gpt_chat, claude, named, nameless])
def test_other_conversations_under_the_same_ids_do_not_mix(memory, tmp_path, chat):
    chats = [[f"Question {n}", f"Answer {n}"] for n in range(5)]
    bring(memory, tmp_path, [chat(*texts) for texts in chats[:3]])
    bring(memory, tmp_path, [chat(*texts) for texts in chats[3:]])
    assert bring(memory, tmp_path, [chat(*texts) for texts in chats[::-1]]) == Imported()
    assert list(histories(memory, tmp_path, "ming").values()) == chats


def test_a_shared_greeting_does_not_join_two_conversations(memory, tmp_path):
    later = gpt_tree(
        gpt_node("m0", None, "user", "Hi", NOON + 9_000), gpt_node("m1", "m0", "assistant", "Yo")
    )
    bring(memory, tmp_path, [gpt_chat("Hi", "Hello"), later, named("Hi", "Hey"), named("Hi", "Ho")])
    assert [texts[1] for texts in histories(memory, tmp_path, "ming").values()] == [
        "Hello",
        "Yo",
        "Hey",
        "Ho",
    ]


def test_conversations_that_share_an_id_and_most_messages_stay_apart(memory, tmp_path):
    chats = [["Hi", "Hello", f"Question {n}"] for n in range(4)]
    bring(memory, tmp_path, [named(*texts) for texts in chats])
    assert bring(memory, tmp_path, [named(*texts) for texts in chats[::-1]]) == Imported()
    assert list(histories(memory, tmp_path, "ming").values()) == chats


def test_changed_content_with_no_message_id_makes_a_branch(memory, tmp_path):
    bring(memory, tmp_path, named("Hi", "Hello", "walrus", "Noted"))
    for texts in (("Hi", "Hello", "hidden", "Noted"), ("Hi", "Hello", "walrus", "Noted")):
        bring(memory, tmp_path, named(*texts))
        assert histories(memory, tmp_path, "ming") == {"chat": ["Hi", "Hello", "hidden", "Noted"]}


@given(st.lists(st.lists(st.sampled_from("ab"), min_size=1, max_size=5), min_size=1, max_size=6))
def test_every_nameless_conversation_begins_a_thread_that_holds_nothing_foreign(tmp_path, chats):
    with RollingMemory(database=":memory:") as memory:
        data = [nameless(*texts) for texts in chats]
        bring(memory, tmp_path, data)
        assert bring(memory, tmp_path, data) == Imported()
        threads = list(histories(memory, tmp_path, "ming").values())
    assert all(thread in chats for thread in threads)
    assert all(any(thread[: len(chat)] == chat for thread in threads) for chat in chats)


@pytest.mark.parametrize("owner", ["ming", "ana", None])
def test_a_live_thread_of_the_same_id_is_left_alone(memory, tmp_path, owner):
    memory.add(turns("Live", "Indeed"), thread_id="chat", user_id=owner)
    assert bring(memory, tmp_path, gpt_chat("Old", "Yes")) == Imported(threads=1, messages=2)
    assert said(memory.history("chat")) == ["Live", "Indeed"]


def test_imports_at_the_same_moment_neither_mix_nor_double(memory, tmp_path, monkeypatch):
    monkeypatch.setattr(importing, "_MESSAGES_AT_ONCE", 5)
    path = tmp_path / "chats.json"
    path.write_text(json.dumps([gpt_chat(f"q{n}", f"a{n}", id=f"chat {n}") for n in range(12)]))
    with ThreadPoolExecutor(4) as pool:
        reports = pool.map(lambda user: memory.import_file(path, user_id=user), ["ming", "ana"] * 2)
        assert sum(report.messages for report in reports) == 48
    for user in ("ming", "ana"):
        assert sorted(histories(memory, tmp_path, user).values()) == sorted(
            [f"q{n}", f"a{n}"] for n in range(12)
        )


@pytest.mark.parametrize("chat", [gpt_chat, claude])
@pytest.mark.parametrize("rest", [(), ("Noted",), ("Noted", "Thanks")])
def test_changed_content_is_a_revision_that_an_older_export_cannot_undo(
    memory, tmp_path, chat, rest
):
    old, new = chat("My code is walrus", *rest), chat("My code is hidden", *rest)
    bring(memory, tmp_path, old)
    assert bring(memory, tmp_path, new) == Imported(threads=1, revised=1)
    assert bring(memory, tmp_path, old) == Imported()
    assert said(memory.history("chat")) == ["My code is hidden", *rest]
    assert (found(memory, "walrus"), found(memory, "hidden")) == ([], ["My code is hidden"])


@pytest.mark.parametrize("keeps_old_branch", [True, False])
def test_a_regenerated_reply_makes_a_branch(memory, tmp_path, keeps_old_branch):
    nodes = gpt_nodes("Hi", "Hello", "Name a beast", "walrus")
    retry = gpt_node("retry", "m2", "assistant", "narwhal", NOON + 900)
    bring(memory, tmp_path, gpt_tree(*nodes))
    assert bring(memory, tmp_path, gpt_tree(*nodes[: 3 + keeps_old_branch], retry)).messages == 1
    assert bring(memory, tmp_path, gpt_tree(*nodes)) == Imported()
    assert said(memory.history("chat")) == ["Hi", "Hello", "Name a beast", "narwhal"]
    assert (found(memory, "walrus"), found(memory, "narwhal")) == ([], ["narwhal"])


def test_two_states_of_a_conversation_in_one_file_leave_the_newer_in_recall(memory, tmp_path):
    nodes = gpt_nodes("Hi", "Hello", "old question", "walrus")
    retry = gpt_node("retry", "m2", "assistant", "narwhal", NOON + 900)
    revised = gpt_node("m2", "m1", "user", "new question")
    bring(memory, tmp_path, [gpt_tree(*nodes), gpt_tree(*nodes[:2], revised, nodes[3], retry)])
    recalled = [found(memory, word) for word in ("walrus", "narwhal", "question")]
    assert recalled == [[], ["narwhal"], ["new question"]]


def test_an_edit_of_the_first_message_makes_a_branch(memory, tmp_path):
    nodes = gpt_nodes("walrus", "Big")
    bring(memory, tmp_path, gpt_tree(*nodes))
    bring(memory, tmp_path, gpt_tree(*nodes, gpt_node("edit", None, "user", "narwhal", NOON + 900)))
    assert histories(memory, tmp_path, "ming") == {"chat": ["narwhal"]}


@pytest.mark.parametrize("chat", [claude, named])
def test_a_message_that_turns_up_midway_takes_its_place(memory, tmp_path, chat):
    old, new = chat("a", "b", "c", "d", "e"), chat("a", "b", "c", "d", "e")
    del old.get("messages", old.get("chat_messages"))[2]
    bring(memory, tmp_path, old)
    last = memory.transcript("chat")[-1].ref
    assert [bring(memory, tmp_path, data).messages for data in (new, new, old)] == [1, 0, 0]
    assert histories(memory, tmp_path, "ming") == {"chat": list("abcde")}
    assert memory.transcript("chat")[-1].ref == last


def test_a_nameless_conversation_with_branches_comes_once(memory, tmp_path):
    links = enumerate(
        zip(turns("a", "b") + turns("", "c", "d")[1:], [None, 1, 1, 3], strict=True), 1
    )
    chat = [message | {"id": n, "parent_id": parent} for n, (message, parent) in links]
    assert [bring(memory, tmp_path, chat).messages for _ in range(2)] == [4, 0]
    assert list(histories(memory, tmp_path, "ming").values()) == [["a", "c", "d"]]


def test_a_new_branch_that_spans_transactions_is_whole(memory, tmp_path, monkeypatch):
    monkeypatch.setattr(conversation, "PART_MESSAGES", 4)
    monkeypatch.setattr(importing, "_MESSAGES_AT_ONCE", 1)
    old, new = list("abcdefghijkl"), list("abcdeFGHIJKLMNO")
    logs = [as_lines(*(m | {"chat_id": "chat"} for m in turns(*texts))) for texts in (old, new)]
    assert [bring(memory, tmp_path, log).messages for log in logs * 2] == [12, 10, 0, 0]
    assert histories(memory, tmp_path, "ming") == {"chat": new}


@pytest.mark.parametrize("chat", [gpt_chat, named, nameless])
def test_what_was_said_in_the_thread_since_stays_current(memory, tmp_path, chat):
    bring(memory, tmp_path, chat("a", "b"))
    (thread,) = histories(memory, tmp_path, "ming")
    memory.add(turns("live", "reply"), thread_id=thread)
    assert bring(memory, tmp_path, chat("a", "b")) == Imported()
    assert bring(memory, tmp_path, chat("a", "b", "c", "d")).messages == 2
    assert bring(memory, tmp_path, chat("a", "b", "c", "d")) == Imported()
    assert histories(memory, tmp_path, "ming") == {thread: ["a", "b", "live", "reply", "c", "d"]}


@pytest.mark.parametrize("chat", [gpt_chat, named, nameless])
@pytest.mark.parametrize("at", [0, 1])
def test_a_forgotten_message_does_not_come_back(memory, tmp_path, chat, at):
    texts = ["Hello"]
    texts.insert(at, "walrus")
    bring(memory, tmp_path, chat(*texts))
    hit = memory.search("walrus", user_id="ming")[0]
    memory.forget(thread_id=hit.thread_id, message_id=hit.ref)
    imported = bring(memory, tmp_path, chat(*texts, "More"))
    assert [skipped.reason for skipped in imported.skipped] == [
        "1 of its messages: erased from this memory"
    ]
    assert histories(memory, tmp_path, "ming") == {hit.thread_id: ["Hello", "More"]}
    assert "walrus" not in json.dumps(exported(memory, tmp_path, user_id="ming"))


@pytest.mark.parametrize("chat", [gpt_chat, named, nameless])
def test_importing_again_restores_a_forgotten_user(memory, tmp_path, chat):
    bring(memory, tmp_path, chat("a", "b", "c"))
    before = histories(memory, tmp_path, "ming")
    memory.forget(user_id="ming")
    added = [bring(memory, tmp_path, chat(*texts)).messages for texts in ("ab", "abc", "abc")]
    assert (added, histories(memory, tmp_path, "ming")) == ([2, 1, 0], before)


@pytest.mark.parametrize("chat", [gpt_chat, named, nameless])
def test_importing_again_restores_a_forgotten_thread_each_time(memory, tmp_path, chat):
    (name,) = bring(memory, tmp_path, chat("a", "b", "c")).thread_ids
    for _ in range(2):
        memory.forget(thread_id=name)
        added = [bring(memory, tmp_path, chat(*texts)).messages for texts in ("ab", "abc", "abc")]
        assert (added, histories(memory, tmp_path, "ming")) == ([2, 1, 0], {name: list("abc")})


def test_messages_that_were_all_forgotten_one_by_one_stay_erased(memory, tmp_path):
    bring(memory, tmp_path, gpt_chat("a", "b"))
    for key in ("m0", "m1"):
        memory.forget(thread_id="chat", message_id=key)
    assert bring(memory, tmp_path, gpt_chat("a", "b")).messages == 0


def test_a_conversation_with_a_uuid_is_revised_however_much_changed(memory, tmp_path):
    key = "0b7e5a52-1c1d-4f7a-9d55-3a2f6c8e9b10"
    old, new = gpt_chat("walrus", "Noted", id=key), gpt_chat("hidden", "Fine", id=key)
    bring(memory, tmp_path, old)
    assert bring(memory, tmp_path, new) == Imported(threads=1, revised=2)
    assert bring(memory, tmp_path, old) == Imported()
    assert histories(memory, tmp_path, "ming") == {key: ["hidden", "Fine"]}


def test_a_name_that_falls_free_does_not_double_another_users_thread(memory, tmp_path):
    for user in ("ming", "ana"):
        bring(memory, tmp_path, gpt_chat("a", "b"), user)
    memory.forget(user_id="ming")
    assert bring(memory, tmp_path, gpt_chat("a", "b"), "ana") == Imported()


def test_a_thread_that_spans_transactions_is_whole(memory, tmp_path, monkeypatch):
    monkeypatch.setattr(conversation, "PART_CHARACTERS", 150)
    monkeypatch.setattr(importing, "_MESSAGES_AT_ONCE", 3)
    texts = [str(number % 5) for number in range(40)]
    added = [bring(memory, tmp_path, as_lines(*turns(*texts[:n]))).messages for n in (30, 40, 40)]
    assert (added, list(histories(memory, tmp_path, "ming").values())) == ([30, 10, 0], [texts])
