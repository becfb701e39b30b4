"""A summary made with no model, of the sentences that say most, in their speakers' words."""

import heapq
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from langmem_rolling.messages.secrets import without_secrets
from langmem_rolling.messages.text import own_words, role_of, tool_calls_of
from langmem_rolling.storage.messages import Record

_SPEAKERS = {"user": "User", "assistant": "Assistant", "system": "System", "framework": "System"}
_TOOLS = "Tools run"
_WEIGHTS = {"User": 1.0, "Assistant": 0.45, "System": 0.45, "": 1.0}
_NOTHING = "(nothing said)"

_MESSAGE_CHARACTERS = 12_000
_SENTENCE_CHARACTERS = 280
_LONGEST_NAME = 64
_MOST_TOOLS = 8
_MOST_MISSES = 30

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3"
# Short words are mostly grammar.
_TERM = re.compile(rf"(?=([{_UNSPACED}]{{2}}))|([^\W{_UNSPACED}]{{4,}}|\d+)")
_DENSE = re.compile(f"[{_UNSPACED}]")
_BOUNDARY = re.compile(
    r"(?<=[.!?؟।۔])(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|No|vs)\.)(?<!\bMrs\.)(?<!\bProf\.)"
    r"(?<!^\d\.)(?<!\.[a-z]\.)"
    # A sentence about "he" or "she" stays with the one that says who that is.
    r"\s+(?!(?:[Ss]?[Hh]e|His|Her)\b)|(?<=[。！？])(?![。！？」』”）他她])"
)
_PAUSE = re.compile(r".*[,;:，；：、]|.*\s", re.DOTALL)
_NAMED = rf"User \([^()]{{1,{_LONGEST_NAME}}}\)"
_LABEL = re.compile(rf"(?:[-*•] )?(?:({'|'.join([*_SPEAKERS.values(), _NAMED, _TOOLS])}): )?")
_TOOL_NAME = re.compile(r"[\w.-]{1,64}", re.ASCII)

_NAME = re.compile(r"(?<=[\w,.] )[A-ZÀ-ÞĀ-ŽΑ-ΩА-Я]\w+|[「『《“][^「『《“」』》”]{1,30}[」』》”]")
_ADDRESS = re.compile(r"\b(?:Hey|Hi|Hello|Thanks|Wow|Oh|Dear),? [A-Z]\w+|, [A-Z]\w+(?=[!?]| [-–])")
_FOREIGN_NAME = re.compile(r"[A-Za-z]{2,}|[\u30a1-\u30fc]{3,}")
_NUMBER = re.compile(
    r"\d[\w.,:/@-]*|@\w|\b(?:two|three|four|five|six|seven|eight|nine|ten|twelve|twenty|hundred)\b"
    r"|[二兩两三四五六七八九十百千萬万]+[歲岁年月日號号點点元塊块個个位天週周人隻只]"
    r"|(?:星期|[週周])[一二三四五六日天]",
    re.ASCII,
)
_FIRST_PERSON = re.compile(
    r"\b(?:i|my|we|our|je|mon|ma|mes|ich|mein\w*|yo|mi|mis|eu|meu|minha|io|mio|mia|ik|mijn"
    r"|я|мо[йяёеи]|меня|tôi|saya|أنا|मैं|मेर)\b|[我私僕俺]|저는|나는|제 |내 |ฉัน|ผม",
    re.IGNORECASE,
)
_IDENTITY = re.compile(r"(?i:my name|call me)\b|\bI(?:'m| am) [A-Z]|我[叫姓]|我的名字|と申します")
_LASTING = re.compile(
    r"\b(?:my \w+(?:'s \w+| \w+)? (?:is|are|was)|i(?:'m| am) an?|call me|named|called|allergic|born"
    r"|i (?:live|work|moved|own|have an?|prefer|hate|love|need|want|can't|cannot)|favou?rite"
    r"|remember|never|always|must|decided|agreed|deadline|due|budget)\b"
    r"|我[叫姓是住在對对有]|我的|名[字叫]|叫做|過敏|过敏|喜[歡欢]|討厭|讨厌|生日|[記记][住得]|[決决]定"
    r"|[預预]算|必[須须]|不能|不吃|截止",
    re.IGNORECASE,
)


class _Sentence(NamedTuple):
    line: int
    speaker: str
    """Empty for the words of a model's summary."""
    text: str


def spoken(records: Iterable[Record]) -> Iterator[tuple[str, str]]:
    """Yield each message's speaker and text. Of a tool's result, only the tool's name is given."""
    tools: dict[str | None, str] = {}
    for record in records:
        message, role = record.message, role_of(record.message)
        tools |= {call["id"]: call["name"] for call in tool_calls_of(message)}
        if role == "tool":
            name = tools.get(getattr(message, "tool_call_id", None)) or message.name or ""
            yield _TOOLS, name if _TOOL_NAME.fullmatch(name) else "tool"
        else:
            name = " ".join(re.findall(r"[^\s()]+", message.name or ""))[:_LONGEST_NAME]
            speaker = f"User ({name})" if role == "user" and name else _SPEAKERS[role]
            yield speaker, without_secrets(own_words(message), record.ref)


def extract(lines: Iterable[tuple[str, str]], budget: int, count: Callable[[str], int]) -> str:
    """Summarise what is `spoken` within `budget` tokens, as lines of "Speaker: sentences".

    A line with no speaker is an earlier summary, whose sentences compete with the rest. The result
    is never empty.
    """
    found = list(_sentences(lines))
    tools = _tools_run(found, budget // 4, count)
    # The last of equal sentences stands, since it is the one that a later change follows.
    unique = {(s.speaker, s.text): s for s in reversed(found) if s.speaker != _TOOLS}
    sentences = list(reversed(unique.values()))

    chosen, labelled = list[int](), set[int]()
    room, misses, best = budget - (count(tools) + 1 if tools else 0), 0, None
    for index in _best_first(sentences):
        sentence = sentences[index]
        best = best or sentence
        added = f" {sentence.text}" if sentence.line in labelled else f"{_render([sentence])}\n"
        if (cost := count(added)) <= room:
            chosen.append(index)
            labelled.add(sentence.line)
            room -= cost
        elif (misses := misses + 1) == _MOST_MISSES:
            break

    # A tokenizer may count the whole higher than its parts.
    while chosen:
        summary = f"{_render([sentences[index] for index in sorted(chosen)])}\n{tools}".rstrip()
        if count(summary) <= budget:
            return summary
        del chosen[-max(1, len(chosen) // 20) :]
    return _shortened(_render([best]) if best else tools or _NOTHING, budget, count)


def _sentences(lines: Iterable[tuple[str, str]]) -> Iterator[_Sentence]:
    number = 0
    for said_by, text in lines:
        number += 1
        if said_by and len(text) > _MESSAGE_CHARACTERS:
            # People put their own words before and after what they paste.
            text = f"{text[: _MESSAGE_CHARACTERS // 2]}…\n…{text[-_MESSAGE_CHARACTERS // 2 :]}"
        for row in text.splitlines():
            speaker, row = said_by, " ".join(row.split())
            if not said_by and (label := _LABEL.match(row)):
                speaker, row, number = label[1] or "", row[label.end() :], number + 1
            parts = row.split(", ") if speaker == _TOOLS else _split(row)
            yield from (_Sentence(number, speaker, part) for part in parts)


def _split(row: str) -> Iterator[str]:
    for sentence in _BOUNDARY.split(row):
        longest = _SENTENCE_CHARACTERS // (3 if _DENSE.search(sentence) else 1)
        start = 0
        while len(sentence) - start > longest:
            pause = _PAUSE.match(sentence, start + longest // 2, start + longest)
            end = pause.end() if pause else start + longest
            yield sentence[start:end].strip()
            start = end
        if rest := sentence[start:].strip():
            yield rest


def _tools_run(sentences: Sequence[_Sentence], budget: int, count: Callable[[str], int]) -> str:
    names = list(dict.fromkeys(s.text for s in sentences if s.speaker == _TOOLS))[-_MOST_TOOLS:]
    rows = (f"{_TOOLS}: {', '.join(names[first:])}" for first in range(len(names)))
    return next((row for row in rows if count(row) <= budget), "")


def _best_first(sentences: Sequence[_Sentence]) -> Iterator[int]:
    """Yield indexes by worth, which falls as the sentences before say the same."""
    terms = [{a or b for a, b in _TERM.findall(s.text.lower())} for s in sentences]
    spread = Counter(term for own in terms for term in own)
    worths = [_worth(sentence) for sentence in sentences]
    said: set[str] = set()

    def rank(index: int) -> tuple[float, int]:
        # What keeps coming up in a stretch is its small talk, in any language.
        fresh = math.fsum(spread[term] ** -0.5 for term in terms[index] - said)
        return -worths[index] * (fresh + 0.1) / (len(terms[index]) + 2), index

    heap = sorted(map(rank, range(len(sentences))))
    while heap:
        current = rank(heapq.heappop(heap)[1])
        if heap and current > heap[0]:
            heapq.heappush(heap, current)
        else:
            said |= terms[current[1]]
            yield current[1]


def _worth(sentence: _Sentence) -> float:
    text = sentence.text.replace("’", "'")
    names = len(_NAME.findall(_ADDRESS.sub("", text)))
    if _DENSE.search(text):
        names += len(_FOREIGN_NAME.findall(text))
    worth = 1 + 1.5 * min(names, 2) + 2 * min(len(_NUMBER.findall(text)), 2)
    role = sentence.speaker.partition(" (")[0]
    if role == "User":
        worth += 1.5 * bool(_FIRST_PERSON.search(text)) + 3 * bool(_LASTING.search(text))
        worth += 4 * bool(_IDENTITY.search(text))
    elif not sentence.speaker:
        worth += 3  # a model has already judged it worth keeping
    if text.endswith(("?", "？", "؟")):
        worth *= 0.5
    elif text.endswith("!"):
        worth *= 0.8
    length = len(text) + 3 * len(_DENSE.findall(text))
    return worth * _WEIGHTS[role] / math.sqrt(max(length, 60))


def _render(sentences: Sequence[_Sentence]) -> str:
    rows = []
    for (_, speaker), said in groupby(sentences, lambda one: (one.line, one.speaker)):
        text = " ".join(sentence.text for sentence in said)
        rows.append(f"{speaker}: {text}" if speaker else text)
    return "\n".join(rows)


def _shortened(text: str, budget: int, count: Callable[[str], int]) -> str:
    shorter = text
    while text and count(shorter) > budget:
        text = text[: len(text) * 9 // 10]
        shorter = f"{text.rstrip()}…"
    return shorter
