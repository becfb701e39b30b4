import io
import json
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from langmem_rolling.errors import InvalidInputError
from langmem_rolling.transfer.readers import json_stream

TEXT = st.text(st.sampled_from('ab"\\\n\0字😀\udc00{[,'), max_size=60)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
    max_leaves=10,
)


def values(text, name="chats.json"):
    return list(json_stream.values(name, io.StringIO(text)))


@given(st.lists(JSON, max_size=5), st.integers(1, 70), st.sampled_from([None, 2]), st.booleans())
def test_wherever_the_window_ends_the_values_are_those_of_the_file(items, chunk, indent, wrapped):
    text = json.dumps({"conversations": items, "v": 1} if wrapped else items, indent=indent)
    with patch.object(json_stream, "_CHUNK", chunk):
        assert [value.data for value in values(text)] == items


@pytest.mark.parametrize("template", ["[%s]", '{"version": 2, "conversations": [%s]}'])
def test_the_first_value_comes_before_the_file_is_read(template, monkeypatch):
    monkeypatch.setattr(json_stream, "_CHUNK", 100)
    text = io.StringIO(template % ",".join(['{"a": 1}'] * 1_000))
    assert next(json_stream.values("chats.json", text)).data == {"a": 1}
    assert text.tell() == 100


def test_a_broken_line_of_json_lines_spoils_only_itself():
    found = values('{"a": 1}\n\n{"a": \n  \n{"a": 3}', "chats.txt")
    assert [(value.line, value.data, value.fault) for value in found] == [
        (1, {"a": 1}, ""),
        (3, None, "it is not valid JSON (Expecting value)"),
        (5, {"a": 3}, ""),
    ]


@pytest.mark.parametrize("first", ['{"a": 1,', '{"a": [', '{"a": {'])
def test_a_first_line_that_is_cut_short_spoils_only_itself(first):
    found = values(first + '\n{"a": 2}\n\n{"a": 3}\n', "chats.jsonl")
    assert [value.data for value in found] == [None, {"a": 2}, {"a": 3}]


def test_a_long_first_line_does_not_hide_that_a_file_is_json_lines(monkeypatch):
    monkeypatch.setattr(json_stream, "_CHUNK", 4)
    assert [value.data for value in values('{"a": 1}\n{"a\n2', "a.jsonl")] == [{"a": 1}, None, 2]


@pytest.mark.parametrize("name", ["chats.json", "chats.jsonl"])
@pytest.mark.parametrize(
    "text", ['[\n{"a": 1},\n{"a": 2},\n]', '```json\n{"a": 1}\n// two\n{"a": 2}\n```']
)
def test_the_content_decides_and_not_the_name(name, text):
    assert [value.data for value in values(text, name)] == [{"a": 1}, {"a": 2}]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ('[\n{"a": 1},\n{"a": "cut', "line 3.*cut short"),
        ('[\n{"a": 1},\n{"a": 2 "b": 3}]', "line 3.*Expecting ','"),
        ('{"conversations": [{"a": 1}', "line 1.*cut short"),
        ("[" * 100_000, "deeper than the limit of 200"),
        ("[" + "1" * 5_000 + "]", "number is too long"),
    ],
)
def test_broken_json_is_refused_with_its_line(text, error):
    with pytest.raises(InvalidInputError, match=error):
        values(text)


def test_nesting_is_taken_up_to_the_limit():
    nested = ["[" * depth + "]" * depth for depth in (200, 201)]
    assert [bool(value.fault) for value in values(f"[{','.join(nested)}]")] == [False, True]


@pytest.mark.parametrize("opening", ['["', '{"a": 1}\n{"a": "', "{" + '"a": 1,' * 1_000])
def test_a_value_past_the_limit_is_refused_before_the_rest_is_read(opening, monkeypatch):
    monkeypatch.setattr(json_stream, "_CHUNK", 100)
    monkeypatch.setattr(json_stream, "MAX_CHARACTERS", 1_000)
    text = io.StringIO(opening + "x" * 100_000)
    with pytest.raises(InvalidInputError, match="limit of 1,000 characters"):
        list(json_stream.values("chats.json", text))
    assert text.tell() < 1_200
