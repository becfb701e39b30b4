"""Which of the store's namespaces a run may use, if it is held to a user."""

from collections.abc import Sequence
from dataclasses import dataclass

from langmem_rolling._internal.core import Core
from langmem_rolling.identity.callers import bound_user, check_user
from langmem_rolling.identity.sharing import shared_ids
from langmem_rolling.storage import items
from langmem_rolling.storage.items import Labels, Namespace
from langmem_rolling.storage.protocol import Session


@dataclass(frozen=True)
class StoreAccess:
    """Such a run writes its user's and nobody's namespaces, and also reads the shared ids'."""

    user_id: str | None
    shared: Sequence[str]

    @classmethod
    def of_run(cls, core: Core) -> "StoreAccess":
        user_id = bound_user(core.settings)
        return cls(user_id, shared_ids(core, user_id))

    def check(self, session: Session, labels: Labels, *, reads: bool) -> None:
        if self.user_id and (namespace := items.find_namespace(session, labels)):
            check_user(self.user_id, namespace.user_id, self.shared if reads else ())

    def under(self, session: Session, prefix: Labels) -> list[Namespace]:
        """Return the namespaces with a prefix that the run may read."""
        readable = {None, self.user_id, *self.shared}
        found = items.under(session, prefix)
        return [one for one in found if one.user_id in readable] if self.user_id else found
