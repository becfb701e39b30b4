"""A user's store items in erasure, exports and imports."""

import json
from pathlib import Path

import pytest

from langmem_rolling import Erased, RollingMemory
from langmem_rolling.storage.sqlite import SqliteDatabase
from langmem_rolling.transfer.to_postgres import transfer
from tests.support.command import command

MING, ANN, ALL = ("memories", "ming"), ("memories", "ann"), ("prompts",)


def owner(namespace):
    return namespace[1] if namespace[0] == "memories" else None


def filled(memory):
    store = memory.store(owner=owner)
    store.put(MING, "tea", {"text": "likes oolong", "note": "花生"}, index=["text"])
    store.put((*MING, "secretlabel"), "secretkey", {"text": "locker zq4417"}, ttl=60)
    store.put(ANN, "tea", {"text": "likes assam"})
    store.put(ALL, "tone", {"text": "be brief"})
    return store


def rows_in(memory, *tables):
    with memory._core.database.read() as session:
        return [session.execute(f"SELECT count(*) FROM memory_{table}")[0][0] for table in tables]


def test_forget_reaches_a_users_items_from_any_process(memory, open_memory, database):
    store = filled(memory)
    assert memory.users() == ["ann", "ming"]
    assert (
        "Would erase 2 items"
        in command("forget", "--user", "ming", "--dry-run", database=database).output
    )
    assert open_memory().forget(user_id="ming") == Erased(items=2)
    assert store.list_namespaces() == [ANN, ALL] and memory.users() == ["ann"]
    assert [item.namespace for item in store.search((), query="likes")] == [ANN]
    assert rows_in(memory, "items", "namespaces", "entries", "segments", "blocks") == [2] * 5


def test_only_forget_rewrites_the_file(tmp_path, monkeypatch):
    with RollingMemory(database=tmp_path / "memory.db") as memory:
        store = filled(memory)
        with monkeypatch.context() as patch:
            patch.setattr(SqliteDatabase, "scrub", lambda *_, **__: pytest.fail("rewritten"))
            store.delete((*MING, "secretlabel"), "secretkey")
            assert rows_in(memory, "scrubs") == [0]
        memory.forget(user_id="ming")
        held = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"assam" in held
    assert [word for word in (b"oolong", b"zq4417", b"secret", b"ming") if word in held] == []


def test_items_stay_out_of_the_archive_and_its_erasures(memory):
    store = filled(memory)
    memory.add("Hello", thread_id="t", user_id="ming")
    assert memory.search("oolong", user_id="ming") == memory.facts("ming") == []
    assert memory.forget(thread_id="t").items == 0 and len(store.search(MING)) == 2


def test_an_export_holds_a_users_items_and_restores_them(memory, tmp_path, clock):
    store = filled(memory)
    store.put(MING, "brief", {"text": "expired"}, ttl=1)
    clock.advance(minutes=2)
    text = Path(memory.export(tmp_path / "ming.txt", user_id="ming")).read_text("utf-8")
    assert [word in text for word in ("oolong", "花生", "assam", "expired")] == [1, 1, 0, 0]
    path = memory.export(tmp_path / "ming.jsonl", user_id="ming")
    with RollingMemory(database=":memory:", clock=clock) as other:
        assert other.import_file(path, user_id="ming").items == 2
        assert other.import_file(path, user_id="ming").items == 0
        assert other.export(tmp_path / "again.jsonl", user_id="ming").read_bytes() == (
            path.read_bytes()
        )
        restored = other.store()
        assert restored.get(MING, "tea") == store.get(MING, "tea")
        assert [item.key for item in restored.search(MING, query="oolong 花生")] == ["tea"]
        assert restored.search(MING, query="花生") == []
        clock.advance(minutes=58)
        assert [item.key for item in restored.search(MING)] == ["tea"]


def test_an_import_writes_only_to_its_users_namespaces(memory, tmp_path, clock):
    store = filled(memory)
    path = memory.export(tmp_path / "ming.jsonl", user_id="ming")
    header, item, *_, end = map(json.loads, path.read_text("utf-8").splitlines())
    item |= {"updated_at": "2030-01-01T00:00:00+00:00", "value": {"text": "changed"}}
    namespaces = [ANN, ALL, ("memories", "newcomer"), ("a.b",), "memories", MING]
    lines = [header, *(item | {"namespace": namespace} for namespace in namespaces), end]
    path.write_text("\n".join(map(json.dumps, lines)))
    done = memory.import_file(path, user_id="ming")
    assert (done.items, len(done.skipped)) == (1, 5)
    assert [item.namespace for item in store.search((), query="changed")] == [MING]


def test_a_transfer_to_postgres_takes_the_items(tmp_path, postgres_url):
    with RollingMemory(database=tmp_path / "memory.db") as memory:
        filled(memory)
    transfer(tmp_path / "memory.db", postgres_url)
    with RollingMemory(database=postgres_url) as memory:
        store = memory.store()
        store.put(MING, "new", {"text": "oolong again"})
        assert {item.key for item in store.search(MING, query="oolong")} == {"tea", "new"}
        assert memory.forget(user_id="ming").items == 3
