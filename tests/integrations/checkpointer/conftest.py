"""A memory that is small enough to compress within a few turns."""

import pytest

from langmem_rolling import RollingMemory
from tests.support.models import ScriptedModel, count

LIMIT = 400


@pytest.fixture
def model():
    """The app's model, which refuses an invalid or oversized input."""
    return ScriptedModel(limit=LIMIT)


@pytest.fixture
def writer():
    """The memory's model. Each summary has a number of its own."""
    model = ScriptedModel()
    model.reply = lambda messages: f"Summary number {len(model.calls)}."
    return model


@pytest.fixture
def open_memory(writer):
    opened = []

    def open_(database=":memory:", **options):
        defaults = {"max_tokens": LIMIT, "tokenizer": count, "extract_facts": False}
        opened.append(RollingMemory(writer, database=database, **defaults | options))
        return opened[-1]

    yield open_
    for memory in opened:
        memory.close()


@pytest.fixture
def memory(open_memory, database):
    """A memory on each back end in turn."""
    return open_memory(database)
