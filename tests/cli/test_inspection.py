"""The page that `inspect` writes, in a real browser."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from langmem_rolling import RollingMemory, pin
from langmem_rolling.archive.report import Report
from tests.support.command import HOSTILE, command
from tests.support.openai_server import OpenAIServer, text_of

pytestmark = pytest.mark.slow

MARKUP = '</div></title><script>document.title="run"</script><img src=x>{{ 7 * 7 }}'


@pytest.fixture
def show(browser, tmp_path):
    page = browser.new_page()

    def opened(database, *arguments):
        command("inspect", *arguments, "-o", tmp_path / "page.html", database=database)
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield opened
    page.close()


def talk(memory, turns=30):
    """Return the count of messages at each compaction."""
    first = [("system", "Be kind."), pin(("user", "Call me Ming.")), ("ai", "I will.")]
    memory.add(first, thread_id="t", user_id="ming")
    compacted, summary = [], None
    for turn in range(turns):
        memory.add([HumanMessage(f"Question {turn} about 京都 and trains. " * 4)], thread_id="t")
        context = memory.prepare(thread_id="t")
        if context.summary != summary:
            compacted.append(len(first) + 2 * turn + 1)
        summary = context.summary
        memory.add([AIMessage(f"Answer {turn} about the timetable. " * 4)], thread_id="t")
    return compacted


@pytest.mark.parametrize("clock", [None, lambda: datetime(2025, 5, 1, tzinfo=UTC)])
def test_the_report_agrees_with_what_the_memory_did(database, clock):
    with RollingMemory(database=database, max_tokens=1_000, recall_tokens=0, clock=clock) as memory:
        compacted = talk(memory, 20)
        memory.remember("Is allergic to peanuts", user_id="ming")
        report = Report(memory._core, "t", 1_000, 5_000, lambda *_: None)
        assert report.tokens < 800
        assert report.tokens == sum(report.shares.values()) == memory.prepare(thread_id="t").tokens
    assert len(compacted) >= 2
    assert [mark.at for mark in report.marks] == compacted
    assert [belief.in_window for belief in report.beliefs] == [True]


def test_a_mark_leads_to_its_summary_beside_the_messages_it_replaced(show, tmp_path):
    with RollingMemory(database=tmp_path / "m.db", max_tokens=1_000) as memory:
        compacted = talk(memory)
    page = show(tmp_path / "m.db", "--max-tokens", 1_000)
    assert page.locator("#tokens circle").count() == len(compacted)
    assert "Answer 29" in page.locator("#window-recent").inner_text()
    assert "Call me Ming." in page.locator("#window-carried").inner_text()
    assert "Question 0 " not in page.locator("#window-recent").inner_text()
    page.locator("#tokens circle").first.click()
    summary, replaced = page.locator(":target .account"), page.locator(":target .replaced")
    assert "Question 0 " in replaced.inner_text()
    left, right = summary.bounding_box(), replaced.bounding_box()
    assert left["y"] == right["y"]
    assert left["x"] + left["width"] <= right["x"]
    links = page.eval_on_selector_all("a", "all => all.map(a => a.getAttribute('href').slice(1))")
    assert set(links) <= set(page.eval_on_selector_all("[id]", "all => all.map(e => e.id)"))


def test_each_reply_shows_what_it_was_given_under_its_own_limit(show, tmp_path):
    with RollingMemory(database=tmp_path / "m.db", max_tokens=2_345) as memory:
        memory.add(f"My locker holds {MARKUP}", thread_id="old", user_id="ming")
        memory.remember("Is allergic to peanuts", user_id="ming")
        talk(memory)
        tokens = memory.prepare("What does my locker hold?", thread_id="t").tokens
        memory.add(AIMessage("Some markup."), thread_id="t")
    page = show(tmp_path / "m.db")
    assert page.locator("text.limit").text_content() == "limit 2,345"
    assert (page.locator(".reply").count(), page.locator("script, img").count()) == (31, 0)
    shown = page.locator(".reply").first.inner_text()
    for part in (
        "Some markup.",
        "matches locker, hold",
        f"{tokens:,} of 2,345",
        f"holds {MARKUP}",
        "peanuts",
        "messages 1",
    ):
        assert part in shown


def run_tools(memory, steps, result):
    """Return the size of each reply's window, in one turn of many tool calls."""
    memory.add("Check every order.", thread_id="t", user_id="ming")
    sizes = []
    for step in range(steps):
        sizes.append(memory.prepare(thread_id="t", system="Be thorough. " * 50).tokens)
        call = {"name": "get_order", "args": {"order_id": f"A-{7100 + step}"}, "id": f"c{step}"}
        reply = AIMessage("", tool_calls=[call])
        memory.add([reply, ToolMessage(result, tool_call_id=call["id"])], thread_id="t")
    return sizes


def test_the_chart_shows_each_window_as_it_was_sent_even_with_no_summary(show, tmp_path):
    with RollingMemory(database=tmp_path / "m.db", max_tokens=4_000) as memory:
        sizes = run_tools(memory, 12, "It ships when it is ready. " * 80)
    page = show(tmp_path / "m.db")
    assert page.locator("#tokens circle").count() == 0
    assert sizes != sorted(sizes)
    points = page.locator("polyline.window").get_attribute("points").split()
    heights = [100 - float(point.partition(",")[2]) for point in points]
    limit = 100 - float(page.locator("line.limit").get_attribute("y1").rstrip("%"))
    assert [4_000 * height / limit for height in heights] == pytest.approx([0, *sizes], abs=1)


def test_a_tool_loop_shows_its_working_notes_and_tells_equal_summaries_apart(show, tmp_path):
    with RollingMemory(database=tmp_path / "m.db", max_tokens=2_500) as memory:
        run_tools(memory, 70, "It ships when it is ready. " * 8)
        report = Report(memory._core, "t", None, 5_000, lambda *_: None)
    assert report.shares["facts"] == 0 < report.shares["working"]
    page = show(tmp_path / "m.db")
    assert report.working_notes in page.locator("#window-working").inner_text()
    assert "get_order(order_id: A-71" in report.working_notes

    texts = report.replies[-1].given.summaries
    assert len(set(texts)) < len(texts)
    links = page.locator(".reply").first.locator(".account a").all_inner_texts()
    assert links == page.locator("#window-summaries a").all_inner_texts()


def test_old_messages_are_left_off_with_a_note(show, tmp_path):
    with RollingMemory(database=tmp_path / "m.db", max_tokens=1_000) as memory:
        talk(memory)
    page = show(tmp_path / "m.db", "--last", 3)
    assert page.locator("#summaries .message").count() == 3
    assert page.locator("#window-recent .message").count() <= 3
    assert "Left off this page" in page.locator("#summaries").text_content()


def test_a_fact_shows_its_source_and_its_strength(show, tmp_path):
    claim = {"text": "Keeps bees", "sources": [1], "replaces": [], "repeats": None}
    with OpenAIServer() as server:
        server.script(json.dumps({"facts": [claim]}))
        with RollingMemory(server.chat(), database=tmp_path / "m.db") as memory:
            then = datetime.now(UTC) - timedelta(days=30)
            said = [HumanMessage("My hives gave honey.", id="m1")]
            memory.add(said, thread_id="garden", user_id="ming", created_at=then)
            memory.learn("ming")
            memory.add([HumanMessage("Hello")], thread_id="latest", user_id="ming")
            memory.remember("Is called Ada", user_id="ada")
        assert "hives" in text_of(server.requests[0]["messages"][-1])
    page = show(tmp_path / "m.db")
    assert page.locator("h1").inner_text() == "Hello"
    shown = page.locator(".fact").inner_text()
    assert [part in shown for part in ("Keeps bees", "0.50", "My hives")] == [True] * 3
    assert page.locator(".fact .message bdi").get_attribute("title") == "garden"


def test_markup_stays_text_and_nothing_is_loaded(show, tmp_path):
    odd = MARKUP + HOSTILE
    with RollingMemory(database=tmp_path / "m.db", max_tokens=2_000) as memory:
        memory.remember(odd, user_id=odd)
        said = [kind(odd + "x" * 300, name=odd) for kind in (HumanMessage, AIMessage) * 12]
        assert memory.prepare(said, thread_id=odd, user_id=odd).summary
    page, requests = show(tmp_path / "m.db"), []
    page.on("request", lambda request: requests.append(request.url))
    page.reload()
    assert requests == [page.url]
    assert page.locator("script, img").count() == 0
    assert page.title().startswith(MARKUP)
    for section in ("header", "#window", "#facts", "#summaries"):
        text = page.locator(section).text_content()
        assert MARKUP + r"\x1b[2J" in text
        assert text.replace("\n", "").isprintable()

    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_a_summary_of_an_erased_message_is_not_shown(tmp_path):
    with RollingMemory(database=tmp_path / "m.db", max_tokens=1_000) as memory:
        talk(memory, 12)
        memory.forget(message_id="archive:4")
    page = command("inspect", "-o", "-", database=tmp_path / "m.db").stdout
    assert "Question 0 " not in page
    assert "The next turn writes this summary again." in page
    assert "→ 0 tokens" not in page
