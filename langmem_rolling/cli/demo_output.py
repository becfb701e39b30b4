"""Prints the demo's paragraphs and charts in plain text, within 80 columns."""

import textwrap
from collections.abc import Sequence

from langmem_rolling.cli.demo_model import ModelCall
from langmem_rolling.cli.terminal import say

_COLUMNS = 80
_CHART_ROWS, _CHART_COLUMNS = 6, 64


def say_heading(text: str) -> None:
    say(f"\n== {text} ==")


def say_wrapped(text: str, label: str = "") -> None:
    """Print a text after a label, with its further lines indented to match."""
    for line in text.splitlines():
        indent = " " * len(label)
        say(textwrap.fill(line, _COLUMNS, initial_indent=label, subsequent_indent=indent))
        label = indent


def say_chart(calls: Sequence[ModelCall], limit: int) -> None:
    """Draw a column for each call, as high as its window is large."""
    sizes = [call.count(call.window) for call in calls]
    width = _CHART_COLUMNS // len(sizes)
    heights = [max(1, round(_CHART_ROWS * size / limit)) for size in sizes]
    say(f"\n{limit:>7,} +{'-' * width * len(sizes)} limit")
    for row in range(_CHART_ROWS, 0, -1):
        columns = "".join(("#" if height >= row else "").ljust(width) for height in heights)
        say(f"{'tokens' if row == _CHART_ROWS else '':>7} |{columns}".rstrip())
    axis = f" a column for each of {len(sizes)} calls ".center(width * len(sizes), "-")
    say(f"{0:>7} +{axis}\n")
    whole = calls[-1].count(calls[-1].whole_thread)
    say(f"The largest window was {max(sizes):,} tokens. The whole thread grew to {whole:,}.")
