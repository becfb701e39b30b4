"""A token count that needs no vocabulary, and errs high.

Each character is replaced by a letter for its kind, and the patterns of that *shape* are priced,
at about what random text of the shape costs. The words in `estimate.json`, which are one token in
both of OpenAI's vocabularies, then get a rebate. So English and code come out close, and whatever
is unfamiliar comes out high.
"""

import json
import re
import string
from functools import cache
from importlib.resources import files
from itertools import repeat

_PIECE = 1 << 16
_WORD = re.compile("[A-Z]?[a-z]{2,}")

# The kinds. Beyond ASCII, "1" to "4" are the tokens that a character takes when it stands alone.
_KINDS = {
    "v": "aeiouy",
    "c": "bcdfghjklmnpqrstvwxz",
    "C": string.ascii_uppercase,
    "0": string.digits,
    ".": string.punctuation,
    " ": " ",
    "n": "\n",
    "r": "абвгдежзийклмнопрстуфхцчшщыьэюя",  # Russian letters, which merge into longer tokens
}
_LETTERS_AS_ONE = str.maketrans("vcC", "aaa")

# Prices are in hundredths of a token.
_SHAPE_PRICES = {
    **{"1": 108, "2": 205, "3": 305, "4": 405, "r": 72, "x": 100},
    **{"v": 36, "c": 38, "cc": 44, "vv": 25, "C": 68, "vC": 60, "cC": 60},
    **{".": 100, "..": -50, "n": 100, "nn": -80, ".n": -40},
    # A single space is free before a word, but not before these.
    **{" 0": 100, " x": 100, " n": 30, " 1": 50, " 2": 60, " 3": 60, " 4": 100},
}
_WORD_START = 50
_KNOWN_WORD, _KNOWN_LETTER, _KNOWN_CAPITAL = 98, 4, 25
_DIGIT_GROUP = 110
_INDENT, _INDENT_PAIR = 100, 6


def estimate(text: str) -> int:
    """Return a count that is at or above OpenAI's for all but short or contrived texts."""
    price = sum(_price(text[at : at + _PIECE]) for at in range(0, len(text), _PIECE))
    return -(-price // 100)


def _price(text: str) -> int:
    kinds, rebates = _tables()
    rebate = sum(map(rebates.get, _WORD.findall(text), repeat(0)))
    return _shape_price(text.translate(kinds)) - rebate


def _shape_price(shape: str) -> int:
    price = sum(shape.count(pattern) * each for pattern, each in _SHAPE_PRICES.items())
    price += _WORD_START * _runs(shape.translate(_LETTERS_AS_ONE), "a")
    if "0" in shape:
        # Digits are taken three at a time.
        price += _DIGIT_GROUP * shape.replace("000", "g").replace("00", "0").replace(
            "g", "0"
        ).count("0")
    if "  " in shape:
        paired = shape.replace("  ", "p")
        price += _INDENT * _runs(paired, "p") + _INDENT_PAIR * paired.count("p")
    return price + 100 * shape.endswith(" ")


def _runs(shape: str, kind: str) -> int:
    # Doubling each one turns every pair of neighbours into a pattern that overlaps no other.
    return shape.count(kind) - shape.replace(kind, "<>").count("><")


@cache
def _tables() -> tuple[str, dict[str, int]]:
    """Return each code point's kind, and each known word's rebate."""
    table = json.loads(files(__package__).joinpath("estimate.json").read_bytes())
    # No character takes more tokens than it has bytes.
    kinds = bytearray(b"x" * 0x80 + b"2" * 0x780 + b"3" * 0xF800 + b"4" * 0x100000)
    for tokens, lines in table["characters"].items():
        for span in " ".join(lines).split():
            first, _, last = span.partition("-")
            start, end = int(first, 16), int(last or first, 16) + 1
            kinds[start:end] = tokens.encode() * (end - start)
    for kind, characters in _KINDS.items():
        for character in characters:
            kinds[ord(character)] = ord(kind)
    lookup = kinds.decode()
    rebates = {}
    for word in " ".join(table["words"]).split():
        fair = _KNOWN_WORD + _KNOWN_LETTER * len(word)
        for form, price in ((word, fair), (word.title(), fair + _KNOWN_CAPITAL)):
            rebates[form] = _shape_price(form.translate(lookup)) - price
    return lookup, rebates
