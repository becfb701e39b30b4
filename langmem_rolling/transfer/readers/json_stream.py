"""A file's JSON values one at a time, by the standard parser over a sliding window, not by ijson.

Its C backend garbles the lone surrogates that cut-off emoji leave in exports. Its Python backend
reads ChatGPT's at under 3 MB a second, which is slower than we store them.
"""

import json
import re
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from langmem_rolling.errors import InvalidInputError

MAX_CHARACTERS = 80_000_000
"""The most in one conversation or line. The largest message that the archive takes fits."""
MAX_DEPTH = 200
EMPTY = "it is empty"

_CHUNK = 2**20
_LONGEST_TOKEN = 32
"""An error or a number this near the window's end may only be cut short."""
_BETWEEN_VALUES = re.compile(r"(?:[\s,\ufeff\x1a\x1e]+|[/#`].*)*+")
"""White space, commas, comments and code fences."""
# In JSON, no line holds a whole value with no comma before the next.
_TWO_LINES = re.compile(r"^[{\[].*[}\]][ \t]*\n\s*[{\[]", re.MULTILINE)
_LIST = re.compile(
    r'\[(?=null|[\W\d]|$)|\{[^{\[]*"conversations"\s*:\s*\[(?!\s*\{[^{]*"(?:from|role)")'
)
"""Opens a list whose items are read one by one. ShareGPT's "conversations" are only turns."""
_END_OF_LIST, _LINE = re.compile("]"), re.compile(".*")
_TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH} levels"
_DECODER = json.JSONDecoder(strict=False)


class Value(NamedTuple):
    """One of the file's outermost values, or an item of an outermost list."""

    data: Any
    line: int
    within: int = 0
    """Differs from one of the file's lists to the next, and is 0 outside them."""
    fault: str = ""
    """Why it can't be used, if so."""


def values(name: str, file: IO[str]) -> Iterator[Value]:
    """Yield the file's values. In JSON Lines a broken line is a fault; elsewhere it raises."""
    window = _Window(file)
    if not window.has_more():
        yield Value(None, 0, fault="it is not JSON" if window.text.strip() else EMPTY)
    is_named_so = name.lower().endswith((".jsonl", ".ndjson")) and window.text.startswith('{"')
    has_lines = is_named_so or _TWO_LINES.search(window.text)
    for within, _ in enumerate(iter(window.has_more, False), 1):
        line = window.line
        if has_lines:
            text = window.take(_LINE).rstrip().removesuffix(",")
            try:
                data = _DECODER.decode(text)
            except (ValueError, RecursionError) as error:
                yield Value(None, line, fault=_fault_of(error))
            else:
                yield from _unwrapped(data, line, within)
        elif opening := window.take(_LIST):
            while not (window.has_more() and window.take(_END_OF_LIST)):
                line = window.line
                yield _checked(window.value(), line, within)
            if opening != "[":
                # The rest of the object is read as if its list had been empty.
                window.text, window.at = '{"conversations":[]' + window.text[window.at :], 0
                yield from _unwrapped(window.value(), window.line, within)
        elif window.text.startswith("{", window.at):
            yield from _unwrapped(window.value(), line, within)
        else:
            yield Value(None, line, fault="it is not JSON")
            return


class _Window:
    """The part of a text that is being parsed."""

    def __init__(self, file: IO[str]) -> None:
        self._file, self.text, self.at, self.line = file, "", 0, 1

    def has_more(self) -> bool:
        self.take(_BETWEEN_VALUES)
        return self.at < len(self.text)

    def take(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self.text, self.at)
        while found and found.end() == len(self.text) and self._grow():
            found = pattern.match(self.text, self.at)
        return self._pass(found.end()) if found else ""

    def value(self) -> Any:
        while True:
            try:
                data, end = _DECODER.raw_decode(self.text, self.at)
            except (ValueError, RecursionError) as error:
                end, fault = getattr(error, "pos", self.at), _fault_of(error)
                is_cut = len(self.text) - end < _LONGEST_TOKEN or "Unterminated" in fault
                if not (is_cut and self._grow()):
                    self._pass(end)
                    cure = "If it was cut short, download it again" if is_cut else "Mend it"
                    raise InvalidInputError(f"at line {self.line}, {fault}. {cure}") from None
            else:
                if len(self.text) - end >= _LONGEST_TOKEN or not self._grow():
                    self._pass(end)
                    return data

    def _pass(self, end: int) -> str:
        passed, self.at = self.text[self.at : end], end
        self.line += passed.count("\n")
        return passed

    def _grow(self) -> bool:
        """Drop what has been parsed, and read as much again as is left, so retries stay linear."""
        if (left := len(self.text) - self.at) > MAX_CHARACTERS:
            raise InvalidInputError(
                f"at line {self.line}, one conversation or line passes the limit of "
                f"{MAX_CHARACTERS:,} characters. Write it as JSON Lines, with one message a line"
            )
        if more := self._file.read(min(max(_CHUNK, left), MAX_CHARACTERS + 1 - left)):
            self.text, self.at = self.text[self.at :] + more, 0
        return bool(more)


def _unwrapped(data: Any, line: int, within: int) -> list[Value]:
    """Return the items of a list, the conversations that an object wraps, or else the value."""
    items = data
    if isinstance(data, dict) and not data.get("messages"):
        items = data.get("conversations", data.get("threads"))
        first = items[0] if items and isinstance(items, list) else None
        keys = {key.lower() for key in first} if isinstance(first, dict) else set()
        items = None if keys & {"from", "role"} and "messages" not in keys else items
    if isinstance(items, list):
        return [_checked(item, line, within) for item in items]
    return [_checked(data, line, 0)]


def _checked(data: Any, line: int, within: int) -> Value:
    level = [data]
    for _ in range(MAX_DEPTH + 1):
        if not (level := [item for item in level if type(item) is dict or type(item) is list]):
            return Value(data, line, within)
        level = [item for x in level for item in (x.values() if type(x) is dict else x)]
    return Value(None, line, fault=_TOO_DEEP)


def _fault_of(error: Exception) -> str:
    cause = getattr(error, "msg", "a number is too long").removesuffix(" starting at")
    return _TOO_DEEP if isinstance(error, RecursionError) else f"it is not valid JSON ({cause})"
