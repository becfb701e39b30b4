"""Reads a question: what it is about, whose words it wants, from when, and how much it needs."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache, lru_cache
from itertools import chain
from typing import NamedTuple

from langmem_rolling._internal.cache import cached_property
from langmem_rolling.recall import weights
from langmem_rolling.recall.languages import (
    languages_of,
    likely_languages,
    stop_words,
    thai_stop_words,
)
from langmem_rolling.recall.terms import (
    fold,
    is_thai,
    is_unspaced,
    key_of,
    kinds_named,
    kinds_of_members,
    may_have_other_stems,
    stems_of,
    terms,
    terms_of,
    tokens,
    words,
)
from langmem_rolling.recall.times import When, read_time
from langmem_rolling.recall.traits import FROM_ASSISTANT, FROM_USER, PREFERENCE, topics_of
from langmem_rolling.recall.words import STOP_CHARACTERS, STOP_WORDS, has, listed, table

TERM_BITS = 6
MOST_TERMS = 2**TERM_BITS

# Someone who pastes a document asks about it at its start or its end.
_END = 600
_LEANED_ON = 50
# In a longer text than this, a word such as "earlier" or "discussion" is likely in passing.
_BRIEF = 240
# A follow-up is short, or else has few words that tell its subject.
_SHORT, _FEW_SUBJECTS, _LONGEST_FOLLOW_UP = 80, 5, 300
_SENTENCE = re.compile(r"(?<=[。?!\n])|(?<=\. )")
_KANA_OR_HANGUL = re.compile("[\u3041-\u30ff\uac00-\ud7a3]")
_IDENTIFIER = re.compile(r"(?<![a-z0-9])[a-z0-9]++(?:[-_.@][a-z0-9]++)+")
_PREFIXED = re.compile(r"\b([a-z]{1,5})[-_]\d{3}")
_NUMBERED = re.compile(r"\b([a-z]{2,}) (\d+)\b")
_NAME = re.compile(r"([^\W\d_]+)(['’]s\b)?")


class Term(NamedTuple):
    text: str
    weight: float
    subject: bool
    """Whether it tells what this very question is about."""
    telling: bool = False
    """Whether a message that shares it, and nothing else, may well bear on the question."""
    forms: tuple[tuple[str, float], ...] = ()
    """What else stands for it, with its share of the weight: a kind, or other stems."""

    @property
    def is_mark(self) -> bool:
        """Whether it stands for being a preference, or for a topic, and not for a word."""
        return self.text[0] == "#"


@dataclass(frozen=True)
class Question:
    """A question, as ranking needs it."""

    text: str
    """What to embed."""
    terms: dict[int, Term]
    """By key, in the order in which they were said."""
    now: datetime
    when: When | None
    role: int
    """The trait of the side whose words it asks for ("what did you suggest"), or 0."""
    is_brief: bool
    asks: bool
    """Whether it ends in a brief question."""
    of_the_past: bool
    """Whether it asks what only the archive can answer."""
    of_tastes: bool
    """Whether it asks for advice, and is too short to give the tastes that it should rest on."""
    personal: bool
    """Whether the past may matter to it: it tells of its speaker, or asks for advice."""
    for_advice: bool
    """Whether it plainly asks for advice, on which any of the user's preferences may bear."""
    is_open: bool
    """Whether it may be for advice, since it asks neither for plain knowledge nor for the past."""
    is_foreign: bool
    """Whether the lexicon has too little of its language to tell these."""
    speakers: tuple[int, ...] = ()

    @cached_property
    def has_subject(self) -> bool:
        return any(term.subject for term in self.terms.values())

    @cached_property
    def is_unspaced(self) -> bool:
        return not self.text.isascii() and any(is_unspaced(t.text) for t in self.terms.values())

    @property
    def is_of_others(self) -> bool:
        """Whether it asks for the words of the assistant, or of a speaker whom it names."""
        return self.role == FROM_ASSISTANT or bool(self.speakers)

    @property
    def of_talk(self) -> bool:
        return bool(self.when and self.when.of_talk)

    @property
    def is_of_time_alone(self) -> bool:
        """Whether only what was said within its time can answer it."""
        return not self.has_subject or self.of_talk

    @cached_property
    def lookups(self) -> list[tuple[int, int, float]]:
        """The keys to look up, in order, each with the number of its term and its share."""
        found = {
            key_of(form): (number, share)
            for number, term in enumerate(self.terms.values())
            for form, share in term.forms
        }
        found |= {key: (number, 1.0) for number, key in enumerate(self.terms)}
        return [(key, *found[key]) for key in sorted(found)]

    @cached_property
    def needles(self) -> dict[str, float]:
        """The openings of the words to look for in a text, with their weights."""
        needles = dict.fromkeys(_IDENTIFIER.findall(self.text.lower()), 2.0)
        for term in self.terms.values():
            for stem, share in (*term.forms, (term.text, 1)):
                # A stemmer makes "happi" of "happy".
                opening = stem.removesuffix("i") or stem
                needles |= dict.fromkeys(
                    [opening, *_spellings().get(stem, ())], term.weight * share
                )
        return needles


class Earlier(NamedTuple):
    """The turns before a request, newest first."""

    requests: Sequence[str] = ()
    reply: str = ""


def read_question(
    text: str, now: datetime, languages: int = 0, earlier: Earlier | None = None
) -> Question:
    """Read a question, in the archive's `languages` unless it shows its own."""
    text = ends(text)
    folded = fold(text).strip()
    sentences = [one.strip() for one in _SENTENCE.split(folded) if one.strip()]
    asked = next((one for one in reversed(sentences) if has("asks", one)), "")
    # What a long turn asks for stands in its question.
    gist = folded if len(text) <= _BRIEF else asked
    role = FROM_ASSISTANT if has("you_said", gist) else FROM_USER * has("i_said", gist)
    when, undated = _when(folded, now, bool(role))
    gathered = _Gathered(text, languages)
    gathered.add_sentences(undated)
    if when and not gathered.subjects and (has("to_us", folded) or not words(undated)):
        when = when._replace(answers=True)
    if when and when.periods:
        gathered.add(folded, weights.WEAK_TERM, subject=False)
    if re.search(r"\d", undated):
        _read_identifiers(gathered.terms, undated)
    if earlier and earlier.requests and not when and len(text) <= _LONGEST_FOLLOW_UP:
        is_bare = not any(term.telling for term in gathered.terms.values())
        if (is_bare or _is_of_talk(folded)) and (before := about_earlier_talk(earlier, now)):
            when = _when(before, now, True)[0]
        elif _is_follow_up(folded, gathered.terms.values()):
            gathered.lean_on([earlier.requests[0], earlier.reply, *earlier.requests[1:2]])
            text = f"{ends(earlier.requests[0])[:_END]} {text}"

    is_brief, for_advice = len(text) <= _BRIEF, not role and has("for_advice", folded)
    asks = bool(asked) and asked is sentences[-1] and len(asked) <= _BRIEF
    for_answer = asks and is_brief and has("opens_asking", asked)
    for_answer = for_answer and not (for_advice or has("for_help", asked))
    of_ones_past = bool(
        (when and when.answers and gist)
        or (asked and (role or has("of_the_past", asked)))
        or (for_answer and has("of_ones_own", asked))
    )
    # A question with a date may be of the user's life, or of history.
    is_dated = bool(when and when.periods and when.periods[0].last < now.date())
    of_the_past = of_ones_past or (for_answer and is_dated)
    of_self = bool(role) or has("of_ones_own", folded) or has("first_person", folded)
    is_fresh = is_brief and not of_the_past
    return Question(
        text,
        gathered.best(),
        now,
        when,
        role,
        is_brief,
        asks,
        of_the_past,
        of_tastes=for_advice and len(text) <= _BRIEF // 2,
        personal=of_ones_past or of_self or for_advice or has("of_the_past", gist),
        for_advice=for_advice or (is_fresh and has("for_options", asked)),
        is_open=not of_the_past and (of_self or (is_fresh and not has("for_knowledge", gist))),
        is_foreign=bool(gathered.languages and languages_of(text)) or _is_foreign(folded),
    )


def about_earlier_talk(earlier: Earlier, now: datetime) -> str | None:
    """Return, folded, the latest request that brought up what was said at some time."""
    for request in earlier.requests:
        if len(request) <= _BRIEF:
            folded = fold(request)
            said = has("i_said", folded) or has("you_said", folded)
            if (said or _is_of_talk(folded)) and _when(folded, now, said)[0]:
                return folded
    return None


def naming(question: Question, speakers: Collection[int]) -> Question:
    """Return the question, given which of its terms are the names of speakers."""
    named = tuple(key for key in question.terms if key in speakers)
    others = any(term.subject for key, term in question.terms.items() if key not in speakers)
    if not named or not (others or question.when):
        return question
    found = dict(question.terms)
    for key in named:
        found[key] = Term(found[key].text, found[key].weight * weights.WEAK_TERM, False)

    # People seldom say their own names: Ann's answer to "Where is Ann's car?" says "my car".
    def first_person(word: re.Match[str]) -> str:
        if any(key_of(term) in named for term in terms(word[1])) and not is_unspaced(word[1]):
            return "my" if word[2] else "I"
        return word[0]

    text = _NAME.sub(first_person, question.text)
    past = question.of_the_past or not question.for_advice
    return replace(
        question, text=text, terms=found, of_the_past=past, personal=True, speakers=named
    )


def with_preferences(question: Question) -> Question:
    """Return the question with the user's likes and limits as terms."""
    # Unless advice is plainly wanted, a preference must share a topic or a word.
    marks = [*topics_of(question.terms), *[PREFERENCE] * question.for_advice]
    kept = list(question.terms.items())[: MOST_TERMS - len(marks)]
    added = [(key_of(mark), Term(mark, weights.MARK, False, True)) for mark in marks]
    return replace(question, terms=dict([*kept, *added])) if added else question


def ends(text: str) -> str:
    """Return the part of a request that is read."""
    return text if len(text) <= 2 * _END else f"{text[:_END]}\n{text[-_END:]}"


def drop_cache() -> None:
    """Forget the words seen so far, since they are users' text."""
    _terms_in.cache_clear()


class _Gathered:
    """A question's terms, as its parts are read."""

    def __init__(self, text: str, usual_languages: int) -> None:
        self.terms: dict[int, Term] = {}
        self._stems: dict[str, set[str]] = {}
        self._stop_terms: set[str] = set()
        self.languages = languages = likely_languages(text, lambda: usual_languages)
        if languages or _is_in_other_alphabet(text):
            stop, has_stems = stop_words(languages), may_have_other_stems(text, languages)
            for word in words(text):
                for term in terms(word):
                    if word in stop:
                        self._stop_terms.add(term)
                    if has_stems:
                        self._stems[term] = stems_of(word, languages)

    @property
    def subjects(self) -> int:
        return sum(term.subject for term in self.terms.values())

    def add(self, folded: str, weight: float, *, subject: bool) -> None:
        if _is_in_other_alphabet(folded):
            folded = thai_stop_words().sub(" ", folded)
        for key, term in chain.from_iterable(map(_terms_in, tokens(folded))):
            if key in self.terms:
                continue
            text = term.text
            if stems := self._stems.get(text):
                term = term._replace(forms=(*term.forms, *((stem, 1.0) for stem in stems)))
            # The libraries' lists hold words such as "trabajo" too, so theirs are only weakened.
            if text in self._stop_terms:
                term = Term(text, weights.WEAK_TERM**2, False, False, term.forms)
            if weight != 1 or not subject:
                term = Term(text, term.weight * weight, term.subject and subject, *term[3:])
            self.terms[key] = term

    def add_sentences(self, folded: str) -> None:
        """Add a text, and above all the last of its questions."""
        sentences = [sentence for sentence in _SENTENCE.split(folded) if sentence.strip()]
        asked = next((one for one in reversed(sentences) if one.rstrip().endswith("?")), "")
        self.add(asked or folded, 1, subject=True)
        if asked and len(sentences) > 1:
            rest = folded.replace(asked, " ")
            # In "Nice to see you! What did we discuss?", the greeting is not the subject.
            is_aside = bool(self.subjects or has("of_talk", asked))
            weight = weights.ASIDE if is_aside else 1
            self.add(rest, weight, subject=bool(self.subjects) or not is_aside)
        # Of a question that is all stop words of a library's, the longest is the subject.
        if self._stop_terms and not self.subjects:
            stopped = [key for key, term in self.terms.items() if term.text in self._stop_terms]
            for key in sorted(stopped, key=lambda key: -len(self.terms[key].text))[:1]:
                self.terms[key] = self.terms[key]._replace(weight=1, subject=True)

    def lean_on(self, earlier: Sequence[str]) -> None:
        for distance, before in enumerate(map(ends, filter(None, earlier)), 1):
            # However long that text was, it must not drown the question's own few words.
            share = min(1, (_LEANED_ON / len(before)) ** 0.5) / distance
            self.add(fold(before), weights.LEANING * share, subject=False)

    def best(self) -> dict[int, Term]:
        found = self.terms
        if len(found) <= MOST_TERMS:
            return found
        ranked = sorted(found, key=lambda key: (-found[key].weight, -len(found[key].text)))
        return {key: found[key] for key in ranked[:MOST_TERMS]}


@lru_cache(maxsize=2**12)
def _terms_in(token: str) -> list[tuple[int, Term]]:
    return list(map(_term, terms_of(token)))


def _term(text: str) -> tuple[int, Term]:
    asking = _terms_of("asking")
    if text in asking or (is_unspaced(text) and set(text) <= asking | STOP_CHARACTERS):
        return key_of(text), Term(text, weights.WEAK_TERM, False)
    telling, kind = not _is_everyday(text), kinds_named().get(text)
    weight = weights.WEAK_TERM if is_unspaced(text) and not telling else 1
    return key_of(text), Term(text, weight, True, telling, ((kind, weights.KIND),) if kind else ())


def _when(folded: str, now: datetime, of_words: bool) -> tuple[When | None, str]:
    when, rest = read_time(folded, now.date())
    if when is None:
        return None, folded
    of_talk = bool(of_words or when.conversation or _is_of_talk(folded))
    answers = of_talk or (len(folded) <= _BRIEF and has("of_the_past", folded))
    return when._replace(of_talk=of_talk, answers=answers), rest


def _is_of_talk(folded: str) -> bool:
    return len(folded) <= _BRIEF and any(
        has("of_talk", sentence) and has("to_us", sentence) for sentence in _SENTENCE.split(folded)
    )


def _is_follow_up(folded: str, found: Collection[Term]) -> bool:
    if not any(term.subject for term in found):
        return True
    is_short = len(folded) <= _SHORT or sum(term.telling for term in found) <= _FEW_SUBJECTS
    return is_short and has("leans_back", folded)


def _is_foreign(folded: str) -> bool:
    """Tell whether a text shows itself to be neither English nor Chinese."""
    if _is_in_other_alphabet(folded) or _KANA_OR_HANGUL.search(folded):
        return True
    if "?" not in folded or re.search("[\u4e00-\u9fff]", folded):
        return False
    # An English question has about as many stop words as others.
    spaced = words(folded)
    return 5 * sum(map(STOP_WORDS.__contains__, spaced)) <= len(spaced)


def _is_in_other_alphabet(text: str) -> bool:
    return not text.isascii() and re.search("[\u0370-\u17ff]{2}", text) is not None


def _read_identifiers(found: dict[int, Term], folded: str) -> None:
    # All orders share the ORD of ORD-4417.
    for prefix in _PREFIXED.findall(folded):
        if not re.search(rf"\b{prefix}\b(?![-_]\d)", folded):
            for text in terms(prefix):
                found.pop(key_of(text), None)
    # "Flight KL 642" may have been written KL642.
    for word, number in _NUMBERED.findall(folded):
        if terms(word):
            found.setdefault(key_of(word + number), Term(word + number, 1, False, True))


def _is_everyday(term: str) -> bool:
    """Tell whether two texts may well share a term and still have nothing in common."""
    if term in _terms_of("everyday") or term in _terms_of("small_talk"):
        return True
    if not is_unspaced(term):
        return False
    if is_thai(term):
        return len(term) < 3
    if len(term) == 1:
        return "\uac00" <= term <= "\ud7a3"
    return not (_terms_of("particles") | STOP_CHARACTERS).isdisjoint(term) or has("ending", term[1])


@cache
def _spellings() -> dict[str, list[str]]:
    """Return the other words that a term finds: its irregular forms, or a kind's members."""
    found = dict(table("forms"))
    for member, kinds in kinds_of_members().items():
        for kind in kinds:
            found.setdefault(kind, []).append(member.removesuffix("i"))
    return found


@cache
def _terms_of(name: str) -> frozenset[str]:
    """Return the terms of a list's words."""
    return frozenset(
        term
        for word in listed(name)
        for term in ([word] if is_unspaced(word) and not is_thai(word) else terms(word))
    )
