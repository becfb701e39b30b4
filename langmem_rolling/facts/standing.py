"""Chooses the facts that stand in a thread's window."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from langmem_rolling.facts import diary
from langmem_rolling.recall.strength import strength
from langmem_rolling.settings import Settings
from langmem_rolling.storage import facts, lineage, threads
from langmem_rolling.storage.facts import MINOR, VITAL, FactRow
from langmem_rolling.storage.protocol import Database, Session
from langmem_rolling.storage.threads import Thread

FADED = 0.125
"""Below this strength, three half-lives, a fact leaves the window. It can still be recalled."""

_CANDIDATES = 400
# The tokens of a fact's date and dash.
_LINE = 10


def strength_of(fact: FactRow, settings: Settings) -> float:
    if (fact.stated and not fact.diary_of) or fact.pinned or settings.half_life is None:
        return 1.0
    return strength(settings.now() - fact.mentioned_at, settings.half_life, fact.mentions)


def with_owner(session: Session, thread: Thread) -> Thread:
    """Return a thread as its facts are kept: a chain takes its parent's user and scope."""
    if parent := thread.chain and threads.find(session, thread.name):
        return replace(thread, user_id=parent.user_id, scope=parent.scope)
    return thread


def held(
    session: Session, thread: Thread, *, even_if_left: bool = False
) -> tuple[bool, list[FactRow] | None]:
    """Return whether the user has stayed in a thread since its facts were chosen, and that choice.

    The choice is None if it has to be made again.
    """
    if (thread := with_owner(session, thread)).user_id is None:
        return True, []
    has_stayed, ids = facts.standing(session, thread)
    if not (has_stayed or even_if_left) or ids is None:
        return has_stayed, None
    if not ids:
        return has_stayed, []
    rows = {fact.id: fact for fact in facts.by(session, thread.scope, "id", ids) if fact.is_current}
    return has_stayed, [rows[key] for key in ids] if len(rows) == len(ids) else None


def strongest(
    session: Session,
    scope: int,
    settings: Settings,
    room: int,
    count: Callable[[str], int],
    others: Sequence[int] = (),
    label: int = 0,
) -> list[FactRow]:
    """Return the pinned facts, and what fits with them in `room`, the most important first.

    The diary entries of the threads in `others` come last. Each fact takes `label` more tokens.
    """
    chosen = {fact.id: fact for fact in facts.pinned(session, scope)}
    line = _LINE + label
    room -= sum(count(fact.text) + line for fact in chosen.values())

    def take(candidates: Iterable[FactRow], most: int) -> int:
        left = most
        for fact in candidates:
            if fact.id not in chosen and left > line and (size := count(fact.text) + line) <= left:
                chosen[fact.id] = fact
                left -= size
        return most - left

    ranked = _ranked(session, scope, settings)
    room -= take((fact for fact in ranked if fact.importance == VITAL), room * 2 // 3)
    entries = diary.to_show(session, scope, list(others))
    room -= take((entry for entry in entries if strength_of(entry, settings) >= FADED), room // 2)
    take(ranked, room)
    return sorted(chosen.values(), key=lambda fact: bool(fact.diary_of))


def _ranked(session: Session, scope: int, settings: Settings) -> list[FactRow]:
    """Return the facts that have neither faded nor expired, in the order that they get room."""
    now, ranks = settings.now(), {}
    candidates = facts.most_important(session, scope, _CANDIDATES)
    for fact in candidates + facts.freshest(session, scope, _CANDIDATES):
        rating, is_stated = strength_of(fact, settings), bool(fact.stated)
        never_fades = fact.importance == VITAL or (fact.lasting and fact.importance > MINOR)
        if (never_fades or rating >= FADED) and not (fact.expires_at and fact.expires_at < now):
            kind = bool(fact.field), fact.importance, fact.lasting or is_stated
            ranks[fact] = kind, rating, is_stated, fact.mentioned_at, fact.id
    return sorted(ranks, key=ranks.__getitem__, reverse=True)


def beside(session: Session, settings: Settings, scope: int, thread: int) -> list[int]:
    """Return the threads whose diary entries a thread is given."""
    return facts.latest_others(session, scope, thread, diary.LATEST) if settings.keeps_diary else []


def choose(
    database: Database, thread: Thread, settings: Settings, room: int, count: Callable[[str], int]
) -> list[FactRow]:
    """Choose a window's facts and diary, and hold them until there is a reason to choose again."""
    with database.write() as session:
        thread = with_owner(session, threads.locked(session, with_owner(session, thread)))
        # A sub-agent is given none of its user's conversations.
        others = [] if thread.chain else beside(session, settings, thread.scope, thread.id)
        diary.catch_up(session, thread.scope, others)
        chosen = strongest(session, thread.scope, settings, room, count, others)
        facts.set_standing(session, thread, [fact.id for fact in chosen])
        given = (lineage.fact_key(fact.id) for fact in chosen)
        lineage.add(session, [lineage.Edge(key, thread.id, 0, thread.head or 0) for key in given])
    return chosen
