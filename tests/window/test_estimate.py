"""The estimate is never under OpenAI's counts, and not far over for ordinary text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.tokens import generated, samples
from langmem_rolling.window.estimate import estimate
from tests.support.vocabularies import encodings, higher_count

# Each with the higher of its counts by o200k_base and cl100k_base, so that no vocabulary is needed.
PROSE = {
    "english": ("I moved to Leeds in March, and my sister's wedding is on the 14th of June.", 21),
    "plain": ("it is up to you if we go on to the end or do a bit of it in a day or so", 23),
    "traditional": ("我上個月搬到臺南，妹妹的婚禮訂在六月十四號，記得幫我準備蘭花與鳳梨酥。", 63),
    "simplified": ("我上个月搬到了成都，妹妹的婚礼定在六月十四号，记得提醒我准备礼物。", 47),
    "japanese": ("先月札幌に引っ越しました。妹の結婚式は六月十四日で、ケーキを予約します。", 44),
    "korean": ("지난달에 부산으로 이사했고, 여동생의 결혼식은 유월 십사일입니다.", 35),
    "thai": ("ฉันย้ายไปเชียงใหม่เมื่อเดือนที่แล้ว และน้องสาวจะแต่งงานในเดือนมิถุนายน", 63),
    "hindi": ("मैं पिछले महीने पुणे आया, और मेरी बहन की शादी जून में है।", 56),
    "arabic": ("انتقلت إلى عمّان الشهر الماضي، وحفل زفاف أختي في حزيران.", 38),
    "ukrainian": ("Минулого місяця я переїхав до Львова, а весілля сестри буде в червні.", 42),
    "finnish": ("Muutin viime kuussa Jyväskylään, ja siskoni häät ovat kesäkuussa.", 29),
    "swahili": ("Nilihamia Mombasa mwezi uliopita, na harusi ya dada yangu itakuwa Juni.", 28),
    "vietnamese": ("Tháng trước tôi chuyển đến Huế, và đám cưới của em gái tôi vào tháng sáu.", 39),
    "json": (
        '{"order": {"id": 48213, "items": [{"sku": "AB-77", "price": 19.5}], "paid": true}}',
        34,
    ),
    "code": ("def area(self):\n    if self.radius < 0:\n        raise ValueError(self)\n", 18),
    "emoji": ("see you there 🎉🎉 👩‍👩‍👧 🇹🇼 ❤️", 29),
}
GENERATED = generated()


@pytest.mark.parametrize("name", PROSE)
def test_prose_is_estimated_high_but_not_twice_over(name):
    text, exact = PROSE[name]
    assert exact <= estimate(text) < 2 * exact


@pytest.mark.parametrize("name", ["english", "plain", "traditional", "simplified", "json", "code"])
def test_the_commonest_texts_are_within_half_over(name):
    text, exact = PROSE[name]
    assert estimate(text) <= 1.5 * exact


def test_the_recorded_counts_are_tiktokens():
    assert [higher_count(text) for text, _ in PROSE.values()] == [n for _, n in PROSE.values()]


@pytest.mark.parametrize("name", GENERATED)
def test_data_and_noise_are_never_estimated_low(name):
    assert min(estimate(text) - higher_count(text) for text in samples(GENERATED[name], 8)) >= 0


def test_no_character_is_estimated_below_its_cost():
    known = encodings()
    for character in map(chr, range(0x500, 0x21000, 13)):
        assert estimate(character) >= max(len(e.encode_ordinary(character)) for e in known)


@given(st.text(st.characters(), min_size=1))
def test_any_text_costs_something(text):
    assert 1 <= estimate(text) <= 1 + 2 * len(text.encode(errors="surrogatepass"))


def test_nothing_costs_nothing():
    assert estimate("") == 0


def test_a_long_text_costs_what_its_parts_do():
    line = PROSE["english"][0] + PROSE["traditional"][0] + "\0\ud800\n"
    assert estimate(line * 5_000) == pytest.approx(50 * estimate(line * 100), rel=0.001)
