"""Opens a turn's window, and finishes it once it has been compressed."""

from collections.abc import Sequence
from dataclasses import replace

from langchain_core.messages import BaseMessage, HumanMessage

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow
from langmem_rolling.archive import scratch as scratches
from langmem_rolling.archive import writing
from langmem_rolling.erasure import quotes
from langmem_rolling.facts import standing
from langmem_rolling.identity import sharing
from langmem_rolling.identity.ownership import open_thread
from langmem_rolling.messages.identity import key_of
from langmem_rolling.storage.facts import FactRow
from langmem_rolling.storage.messages import Record
from langmem_rolling.thread import incognito, resent, storing
from langmem_rolling.thread.recalling import with_recall
from langmem_rolling.thread.turn import WHOLE, Turn, limit_for
from langmem_rolling.window import references, thinking
from langmem_rolling.window.draft import Contents, Draft, Frame, load_contents
from langmem_rolling.window.fit import Window
from langmem_rolling.window.open_window import OpenWindow, open_with_facts, reread


def open_window(core: Core, turn: Turn) -> Flow[OpenWindow]:
    """Store what is new in a turn's list, and read the thread's window as it then stands."""
    counter = core.counter.for_model(turn.model) if turn.model else core.counter
    frame = Frame(
        core.settings,
        counter,
        turn.limit or limit_for(core, turn.model),
        schemas=turn.schemas,
        reserved=turn.reserved,
        attachment_bytes=turn.attachment_bytes,
        reader=turn.model,
        marks_cache=turn.marks_cache,
        purpose=turn.purpose,
        timezone=turn.caller.timezone,
    )
    if turn.caller.mode != "on":
        return (yield from _open_in_ram(core, turn, frame))
    with storing.barring_the_refused(core, turn), core.database.write(flush=turn.flush) as session:
        placed = resent.placed_before(core.database, session, turn)
        new = replace(turn, listing=placed.rest_of(turn.listing)) if placed else turn
        stored = storing.store(core, session, new, core.settings.now(turn.caller.timezone))
        known = placed.records(turn.listing, stored.thread) if placed else []
        listed = stored.listed | placed.listed if placed else stored.listed
        contents = load_contents(session, stored.thread, stored.at_hand, listed, known)
        ever, facts = standing.held(session, stored.thread)
    resent.note_placed(core.database, turn, stored, contents)
    draft = _drafted(turn, frame, stored.prompt, contents, facts or ())
    at_hand = {record.id: record.message for record in known} | stored.at_hand
    opened = OpenWindow(core.database, None, at_hand, draft)
    if (yield from quotes.erase_late(core, turn.listing, stored)):
        opened = reread(opened)
    if facts is None:
        opened = yield from open_with_facts(core, opened, is_new=not ever)
    return opened


def _open_in_ram(core: Core, turn: Turn, frame: Frame) -> Flow[OpenWindow]:
    caller = turn.caller
    yield from quotes.follow_departures(core, caller)
    with storing.barring_the_refused(core, turn):
        listing, borrowed = incognito.read(
            core, caller, turn.listing, turn.origin, frame.limit, frame.counter
        )
    if caller.user_id and not caller.thread_id and not caller.is_aside:
        core.warn_once("A run has a user_id but no thread_id, so nothing of it is remembered.")
    scratch = incognito.scratch_for(core, caller, listing)
    with scratch.database.write() as session:
        thread = open_thread(session, scratches.THREAD, None)
        stored = writing.store(
            session, thread, listing, WHOLE, core.settings.now(turn.caller.timezone)
        )
        contents = load_contents(session, stored.thread, stored.at_hand, stored.listed)
    prompt = [item.message for item in listing.prompt]
    draft = _drafted(turn, replace(frame, addressable=False), prompt, contents, ())
    if borrowed is None:
        return OpenWindow(scratch.database, scratch, stored.at_hand, draft)
    draft = borrowed.with_room(draft)
    return incognito.ReadOnlyWindow(scratch.database, scratch, stored.at_hand, draft, borrowed)


def _drafted(
    turn: Turn,
    frame: Frame,
    leading: Sequence[BaseMessage],
    contents: Contents,
    facts: Sequence[FactRow],
) -> Draft:
    """Return the thread's own draft, with room set aside for what this call alone adds."""
    changes, given = turn.changes, [*turn.system, *turn.changes.system]
    prompt = [
        message
        for message in leading
        if key_of(message) not in changes.left_out
        and all(message.content != other.content for other in given)
    ]
    draft = Draft(replace(frame, prompt=[*given, *prompt]), contents, facts)
    if not changes.has_messages:
        return draft
    changed = draft.with_frame(changes=changes)
    # One call's huge prompt is cut, rather than have the whole thread summarised for it.
    added = max(0, min(changed.tokens - draft.tokens, draft.budget.room // 2))
    return draft.with_frame(reserved=frame.reserved + added)


def needs_compaction(turn: Turn, opened: OpenWindow) -> bool:
    """Count the window, without recall, against its limit."""
    draft = opened.draft
    if draft.budget.room <= 0:
        raise draft.budget.too_small(draft.frame.counter.message(HumanMessage("")))
    if turn.caller.is_aside:
        # Its summary would be thrown away, so it pays for one only if nothing else fits.
        return draft.tokens > draft.budget.limit
    return draft.is_over or draft.is_outdated


def finish_window(core: Core, turn: Turn, opened: OpenWindow) -> Flow[Window]:
    """Cut what still doesn't fit, and add recall to the request as far as there is room."""
    draft, is_for_model = opened.draft, turn.purpose == "model call"
    borrowed = opened.borrowed if isinstance(opened, incognito.ReadOnlyWindow) else None
    if turn.changes.has_messages:
        draft = draft.with_frame(changes=turn.changes, reserved=turn.reserved)
    draft = borrowed.added_to(draft, turn.reserved) if borrowed else draft
    # Shared facts stay out of a graph's state, where their erasure couldn't reach them.
    owner = borrowed or opened.owner()
    shared = sharing.scopes(core, owner.user_id) if is_for_model else {}
    if shared:
        theirs = sharing.standing_facts(
            core, shared, draft.budget.facts // 2, draft.frame.counter.text
        )
        draft = replace(draft, facts=[*draft.facts, *theirs])
    window, request = Window.of(draft), _question(draft)
    facts = list(window.notes.facts)
    reads = is_for_model and turn.caller.mode != "off"
    if request and reads and draft.budget.recall:
        window, recalled = yield from with_recall(core, window, request, shared, owner)
        facts += recalled
        if core.settings.background and not borrowed:
            yield from storing.embed(core, opened.thread.scope)
    elif request and not opened.scratch:
        core.recall.reinforce(opened.thread, [request])
    release(core, opened)
    window = _with_valid_thinking(core, turn, window)
    if reads and not borrowed:
        references.note(core, turn.listing, window, facts)
    if reads:
        turn.announce(core, lambda: references.event(turn.caller.thread_id, window, facts))
    return window


def release(core: Core, opened: OpenWindow) -> None:
    """End the use of an open window."""
    if opened.scratch:
        core.scratches.give_back(opened.scratch)


def _question(draft: Draft) -> Record | None:
    """Return what to recall for: the user's own words, even if the call puts them in a template."""
    asked, changes = draft.contents.request, draft.frame.changes
    if changes.request and not (asked and key_of(asked.message) in changes.left_out):
        return changes.record_of(changes.request, draft.contents.thread)
    return asked


def _with_valid_thinking(core: Core, turn: Turn, window: Window) -> Window:
    """Nothing may change a window after this."""
    if not turn.keeps_thinking:
        return thinking.keeping(window, ())
    window = thinking.with_valid_thinking(window, core.served)
    # A way in that knows the model also sees its reply, and stamps that instead.
    if turn.model is None and turn.purpose == "model call":
        thinking.note_served(window, core.served)
    return window
