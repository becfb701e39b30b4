"""Times search beside plain FTS5 and LangGraph's stores, at one user's 10,000 and 100,000 messages.

python -m benchmarks.search DATA_FOLDER [SIZE ...]
"""

import gc
import random
import re
import sqlite3
import statistics
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import psutil
from langchain_core.embeddings import Embeddings

from benchmarks.recall_data import USER, data_sets, print_table
from benchmarks.recall_peers import fill_store, fts5_search, fts5_table, stores
from langmem_rolling import RollingMemory

DIMENSIONS = 384
THREAD = 100
QUESTIONS = 200
PEER_QUESTIONS = 5
NOW = datetime(2025, 1, 1, tzinfo=UTC)


class Noise(Embeddings):
    """Random vectors, which cost a search as much as real ones and next to nothing to make."""

    def __init__(self) -> None:
        self._pool = np.random.default_rng(0).standard_normal(2**20, np.float32)

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text: str) -> list[float]:
        start = zlib.crc32(text.encode()) % (len(self._pool) - DIMENSIONS)
        return self._pool[start : start + DIMENSIONS].tolist()


def corpus(folder: Path, size: int) -> tuple[list[str], list[str]]:
    """Return messages made of the English histories' sentences, shuffled, and their questions."""
    histories = [history for _, histories in data_sets(folder) for history in histories]
    english = [h for h in histories if all(q["question"][0].isascii() for q in h.questions)]
    said = [re.split(r"(?<=[.!?]) ", m["content"]) for h in english for m in h.messages]
    sentences = [sentence for message in said for sentence in message]
    draw = random.Random(0)
    texts = [" ".join(draw.choices(sentences, k=len(draw.choice(said)))) for _ in range(size)]
    questions = [q["question"] for history in english for q in history.questions]
    return texts, draw.sample(questions, min(QUESTIONS, len(questions)))


def fill(memory: RollingMemory, texts: list[str]) -> None:
    for start in range(0, len(texts), THREAD):
        said = texts[start : start + THREAD]
        messages = [("ai" if at % 2 else "user", text) for at, text in enumerate(said)]
        moment = NOW - timedelta(minutes=10 * (len(texts) - start))
        memory.add(messages, thread_id=str(start), user_id=USER, created_at=moment)


def timed(searches: dict[str, Callable[[str], object]], questions: list[str]) -> dict[str, list]:
    """Return each search's milliseconds of CPU. They take turns, to share any drift."""
    times: dict[str, list] = {name: [] for name in searches}
    for search in searches.values():
        search(questions[0])
    for question in questions:
        for name, search in searches.items():
            started = time.process_time()
            search(question)
            times[name].append(1_000 * (time.process_time() - started))
    return times


def figures(times: list[float]) -> list[str]:
    return [f"{statistics.median(times):.2f}", f"{np.percentile(times, 95):.2f}"]


def measure(texts: list[str], questions: list[str], folder: Path) -> None:
    options = {"database": folder / "memory.db", "clock": lambda: NOW}
    with RollingMemory(embeddings=Noise(), **options) as memory:
        fill(memory, texts)
    with (
        RollingMemory(**options) as keyword,
        RollingMemory(embeddings=Noise(), **options) as hybrid,
        closing(sqlite3.connect(folder / "fts5.db")) as fts5,
    ):
        fts5_table(fts5, texts)
        gc.collect()
        before, started = psutil.Process().memory_info().rss, time.process_time()
        hybrid.search(questions[0], user_id=USER)
        first = time.process_time() - started
        grown = (psutil.Process().memory_info().rss - before) / 1e6
        times = timed(
            {
                "plain FTS5": lambda question: fts5_search(fts5, question),
                "ours, keyword": lambda question: keyword.search(question, user_id=USER),
            },
            questions,
        )
        times |= timed({"ours, hybrid": lambda q: hybrid.search(q, user_id=USER)}, questions)
    for name, store in stores(Noise(), DIMENSIONS, folder):
        # At 100,000 this store's lists of floats take over a gigabyte.
        if name != "InMemoryStore" or len(texts) <= 20_000:
            fill_store(store, texts)
            search = {name: lambda q, store=store: store.search((USER,), query=q, limit=10)}
            times |= timed(search, questions[:PEER_QUESTIONS])
    print(f"## {len(texts):,} messages\n")
    print_table(["", "median ms", "p95 ms"], {name: figures(ms) for name, ms in times.items()})
    median = {name: statistics.median(ms) for name, ms in times.items()}
    keyword_ms, hybrid_ms = median["ours, keyword"], median["ours, hybrid"]
    print(f"- Keyword search takes {keyword_ms / median['plain FTS5']:.1f} times as long as FTS5.")
    for name in filter(lambda name: name.endswith("Store"), median):
        print(f"- Hybrid search is {median[name] / hybrid_ms:.0f} times as fast as {name}.")
    print(f"- The first hybrid search took {first:.2f} s, and {grown:.0f} MB.\n", flush=True)


def main(data: str, *sizes: str) -> None:
    for size in map(int, sizes or (10_000, 100_000)):
        with tempfile.TemporaryDirectory() as folder:
            measure(*corpus(Path(data), size), Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
