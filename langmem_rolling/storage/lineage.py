"""Queries on what each message and fact has gone into, and on the messages that are withheld."""

import json
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from langmem_rolling.storage import facts, messages
from langmem_rolling.storage.columns import among
from langmem_rolling.storage.messages import Record
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread


class Edge(NamedTuple):
    """A row of `memory_lineage`. Its migration says what each column means."""

    source: int
    thread: int
    made: int = 0
    since: int = 0
    shared: int = 0


_EDGE = ", ".join(Edge._fields)


def message_key(row: int) -> int:
    return 2 * row


def fact_key(row: int) -> int:
    return 2 * row + 1


def key_at(ref: str) -> int | None:
    """Return the source that an address names, if it is a message's or a fact's."""
    if row := messages.parse_ref(ref):
        return message_key(row)
    return (row := messages.parse_ref(ref, facts.REF_PREFIX)) and fact_key(row)


def add(session: Session, edges: Collection[Edge]) -> None:
    if edges:
        sql = f"INSERT INTO memory_lineage ({_EDGE}) VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
        session.execute_many(sql, sorted(edges))


def leading_from(session: Session, sources: Iterable[int], thread: int | None = None) -> list[Edge]:
    """Return the edges from these sources: all, or those into one thread."""
    chosen, keys = among(session, "source", sources)
    where, params = (
        (chosen, [keys]) if thread is None else (f"{chosen} AND thread = ?", [keys, thread])
    )
    rows = session.execute(f"SELECT {_EDGE} FROM memory_lineage WHERE {where}", params)
    return list(map(Edge._make, rows))


def delete(session: Session, sources: Iterable[int]) -> None:
    chosen, keys = among(session, "source", sources)
    session.execute(f"DELETE FROM memory_lineage WHERE {chosen}", [keys])


def add_readers(session: Session, scopes: Iterable[int], reader: int) -> None:
    """Note that a user's threads have been given something of these shared scopes."""
    sql = "INSERT INTO memory_readers (scope, reader) VALUES (?, ?) ON CONFLICT DO NOTHING"
    session.execute_many(sql, [(scope, reader) for scope in scopes])


def scopes_read_by(session: Session, reader: int) -> set[int]:
    rows = session.execute("SELECT scope FROM memory_readers WHERE reader = ?", [reader])
    return {scope for (scope,) in rows}


def cut_off(session: Session, scope: int, reader: int, threads: Iterable[int]) -> list[Edge]:
    """Delete and return the edges from a shared scope into a reader's threads."""
    session.execute("DELETE FROM memory_readers WHERE scope = ? AND reader = ?", [scope, reader])
    chosen, keys = among(session, "thread", threads)
    rows = session.execute(
        f"""DELETE FROM memory_lineage WHERE shared > 0 AND shared = ? AND {chosen}
            RETURNING {_EDGE}""",
        [scope, keys],
    )
    return list(map(Edge._make, rows))


def rows_around(session: Session, thread: Thread, since: int, before: int) -> list[int]:
    """Return the row ids of a thread's messages from `since` on, and of some just before that."""
    where = "FROM memory_messages WHERE scope = ? AND thread = ?"
    key = [thread.scope, thread.id]
    rows = session.execute(f"SELECT position {where} AND id = ?", [*key, since])
    rows = rows or session.execute(f"SELECT position {where} AND id = ?", [*key, since - 1])
    found = session.execute(
        f"SELECT id {where} AND active IN (0, 1) AND position >= ? AND erased = 0",
        [*key, rows[0][0] - before if rows else 0],
    )
    return sorted(row for (row,) in found)


def withhold(session: Session, scope: int, ids: Iterable[int]) -> None:
    chosen, keys = among(session, "id", ids)
    sql = f"UPDATE memory_messages SET unread = {facts.WITHHELD} WHERE scope = ? AND {chosen}"
    session.execute(sql, [scope, keys])


def set_reason(session: Session, scope: int, message: int, reason: object) -> None:
    """Note what a message is withheld for, or would be once it is read for facts."""
    sql = "UPDATE memory_messages SET withheld_for = ? WHERE scope = ? AND id = ?"
    session.execute(sql, [json.dumps(reason), scope, message])


def reasons(session: Session, scope: int, ids: Iterable[int]) -> dict[int, Any]:
    chosen, keys = among(session, "id", ids)
    sql = f"SELECT id, withheld_for FROM memory_messages WHERE scope = ? AND {chosen}"
    return {key: json.loads(text) for key, text in session.execute(sql, [scope, keys]) if text}


def latest(session: Session, scope: int, role: str, limit: int) -> list[tuple[int, bool]]:
    """Return the row ids of a scope's last messages in a role, and whether each can be recalled."""
    rows = session.execute(
        """SELECT id, active, unread FROM memory_messages
           WHERE scope = ? AND role = ? AND erased = 0 ORDER BY id DESC LIMIT ?""",
        [scope, role, limit],
    )
    return [(key, active == 1 and state != facts.WITHHELD) for key, active, state in rows]


def withheld(session: Session, thread: Thread) -> set[int]:
    """Return the row ids of a thread's withheld messages, on any branch."""
    # Withholding moves a thread's epoch on.
    if not thread.epoch:
        return set()
    rows = session.execute(
        f"""SELECT id FROM memory_messages
            WHERE scope = ? AND thread = ? AND unread = {facts.WITHHELD} AND erased = 0""",
        [thread.scope, thread.id],
    )
    return {key for (key,) in rows}


def usable(session: Session, thread: Thread, records: Sequence[Record]) -> list[Record]:
    """Return those of a thread's messages that the memory may recall, summarise or upload."""
    hidden = withheld(session, thread)
    return [record for record in records if record.id not in hidden]


def usable_among(session: Session, scope: int, ids: Iterable[int]) -> set[int]:
    """Return those of some row ids that are in a scope, and neither erased nor withheld."""
    chosen, keys = among(session, "id", ids)
    sql = f"""SELECT id FROM memory_messages
              WHERE scope = ? AND {chosen} AND erased = 0 AND unread <> {facts.WITHHELD}"""
    return {key for (key,) in session.execute(sql, [scope, keys])}
