"""Replays recorded runs and chats, call by call, against a model that refuses as providers do.

python -m benchmarks.replay DATA

DATA holds agents/*.jsonl and recall/*.jsonl. The model counts with o200k_base, which must be in
tiktoken's cache. With --estimate, the memory is denied that vocabulary.
"""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import tiktoken
from langchain_core.messages import BaseMessage

from langmem_rolling import RollingMemory, WindowTooSmallError
from langmem_rolling.messages.parse import parse_messages
from langmem_rolling.window.estimate import estimate
from tests.support.models import RefusedError, ScriptedModel, text_of, tokens_of

Count = Callable[[str], int]
LIMITS = (3_000, 8_000)


def conversations(path: Path) -> Iterator[list[dict[str, Any]]]:
    """Yield each line's messages. A history's threads are joined into one long thread."""
    for line in path.read_text(encoding="utf-8").splitlines():
        entry = json.loads(line)
        yield entry.get("messages") or [
            {key: message[key] for key in ("role", "name", "content", "id")}
            for thread in entry["threads"]
            for message in thread["messages"]
        ]


def replay(
    messages: list[BaseMessage], limit: int, count: Count, tokenizer: Count | None
) -> Counter[str]:
    """Send the model a window wherever the recording has a reply, or a user awaits one."""
    tally: Counter[str] = Counter()
    model = ScriptedModel(limit=limit, tokenizer=count)
    with RollingMemory(database=":memory:", max_tokens=limit, tokenizer=tokenizer) as memory:
        for at in range(1, len(messages) + 1):
            is_answered = at < len(messages) and messages[at].type == "ai"
            if not is_answered and messages[at - 1].type != "human":
                continue
            tally["calls"] += 1
            try:
                window = memory.prepare(messages[:at], thread_id="t", user_id="u").messages
                model.invoke(window)
            except RefusedError as error:
                tally["over" if "limit" in str(error) else "invalid"] += 1
            except WindowTooSmallError:
                tally["too small"] += 1
            else:
                tally["largest"] = max(tally["largest"], tokens_of(window, count=count))
                asked = [message for message in messages[:at] if message.type == "human"][-1:]
                tally["no request"] += any(m.text[:20] not in text_of(window) for m in asked)
            model.calls.clear()
        memory.prepare(messages, thread_id="t", user_id="u")
        tally["history differs"] += memory.history("t") != messages
    return tally


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--estimate", action="store_true")
    arguments = parser.parse_args()
    encoding = tiktoken.get_encoding("o200k_base")
    count = lru_cache(10_000)(lambda text: len(encoding.encode_ordinary(text)))
    tokenizer = estimate if arguments.estimate else None

    faults = ("over", "invalid", "no request", "too small", "history differs")
    print("| data | limit | conversations | calls | largest window |", " | ".join(faults), "|")
    print("| --- " * (5 + len(faults)) + "|")
    failed = 0
    paths = [*sorted(arguments.data.glob("agents/*.jsonl"))]
    paths += sorted(arguments.data.glob("recall/*.jsonl"))
    for path in paths:
        recorded = [parse_messages(messages) for messages in conversations(path)]
        for limit in LIMITS:
            tallies = [replay(messages, limit, count, tokenizer) for messages in recorded]
            total = sum(tallies, Counter())
            largest = max(tally["largest"] for tally in tallies)
            cells = [path.stem, limit, len(recorded), total["calls"], largest]
            print("|", " | ".join(map(str, cells + [total[f] for f in faults])), "|", flush=True)
            failed += sum(total[fault] for fault in faults)
    return 1 if failed or not paths else 0


if __name__ == "__main__":
    sys.exit(main())
