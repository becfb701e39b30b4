import sys
import threading

import pytest
from langchain_core.embeddings import DeterministicFakeEmbedding, Embeddings
from langchain_core.messages import HumanMessage

from langmem_rolling import InvalidInputError, MissingExtraError, RollingMemory
from langmem_rolling.recall.local import LocalEmbeddings
from langmem_rolling.storage import sqlite_vectors
from tests.support.chats import chat
from tests.support.openai_server import OpenAIServer

MING = {"thread_id": "t", "user_id": "ming"}
DOG, CAR = "My spaniel snores.", "The Skoda stalls."


class Concepts(Embeddings):
    """Knows that a spaniel is a dog and a Skoda a car. `before` runs ahead of each call."""

    def __init__(self, model="concepts", padding=0, before=lambda texts: None):
        self.model, self.padding, self.before = model, padding, before
        self.documents = []

    def embed_query(self, text):
        self.before([text])
        return self._vector(text)

    def embed_documents(self, texts):
        self.before(texts)
        self.documents.append(texts)
        return list(map(self._vector, texts))

    def _vector(self, text):
        known = [float(a in text or b in text) for a, b in (("dog", "spaniel"), ("car", "Skoda"))]
        vector = [*known, 0.0 if any(known) else 1.0, *[0.0] * self.padding]
        return vector[::-1] if self.model == "reversed" else vector


def found(memory, query, **where):
    return [hit.message.text for hit in memory.search(query, **where or {"user_id": "ming"})]


def recalled(memory, question):
    context = memory.prepare([question], thread_id=question, user_id="ming")
    return [hit.message.text for hit in context.recalled]


def refuse(texts):
    raise ConnectionError("down")


async def test_a_message_is_found_by_meaning_alone(open_memory):
    memory = open_memory(embeddings=Concepts())
    await memory.aadd([DOG, *chat(10), CAR], **MING)
    memory.add(["Her dog bites."], thread_id="other", user_id="ming")
    memory.add(["His dog digs."], thread_id="theirs", user_id="bo")
    assert (await memory.asearch("car", user_id="ming"))[0].message.text == CAR
    assert found(memory, "dog", thread_id="t")[0] == DOG
    assert found(memory, "spaniel", user_id="bo") == ["His dog digs."]
    assert recalled(memory, "How is the car?")[0] == CAR


def test_each_text_is_embedded_once_and_in_batches(open_memory):
    embeddings, messages = Concepts(), chat(100)
    open_memory(embeddings=embeddings).add(messages, **MING)
    found(open_memory(embeddings=(later := Concepts())), "dog")
    assert sorted(text for batch in embeddings.documents for text in batch) == sorted(
        message.text.strip() for message in messages
    )
    assert len(embeddings.documents) == 4
    assert later.documents == []


@pytest.mark.parametrize("other", [{"model": "reversed"}, {"padding": 5}])
def test_another_embedder_starts_afresh(open_memory, other):
    open_memory(embeddings=Concepts()).add([DOG, *chat(10), CAR], **MING)
    assert found(open_memory(embeddings=Concepts(**other)), "dog")[0] == DOG
    assert found(open_memory(embeddings=Concepts()), "car")[0] == CAR


def test_the_later_part_of_a_long_message_has_a_vector_too(open_memory):
    memory, text = open_memory(embeddings=Concepts()), "Nothing new. " * 300 + DOG
    memory.add([text, *chat(10)], **MING)
    assert found(memory, "dog")[0] == text


def test_one_memory_sees_what_another_writes_and_erases(open_memory):
    reader, writer = open_memory(embeddings=Concepts()), open_memory(embeddings=Concepts())
    writer.add([DOG], thread_id="dog", user_id="ming")
    assert found(reader, "dog") == [DOG]
    writer.add([CAR], thread_id="car", user_id="ming")
    writer.forget(thread_id="dog")
    writer.add(["Rain."], thread_id="dog", user_id="ming")
    assert (found(reader, "dog"), found(reader, "car")) == ([], [CAR])


@pytest.mark.parametrize("change", ["erased", "revised"])
def test_a_vector_for_text_that_went_during_the_call_is_dropped(open_memory, change):
    other = open_memory()

    def meanwhile(texts):
        if DOG in texts and change == "erased":
            other.forget(thread_id="t")
            other.add([CAR], **MING)
        elif DOG in texts:
            other.prepare([HumanMessage(CAR, id="m")], **MING)

    memory = open_memory(embeddings=Concepts(before=meanwhile))
    memory.add([HumanMessage(DOG, id="m")], **MING)
    assert (found(memory, "dog"), found(memory, "car")) == ([], [CAR])


@pytest.mark.parametrize("fault", ["raises", "hangs", "is short", "is not a number"])
def test_a_failing_embedder_leaves_keywords_and_is_caught_up(open_memory, caplog, fault):
    embeddings, released = Concepts(), threading.Event()
    if fault in ("raises", "hangs"):
        embeddings.before = refuse if fault == "raises" else lambda texts: released.wait()
    else:
        embeddings._vector = lambda text: [] if fault == "is short" else [float("nan")]
    memory = open_memory(embeddings=embeddings, timeout=0.1 if fault == "hangs" else 60)
    memory.add([DOG], **MING)
    assert recalled(memory, "Who snores?") == [DOG]
    assert "Embedding failed" in caplog.text
    released.set()
    vars(embeddings).pop("_vector", None)
    embeddings.before = lambda texts: None
    assert found(memory, "dog") == [DOG]


def test_turns_stop_waiting_for_an_embedder_that_keeps_hanging(open_memory):
    calls = []

    def time_out(texts):
        calls.append(texts)
        raise TimeoutError

    memory = open_memory(embeddings=Concepts(before=time_out))
    memory.add([DOG], **MING)
    assert [DOG in recalled(memory, f"Who snores, {n}?") for n in range(2)] == [True, True]
    assert len(calls) == 3


def test_one_refused_text_holds_up_no_other(open_memory):
    embeddings = Concepts(before=lambda texts: "poison" in texts and refuse(texts))
    memory = open_memory(embeddings=embeddings)
    memory.add([DOG, "poison"], **MING)
    assert [found(memory, "dog")[:1] for _ in range(8)][-1] == [DOG]


def test_a_turn_takes_only_the_newest_of_a_backlog(open_memory, monkeypatch):
    monkeypatch.setattr("langmem_rolling.recall.engine._TURN_BACKLOG_SECONDS", 1e-9)
    open_memory().add([*chat(200), DOG], **MING)
    memory = open_memory(embeddings=(embeddings := Concepts()))
    assert recalled(memory, "How is the dog?")[0] == DOG
    assert len(embeddings.documents) == 1


def test_an_exact_word_survives_an_embedder_that_gives_noise(open_memory):
    memory = open_memory(embeddings=DeterministicFakeEmbedding(size=8))
    memory.add(chat(16), **MING)
    for number in range(16):
        assert memory.search(f"q{number}x", user_id="ming")[0].message.id == f"u{number}"


def test_the_cache_of_indexes_is_bounded(monkeypatch):
    monkeypatch.setattr(sqlite_vectors, "_CACHE_SCOPES", 3)
    with RollingMemory(database=":memory:", embeddings=Concepts()) as memory:
        for user in "abcdef":
            memory.add([DOG], thread_id=user, user_id=user)
        assert [found(memory, "dog", user_id=user) for user in "abcdefa"] == [[DOG]] * 7
        assert len(memory._core.recall._meaning._vectors._indexes) == 3


def test_openai_by_name_is_sent_plain_text_within_its_limits(monkeypatch):
    with OpenAIServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        with RollingMemory(database=":memory:", embeddings="openai:small") as memory:
            memory.add([DOG + "\ud800", "", *(f"{n}" + "龘" * 20_000 for n in range(3))], **MING)
            assert found(memory, "spaniel")[0] == DOG + "\ud800"
    texts = [text for body in server.sent_to("small") for text in body["input"]]
    assert DOG + "\ufffd" in texts
    assert all(0 < len(text.encode()) < 8_191 for text in texts)


@pytest.mark.parametrize("option", ["minilm", "nobody:model", 3, lambda text: [1.0]])
def test_a_wrong_option_is_refused(option):
    with pytest.raises(InvalidInputError, match="embeddings"):
        RollingMemory(database=":memory:", embeddings=option)


def test_local_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(MissingExtraError, match='"local" extra'):
        RollingMemory(database=":memory:", embeddings="local")


@pytest.fixture
def local_model():
    try:
        LocalEmbeddings().embed_query("ready")
    except (ImportError, OSError) as error:
        pytest.skip(f"the local model is missing: {error}")


@pytest.mark.usefixtures("local_model")
def test_the_local_model_knows_english_and_leaves_chinese_to_keywords():
    with RollingMemory(database=":memory:", embeddings="local") as memory:
        for text in (DOG, CAR, "I play the oboe.", "Rent is due.", "我的貓叫豆腐", "明天要開會"):
            memory.add([text], thread_id=text, user_id="ming")
        assert recalled(memory, "Which musical instrument?") == ["I play the oboe."]
        assert recalled(memory, "Explain photosynthesis.") == []
        assert found(memory, "猫叫什么") == ["我的貓叫豆腐"]


@pytest.mark.usefixtures("local_model")
def test_the_local_model_reads_a_dense_passage_to_its_end():
    figures = " ".join(f"{n}.{n % 7}," for n in range(100, 190))
    with RollingMemory(database=":memory:", embeddings="local") as memory:
        for text in ("I grew up in Tromso, by the sea. ", "The printer needs toner. "):
            memory.add(f"{figures} {text * 5}", thread_id=text, user_id="ming")
        hit = memory.search("Where did I spend my childhood?", user_id="ming")[0]
    assert (hit.thread_id[:6], hit.reason) == ("I grew", "meaning")


@pytest.mark.usefixtures("local_model")
def test_the_multilingual_option_embeds_every_script_under_its_own_name(monkeypatch, tmp_path):
    """The English model's files stand in for the other's 470 MB, which have the same form."""
    asked = []

    def fetch(self, name):
        asked.append((self.model, name))
        return english(LocalEmbeddings(), name)

    english = LocalEmbeddings._fetch
    monkeypatch.setattr(LocalEmbeddings, "_fetch", fetch)
    with RollingMemory(database=tmp_path / "m.db", embeddings="local-multilingual") as memory:
        memory.add("我的貓叫豆腐", thread_id="t", user_id="ming")
        with memory._core.database.read() as session:
            ((embedder,),) = session.execute("SELECT embedder FROM memory_vectors")
    model = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    assert asked == [(model, "tokenizer.json"), (model, "onnx/model.onnx")]
    assert embedder == f"LocalEmbeddings:{model}:384"


class Slight(Concepts):
    """Finds a spaniel a little like a dog: a cosine of 0.3."""

    def _vector(self, text):
        return [0.3, 0.954] if "spaniel" in text else [float("dog" in text), 0.0]


@pytest.mark.parametrize(
    ("said", "asked", "expected"),
    [
        ("I dislike spaniels.", "Pick a dog.", True),
        ("I dislike spaniels.", "Who bred the first sheepdog?", False),
        ("Next door is a spaniel.", "Pick a dog.", False),
    ],
)
def test_a_request_needs_less_likeness_to_recall_a_preference(open_memory, said, asked, expected):
    memory = open_memory(embeddings=Slight())
    memory.add([*chat(10), said], **MING)
    assert (said in recalled(memory, asked)) == expected
