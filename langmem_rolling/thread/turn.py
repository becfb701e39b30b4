"""A turn: archiving its messages, opening its window, and recalling for it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow
from langmem_rolling.archive import incognito as marks
from langmem_rolling.archive import scratch as scratches
from langmem_rolling.archive import writing
from langmem_rolling.archive.placing import Listing, Origin
from langmem_rolling.erasure import quotes
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.facts import standing
from langmem_rolling.identity import sharing
from langmem_rolling.identity.callers import Caller
from langmem_rolling.identity.ownership import open_thread
from langmem_rolling.messages.identity import key_of
from langmem_rolling.messages.providers.limits import window_limit
from langmem_rolling.storage.facts import FactRow
from langmem_rolling.storage.messages import Record
from langmem_rolling.storage.protocol import Session
from langmem_rolling.thread import incognito, storing
from langmem_rolling.thread.recalling import with_recall
from langmem_rolling.window import references, thinking
from langmem_rolling.window.changes import NO_CHANGES, Changes
from langmem_rolling.window.draft import Contents, Draft, Frame, Purpose, load_contents
from langmem_rolling.window.fit import Window
from langmem_rolling.window.open_window import OpenWindow, open_with_facts, reread

_NOTHING_KNOWN = Origin()
WHOLE = Origin("task")


@dataclass(frozen=True, repr=False)
class Turn:
    """All that a way in knows of one turn, worked out once."""

    caller: Caller
    listing: Listing
    origin: Origin = _NOTHING_KNOWN
    system: Sequence[BaseMessage] = ()
    schemas: Sequence[Any] = ()
    changes: Changes = NO_CHANGES
    """What this call alone is to be sent in the place of the list."""
    model: object = None
    """The model that will read the window, where it is known."""
    limit: int | None = None
    reserved: int = 0
    """Tokens that will be added to the window after it is made."""
    attachment_bytes: int | None = None
    keeps_thinking: bool = True
    """False once the provider has refused a thinking block."""
    purpose: Purpose = "model call"
    flush: bool = True
    """False where a later write of the same turn will flush the archive to disk."""
    emit: Callable[[Any], None] | None = None
    """Writes to the custom stream of the caller's graph."""
    on_stored: Callable[[Listing, Sequence[BaseMessage]], None] | None = None
    """Is given the list, and those of its messages that are a refused user's or were erased."""

    def announce(self, core: Core, event: Callable[[], object]) -> None:
        """Write an event to the caller's stream."""
        if self.emit and core.settings.stream_events and not self.caller.is_aside:
            # Work in the background can outlive the run whose stream this is.
            with suppress(RuntimeError):
                self.emit(event())


def system_messages(system: object) -> list[BaseMessage]:
    """Read a `system` argument."""
    if system is None or system == "":
        return []
    if isinstance(system, str | SystemMessage):
        return [SystemMessage(system, id=None) if isinstance(system, str) else system]
    raise InvalidInputError(
        f"system must be a string or a SystemMessage, not {type(system).__name__}."
    )


def tool_list(tools: object) -> Sequence[Any]:
    """Read a `tools` argument."""
    if tools is None or isinstance(tools, list | tuple):
        return tools or ()
    raise InvalidInputError(f"tools must be a list of tools, not {type(tools).__name__}.")


def limit_for(core: Core, model: object = None) -> int:
    """Return the limit of a window for the model that will read it, or else for our own."""
    return window_limit(core.settings.max_tokens, core.model, model)


def add(
    core: Core, caller: Caller, messages: Sequence[BaseMessage], created_at: object
) -> Flow[None]:
    """Append messages to a thread, and count what they mention."""
    moment = core.settings.now() if created_at is None else created_at
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise InvalidInputError(
            f"created_at must be an aware datetime, such as datetime.now(UTC), not {moment!r}."
        )
    turn = Turn(caller, Listing.of(messages), writing.ADDITION)
    if caller.mode != "on":
        marks.mark(caller.thread_id, messages)
        return
    core.incognito.release_request(caller.thread_id, turn.listing)
    with core.database.write() as session:
        stored = _store(core, session, turn, moment)
    yield from quotes.erase_late(core, turn.listing, stored)
    core.recall.reinforce(stored.thread, stored.added)
    yield from _embed(core, stored.thread.scope)


def archive(core: Core, turn: Turn) -> Flow[list[BaseMessage]]:
    """Store what is new in a turn's list, and return that. No window is made."""
    if turn.caller.mode != "on":
        return []
    with _barring(core, turn), core.database.write(flush=turn.flush) as session:
        stored = _store(core, session, turn, core.settings.now())
    yield from quotes.erase_late(core, turn.listing, stored)
    if core.settings.background:
        yield from _embed(core, stored.thread.scope)
    return [record.message for record in stored.added]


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
        keeps_forms=turn.model is None,
        purpose=turn.purpose,
    )
    if turn.caller.mode != "on":
        return _open_in_ram(core, turn, frame)
    with _barring(core, turn), core.database.write(flush=turn.flush) as session:
        stored = _store(core, session, turn, core.settings.now())
        contents = load_contents(session, stored.thread, stored.at_hand, stored.listed)
        ever, facts = standing.held(session, stored.thread)
    draft = _drafted(turn, frame, stored.prompt, contents, facts or ())
    opened = OpenWindow(core.database, None, stored.at_hand, draft)
    if (yield from quotes.erase_late(core, turn.listing, stored)):
        opened = reread(opened)
    if facts is None:
        opened = yield from open_with_facts(core, opened, is_new=not ever)
    return opened


def _open_in_ram(core: Core, turn: Turn, frame: Frame) -> OpenWindow:
    caller = turn.caller
    with _barring(core, turn):
        listing, borrowed = incognito.read(
            core, caller, turn.listing, turn.origin, frame.limit, frame.counter
        )
    if caller.user_id and not caller.thread_id and not caller.is_aside:
        core.warn_once("A run has a user_id but no thread_id, so nothing of it is remembered.")
    scratch = incognito.scratch_for(core, caller, listing)
    with scratch.database.write() as session:
        thread = open_thread(session, scratches.THREAD, None)
        stored = writing.store(session, thread, listing, WHOLE, core.settings.now())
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
    changed = replace(draft, frame=replace(draft.frame, changes=changes))
    # One call's huge prompt is cut, rather than have the whole thread summarised for it.
    added = max(0, min(changed.tokens - draft.tokens, draft.budget.room // 2))
    return replace(draft, frame=replace(draft.frame, reserved=frame.reserved + added))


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
        frame = replace(draft.frame, changes=turn.changes, reserved=turn.reserved)
        draft = replace(draft, frame=frame)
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
    facts = list(draft.facts[: len(window.notes.facts)])
    reads = is_for_model and turn.caller.mode != "off"
    if request and reads and draft.budget.recall:
        window, recalled = yield from with_recall(core, window, request, shared, owner)
        facts += recalled
        if core.settings.background and not borrowed:
            yield from _embed(core, opened.thread.scope)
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


def _store(core: Core, session: Session, turn: Turn, now: datetime) -> writing.Stored:
    hidden = core.incognito.turns(turn.caller.thread_id, turn.listing, turn.origin)
    listing = marks.without(turn.listing, hidden)
    stored = storing.store(core, session, turn.caller, listing, turn.origin, now)
    references.keep(core, session, listing, stored)
    if turn.on_stored:
        turn.on_stored(listing, stored.barred)
    return stored


def _barring(core: Core, turn: Turn) -> AbstractContextManager[None]:
    return storing.barring_the_refused(core, turn.caller, turn.listing, turn.origin)


def _embed(core: Core, scope: int) -> Flow[None]:
    """Embed what a scope lacks: now, or off the turn's path."""
    if core.settings.background:
        core.background.start(("embed", scope), lambda: core.recall.catch_up(scope))
    else:
        yield from core.recall.catch_up(scope)
