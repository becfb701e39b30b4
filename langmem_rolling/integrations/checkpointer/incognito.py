"""The state of a run whose memory is off or read-only: bounded, and kept out of the archive."""

from contextlib import suppress
from typing import Any, cast

from langchain_core.callbacks import Callbacks
from langchain_core.messages import BaseMessage, HumanMessage
from langgraph.checkpoint.base import CheckpointMetadata, CheckpointTuple

from langmem_rolling._internal.flow import Flow
from langmem_rolling.archive.placing import Listing
from langmem_rolling.errors import WindowTooSmallError
from langmem_rolling.identity.callers import Caller
from langmem_rolling.integrations.checkpointer.keeper import Keeper
from langmem_rolling.integrations.checkpointer.state import is_notes, led_by
from langmem_rolling.messages.text import fence
from langmem_rolling.thread.turn import Turn
from langmem_rolling.window.draft import COMPRESS_AT
from langmem_rolling.window.fit import Window

MODE = "langmem_rolling_unkept"
"""In the metadata of a checkpoint whose state holds incognito turns: its own run's mode."""
_SUMMARY_ID = "langmem-rolling-unkept-summary"


def stamp_of(found: CheckpointTuple | None) -> str | None:
    return cast(str | None, found.metadata.get(MODE)) if found else None


def stamped(metadata: CheckpointMetadata, mode: str | None) -> CheckpointMetadata:
    return cast(Any, {**metadata, MODE: mode}) if mode else metadata


def opening(
    keeper: Keeper, caller: Caller, messages: list[BaseMessage], callbacks: Callbacks
) -> Flow[list[BaseMessage]]:
    """Return the list that such a run starts from."""
    said, notes = [message for message in messages if not is_notes(message)], list[BaseMessage]()
    graph, frame = keeper.graph, keeper.frame
    if not (keeper.trim and frame.limit):
        return said
    with suppress(WindowTooSmallError):
        if caller.mode == "read_only":
            stored = yield from graph.window(
                Turn(caller, Listing.of([]), purpose="state"), callbacks
            )
            said = said or _copies(stored)
            notes = stored.notes.messages() if stored.notes.summaries or not keeper.is_quiet else []
        reserved = sum(map(frame.counter.message, notes))
        if reserved + sum(map(frame.counter.message, said)) > COMPRESS_AT * frame.limit:
            turn = Turn(
                Caller(None, mode="off"), Listing.of(said), reserved=reserved, purpose="state"
            )
            window = yield from graph.window(turn, callbacks)
            said = _copies(window)
            # The archive lacks this summary, so it stays as a message, to be summarised in turn.
            if summary := window.notes.summary:
                said = led_by([HumanMessage(fence("summary", summary), id=_SUMMARY_ID)], said)
    return led_by(notes, said)


def _copies(window: Window) -> list[BaseMessage]:
    # A reducer gives an id to a message that has none, in place.
    return [*window.draft.prompt, *(slot.message.model_copy() for slot in window.slots)]
