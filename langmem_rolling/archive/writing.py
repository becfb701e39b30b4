"""Stores messages: at a thread's end, or wherever the list that was handed in belongs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import takewhile
from typing import Literal

from langchain_core.messages import BaseMessage

from langmem_rolling.archive import branches
from langmem_rolling.archive.align import Item, Match, align
from langmem_rolling.messages.digest import digest_of, id_hash
from langmem_rolling.messages.marks import is_ours, is_pinned, original_digest, pin
from langmem_rolling.messages.text import role_of
from langmem_rolling.recall import index
from langmem_rolling.storage import messages as stored
from langmem_rolling.storage import threads
from langmem_rolling.storage.messages import ASIDE, CURRENT, ERASED_ALONE, Link, Record
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread

Intent = Literal["unknown", "extend", "rewind"]
"""What the run knows of a list: that it carries on a turn, or starts from an old checkpoint."""

Dated = tuple[BaseMessage, datetime]

_SPEAKERS = ("user", "assistant", "tool")


@dataclass(frozen=True)
class Stored:
    """What a write did."""

    thread: Thread
    added: list[Record]
    at_hand: dict[int, BaseMessage] = field(default_factory=dict)
    """The caller's own message objects, by row id."""
    prompt: list[BaseMessage] = field(default_factory=list)
    """The system messages that led the list."""


def append(
    session: Session, thread: Thread, messages: Sequence[BaseMessage], times: Sequence[datetime]
) -> Stored:
    """Store messages at the thread's end, but for those whose id it knows."""
    dated = _said(messages, times)
    known: dict[int | None, list[Link]] = {}
    for link in _by_ids(session, thread, [id_hash(message) for message, _ in dated]):
        known.setdefault(link.id_hash, []).append(link)
    new, seen = [], set()
    for message, moment in dated:
        key = id_hash(message)
        is_known = any(
            link.erased <= ERASED_ALONE or link.digest == digest_of(message)
            for link in known.get(key, ())
        )
        if key is None or not (is_known or key in seen):
            new.append((message, moment))
            seen.add(key)
    return _grow(session, thread, new)


def take(
    session: Session,
    thread: Thread,
    messages: Sequence[BaseMessage],
    times: Sequence[datetime],
    keep_last: int = 3,
    intent: Intent = "unknown",
) -> Stored:
    """Store what is new in a list, which may continue, repeat, revise or leave the thread."""
    dated = _said(messages, times)
    prompt = list(takewhile(lambda pair: role_of(pair[0]) == "system", dated))
    body = dated[len(prompt) :]
    opening = _take_prompt(session, thread, prompt)
    thread = opening.thread

    items = [Item(id_hash(m), digest_of(m), role_of(m) == "assistant") for m, _ in body]
    links, matches = _match(session, thread, items)
    if intent == "extend":
        # The last reply was just written, so it is new even if it reads like an older one.
        reply = max((at for at, item in enumerate(items) if item.is_reply), default=len(items))
        matches = [match for match in matches if match.by_id or match.at < reply]
    head, first_new, matches = _departure(session, thread, items, matches, intent)
    if not matches and body and head == thread.head:
        thread = replace(thread, opened_at=thread.length)
    departs = head != thread.head
    new = _not_erased(body[first_new:], items[first_new:], links, departs)

    if edits := [(m.link, body[m.at][0]) for m in matches if _is_revision(items[m.at], m.link)]:
        thread = branches.revise(session, thread, edits)
    if departs:
        thread = branches.move_head(session, thread, head, max(0, keep_last - len(new)))
    if len(matches) < first_new:
        matched = {match.at for match in matches}
        _set_aside(session, thread, [body[at] for at in range(first_new) if at not in matched])
    at_hand = _keep_pins(session, thread, [(m.link, body[m.at][0]) for m in matches])
    grown = _grow(session, thread, new)
    at_hand |= grown.at_hand
    return Stored(grown.thread, opening.added + grown.added, at_hand, opening.prompt)


def finish(
    session: Session, thread: Thread, turn: Sequence[BaseMessage], reply: int | None, now: datetime
) -> Stored:
    """Store the end of a turn, given from its request on. Nothing is revised.

    `reply` is where the model's last answer stands, if the caller knows. A turn that reached no
    model isn't stored: it may not have passed the agent's redaction either.
    """
    links = _by_ids(session, thread, map(id_hash, turn))
    known = {link.id_hash: link for link in sorted(links, key=lambda x: (not x.erased, x.active))}
    found = [known.get(id_hash(message)) for message in turn]
    # The answer to a request that was erased meanwhile would bring its text back.
    if not turn or (found[0] and found[0].erased) or (reply is None and not found[0]):
        return Stored(thread, [])
    last = max((at for at, link in enumerate(found) if link and link.active != ASIDE), default=-1)
    if last >= 0 and (link := found[last]) and link.active != CURRENT:
        thread = branches.move_head(session, thread, link.id, 0)
    rest = turn[max(last + 1, reply or 0) :]
    return _grow(session, thread, _said(rest, [now] * len(rest)))


def _said(messages: Sequence[BaseMessage], times: Sequence[datetime]) -> list[Dated]:
    pairs = zip(messages, times, strict=True)
    return [pair for pair in pairs if pair[0].type != "remove" and not is_ours(pair[0])]


def _grow(session: Session, thread: Thread, new: Iterable[Dated]) -> Stored:
    added = []
    for message, moment in new:
        added.append(stored.insert(session, thread, message, moment))
        thread = replace(thread, head=added[-1].id, length=thread.length + 1)
    if added:
        index.add(session, added)
        threads.save(session, thread)
    return Stored(thread, added, {record.id: record.message for record in added})


def _take_prompt(session: Session, thread: Thread, prompt: list[Dated]) -> Stored:
    """Store the leading system messages. They play no part in matching: apps rewrite them."""
    if not prompt or thread.length == 0:
        return replace(_grow(session, thread, prompt), prompt=[message for message, _ in prompt])
    links = stored.links(session, thread, 0, len(prompt))
    places = list(takewhile(lambda link: link.role == "system", links))
    kept, others = [], []
    for at, (message, moment) in enumerate(prompt):
        link = places[at] if at < len(places) else None
        if link and link.erased and link.id_hash is not None and link.id_hash == id_hash(message):
            continue
        kept.append(message)
        if link is None or link.erased:
            others.append((message, moment))
        elif link.digest != digest_of(message):
            # Nothing derives from the prompt, so there is nothing to redo.
            branches.supplant(session, thread, link, message)
    _set_aside(session, thread, others)
    return Stored(thread, [], prompt=kept)


def _match(session: Session, thread: Thread, items: list[Item]) -> tuple[list[Link], list[Match]]:
    """Align a list, reading no more of the thread than it takes."""
    if not items or thread.length == 0:
        return [], []
    links = stored.links(session, thread, thread.length - len(items), thread.length)
    near = {(link.id_hash, link.digest) for link in links}
    far = [item.id_hash for item in items if (item.id_hash, item.digest) not in near]
    links += _by_ids(session, thread, far)
    matches = align(items, links, thread.head)
    sure = bool(matches) and matches[-1].link.id == thread.head
    sure = sure and matches[-1].at == len(matches) - 1 and (len(matches) > 1 or matches[0].by_id)
    if not sure and (matches or any(item.is_reply for item in items)):
        identified = {match.at for match in matches if match.by_id}
        digests = {item.digest for at, item in enumerate(items) if at not in identified}
        links += stored.links_by(session, thread, "digest", digests) if len(items) > 1 else []
        matches = align(items, links, thread.head)
    return links, matches


def _departure(
    session: Session, thread: Thread, items: list[Item], matches: list[Match], intent: Intent
) -> tuple[int | None, int, list[Match]]:
    """Return the message that the new ones follow, the first new one, and the matches before."""
    if not matches:
        if intent == "rewind" and items and thread.length:
            return _parent_of(session, thread, thread.opened_at), 0, []
        return thread.head, 0, []
    last = matches[-1]
    if intent == "extend" and last.link.active == CURRENT:
        return thread.head, last.at + 1, matches
    head: int | None = last.link.id
    first_new = last.at + 1
    # New content under a known id, with what followed it left out, is an edit and not a revision.
    while head != thread.head and matches and _is_revision(items[last.at], last.link):
        head, first_new, matches = last.link.parent, last.at, matches[:-1]
        last = matches[-1] if matches else last
    if matches and matches[0].at:
        start = stored.nearest(session, thread, _SPEAKERS, 0, back=False) or 0
        if 0 <= matches[0].link.position - start <= matches[0].at:
            # The list reaches back as far as the thread does, and begins otherwise.
            return _parent_of(session, thread, start), 0, []
    return head, first_new, matches


def _parent_of(session: Session, thread: Thread, position: int) -> int | None:
    links = stored.links(session, thread, position, position + 1)
    return links[0].parent if links else thread.head


def _is_revision(item: Item, link: Link) -> bool:
    return item.digest != link.digest and not link.erased


def _not_erased(
    dated: list[Dated], items: list[Item], links: list[Link], departs: bool
) -> list[Dated]:
    """Keep an erased message from coming back as part of a new branch."""
    erased = [link for link in links if link.erased]
    ids = {link.id_hash for link in erased if link.erased == ERASED_ALONE} - {None}
    pairs = {(link.id_hash, link.digest) for link in erased if link.id_hash is not None}
    digests = {link.digest for link in erased} if departs else set()
    return [
        pair
        for at, (pair, item) in enumerate(zip(dated, items, strict=True), 1)
        if item.id_hash not in ids
        and (item.id_hash, item.digest) not in pairs
        and (item.digest not in digests or at == len(items))
    ]


def _set_aside(session: Session, thread: Thread, strays: list[Dated]) -> None:
    """Keep messages that have no place on a branch, such as another library's summary."""
    new = {digest_of(message): (message, moment) for message, moment in strays}
    for link in stored.links_by(session, thread, "digest", new) if new else ():
        new.pop(link.digest, None)
    for message, moment in new.values():
        stored.insert(session, thread, message, moment, ASIDE)


def _keep_pins(
    session: Session, thread: Thread, pairs: list[tuple[Link, BaseMessage]]
) -> dict[int, BaseMessage]:
    """Store the pins that are new. Return the messages that can stand for their rows."""
    at_hand = {}
    for link, message in pairs:
        if link.erased:
            continue
        pinned = is_pinned(message)
        if pinned and not link.pinned:
            (record,) = stored.records(session, thread.scope, [link.id])
            stored.overwrite(session, record, pin(record.message))
        if (pinned or not link.pinned) and original_digest(message) is None:
            at_hand[link.id] = message
    return at_hand


def _by_ids(session: Session, thread: Thread, hashes: Iterable[int | None]) -> list[Link]:
    wanted = {key for key in hashes if key is not None}
    return stored.links_by(session, thread, "id_hash", wanted) if wanted and thread.length else []
