"""The memory's database and index as a LangGraph `BaseStore`."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from langgraph.store.base import BaseStore, Op, PutOp, Result

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow, both
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.identity.callers import bound_user, check_user, optional_id
from langmem_rolling.integrations.store import checks, writing
from langmem_rolling.integrations.store.reading import Reader
from langmem_rolling.storage import items
from langmem_rolling.storage.columns import pack_time
from langmem_rolling.storage.entries import ITEMS
from langmem_rolling.storage.items import ItemRow, Labels


class RollingStore(BaseStore):
    """What `RollingMemory.store()` returns."""

    supports_ttl = True

    def __init__(
        self, core: Core, owner: Callable[[Labels], object] | None, ttl: object, unmatched: bool
    ) -> None:
        if not (owner is None or callable(owner)):
            raise InvalidInputError(
                f"owner must be a function from a namespace to a user's id, not {owner!r:.80}."
            )
        self.ttl_config = checks.ttl_config(ttl)
        self._core, self._owner, self._unmatched = core, owner, unmatched
        core.hooks.namespace_owners[owner] = self._owner_of

    def _batch(self, ops: Iterable[Op]) -> Flow[list[Result]]:
        """Run the reads on one snapshot, and then all of the writes or none."""
        core, ops, now = self._core, list(ops), pack_time(self._core.settings.now())
        changes: dict[Labels, dict[str, ItemRow | None]] = defaultdict(dict)
        for op in ops:
            checks.check(op)
            if isinstance(op, PutOp):
                changes[tuple(op.namespace)][op.key] = checks.row_of(op, now)
        owners = {key: self._owner_of(key) for key, rows in changes.items() if any(rows.values())}
        user_id = bound_user(core.settings)
        for owner in owners.values():
            check_user(user_id, owner)
        results: list[Result] = [None] * len(ops)
        if not all(isinstance(op, PutOp) for op in ops):
            results = yield from Reader(core, user_id, now, self._unmatched).answer(ops)
        if not changes:
            return results
        with core.database.write() as session:
            for labels in changes:
                if user_id and (namespace := items.find_namespace(session, labels)):
                    check_user(user_id, namespace.user_id)
            users = sorted(set(filter(None, owners.values())))
            scopes: dict[str | None, int] = {u: writing.lock_owner(session, u) for u in users}
            written = [
                writing.write(session, labels, scopes.get(owners.get(labels)), changes[labels], now)
                for labels in sorted(changes)
            ]
        writing.sweep(core, now)
        for scope in filter(None, written):
            yield from core.recall.catch_up(scope, [ITEMS])
        return results

    def _sweep_ttl(self) -> Flow[int]:
        """Delete all expired items now, and return their count. Each write deletes some too."""
        yield from ()
        now, count = pack_time(self._core.settings.now()), 0
        while swept := writing.sweep(self._core, now):
            count += swept
        return count

    def _owner_of(self, labels: Labels) -> str | None:
        return optional_id("What owner returns", self._owner(labels)) if self._owner else None

    batch, abatch = both(_batch)
    sweep_ttl, asweep_ttl = both(_sweep_ttl)
