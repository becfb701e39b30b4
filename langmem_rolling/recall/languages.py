"""Tells a text's language, for the stems of its words and for its stop words.

It is ours because a detector names one language for a whole sentence, where a message of two words
needs every language that it may be in, or none. English is always assumed as well, so a set of
languages names only the others. It is a number with a bit for each.
"""

import re
import threading
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import NamedTuple

import Stemmer  # type: ignore[import-not-found]

from langmem_rolling.recall.words import BASE_FORMS, STOP_WORDS, listed

# Databases hold each language's place in this list as a bit, so add new ones at the end.
_LANGUAGES = {
    code: algorithm
    for code, _, algorithm in (
        entry.partition(":")
        for entry in """de:german es:spanish fr:french it:italian pt:portuguese nl:dutch tr:turkish
        pl:polish sv:swedish da:danish no:norwegian fi:finnish cs:czech hu:hungarian ro:romanian
        id:indonesian ca:catalan lt:lithuanian et:estonian vi""".split()  # noqa: SIM905
    )
}
# One stemmer serves each of these scripts, so their words need no telling apart.
_SCRIPTS = {
    "CYRILLIC": "russian",
    "GREEK": "greek",
    "ARABIC": "arabic",
    "DEVANAGARI": "hindi",
    "TAMIL": "tamil",
    "ARMENIAN": "armenian",
}
_OWN_SCRIPT = ("ru", "uk", "bg", "el", "ar", "fa", "ur", "he", "hi", "bn", "hy")
_LATIN_WORD = re.compile("[a-zß-öø-\u024f\u1e00-\u1eff]+")
# How much of a text's start tells its language, and the count of stop words that settles it.
_GLANCE, _PLAINLY_ENGLISH = 300, 3
_FEW_WORDS = 4
_MOST_LANGUAGES = 3
_NEARLY_AS_LIKELY = 0.7
_SHORTEST_STEM = 3
_HEBREW_PREFIX = re.compile("[והבלמשכ]{0,3}")
_HEBREW_ENDING = re.compile("(?<=...)(?:ימ|ות|תי|נו|[היות])$")
_HEBREW_FINALS = str.maketrans("ךםןףץ", "כמנפצ")

_stemmers = threading.local()


class _Clues(NamedTuple):
    """The languages that each stop word belongs to, and each letter beyond ASCII."""

    words: dict[str, list[int]]
    letters: dict[str, list[int]]
    english: frozenset[str]


def languages_of(text: str) -> int | None:
    """Return the likeliest languages of a text's opening, or None if it shows none."""
    opening = text[:_GLANCE].replace("İ", "i").lower()
    spaced = opening.split()
    if len(STOP_WORDS.intersection(spaced)) >= _PLAINLY_ENGLISH + len(spaced) / 12:
        return 0
    opening = unicodedata.normalize("NFC", opening)
    clues, distinct = _clues(), set(_LATIN_WORD.findall(opening))
    if not distinct:
        return 0
    english = len(distinct & clues.english)
    foreign = (distinct & clues.words.keys()) - clues.english
    letters = () if opening.isascii() else set("".join(distinct)) & clues.letters.keys()
    if english >= len(foreign) + len(letters) + (english < 2) or not (foreign or letters):
        return 0 if english else None
    scores: dict[int, float] = defaultdict(float)
    shared = [clues.words[word] for word in sorted(distinct) if word in clues.words]
    for languages in [*shared, *(clues.letters[letter] for letter in sorted(letters))]:
        for language in languages:
            scores[language] += 1 + 1 / len(languages)
    best = sorted(scores, key=lambda language: (-scores[language], language))[:_MOST_LANGUAGES]
    if scores[best[0]] <= english:
        return 0
    return sum(one for one in best if scores[one] >= _NEARLY_AS_LIKELY * scores[best[0]])


def likely_languages(text: str, usual: Callable[[], int]) -> int:
    """Return a text's languages. A few words that hardly show any may be in the `usual` too."""
    shown = languages_of(text)
    is_unsure = (
        shown != 0 and len(text) <= _GLANCE and (not shown or len(text.split()) <= _FEW_WORDS)
    )
    return (shown or 0) | (usual() if is_unsure else 0)


def stem(folded: str) -> str:
    """Return a word's stem in English, or in the one language that its script is stemmed as."""
    algorithm = "english" if folded.isascii() else _SCRIPTS.get(_script(folded), "english")
    return _stemmed(BASE_FORMS.get(folded, folded), algorithm)


def other_stems(word: str, languages: int) -> set[str]:
    """Return what else a lower-case word, with its accents, may be a form of."""
    script = "LATIN" if word.isascii() else _script(word)
    if script == "HEBREW":
        return set(_hebrew_stems(word))
    algorithms = _algorithms(languages) if script == "LATIN" else ()
    stems = {_stemmed(word, algorithm) for algorithm in algorithms}
    return {one for one in stems if len(one) >= min(_SHORTEST_STEM, len(word) - 1)}


@lru_cache(maxsize=64)
def stop_words(languages: int) -> frozenset[str]:
    """Return the stop words of these languages, and of those that have a script of their own."""
    from stopwordsiso import stopwords

    codes = [code for at, code in enumerate(_LANGUAGES) if languages >> at & 1]
    return frozenset(stopwords([*codes, *_OWN_SCRIPT]))


@cache
def thai_stop_words() -> re.Pattern[str]:
    """Thai has no spaces, and its shortest stop words are parts of many other words."""
    from stopwordsiso import stopwords

    words = [word for word in (*stopwords("th"), *listed("stop_thai")) if len(word) > 2]
    return re.compile("|".join(sorted(words, key=lambda word: (-len(word), word))))


@cache
def stemmers_version() -> int:
    """Return a number that rises with each release of the stemmers, which may change a stem."""
    major, minor, *_ = Stemmer.version().split(".")
    return 100 * int(major) + int(minor)


def _stemmed(word: str, algorithm: str) -> str:
    # A stemmer must not be shared between threads.
    if (stemmer := getattr(_stemmers, algorithm, None)) is None:
        setattr(_stemmers, algorithm, stemmer := Stemmer.Stemmer(algorithm, 0))
    return str(stemmer.stemWord(word))


def _script(word: str) -> str:
    return unicodedata.name(word[0], "").partition(" ")[0]


@lru_cache(maxsize=64)
def _algorithms(languages: int) -> list[str]:
    named = [name for at, name in enumerate(_LANGUAGES.values()) if languages >> at & 1]
    return [name for name in named if name]


def _hebrew_stems(word: str) -> Iterator[str]:
    """Snowball has no Hebrew, in which "and", "the" and "in" are letters before the word."""
    word = word.translate(_HEBREW_FINALS)
    prefixes = len(word) - len(_HEBREW_PREFIX.sub("", word, count=1))
    for start in range(min(prefixes, len(word) - _SHORTEST_STEM) + 1):
        yield word[start:]
        yield _HEBREW_ENDING.sub("", word[start:])


@cache
def _clues() -> _Clues:
    from stopwordsiso import stopwords

    words, letters = defaultdict(list), defaultdict(list)
    for at, code in enumerate(_LANGUAGES):
        own = stopwords(code)
        for word in own:
            if len(word) > 1 and word.isalpha():
                words[word].append(1 << at)
        for letter in set("".join(own)):
            if letter.isalpha() and not letter.isascii():
                letters[letter].append(1 << at)
    # The library's English list has every country's code, such as "de", "es" and "mi".
    english = {word for word in stopwords("en") if len(word) > 3 and word not in words}
    english |= {*listed("everyday"), *listed("asking")}
    return _Clues(dict(words), dict(letters), STOP_WORDS | english)
