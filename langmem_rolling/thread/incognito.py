"""What a call that stores nothing is given: its memory is off or read-only, or it has no thread."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from langchain_core.messages import BaseMessage

from langmem_rolling._internal.core import Core
from langmem_rolling.archive import incognito as marks
from langmem_rolling.archive.placing import Listing, Origin, Placement, place
from langmem_rolling.archive.scratch import Scratch
from langmem_rolling.erasure.quotes import gone_among, quotes_in
from langmem_rolling.facts import standing
from langmem_rolling.identity.callers import Caller
from langmem_rolling.identity.ownership import find_thread
from langmem_rolling.messages.identity import Item, is_answer
from langmem_rolling.storage import threads
from langmem_rolling.storage.facts import FactRow
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread
from langmem_rolling.window.draft import Budget, Contents, Draft, load_contents
from langmem_rolling.window.open_window import OpenWindow
from langmem_rolling.window.tokens import Counter


@dataclass(frozen=True, repr=False)
class Borrowed:
    """What a read-only window takes from the archive."""

    user_id: str | None
    scope: int | None
    """None for a user or a thread that the archive doesn't know."""
    thread: Thread | None
    facts: Sequence[FactRow] = ()
    contents: Contents | None = None
    """The stored thread's window, if the run goes on from its end."""
    chain: str = ""

    def added_to(self, draft: Draft, reserved: int) -> Draft:
        """Return a draft that was made in memory, with the archive's notes ahead of its own."""
        contents = draft.contents
        if stored := self.contents:
            working = "\n".join(filter(None, [stored.working.text, contents.working.text]))
            contents = replace(
                contents,
                summaries=[*stored.summaries, *contents.summaries],
                working=contents.working._replace(text=working),
                borrows_tool_work=stored.working.cleared > 0,
            )
        return Draft(replace(draft.frame, reserved=reserved, is_dated=True), contents, self.facts)

    def with_room(self, draft: Draft) -> Draft:
        """Return the draft with room set aside for what `added_to` will add."""
        frame, whole = draft.frame, self.added_to(draft, draft.frame.reserved)
        room = whole.notes.size(frame.counter) - draft.notes.size(frame.counter)
        reserved = frame.reserved + min(room, draft.budget.notes)
        return draft.with_frame(reserved=reserved)


@dataclass(frozen=True, repr=False)
class ReadOnlyWindow(OpenWindow):
    """A window that is made in memory, and finished with what it borrows."""

    borrowed: Borrowed


def settled(
    core: Core, caller: Caller, listing: Listing, origin: Origin, *, is_resumed: bool = False
) -> Caller:
    """Return the caller with the mode in which a model call runs."""
    if caller.mode != "on":
        return caller
    if caller.thread_id is None:
        return replace(caller, mode="read_only" if caller.user_id or core.retrievers else "off")
    if not (caller.is_aside or is_resumed):
        core.incognito.release_request(caller.thread_id, listing)
    is_open = is_resumed or not (listing.items and is_answer(listing.items[-1].message))
    if is_open and core.incognito.ends(caller.thread_id, listing, origin):
        # It goes on with a turn that was begun incognito, and paused.
        return replace(caller, mode="off")
    return replace(caller, mode="read_only") if caller.is_aside else caller


def scratch_for(core: Core, caller: Caller, listing: Listing) -> Scratch:
    """Return the archive in RAM of a caller's conversation."""
    if caller.user_id or caller.thread_id:
        return core.scratches.borrow(caller, listing.items)
    # With neither a user nor a thread, only the id of its first message names a conversation.
    return core.scratches.borrow(listing.items[0].id_hash if listing.items else None, listing.items)


def read(
    core: Core, caller: Caller, listing: Listing, origin: Origin, limit: int, counter: Counter
) -> tuple[Listing, Borrowed | None]:
    """Return the conversation to make a window of, and what may be added to it."""
    listing = _without_earlier_incognito(core, caller, listing, origin)
    listing = _without_erased_quotes(core, caller, listing)
    with core.database.read() as session:
        thread = find_thread(session, caller.thread_id, caller.user_id)
        is_placed = thread and thread.length and not caller.chain and origin.kind != "task"
        plan = place(session, thread, listing, origin) if thread and is_placed else None
        borrowed = None
        if caller.mode == "read_only":
            borrowed = _borrow(core, session, caller, thread, plan, limit, counter)
    new = plan.new if plan else listing.items
    if caller.thread_id and not caller.is_aside:
        core.incognito.note(caller.thread_id, listing, new)
    if borrowed and (stored := borrowed.contents):
        prompt = listing.prompt or [Item.of(record.message) for record in stored.prompt]
        kept = [Item.of(record.message, record.created_at) for record in stored.kept]
        return Listing(prompt, [*kept, *new]), borrowed
    # A saver of the caller's own still holds what was erased, and what a refused user sent.
    erased = [item for link, item in plan.known if link.erased] if plan else []
    gone = set(map(id, [*erased, *plan.barred, *plan.refused, *plan.erased])) if plan else set()
    return Listing(listing.prompt, [x for x in listing.items if id(x) not in gone]), borrowed


def note_incognito(core: Core, caller: Caller, listing: Listing) -> None:
    """Keep the turns of a list that the archive lacks from ever joining it."""
    with core.database.read() as session:
        thread = find_thread(session, caller.thread_id, caller.user_id)
        new = (
            place(session, thread, listing, Origin(checkpointed=True)).new
            if thread
            else listing.items
        )
    core.incognito.note(caller.thread_id, listing, new)


def keeps_turn(core: Core, caller: Caller, state: Sequence[BaseMessage]) -> bool:
    """Tell whether memory is on, and was when the state's last turn began: it may have paused."""
    origin = Origin(checkpointed=True)
    return caller.mode == "on" and not core.incognito.ends(
        caller.thread_id, Listing.of(state), origin
    )


def _without_earlier_incognito(
    core: Core, caller: Caller, listing: Listing, origin: Origin
) -> Listing:
    """Leave out the incognito turns after which memory was on again."""
    turns = core.incognito.turns(caller.thread_id, listing, origin)
    requests = [at for at, item in enumerate(listing.items) if item.role == "user"]
    stop = requests[-1] if requests else 0
    while turns and turns[-1].stop >= stop:
        stop = turns.pop().start
    return marks.without(listing, turns)


def _without_erased_quotes(core: Core, caller: Caller, listing: Listing) -> Listing:
    """Leave out our tools' results that quote what has since been erased, or is shared no longer.

    An erasure finds such results in the archive, where these never were.
    """
    quotes = {id(item): refs for item in listing.items if (refs := quotes_in(core, item.message))}
    if not quotes:
        return listing
    gone = gone_among(core, caller, set().union(*quotes.values()))
    kept = [item for item in listing.items if gone.isdisjoint(quotes.get(id(item), ()))]
    return listing._replace(items=kept)


def _borrow(
    core: Core,
    session: Session,
    caller: Caller,
    thread: Thread | None,
    plan: Placement | None,
    limit: int,
    counter: Counter,
) -> Borrowed:
    user_id = (thread.user_id if thread else None) or caller.user_id or None
    scope = threads.find_scope(session, user_id) if user_id else thread.scope if thread else None
    held = standing.held(session, thread)[1] if thread and thread.user_id else None
    if held is None and user_id and scope:
        room = Budget(limit, 0, 0, 0).facts
        others = (
            []
            if caller.chain
            else standing.beside(session, core.settings, scope, thread.id if thread else 0)
        )
        held = standing.strongest(session, scope, core.settings, room, counter.text, others)
    if caller.chain:
        return Borrowed(user_id, None, None, held or (), chain=caller.chain)
    contents = None
    if thread and plan and plan.head == thread.head:
        at_hand = {link.id: item.message for link, item in plan.known if caller.is_aside}
        contents = load_contents(session, thread, at_hand)
    return Borrowed(user_id, scope, thread, held or (), contents)
