"""What a turn costs in CPU, disk and memory as a conversation grows.

    python -m benchmarks.turns [FOLDER] [--turns 100 200 1000 10000]

The messages are those of the real chats in FOLDER/recall/realtalk.jsonl, or else generated words.
Each contender has a process of its own, so that its CPU time and its memory are its alone.
The timed turns alternate one by one, so that the machine's drift falls on all alike.
"""

import argparse
import json
import multiprocessing
import random
import re
import resource
import sqlite3
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import cycle, pairwise, product
from multiprocessing.connection import Connection
from pathlib import Path
from pydoc_data.topics import topics
from types import FrameType
from typing import Any
from unittest.mock import patch

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite import SqliteSaver

import langmem_rolling
from langmem_rolling import RollingMemory

LIMIT = 4_000
MESSAGE_CHARACTERS = 150
SUMMARY_CHARACTERS = 600
TIMED_TURNS = 300
"""How many turns before a mark are averaged, so that those which compress count too."""
COUNTED_TURNS = 100
"""How many turns have their statements, transactions and files counted, after as many more."""

FLOOR, PEER, OURS = "floor", "SummarizationMiddleware", "ours"
ALONE, UNTRIMMED = "our checkpointer alone", "ours, trim=False"


def generated(seed: int, characters: int) -> Iterator[str]:
    """Yield English words at their natural frequencies, so that recall has matches to rank."""
    words = re.findall(r"\b[a-z]+\b", " ".join(topics.values()))
    chance = random.Random(seed)
    while True:
        yield " ".join(chance.choices(words, k=characters // 2))[: characters - 1] + "."


def script(folder: Path | None) -> tuple[Iterator[str], Iterator[str], Iterator[str]]:
    """Return endless questions, replies and summaries."""
    if folder is None:
        sizes = {3: MESSAGE_CHARACTERS, 1: MESSAGE_CHARACTERS, 2: SUMMARY_CHARACTERS}
        questions, replies, summaries = (generated(*each) for each in sizes.items())
        return questions, replies, summaries
    with (folder / "recall" / "realtalk.jsonl").open(encoding="utf-8") as lines:
        threads = [thread for line in lines for thread in json.loads(line)["threads"]]
    said = [one["content"] for thread in threads for one in thread["messages"] if one["content"]]
    passages = (" ".join(said[at : at + 20])[:SUMMARY_CHARACTERS] for at in range(0, len(said), 20))
    return cycle(said[::2]), cycle(said[1::2]), cycle(passages)


class Scripted(BaseChatModel):
    """Answers at once, so that all the time measured is spent around the model."""

    replies: Any

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _generate(self, messages: Any, *args: Any, **kwargs: Any) -> ChatResult:
        asks_for_facts = "JSON" in messages[0].text
        text = '{"facts": []}' if asks_for_facts else next(self.replies)
        return ChatResult(generations=[ChatGeneration(message=AIMessage(text))])


def build(name: str, path: Path, data: Path | None, stack: ExitStack) -> Callable[[], object]:
    """Return a function that takes the next turn with the contender's agent."""
    questions, replies, summaries = script(data)
    model, writer = Scripted(replies=replies), Scripted(replies=summaries)
    middleware: list[Any]
    if name in (FLOOR, PEER):
        saver: Any = stack.enter_context(SqliteSaver.from_conn_string(str(path)))
        middleware = [SummarizationMiddleware(writer, trigger=("tokens", LIMIT))]
    else:
        memory = stack.enter_context(RollingMemory(writer, database=path, max_tokens=LIMIT))
        saver, middleware = memory.checkpointer(trim=name != UNTRIMMED), [memory.middleware()]
    agent = create_agent(
        model, middleware=[] if name in (FLOOR, ALONE) else middleware, checkpointer=saver
    )

    numbered = enumerate(questions)

    def turn() -> object:
        number, text = next(numbered)
        thread = f"chat-{number if name == FLOOR else 0}"
        config = {"configurable": {"thread_id": thread, "user_id": "ming"}}
        return agent.invoke({"messages": [{"role": "user", "content": text}]}, config)

    return turn


@dataclass(frozen=True)
class Reading:
    """A contender's figures at one turn."""

    cpu_ms: float
    disk_mb: float
    memory_mb: float


def contend(name: str, path: Path, data: Path | None, pipe: Connection) -> None:
    """Take as many turns as told, and answer with their CPU time and the peak memory so far."""
    with ExitStack() as stack:
        turn = build(name, path, data, stack)
        while (count := pipe.recv()) is not None:
            started = time.process_time()
            for _ in range(count):
                turn()
            seconds = time.process_time() - started
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            pipe.send((seconds, peak * (1 if sys.platform == "darwin" else 1024)))


def measure(
    names: list[str], marks: list[int], data: Path | None, folder: Path
) -> dict[int, dict[str, Reading]]:
    """Return each contender's reading at each of the marked turns."""
    context, pipes, processes = multiprocessing.get_context("spawn"), {}, []
    paths = {name: folder / f"{at}.db" for at, name in enumerate(names)}
    for name in names:
        pipes[name], far = context.Pipe()
        processes.append(
            context.Process(target=contend, args=(name, paths[name], data, far), daemon=True)
        )
        processes[-1].start()
        far.close()
    readings = {}
    for done, mark in pairwise([0, *marks]):
        # The first turns are still warming up.
        timed = min(TIMED_TURNS, mark - done if done else mark - mark // 4)
        untimed = mark - done - timed
        for name, pipe in pipes.items():
            # The floor's turns don't depend on earlier ones.
            pipe.send(0 if name == FLOOR and done else untimed)
        peaks = {name: pipe.recv()[1] for name, pipe in pipes.items()}
        seconds = dict.fromkeys(names, 0.0)
        for _, (name, pipe) in product(range(timed), pipes.items()):
            pipe.send(1)
            spent, peaks[name] = pipe.recv()
            seconds[name] += spent
        readings[mark] = {
            name: Reading(1000 * seconds[name] / timed, size(paths[name]) / 1e6, peaks[name] / 1e6)
            for name in names
        }
    for pipe, process in zip(pipes.values(), processes, strict=True):
        pipe.send(None)
        process.join()
    return readings


def count_work(path: Path, data: Path | None) -> dict[str, list[int]]:
    """Return the statements, transactions and files of the package in each of our counted turns."""
    statements: list[str] = []
    files: set[str] = set()
    package, connect = str(Path(langmem_rolling.__file__).parent), sqlite3.connect

    def traced(*args: Any, **kwargs: Any) -> sqlite3.Connection:
        connection: sqlite3.Connection = connect(*args, **kwargs)
        connection.set_trace_callback(statements.append)
        return connection

    def note_file(frame: FrameType, event: str, arg: object) -> None:
        files.add(frame.f_code.co_filename)

    counts: dict[str, list[int]] = {"SQL statements": [], "transactions": [], "source files": []}
    with ExitStack() as stack, patch("sqlite3.connect", traced):
        turn = build(OURS, path, data, stack)
        for _ in range(COUNTED_TURNS):
            turn()
        # LangGraph saves checkpoints on threads of its own.
        for trace in (sys.settrace, threading.settrace):
            trace(note_file)
            stack.callback(trace, None)
        for _ in range(COUNTED_TURNS):
            statements.clear()
            files.clear()
            turn()
            counts["SQL statements"].append(len(statements))
            counts["transactions"].append(sum(sql.startswith("BEGIN") for sql in statements))
            counts["source files"].append(sum(name.startswith(package) for name in files))
    return counts


def size(path: Path) -> int:
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return path.stat().st_size


def report(readings: dict[int, dict[str, Reading]], names: list[str]) -> None:
    for title, field, digits in (
        ("CPU per turn, ms", "cpu_ms", 1),
        ("Disk, MB", "disk_mb", 1),
        ("Peak memory of the process, MB", "memory_mb", 0),
    ):
        shown = [name for name in names if name != FLOOR or field == "cpu_ms"]
        print(f"\n### {title}\n\n| turn | {' | '.join(shown)} | {OURS} ÷ {PEER} |")
        print("| ---: " * (len(shown) + 2) + "|")
        for mark, row in readings.items():
            values = {name: getattr(row[name], field) for name in shown}
            cells = " | ".join(f"{value:,.{digits}f}" for value in values.values())
            print(f"| {mark:,} | {cells} | {values[OURS] / values[PEER]:.2f} |")
    if 200 in readings and (last := max(readings)) > 200:
        growth = {name: readings[last][name].cpu_ms / readings[200][name].cpu_ms for name in names}
        print(
            f"\nOur CPU per turn at turn {last:,} is {growth[OURS]:.2f} times that at turn 200. "
            f"The floor's, which shows the machine's drift, is {growth[FLOOR]:.2f} times."
        )


def report_work(counts: dict[str, list[int]]) -> None:
    print("\n### Our work per turn\n\n| | median | mean |\n| --- | ---: | ---: |")
    for name, each in counts.items():
        print(f"| {name} | {statistics.median(each):.0f} | {statistics.mean(each):.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", nargs="?", type=Path, help="the data folder")
    parser.add_argument("--turns", nargs="+", type=int, default=[100, 200, 1_000])
    parser.add_argument("--variants", action="store_true", help=f"add {ALONE}, and {UNTRIMMED}")
    options = parser.parse_args()
    names = [FLOOR, PEER, OURS, *([ALONE, UNTRIMMED] if options.variants else [])]
    with tempfile.TemporaryDirectory() as folder:
        report(measure(names, sorted(set(options.turns)), options.folder, Path(folder)), names)
        report_work(count_work(Path(folder) / "counted.db", options.folder))


if __name__ == "__main__":
    main()
