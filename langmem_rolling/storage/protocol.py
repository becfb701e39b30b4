"""What a back end provides. The query modules beside this one write SQL that both understand."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol

Params = Sequence[Any]

PATIENCE_SECONDS = 120
"""How long a writer waits for another."""
LOCK_RETRY_SECONDS = 0.02
"""How often a waiting writer tries again, and so the gap that a long job must leave for it."""


class Session(Protocol):
    """One transaction. SQL takes `?` placeholders, and holds no other `?` and no `%`."""

    @property
    def dialect(self) -> Literal["sqlite", "postgres"]: ...

    def execute(self, sql: str, params: Params = ()) -> list[Any]:
        """Run one statement and return its rows as tuples. Binary columns give `bytes`.

        A write that returns no rows may be sent later, and then raises from a later call.
        """

    def execute_many(self, sql: str, rows: Iterable[Params]) -> None:
        """Run one statement once for each row."""

    def lock(self, scope: int, *, shared: bool = False) -> None:
        """Keep this scope's other writers waiting until the transaction ends, unless both share.

        Lock before the first write, so that the wait holds no connection.
        """

    def has_table(self, name: str) -> bool:
        """Tell whether a table exists."""


class Database(Protocol):
    """A migrated database that threads and processes can share. It raises `StorageError`."""

    def read(self) -> AbstractContextManager[Session]:
        """Open a transaction that sees one snapshot. Don't open another inside it."""

    def write(self, *, flush: bool = True) -> AbstractContextManager[Session]:
        """Open a transaction that is durable when the block ends, and undone if it raises.

        Without `flush`, a power cut that also ends this process may undo it, until a later write
        is flushed. A crash of the process alone can't.
        """

    def scrub(self, *, wait: bool = True) -> None:
        """Remove what deleted rows left in the database's files, as far as the back end can.

        It may have to `wait` for readers, and keeps no writer waiting meanwhile.
        """

    def close(self) -> None:
        """Release the connections. Closing twice is harmless; any other use is an error."""
