"""CPU for one call of an agent with no checkpointer, whose caller resends a large history.

python -m benchmarks.large_windows DATA [--limits 200000 1000000]

The history is BEAM's chats in DATA/recall/beam.jsonl, and fills 70% of the limit.
"""

import argparse
import statistics
import time
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.messages import convert_to_messages

from benchmarks.agent_runs import count, entries, table
from benchmarks.turns import Scripted
from langmem_rolling import RollingMemory

TIMED_TURNS = 15


def milliseconds(said: list[tuple[str, str]], limit: int) -> list[float]:
    """Return the median CPU time of a turn for us, and for SummarizationMiddleware."""
    lines, history, tokens = cycle(said), [], 0
    while tokens < 0.7 * limit or history[-1][0] != "assistant":
        history.append(line := next(lines))
        tokens += count(line[1])
    questions = [text for role, text in islice(lines, 100) if role == "user"][:TIMED_TURNS]
    model, config = Scripted(replies=cycle(["Noted."])), {"configurable": {"thread_id": "t"}}
    with RollingMemory(database=":memory:", max_tokens=limit) as memory:
        kinds: list[Any] = [
            memory.middleware(),
            SummarizationMiddleware(model, trigger=("tokens", 2 * limit)),
        ]
        agents = [create_agent(model, middleware=[kind]) for kind in kinds]
        states = [convert_to_messages(history) for _ in agents]
        spent: list[list[float]] = [[] for _ in agents]
        for question in questions:
            for at, agent in enumerate(agents):
                started = time.process_time()
                states[at] = agent.invoke({"messages": [*states[at], question]}, config)["messages"]
                spent[at].append(time.process_time() - started)
    return [1_000 * statistics.median(times) for times in spent]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--limits", type=int, nargs="+", default=[200_000, 1_000_000])
    parser.add_argument("--chats", default="beam")
    arguments = parser.parse_args()
    histories = entries(arguments.data / "recall" / f"{arguments.chats}.jsonl")
    said = [
        (m["role"], m["content"]) for h in histories for t in h["threads"] for m in t["messages"]
    ]
    rows = []
    for limit in arguments.limits:
        ours, theirs = milliseconds(said, limit)
        rows.append([f"{limit:,}", f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.1f}"])
    table("limit", ["ours, ms", "SummarizationMiddleware, ms", "ours ÷ theirs"], rows)


if __name__ == "__main__":
    main()
