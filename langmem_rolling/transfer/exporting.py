"""Exports a thread, or all of a user's memory, to one file or stream."""

from collections.abc import Callable
from pathlib import Path
from typing import IO

from langmem_rolling._internal.core import Core
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.identity.callers import optional_id
from langmem_rolling.transfer.pages import render
from langmem_rolling.transfer.paths import check_path, check_stream, replacing, spooling
from langmem_rolling.transfer.writing import lossless, readable
from langmem_rolling.transfer.writing.selection import select

_LOSSLESS = "jsonl"
_FORMATS = (*render.FORMATS, _LOSSLESS)


def export(
    core: Core,
    file: object,
    user_id: str | None,
    thread_id: str | None,
    progress: Callable[[int, int], None] | None = None,
    format: object = None,
    *,
    whole: bool = False,
) -> Path | IO[bytes]:
    """Write one snapshot of the memory, in the format given or else in that of the path's suffix.

    System messages are the application's, and are left out unless the copy is to be `whole`.
    `progress` is told how many messages of current branches are written, and how many there are.
    """
    target = check_stream(file) if hasattr(file, "write") else check_path(file)
    kind = _format_of(target, format)
    user_id, thread_id = optional_id("user_id", user_id), optional_id("thread_id", thread_id)
    opened = replacing(target) if isinstance(target, Path) else spooling(target)
    with opened as out, core.database.read() as session:
        selection = select(session, user_id, thread_id, whole)
        done, total = 0, sum(thread.length for thread in selection.threads)

        def advance(count: int) -> None:
            nonlocal done
            done += count
            if progress:
                progress(done, total)

        now = core.settings.now()
        if kind == _LOSSLESS:
            out.writelines(lossless.lines(session, selection, now, advance))
        else:
            render.write(readable.document(session, selection, now, advance), kind, out)
        advance(total - done)
    return target


def _format_of(target: Path | IO[bytes], format: object) -> str:
    if format is None and isinstance(target, Path):
        if (suffix := target.suffix.lower().removeprefix(".")) not in _FORMATS:
            raise InvalidInputError(
                f"{target.name!r} names no format. End the path in .txt, .md, .pdf or .jsonl."
            )
        return suffix
    if not isinstance(format, str) or format not in _FORMATS:
        raise InvalidInputError(
            f'format must be "txt", "md", "pdf" or "jsonl", not {format!r:.80}. '
            "Only a path can do without it."
        )
    return format
