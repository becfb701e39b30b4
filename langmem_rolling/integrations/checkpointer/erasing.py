"""Takes erased messages, and copies of their text, out of checkpoints."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from functools import lru_cache
from itertools import chain
from typing import Any

from langchain_core.messages import BaseMessage

from langmem_rolling.erasure.marks import QUOTES, quoted_by
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.integrations.checkpointer import blobs, packing, tables
from langmem_rolling.integrations.checkpointer.blobs import Instance
from langmem_rolling.integrations.checkpointer.packing import Part
from langmem_rolling.messages.identity import (
    MEMORY_OPENING,
    OURS,
    digest_of,
    hash_text,
    id_hash,
    is_sealed,
)
from langmem_rolling.messages.parse import parse_message
from langmem_rolling.storage import messages as archived
from langmem_rolling.storage import threads
from langmem_rolling.storage.lineage import key_at
from langmem_rolling.storage.messages import Link
from langmem_rolling.storage.protocol import Session

_QUOTABLE_BYTES = 8
"""A shorter text, such as "no", is taken for a copy only where it is a whole value."""
_TEXTS_REMEMBERED = 4_096
_STRUCTURE = frozenset({"type", "role", "id", "tool_call_id", "name", "jump_to", "mime_type"})
_LANGGRAPHS_METADATA = frozenset({"source", "parents", "run_id"})
_NOTES_TAG = b"<memory>"
_ROUTING = ("branch:", "join:", "jump_to")


class Scrubber:
    """Knows what is erased from a thread, and which messages stay in its archive."""

    def __init__(self, erased: Collection[BaseMessage], staying: Collection[Link]) -> None:
        self.ids = {message.id for message in erased if message.id}
        self._staying_ids = {link.id_hash for link in staying}
        self._staying_digests = {link.digest for link in staying}
        self._digests: set[int] = set()
        self._texts: set[str] = set()
        self._quotable: list[str] = []
        # A state's texts recur from one checkpoint to the next, and `prune` erases thousands.
        self._unquoted = lru_cache(_TEXTS_REMEMBERED)(self._without_quotes)
        for message in erased:
            self._add(dict(message), digest_of(message))

    def learn(self, found: Iterable[tuple[str, bytes]]) -> None:
        """Note the other texts that the erased ids have had, as before a redaction."""
        ids = [key.encode("utf-8", "surrogatepass") for key in self.ids]
        for form, blob in found:
            if len(ids) > 50 or any(key in blob for key in ids):
                for fields in blobs.leaves(blobs.decode(form, blob), blobs.is_message):
                    if isinstance(fields, dict) and blobs.as_text(fields.get("id")) in self.ids:
                        self._add(fields, _digest(fields))
        self._quotable = sorted(filter(_is_quotable, self._texts), key=len, reverse=True)

    def blob(self, channel: str, form: str, blob: bytes) -> bytes:
        """Return a blob as it is to be stored from now on."""
        if not (self.ids or self._texts or self._digests or _NOTES_TAG in blob):
            return blob
        return blobs.rewritten(form, blob, lambda data: self._channel(channel, data))

    def _add(self, fields: dict[Any, Any], digest: int | None) -> None:
        # The same words in a message that stays can't be told from a copy of that message.
        if digest in self._staying_digests or fields.get("content") == blobs.ERASED_TEXT:
            return
        if digest is not None:
            self._digests.add(digest)
        said = ("content", "tool_calls", "invalid_tool_calls", "artifact")
        for text in _texts([fields.get(name) for name in said]):
            # Interrupts and errors quote their arguments as Python or JSON would.
            self._texts |= {text, repr(text)[1:-1], json.dumps(text)[1:-1]}
            self._texts.add(json.dumps(text, ensure_ascii=False)[1:-1])

    def _channel(self, channel: str, data: Any) -> Any:
        if channel == tables.CHECKPOINT and isinstance(data, dict):
            values = data.get("channel_values", {})
            return data | {"channel_values": {k: self._channel(k, v) for k, v in values.items()}}
        if channel == tables.METADATA:
            return {k: v if k in _LANGGRAPHS_METADATA else self._any(v) for k, v in data.items()}
        if channel.startswith(_ROUTING):
            return data
        return self._input(data) if channel == "messages" else self._any(data)

    def _any(self, data: Any) -> Any:
        if isinstance(data, str | bytes):
            return self._text(data)
        if isinstance(data, list):
            return [self._any(item) for item in data]
        if isinstance(data, dict):
            return self._message(data) if blobs.is_message(data) else self._fields(data)
        if isinstance(data, Instance):
            opened = data.open()
            changed = self._instance(opened)
            return data if changed == opened else data.holding(changed)
        return data

    def _instance(self, opened: Any) -> Any:
        is_named = isinstance(opened, list) and [type(item) for item in opened[:2]] == [str, str]
        if not is_named or len(opened) < 3:
            return self._any(opened)
        module, name, data, *rest = opened
        if name == "Send":
            return [module, name, [data[0], *self._any(data[1:])], *rest]
        return [module, name, self._any(data), *rest]

    def _fields(self, data: dict[Any, Any]) -> dict[Any, Any]:
        return {
            key: item
            if key in _STRUCTURE and isinstance(item, str) and not self._is_said(key, item, data)
            else (self._input if key == "messages" else self._any)(item)
            for key, item in data.items()
        }

    def _is_said(self, key: str, text: str, data: dict[Any, Any]) -> bool:
        """Tell a person's name in the state from the name of a tool."""
        return key == "name" and text in self._texts and "args" not in data

    def _input(self, data: Any) -> Any:
        """Scrub what is written to the messages channel, where a text or a pair is a message."""
        is_pair = isinstance(data, list) and len(data) == 2 and data[0] in ("user", "human")
        if not is_pair and blobs.as_text(data) is None:
            return list(map(self._input, data)) if isinstance(data, list) else self._any(data)
        digest = _digest({"role": "user", "content": data[1] if is_pair else data})
        if digest in self._digests:
            return blobs.stub({"type": "human"})
        return data if digest in self._staying_digests else self._any(data)

    def _message(self, fields: dict[Any, Any]) -> dict[Any, Any]:
        key = blobs.as_text(fields.get("id"))
        if key in self.ids:
            return blobs.stub(fields)
        if _is_notes(fields):
            return fields | {"content": MEMORY_OPENING + "</memory>"}
        if key and hash_text(key) in self._staying_ids:
            return fields
        if not key and (digest := _digest(fields)) in self._digests:
            return blobs.stub(fields)
        return fields if not key and digest in self._staying_digests else self._fields(fields)

    def _text(self, value: str | bytes) -> str | bytes:
        if isinstance(value, bytes) and not value.startswith(blobs.AS_TEXT):
            return value if value.startswith(blobs.MARK) else self._bytes(value)
        text = self._unquoted(blobs.as_text(value) or "")
        if isinstance(value, str):
            return text
        return blobs.AS_TEXT + text.encode("utf-8", "surrogatepass")

    def _without_quotes(self, text: str) -> str:
        if text in self._texts:
            return blobs.ERASED_TEXT
        for quoted in self._quotable if _is_quotable(text) else ():
            text = text.replace(quoted, blobs.ERASED_TEXT)
        return text

    def _bytes(self, value: bytes) -> bytes:
        for quoted in self._quotable:
            value = value.replace(quoted.encode("utf-8", "replace"), blobs.ERASED_TEXT.encode())
        return value


def _texts(data: Any) -> Iterator[str]:
    if text := blobs.as_text(data):
        yield text
    elif isinstance(data, list | tuple):
        for item in data:
            yield from _texts(item)
    elif isinstance(data, dict):
        is_framed = "type" in data or "args" in data
        # A quote's addresses are no text of it, and other quotes are found by them.
        skipped = {QUOTES, *(_STRUCTURE if is_framed else ())}
        yield from _texts([value for key, value in data.items() if key not in skipped])


def _is_notes(fields: dict[Any, Any]) -> bool:
    marks = fields.get("additional_kwargs") or ()
    text = blobs.as_text(fields.get("content")) or ""
    is_ours = fields.get("role") == "system" or OURS in marks or is_sealed(text)
    return is_ours and text.startswith(MEMORY_OPENING)


def _is_quotable(text: str) -> bool:
    return len(text.encode("utf-8", "surrogatepass")) >= _QUOTABLE_BYTES


def _digest(fields: dict[Any, Any]) -> int | None:
    content = fields.get("content")
    try:
        return digest_of(parse_message(fields | {"content": blobs.as_text(content) or content}))
    except InvalidInputError:
        return None


def erase(session: Session, thread_name: str, messages: Sequence[BaseMessage] | None) -> bool:
    """Erase messages from a thread's checkpoints, or with None all of its checkpoints.

    Return whether it had any.
    """
    if not tables.exist(session):
        return False
    owner = packing.lock_thread(session, thread_name)
    packing.count_erasure(session, owner)
    had_any = tables.has_thread(session, thread_name)
    if messages is None:
        tables.delete_thread(session, thread_name)
        packing.blank_parts(session, owner, packing.MESSAGE, packing.DERIVED, packing.ERASED)
        packing.keep_only(session, owner, ())
        return had_any
    packing.blank_parts(session, owner, packing.DERIVED)
    stored = packing.parts_of_kinds(session, owner, packing.MESSAGE, packing.NAMELESS)
    scrubber = Scrubber(messages, _staying(session, thread_name, messages))
    scrubber.learn(
        chain(
            (("msgpack", part.body or b"") for part in stored),
            ((form, blob) for _, form, blob in tables.blobs(session, thread_name)),
        )
    )
    scrubbed = [
        part._replace(body=body)
        for part in stored
        if part.body and (body := scrubber.blob("", "msgpack", part.body)) != part.body
    ]
    refusals = [Part(hash_text(key), packing.ERASED, None) for key in scrubber.ids]
    packing.write_parts(session, owner, scrubbed + refusals)
    tables.rewrite(session, thread_name, scrubber.blob)
    return had_any


def erase_quotes(session: Session, thread_name: str, sources: Set[int]) -> bool:
    """Erase the results that quote these sources, and that a run hasn't archived yet."""
    if not (tables.exist(session) and (owner := packing.find_thread(session, thread_name))):
        return False
    stored = packing.parts_of_kinds(session, owner, packing.MESSAGE, packing.NAMELESS)
    found = [
        parse_message(fields)
        for part in stored
        if part.body and QUOTES.encode() in part.body
        for fields in blobs.leaves(blobs.decode("msgpack", part.body), blobs.is_message)
        if isinstance(fields, dict) and not sources.isdisjoint(map(key_at, quoted_by(fields)))
    ]
    return bool(found) and erase(session, thread_name, found)


def erase_derived(session: Session, thread_names: Iterable[str]) -> None:
    """Erase our facts and summaries from these threads' checkpoints. Each turn reads them anew."""
    if not tables.exist(session):
        return
    scopes = set()
    for name in sorted(set(thread_names)):
        packing.blank_parts(session, packing.lock_thread(session, name), packing.DERIVED)
        tables.rewrite(session, name, Scrubber((), ()).blob)
        if thread := threads.find(session, name):
            scopes.add(thread.scope)
    for scope in scopes:
        threads.expire_caches(session, scope)


def _staying(
    session: Session, thread_name: str, erased: Sequence[BaseMessage]
) -> list[archived.Link]:
    ids = {id_hash(message) for message in erased if message.id}
    nameless = Counter(digest_of(message) for message in erased if not message.id)
    staying = []
    for thread in threads.with_chains(session, thread_name):
        for link in archived.all_links(session, thread):
            if link.erased or link.id_hash in ids:
                continue
            if link.id_hash is None and nameless[link.digest]:
                nameless[link.digest] -= 1
            else:
                staying.append(link)
    return staying
