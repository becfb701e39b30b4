"""Adds recall to a turn's window: today's date, facts and excerpts, before the user's message."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import chain, zip_longest
from typing import TypeVar

from langchain_core.runnables import ensure_config

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow
from langmem_rolling.identity import sharing
from langmem_rolling.messages.identity import digest_of
from langmem_rolling.messages.text import content_text
from langmem_rolling.recall.engine import Recalled
from langmem_rolling.recall.excerpts import (
    EXCERPT_CHARACTERS,
    excerpt,
    fact_line,
    render,
    render_facts,
)
from langmem_rolling.recall.question import asks_when, read_question
from langmem_rolling.recall.retrievers import READABLE, Readable
from langmem_rolling.recall.small_talk import is_small_talk
from langmem_rolling.storage import threads
from langmem_rolling.storage.facts import FactRow
from langmem_rolling.storage.messages import Record
from langmem_rolling.storage.threads import Thread
from langmem_rolling.thread.incognito import Borrowed
from langmem_rolling.types import Hit
from langmem_rolling.window.days import opens_with, today_mark
from langmem_rolling.window.fit import Window

T = TypeVar("T")

# What joining two texts may add to their counts.
_JOINT = 4
_FACTS = 5
# The room for one whole excerpt, which no turn is denied.
_LEAST = 200


def with_recall(
    core: Core,
    window: Window,
    request: Record,
    shared: Mapping[int, str],
    owner: Borrowed | Thread,
) -> Flow[tuple[Window, list[FactRow]]]:
    """Return the window with what bears on its request as far as there is room, and its facts."""
    draft, zone = window.draft, window.draft.zone
    borrowed = isinstance(owner, Borrowed)
    shown = _shown(window, request, owner)
    if isinstance(owner, Borrowed):
        recalled = yield from _recall_read_only(core, window, request, owner, shown)
    else:
        recalled = yield from _recall(core, window, request, shown)
        if owner.chain and owner.user_id:
            # A sub-agent is given its user's facts, and none of their conversations.
            theirs = yield from _recall_shared(core, window, request, owner.scope, is_archived=True)
            recalled = recalled._replace(facts=theirs.facts)
    for scope, shared_id in shared.items():
        more = yield from _recall_shared(core, window, request, scope, is_archived=not borrowed)
        recalled = Recalled(
            sharing.merged(recalled.hits, () if owner.chain else more.hits, shared_id),
            _in_turns([recalled.facts, sharing.labelled(more.facts, shared_id)]),
            min(recalled.share, more.share),
        )
    if core.retrievers:
        merged: dict[object, Hit] = {}
        retrieved = yield from _retrieve(core, window, request, owner, shown)
        for hit in _in_turns([recalled.hits, retrieved]):
            merged.setdefault(hit.ref or (hit.source, hit.excerpt), hit)
        recalled = recalled._replace(hits=list(merged.values()))
    if not (recalled.hits or recalled.facts) or window.request is None:
        return window, []
    count = draft.frame.counter.text
    room = min(draft.budget.recall, draft.budget.limit - window.tokens) - _JOINT
    # Dates are of no use to a model that doesn't know today's.
    day, slot = request.created_at.astimezone(zone).date(), window.slots[window.request]
    today = "" if opens_with(slot.message, day) else today_mark(day)
    room -= (spent := count(today) + 1)
    standing = {fact.id for fact in draft.facts[: len(window.notes.facts)]}
    missing = [fact for fact in recalled.facts if fact.id not in standing][:_FACTS]
    lines = [fact_line(fact.text, fact.valid_from, zone) for fact in missing]
    facts = render_facts(lines, room // 3, count)
    taken = count(facts) + _JOINT if facts else 0
    worth = max(int(recalled.share * draft.budget.recall), _LEAST)
    counted_from = day if asks_when(content_text(request.message)) else None
    excerpts = render(recalled.hits, min(room - taken, worth), count, zone, today=counted_from)
    if not (facts or excerpts.text):
        return window, []
    text = "\n".join(filter(None, [today, facts, excerpts.text]))
    added = spent + taken + excerpts.tokens + _JOINT
    longer = window.with_recall(text, excerpts.hits, added, is_marked=not today)
    # Each fact has one line, within the fence's two.
    return longer, missing[: facts.count("\n") - 1] if facts and longer is not window else []


def _in_turns(rankings: Iterable[Sequence[T]]) -> list[T]:
    """Join rankings whose scores can't be compared: each one's best, then each one's second."""
    return list(filter(None, chain.from_iterable(zip_longest(*rankings))))


def _shown(window: Window, request: Record, owner: Borrowed | Thread) -> set[int]:
    """Return the archive's row ids of the messages that the window shows whole."""
    whole = [slot.record for slot in window.slots if slot.record and slot.whole]
    if not isinstance(owner, Borrowed):
        return {request.id, *(record.id for record in whole)}
    in_sight = {record.digest for record in whole}
    return {r.id for r in owner.contents.kept if r.digest in in_sight} if owner.contents else set()


def _recall(core: Core, window: Window, request: Record, shown: set[int]) -> Flow[Recalled]:
    """Return the turn's recall: the same at each of its calls, unless something is erased."""
    thread = window.draft.contents.thread
    key = thread.id, request.id, request.digest, thread.scope_epoch
    if (recalled := core.recalled.get(key)) is None:
        earlier = [r for r in window.draft.contents.kept if r.position < request.position]
        recalled = yield from core.recall.for_turn(thread, request, earlier, shown)
        core.recalled.put(key, recalled)
    return recalled


def _retrieve(
    core: Core, window: Window, request: Record, owner: Borrowed | Thread, shown: set[int]
) -> Flow[Sequence[Hit]]:
    """Return what the retrievers have for a request. They are asked once a turn."""
    query, now = content_text(request.message), request.created_at
    if not query.strip() or is_small_talk(query):
        return []
    thread = owner.thread if isinstance(owner, Borrowed) else owner
    running = ensure_config().get("configurable", {})
    ids = {
        "user_id": owner.user_id,
        "thread_id": thread.name if thread else running.get("thread_id"),
    }
    # A sub-agent is given none of its user's conversations.
    readable = Readable(0 if owner.chain else owner.scope or 0, thread.id if thread else 0, shown)
    with core.database.read() as session:
        epoch = readable.scope and threads.scope_epoch(session, readable.scope)
    # Row ids alone won't do: those of a window that is made in memory repeat from run to run.
    key = *ids.values(), owner.chain, request.id, request.digest, request.message.id, now, epoch
    if (recalled := core.recalled.get(key)) is None:
        question = read_question(query, now, core.recall.weights)
        size = max(EXCERPT_CHARACTERS, window.draft.budget.recall)
        cut = partial(excerpt, question=question, size=size)
        found = yield from core.retrievers.search(
            query, running | ids | {READABLE: readable}, now, cut
        )
        core.recalled.put(key, recalled := Recalled(_in_turns(found)))
    return recalled.hits


def _recall_read_only(
    core: Core, window: Window, request: Record, borrowed: Borrowed, shown: set[int]
) -> Flow[Recalled]:
    """Return what the archive has for a request that stands in a window made in memory."""
    if borrowed.scope is None:
        return Recalled()
    thread, stored = borrowed.thread, borrowed.contents.kept if borrowed.contents else []
    # It takes the place that it would have had. No thread has the id 0.
    place = request._replace(
        thread=thread.id if thread else 0, position=thread.length if thread else 0
    )
    known = {record.digest: record for record in stored if record.id in shown}
    earlier = [
        known.get(record.digest) or record._replace(id=0)
        for record in window.draft.contents.kept
        if record.position < request.position
    ]
    recalled = yield from core.recall.for_request(borrowed.scope, place, earlier, shown)
    in_sight = {slot.record.digest for slot in window.slots if slot.record and slot.whole}
    return recalled._replace(
        hits=[h for h in recalled.hits if digest_of(h.message) not in in_sight]
    )


def _recall_shared(
    core: Core, window: Window, request: Record, scope: int, *, is_archived: bool
) -> Flow[Recalled]:
    """Return what a shared scope has for a request. It too is chosen once a turn."""
    earlier = [r for r in window.draft.contents.kept if r.position < request.position]
    if not is_archived:
        return (yield from core.recall.for_request(scope, request._replace(thread=0), earlier, ()))
    with core.database.read() as session:
        key = request.thread, request.id, request.digest, scope, threads.scope_epoch(session, scope)
    if (recalled := core.recalled.get(key)) is None:
        recalled = yield from core.recall.for_request(scope, request, earlier, ())
        core.recalled.put(key, recalled)
    return recalled
