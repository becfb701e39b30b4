"""What databases already hold. Change the format by adding a migration, not by editing these."""

from hashlib import sha256

from langchain_core.messages import AIMessage, HumanMessage

from langmem_rolling.messages.codec import load_message
from langmem_rolling.messages.digest import digest_of, id_hash
from langmem_rolling.storage.migrate import _scripts


def test_migrations_are_only_appended():
    applied = {
        "0001_archive": "f8d019e150bf",
        "0002_recall": "1b87ddf14996",
        "0003_checkpoints": "4e879e908610",
        "0004_facts": "fbf710eca810",
        "0005_uploads": "538c2a23d498",
        "0006_imports": "9556af6dbb75",
        "0007_leases": "f28dadddbab0",
    }
    now = {
        name: sha256(" ".join(script.split()).encode()).hexdigest()[:12]
        for name, script in _scripts().items()
    }
    assert dict(list(now.items())[: len(applied)]) == applied


def test_stored_hashes_keep_their_meaning():
    call = {"name": "f", "id": "c", "args": {"b": 1, "a": 2}}
    assert digest_of(HumanMessage("你好")) == -8623505311311085997
    assert digest_of(AIMessage("Hi", tool_calls=[call])) == -257559360894905191
    assert id_hash(HumanMessage("", id="m1")) == -3377847241035172268


def test_a_stored_message_is_still_read():
    body = b'{"type":"human","content":"Hi","id":"m1","raw":{"$type":"bytes","value":"/w=="}}'
    assert load_message(body) == HumanMessage("Hi", id="m1", raw=b"\xff")
