"""The state of a run whose memory is off or read-only: bounded, and kept out of the archive."""

from contextlib import suppress
from typing import Any, cast

from langchain_core.callbacks import Callbacks
from langchain_core.messages import BaseMessage, HumanMessage
from langgraph.checkpoint.base import CheckpointMetadata, CheckpointTuple

from langmem_rolling._internal.flow import Flow
from langmem_rolling.archive.placing import Listing
from langmem_rolling.errors import WindowTooSmallError
from langmem_rolling.graph import Graph
from langmem_rolling.identity.callers import Caller
from langmem_rolling.integrations.checkpointer.state import is_notes, led_by
from langmem_rolling.messages.text import fence
from langmem_rolling.thread.turn import Turn
from langmem_rolling.window.draft import COMPRESS_AT, Frame
from langmem_rolling.window.fit import Window

UNKEPT = "langmem_rolling_unkept"
"""In the metadata of a checkpoint whose state holds unkept turns: its own run's mode."""
_SUMMARY_ID = "langmem-rolling-unkept-summary"


def stamp_of(found: CheckpointTuple | None) -> str | None:
    return cast(str | None, found.metadata.get(UNKEPT)) if found else None


def stamped(metadata: CheckpointMetadata, mode: str | None) -> CheckpointMetadata:
    return cast(Any, {**metadata, UNKEPT: mode}) if mode else metadata


def opening(
    graph: Graph, caller: Caller, messages: list[BaseMessage], frame: Frame, callbacks: Callbacks
) -> Flow[list[BaseMessage]]:
    """Return the list that such a run starts from. With no limit in the frame, it isn't trimmed."""
    said, notes = [message for message in messages if not is_notes(message)], None
    if not frame.limit:
        return said
    with suppress(WindowTooSmallError):
        if caller.mode == "read_only":
            turn = Turn(caller, Listing.of([]), recall=False, purpose="state")
            stored = yield from graph.window(turn, callbacks)
            said, notes = said or _copies(stored), stored.memory
        reserved = frame.counter.message(notes) if notes else 0
        if reserved + sum(map(frame.counter.message, said)) > COMPRESS_AT * frame.limit:
            turn = Turn(Caller(None), Listing.of(said), reserved=reserved, purpose="state")
            window = yield from graph.window(turn, callbacks)
            said = _copies(window)
            # The archive lacks this summary, so it stays as a message, to be summarised in turn.
            if summary := window.notes.summary:
                said = led_by(HumanMessage(fence("summary", summary), id=_SUMMARY_ID), said)
    return led_by(notes, said)


def _copies(window: Window) -> list[BaseMessage]:
    # A reducer gives an id to a message that has none, in place.
    return [*window.draft.prompt, *(slot.message.model_copy() for slot in window.slots)]
