"""Pages of threads, messages and users, and exports to a stream."""

import io
import json
import random
import sqlite3
from datetime import timedelta

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage

from langmem_rolling import InvalidInputError, OwnershipError, RollingMemory
from tests.support.command import command, listed


def start(memory, clock, count, user_id="ming"):
    for n in range(count):
        memory.add([f"Question {n}", ("ai", "Answer")], thread_id=f"t{n}", user_id=user_id)
        # Some share a date.
        clock.advance(minutes=n % 2)


def ids(page):
    return [thread.id for thread in page]


def texts(page):
    return [entry.message.text for entry in page]


async def test_a_thread_is_listed_with_its_title_dates_and_count(memory, clock):
    began = clock.now
    opening = [SystemMessage("Be kind."), AIMessage("Hello!"), HumanMessage(" Plan\n京都 " * 30)]
    memory.add(opening, thread_id="trip", user_id="ming")
    memory.add("Mine", thread_id="other", user_id="ada")
    clock.advance(days=2)
    memory.add(("ai", "Gladly."), thread_id="trip")
    (thread,) = await memory.athreads("ming")
    assert (thread.id, thread.title) == ("trip", ("Plan 京都 " * 8)[:60])
    assert (thread.created_at, thread.updated_at, thread.messages) == (began, clock.now, 4)
    assert memory.threads("nobody") == []


def test_an_imported_thread_keeps_its_title(memory, tmp_path):
    said = [{"uuid": "m", "sender": "human", "text": "Hi", "created_at": "2024-05-01T10:00:00Z"}]
    path = tmp_path / "conversations.json"
    path.write_text(json.dumps([{"uuid": "c", "name": "Sourdough", "chat_messages": said}]))
    memory.import_file(path, user_id="ming")
    assert [(t.title, t.updated_at.year) for t in memory.threads("ming")] == [("Sourdough", 2024)]


@pytest.mark.parametrize("field", ["id", "cursor"])
def test_pages_of_threads_hold_while_their_last_thread_moves_up_or_goes(memory, clock, field):
    start(memory, clock, 7)
    first = memory.threads("ming", limit=3)
    memory.add("More", thread_id="t4")
    memory.add("New", thread_id="new", user_id="ming")
    second = memory.threads("ming", limit=3, before=getattr(first[-1], field))
    memory.forget(thread_id="t1")
    third = memory.threads("ming", limit=3, before=getattr(second[-1], field))
    assert [ids(first), ids(second), ids(third)] == [["t6", "t5", "t4"], ["t3", "t2", "t1"], ["t0"]]
    assert ids(memory.threads("ming", limit=3)) == ["new", "t4", "t6"]
    assert ids(memory.threads("ming", limit=2, before="t4")) == ["t6", "t5"]


async def test_pages_of_a_transcript_hold_while_messages_come_and_go(memory, clock):
    memory.add([HumanMessage(f"m{n}", id=f"m{n}") for n in range(8)], thread_id="t", user_id="ming")
    first = await memory.atranscript("t", user_id="ming", limit=3)
    memory.add("new", thread_id="t")
    memory.forget(message_id="m5")
    memory.forget(message_id="m3")
    second = memory.transcript("t", limit=3, before=first[0].ref)
    third = memory.transcript("t", limit=3, before=second[0].ref)
    assert list(map(texts, (first, second, third))) == [
        ["m5", "m6", "m7"],
        ["m1", "m2", "m4"],
        ["m0"],
    ]
    assert memory.transcript("t", before=third[0].ref) == memory.transcript("none") == []
    assert third[0].created_at == clock.now


def test_a_ref_that_an_edit_left_behind_leads_to_what_came_before_the_edit(memory):
    said = [kind(f"m{n}", id=f"m{n}") for n, kind in enumerate([HumanMessage, AIMessage] * 3)]
    memory.prepare(said, thread_id="t")
    (last,) = memory.transcript("t", limit=1)
    memory.prepare([*said[:2], "edited", AIMessage("reply"), "more"], thread_id="t")
    assert texts(memory.transcript("t", limit=9, before=last.ref)) == ["m0", "m1"]


def test_a_page_takes_as_many_steps_of_sqlite_in_a_larger_archive(tmp_path, clock, monkeypatch):
    steps, connect = [], sqlite3.connect

    def counting(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(lambda: steps.append(1), 1)
        return connection

    def cost(size):
        with RollingMemory(database=tmp_path / f"{size}.db", clock=clock) as memory:
            start(memory, clock, size)
            memory.add(["Question", ("ai", "Answer")] * size, thread_id="t0")
            cursor = memory.threads("ming", limit=10)[-1].cursor
            ref = memory.transcript("t0", limit=10)[0].ref
            steps.clear()
            assert len(memory.threads("ming", limit=5, before=cursor)) == 5
            assert len(memory.transcript("t0", limit=5, before=ref)) == 5
            return len(steps)

    monkeypatch.setattr(sqlite3, "connect", counting)
    assert cost(100) == pytest.approx(cost(20), rel=0.1)
    assert steps


@pytest.mark.parametrize("seed", range(3))
def test_pages_agree_with_history_after_edits_and_erasures(memory, clock, seed):
    luck = random.Random(seed)
    for step in range(40):
        name = luck.choice("ab")
        said, choice = memory.history(name), luck.random()
        new = [HumanMessage(f"q{step}", id=f"q{step}"), AIMessage(f"a{step}", id=f"a{step}")]
        clock.advance(minutes=1)
        if choice < 0.25 and said:
            memory.forget(message_id=luck.choice([said[0], said[-1], luck.choice(said)]).id)
        elif choice < 0.3:
            memory.forget(thread_id=name)
        else:
            kept = said[: luck.randint(0, len(said))] if choice < 0.5 else said
            memory.prepare([*kept, *new], thread_id=name, user_id="ming")

        whole, paged = memory.transcript(name), []
        while page := memory.transcript(name, limit=3, before=paged[0].ref if paged else None):
            assert len(page) == min(3, len(whole) - len(paged))
            paged[:0] = page
        assert paged == whole
        title = next((e.message.text for e in whole if e.message.type == "human"), "")
        assert [
            (t.title, t.messages, t.created_at, t.updated_at)
            for t in memory.threads("ming")
            if t.id == name
        ] == ([(title, len(whole), whole[0].created_at, whole[-1].created_at)] if whole else [])


@pytest.mark.parametrize("call", ["history", "transcript"])
def test_another_users_thread_is_refused(memory, call):
    memory.add("Mine", thread_id="t", user_id="ming")
    assert len(getattr(memory, call)("t", user_id="ming")) == 1
    with pytest.raises(OwnershipError):
        getattr(memory, call)("t", user_id="ada")


def test_a_bad_cursor_or_limit_is_named(memory, clock):
    start(memory, clock, 2)
    memory.add("Hers", thread_id="hers", user_id="ada")
    for limit in (0, -1, 1.5, "3", True):
        with pytest.raises(InvalidInputError, match="limit must be"):
            memory.threads("ming", limit=limit)
        with pytest.raises(InvalidInputError, match="limit must be"):
            memory.transcript("t0", limit=limit)
    for before in ("", "none", "hers", "cursor:x", ["t0"], "archive:" + "9" * 30):
        with pytest.raises(InvalidInputError, match="before must be"):
            memory.threads("ming", before=before)
    for before in ("", "m1", 3, "archive:999", memory.transcript("hers")[0].ref):
        with pytest.raises(InvalidInputError, match="before must be"):
            memory.transcript("t0", before=before)
    with pytest.raises(InvalidInputError, match="user_id must be"):
        memory.threads(None)
    assert len(memory.threads("ming", limit=10**30) + memory.transcript("t0", limit=10**30)) == 4


async def test_a_tenant_can_be_listed_and_erased(memory):
    acme = ["acme/Zed", "acme/a\0b", "acme/ada", "acme/明", "acme/\U0010ffff!"]
    others = ["acme", "acme0", "Acme/x", "acme_/y", "a%/z"]
    for user_id in [*others, *acme[::-1]]:
        memory.remember("Is a customer.", user_id=user_id)
    memory.add("No owner", thread_id="t")
    assert await memory.ausers(prefix="acme/") == acme
    assert (memory.users(prefix="a%"), memory.users(prefix="acme/a\0")) == (["a%/z"], [acme[1]])
    for user_id in acme:
        memory.forget(user_id=user_id)
    assert memory.users() == sorted(others)
    with pytest.raises(InvalidInputError, match="prefix must be"):
        memory.users(prefix=3)


@pytest.mark.parametrize("format", ["txt", "md", "jsonl", "pdf"])
async def test_a_stream_gets_what_a_file_does(memory, tmp_path, format):
    memory.add("我住在台北", thread_id="t", user_id="ming")
    stream = io.BytesIO()
    assert await memory.aexport(stream, user_id="ming", format=format) is stream
    written = memory.export(tmp_path / "any.name", user_id="ming", format=format).read_bytes()
    if format == "pdf":
        assert (stream.getvalue()[:5], len(stream.getvalue())) == (b"%PDF-", len(written))
    else:
        assert stream.getvalue() == written
        assert "我住在台北" in written.decode()


def test_a_stream_that_is_refused_is_left_empty(memory):
    memory.add("Hi", thread_id="t", user_id="ming")
    stream = io.BytesIO()
    for target, options, cause in [
        (stream, {"user_id": "ming"}, "format must be"),
        (stream, {"user_id": "ming", "format": "doc"}, "format must be"),
        (stream, {"user_id": "ada", "format": "txt"}, "no user"),
        (io.StringIO(), {"user_id": "ming", "format": "txt"}, "writing bytes"),
    ]:
        with pytest.raises(InvalidInputError, match=cause):
            memory.export(target, **options)
    assert stream.getvalue() == b""


def test_a_search_keeps_to_its_dates(memory, clock):
    began = clock.now
    for day in range(3):
        memory.add(f"Tea, day {day}", thread_id="t", user_id="ming")
        clock.advance(days=1)

    def found(**span):
        return sorted(hit.message.text[-1] for hit in memory.search("tea", user_id="ming", **span))

    second = began + timedelta(days=1)
    assert (found(since=second), found(until=second)) == (["1", "2"], ["0"])
    assert found(since=second.date(), until=second.date()) == ["1"]
    for span in ({"since": "2026-03-02"}, {"until": began.replace(tzinfo=None)}):
        with pytest.raises(InvalidInputError, match="must be an aware datetime or a date"):
            found(**span)
    with pytest.raises(InvalidInputError, match="after until"):
        found(since=second, until=began)


def test_the_commands_page_too(memory, clock, database):
    start(memory, clock, 3)
    page = listed("threads", "-u", "ming", "-n", 1, "--before", "t2", database=database)
    assert [(thread["thread_id"], thread["title"]) for thread in page] == [("t1", "Question 1")]
    (last,) = listed("history", "t1", "-n", 1, database=database)
    (first,) = listed("history", "t1", "--before", last["ref"], database=database)
    assert (first["content"], last["content"]) == ("Question 1", "Answer")
    assert "another user" in command("history", "t1", "-u", "ada", database=database, code=1).stderr
    assert command("users", "--prefix", "mi", database=database).stdout == "ming\n"
