"""Runs the examples on a Markdown page.

A page's Python blocks run in order, in one namespace and an empty folder, against a loopback
OpenAI server. The line `<!-- not run: reason -->` before a block leaves it out.
"""

import ast
import asyncio
import gc
import inspect
import re
import sys
from types import ModuleType

import pytest
from markdown_it import MarkdownIt

from langmem_rolling import RollingMemory
from langmem_rolling.window import vocabulary
from tests.support.openai_server import OpenAIServer

NOT_RUN = re.compile(r"<!-- not run: \S.*-->")


def parsed(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def python_blocks(page):
    """Return the line that opens each Python block, its code, and whether it is run."""
    lines = ["", *page.read_text(encoding="utf-8").split("\n")]
    return [
        (token.map[0] + 1, token.content, not NOT_RUN.search(lines[token.map[0]]))
        for token in parsed(page)
        if token.type == "fence" and token.info.split()[:1] in (["python"], ["py"])
    ]


def run_examples(page, namespace):
    with asyncio.Runner() as loop:
        for line, source, is_run in python_blocks(page):
            # The blank lines give a traceback the page's line numbers.
            code = compile("\n" * line + source, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if is_run and inspect.iscoroutine(awaiting := eval(code, namespace)):
                loop.run(awaiting)


@pytest.fixture
def _example_server(tmp_path, monkeypatch):
    def no_download(url):
        raise OSError(f"An example may not download {url}")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tiktoken.load.read_file", no_download)
    monkeypatch.setattr(vocabulary, "fetched", vocabulary.cached)
    with OpenAIServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        yield server


@pytest.fixture
def _example_namespace(monkeypatch):
    # Dataclasses and state schemas look their module up by name.
    module = ModuleType("example")
    monkeypatch.setitem(sys.modules, "example", module)
    yield vars(module)
    for value in list(vars(module).values()):
        if isinstance(value, RollingMemory):
            value.close()
    gc.collect()


@pytest.fixture
def assert_examples_run(_example_server, _example_namespace, caplog):
    """A function that runs a page's examples, and fails if one raises, is refused or warns."""

    def check(page):
        run_examples(page, _example_namespace)
        assert _example_server.refused == []
        # The memory logs a failure of its own and carries on, which would hide a broken example.
        logged = [record for record in caplog.records if record.name.startswith("langmem_rolling")]
        assert [record.getMessage() for record in logged if record.levelname != "INFO"] == []

    return check
