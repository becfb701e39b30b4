"""Facts can be searched, filtered, pinned, dated, and erased with their sources."""

import json
from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import HumanMessage
from langgraph.store.memory import InMemoryStore

from langmem_rolling import InvalidInputError, RollingMemory
from tests.released.v0_1_0.application import TopicEmbeddings
from tests.support.chats import config
from tests.support.graphs import stored_bytes
from tests.support.memories import fact_reader, is_fact_request
from tests.support.models import ScriptedModel, text_of

RULES = {
    "live in Paris": ("home", "The user lives in Paris."),
    "moved to Berlin": ("home", "The user lives in Berlin."),
}


def texts(facts):
    return [fact.text for fact in facts]


def window(memory, question="Hello", thread="new"):
    return text_of(memory.prepare(question, thread_id=thread, user_id="ming").messages)


def use(memory, tool, **arguments):
    (found,) = [one for one in memory.tools() if one.name == tool]
    return found.invoke(arguments, config())


def bury(memory, clock):
    for number in range(150):
        clock.advance(minutes=1)
        memory.remember(f"Owns the stamp s{number}x.", user_id="ming")


def test_a_query_gives_current_facts_best_first(memory):
    old = memory.remember("Plays the oboe in a band.", user_id="ming")
    for text in ("Plays chess.", "Is allergic to peanuts.", "養了一隻貓。"):
        memory.remember(text, user_id="ming")
    memory.remember("Plays the cello in a band.", user_id="ming", replaces=old.id)
    memory.remember("Plays drums in a band.", user_id="lena")
    playing = ["Plays the cello in a band.", "Plays chess."]
    assert texts(memory.facts("ming", "playing in bands")) == playing
    assert texts(memory.facts("ming", "playing in bands", limit=1)) == playing[:1]
    assert texts(memory.facts("ming", "what food?")) == ["Is allergic to peanuts."]
    assert texts(memory.facts("ming", "我的猫")) == ["養了一隻貓。"]
    assert memory.facts("ming", "oboe") == memory.facts("nobody", "chess") == []
    assert len(memory.facts("ming", " ", limit=3)) == 3


def test_facts_are_found_by_meaning_and_their_vectors_go_with_them(open_memory):
    class Boats(TopicEmbeddings):
        def embed_query(self, text):
            return [float("ferry" in text or "yacht" in text), float("chess" in text), 0.1]

        def embed_documents(self, texts):
            return list(map(self.embed_query, texts))

    memory = open_memory(embeddings=Boats())
    yacht = memory.remember("Owns a yacht.", user_id="ming")
    memory.remember("Plays chess.", user_id="ming")
    assert texts(memory.facts("ming", "ferry")) == ["Owns a yacht."]
    assert memory.search("ferry", user_id="ming") == []
    memory.forget(fact_id=yacht.id)
    assert memory.facts("ming", "ferry") == []
    memory.forget(user_id="ming")
    with memory._core.database.read() as session:
        for table in ("entries", "segments", "blocks", "vectors", "pgvectors"):
            if session.has_table(f"memory_{table}"):
                assert session.execute(f"SELECT 1 FROM memory_{table}") == []


NUMBERS = st.integers(0, 3)
METADATA = st.fixed_dictionaries(
    {"n": NUMBERS, "deep": st.fixed_dictionaries({"n": NUMBERS})},
    optional={"tags": st.lists(st.sampled_from("ab"), max_size=2)},
)
TESTS = NUMBERS | st.dictionaries(
    st.sampled_from(["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"]), NUMBERS, min_size=1, max_size=2
)
FILTERS = st.fixed_dictionaries(
    {},
    optional={
        "n": TESTS,
        "deep": st.fixed_dictionaries({"n": TESTS}),
        "tags": st.lists(st.sampled_from("ab"), max_size=2),
    },
)


@given(st.lists(METADATA, max_size=6), FILTERS)
def test_a_filter_picks_what_a_stores_would(values, wanted):
    store = InMemoryStore()
    with RollingMemory(database=":memory:") as memory:
        for number, value in enumerate(values):
            store.put(("ming",), f"Stamp {number}", value)
            memory.remember(f"Stamp {number}", user_id="ming", metadata=value)
        expected = {item.key: item.value for item in store.search(("ming",), filter=wanted)}
        for query in (None, "stamp"):
            found = memory.facts("ming", query, filter=wanted)
            assert {fact.text: fact.metadata for fact in found} == expected


def test_a_limit_counts_what_passes_the_filter_and_a_missing_key_passes_no_bound(memory, clock):
    memory.remember("Owns a rare stamp.", user_id="ming", metadata={"on": "2026-01-05", "x": "\0"})
    bury(memory, clock)
    (fact,) = memory.facts("ming", "stamp", filter={"on": {"$gt": "2026"}}, limit=1)
    assert fact.metadata == {"on": "2026-01-05", "x": "\0"}


@pytest.mark.parametrize(
    ("call", "arguments", "words"),
    [
        ("remember", {"metadata": [1]}, "must be a dict"),
        ("remember", {"metadata": {"at": datetime.min}}, "JSON"),
        ("remember", {"metadata": {"a": {1: 2}}}, "keys must be strings"),
        ("remember", {"metadata": {"a": float("nan")}}, "JSON"),
        ("remember", {"metadata": {"a": "x" * 20_000}}, "limit"),
        ("remember", {"pinned": "yes"}, "pinned"),
        ("remember", {"created_at": datetime(2026, 1, 1)}, "aware"),
        ("facts", {"query": 3}, "query"),
        ("facts", {"filter": "a"}, "filter"),
        ("facts", {"filter": {"a": {"$in": [1]}}}, "no operator"),
        ("facts", {"limit": 0}, "limit"),
        ("forget", {"sources": True}, "fact_id"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, arguments, words):
    with RollingMemory(database=":memory:") as memory:
        memory.remember("Keeps bees.", user_id="ming")
        text = ["Keeps hens."] if call == "remember" else []
        with pytest.raises(InvalidInputError, match=words):
            getattr(memory, call)(*text, user_id="ming", **arguments)
        assert texts(memory.facts("ming")) == ["Keeps bees."]


def test_pins_and_what_is_vital_outlast_any_number_of_newer_facts(open_memory, clock):
    rated = {"Has a severe peanut allergy.": 3, "Always answer in German.": 3, "Saw a heron.": 1}
    found = [{"text": text, "sources": [1], "importance": n} for text, n in rated.items()]
    reader = ScriptedModel(reply=lambda _: json.dumps({"facts": found}))
    memory = open_memory(reader, max_tokens=2_000)
    memory.add(" ".join(rated), thread_id="intake", user_id="ming")
    memory.learn("ming")
    memory.remember("Is the CEO.", user_id="ming", pinned=True)
    bury(memory, clock)
    clock.advance(days=400)
    shown = window(memory)
    assert [text in shown for text in (*rated, "CEO")] == [True, True, False, True]
    assert "heron" in window(memory, "Did I ever see a heron?", "other")


def test_a_pin_stays_until_the_application_replaces_the_fact(memory):
    fact = memory.remember("Is the CEO.", user_id="ming", pinned=True, metadata={"a": 1})
    again = memory.remember("Is the CEO.", user_id="ming")
    assert (again.id, again.pinned, again.metadata) == (fact.id, True, {"a": 1})
    memory.add("I stepped down.", thread_id="t", user_id="ming")
    use(memory, "remember_fact", fact="Is retired.", replaces="- [2026-03-02] Is the CEO.")
    (retired,) = memory.facts("ming")
    assert (retired.text, retired.pinned) == ("Is retired.", True)
    unpinned = memory.remember("Is retired.", user_id="ming", replaces=retired.id)
    assert (unpinned.id, unpinned.pinned) == (retired.id, False)


def test_a_fact_keeps_its_own_date(memory, clock):
    then = clock.now - timedelta(400)
    assert memory.remember("Ran a marathon.", user_id="ming", created_at=then).valid_from == then
    assert "- [2025-01-26] Ran a marathon." in window(memory)


@pytest.fixture
def moved(open_memory, clock):
    memory = open_memory(fact_reader(RULES))
    for key, text in enumerate(["I live in Paris", "I keep bees", "I moved to Berlin"]):
        memory.add(HumanMessage(text, id=str(key)), thread_id="old", user_id="ming")
        memory.learn("ming")
        clock.advance(days=1)
    return memory


def test_an_excerpt_whose_fact_was_superseded_is_marked(moved):
    hits = moved.search("Paris or Berlin", user_id="ming")
    assert {hit.message.id for hit in hits if hit.outdated} == {"0"}
    shown = window(moved, "Do I live in Paris or in Berlin?")
    assert "user: I live in Paris [outdated: this has since changed]\n" in shown
    assert "user: I moved to Berlin\n" in shown


@pytest.mark.parametrize("by_tool", [False, True])
def test_a_fact_can_take_its_sources_with_it(moved, database, by_tool):
    (fact,) = moved.facts("ming")
    if by_tool:
        assert "so are the messages" in use(moved, "forget_fact", fact=fact.text, sources=True)
    else:
        erased = moved.forget(fact_id=fact.id, sources=True)
        assert (erased.facts, erased.messages) == (2, 2)
    assert [message.text for message in moved.history("old")] == ["I keep bees"]
    assert moved.facts("ming") == moved.search("Berlin", user_id="ming") == []
    assert b"Berlin" not in stored_bytes(database)


def test_the_tool_gives_facts_and_shows_which_lines_matched(memory):
    fact = memory.remember("Holds a voucher for shoes.", user_id="ming")
    memory.add(["My voucher is XY9.", ("ai", "Noted.")], thread_id="old", user_id="ming")
    lines = use(memory, "search_memory", query="voucher").splitlines()
    assert lines[:3] == ["<facts>", f"- [2026-03-02 {fact.id}] {fact.text}", "</facts>"]
    assert lines[-3:-1] == [
        "* [2026-03-02 archive:1] user: My voucher is XY9.",
        "[2026-03-02 archive:2] assistant: Noted.",
    ]
    assert "Nothing" in use(memory, "search_memory", query="voucher", until="2026-03-01")


def test_a_fact_prompt_replaces_what_counts_and_keeps_the_format(open_memory):
    reader = fact_reader(RULES)
    memory = open_memory(reader, fact_prompt="Keep only lasting facts about {towns}.")
    memory.add("I live in Paris", thread_id="old", user_id="ming")
    assert texts(memory.learn("ming")) == ["The user lives in Paris."]
    instructions = reader.calls[0][0].text
    assert instructions.startswith("Keep only lasting facts about {towns}.\n\n")
    assert '"sources"' in instructions and "preferences" not in instructions


@pytest.mark.parametrize(
    ("said", "calls"),
    [
        (["Hi!", "How do I sort a list?", "什麼是熵？", "Perfect, that worked"], 0),
        (["Hi!", "I live in Paris"], 1),
        (["Where can my daughter swim?"], 1),
        (["Vegetarian here."], 1),
        (["Ich wohne in Köln"], 1),
    ],
)
def test_a_new_thread_waits_for_extraction_only_if_there_may_be_a_fact(open_memory, said, calls):
    reader = fact_reader(RULES)
    memory = open_memory(reader)
    memory.add(said, thread_id="old", user_id="ming")
    window(memory)
    assert sum(map(is_fact_request, reader.calls)) == calls


def test_a_fact_dated_before_the_one_it_replaces_is_returned_as_ended(memory):
    new = memory.remember("Works in Oslo.", user_id="ming")
    before = new.valid_from - timedelta(days=30)
    old = memory.remember("Works in Rome.", user_id="ming", replaces=new.id, created_at=before)
    assert old.valid_until == new.valid_from
    assert [(fact.id, [was.id for was in fact.history]) for fact in memory.facts("ming")] == [
        (new.id, [old.id])
    ]
