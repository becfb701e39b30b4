"""Queries on entries: what ranking knows of each message, fact or item that can be recalled.

The index has a section for each scope and kind of entry. Its tables keep that in their `scope`
column, and an entry's `message` column holds the row id of whatever it stands for.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from langmem_rolling.storage.columns import (
    DAY,
    POSITION_BITS,
    WITHIN,
    Bounds,
    Ints,
    among,
    as_table,
    unpack_text,
)
from langmem_rolling.storage.protocol import Session

KINDS = MESSAGES, FACTS, ITEMS = 0, 1, 2
"""The kinds of entry."""

LONGEST_SPAN = 31 * DAY
"""The longest time that an entry can be noted as speaking of."""

_KIND_SHIFT = 48


def section_of(scope: int, kind: int) -> int:
    """Return the section that holds a scope's entries of one kind. That of messages is `scope`."""
    return kind << _KIND_SHIFT | scope


def scope_and_kind(section: int) -> tuple[int, int]:
    return section & (1 << _KIND_SHIFT) - 1, section >> _KIND_SHIFT


class Entry(NamedTuple):
    """A row of `memory_entries`, without its section and batch."""

    place: int
    message: int
    length: int
    speaker: int
    traits: int
    created_at: int
    embedder: int = 0


class Candidates(NamedTuple):
    """Entries by column, in the order of their places, with what their strength rests on."""

    place: Ints
    message: Ints
    length: Ints
    speaker: Ints
    traits: Ints
    created_at: Ints
    mentioned_at: Ints
    mentions: Ints


def insert(session: Session, scope: int, batch: int, entries: Sequence[Entry]) -> None:
    session.execute_many(
        f"""INSERT INTO memory_entries (scope, batch, {", ".join(Entry._fields)})
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)""",
        [(scope, batch, *entry) for entry in entries],
    )
    for speaker in {entry.speaker for entry in entries} - {0}:
        session.execute(
            "INSERT INTO memory_speakers (scope, speaker) VALUES (?, ?) ON CONFLICT DO NOTHING",
            [scope, speaker],
        )


def delete(
    session: Session, scope: int, places: Iterable[int], messages: Iterable[int]
) -> list[tuple[int, int, int]]:
    """Delete these messages' entries, and return the place, batch and length of each."""
    at_place, place_keys = among(session, "place", places)
    of_message, message_keys = among(session, "message", messages)
    rows = session.execute(
        f"""DELETE FROM memory_entries WHERE scope = ? AND {at_place} AND {of_message}
            RETURNING place, batch, length, speaker""",
        [scope, place_keys, message_keys],
    )
    for speaker in {row[3] for row in rows} - {0}:
        session.execute(
            """DELETE FROM memory_speakers WHERE scope = ? AND speaker = ? AND NOT EXISTS (
                   SELECT 1 FROM memory_entries WHERE scope = ? AND speaker = ?)""",
            [scope, speaker] * 2,
        )
    if rows:
        at_place, place_keys = among(session, "place", [row[0] for row in rows])
        session.execute(
            f"DELETE FROM memory_entry_days WHERE scope = ? AND {at_place}", [scope, place_keys]
        )
    return [row[:3] for row in rows]


def in_batches(session: Session, section: int, start: int, stop: int, limit: int) -> list[Entry]:
    """Return the oldest entries of the batches from `start` up to `stop`."""
    rows = session.execute(
        f"""SELECT {", ".join(Entry._fields)} FROM memory_entries
            WHERE scope = ? AND batch >= ? AND batch < ? ORDER BY batch, place LIMIT ?""",
        [section, start, stop, limit],
    )
    return list(map(Entry._make, rows))


def insert_days(session: Session, section: int, days: Iterable[tuple[int, int, int]]) -> None:
    """Note which days entries speak of: each as a place, and a moment in the first and last day."""
    session.execute_many(
        "INSERT INTO memory_entry_days (scope, place, first_at, last_at) VALUES (?, ?, ?, ?)",
        [(section, *row) for row in days],
    )


def speaking_of(session: Session, scope: int, days: Bounds, limit: int) -> dict[int, int]:
    """Return the places that speak of a time within the bounds, each with that time's length."""
    rows = session.execute(
        """SELECT place, min(last_at - first_at) AS span FROM memory_entry_days
           WHERE scope = ? AND first_at >= ? AND first_at < ? AND last_at >= ?
           GROUP BY place + 0, place ORDER BY span, place DESC LIMIT ?""",
        [scope, days.since - LONGEST_SPAN, days.until, days.since, limit],
    )
    return {place: span + DAY for place, span in rows}


def times(session: Session, scope: int) -> tuple[Ints, Ints]:
    """Return all of a scope's places, in order, and when each was said."""
    rows = session.execute(
        "SELECT place, created_at FROM memory_entries WHERE scope = ? ORDER BY place", [scope]
    )
    places, moments = np.array(rows, np.int64).reshape(-1, 2).T
    return places, moments


def candidates(session: Session, scope: int, places: Iterable[int]) -> Candidates:
    """Return the entries at those of the places that have one."""
    chosen, keys = among(session, "e.place", places)
    # CROSS JOIN fixes SQLite's join order, which it has no statistics to choose.
    rows = session.execute(
        f"""SELECT e.{", e.".join(Candidates._fields[:-2])}, m.mentioned_at, m.mentions
            FROM memory_entries e CROSS JOIN memory_messages m
            WHERE e.scope = ? AND {chosen} AND m.scope = e.scope AND m.id = e.message
            ORDER BY e.place""",
        [scope, keys],
    )
    return Candidates(*np.array(rows, np.int64).reshape(-1, len(Candidates._fields)).T)


def dated(
    session: Session, scope: int, bounds: Bounds, limit: int = 2**62, traits: int = 0
) -> Ints:
    """Return the places within the bounds whose entries have all these traits, newest first."""
    # `place + 0` keeps the planner on the index of times.
    rows = session.execute(
        f"""SELECT place FROM memory_entries
            WHERE scope = ? AND {WITHIN.replace("place", "place + 0")} AND (traits & ?) = ?
            ORDER BY created_at DESC LIMIT ?""",
        [scope, *bounds, traits, traits, limit],
    )
    return np.array([place for (place,) in rows], np.int64)


def indexed(session: Session, scope: int, messages: Iterable[int]) -> set[int]:
    """Return those of the messages that have an entry, and so may be recalled."""
    chosen, keys = among(session, "m.id", messages)
    rows = session.execute(
        f"""SELECT m.id FROM memory_messages m CROSS JOIN memory_entries e
            WHERE m.scope = ? AND {chosen} AND e.scope = m.scope AND e.message = m.id
              AND e.place = (m.thread << {POSITION_BITS}) + m.position""",
        [scope, keys],
    )
    return {message for (message,) in rows}


def speakers(session: Session, scope: int, names: Iterable[int]) -> set[int]:
    """Return those of the hashed names under which someone speaks in the scope."""
    chosen, keys = among(session, "speaker", names)
    rows = session.execute(
        f"SELECT speaker FROM memory_speakers WHERE scope = ? AND {chosen}", [scope, keys]
    )
    return {speaker for (speaker,) in rows}


def unembedded(session: Session, scope: int, embedders: range, limit: int) -> list[int]:
    """Return the messages that have none of these embedders' vectors, the latest first."""
    found: list[int] = []
    # Unlike `<>`, each of these is a range of the index.
    for side, embedder in (("<", embedders.start), (">=", embedders.stop)):
        rows = session.execute(
            f"""SELECT message FROM memory_entries WHERE scope = ? AND embedder {side} ?
                ORDER BY embedder DESC, place DESC LIMIT ?""",
            [scope, embedder, limit - len(found)],
        )
        found += [message for (message,) in rows]
    return found


def with_unembedded(session: Session, sections: Iterable[int], embedders: range) -> list[int]:
    """Return those of the sections in which `unembedded` would find anything."""
    table, keys = as_table(session, sections)
    has = "EXISTS (SELECT 1 FROM memory_entries WHERE scope = value AND embedder {} ?)".format
    rows = session.execute(
        f"SELECT value FROM {table} WHERE {has('<')} OR {has('>=')}",
        [keys, embedders.start, embedders.stop],
    )
    return [section for (section,) in rows]


def mark_embedded(session: Session, scope: int, embedder: int, places: Iterable[int]) -> set[int]:
    """Note that entries have this embedder's vectors. Return the places that didn't before."""
    chosen, keys = among(session, "place", places)
    rows = session.execute(
        f"""UPDATE memory_entries SET embedder = ?
            WHERE scope = ? AND {chosen} AND embedder + 0 <> ? RETURNING place""",
        [embedder, scope, keys, embedder],
    )
    return {place for (place,) in rows}


def mention(session: Session, scope: int, messages: Collection[int], at: int, before: int) -> None:
    """Count a mention at a packed time, for the messages last mentioned before another."""
    chosen, keys = among(session, "id", messages)
    session.execute(
        f"""UPDATE memory_messages SET mentioned_at = ?, mentions = mentions + 1
            WHERE scope = ? AND {chosen} AND erased = 0 AND mentioned_at < ?""",
        [at, scope, keys, before],
    )


def digests(session: Session, scope: int, messages: Iterable[int]) -> dict[int, int]:
    """Return the digests of those of the messages that are on a current branch and not erased."""
    chosen, keys = among(session, "id", messages)
    rows = session.execute(
        f"""SELECT id, digest FROM memory_messages
            WHERE scope = ? AND {chosen} AND active = 1 AND erased = 0""",
        [scope, keys],
    )
    return dict(rows)


def thread_names(session: Session, threads: Iterable[int]) -> dict[int, str]:
    chosen, keys = among(session, "id", threads)
    rows = session.execute(f"SELECT id, name FROM memory_threads WHERE {chosen}", [keys])
    return {key: unpack_text(name) for key, name in rows}
