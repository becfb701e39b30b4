"""A turn: archiving its messages, opening its window, and recalling for it."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow
from langmem_rolling._internal.langgraph_internals import RUN_KEY, checkpointer_of, step_of
from langmem_rolling.archive import scratch as scratches
from langmem_rolling.archive import unkept, writing
from langmem_rolling.archive.placing import Listing, Origin
from langmem_rolling.erasure import quotes
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.facts import standing
from langmem_rolling.identity import sharing
from langmem_rolling.identity.callers import Caller
from langmem_rolling.messages.providers.limits import window_limit
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread
from langmem_rolling.thread import modes, storing
from langmem_rolling.thread.recalling import with_recall
from langmem_rolling.window import references, thinking
from langmem_rolling.window.draft import Draft, Frame, Purpose, load_contents
from langmem_rolling.window.fit import Window
from langmem_rolling.window.open_window import OpenWindow, open_with_facts, reread

logger = logging.getLogger(__name__)

_NOTHING_KNOWN = Origin()


@dataclass(frozen=True, repr=False)
class Turn:
    """All that a way in knows of one turn, worked out once."""

    caller: Caller
    """With no thread, the window is bounded and nothing is stored."""
    listing: Listing
    origin: Origin = _NOTHING_KNOWN
    system: Sequence[BaseMessage] = ()
    schemas: Sequence[Any] = ()
    passing: Sequence[BaseMessage] = ()
    """Messages that are sent in this call only, and not archived."""
    model: object = None
    """The model that will read the window, where it is known."""
    limit: int | None = None
    reserved: int = 0
    """Tokens that will be added to the window after it is made."""
    attachment_bytes: int | None = None
    keeps_thinking: bool = True
    """False once the provider has refused a thinking block."""
    recall: bool = True
    purpose: Purpose = "model call"
    flush: bool = True
    """False where a later write of the same turn will flush the archive to disk."""
    emit: Callable[[Any], None] | None = None
    """Writes to the custom stream of the caller's graph."""
    on_barred: Callable[[Sequence[BaseMessage]], None] | None = None
    """Is given the list's messages that are a refused user's or an erased thread's."""


@dataclass(repr=False)
class Run:
    """What a checkpointer tells the other ways in of one run, through that run's config."""

    core: Core
    caller: Caller
    origin: Origin
    flushes: bool
    """Whether the run's last checkpoint will flush the archive to disk too."""
    thread: Thread | None = None
    """The thread as it was when the run began."""
    head_before: int | None = None
    """The row of the thread's last message that is not the run's doing."""
    new_version: tuple[Any, Any] | None = None
    """The version of the stored messages, and one for the list that the run got in their place."""
    input_removes: bool = False
    """Whether the run's input removes messages from the state."""
    holds_unkept: bool = False
    """Whether its state holds a turn of a run whose memory wasn't on."""
    archived: BaseMessage | None = None
    """The message up to which another way in has archived the run's turn."""


def run_of(core: Core, caller: Caller, config: RunnableConfig) -> Run | None:
    """Return the run, if the memory's checkpointer serves it. A sub-agent's is not its parent's."""
    run: Run | None = config.get("configurable", {}).get(RUN_KEY)
    is_ours = (
        run and run.core is core and run.caller.thread_id == caller.thread_id and not caller.chain
    )
    return run if is_ours else None


def origin_of(core: Core, caller: Caller, config: RunnableConfig) -> Origin:
    """Return what a node's config tells of where its graph's messages come from."""
    if run := run_of(core, caller, config):
        return run.origin
    if (saver := checkpointer_of(config)) is None:
        return _NOTHING_KNOWN
    warn_if_encrypting(core, saver)
    is_counted = not (caller.chain or names_checkpoint(config))
    return Origin(checkpointed=True, step=step_of(config) if is_counted else None)


def names_checkpoint(config: RunnableConfig) -> bool:
    """Tell whether a node's run was started from a checkpoint of its caller's choice."""
    return bool(config.get("metadata", {}).get("checkpoint_id"))


def warn_if_encrypting(core: Core, saver: object) -> None:
    """Whoever encrypts checkpoints expects as much of the archive."""
    if isinstance(getattr(saver, "serde", None), EncryptedSerializer):
        core.warn_once(
            "Your saver encrypts its checkpoints, but the memory archives messages, summaries and "
            "facts in plain text. Encrypt the disk or the server that holds its database."
        )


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
        unkept.mark(caller.thread_id, messages)
        return
    core.unkept.release_request(caller.thread_id, turn.listing)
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
    limit, borrowed = turn.limit or limit_for(core, turn.model), None
    if turn.caller.mode != "on" or _resumes_unkept_turn(core, turn):
        with _barring(core, turn):
            listing, borrowed = modes.read(
                core, turn.caller, turn.listing, turn.origin, limit, counter
            )
        turn = replace(turn, caller=Caller(None), listing=listing, origin=_NOTHING_KNOWN)
    scratch = None if turn.caller.thread_id else core.scratches.borrow(turn.listing.items)
    if scratch and turn.caller.user_id and len(scratch.digests) <= 1:
        logger.warning("This run has a user_id but no thread_id, so nothing of it is remembered.")
    database = scratch.database if scratch else core.database
    with _barring(core, turn), database.write(flush=turn.flush) as session:
        stored = _store(core, session, turn, core.settings.now())
        thread = stored.thread
        contents = load_contents(session, thread, stored.at_hand, stored.listed)
        ever, facts = standing.held(session, thread)

    given = [message.content for message in turn.system]
    prompt = [*turn.system, *(m for m in stored.prompt if m.content not in given)]
    if scratch and not prompt:
        # The prompt that is stored there came with another call.
        contents = replace(contents, prompt=[])
    frame = Frame(
        core.settings,
        counter,
        limit,
        prompt,
        turn.schemas,
        turn.passing,
        not scratch,
        turn.reserved,
        attachment_bytes=turn.attachment_bytes,
        keeps_forms=turn.model is None,
        purpose=turn.purpose,
    )
    opened = OpenWindow(database, scratch, stored.at_hand, Draft(frame, contents, facts or ()))
    if borrowed:
        draft = borrowed.with_room(opened.draft)
        return modes.ReadOnlyWindow(database, scratch, stored.at_hand, draft, borrowed)
    if not scratch and (yield from quotes.erase_late(core, turn.listing, stored)):
        opened = reread(opened)
    if facts is None:
        opened = yield from open_with_facts(core, opened, is_new=not ever)
    return opened


def needs_compaction(opened: OpenWindow) -> bool:
    """Count the window, without recall, against its limit."""
    draft = opened.draft
    if draft.budget.room <= 0:
        raise draft.budget.too_small(draft.frame.counter.message(HumanMessage("")))
    return draft.is_over or draft.is_outdated


def finish_window(core: Core, turn: Turn, opened: OpenWindow) -> Flow[Window]:
    """Cut what still doesn't fit, and add recall to the request as far as there is room."""
    borrowed = opened.borrowed if isinstance(opened, modes.ReadOnlyWindow) else None
    draft = borrowed.added_to(opened.draft, turn.reserved) if borrowed else opened.draft
    is_for_model = turn.purpose == "model call"
    # Shared facts stay out of a graph's state, where their erasure couldn't reach them.
    owner = borrowed or opened.owner()
    shared = sharing.scopes(core, owner.user_id) if is_for_model else {}
    if shared:
        theirs = sharing.standing_facts(
            core, shared, draft.budget.facts // 2, draft.frame.counter.text
        )
        draft = replace(draft, facts=[*draft.facts, *theirs])
    window, request = Window.of(draft), draft.contents.request
    facts = list(draft.facts[: len(window.notes.facts)])
    if request and turn.recall and draft.budget.recall and (borrowed or not opened.scratch):
        window, recalled = yield from with_recall(core, window, request, shared, owner)
        facts += recalled
        if core.settings.background and not borrowed:
            yield from _embed(core, opened.thread.scope)
    elif request and not opened.scratch:
        core.recall.reinforce(opened.thread, [request])
    if opened.scratch:
        core.scratches.give_back(opened.scratch)
    window = _with_valid_thinking(core, turn, window)
    if is_for_model and not opened.scratch:
        references.note(core, turn.listing, window, facts)
    if is_for_model and turn.emit and (borrowed or not opened.scratch):
        turn.emit(references.event(turn.caller.thread_id, window, facts))
    return window


def _resumes_unkept_turn(core: Core, turn: Turn) -> bool:
    """Tell whether a run goes on with a turn that was begun while memory wasn't on."""
    thread_id, listing = turn.caller.thread_id, turn.listing
    if thread_id is None or turn.purpose != "model call":
        return False
    core.unkept.release_request(thread_id, listing)
    return core.unkept.ends(thread_id, listing, turn.origin)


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
    caller = turn.caller if turn.caller.thread_id else Caller(scratches.THREAD)
    listing, thread_id = turn.listing, turn.caller.thread_id
    if thread_id:
        listing = unkept.without(listing, core.unkept.turns(thread_id, listing, turn.origin))
    stored = storing.store(core, session, caller, listing, turn.origin, now)
    if thread_id:
        references.keep(core, session, listing, stored)
    if stored.barred and turn.on_barred:
        turn.on_barred(stored.barred)
    return stored


def _barring(core: Core, turn: Turn) -> AbstractContextManager[None]:
    return storing.barring_the_refused(core, turn.caller, turn.listing, turn.origin)


def _embed(core: Core, scope: int) -> Flow[None]:
    """Embed what a scope lacks: now, or off the turn's path."""
    if core.settings.background:
        core.background.start(("embed", scope), lambda: core.recall.catch_up(scope))
    else:
        yield from core.recall.catch_up(scope)
