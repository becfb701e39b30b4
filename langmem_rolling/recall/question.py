"""Reads a question: what it is about, whose words it wants, and from when."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache, lru_cache
from typing import NamedTuple

from langmem_rolling._internal.cache import cached_property
from langmem_rolling.recall.conversations import find_conversation
from langmem_rolling.recall.dates import Period, find_period
from langmem_rolling.recall.languages import stop_words, thai_stop_words
from langmem_rolling.recall.small_talk import is_reaction
from langmem_rolling.recall.terms import (
    fold,
    is_thai,
    is_unspaced,
    key_of,
    kinds_named,
    likely_languages,
    may_have_other_stems,
    root_of,
    stems_of,
    terms,
    words,
)
from langmem_rolling.recall.topics import PREFERENCE, preference_topics
from langmem_rolling.recall.traits import FROM_ASSISTANT, FROM_USER, PREFERS, TELLS_NAME, TELLS_TIME
from langmem_rolling.recall.weights import Weights
from langmem_rolling.recall.words import (
    ASKING,
    EVERYDAY_CHARACTERS,
    EVERYDAY_PAIRS,
    EVERYDAY_WORDS,
    GRAMMAR_CHARACTERS,
    INTERJECTIONS,
    STOP_CHARACTERS,
)

TERM_BITS = 6
MOST_TERMS = 2**TERM_BITS

# Someone who pastes a document asks about it at its start or its end.
_END = 600
_LEANED_ON = 50
# The weight of a term that is only looked up.
_SLIGHT = 1e-6
# In a longer text than this, a word such as "again" or "discussion" is likely in passing.
_BRIEF = 240
# A follow-up is short, or else has few words that tell its subject.
_SHORT, _FEW_SUBJECTS, _LONGEST_FOLLOW_UP = 80, 5, 300
_SENTENCE = re.compile(r"(?<=[。?!\n])|(?<=\. )")
_SPEECH = "(?:say|said|tell|told|mention|ask|recommend|suggest|advise|give|gave|write|wrote)"
_HAN_SPEECH = r"\w{0,6}?(?:说|讲|提|问|告诉|推荐|建议)"
_YOU_SAID = re.compile(
    rf"\b(?:did you {_SPEECH}|you (?:said|told|gave|wrote|{_SPEECH}e?d)\b)"
    r"|(?<![跟和对同向给])你[^我,]{0,4}?(?:说|讲|提|推荐|建议)[过的了]"
)
_I_SAID = re.compile(rf"\bi (?:\w+ )?{_SPEECH}|我{_HAN_SPEECH}[过的了]")
_LEANS_BACK = re.compile(
    r"^\W*(?:and|but|also|what about|how about)\b"
    r"|\b(?:he|him|his|she|her|hers|it|its|they|them|their|that|those|there)\b"
    r"|[他她它那呢彼]|そ[のれこ]|그"
)
_REFERS_TO_NOTHING = re.compile(
    r"\b(?:(?:is|are|was|were) there|there(?:'s| is| are)|time is it"
    r"|it (?:going to )?(?:rain|snow|true|possible)\w*)\b|其[他它]"
)
_OF_TALK = re.compile(
    r"\b(?:talk|discuss|conversation|chat|topic|session|mention|spoke)"
    r"|[聊谈]|讨论|对话|会话|话[しを]|言[いっ]|얘기|이야기|대화|말했|뭐라고"
)
# Such a word alone may be of any talk: "I joined a discussion on Monday".
_OF_OUR_TALK = re.compile(r"\?|\b(?:we|our|tell me|summar\w+|recap)\b|[^\0-\u2fff]")
_OF_DOINGS = re.compile(r"\b(?:did|was|were|do|am|are) (?:i|we)\b|我.{0,8}[做干去]")
_ASKS = re.compile("[?？吗嗎哪谁誰]|什[么麼]|多少")
_OTHER_ALPHABET = re.compile("[\u0370-\u17ff]{2}")
_DIGIT = re.compile(r"\d")
_PREFIXED = re.compile(r"\b([a-z]{1,5})[-_]\d{3}")
_NUMBERED = re.compile(r"\b([a-z]{2,}) (\d+)\b")
_OF_THE_PAST = re.compile(
    r"\b(?:(?:did|have|had|was|were) (?:i|we)|remember|remind|recall|earlier|again|so far"
    r"|our (?:\w+ )?(?:conversation|chat|discussion)s?)\b|记得|之前|上次|来着|覚え|기억"
)
_OF_ONES_OWN = re.compile(
    r"\b(?:my|our|(?<!how )(?<!why )(?:do|am|are) (?:i|we)"
    r"|mis?|mein\w*|m[oe][ns]|meus?|minhas?|mi[oae]i?|mijn|benim|мо[йяеи]|меня)\b"
    r"|\bwh(?:at|ere|o|ich)(?:['’]s| is| was) that \w|那[个位家次件本]"
    r"|(?<![帮给诉教替为])我|私|僕|(?<!\w)(?:내|제|나|저|우리)[가는의]?\b|ฉัน|ผม|שלי"
    # Chinese leaves out the "my" of relatives and colleagues.
    r"|[妈爸姐妹哥弟叔婶舅姑姨爷奶]|老[婆公板]|同事|上司"
)
_FOR_ADVICE = re.compile(
    r"\b(?:recommend|suggest|advi[cs]e|should (?:i|we)\b|for (?:me|us)\b"
    r"|i(?:['’]m| am) (?:looking|planning|shopping)\b)|推荐|建议|おすすめ|추천"
)
# So does a brief question with one of these.
_FOR_OPTIONS = re.compile(
    r"\b(?:best|good|great|top|popular|suit\w*|ideas?|tips|options|ways|worth|must)\b"
)
_FOR_KNOWLEDGE = re.compile(
    r"\b(?:why|who|when|how(?! \w+ (?:i|we)\b| to)|what(?:['’]s| is| was| does)|explain|define"
    r"|describe|translate)\b"
)
_OF_ONESELF = re.compile(r"(?<!how do )(?<!how can )\b(?:i|we)\b(?! wonder)")
# A first name alone is that of someone whom the speaker knows, as in "Where does Mei work?".
_OF_SOMEONE = re.compile(
    r"\b(?:[Dd]id|[Dd]oes|[Ii]s|[Ww]as|[Hh]as|[Ww]ill|[CcWw]ould|[Cc]an) [A-Z][a-z]+\b(?! [A-Z])"
    r"|(?<=[a-z] )[A-Z][a-z]+['’]s\b"
)
_WHEN = re.compile(
    r"\bwhen\b|how long|how many (?:day|week|month|year)s|什么时候|[哪几]天|多少天|多久|いつ|언제"
)
_WHICH = re.compile(r"\b(?:where|which|who)\b")
# What ends a pair that is no word: Chinese words of place, hiragana, and Korean particles.
_ENDING = re.compile("[上下里\u3041-\u3096은는을를의에요다고어해하있습니]")
_NAME = re.compile(r"([^\W\d_]+)(['’]s\b)?")


class Term(NamedTuple):
    text: str
    weight: float
    subject: bool
    """Whether it tells what this very question is about."""
    telling: bool = False
    """Whether a message that shares it, and nothing else, may well bear on the question."""
    forms: tuple[tuple[str, float], ...] = ()
    """What else stands for it, with its share of the weight: a root, a kind, other stems."""


class When(NamedTuple):
    """The time that a question asks about."""

    period: Period | None
    conversation: int
    """Its number, as `find_conversation` gives it."""
    of_talk: bool
    """Whether it asks what was said then, and not what happened."""
    answers: bool
    """Whether it asks what was said or done then, so that the time alone may answer."""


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
    wanted: int
    """The trait of a message that holds the sort of answer that it asks for, or 0."""
    looks_back: bool
    """Whether it asks in so many words about what was said or done."""
    personal: bool
    """Whether it asks about the speakers or their talk, which only the archive can answer."""
    of_oneself: bool
    """Whether it is of its speaker's life, or asks for advice, so that their past may matter."""
    for_advice: bool
    """Whether it plainly asks for advice, on which any of the user's preferences may bear."""
    is_open: bool
    """Whether it may be for advice, since it asks neither for plain knowledge nor for the past."""
    reacts: bool
    """Whether it seems only to react to the last reply, though not in the words of small talk."""
    knows_everyday: bool
    """Whether we have a list of its language's everyday words."""
    speakers: tuple[int, ...] = ()

    @property
    def asks(self) -> bool:
        return _ASKS.search(self.text) is not None

    @cached_property
    def has_subject(self) -> bool:
        return any(term.subject for term in self.terms.values())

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


class Earlier(NamedTuple):
    """The turns before a request, newest first."""

    requests: Sequence[str] = ()
    reply: str = ""


def read_question(
    text: str, now: datetime, weights: Weights, languages: int = 0, earlier: Earlier | None = None
) -> Question:
    """Read a question, in the archive's `languages` unless it shows its own."""
    text = _ends(text)
    folded = fold(text)
    role = FROM_ASSISTANT if _YOU_SAID.search(folded) else FROM_USER * bool(_I_SAID.search(folded))
    when, undated = _when(folded, now, role)
    gathered = _Gathered(text, languages, weights)
    asked = gathered.add_sentences(undated)
    if when and not gathered.subjects and (_OF_OUR_TALK.search(folded) or not words(undated)):
        when = when._replace(answers=True)
    if when and when.period:
        gathered.add(folded, weights.weak_term, subject=False)
    if _DIGIT.search(undated):
        _read_identifiers(gathered.terms, undated)
    if earlier and earlier.requests and not when and len(text) <= _LONGEST_FOLLOW_UP:
        is_bare = not any(term.telling for term in gathered.terms.values())
        if (is_bare or _is_of_talk(folded)) and (before := about_earlier_talk(earlier, now)):
            when = _when(before, now, FROM_USER)[0]
        elif _is_follow_up(folded, gathered.terms.values()):
            gathered.lean_on([earlier.requests[0], earlier.reply, *earlier.requests[1:2]])
            text = f"{_ends(earlier.requests[0])[:_END]} {text}"

    of_the_past = bool(role or (when and when.answers) or _OF_THE_PAST.search(folded))
    looks_back = of_the_past and (len(text) <= _BRIEF or bool(_OF_THE_PAST.search(asked)))
    personal = of_the_past or bool(_OF_ONES_OWN.search(folded))
    is_fresh = len(text) <= _BRIEF and not looks_back
    for_advice = not role and bool(
        _FOR_ADVICE.search(folded) or (is_fresh and _FOR_OPTIONS.search(asked))
    )
    wanted = TELLS_TIME if _WHEN.search(folded) else TELLS_NAME * bool(_WHICH.search(folded))
    reacts = is_reaction(folded, {t.text for t in gathered.terms.values() if t.telling})
    says_i = not reacts and bool(_OF_ONESELF.search(folded))
    is_request = is_fresh and not (personal or reacts or _FOR_KNOWLEDGE.search(asked or folded))
    return Question(
        text,
        gathered.best(),
        now,
        when,
        role,
        wanted,
        looks_back,
        personal,
        of_oneself=says_i or bool(_FOR_ADVICE.search(folded) or _OF_SOMEONE.search(text)),
        for_advice=for_advice,
        is_open=says_i or is_request,
        reacts=reacts,
        knows_everyday=not (gathered.languages or _OTHER_ALPHABET.search(text)),
    )


def asks_when(text: str) -> bool:
    return bool(_WHEN.search(fold(_ends(text))))


def about_earlier_talk(earlier: Earlier, now: datetime) -> str | None:
    """Return, folded, the latest request that brought up what was said at some time."""
    for request in earlier.requests:
        folded = fold(_ends(request))
        role = bool(_I_SAID.search(folded) or _YOU_SAID.search(folded))
        if len(folded) <= _BRIEF and (role or _is_of_talk(folded)) and _when(folded, now, role)[0]:
            return folded
    return None


def naming(question: Question, speakers: Collection[int], weights: Weights) -> Question:
    """Return the question, given which of its terms are the names of speakers."""
    named = tuple(key for key in question.terms if key in speakers)
    others = any(term.subject for key, term in question.terms.items() if key not in speakers)
    if not named or not (others or question.when):
        return question
    found = dict(question.terms)
    for key in named:
        found[key] = Term(found[key].text, found[key].weight * weights.weak_term, False)

    # People seldom say their own names: Ann's answer to "Where is Ann's car?" says "my car".
    def first_person(word: re.Match[str]) -> str:
        if any(key_of(term) in named for term in terms(word[1])) and not is_unspaced(word[1]):
            return "my" if word[2] else "I"
        return word[0]

    text = _NAME.sub(first_person, question.text)
    return replace(question, text=text, terms=found, looks_back=True, personal=True, speakers=named)


def with_preferences(question: Question, weights: Weights, *, unasked: bool) -> Question:
    """Return the question with the user's likes and limits as terms, if they may bear on it."""
    if not (question.for_advice or (unasked and question.is_open and not question.looks_back)):
        return question
    topics = preference_topics({term.text for term in question.terms.values()})
    marks = [Term(topic, weights.mark, False, True) for topic in topics]
    # Unless advice is plainly wanted, a preference must also share a word, a topic or a meaning.
    weight = weights.mark if question.for_advice else _SLIGHT
    marks.append(Term(PREFERENCE, weight, False, question.for_advice))
    kept = list(question.terms.items())[: MOST_TERMS - len(marks)]
    found = dict([*kept, *((key_of(mark.text), mark) for mark in marks)])
    return replace(question, terms=found, wanted=PREFERS)


def drop_cache() -> None:
    """Forget the words seen so far, since they are users' text."""
    _term.cache_clear()


class _Gathered:
    """A question's terms, as its parts are read."""

    def __init__(self, text: str, usual_languages: int, weights: Weights) -> None:
        self.terms: dict[int, Term] = {}
        self._weights = weights
        self._stems: dict[str, set[str]] = {}
        self._stop_terms: set[str] = set()
        self.languages = languages = likely_languages(text, lambda: usual_languages)
        if languages or not text.isascii():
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
        weights = self._weights
        for text in terms(folded if folded.isascii() else thai_stop_words().sub(" ", folded)):
            key, term = _term(text, weights.weak_term, weights.kind)
            if key in self.terms:
                continue
            if stems := self._stems.get(text):
                term = term._replace(forms=(*term.forms, *((stem, 1.0) for stem in stems)))
            # The libraries' lists hold words such as "trabajo" too, so theirs are only weakened.
            if text in self._stop_terms:
                term = Term(text, weights.weak_term**2, False, False, term.forms)
            if weight != 1 or not subject:
                term = term._replace(weight=term.weight * weight, subject=term.subject and subject)
            self.terms[key] = term

    def add_sentences(self, folded: str) -> str:
        """Add a text, above all the last of its questions, and return that one if there is any."""
        sentences = [sentence for sentence in _SENTENCE.split(folded) if sentence.strip()]
        asked = next((one for one in reversed(sentences) if one.rstrip().endswith("?")), "")
        self.add(asked or folded, 1, subject=True)
        if asked and len(sentences) > 1:
            # In "Nice to see you! What did we discuss?", the greeting is not the subject.
            is_aside = bool(self.subjects or _OF_TALK.search(asked))
            weight = self._weights.aside if is_aside else 1
            self.add(folded, weight, subject=bool(self.subjects) or not is_aside)
        self._ensure_a_subject()
        return asked

    def _ensure_a_subject(self) -> None:
        """Of a question that is all stop words of a library's, take the longest as its subject."""
        stopped = [key for key, term in self.terms.items() if term.text in self._stop_terms]
        if stopped and not self.subjects:
            key = max(stopped, key=lambda key: len(self.terms[key].text))
            self.terms[key] = self.terms[key]._replace(weight=1, subject=True)

    def lean_on(self, earlier: Sequence[str]) -> None:
        for distance, before in enumerate(map(_ends, filter(None, earlier)), 1):
            # However long that text was, it must not drown the question's own few words.
            share = min(1, (_LEANED_ON / len(before)) ** 0.5) / distance
            self.add(fold(before), self._weights.aside * share, subject=False)

    def best(self) -> dict[int, Term]:
        found = self.terms
        if len(found) <= MOST_TERMS:
            return found
        ranked = sorted(found, key=lambda key: (-found[key].weight, -len(found[key].text)))
        return {key: found[key] for key in ranked[:MOST_TERMS]}


@lru_cache(maxsize=2**12)
def _term(text: str, weak: float, kind_share: float) -> tuple[int, Term]:
    asking, characters = _asking()
    if text in asking or characters.issuperset(text):
        return key_of(text), Term(text, weak, False)
    telling = not _is_everyday(text)
    forms = [(root_of(text), weak), (kinds_named().get(text), kind_share)]
    weight = weak if is_unspaced(text) and not telling else 1
    return key_of(text), Term(text, weight, True, telling, tuple((f, s) for f, s in forms if f))


def _when(folded: str, now: datetime, role: int) -> tuple[When | None, str]:
    conversation, rest = find_conversation(folded)
    period, rest = find_period(rest, now.date())
    if not (period or conversation):
        return None, folded
    of_talk = bool(role or conversation or _is_of_talk(folded))
    return When(period, conversation, of_talk, of_talk or bool(_OF_DOINGS.search(folded))), rest


def _is_of_talk(folded: str) -> bool:
    return len(folded) <= _BRIEF and any(
        _OF_TALK.search(sentence) and _OF_OUR_TALK.search(sentence)
        for sentence in _SENTENCE.split(folded)
    )


def _ends(text: str) -> str:
    return text if len(text) <= 2 * _END else f"{text[:_END]}\n{text[-_END:]}"


def _is_follow_up(folded: str, found: Collection[Term]) -> bool:
    if not any(term.subject for term in found):
        return True
    if len(folded) > _SHORT and sum(term.telling for term in found) > _FEW_SUBJECTS:
        return False
    return _LEANS_BACK.search(_REFERS_TO_NOTHING.sub("_", folded)) is not None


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


@cache
def _asking() -> tuple[frozenset[str], frozenset[str]]:
    found = [word if is_unspaced(word) else terms(word)[0] for word in ASKING.split()]
    found += terms(INTERJECTIONS)
    return frozenset(found), STOP_CHARACTERS | frozenset("说聊讲问过些跟事")


def _is_everyday(term: str) -> bool:
    """Tell whether two texts may well share a term and still have nothing in common."""
    if not is_unspaced(term):
        return term in _everyday_terms()
    if is_thai(term):
        return len(term) < 3
    if len(term) == 1:
        return term in EVERYDAY_CHARACTERS or "\uac00" <= term <= "\ud7a3"
    return (
        term in _everyday_terms()
        or not GRAMMAR_CHARACTERS.isdisjoint(term)
        or bool(_ENDING.search(term[1]))
    )


@cache
def _everyday_terms() -> frozenset[str]:
    return frozenset([*terms(EVERYDAY_WORDS), *fold(EVERYDAY_PAIRS).split()])
