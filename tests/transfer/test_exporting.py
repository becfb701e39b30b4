import json
import os
import stat
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from pypdf import PdfReader

from langmem_rolling import RollingMemory, pin
from langmem_rolling.archive import writing
from langmem_rolling.archive.placing import Listing
from langmem_rolling.errors import InvalidInputError, OwnershipError
from langmem_rolling.facts import ledger
from langmem_rolling.identity.ownership import open_thread
from langmem_rolling.storage import entries, facts, messages, threads
from langmem_rolling.storage.columns import pack_time
from langmem_rolling.transfer import importing
from langmem_rolling.transfer.exporting import export
from langmem_rolling.transfer.pages import render
from langmem_rolling.transfer.readers import conversation
from langmem_rolling.types import Imported
from tests.transfer.samples import as_lines, bring, export_whole, exported, histories, said, turns

THEN = datetime(2024, 3, 4, 20, 30, 0, 123456, timezone(timedelta(hours=8)))
NOW = datetime(2024, 6, 1, tzinfo=UTC)
TRIP = [
    SystemMessage("Be brief.", id=None),
    pin(HumanMessage("我對花生過敏", id="allergy", name="ming")),
    AIMessage("", id="call", tool_calls=[{"name": "find", "args": {"q": "\0"}, "id": "c1"}]),
    ToolMessage(
        "Found \ud83d\u2028", tool_call_id="c1", artifact=(b"\xff", Decimal("1.5")), id=None
    ),
    AIMessage([{"type": "text", "text": "Noted."}], id="noted", response_metadata={"model": "m"}),
    HumanMessage("I live in Tainan", id="home"),
    AIMessage("A fine city.", id=None),
]
LONG = turns(*(f"Day {n}: we walked to lighthouse {n} and ate noodles. " * 3 for n in range(30)))


def opened(database=":memory:"):
    return RollingMemory(database=database, max_tokens=600, clock=lambda: NOW)


def learn(memory, thread_id, message_id, text, replaces=()):
    """Record a fact as extraction does, and return its row."""
    with memory._core.database.write() as session:
        thread = threads.find(session, thread_id)
        (source,) = [r for r in messages.branch(session, thread) if r.message.id == message_id]
        facts.mark(session, thread.scope, [source.id], facts.READ)
        new = ledger.statement(text, source.created_at, facts.EXTRACTED)
        entries.mention(session, thread.scope, [source.id], pack_time(NOW), pack_time(NOW))
        return ledger.record(session, thread.scope, new, [source.id], replaces).id


@pytest.fixture
def memory(database):
    """A memory with some of all that there is to export."""
    with opened(database) as memory:
        memory.add(TRIP, thread_id="trip", user_id="ming", created_at=THEN)
        retry = [HumanMessage("Name a beast", id="ask"), AIMessage("walrus", id="first")]
        memory.prepare([*TRIP, *retry], thread_id="trip")
        memory.prepare([*TRIP, retry[0], AIMessage("narwhal", id="second")], thread_id="trip")
        for length in range(9, 31, 4):
            memory.prepare(LONG[:length], thread_id="walks", user_id="ming")
        memory.add(HumanMessage("I moved to Oslo", id="moved"), thread_id="walks")
        with memory._core.database.write() as session:
            chain = open_thread(session, "trip", "ming", "tools:1")
            task = Listing.of([HumanMessage("Sub-agent's task")])
            writing.store(session, chain, task, writing.ADDITION, THEN)
        old = learn(memory, "trip", "home", "Lives in Tainan")
        learn(memory, "trip", "allergy", "對花生過敏。")
        learn(memory, "walks", "moved", "Lives in Oslo", [old])
        memory.remember("Prefers tea", user_id="ming")
        memory.add("Ana's secret", thread_id="other", user_id="ana")
        yield memory


def text_of(path):
    if path.suffix == ".pdf":
        return "\n".join(page.extract_text() for page in PdfReader(path).pages)
    return path.read_text(encoding="utf-8")


def described(found):
    return [
        (f.text, f.valid_from, f.valid_until, f.strength, f.stated, f.sources, described(f.history))
        for f in found
    ]


@pytest.mark.parametrize("suffix", ["txt", "md", "pdf"])
def test_a_document_holds_facts_then_summaries_and_dated_transcripts(memory, tmp_path, suffix):
    text = text_of(memory.export(tmp_path / f"memory.{suffix}", user_id="ming"))
    in_order = [
        *("Memory of ming", "Facts", "對花生過敏。", "Lives in Oslo", "Prefers tea"),
        *("Facts that no longer hold", "Lives in Tainan", "Thread trip"),
        *("2024-03-04 20:30 +08:00 · user (ming)", "我對花生過敏", "narwhal"),
        *("Thread walks", "Summaries", "messages 1 to", "I moved to Oslo"),
    ]
    places = [text.index(words) for words in in_order]
    assert places == sorted(places)
    assert not any(words in text for words in ("walrus", "Sub-agent", "Ana"))


def test_a_threads_export_holds_only_its_own_messages_and_facts(memory, tmp_path):
    lines = exported(memory, tmp_path, thread_id="trip", user_id="ming")
    assert [line["text"] for line in lines if line["type"] == "fact"] == [
        "對花生過敏。",
        "The user said: “我對花生過敏” And last: “Name a beast”",
    ]
    names = [(line["thread_id"], line["chain"]) for line in lines if line["type"] == "thread"]
    assert names == [("trip", ""), ("trip", "tools:1")]


@pytest.mark.parametrize("in_parts", [False, True])
def test_json_lines_restores_everything_under_any_user(memory, tmp_path, monkeypatch, in_parts):
    if in_parts:
        monkeypatch.setattr(conversation, "PART_CHARACTERS", 700)
        monkeypatch.setattr(importing, "_MESSAGES_AT_ONCE", 1)
    path = export_whole(memory, tmp_path / "memory.jsonl", user_id="ming")
    lines = exported(memory, tmp_path, user_id="ming")
    written = sum(line["type"] == "summary" for line in lines)
    assert written > 1
    assert {line.get("mentions") for line in lines} == {None, 0, 1}
    with opened() as copy:
        assert copy.import_file(path, user_id="mei") == Imported(2, 41, 0, written, facts=4)
        assert copy.import_file(path, user_id="mei") == Imported()
        assert exported(copy, tmp_path, user_id="mei") == lines
        assert [(m, m.id) for m in copy.history("trip")[:7]] == [(m, m.id) for m in TRIP]
        assert described(copy.facts("mei")) == described(memory.facts("ming"))
        assert copy.prepare(thread_id="walks").summary == memory.prepare(thread_id="walks").summary
        assert copy.search("花生", user_id="mei")[0].created_at.isoformat() == THEN.isoformat()


def test_an_export_adds_nothing_to_its_own_user_and_a_copy_to_another(memory, tmp_path):
    path = export_whole(memory, tmp_path / "memory.jsonl", user_id="ming")
    before = histories(memory, tmp_path, "ming")
    assert memory.import_file(path, user_id="ming") == Imported()
    assert [memory.import_file(path, user_id="mei").messages for _ in range(2)] == [41, 0]
    assert histories(memory, tmp_path, "ming") == before
    assert list(histories(memory, tmp_path, "mei").values()) == list(before.values())


def test_an_export_restores_a_forgotten_user(memory, tmp_path):
    path = export_whole(memory, tmp_path / "memory.jsonl", user_id="ming")
    before = exported(memory, tmp_path, user_id="ming")
    memory.forget(user_id="ming")
    assert [memory.import_file(path, user_id="ming").messages for _ in range(2)] == [41, 0]
    assert exported(memory, tmp_path, user_id="ming") == before


def test_a_newer_export_brings_a_copy_up_to_date(memory, tmp_path):
    with opened() as copy:
        copy.import_file(
            export_whole(memory, tmp_path / "old.jsonl", user_id="ming"), user_id="ming"
        )
        kept = memory.history("trip")[1:]
        memory.prepare([SystemMessage("Be kind.", id=None), *kept, "One more"], thread_id="trip")
        tea = next(fact for fact in memory.facts("ming") if fact.stated)
        memory.remember("Prefers coffee", user_id="ming", replaces=tea.id)
        path = export_whole(memory, tmp_path / "new.jsonl", user_id="ming")
        assert copy.import_file(path, user_id="ming") == Imported(1, 1, revised=1, facts=1)
        assert copy.history("trip") == memory.history("trip")
        assert described(copy.facts("ming")) == described(memory.facts("ming"))


@pytest.mark.parametrize("suffix", ["txt", "pdf", "jsonl"])
def test_erased_text_is_in_no_export(memory, tmp_path, suffix):
    memory.forget(thread_id="trip", message_id="home")
    text = text_of(memory.export(tmp_path / f"memory.{suffix}", user_id="ming"))
    assert ("Tainan" in text, "A fine city" in text) == (False, True)


def test_an_older_export_brings_back_no_erased_message_summary_or_fact(memory, tmp_path):
    path = export_whole(memory, tmp_path / "old.jsonl", user_id="ming")
    assert "Day 0" in memory.prepare(thread_id="walks").summary
    memory.forget(message_id=memory.search("lighthouse 0", user_id="ming")[0].ref)
    memory.forget(thread_id="trip", message_id="home")
    memory.forget(fact_id=next(fact.id for fact in memory.facts("ming") if "花生" in fact.text))
    imported = memory.import_file(path, user_id="ming")
    assert (imported.messages, imported.summaries, imported.facts) == (0, 0, 0)
    text = text_of(export_whole(memory, tmp_path / "new.jsonl", user_id="ming"))
    assert not any(words in text for words in ("Day 0", "Tainan", "對花生過敏。"))


STEPS = st.lists(
    st.tuples(
        st.sampled_from(["say", "say", "rewind", "revise", "forget"]),
        st.integers(0, 9),
        st.booleans(),
    ),
    max_size=10,
)


@settings(max_examples=15)
@example([("say", 0, False), ("rewind", 0, True), ("forget", 1, True)])
@example(
    [("say", 6, True), ("say", 6, False), ("say", 8, True), ("forget", 3, True), ("say", 1, True)]
)
@given(STEPS)
def test_any_history_survives_the_round_trip(tmp_path, steps):
    with opened() as memory, opened() as copy:
        memory.add(SystemMessage("Be brief.", id=None), thread_id="t", user_id="ming")
        memory.add(
            [HumanMessage("Hi", id=None), AIMessage("Hello", id="a")], thread_id="t", user_id="ming"
        )
        for number, (step, at, with_ids) in enumerate(steps):
            past = memory.history("t")
            chosen = past[at % len(past)]
            new = [
                kind(
                    f"word{at % 3} and so on. " * 20,
                    id=f"{kind.__name__}{number}" if with_ids else None,
                )
                for kind in (HumanMessage, AIMessage)
            ]
            if step == "forget" and chosen.id:
                memory.forget(thread_id="t", message_id=chosen.id)
                continue
            if step == "revise" and chosen.id:
                chosen.content = f"revision {number}"
            memory.prepare([*(past[: 3 + at] if step == "rewind" else past), *new], thread_id="t")
        path = export_whole(memory, tmp_path / "memory.jsonl", user_id="ming")
        copy.import_file(path, user_id="ming")
        assert exported(copy, tmp_path, user_id="ming") == exported(
            memory, tmp_path, user_id="ming"
        )
        assert copy.import_file(path, user_id="ming") == Imported()
        assert memory.import_file(path, user_id="ming") == Imported()
        assert memory.import_file(memory.export(path, user_id="ming"), user_id="ming") == Imported()


@pytest.mark.parametrize("suffix", ["txt", "md", "pdf", "jsonl"])
def test_only_a_whole_export_holds_system_messages_or_a_summary_of_one(tmp_path, suffix):
    path = tmp_path / f"memory.{suffix}"
    with opened() as memory:
        memory.add([SystemMessage("Staff code walrus."), *LONG[:2]], thread_id="t", user_id="ming")
        memory.add([SystemMessage("Discount code narwhal 4417."), *turns(*"abcdef")], thread_id="t")
        memory.add(SystemMessage("Only walrus here."), thread_id="unused", user_id="ming")
        memory.compact("t")
        assert "narwhal" in memory.prepare(thread_id="t").summary
        whole = text_of(export_whole(memory, path, user_id="ming"))
        text = text_of(memory.export(path, user_id="ming"))
    words = ("walrus", "narwhal", "unused", "Day 1")
    assert [(word in whole, word in text) for word in words] == [(True, False)] * 3 + [(True, True)]


def test_a_download_imports_cleanly_and_a_whole_copy_later_adds_the_prompt(memory, tmp_path):
    memory.add([SystemMessage("Be kind.", id=None), *LONG[:9]], thread_id="kind", user_id="ming")
    memory.compact("kind")
    download = memory.export(tmp_path / "download.jsonl", user_id="ming")
    assert memory.import_file(download, user_id="ming") == Imported()
    with opened() as copy:
        assert copy.import_file(download, user_id="ming").skipped == ()
        for name in ("trip", "kind"):
            assert copy.history(name) == memory.history(name)[1:]
        assert copy.prepare(thread_id="kind").summary == memory.prepare(thread_id="kind").summary
        assert described(copy.facts("ming")) == described(memory.facts("ming"))
        whole = export_whole(memory, tmp_path / "whole.jsonl", user_id="ming")
        assert copy.import_file(whole, user_id="ming").messages == 2
        assert histories(copy, tmp_path, "ming") == histories(memory, tmp_path, "ming")


def test_a_title_outlives_the_system_message_that_an_export_leaves_out(tmp_path):
    prompt = {"role": "system", "content": "Staff code walrus."}
    with opened() as memory, opened() as copy:
        bring(memory, tmp_path, {"id": "t", "title": "Tides", "messages": [prompt, *turns(*"ab")]})
        path = memory.export(tmp_path / "download.jsonl", user_id="ming")
        copy.import_file(path, user_id="ming")
        assert [thread.title for thread in copy.threads("ming")] == ["Tides"]
        assert said(copy.history("t")) == ["a", "b"]
        assert memory.import_file(path, user_id="ming") == Imported()
        memory.prepare([SystemMessage("Be brief."), *memory.history("t")[1:]], thread_id="t")
        assert [thread.title for thread in memory.threads("ming")] == ["Tides"]


HEADER = {"type": "header", "format": "langmem-rolling", "version": 1}
THREAD = {"type": "thread", "thread_id": "t", "chain": "", "opened_at": 0}


def message_line(key, text):
    dates = dict.fromkeys(("created_at", "mentioned_at"), "2024-03-04T12:00:00+00:00")
    place = {"key": key, "parent": key - 1 if key else None, "branch": "current"}
    rest = {"mentions": 0, "extraction": "pending", "message": {"type": "human", "content": text}}
    return {"type": "message"} | place | dates | rest


def test_version_1_stays_readable_and_a_damaged_line_loses_only_itself(tmp_path):
    first, last = message_line(0, "a"), message_line(2, "c")
    text = as_lines(HEADER, THREAD, first) + '{"type": "mess\n' + as_lines(last, {"type": "end"})
    with opened() as memory:
        imported = bring(memory, tmp_path, text)
        assert said(memory.history("t")) == ["a", "c"]
    assert [skipped.where for skipped in imported.skipped] == ["chats.json, line 4"]


@pytest.mark.parametrize(
    ("lines", "error"),
    [
        ([HEADER | {"version": 2}, {"type": "end"}], "version 2.*Upgrade langmem-rolling"),
        ([HEADER, THREAD, message_line(0, "a")], "is cut short"),
    ],
)
def test_a_newer_or_unfinished_export_is_refused(tmp_path, lines, error):
    with opened() as memory, pytest.raises(InvalidInputError, match=error):
        bring(memory, tmp_path, as_lines(*lines))


@pytest.fixture
def small():
    with opened() as memory:
        memory.add("Hi", thread_id="t", user_id="ming")
        yield memory


@pytest.mark.parametrize(
    ("name", "ids", "error", "cause"),
    [
        ("a.txt", {"thread_id": "t", "user_id": "ana"}, OwnershipError, "another user"),
        ("a.txt", {}, InvalidInputError, "needs a user_id, a thread_id"),
        ("a.txt", {"thread_id": "typo"}, InvalidInputError, "no thread 'typo'"),
        ("a.txt", {"user_id": "typo"}, InvalidInputError, "no user 'typo'"),
        ("a.docx", {"user_id": "ming"}, InvalidInputError, ".txt, .md, .pdf or .jsonl"),
        ("missing/a.txt", {"user_id": "ming"}, InvalidInputError, "its folder exists"),
    ],
)
def test_a_refused_export_writes_nothing(small, tmp_path, name, ids, error, cause):
    with pytest.raises(error, match=cause):
        small.export(tmp_path / name, **ids)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("suffix", ["txt", "jsonl"])
def test_progress_counts_the_messages_written(small, tmp_path, suffix):
    small.add(turns(*"ab" * 50), thread_id="u", user_id="ming")
    steps, core = [], small._core
    path = tmp_path / f"memory.{suffix}"
    export(core, path, "ming", None, lambda *step: steps.append(step))
    assert list(dict.fromkeys(steps)) == [(1, 101), (65, 101), (101, 101)]


def test_a_failing_export_leaves_the_old_file_and_no_draft(small, tmp_path, monkeypatch):
    def fill_the_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(render, "lines_of", fill_the_disk)
    (path := tmp_path / "memory.txt").write_text("old")
    with pytest.raises(InvalidInputError, match="No space left"):
        small.export(path, user_id="ming")
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
async def test_a_new_export_is_private_and_a_replaced_one_keeps_its_mode(small, tmp_path):
    path = await small.aexport(str(tmp_path / "記憶.JSONL"), thread_id="t")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    path.chmod(0o644)
    small.export(path, thread_id="t")
    assert stat.S_IMODE(path.stat().st_mode) == 0o644
    assert json.loads(path.read_bytes().splitlines()[0]).items() >= HEADER.items()
