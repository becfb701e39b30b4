"""The memory's database and index as a LangGraph `BaseStore`."""

from collections.abc import Callable, Iterable
from functools import partial

from langgraph.store.base import BaseStore, Op, Result

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow, both, plain
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.integrations.store.batch import StoreOptions, run_batch, sweep_all
from langmem_rolling.integrations.store.checks import ttl_config


class RollingStore(BaseStore):
    """What `RollingMemory.store()` returns."""

    supports_ttl = True

    def __init__(
        self,
        core: Core,
        owner: Callable[[tuple[str, ...]], object] | None,
        ttl: object,
        unmatched: bool,
    ) -> None:
        if not (owner is None or callable(owner)):
            raise InvalidInputError(
                f"owner must be a function from a namespace to a user's id, not {owner!r:.80}."
            )
        self.ttl_config = ttl_config(ttl)
        self._core, self._options = core, StoreOptions(owner, unmatched)
        core.hooks.namespace_owners[owner] = self._options.owner_of

    def _batch(self, ops: Iterable[Op]) -> Flow[list[Result]]:
        """Run the reads on one snapshot, and then all of the writes or none."""
        return run_batch(self._core, self._options, ops)

    def _sweep_ttl(self) -> Flow[int]:
        """Delete all expired items now, and return their count. Each write deletes some too."""
        return plain(partial(sweep_all, self._core))

    batch, abatch = both(_batch)
    sweep_ttl, asweep_ttl = both(_sweep_ttl)
