"""Chooses the facts that stand in a thread's window."""

from collections.abc import Callable

from langmem_rolling.facts.related import related
from langmem_rolling.recall.strength import strength
from langmem_rolling.settings import Settings
from langmem_rolling.storage import facts, threads
from langmem_rolling.storage.facts import FactRow
from langmem_rolling.storage.protocol import Database, Session
from langmem_rolling.storage.threads import Thread

FADED = 0.125
"""Below this strength, three half-lives, a fact leaves the window. It can still be recalled."""

_CANDIDATES = 400
_RECALLED = 5
# What a term scores when ten facts share it.
_LEAST_RELEVANCE = 0.1


def strength_of(fact: FactRow, settings: Settings) -> float:
    if fact.stated or settings.half_life is None:
        return 1.0
    return strength(settings.now() - fact.mentioned_at, settings.half_life, fact.mentions)


def held(session: Session, thread: Thread) -> tuple[bool, list[FactRow] | None]:
    """Return whether facts were ever chosen for a thread, and the choice if it is still true."""
    ever, ids = facts.standing(session, thread)
    if not ids:
        return ever, None if ids is None else []
    rows = {fact.id: fact for fact in facts.by(session, thread.scope, "id", ids) if fact.is_current}
    return ever, [rows[key] for key in ids] if len(rows) == len(ids) else None


def choose(
    database: Database, thread: Thread, settings: Settings, room: int, count: Callable[[str], int]
) -> list[FactRow]:
    """Choose the strongest facts that fit, and hold them until the next compaction."""
    with database.write() as session:
        thread = threads.locked(session, thread)
        rated = [
            (strength_of(fact, settings), fact)
            for fact in facts.freshest(session, thread.scope, _CANDIDATES)
        ]
        rated.sort(
            key=lambda p: (p[0], bool(p[1].stated), p[1].mentioned_at, p[1].id), reverse=True
        )
        chosen = []
        for rating, fact in rated:
            if rating >= FADED and room > 0 and (size := count(fact.text) + 2) <= room:
                chosen.append(fact)
                room -= size
        facts.set_standing(session, thread, [fact.id for fact in chosen])
    return chosen


def recalled(
    session: Session, thread: Thread, question: str, shown: list[FactRow]
) -> list[FactRow]:
    """Return the facts that a question bears on and that the window doesn't show."""
    standing = {fact.id for fact in shown}
    found = related(session, thread.scope, question[:2_000], _RECALLED + len(shown))
    relevant = [f for f, score in found if score >= _LEAST_RELEVANCE and f.id not in standing]
    return relevant[:_RECALLED]
