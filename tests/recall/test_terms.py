import pytest
from hypothesis import given
from hypothesis import strategies as st

from langmem_rolling.recall.terms import key_of, keys, terms


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I was running with the dogs", ["run", "dog"]),
        ("She bought it", ["buy"]),
        ("ORD-4417", ["ord", "4417", "ord4417"]),
        ("v 1.5", ["v", "1", "5", "1.5"]),
        ("台北", ["台", "北", "台北"]),
        ("订单ord4417", ["订", "单", "订单", "ord4417"]),
        ("タワー", ["タワ", "ワー"]),
        ("집에", ["집", "집에"]),
        ("किताबें", ["किताब"]),
        ('" OR * NEAR( \0 \ud800', ["near"]),
    ],
)
def test_the_terms_of_each_script(text, expected):
    assert terms(text) == expected


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Café MÜLLER", "cafe muller"),
        ("Straße", "STRASSE"),
        ("Tromsø Łódź", "tromso lodz"),
        ("ＯＲＤ－４４１７", "ord-4417"),
        ("臺灣的電腦裡", "台湾的电脑里"),
        ("ﾀﾜｰ", "タワー"),
        ("собаки", "собака"),
    ],
)
def test_the_form_of_a_word_does_not_matter(one, other):
    assert terms(one) == terms(other) != []


@given(st.text(st.characters()))
def test_every_term_of_any_text_is_indexed(text):
    assert set(map(key_of, terms(text))) <= set(keys(text))
