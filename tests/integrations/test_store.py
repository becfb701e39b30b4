"""`memory.store()`: LangGraph's contract, search, lifetimes and bad input."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pytest
from langchain_core.embeddings import Embeddings
from langgraph.store.base import GetOp, InvalidNamespaceError, ListNamespacesOp, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import SqliteStore

from langmem_rolling import InvalidInputError
from langmem_rolling.integrations.store import checks
from langmem_rolling.recall import index
from langmem_rolling.storage import postings

NOTES = ("notes", "ming")


@pytest.fixture
def store(memory):
    return memory.store()


def keys(items):
    return [item.key for item in items]


def put_texts(store, namespace=NOTES, **texts):
    store.batch([PutOp(namespace, key, {"text": text}) for key, text in texts.items()])


class Topics(Embeddings):
    """Knows that some words are of food and some of travel."""

    def __init__(self):
        self.down, self.embedded = False, []

    def embed_query(self, text):
        if self.down:
            raise ConnectionError("down")
        words = text.split()
        topics = {"hungry", "pizza", "sushi"}, {"flight", "train"}
        return [*(sum(word in topic for word in words) for topic in topics), 0.3]

    def embed_documents(self, texts):
        vectors = list(map(self.embed_query, texts))
        self.embedded += texts
        return vectors


def random_op(rng):
    def namespace(least, labels=("a", "ab", "a%", "a_", "明")):
        return tuple(rng.choices(labels, k=rng.randint(least, 2)))

    roll, key = rng.random(), rng.choice(["k", "K", "键", "a.b"])
    colour = rng.choice(["red", "re", '"红"'])
    if roll < 0.45:
        value = {"n": rng.randint(0, 5), "colour": colour, "on": rng.random() < 0.5}
        return PutOp(namespace(1), key, value | {"inner": {"colour": "red"}})
    if roll < 0.55:
        return PutOp(namespace(1), key, None)
    if roll < 0.65:
        return GetOp(namespace(1), key)
    operator = rng.choice(["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"])
    filters = {"n": {operator: 3}}, {"colour": colour}, {"on": True, "n": 2}, {"gone": None}
    strings = {"colour": {"$eq": colour}}, {"colour": {"$ne": colour}}
    return SearchOp(namespace(0), rng.choice([None, *filters, *strings]), limit=1_000)


def comparable(result):
    if isinstance(result, list):
        return sorted(map(comparable, result), key=lambda item: item[:2])
    return result and (result.namespace, result.key, result.value)


@pytest.mark.parametrize("seed", range(2))
def test_random_batches_give_what_langgraphs_stores_give(store, seed):
    rng, in_memory = random.Random(seed), InMemoryStore()
    with SqliteStore.from_conn_string(":memory:") as sqlite:
        for _ in range(100):
            ops = [random_op(rng) for _ in range(rng.randint(1, 5))]
            ours = list(map(comparable, store.batch(ops)))
            assert ours == list(map(comparable, in_memory.batch(ops))), ops
            assert ours == list(map(comparable, sqlite.batch(ops))), ops
            # InMemoryStore also lists the namespaces that it has only been asked about.
            paths = [tuple(rng.choices(["a", "明", "*"], k=rng.randint(0, 2))) for _ in "ps"]
            asked = {"prefix": paths[0], "suffix": paths[1], "max_depth": rng.choice([None, 1, 2])}
            assert store.list_namespaces(**asked) == sorted(sqlite.list_namespaces(**asked)), asked


async def test_the_async_calls(store):
    await store.aput(NOTES, "k", {"text": "likes green tea"})
    assert (await store.aget(NOTES, "k")).value == {"text": "likes green tea"}
    assert keys(await store.asearch(("notes",), query="tea")) == ["k"]
    assert await store.alist_namespaces() == [NOTES]
    await store.adelete(NOTES, "k")
    assert await store.abatch([GetOp(NOTES, "k"), ListNamespacesOp()]) == [None, []]


def test_an_item_comes_back_whole_and_keeps_its_first_date(store, open_memory, clock):
    odd = "\0 \x1b \ud800 \\u0041 % ?"
    namespace, value = ("\x1b\ud800 %",), {odd: [odd, 2**80, 0.1, None, {}]}
    store.put(namespace, odd, {})
    assert store.get(namespace, odd).value == {}
    began = clock.now
    clock.advance(days=1)
    store.put(namespace, odd, value)
    (item,) = open_memory().store().search(())
    assert (item.namespace, item.key, item.value) == (namespace, odd, value)
    assert (item.created_at, item.updated_at, item.score) == (began, clock.now, None)


def test_nested_filters_and_dates(store):
    store.put(
        NOTES, "a", {"tags": ["x", "y"], "by": {"name": "Ann", "age": 30}, "on": "2026-01-05"}
    )
    store.put(NOTES, "b", {"tags": ["x"], "by": {"name": "Bo"}, "name": "Ann", "on": "2026-02-01"})
    numbers = {"数": 0.1, "text": "7", "a.b": 1, "odd": "\0\ud800"}
    store.put(NOTES, "a", store.get(NOTES, "a").value | numbers)
    for wanted in (
        {"tags": ["x", "y"]},
        {"by": {"name": "Ann"}},
        {"by": {"age": {"$gt": 18, "$lte": 30}}},
        {"by": {"$eq": {"age": 30, "name": "Ann"}}},
        {"on": {"$lt": "2026-01-31"}},
        {"数": {"$lte": 0.1}, "text": {"$lt": 8}, "a.b": True},
    ):
        assert keys(store.search(NOTES, filter=wanted)) == ["a"], wanted


@pytest.mark.parametrize("embedded", [False, True])
def test_pages_join_up_to_the_whole_result(open_memory, embedded):
    store = open_memory(embeddings=Topics() if embedded else None).store()
    texts = ["tea", "tea pizza", "tea tea train", "coffee"]
    store.batch(
        [PutOp(("n", str(n % 3)), str(n), {"text": texts[n % 4], "n": n}) for n in range(320)]
    )
    for asked, count in (
        ({}, 320),
        ({"filter": {"n": {"$lt": 30}}}, 30),
        ({"query": "tea"}, 320 if embedded else 240),
        ({"query": "tea", "filter": {"n": {"$lt": 40}}}, 40 if embedded else 30),
    ):
        whole = keys(store.search(("n",), limit=10**30, **asked))
        pages = [store.search(("n",), limit=70, offset=at, **asked) for at in range(0, 400, 70)]
        assert [key for page in pages for key in keys(page)] == whole
        assert len(whole) == len(set(whole)) == count
    assert store.search(("n",), limit=0) == []
    assert store.list_namespaces(limit=1, offset=1) == [("n", "1")]


def test_a_query_needs_no_embedder_in_english_or_chinese(store):
    put_texts(
        store, nuts="She is allergic to peanuts", cat="我養了一隻貓，叫豆豆", job="我在杭州当护士"
    )
    put_texts(store, order="Order ORD-4417 came late", other="Order ORD-5120 came late")
    put_texts(store, ("notes", "mingming"), theirs="allergic to peanuts and 猫")
    assert keys(store.search(NOTES, query="Is she allergic to a peanut?")) == ["nuts"]
    assert keys(store.search(NOTES, query="我的猫叫什么名字？")) == ["cat"]
    best, second = store.search(NOTES, query="order ORD-4417")
    assert best.key == "order" and 1 == best.score > second.score > 0
    assert set(keys(store.search(("notes",), query="peanuts"))) == {"nuts", "theirs"}
    assert store.search(NOTES, query="volcano") == store.search(("no",), query="peanuts") == []
    assert len(store.search(NOTES, query=" ")) == 5


def test_unmatched_items_can_follow_the_matches(memory):
    store = memory.store(unmatched=True)
    put_texts(store, old="tea", middle="coffee", new="milk")
    found = [(item.key, item.score) for item in store.search(NOTES, query="tea")]
    assert found == [("old", 1), ("new", None), ("middle", None)]


def test_index_says_which_fields_are_searched(store):
    value = {"title": "apples", "body": "pears", "parts": [{"text": "first\nplums"}]}
    indexes = {"all": None, "none": False, "title": ["title"], "deep": ["parts[*].text"]}
    for key, fields in (indexes | {"list": ["parts"], "absent": ["nothing"]}).items():
        store.put(NOTES, key, value, index=fields)
    assert set(keys(store.search(NOTES, query="apple"))) == {"all", "title"}
    assert set(keys(store.search(NOTES, query="pear"))) == {"all"}
    assert set(keys(store.search(NOTES, query="plum"))) == {"all", "deep", "list"}
    assert len(store.search(NOTES)) == 6


def test_the_index_follows_random_puts_and_deletes(store, monkeypatch):
    monkeypatch.setattr(postings, "_LARGEST_OF_ITEMS", 64)
    rng, held = random.Random(0), {}
    words = ["apple", "zebra", "kayak", "quartz", "豆腐"]
    for _ in range(60):
        changes = {str(rng.randrange(40)): rng.sample(words, rng.randint(0, 3)) for _ in range(4)}
        store.batch([PutOp(NOTES, k, {"t": v} if v else None) for k, v in changes.items()])
        held |= changes
        word = rng.choice(words)
        found = keys(store.search(NOTES, query=word, limit=100))
        assert sorted(found) == sorted(key for key in held if word in held[key])


def test_items_are_indexed_again_for_a_newer_analyser(store, open_memory, monkeypatch):
    put_texts(store, k="tea")
    analyse = index.analyse
    monkeypatch.setattr(index, "VERSION", index.VERSION + 1)
    monkeypatch.setattr(index, "analyse", lambda d, usual: analyse(d._replace(text="kayak"), usual))
    assert keys(open_memory().store().search((), query="kayak")) == ["k"]


def test_meaning_finds_what_shares_no_word(open_memory):
    embeddings = Topics()
    put_texts(open_memory().store(), ("notes", "bo"), before="sushi")
    store = open_memory(embeddings=embeddings).store()
    put_texts(store, food="pizza", trip="train 8841")
    store.put(NOTES, "hidden", {"text": "pizza"}, index=False)
    assert embeddings.embedded == ["text: train 8841", "text: pizza"]
    assert keys(store.search(NOTES, query="hungry")) == ["food", "trip"]
    assert keys(store.search(NOTES, query="8841"))[0] == "trip"
    store.delete(NOTES, "food")
    assert keys(store.search((), query="hungry")) == ["before", "trip"]


def test_a_failing_embedder_loses_nothing(open_memory):
    embeddings = Topics()
    store = open_memory(embeddings=embeddings).store()
    embeddings.down = True
    put_texts(store, food="pizza", trip="train")
    assert keys(store.search(NOTES, query="pizza")) == ["food"]
    embeddings.down = False
    assert keys(store.search(NOTES, query="hungry"))[0] == "food"


def test_an_item_expires_unless_it_is_read(store, clock):
    for key in ("got", "found", "peeked"):
        store.put(NOTES, key, {"text": key}, ttl=10)
    clock.advance(minutes=9)
    assert store.get(NOTES, "got") and store.search(NOTES, query="found")
    assert store.get(NOTES, "peeked", refresh_ttl=False)
    clock.advance(minutes=1)
    assert keys(store.search(NOTES, refresh_ttl=False)) == ["found", "got"]
    assert store.get(NOTES, "peeked") is None and store.search(NOTES, query="peeked") == []
    clock.advance(minutes=9)
    assert store.search(NOTES) == store.list_namespaces() == []
    assert (store.sweep_ttl(), store.sweep_ttl()) == (3, 0)


@pytest.mark.parametrize("ttl", [5, {"default_ttl": 5, "refresh_on_read": False}])
def test_a_default_lifetime_and_a_write_that_sweeps(memory, clock, ttl):
    store = memory.store(ttl=ttl)
    store.put(NOTES, "brief", {})
    store.put(NOTES, "lasting", {}, ttl=None)
    clock.advance(minutes=4)
    assert store.get(NOTES, "brief")
    clock.advance(minutes=4)
    assert bool(store.get(NOTES, "brief", refresh_ttl=False)) == (ttl == 5)
    clock.advance(minutes=4)
    store.put(("other",), "k", {})
    assert (store.sweep_ttl(), keys(store.search(NOTES))) == (0, ["lasting"])


def nested(depth):
    return {"in": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("op", "cause"),
    [
        (PutOp(NOTES, "k", {"at": datetime(2026, 1, 1)}), "only what JSON can.*datetime"),
        (PutOp(NOTES, "k", {"n": float("nan")}), "only what JSON can"),
        (PutOp(NOTES, "k", {"by": {1: "one"}}), "keys must be strings"),
        (PutOp(NOTES, "k", nested(300)), "nested more than 200"),
        (PutOp(NOTES, "k", "text"), "must be a dict, not str"),
        (PutOp(NOTES, "k", {"t": "明" * 400}), "takes 1,208 bytes as JSON, and the limit is 1,000"),
        (PutOp(NOTES, "k" * 2_049, {}), "key takes 2,049 bytes"),
        (PutOp(NOTES, "k", {}, index="text"), "index must be a list"),
        (PutOp(NOTES, "k", {}, ttl=timedelta(1)), "number of minutes"),
        (PutOp("notes", "k", {}), "tuple of labels"),
        (PutOp((), "k", {}), "can't be empty"),
        (SearchOp(NOTES, {"n": {"$in": [1]}}), "no operator '.in'"),
        (SearchOp(NOTES, limit=-1), "limit must be"),
        ("get", "four operations"),
    ],
)
def test_a_bad_operation_refuses_its_whole_batch(store, monkeypatch, op, cause):
    monkeypatch.setattr(checks, "MAX_VALUE_BYTES", 1_000)
    with pytest.raises(InvalidInputError, match=cause):
        store.batch([PutOp(NOTES, "good", {}), op])
    assert store.search(()) == []


def test_bad_options_and_labels(memory, store):
    for options in ({"owner": "ming"}, {"ttl": -1}, {"ttl": {"minutes": 5}}):
        with pytest.raises(InvalidInputError, match=next(iter(options))):
            memory.store(**options)
    with pytest.raises(InvalidNamespaceError):
        store.batch([PutOp(("a\0b",), "k", {})])


def test_writers_and_an_erasure_at_once(open_memory):
    memories = [open_memory() for _ in range(3)]

    def work(number):
        store, rng = memories[number].store(owner=lambda ns: ns[0]), random.Random(number)
        for _ in range(25):
            places = [(rng.choice("uv"), rng.choice("ab")) for _ in range(3)]
            store.batch([PutOp(ns, "k", rng.choice([None, {"t": "tea"}])) for ns in places])
            if rng.random() < 0.2:
                memories[number].forget(user_id="u", scrub=False)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    store = memories[0].store()
    assert comparable(store.search((), query="tea")) == comparable(store.search(()))
    memories[0].forget(user_id="u"), memories[0].forget(user_id="v")
    assert store.search(()) == []
