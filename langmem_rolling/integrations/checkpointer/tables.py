"""Queries on the tables of LangGraph's savers, for what the savers themselves can't do."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from langmem_rolling.storage.columns import pack_text, unpack_text
from langmem_rolling.storage.protocol import Session

_PAGE = 200
_CHECKPOINT = ("checkpoint_ns", "checkpoint_id")
_WRITE = (*_CHECKPOINT, "task_id", "idx")


class _Table(NamedTuple):
    name: str
    key: tuple[str, ...]
    """The primary key, after `thread_id`."""
    rest: tuple[str, ...]


_CHECKPOINTS = _Table(
    "checkpoints", _CHECKPOINT, ("parent_checkpoint_id", "type", "checkpoint", "metadata")
)
_SQLITE_WRITES = _Table("writes", _WRITE, ("task_path", "channel", "type", "value"))
_WRITES = _Table("checkpoint_writes", _WRITE, ("task_path", "channel", "type", "blob"))
_BLOBS = _Table("checkpoint_blobs", ("checkpoint_ns", "channel", "version"), ("type", "blob"))
_TABLES = {"sqlite": (_CHECKPOINTS, _SQLITE_WRITES), "postgres": (_CHECKPOINTS, _WRITES, _BLOBS)}

METADATA, CHECKPOINT = "\0metadata", "\0checkpoint"
"""What `rewrite` gives as the channel of a blob that isn't one channel's value."""


def exist(session: Session) -> bool:
    """Tell whether a checkpointer has ever been used on this database."""
    return session.has_table(_TABLES[session.dialect][-1].name)


def migrations(session: Session) -> int:
    """Return how many of its migrations PostgreSQL's saver has applied."""
    if not session.has_table("checkpoint_migrations"):
        return 0
    return int(session.execute("SELECT count(*) FROM checkpoint_migrations")[0][0])


def has_thread(session: Session, thread_name: str) -> bool:
    return any(
        session.execute(
            f"SELECT 1 FROM {table.name} WHERE thread_id = ? LIMIT 1", [pack_text(thread_name)]
        )
        for table in _TABLES[session.dialect]
    )


def delete_thread(session: Session, thread_name: str) -> None:
    for table in _TABLES[session.dialect]:
        session.execute(f"DELETE FROM {table.name} WHERE thread_id = ?", [pack_text(thread_name)])


def copy_thread(session: Session, source: str, target: str) -> None:
    for table in _TABLES[session.dialect]:
        columns = ", ".join(table.key + table.rest)
        session.execute(
            f"""INSERT INTO {table.name} (thread_id, {columns})
                SELECT ?, {columns} FROM {table.name} WHERE thread_id = ? ON CONFLICT DO NOTHING""",
            [pack_text(target), pack_text(source)],
        )


def checkpoints_of(session: Session, thread_name: str) -> list[tuple[str, str]]:
    """Return the namespace and id of each of a thread's checkpoints, oldest first."""
    return session.execute(
        """SELECT checkpoint_ns, checkpoint_id FROM checkpoints
           WHERE thread_id = ? ORDER BY checkpoint_id""",
        [pack_text(thread_name)],
    )


def checkpoints_of_run(session: Session, run_id: str) -> list[tuple[str, str, str]]:
    """Return the thread, namespace and id of each checkpoint that a run made."""
    run = {
        "sqlite": "json_extract(CAST(metadata AS TEXT), '$.run_id')",
        "postgres": "metadata ->> 'run_id'",
    }[session.dialect]
    rows = session.execute(
        f"SELECT thread_id, checkpoint_ns, checkpoint_id FROM checkpoints WHERE {run} = ?",
        [pack_text(run_id)],
    )
    return [(unpack_text(name), namespace, key) for name, namespace, key in rows]


def delete_checkpoints(
    session: Session, thread_name: str, checkpoints: Iterable[tuple[str, str]]
) -> None:
    """Delete checkpoints, given by namespace and id, with their writes and values."""
    name = pack_text(thread_name)
    keys = [(name, *checkpoint) for checkpoint in checkpoints]
    for table in _TABLES[session.dialect][:2]:
        session.execute_many(f"DELETE FROM {table.name} WHERE {_is(_CHECKPOINT)}", keys)
    if session.dialect == "postgres":
        session.execute(
            """DELETE FROM checkpoint_blobs
               WHERE thread_id = ? AND (checkpoint_ns, channel, version) NOT IN (
                   SELECT checkpoint_ns, v.key, v.value
                   FROM checkpoints, jsonb_each_text(checkpoint -> 'channel_versions') v
                   WHERE thread_id = ?)""",
            [name, name],
        )


def blobs(session: Session, thread_name: str) -> Iterator[tuple[str, str, bytes]]:
    """Yield the channel, format and bytes of everything that is stored for a thread."""
    for column in _columns(session):
        for row in _pages(session, thread_name, column):
            yield row[:3]


def rewrite(session: Session, thread_name: str, change: Callable[[str, str, bytes], bytes]) -> None:
    """Put `change(channel, format, bytes)` in the place of each of a thread's blobs."""
    for column in _columns(session):
        table = column.table
        for channel, kind, blob, *key in _pages(session, thread_name, column):
            if (changed := change(channel, kind, blob)) != blob:
                session.execute(
                    f"UPDATE {table.name} SET {column.name} = {column.write}"
                    f" WHERE {_is(table.key)}",
                    [changed, pack_text(thread_name), *key],
                )


def move(source: Session, target: Session, put: Callable[..., None]) -> None:
    """Copy SQLite's rows to PostgreSQL, whose saver splits a checkpoint and so has to `put` it."""
    for (name,) in source.execute("SELECT DISTINCT thread_id FROM checkpoints"):
        thread = unpack_text(name)
        for *row, metadata, namespace, _ in _rows(source, thread, _CHECKPOINTS, _CHECKPOINTS.rest):
            put(name, namespace, *row, json.loads(metadata or "{}"))
        columns = ", ".join(_WRITES.rest + _WRITES.key)
        target.execute_many(
            f"INSERT INTO checkpoint_writes (thread_id, {columns}) VALUES ({', '.join('?' * 9)})",
            [(name, *row) for row in _rows(source, thread, _SQLITE_WRITES, _SQLITE_WRITES.rest)],
        )


class _Column(NamedTuple):
    table: _Table
    name: str
    channel: str | None = None
    """None if the row names it."""
    format: str = "type"
    read: str = "{}"
    write: str = "?"


def _columns(session: Session) -> list[_Column]:
    if session.dialect == "sqlite":
        return [
            _Column(_CHECKPOINTS, "checkpoint", CHECKPOINT),
            _Column(_CHECKPOINTS, "metadata", METADATA, "'json'", "CAST({} AS BLOB)"),
            _Column(_SQLITE_WRITES, "value"),
        ]
    jsonb = ("'json'", "convert_to({}::text, 'UTF8')", "convert_from(?, 'UTF8')::jsonb")
    return [
        _Column(_CHECKPOINTS, "checkpoint", CHECKPOINT, *jsonb),
        _Column(_CHECKPOINTS, "metadata", METADATA, *jsonb),
        _Column(_WRITES, "blob"),
        _Column(_BLOBS, "blob"),
    ]


def _pages(session: Session, thread_name: str, column: _Column) -> Iterator[Any]:
    named = "NULL" if column.channel else "channel"
    wanted = (named, column.format, column.read.format(column.name))
    for channel, kind, blob, *key in _rows(session, thread_name, column.table, wanted):
        if blob:
            yield (column.channel or channel, kind, blob, *key)


def _rows(
    session: Session, thread_name: str, table: _Table, wanted: Sequence[str]
) -> Iterator[Any]:
    """Yield the wanted columns and then the key. A thread's rows may not fit in memory at once."""
    key = ", ".join(table.key)
    select = f"SELECT {', '.join(wanted)}, {key} FROM {table.name} WHERE thread_id = ?"
    after, last = "", ()
    while rows := session.execute(
        f"{select} {after} ORDER BY {key} LIMIT {_PAGE}", [pack_text(thread_name), *last]
    ):
        yield from rows
        after, last = f"AND ({key}) > ({', '.join('?' * len(table.key))})", rows[-1][len(wanted) :]


def _is(key: Sequence[str]) -> str:
    return " AND ".join(f"{column} = ?" for column in ("thread_id", *key))
