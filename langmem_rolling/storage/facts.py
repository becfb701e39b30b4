"""Queries on facts, their sources and successions, and the messages not yet read for them."""

import json
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, fields, replace
from datetime import datetime
from typing import Any

from langmem_rolling.storage import sections
from langmem_rolling.storage.columns import among, pack_text, pack_time, unpack_text, unpack_time
from langmem_rolling.storage.entries import FACTS, section_of
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread

EXTRACTED, STATED, STATED_IN_A_TURN, DIARY = 0, 1, 2, 3
"""The values of `stated`. A diary entry is kept, found and erased as a fact is."""
READ, BARRED, WITHHELD = 0, -1, -2
"""The values of a message's `unread`, other than 1. A barred one is a task that an agent wrote."""
MINOR, NOTABLE, VITAL = 1, 2, 3
"""The values of `importance`."""

REF_PREFIX = "fact:"

_OTHERS = """FROM memory_threads WHERE scope = ? AND id <> ? AND updated_at IS NOT NULL
             ORDER BY updated_at DESC, head DESC"""
_BESIDE = f"COALESCE((SELECT head {_OTHERS} LIMIT 1), 0)"


@dataclass(frozen=True)
class FactRow:
    """A row of `memory_facts`."""

    text: str
    digest: int
    stated: int
    valid_from: datetime
    mentioned_at: datetime
    mentions: int = 0
    supported: bool = True
    is_current: bool = True
    pinned: bool = False
    metadata: str | None = None
    """A JSON object."""
    id: int = 0
    importance: int = NOTABLE
    lasting: bool = False
    expires_at: datetime | None = None
    field: str | None = None
    """The profile's field. The text is then its name, a colon, a space and its value."""
    contradicts: int | None = None
    diary_of: int | None = None

    @property
    def ref(self) -> str:
        """The fact's public id."""
        return f"{REF_PREFIX}{self.id}"

    @property
    def line(self) -> str:
        """The fact as a model is told it."""
        doubt = " [contradicts an earlier statement: ask which holds]" if self.contradicts else ""
        return self.text + doubt


_COLUMNS = [field.name for field in fields(FactRow)]
_CHANGING = [name for name in _COLUMNS if name not in ("id", "text", "digest", "valid_from")]
_UNPACKED: dict[str, Callable[[Any], object]] = {
    "text": unpack_text,
    **dict.fromkeys(("valid_from", "mentioned_at", "expires_at"), unpack_time),
    **dict.fromkeys(("supported", "is_current", "pinned", "lasting"), bool),
}


def insert(session: Session, scope: int, fact: FactRow) -> FactRow:
    columns = ["digest", "valid_from", *_CHANGING]
    ((key,),) = session.execute(
        f"""INSERT INTO memory_facts (scope, text, {", ".join(columns)})
            VALUES (?, ?{", ?" * len(columns)}) RETURNING id""",
        [scope, pack_text(fact.text), *(_packed(getattr(fact, name)) for name in columns)],
    )
    return replace(fact, id=key)


def update(session: Session, scope: int, fact: FactRow) -> None:
    sql = f"UPDATE memory_facts SET {' = ?, '.join(_CHANGING)} = ? WHERE scope = ? AND id = ?"
    session.execute(sql, [*(_packed(getattr(fact, name)) for name in _CHANGING), scope, fact.id])


def delete(session: Session, scope: int, ids: Collection[int]) -> None:
    sections.delete(session, section_of(scope, FACTS), ids, ids)
    _on_rows(session, "DELETE FROM memory_facts", scope, "id", ids)
    _on_rows(session, "DELETE FROM memory_fact_sources", scope, "fact", ids)
    _on_rows(session, "DELETE FROM memory_fact_successions", scope, "earlier", ids)
    _on_rows(session, "DELETE FROM memory_fact_successions", scope, "later", ids)
    _on_rows(session, "UPDATE memory_facts SET contradicts = NULL", scope, "contradicts", ids)


def every(session: Session, scope: int) -> list[FactRow]:
    return _select(session, "scope = ? AND diary_of IS NULL ORDER BY id", scope)


def diary(session: Session, scope: int, threads: Iterable[int]) -> list[FactRow]:
    """Return the diary entries of these threads."""
    chosen, keys = among(session, "diary_of", threads)
    return _select(session, f"scope = ? AND diary_of IS NOT NULL AND {chosen}", scope, keys)


def of_profile(session: Session, scope: int) -> list[FactRow]:
    where = f"scope = ? AND is_current = 1 AND importance = {VITAL} AND field IS NOT NULL"
    return _select(session, f"{where} ORDER BY mentioned_at, id", scope)


def most_important(session: Session, scope: int, limit: int) -> list[FactRow]:
    where = "scope = ? AND is_current = 1 AND diary_of IS NULL"
    order = "ORDER BY importance DESC, lasting DESC, id DESC"
    return _select(session, f"{where} {order} LIMIT ?", scope, limit)


def by(session: Session, scope: int, column: str, values: Iterable[int]) -> list[FactRow]:
    """Return the facts whose `id` or `digest` is among the values."""
    chosen, keys = among(session, column, values)
    return _select(session, f"scope = ? AND {chosen}", scope, keys)


def scope_of(session: Session, fact: int) -> int | None:
    rows = session.execute("SELECT scope FROM memory_facts WHERE id = ?", [fact])
    return rows[0][0] if rows else None


def freshest(session: Session, scope: int, limit: int) -> list[FactRow]:
    """Return the current facts that were mentioned last, up to `limit` of each kind."""
    where = "scope = ? AND is_current = 1 AND stated = ? ORDER BY mentioned_at DESC LIMIT ?"
    kinds = (STATED, STATED_IN_A_TURN, EXTRACTED)
    return [fact for kind in kinds for fact in _select(session, where, scope, kind, limit)]


def pinned(session: Session, scope: int) -> list[FactRow]:
    return _select(session, "scope = ? AND pinned = 1 AND is_current + 0 = 1 ORDER BY id", scope)


def superseded_from(session: Session, scope: int, messages: Iterable[int]) -> list[tuple[int, int]]:
    """Return (fact, message) where one of the messages gave a fact that is now superseded."""
    chosen, keys = among(session, "s.message", messages)
    return session.execute(
        f"""SELECT s.fact, s.message FROM memory_fact_sources s CROSS JOIN memory_facts f
            WHERE s.scope = ? AND {chosen} AND f.scope = s.scope AND f.id = s.fact
              AND f.is_current + 0 = 0 AND f.supported = 1 AND f.diary_of IS NULL""",
        [scope, keys],
    )


def add_sources(session: Session, scope: int, fact: int, messages: Iterable[int]) -> None:
    sql = "INSERT INTO memory_fact_sources (scope, fact, message) VALUES (?, ?, ?)"
    session.execute_many(f"{sql} ON CONFLICT DO NOTHING", [(scope, fact, key) for key in messages])


def sources(
    session: Session, scope: int, column: str, values: Iterable[int]
) -> list[tuple[int, int, bool]]:
    """Return (fact, message, is on a current branch) where `fact` or `message` is among values."""
    chosen, keys = among(session, f"s.{column}", values)
    rows = session.execute(
        f"""SELECT s.fact, s.message,
                   (SELECT active FROM memory_messages m
                    WHERE m.scope = s.scope AND m.id = s.message AND m.erased = 0)
            FROM memory_fact_sources s WHERE s.scope = ? AND {chosen}""",
        [scope, keys],
    )
    return [(fact, message, active == 1) for fact, message, active in sorted(rows)]


def add_successions(session: Session, scope: int, pairs: Iterable[tuple[int, int]]) -> None:
    """Note of each pair that the second fact supersedes the first."""
    sql = "INSERT INTO memory_fact_successions (scope, earlier, later) VALUES (?, ?, ?)"
    session.execute_many(f"{sql} ON CONFLICT DO NOTHING", [(scope, *pair) for pair in pairs])


def successions(
    session: Session, scope: int, column: str, ids: Iterable[int]
) -> list[tuple[int, int]]:
    """Return the (earlier, later) pairs whose `earlier` or `later` is among these facts."""
    sql = "SELECT earlier, later FROM memory_fact_successions"
    return _on_rows(session, sql, scope, column, ids)


def unread(session: Session, scope: int, limit: int, newest: bool, but_for: int) -> list[int]:
    """Return the ids of the user's unread messages, but for a thread's, oldest or newest first."""
    order = "DESC" if newest else "ASC"
    rows = session.execute(
        f"""SELECT id FROM memory_messages m
            WHERE scope = ? AND unread = 1 AND role = 'user' AND active = 1 AND erased = 0
              AND thread <> ?
            ORDER BY created_at {order}, id {order} LIMIT ?""",
        [scope, but_for, limit],
    )
    return [key for (key,) in rows]


def read_states(session: Session, scope: int, ids: Iterable[int]) -> dict[int, int]:
    """Return `unread` for each of these messages."""
    return dict(_on_rows(session, "SELECT id, unread FROM memory_messages", scope, "id", ids))


def mark(session: Session, scope: int, ids: Iterable[int], state: int) -> None:
    """Set messages' `unread`. A barred or withheld message stays so."""
    chosen, keys = among(session, "id", ids)
    sql = f"UPDATE memory_messages SET unread = ? WHERE scope = ? AND {chosen} AND unread >= 0"
    session.execute(sql, [state, scope, keys])


def mark_unread(session: Session, scope: int, ids: Iterable[int]) -> None:
    mark(session, scope, ids, 1)


def said_in(session: Session, scope: int, thread: int, limit: int, *, newest: bool) -> list[int]:
    """Return the row ids of the user's first or last messages in a thread."""
    rows = session.execute(
        f"""SELECT id FROM memory_messages
            WHERE scope = ? AND thread = ? AND active = 1 AND role = 'user' AND erased = 0
              AND unread >= 0 ORDER BY position {"DESC" if newest else "ASC"} LIMIT ?""",
        [scope, thread, limit],
    )
    return [key for (key,) in rows]


def replies_before(session: Session, scope: int, ids: Iterable[int]) -> dict[int, int]:
    """Return the row id of the reply that each of these messages follows, unless it is withheld."""
    chosen, keys = among(session, "m.id", ids)
    rows = session.execute(
        f"""SELECT m.id, p.id FROM memory_messages m CROSS JOIN memory_messages p
            WHERE m.scope = ? AND {chosen} AND p.scope = m.scope AND p.id = m.parent
              AND p.role = 'assistant' AND p.unread >= 0""",
        [scope, keys],
    )
    return dict(rows)


def said_in_groups(session: Session, scope: int, ids: Iterable[int]) -> set[int]:
    """Return those of some named messages in whose thread someone else speaks as a user too."""
    threads = dict(_on_rows(session, "SELECT id, thread FROM memory_messages", scope, "id", ids))
    other = f"""SELECT 1 FROM memory_messages m CROSS JOIN memory_messages o
               WHERE m.scope = ? AND m.id = ? AND o.scope = m.scope AND o.thread = m.thread
                 AND o.role = 'user' AND o.erased = 0 AND o.unread <> {BARRED}
                 AND lower(COALESCE(o.speaker, '')) <> lower(m.speaker) LIMIT 1"""
    samples = {thread: key for key, thread in threads.items()}
    groups = {thread for thread, key in samples.items() if session.execute(other, [scope, key])}
    return {key for key, thread in threads.items() if thread in groups}


def latest_others(session: Session, scope: int, thread: int, limit: int) -> list[int]:
    """Return the row ids of the user's other threads that were used last."""
    rows = session.execute(f"SELECT id {_OTHERS} LIMIT ?", [scope, thread, limit])
    return [key for (key,) in rows]


def standing(session: Session, thread: Thread) -> tuple[bool, list[int] | None]:
    """Return whether the user has stayed in a thread since its facts were chosen, and those."""
    key = [thread.scope, thread.id]
    rows = session.execute(
        f"""SELECT COALESCE(beside, 0) = {_BESIDE}, facts FROM memory_standing
            WHERE scope = ? AND thread = ?""",
        key * 2,
    )
    has_stayed, chosen = rows[0] if rows else (False, None)
    return bool(has_stayed), json.loads(chosen) if chosen else None


def set_standing(session: Session, thread: Thread, ids: list[int]) -> None:
    key = [thread.scope, thread.id]
    session.execute(
        f"""INSERT INTO memory_standing (scope, thread, facts, beside) VALUES (?, ?, ?, {_BESIDE})
            ON CONFLICT (scope, thread)
            DO UPDATE SET facts = excluded.facts, beside = excluded.beside""",
        [*key, json.dumps(ids), *key],
    )


def expire_standing(session: Session, scope: int, but_for: int = 0) -> None:
    sql = """UPDATE memory_standing SET facts = NULL
             WHERE scope = ? AND facts IS NOT NULL AND thread <> ?"""
    session.execute(sql, [scope, but_for])


def delete_standing(session: Session, thread: Thread) -> None:
    sql = "DELETE FROM memory_standing WHERE scope = ? AND thread = ?"
    session.execute(sql, [thread.scope, thread.id])


def _on_rows(session: Session, sql: str, scope: int, column: str, ids: Iterable[int]) -> list[Any]:
    """Run a statement on those of a scope's rows that have one of the ids in a column."""
    chosen, keys = among(session, column, ids)
    return session.execute(f"{sql} WHERE scope = ? AND {chosen}", [scope, keys])


def _packed(value: object) -> object:
    if isinstance(value, datetime):
        return pack_time(value)
    return int(value) if isinstance(value, bool) else value


def _select(session: Session, where: str, *params: object) -> list[FactRow]:
    rows = session.execute(f"SELECT {', '.join(_COLUMNS)} FROM memory_facts WHERE {where}", params)
    return [FactRow(*map(_unpacked, _COLUMNS, row)) for row in rows]


def _unpacked(column: str, value: object) -> Any:
    return _UNPACKED[column](value) if value is not None and column in _UNPACKED else value
