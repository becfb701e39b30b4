"""An erasure of a whole thread voids its checkpoints and its runs, in any saver.

We can't delete from the caller's own saver. So a checkpoint says how often its thread had been
erased when its run began, and one that says less than the thread does is taken to be absent.
"""

from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointMetadata, CheckpointTuple

from langmem_rolling.identity.callers import thread_at_start
from langmem_rolling.identity.ownership import was_erased_since
from langmem_rolling.storage import threads
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread

ERASURES = "langmem_rolling_erasures"
"""In a checkpoint's metadata, unless it is 0."""


def stamped(metadata: CheckpointMetadata, erasures: int) -> CheckpointMetadata:
    return cast(Any, {**metadata, ERASURES: erasures}) if erasures else metadata


def stamp_of(found: CheckpointTuple | None) -> int:
    return cast(int, found.metadata.get(ERASURES, 0)) if found else 0


def is_void(found: CheckpointTuple, thread: Thread | None) -> bool:
    return thread is not None and stamp_of(found) < thread.erasures


def is_run_void(session: Session, config: RunnableConfig) -> bool:
    """Tell whether the config's thread has been erased since its run began."""
    start = thread_at_start(config)
    return was_erased_since(start, start and threads.find(session, start.name))


def address_of(config: RunnableConfig, checkpoint_id: str) -> RunnableConfig:
    """Return what a saver would have answered, had it stored the checkpoint."""
    given = config["configurable"]
    where = {"thread_id": given["thread_id"], "checkpoint_ns": given.get("checkpoint_ns", "")}
    return {"configurable": where | {"checkpoint_id": checkpoint_id}}
