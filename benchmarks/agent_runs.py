"""Recorded agent runs, split into the half that weights were chosen on and the half that wasn't."""

import argparse
import json
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import tiktoken
from langchain_core.messages import BaseMessage, convert_to_messages

Run = list[BaseMessage]
HALVES = {"tuning": slice(1, None, 2), "held-out": slice(0, None, 2), "all": slice(None)}


def parser(description: str | None) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument("data", type=Path)
    result.add_argument("--half", choices=HALVES, default="held-out")
    return result


def by_source(data: Path, half: str) -> dict[str, list[Run]]:
    """Return each file's runs. Dialogues and loops are each halved as one list."""
    runs = [
        (path.stem, convert_to_messages(entry["messages"]))
        for path in sorted(data.glob("agents/*.jsonl"))
        for entry in entries(path)
    ]
    sources: dict[str, list[Run]] = {}
    for loops in (False, True):
        for name, run in [pair for pair in runs if is_loop(pair[1]) == loops][HALVES[half]]:
            sources.setdefault(name, []).append(run)
    return sources


def agent_runs(data: Path, half: str) -> dict[str, list[Run]]:
    """Return the runs in which a user speaks more than once, and those that are one long loop."""
    runs = [run for some in by_source(data, half).values() for run in some]
    return {
        "support dialogues": [run for run in runs if not is_loop(run)],
        "tool loops": [run for run in runs if is_loop(run)],
    }


def is_loop(run: Run) -> bool:
    return sum(message.type == "human" for message in run) == 1


def entries(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


@cache
def _encoding() -> tiktoken.Encoding:
    return tiktoken.get_encoding("o200k_base")


@lru_cache(50_000)
def count(text: str) -> int:
    return len(_encoding().encode_ordinary(text))


def written(message: BaseMessage) -> str:
    """Return what a model reads of a message: its text, and its calls with their arguments."""
    calls = getattr(message, "tool_calls", [])
    made = [f"{call['name']} {json.dumps(call['args'], ensure_ascii=False)}" for call in calls]
    return "\n".join([str(message.text), *made])


def size(messages: Iterable[BaseMessage]) -> int:
    return sum(4 + count(written(message)) for message in messages)


def table(heading: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n| {heading} | {' | '.join(columns)} |\n| --- {'| ---: ' * len(columns)}|")
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
