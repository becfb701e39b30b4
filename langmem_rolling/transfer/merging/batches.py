"""Writes what is read to one user's archive, many conversations to a transaction."""

from collections import Counter

from langmem_rolling._internal.core import Core
from langmem_rolling.archive import branches
from langmem_rolling.errors import StorageError
from langmem_rolling.identity.ownership import open_thread
from langmem_rolling.storage import messages, threads
from langmem_rolling.storage.protocol import Session
from langmem_rolling.transfer.merging import naming
from langmem_rolling.transfer.merging.restoring import Restorer
from langmem_rolling.transfer.merging.thread import Backlog, ThreadMerge
from langmem_rolling.transfer.readers.conversation import Conversation, Part
from langmem_rolling.transfer.readers.lossless import Lines
from langmem_rolling.types import Imported, Skipped

MAX_REPORTED = 1_000

_MESSAGES_AT_ONCE = 2_000
_CHARACTERS_A_MESSAGE = 4_000
"""A part weighs as much more as it would with messages of this size."""
_FORGOTTEN = (
    "The user or a thread was forgotten during its import, which has stopped. "
    "Import the file again if you want it back."
)


class Batches:
    """No write is open while the file is read, so other writers get their turns."""

    def __init__(self, core: Core, user_id: str) -> None:
        self.left_out: Counter[str] = Counter()
        self.scope: int | None = None
        self._core, self._user_id, self._now = core, user_id, core.settings.now()
        self._waiting: list[Part | Lines] = []
        self._weight = self._unreported = 0
        self._latest: tuple[Conversation, ThreadMerge, bool] | None = None
        """The last conversation, its merge, and whether its thread begins with this import."""
        self._restorer, self._backlog = Restorer(core, user_id), Backlog()
        self._added: Counter[str] = Counter()
        self._met: dict[str, bool] = {}
        """The threads that hold the conversations, and whether each has changed."""
        self._skipped: list[Skipped] = []

    @property
    def is_full(self) -> bool:
        return self._weight >= _MESSAGES_AT_ONCE

    def add(self, piece: Part | Lines) -> None:
        self._waiting.append(piece)
        if isinstance(piece, Part):
            self._weight += 1 + len(piece.nodes) + piece.characters // _CHARACTERS_A_MESSAGE
        else:
            self._weight += len(piece.lines)

    def skip(self, file: str, line: int, reason: str) -> None:
        if len(self._skipped) < MAX_REPORTED:
            self._skipped.append(Skipped(f"{file}, line {line}" if line else file, reason))
        else:
            self._unreported += 1

    def write(self) -> None:
        """Write all that is waiting, in one transaction."""
        waiting, self._waiting, self._weight = self._waiting, [], 0
        if not waiting:
            return
        with self._core.database.write() as session:
            scope = self.scope = self.scope or threads.ensure_scope(session, self._user_id)
            session.lock(scope)
            if threads.find_scope(session, self._user_id) != scope:
                raise StorageError(_FORGOTTEN)
            for piece in waiting:
                if isinstance(piece, Part):
                    self._write_part(session, scope, piece)
                elif piece.kind == "header":
                    self._restorer = Restorer(self._core, self._user_id)
                elif added := self._restorer.take(session, scope, piece):
                    self._added[{"summary": "summaries"}.get(piece.kind, f"{piece.kind}s")] += added
                    if piece.kind == "summary" and self._latest:
                        self._met[self._latest[1].thread.name] = True
            self._backlog.flush(session)

    def report(self) -> Imported:
        more = [Skipped("elsewhere", f"{self._unreported:,} more")] if self._unreported else []
        return Imported(
            sum(self._met.values()),
            **self._added,
            skipped=(*self._skipped, *more),
            thread_ids=tuple(self._met),
            left_out=dict(self.left_out),
        )

    def _write_part(self, session: Session, scope: int, part: Part) -> None:
        conversation, report = part.conversation, part.conversation.report
        if not self._latest or self._latest[0] is not conversation:
            self._latest = conversation, *self._begin(session, scope, part)
        elif threads.with_chains(session, self._latest[1].thread.name)[0].scope != scope:
            raise StorageError(_FORGOTTEN)
        _, merge, is_new = self._latest
        merge.take(session, part.nodes, self._now)
        if conversation.exported:
            self._restorer.follow(session, part, merge, is_new)
        self._added += merge.added
        self._met[merge.thread.name] = self._met.get(merge.thread.name) or bool(merge.added)
        for reason, count in merge.refused.items():
            report.skip(report.line, f"{count:,} of its messages: {reason}")

    def _begin(self, session: Session, scope: int, part: Part) -> tuple[ThreadMerge, bool]:
        line, key = part.conversation.exported, part.conversation.id
        if line and line.chain and self._latest:
            _, before, is_new = self._latest
            thread = open_thread(session, before.thread.name, self._user_id, line.chain)
            thread = branches.move_head(session, thread, None, 0) if is_new else thread
        else:
            thread, is_new = naming.choose(
                session, self._user_id, scope, key, part.nodes, self._met
            )
        links = [] if is_new else messages.all_links(session, thread)
        return ThreadMerge(thread, links, self._backlog), is_new
