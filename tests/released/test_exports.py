"""A .jsonl file that a release exported is still read whole, and written again."""

import re
from itertools import product

import pytest

from tests.released.answers import (
    V0_1_0,
    V0_2_0,
    message_data,
    recorded,
    records_in,
    without_additions,
)
from tests.released.v0_1_0.application import open_memory
from tests.support.models import text_of
from tests.transfer.samples import export_whole

UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@pytest.fixture(params=[V0_1_0, V0_2_0], ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def expected(release):
    return recorded(release)


def comparable(path):
    """A chain is named for a LangGraph task, whose id differs between a release's two databases."""
    return [
        record | {"chain": UUID.sub("task", record["chain"])} if record.get("chain") else record
        for record in records_in(path)
        if record["type"] != "lineage"
    ]


def assert_exports_the_released_file(memory, release, user_id, folder):
    """A later format may add fields, and raise its version."""
    released = comparable(release / f"{user_id}.jsonl")
    del released[0]["version"]
    written = comparable(export_whole(memory, folder / "again.jsonl", user_id=user_id))
    assert without_additions(written, released) == released


@pytest.fixture
def imported(database, release, expected):
    with open_memory(database) as memory:
        for user_id in expected["facts"]:
            assert memory.import_file(release / f"{user_id}.jsonl", user_id=user_id).skipped == ()
        yield memory


def test_an_import_restores_messages_facts_and_summaries(imported, expected):
    for thread_id, history in expected["history"].items():
        assert [message_data(message) for message in imported.history(thread_id)] == history
    for user_id, facts in expected["facts"].items():
        assert [fact.text for fact in imported.facts(user_id)] == [fact["text"] for fact in facts]
    owners = {thread.id: user for user in imported.users() for thread in imported.threads(user)}
    for thread_id, window in expected["windows"].items():
        shown = text_of(imported.prepare(thread_id=thread_id, user_id=owners[thread_id]).messages)
        assert [text for text in window["holds"] if text not in shown] == []


def test_imported_messages_are_found(imported, expected):
    for search in expected["keyword_searches"]:
        hits = imported.search(search["query"], user_id=search["user_id"], limit=3)
        assert search["answer"] in [hit.message.id for hit in hits]


def test_an_import_is_exported_as_it_came(imported, release, expected, tmp_path):
    for user_id in expected["facts"]:
        assert_exports_the_released_file(imported, release, user_id, tmp_path)


def test_a_released_database_exports_all_that_the_release_did(
    upgraded, release, expected, tmp_path
):
    for user_id in expected["facts"]:
        assert_exports_the_released_file(upgraded, release, user_id, tmp_path)


# The exports came from the SQLite files, and the dump of 0.2.0 has another name for its chain.
@pytest.mark.parametrize(
    ("release", "origin"),
    [*product([V0_1_0, V0_2_0], ["sqlite", "migrated"]), (V0_1_0, "postgres")],
    ids=lambda value: getattr(value, "name", value),
)
def test_an_export_adds_nothing_to_the_database_that_it_came_from(upgraded, release, expected):
    for user_id in expected["facts"]:
        done = upgraded.import_file(release / f"{user_id}.jsonl", user_id=user_id)
        assert (done.messages, done.revised, done.summaries, done.facts) == (0, 0, 0, 0)
