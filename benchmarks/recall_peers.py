"""The peers that recall is measured against, each used as its own documentation shows."""

import logging
import os
import re
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from langchain_core.embeddings import Embeddings
from langgraph.store.base import BaseStore, PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import SqliteStore

from benchmarks.recall_data import USER
from langmem_rolling.recall.words import STOP_WORDS

Search = Callable[[str], list[int]]
"""From a question to the indexes of its best texts."""

# More messages than any window holds.
MOST = 400


def in_pairs(text: str) -> str:
    """Write each run of Chinese as its overlapping pairs, which FTS5 takes for words."""

    def pairs(run: re.Match[str]) -> str:
        return " " + " ".join(run[0][at : at + 2] for at in range(max(len(run[0]) - 1, 1))) + " "

    return re.sub("[\u4e00-\u9fff]+", pairs, text)


def fts5_table(connection: sqlite3.Connection, texts: list[str]) -> None:
    connection.execute("CREATE VIRTUAL TABLE said USING fts5(text, tokenize='porter unicode61')")
    with connection:
        rows = enumerate(map(in_pairs, texts))
        connection.executemany("INSERT INTO said (rowid, text) VALUES (?, ?)", rows)


def fts5_search(connection: sqlite3.Connection, question: str, limit: int = 10) -> list[int]:
    words = [w for w in re.findall(r"\w+", in_pairs(question).lower()) if w not in STOP_WORDS]
    rows = connection.execute(
        "SELECT rowid, text FROM said WHERE said MATCH ? ORDER BY rank LIMIT ?",
        [" OR ".join(f'"{word}"' for word in words) or '""', limit],
    )
    return [key for key, _ in rows]


def stores(
    embeddings: Embeddings, dimensions: int, folder: Path
) -> Iterator[tuple[str, BaseStore]]:
    index = {"embed": embeddings, "dims": dimensions, "fields": ["text"]}
    yield "InMemoryStore", InMemoryStore(index=index)
    if not hasattr(sqlite3.Connection, "enable_load_extension"):
        print("SqliteStore is left out: this build of Python can't load SQLite extensions.\n")
        return
    with SqliteStore.from_conn_string(str(folder / "store.db"), index=index) as store:
        store.setup()
        yield "SqliteStore", store


def fill_store(store: BaseStore, texts: list[str]) -> None:
    # InMemoryStore fails on a batch that holds one text twice.
    batch: dict[str, PutOp] = {}
    for at, text in enumerate(texts):
        if text in batch or len(batch) == 500:
            store.batch(list(batch.values()))
            batch = {}
        batch[text] = PutOp((USER,), str(at), {"text": text})
    store.batch(list(batch.values()))


@contextmanager
def fts5(texts: list[str]) -> Iterator[Search]:
    with closing(sqlite3.connect(":memory:")) as connection:
        fts5_table(connection, texts)
        yield lambda question: fts5_search(connection, question, MOST)


@contextmanager
def langgraph_store(texts: list[str], embeddings: Embeddings) -> Iterator[Search]:
    index = {"embed": embeddings, "dims": len(embeddings.embed_query("a")), "fields": ["text"]}
    fill_store(store := InMemoryStore(index=index), texts)
    yield lambda query: [int(item.key) for item in store.search((USER,), query=query, limit=MOST)]


@contextmanager
def mem0(texts: list[str], embeddings: Embeddings) -> Iterator[Search]:
    """Mem0's default install, with `infer=False`: its model is built, but never called."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(MEM0_TELEMETRY="False", MEM0_DIR=folder)
        from mem0 import Memory

        logging.getLogger("mem0").setLevel(logging.ERROR)
        store = {"path": folder, "embedding_model_dims": len(embeddings.embed_query("a"))}
        memory = Memory.from_config(
            {
                "llm": {"provider": "openai", "config": {"api_key": "unused"}},
                "embedder": {"provider": "langchain", "config": {"model": embeddings}},
                "vector_store": {"provider": "qdrant", "config": store},
                "history_db_path": ":memory:",
            }
        )
        for at, text in enumerate(texts):
            memory.add(text, user_id=USER, metadata={"at": at}, infer=False)

        def search(question: str) -> list[int]:
            found = memory.search(question, filters={"user_id": USER}, top_k=MOST)
            return [result["metadata"]["at"] for result in found["results"]]

        yield search
        memory.vector_store.client.close()
