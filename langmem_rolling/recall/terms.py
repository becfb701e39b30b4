"""Turns text in any script into the terms by which it is found."""

import re
import threading
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from itertools import pairwise
from typing import TypeVar

import Stemmer  # type: ignore[import-not-found]

from langmem_rolling.recall.kinds import KINDS
from langmem_rolling.recall.words import BASE_FORMS, STOP_CHARACTERS, STOP_PAIRS, STOP_WORDS

T = TypeVar("T")

_HAN = "\u3005\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U000323af"
_KANA = "\u3041-\u3096\u30a1-\u30fa\u30fc"
_HANGUL = "\uac00-\ud7a3"
_THAI_TO_KHMER = "\u0e01-\u0eff\u1000-\u109f\u1780-\u17d3"
UNSPACED = _HAN + _KANA + _HANGUL + _THAI_TO_KHMER
"""The scripts in which spaces don't mark off words, as the inside of a character class."""

# `\w` leaves out the vowel signs of India's scripts.
_WORD = f"(?:[^\\W_{UNSPACED}]++|[\u0900-\u0963\u0966-\u0dff])++"
_TOKEN = re.compile(f"[{UNSPACED}]+|{_WORD}(?:[-_.@]{_WORD}){{0,8}}")
_ASCII_TOKEN = re.compile(r"[a-z0-9]++(?:[-_.@][a-z0-9]++){0,8}")
_THOUSANDS = re.compile(r",(?<=\d,)(?=\d{3}(?!\d))")
# C++ and C# are not C.
_SIGNED = re.compile(r"(?:(?<=(?<![a-z0-9])[cg])\+\+|(?<=(?<![a-z0-9])[cf])#)(?![a-z])")
_JOINER = re.compile("[-_.@]")
_UNSPACED_CHARACTER = re.compile(f"[{UNSPACED}]")
_HAN_CHARACTER = re.compile(f"[{_HAN}]")
# Accents, the optional vowel points of Hebrew and Arabic, and invisible characters.
_MARKS = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u0652\u00ad\u200b-\u200d\ufe00-\ufe0f]")
_PLAIN_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_STEMMED_SCRIPTS = {"CYRILLIC": "russian", "GREEK": "greek", "ARABIC": "arabic"}
_LONGEST_CACHED = 32
_ROOT = 6
_PIECE = 1_024

_stemmers = threading.local()


def terms(text: str) -> list[str]:
    """Return a text's terms in order: stems, identifiers, and characters alone and in pairs."""
    return _expanded(text, _terms_of, _cached_terms)


def keys(text: str) -> list[int]:
    """Return the hashes of a text's terms, roots and kinds, which is all that the index keeps."""
    return _expanded(text, _keys, _cached_keys)


def key_of(term: str) -> int:
    return zlib.crc32(term.encode())


def fold(text: str) -> str:
    """Remove the differences of case, accents, width, and Traditional from Simplified Chinese."""
    if text.isascii():
        return text.lower()
    if len(text) > _PIECE:
        # Normalising a run of combining marks takes quadratic time.
        return "".join(fold(text[at : at + _PIECE]) for at in range(0, len(text), _PIECE))
    text = _MARKS.sub("", unicodedata.normalize("NFKD", text).casefold())
    text = unicodedata.normalize("NFC", text)
    if _HAN_CHARACTER.search(text):
        return text.translate(_simplified())
    return text.translate(_PLAIN_LETTERS) if re.search("[øłđıæœ]", text) else text


def tokens(folded: str) -> list[str]:
    """Return the words, the identifiers and the runs of unspaced script."""
    folded = _THOUSANDS.sub("", folded)
    if "++" in folded or "#" in folded:
        folded = _SIGNED.sub(lambda sign: "sharp" if sign[0] == "#" else "plusplus", folded)
    return (_ASCII_TOKEN if folded.isascii() else _TOKEN).findall(folded)


def _terms_of(token: str) -> list[str]:
    if is_unspaced(token):
        return list(_characters_and_pairs(token))
    parts = _JOINER.split(token)
    found = [_stem(part) for part in parts if part not in STOP_WORDS]
    # ORD-4417 is also ord4417, however it is typed. But 1.5 isn't 15.
    for left, right in pairwise(parts):
        between = "." if left[-1].isdigit() and right[0].isdigit() else ""
        found.append(_stem(left + between + right))
    # A telephone number is typed with its hyphens or without.
    if len(parts) > 2 and (digits := token.replace("-", "")).isdigit():
        found.append(digits)
    return found


def root_of(term: str) -> str | None:
    """Return a long word's opening, which joins forms that no stemmer of ours knows."""
    return term[:_ROOT] + "*" if len(term) >= _ROOT and term.isalpha() else None


@cache
def kinds_named() -> dict[str, str]:
    """Return the term of each kind, such as `pet+`, by the terms that name it."""
    return {_stem(name): f"{names.split()[0]}+" for names in KINDS for name in names.split()}


@cache
def kinds_of_members() -> dict[str, list[str]]:
    """Return the terms of the kinds that each term is a member of."""
    kinds: dict[str, list[str]] = {}
    for names, members in KINDS.items():
        for member in members.split():
            kinds.setdefault(_stem(member), []).append(f"{names.split()[0]}+")
    return kinds


def is_unspaced(term: str) -> bool:
    return not term.isascii() and _UNSPACED_CHARACTER.match(term) is not None


def drop_cache() -> None:
    """Forget the words seen so far, since they are users' text."""
    _cached_terms.cache_clear()
    _cached_keys.cache_clear()


def _expanded(
    text: str, expand: Callable[[str], list[T]], cached: Callable[[str], list[T]]
) -> list[T]:
    found: list[T] = []
    for token in tokens(fold(text)):
        found += cached(token) if len(token) <= _LONGEST_CACHED else expand(token)
    return found


def _keys(token: str) -> list[int]:
    found = _terms_of(token)
    members = kinds_of_members()
    kinds = [kind for term in found if term in members for kind in members[term]]
    return list(map(key_of, [*found, *filter(None, map(root_of, found)), *kinds]))


_cached_terms = lru_cache(maxsize=2**12)(_terms_of)
_cached_keys = lru_cache(maxsize=2**15)(_keys)


def _characters_and_pairs(run: str) -> Iterator[str]:
    for at, character in enumerate(run):
        stop = character in STOP_CHARACTERS
        # A Chinese character has a meaning alone. So may the first syllable of a Korean word,
        # whose particles follow it.
        alone = character >= "\u3400" and (at == 0 or not "\uac00" <= character <= "\ud7a3")
        if alone and not stop:
            yield character
        pair = run[at : at + 2]
        if len(pair) == 2 and pair not in STOP_PAIRS and not (stop and pair[1] in STOP_CHARACTERS):
            yield pair


def _stem(word: str) -> str:
    if len(word) > _LONGEST_CACHED or not word.isalpha():
        return word
    script = "" if word.isascii() else unicodedata.name(word[0], "").partition(" ")[0]
    language = _STEMMED_SCRIPTS.get(script, "english")
    # A stemmer must not be shared between threads.
    if (stemmer := getattr(_stemmers, language, None)) is None:
        setattr(_stemmers, language, stemmer := Stemmer.Stemmer(language, 0))
    return str(stemmer.stemWord(BASE_FORMS.get(word, word)))


@cache
def _simplified() -> dict[int, str]:
    """Map character by character: a word then folds alike in every sentence."""
    import opencc

    codes = range(0x3400, 0xA000)
    converted = opencc.OpenCC("t2s").convert("\n".join(map(chr, codes))).split("\n")
    table = {code: new for code, new in zip(codes, converted, strict=True) if new != chr(code)}
    return {**table, ord("著"): "着", ord("妳"): "你", **_PLAIN_LETTERS}
