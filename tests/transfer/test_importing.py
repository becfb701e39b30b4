import asyncio
import json
import zipfile
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.language_models import FakeListChatModel

from langmem_rolling import RollingMemory
from langmem_rolling._internal.flow import run
from langmem_rolling.errors import InvalidInputError, StorageError
from langmem_rolling.messages import codec
from langmem_rolling.transfer import importing
from langmem_rolling.transfer.importing import import_file
from langmem_rolling.transfer.readers import sources
from langmem_rolling.types import Imported, Skipped
from tests.transfer.samples import (
    NOON,
    as_lines,
    bring,
    claude_chat,
    claude_message,
    code_line,
    gpt_chat,
    gpt_node,
    gpt_tree,
    histories,
    said,
    turns,
)

TEA = gpt_chat("我喜歡烏龍茶", "Oolong, then.", id="tea")
BIKE = gpt_chat("My bicycle is red", "Noted.", id="bike")


@pytest.fixture
def memory():
    with RollingMemory(database=":memory:") as memory:
        yield memory


def zipped(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return path


def test_what_is_imported_is_recalled_with_its_date_and_no_chat_model_is_called(database, tmp_path):
    model = FakeListChatModel(responses=["first", "second"])
    with RollingMemory(model, database=database, max_tokens=200) as memory:
        imported = bring(memory, tmp_path, [TEA, BIKE, gpt_chat(*["word " * 100] * 10)])
        hit = memory.search("烏龍茶", user_id="ming")[0]
    assert imported == Imported(threads=3, messages=14)
    assert (hit.thread_id, hit.message.id) == ("tea", "m0")
    assert hit.created_at == datetime.fromtimestamp(NOON, UTC)
    assert model.i == 0


async def test_an_async_import_embeds_what_it_adds(tmp_path):
    embedded = []

    class Counting(DeterministicFakeEmbedding):
        def embed_documents(self, texts):
            embedded.extend(texts)
            return super().embed_documents(texts)

    (path := tmp_path / "chats.json").write_text(json.dumps(BIKE))
    with RollingMemory(database=":memory:", embeddings=Counting(size=8)) as memory:
        assert await memory.aimport_file(path, user_id="ming") == Imported(threads=1, messages=2)
    assert any("My bicycle is red" in text for text in embedded)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_encodings_line_ends_and_blank_lines_change_nothing(memory, tmp_path, encoding, newline):
    lines = [json.dumps(chat, ensure_ascii=False) for chat in (TEA, BIKE)]
    (path := tmp_path / "chats.jsonl").write_bytes(
        ("\n" + "\n \n".join(lines)).replace("\n", newline).encode(encoding)
    )
    assert memory.import_file(path, user_id="ming") == Imported(threads=2, messages=4)
    assert said(memory.history("tea")) == ["我喜歡烏龍茶", "Oolong, then."]


def test_any_text_survives(database, tmp_path):
    texts = ["half an emoji \ud83d and \ude00", 'NUL \0 and "quotes" OR *']
    with RollingMemory(database=database) as memory:
        bring(memory, tmp_path, gpt_chat(*texts, id="a\0\ud800", title="\ud83d"))
        assert histories(memory, tmp_path, "ming") == {"a\0\ud800": texts}


@pytest.mark.parametrize("as_zip", [True, False])
def test_an_exports_shards_are_read_and_its_other_files_are_not(memory, tmp_path, as_zip):
    files = {
        "export/conversations-000.json": json.dumps([TEA]),
        "export/conversations-001.json": json.dumps([BIKE]),
        "export/user.json": '{"email": "a@example.com"}',
        "export/uploads/training.jsonl": as_lines(*turns("Not", "mine")),
        "__MACOSX/export/._conversations-000.json": "\0\5",
    }
    path = zipped(tmp_path / "export.zip", files)
    if not as_zip:
        with zipfile.ZipFile(path) as archive:
            archive.extractall(path := tmp_path / "folder")
    assert memory.import_file(str(path), user_id="ming") == Imported(threads=2, messages=4)


def test_a_folders_other_json_is_reported(memory, tmp_path):
    (tmp_path / "tea.json").write_text(json.dumps(TEA))
    (tmp_path / "package.json").write_text('{"name": "app"}')
    cause = "line 1: 'app': it is no known kind of conversation or message. It has 'name'"
    reason = f"it is not a chat export in a known format ({cause})"
    skipped = (Skipped("package.json", reason),)
    assert memory.import_file(tmp_path, user_id="ming") == Imported(1, 2, skipped=skipped)


def test_no_file_of_a_folder_stops_the_others(memory, tmp_path):
    cut = json.dumps([BIKE, gpt_chat("a", "b")])[:-40].encode()
    for name, content in {"a": b"", "b": b"\xff\xd8\xff", "c": b"Notes", "d": cut}.items():
        (tmp_path / f"{name}.json").write_bytes(content)
    (tmp_path / "tea.json").write_text(json.dumps(TEA))
    imported = memory.import_file(tmp_path, user_id="ming")
    assert (imported.thread_ids, imported.left_out) == (("bike", "tea"), {"empty files": 1})
    assert [skipped.where for skipped in imported.skipped] == ["b.json", "c.json", "d.json"]


def test_a_blank_file_is_passed_over_and_is_not_blamed_for_another(memory, tmp_path):
    (tmp_path / "a.jsonl").write_text("\n")
    (tmp_path / "b.json").write_text("Notes")
    with pytest.raises(InvalidInputError, match=r"in b\.json, .*not JSON"):
        memory.import_file(tmp_path, user_id="ming")
    (tmp_path / "b.json").write_text(json.dumps(TEA))
    imported = memory.import_file(tmp_path, user_id="ming")
    assert (imported, imported.left_out) == (Imported(1, 2), {"empty files": 1})


@pytest.mark.parametrize(
    "chat",
    [
        gpt_tree(gpt_node("a", None, "user", "Hi", None), update_time=NOON),
        gpt_tree(gpt_node("a", None, "user", "Hi", None, update_time=NOON)),
        claude_chat(claude_message("a", "human", "Hi", created_at=None), updated_at=NOON),
        {"id": "chat", "lastUpdated": "2024-03-04T12:00Z", "messages": turns("Hi")},
        [{"role": "user", "content": "Hi", "chat_id": "chat", "updated_at": NOON}],
    ],
)
def test_a_chat_with_only_a_date_of_last_change_takes_that(memory, tmp_path, chat):
    bring(memory, tmp_path, chat)
    assert memory.transcript("chat")[0].created_at == datetime.fromtimestamp(NOON, UTC)


def test_a_later_date_of_last_change_makes_no_second_thread(memory, tmp_path):
    for at, texts in enumerate(["ab", "abc"]):
        bring(memory, tmp_path, {"updated_at": NOON + 900 * at, "messages": turns(*texts)})
    assert list(histories(memory, tmp_path, "ming").values()) == [["a", "b", "c"]]


@pytest.mark.parametrize(
    ("prompts", "title"),
    [
        (["<command-name>/clear</command-name>", "Rename the helper"], "Rename the helper"),
        (["<bash-input>ls</bash-input>", "/etc/hosts is wrong"], "/etc/hosts is wrong"),
        (["/review 12"], "Looks fine."),
    ],
)
def test_a_title_is_never_a_command(memory, tmp_path, prompts, title):
    lines = [code_line(n, n - 1, "user", prompt) for n, prompt in enumerate(prompts, 1)]
    note = {"type": "summary", "summary": "/clear", "leafUuid": "u1"}
    bring(memory, tmp_path, as_lines(note, *lines, code_line(9, 1, "assistant", "Looks fine.")))
    assert [thread.title for thread in memory.threads("ming")] == [title]
    assert "\nThread session\n" in memory.export(tmp_path / "a.txt", user_id="ming").read_text()


@pytest.mark.parametrize(
    "chat",
    [
        claude_chat(*(claude_message(x, x, x) for x in ("human", "narrator", "assistant"))),
        claude_chat(
            claude_message("a", "human", "human"), 3, claude_message("b", "assistant", "assistant")
        ),
        gpt_tree(
            gpt_node("a", None, "user", "human"),
            gpt_node("b", "a", "user", "Hm", author=None),
            gpt_node("c", "b", "assistant", "assistant"),
        ),
        claude_chat(
            claude_message("a", "human", "human"),
            claude_message("b", "human", "Hm", created_at="04/03/2024"),
            claude_message("c", "assistant", "assistant"),
        ),
        gpt_tree(
            gpt_node("a", None, "user", "human"),
            gpt_node("b", "a", "user", "Hm", "yesterday"),
            gpt_node("c", "b", "assistant", "assistant"),
        ),
        {"id": "chat", "mapping": gpt_chat("human", "assistant")["mapping"] | {"b": "torn"}},
        gpt_chat("human", "assistant", create_time="04/03/2024"),
        {
            "id": "chat",
            "messages": [{"type": x, "content": x} for x in ("human", "info", "assistant")],
        },
    ],
)
def test_an_odd_entry_costs_only_itself(memory, tmp_path, chat):
    assert len(bring(memory, tmp_path, chat).skipped) == 1
    assert said(memory.history("chat")) == ["human", "assistant"]


def test_a_conversation_whose_only_date_is_doubtful_is_not_dated_today(memory, tmp_path):
    chat = {"id": "chat", "created_at": "04/03/2024", "messages": turns("Hi")}
    imported = bring(memory, tmp_path, chat)
    assert imported.messages == 0
    assert imported.skipped[0].reason.startswith("'chat': can't read the date '04/03/2024'")


def test_bad_conversations_are_reported_and_the_rest_imported(memory, tmp_path):
    text = (
        "[\n"
        + ",\n".join(map(json.dumps, [None, TEA, {"title": "Torn", "mapping": 3}, BIKE]))
        + "]"
    )
    imported = bring(memory, tmp_path, text)
    assert list(histories(memory, tmp_path, "ming")) == ["tea", "bike"]
    assert [skipped.where for skipped in imported.skipped] == [
        "chats.json, line 2",
        "chats.json, line 4",
    ]
    assert imported.skipped[1].reason == "'Torn': its \"mapping\" is not an object"


def places(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in items:
        yield (*path, key)
        if isinstance(item, dict | list):
            yield from places(item, (*path, key))


CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
BLOCKS = [
    {"type": "tool_use", "name": "f", "input": {}},
    {"type": "tool_result", "content": [{"text": "a"}]},
]
SOUND = [
    gpt_chat("a", "b"),
    claude_chat(
        claude_message("a", "assistant", "b", content=BLOCKS, attachments=[{}], files=[{}])
    ),
    {
        "id": 1,
        "messages": [
            {
                "role": "assistant",
                "id": "a",
                "name": "b",
                "content": [{"type": "text", "text": "c"}],
                "tool_calls": [CALL],
            }
        ],
    },
]


@given(
    st.sampled_from(list(places(SOUND))),
    st.sampled_from([None, -1, 1.5, True, "", "x", [], [[]], [1], {}, {"a": 1}]),
)
def test_no_damage_to_one_conversation_stops_the_others(tmp_path, place, junk):
    holder = damaged = json.loads(json.dumps(SOUND))
    for key in place[:-1]:
        holder = holder[key]
    holder[place[-1]] = junk
    with RollingMemory(database=":memory:") as memory:
        bring(memory, tmp_path, [*damaged, BIKE])
        assert histories(memory, tmp_path, "ming")["bike"] == ["My bicycle is red", "Noted."]


def test_a_message_too_big_to_archive_is_reported(memory, tmp_path, monkeypatch):
    monkeypatch.setattr(codec, "MAX_MESSAGE_BYTES", 1_000)
    imported = bring(memory, tmp_path, gpt_chat("a", "b" * 2_000, "c"))
    assert said(memory.history("chat")) == ["a", "c"]
    assert "1 of its messages: A message of" in imported.skipped[0].reason


def test_one_message_kept_is_counted_in_the_singular(memory, tmp_path):
    with pytest.raises(InvalidInputError, match="The message before that is kept"):
        bring(memory, tmp_path, json.dumps([gpt_chat("a"), BIKE])[:-40])


def test_the_report_of_a_file_full_of_faults_stays_short(memory, tmp_path):
    imported = bring(memory, tmp_path, [TEA, *[None] * 1_500])
    assert (len(imported.skipped), imported.skipped[-1].reason) == (1_001, "500 more")


def test_a_file_that_is_cut_short_keeps_what_was_whole_and_says_so(memory, tmp_path):
    whole = json.dumps([TEA, BIKE])
    with pytest.raises(InvalidInputError, match=r"cut short.*The 2 messages before that are kept"):
        bring(memory, tmp_path, whole[:-40])
    assert bring(memory, tmp_path, whole) == Imported(threads=1, messages=2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_log_that_is_cut_within_a_character_loses_only_its_last_line(memory, tmp_path, encoding):
    text = as_lines(BIKE) + '{"messages": [{"role": "user", "content": "烏龍'
    (path := tmp_path / "chats.jsonl").write_bytes(text.encode(encoding)[:-1])
    imported = memory.import_file(path, user_id="ming")
    assert (imported.messages, [s.where for s in imported.skipped]) == (2, ["chats.jsonl, line 2"])


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (b'{"name": "app"}', "in a known format.*ChatGPT's"),
        (b"[1, 2, 3]", "in a known format.*ChatGPT's"),
        (b'[{"mapping": {"1": {"message": {"fragments": []}}}}]', "in a known format.*ChatGPT's"),
        (b'{"messages": [{"from": "Bo", "text": "Hi"}]}', "in a known format.*ChatGPT's"),
        (b"role,content\nuser,Hi\n", "is not JSON.*ChatGPT's"),
        (b"[04/03/24, 13:30] Bo: Hi\n", "in a known format.*ChatGPT's"),
        (b"[Bo] Hi\n[Al] Yo\n", "is not JSON.*ChatGPT's"),
        (b"# Notes\n", "is not JSON.*ChatGPT's"),
        ('[{"role": "user", "content": "你好"}]'.encode("big5"), "save it as UTF-8"),
        (b"PK\3\4 and no more", "ZIP is damaged"),
        (b"", "is empty"),
    ],
)
def test_a_file_of_another_kind_is_refused_with_the_cause(memory, tmp_path, content, error):
    (path := tmp_path / "file").write_bytes(content)
    with pytest.raises(InvalidInputError, match=error):
        memory.import_file(path, user_id="ming")


@pytest.mark.parametrize(
    ("path", "user_id", "error"),
    [
        ("missing.json", "ming", "Can't read missing.json"),
        (".", "ming", "holds no .json"),
        (None, "ming", "path must be"),
        ("a\0", "ming", "path must be"),
        (".", None, "user_id must be"),
    ],
)
def test_bad_arguments_are_refused(memory, tmp_path, monkeypatch, path, user_id, error):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidInputError, match=error):
        memory.import_file(path, user_id=user_id)


def test_an_account_with_no_conversations_is_no_error(memory, tmp_path):
    assert bring(memory, tmp_path, []) == Imported()


def test_a_zip_that_unpacks_past_the_limit_is_refused(memory, tmp_path):
    path = zipped(tmp_path / "spaces.zip", {"conversations.json": " " * 20_000_000})
    with pytest.raises(InvalidInputError, match="past the limit of 500 times its size"):
        memory.import_file(path, user_id="ming")


def test_a_zip_that_cannot_be_unpacked_within_bounds_is_refused(memory, tmp_path):
    path = zipped(tmp_path / "a.zip", {"conversations.json": "[]"}, zipfile.ZIP_BZIP2)
    with pytest.raises(InvalidInputError, match="Unpack it and import the folder"):
        memory.import_file(path, user_id="ming")


def test_a_zip_with_a_wrong_checksum_is_refused(memory, tmp_path):
    path = zipped(tmp_path / "a.zip", {"conversations.json": json.dumps(BIKE)}, zipfile.ZIP_STORED)
    path.write_bytes(path.read_bytes().replace(b"red", b"rex"))
    with pytest.raises(InvalidInputError, match="ZIP is damaged"):
        memory.import_file(path, user_id="ming")


def test_a_file_past_the_size_limit_is_refused(memory, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_BYTES", 100)
    with pytest.raises(InvalidInputError, match="Import it in parts"):
        bring(memory, tmp_path, [TEA])


def watch(memory, path, progress):
    core = memory._core
    return run(import_file(core, path, "ming", progress))


@pytest.fixture
def many(tmp_path, monkeypatch):
    """A file of three conversations, each of which fills a transaction."""
    monkeypatch.setattr(importing, "_MESSAGES_AT_ONCE", 1)
    (path := tmp_path / "many.json").write_text(json.dumps([TEA, BIKE, gpt_chat("a", "b")]))
    return path


def test_an_interrupted_import_resumes_and_its_progress_ends_at_the_files_size(memory, many):
    def interrupt(done, total):
        raise asyncio.CancelledError

    with pytest.raises(asyncio.CancelledError):
        watch(memory, many, interrupt)
    steps = []
    rest = watch(memory, many, lambda *step: steps.append(step))
    assert rest == Imported(threads=2, messages=4)
    assert steps[-1] == (many.stat().st_size,) * 2


def test_an_import_stops_when_its_user_is_forgotten(database, many):
    with RollingMemory(database=database) as memory:
        with pytest.raises(StorageError, match="forgotten during its import"):
            watch(memory, many, lambda *_: memory.forget(user_id="ming"))
        assert memory.history("tea") == memory.history("bike") == []
