"""Writes to a terminal or a pipe in such a way that stored text stays text."""

import codecs
import json
import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from textwrap import indent
from typing import Any
from unicodedata import combining, east_asian_width

import click

# Controls but tab and newline, what reorders or breaks a line, and lone surrogates.
_ACTIVE = re.compile(
    "[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
# A password may hold anything, so all up to the last @ goes. Our own sample URL stays readable.
_PASSWORD = re.compile(
    r"(://[^/:\s]*:)(?!password@host).*(?=@\S)|(password\s*=\s*)(?:'[^']*'|[^\s&]+)",
    re.IGNORECASE | re.DOTALL,
)
_WIDEST_COLUMN = 48


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey."""
    lines = text.replace("\r\n", "\n")
    return _ACTIVE.sub(lambda found: found[0].encode("unicode_escape").decode(), lines)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def say(text: str = "", end: str = "\n") -> None:
    """Write to standard output."""
    sys.stdout.write(printable(text) + end)
    if not end:
        sys.stdout.flush()


def warn(text: str) -> None:
    """Write one line to standard error, without any password that it quotes."""
    line = _PASSWORD.sub(lambda found: f"{found[1] or found[2]}***", text)
    sys.stderr.write(printable(" ".join(line.split())) + "\n")
    sys.stderr.flush()


def say_found(as_json: bool, data: list[Any], lines: Iterable[str], nothing: str = "") -> None:
    """Write a command's results: their data as JSON, or else lines that are already printable."""
    if as_json:
        say_json(data)
    elif data:
        click.echo("\n".join(lines), sys.stdout)
    elif nothing:
        warn(nothing)


def entry(label: str, text: str) -> str:
    """Return someone's text under a label. It is indented, so it can't pass for a label."""
    return f"{click.style(one_line(label), bold=True)}\n{indent(printable(text), '    ')}\n"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Yield rows in columns. Nothing is cut, so that ids can be copied."""
    cells = [[one_line(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [min(max(map(_width, column)), _WIDEST_COLUMN) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (x + " " * (room - _width(x)) for x, room in zip(row, widths, strict=True))
        yield "  ".join(padded).rstrip()


def say_json(value: object) -> None:
    """Write JSON that parses to the very same text, whatever the terminal's encoding."""
    is_utf8 = codecs.lookup(sys.stdout.encoding or "ascii").name == "utf-8"
    text = json.dumps(value, ensure_ascii=not is_utf8, indent=2, default=_as_json)
    sys.stdout.write(_ACTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text) + "\n")


def counted(number: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def tally(**counts: int) -> list[str]:
    """Return those of the counts that aren't 0, each with its noun."""
    return [counted(number, noun) for noun, number in counts.items() if number]


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Give a callback for work done and its total. It draws only on a terminal."""
    steps, hidden = 1_000, not sys.stderr.isatty()
    with click.progressbar(length=steps, label=label, file=sys.stderr, hidden=hidden) as bar:
        yield lambda done, total: bar.update(steps * min(done, total) // max(total, 1) - bar.pos)


@contextmanager
def set_up() -> Iterator[None]:
    """Let the streams carry any text, and show the library's warnings as plain lines."""
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace" if stream is sys.stdin else "backslashreplace")
    logger, handler = logging.getLogger("langmem_rolling"), _Warnings(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(f"Warning: {record.getMessage()}")


def _width(text: str) -> int:
    return sum(0 if combining(char) else 1 + (east_asian_width(char) in "WF") for char in text)


def _as_json(value: object) -> str:
    return value.isoformat() if isinstance(value, datetime) else str(value)
