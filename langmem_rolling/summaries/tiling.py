"""Chooses the summaries that cover a branch, and outdates those that have read what has gone."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import timedelta

from langmem_rolling.messages.text import full_text, role_of
from langmem_rolling.recall.terms import terms
from langmem_rolling.storage import messages, summaries
from langmem_rolling.storage.messages import ASIDE, Link
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.summaries import Summary, covered
from langmem_rolling.storage.threads import Thread
from langmem_rolling.summaries.transcript import transcript

_CLOCK_DRIFT = timedelta(minutes=5)


def tile(candidates: Iterable[Summary], stop: int, start: int = 0) -> list[Summary]:
    """Return the widest summaries that run from `start` up to `stop`, with no gap or overlap."""
    in_order = sorted(candidates, key=lambda summary: (summary.stop, summary.level, summary.id))
    widest = {summary.start: summary for summary in in_order if summary.stop <= stop}
    tiles: list[Summary] = []
    while following := widest.get(covered(tiles) or start):
        tiles.append(following)
    return tiles


def retile(session: Session, thread: Thread, stop: int) -> None:
    """Choose the window's summaries afresh."""
    tiles = tile(summaries.on_branch(session, thread), stop)
    summaries.set_shown(session, thread, [s.id for s in summaries.shown(session, thread)], False)
    summaries.set_shown(session, thread, [s.id for s in tiles], True)


def outdate(session: Session, thread: Thread, links: Sequence[Link]) -> list[Summary]:
    """Drop the text of every summary, on any branch, that may have read these messages."""
    positions = sorted(link.position for link in links if link.active != ASIDE)
    every = summaries.every(session, thread)
    touched = [s for s in every if bisect_left(positions, s.start) < bisect_left(positions, s.stop)]
    ids = {summary.id for summary in touched}
    touched += _borrowers(session, thread, [s for s in every if s.id not in ids], links)
    if touched:
        stop = covered(summaries.shown(session, thread))
        _drop_texts(session, thread, touched)
        retile(session, thread, stop)
    return [summary for summary in touched if summary.text is not None]


def outdate_for_branch(session: Session, thread: Thread, left: Iterable[Link]) -> None:
    """Drop the text of the summaries that repeat a request which the branch no longer has."""
    if requests := [link for link in left if link.role == "user"]:
        current = summaries.on_branch(session, thread)
        _drop_texts(session, thread, _borrowers(session, thread, current, requests))


def _borrowers(
    session: Session, thread: Thread, candidates: Sequence[Summary], links: Sequence[Link]
) -> list[Summary]:
    """Return the summaries that hold a word of these messages which their own stretch lacks.

    The summariser is shown the request in hand and the earlier summaries, and may repeat them.
    Going by what it was shown would redo all of a thread's later summaries for one message.
    """
    ids = [link.id for link in links]
    if not (candidates and (records := messages.records(session, thread.scope, ids))):
        return []
    first = min(record.position for record in records)
    asked = min((r.created_at for r in records if role_of(r.message) == "user"), default=None)
    words = _terms(full_text(record.message) for record in records)
    current = {summary.id for summary in summaries.on_branch(session, thread)}
    found: list[Summary] = []
    for summary in sorted(candidates, key=lambda summary: summary.level):
        is_later = summary.start > first or (asked and summary.created_at >= asked - _CLOCK_DRIFT)
        if not (summary.text and is_later) or (summary.extractive and not summary.level):
            continue
        parts = [s for s in candidates if summary.start <= s.start < summary.stop]
        parts = [part for part in parts if part.level < summary.level]
        shared = words & _terms([summary.text])
        if shared and summary.id in current and summary.level:
            shared -= _terms(part.text or "" for part in parts)
        elif shared and summary.id in current:
            own = messages.branch(session, thread, summary.start, summary.stop)
            shared -= _terms(transcript(own))
        if shared or any(part in found for part in parts):
            found.append(summary)
    return found


def _terms(texts: Iterable[str]) -> set[str]:
    return {term for text in texts for term in terms(text)}


def _drop_texts(session: Session, thread: Thread, touched: Sequence[Summary]) -> None:
    summaries.delete(session, thread, [summary.id for summary in touched if summary.level])
    for summary in touched:
        if not summary.level:
            summaries.update(session, thread, replace(summary, text=None, attempts=0))


def next_merge(tiles: Sequence[Summary]) -> slice:
    """Return the oldest summaries of equal level, or else the oldest two.

    Like the carries of a counter, this rewrites any one stretch only a few times. Merging the
    oldest two every time would rewrite the start of the thread at each compaction.
    """
    older = len(tiles) - 1
    for start in range(older - 1):
        stop = start + 1
        while stop < older and tiles[stop].level == tiles[start].level:
            stop += 1
        if stop - start > 1:
            return slice(start, stop)
    return slice(0, 2)
