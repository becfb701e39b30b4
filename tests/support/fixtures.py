"""Fixtures that open memories."""

from contextlib import ExitStack

import pytest

from langmem_rolling import RollingMemory
from tests.support.memories import Clock
from tests.support.models import count


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def open_memory(database, clock):
    """Opens memories on the test's database, and closes them after it."""
    with ExitStack() as stack:

        def opener(model=None, **options):
            defaults = {"max_tokens": 1_000, "tokenizer": count, "clock": clock}
            return stack.enter_context(
                RollingMemory(model, database=database, **defaults | options)
            )

        yield opener


@pytest.fixture
def memory(open_memory):
    return open_memory()
