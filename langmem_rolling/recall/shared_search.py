"""Searches a user's messages together with those of the ids that they share."""

from collections.abc import Iterable
from datetime import datetime, tzinfo
from typing import Any

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow
from langmem_rolling.identity import sharing
from langmem_rolling.identity.callers import Caller, optional_id
from langmem_rolling.recall import search as own
from langmem_rolling.types import Hit


def search(
    core: Core,
    query: str,
    user_id: object,
    thread_id: object,
    limit: int,
    since: object = None,
    until: object = None,
    zone: tzinfo | None = None,
) -> Flow[list[Hit]]:
    """Return the best messages of a thread, or else of a user and their shared ids."""
    hits = yield from own.search(core, query, user_id, thread_id, limit, since, until, zone)
    shared = sharing.scopes(core, optional_id("user_id", user_id) if thread_id is None else None)
    return (yield from _with_shared(core, hits, shared.values(), query, limit, since, until, zone))


def search_for_agent(
    core: Core,
    caller: Caller,
    query: str,
    limit: int,
    since: datetime | None,
    until: datetime | None,
) -> Flow[list[Hit]]:
    """Search what the caller's run may recall from."""
    shared = sharing.scopes_to_quote(core, caller)
    hits = yield from own.search_for_agent(core, caller, query, limit, since, until)
    ids = shared.values() if core.settings.recall_scope == "user" else ()
    return (yield from _with_shared(core, hits, ids, query, limit, since, until, caller.timezone))


def _with_shared(
    core: Core, hits: list[Hit], ids: Iterable[str], query: str, limit: int, *span: Any
) -> Flow[list[Hit]]:
    for shared_id in ids:
        theirs = yield from own.search(core, query, shared_id, None, limit, *span)
        hits = sharing.merged(hits, theirs, shared_id)[:limit]
    return hits
