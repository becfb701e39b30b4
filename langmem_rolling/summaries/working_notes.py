"""Working notes: the calls and values that left a window, ranked and written with no model.

A thread's `Source`s are what was found in its messages so far. They are brought up to date at each
compaction and kept to a fixed size, so the work follows the window and not the thread.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from langmem_rolling.messages.secrets import without_secrets
from langmem_rolling.messages.text import (
    content_text,
    is_own_call,
    own_words,
    role_of,
    to_json,
    tool_calls_of,
)
from langmem_rolling.storage.messages import REF_PREFIX, Record
from langmem_rolling.summaries.values import Value, in_arguments, in_data, in_speech

# What a value is worth: by who wrote it, by its kind, and by how long ago and among how many.
_ARGUMENT, _RESULT = 3.0, 1.0
_SPEAKERS = {"user": 4.0, "assistant": 0.7}
_KINDS = {"code": 1, "path": 1, "url": 1, "date": 0.6, "name": 0.5, "number": 0.4, "word": 0.15}
_TAKEN_AS_ARGUMENT = 2.0
"""For a value under a key that calls take, or in a list of which a call has taken another."""
_ASKED_FOR = 3.0
"""For an identifier whose key the request names, as "give me the ticket id" does `ticket_id`."""
_CALL, _BARE_CALL = 0.6, 0.18
_MINOR = 0.4
"""Details that are worth less than this may fill only half of the notes."""
_AGE_SCALE, _CROWD = 16, 16
_REPEATS = 8
"""Worth is halved by this many later calls of a tool that hold the same key."""

_MOST_VALUES, _MOST_SOURCES = 900, 200
_MOST_MISSES = 40
_RUN = re.compile(r"[A-Za-z0-9]+")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_TOOL_NAME = re.compile(r"[\w.:-]{1,64}")
_FAILURE = re.compile(r"\W{0,3}(?:error(?!\"?: ?(?:null|false|\"\"))|traceback)\b", re.IGNORECASE)
_EXIT_CODE = re.compile(r"\b(?:exit|return)[_ ]?code\W{1,4}(\d+)", re.IGNORECASE)
# Of a command or a query, as much as says what was done and is still no sentence.
_OPENING = re.compile(r"(?:[a-z][a-z-]{1,15}(?: [a-z][a-z-]{1,15})?|[A-Z]{3,8})(?= |\Z)")
_ENDS = 200


class Source(NamedTuple):
    """What was found in one message, or in one call with its result."""

    row: int
    position: int
    name: str
    """The tool's name, or else "user" or "assistant"."""
    values: list[Value]
    arguments: list[Value] | None = None
    """None for what was said."""
    failed: bool = False
    opening: str = ""
    """How a command or a query begins, such as `git clone …`."""

    @property
    def call(self) -> str:
        """The tool with the arguments that tell this call from others."""
        arguments = sorted(self.arguments or (), key=lambda v: (not v.identifies, not v.key))
        named = arguments[:1] if any(v.identifies for v in arguments) else arguments[:3]
        named += [v for v in arguments[1:2] if v.identifies and len(v.text) < 40]
        if self.opening:
            return f"{self.name}({' '.join([self.opening, *(v.labelled for v in named)])})"
        return f"{self.name}({', '.join(value.labelled for value in named)})"


def sources_in(records: Iterable[Record]) -> Iterator[Source]:
    calls: dict[str | None, dict[str, Any]] = {}
    for record in records:
        message, role = record.message, role_of(record.message)
        calls |= {call["id"]: call for call in tool_calls_of(message)}
        if role == "tool":
            call = calls.get(getattr(message, "tool_call_id", None), {})
            name = call.get("name") or message.name or ""
            # Our own tools only quote the memory, and what they quote may be erased.
            if not is_own_call(name, call.get("args")):
                text = without_secrets(content_text(message))
                failed = getattr(message, "status", None) == "error" or _tells_of_failure(text)
                name = name if _TOOL_NAME.fullmatch(name) else "tool"
                arguments = in_arguments(without_secrets(to_json(call.get("args"))))
                values, opening = in_data(text), _opening(call.get("args"))
                yield Source(record.id, record.position, name, values, arguments, failed, opening)
        elif role in _SPEAKERS and (values := in_speech(without_secrets(own_words(message)))):
            yield Source(record.id, record.position, role, values)


def _tells_of_failure(result: str) -> bool:
    code = _EXIT_CODE.search(result[:_ENDS]) or _EXIT_CODE.search(result[-_ENDS:])
    return code[1] != "0" if code else bool(_FAILURE.match(result))


def _opening(arguments: object) -> str:
    first = next(iter(arguments.values()), None) if isinstance(arguments, dict) else None
    if not (isinstance(first, str) and " " in first and (found := _OPENING.match(first))):
        return ""
    return found[0] if found[0] == first else f"{found[0]} …"


def dump(sources: Sequence[Source]) -> str:
    """Return the sources as text, without the values that are worth least."""
    kept: dict[int, set[Value]] = {}
    for _, source, value, _ in sorted(_mentions(sources), key=lambda m: -m.worth)[:_MOST_VALUES]:
        if source.row in kept or len(kept) < _MOST_SOURCES:
            kept.setdefault(source.row, set()).add(value)
    rows = []
    for source in sources:
        if best := kept.get(source.row):
            call, given = source.call, source.arguments
            arguments = given and [v for v in given if v in best or v.labelled in call]
            values = [value for value in source.values if value in best]
            rows.append(source._replace(values=values, arguments=arguments))
    return json.dumps(rows, separators=(",", ":"))


def load(text: str) -> list[Source]:
    return [
        Source(
            row, at, name, [Value(*v) for v in values], used and [Value(*v) for v in used], *rest
        )
        for row, at, name, values, used, *rest in json.loads(text)
    ]


def write(
    sources: Sequence[Source],
    request: str,
    visible: str,
    in_window: Collection[int],
    tokens: int,
    count: Callable[[str], int],
    addressable: bool,
) -> str:
    """Return notes of at most `tokens`, a line for each source, of what a window no longer shows.

    `visible` is the window's text with its summaries, so what a summary dropped is noted, and what
    it kept is not. `in_window` has the row ids of the messages that still have their place there.
    """
    page, named = _Page(visible, count, addressable), _words(request)

    def worth_for_its_length(mention: _Mention) -> float:
        worth = mention.worth * (_ASKED_FOR if _is_asked_for(mention, named) else 1)
        return worth / math.sqrt(len(mention.value.text) + len(mention.value.key[-24:]) + 16)

    wanted = [m for m in _without_repeats(sources) if page.lacks(m, in_window)]
    chosen: list[_Mention] = []
    room, misses = tokens, 0
    for mention in sorted(wanted, key=worth_for_its_length, reverse=True):
        is_detail = not (mention.value.identifies or mention.value is _THE_CALL)
        if page.is_repeat(mention) or (is_detail and mention.worth < _MINOR and room < tokens / 2):
            continue
        if (cost := page.cost(mention)) <= room:
            page.note(mention)
            chosen.append(mention)
            room -= cost
        elif (misses := misses + 1) == _MOST_MISSES:
            break
    while count(text := page.text(chosen)) > tokens:
        del chosen[-max(1, len(chosen) // 30) :]
    return text


class _Mention(NamedTuple):
    worth: float
    source: Source
    value: Value
    is_argument: bool


_THE_CALL = Value("", "word", "()")
"""Stands for a call that is noted for having been made."""


def _mentions(sources: Sequence[Source]) -> Iterator[_Mention]:
    """Yield every value and call with its worth, newest first.

    Worth fades with age, and faster with repetition. Otherwise the fiftieth call of one tool would
    push out the id of the ticket for which all fifty are made.
    """
    taken = {_singular(value.key) for s in sources for value in s.arguments or ()} - {""}
    later, used = Counter[tuple[str, str]](), set[str]()
    for source in reversed(sources):
        is_call = source.arguments is not None
        weight = _RESULT if is_call else _SPEAKERS[source.name]
        # A result's first values count most. An agent uses all that it wrote itself.
        found = [
            (weight * _KINDS[value.kind] / math.sqrt(1 + at / _CROWD), value, False)
            for at, value in enumerate(source.values)
        ]
        found += [(_ARGUMENT * _KINDS[value.kind], value, True) for value in source.arguments or ()]
        found += [(_CALL if source.arguments else _BARE_CALL, _THE_CALL, False)] if is_call else []
        age = math.sqrt(1 + (sources[-1].position - source.position) / _AGE_SCALE)
        lists = {(value.key, value.kind) for value in source.values if value.text in used}
        for worth, value, is_argument in reversed(found):
            is_taken = _singular(value.key) in taken or (value.key, value.kind) in lists
            worth *= _TAKEN_AS_ARGUMENT if is_taken and not is_argument else 1
            repeats = 1 + (later[source.name, value.key] / _REPEATS) ** 2
            yield _Mention(worth / age / repeats, source, value, is_argument)
        if is_call:
            later.update({(source.name, value.key) for _, value, _ in found})
            used.update(value.text for value in source.arguments or () if value.identifies)


def _singular(key: str) -> str:
    return key.rpartition(".")[2].removesuffix("s")


def _without_repeats(sources: Sequence[Source]) -> Iterable[_Mention]:
    """Return each identifier once, where it is best explained, and each field's latest value."""
    best: dict[object, _Mention] = {}
    latest: dict[object, int] = {}
    calls = {source.row: source.call for source in sources}
    for mention in _mentions(sources):
        source, value = mention.source, mention.value
        if value.identifies and (other := best.get(value.text)):
            # Its mentions add up, with falling returns.
            lesser, greater = sorted([other.worth, mention.worth])
            clearer = max(other, mention, key=_clarity)
            best[value.text] = clearer._replace(worth=greater + lesser / 4)
        elif value.identifies:
            best[value.text] = mention
        elif source.arguments is None:
            best.setdefault((source.name, value.text, value.key), mention)
        else:
            field = value.of or calls[source.row], value.key, mention.is_argument
            if latest.setdefault(field, source.row) == source.row:
                best.setdefault((field, value.text), mention)
    return best.values()


def _clarity(mention: _Mention) -> tuple[bool, bool, bool]:
    is_call = mention.source.arguments is not None
    return is_call and bool(mention.value.key), mention.source.name == "user", is_call


def _words(text: str) -> set[str]:
    return {word.lower() for word in _WORD.findall(text)}


def _is_asked_for(mention: _Mention, named: set[str]) -> bool:
    """A key of one word, such as `file`, is too easily named by chance."""
    value, is_result = mention.value, mention.source.arguments is not None
    words = _words(value.key.rpartition(".")[2]) if is_result and value.identifies else set()
    return len(words) > 1 and words <= named


class _Page:
    """The notes as they are filled: what they hold so far, and what one more value would cost."""

    def __init__(self, visible: str, count: Callable[[str], int], addressable: bool) -> None:
        self._visible, self._count, self._addressable = visible, count, addressable
        self._runs = set(_RUN.findall(visible))
        self._headings: dict[int, str] = {}
        self._parts: set[tuple[int, str]] = set()
        self._noted: set[str] = set()
        self._calls: set[str] = set()

    def lacks(self, mention: _Mention, in_window: Collection[int]) -> bool:
        """Tell whether the window doesn't show this call or value."""
        source, value = mention.source, mention.value
        if value is _THE_CALL:
            return source.row not in in_window
        # The same number under another key says nothing of this one.
        needs_key = not (value.identifies or source.arguments is None)
        return not self._shows(value.text) or (needs_key and not self._shows(value.key))

    def _shows(self, text: str) -> bool:
        """Tell whether the window has this text, and not as a part of a longer name or number."""
        if not self._runs.issuperset(_RUN.findall(text)):
            return False
        visible, at = self._visible, -1
        while (at := visible.find(text, at + 1)) >= 0:
            edges = visible[max(at - 1, 0) : at] + visible[at + len(text) : at + len(text) + 1]
            if not any(edge.isascii() and edge.isalnum() for edge in edges):
                return True
        return False

    def is_repeat(self, mention: _Mention) -> bool:
        source, value = mention.source, mention.value
        if value is _THE_CALL:
            return source.call in self._calls
        return value.text in self._noted and (value.identifies or source.name != "user")

    def cost(self, mention: _Mention) -> int:
        row = mention.source.row
        return sum(self._count(p) + 1 for p in self._needs(mention) if (row, p) not in self._parts)

    def note(self, mention: _Mention) -> None:
        source = mention.source
        self._parts.update((source.row, part) for part in self._needs(mention))
        self._noted.update((mention.value.text, mention.value.of.rpartition(" ")[2]))
        if source.arguments is not None and (call := source.call) not in self._calls:
            self._calls.add(call)
            self._noted.update(v.text for v in source.arguments if v.labelled in call)

    def text(self, chosen: Sequence[_Mention]) -> str:
        values: dict[int, set[tuple[bool, Value]]] = {}
        sources = {mention.source.row: mention.source for mention in chosen}
        for mention in chosen:
            values.setdefault(mention.source.row, set()).add((mention.is_argument, mention.value))
        in_order = sorted(sources.values(), key=lambda source: source.position)
        return "\n".join(self._line(source, values[source.row]) for source in in_order)

    def _needs(self, mention: _Mention) -> set[str]:
        value, heading = mention.value, self._heading(mention.source)
        if value is _THE_CALL or value.labelled in heading:
            return {heading}
        of = "" if value.of in heading else value.of
        if value.of == value.labelled:
            return {heading, value.key, value.text}
        return {heading, *of.split(": "), f"{value.key}{' ' * bool(of)}", value.text + value.unit}

    def _heading(self, source: Source) -> str:
        if source.row not in self._headings:
            what = f"{source.name} said" if source.arguments is None else source.call
            where = f"[{REF_PREFIX}{source.row}] " if self._addressable else ""
            self._headings[source.row] = f"{where}{what}{' failed' if source.failed else ''}"
        return self._headings[source.row]

    def _line(self, source: Source, chosen: Collection[tuple[bool, Value]]) -> str:
        heading = self._heading(source)
        values = [value for value in source.values if (False, value) in chosen]
        if source.arguments is None:
            phrases = (f"{value.key}{value.text}{value.unit}" for value in values)
            return f"{heading}: {' … '.join(phrases)}"
        given = _listed([v for v in source.arguments if (True, v) in chosen], heading)
        found = _listed(values, heading)
        return heading + (given and f" with {given}") + (found and f" → {found}")


def _listed(values: Sequence[Value], heading: str) -> str:
    """Write values under their keys, and a record's fields in brackets after what names it."""
    records: dict[str, list[Value]] = {}
    for value in values:
        if value.labelled not in heading:
            fields = records.setdefault("" if value.of in heading else value.of, [])
            fields += [value] if value.labelled != value.of else []
    pairs = [(value.key, value.text) for value in records.pop("", [])]
    for name, fields in records.items():
        key, _, text = name.rpartition(": ")
        inner = _under_keys([(value.key, value.text) for value in fields])
        pairs.append((key, f"{text} ({inner})" if inner else text))
    return _under_keys(pairs)


def _under_keys(pairs: Iterable[tuple[str, str]]) -> str:
    # What has no key comes first, where it can't be read as being under another's.
    by_key: dict[str, list[str]] = {"": []}
    for key, text in pairs:
        by_key.setdefault(key, []).append(text)
    lists = ((key, ", ".join(texts)) for key, texts in by_key.items() if texts)
    return "; ".join(f"{key}: {texts}" if key else texts for key, texts in lists)
