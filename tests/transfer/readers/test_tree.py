"""Order comes from links, then from dates, and only then from the file."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.transfer.samples import (
    NOON,
    as_lines,
    claude_chat,
    claude_message,
    gpt_nodes,
    gpt_tree,
    left_out,
    said,
    shown,
    turns,
)

TEXTS = list("abcdef")
LAYOUTS = [lambda listed: {"messages": listed}, lambda listed: as_lines(*listed)]


@pytest.mark.parametrize("layout", LAYOUTS)
@given(st.permutations(range(6)), st.lists(st.integers(0, 9), min_size=6, max_size=6))
def test_links_come_before_dates(layout, order, seconds):
    listed = [
        message | {"id": n + 1, "parent_id": n or None, "created_at": NOON + seconds[n]}
        for n, message in enumerate(turns(*TEXTS))
    ]
    assert said(shown(layout([listed[n] for n in order]))) == TEXTS


@pytest.mark.parametrize("layout", LAYOUTS)
@given(st.permutations(range(6)))
def test_dates_come_before_the_file(layout, order):
    listed = [message | {"created_at": NOON + n} for n, message in enumerate(turns(*TEXTS))]
    assert said(shown(layout([listed[n] for n in order]))) == TEXTS


@pytest.mark.parametrize("order", [range(6), [5, 4, 3, 2, 1, 0], [4, 5, 2, 3, 0, 1]])
def test_a_reply_with_its_questions_date_follows_it(order):
    listed = [message | {"created_at": NOON + n // 2} for n, message in enumerate(turns(*TEXTS))]
    assert said(shown([listed[n] for n in order])) == TEXTS


def test_a_duration_is_no_date():
    listed = turns("a", "b", "c", "d")
    listed[1]["time"], listed[3]["time"] = 9.5, 1.2
    assert said(shown(listed)) == list("abcd")
    assert left_out(listed) == {"numbers too small to be dates": 2}


def test_a_lost_link_hides_nothing():
    nodes = gpt_nodes(*TEXTS)
    del nodes[2]
    assert said(shown(gpt_tree(*nodes))) == list("abdef")


def test_claudes_messages_with_no_links_go_by_their_dates():
    chat = claude_chat(claude_message("b", "assistant", "b", 1), claude_message("a", "human", "a"))
    assert said(shown(chat)) == ["a", "b"]
