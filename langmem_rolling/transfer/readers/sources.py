"""The JSON files that a path stands for: itself, or those in a folder or a ZIP."""

import codecs
import io
import json
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple, TextIO

from langmem_rolling.errors import InvalidInputError
from langmem_rolling.transfer.readers.formats import UnknownFormatError

MAX_BYTES = 16 * 2**30
MAX_ZIP_RATIO = 500
"""Chat logs shrink about tenfold in a ZIP, and nothing shrinks much more than a thousandfold."""

_SMALL_ZIP_BYTES = 16 * 2**20
_CONVERSATIONS = re.compile(r"conversations.*\.json", re.IGNORECASE)
_SUFFIXES = (".json", ".jsonl", ".ndjson")
# The other methods are unpacked with no bound on memory.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_ENCRYPTED = 1


def _lenient(error: UnicodeError) -> tuple[str | bytes, int]:
    """Keep lone surrogates, and let a file that is cut within a character be cut before it."""
    assert isinstance(error, UnicodeDecodeError)
    if error.reason in ("unexpected end of data", "truncated data"):
        return "", error.end
    return codecs.lookup_error("surrogatepass")(error)


codecs.register_error(__name__, _lenient)


class InputFile(NamedTuple):
    """One file, which may lie inside a ZIP."""

    name: str
    size: int
    open: Callable[[], IO[bytes]]

    @contextmanager
    def text(self) -> Iterator[TextIO]:
        """Open the file as UTF-8, UTF-16 or UTF-32, whichever it is, with any line ends."""
        with _explained(), self.open() as binary:
            encoding = json.detect_encoding(binary.read(4))
            binary.seek(0)
            yield io.TextIOWrapper(binary, encoding, errors=__name__)


def list_files(path: Path, closing: ExitStack) -> list[InputFile]:
    """Return what there is to read. A ZIP stays open in `closing`, and is never unpacked."""
    with _explained():
        if path.is_dir():
            found = {x.relative_to(path).as_posix(): x for x in path.rglob("*") if x.is_file()}
            files = [_file(found[name], name) for name in _chosen(found)]
        elif path.exists() and not path.is_file():
            raise InvalidInputError("it is a pipe or a device. Save its content to a file first")
        elif closing.enter_context(path.open("rb")).read(2) == b"PK":
            files = _members(closing.enter_context(zipfile.ZipFile(path)), path.stat().st_size)
        else:
            files = [_file(path, path.name)]
    if (size := sum(file.size for file in files)) > MAX_BYTES:
        raise InvalidInputError(
            f"it holds {size / 2**30:,.1f} GB of JSON, past the limit of {MAX_BYTES >> 30} GB. "
            "Import it in parts"
        )
    return files


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise UnknownFormatError(
            "it is not Unicode text. If it is JSON, save it as UTF-8"
        ) from error
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise InvalidInputError("the ZIP is damaged. Download it again") from error
    except OSError as error:
        cause = error.strerror or error
        raise InvalidInputError(f"{cause}. Check the path and its permissions") from error


def _file(path: Path, name: str) -> InputFile:
    return InputFile(name, path.stat().st_size, lambda: path.open("rb"))


def _members(archive: zipfile.ZipFile, size: int) -> list[InputFile]:
    by_name = {member.filename.replace("\\", "/"): member for member in archive.infolist()}
    chosen = {name: by_name[name] for name in _chosen(by_name)}
    if any(x.flag_bits & _ENCRYPTED or x.compress_type not in _METHODS for x in chosen.values()):
        raise InvalidInputError(
            "it is encrypted, or not packed by Deflate. Unpack it and import the folder"
        )
    # zipfile never gives more of a member than the size that it declares.
    unpacked = sum(member.file_size for member in chosen.values())
    if unpacked > max(_SMALL_ZIP_BYTES, MAX_ZIP_RATIO * size):
        raise InvalidInputError(
            f"it would unpack to {unpacked >> 20:,} MB, past the limit of {MAX_ZIP_RATIO} "
            "times its size. If you trust it, unpack it and import the folder"
        )
    return [InputFile(name, m.file_size, partial(archive.open, m)) for name, m in chosen.items()]


def _chosen(names: Iterable[str]) -> list[str]:
    """Pick the JSON files. Beside an export's conversations lie settings and the user's uploads."""
    files = {
        name: file
        for name in sorted(names)
        if (file := PurePosixPath(name)).suffix.lower() in _SUFFIXES
        and not any(part.startswith((".", "__MACOSX")) for part in file.parts)
    }
    if not files:
        raise UnknownFormatError("it holds no .json or .jsonl file. If it holds a ZIP, import that")
    exports = {file.parent for file in files.values() if _CONVERSATIONS.fullmatch(file.name)}
    return [
        name
        for name, file in files.items()
        if _CONVERSATIONS.fullmatch(file.name) or exports.isdisjoint(file.parents)
    ]
