"""How well does a model answer from our window, from BM25's at equal tokens, and from everything?

    python -m benchmarks.answers DATA_FILE --model provider:name
    python -m benchmarks.answers DATA_FILE --relay FOLDER

One model writes the facts and the diary, one reads each window and answers, and one grades the
answers without knowing where each came from. With `--relay`, each call is written to
FOLDER/ROLE/NAME.txt, and waits until something has written its reply to NAME.reply beside it.
"""

import argparse
import json
import random
import re
import sqlite3
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime, timedelta
from hashlib import sha256
from pathlib import Path
from textwrap import wrap
from typing import Any, NamedTuple

from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel, SimpleChatModel
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage

from langmem_rolling import RollingMemory
from langmem_rolling.window.tokens import make_counter

OURS, BM25, WHOLE = "our window", "BM25 at equal tokens", "the whole history"
READ = "Answer the user from what you are given of earlier conversations, in at most 200 words."
GRADE = """Grade each answer against the reference, from 0 to 100, by the share of the reference's \
points that it makes rightly. Length and style count for nothing. Reply with a JSON list of the \
grades, in the answers' order, and nothing else."""
PASSAGE_CHARACTERS = 800
PATIENCE = 24 * 3_600

counter = make_counter(None)
ModelFor = Callable[[str, str], BaseChatModel]
"""Gives the model for a role, and a name for its call."""


class Relay(SimpleChatModel):
    """A model whose calls go through files. A reply that is there already is used again."""

    folder: Path
    label: str

    @property
    def _llm_type(self) -> str:
        return "relay"

    def _call(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> str:
        text = "\n\n".join(f"===== {message.type}\n{message.text}" for message in messages)
        self.folder.mkdir(parents=True, exist_ok=True)
        asked = self.folder / f"{self.label}-{sha256(text.encode()).hexdigest()[:8]}.txt"
        asked.write_text(text, encoding="utf-8")
        reply = asked.with_suffix(".reply")
        while not (reply.exists() and reply.stat().st_size):
            time.sleep(1)
        return reply.read_text(encoding="utf-8")


class Graded(NamedTuple):
    given: str
    kind: str
    tokens: int
    grade: float


def lines_of(history: dict[str, Any], longest: int | None = None) -> list[str]:
    """Return each message with its date and role, in passages if `longest` is given."""
    return [
        f"[{message['created_at'][:10]}] {message['role']}: {part}"
        for thread in history["threads"]
        for message in thread["messages"]
        for part in (wrap(message["content"], longest) if longest else [message["content"]])
    ]


def best_by_bm25(passages: list[str], question: str, tokens: int) -> list[str]:
    """Return the best passages that fit, in the order in which they were said."""

    def words(text: str) -> list[str]:
        return re.findall(r"(?=([\u3400-\u9fff]{2}|(?<![a-z0-9])[a-z0-9]+))", text.lower())

    with closing(sqlite3.connect(":memory:")) as index:
        index.execute("CREATE VIRTUAL TABLE t USING fts5(words, tokenize=porter)")
        index.executemany("INSERT INTO t VALUES (?)", [[" ".join(words(p))] for p in passages])
        query = " OR ".join(f'"{word}"' for word in words(question))
        ranked = index.execute("SELECT rowid - 1 FROM t(?) ORDER BY rank", [query]).fetchall()
    chosen = []
    for (at,) in ranked:
        if (size := counter.text(passages[at]) + 1) <= tokens:
            chosen.append(at)
            tokens -= size
    return [passages[at] for at in sorted(chosen)]


def our_windows(
    history: dict[str, Any], questions: list[str], writer: BaseChatModel, now: datetime
) -> list[list[BaseMessage]]:
    """Return each question's window, as if it opened a new thread."""
    with RollingMemory(writer, database=":memory:", clock=lambda: now, timeout=PATIENCE) as memory:
        for thread in history["threads"]:
            for message in thread["messages"]:
                said = {key: message[key] for key in ("id", "role", "name", "content")}
                moment = datetime.fromisoformat(message["created_at"])
                memory.add(said, thread_id=thread["id"], user_id="user", created_at=moment)
        memory.learn("user")
        where: Any = {"thread_id": "new", "user_id": "user", "memory_mode": "read_only"}
        return [memory.prepare(question, system=READ, **where).messages for question in questions]


def list_in(reply: BaseMessage, length: int) -> list[Any]:
    found: list[Any] = json.loads(reply.text[reply.text.index("[") : reply.text.rindex("]") + 1])
    if len(found) != length:
        raise ValueError(f"{length} items were asked for, and {len(found)} came: {reply.text:.200}")
    return found


def measure(history: dict[str, Any], per_kind: int, model_for: ModelFor) -> list[Graded]:
    by_kind = defaultdict(list)
    for question in history["questions"]:
        by_kind[question["kind"]].append(question)
    chosen = [question for same in by_kind.values() for question in same[:per_kind]]
    texts, name = [question["question"] for question in chosen], history["id"]
    last = max(m["created_at"] for thread in history["threads"] for m in thread["messages"])
    now = datetime.fromisoformat(history.get("now") or last) + timedelta(not history.get("now"))

    def plain(lines: list[str], asked: str) -> list[BaseMessage]:
        said = "\n".join(["Earlier messages:", *lines, f"Today is {now.date()}.", "", asked])
        return [SystemMessage(READ), HumanMessage(said)]

    def size(window: list[BaseMessage]) -> int:
        return sum(map(counter.message, window))

    def read(label: str, window: list[BaseMessage]) -> BaseMessage:
        return model_for("reader", f"{label}-{name}").invoke(window)

    # The whole history is read once for all of its questions.
    together = f"Answer each of these. Reply with a JSON list of texts.\n{json.dumps(texts)}"
    whole, passages = plain(lines_of(history), together), lines_of(history, PASSAGE_CHARACTERS)
    with ThreadPoolExecutor(2 * len(chosen) + 1) as pool:
        from_whole = pool.submit(read, "whole", whole)
        windows = {OURS: our_windows(history, texts, model_for("writer", name), now)}
        windows[BM25] = [
            plain(best_by_bm25(passages, text, size(ours) - size(plain([], text))), text)
            for text, ours in zip(texts, windows[OURS], strict=True)
        ]
        replies = {
            given: pool.map(read, (f"{label}{n}" for n in range(len(texts))), windows[given])
            for label, given in (("a", OURS), ("b", BM25))
        }
        answers = {given: [reply.text for reply in some] for given, some in replies.items()}
        answers[WHOLE], windows[WHOLE] = (
            list_in(from_whole.result(), len(texts)),
            [whole] * len(texts),
        )

        def grade(at: int) -> list[Graded]:
            order = random.Random(f"{name} {at}").sample(sorted(answers), len(answers))
            case = {"question": texts[at], "reference": chosen[at]["answer"]}
            shown = json.dumps(
                case | {"answers": [answers[x][at] for x in order]}, ensure_ascii=False, indent=1
            )
            reply = model_for("judge", f"{name}-{at}").invoke(
                [SystemMessage(GRADE), HumanMessage(shown)]
            )
            return [
                Graded(given, chosen[at]["kind"], size(windows[given][at]), float(mark))
                for given, mark in zip(order, list_in(reply, len(order)), strict=True)
            ]

        return [graded for some in pool.map(grade, range(len(texts))) for graded in some]


def report(results: list[Graded]) -> None:
    kinds = sorted({result.kind for result in results})
    print(f"| given | tokens | score | standard error | {' | '.join(kinds)} |")
    print("| --- " * (4 + len(kinds)) + "|")
    for given in (OURS, BM25, WHOLE):
        own = [result for result in results if result.given == given]
        grades = [result.grade for result in own]
        cells = [statistics.mean(result.tokens for result in own), statistics.mean(grades)]
        cells.append(statistics.pstdev(grades) / len(grades) ** 0.5)
        cells += [statistics.mean(r.grade for r in own if r.kind == kind) for kind in kinds]
        print(f"| {given} | {' | '.join(f'{cell:,.0f}' for cell in cells)} |")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help="a .jsonl file of histories with questions")
    how = parser.add_mutually_exclusive_group(required=True)
    how.add_argument("--model", help='the writer, reader and judge, as "provider:name"')
    how.add_argument("--relay", type=Path, help="the folder through which calls are relayed")
    parser.add_argument("--reader", help="another model to answer")
    parser.add_argument("--judge", help="another model to grade")
    parser.add_argument("--last", type=int, default=6, help="how many of the file's last histories")
    parser.add_argument("--per-kind", type=int, default=1, help="questions of each kind a history")
    options = parser.parse_args(arguments)

    def model_for(role: str, label: str) -> BaseChatModel:
        if named := getattr(options, role, None) or options.model:
            return init_chat_model(named)
        return Relay(folder=options.relay / role, label=label)

    lines = options.data.read_text(encoding="utf-8").splitlines()[-options.last :]
    with ThreadPoolExecutor(len(lines)) as pool:
        done = pool.map(lambda line: measure(json.loads(line), options.per_kind, model_for), lines)
        report([graded for some in done for graded in some])


if __name__ == "__main__":
    main()
