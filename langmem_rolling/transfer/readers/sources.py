"""The JSON files that a path stands for: itself, or those in a folder or a ZIP."""

import codecs
import io
import json
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, TextIO

from langmem_rolling.errors import InvalidInputError

MAX_BYTES = 16 * 2**30
MAX_ZIP_RATIO = 500
"""Chat logs shrink about tenfold in a ZIP, and nothing shrinks much more than a thousandfold."""

_SMALL_ZIP_BYTES = 16 * 2**20
_CONVERSATIONS = re.compile(r"conversations.*\.json", re.IGNORECASE)
_SUFFIXES = (".json", ".jsonl", ".ndjson")
# The other methods are unpacked with no bound on memory.
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_ENCRYPTED = 1
_CUT_SHORT = ("unexpected end of data", "truncated data")
_LENIENT = "langmem_rolling.lenient"


def _lenient(error: UnicodeError) -> tuple[str | bytes, int]:
    """Keep lone surrogates, and let a file that is cut within a character be cut before it."""
    assert isinstance(error, UnicodeDecodeError)
    if error.reason in _CUT_SHORT:
        return "", error.end
    return codecs.lookup_error("surrogatepass")(error)


codecs.register_error(_LENIENT, _lenient)


@dataclass(frozen=True)
class InputFile:
    """One file, which may lie inside a ZIP."""

    name: str
    size: int
    open: Callable[[], IO[bytes]]

    @contextmanager
    def text(self) -> Iterator[TextIO]:
        """Open the file as UTF-8, UTF-16 or UTF-32, whichever it is, with any line ends."""
        try:
            with self.open() as binary:
                encoding = json.detect_encoding(binary.read(4))
                binary.seek(0)
                yield io.TextIOWrapper(binary, encoding, errors=_LENIENT)
        except UnicodeError as error:
            raise InvalidInputError(
                f"{self.name} is not text in UTF-8 or UTF-16. If it is JSON, save it as UTF-8."
            ) from error
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
            raise _damaged(self.name) from error
        except OSError as error:
            raise _unreadable(self.name, error) from error


@contextmanager
def open_sources(path: Path) -> Iterator[list[InputFile]]:
    """List what there is to read. Nothing is unpacked to the disk."""
    archive = None
    try:
        if path.is_dir():
            names = (file.relative_to(path).as_posix() for file in path.rglob("*"))
            chosen = _chosen(path, (name for name in names if (path / name).is_file()))
            sources = [_file(path / name, name) for name in chosen]
        elif _is_zip(path):
            archive = zipfile.ZipFile(path)
        else:
            sources = [_file(path, path.name)]
    except OSError as error:
        raise _unreadable(str(path), error) from error
    except (zipfile.BadZipFile, UnicodeError, NotImplementedError) as error:
        raise _damaged(path.name) from error
    if archive is None:
        yield _within_limit(path, sources)
    else:
        with archive:
            yield _within_limit(path, _members(path, archive))


def _is_zip(path: Path) -> bool:
    if path.exists() and not path.is_file():
        raise InvalidInputError(f"{path} is a pipe or a device. Save its content to a file first.")
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def _file(path: Path, name: str) -> InputFile:
    return InputFile(name, path.stat().st_size, lambda: path.open("rb"))


def _members(path: Path, archive: zipfile.ZipFile) -> list[InputFile]:
    by_name = {member.filename.replace("\\", "/"): member for member in archive.infolist()}
    members = {name: by_name[name] for name in _chosen(path, by_name)}
    if any(
        m.flag_bits & _ENCRYPTED or m.compress_type not in _ZIP_METHODS for m in members.values()
    ):
        raise InvalidInputError(
            f"{path.name} is encrypted, or packed by a method other than Deflate. "
            "Unpack it and import the folder."
        )
    # zipfile never gives more of a member than the size that it declares.
    unpacked = sum(member.file_size for member in members.values())
    if unpacked > max(_SMALL_ZIP_BYTES, MAX_ZIP_RATIO * path.stat().st_size):
        raise InvalidInputError(
            f"{path.name} would unpack to {unpacked >> 20:,} MB, past the limit of {MAX_ZIP_RATIO} "
            "times its size. If you trust it, unpack it and import the folder."
        )
    return [InputFile(name, m.file_size, partial(archive.open, m)) for name, m in members.items()]


def _chosen(path: Path, names: Iterable[str]) -> list[str]:
    """Pick the JSON files. Beside an export's conversations lie settings and the user's uploads."""
    files = {
        name: file
        for name in sorted(names)
        if (file := PurePosixPath(name)).suffix.lower() in _SUFFIXES
        and not any(part.startswith((".", "__MACOSX")) for part in file.parts)
    }
    if not files:
        raise InvalidInputError(
            f"{path} holds no .json or .jsonl file. If the export is a ZIP inside it, import that."
        )
    exports = {file.parent for file in files.values() if _CONVERSATIONS.fullmatch(file.name)}
    return [
        name
        for name, file in files.items()
        if _CONVERSATIONS.fullmatch(file.name) or exports.isdisjoint(file.parents)
    ]


def _within_limit(path: Path, sources: list[InputFile]) -> list[InputFile]:
    if (size := sum(source.size for source in sources)) > MAX_BYTES:
        raise InvalidInputError(
            f"{path} holds {size / 2**30:,.1f} GB of JSON, past the limit of {MAX_BYTES >> 30} GB. "
            "Import it in parts."
        )
    return sources


def _damaged(name: str) -> InvalidInputError:
    return InvalidInputError(f"Can't unpack {name}: the ZIP is damaged. Download it again.")


def _unreadable(name: str, error: OSError) -> InvalidInputError:
    return InvalidInputError(
        f"Can't read {name}: {error.strerror or error}. Check the path and its permissions."
    )
