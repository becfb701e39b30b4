from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from langmem_rolling.recall.dates import find_periods, relative_dates
from langmem_rolling.recall.terms import fold

WEDNESDAY = date(2025, 6, 11)


@pytest.mark.parametrize(
    ("text", "first", "last"),
    [
        ("yesterday", "2025-06-10", None),
        ("the day before yesterday", "2025-06-09", None),
        ("3 days ago", "2025-06-08", None),
        ("twelve days ago", "2025-05-30", None),
        ("the other day", "2025-06-04", "2025-06-11"),
        ("since last week", "2025-06-02", "2025-06-11"),
        ("last June", "2024-06-01", "2024-06-30"),
        ("2025-02", "2025-02-01", "2025-02-28"),
        ("上個月15號", "2025-05-15", None),
        ("从前天", "2025-06-09", None),
        ("先週の金曜日", "2025-06-06", None),
        ("一昨年", "2023-01-01", "2023-12-31"),
        ("지난주 금요일", "2025-06-06", None),
        ("이틀 전", "2025-06-09", None),
        ("last Friday", "2025-06-06", None),
        ("on Wednesday", "2025-06-04", None),
        ("last week", "2025-06-02", "2025-06-08"),
        ("last weekend", "2025-06-07", "2025-06-08"),
        ("two months ago", "2025-04-01", "2025-04-30"),
        ("the past 2 weeks", "2025-05-28", "2025-06-11"),
        ("last year things", "2024-01-01", "2024-12-31"),
        ("last winter", "2024-12-01", "2025-02-28"),
        ("in October", "2024-10-01", "2024-10-31"),
        ("May 2023", "2023-05-01", "2023-05-31"),
        ("May 23rd, 2023", "2023-05-23", None),
        ("5 Jan 2024", "2024-01-05", None),
        ("2024-02-29", "2024-02-29", None),
        ("24.01.2024", "2024-01-24", None),
        ("03.04.2024", "2024-04-03", None),
        ("25/04/2024", "2024-04-25", None),
        ("04/25/2024", "2024-04-25", None),
        ("between March 1 and March 9", "2025-03-01", "2025-03-09"),
        ("上個月", "2025-05-01", "2025-05-31"),
        ("上週三", "2025-06-04", None),
        ("三天前", "2025-06-08", None),
        ("十二天前", "2025-05-30", None),
        ("去年三月五號", "2024-03-05", None),
        ("２０２４年１２月", "2024-12-01", "2024-12-31"),
        ("先週", "2025-06-02", "2025-06-08"),
        ("지난달", "2025-05-01", "2025-05-31"),
    ],
)
def test_the_days_that_a_text_names(text, first, last):
    (period,), _ = find_periods(fold(text), WEDNESDAY)
    assert tuple(map(str, period)) == (first, last or first)


@pytest.mark.parametrize(
    "text", ["may i march on", "ord-2024-11-05", "version 1.2.3", "2024-13-45", "十分好", "三个月"]
)
def test_what_only_looks_like_a_date_is_none(text):
    assert find_periods(text, WEDNESDAY) == ([], text)


@pytest.mark.parametrize("text", ["03/04/2024", "on 3-4-2024?"])
def test_an_ambiguous_date_has_both_readings(text):
    assert list(map(str, find_periods(text, WEDNESDAY)[0])) == ["2024-03-04", "2024-04-03"]


@pytest.mark.parametrize(
    ("words", "days"),
    [
        ("twenty-one days ago", "2025-05-21"),
        ("the day before yesterday", "2025-06-09"),
        ("十二天前", "2025-05-30"),
        ("上周三", "2025-06-04"),
        ("下个月15号", "2025-07-15"),
        ("先々周", "2025-05-26 to 2025-06-01"),
    ],
)
def test_a_relative_date_is_found_amid_a_long_text(words, days):
    text = f"{'so it goes. ' * 20}{words}, {'and so on. ' * 20}"
    assert list(map(str, relative_dates(text, WEDNESDAY).values())) == [days]


def test_a_date_leaves_the_text():
    assert find_periods("skiing last week?", WEDNESDAY)[1].split() == ["skiing", "?"]


PIECES = [
    "0",
    "00",
    "31",
    "999",
    "2024",
    "0000",
    "十",
    "几",
    "两",
    "日",
    "月",
    "年",
    "天",
    "前",
    "周",
    "上",
    "feb",
    "last",
    "ago",
    "years",
    "in",
    "-",
    "/",
    ".",
]


@given(st.lists(st.sampled_from([*PIECES, " ", " "]), max_size=8).map("".join))
def test_any_period_found_is_in_order(text):
    periods, rest = find_periods(text, WEDNESDAY)
    assert len(rest) == len(text)
    assert all(period.first <= period.last for period in periods)


@pytest.mark.parametrize("text", ["目前天气", "以前年轻", "如今天气", "早上月亮", "这周围"])
def test_the_halves_of_two_words_are_no_date(text):
    assert find_periods(text, WEDNESDAY) == ([], text)
