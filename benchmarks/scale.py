"""A million messages over 1,000 users: does one user pay for the others?

python -m benchmarks.scale DATA [--keep FILE] [--users N]

DATA holds recall/*.jsonl. Every user's messages come from those histories, so all users share
their words. Building the archive takes most of the time: --keep saves it for the next run.
"""

import argparse
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain, cycle, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.backends import BACKENDS, empty, heading, own_server, row
from langmem_rolling import RollingMemory
from langmem_rolling.storage import threads
from langmem_rolling.storage.columns import EVERYWHERE
from langmem_rolling.storage.connect import connect, vectors_for
from langmem_rolling.storage.vectors import Vector
from langmem_rolling.transfer.to_postgres import transfer
from tests.support.postgres import run_sql

THREADS, THREAD_LENGTH = 10, 100


class History(NamedTuple):
    messages: list[dict[str, Any]]
    questions: list[str]


def read_histories(folder: Path) -> Iterator[History]:
    """Yield each history, filled up from the others in its file."""
    for path in sorted((folder / "recall").glob("*.jsonl")):
        found = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
        for first, history in enumerate(found):
            talks = chain.from_iterable(h["threads"] for h in found[first:] + found[:first])
            said = cycle(message for thread in talks for message in thread["messages"])
            messages = [
                {"role": m["role"], "name": m.get("name"), "content": m["content"]}
                for m in islice(said, THREADS * THREAD_LENGTH)
            ]
            yield History(messages, [q["question"] for q in history["questions"]])


def build(location: str, histories: list[History], users: list[int]) -> None:
    """Add the users' threads in rounds, so that no user's rows lie together. It can resume."""
    with RollingMemory(database=location) as memory:
        for thread in range(THREADS):
            for user in users:
                name, start = f"{user}/{thread}", thread * THREAD_LENGTH
                said = histories[user % len(histories)].messages[start : start + THREAD_LENGTH]
                if not memory.history(name):
                    memory.add(said, thread_id=name, user_id=str(user))


def timed(work: Callable[..., object], *arguments: Any, **options: Any) -> float:
    started = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - started


def compare(
    crowded: RollingMemory, alone: RollingMemory, user: int, history: History
) -> Iterator[tuple[str, float, float]]:
    """Yield the seconds that the same work takes for a user alone, and among all the others."""

    def search(memory: RollingMemory, question: str) -> None:
        memory.search(question, user_id=str(user))

    def turn(memory: RollingMemory, question: str) -> None:
        memory.prepare(question, thread_id=f"{user}/0", user_id=str(user))

    for work, questions in ((search, history.questions[:100]), (turn, history.questions[:15])):
        for number, question in enumerate(questions):
            # Whichever goes second finds the question's words in a cache.
            order = (alone, crowded) if number % 2 else (crowded, alone)
            seconds = {memory: timed(work, memory, question) for memory in order}
            yield work.__name__, seconds[alone], seconds[crowded]


def milliseconds(seconds: Any) -> str:
    return " / ".join(f"{1000 * value:.1f}" for value in np.percentile(seconds, [50, 95]))


def report(crowded: dict[str, str], histories: list[History], users: int, server: Any) -> None:
    columns = ("back end", "call", "calls", "alone", "among all", "ratio of the p95s")
    heading("One user's calls, median / p95 in ms", *columns)
    for backend, location in crowded.items():
        times: dict[str, list[list[float]]] = {}
        with RollingMemory(database=location) as memory:
            for user, history in enumerate(histories[:users]):
                with empty(backend, server) as own:
                    build(own, histories, [user])
                    if backend == "PostgreSQL":
                        run_sql(own, "ANALYZE")
                    with RollingMemory(database=own) as alone:
                        for name, *pair in compare(memory, alone, user, history):
                            times.setdefault(name, []).append(pair)
        for name, pairs in times.items():
            few, many = np.transpose(pairs)
            ratio = np.percentile(many, 95) / np.percentile(few, 95)
            row(backend, name, len(pairs), milliseconds(few), milliseconds(many), f"{ratio:.2f}")

    heading("Erasing one user", "back end", "seconds")
    for backend, location in crowded.items():
        with RollingMemory(database=location) as memory:
            row(backend, f"{timed(memory.forget, user_id='0'):.2f}")


def vector_search(location: str, sizes: tuple[int, ...]) -> Iterator[str]:
    """Time the back end's search alone, as one user's vectors grow to each size."""
    values = np.random.default_rng(0).normal(0, 384**-0.5, (sizes[-1], 384)).astype(np.float32)
    with closing(connect(location)) as database:
        with database.write() as session:
            vectors, scope = vectors_for(session), threads.ensure_scope(session, "user")
            vectors.install(session)
        for start, stop in pairwise((0, *sizes)):
            with database.write() as session:
                new = [Vector(place, 0, values[place]) for place in range(start, stop)]
                vectors.insert(session, scope, "random", new)
            with database.read() as session:
                search = partial(vectors.nearest, session, scope, "random")
                yield milliseconds(
                    [timed(search, query, 50, EVERYWHERE) for query in values[:41]][1:]
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--keep", metavar="FILE")
    parser.add_argument("--users", type=int, default=1_000)
    options = parser.parse_args()
    histories = list(read_histories(options.data))
    with ExitStack() as stack:
        path = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "memory.db")
        built = options.keep or path
        if not os.path.exists(built):
            build(f"{built}.part", histories, list(range(options.users)))
            os.rename(f"{built}.part", built)
        if options.keep:
            shutil.copy(built, path)
        server = stack.enter_context(own_server())
        url = stack.enter_context(empty("PostgreSQL", server))
        moving = timed(transfer, path, url)
        ((messages, size),) = run_sql(
            url, "SELECT count(*), pg_database_size(current_database()) FROM memory_messages"
        )
        heading("The archive", "messages", "users", "SQLite", "PostgreSQL", "the transfer")
        on_disk = [f"{count / 1e6:,.0f} MB" for count in (os.path.getsize(path), size)]
        row(messages, options.users, *on_disk, f"{moving:.0f} s")
        report(dict(zip(BACKENDS, (path, url), strict=True)), histories, options.users, server)

        sizes = (1_000, 10_000, 100_000)
        title = "The nearest of one user's vectors of 384, median / p95 in ms"
        heading(title, "back end", *(f"{size:,}" for size in sizes))
        for backend in BACKENDS:
            with empty(backend, server) as location:
                row(backend, *vector_search(location, sizes))


if __name__ == "__main__":
    main()
