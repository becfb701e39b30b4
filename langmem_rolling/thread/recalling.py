"""Adds recall to a turn's window: today's date, facts and excerpts, before the user's message."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

from langchain_core.runnables import ensure_config

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow
from langmem_rolling.identity import sharing
from langmem_rolling.messages.identity import digest_of
from langmem_rolling.messages.text import content_text
from langmem_rolling.recall.engine import Recalled, Request
from langmem_rolling.recall.excerpts import (
    EXCERPT_CHARACTERS,
    excerpt,
    fact_line,
    render,
    render_facts,
)
from langmem_rolling.recall.question import ends, read_question
from langmem_rolling.recall.ranking import in_turns
from langmem_rolling.recall.retrievers import READABLE, Readable
from langmem_rolling.recall.room import Room
from langmem_rolling.recall.small_talk import is_small_talk
from langmem_rolling.recall.terms import fold
from langmem_rolling.recall.words import has
from langmem_rolling.storage import entries, messages, threads
from langmem_rolling.storage.facts import FactRow
from langmem_rolling.storage.messages import Record
from langmem_rolling.storage.threads import Thread
from langmem_rolling.thread.incognito import Borrowed
from langmem_rolling.types import Hit
from langmem_rolling.window.days import opens_with, today_mark
from langmem_rolling.window.fit import Window

# What joining two texts may add to their counts.
_JOINT = 4
# How many facts an ordinary turn recalls. One that takes more room may fill a third with them.
_FACTS = 5
_DIARY = "In an earlier conversation: "
# Half of a large window would be dear, so the past takes no more than this many ordinary rooms.
_PAST_ROOMS = 4.25


def with_recall(
    core: Core,
    window: Window,
    request: Record,
    shared: Mapping[int, str],
    owner: Borrowed | Thread,
) -> Flow[tuple[Window, list[FactRow]]]:
    """Return the window with what bears on its request as far as there is room, and its facts."""
    if window.request is None:
        return window, []
    draft, zone = window.draft, window.draft.zone
    earlier = [r for r in draft.contents.kept if r.position < request.position]
    asking = Request(request, earlier, _shown(window, request, owner), _room(core, window), zone)
    if isinstance(owner, Borrowed):
        recalled = yield from _recall_read_only(core, window, asking, owner)
    else:
        recalled = yield from _recall(core, window, asking)
        if owner.chain and owner.user_id:
            # A sub-agent is given its user's facts, and none of their conversations.
            theirs = yield from _recall_shared(core, asking, owner.scope, is_archived=True)
            recalled = recalled._replace(facts=theirs.facts)
    for scope, shared_id in shared.items():
        more = yield from _recall_shared(core, asking, scope, is_archived=isinstance(owner, Thread))
        recalled = Recalled(
            sharing.merged(recalled.hits, () if owner.chain else more.hits, shared_id),
            in_turns([recalled.facts, sharing.labelled(more.facts, shared_id)]),
            max(recalled.room, more.room),
        )
    if core.retrievers:
        merged: dict[object, Hit] = {}
        retrieved = yield from _retrieve(core, window, request, owner, asking.shown)
        for hit in in_turns([recalled.hits, retrieved]):
            merged.setdefault(hit.ref or (hit.source, hit.excerpt), hit)
        recalled = recalled._replace(hits=list(merged.values()))
    if not (recalled.hits or recalled.facts):
        return window, []
    count = draft.frame.counter.text
    free = draft.budget.limit - window.tokens
    # Recall that shrank a little at each of a turn's calls would break the prompt cache each time.
    room = recalled.room if draft.budget.recall < recalled.room <= free else draft.budget.recall
    room = min(room, free) - _JOINT
    # Dates are of no use to a model that doesn't know today's.
    day, slot = request.created_at.astimezone(zone).date(), window.slots[window.request]
    today = "" if opens_with(slot.message, day) else today_mark(day)
    room -= (spent := count(today) + 1)
    standing = {fact.id for fact in window.notes.facts}
    others = [
        x for x in recalled.facts if x.id not in standing and not (x.diary_of and owner.chain)
    ]
    missing = others if recalled.room > draft.budget.recall else others[:_FACTS]
    lines = [fact_line(_DIARY * bool(x.diary_of) + x.line, x.valid_from, zone) for x in missing]
    facts = render_facts(lines, room // 3, count)
    taken = count(facts) + _JOINT if facts else 0
    counted_from = day if has("when", fold(ends(content_text(request.message)))) else None
    excerpts = render(recalled.hits, room - taken, count, zone, today=counted_from)
    if not (facts or excerpts.text):
        return window, []
    text = "\n".join(filter(None, [today, facts, excerpts.text]))
    added = spent + taken + excerpts.tokens + _JOINT
    longer = window.with_recall(text, excerpts.hits, added, is_marked=not today)
    # Each fact has one line, within the fence's two.
    return longer, missing[: facts.count("\n") - 1] if facts and longer is not window else []


def _room(core: Core, window: Window) -> Room:
    """Return recall's room, which the turn's own tool calls don't change."""
    budget = window.draft.budget
    if core.settings.recall_tokens is not None:
        return Room(budget.recall, budget.recall)
    steps = sum(slot.size for slot in window.slots[(window.request or 0) + 1 :])
    half = (budget.limit - window.tokens + steps) // 2
    return Room(budget.recall, max(min(half, int(_PAST_ROOMS * budget.recall)), budget.recall))


def _shown(window: Window, request: Record, owner: Borrowed | Thread) -> set[int]:
    """Return the archive's row ids of the messages that the window shows whole."""
    whole = [slot.record for slot in window.slots if slot.record and slot.whole]
    if not isinstance(owner, Borrowed):
        return {request.id, *(record.id for record in whole)}
    in_sight = {record.digest for record in whole}
    return {r.id for r in owner.contents.kept if r.digest in in_sight} if owner.contents else set()


def _recall(core: Core, window: Window, request: Request) -> Flow[Recalled]:
    """Return the turn's recall: the same at each of its calls, unless something is erased."""
    thread = window.draft.contents.thread
    key = thread.id, request.record.id, request.record.digest, thread.scope_epoch
    if (recalled := core.recalled.get(key)) is None:
        recalled = yield from core.recall.for_request(thread.scope, request, thread)
        core.recalled.put(key, recalled)
    return recalled


def _retrieve(
    core: Core, window: Window, request: Record, owner: Borrowed | Thread, shown: Collection[int]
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
        question = read_question(query, now)
        size = max(EXCERPT_CHARACTERS, window.draft.budget.recall)
        cut = partial(excerpt, question=question, size=size)
        found = yield from core.retrievers.search(
            query, running | ids | {READABLE: readable}, now, cut
        )
        hits = _recallable(core, readable.scope, in_turns(found))
        core.recalled.put(key, recalled := Recalled(hits))
    return recalled.hits


def _recallable(core: Core, scope: int, hits: list[Hit]) -> list[Hit]:
    """Leave out the archive's messages that have left the index, which a copy may still hold."""
    rows = [messages.parse_ref(hit.ref) for hit in hits]
    if not any(rows):
        return hits
    with core.database.read() as session:
        kept = entries.indexed(session, scope, filter(None, rows))
    return [hit for hit, row in zip(hits, rows, strict=True) if not row or row in kept]


def _recall_read_only(
    core: Core, window: Window, request: Request, borrowed: Borrowed
) -> Flow[Recalled]:
    """Return what the archive has for a request that stands in a window made in memory."""
    if borrowed.scope is None:
        return Recalled()
    thread, stored = borrowed.thread, borrowed.contents.kept if borrowed.contents else []
    # It takes the place that it would have had. No thread has the id 0.
    place = request.record._replace(
        thread=thread.id if thread else 0, position=thread.length if thread else 0
    )
    known = {record.digest: record for record in stored if record.id in request.shown}
    earlier = [known.get(record.digest) or record._replace(id=0) for record in request.earlier]
    request = request._replace(record=place, earlier=earlier)
    recalled = yield from core.recall.for_request(borrowed.scope, request)
    in_sight = {slot.record.digest for slot in window.slots if slot.record and slot.whole}
    return recalled._replace(
        hits=[h for h in recalled.hits if digest_of(h.message) not in in_sight]
    )


def _recall_shared(
    core: Core, request: Request, scope: int, *, is_archived: bool
) -> Flow[Recalled]:
    """Return what a shared scope has for a request. It too is chosen once a turn."""
    record, request = request.record, request._replace(shown=())
    if not is_archived:
        request = request._replace(record=record._replace(thread=0))
        return (yield from core.recall.for_request(scope, request, is_own=False))
    with core.database.read() as session:
        key = record.thread, record.id, record.digest, scope, threads.scope_epoch(session, scope)
    if (recalled := core.recalled.get(key)) is None:
        recalled = yield from core.recall.for_request(scope, request, is_own=False)
        core.recalled.put(key, recalled)
    return recalled
