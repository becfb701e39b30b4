"""Tells what the model was given for a past reply, from what the memory still holds of it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain

from langmem_rolling._internal.core import Core
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.facts import ledger, standing
from langmem_rolling.facts.known import describe_facts
from langmem_rolling.identity import sharing
from langmem_rolling.identity.callers import check_id, optional_id
from langmem_rolling.identity.ownership import find_thread
from langmem_rolling.messages.identity import hash_text
from langmem_rolling.messages.secrets import without_secrets
from langmem_rolling.recall.index import searchable_text
from langmem_rolling.storage import entries, facts, lineage, messages, references, threads
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.references import REASONS, ExcerptReference, References, checksum
from langmem_rolling.storage.threads import Thread
from langmem_rolling.types import Explanation, Fact, Hit

Scopes = Mapping[int, str | None]
"""The scopes that a user may read, each with its shared id unless it is their own."""


def explain(
    core: Core, thread_id: object, message_id: object, user_id: object
) -> Explanation | None:
    """Return a reply's explanation, or None if the memory didn't make its window."""
    name, reply = check_id("thread_id", thread_id), check_id("message_id", message_id)
    with core.database.read() as session:
        main = find_thread(session, name, optional_id("user_id", user_id))
        thread, row = _find_reply(session, name, reply)
    shared = sharing.scopes(core, main.user_id if main else None)
    with core.database.read() as session:
        return explanations(core, session, thread, [row], shared).get(row)


def explanations(
    core: Core, session: Session, thread: Thread, replies: Iterable[int], shared: Scopes
) -> dict[int, Explanation]:
    """Return the explanations of those of a thread's messages that have one, by row id."""
    given = references.of_replies(session, thread.scope, replies)
    scopes = {thread.scope: None, standing.with_owner(session, thread).scope: None, **shared}
    keys = {key for one in given.values() for key in one.facts}
    rows = (fact for scope in scopes for fact in facts.by(session, scope, "id", keys))
    diary = {fact.id: fact.text for fact in rows if fact.diary_of}
    known = _facts(core, session, scopes, keys - diary.keys())
    hits = _hits(session, scopes, {quoted for one in given.values() for quoted in one.recalled})
    ids = {summary.id for one in given.values() for summary in one.summaries}
    texts = references.summary_texts(session, thread, ids)

    def resolve(one: References) -> Explanation:
        found: tuple[list[Fact], list[str], list[Hit]] = (
            [known[key] for key in one.facts if key in known],
            [texts[summary] for summary in one.summaries if summary in texts],
            [hits[quoted] for quoted in one.recalled if quoted in hits],
        )
        entries = [diary[key] for key in one.facts if key in diary]
        missing = one.held - len([*chain(*found, entries)])
        return Explanation(*found, one.tokens, one.limit, missing, entries)

    return {row: resolve(one) for row, one in given.items()}


def _find_reply(session: Session, name: str, message_id: str) -> tuple[Thread, int]:
    row = messages.parse_ref(message_id)
    column, value = ("id_hash", hash_text(message_id)) if row is None else ("id", row)
    for thread in threads.with_chains(session, name):
        links = messages.links_by(session, thread, column, [value])
        if replies := [link for link in links if link.role == "assistant" and not link.erased]:
            return thread, max(replies, key=lambda link: (link.active, link.id)).id
    raise InvalidInputError(
        f"The thread {name!r} has no reply {message_id!r}. Give the id of one of its AI messages, "
        "or its ref from `transcript`."
    )


def _facts(core: Core, session: Session, scopes: Scopes, ids: set[int]) -> dict[int, Fact]:
    found = {}
    for scope, shared_id in scopes.items():
        rows = facts.by(session, scope, "id", ids)
        pairs = facts.successions(
            session, scope, "earlier", [f.id for f in rows if not f.is_current]
        )
        later = {f.id: f for f in facts.by(session, scope, "id", [key for _, key in pairs])}
        for row, fact in zip(
            rows, describe_facts(session, core.settings, scope, rows), strict=True
        ):
            ends = [later[b].valid_from for a, b in pairs if a == row.id and later[b].supported]
            found[row.id] = replace(fact, valid_until=min(ends, default=None), shared_id=shared_id)
    return found


def _hits(
    session: Session, scopes: Scopes, wanted: set[ExcerptReference]
) -> dict[ExcerptReference, Hit]:
    ids = {quoted.message for quoted in wanted}
    records = {
        record.id: record
        for scope in scopes
        for record in messages.records(session, scope, lineage.usable_among(session, scope, ids))
    }
    current = {key for scope in scopes for key in entries.digests(session, scope, records)}
    outdated = {key for scope in scopes for key in ledger.outdated_sources(session, scope, records)}
    names = entries.thread_names(session, {record.thread for record in records.values()})
    texts = {
        key: without_secrets(searchable_text(record.message), record.ref)
        for key, record in records.items()
    }
    found = {}
    for quoted in wanted:
        if record := records.get(quoted.message):
            text = texts[record.id]
            # A revision may have changed these very words.
            if checksum(part := text[quoted.start : quoted.stop]) == quoted.checksum:
                found[quoted] = Hit(
                    record.message,
                    quoted.score / 1_000,
                    quoted.strength / 1_000,
                    names[record.thread],
                    record.created_at,
                    "…" * (quoted.start > 0) + part + "…" * (quoted.stop < len(text)),
                    record.ref,
                    matched=quoted.reason < REASONS.index("neighbour"),
                    outdated=record.id in outdated,
                    shared_id=scopes[record.scope],
                    reason=REASONS[quoted.reason],
                    abandoned=record.id not in current,
                )
    return found
