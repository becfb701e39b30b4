"""Queries on the store's items, and on the namespaces that hold them."""

import json
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from langmem_rolling.storage import sections, threads
from langmem_rolling.storage.columns import among, unpack_text
from langmem_rolling.storage.entries import ITEMS, section_of
from langmem_rolling.storage.protocol import Session

Labels = tuple[str, ...]

_LIVE = "(expires_at IS NULL OR expires_at > ?)"
_COLUMNS = "key, value, fields, created_at, updated_at, ttl, expires_at, scope"
# No text in UTF-8 has this byte.
_LAST_BYTE = b"\xff"


class Namespace(NamedTuple):
    labels: Labels
    scope: int
    owner: int | None
    """The scope of its user."""
    user_id: str | None


class ItemRow(NamedTuple):
    """A row of `memory_items`. Its times are packed."""

    key: str
    data: bytes
    fields: Sequence[str] | None
    """The paths that are indexed, or None for the whole value."""
    created_at: int
    updated_at: int
    ttl: int | None
    expires_at: int | None
    scope: int = 0
    id: int = 0

    @property
    def value(self) -> dict[str, Any]:
        value: dict[str, Any] = json.loads(_decode(self.data))
        return value

    def is_live(self, now: int) -> bool:
        return self.expires_at is None or self.expires_at > now


class Clues(NamedTuple):
    """What the database can cheaply rule items out by. It may let others through."""

    pieces: Sequence[bytes] = ()
    """Each stands somewhere in the value's JSON."""
    bounds: Sequence[tuple[Labels, bool, float]] = ()
    """The keys that lead to a number, whether the bound is its upper one, and that bound."""


_NO_CLUES = Clues()


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def path_of(labels: Labels) -> bytes:
    return encode("".join(f"{label}\0" for label in labels))


def find_namespace(session: Session, labels: Labels) -> Namespace | None:
    return next(iter(_namespaces(session, "path = ?", path_of(labels))), None)


def under(session: Session, prefix: Labels) -> list[Namespace]:
    """Return, in order, the namespaces that begin with these labels."""
    start = path_of(prefix)
    return _namespaces(session, "path >= ? AND path < ?", start, start + _LAST_BYTE)


def owned_by(session: Session, owner: int) -> list[Namespace]:
    return _namespaces(session, "owner = ?", owner)


def lock_namespace(session: Session, labels: Labels) -> Namespace | None:
    """Lock a namespace, if it exists. Writers take them in order, after those of their owners."""
    found = find_namespace(session, labels)
    while found:
        session.lock(found.scope)
        seen, found = found, find_namespace(session, labels)
        if found == seen:
            break
    return found


def open_namespace(session: Session, labels: Labels, owner: int | None) -> Namespace:
    """Lock a namespace, which is created if it is new. An owner replaces the one that it had."""
    while (found := lock_namespace(session, labels)) is None:
        scope = threads.ensure_scope(session, None)
        if not session.execute(
            """INSERT INTO memory_namespaces (scope, path, owner) VALUES (?, ?, ?)
               ON CONFLICT DO NOTHING RETURNING scope""",
            [scope, path_of(labels), owner],
        ):
            session.execute("DELETE FROM memory_scopes WHERE id = ?", [scope])
    if owner not in (None, found.owner):
        session.execute(
            "UPDATE memory_namespaces SET owner = ? WHERE scope = ?", [owner, found.scope]
        )
    return found


def drop_if_empty(session: Session, scope: int) -> None:
    if not session.execute("SELECT 1 FROM memory_items WHERE scope = ? LIMIT 1", [scope]):
        session.execute("DELETE FROM memory_namespaces WHERE scope = ?", [scope])
        session.execute("DELETE FROM memory_scopes WHERE id = ?", [scope])


def insert(session: Session, scope: int, item: ItemRow) -> ItemRow:
    fields = None if item.fields is None else json.dumps(item.fields)
    times = item.created_at, item.updated_at, item.ttl, item.expires_at
    ((row,),) = session.execute(
        f"INSERT INTO memory_items ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?) RETURNING id",
        [encode(item.key), item.data, fields, *times, scope],
    )
    return item._replace(scope=scope, id=row)


def delete(session: Session, scope: int, ids: Collection[int]) -> None:
    """Delete items of a locked namespace, with all that the index keeps of them."""
    if ids:
        chosen, keys = among(session, "id", ids)
        session.execute(f"DELETE FROM memory_items WHERE {chosen}", [keys])
        sections.delete(session, section_of(scope, ITEMS), ids, ids)
        threads.expire_caches(session, scope)


def delete_owned(session: Session, owner: int) -> int:
    """Delete the namespaces of a user whose scope is locked, and return their count of items."""
    count = 0
    for listed in owned_by(session, owner):
        if (namespace := lock_namespace(session, listed.labels)) and namespace.owner == owner:
            rows = session.execute("SELECT id FROM memory_items WHERE scope = ?", [namespace.scope])
            delete(session, namespace.scope, [row for (row,) in rows])
            drop_if_empty(session, namespace.scope)
            count += len(rows)
    return count


def by_key(session: Session, scope: int, key: str) -> ItemRow | None:
    """Return an item, even if it has expired."""
    return next(iter(_items(session, "scope = ? AND key = ?", scope, encode(key))), None)


def by_ids(session: Session, ids: Iterable[int], clues: Clues = _NO_CLUES) -> list[ItemRow]:
    """Return those of the items that fit the clues, in no order."""
    chosen, keys = among(session, "id", ids)
    fitting, params = _fitting(session, clues)
    return _items(session, chosen + fitting, keys, *params)


def newest(
    session: Session,
    scopes: Sequence[int],
    now: int,
    limit: int,
    before: int = 2**62,
    clues: Clues = _NO_CLUES,
) -> list[int]:
    """Return the ids of live items that fit the clues, the last put first."""
    # Only with `=` do the planners read the index in order, and stop at the limit.
    chosen, keys = ("scope = ?", scopes[0]) if len(scopes) == 1 else among(session, "scope", scopes)
    fitting, params = _fitting(session, clues)
    rows = session.execute(
        f"""SELECT id FROM memory_items WHERE {chosen} AND id < ? AND {_LIVE}{fitting}
            ORDER BY id DESC LIMIT ?""",
        [keys, before, now, *params, min(limit, 2**62)],
    )
    return [row for (row,) in rows]


def expired(session: Session, now: int, limit: int) -> list[tuple[Labels, int]]:
    """Return the namespace and the id of items whose time is up."""
    rows = session.execute(
        """SELECT (SELECT path FROM memory_namespaces n WHERE n.scope = i.scope), id
           FROM memory_items i WHERE expires_at <= ? ORDER BY expires_at LIMIT ?""",
        [now, limit],
    )
    return [(_labels(path), row) for path, row in rows]


def still_expired(session: Session, ids: Iterable[int], now: int) -> list[int]:
    chosen, keys = among(session, "id", ids)
    rows = session.execute(
        f"SELECT id FROM memory_items WHERE {chosen} AND NOT {_LIVE}", [keys, now]
    )
    return [row for (row,) in rows]


def renew(session: Session, ids: Iterable[int], now: int) -> None:
    """Start the lifetimes of these items again, in a locked namespace."""
    chosen, keys = among(session, "id", ids)
    session.execute(f"UPDATE memory_items SET expires_at = ttl + ? WHERE {chosen}", [now, keys])


def _fitting(session: Session, clues: Clues) -> tuple[str, list[object]]:
    params: list[object] = list(clues.pieces)
    if session.dialect == "postgres":
        # Its JSON types refuse some strings, so a value can't be parsed there.
        return " AND position(? IN value) > 0" * len(params), params
    conditions = " AND instr(value, ?) > 0" * len(params)
    for keys, is_upper, bound in clues.bounds:
        if all(key.isidentifier() for key in keys):
            # Texts, which may spell numbers, sort after all numbers and so pass either test.
            test = "NOT BETWEEN ? AND 9e999" if is_upper else ">= ?"
            conditions += f" AND json_extract(CAST(value AS TEXT), ?) {test}"
            # SQLite may round a number otherwise than Python does.
            slack = (abs(bound) + 1) * 1e-9
            params += [".".join(["$", *keys]), bound + slack if is_upper else bound - slack]
    return conditions, params


def _namespaces(session: Session, where: str, *params: object) -> list[Namespace]:
    rows = session.execute(
        f"""SELECT path, scope, owner, (SELECT user_id FROM memory_scopes WHERE id = owner)
            FROM memory_namespaces WHERE {where} ORDER BY path""",
        params,
    )
    return [
        Namespace(_labels(path), scope, owner, user and unpack_text(user))
        for path, scope, owner, user in rows
    ]


def _items(session: Session, where: str, *params: object) -> list[ItemRow]:
    rows = session.execute(f"SELECT {_COLUMNS}, id FROM memory_items WHERE {where}", params)
    return [
        ItemRow(_decode(key), data, fields and json.loads(fields), *numbers)
        for key, data, fields, *numbers in rows
    ]


def _labels(path: bytes) -> Labels:
    return tuple(_decode(path).split("\0")[:-1])


def _decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")
