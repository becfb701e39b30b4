"""Rebuild the estimate's table from tiktoken's vocabularies: python -m benchmarks.estimate_table

The table is derived from the two vocabularies alone, and from no sample of text.
"""

import json
import re
import textwrap
from itertools import groupby
from pathlib import Path

import tiktoken

from langmem_rolling.window import estimate

WORDS = 8_000
LAST_CHARACTER = 0x1FFFF


def build() -> dict[str, object]:
    encodings = [tiktoken.get_encoding(name) for name in ("cl100k_base", "o200k_base")]

    def cost(text: str) -> int:
        return max(len(encoding.encode_ordinary(text)) for encoding in encodings)

    # A vocabulary is in order of frequency.
    tokens = (encodings[0].decode([rank]) for rank in range(60_000))
    words = dict.fromkeys(t[1:].lower() for t in tokens if re.fullmatch(" [A-Z]?[a-z]+", t))
    common = [w for w in words if cost(f" {w}") == 1 and max(cost(w), cost(f" {w.title()}")) <= 2]

    def cost_below_bytes(point: int) -> int | None:
        if 0xD800 <= point <= 0xDFFF:
            return None
        found = cost(chr(point))
        return found if found < len(chr(point).encode()) else None

    spans: dict[int, list[str]] = {1: [], 2: [], 3: []}
    for found, run in groupby(range(0x80, LAST_CHARACTER + 1), cost_below_bytes):
        first, *rest = run
        if found:
            spans[found].append(f"{first:x}-{rest[-1]:x}" if rest else f"{first:x}")
    return {
        "source": "Derived from tiktoken's cl100k_base and o200k_base (OpenAI, MIT licence) "
        "by benchmarks/estimate_table.py.",
        "words": textwrap.wrap(" ".join(sorted(common[:WORDS])), 94),
    } | {
        f"characters of {tokens}": textwrap.wrap(" ".join(found), 94, break_on_hyphens=False)
        for tokens, found in spans.items()
    }


if __name__ == "__main__":
    Path(estimate.__file__).with_suffix(".json").write_text(json.dumps(build(), indent=1) + "\n")
