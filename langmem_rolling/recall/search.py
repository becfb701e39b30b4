"""Searches the archive on request: for an application, and for an agent's tools."""

from datetime import date, datetime, time, tzinfo

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow
from langmem_rolling.archive.browsing import check_limit
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.identity.callers import Caller, optional_id, running_caller
from langmem_rolling.identity.ownership import access_of, find_thread
from langmem_rolling.messages.text import role_of
from langmem_rolling.recall.ranking import in_turns
from langmem_rolling.storage import messages, threads
from langmem_rolling.storage.columns import EVERYWHERE, Bounds, pack_time
from langmem_rolling.types import Hit


def search(
    core: Core,
    query: object,
    user_id: object,
    thread_id: object,
    limit: object,
    since: object = None,
    until: object = None,
    zone: tzinfo | None = None,
) -> Flow[list[Hit]]:
    """Return the best messages of a thread, or else of a user, from `since` up to `until`."""
    if not isinstance(query, str):
        raise InvalidInputError(f"query must be a string, not {type(query).__name__}.")
    count = check_limit(limit)
    if user_id is None and thread_id is None:
        raise InvalidInputError("search needs a user_id or a thread_id: it never mixes users.")
    user, name = optional_id("user_id", user_id), optional_id("thread_id", thread_id)
    zone = zone or running_caller(core.settings).timezone
    bounds = _between(core.settings.now(zone).tzinfo, since, until)
    scope: int | None
    with core.database.read() as session:
        if thread := find_thread(session, name, user):
            scope, bounds = thread.scope, bounds.in_thread(thread.id)
        else:
            scope = threads.find_scope(session, user) if user and not name else None
    if scope is None:
        return []
    return (yield from core.recall.search(query, scope, bounds, count, zone))


def search_for_agent(
    core: Core,
    caller: Caller,
    query: str,
    limit: int,
    since: datetime | None,
    until: datetime | None,
) -> Flow[list[Hit]]:
    """Search what the caller's run may recall from, and what its sub-agents found."""
    with core.database.read() as session:
        access = access_of(session, caller)
    user = access.user_id if core.settings.recall_scope == "user" else None
    name = access.thread.name if access.thread and not user else None
    rankings = []
    if user or name:
        rankings.append(
            (yield from search(core, query, user, name, limit + 1, since, until, caller.timezone))
        )
    bounds = _between(core.settings.now(caller.timezone).tzinfo, since, until)
    for scope, within in dict.fromkeys(
        (thread.scope, bounds.in_thread(thread.id) if access.is_sub_agent else bounds)
        for thread in access.chains
    ):
        found = yield from core.recall.search(query, scope, within, 3 * limit, caller.timezone)
        # A task would pass for the user's words.
        rankings.append([hit for hit in found if role_of(hit.message) != "user"])
    # Words are weighed within each scope, so scores cannot be compared. The rankings take turns.
    hits = in_turns(rankings)
    # The message being answered matches any search for it best.
    return [hit for hit in hits if messages.parse_ref(hit.ref) != access.request][:limit]


def _between(zone: tzinfo | None, since: object, until: object) -> Bounds:
    """Return the bounds of a search. A date stands for its whole day, in the zone."""

    def read(argument: str, value: object, time_of_day: time) -> int:
        if isinstance(value, datetime) and value.utcoffset() is not None:
            return pack_time(value)
        if isinstance(value, date) and not isinstance(value, datetime):
            moment = datetime.combine(value, time_of_day, zone)
            return pack_time(moment) + (time_of_day == time.max)
        raise InvalidInputError(
            f"{argument} must be an aware datetime or a date, not {value!r:.80}."
        )

    first = EVERYWHERE.since if since is None else read("since", since, time.min)
    last = EVERYWHERE.until if until is None else read("until", until, time.max)
    if first > last:
        raise InvalidInputError(f"since ({since}) is after until ({until}). Swap them.")
    return EVERYWHERE._replace(since=first, until=last)
