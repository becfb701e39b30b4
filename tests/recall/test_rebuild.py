"""An index that an older analyser wrote is rebuilt, and answers all the while."""

import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from langchain_core.messages import HumanMessage

from langmem_rolling.recall import index, rebuild
from langmem_rolling.recall.index import Document
from langmem_rolling.storage import postings, sections
from tests.released.v0_1_0.application import TopicEmbeddings

SAID = [HumanMessage(f"Meine Katzen fressen Sorte s{n}x.", id=str(n)) for n in range(90)]


@pytest.fixture
def write_old(open_memory, monkeypatch):
    """Archive as an older analyser did, which had no German stems."""

    def write(**options):
        with monkeypatch.context() as older:
            older.setattr(index, "VERSION", 0)
            older.setattr(index, "likely_languages", lambda text, usual: 0)
            memory = open_memory(**options)
            for start in range(0, len(SAID), 30):
                memory.add(SAID[start : start + 30], thread_id="t", user_id="ming")
            memory.remember("Hat zwei Katzen und mag sie sehr.", user_id="ming")
            assert options or found(memory, "Katze") == []
        monkeypatch.setattr(rebuild, "_BATCH", 20)
        return open_memory(**options)

    return write


def found(memory, query):
    hits = memory.search(query, user_id="ming", limit=200)
    return sorted(int(hit.message.id) for hit in hits if hit.matched)


def directory(memory):
    with memory._core.database.read() as session:
        return postings.directory(session, 1)


def test_the_analyser_gives_what_its_version_stands_for():
    """If this fails, raise `index.VERSION`, or old messages would be missed. Then mend the sum."""
    texts = [
        "Yesterday I bought ORD-4417, an oboe for $1,200. I prefer C++!",
        "As a lodger I can't keep a dog.",
        "Meine Katzen schlafen viel",
        "Do you remember my allergies?",
        "我的貓叫豆腐。タワー 강아지는 ฉันมีแมว בירושלים собаки",
    ]
    moment = datetime(2026, 3, 11, tzinfo=UTC)
    results = [
        index.analyse(Document(1, 1, moment, text, role, "Ann"), int)
        for text in texts
        for role in ("user", "fact")
    ]
    plain = [(*one.entry, sorted(one.keys.tolist()), one.languages, *one.days) for one in results]
    assert (index.VERSION, zlib.crc32(repr(plain).encode())) == (6, 1696548359)


def test_old_messages_and_facts_are_found_by_new_terms(write_old):
    memory = write_old()
    assert found(memory, "Katze") == list(range(90))
    assert [fact.text for fact in memory.facts("ming", "Katze")] == [
        "Hat zwei Katzen und mag sie sehr."
    ]
    assert (directory(memory).analyser, directory(memory).entries) == (index.analyser(), 90)


def test_nothing_is_embedded_again(write_old):
    embeddings = TopicEmbeddings()
    memory = write_old(embeddings=embeddings)
    assert len(embeddings.documents) == 91
    embeddings.documents.clear()
    assert 7 in found(memory, "s7x")
    assert (directory(memory).analyser, embeddings.documents) == (index.analyser(), [])


def test_a_crash_loses_nothing_and_the_next_search_goes_on(write_old, monkeypatch):
    memory, insert, calls = write_old(), sections.insert, []

    def crash_in_the_third_batch(*arguments):
        calls.append(insert(*arguments))
        if len(calls) == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as crashing, pytest.raises(KeyboardInterrupt):
        crashing.setattr(sections, "insert", crash_in_the_third_batch)
        found(memory, "Katze")
    assert directory(memory).entries == 90
    assert directory(memory).analyser < index.analyser()
    assert found(memory, "Katze") == list(range(90))


def test_search_answers_and_erasure_holds_while_the_rest_is_rebuilt(write_old, monkeypatch):
    memory, swap = write_old(), rebuild._swap
    analysed, resume = threading.Event(), threading.Event()

    def swap_later(database, section, texts):
        if section == 1:
            analysed.set()
            assert resume.wait(30)
        swap(database, section, texts)

    monkeypatch.setattr(rebuild, "_swap", swap_later)
    monkeypatch.setattr("langmem_rolling.recall.engine._SEARCH_REBUILD_SECONDS", 0)
    assert found(memory, "Sorte") == list(range(90))
    assert analysed.wait(30)
    memory.forget(thread_id="t", message_id="3")
    memory.prepare([*SAID[:3], HumanMessage("Ein Walross.", id="4"), *SAID[5:]], thread_id="t")
    resume.set()
    memory._core.background.close()
    assert found(memory, "Katze") == [n for n in range(90) if n not in (3, 4)]
    assert (found(memory, "s3x"), found(memory, "s4x")) == ([], [])
    assert 4 in found(memory, "Walross")


def test_workers_share_the_work(write_old, open_memory):
    workers = [write_old(), open_memory(), open_memory()]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda memory: rebuild.rebuild(memory._core.database, 1, 60), workers))
    with workers[0]._core.database.read() as session:
        assert sum(segment.entries for segment in postings.segments(session, 1)) == 90
    assert directory(workers[0]).analyser == index.analyser()
    assert found(workers[0], "Katze") == list(range(90))
