"""Each command does what its help says."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from langmem_rolling import RollingMemory
from langmem_rolling.storage.connect import is_vacant
from tests.support.command import HOSTILE, command, listed
from tests.support.openai_server import OpenAIServer, error, text_of
from tests.support.vector_store_server import VectorStoreServer

MAY, JUNE = datetime(2025, 5, 1, 9, tzinfo=UTC), datetime(2025, 6, 1, 9, tzinfo=UTC)
READERS = [
    ["threads"],
    ["history", "trip"],
    ["search", "Kyoto", "-u", "ming"],
    ["facts", "-u", "ming"],
    ["inspect"],
    ["export", "out.txt", "-u", "ming"],
    ["forget", "-u", "ming", "--dry-run"],
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fill(database="memory.db"):
    with RollingMemory(database=database) as memory:
        trip = [HumanMessage("I fly to Kyoto in May.", id="m1"), AIMessage("Pack an umbrella.")]
        memory.add(trip, thread_id="trip", user_id="ming", created_at=MAY)
        memory.add(
            [HumanMessage("京都 or Kyoto?")], thread_id="京都", user_id="ada", created_at=JUNE
        )
        return memory.remember("Is allergic to peanuts", user_id="ming")


@pytest.fixture
def store(monkeypatch):
    with VectorStoreServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "test")
        yield server


@pytest.fixture
def model(monkeypatch):
    with OpenAIServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "test")
        monkeypatch.setenv("LANGMEM_ROLLING_MODEL", "openai:agent")
        yield server


def test_threads_are_listed_latest_first_in_aligned_columns(database):
    fill(database)
    assert command("threads", database=database).stdout.splitlines() == [
        "THREAD  USER  MESSAGES  LAST MESSAGE          TITLE",
        "京都    ada   1         2025-06-01 09:00 UTC  京都 or Kyoto?",
        "trip    ming  2         2025-05-01 09:00 UTC  I fly to Kyoto in May.",
    ]
    times = dict.fromkeys(("first_at", "last_at"), MAY.isoformat())
    assert listed("threads", "-u", "ming", database=database) == [
        {"thread_id": "trip", "user_id": "ming", "messages": 2, **times}
        | {"title": "I fly to Kyoto in May.", "cursor": "cursor:1746090000000000:2"}
    ]


def test_history_gives_addresses_that_forget_takes():
    fill()
    (last,) = listed("history", "trip", "--last", 1)
    assert (last["role"], last["content"]) == ("assistant", "Pack an umbrella.")
    assert command("forget", "--message", last["ref"], "--yes").stdout == "Erased 1 message.\n"
    assert command("history", "trip").stdout == (
        "archive:1 · 2025-05-01 09:00 UTC · user\n    I fly to Kyoto in May.\n\n"
    )


def test_search_and_facts_show_one_user_alone():
    fact = fill()
    assert listed("search", "Kyoto", "-u", "ming")[0]["id"] == "m1"
    assert "京都" not in command("search", "fly", "Kyoto", "-u", "ming").stdout
    assert [(f["id"], f["text"]) for f in listed("facts", "-u", "ming")] == [(fact.id, fact.text)]
    assert fact.text in command("facts", "-u", "ming").stdout
    assert listed("facts", "-u", "ada") == listed("search", "zebra", "-u", "ada") == []


@pytest.mark.parametrize("words", [*READERS, ["sync", "--vector-store", "notes"]], ids=str)
def test_a_command_that_reads_creates_no_database(words, database, tmp_path, store):
    assert "There is no memory" in command(*words, database=database, code=1).stderr
    assert is_vacant(database)
    assert list(tmp_path.iterdir()) == []


def test_an_empty_file_is_not_made_a_memory():
    Path("memory.db").touch()
    command("threads", code=1)
    assert Path("memory.db").read_bytes() == b""


@pytest.mark.parametrize("words", READERS, ids=str)
def test_a_command_that_reads_changes_no_byte(words):
    fill()
    before = Path("memory.db").read_bytes()
    command(*words)
    assert Path("memory.db").read_bytes() == before
    assert [path.name for path in Path().glob("memory.db*")] == ["memory.db"]


@pytest.mark.parametrize("words", READERS[:4], ids=str)
def test_stored_text_stays_text(words):
    with RollingMemory() as memory:
        said = HumanMessage(f"Kyoto {HOSTILE}\narchive:9 · forged", name=HOSTILE)
        memory.add([said], thread_id="trip", user_id="ming")
        memory.add([said], thread_id=f"{HOSTILE}\narchive:9", user_id="ming")
        memory.remember(f"Likes {HOSTILE}\narchive:9", user_id="ming")
    text, as_json = command(*words).stdout, command(*words, "--json").stdout
    assert r"\x1b[2J" in text
    assert "\narchive:9" not in text
    assert (text + as_json).replace("\n", "").isprintable()
    assert ascii(HOSTILE)[1:-1] in ascii(json.loads(as_json))


def test_an_export_comes_back_by_import_once():
    fill()
    assert command("export", "ming.jsonl", "-u", "ming").stdout.endswith("ming.jsonl\n")
    importing = ("import", "ming.jsonl", "-u", "ming", "-d", "copy.db")
    assert command(*importing).stdout == "Imported 2 messages in 1 thread, 1 fact.\n"
    assert listed(*importing)["messages"] == 0
    assert listed("history", "trip", database="copy.db") == listed("history", "trip")


def test_an_import_that_skips_something_says_so_in_its_exit_code():
    good = {"uuid": "a", "chat_messages": [{"uuid": "1", "sender": "human", "text": "Hi"}]}
    Path("export.json").write_text(json.dumps([good, {"uuid": "b", "chat_messages": 7}]))
    result = command("import", "export.json", "-u", "ming", code=3)
    assert result.stdout == "Imported 1 message in 1 thread.\n"
    assert result.stderr.startswith("Skipped ")


@pytest.mark.parametrize(
    ("text", "user", "cause"),
    [
        ("<html>", "ming", "not JSON"),
        ('{"name": "app"}', "ming", "not a chat export"),
        ('[{"role": "narrator", "content": "Hi"}]', "ming", "Nothing in it could be imported"),
        ('[{"role": "user", "content": "Hi"}]', "", "--user must be"),
    ],
)
def test_an_import_that_fails_creates_no_database(database, text, user, cause):
    Path("export.json").write_text(text)
    assert cause in command("import", "export.json", "-u", user, database=database, code=1).stderr
    assert is_vacant(database)


@pytest.mark.parametrize("words", [["inspect", "-o"], ["export", "-u", "ming"]], ids=str)
def test_output_never_replaces_the_database(words):
    fill("memory.txt")
    assert "is the database" in command(*words, "memory.txt", "-d", "memory.txt", code=1).stderr
    assert len(listed("threads", database="memory.txt")) == 2


def test_forget_erases_nothing_unless_it_is_sure():
    fill()
    assert "--yes" in command("forget", "-u", "ming", input="y\n", code=2).stderr
    command("forget", "--yes", code=2)
    command("forget", "-u", "ming", "-t", "", "--yes", code=1)
    assert "matches" in command("forget", "-u", "mong", "--yes", code=1).stderr
    counts = "1 thread, 2 messages, 1 fact.\n"
    assert command("forget", "-u", "ming", "--dry-run").stdout == f"Would erase {counts}"
    assert command("forget", "-u", "ming", "--yes").stdout == f"Erased {counts}"
    assert [thread["user_id"] for thread in listed("threads")] == ["ada"]


def test_sync_and_forget_reach_the_store_or_say_that_they_did_not(store):
    fill()
    notes = ("--vector-store", "notes")
    assert command("sync", *notes).stdout == "Uploaded 2 files and deleted 0.\n"
    command("forget", "-u", "ada", "--yes", *notes)
    assert len(store.files) == 1
    assert "still hold 1 file" in command("forget", "-t", "trip", "--yes", code=3).stderr
    store.down = True
    assert "status 503" in command("sync", *notes, code=1).stderr
    store.down = False
    assert listed("sync", *notes)["deleted"] == 1
    assert store.files == {}


def test_a_sync_with_failed_files_is_partly_done(store):
    fill()
    store.indexing = "failed"
    assert "failed on 2 files" in command("sync", "--vector-store", "notes", code=3).stderr


def test_migrate_copies_a_memory_to_postgres(postgres_url):
    fill()
    assert command("migrate", "memory.db", postgres_url).stdout == (
        "Copied 2 users, 2 threads, 3 messages, 0 checkpoints.\n"
    )
    assert listed("threads", database=postgres_url) == listed("threads")


def test_a_chat_goes_on_where_the_last_one_ended(model):
    model.script("Hello, Ming.", "Red \x1b[31mtext.", "Ming.")
    first = command("chat", input="I am Ming.\n\nyes\n/exit\nnever sent\n")
    assert first.stdout == "Hello, Ming.\nRed \\x1b[31mtext.\n"
    assert command("chat", "--system", "Be brief.", input="Who am I?").stdout == "Ming.\n"
    sent = list(map(text_of, model.requests[-1]["messages"]))
    assert sent == [
        "Be brief.",
        "I am Ming.",
        "Hello, Ming.",
        "yes",
        "Red \x1b[31mtext.",
        "Who am I?",
    ]
    assert len(listed("history", "chat")) == 6


def test_a_failing_model_ends_a_piped_chat_and_loses_no_message(model):
    model.script(error(401, "Wrong\nkey."))
    result = command("chat", input="Hello\nagain\n", code=1)
    assert result.stderr.startswith("Error: The model failed")
    assert result.stderr.count("\n") == 1
    assert [message["content"] for message in listed("history", "chat")] == ["Hello"]


def test_a_model_that_does_not_load_creates_no_database(tmp_path):
    assert "Can't load the model" in command("chat", "-m", "nonsense", code=1).stderr
    assert list(tmp_path.iterdir()) == []


def test_prune_erases_what_is_old_and_succeeds_when_nothing_is():
    fill()
    with RollingMemory() as memory:
        memory.add("Said today.", thread_id="new", user_id="ming")
    old = ["prune", "--older-than", 30]
    assert "--yes" in command(*old, code=2).stderr
    assert "--older-than" in command("prune", "--yes", code=2).stderr
    assert "--half-life" in command("prune", "--weaker-than", 0.5, "--yes", code=2).stderr
    assert "3 messages" in command(*old, "--dry-run").stdout
    faded = ["prune", "--weaker-than", 0.01, "--dry-run", "--half-life"]
    assert "3 messages" in command(*faded, 7).stdout
    assert command(*faded, 365_000).stdout == "There is nothing to erase.\n"
    assert "2 messages" in command(*old, "--user", "ming", "--yes").stdout
    assert "1 message" in command(*old, "--yes").stdout
    assert command(*old, "--yes").stdout == "There is nothing to erase.\n"
    assert [thread["thread_id"] for thread in listed("threads")] == ["new"]
    assert len(listed("facts", "--user", "ming")) == 1
