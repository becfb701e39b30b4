"""Works out, once, the lineage of what was stored before lineage was recorded."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator

import ormsgpack

from langmem_rolling.messages.codec import load_message
from langmem_rolling.messages.text import content_text
from langmem_rolling.storage import sections, threads, uploads
from langmem_rolling.storage.columns import place_of, unpack_text
from langmem_rolling.storage.protocol import Session

_TOOLS = ("search_memory", "read_memory", "remember_fact", "forget_fact")
_REF = re.compile(r"\b(archive|fact):([0-9]{1,18})")
_WORD = re.compile(r"[\u3400-\u9fff]{2}|[^\W\u3400-\u9fff]{4,}")
# These facts were known by their words, before a model said how important each is.
_VITAL = re.compile(
    r"allerg|anaphyla|intoleran|diabet|epilep|asthma|pregnan|c(?:o)?eliac|\balways\b|\bnever\b"
    r"|过敏|過敏|糖尿病|癫痫|癲癇|哮喘|怀孕|懷孕",
    re.IGNORECASE,
)


def migrate(session: Session) -> None:
    for thread in [
        threads.get(session, key) for (key,) in session.execute("SELECT id FROM memory_threads")
    ]:
        main = threads.find(session, thread.name) or thread
        for source, made, since in list(_given_to(session, thread)):
            table = "memory_facts" if source % 2 else "memory_messages"
            shared = session.execute(
                f"""SELECT t.scope FROM memory_scopes s, {table} t
                    WHERE s.user_id IS NOT NULL AND s.id <> ? AND t.scope = s.id AND t.id = ?""",
                [main.scope, source // 2],
            )
            _add(session, source, thread.id, made, since, shared[0][0] if shared else 0)
            session.execute_many(
                "INSERT INTO memory_readers (scope, reader) VALUES (?, ?) ON CONFLICT DO NOTHING",
                [(scope, main.scope) for (scope,) in shared],
            )
        if not thread.chain:
            _withhold_forgotten(session, thread)
    for (scope,) in session.execute("SELECT DISTINCT scope FROM memory_facts"):
        _read_facts(session, scope)


def _add(session: Session, *row: int) -> None:
    session.execute("INSERT INTO memory_lineage VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", row)


def _given_to(session: Session, thread: threads.Thread) -> Iterator[tuple[int, int, int]]:
    """Yield each source that a thread's model was given, with any result that quotes it."""
    where, seen = "scope = ? AND thread = ?", set[int]()
    key = [thread.scope, thread.id]
    for (ids,) in session.execute(f"SELECT facts FROM memory_standing WHERE {where}", key):
        yield from ((2 * fact + 1, 0, 0) for fact in json.loads(ids or "[]"))
    rows = session.execute(
        f"""SELECT id, given, speaker FROM memory_messages
            WHERE {where} AND erased = 0 AND (given IS NOT NULL OR role = 'tool') ORDER BY id""",
        key,
    )
    own = {
        2 * row for (row,) in session.execute(f"SELECT id FROM memory_messages WHERE {where}", key)
    }
    for row, given, speaker in rows:
        if given:
            _, _, facts, _, recalled, _ = ormsgpack.unpackb(given)
            sources = {*(2 * fact + 1 for fact in facts), *(2 * one[0] for one in recalled)}
            yield from ((source, 0, row) for source in sources - seen - own)
            seen |= sources
        elif speaker and unpack_text(speaker).endswith(_TOOLS):
            for kind, number in _REF.findall(_text_of(session, thread.scope, row)):
                yield 2 * int(number) + (kind == "fact"), row, row


def _withhold_forgotten(session: Session, thread: threads.Thread) -> None:
    """A forgotten fact's sources were only barred from extraction, as a worker's task still is."""
    key = [thread.scope, thread.id]
    rows = session.execute(
        """SELECT id, position, body FROM memory_messages
           WHERE scope = ? AND thread = ? AND unread = -1 AND erased = 0""",
        key,
    )
    rows = [x for x in rows if "langmem_rolling_task" not in load_message(x[2]).additional_kwargs]
    if not rows:
        return
    ids, positions = [row[0] for row in rows], [row[1] for row in rows]
    sections.delete(session, thread.scope, [place_of(thread.id, at) for at in positions], ids)
    uploads.retract(session, thread, positions)
    session.execute_many(
        "UPDATE memory_messages SET unread = -2 WHERE scope = ? AND id = ?",
        [(thread.scope, row) for row in ids],
    )
    # Any later summary may have taken words from them. The next turn writes these again.
    where = "scope = ? AND thread = ?"
    for table in ("memory_summaries", "memory_working_notes"):
        session.execute(f"DELETE FROM {table} WHERE {where}", key)
    session.execute("UPDATE memory_threads SET epoch = epoch + 1 WHERE id = ?", [thread.id])
    threads.expire_caches(session, thread.scope)


def _read_facts(session: Session, scope: int) -> None:
    """Tie each extracted fact to the earlier ones that have a word of it which its sources lack."""
    holders: defaultdict[str, list[int]] = defaultdict(list)
    sql = "SELECT id, text, stated FROM memory_facts WHERE scope = ? ORDER BY id"
    for fact, stored, stated in session.execute(sql, [scope]):
        text = unpack_text(stored)
        if _VITAL.search(text):
            sql = "UPDATE memory_facts SET importance = 3, lasting = 1 WHERE scope = ? AND id = ?"
            session.execute(sql, [scope, fact])
        sql = "SELECT message FROM memory_fact_sources WHERE scope = ? AND fact = ?"
        said = " ".join(
            _text_of(session, scope, row) for (row,) in session.execute(sql, [scope, fact])
        )
        for word in set(_WORD.findall(text.casefold())) - {"user", "用户", "用戶"}:
            # A word that many facts share is no sign of borrowing.
            if not stated and word[:4] not in said.casefold() and len(holders[word]) <= 3:
                for earlier in holders[word]:
                    _add(session, 2 * earlier + 1, 0, fact, 0, 0)
            holders[word].append(fact)


def _text_of(session: Session, scope: int, row: int) -> str:
    sql = "SELECT body FROM memory_messages WHERE scope = ? AND id = ? AND erased = 0"
    return " ".join(
        content_text(load_message(body)) for (body,) in session.execute(sql, [scope, row])
    )
