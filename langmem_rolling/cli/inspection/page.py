"""Writes a report as one HTML page that loads nothing and runs no script."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from langmem_rolling.archive.report import Point, Quote, Reply, Report, Stretch
from langmem_rolling.cli.terminal import counted, printable
from langmem_rolling.facts.standing import FADED
from langmem_rolling.messages.text import role_of
from langmem_rolling.recall.terms import terms
from langmem_rolling.transfer.pages.model import stamp
from langmem_rolling.types import Hit
from langmem_rolling.window.draft import COMPRESS_AT

_REASONS = {
    "meaning": "matches in meaning",
    "date": "is of the time that was asked about",
    "neighbour": "stands next to a match",
    "room": "there was room to spare",
    "retriever": "a retriever gave it",
}
# Chinese has no spaces, so it is taken in pairs of characters.
_WORD = re.compile(r"(?=([\u3400-\u9fff]{2}|(?<![^\W\u3400-\u9fff])[^\W\u3400-\u9fff]+))")


class _Plot(NamedTuple):
    """Places counts of messages and of tokens, in percent of the chart."""

    messages: int
    tokens: int

    def x(self, messages: int) -> float:
        return round(100 * messages / self.messages, 3)

    def y(self, tokens: float) -> float:
        return round(100 - 100 * tokens / self.tokens, 2)

    def line(self, points: Sequence[Point]) -> str:
        """Draw up to the first point that is above the chart."""
        end = next((n for n, (_, size) in enumerate(points, 1) if size > self.tokens), None)
        return " ".join(f"{self.x(at)},{self.y(size)}" for at, size in points[:end])


def render(report: Report) -> str:
    """Return the page."""
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_inert,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(stamp=stamp, counted=counted, role=role_of, number="{:,}".format)
    window_line = report.window_line()
    sizes = [*(size for _, size in window_line), *(mark.before for mark in report.marks)]
    highest = max(report.limit or 1, report.tokens, *sizes)
    by_text: dict[str | None, list[Stretch]] = {}
    for stretch in report.stretches:
        by_text.setdefault(stretch.summary.text, []).append(stretch)
    return environment.get_template("page.html").render(
        **vars(report),
        plot=_Plot(len(report.dates), highest + highest // 8 + 1),
        window_line=window_line,
        archive_line=report.archive_line(),
        summaries_given=partial(_summaries_given, by_text),
        ticks=_ticks,
        why=_why,
        faded=FADED,
        compress_at=COMPRESS_AT,
    )


def _summaries_given(
    by_text: dict[str | None, list[Stretch]], reply: Reply
) -> Iterator[tuple[str, Stretch | None]]:
    """Yield the text of each summary that a reply was given, with its section of the page.

    A tool loop's summaries often have the same text, so each is sought after the one before it.
    """
    start, stop = 0, reply.quote.position
    for text in reply.given.summaries:
        same = by_text.get(text, [])
        found = next((s for s in same if start <= s.summary.start and s.summary.stop <= stop), None)
        start = found.summary.stop if found else start
        yield text, found


def _why(hit: Hit, request: Quote | None) -> str:
    """Return the reason for which an excerpt was recalled, with the request's words that it has."""
    if hit.reason != "words":
        return _REASONS[hit.reason]
    held, asked = set(terms(hit.excerpt)), _WORD.findall(request.text if request else "")
    found = [word for word in dict.fromkeys(asked) if (own := terms(word)) and held.issuperset(own)]
    return f"matches {', '.join(found[:8])}" if found else "matches earlier or related words"


def _ticks(top: int) -> range:
    """Return round values from 0 to `top`, about five of them."""
    unit = 10 ** max(0, math.floor(math.log10(max(top, 1) / 5)))
    step = next(unit * times for times in (1, 2, 5, 10) if top / (unit * times) <= 6)
    return range(0, top + 1, step)


def _inert(value: object) -> object:
    """Spell out controls in every value that the template prints."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
