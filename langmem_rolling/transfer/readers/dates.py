"""Dates in files. dateutil parses them, and we refuse what it would guess, as at 04/03/2024."""

import re
from datetime import UTC, datetime, timedelta

from dateutil import parser  # type: ignore[import-untyped]

from langmem_rolling.errors import InvalidInputError

DATE_KEYS = (
    *("created_at", "createdat", "create_time", "createtime", "created"),
    *("timestamp", "datetime", "date", "time"),
)
CHANGE_KEYS = ("updated_at", "updatedat", "update_time", "updatetime", "updated", "lastupdated")

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEARS = range(100, 9900)
_LONGEST = 100
_MISSING = ("", "-", "null", "none", "nan", "nat", "na", "n/a")
_LATEST_IN_SECONDS = 10**11
"""Larger numbers count milliseconds, microseconds or nanoseconds."""
_NUMBER = re.compile(r"-?\d+(\.\d*)?(e[+-]?\d+)?", re.IGNORECASE)
_COMPACT = re.compile(r"(19|20)\d\d[01]\d[0-3]\d(\d{6})?")
_YEAR_LAST = re.compile(r"(?<![\d:./-])(\d\d?)([./-])\s?(\d\d?)\2\s?\d\d")
_RESPELLINGS = [
    (re.compile(r"(\d{4})\s*[年년]\s*(\d\d?)\s*[月월]\s*(\d\d?)\s*[日号號일]?"), r"\1-\2-\3 "),
    (re.compile(r"(\d)\s*[时時点點]\s*(\d\d?)\s*分?"), r"\1:\2:00 "),
    (re.compile(r":00 \s*(\d\d?)\s*秒"), r":\1 "),
    (re.compile(r"(\d)\s*[时時点點]"), r"\1:00 "),
    (re.compile(r"(?:上午|凌晨|早上|午前)\s*([\d:]+)"), r" \1 AM"),
    (re.compile(r"(?:下午|中午|晚上|午後)\s*([\d:]+)"), r" \1 PM"),
    (re.compile(r"(星期|[週周])[一二三四五六日天]|\(.*\)$|\[.*\]$"), ""),
    # Go writes the zone's name after its offset.
    (re.compile(r"(?<=\s[+-]\d{4}) [A-Z]{3,5}$"), ""),
    # dateutil reads GMT+8 as POSIX does, as eight hours behind.
    (re.compile(r"(?:GMT|UTC)\s?(?=[+-]\d)", re.IGNORECASE), ""),
]
# Names that mean one offset. CST, IST and BST mean several.
_ZONE_HOURS = {"UTC": 0, "GMT": 0, "Z": 0, "CET": 1, "CEST": 2, "HKT": 8, "SGT": 8, "JST": 9}
_ZONE_HOURS |= {"KST": 9, "EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6}
_ZONE_HOURS |= {"PST": -8, "PDT": -7}


def read_date(value: object) -> datetime | None:
    """Return the moment that a value names, or None for an empty one. No zone means UTC."""
    if value in (None, 0) or (text := str(value).strip()).lower() in _MISSING:
        return None
    try:
        if type(value) not in (str, int, float):
            raise ValueError("it is neither text nor a number")
        moment = _moment(text)
        if moment.year not in _YEARS:
            raise ValueError("its year is out of range")
        return moment.replace(tzinfo=UTC) if moment.utcoffset() is None else moment
    except (ValueError, ArithmeticError) as error:
        cause = str(error) if type(error) is ValueError else "it is not a date"
        raise InvalidInputError(
            f"can't read the date {repr(value)[:_LONGEST]}: {cause}. "
            "Write it as 2026-01-31T09:30:00+08:00"
        ) from error


def _moment(text: str) -> datetime:
    if len(text) > _LONGEST:
        raise ValueError("it is too long")
    if _NUMBER.fullmatch(text) and not _COMPACT.fullmatch(text):
        seconds = float(text)
        for _ in range(3):
            seconds /= 1000 if abs(seconds) >= _LATEST_IN_SECONDS else 1
        return _EPOCH + timedelta(seconds=seconds)
    try:
        # fromisoformat would take the ninth digit of a compact date for a separator.
        return _spelled(text) if text.isdigit() else datetime.fromisoformat(text)
    except ValueError:
        return _spelled(text)


def _spelled(text: str) -> datetime:
    for pattern, replacement in _RESPELLINGS:
        text = pattern.sub(replacement, text)
    day_first = False
    if found := _YEAR_LAST.search(text):
        first, second = int(found[1]), int(found[3])
        day_first = found[2] == "."
        if not day_first and first != second and max(first, second) <= 12:
            raise ValueError("the day and the month could be either way round")
    one, other = (
        parser.parse(text, default=default, dayfirst=day_first, tzinfos=_zone)
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
    )
    if not isinstance(one, datetime) or one != other:
        raise ValueError("it lacks a year, a month or a day")
    return one


def _zone(name: str | None, offset: int | None) -> int | None:
    if offset is not None or name is None:
        return offset
    if name not in _ZONE_HOURS:
        raise ValueError(f"the zone {name} is unknown or ambiguous")
    return _ZONE_HOURS[name] * 3600
