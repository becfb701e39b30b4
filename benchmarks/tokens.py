"""The token estimate against tiktoken: python -m benchmarks.tokens DATA_FOLDER

Needs both of tiktoken's vocabularies. Other languages come from the system's translations.
"""

import base64
import gettext
import inspect
import json
import random
import statistics
import string
import sys
import time
import uuid
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import tiktoken
from langchain_core.messages import BaseMessage, convert_to_messages

from langmem_rolling.window import vocabulary
from langmem_rolling.window.estimate import estimate
from langmem_rolling.window.tokens import Counter

WINDOWS = (1_000, 3_000, 8_000)
LOCALES = Path("/usr/share/locale")
LANGUAGES = {
    "Traditional Chinese": "zh_TW",
    "Simplified Chinese": "zh_CN",
    "Japanese": "ja",
    "Korean": "ko",
    "Thai": "th",
    "Hindi, Bengali, Tamil": "hi bn ta",
    "Arabic, Persian, Hebrew": "ar fa he",
    "Russian, Ukrainian, Serbian, Kazakh, Mongolian": "ru uk sr kk mn",
    "Greek, Georgian, Armenian, Amharic": "el ka hy am",
    "French, German, Spanish, Italian, Portuguese, Dutch": "fr de es it pt nl",
    "Polish, Czech, Finnish, Hungarian, Turkish": "pl cs fi hu tr",
    "Vietnamese, Indonesian, Basque, Welsh, Xhosa": "vi id eu cy xh",
}
SAMPLE = 2_000


def conversations(path: Path) -> Iterator[list[BaseMessage]]:
    for line in path.read_text("utf-8").split("\n"):
        if line:
            entry = json.loads(line)
            threads = entry.get("threads", [entry])
            keys = ("role", "name", "tool_calls", "tool_call_id")
            yield convert_to_messages(
                {"content": m["content"] or ""} | {k: m[k] for k in keys if m.get(k)}
                for thread in threads
                for m in thread["messages"]
            )


def window_ratios(path: Path, exact: list[Counter]) -> Iterator[float]:
    """Yield estimate / exact for the window that ends at each message, at each size."""
    counters = [Counter(estimate), *exact]
    for messages in conversations(path):
        rows = [[counter.message(message) for counter in counters] for message in messages]
        for size in WINDOWS:
            for end in range(len(rows)):
                totals = [0] * len(counters)
                for row in reversed(rows[: end + 1]):
                    totals = [a + b for a, b in zip(totals, row, strict=True)]
                    if totals[0] >= size:
                        break
                yield totals[0] / max(totals[1:])


def translations(codes: str) -> Iterator[str]:
    for code in codes.split():
        lines: list[str] = []
        for path in sorted((LOCALES / code).glob("LC_MESSAGES/*.mo")):
            with path.open("rb") as file:
                try:
                    catalog = gettext.GNUTranslations(file)._catalog
                except (OSError, ValueError, IndexError):
                    continue
            lines += [text for key, text in catalog.items() if key and text != key]
        yield from samples("\n".join(lines))


def samples(text: str, most: int = 40) -> list[str]:
    starts = range(0, len(text) - SAMPLE + 1, max(SAMPLE, len(text) // most))
    return [text[start : start + SAMPLE] for start in starts]


def generated() -> dict[str, str]:
    rng = random.Random(0)

    def draw(items: Iterable[str], separator: str = "") -> str:
        return separator.join(rng.choices(list(items), k=40_000))

    def span(first: int, last: int) -> Iterable[str]:
        return map(chr, range(first, last + 1))

    rows = [
        {"id": rng.randrange(10**6), "price": round(rng.uniform(0, 99), 2), "tags": ["a", None]}
        for _ in range(1_000)
    ]
    return {
        "Python": inspect.getsource(statistics) + inspect.getsource(inspect),
        "JSON": json.dumps(rows) + json.dumps(rows, indent=2),
        "JSON with escaped Chinese": json.dumps(draw(span(0x4E00, 0x9FA5))),
        "base64": base64.b64encode(rng.randbytes(30_000)).decode(),
        "hexadecimal": rng.randbytes(20_000).hex(),
        "UUIDs": "\n".join(str(uuid.UUID(bytes=rng.randbytes(16))) for _ in range(1_000)),
        "digits": draw(string.digits) + draw(string.digits, " ") + draw(string.digits + ".,-"),
        "random letters": draw(string.ascii_lowercase)
        + draw(string.ascii_uppercase)
        + draw(string.ascii_letters)
        + draw(string.ascii_lowercase + " " * 6)
        + draw("acgt")
        + draw(span(0x430, 0x44F)),
        "random punctuation": draw(string.punctuation) + draw(string.printable),
        "emoji": draw(span(0x1F300, 0x1F64F)) + draw(span(0x1F900, 0x1F9FF), " "),
        "random Chinese and Korean": draw(span(0x4E00, 0x9FA5)) + draw(span(0xAC00, 0xD7A3), " "),
        "random whitespace": draw(" \t\n\r") + draw(" \n") + draw(" \t"),
        "runs of whitespace": "".join(f"{c * rng.randrange(200)}a" for c in draw(" \n\t")[:400]),
    }


def print_ratios(heading: str, groups: dict[str, list[float]]) -> None:
    print(f"| {heading} | samples | lowest | mean | highest |\n| --- | ---: | ---: | ---: | ---: |")
    for name, ratios in groups.items():
        if ratios:
            figures = (min(ratios), statistics.mean(ratios), max(ratios))
            print(f"| {name} | {len(ratios):,} | {' | '.join(f'{x:.2f}' for x in figures)} |")
    print()


def main(folder: Path) -> None:
    counts = [partial(vocabulary.exact, tiktoken.get_encoding(name)) for name in vocabulary.SHA256]
    exact = [Counter(count) for count in counts]
    files = sorted([*folder.glob("agents/*.jsonl"), *folder.glob("recall/*.jsonl")])
    print_ratios("windows of", {path.stem: list(window_ratios(path, exact)) for path in files})

    made = generated()
    texts = {name: list(translations(codes)) for name, codes in LANGUAGES.items()}
    texts |= {name: samples(text) for name, text in made.items()}
    ratios = {
        name: [estimate(text) / max(count(text) for count in counts) for text in group]
        for name, group in texts.items()
    }
    print_ratios("text", ratios)

    print("| 10 MB of | estimate, CPU s | o200k_base, CPU s |\n| --- | ---: | ---: |")
    for name in ("Python", "JSON", "base64", "random Chinese and Korean", "runs of whitespace"):
        text = made[name] * (10_000_000 // len(made[name].encode()) + 1)
        seconds = []
        for count in (estimate, counts[0]):
            started = time.process_time()
            count(text)
            seconds.append(time.process_time() - started)
        print(f"| {name} | {seconds[0]:.2f} | {seconds[1]:.2f} |")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    main(Path(sys.argv[1]))
