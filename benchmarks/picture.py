"""Draws the README's picture: the window's size at each call of one long recorded chat.

python -m benchmarks.picture DATA

The chat is the first of DATA/recall/realtalk.jsonl, its threads joined into one. The memory has its
defaults but for the limit, and no model, so its summaries are extractive. Windows are counted
apart from the memory, with o200k_base.
"""

import argparse
from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import tiktoken
from langchain_core.messages import BaseMessage, convert_to_messages

from benchmarks.replay import conversations
from langmem_rolling import RollingMemory
from tests.support.models import tokens_of

LIMIT = 4_000
PICTURE = Path(__file__).parents[1] / "docs" / "window.png"
_GREY, _BLUE, _RED = "#6e7781", "#1f6fb5", "#b3261e"


def measure(messages: list[BaseMessage]) -> tuple[list[int], list[int]]:
    """Return the tokens of the window, and of the whole conversation, at each user message."""
    encoding = tiktoken.get_encoding("o200k_base")
    count = cache(lambda text: len(encoding.encode_ordinary(text)))
    windows, wholes = [], []
    with RollingMemory(database=":memory:", max_tokens=LIMIT, tokenizer="o200k_base") as memory:
        for at, message in enumerate(messages, 1):
            if message.type == "human":
                context = memory.prepare(messages[:at], thread_id="t", user_id="u")
                windows.append(tokens_of(context.messages, count=count))
                wholes.append(tokens_of(messages[:at], count=count))
                if wholes[-1] > 4 * LIMIT:
                    break
    return windows, wholes


def draw(windows: list[int], wholes: list[int], path: Path) -> None:
    calls = range(1, len(windows) + 1)
    figure, axes = plt.subplots(figsize=(9, 3.8), layout="constrained")
    axes.plot(calls, wholes, color=_GREY)
    axes.plot(calls, windows, color=_BLUE)
    axes.fill_between(calls, windows, color=_BLUE, alpha=0.12)
    axes.axhline(LIMIT, color=_RED, linestyle="--", linewidth=1)
    for text, height, color in [
        ("the conversation,\nall in the archive", wholes[-1], _GREY),
        (f"max_tokens = {LIMIT:,}", LIMIT * 1.05, _RED),
        ("what the model gets:\nsummaries, recent\nmessages and recall", LIMIT * 0.45, _BLUE),
    ]:
        axes.text(len(calls) * 1.015, height, text, color=color, va="center", size=11)
    axes.set(xlabel="model call", ylabel="tokens", xlim=(0, len(calls)), ylim=(0, None))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.set_yticks(range(0, wholes[-1], LIMIT))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=150)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    chat = next(conversations(parser.parse_args().data / "recall" / "realtalk.jsonl"))
    windows, wholes = measure(convert_to_messages(chat))
    draw(windows, wholes, PICTURE)
    print("| calls | limit | largest window | the conversation at the end |")
    print("| --- | --- | --- | --- |")
    print(f"| {len(windows)} | {LIMIT:,} | {max(windows):,} | {wholes[-1]:,} |")


if __name__ == "__main__":
    main()
