"""What we note in a checkpoint's metadata, for a later run or another process to know."""

from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from langmem_rolling.archive.placing import Origin
from langmem_rolling.identity.callers import thread_at_start
from langmem_rolling.identity.ownership import was_erased_since
from langmem_rolling.storage import threads
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread

ERASURES = "langmem_rolling_erasures"
"""How often the thread had been erased when the run began. A checkpoint that says less than its
thread does is void, and taken to be absent: another process can't delete from your own saver."""
MODE = "langmem_rolling_unkept"
"""If the state holds incognito turns: its own run's mode."""
REWOUND, REWOUND_FROM = "langmem_rolling_rewound", "langmem_rolling_rewound_from"
"""The run's `Origin.rewound_to` and `rewound_from`, until a turn is archived on its new branch."""
HEAD_BEFORE = "langmem_rolling_head_before"
"""If the run has an id: the row of its thread's last message before it, or 0."""
RESENT = "langmem_rolling_resent"
"""If the run's client sent earlier messages again."""

_ALL = (ERASURES, MODE, REWOUND, REWOUND_FROM, HEAD_BEFORE, RESENT)


def get(found: CheckpointTuple | None, mark: str) -> Any:
    return found.metadata.get(mark) if found else None


def added(metadata: Any, marks: dict[str, object]) -> Any:
    """Return metadata with those of the marks that aren't None."""
    return metadata | {mark: value for mark, value in marks.items() if value is not None}


def removed(found: CheckpointTuple | None) -> CheckpointTuple | None:
    """Return a checkpoint with only the metadata that any saver would give."""
    if found is None or found.metadata.keys().isdisjoint(_ALL):
        return found
    metadata: Any = {key: value for key, value in found.metadata.items() if key not in _ALL}
    return found._replace(metadata=metadata)


def inherited(origin: Origin, found: CheckpointTuple | None) -> Origin:
    """Return an origin with what the unfinished run before it knew of having gone back."""
    if found is None or (position := get(found, REWOUND)) is None:
        return origin
    head: Any = found.metadata.get(REWOUND_FROM, origin.rewound_from)
    return replace(origin, rewound=True, rewound_to=int(position), rewound_from=head)


def is_void(found: CheckpointTuple | None, thread: Thread | None) -> bool:
    return thread is not None and (get(found, ERASURES) or 0) < thread.erasures


def is_run_void(session: Session, config: RunnableConfig) -> bool:
    """Tell whether the config's thread has been erased since its run began."""
    start = thread_at_start(config)
    return was_erased_since(start, start and threads.find(session, start.name))


def address_of(config: RunnableConfig, checkpoint_id: str) -> RunnableConfig:
    """Return what a saver would have answered, had it stored a void run's checkpoint."""
    given = config["configurable"]
    where = {"thread_id": given["thread_id"], "checkpoint_ns": given.get("checkpoint_ns", "")}
    return {"configurable": where | {"checkpoint_id": checkpoint_id}}
