"""Deletes runs' checkpoints. A thread that thereby goes back in time does so in the archive too."""

from collections.abc import Sequence

from langgraph.checkpoint.base import CheckpointTuple

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow
from langmem_rolling.archive import branches
from langmem_rolling.integrations.checkpointer import marks, state
from langmem_rolling.integrations.checkpointer.savers import Saver, ask, first, newest
from langmem_rolling.integrations.checkpointer.views import StateReader
from langmem_rolling.storage import messages, threads


def delete_for_runs(core: Core, saver: Saver, run_ids: Sequence[str]) -> Flow[None]:
    """A run that a later one has built on stays in the archive, as it does in the state."""
    left = set() if isinstance(run_ids, str) else set(map(str, run_ids))
    for run_id in sorted(left):
        found = (yield from first(saver, {"run_id": run_id})) if run_id in left else None
        while found and (latest := (yield from newest(saver, found.config))):
            if (last_run := str(latest.metadata.get("run_id"))) not in left:
                break
            # In this order, a crash leaves the checkpoints by which a second try finds the thread.
            yield from _take_back(core, saver, latest)
            yield from ask(saver, "delete_for_runs", [last_run])
            left.remove(last_run)
    yield from ask(saver, "delete_for_runs", run_ids)


def _take_back(core: Core, saver: Saver, latest: CheckpointTuple) -> Flow[None]:
    """Leave what a thread's last run archived on an abandoned branch."""
    head = marks.get(latest, marks.HEAD_BEFORE)
    if head is None:
        return
    _, said = yield from state.read(saver, latest)
    with core.database.write() as session:
        if found := threads.find(session, str(latest.config["configurable"]["thread_id"])):
            thread = threads.locked(session, found)
            # What was added after the run had ended is not the run's, and stands on its messages.
            is_built_on = (
                state.is_between_turns(latest)
                and StateReader(session, thread, said).place == "behind"
            )
            # A copied thread's checkpoints name a row of the original.
            is_known = not head or messages.links_by(session, thread, "id", [head])
            if is_known and not is_built_on and thread.head != (head or None):
                branches.move_head(session, thread, head or None, core.settings.keep_last)
