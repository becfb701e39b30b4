"""Imports a file, a folder or a ZIP of conversations."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.transfer.merging.batches import Batches
from langmem_rolling.transfer.paths import check_path
from langmem_rolling.transfer.readers import formats
from langmem_rolling.transfer.readers.conversation import Report
from langmem_rolling.transfer.readers.sources import InputFile, list_files
from langmem_rolling.types import Imported

_BYTES_AT_ONCE = 8 * 2**20
_FORMATS = (
    " The formats that can be imported are ChatGPT's and Claude's data exports, Claude Code's logs,"
    " messages in OpenAI's, Anthropic's, Gemini's or ShareGPT's JSON, and a .jsonl from export()."
)


def import_file(
    core: Core,
    path: str | os.PathLike[str],
    user_id: str,
    progress: Callable[[int, int], None] | None = None,
) -> Flow[Imported]:
    """Add what is new to a user's archive. `progress` is told the bytes read and those in all."""
    source, batches = check_path(path), Batches(core, user_id)
    try:
        with ExitStack() as closing:
            files = list_files(source, closing)
            total = sum(file.size for file in files)
            for done in _gather(files, batches):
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


def _gather(files: list[InputFile], batches: Batches) -> Iterator[int]:
    """Read the files, and pause with the count of bytes read whenever a batch is due.

    A file that can't be read is reported, and stops the import only if no file can.
    """
    before = written = 0
    errors = []
    for file in files:
        report = Report(partial(batches.skip, file.name), batches.left_out)
        try:
            with file.text() as text:
                for piece in formats.read(file.name, text, report):
                    batches.add(piece)
                    done = before + text.buffer.tell()
                    if batches.is_full or done - written > _BYTES_AT_ONCE:
                        yield (written := done)
        except InvalidInputError as error:
            errors.append(error if len(files) == 1 else type(error)(f"in {file.name}, {error}"))
            if file.size:
                report.unread(str(error))
            report.omit("empty files", not file.size)
        before += file.size
    if len(errors) == len(files):
        raise errors[0]
    yield before
