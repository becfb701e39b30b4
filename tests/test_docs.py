"""The manual's examples run, and its links lead somewhere."""

import inspect
import re
from dataclasses import fields
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from langchain.chat_models import init_chat_model

import langmem_rolling
from langmem_rolling import Context, Explanation, Fact, Hit, RollingMemory, ThreadInfo
from tests.support.pages import parsed, run_examples

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
DOCS = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [README, ROOT / "CHANGELOG.md", *DOCS, ROOT / "notebooks" / "README.md"]
MODEL = re.compile(r"\b(?:openai|anthropic|google_genai):[a-z][\w.-]*\w")


def links(tokens):
    for token in tokens:
        yield from filter(None, (token.attrGet("href"), token.attrGet("src")))
        if token.type.startswith("html_"):
            yield from re.findall(r'(?:href|src)="([^"]+)"', token.content)
        yield from links(token.children or [])


def anchors(page):
    """Return the anchors that GitHub gives to a page's headings."""
    tokens, found = parsed(page), set()
    for at, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(child.content for child in tokens[at + 1].children)
            slug = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
            numbered = (f"{slug}-{n}" if n else slug for n in range(len(found) + 1))
            found.add(next(anchor for anchor in numbered if anchor not in found))
    return found


def broken_links(page):
    broken = []
    for link in links(parsed(page)):
        url = urlsplit(link)
        if url.scheme or url.netloc:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        has_anchor = url.fragment and target.suffix == ".md"
        if not target.exists() or (has_anchor and unquote(url.fragment) not in anchors(target)):
            broken.append(link)
    return broken


def shown_outputs(page):
    """Yield each line of the text blocks that directly follow an example which prints."""
    for code, shown in pairwise(parsed(page)):
        if (code.info, shown.info) == ("python", "text") and "print(" in code.content:
            yield from shown.content.splitlines()


def undated(text):
    """Blank what depends on the day, and on how many messages a model wrote."""
    return re.sub(r"(\w+day )?\d{4}-\d\d-\d\d|archive:\d+", "…", text)


def name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```py" in page.read_text(encoding="utf-8")], ids=name
)
def test_a_pages_examples_run_and_print_what_it_shows(page, assert_examples_run, capsys):
    assert_examples_run(page)
    printed = undated(capsys.readouterr().out).splitlines()
    assert [line for line in shown_outputs(page) if undated(line) not in printed] == []


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_a_pages_relative_links_resolve(page):
    assert broken_links(page) == []


@pytest.mark.parametrize("notebook", sorted(ROOT.glob("notebooks/*.ipynb")), ids=name)
def test_a_notebooks_relative_links_resolve(notebook):
    linked = re.findall(r"\]\(([\w./-]+)[#)]", notebook.read_text(encoding="utf-8"))
    assert [link for link in linked if not (notebook.parent / link).exists()] == []


def test_the_reference_has_every_public_name_argument_and_field():
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    members = {name for name in vars(RollingMemory) if not name.startswith("_")}
    members -= {"async_", *(f"a{name}" for name in members)}
    wanted = {*langmem_rolling.__all__, *members}
    for call in filter(callable, [RollingMemory, *map(vars(RollingMemory).get, members)]):
        wanted |= inspect.signature(call).parameters.keys() - {"self"}
    for value in (Context, Hit, Fact, ThreadInfo, Explanation):
        wanted |= {field.name for field in fields(value)}
    assert wanted - set(re.findall(r"\w+", reference)) == set()


def test_the_readmes_table_lists_every_page():
    tokens = parsed(README)
    cells = [tokens[at + 1] for at, token in enumerate(tokens) if token.type == "td_open"]
    listed = {urlsplit(link).path for link in links(cells)}
    assert [name(page) for page in DOCS if name(page) not in listed] == []


def test_every_model_that_we_name_has_a_profile():
    sources = ("examples/**/*.py", "notebooks/*.ipynb", "langmem_rolling/**/*.py")
    files = [*PAGES, *(path for pattern in sources for path in ROOT.glob(pattern))]
    named = {model for path in files for model in MODEL.findall(path.read_text(encoding="utf-8"))}
    assert "openai:gpt-6-luna" in named
    for model in named:
        chat = init_chat_model(model, api_key="none", base_url="http://127.0.0.1:9")
        assert (chat.profile or {}).get("max_input_tokens"), model


def test_a_wrong_example_fails_at_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nimport asyncio\nsize = await asyncio.sleep(0, 2)\n```\n"
        "<!-- not run: needs a service -->\n```python\nsize = 3\n```\n"
        "```python\nassert size == 3\n```\n"
    )
    with pytest.raises(AssertionError) as raised:
        run_examples(page, {})
    assert raised.traceback[-1].lineno + 1 == 10


def test_a_wrong_link_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `forget` call\n[a](#the-forget-call) [b](page.md#gone) ![c](gone.png) "
        "[d](https://example.com/gone)"
    )
    assert broken_links(page) == ["page.md#gone", "gone.png"]
