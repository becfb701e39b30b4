"""Imports a file, a folder or a ZIP of conversations."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.transfer.merging.batches import Batches
from langmem_rolling.transfer.paths import check_path
from langmem_rolling.transfer.readers import formats
from langmem_rolling.transfer.readers.sources import InputFile, open_sources
from langmem_rolling.types import Imported

_BYTES_AT_ONCE = 8 * 2**20


def import_file(
    core: Core,
    path: str | os.PathLike[str],
    user_id: str,
    progress: Callable[[int, int], None] | None = None,
) -> Flow[Imported]:
    """Add what is new to a user's archive. `progress` is told the bytes read and those in all."""
    owners = list(core.hooks.namespace_owners.values())
    batches = Batches(core.database, user_id, core.settings.now(), owners)
    try:
        with open_sources(check_path(path)) as sources:
            total = sum(source.size for source in sources)
            for done in _gather(sources, batches):
                batches.write()
                if progress:
                    progress(done, total)
                # An async caller can cancel here.
                yield []
    except InvalidInputError as error:
        batches.write()
        if kept := batches.report().messages:
            before = f"{kept:,} messages before that are" if kept > 1 else "message before that is"
            raise InvalidInputError(
                f"{error} The {before} kept, and won't be added twice."
            ) from error
        raise
    if batches.scope is not None:
        yield from core.recall.catch_up(batches.scope)
    return batches.report()


def yields_anything(path: str) -> bool:
    """Tell whether an import would get as far as to write. It reads one conversation at most."""
    with suppress(InvalidInputError), open_sources(check_path(path)) as sources:
        for source in sources:
            with suppress(formats.UnknownFormatError), source.text() as text:
                if next(formats.read(source.name, text, lambda *_: None), None):
                    return True
    return False


def _gather(sources: list[InputFile], batches: Batches) -> Iterator[int]:
    """Read the files, and pause with the count of bytes read whenever a batch is due."""
    before = written = 0
    unknown = []
    held = None if batches.is_first() else batches.count_held
    for source in sources:
        try:
            with source.text() as text:
                skip = partial(batches.skip, source.name)
                for piece in formats.read(source.name, text, skip, batches.left_out, held):
                    batches.add(source.name, piece)
                    done = before + text.buffer.tell()
                    if batches.is_full or done - written > _BYTES_AT_ONCE:
                        yield (written := done)
        except formats.UnknownFormatError as error:
            unknown.append(error)
            batches.skip(source.name, None, "it is not a chat export")
        before += source.size
    if len(unknown) == len(sources):
        raise InvalidInputError(str(unknown[0]))
    yield before
