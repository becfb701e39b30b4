"""Stores each message of a checkpoint once, and leaves a reference in its place.

A list becomes a tree of hashes whose full branches are stored once too. So a checkpoint of a
list that has grown by one message costs that message and a few hashes, however long the list.
Nothing is cached: hashing a message anew is quick, and sees a change that was made in place.
"""

import re
import struct
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

import ormsgpack
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.types import Interrupt, Overwrite, Send
from xxhash import xxh3_64_intdigest

from langmem_rolling._internal.langgraph_internals import private
from langmem_rolling.integrations.checkpointer import blobs
from langmem_rolling.messages.codec import refusing_deep_data, restore
from langmem_rolling.messages.identity import hash_text
from langmem_rolling.storage import threads
from langmem_rolling.storage.columns import among, as_table, pack_text
from langmem_rolling.storage.protocol import Session

MESSAGE, NAMELESS, DERIVED, LIST, ERASED = range(5)
"""The values of `kind`."""
_FAN_OUT = 16
_CLASSES: dict[str, type[BaseMessage]] = {
    "human": HumanMessage,
    "ai": AIMessage,
    "tool": ToolMessage,
    "system": SystemMessage,
    "chat": ChatMessage,
}
_FIELDS = {kind: kind.model_fields.keys() for kind in _CLASSES.values()}
_extra_fields = attrgetter("__pydantic_extra__")
_PLAIN = frozenset({type(None), bool, int, float, str, dict})
_PLAIN_ONLY = (
    ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_UUID
)
# LangGraph's serialiser replaces lone surrogates, and PostgreSQL's JSON refuses NUL.
_AWKWARD = re.compile("[\0\ud800-\udfff]")


class ThreadKey(NamedTuple):
    """A row of `memory_checkpoint_threads`: the owner of one thread's parts."""

    id: int
    erasures: int


class Part(NamedTuple):
    hash: int
    kind: int
    body: bytes | None


def find_thread(session: Session, thread_name: str) -> ThreadKey | None:
    rows = session.execute(
        "SELECT id, erasures FROM memory_checkpoint_threads WHERE name = ?",
        [pack_text(thread_name)],
    )
    return ThreadKey(*rows[0]) if rows else None


def lock_thread(session: Session, thread_name: str, *, only_adds: bool = False) -> ThreadKey:
    """Lock a thread's checkpoints, and return its key. Writers that only add share the lock."""
    # Scopes are positive, so the two kinds of lock never meet.
    session.lock(-1 - hash_text(thread_name) % (2**31 - 1), shared=only_adds)
    while (owner := find_thread(session, thread_name)) is None:
        session.execute(
            "INSERT INTO memory_checkpoint_threads (name) VALUES (?) ON CONFLICT DO NOTHING",
            [pack_text(thread_name)],
        )
    return owner


def count_erasure(session: Session, owner: ThreadKey) -> None:
    session.execute(
        "UPDATE memory_checkpoint_threads SET erasures = erasures + 1 WHERE id = ?", [owner.id]
    )


def missing_parts(session: Session, owner: ThreadKey, hashes: Collection[int]) -> set[int]:
    """Return those of these hashes that the thread doesn't have, not even as erased."""
    table, keys = as_table(session, hashes)
    rows = session.execute(
        f"""SELECT value FROM {table} WHERE NOT EXISTS (
                SELECT 1 FROM memory_checkpoint_parts WHERE thread = ? AND hash = value)""",
        [keys, owner.id],
    )
    return {key for (key,) in rows}


def read_parts(session: Session, owner: ThreadKey, hashes: Collection[int]) -> list[Part]:
    chosen, keys = among(session, "hash", hashes)
    return _select(session, chosen, owner.id, keys)


def parts_of_kinds(session: Session, owner: ThreadKey, *kinds: int) -> list[Part]:
    chosen, keys = among(session, "kind", kinds)
    return _select(session, chosen, owner.id, keys)


def write_parts(session: Session, owner: ThreadKey, parts: Iterable[Part]) -> None:
    """Store parts, in the place of any that have the same hash."""
    session.execute_many(
        """INSERT INTO memory_checkpoint_parts (thread, hash, kind, body) VALUES (?, ?, ?, ?)
           ON CONFLICT (thread, hash) DO UPDATE SET kind = excluded.kind, body = excluded.body""",
        [(owner.id, *part) for part in parts],
    )


def blank_parts(session: Session, owner: ThreadKey, *kinds: int) -> None:
    """Leave nothing but the hashes of all parts of these kinds."""
    chosen, keys = among(session, "kind", kinds)
    session.execute(
        f"UPDATE memory_checkpoint_parts SET kind = ?, body = NULL WHERE thread = ? AND {chosen}",
        [ERASED, owner.id, keys],
    )


def keep_only(session: Session, owner: ThreadKey, hashes: Collection[int]) -> None:
    """Delete every other part, except for what is left of erased ones."""
    chosen, keys = among(session, "hash", hashes)
    session.execute(
        f"DELETE FROM memory_checkpoint_parts WHERE thread = ? AND kind <> ? AND NOT ({chosen})",
        [owner.id, ERASED, keys],
    )


def copy_parts(session: Session, source: ThreadKey, target: ThreadKey) -> None:
    session.execute(
        """INSERT INTO memory_checkpoint_parts (thread, hash, kind, body)
           SELECT ?, hash, kind, body FROM memory_checkpoint_parts WHERE thread = ?
           ON CONFLICT (thread, hash) DO UPDATE SET kind = excluded.kind, body = excluded.body""",
        [target.id, source.id],
    )
    session.execute(
        "UPDATE memory_checkpoint_threads SET erasures = erasures + ? WHERE id = ?",
        [source.erasures, target.id],
    )


def _select(session: Session, where: str, *params: object) -> list[Part]:
    rows = session.execute(
        f"SELECT hash, kind, body FROM memory_checkpoint_parts WHERE thread = ? AND {where}", params
    )
    return list(map(Part._make, rows))


class Packer:
    """Packs values for one thread, inside one write transaction."""

    def __init__(self, session: Session, thread_name: str, serde: SerializerProtocol) -> None:
        self._session, self._thread_name, self._serde = session, thread_name, serde
        self._owner = lock_thread(session, thread_name, only_adds=True)
        self._wanted: set[int] = set()
        self._messages: dict[int, tuple[BaseMessage, bytes]] = {}
        self._lists: dict[int, list[int]] = {}

    @property
    def has_erasures(self) -> bool:
        return bool(self._owner.erasures)

    def pack(self, value: Any) -> Any:
        """Return a value to hand to LangGraph's saver. `store` stores the messages in it."""
        with refusing_deep_data():
            return _mapped(value, self._packed)

    def store(self) -> None:
        """Store those parts of the packed values that the thread lacks."""
        # A branch that is stored has everything below it stored.
        wanted, new = self._wanted, set[int]()
        while wanted and (missing := missing_parts(self._session, self._owner, wanted)):
            new |= missing
            wanted = {below for key in missing for below in self._lists.get(key, ())} - new
        if new:
            ids = [self._messages[key][0].id for key in new if key in self._messages]
            refused = self._refused(ids) if self._owner.erasures else set()
            # In one order, so that two writers of the same parts can't deadlock.
            parts = [self._part(key, refused) for key in sorted(new)]
            write_parts(self._session, self._owner, parts)

    def _packed(self, value: Any) -> Any:
        if isinstance(value, list):
            kinds = set(map(type, value))
            is_messages = kinds and all(issubclass(kind, BaseMessage) for kind in kinds)
            return blobs.AS_LIST + self._reference(value) if is_messages else value
        if type(value) not in _PLAIN and isinstance(value, BaseMessage):
            return blobs.AS_MESSAGE + self._reference([value])
        is_raw = self._owner.erasures and type(value) is dict and blobs.is_message(value)
        if is_raw and self._refused([value.get("id")]):
            return blobs.stub(value)
        return _escaped(value)

    def _reference(self, messages: Sequence[BaseMessage]) -> bytes:
        level, top = self._hashes(messages), list[int]()
        while full := len(level) - len(level) % _FAN_OUT:
            top[:0] = level[full:]
            level = [self._branch(level[at : at + _FAN_OUT]) for at in range(0, full, _FAN_OUT)]
        top[:0] = level
        self._wanted.update(top)
        return _joined(top)

    def _hashes(self, messages: Sequence[BaseMessage]) -> list[int]:
        bodies, erasures = _dump(messages, self._serde), self._owner.erasures
        # Without an id, words that are said again after their erasure must count as new.
        keys = [
            xxh3_64_intdigest(body, erasures if erasures and not message.id else 0) - 2**63
            for message, body in zip(messages, bodies, strict=True)
        ]
        self._messages.update(zip(keys, zip(messages, bodies, strict=True), strict=True))
        return keys

    def _branch(self, keys: list[int]) -> int:
        key = xxh3_64_intdigest(_joined(keys)) - 2**63
        self._lists[key] = keys
        return key

    def _part(self, key: int, refused: set[object]) -> Part:
        if key in self._lists:
            return Part(key, LIST, _joined(self._lists[key]))
        message, body = self._messages[key]
        if message.id in refused and message.type != "remove":
            return Part(key, ERASED, ormsgpack.packb(blobs.stub(message.model_dump())))
        if (epoch := message.additional_kwargs.get(blobs.EPOCH_KEY)) is None:
            return Part(key, MESSAGE if message.id else NAMELESS, body)
        thread = threads.find(self._session, self._thread_name)
        if thread is not None and thread.scope_epoch != epoch:
            # It was read before an erasure, and may tell of what was erased.
            return Part(key, ERASED, None)
        return Part(key, DERIVED, body)

    def _refused(self, ids: Iterable[object]) -> set[object]:
        by_hash = {hash_text(key): key for key in ids if isinstance(key, str)}
        missing = missing_parts(self._session, self._owner, by_hash)
        return {key for hashed, key in by_hash.items() if hashed not in missing}


class Unpacker:
    """Undoes `Packer`, inside one transaction."""

    def __init__(self, session: Session, thread_name: str, serde: SerializerProtocol) -> None:
        self._session, self._serde = session, serde
        self._owner = find_thread(session, thread_name) or ThreadKey(0, 0)
        self._parts: dict[int, Part] = {}

    def unpack(self, value: Any) -> Any:
        return _mapped(value, self._unpacked)

    def _unpacked(self, value: Any) -> Any:
        if not _is_reference(value):
            return _unescaped(value)
        messages = _load(self._bodies(value[blobs.PREFIX :]), self._serde)
        return messages[0] if messages and value.startswith(blobs.AS_MESSAGE) else messages

    def _bodies(self, joined: bytes) -> list[bytes]:
        keys = _split(joined)
        while True:
            if wanted := set(keys).difference(self._parts):
                self._parts |= {p.hash: p for p in read_parts(self._session, self._owner, wanted)}
            level = [part for part in map(self._parts.get, keys) if part]
            if all(part.kind != LIST for part in level):
                return [part.body for part in level if part.body]
            keys = [
                below
                for key, kind, body in level
                for below in (_split(body or b"") if kind == LIST else (key,))
            ]


def reachable(session: Session, owner: ThreadKey, values: Iterable[Any]) -> set[int]:
    """Return the hashes of all parts that any of these packed values refers to."""
    lists = {part.hash: part.body or b"" for part in parts_of_kinds(session, owner, LIST)}
    found = set[int]()
    level = {key for v in values if _is_reference(v) for key in _split(v[blobs.PREFIX :])}
    while level:
        found |= level
        level = {below for key in level for below in _split(lists.get(key, b""))} - found
    return found


def _is_reference(value: Any) -> bool:
    return type(value) is bytes and value.startswith((blobs.AS_LIST, blobs.AS_MESSAGE))


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Apply `change` from the outside in, going no deeper where it has changed something."""
    if (changed := change(value)) is not value:
        return changed
    kind: Any = type(value)
    if kind is dict:
        return {key: _mapped(item, change) for key, item in value.items()}
    if kind is list or kind is tuple:
        return kind(_mapped(item, change) for item in value)
    if kind is Overwrite or kind is private().delta_snapshot:
        return kind(_mapped(value.value, change))
    if kind is Interrupt:
        return replace(value, value=_mapped(value.value, change))
    if kind is Send:
        return Send(value.node, _mapped(value.arg, change), timeout=value.timeout)
    return value


def _escaped(value: Any) -> Any:
    if type(value) is str and ("\0" in value if value.isascii() else _AWKWARD.search(value)):
        return blobs.AS_TEXT + value.encode("utf-8", "surrogatepass")
    if type(value) is bytes and value.startswith(blobs.MARK):
        return blobs.AS_BYTES + value
    return value


def _unescaped(value: Any) -> Any:
    if type(value) is not bytes or not value.startswith(blobs.MARK):
        return value
    rest = value[blobs.PREFIX :]
    return rest.decode("utf-8", "surrogatepass") if value.startswith(blobs.AS_TEXT) else rest


def _dump(messages: Sequence[BaseMessage], serde: SerializerProtocol) -> list[bytes]:
    if _FIELDS.keys() >= set(map(type, messages)) and not any(map(_extra_fields, messages)):
        with suppress(ormsgpack.MsgpackEncodeError):
            bodies = [ormsgpack.packb(m.__dict__, option=_PLAIN_ONLY) for m in messages]
            if blobs.MARK not in b"".join(bodies):
                return bodies
    if len(messages) > 1:
        return [body for message in messages for body in _dump([message], serde)]
    (message,) = messages
    is_plain = type(message) in _FIELDS
    return [serde.dumps_typed(_mapped(message.model_dump(), _escaped) if is_plain else message)[1]]


def _load(bodies: list[bytes], serde: SerializerProtocol) -> list[Any]:
    # As one MessagePack array, they take one call.
    packed = struct.pack(">BI", 0xDD, len(bodies)) + b"".join(bodies)
    messages, is_escaped = serde.loads_typed(("msgpack", packed)), blobs.MARK in packed
    for at, fields in enumerate(messages):
        if type(fields) is dict and (kind := _CLASSES.get(fields["type"])):
            fields = _mapped(fields, _unescaped) if is_escaped else fields
            is_whole = fields.keys() == _FIELDS[kind]
            messages[at] = restore(kind, fields) if is_whole else kind(**fields)
    return list(messages)


def _joined(keys: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(keys)}q", *keys)


def _split(joined: bytes) -> Sequence[int]:
    return struct.unpack(f"<{len(joined) // 8}q", joined)
