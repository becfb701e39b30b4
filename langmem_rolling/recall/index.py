"""The one index of messages, facts and items: what it keeps of each, and how they come and go."""

import json
import re
from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np
from langchain_core.messages import AIMessage, BaseMessage

from langmem_rolling.messages.text import (
    OWN_TOOLS,
    content_text,
    full_text,
    is_bare,
    is_own_call,
    role_of,
)
from langmem_rolling.recall import traits
from langmem_rolling.recall.dates import relative_dates
from langmem_rolling.recall.fields import indexed_text
from langmem_rolling.recall.languages import likely_languages, stemmers_version
from langmem_rolling.recall.terms import fold, key_of, keys
from langmem_rolling.storage import facts, items, messages, postings, sections, threads
from langmem_rolling.storage.columns import DAY, pack_time, place_of, unpack_time
from langmem_rolling.storage.entries import (
    FACTS,
    ITEMS,
    LONGEST_SPAN,
    MESSAGES,
    Entry,
    scope_and_kind,
    section_of,
)
from langmem_rolling.storage.facts import FactRow
from langmem_rolling.storage.items import ItemRow
from langmem_rolling.storage.messages import Record
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.sections import Analysed

VERSION = 6
"""Raise it whenever `analyse` comes to give other results. Older entries are then rebuilt."""

# A longer text counts as one of this many terms.
_LONGEST = 1_000
# How much of a message is read for the days that it speaks of.
_DATED = 1_000
# What is indexed together stays together, and is rewritten whenever one of it is replaced.
_ITEMS_AT_ONCE = 500
# As our tools do: a fence, after one line at most.
_QUOTES_MEMORY = re.compile(r"(?:Nothing was [^\n]{0,100}\n)?<(?:recalled|facts)>\n")
# `json.dumps` writes Chinese as escapes, and joins the n of a line break to the next word.
_ESCAPES = re.compile(r"\\(?:u[0-9a-fA-F]{4}|[nrt\\])(?:\\u[0-9a-fA-F]{4})*+")


class Document(NamedTuple):
    """A text of any kind, as the index takes it."""

    id: int
    place: int
    created_at: datetime
    text: str
    role: str
    """A message's role, "fact" or "item"."""
    name: str | None = None
    digest: int = 0


def analyser() -> int:
    """Return the version of what `analyse` gives, which depends on the stemmers' too."""
    return VERSION * 10_000 + stemmers_version()


def add(session: Session, records: Sequence[Record]) -> None:
    """Index messages that have joined a thread's current branch."""
    if records:
        _add(session, section_of(records[0].scope, MESSAGES), list(map(_of_message, records)))


def add_fact(session: Session, scope: int, fact: FactRow) -> None:
    """Index a new fact. Deleting its row takes it out again."""
    _add(session, section_of(scope, FACTS), [_of_fact(fact)])


def add_items(session: Session, scope: int, rows: Sequence[ItemRow]) -> None:
    """Index a namespace's new items. Deleting their rows takes them out again."""
    for start in range(0, len(rows), _ITEMS_AT_ONCE):
        some = rows[start : start + _ITEMS_AT_ONCE]
        _add(session, section_of(scope, ITEMS), list(map(_of_item, some)))


def remove(session: Session, records: Sequence[Record]) -> None:
    """Remove all trace of messages of one thread, whether or not they were indexed."""
    if not records:
        return
    scope = records[0].scope
    places = [place_of(record.thread, record.position) for record in records]
    sections.delete(session, scope, places, [record.id for record in records])
    threads.expire_caches(session, scope)


def documents(session: Session, section: int, ids: Collection[int]) -> list[Document]:
    """Return what a section's entries stand for, by their row ids, oldest first."""
    scope, kind = scope_and_kind(section)
    if kind == MESSAGES:
        return list(map(_of_message, messages.records(session, scope, ids)))
    if kind == FACTS:
        return sorted(map(_of_fact, facts.by(session, scope, "id", ids)))
    return sorted(map(_of_item, items.by_ids(session, ids)))


def analyse(document: Document, usual_languages: Callable[[], int]) -> Analysed:
    """Return what the index keeps of a text."""
    text, role = document.text, document.role
    languages = likely_languages(text, int if role == "tool" else usual_languages)
    bits, found = traits.traits_of(role, text), keys(text, languages)
    marks = [traits.USERS_MESSAGE] * (role == "user")
    if role == "fact":
        marks += traits.fact_topic_keys(found.tolist())
    if bits & traits.PREFERS:
        marks += map(key_of, [traits.PREFERENCE, *traits.topics_of(found[:_LONGEST].tolist())])
    if marks:
        found = np.concatenate([found, np.array(marks, np.uint32)])
    length, speaker = min(len(found), _LONGEST), traits.speaker_of(role, document.name)
    said_at = pack_time(document.created_at)
    entry = Entry(document.place, document.id, length, speaker, bits, said_at)
    return Analysed(entry, found, languages, _days(document) if bits else ())


def searchable_text(message: BaseMessage) -> str:
    """Return the text by which a message is found, with the escapes of a tool's JSON undone."""
    text = recallable_text(message)
    if "\\" in text and (
        (role_of(message) == "tool" and text[0] in '[{"') or getattr(message, "tool_calls", None)
    ):
        return _ESCAPES.sub(lambda run: json.loads(f'"{run[0]}"'), text)
    return text


def recallable_text(message: BaseMessage, *, verbatim: bool = False) -> str:
    """Return a message's text as it was written. It is empty for one that is never recalled."""
    if not verbatim and type(message.content) is str and is_bare(message):
        return content_text(message).strip()
    role = role_of(message)
    # A search of the memory that was itself remembered would crowd out what it found.
    if role == "system" or (role == "tool" and message.name in OWN_TOOLS):
        return ""
    if isinstance(message, AIMessage) and message.tool_calls:
        others = [
            call for call in message.tool_calls if not is_own_call(call["name"], call["args"])
        ]
        message = message.model_copy(update={"tool_calls": others})
    text = full_text(message, verbatim=verbatim).strip()
    # A tool's name may have a prefix, and in OpenAI's format its result has no name at all.
    return "" if role == "tool" and _QUOTES_MEMORY.match(text) else text


def _add(session: Session, section: int, some: Sequence[Document]) -> None:
    stored: list[int] = []
    added = 0

    def usual_languages() -> int:
        if not stored:
            stored.append(postings.languages_in(postings.segments(session, section)))
        return stored[0] | added

    texts: list[Analysed] = []
    for document in some:
        if document.text:
            texts.append(analyse(document, usual_languages))
            # Each text knows the languages of those before it, as if it had come in a turn.
            added |= texts[-1].languages
    sections.insert(session, section, texts, analyser())


def _days(document: Document) -> set[tuple[int, int]]:
    """Return the times that a message speaks of, each as a moment in its first and last day."""
    moment = document.created_at
    if document.role == "assistant" and len(document.text) > _DATED:
        return set()
    if not (periods := relative_dates(fold(document.text[:_DATED]), moment.date()).values()):
        return set()
    # Noon is on the same day in most zones. With no offset to go by, the same hour is in all.
    at = pack_time(moment.replace(hour=12) if moment.utcoffset() else moment)
    spans = {tuple(at + (day - moment.date()).days * DAY for day in period) for period in periods}
    return {(first, last) for first, last in spans if last - first < LONGEST_SPAN}


def _of_message(record: Record) -> Document:
    message, place = record.message, place_of(record.thread, record.position)
    text, role = searchable_text(message), role_of(message)
    return Document(record.id, place, record.created_at, text, role, message.name, record.digest)


def _of_fact(fact: FactRow) -> Document:
    return Document(fact.id, fact.id, fact.valid_from, fact.text, "fact", digest=fact.digest)


def _of_item(item: ItemRow) -> Document:
    text = indexed_text(item.value, item.fields)
    return Document(item.id, item.id, unpack_time(item.updated_at), text, "item")
