"""Finds base64 and ciphertext, which no model can read, wherever a provider or a tool puts it."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from langmem_rolling.messages.providers import blocks

# In prose, a shorter run may be a key or a token that somebody will ask for again.
_LEAST_IN_PROSE = 1_024
_LEAST_IN_A_FIELD = 100
_MOST_WORDS = 24
_SEALED_FIELD = re.compile(r"encrypted|signature|^redacted|^base64$|^b64", re.IGNORECASE)
_LETTER = "[A-Za-z0-9+/_-]"
# JSON writers and URLs may escape these two.
_DIGIT = rf"(?:{_LETTER}|\\{{1,3}}/|\\u002[bB]|%2[bBfF])"
# A line may be indented, quoted or numbered, and JSON within JSON escapes its end twice.
_BREAK = r"(?:\r?\n|(?:\\{1,4}r)?\\{1,4}n)[ \t>]{0,40}+(?:\d{1,7}(?:[\t:| ]|\\t) {0,8}+)?+"
# It starts only where a run does, and never steps back, so the time is linear. MIME breaks lines.
_RUN = re.compile(
    rf"(?P<url>data:[\w.+/\\=;-]{{0,100}};base64,)?(?<!{_LETTER})(?P<data>{_DIGIT}{{60,}}+"
    rf"(?:(?:{_BREAK}{_DIGIT}{{60,}}+)++(?:{_BREAK}{_DIGIT}++(?![^=\r\n\\\"]))?+)?+=*+)"
)
_AFTER_A_SEALED_NAME = re.compile(r"(?:encrypted|base64)\w*\W{1,6}\Z")
_HEX = re.compile(r"(?=.*[a-f])(?=.*\d)[\da-f\n]+", re.IGNORECASE | re.DOTALL)
_SAMPLE = 128


def without_base64(text: str) -> str:
    """Return prose with a label in the place of each `data:` URL and each long encoded run."""
    if len(text) < _LEAST_IN_A_FIELD:
        return text
    may_hold_data = "base64" in text or "encrypted" in text or _may_hold_a_run(text)
    return _RUN.sub(_label, text) if may_hold_data else text


def readable(value: Any, sealed: list[Any] | None = None) -> Any:
    """Return a block of any kind without what is opaque in it. That is added to `sealed`."""
    sealed = [] if sealed is None else sealed
    if isinstance(value, Mapping):
        if blocks.is_attachment(value):
            sealed.append(blocks.unwrapped(value))
            return f"[{blocks.MEDIA[blocks.kind_of(value)]}]"
        hidden = {key for key, item in value.items() if _is_sealed_field(key, item)}
        sealed += [part for key in hidden for part in _parts(value[key])]
        return {key: readable(item, sealed) for key, item in value.items() if key not in hidden}
    if isinstance(value, list | tuple):
        return [readable(item, sealed) for item in value]
    if isinstance(value, bytes | bytearray) or (isinstance(value, str) and _is_encoded(value)):
        sealed.append(value)
        return "[data]"
    if isinstance(value, str) and len(prose := _RUN.sub(_label_in_a_field, value)) < len(value):
        sealed.append(value[len(prose) :])
        return prose
    return value


def _parts(value: Any) -> list[Any]:
    return [part for item in value for part in _parts(item)] if type(value) is list else [value]


def _is_sealed_field(key: object, value: object) -> bool:
    """A function's `signature` has spaces or brackets, and a provider's has none."""
    if isinstance(value, list):
        return bool(value) and all(_is_sealed_field(key, item) for item in value)
    is_token = isinstance(value, str) and not re.search(r"[ (]", value[:_SAMPLE])
    return (is_token or isinstance(value, bytes)) and bool(_SEALED_FIELD.search(str(key)))


def _is_encoded(field: str) -> bool:
    if not (run := _RUN.fullmatch(field.rstrip())):
        return False
    return bool(run["url"]) or len(field) >= _LEAST_IN_PROSE or _looks_encoded(run["data"])


def _may_hold_a_run(text: str) -> bool:
    """A long run fills one of these parts. Counting words is far quicker than a pattern."""
    step = _LEAST_IN_PROSE // 2
    parts = (text[at : at + step] for at in range(0, len(text) - step + 1, step))
    return any(
        part.isascii() and len(part.split(None, _MOST_WORDS)) <= _MOST_WORDS for part in parts
    )


def _label(run: re.Match[str], least: int = _LEAST_IN_PROSE) -> str:
    data, before = run["data"], run.string[max(run.start() - 40, 0) : run.start()]
    least = _LEAST_IN_A_FIELD if _AFTER_A_SEALED_NAME.search(before) else least
    if run["url"] or (len(data) >= least and _looks_encoded(data)):
        return f"[{len(data)} characters of encoded data]"
    return run[0]


_label_in_a_field = partial(_label, least=_LEAST_IN_A_FIELD)


def _looks_encoded(run: str) -> bool:
    """Tell base64 and hex from a rule of dashes, a long number, DNA or a list of paths."""
    middle = run[max(len(run) // 2 - _SAMPLE, 0) :][: 2 * _SAMPLE]
    # A blank image is mostly "A", and shows what it is only in its header.
    is_blank = middle.count("A") > len(middle) * 0.9 and not run.isupper()
    # Two in five of base64's letters are capitals.
    is_mixed = sum(map(str.isupper, middle)) > len(middle) / 5 and not middle.isupper()
    # Short hex is a checksum or an id.
    return is_blank or is_mixed or bool(len(run) >= _LEAST_IN_A_FIELD and _HEX.fullmatch(middle))
