"""Python values in the forms that both back ends can hold."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, timezone
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from langmem_rolling.storage.protocol import Session

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

DAY = 86_400 * 10**6
"""A day in packed time."""
POSITION_BITS = 26
PLACE_BITS = 56
_NEVER = 2**62
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ESCAPED = "\x1b"
_UNSTORABLE = re.compile("[\0\x1b\ud800-\udfff]")


def pack_text(text: str) -> str:
    """Escape a text that has NUL, which PostgreSQL refuses, or a lone surrogate."""
    return _ESCAPED + text.encode("unicode_escape").decode() if _UNSTORABLE.search(text) else text


def unpack_text(stored: str) -> str:
    return stored[1:].encode().decode("unicode_escape") if stored.startswith(_ESCAPED) else stored


def pack_time(moment: datetime) -> int:
    """Return microseconds since 1970."""
    return (moment - _EPOCH) // timedelta(microseconds=1)


_EARLIEST = pack_time(datetime(1, 1, 3, tzinfo=UTC))
_LATEST = pack_time(datetime(9999, 12, 29, tzinfo=UTC))


def unpack_time(stored: int, utc_offset: int = 0) -> datetime:
    """Return the moment in the zone that is `utc_offset` seconds ahead of UTC."""
    # Other programs write the year 1 for no date, which has no day in the zones behind UTC.
    moment = _EPOCH + timedelta(0, 0, min(max(stored, _EARLIEST), _LATEST))
    return moment.astimezone(timezone(timedelta(seconds=utc_offset))) if utc_offset else moment


def as_table(session: Session, numbers: Iterable[int]) -> tuple[str, object]:
    """Return a table whose column `value` holds any count of integers, and its parameter."""
    if session.dialect == "postgres":
        return "unnest(?::bigint[]) AS numbers (value)", _array(numbers)
    return "json_each(?)", str(list(numbers))


def among(session: Session, column: str, numbers: Iterable[int]) -> tuple[str, object]:
    """Return the condition that a column is one of any count of integers, and its parameter."""
    if session.dialect == "postgres":
        return f"{column} = ANY(?::bigint[])", _array(numbers)
    return f"{column} IN (SELECT value FROM json_each(?))", str(list(numbers))


def _array(numbers: Iterable[int]) -> str:
    """psycopg takes several times as long to work out a list's type."""
    return f"{{{','.join(map(str, numbers))}}}"


def place_of(thread: int, position: int) -> int:
    """Return a thread and a position as one number, so that neighbours are one apart."""
    return thread << POSITION_BITS | position


class Bounds(NamedTuple):
    """Places from `start` up to `stop`, and packed times from `since` up to `until`."""

    start: int = 0
    stop: int = _NEVER
    since: int = -_NEVER
    until: int = _NEVER

    def in_thread(self, thread: int) -> "Bounds":
        return self._replace(start=place_of(thread, 0), stop=place_of(thread + 1, 0))

    @property
    def dated(self) -> bool:
        return (self.since, self.until) != (-_NEVER, _NEVER)


EVERYWHERE = Bounds()
WITHIN = "place >= ? AND place < ? AND created_at >= ? AND created_at < ?"
"""The condition whose parameters are a `Bounds`."""
