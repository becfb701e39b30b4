from datetime import UTC, datetime, timedelta

import pytest

from langmem_rolling.errors import InvalidInputError
from langmem_rolling.transfer.readers.dates import read_date


@pytest.mark.parametrize(
    "spelling",
    [
        *(1710423000, 1710423000.0, "1710423000", 1.710423e9, 1710423000000, 1710423000 * 10**9),
        *("2024-03-14T13:30:00Z", "2024-03-14 13:30", "2024-03-14t13:30:00.000000000z"),
        *("2024-03-14T21:30:00+08:00", "2024-03-14 21:30:00 +0800", "2024-03-14 13:30:00 UTC"),
        *("2024/3/14 13:30", "3/14/2024 1:30 PM", "14/03/2024 13:30", "14.03.2024 13:30"),
        *("20240314133000", "March 14th, 2024 at 1:30pm", "Thu, 14 Mar 2024 09:30:00 EDT"),
        *("Thu Mar 14 2024 21:30:00 GMT+0800 (Taipei Standard Time)", "2024-03-14 21:30 UTC+8"),
        *("2024年3月14日 下午1:30", "2024/3/14 下午 01:30:00", "2024年03月14日 星期四 13:30"),
        *(
            "2024年3月14日 13时30分",
            "2024年3月14日 下午1點30分00秒",
            "2024-03-14 21:30:00 +0800 CST",
        ),
    ],
)
def test_every_spelling_of_a_moment_gives_that_moment(spelling):
    assert read_date(spelling) == datetime(2024, 3, 14, 13, 30, tzinfo=UTC)


def test_a_chinese_time_keeps_its_seconds_and_needs_no_minutes():
    assert read_date("2024年3月14日13时5分7秒") == datetime(2024, 3, 14, 13, 5, 7, tzinfo=UTC)
    assert read_date("2024年3月14日 晚上8点") == datetime(2024, 3, 14, 20, tzinfo=UTC)


def test_an_offset_is_kept():
    assert read_date("2024-03-14T21:30:00+05:30").utcoffset() == timedelta(hours=5, minutes=30)


@pytest.mark.parametrize("spelling", ["20240304", 20240304, "4.3.2024", "4 Mar 2024"])
def test_a_day_alone_is_its_midnight(spelling):
    assert read_date(spelling) == datetime(2024, 3, 4, tzinfo=UTC)


@pytest.mark.parametrize("empty", [None, "", " ", 0, "null", "N/A", float("nan")])
def test_an_empty_date_is_none(empty):
    assert read_date(empty) is None


@pytest.mark.parametrize(
    ("spelling", "cause"),
    [
        ("04/03/2024", "either way round"),
        ("2024-03-14 13:30 CST", "CST is unknown or ambiguous"),
        ("13:30", "lacks a year"),
        ("March 2024", "lacks a year, a month or a day"),
        ("yesterday", "not a date"),
        (float("inf"), "not a date"),
        (1e300, "not a date"),
        ("0001-01-01T00:00:00+08:00", "out of range"),
        ({"seconds": 1}, "neither text nor a number"),
        ("1" * 5_000, "too long"),
    ],
)
def test_a_doubtful_date_is_refused_and_not_guessed(spelling, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read_date(spelling)
