"""Finds the days that a text names, in English, Chinese, Japanese and Korean."""

import re
from collections.abc import Callable, Iterator
from datetime import date, timedelta
from itertools import islice
from typing import NamedTuple

from dateutil.relativedelta import relativedelta  # type: ignore[import-untyped]

# The dates of one form that are read in a text, and the characters in one.
_MOST, _LONGEST = 4, 32


class Period(NamedTuple):
    """The days from `first` to `last`, both included."""

    first: date
    last: date

    def __str__(self) -> str:
        if self.first == self.last:
            return str(self.first)
        return f"{self.first} to {self.last}"


def find_periods(folded: str, today: date) -> tuple[list[Period], str]:
    """Return each reading of the time that a folded text names, and the text without its words.

    Of several dates, a reading is the span of all. A date with no year is the latest such day so
    far. 03/04/2024 has two readings.
    """
    readings, rest = set(), folded
    for text in {folded, _AMBIGUOUS.sub(r"\3\2\1", folded)} if _ANY_DATE.search(folded) else ():
        found: list[Period] = []
        for match, period in _dates(text, today):
            start, stop = match.span()
            found.append(period)
            if text.endswith("since ", 0, start) or match[0].startswith("since"):
                found.append(Period(today, today))
            rest = rest[:start] + " " * (stop - start) + rest[stop:]
        if found:
            readings.add(Period(min(p.first for p in found), max(p.last for p in found)))
    return sorted(readings), rest


def relative_dates(folded: str, today: date) -> dict[str, Period]:
    """Return the words, such as "yesterday", that name other days by the day they were said."""
    if folded.isascii() and not any(map(folded.__contains__, _ENGLISH_CUES)):
        return {}
    if not (cues := list(_ANY_RELATIVE.finditer(folded))):
        return {}
    # The rules are slow, so they are spared the rest of a long text.
    folded = folded[max(cues[0].start() - _LONGEST, 0) : cues[-1].end() + _LONGEST]
    found = _dates(folded, today)
    return {
        match[0]: period
        for match, period in sorted(found, key=lambda pair: pair[0].start())
        if not period.first <= today <= period.last and _IS_RELATIVE.search(match[0])
        # "The next week" follows the story's own time, which may be any.
        if not folded.startswith("the next", max(0, match.start() - len("the ")))
    }


def _dates(folded: str, today: date) -> Iterator[tuple[re.Match[str], Period]]:
    for cue, pattern, read in _ENGLISH_RULES if folded.isascii() else _RULES:
        for match in islice(pattern.finditer(folded), _MOST) if cue.search(folded) else ():
            try:
                period = read(match, today)
            except (ValueError, OverflowError):
                continue
            yield match, period
            start, stop = match.span()
            folded = folded[:start] + " " * (stop - start) + folded[stop:]


_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:3]: number for number, name in enumerate(_MONTHS.split(), 1)}
_MONTH = f"(?:{_MONTHS.replace(' ', '|')}|sept|{'|'.join(_MONTH_NUMBERS)})"
_WEEKDAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_WEEKDAY = "(?:mon|tues|wednes|thurs|fri|satur|sun)day"
_SEASONS = {"spring": 3, "summer": 6, "autumn": 9, "fall": 9, "winter": 12}
_COUNTS = """one two three four five six seven eight nine ten eleven twelve thirteen fourteen
fifteen sixteen seventeen eighteen nineteen twenty"""
_RANKS = """first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth
thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"""
_NUMBERS = {
    **{word: number for number, word in enumerate(_COUNTS.split(), 1)},
    **{character: number for number, character in enumerate("一二三四五六七八九", 1)},
    "thirty": 30,
    "a": 1,
    "an": 1,
    "couple": 2,
    "few": 3,
    "several": 4,
    "两": 2,
    "几": 3,
    "日": 7,
    "天": 7,
}
_ORDINALS = {word: number for number, word in enumerate(_RANKS.split(), 1)} | {"thirtieth": 30}
ORDINAL = rf"(?:\d{{1,3}}(?:st|nd|rd|th)|(?:(?:twenty|thirty)[- ])?(?:{'|'.join(_ORDINALS)}))"
_VAGUE = ("couple", "few", "several", "几")
_SPELLED = f"(?:(?:twenty|thirty)[- ])?(?:{'|'.join(filter(str.isascii, _NUMBERS))})"
COUNT = rf"(\d{{1,3}}|{_SPELLED})(?: of)?"
HAN_COUNT = r"(\d{1,3}|[一二三四五六七八九十两几]{1,3})"
_UNITS = {
    **dict.fromkeys(("day", "night", "morning", "afternoon", "evening", "天", "日", "일"), "day"),
    **dict.fromkeys(("week", "周", "周间", "星期", "礼拜", "주"), "week"),
    **dict.fromkeys(("weekend", "周末"), "weekend"),
    **dict.fromkeys(("month", "月", "달", "개월"), "month"),
    **dict.fromkeys(("year", "年", "년"), "year"),
}
_HAN_UNIT = "[个ヶか]?(周末|周间|周|星期|礼拜|개월|[天日月年일주달년])"
_SHIFTS = {"last": -1, "this": 0, "next": 1, "上上": -2, "上": -1, "这": 0, "本": 0, "下": 1}
_NAMED = {
    word: (unit, shift)
    for unit, shift, words in [
        ("day", -3, "大前天,사흘 전"),
        ("day", -2, "day before yesterday,前天,一昨日,おととい,그저께,그제,이틀 전"),
        ("day", -1, "yesterday,昨天,昨日,昨晚,昨夜,きのう,어제"),
        ("day", 0, "today,tonight,今天,今日,今晚,今早,今朝,오늘"),
        ("day", 3, "大后天"),
        ("day", 2, "day after tomorrow,后天,明后日,あさって,모레"),
        ("day", 1, "tomorrow,明天,明日,明晚,明早,あした,내일"),
        ("week", -2, "a fortnight ago,先々周,지지난주"),
        ("week", -1, "先周,지난주,지난 주,저번주,저번 주,일주일 전"),
        ("week", 0, "今周,이번주,이번 주"),
        ("week", 1, "来周,다음주,다음 주"),
        ("month", -6, "半年前"),
        ("month", -2, "先々月,두 달 전"),
        ("month", -1, "先月,지난달,지난 달,저번 달,한 달 전"),
        ("month", 0, "今月,이번달,이번 달"),
        ("year", -2, "前年,一昨年,재작년"),
        ("year", -1, "去年,昨年,작년"),
        ("year", 0, "今年,올해"),
        ("year", 1, "明年,내년"),
    ]
    for word in words.split(",")
}


def read_number(text: str) -> int:
    """Read a count or an ordinal, in digits, in English or in Chinese."""
    if text[0].isdigit():
        return int(text.rstrip("stndrh"))
    if text.isascii():
        *before, word = re.split("[- ]", text)
        return sum(map(_NUMBERS.__getitem__, before)) + (_ORDINALS.get(word) or _NUMBERS[word])
    tens, ten, ones = text.partition("十")
    if ten:
        return _NUMBERS.get(tens, 1) * 10 + _NUMBERS.get(ones, 0)
    return _NUMBERS.get(text) or _NUMBERS[text[-1]]


def _shifted(today: date, unit: str, shift: int) -> Period:
    """Return the whole calendar unit that is `shift` of them from today's."""
    if unit == "day":
        return Period(day := today + timedelta(shift), day)
    if unit in ("week", "weekend"):
        monday = today + timedelta(7 * shift - today.weekday())
        return Period(monday + timedelta(5 if unit == "weekend" else 0), monday + timedelta(6))
    months = 12 if unit == "year" else 1
    first = today.replace(month=1 if unit == "year" else today.month, day=1)
    return _months(first + relativedelta(months=months * shift), months)


def _months(first: date, count: int) -> Period:
    return Period(first, first + relativedelta(months=count, days=-1))


def _calendar(match: re.Match[str], today: date) -> Period:
    parts = match.groupdict()
    year, month, day = (parts.get(name) for name in "ymd")
    if not month:
        return _months(date(int(year or today.year), 1, 1), 12)
    number = _MONTH_NUMBERS.get(month[:3]) or read_number(month)
    named = year and (today.year + _NAMED[year][1] if year in _NAMED else int(year))
    first = date(named or today.year, number, read_number(day) if day else 1)
    if not year and (first > today or (match[0].startswith("last") and number == today.month)):
        first -= relativedelta(years=1)
    return Period(first, first) if day else _months(first, 1)


def _numeric(match: re.Match[str], today: date) -> Period:
    """Read 24.01.2024 day first and 01/24/2024 month first, unless that can't be."""
    day, month = int(match[1]), int(match[3])
    if month > 12 or (match[2] == "/" and day <= 12):
        day, month = month, day
    return Period(named := date(int(match[4]), month, day), named)


def _ago(match: re.Match[str], today: date) -> Period:
    unit, count, slack = _UNITS[match[2]], read_number(match[1]), int(match[1] in _VAGUE)
    earliest = _shifted(today, unit, -count - 2 * slack)
    return Period(earliest.first, _shifted(today, unit, min(slack - count, -1)).last)


def _ahead(match: re.Match[str], today: date) -> Period:
    return _shifted(today, _UNITS[match[2]], read_number(match[1]))


def _past(match: re.Match[str], today: date) -> Period:
    days = {"day": 1, "month": 31, "year": 366}.get(_UNITS[match[2]], 7)
    return Period(today - timedelta(days * read_number(match[1] or "1")), today)


def _relative(match: re.Match[str], today: date) -> Period:
    return _shifted(today, _UNITS[match[2]], _SHIFTS[match[1]])


def _weekday(match: re.Match[str], today: date) -> Period:
    back = (today.weekday() - _WEEKDAYS.index(match[2][:3]) - 1) % 7 + 1
    if match[1] == "next" and back == 7:
        return _shifted(today, "day", 7)
    return _shifted(today, "day", 7 - back if match[1] in ("next", "this") else -back)


def _han_weekday(match: re.Match[str], today: date) -> Period:
    shift = read_number(match[2]) - 1 - today.weekday()
    weeks = _SHIFTS[match[1]] if match[1] else -int(shift > 0)
    return _shifted(today, "day", shift + 7 * weeks)


def _shifted_weekday(match: re.Match[str], today: date) -> Period:
    """Read 先週の金曜日 and 지난주 금요일."""
    monday = _shifted(today, *_NAMED[match[1]]).first
    return _shifted(monday, "day", "月火水木金土日월화수목금토일".index(match[2]) % 7)


def _shifted_day(match: re.Match[str], today: date) -> Period:
    day = _shifted(today, "month", _SHIFTS[match[1]]).first.replace(day=read_number(match[2]))
    return Period(day, day)


def _season(match: re.Match[str], today: date) -> Period:
    name, year = match["s"], match.groupdict().get("y")
    season = _months(date(int(year or today.year), _SEASONS[name], 1), 3)
    while not year and season.last >= today:
        season = _months(season.first - relativedelta(years=1), 3)
    return season


_Read = Callable[[re.Match[str], date], Period]
_YEAR = r"(?P<y>(?:19|20)\d\d)(?!\d)"
_DAY = rf"(?P<d>{ORDINAL}|\d\d?)\b"
_HAN_MONTH = r"(?P<m>\d\d?|十[一二]?|[一二三四五六七八九]) ?[月월]份?"
_HAN_DAY = r"(?: ?(?P<d>\d\d?|[一二三四五六七八九十]{1,3}) ?[日号일])?"
_SEASON = f"(?P<s>{'|'.join(_SEASONS)})"
_PREPOSITION = r"\b(?:in|during|of|since|from|last|early|late|mid)[ -]"
_LATEST = r"(?:past|(?:the|this) last|last(?= \S+ (?:day|week|month|year)s))"
_NAMED_WEEK = "|".join(word for word, (unit, _) in _NAMED.items() if unit == "week")
# The characters of a date may belong to two other words, as in 目前天气, 马上周末 and 这周围.
_SHIFT = "(?!(?<=[马早晚网])上)(上上|[上这本下])"
_ENDS_A_WORD = "(?<=[目以之提当])前|(?<=如)今|(?<=[以之然最])后|(?<=[说证聪发])明|(?<=[原本未])来"
_NAMED_DAYS = f"(?!{_ENDS_A_WORD})(?:{'|'.join(_NAMED)})"
_ANY_MONTH = "|".join(_MONTH_NUMBERS)
_AND_YEAR = f"(?:,? ?{_YEAR})?"
_NO_VERB = r"(?<!\bi )(?<!\bwe )(?<!\bit )(?<!\byou )"
_SPAN = "(day|weekend|week|month|year)s?"

# A cue is a quick test that spares most texts most of the patterns. Longer forms come first.
_PATTERNS: list[tuple[str, str, _Read]] = [
    (r"\d\d\d\d", rf"(?<![\d-]){_YEAR}[-/.](?P<m>\d\d?)[-/.](?P<d>\d\d?)(?!\d)", _calendar),
    (r"\d\d\d\d", r"(?<![\d.])(\d\d?)([-/.])(\d\d?)\2((?:19|20)\d\d)(?!\d)", _numeric),
    (r"\d\d\d\d", rf"(?<![\w-]){_YEAR}-(?P<m>0\d|1[0-2])(?![\w-])", _calendar),
    # In "I may first" and "the first may be", May is no month.
    (
        _ANY_MONTH,
        rf"\b{_DAY} (?:of |(?<=\d )|(?<=\d.. ))(?P<m>{_MONTH})\b\.?{_AND_YEAR}",
        _calendar,
    ),
    (_ANY_MONTH, rf"\b{_NO_VERB}(?P<m>{_MONTH})\.? (?:the )?{_DAY}{_AND_YEAR}", _calendar),
    (r"\d\d\d\d", rf"\b(?P<m>{_MONTH}),? (?:of )?{_YEAR}", _calendar),
    (r"\d\d\d\d", rf"\b{_SEASON},? (?:of )?{_YEAR}", _season),
    ("last ", rf"\blast {_SEASON}\b", _season),
    (
        "ary|march|april|may|june|july|august|ber",
        rf"{_PREPOSITION}(?P<m>{_MONTHS.replace(' ', '|')})\b",
        _calendar,
    ),
    (r"\d\d\d\d", rf"{_PREPOSITION}{_YEAR}", _calendar),
    ("other day", "the other day", lambda _, today: Period(today - timedelta(7), today)),
    (" ago", rf"\b{COUNT} {_SPAN} ago\b", _ago),
    (" from ", rf"\b{COUNT} {_SPAN} from (?:now|today)\b", _ahead),
    ("ast ", rf"\b{_LATEST} (?:{COUNT} )?{_SPAN}\b(?! of)", _past),
    (
        "last |this |next ",
        r"\b(last|this|next) (weekend|week|month|year|night|morning|afternoon|evening)\b(?! of)",
        _relative,
    ),
    ("day", rf"\b(last|this|next|on) ({_WEEKDAY})\b", _weekday),
    ("last |next ", r"\b(last|next) (mon|tues?|wed|thu|thurs|fri|sat)\b", _weekday),
    ("earlier ", r"\bearlier in the (?:day|morning|afternoon)\b", lambda _, day: Period(day, day)),
    (
        "[月월]",
        rf"(?:(?P<y>\d{{4}}|[去今前]年)[年년]? ?)?{_HAN_MONTH}{_HAN_DAY}(?!前)",
        _calendar,
    ),
    ("[年년]", rf"{_YEAR} ?[年년]", _calendar),
    ("[前전]", f"{HAN_COUNT} ?{_HAN_UNIT}[之以 ]?[前전]", _ago),
    ("[后후]", f"{HAN_COUNT} ?{_HAN_UNIT}[之以 ]?[后후]", _ahead),
    ("[去近前这]", f"(?:过去|最近|前|这){HAN_COUNT}{_HAN_UNIT}", _past),
    (
        "[曜요]",
        f"({_NAMED_WEEK})[の ]?([月火水木金土日월화수목금토일])(?:曜日?|요일)",
        _shifted_weekday,
    ),
    ("月", f"{_SHIFT}个?月的?{HAN_COUNT}[号日]", _shifted_day),
    ("[周期拜]", "(上上|[上这本下])?个?(?:周|星期|礼拜)([一二三四五六日天])", _han_weekday),
    ("[周期拜月]", f"{_SHIFT}一?个?(周末|周(?![围边])|星期|礼拜|月)", _relative),
    (
        "day|night|tomorrow|[^\0-\x7f]",
        _NAMED_DAYS,
        lambda match, today: _shifted(today, *_NAMED[match[0]]),
    ),
]
_RULES = [(re.compile(cue), re.compile(pattern), read) for cue, pattern, read in _PATTERNS]
_ENGLISH_RULES = [rule for rule in _RULES if rule[0].pattern.isascii()]
_ANY_DATE = re.compile(
    rf"\d{{4}}|day|night|tomorrow| ago|ast |this |next |earlier | from now|[^\0-\x7f]"
    rf"|\b(?:{_ANY_MONTH})"
)
_AMBIGUOUS = re.compile(r"(?<![\d./-])(\d\d?)([-/])(\d\d?)(?=\2(?:19|20)\d\d)")
_ENGLISH_CUES = ("yesterday", "tomorrow", " ago", "last ", "next ", "this ", " from ")
_ANY_RELATIVE = re.compile(
    r"yesterday|tomorrow| ago|last |next |this \w+(?:day|end)| from (?:now|today)"
    r"|[昨明前后去先上下本这来][一个々]{0,2}[天日晚早夜周星礼月年]"
    r"|[天日周末间期拜月年][之以 ]?[前后]"
    r"|[어그내모지저다작전후]|きのう|おととい|あさって|あした"
)
# A date that a message spells out needs no help, and its "on Friday" may be past or to come.
_IS_RELATIVE = re.compile(
    r"yesterday|tomorrow| ago|^(?:last|next|this) | from |^[^\0-\x7f]*[昨明前后去先上下本这来]"
    r"|[前后]$|^[\u3041-\u3096]|[어그내모지저다작전후]"
)
