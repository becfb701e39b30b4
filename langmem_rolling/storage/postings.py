"""The keyword index: for each hashed term, the messages that hold it.

A row for each posting would dirty a page for each word of a message. So each batch of messages
becomes one segment, an array sorted by term and stored in blocks, and a scope's newest segments
are merged as they pile up. A search reads the segments' bounds, which tell it how common each
term is, and then only the blocks that it can afford. A segment records the analyser that made its
terms, and is merged only with others of the same one.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from langmem_rolling.storage.columns import Floats, Ints, among
from langmem_rolling.storage.entries import ITEMS, Entry, scope_and_kind
from langmem_rolling.storage.protocol import Session

POSTING = np.dtype(
    [("place", "<i8"), ("term", "<u4"), ("length", "<u2"), ("count", "u1"), ("traits", "u1")]
)
Postings = NDArray[Any]
Keys = NDArray[np.uint32]

# Two blocks fill a page of SQLite's, and PostgreSQL doesn't try to compress one.
_BLOCK = 120
_BLOCK_BITS = 20
_ENTRY_BITS = 31
# No merge makes a segment larger than this, which bounds the pause of a merge or a removal.
_LARGEST = 2**19
# Unlike messages, items are replaced all the time.
_LARGEST_OF_ITEMS = 2**16
_FAN_IN = 4
_SIEVE = 2**12
_DIRECTORY = "start, bounds, entries, length, analyser, languages"


class Segment(NamedTuple):
    start: int
    stop: int
    postings: int
    entries: int
    length: int
    analyser: int
    languages: int


_REPLACED = ", ".join(f"{name} = excluded.{name}" for name in (*Segment._fields[1:], "bounds"))


class Directory(NamedTuple):
    """A section's segments, and what they hold in all."""

    section: int
    starts: list[int]
    bounds: list[bytes]
    entries: int
    length: int
    analyser: int | None
    """The oldest one, if there is any segment."""
    languages: int
    sections: Sequence[int] = ()
    """The section of each segment, in a directory that joins several."""


class Found(NamedTuple):
    """The postings of some terms, and the figures that weigh them."""

    postings: Postings
    terms: Ints
    """For each posting, the index of its term."""
    frequencies: Floats
    """How many entries hold each term. It is an estimate where blocks were left unread."""


def add(
    session: Session,
    section: int,
    entries: Sequence[Entry],
    terms: Sequence[Keys],
    analyser: int,
    languages: int,
) -> int:
    """Store the terms of each entry, and return the number of their batch."""
    data, length = _pack(entries, terms), sum(entry.length for entry in entries)
    known = segments(session, section)
    batch = known[-1].stop if known else 0
    largest = _LARGEST_OF_ITEMS if scope_and_kind(section)[1] == ITEMS else _LARGEST
    merged = _due(known, len(data) // POSTING.itemsize, analyser, largest)
    merged.append(Segment(batch, batch + 1, 0, len(entries), length, analyser, languages))
    start = merged[0].start
    _delete_segments(session, section, merged[1:-1])
    postings = _join([*(_take(session, section, start, batch) if start < batch else []), data])
    # A stable sort leaves each term's postings in the order of their arrival.
    postings = postings.take(postings["term"].argsort(kind="stable"))
    sums = sum(s.entries for s in merged), sum(s.length for s in merged)
    whole = Segment(start, batch + 1, len(postings), *sums, analyser, languages_in(merged))
    _write(session, section, whole, postings)
    return batch


def remove(session: Session, section: int, entries: Sequence[tuple[int, int, int]]) -> None:
    """Remove all postings of the entries, each given as its place, batch and length."""
    places, batches, lengths = np.array(entries, np.int64).reshape(-1, 3).T
    for segment in segments(session, section):
        inside = (batches >= segment.start) & (batches < segment.stop)
        if not inside.any():
            continue
        postings = _join(_take(session, section, segment.start, segment.stop))
        postings = postings[~np.isin(postings["place"], places[inside])]
        if left := segment.entries - int(inside.sum()):
            length = segment.length - int(lengths[inside].sum())
            rest = segment._replace(postings=len(postings), entries=left, length=length)
            _write(session, section, rest, postings)
        else:
            _delete_segments(session, section, [segment])


def directory(session: Session, section: int) -> Directory:
    return directories(session, section)[0]


def directories(session: Session, *sections: int) -> list[Directory]:
    """Return the directory of each section, for the price of one statement."""
    rows = session.execute(
        f"""SELECT scope, {_DIRECTORY} FROM memory_segments
            WHERE scope IN ({", ".join("?" * len(sections))}) ORDER BY scope, start""",
        sections,
    )
    return [_directory(one, [row[1:] for row in rows if row[0] == one]) for one in sections]


def joint_directory(session: Session, sections: Sequence[int]) -> Directory:
    """Return one directory for sections whose places don't overlap."""
    chosen, keys = among(session, "scope", sections)
    rows = session.execute(
        f"SELECT scope, {_DIRECTORY} FROM memory_segments WHERE {chosen} ORDER BY scope, start",
        [keys],
    )
    held = _directory(sections[0], [row[1:] for row in rows])
    return held._replace(sections=[row[0] for row in rows])


def older_than(session: Session, sections: Iterable[int], analyser: int) -> set[int]:
    """Return those of the sections that hold the work of an older analyser."""
    chosen, keys = among(session, "scope", sections)
    rows = session.execute(
        f"SELECT scope FROM memory_segments WHERE {chosen} AND analyser < ?", [keys, analyser]
    )
    return {section for (section,) in rows}


def find(session: Session, held: Directory, terms: Ints, budget: int) -> Found:
    """Return the postings of the sorted terms: about `budget` of them at most.

    The rarest terms are read whole. The commonest share what is left, newest postings first.
    """
    if not held.starts or not len(terms):
        return Found(_join([]), terms[:0], np.zeros(len(terms)))
    wanted = terms.astype("<u4")
    spans = np.empty((2, len(held.starts), len(terms)), np.int64)
    for number, data in enumerate(held.bounds):
        bounds = np.frombuffer(data, "<u4")
        spans[0, number] = bounds[len(bounds) // 2 :].searchsorted(wanted)
        spans[1, number] = bounds[: len(bounds) // 2].searchsorted(wanted, "right")
    spans += np.array(held.starts)[:, None] << _BLOCK_BITS
    sizes = spans[1] - spans[0]
    taken = _afford(sizes, budget // _BLOCK)
    counts = taken.ravel()
    blocks = (spans[1].ravel() - counts.cumsum()).repeat(counts) + np.arange(counts.sum())
    by_section = {held.section: set(blocks.tolist())}
    if held.sections:
        by_section = defaultdict(set)
        homes = np.repeat(held.sections, taken.sum(axis=1))
        for section, block in zip(homes.tolist(), blocks.tolist(), strict=True):
            by_section[section].add(block)
    postings = _join([data for part in by_section.items() for data in _read(session, *part)])
    # Most of what was read is of other terms, which their lowest bits rule out at little cost.
    is_likely = np.zeros(_SIEVE, bool)
    is_likely[wanted & _SIEVE - 1] = True
    postings = postings.compress(is_likely.take(postings["term"] & _SIEVE - 1))
    which = wanted.searchsorted(postings["term"])
    (matching,) = np.nonzero(wanted.take(which, mode="clip") == postings["term"])
    which = which[matching]
    seen = np.bincount(which, minlength=len(terms))
    if taken is sizes:
        return Found(postings.take(matching), which, seen.astype(float))
    # The blocks at either end of a term's span hold other terms too.
    unread = np.where(taken < sizes, np.maximum(sizes - taken - 0.5 - (taken == 0) / 2, 0), 0)
    frequencies = np.minimum(seen + unread.sum(axis=0) * _BLOCK, held.entries)
    return Found(postings.take(matching), which, frequencies)


def segments(session: Session, section: int) -> list[Segment]:
    rows = session.execute(
        f"SELECT {', '.join(Segment._fields)} FROM memory_segments WHERE scope = ? ORDER BY start",
        [section],
    )
    return list(map(Segment._make, rows))


def languages_in(some: Iterable[Segment]) -> int:
    return reduce(or_, (segment.languages for segment in some), 0)


def _directory(section: int, rows: Sequence[Any]) -> Directory:
    if not rows:
        return Directory(section, [], [], 0, 0, None, 0)
    starts, bounds, entries, lengths, analysers, languages = map(list, zip(*rows, strict=True))
    sums = sum(entries), sum(lengths)
    return Directory(section, starts, bounds, *sums, min(analysers), reduce(or_, languages))


def _read(session: Session, section: int, blocks: Iterable[int]) -> list[bytes]:
    chosen, keys = among(session, "block", blocks)
    rows = session.execute(
        f"SELECT postings FROM memory_blocks WHERE scope = ? AND {chosen}", [section, keys]
    )
    return [data for (data,) in rows]


def _pack(entries: Sequence[Entry], terms: Sequence[Keys]) -> bytes:
    """Return a posting for each distinct term of each entry, in the order of the terms."""
    figures = [(e.place, e.length, e.traits, len(t)) for e, t in zip(entries, terms, strict=True)]
    places, lengths, traits, totals = np.array(figures, np.int64).T
    pairs = np.concatenate(terms).astype(np.int64) << _ENTRY_BITS
    pairs |= np.arange(len(entries)).repeat(totals)
    pairs.sort()
    starts = firsts(pairs)
    counts, pairs = np.append(starts[1:], len(pairs)) - starts, pairs[starts]
    owners = pairs & (1 << _ENTRY_BITS) - 1
    postings = np.empty(len(pairs), POSTING)
    postings["place"], postings["term"] = places[owners], pairs >> _ENTRY_BITS
    postings["length"], postings["traits"] = lengths[owners], traits[owners]
    # An entry's length has a limit. A longer text keeps the same share of each term.
    postings["count"] = np.minimum(-(counts * lengths[owners] // -totals[owners]), 255)
    return postings.tobytes()


def firsts(ordered: Ints) -> Ints:
    """Return the index of the first of each run of equal numbers."""
    new = np.ones(len(ordered), bool)
    new[1:] = ordered[1:] != ordered[:-1]
    return new.nonzero()[0]


def _afford(sizes: Ints, budget: int) -> Ints:
    """Return how many blocks to read of each segment (a row) for each term (a column)."""
    # One block in a segment is the price of looking, however rare the term.
    extra = np.maximum(sizes - 1, 0).sum(axis=0)
    if extra.sum() <= budget:
        return sizes
    ordered = np.sort(extra)
    shares = (budget - ordered.cumsum() + ordered) // np.arange(len(ordered), 0, -1)
    share = max(int(shares[np.argmax(ordered > shares)]), 1)
    newer = sizes[::-1].cumsum(axis=0)[::-1] - sizes
    return np.where(
        extra <= share, sizes, np.minimum(np.maximum(share + _FAN_IN - newer, 0), sizes)
    )


def _due(segments: list[Segment], incoming: int, analyser: int, largest: int) -> list[Segment]:
    """Return the newest segments, if it is time to merge them with the incoming postings."""
    first, newer = len(segments), incoming
    for index in reversed(range(len(segments))):
        size = segments[index].postings
        if size + newer > largest or segments[index].analyser != analyser:
            break
        if size * (_FAN_IN - 1) <= newer or size < 2 * _BLOCK:
            first = index
        newer += size
    return segments[first:]


def _take(session: Session, section: int, start: int, stop: int) -> list[bytes]:
    """Delete the blocks of these batches, and return them in order."""
    rows = session.execute(
        """DELETE FROM memory_blocks WHERE scope = ? AND block >= ? AND block < ?
           RETURNING block, postings""",
        [section, start << _BLOCK_BITS, stop << _BLOCK_BITS],
    )
    return [block for _, block in sorted(rows)]


def _delete_segments(session: Session, section: int, some: Sequence[Segment]) -> None:
    session.execute_many(
        "DELETE FROM memory_segments WHERE scope = ? AND start = ?",
        [(section, segment.start) for segment in some],
    )


def _write(session: Session, section: int, segment: Segment, postings: Postings) -> None:
    """Store a segment, in the place of any that has the same start."""
    terms, data, size = postings["term"], postings.tobytes(), _BLOCK * POSTING.itemsize
    lasts = terms[_BLOCK - 1 : -1 : _BLOCK].tobytes() + terms[-1:].tobytes()
    session.execute(
        f"""INSERT INTO memory_segments (scope, {", ".join(Segment._fields)}, bounds)
           VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
           ON CONFLICT (scope, start) DO UPDATE SET {_REPLACED}""",
        [section, *segment, terms[::_BLOCK].tobytes() + lasts],
    )
    session.execute_many(
        "INSERT INTO memory_blocks (scope, block, postings) VALUES (?, ?, ?)",
        (
            (section, block, data[at : at + size])
            for block, at in enumerate(range(0, len(data), size), segment.start << _BLOCK_BITS)
        ),
    )


def _join(blocks: Sequence[bytes]) -> Postings:
    return np.frombuffer(b"".join(blocks), POSTING)
