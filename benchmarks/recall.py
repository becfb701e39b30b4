"""Measures the evidence that reaches the window, beside plain BM25 given as many tokens.

python -m benchmarks.recall DATA_FOLDER [--half even|odd] [--signals] [--local] [--archives FOLDER]
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import tiktoken
from langchain_core.messages import convert_to_messages

from benchmarks import recall_peers
from benchmarks.recall_data import (
    TURNS,
    USER,
    History,
    Remembering,
    data_sets,
    print_table,
    share,
    with_preferences,
)
from langmem_rolling import Context, RollingMemory
from langmem_rolling._internal.flow import run
from langmem_rolling.recall import engine, weights
from langmem_rolling.recall.engine import Request
from langmem_rolling.recall.excerpts import Excerpts, render
from langmem_rolling.recall.room import Room
from langmem_rolling.storage.messages import Record

WITHOUT = {
    "the user's newest words": patch.object(engine, "own_words", lambda *_: []),
    "neighbours": patch.multiple(weights, NEIGHBOUR=0, TOPIC=0),
    "damping long replies": patch.multiple(weights, LONG_REPLY=1),
    "preferences": patch.multiple(weights, PREFERENCE=0, MARK=1e-6),
    "the named speaker": patch.multiple(weights, SPEAKER=0),
    "the named time": patch("langmem_rolling.recall.question.read_time", lambda t, _: (None, t)),
    "kinds of thing": patch("langmem_rolling.recall.question.kinds_named", dict),
}
UNSEEN = TURNS["unseen"]
ROOM = Room(1_600, 6_800)
# A peer's message is charged as ours is: a heading, and an excerpt of a long one.
HEADING_TOKENS, EXCERPT_CHARACTERS = 14, 600
REPLAYED_TURNS = 30

EVIDENCE, TOKENS = "evidence in the window, %", "mean window, tokens"
SEARCH = "evidence in the top ten of `search`, %"
LOUD = "unrelated turns that recall, %"
ROOMY = "the user's own turns that take over a tenth, %"

Figures = dict[str, list[float]]


@cache
def count(text: str) -> int:
    return len(tiktoken.get_encoding("o200k_base").encode_ordinary(text))


@contextmanager
def opened(history: History, path: Path, embeddings: object = None) -> Iterator[RollingMemory]:
    """Open a history's archive, which is written only if its file isn't there."""
    is_new, now = not path.exists(), history.now
    with RollingMemory(database=path, embeddings=embeddings, clock=lambda: now) as memory:
        if is_new:
            history.archive(memory)
        yield memory


def window(memory: RollingMemory, question: str, before: Iterable[list[str]] = ()) -> Context:
    """Ask in a new thread that stores nothing, so that no question helps a later one."""
    said = [*map(tuple, before), ("user", question)]
    return memory.prepare(said, thread_id="asking", user_id=USER, memory_mode="read_only")


def evidence(memory: RollingMemory, history: History) -> tuple[list[float], list[float]]:
    """Return the percentage of each question's evidence that its window has, and the sizes."""
    shares, sizes = [], []
    for question in history.questions:
        context = window(memory, question["question"], question.get("before", ()))
        shares.append(100 * share(question, (hit.message.id for hit in context.recalled)))
        sizes.append(context.tokens)
    return shares, sizes


def recalled(
    memory: RollingMemory, now: datetime, question: str, before: Iterable[list[str]] = ()
) -> Excerpts:
    """Return what recall alone gives, which is several times quicker than a whole window."""
    said = convert_to_messages([*map(tuple, before), ("user", question)])
    *earlier, last = (Record(0, 1, 0, at, 0, now, one) for at, one in enumerate(said))
    found = run(memory._core.recall.for_request(1, Request(last, earlier, (), ROOM, now.tzinfo)))
    return render(found.hits, found.room, count)


def evidence_recalled(memory: RollingMemory, history: History) -> list[float]:
    # What a term weighs is cached, and may depend on the signal that is left out.
    memory._core.recall.drop_caches()
    now = history.now
    found = (recalled(memory, now, q["question"], q.get("before", ())) for q in history.questions)
    return [
        100 * share(question, (hit.message.id for hit in excerpts.hits))
        for question, excerpts in zip(history.questions, found, strict=True)
    ]


def measure(memory: RollingMemory, history: History, figures: Figures, signals: bool) -> None:
    now, (whole, sizes) = history.now, evidence(memory, history)
    figures[EVIDENCE] += whole
    figures[TOKENS] += sizes
    for question in history.questions:
        hits = memory.search(question["question"], user_id=USER)
        figures[SEARCH].append(100 * share(question, (hit.message.id for hit in hits)))
    for text in UNSEEN["zh" if history.language == "zh" else "idle"]:
        figures[LOUD].append(100 * bool(recalled(memory, now, text).hits))
    said = [m["content"] for m in history.messages if m["role"] == "user" and m["content"]]
    for text in said[:: max(len(said) // REPLAYED_TURNS, 1)]:
        figures[ROOMY].append(100 * (recalled(memory, now, text).tokens > ROOM.ordinary))
    whole = evidence_recalled(memory, history) if signals else []
    for signal, left_out in WITHOUT.items() if signals else ():
        with left_out:
            without = evidence_recalled(memory, history)
        figures[f"points from {signal}"] += [a - b for a, b in zip(whole, without, strict=True)]
    memory._core.recall.drop_caches()


def measure_peers(history: History, embeddings: Remembering | None, figures: Figures) -> None:
    """Give each peer's best messages the room that our windows took on average."""
    said, room = history.messages, fmean(figures[TOKENS])
    # The peers have no field for the speaker, whom many questions name.
    texts = [f"{m['name']}: {m['content']}" if m["name"] else m["content"] for m in said]
    peers = {"plain BM25": recall_peers.fts5(texts)}
    if embeddings:
        peers["plain vectors"] = recall_peers.langgraph_store(texts, embeddings)
        if find_spec("mem0"):
            peers["Mem0"] = recall_peers.mem0(texts, embeddings)
    for name, peer in peers.items():
        with peer as search:
            for question in history.questions:
                asked = [*(text for _, text in question.get("before", ())), question["question"]]
                left, found = room - sum(map(count, asked)), []
                for at in search(" ".join(asked)):
                    if (cost := HEADING_TOKENS + count(texts[at][:EXCERPT_CHARACTERS])) <= left:
                        found.append(said[at]["id"])
                        left -= cost
                figures[f"{name} at equal tokens, %"].append(100 * share(question, found))


def all_sets(folder: Path) -> dict[str, list[History]]:
    sets = dict(data_sets(folder))
    if "beam" in sets:
        # A history holds a whole list, so that giving back every preference won't do.
        for name, pairs in (
            ("preferences", TURNS["preferences"] + TURNS["loose_preferences"]),
            ("unseen preferences", UNSEEN["preferences"]),
        ):
            sets[name] = [with_preferences(history, pairs) for history in sets["beam"][::3]]
    return sets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--half", choices=["even", "odd"], help="only every other history")
    parser.add_argument("--sets", nargs="+", help="only these sets")
    parser.add_argument("--signals", action="store_true", help="also leave out each signal in turn")
    parser.add_argument("--local", action="store_true", help='use embeddings="local"')
    parser.add_argument("--archives", type=Path, help="keep the archives here, for the next run")
    options = parser.parse_args()
    embeddings = Remembering() if options.local else None
    half = {None: slice(None), "even": slice(0, None, 2), "odd": slice(1, None, 2)}[options.half]
    results: dict[str, Figures] = {}
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.archives or Path(scratch)).mkdir(exist_ok=True)
        for name, histories in all_sets(options.folder).items():
            if options.sets and name not in options.sets:
                continue
            figures = results[name] = defaultdict(list)
            for number, history in list(enumerate(histories))[half]:
                path = folder / f"{name} {number}{' local' * options.local}.db"
                with opened(history, path, embeddings) as memory:
                    measure(memory, history, figures, options.signals)
            for history in histories[half]:
                measure_peers(history, embeddings, figures)
    rows = {row: [f"{fmean(one[row]):.1f}" for one in results.values()] for row in figures}
    print_table(["", *results], rows)


if __name__ == "__main__":
    main()
