"""Finds the short values in a message that a later step may need, each with what it came under."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import Any, Literal, NamedTuple

from langmem_rolling.messages.providers.opaque import without_base64
from langmem_rolling.recall.words import STOP_WORDS

Kind = Literal["code", "path", "url", "name", "date", "number", "word"]
IDENTIFYING = frozenset({"code", "path", "url", "name"})
"""The kinds that name a thing. The others only say something of one."""

_CHARACTERS_READ = 40_000
_LONGEST_JSON = 2_000_000
_DEEPEST = 12
_MOST_FOUND = 4_000
_MOST_OF_A_SORT = 120
_LONG_ARGUMENTS, _MOST_OF_A_CALL = 400, 400
_LONGEST = {"url": 200, "path": 160}
_LONGEST_OTHER = 64
# More words than this, however they are joined, could be a sentence.
_MOST_WORDS = {"url": 7, "path": 7, "code": 4, "name": 3}
_MOST_WORDS_OF_A_KEY = 4
_SHORTEST_SENTENCE = 10
_CONTEXT = 48

_CANDIDATE = re.compile(
    r"https?://[^\s\"'`<>\\|)\]}\x80-\U0010ffff]++"
    r"|</?[A-Za-z][\w:-]*+>"
    r"|[$€£¥]?\d{1,3}(?:,\d{3})++(?:\.\d++)?(?!\w)"
    r"|(?:\d{4}-\d\d-\d\dT)?\d\d?(?::\d\d){1,2}(?![\w:])"
    r"|[$€£¥#]?[\w./~][\w./~@+-]*+%?",
    re.ASCII,
)
# A phone number, or an account's, is written in groups.
_GROUPS = re.compile(r"(?: \d{2,10}(?![\w/:-]|[.,]\d)){1,7}", re.ASCII)
_IN_CODE = re.compile(r"[\w/][\w./@-]{2,}\w", re.ASCII)
_NAME_MARK = re.compile(r"[\d/._]")
_LETTER_CODE = re.compile(r"[A-Z]{5,8}")
_CALLED_A_CODE = re.compile(r"(?<![a-z])(?:id|code|number|ref|reference)(?: is)?\W{1,5}\Z", re.I)
_ORDINARY = re.compile(r"[A-Za-z][a-z]*+(?:-[A-Za-z][a-z]*+)*+|[A-Z]++")
_NUMBER = re.compile(r"[$€£¥#-]?\d[\d,]*+(?:\.\d++)?%?")
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:T[\d:.+Z-]*+)?|\d\d?/\d\d?/\d{2,4}")
_MEASURE = re.compile(r"\d[\d.]*+-?[A-Za-z][a-z]{0,7}|\d\d?(?::\d\d){1,2}")
_FILE = re.compile(r"[\w-]{2}\.[a-z][a-z0-9]{0,4}\Z")
_DOTTED = re.compile(r"\w\w[._]\w\w|\A_|[a-z][A-Z][a-z]")
_WORDS = re.compile(r"[A-Z]?[a-z]{2,}|[A-Z]{2,}(?![a-z])")
_OPAQUE = re.compile(r"[A-Za-z0-9+/]{65}")
_WORD_OR_NAME = re.compile(
    r"[A-Za-z][A-Za-z-]{0,23}|[A-Z][a-z]{1,11} [A-Z][a-z]{1,11}|[^\W\d_]{1,4}"
)
_FOREIGN_FILE = re.compile(r"(?:[\w.-]{0,16}/){0,6}[\w-]{1,16}\.[a-z][a-z0-9]{0,4}")
_KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,39}|[^\W\d_]{1,6}")
_ID_KEY = re.compile(r"(?:\A|[_.-])(?i:id|uuid|key|number|code|ref|sku)s?\Z|[a-z]Ids?\Z|[号號]\Z")
_LABEL = re.compile(r"([A-Za-z_][\w-]*+|[^\W\d_]{1,6})[\"'*]*+ ?([:=：>]?)[ \t\"'*]*+\Z")
_AS_A_KEY = re.compile(r"[\"']: ")
_RULE = re.compile(r"[-|+:= ]++")
_SHORTEST_BARE_NUMBER = 4
_CLAUSE_END = re.compile(r"[.!?;,](?=\s)|[\n。！？；，]")
_WORDS_BEFORE = re.compile(r"(?:\S++ ){0,4}[\x21-\x7e]*+\Z")
_UNIT = re.compile(r" [^\W\d_]{1,12}\b|[^\W\d_\x00-\x7f]{1,2}")
_ESCAPE = re.compile(r"\\++(?:[nrt]|u[0-9a-f]{4})|\x1b\[[\d;]*+[A-Za-z]")


class Value(NamedTuple):
    """A short value, and what tells a reader its meaning."""

    text: str
    kind: Kind
    key: str = ""
    """The field or label that it came under, or the speaker's words before it."""
    of: str = ""
    """The labelled value that names the record that it is in, such as `flight: HAT170`."""
    unit: str = ""
    """The speaker's word after a number."""

    @property
    def labelled(self) -> str:
        return f"{self.key}: {self.text}" if self.key else self.text

    @property
    def identifies(self) -> bool:
        return self.kind in IDENTIFYING


def in_data(data: Any) -> list[Value]:
    """Return the values in a tool's result or a call's arguments. None of them is free text."""
    return _limited(_Reader().values(data, "", "", 0))


def in_arguments(arguments: str) -> list[Value]:
    """Return the values in a call's arguments, given as JSON, and every name in a long one.

    An agent that rewrites a script or a draft uses all of its names again.
    """
    # The call's name and heading already say which record an argument is in.
    found = [value._replace(of="") for value in in_data(arguments)]
    if len(arguments) > _LONG_ARGUMENTS:
        words = _IN_CODE.findall(_ESCAPE.sub(" ", without_base64(_ends(arguments))))
        names = dict.fromkeys(w for w in words if _NAME_MARK.search(w) and len(w) <= _LONGEST_OTHER)
        found = [value for value in found if value.identifies or value.text not in names]
        known = {value.text for value in found}
        found += [Value(name, "name") for name in names if name not in known]
    return found[:_MOST_OF_A_CALL]


def in_speech(text: str) -> list[Value]:
    """Return the values in what a user or the model said, each with a few words around it."""
    text, values, stop = _ends(text), [], 0
    for start, word, kind in islice(_found(text), _MOST_FOUND):
        if start < stop:
            continue
        before = _CLAUSE_END.split(text[max(stop, start - _CONTEXT) : start])[-1]
        before, stop = before.replace("*", ""), start + len(word)
        if kind in ("code", "number") and (groups := _GROUPS.match(text, stop)):
            word, kind, stop = word + groups[0], "code", groups.end()
        if kind == "number" and not before.strip() and text[stop : stop + 1] in (".", ")"):
            continue  # It only numbers a list.
        words = _WORDS_BEFORE.search(before) if before.isascii() else None
        key = (words[0] if words else before[-16:]).lstrip("-•# ")
        unit = _UNIT.match(text, stop) if kind == "number" else None
        values.append(Value(word, kind, key, unit=unit[0] if unit else ""))
    return _limited(values)


def kind_of(word: str) -> Kind | None:
    """Tell what kind of value a text with no spaces is, if it is short and says nothing."""
    if _ORDINARY.fullmatch(word):
        return None
    kind: Kind
    if word.startswith(("http://", "https://")):
        kind = "url"
    elif _DATE.fullmatch(word):
        kind = "date"
    elif _NUMBER.fullmatch(word) or _MEASURE.fullmatch(word):
        kind = "number"
    elif len(word) < 3:
        return None
    elif "@" in word:
        kind = "code"
    elif _FILE.search(word) or word.count("/") > 1 or word.startswith(("/", "./", "~/")):
        kind = "path"
    elif any(map(str.isdigit, word)):
        kind = "code"
    elif _DOTTED.search(word):
        kind = "name"
    else:
        return None
    if len(word) > _LONGEST.get(kind, _LONGEST_OTHER) or (kind != "url" and _OPAQUE.search(word)):
        return None
    if len(word) < _SHORTEST_SENTENCE:
        return kind
    parts = re.split("[/@]", word) if kind != "name" else word.split(".", 2)
    most = _MOST_WORDS.get(kind, 2)
    # A sentence needs small words such as "all" and "to". A name seldom has two.
    words = _words_in(word)
    is_prose = len(words) > 3 and sum(one.lower() in STOP_WORDS for one in words) > 1
    return None if is_prose or any(len(_words_in(part)) > most for part in parts) else kind


def _words_in(name: str) -> list[str]:
    """Return the words in a name. The letters of a hash or a random code are none."""
    pieces = [piece for piece in re.split(r"[\W_]", name) if len(re.findall(r"\d+", piece)) < 2]
    return [word for piece in pieces for word in _WORDS.findall(piece)]


def _found(text: str) -> Iterator[tuple[int, str, Kind]]:
    for match in _CANDIDATE.finditer(text):
        word = match[0].rstrip(".,;:-+@")
        start = match.start()
        if _LETTER_CODE.fullmatch(word):
            if _CALLED_A_CODE.search(text, max(0, start - _CONTEXT), start):
                yield start, word, "code"
        elif word.startswith("<") or (word.isalpha() and word[1:].islower()):
            continue
        elif kind := kind_of(word):
            yield start, word, kind


def _ends(text: str, length: int = _CHARACTERS_READ) -> str:
    """Return a long text's head and tail, without the words that the cuts go through."""
    if len(text) <= length:
        return text
    head, tail = text[: length * 3 // 4], text[len(text) - length // 4 :]
    return f"{head.rpartition(' ')[0]}\n{tail.partition(' ')[2]}"


def _limited(values: Iterable[Value]) -> list[Value]:
    """Keep the first identifiers and the first other values, and a few of the last of each."""
    unique: dict[object, Value] = {}
    for value in islice(values, _MOST_FOUND):
        unique.setdefault(value.text if value.identifies else value, value)
    kept: set[Value] = set()
    for sort in (True, False):
        alike = [value for value in unique.values() if value.identifies == sort]
        kept.update(alike[:_MOST_OF_A_SORT], alike[-_MOST_OF_A_SORT // 4 :])
    return [value for value in unique.values() if value in kept]


class _Reader:
    """Walks through one result, and reads no more than a fixed amount of its prose."""

    def __init__(self) -> None:
        self._unread = _CHARACTERS_READ

    def values(self, data: Any, key: str, of: str, depth: int) -> Iterator[Value]:
        if depth > _DEEPEST:
            return
        if isinstance(data, dict):
            yield from self._record(data, key, of, depth)
        elif isinstance(data, list | tuple):
            for item in data:
                if key and isinstance(item, str) and _LETTER_CODE.fullmatch(item):
                    yield Value(item, "code", key, of)
                else:
                    yield from self.values(item, key, of, depth + 1)
        elif value := _scalar(data, key):
            yield value._replace(of=of)
        elif isinstance(data, str):
            if (inner := _parsed(data)) is not None:
                yield from self.values(inner, key, of, depth + 1)
            elif self._unread > 0:
                text = _ends(data, self._unread)
                self._unread -= len(text)
                for part in _rows_and_prose(_ESCAPE.sub("\n", text)):
                    if isinstance(part, str):
                        yield from _in_prose(part, of)
                    else:
                        yield from self._row(part, of)

    def _row(self, cells: list[tuple[str, str]], of: str) -> Iterator[Value]:
        """A table's row is a record, named by its first cell unless another is an id."""
        scalars = [_scalar(cell, _as_key(column)) for column, cell in cells]
        naming = [v for v in scalars if v and v.identifies and _ID_KEY.search(v.key)] or scalars
        of = naming[0].labelled if naming[0] else of
        for (_, cell), value in zip(cells, scalars, strict=True):
            yield from [value._replace(of=of)] if value else _in_prose(cell, of)

    def _record(self, data: dict[Any, Any], key: str, of: str, depth: int) -> Iterator[Value]:
        fields = [(str(name), item) for name, item in islice(data.items(), _MOST_FOUND)]
        scalars = [value for name, item in fields if (value := _scalar(item, _as_key(name)))]
        naming = [v for v in scalars if v.identifies and _ID_KEY.search(v.key)]
        naming += [v for v in scalars if v.kind in ("code", "path", "url")]
        naming += [v for v in scalars if v.key.endswith("name")]
        of = naming[0].labelled if naming else of
        for name, item in fields:
            label = _as_key(name)
            named = _scalar(name, key)
            if named and named.kind in ("code", "path", "url", "date") and not _is_field(name):
                # The record is a table, whose keys are values themselves.
                yield named._replace(of=named.labelled)
                yield from self.values(item, "", named.labelled, depth + 1)
            else:
                # Beside its record's own fields, `economy` needs the `prices` that it is in.
                is_nested = key and label and not naming and isinstance(item, str | int | float)
                path = _as_key(f"{key}.{label}") if is_nested and of else ""
                yield from self.values(item, path or label, of, depth + 1)


def _rows_and_prose(text: str) -> Iterator[str | list[tuple[str, str]]]:
    """Part a text into prose and the rows of its tables, whose cells come with their columns."""
    lines = (line for line in text.split("\n") if not _RULE.fullmatch(line))
    for (mark, marks), alike in groupby(lines, _delimiters):
        block = list(alike)
        header, *rows = ([cell.strip() for cell in line.strip("| ").split(mark)] for line in block)
        if marks and rows and all(_as_key(column) for column in header if column):
            yield from (list(zip(header, row, strict=True)) for row in rows)
        else:
            yield "\n".join(block)


def _delimiters(line: str) -> tuple[str, int]:
    line = line.strip("| ")
    return next(((mark, line.count(mark)) for mark in "|\t," if mark in line), ("|", 0))


def _is_field(name: str) -> bool:
    """Tell a field such as `address2` from a key such as `card_4417`."""
    return bool(re.fullmatch(r"[A-Za-z_]++\d", name))


def _as_key(name: str) -> str:
    name = name.replace(" ", "_") if name.count(" ") == 1 else name
    if not _KEY.fullmatch(name):
        return ""
    is_short = len(name) < _SHORTEST_SENTENCE or len(_words_in(name)) <= _MOST_WORDS_OF_A_KEY
    return name if is_short else ""


def _scalar(data: Any, key: str) -> Value | None:
    """Return a field's value if all of it is one short value."""
    if not isinstance(data, str | int | float) or (isinstance(data, int) and abs(data) > 10**30):
        return None
    text = str(data).lower() if isinstance(data, bool) else str(data)
    if len(text) > _LONGEST["url"]:
        return None
    text = text.strip()
    kind = kind_of(text) if _CANDIDATE.fullmatch(text) or _DATE.fullmatch(text) else None
    if kind is None and _NUMBER.fullmatch(text) and len(text) <= _LONGEST_OTHER:
        kind = "number"
    elif kind is None and not text.isascii() and len(text) <= 40 and _FOREIGN_FILE.fullmatch(text):
        kind = "path"
    elif kind is None and key and _WORD_OR_NAME.fullmatch(text) and len(_words_in(text)) <= 2:
        kind = "code" if text.isupper() and len(text) > 4 and _ID_KEY.search(key) else "word"
    if kind == "number" and _names_a_thing(key, text):
        kind = "code"
    return kind and Value(text, kind, key)


def _names_a_thing(key: str, number: str) -> bool:
    """A short number under `exit_code` or `status_code` is a state, and names nothing."""
    return bool(_ID_KEY.search(key)) and not (key.lower().endswith("code") and len(number) < 4)


def _parsed(text: str) -> Any:
    if len(text) > _LONGEST_JSON or not text[:20].lstrip().startswith(("{", "[")):
        return None
    try:
        return json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        return None


def _in_prose(text: str, of: str) -> Iterator[Value]:
    """Of a tool's own words, only the one that labels a value is taken."""
    for start, word, kind in _found(text):
        if kind == "name" and _AS_A_KEY.match(text, start + len(word)):
            continue
        label = _LABEL.search(text, max(0, start - _CONTEXT), start)
        is_labelled = bool(label and label[2])
        key = _as_key(label[1]) if label and (is_labelled or kind not in IDENTIFYING) else ""
        if kind == "number" and _names_a_thing(key, word) and len(word) > 2:
            kind = "code"
        # A short number with nothing to say what it counts is of no use.
        shortest = 1 if key and is_labelled else 3 if key else _SHORTEST_BARE_NUMBER
        if kind != "number" or len(word) >= shortest:
            yield Value(word, kind, key, of)
