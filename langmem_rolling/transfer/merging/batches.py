"""Writes what is read to one user's archive, many conversations to a transaction."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from langmem_rolling.archive import branches
from langmem_rolling.errors import StorageError
from langmem_rolling.identity.ownership import open_thread
from langmem_rolling.storage import threads
from langmem_rolling.storage.columns import pack_time
from langmem_rolling.storage.protocol import Database, Session
from langmem_rolling.storage.threads import Thread
from langmem_rolling.transfer.merging import items, naming
from langmem_rolling.transfer.merging.facts import FactMerge
from langmem_rolling.transfer.merging.replies import ReplyMerge
from langmem_rolling.transfer.merging.thread import Backlog, ThreadMerge
from langmem_rolling.transfer.readers.conversation import (
    Conversation,
    ConversationPart,
    Node,
    Piece,
    Reply,
    StoredItems,
)
from langmem_rolling.types import Imported, Skipped

MAX_REPORTED = 1_000

_MESSAGES_AT_ONCE = 2_000
_CHARACTERS_A_MESSAGE = 4_000
"""A part weighs as much more as it would with messages of this size."""


class Batches:
    """No write is open while the file is read, so other writers get their turns."""

    def __init__(
        self, database: Database, user_id: str, now: datetime, owners: items.Owners = ()
    ) -> None:
        self.left_out: Counter[str] = Counter()
        self._owners = owners
        self.scope: int | None = None
        self._database, self._user_id, self._now = database, user_id, now
        self._waiting: list[tuple[str, Piece]] = []
        self._weight = 0
        self._open: dict[Conversation, ThreadMerge] = {}
        self._latest: tuple[str, bool] = ("", False)
        """The last thread's name and whether it is new, for the chains that follow it."""
        self._facts = FactMerge()
        self._replies = ReplyMerge()
        self._backlog = Backlog()
        self._added: Counter[str] = Counter()
        self._met: dict[str, None] = {}
        self._changed: set[str] = set()
        self._skipped: list[Skipped] = []
        self._unreported = 0

    @property
    def is_full(self) -> bool:
        return self._weight >= _MESSAGES_AT_ONCE

    def add(self, file: str, piece: Piece) -> None:
        self._waiting.append((file, piece))
        self._weight += 1
        if isinstance(piece, StoredItems):
            self._weight += len(piece.rows)
        elif isinstance(piece, ConversationPart):
            self._weight += len(piece.nodes) + piece.characters // _CHARACTERS_A_MESSAGE
        elif not isinstance(piece, Reply):
            self._weight += len(piece)

    def skip(self, file: str, line: int | None, reason: str) -> None:
        if len(self._skipped) < MAX_REPORTED:
            self._skipped.append(Skipped(f"{file}, line {line}" if line else file, reason))
        else:
            self._unreported += 1

    def count_held(self, key: str | None, nodes: Iterable[Node]) -> int:
        with self._database.read() as session:
            scope = threads.find_scope(session, self._user_id)
            return naming.count_held(session, self._user_id, scope, key, nodes) if scope else 0

    def is_first(self) -> bool:
        """Tell whether the memory has yet to hear of the user."""
        with self._database.read() as session:
            return threads.find_scope(session, self._user_id) is None

    def write(self) -> None:
        """Write all that is waiting, in one transaction."""
        waiting, self._waiting, self._weight = self._waiting, [], 0
        if not waiting:
            return
        with self._database.write() as session:
            scope = self._lock(session)
            for file, piece in waiting:
                if isinstance(piece, ConversationPart):
                    self._write_part(session, scope, file, piece)
                elif isinstance(piece, StoredItems):
                    self._write_items(session, scope, file, piece)
                elif isinstance(piece, Reply):
                    self._replies.take(session, piece, self._facts.rows)
                else:
                    self._added["facts"] += self._facts.take(session, scope, piece)
            self._backlog.flush(session)

    def report(self) -> Imported:
        more = [Skipped("elsewhere", f"{self._unreported:,} more")] if self._unreported else []
        skipped, met = (*self._skipped, *more), tuple(self._met)
        return Imported(
            len(self._changed),
            **self._added,
            skipped=skipped,
            thread_ids=met,
            left_out=dict(self.left_out),
        )

    def _lock(self, session: Session) -> int:
        self.scope = self.scope or threads.ensure_scope(session, self._user_id)
        session.lock(self.scope)
        if threads.find_scope(session, self._user_id) != self.scope:
            raise _forgotten()
        return self.scope

    def _write_part(self, session: Session, scope: int, file: str, part: ConversationPart) -> None:
        conversation = part.conversation
        if merge := self._open.pop(conversation, None):
            if threads.with_chains(session, merge.thread.name)[0].scope != scope:
                raise _forgotten()
        else:
            thread, is_new = self._thread(session, scope, part)
            # A sub-agent's chain is the source of no fact.
            facts = FactMerge() if thread.chain else self._facts
            merge = ThreadMerge(session, thread, is_new, self._now, facts, self._backlog)
        added, refused = merge.take(session, part)
        if added:
            self._added += added
            self._changed.add(merge.thread.name)
        for reason, count in refused.items():
            self.skip(file, conversation.line, f"{count:,} of its messages: {reason}")
        if not part.is_last:
            self._open[conversation] = merge
        elif conversation.number is not None:
            self._replies.note(conversation.number, merge.thread, merge.rows)

    def _write_items(self, session: Session, scope: int, file: str, given: StoredItems) -> None:
        if items.is_theirs(session, scope, self._user_id, given.labels, self._owners):
            self._added["items"] += items.merge(session, scope, given, pack_time(self._now))
        else:
            reason = f"the store's namespace {given.labels!r:.80} is not this user's"
            self.skip(file, given.line, f"{len(given.rows):,} items: {reason}")

    def _thread(self, session: Session, scope: int, part: ConversationPart) -> tuple[Thread, bool]:
        key = part.conversation.id
        if not part.conversation.is_chain:
            thread, is_new = naming.choose(
                session, self._user_id, scope, key, part.nodes, self._met
            )
            self._met[thread.name] = None
            self._latest = thread.name, is_new
            return thread, is_new
        name, is_new = self._latest
        chain = open_thread(session, name, self._user_id, key or "")
        return branches.move_head(session, chain, None, 0) if is_new else chain, is_new


def _forgotten() -> StorageError:
    return StorageError(
        "The user or a thread was forgotten during its import, which has stopped. "
        "Import the file again if you want it back."
    )
