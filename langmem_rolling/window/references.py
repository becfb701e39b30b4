"""Notes what a window holds of the memory, and keeps that with the reply once it is archived."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from langmem_rolling._internal.core import Core
from langmem_rolling.archive.placing import Listing
from langmem_rolling.archive.writing import Stored
from langmem_rolling.erasure import quotes
from langmem_rolling.erasure.lineage import Walk, withhold_repeats
from langmem_rolling.facts.standing import with_owner
from langmem_rolling.identity import sharing
from langmem_rolling.messages.identity import Item, id_hash
from langmem_rolling.messages.secrets import without_secrets
from langmem_rolling.messages.text import role_of
from langmem_rolling.recall.index import searchable_text
from langmem_rolling.storage import facts as stored_facts
from langmem_rolling.storage import lineage, messages, references
from langmem_rolling.storage.facts import FactRow
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.references import (
    ExcerptReference,
    References,
    SummaryReference,
    checksum,
)
from langmem_rolling.storage.threads import Thread
from langmem_rolling.types import Explanation, Hit
from langmem_rolling.window.fit import Window

EVENT = "langmem_rolling.recall"

_OPENING = 40


def event(thread_id: str | None, window: Window, facts: Sequence[FactRow]) -> dict[str, Any]:
    """Return the stream event that says what a window holds, as `explain` will."""
    summaries = [summary.text for summary in window.notes.summaries if summary.text]
    limit = window.draft.budget.limit
    diary = [fact.text for fact in facts if fact.diary_of]
    given = Explanation(
        [], summaries, list(window.recalled), window.context.tokens, limit, 0, diary
    )
    # A whole `Fact` would cost queries for its sources and history, which the event leaves out.
    cited = [sharing.cite(fact) for fact in facts if not fact.diary_of]
    return {"type": EVENT, "thread_id": thread_id, **given.to_dict(), "facts": cited}


def note(core: Core, listing: Listing, window: Window, facts: Sequence[FactRow]) -> None:
    """Hold a window's references until its reply comes. They wait under the message before it."""
    contents = window.draft.contents
    # The thread's own facts were recorded when they were chosen, and its own messages needn't be.
    standing = {fact.id for fact in window.draft.facts}
    others = {
        hit.ref: hit.shared_id for hit in window.recalled if hit.thread_id != contents.thread.name
    }
    owners = ((fact, sharing.cite(fact)["shared_id"]) for fact in facts)
    others |= {fact.ref: owner for fact, owner in owners if owner or fact.id not in standing}
    quotes.note_given(core, contents.thread, others)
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
        contents.thread.scope_epoch,
        [record.id for record in contents.kept],
    )
    core.awaiting_reply.put((contents.thread.id, last.id_hash, last.digest), given)


def keep(core: Core, session: Session, listing: Listing, stored: Stored) -> None:
    """Record what each message that was just stored was made from."""
    quotes.note_stored(core, session, stored.thread, stored.added)
    withhold_repeats(session, stored.thread, stored.added)
    for at, reply in enumerate(stored.added):
        if role_of(reply.message) == "assistant":
            keys = ((stored.thread.id, *last) for last in _before(session, listing, stored, at))
            if given := next(filter(None, map(core.awaiting_reply.pop, keys)), None):
                references.save(session, reply.scope, reply.id, given)
                if given.epoch != stored.thread.scope_epoch and _has_lost_any(
                    session, stored.thread, given
                ):
                    # It may repeat what was erased while it was being written.
                    Walk(session).withhold(
                        stored.thread, messages.links_by(session, stored.thread, "id", [reply.id])
                    )


def _has_lost_any(session: Session, thread: Thread, given: References) -> bool:
    owner = with_owner(session, thread).scope
    rows, known = {*given.shown, *(one.message for one in given.recalled)}, set(given.facts)
    for scope in {thread.scope, owner, *lineage.scopes_read_by(session, owner)}:
        rows -= lineage.usable_among(session, scope, rows)
        known -= {fact.id for fact in stored_facts.by(session, scope, "id", known)}
    texts = references.summary_texts(session, thread, [summary.id for summary in given.summaries])
    return bool(rows or known or set(given.summaries) - texts.keys())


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
    text, part = without_secrets(searchable_text(hit.message), hit.ref), hit.excerpt
    if part not in text:
        part = part.removeprefix("…").removesuffix("…")
    # A vector store's excerpt may differ from the archive's text in its spacing.
    start = at if (at := text.find(part)) >= 0 else max(text.find(part[:_OPENING]), 0)
    stop = min(start + len(part), len(text))
    ratings = max(round(1_000 * hit.score), 0), round(1_000 * hit.strength)
    return ExcerptReference(
        row, start, stop, checksum(text[start:stop]), *ratings, references.REASONS.index(hit.reason)
    )
