"""The saver that keeps checkpoints in the memory's own database, and prunes them."""

import random
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.sqlite import SqliteSaver

from langmem_rolling._internal.langgraph_internals import private
from langmem_rolling.errors import InvalidInputError, MissingExtraError
from langmem_rolling.integrations.checkpointer import blobs, marks, packing, tables
from langmem_rolling.integrations.checkpointer.packing import Packer, Unpacker
from langmem_rolling.messages.text import encodable
from langmem_rolling.storage import planner
from langmem_rolling.storage.columns import pack_text, unpack_text
from langmem_rolling.storage.protocol import Database, Session

_SCHEMA_LOCK = 0


class DatabaseSaver(BaseCheckpointSaver[str]):
    """LangGraph's official saver, with each message stored once. It is sync only."""

    def __init__(self, database: Database) -> None:
        super().__init__()
        self._database = database
        with database.write() as session:
            _set_up(session)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        with self._database.read() as session:
            return self.read(session, config)

    def read(self, session: Session, config: RunnableConfig) -> CheckpointTuple | None:
        """Do `get_tuple` within the caller's transaction."""
        found = _step_saver(session, self.serde).get_tuple(_address(config))
        return found and self._unpacked(session, found)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        # No transaction stays open while the caller works, since it would hold up an erasure.
        with self._database.read() as session:
            listed = official_saver(session, self.serde).list(
                _address(config) if config else None,
                filter=filter and _storable(filter),
                before=before,
                limit=limit,
            )
            addresses = [found.config for found in listed]
        for address in addresses:
            if found := self.get_tuple(_named(address)):
                yield found

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
        flush: bool = True,
    ) -> RunnableConfig:
        metadata = _storable(get_checkpoint_metadata(config, metadata))
        with self._database.write(flush=flush) as session:
            packer = Packer(session, _name(config), self.serde)
            if packer.has_erasures and marks.is_run_void(session, config):
                return marks.address_of(config, checkpoint["id"])
            packed = checkpoint.copy()
            packed["channel_values"] = {
                channel: packer.pack(self._as_list(session, config, channel, value))
                for channel, value in checkpoint["channel_values"].items()
                # PostgreSQL's saver stores a list only with its new version.
                if channel in new_versions or session.dialect == "sqlite" or type(value) is not list
            }
            packer.store()
            saver = _step_saver(session, self.serde)
            return _named(saver.put(_address(config), packed, metadata, new_versions))

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
        flush: bool = True,
    ) -> None:
        with self._database.write(flush=flush) as session:
            packer = Packer(session, _name(config), self.serde)
            if packer.has_erasures and marks.is_run_void(session, config):
                return
            packed = [(channel, packer.pack(value)) for channel, value in writes]
            packer.store()
            saver = _step_saver(session, self.serde)
            saver.put_writes(_address(config), packed, task_id, task_path)

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        with self._database.read() as session:
            histories = official_saver(session, self.serde).get_delta_channel_history(
                config=_address(config), channels=channels
            )
            unpacked = Unpacker(session, _name(config), self.serde).unpack(dict(histories))
            return cast(Mapping[str, DeltaChannelHistory], unpacked)

    def get_next_version(self, current: str | None, channel: None) -> str:
        # The official savers' form, so that they and we can continue each other's threads.
        count = int(str(current or 0).partition(".")[0])
        return f"{count + 1:032}.{random.getrandbits(48):012x}"

    def delete_thread(self, thread_id: str) -> None:
        self.prune([thread_id], strategy="delete")

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        source, target = str(source_thread_id), str(target_thread_id)
        with self._database.write() as session:
            owners = {name: packing.lock_thread(session, name) for name in sorted({source, target})}
            tables.copy_thread(session, source, target)
            packing.copy_parts(session, owners[source], owners[target])

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        doomed = defaultdict(list)
        with self._database.read() as session:
            for run_id in _several(run_ids):
                for name, namespace, key in tables.checkpoints_of_run(session, run_id):
                    doomed[name].append((namespace, key))
        for name, checkpoints in doomed.items():
            with self._database.write() as session:
                _delete(session, name, checkpoints)

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        if strategy not in ("keep_latest", "delete"):
            raise InvalidInputError(
                f'strategy must be "keep_latest" or "delete", not {strategy!r}.'
            )
        for name in _several(thread_ids):
            with self._database.write() as session:
                _prune(session, name, keep_latest=strategy == "keep_latest")

    def _unpacked(self, session: Session, found: CheckpointTuple) -> CheckpointTuple:
        config = _named(found.config)
        unpacker = Unpacker(session, _name(config), self.serde)
        found.checkpoint["channel_values"] = unpacker.unpack(found.checkpoint["channel_values"])
        return found._replace(
            config=config,
            parent_config=found.parent_config and _named(found.parent_config),
            pending_writes=unpacker.unpack(found.pending_writes),
        )

    def _as_list(self, session: Session, config: RunnableConfig, channel: str, value: Any) -> Any:
        """Store a transcript as a list, which its channel reads too, and which costs no more."""
        if type(value) is not private().transcript_write:
            return value
        parent = value.base and official_saver(session, self.serde).get_tuple(_address(config))
        stored = parent.checkpoint["channel_values"].get(channel, []) if parent else []
        earlier = Unpacker(session, _name(config), self.serde).unpack(stored)
        return earlier[: value.base] + [entry.value for entry in value.entries]


def _name(config: RunnableConfig) -> str:
    return str(config["configurable"]["thread_id"])


def _address(config: RunnableConfig) -> RunnableConfig:
    """Return what names a checkpoint, in a form that the database can hold."""
    given = config["configurable"]
    where = {key: given[key] for key in given.keys() & {"checkpoint_ns", "checkpoint_id"}}
    return {"configurable": where | {"thread_id": pack_text(_name(config))}}


def _named(address: RunnableConfig) -> RunnableConfig:
    return {"configurable": address["configurable"] | {"thread_id": unpack_text(_name(address))}}


def _storable(metadata: Any) -> Any:
    return {
        key: encodable(value).replace("\0", "") if isinstance(value, str) else value
        for key, value in metadata.items()
    }


def _several(ids: Iterable[object]) -> Sequence[str]:
    if isinstance(ids, str):
        raise InvalidInputError(f"Pass a list of ids, such as [{ids!r}], and not one id.")
    return list(map(str, ids))


class _SqliteSaver(SqliteSaver):
    def __init__(self, connection: sqlite3.Connection, serde: SerializerProtocol | None) -> None:
        # One is made for each transaction, and the base's constructor takes longer than a write.
        self.conn, self.serde, self.is_setup = connection, serde or self.serde, False

    @contextmanager
    def cursor(self, transaction: bool = True) -> Iterator[sqlite3.Cursor]:
        with closing(self.conn.cursor()) as cursor:
            yield cursor


class _Verbatim:
    """A serialiser that hands objects on as they were stored, without building them."""

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return blobs.decode(*data)

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return "msgpack", blobs.pack(
            obj.value if isinstance(obj, private().delta_snapshot) else obj
        )


def official_saver(
    session: Session, serde: SerializerProtocol | None = None
) -> BaseCheckpointSaver[str]:
    """Return LangGraph's saver for the back end, for use until the session's transaction ends.

    So a checkpoint and its messages are stored together or not at all.
    """
    connection: Any = session.connection  # type: ignore[attr-defined]
    if session.dialect == "sqlite":
        return _SqliteSaver(connection, serde)
    try:
        from langgraph.checkpoint.postgres import PostgresSaver
    except ImportError as error:
        raise MissingExtraError("A checkpointer on PostgreSQL", "postgres") from error
    return PostgresSaver(connection, serde=serde)


def _step_saver(session: Session, serde: SerializerProtocol) -> BaseCheckpointSaver[str]:
    """Return the same saver for `get_tuple`, `put` and `put_writes`, at the least cost."""
    if session.dialect == "sqlite":
        return official_saver(session, serde)
    from langmem_rolling.integrations.checkpointer.postgres_saver import SessionSaver

    return SessionSaver(session, serde)


def transfer(source: Session, target: Session) -> None:
    """Copy the saver's rows from SQLite to PostgreSQL. What they refer to is in `memory_*`."""
    if not tables.exist(source):
        return
    _set_up(target)
    saver = official_saver(target, _Verbatim())

    def put(
        thread: str, namespace: str, parent: str, form: str, blob: bytes, metadata: Any
    ) -> None:
        where = {"thread_id": thread, "checkpoint_ns": namespace, "checkpoint_id": parent}
        checkpoint = saver.serde.loads_typed((form, blob))
        for channel, value in checkpoint["channel_values"].items():
            if isinstance(value, blobs.Instance) and value.code == private().delta_snapshot_code:
                checkpoint["channel_values"][channel] = private().delta_snapshot(value)
        metadata = get_checkpoint_metadata({}, metadata)
        saver.put({"configurable": where}, checkpoint, metadata, checkpoint["channel_versions"])

    tables.move(source, target, put)


def _set_up(session: Session) -> None:
    """Create or update the saver's tables. Any number of processes may do so at once."""
    session.lock(_SCHEMA_LOCK)
    saver: Any = official_saver(session)
    if session.dialect == "sqlite":
        saver.setup()
    # A role that may only read and write is refused even CREATE TABLE IF NOT EXISTS.
    elif tables.migrations(session) < len(saver.MIGRATIONS):
        # An index can't be built concurrently in a transaction, and needn't be on a new table.
        saver.MIGRATIONS = [step.replace(" CONCURRENTLY ", " ") for step in saver.MIGRATIONS]
        saver.setup()
        planner.set_statistics(session)


def _prune(session: Session, thread_name: str, *, keep_latest: bool) -> None:
    """Delete all checkpoints, or all that the latest of each namespace doesn't need."""
    packing.lock_thread(session, thread_name)
    stored = tables.checkpoints_of(session, thread_name)
    latest = dict(stored) if keep_latest else {}
    needed = {
        (namespace, key)
        for namespace, head in latest.items()
        for key in _needed(session, thread_name, namespace, head)
    }
    if not keep_latest:
        tables.delete_thread(session, thread_name)
    _delete(session, thread_name, set(stored) - needed)


def _delete(session: Session, thread_name: str, checkpoints: Iterable[tuple[str, str]]) -> None:
    """Delete checkpoints, given by namespace and id."""
    owner = packing.lock_thread(session, thread_name)
    tables.delete_checkpoints(session, thread_name, checkpoints)
    references = (
        leaf
        for _, form, blob in tables.blobs(session, thread_name)
        for leaf in blobs.leaves(blobs.decode(form, blob))
    )
    packing.keep_only(session, owner, packing.reachable(session, owner, references))


def _needed(session: Session, thread_name: str, namespace: str, head: str) -> Iterator[str]:
    """Yield a checkpoint, and the ancestors from which its delta channels are replayed."""
    saver = official_saver(session)
    where = {"thread_id": pack_text(thread_name), "checkpoint_ns": namespace, "checkpoint_id": head}
    config: RunnableConfig | None = {"configurable": where}
    replayed: set[str] | None = None
    while config and replayed != set() and (found := saver.get_tuple(config)):
        yield found.checkpoint["id"]
        if replayed is None:
            counted = found.metadata.get("counters_since_delta_snapshot", {})
            replayed = counted.keys() & found.checkpoint["channel_versions"].keys()
        replayed -= found.checkpoint["channel_values"].keys()
        config = found.parent_config
