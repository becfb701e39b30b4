"""Does the window still hold the identifiers that an agent's next call uses?

python -m benchmarks.identifiers DATA [--half held-out] [--room 1500 6000]

DATA holds agents/*.jsonl. No model is called. o200k_base must be in tiktoken's cache.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from langchain.agents.middleware import ClearToolUsesEdit
from langchain_core.messages import BaseMessage

from benchmarks.agent_runs import Run, by_source, count, is_loop, parser, size, table, written
from langmem_rolling import RollingMemory

Windows = Callable[[Run, int], Iterator[tuple[int, list[BaseMessage]]]]
"""Given a run and a limit, yields each reply's position with the window that it is asked from."""

_WORD = re.compile(r"[\w/][\w./@-]{2,}\w", re.ASCII)


def identifiers(text: str) -> list[str]:
    """Return a text's codes, paths, numbers and dotted names, of four characters or more."""
    words = _WORD.findall(re.sub(r"\\+[nrt]", " ", text))
    return [word for word in words if re.search(r"[\d/._]", word)]


def values_in(arguments: Any) -> Iterator[str]:
    if isinstance(arguments, dict | list):
        for item in arguments.values() if isinstance(arguments, dict) else arguments:
            yield from values_in(item)
    else:
        yield str(arguments)


def opening(run: Run) -> int:
    """Return how many messages the system prompt and the first request are."""
    return next(at for at, message in enumerate(run) if message.type == "human") + 1


def replies(run: Run) -> list[int]:
    return [at for at, message in enumerate(run) if message.type == "ai"]


def ours(run: Run, limit: int) -> Iterator[tuple[int, list[BaseMessage]]]:
    with RollingMemory(database=":memory:", max_tokens=limit, tokenizer=count) as memory:
        for at in replies(run):
            yield at, memory.prepare(run[:at], thread_id="t", user_id="u").messages


def last_that_fit(said: Run, limit: int) -> list[BaseMessage]:
    first, start = opening(said), len(said)
    while start > first and size([*said[:first], *said[start - 1 :]]) <= limit:
        start -= 1
    return [*said[:first], *said[start:]]


def trimmed(run: Run, limit: int) -> Iterator[tuple[int, list[BaseMessage]]]:
    return ((at, last_that_fit(run[:at], limit)) for at in replies(run))


def cleared(run: Run, limit: int) -> Iterator[tuple[int, list[BaseMessage]]]:
    for at in replies(run):
        said: list[Any] = run[:at]
        ClearToolUsesEdit(trigger=limit).apply(said, count_tokens=size)
        yield at, last_that_fit(said, limit)


def score(windows: Windows, run: Run, room: int) -> Counter[str]:
    """Count the calls that use earlier identifiers, and those whose window held them all."""
    tally: Counter[str] = Counter()
    limit = size(run[: opening(run)]) + room
    # These never leave a window, so nothing is shown by finding an identifier in them.
    given = "\n".join(map(written, run[: opening(run)] if is_loop(run) else run[:1]))
    previous: list[str] = []
    for at, window in windows(run, limit):
        texts = [written(message) for message in window]
        if size(run[:at]) > limit:
            earlier, shown = "\n".join(map(written, run[:at])), "\n".join(texts)
            tally["windows"] += 1
            tally["stable"] += texts[: len(previous)] == previous
            for call in getattr(run[at], "tool_calls", []):
                used = identifiers(" ".join(values_in(call["args"])))
                if needed := [word for word in used if word in earlier and word not in given]:
                    tally["calls"] += 1
                    tally["held"] += all(word in shown for word in needed)
        previous = texts
    return tally


CONTENDERS: dict[str, Windows] = {
    "ours": ours,
    "the last messages that fit": trimmed,
    "`ClearToolUsesEdit`, then the same": cleared,
}


def share(tally: Counter[str], part: str, whole: str) -> str:
    return f"{100 * tally[part] / tally[whole]:.0f}" if tally[whole] else "-"


def rows(sources: dict[str, list[Run]], room: int) -> Iterator[list[object]]:
    loops: list[Counter[str]] = [Counter() for _ in CONTENDERS]

    def row(name: str, tallies: list[Counter[str]]) -> list[object]:
        held = [share(tally, "held", "calls") for tally in tallies]
        return [name, tallies[0]["calls"], *held, share(tallies[0], "stable", "windows")]

    for name, runs in sources.items():
        tallies = [
            sum((score(windows, run, room) for run in runs), Counter())
            for windows in CONTENDERS.values()
        ]
        if is_loop(runs[0]):
            loops = [total + tally for total, tally in zip(loops, tallies, strict=True)]
        yield row(name, tallies)
    yield row("all loops", loops)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--room", type=int, nargs="+", default=[1_500, 6_000])
    arguments = options.parse_args()
    sources = by_source(arguments.data, arguments.half)
    for room in arguments.room:
        heading = f"% of calls whose window held every identifier, in {room:,} tokens"
        columns = ["calls", *CONTENDERS, "% of our windows that only add"]
        table(heading, columns, rows(sources, room))


if __name__ == "__main__":
    main()
