"""The values in a JSON or JSON Lines file of any size, one at a time.

The standard parser runs over a sliding window. Streaming parsers built on YAJL won't do: they
garble or refuse the lone surrogates that cut-off emoji leave in exports.
"""

import json
import re
from collections.abc import Iterator
from itertools import chain, count, islice
from typing import IO, Any, NamedTuple

from langmem_rolling.errors import InvalidInputError

MAX_CHARACTERS = 80_000_000
"""The most in one conversation or line. The largest message that the archive takes fits."""
MAX_DEPTH = 200

_CHUNK = 2**20
_LONGEST_TOKEN = 32
"""An error or a number this near the window's end may only be cut short."""
_SPACE = re.compile(r"[\s\ufeff\x1a\x1e]*")
_LISTS_OF_CONVERSATIONS = ("conversations", "threads")
_DECODER = json.JSONDecoder(strict=False)
_TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH} levels"


class Value(NamedTuple):
    """One of the file's outermost values, or an item of an outermost list."""

    data: Any
    line: int
    size: int = 0
    within: int = 0
    """Which of the file's lists holds it, from 1. 0 for none."""
    fault: str = ""
    """Why it can't be used, if so."""


def values(name: str, text: IO[str]) -> Iterator[Value]:
    """Yield the file's values. In JSON Lines a broken line is a fault; elsewhere it raises."""
    window = _Window(name, text)
    if not window.more():
        raise InvalidInputError(f"{name} is empty. Export or download it again.")
    found = _lines(window) if window.has_lines() else _outermost(window)
    for value in found:
        yield value._replace(data=None, fault=_TOO_DEEP) if _too_deep(value.data) else value


class _Window:
    """The part of a text that is being parsed."""

    def __init__(self, name: str, text: IO[str]) -> None:
        self._name, self._text = name, text
        self._buffer, self._at = "", 0
        self._line, self._counted = 1, 0
        self._dropped = 0

    @property
    def offset(self) -> int:
        return self._dropped + self._at

    @property
    def line(self) -> int:
        self._line += self._buffer.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def has_lines(self) -> bool:
        """Tell JSON Lines from JSON, whatever the file is called."""
        first, *others = self._buffer[self._at :].split("\n", 20)
        says_so = self._name.lower().endswith((".jsonl", ".ndjson"))
        if not any(line.strip(" `") for line in others):
            # The first line may be longer than the window.
            return says_so and first.startswith("{")
        if first.rstrip().endswith(("{", "[", ",")):
            # Unless it is a broken line: in JSON, no two objects follow without a comma.
            following = [line.strip() for line in others if line.strip()][:2]
            return [line[0] + line[-1] for line in following] == ["{}", "{}"]
        return says_so or not _parsed(first, 0).fault

    def peek(self) -> str:
        """Skip white space, and return the next character, or "" at the end."""
        while True:
            if space := _SPACE.match(self._buffer, self._at):
                self._at = space.end()
            if self._at < len(self._buffer) or not self._grow():
                return self._buffer[self._at : self._at + 1]

    def more(self) -> bool:
        """Tell whether a value follows. Comments and code fences may stand between values."""
        while self.peek() in ("/", "#", "`"):
            self.rest_of_line()
        return bool(self.peek())

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def expect(self, character: str) -> None:
        if not self.take(character):
            raise self._invalid(f"Expecting {character!r}", cut_short=not self.peek())

    def each(self, closing: str) -> Iterator[None]:
        """Stop at each item of the list or object that has just been opened."""
        while not self.take(closing):
            yield
            if self.peek() != closing:
                self.expect(",")

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                data, end = _DECODER.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                near_end = len(self._buffer) - error.pos < _LONGEST_TOKEN
                cut_short = near_end or error.msg.startswith("Unterminated")
                cause, offset = error.msg, error.pos - self._at
            except RecursionError:
                raise self._refusal(f"{_TOO_DEEP}. Remove or flatten that part") from None
            except ValueError:
                raise self._invalid("a number is too long") from None
            else:
                length = end - self._at
                if len(self._buffer) - end >= _LONGEST_TOKEN or not self._grow():
                    self._at += length
                    return data
                continue
            if not (cut_short and self._grow()):
                self._at += offset
                raise self._invalid(cause.removesuffix(" starting at"), cut_short)

    def rest_of_line(self) -> str:
        while (end := self._buffer.find("\n", self._at)) < 0:
            if not self._grow():
                end = len(self._buffer)
                break
        line, self._at = self._buffer[self._at : end], end
        return line

    def limit(self, size: int) -> None:
        if size > MAX_CHARACTERS:
            raise self._refusal(
                f"one conversation or line passes the limit of {MAX_CHARACTERS:,} characters. "
                "Split it, or write it as JSON Lines with one message a line"
            )

    def _grow(self) -> bool:
        """Drop what has been parsed, and read as much again as is left, so retries stay linear."""
        left = len(self._buffer) - self._at
        self.limit(left)
        more = self._text.read(min(max(_CHUNK, left), MAX_CHARACTERS + 1 - left))
        if more:
            self._line, self._dropped = self.line, self.offset
            self._buffer, self._at, self._counted = self._buffer[self._at :] + more, 0, 0
        return bool(more)

    def _invalid(self, cause: str, cut_short: bool = False) -> InvalidInputError:
        cure = "Mend it, or if it was cut short, download it again" if cut_short else "Mend it"
        return self._refusal(f"it is not valid JSON ({cause}). {cure}")

    def _refusal(self, reason: str) -> InvalidInputError:
        return InvalidInputError(f"Can't read {self._name} at line {self.line}: {reason}.")


def _outermost(window: _Window) -> Iterator[Value]:
    lists = count(1)
    while window.more():
        if window.take("["):
            yield from _items(window, next(lists))
        elif window.take("{"):
            yield from _object(window, lists)
        else:
            window.value()
            window.expect("{")
        window.take(",")


def _items(window: _Window, within: int) -> Iterator[Value]:
    for _ in window.each("]"):
        line, start = window.line, window.offset
        yield Value(window.value(), line, window.offset - start, within)


def _object(window: _Window, lists: Iterator[int]) -> Iterator[Value]:
    """Yield an outermost object, or else the conversations that it wraps."""
    line, start, fields, wraps = window.line, window.offset, {}, False
    for _ in window.each("}"):
        key = str(window.value())
        window.expect(":")
        if key in _LISTS_OF_CONVERSATIONS and window.take("["):
            items = _items(window, next(lists))
            first = list(islice(items, 1))
            if first and key == "conversations" and _is_a_turn(first[0].data):
                fields[key] = [first[0].data]
                for item in items:
                    fields[key].append(item.data)
                    window.limit(window.offset - start)
            else:
                wraps = True
                yield from chain(first, items)
        else:
            fields[key] = window.value()
            window.limit(0 if wraps else window.offset - start)
    if not wraps or fields.get("messages"):
        yield Value(fields, line, window.offset - start)


def _lines(window: _Window) -> Iterator[Value]:
    while window.more():
        line = window.line
        value = _parsed(window.rest_of_line(), line)
        items = value.data
        if isinstance(items, dict):
            wrapped = next((items[key] for key in _LISTS_OF_CONVERSATIONS if key in items), None)
            turns = items.get("conversations")
            has_turns = isinstance(turns, list) and any(map(_is_a_turn, turns[:1]))
            items = None if has_turns or items.get("messages") else wrapped
        if isinstance(items, list):
            yield from (Value(item, line, value.size // len(items), line) for item in items)
        else:
            yield value


def _is_a_turn(item: object) -> bool:
    """ShareGPT's "conversations" are the turns of one conversation."""
    keys = {key.lower() for key in item} if isinstance(item, dict) else set()
    return bool(keys & {"from", "role"}) and "messages" not in keys


def _parsed(text: str, line: int) -> Value:
    try:
        return Value(_DECODER.decode(text.rstrip().removesuffix(",")), line, len(text))
    except ValueError as error:
        return Value(None, line, fault=f"it is not valid JSON ({getattr(error, 'msg', error)})")
    except RecursionError:
        return Value(None, line, fault=_TOO_DEEP)


def _too_deep(data: Any) -> bool:
    level = [data] if isinstance(data, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            item
            for holder in level
            for item in (holder.values() if type(holder) is dict else holder)
            if type(item) is dict or type(item) is list
        ]
        if not level:
            return False
    return True
