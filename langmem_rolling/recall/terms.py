"""Turns text in any script into the terms by which it is found."""

import re
import unicodedata
import zlib
from array import array
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import chain, filterfalse, pairwise, product, repeat
from operator import add

import numpy as np

from langmem_rolling.recall.languages import other_stems, stem
from langmem_rolling.recall.words import STOP_CHARACTERS, STOP_WORDS, listed, table
from langmem_rolling.storage.postings import Keys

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
_THAI_CHARACTER = re.compile(f"[{_THAI_TO_KHMER}]")
_HEBREW_LETTER = re.compile("[\u05d0-\u05ea]")
_SPACED_WORD = re.compile(_WORD)
_BREAK = re.compile(r"[\s。，、;\"]")
_DIGIT = re.compile(r"\d")
_LONGEST_CACHED = 32
_MOST_KNOWN = 2**16
_PIECE = 1_024
# A long text is read in parts of about this size, so that only its hashes are held whole.
_PART = 2**16
# Lower case, and a space for each sign that no term holds.
_PLAIN_BYTES = bytes(
    code if code > 127 or chr(code).isalnum() or chr(code) in "-_.,@+#" else 32
    for code in bytes(range(256)).lower()
)
_NO_TERMS = frozenset([*listed("stop"), *map("".join, product(STOP_CHARACTERS, repeat=2))])
_LONE_CHARACTER = re.compile(f"[{_HAN}]|^[{_HANGUL}]")


def terms(text: str) -> list[str]:
    """Return a text's terms in order: stems, identifiers, and characters alone and in pairs."""
    return [term for token in tokens(fold(text)) for term in terms_of(token)]


def terms_of(token: str) -> list[str]:
    return _cached_terms(token) if len(token) <= _LONGEST_CACHED else _terms_of(token)


def keys(text: str, languages: int = 0) -> Keys:
    """Return the hashes of a text's terms, kinds and stems in the languages."""
    packed: list[bytes] = []
    for part in _parts(text):
        # Most of a text is words seen before. Bytes split them off many times quicker than `re`.
        plain = part.encode(errors="replace").translate(_PLAIN_BYTES)
        packed.append(b"".join(map(_KNOWN.__getitem__, plain.split())))
        if may_have_other_stems(part, languages):
            packed.append(b"".join(map(_cached_stem_keys, words(part), repeat(languages))))
    return np.frombuffer(b"".join(packed), np.uint32)


def words(text: str) -> list[str]:
    """Return the words of spaced scripts in lower case, with the accents that stemmers need."""
    if text.isascii():
        return [word for word in _ASCII_TOKEN.findall(text.lower()) if _is_word(word)]
    text = "".join(
        unicodedata.normalize("NFC", text[at : at + _PIECE]) for at in range(0, len(text), _PIECE)
    )
    return list(filter(_is_word, _SPACED_WORD.findall(text.replace("İ", "i").lower())))


def may_have_other_stems(text: str, languages: int) -> bool:
    return bool(languages or (not text.isascii() and _HEBREW_LETTER.search(text)))


def stems_of(word: str, languages: int) -> set[str]:
    """Return a word's stems in the languages, other than the terms that it has anyway."""
    folded = fold(word)
    if folded in STOP_WORDS:
        return set()
    return set(map(fold, other_stems(word, languages))).difference(terms_of(folded))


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
    if "," in folded:
        folded = _THOUSANDS.sub("", folded)
    if "++" in folded or "#" in folded:
        folded = _SIGNED.sub(lambda sign: "sharp" if sign[0] == "#" else "plusplus", folded)
    return (_ASCII_TOKEN if folded.isascii() else _TOKEN).findall(folded)


def _terms_of(token: str) -> list[str]:
    if is_unspaced(token):
        return _characters_and_pairs(token)
    if token.isalnum():
        return [] if token in STOP_WORDS else [_stem(token)]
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


@cache
def kinds_named() -> dict[str, str]:
    """Return the term of each kind, such as `pet+`, by the terms that name it."""
    return {
        _stem(name): f"{names.split()[0]}+" for names in table("kinds") for name in names.split()
    }


@cache
def kinds_of_members() -> dict[str, list[str]]:
    """Return the terms of the kinds that each term is a member of."""
    kinds: dict[str, list[str]] = {}
    for names, members in table("kinds").items():
        for member in members:
            kinds.setdefault(_stem(member), []).append(f"{names.split()[0]}+")
    return kinds


def is_unspaced(term: str) -> bool:
    return not term.isascii() and _UNSPACED_CHARACTER.match(term) is not None


def drop_cache() -> None:
    """Forget the words seen so far, since they are users' text."""
    _cached_terms.cache_clear()
    _cached_stem_keys.cache_clear()
    _KNOWN.clear()


def is_thai(term: str) -> bool:
    """Tell whether a term is in Thai, Lao, Burmese or Khmer letters."""
    return _THAI_CHARACTER.match(term) is not None


def _parts(text: str) -> Iterator[str]:
    start = 0
    while len(text) - start > 2 * _PART:
        found = _BREAK.search(text, start + _PART, start + 2 * _PART)
        stop = found.end() if found else start + _PART
        # With nowhere to break, the parts overlap, so that no term is lost between them.
        yield text[start : stop if found else stop + _LONGEST_CACHED]
        start = stop
    yield text[start:]


def _is_word(token: str) -> bool:
    return len(token) <= _LONGEST_CACHED and (
        token.isalpha() or not (token.isascii() or _DIGIT.search(token))
    )


class _Known(dict[bytes, bytes]):
    """The keys of each word seen. A look-up in `lru_cache`, made for every word, is slower."""

    def __missing__(self, chunk: bytes) -> bytes:
        bare = chunk.strip(b".,-")
        packed = _chunk_keys(chunk) if bare == chunk else self[bare]
        if len(chunk) <= _LONGEST_CACHED:
            if len(self) >= _MOST_KNOWN:
                self.clear()
            self[chunk] = packed
        return packed


def _chunk_keys(chunk: bytes) -> bytes:
    if chunk.isalpha() and len(chunk) <= _LONGEST_CACHED:
        found = [] if (word := chunk.decode()) in STOP_WORDS else [stem(word)]
    else:
        found = list(chain.from_iterable(map(_terms_of, tokens(fold(chunk.decode())))))
    members = kinds_of_members()
    kinds = [kind for term in members.keys() & found for kind in members[term]]
    return _packed([*found, *sorted(kinds)])


def _packed(found: Iterable[str]) -> bytes:
    return array("I", map(zlib.crc32, map(str.encode, found))).tobytes()


@lru_cache(maxsize=2**13)
def _cached_stem_keys(word: str, languages: int) -> bytes:
    return _packed(stems_of(word, languages))


_cached_terms = lru_cache(maxsize=2**12)(_terms_of)
_KNOWN = _Known()


def _characters_and_pairs(run: str) -> list[str]:
    # A Chinese character has a meaning alone. So may the first syllable of a Korean word, whose
    # particles follow it.
    found = [*_LONE_CHARACTER.findall(run), *map(add, run, run[1:])]
    # Thai and its like are written in letters, of which a pair says little.
    if is_thai(run):
        found += [run[at : at + 3] for at in range(len(run) - 2)]
    return list(filterfalse(_NO_TERMS.__contains__, found))


def _stem(word: str) -> str:
    return stem(word) if _is_word(word) else word


@cache
def _simplified() -> dict[int, str]:
    """Map character by character: a word then folds alike in every sentence."""
    import opencc

    codes = range(0x3400, 0xA000)
    converted = opencc.OpenCC("t2s").convert("\n".join(map(chr, codes))).split("\n")
    table = {code: new for code, new in zip(codes, converted, strict=True) if new != chr(code)}
    return {**table, ord("著"): "着", ord("妳"): "你", **_PLAIN_LETTERS}
