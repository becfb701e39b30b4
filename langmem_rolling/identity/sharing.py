"""The other ids, such as a team's, whose facts and messages a user also reads."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from heapq import merge

from langchain_core.runnables import RunnableConfig

from langmem_rolling._internal.core import Core
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.facts import standing
from langmem_rolling.identity.callers import Caller, bound_user, check_id, check_user, optional_id
from langmem_rolling.identity.ownership import access_of
from langmem_rolling.recall.excerpts import shared_by
from langmem_rolling.storage import threads
from langmem_rolling.storage.facts import FactRow
from langmem_rolling.types import Hit

MAX_SHARED_IDS = 100


@dataclass(frozen=True)
class SharedFact(FactRow):
    """A shared id's fact as a window shows it: its text begins by saying whose it is."""

    shared_id: str = ""


def shared_ids(core: Core, user_id: str | None) -> list[str]:
    """Return the shared ids that a user reads now. Call it outside any transaction."""
    if core.settings.shared_ids is None or not user_id:
        return []
    given = core.settings.shared_ids(user_id) or ()
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise InvalidInputError(f"shared_ids must return a list of ids, not {given!r:.80}.")
    ids = sorted({check_id("A shared id", shared_id) for shared_id in given} - {user_id})
    if len(ids) > MAX_SHARED_IDS:
        raise InvalidInputError(
            f"shared_ids gave {len(ids):,} ids for one user, and each is searched at every turn. "
            f"Give at most {MAX_SHARED_IDS}."
        )
    return ids


def acting_user(
    core: Core, user_id: object, *, reads: bool = False, config: RunnableConfig | None = None
) -> str | None:
    """Return whom a call is for: the user that it names, or else the one that its run is held to.

    Such a run can name nobody else, unless it only `reads` and they are shared with its user.
    """
    named, bound = optional_id("user_id", user_id), bound_user(core.settings, config)
    check_user(bound, named, shared_ids(core, bound) if reads and named != bound else ())
    return named or bound


def scopes(core: Core, user_id: str | None) -> dict[int, str]:
    """Return `shared_ids` by scope."""
    if not (ids := shared_ids(core, user_id)):
        return {}
    with core.database.read() as session:
        return {scope: name for name in ids if (scope := threads.find_scope(session, name))}


def merged(own: Sequence[Hit], shared: Sequence[Hit], shared_id: str) -> list[Hit]:
    """Return one list, best first, in which a shared id's hits are labelled with it."""
    theirs = [replace(hit, shared_id=shared_id) for hit in shared]
    return list(merge(own, theirs, key=lambda hit: -hit.score))


def labelled(facts: Iterable[FactRow], shared_id: str) -> list[FactRow]:
    shared = (SharedFact(**vars(fact), shared_id=shared_id) for fact in facts)
    return [replace(fact, text=shared_by(shared_id) + fact.text) for fact in shared]


def cite(fact: FactRow) -> dict[str, str | None]:
    """Return a window's fact, shared or not, as `Explanation.to_dict` gives one."""
    shared_id = fact.shared_id if isinstance(fact, SharedFact) else None
    text = fact.text.removeprefix(shared_by(shared_id))
    return {"id": fact.ref, "text": text, "shared_id": shared_id}


def standing_facts(
    core: Core, shared: dict[int, str], room: int, count: Callable[[str], int]
) -> list[FactRow]:
    """Return the strongest shared facts that fit. Each id gets a like part of the room."""
    chosen: list[FactRow] = []
    with core.database.read() as session:
        for scope, shared_id in shared.items():
            label, share = count(shared_by(shared_id)), room // len(shared)
            found = standing.strongest(session, scope, core.settings, share, count, label=label)
            # In the order of their strengths they would change places, and break the prefix.
            chosen += labelled(sorted(found, key=lambda f: (not f.pinned, f.id)), shared_id)
    return chosen


def user_of(core: Core, caller: Caller) -> str | None:
    """Return the user whose memory a run's tools may read and change."""
    with core.database.read() as session:
        return access_of(session, caller).user_id


def scopes_to_quote(core: Core, caller: Caller) -> dict[int, str]:
    """Return the shared scopes that a run's tools may quote."""
    return {} if core.settings.shared_ids is None else scopes(core, user_of(core, caller))
