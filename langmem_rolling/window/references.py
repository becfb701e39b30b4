"""Notes what a window holds of the memory, and keeps that with the reply once it is archived."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from langmem_rolling._internal.core import Core
from langmem_rolling.archive.placing import Listing
from langmem_rolling.archive.writing import Stored
from langmem_rolling.identity import sharing
from langmem_rolling.messages.identity import Item, id_hash
from langmem_rolling.messages.text import role_of
from langmem_rolling.recall.index import searchable_text
from langmem_rolling.storage import messages, references
from langmem_rolling.storage.facts import FactRow
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.references import (
    ExcerptReference,
    References,
    SummaryReference,
    checksum,
)
from langmem_rolling.types import Explanation, Hit
from langmem_rolling.window.fit import Window

EVENT = "langmem_rolling.recall"

_OPENING = 40


def event(thread_id: str | None, window: Window, facts: Sequence[FactRow]) -> dict[str, Any]:
    """Return the stream event that says what a window holds, as `explain` will."""
    summaries = [summary.text for summary in window.notes.summaries if summary.text]
    limit = window.draft.budget.limit
    given = Explanation([], summaries, list(window.recalled), window.context.tokens, limit)
    # A whole `Fact` would cost queries for its sources and history, which the event leaves out.
    cited = [sharing.cite(fact) for fact in facts]
    return {"type": EVENT, "thread_id": thread_id, **given.to_dict(), "facts": cited}


def note(core: Core, listing: Listing, window: Window, facts: Sequence[FactRow]) -> None:
    """Hold a window's references until its reply comes. They wait under the message before it."""
    contents = window.draft.contents
    if listing.items:
        last = listing.items[-1]
    elif contents.kept:
        last = Item.of(contents.kept[-1].message)
    else:
        return
    # The window's copy of a summary may have been cut to fit.
    shown = {summary.id for summary in window.notes.summaries}
    summaries = [
        SummaryReference(summary.id, checksum(summary.text))
        for summary in contents.summaries
        if summary.text and summary.id in shown
    ]
    recalled = list(filter(None, map(_locate, window.recalled)))
    given = References(
        window.context.tokens,
        window.draft.budget.limit,
        [fact.id for fact in facts],
        summaries,
        recalled,
        len(window.recalled) - len(recalled),
    )
    core.awaiting_reply.put((contents.thread.id, last.id_hash, last.digest), given)


def keep(core: Core, session: Session, listing: Listing, stored: Stored) -> None:
    """Give each reply that was just stored the references that were waiting for it."""
    for at, reply in enumerate(stored.added):
        if role_of(reply.message) == "assistant":
            keys = ((stored.thread.id, *last) for last in _before(session, listing, stored, at))
            if given := next(filter(None, map(core.awaiting_reply.pop, keys)), None):
                references.save(session, reply.scope, reply.id, given)


def _before(
    session: Session, listing: Listing, stored: Stored, at: int
) -> Iterator[tuple[int | None, int]]:
    """Yield the hashes of what an added message follows: in its list, and then in its thread."""
    if at:
        yield id_hash(stored.added[at - 1].message), stored.added[at - 1].digest
        return
    # Where turns overlap, only the caller's own list tells what a reply answers.
    first = stored.added[0]
    for item, earlier in pairwise(reversed(listing.items)):
        if item.message is first.message:
            yield earlier.id_hash, earlier.digest
            break
    for link in messages.links(session, stored.thread, first.position - 1, first.position):
        yield link.id_hash, link.digest


def _locate(hit: Hit) -> ExcerptReference | None:
    """Return where a hit's excerpt stands in its message, if that is in the archive."""
    if (row := messages.parse_ref(hit.ref)) is None:
        return None
    text, part = searchable_text(hit.message), hit.excerpt
    if part not in text:
        part = part.removeprefix("…").removesuffix("…")
    # A vector store's excerpt may differ from the archive's text in its spacing.
    start = at if (at := text.find(part)) >= 0 else max(text.find(part[:_OPENING]), 0)
    stop = min(start + len(part), len(text))
    ratings = max(round(1_000 * hit.score), 0), round(1_000 * hit.strength)
    return ExcerptReference(row, start, stop, checksum(text[start:stop]), *ratings)
