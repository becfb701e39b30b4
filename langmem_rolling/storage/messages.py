"""Queries on archived messages."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

from langmem_rolling.messages.codec import dump_message, load_message
from langmem_rolling.messages.identity import Item, digest_of, id_hash, is_pinned, unmarked
from langmem_rolling.messages.text import role_of
from langmem_rolling.storage.columns import among, pack_text, pack_time, unpack_text, unpack_time
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread

CURRENT, ABANDONED, ASIDE = 1, 0, -1
"""The values of `active`."""
ERASED_ALONE, ERASED_WITH_THREAD = 1, 2
"""The values of `erased`, other than 0."""

REF_PREFIX = "archive:"


class Link(NamedTuple):
    """A message's place in its thread, without its text."""

    id: int
    parent: int | None
    position: int
    id_hash: int | None
    digest: int
    active: int
    erased: int
    pinned: int
    role: str


class Record(NamedTuple):
    """An archived message."""

    id: int
    scope: int
    thread: int
    position: int
    digest: int
    created_at: datetime
    message: BaseMessage

    @property
    def ref(self) -> str:
        """The address by which tools, pointers and `forget` name this message."""
        return f"{REF_PREFIX}{self.id}"


def parse_ref(ref: str, prefix: str = REF_PREFIX) -> int | None:
    """Return the row id in an address, or None if it isn't one."""
    digits = ref.removeprefix(prefix)
    is_ref = digits != ref and digits.isascii() and digits.isdigit() and len(digits) < 19
    return int(digits) if is_ref else None


_LINK = "id, parent, position, id_hash, digest, active, erased, pinned, role"
_RECORD = "id, scope, thread, position, digest, created_at, utc_offset, body"
_ON_BRANCH = "scope = ? AND thread = ? AND active = 1"
_INSERT = """INSERT INTO memory_messages (
        scope, thread, position, active, created_at, utc_offset, mentioned_at,
        digest, id_hash, pinned, role, speaker, body, parent)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?,"""
"""All but the value of `parent`."""


def insert(
    session: Session,
    thread: Thread,
    message: BaseMessage,
    created_at: datetime,
    active: int = CURRENT,
    digest: int | None = None,
) -> Record:
    """Store a message as the child of `thread.head`. The caller moves the head."""
    digest = digest_of(message) if digest is None else digest
    row = _row(thread, thread.length, active, message, created_at, digest)
    ((key,),) = session.execute(f"{_INSERT} ?) RETURNING id", [*row, thread.head])
    return Record(key, thread.scope, thread.id, thread.length, digest, created_at, message)


def append(session: Session, thread: Thread, new: Sequence[Item], now: datetime) -> list[Record]:
    """Store messages at the end of the current branch. The caller moves the head."""
    first, *rest = (
        Record(0, thread.scope, thread.id, at, item.digest, item.created_at or now, item.message)
        for at, item in enumerate(new, thread.length)
    )
    head = insert(session, thread, first.message, first.created_at, CURRENT, first.digest)
    if not rest:
        return [head]
    # Each finds its parent itself, so that none waits for an answer from the server.
    session.execute_many(
        f"{_INSERT} (SELECT id FROM memory_messages WHERE {_ON_BRANCH} AND position = ?))",
        (
            [
                *_row(thread, one.position, CURRENT, one.message, one.created_at, one.digest),
                *(thread.scope, thread.id, one.position - 1),
            ]
            for one in rest
        ),
    )
    stored = links(session, thread, thread.length + 1, thread.length + len(new))
    return [head, *(one._replace(id=link.id) for one, link in zip(rest, stored, strict=True))]


def overwrite(session: Session, record: Record, message: BaseMessage) -> Record:
    """Put another message in a record's place."""
    digest = digest_of(message)
    session.execute(
        """UPDATE memory_messages
           SET digest = ?, id_hash = ?, pinned = ?, role = ?, speaker = ?, body = ?,
               withheld_for = NULL
           WHERE scope = ? AND id = ?""",
        [digest, *_columns(message), record.scope, record.id],
    )
    return record._replace(digest=digest, message=message)


def set_active(session: Session, scope: int, ids: Iterable[int], active: int) -> None:
    ids = list(ids)
    chosen, keys = among(session, "id", ids)
    session.execute(
        f"UPDATE memory_messages SET active = ? WHERE scope = ? AND {chosen}", [active, scope, keys]
    )
    _count_erased(session, scope, ids)


def blank(session: Session, scope: int, ids: Iterable[int], erased: int) -> None:
    """Remove all of these messages but their place and their hashes."""
    ids = list(ids)
    chosen, keys = among(session, "id", ids)
    session.execute(
        f"""UPDATE memory_messages
            SET erased = ?, body = NULL, given = NULL, speaker = NULL, pinned = 0,
                created_at = 0, utc_offset = 0, mentioned_at = 0, mentions = 0, withheld_for = NULL
            WHERE scope = ? AND {chosen}""",
        [erased, scope, keys],
    )
    _count_erased(session, scope, ids)


def links(session: Session, thread: Thread, start: int, stop: int) -> list[Link]:
    """Return the current branch's links from `start` up to `stop`, erased ones included."""
    where = f"{_ON_BRANCH} AND position >= ? AND position < ? ORDER BY position"
    return _links(session, where, thread.scope, thread.id, start, stop)


def links_by(session: Session, thread: Thread, column: str, values: Iterable[int]) -> list[Link]:
    """Return the links, on any branch, whose `id`, `id_hash` or `digest` is among the values."""
    chosen, keys = among(session, column, values)
    return _links(session, f"scope = ? AND thread = ? AND {chosen}", thread.scope, thread.id, keys)


def all_links(session: Session, thread: Thread) -> list[Link]:
    """Return the links of every branch, oldest first."""
    return _links(session, "scope = ? AND thread = ? ORDER BY id", thread.scope, thread.id)


def branch(
    session: Session,
    thread: Thread,
    start: int = 0,
    stop: int | None = None,
    at_hand: Mapping[int, BaseMessage] | None = None,
) -> list[Record]:
    """Return the current branch's messages from `start` up to `stop`, without erased ones.

    `at_hand` holds messages by row id that the caller has already, and that needn't be decoded.
    """
    rows = session.execute(
        f"""SELECT {_RECORD} FROM memory_messages
            WHERE {_ON_BRANCH} AND position >= ? AND position < ? AND erased = 0
            ORDER BY position""",
        [thread.scope, thread.id, start, thread.length if stop is None else stop],
    )
    at_hand = at_hand or {}
    return [_record(row, at_hand.get(row[0])) for row in rows]


def records(session: Session, scope: int, ids: Iterable[int]) -> list[Record]:
    """Return those of these messages that are in the scope and not erased, oldest first."""
    chosen, keys = among(session, "id", ids)
    rows = session.execute(
        f"SELECT {_RECORD} FROM memory_messages WHERE scope = ? AND {chosen} AND erased = 0",
        [scope, keys],
    )
    return [_record(row) for row in sorted(rows)]


def for_window(
    session: Session, thread: Thread, start: int, at_hand: Mapping[int, BaseMessage]
) -> tuple[list[Record], list[Record], list[Record]]:
    """Return the opening system messages and the pins before `start`, and all from there on."""
    branch_rows = f"FROM memory_messages WHERE {_ON_BRANCH} AND erased = 0"
    first_spoken = f"""SELECT position {branch_rows} AND role <> 'system'
                       ORDER BY position LIMIT 1"""
    key = thread.scope, thread.id
    rows = session.execute(
        f"""SELECT 0, {_RECORD} {branch_rows} AND position < ({first_spoken}) AND position + 0 < ?
            UNION ALL SELECT 1, {_RECORD} {branch_rows} AND pinned = 1 AND position < ?
            UNION ALL SELECT 2, {_RECORD} {branch_rows} AND position >= ? AND position < ?""",
        [*key, *key, start, *key, start, *key, start, thread.length],
    )
    parts: tuple[list[Record], list[Record], list[Record]] = [], [], []
    for part, *row in rows:
        parts[part].append(_record(row, at_hand.get(row[0])))
    for found in parts:
        found.sort(key=attrgetter("position"))
    return parts


def digests(session: Session, ids: Iterable[int]) -> list[int]:
    """Return the hashes of what these messages say, in the order of their row ids."""
    chosen, keys = among(session, "id", ids)
    sql = f"SELECT digest FROM memory_messages WHERE {chosen} ORDER BY id"
    return [digest for (digest,) in session.execute(sql, [keys])]


def threads_with(session: Session, column: str, value: int, scope: int | None) -> list[int]:
    """Return the threads, in one scope or in any, that hold a message with an `id` or `id_hash`."""
    of_user = "t.name IN (SELECT name FROM memory_threads WHERE scope = ?) AND"
    rows = session.execute(
        f"""SELECT t.id FROM memory_threads t WHERE {of_user if scope else ""} EXISTS (
                SELECT 1 FROM memory_messages m
                WHERE m.scope = t.scope AND m.thread = t.id AND m.{column} = ? AND m.erased = 0)""",
        [scope, value] if scope else [value],
    )
    return [key for (key,) in rows]


def speakers(
    session: Session, scope: int, ids: Iterable[int]
) -> list[tuple[int, str | None, str | None]]:
    """Return the row id and the name of each of these messages, with the id of the scope's user."""
    chosen, keys = among(session, "id", ids)
    rows = session.execute(
        f"""SELECT id, speaker, (SELECT user_id FROM memory_scopes s WHERE s.id = m.scope)
            FROM memory_messages m WHERE scope = ? AND {chosen}""",
        [scope, keys],
    )
    return [
        (key, name and unpack_text(name), user and unpack_text(user)) for key, name, user in rows
    ]


def ages(session: Session, thread: Thread) -> list[tuple[int, datetime, datetime, int]]:
    """Return the row id, date, last mention and count of mentions of all that isn't pinned."""
    rows = session.execute(
        """SELECT id, created_at, mentioned_at, mentions FROM memory_messages
           WHERE scope = ? AND thread = ? AND erased = 0 AND pinned = 0""",
        [thread.scope, thread.id],
    )
    return [(key, unpack_time(at), unpack_time(last), count) for key, at, last, count in rows]


def nearest(
    session: Session, thread: Thread, roles: tuple[str, ...], position: int, *, back: bool
) -> int | None:
    """Return the position of the nearest message in one of the roles, from `position` on."""
    rows = session.execute(
        f"""SELECT position FROM memory_messages
            WHERE {_ON_BRANCH} AND position {"<=" if back else ">="} ?
              AND erased = 0 AND role IN ({", ".join("?" * len(roles))})
            ORDER BY position {"DESC" if back else "ASC"} LIMIT 1""",
        [thread.scope, thread.id, position, *roles],
    )
    return rows[0][0] if rows else None


def _count_erased(session: Session, scope: int, changed: Iterable[int]) -> None:
    """Count again in the threads of messages that were just erased, or moved between branches."""
    chosen, keys = among(session, "id", changed)
    on_branch = """FROM memory_messages m
        WHERE m.scope = memory_threads.scope AND m.thread = memory_threads.id AND m.active = 1"""
    erased = f"SELECT COUNT(*) {on_branch} AND m.erased > 0"
    first = f"SELECT position {on_branch} AND m.erased = 0 ORDER BY position LIMIT 1"
    session.execute(
        f"""UPDATE memory_threads
            SET erased = ({erased}), erased_first = COALESCE(({first}), ({erased}))
            WHERE id IN (SELECT thread FROM memory_messages WHERE scope = ? AND {chosen})""",
        [scope, keys],
    )


def _row(
    thread: Thread, position: int, active: int, message: BaseMessage, at: datetime, digest: int
) -> list[object]:
    moment, offset = pack_time(at), (at.utcoffset() or timedelta(0)) // timedelta(seconds=1)
    place = [thread.scope, thread.id, position, active]
    return [*place, moment, offset, moment, digest, *_columns(message)]


def _columns(message: BaseMessage) -> list[object]:
    speaker = message.name and pack_text(message.name)
    is_pin = int(is_pinned(message))
    return [id_hash(message), is_pin, role_of(message), speaker, dump_message(unmarked(message))]


def _links(session: Session, where: str, *params: object) -> list[Link]:
    rows = session.execute(f"SELECT {_LINK} FROM memory_messages WHERE {where}", params)
    return list(map(Link._make, rows))


def _record(row: Any, message: BaseMessage | None = None) -> Record:
    key, scope, thread, position, digest, created_at, utc_offset, body = row
    moment = unpack_time(created_at, utc_offset)
    message = load_message(body) if message is None else message
    return Record(key, scope, thread, position, digest, moment, message)
