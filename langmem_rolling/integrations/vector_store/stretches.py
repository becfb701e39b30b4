"""A stretch of a thread as a file for a vector store, and fragments of it as messages again."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from langmem_rolling.messages.text import full_text, role_of
from langmem_rolling.storage.messages import REF_PREFIX, Record
from langmem_rolling.storage.threads import Thread
from langmem_rolling.storage.uploads import Store
from langmem_rolling.transfer.pages.model import Document, LabelledText, transcript
from langmem_rolling.transfer.pages.render import render

MAX_MESSAGES = 200
MAX_CHARACTERS = 200_000
"""A file ends once it has this much text. No more than this is taken from one message."""

_MAX_ATTRIBUTE = 256
_LABEL = re.compile(rf"{REF_PREFIX}(\d{{1,18}})\s*·")
_PROBES = (96, 24, 8)
"""The lengths of the runs of letters by which a piece is looked for in a message."""
_QUOTED_WHOLE = 400


def first_file(records: Sequence[Record]) -> list[Record]:
    """Return the messages, from the first on, that make up one file."""
    chosen, size = [], 0
    for record in records:
        # System prompts are the application's words, and the same in every thread.
        if role_of(record.message) != "system" and (text := full_text(record.message)).strip():
            chosen.append(record)
            size += len(text)
            if size >= MAX_CHARACTERS:
                break
    return chosen


def write_up(thread: Thread, records: Sequence[Record], format: str) -> bytes:
    """Return the file for a stretch. Each message's label begins with its address."""

    def entries() -> Iterator[LabelledText]:
        for record, entry in zip(records, transcript(records), strict=True):
            cut = "\n[…]" if len(entry.text) > MAX_CHARACTERS else ""
            heading = f"{record.ref} · {entry.label}"
            yield replace(entry, label=heading, text=entry.text[:MAX_CHARACTERS] + cut)

    span = f"messages {records[0].position + 1} to {records[-1].position + 1}"
    return render(Document(f"Thread {thread.name[:200]}, {span}", entries()), format)


def attributes(store: Store, thread: Thread) -> dict[str, str]:
    """Return what a file is found by: our own two keys, and the ids for people's searches."""
    ids = {"thread_id": thread.name, "user_id": thread.user_id}
    return {
        "memory_scope": label(store, thread.scope),
        "memory_thread": label(store, thread.id),
        **{key: _attribute(value) for key, value in ids.items() if value is not None},
    }


def label(store: Store, row: int) -> str:
    """Name a scope or a thread, apart from those of other databases that share the store."""
    return f"{store.tag}-{row}"


def quoted(fragment: str, records: Sequence[Record]) -> list[tuple[Record, str]]:
    """Return the messages that a fragment of a file holds, each with its part of the fragment.

    The parts are cut from the archive's text, not from what the service sent.
    """
    places = {record.id: place for place, record in enumerate(records)}
    lead, *labelled = _LABEL.split(fragment)
    pieces = [
        (records[places[int(key)]], piece)
        for key, piece in zip(labelled[::2], labelled[1::2], strict=True)
        if int(key) in places
    ]
    if not pieces:
        # With no label in it, a fragment lies within one message.
        matches = [(_match(fragment, record), record) for record in records]
        (size, excerpt), record = max(matches, key=lambda match: match[0][0])
        return [(record, excerpt)] if size else []
    if first := places[pieces[0][0].id]:
        pieces.insert(0, (records[first - 1], lead))
    return [(record, part) for record, piece in pieces if (part := _match(piece, record)[1])]


def _match(piece: str, record: Record) -> tuple[int, str]:
    """Return how long a run a piece and a message share, and the message's text around it."""
    text = full_text(record.message)[:MAX_CHARACTERS]
    # Wrapping and extraction from a PDF change white space and punctuation, but not letters.
    wanted, letters = "".join(filter(str.isalnum, piece)), "".join(filter(str.isalnum, text))
    if letters in wanted:
        return len(letters), text
    for size in _PROBES:
        for offset in range(0, len(wanted) - size + 1, size // 4):
            if (at := letters.find(wanted[offset : offset + size])) >= 0:
                if len(text) <= _QUOTED_WHOLE:
                    return size, text
                places = [place for place, character in enumerate(text) if character.isalnum()]
                start, stop = at - offset, at - offset + len(wanted)
                end = places[stop] if stop < len(places) else None
                return size, text[places[start] if start > 0 else 0 : end].strip()
    return 0, ""


def _attribute(value: str) -> str:
    if len(value) <= _MAX_ATTRIBUTE and value.isprintable():
        return value
    return "sha256:" + hashlib.sha256(value.encode(errors="surrogatepass")).hexdigest()
