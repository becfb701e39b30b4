"""`import` says what it took, what it left out and what it didn't understand."""

from pathlib import Path

import pytest

from tests.support.command import command, listed
from tests.transfer.samples import as_lines, code_line, text

IMPORT = ("import", "logs", "-u", "ming")


@pytest.fixture(autouse=True)
def logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("logs").mkdir()


def test_a_log_is_imported_as_it_grows_and_what_is_left_out_is_counted():
    reply = [{"type": "thinking", "thinking": "Hmm"}, text("A fine name.")]
    lines = [code_line(1, None, "user", "My kiln is Bertha."), code_line(2, 1, "assistant", reply)]
    Path("logs/a.jsonl").write_text(as_lines(*lines))
    assert command(*IMPORT).stdout == "Imported 2 messages in 1 thread.\nLeft out: reasoning (1).\n"
    assert "My kiln is Bertha." in command("history", "session").stdout
    Path("logs/a.jsonl").write_text(as_lines(*lines, code_line(3, 2, "user", "Thanks")))
    done = listed(*IMPORT)
    assert (done["messages"], done["left_out"]) == (1, {"reasoning": 1})


def test_text_under_an_unknown_key_fails_by_name_and_stores_nothing():
    Path("logs/a.jsonl").write_text(as_lines({"role": "user", "body": "Hi"}))
    assert "It has 'body'" in command(*IMPORT, "-d", "new.db", code=1).stderr
    assert not Path("new.db").exists()


def test_only_a_whole_export_holds_the_system_prompt():
    said = [{"role": "system", "content": "Staff code 90."}, {"role": "user", "content": "Hi"}]
    Path("logs/a.jsonl").write_text(as_lines(*said))
    command(*IMPORT)
    command("export", "download.jsonl", "-u", "ming")
    command("export", "backup.jsonl", "-u", "ming", "--whole")
    texts = [Path(name).read_text() for name in ("download.jsonl", "backup.jsonl")]
    assert [("Hi" in text, "Staff" in text) for text in texts] == [(True, False), (True, True)]
