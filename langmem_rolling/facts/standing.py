"""Chooses the facts that stand in a thread's window."""

from collections.abc import Callable, Collection, Sequence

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


def strongest(
    session: Session, scope: int, settings: Settings, room: int, count: Callable[[str], int]
) -> list[FactRow]:
    """Return the strongest facts that fit in `room` tokens, without the faded ones."""
    rated = [(strength_of(f, settings), f) for f in facts.freshest(session, scope, _CANDIDATES)]
    rated.sort(key=lambda p: (p[0], bool(p[1].stated), p[1].mentioned_at, p[1].id), reverse=True)
    chosen = []
    for rating, fact in rated:
        if rating >= FADED and room > 0 and (size := count(fact.text) + 2) <= room:
            chosen.append(fact)
            room -= size
    return chosen


def choose(
    database: Database, thread: Thread, settings: Settings, room: int, count: Callable[[str], int]
) -> list[FactRow]:
    """Choose a window's facts, and hold them until the next compaction."""
    with database.write() as session:
        thread = threads.locked(session, thread)
        chosen = strongest(session, thread.scope, settings, room, count)
        facts.set_standing(session, thread, [fact.id for fact in chosen])
    return chosen


def recalled(
    session: Session, scope: int, question: str, standing: Sequence[FactRow], shown: Collection[int]
) -> list[FactRow]:
    """Return the facts that a question bears on, unless the window shows them or their source."""
    if not facts.any_in(session, scope):
        return []
    found = related(session, scope, question[:2_000], _RECALLED + len(standing))
    relevant = [f for f, score in found if score >= _LEAST_RELEVANCE and f not in standing]
    sources = facts.sources(session, scope, "fact", [f.id for f in relevant]) if relevant else []
    in_sight = {fact for fact, message, _ in sources if message in shown}
    return [fact for fact in relevant if fact.id not in in_sight][:_RECALLED]
