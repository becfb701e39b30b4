"""What a readable document is made of, whatever its format."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import TypeAlias

from langmem_rolling.messages.text import encodable, full_text, role_of
from langmem_rolling.storage.messages import Record
from langmem_rolling.types import ArchivedMessage

_LINE_END = re.compile("\r\n|[\n\r\x85\u2028\u2029]")
# Controls drive terminals, and the bidirectional overrides reorder the text around them.
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True)
class Heading:
    """The start of a section. The document's title is above level 1."""

    text: str
    level: int = 1


@dataclass(frozen=True)
class LabelledText:
    """Someone's text, under one line that says whose it is and when it was written."""

    label: str
    text: str = ""


Block: TypeAlias = Heading | LabelledText


@dataclass(frozen=True)
class Document:
    """A title and blocks, which may hold any text. The blocks are read once, as they come."""

    title: str
    blocks: Iterable[Block]


def transcript(records: Iterable[Record | ArchivedMessage]) -> Iterator[LabelledText]:
    """Yield archived messages as dated, attributed entries."""
    for record in records:
        message = record.message
        speaker = role_of(message) + (f" ({message.name})" if message.name else "")
        label = f"{stamp(record.created_at)} · {speaker}"
        yield LabelledText(label, full_text(message, verbatim=True))


def stamp(moment: datetime) -> str:
    """Return a moment as people read it, in its own zone."""
    zone = moment.isoformat()[-6:].replace("+00:00", "UTC")
    return f"{moment.date().isoformat()} {moment:%H:%M} {zone}"


def lines_of(text: str) -> list[str]:
    """Split a text into lines in which control characters are spelled out."""
    text = "\n".join(_LINE_END.split(encodable(text))).strip("\n")
    return _UNPRINTABLE.sub(_spelled, text).split("\n") if text else []


def one_line(text: str) -> str:
    """Return a text as one printable line."""
    return " ".join(" ".join(lines_of(text)).split())


def _spelled(found: re.Match[str]) -> str:
    return found[0].encode("unicode_escape").decode()
