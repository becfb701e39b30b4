"""The chat application, started by its one command and used in a real browser."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import httpx
import pytest

from langmem_rolling import RollingMemory
from tests.support.chats import chat, contents
from tests.support.graphs import stored_bytes
from tests.support.openai_server import OpenAIServer

pytestmark = pytest.mark.slow

APP = Path(__file__).parents[1] / "examples" / "chat_app" / "app.py"
MARKUP = '<img src=x onerror="document.title=1"><b>marzipan</b>'
SCRIPTED = "I am a scripted model"


@contextmanager
def serving(folder, *arguments, **environment):
    """Start the application on a free port, and give its URL."""
    log = folder / "log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, APP, "--port", "0", *arguments],
            cwd=folder,
            env=os.environ | environment,
            stdout=output,
            stderr=output,
        )
    try:
        while not (url := re.search(r"http://127\.0\.0\.1:\d+", log.read_text())):
            assert process.poll() is None, log.read_text()
            time.sleep(0.05)
        yield url[0]
    finally:
        process.terminate()
        process.wait()
    assert "Traceback" not in log.read_text()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat")
    with serving(folder) as url:
        yield url, str(folder / "chat.db")


@pytest.fixture
def memory(server):
    with RollingMemory(database=server[1]) as memory:
        yield memory
        memory.forget(user_id="demo")


@pytest.fixture
def page(browser, server, memory):
    """The page, in Taipei. It accepts each question, unless `page.agrees` is False."""
    page, faults = browser.new_page(timezone_id="Asia/Taipei", locale="en-GB"), []
    page.agrees, page.asked = True, []

    def answer(dialog):
        page.asked.append(dialog.message)
        (dialog.accept if page.agrees else dialog.dismiss)()

    page.on("dialog", answer)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda r: server[0] in r.url or faults.append(r.url))
    page.goto(server[0])
    yield page
    page.close()
    assert faults == []


@pytest.fixture
def expect(browser):
    from playwright.sync_api import expect

    return lambda locator: expect(locator)


def click(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def settle(page):
    page.locator("#composer button:enabled").wait_for()


def send(page, text):
    page.get_by_label("Message").fill(text)
    click(page, "Send")
    settle(page)


def edit(page, within, text, name="Edit"):
    click(within, name)
    page.get_by_label("Text", exact=True).fill(text)
    click(page, "Save")


def test_a_reply_streams_and_cites_another_chat_as_text(page, expect):
    said = f"My locker holds {MARKUP}"
    page.get_by_label("Message").fill(said)
    page.evaluate(
        """() => new MutationObserver(() => (window.seen ??= new Set()).add(messages.innerText))
            .observe(messages, {childList: true})"""
    )
    send(page, said)
    assert page.evaluate("seen.size") > 3
    click(page, "New chat")
    send(page, "What does my locker hold?")
    for _ in ("as streamed", "as stored"):
        reply = page.locator(".assistant")
        expect(reply.locator("> p")).to_have_text(f"You told me: {said}")
        reply.locator("summary").click()
        expect(reply.locator("details")).to_contain_text(said)
        page.reload()
    reply.locator("summary").click()
    reply.locator("details button").first.click()
    expect(page.locator(".user p")).to_have_text(said)
    assert (page.title(), page.locator("img, b").count()) == ("Chat", 0)


def test_chats_and_messages_come_in_pages(page, memory, expect):
    for n in range(24):
        memory.add(f"Chat {n}", thread_id=f"t{n}", user_id="demo")
    memory.add(chat(22, words=0), thread_id="long?#", user_id="demo")
    page.reload()
    expect(page.locator("#threads li")).to_have_count(20)
    memory.add("More", thread_id="t5")
    page.get_by_role("button", name="More chats").dblclick()
    titles = ["question q0x", *(f"Chat {n}" for n in reversed(range(24)))]
    expect(page.locator("#threads .title")).to_have_text(titles)
    click(page, "question q0x")
    for count in (20, 40):
        expect(page.locator("#messages li")).to_have_count(count)
        page.get_by_role("button", name="Earlier messages").dblclick()
        expect(page.locator("#messages li").nth(min(20, 44 - count))).to_be_in_viewport()
    expect(page.locator("#threads li")).to_have_count(25)
    expect(page.locator("#messages li > p")).to_have_text(contents(chat(22, words=0)))
    expect(page.locator("#earlier")).to_be_hidden()
    click(page.locator("#threads li[aria-current]"), "Delete")
    expect(page.locator("#messages li")).to_have_count(0)
    assert memory.history("long?#") == []


def test_an_edit_and_a_regeneration_replace_what_followed(page, memory, expect):
    for text in ("Apples", "Pears", "Plums"):
        send(page, text)
    (thread,) = memory.threads("demo")

    def check(*asked):
        expect(page.locator(".user p")).to_have_text(list(asked))
        settle(page)
        said = memory.history(thread.id)
        assert (contents(said[::2]), len(said)) == (list(asked), 2 * len(asked))
        return said[-1].id

    page.agrees = False
    click(page.locator(".assistant").first, "Regenerate")
    check("Apples", "Pears", "Plums")
    assert page.asked == ["This drops the 5 messages after it. Go on?"]
    page.agrees = True
    edit(page, page.locator(".user").nth(1), "Fail")
    expect(page.locator("#error")).to_have_text("The reply failed.")
    check("Apples", "Pears", "Plums")
    edit(page, page.locator(".user").nth(1), "Figs")
    edited = check("Apples", "Figs")
    click(page.locator(".assistant").last, "Regenerate")
    assert check("Apples", "Figs") != edited
    edit(page, page.locator(".user").first, "Dates")
    check("Dates")
    expect(page.locator("#threads .title")).to_have_text(["Dates"])


def test_a_fact_can_be_pinned_edited_and_deleted(page, memory, expect):
    def stored():
        return [(fact.text, fact.pinned) for fact in memory.facts("demo")]

    send(page, f"Remember that {MARKUP}")
    facts = page.locator("#facts")
    expect(facts.locator("p")).to_have_text([MARKUP])
    click(facts, "Pin")
    expect(facts.locator(".pinned")).to_have_count(1)
    edit(page, facts, "I keep bees")
    expect(facts.locator("p")).to_have_text(["I keep bees"])
    assert stored() == [("I keep bees", True)]
    click(facts, "Unpin")
    expect(facts.locator(".pinned")).to_have_count(0)
    assert stored() == [("I keep bees", False)]
    click(facts, "Delete")
    expect(facts.locator("p")).to_have_count(0)
    assert stored() == []


def test_a_message_that_fails_can_be_sent_again(page, memory, expect):
    page.route("**/api/threads/*", lambda route: route.abort(), times=1)
    send(page, "Two\nlines")
    expect(page.locator("#error")).to_have_text("The server can't be reached.")
    expect(page.locator("#messages li")).to_have_count(0)
    page.get_by_label("Message").press("Enter")
    expect(page.locator(".assistant > p")).to_contain_text("I am")
    page.reload()
    click(page, "No reply. Ask again")
    expect(page.get_by_role("button", name="Regenerate")).to_be_visible()
    (thread,) = memory.threads("demo")
    assert [m.text[:9] for m in memory.history(thread.id)] == ["Two\nlines", SCRIPTED[:9]]


def test_a_citation_names_its_speaker_and_local_day_and_leads_to_its_message(page, memory, expect):
    where = {"thread_id": "old", "user_id": "demo"}
    memory.add("My locker code is 7391.", **where, created_at=datetime(2026, 3, 2, 20, tzinfo=UTC))
    memory.add(chat(25), **where)
    send(page, "What is my locker code?")
    page.locator("summary").click()
    expect(page.locator("details p").first).to_have_text("You: My locker code is 7391. 3 Mar 2026")
    expect(page.locator("#diary")).to_contain_text("The user said: “My locker code is 7391.”")
    click(page, "3 Mar 2026")
    expect(page.locator(".cited > p")).to_have_text("My locker code is 7391.")
    expect(page.locator(".cited")).to_be_in_viewport()
    assert (
        memory.transcript(memory.threads("demo")[0].id)[0].created_at.utcoffset().seconds
        == 8 * 3600
    )


def test_the_script_quotes_the_best_excerpt_and_a_changed_one_is_marked(page, expect):
    send(page, "Remember that my locker code is 4417")
    edit(page, page.locator("#facts"), "My locker code is 9902")
    expect(page.locator("#facts p")).to_have_text(["My locker code is 9902"])
    send(page, "I keep bees")
    click(page, "New chat")
    send(page, "What is my locker code?")
    expect(page.locator(".assistant > p")).to_contain_text("my locker code is 4417")
    expect(page.locator("details p").first).to_contain_text("4417 (since changed)")
    expect(page.locator("details")).to_contain_text("You: I keep bees")


def test_facts_and_the_profile_can_be_added_and_a_stale_tab_undoes_nothing(page, memory, expect):
    edit(page, page.locator("#profile li").nth(1), "Hualien")
    expect(page.locator("#profile")).to_contain_text("city: Hualien")
    edit(page, page, "x" * 3_000, "Add a fact")
    expect(page.locator("#error")).to_have_text(
        "That can't be saved. It may be empty, or too long."
    )
    edit(page, page, "Keeps bees", "Add a fact")
    expect(page.locator("#facts p")).to_have_text(["Keeps bees"])
    memory.remember("Keeps hens", user_id="demo", replaces=memory.facts("demo", "bees")[0].id)
    click(page, "Pin")
    expect(page.locator("#facts p")).to_have_text(["Keeps hens"])
    expect(page.locator("#error")).to_contain_text("changed elsewhere")


def test_a_phone_shows_several_chats_and_a_reload_stays_incognito(page, memory, expect):
    for n in range(8):
        memory.add(f"Chat {n}", thread_id=f"t{n}", user_id="demo")
    page.set_viewport_size({"width": 390, "height": 800})
    page.get_by_label("Incognito").check()
    page.reload()
    expect(page.get_by_label("Incognito")).to_be_checked()
    expect(page.locator("#threads li").nth(5)).to_be_in_viewport()
    expect(page.locator("#composer")).to_be_in_viewport(ratio=1)


def test_incognito_recalls_nothing_and_keeps_nothing(page, memory, server, expect):
    memory.add("My locker code is 7391.", thread_id="old", user_id="demo")
    page.get_by_label("Incognito").check()
    send(page, "What is my locker code?")
    send(page, "Remember that I hide marzipan")
    expect(page.locator(".assistant > p")).to_contain_text([SCRIPTED, "nothing was changed"])
    expect(page.locator("#threads li")).to_have_count(1)
    assert b"marzipan" not in stored_bytes(server[1])


def test_the_data_can_be_downloaded_and_the_account_deleted(page, memory, server, expect):
    send(page, "Remember that I hide marzipan")
    with page.expect_download() as download:
        click(page, "Download my data")
    with RollingMemory(database=":memory:") as other:
        other.import_file(download.value.path(), user_id="moved")
        assert [fact.text for fact in other.facts("moved")] == ["I hide marzipan"]
    click(page, "Delete my account")
    expect(page.locator("li:not(#profile li)")).to_have_count(0)
    assert "demo" not in memory.users()
    assert b"marzipan" not in stored_bytes(server[1])


def test_bad_requests_and_other_users_chats_are_refused(server, memory):
    memory.add("Hers", thread_id="hers", user_id="ada")
    fact = memory.remember("Keeps bees.", user_id="ada")
    turn = {"messages": [{"id": "m", "role": "user", "content": "Hi"}]}
    with httpx.Client(base_url=f"{server[0]}/api", trust_env=False) as client:
        assert client.get("/threads/hers").status_code == 404
        assert client.post("/threads/hers", json=turn).status_code == 404
        assert client.patch(f"/facts/{fact.id}", json={"text": "No"}).status_code == 409
        assert client.get("/threads?before=nonsense").status_code == 400
        assert client.get("/facts", headers={"Host": "example.com"}).status_code == 400
        as_a_form = {"content": json.dumps(turn), "headers": {"Content-Type": "text/plain"}}
        assert client.post("/threads/t", **as_a_form).status_code == 400
        client.delete("/threads/hers")
        client.delete(f"/facts/{fact.id}")
    assert (contents(memory.history("hers")), len(memory.facts("ada"))) == (["Hers"], 1)


def test_a_flag_puts_a_real_client_in_the_scripts_place(tmp_path):
    turn = {"messages": [{"id": "m", "role": "user", "content": "Hi"}]}
    with OpenAIServer() as provider:
        environment = {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "none"}
        with serving(tmp_path, "--model", "openai:loopback", **environment) as url:
            lines = httpx.post(f"{url}/api/threads/t", json=turn, trust_env=False).iter_lines()
            given, *words = map(json.loads, lines)
    assert given["given"]["recalled"] == []
    assert "".join(word["text"] for word in words).startswith("Noted")
