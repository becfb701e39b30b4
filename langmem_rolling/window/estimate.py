"""A token count that needs no vocabulary, and errs high.

Each character is priced by its kind and the kind before it, at about what such characters cost in
random text. The words in `estimate.json`, which are one token in both of OpenAI's vocabularies,
then get a rebate. So English and code come out close, and whatever is unfamiliar comes out high.
"""

import json
import re
import string
from dataclasses import dataclass
from functools import cache
from itertools import product, repeat
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

# Beyond ASCII, the kinds "1" to "4" are the tokens that a character takes when it stands alone.
# "x" is a control character, or a tab.
_KINDS = {
    "v": "aeiouy",
    "c": "bcdfghjklmnpqrstvwxz",
    "C": string.ascii_uppercase,
    "0": string.digits,
    ".": string.punctuation,
    " ": " ",
    "n": "\n",
    "r": "бвгджзйклмнпрстфхцчшщь",
    "u": "аеиоуыэюя",
}
_OTHERS = "0. nrux1234"

# Prices are in hundredths of a token.
_ALONE = {"v": 34, "c": 38, "C": 70, "0": 0, ".": 100, " ": 0, "n": 100, "x": 100}
_ALONE |= {"r": 74, "u": 74, "1": 110, "2": 208, "3": 305, "4": 405}
_AFTER = [
    # (kinds before, kinds, added price)
    (_OTHERS, "vcC", 50),  # a word begins
    ("vc", "C", 60),  # so does one in camelCase
    ("c", "c", 28),  # clusters tell noise from language
    ("v", "v", 20),
    ("r", "r", 40),
    ("n", "vcC", 35),  # fewer words are one token without a space before them
    (".", "vc", -16),  # a mark often joins the next word, or the next mark
    (".", ".", -30),
    (".", "n", -50),
    ("n", "n", -75),
    (" ", " ", 3),
    (" ", "0x4", 100),  # a space is free before a word, but not before these
    (" ", "123", 60),
    (" ", "n", 30),
]
_KNOWN_WORD, _KNOWN_LETTER, _KNOWN_CAPITAL = 98, 2, 20
_THREE_DIGITS = 108
_INDENT = 100

_WORD = re.compile("[A-Z]?[a-z]+")
_SPACES = re.compile("  +")
_PIECE = 1 << 16


@dataclass(frozen=True)
class _Tables:
    kinds: str
    """Each code point's kind."""
    prices: NDArray[np.int16]
    """A character's price, by its kind (the low byte) and the kind before it (the high byte)."""

    def price_each(self, shape: str) -> NDArray[np.int16]:
        """Price each character but the first."""
        kinds = shape.encode()
        return self.prices.take(np.ndarray(len(shape) - 1, ">u2", kinds, strides=(1,)))


def estimate(text: str) -> int:
    """Return a count that is at or above OpenAI's for all but short or contrived texts."""
    price = 0
    for start in range(0, len(text), _PIECE):
        price += _price(text[start : start + _PIECE])
    return -(-price // 100)


def _price(text: str) -> int:
    tables = _tables()
    shape = text.translate(tables.kinds)
    digit_groups = shape.replace("000", "g").replace("00", "g").replace("0", "g").count("g")
    return (
        int(tables.price_each(f"n{shape}").sum())
        + _THREE_DIGITS * digit_groups
        + _INDENT * (len(_SPACES.findall(shape)) + shape.endswith(" "))
        - sum(map(_rebates().get, _WORD.findall(text), repeat(0)))
    )


@cache
def _tables() -> _Tables:
    # No character takes more tokens than it has bytes.
    kinds = bytearray(b"x" * 0x80 + b"2" * 0x780 + b"3" * 0xF800 + b"4" * 0x100000)
    for tokens in "123":
        for span in _listed(f"characters of {tokens}"):
            first, _, last = span.partition("-")
            start, end = int(first, 16), int(last or first, 16) + 1
            kinds[start:end] = tokens.encode() * (end - start)
    for kind, characters in _KINDS.items():
        for character in characters:
            kinds[ord(character)] = ord(kind)
    prices = np.zeros((256, 256), np.int16)
    for kind, price in _ALONE.items():
        prices[:, ord(kind)] = price
    for befores, afters, price in _AFTER:
        for before, kind in product(befores, afters):
            prices[ord(before), ord(kind)] += price
    return _Tables(kinds.decode(), prices.ravel())


@cache
def _rebates() -> dict[str, int]:
    """Return by how much each known word's price as random letters is too high."""
    tables, known = _tables(), _listed("words")
    words = known + [word.title() for word in known]
    lengths = np.array([len(word) for word in words])
    each = tables.price_each(" ".join(["", *words]).translate(tables.kinds))
    as_random = np.add.reduceat(each, np.cumsum(lengths + 1) - lengths - 1)
    fair = _KNOWN_WORD + _KNOWN_LETTER * lengths
    fair[len(known) :] += _KNOWN_CAPITAL
    return dict(zip(words, (as_random - fair).tolist(), strict=True))


def _listed(name: str) -> list[str]:
    return " ".join(json.loads(Path(__file__).with_suffix(".json").read_bytes())[name]).split()
