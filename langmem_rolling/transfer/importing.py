"""Imports a file, a folder or a ZIP of conversations, many of them to a transaction."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow
from langmem_rolling.archive import branches
from langmem_rolling.errors import InvalidInputError, StorageError
from langmem_rolling.identity.ownership import open_thread
from langmem_rolling.storage import threads
from langmem_rolling.storage.protocol import Session
from langmem_rolling.transfer.lossless.format import Lines
from langmem_rolling.transfer.lossless.restoring import Restorer
from langmem_rolling.transfer.merging.matching import choose_thread
from langmem_rolling.transfer.merging.thread import Backlog, ThreadMerge
from langmem_rolling.transfer.paths import check_path
from langmem_rolling.transfer.readers import formats
from langmem_rolling.transfer.readers.conversation import Part
from langmem_rolling.transfer.readers.json_stream import EMPTY
from langmem_rolling.transfer.readers.report import Report
from langmem_rolling.transfer.readers.sources import InputFile, list_files
from langmem_rolling.types import Imported, Skipped

_BYTES_AT_ONCE = 8 * 2**20
_FORMATS = (
    " The formats that can be imported are ChatGPT's and Claude's data exports, Claude Code's logs,"
    " messages in OpenAI's, Anthropic's, Gemini's or ShareGPT's JSON, and a .jsonl from export()."
)
_MOST_REPORTED = 1_000
_MESSAGES_AT_ONCE = 2_000
_FORGOTTEN = (
    "The user or a thread was forgotten during its import, which has stopped. "
    "Import the file again if you want it back."
)


def import_file(
    core: Core,
    path: str | os.PathLike[str],
    user_id: str,
    progress: Callable[[int, int], None] | None = None,
) -> Flow[Imported]:
    """Add what is new to a user's archive. `progress` is told the bytes read and those in all."""
    source, batches = check_path(path), _Batches(core, user_id)
    try:
        with ExitStack() as closing:
            files = list_files(source, closing)
            total = sum(file.size for file in files)
            for done in batches.read(files):
                batches.write()
                if progress:
                    progress(done, total)
                # An async caller can cancel here.
                yield []
    except InvalidInputError as error:
        batches.write()
        advice = _FORMATS if isinstance(error, formats.UnknownFormatError) else ""
        if kept := batches.report().messages:
            before = f"{kept:,} messages before that are" if kept > 1 else "message before that is"
            advice = f" The {before} kept, and won't be added twice."
        raise InvalidInputError(f"Can't read {source}: {error}.{advice}") from error
    if batches.scope is not None:
        yield from core.recall.catch_up(batches.scope)
    return batches.report()


def yields_anything(path: str) -> bool:
    """Tell whether an import would get as far as to write. It reads one conversation at most."""
    with suppress(InvalidInputError), ExitStack() as closing:
        for file in list_files(check_path(path), closing):
            with suppress(InvalidInputError), file.text() as text:
                if next(formats.read(file.name, text, Report(lambda *_: None, Counter())), None):
                    return True
    return False


class _Batches:
    """Reads and writes in turn. No write is open while a file is read, so others get theirs."""

    def __init__(self, core: Core, user_id: str) -> None:
        self.scope: int | None = None
        self._core, self._user_id, self._now = core, user_id, core.settings.now()
        self._waiting: list[Part | Lines] = []
        self._weight = self._unreported = 0
        self._merge: ThreadMerge | None = None
        """That of the latest conversation."""
        self._restorer, self._backlog = Restorer(core, user_id), Backlog()
        self._added: Counter[str] = Counter()
        self._met: dict[str, bool] = {}
        """The threads that hold the conversations, and whether each has changed."""
        self._skipped: list[Skipped] = []
        self._left_out: Counter[str] = Counter()

    def read(self, files: list[InputFile]) -> Iterator[int]:
        """Read the files, and pause with the count of bytes read whenever a batch is due.

        A file that can't be read is reported, and stops the import only if no file can.
        """
        before = written = 0
        errors: list[InvalidInputError] = []
        for file in files:
            report = Report(partial(self._skip, file.name), self._left_out)
            try:
                with file.text() as text:
                    for piece in formats.read(file.name, text, report):
                        self._waiting.append(piece)
                        self._weight += piece.weight
                        done = before + text.buffer.tell()
                        if self._weight >= _MESSAGES_AT_ONCE or done - written > _BYTES_AT_ONCE:
                            yield (written := done)
            except InvalidInputError as error:
                errors.append(error if len(files) == 1 else type(error)(f"in {file.name}, {error}"))
                if str(error) == EMPTY:
                    report.omit("empty files")
                else:
                    report.unread(str(error))
            before += file.size
        if len(errors) == len(files):
            # An empty file says least about what is wrong.
            raise min(errors, key=lambda error: str(error).endswith(EMPTY))
        yield before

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
                    if piece.kind == "summary" and self._merge:
                        self._met[self._merge.thread.name] = True
            self._backlog.flush(session)

    def report(self) -> Imported:
        more = [Skipped("elsewhere", f"{self._unreported:,} more")] if self._unreported else []
        return Imported(
            sum(self._met.values()),
            **self._added,
            skipped=(*self._skipped, *more),
            thread_ids=tuple(self._met),
            left_out=dict(self._left_out),
        )

    def _skip(self, file: str, line: int, reason: str) -> None:
        if len(self._skipped) < _MOST_REPORTED:
            self._skipped.append(Skipped(f"{file}, line {line}" if line else file, reason))
        else:
            self._unreported += 1

    def _write_part(self, session: Session, scope: int, part: Part) -> None:
        if part.is_first or not self._merge:
            self._merge = self._begin(session, scope, part)
        elif threads.with_chains(session, self._merge.thread.name)[0].scope != scope:
            raise StorageError(_FORGOTTEN)
        merge = self._merge
        merge.take(session, part.nodes, self._now)
        if part.exported:
            self._restorer.follow(session, part, merge)
        self._added += merge.added
        self._met[merge.thread.name] = self._met.get(merge.thread.name) or bool(merge.added)
        for reason, count in merge.refused.items():
            part.report.skip(part.report.line, f"{count:,} of its messages: {reason}")

    def _begin(self, session: Session, scope: int, part: Part) -> ThreadMerge:
        if part.exported and part.exported.chain and self._merge:
            name, is_new = self._merge.thread.name, self._merge.is_new
            thread = open_thread(session, name, self._user_id, part.exported.chain)
            thread = branches.move_head(session, thread, None, 0) if is_new else thread
        else:
            thread, is_new = choose_thread(session, self._user_id, scope, part, self._met)
        return ThreadMerge(session, thread, self._backlog, is_new=is_new, is_own=False)
