"""The paths and streams that callers give, and writing to one all or nothing."""

import inspect
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from langmem_rolling.errors import InvalidInputError

_SPOOLED_IN_MEMORY = 16 * 2**20


def check_path(path: object) -> Path:
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    try:
        if isinstance(text, str) and text and b"\0" not in os.fsencode(text):
            return Path(os.path.expanduser(text))
    except UnicodeError:
        pass
    raise InvalidInputError(f"path must be the path of a file, not {repr(path)[:100]}.")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that takes the path's place once it is whole. A new one is its owner's alone."""
    target = Path(os.path.realpath(path))
    try:
        if target.exists() and not target.is_file():
            raise InvalidInputError(f"{path} is a folder or a device. Give the path of a file.")
        handle, draft = tempfile.mkstemp(".tmp", ".export-", target.parent)
        try:
            with open(handle, "wb") as out:
                yield out
                out.flush()
                os.fsync(handle)
            if target.exists():
                shutil.copymode(target, draft)
            os.replace(draft, target)
        except BaseException:
            os.unlink(draft)
            raise
    except OSError as error:
        raise InvalidInputError(
            f"Can't write {path}: {error.strerror or error}. Check that its folder exists, is "
            "writable and has room. Any file that was there is unchanged."
        ) from error


@contextmanager
def spooling(stream: Any) -> Iterator[IO[bytes]]:
    """Open a file that is copied to the stream once whole, so a slow reader holds up nothing."""
    try:
        written = stream.write(b"")
    except (TypeError, ValueError, OSError) as error:
        raise InvalidInputError(
            f"The stream must be open for writing bytes, as io.BytesIO() is: {error}"
        ) from error
    if inspect.iscoroutine(written):
        written.close()
        raise InvalidInputError("The stream's write is async. Export to a BytesIO, and send that.")
    with tempfile.SpooledTemporaryFile(_SPOOLED_IN_MEMORY) as draft:
        yield draft
        draft.seek(0)
        shutil.copyfileobj(draft, stream)
