"""Which vocabulary counts, and when one is fetched."""

import hashlib
import threading

import pytest
import tiktoken.load
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.language_models import GenericFakeChatModel
from langchain_openai import ChatOpenAI

from langmem_rolling.window import vocabulary
from langmem_rolling.window.estimate import estimate
from langmem_rolling.window.tokens import make_counter
from tests.support.vocabularies import encodings, higher_count

CHINESE = "我上個月搬到臺南，妹妹的婚禮訂在六月十四號。"


def chat(name):
    return ChatOpenAI(model=name, api_key="none", base_url="http://127.0.0.1:9/v1")


@pytest.fixture
def downloads(monkeypatch, tmp_path):
    """The addresses that tiktoken asked for, with an empty cache and no network."""
    asked = []

    def refuse(url):
        asked.append(url)
        raise OSError("no network")

    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(tiktoken.load, "read_file", refuse)
    monkeypatch.setattr(vocabulary, "_fetched", {})
    return asked


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("openai:gpt-5-mini", "o200k_base"),
        ("azure_openai:gpt-4o", "o200k_base"),
        ("gpt-4.1", "o200k_base"),
        ("o3", "o200k_base"),
        ("ft:gpt-4o-mini:acme::7", "o200k_base"),
        ("gpt-4-turbo", "cl100k_base"),
        ("gpt-3.5-turbo", "cl100k_base"),
        ("anthropic:claude-sonnet-4-5", None),
        ("ollama:gpt-oss:20b", None),
        ("openai:qwen3", None),
        ("gpt4all", None),
        (None, None),
    ],
)
def test_a_models_name_gives_its_encoding(model, name):
    assert vocabulary.name_for(model) == name


def test_a_wrapped_model_keeps_its_encoding():
    model = chat("gpt-4")
    wrapped = [model, model.bind(stop=["x"]), model.with_retry(), model.with_fallbacks([chat("x")])]
    assert [vocabulary.name_for(each) for each in wrapped] == ["cl100k_base"] * 4


def test_defaults_and_other_makers_models_fetch_nothing(downloads):
    counter = make_counter(None)
    others = [chat("smollm2"), GenericFakeChatModel(messages=iter([]))]
    counters = [counter, *map(counter.for_model, others)]
    assert [each.text(CHINESE) for each in counters] == [estimate(CHINESE)] * 3
    assert downloads == []


def test_a_damaged_cache_is_not_fetched_again_by_default(downloads, tmp_path):
    url = "https://openaipublic.blob.core.windows.net/encodings/o200k_base.tiktoken"
    (tmp_path / hashlib.sha1(url.encode()).hexdigest()).write_text("cut short")
    assert make_counter(None).text(CHINESE) == estimate(CHINESE)
    assert downloads == []


def test_a_named_vocabulary_is_asked_for_once_and_not_before_it_is_needed(downloads, caplog):
    counters = [make_counter("o200k_base"), make_counter(None, "openai:gpt-5-mini")]
    assert downloads == []
    assert [counter.text(CHINESE) for counter in counters] == [estimate(CHINESE)] * 2
    assert [url.rpartition("/")[2] for url in downloads] == ["o200k_base.tiktoken"]
    assert caplog.text.count("o200k_base could not be fetched") == 1


def test_a_download_that_hangs_is_given_up(downloads, monkeypatch, caplog):
    released = threading.Event()
    monkeypatch.setattr(tiktoken.load, "read_file", lambda url: released.wait() and b"")
    monkeypatch.setattr(vocabulary, "FETCH_SECONDS", 0.05)
    try:
        assert make_counter("cl100k_base").text(CHINESE) == estimate(CHINESE)
        assert "cl100k_base" in vocabulary.names()  # tiktoken's lock is free
    finally:
        released.set()
    assert "TimeoutError" in caplog.text


def test_with_no_model_a_text_counts_as_under_the_dearer_vocabulary():
    exact = higher_count(CHINESE)
    assert make_counter(None).text(CHINESE) == exact < estimate(CHINESE)


def test_the_agents_model_picks_the_vocabulary_unless_the_user_has():
    newer, older = (len(encoding.encode_ordinary(CHINESE)) for encoding in encodings())
    assert newer < older
    counter = make_counter(None, "openai:gpt-5-mini")
    assert counter.text(CHINESE) == newer
    assert counter.for_model(chat("gpt-4")).text(CHINESE) == older
    assert counter.for_model(chat("smollm2")).text(CHINESE) == older
    assert counter.for_model(chat("gpt-5")) is counter.for_model(chat("gpt-4o"))
    assert make_counter("o200k_base").for_model(chat("gpt-4")).text(CHINESE) == newer


@pytest.mark.parametrize("unit", ["An ordinary line, of 12 words.\n", CHINESE, "a", "   x", "1"])
def test_counting_in_pieces_is_never_under_the_whole(unit):
    text = unit * (20_000 // len(unit))
    for encoding in encodings():
        whole = len(encoding.encode_ordinary(text))
        assert whole <= vocabulary.exact(encoding, text) <= whole + 12


@given(st.lists(st.sampled_from([" ", " ", "\n", "\t", "\u3000", "the", "'s", "12", ".", "臺南"])))
def test_counting_word_by_word_gives_the_count_of_the_whole(parts):
    text = "".join(parts)
    assert vocabulary.largest_count(tuple(encodings()), text) == higher_count(text)


def test_text_that_breaks_tiktoken_is_counted():
    encodings()
    counter = make_counter("o200k_base")
    assert counter.text("<|endoftext|>") == 7
    assert counter.text("a\ud800") == 2
    assert 7_000 < counter.text(" " * 1_100_000 + "x") < 11_000
