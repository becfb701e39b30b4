"""Keeps recall's tables in step with the threads' current branches."""

import json
import re
from collections.abc import Sequence
from functools import cache

from langchain_core.messages import AIMessage, BaseMessage

from langmem_rolling.messages.text import OWN_TOOLS, full_text, role_of
from langmem_rolling.recall.terms import keys
from langmem_rolling.recall.traits import ONLY_ASKS, speaker_of, traits_of
from langmem_rolling.recall.words import ASKING
from langmem_rolling.storage import entries, postings, threads
from langmem_rolling.storage.columns import pack_time
from langmem_rolling.storage.entries import Entry
from langmem_rolling.storage.messages import Record
from langmem_rolling.storage.places import place_of
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.vectors import vectors_for

# A longer message counts as one of this many terms.
_LONGEST = 1_000
# `json.dumps` writes Chinese as escapes, and joins the n of a line break to the next word.
_ESCAPES = re.compile(r"\\(?:u[0-9a-fA-F]{4}|[nrt\\])(?:\\u[0-9a-fA-F]{4})*+")


def add(session: Session, records: Sequence[Record]) -> None:
    """Index messages that have joined a thread's current branch."""
    rows, terms = [], []
    for record in records:
        if text := searchable_text(record.message):
            role = role_of(record.message)
            traits, found = traits_of(role, text), keys(text)
            # Without "tell me" and "do you remember", two askings of one question are alike.
            if traits & ONLY_ASKS:
                found = [key for key in found if key not in _asking()] or found
            terms.append(found)
            rows.append(_entry(record, role, traits, min(len(found), _LONGEST)))
    if rows:
        scope = records[0].scope
        entries.insert(session, scope, postings.add(session, scope, rows, terms), rows)


def remove(session: Session, records: Sequence[Record]) -> None:
    """Remove all trace of messages of one thread, whether or not they were indexed."""
    if not records:
        return
    scope = records[0].scope
    places = [place_of(record.thread, record.position) for record in records]
    if removed := entries.delete(session, scope, places, [record.id for record in records]):
        postings.remove(session, scope, removed)
        vectors_for(session).delete(session, scope, [place for place, _, _ in removed])
    threads.expire_caches(session, scope)


def searchable_text(message: BaseMessage) -> str:
    """Return the text by which a message is found, with the escapes of a tool's JSON undone."""
    text = recallable_text(message)
    if "\\" in text and (
        (role_of(message) == "tool" and text[0] in '[{"') or getattr(message, "tool_calls", None)
    ):
        return _ESCAPES.sub(lambda run: json.loads(f'"{run[0]}"'), text)
    return text


def recallable_text(message: BaseMessage) -> str:
    """Return a message's text as it was written. It is empty for one that is never recalled."""
    role = role_of(message)
    # A search of the memory that was itself remembered would crowd out what it found.
    if role == "system" or (role == "tool" and message.name in OWN_TOOLS):
        return ""
    if isinstance(message, AIMessage) and message.tool_calls:
        others = [call for call in message.tool_calls if call["name"] not in OWN_TOOLS]
        message = message.model_copy(update={"tool_calls": others})
    text = full_text(message).strip()
    # In OpenAI's format a tool's result has no name.
    return "" if role == "tool" and text.startswith("<recalled>\n") else text


@cache
def _asking() -> frozenset[int]:
    return frozenset(keys(" ".join(filter(str.isascii, ASKING.split()))))


def _entry(record: Record, role: str, traits: int, length: int) -> Entry:
    return Entry(
        place_of(record.thread, record.position),
        record.id,
        length,
        speaker_of(role, record.message),
        traits,
        pack_time(record.created_at),
    )
