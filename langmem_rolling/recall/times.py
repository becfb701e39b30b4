"""Reads the time that a question asks about: some days, or a conversation such as "last time"."""

import re
from collections.abc import Sequence
from datetime import date, datetime, time, tzinfo
from typing import NamedTuple

import numpy as np

from langmem_rolling.recall.dates import (
    COUNT,
    HAN_COUNT,
    ORDINAL,
    Period,
    find_periods,
    read_number,
)
from langmem_rolling.storage import entries
from langmem_rolling.storage.columns import DAY, POSITION_BITS, Bounds, pack_time
from langmem_rolling.storage.protocol import Session

# A conversation ends with its thread, or with a pause of this length.
_PAUSE = DAY // 4
_TALK = "(?:conversation|chat|discussion|session|talk)"
_HAN_TALK = "(?:对话|聊天|会话|谈话)"
_CUE = re.compile(f"{_TALK}|last time|次")
_NUMBERED = re.compile(rf"\b(?:our|the) (?:very )?({ORDINAL}) {_TALK}\b|第{HAN_COUNT}次{_HAN_TALK}")
_AGO = re.compile(rf"\b{COUNT} {_TALK}s? (?:ago|back)\b")
_LATEST = re.compile(
    rf"\b(?:our|the) (?:last|previous|latest) {_TALK}\b|(?<!\bthe )\blast time\b(?! i\b)"
    r"|\blast time(?= we (?:talked|spoke|chatted))"
    r"|(?<!上)上一?次(?=.{0,4}(?:[聊说谈提问]|讨论|对话))"
)


class When(NamedTuple):
    """The time that a question asks about."""

    periods: Sequence[Period]
    """Each reading of the days that it names."""
    conversation: int
    """Or else its number: 1 for the first, and -1 for the one before the present one."""
    of_talk: bool = False
    """Whether it asks what was said then, and not what happened."""
    answers: bool = False
    """Whether it asks what was said or done then, so that the time alone may answer."""

    def readings(
        self, session: Session, scope: int, request: int, within: Bounds, zone: tzinfo | None
    ) -> list[Bounds]:
        """Return each reading's bounds. The conversation that holds `request` is not counted."""

        def midnight(day: date) -> int:
            return pack_time(datetime.combine(day, time(), zone))

        if self.periods:
            return [
                Bounds(since=midnight(p.first), until=midnight(p.last) + DAY) for p in self.periods
            ]
        held, number = _conversations(session, scope, request, within), self.conversation
        return [held[number - (number > 0)]] if abs(number) <= len(held) else []


def read_time(folded: str, today: date) -> tuple[When | None, str]:
    """Return the time that a text names, and the text without those words."""
    conversation = 0
    for pattern, sign in ((_NUMBERED, 1), (_AGO, -1), (_LATEST, -1)) if _CUE.search(folded) else ():
        if match := pattern.search(folded):
            conversation = sign * (read_number(match[match.lastindex]) if match.lastindex else 1)
            folded = folded.replace(match[0], " ")
            break
    periods, rest = find_periods(folded, today)
    return When(periods, conversation) if periods or conversation else None, rest


def _conversations(session: Session, scope: int, request: int, within: Bounds) -> list[Bounds]:
    """Return when each conversation was held, the earliest first."""
    places, times = entries.times(session, scope)
    inside = (places >= within.start) & (places < within.stop)
    places, times = places[inside], times[inside]
    (ends,) = ((np.diff(places >> POSITION_BITS) != 0) | (np.diff(times) > _PAUSE)).nonzero()
    return sorted(
        Bounds(since=int(said.min()), until=int(said.max()) + 1)
        for at, said in zip(np.split(places, ends + 1), np.split(times, ends + 1), strict=True)
        if len(at) > 1 and not at[0] <= request <= at[-1]
    )
