"""Tells when a run or an edit has gone back to an old checkpoint, and so begins a branch."""

from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    Checkpoint,
    CheckpointTuple,
)

from langmem_rolling._internal.flow import Flow
from langmem_rolling._internal.langgraph_internals import is_finished
from langmem_rolling.archive.placing import Origin
from langmem_rolling.integrations.checkpointer import state
from langmem_rolling.integrations.checkpointer.savers import Saver, newest
from langmem_rolling.messages.identity import is_said

REWOUND = "langmem_rolling_rewound"
"""In the metadata of a checkpoint that begins a branch, until a finished turn is archived on it.
Its value is the run's `Origin.rewound_to`."""
REWOUND_FROM = "langmem_rolling_rewound_from"
"""Beside it, the run's `Origin.rewound_from`."""


def origin_of_edit(saver: Saver, config: RunnableConfig, edited: Checkpoint) -> Flow[Origin]:
    """Tell whether `update_state` goes back to an old checkpoint, or takes back a turn's end."""
    if (latest := (yield from newest(saver, config))) is None:
        return Origin(checkpointed=True, start=())
    _, start = yield from state.read(saver, latest)
    rewound = config["configurable"].get("checkpoint_id") not in (None, latest.checkpoint["id"])
    if not is_finished(edited, {"source": "update"}):
        # Nothing is archived yet, and the run that goes on from here won't know what was removed.
        left = edited["channel_values"].get(state.MESSAGES)
        ids = {getattr(item, "id", None) for item in left} if isinstance(left, list) else set()
        kept = [message.id in ids for message in start if message.id and is_said(message)]
        rewound |= any(kept) and not kept[-1]
    origin = Origin(rewound=rewound, checkpointed=True, start=start)
    is_mid_turn = not (start and state.is_between_turns(latest))
    return inherited(origin, latest) if is_mid_turn and not rewound else origin


def inherited(origin: Origin, found: CheckpointTuple | None) -> Origin:
    """Return an origin with what the unfinished run before it knew of having gone back."""
    metadata: Any = found.metadata if found else {}
    if REWOUND not in metadata:
        return origin
    return replace(
        origin,
        rewound=True,
        rewound_to=int(metadata[REWOUND]),
        rewound_from=metadata.get(REWOUND_FROM, origin.rewound_from),
    )


def marks(origin: Origin) -> dict[str, int]:
    """Return the metadata that `inherited` reads."""
    known = {REWOUND: origin.rewound_to, REWOUND_FROM: origin.rewound_from}
    return {key: value for key, value in known.items() if value is not None}
