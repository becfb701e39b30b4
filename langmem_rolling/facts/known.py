"""A user's facts as callers see them: to list, to state, to find and to learn."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import chain

from pydantic import BaseModel

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow
from langmem_rolling.archive.browsing import check_limit
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.facts import ledger
from langmem_rolling.facts import profile as profiles
from langmem_rolling.facts.metadata import pack_metadata, read_filter, unpack_metadata
from langmem_rolling.facts.prompt import MAX_FACT_CHARACTERS
from langmem_rolling.facts.standing import strength_of
from langmem_rolling.identity import sharing
from langmem_rolling.identity.callers import check_id, running_mode
from langmem_rolling.messages.providers.limits import window_limit
from langmem_rolling.recall.ranking import in_turns
from langmem_rolling.settings import Settings
from langmem_rolling.storage import facts, messages, threads
from langmem_rolling.storage.facts import NOTABLE, STATED, STATED_IN_A_TURN, VITAL, FactRow
from langmem_rolling.storage.protocol import Session
from langmem_rolling.types import Fact, Source
from langmem_rolling.window.open_window import embed_facts


def current(core: Core, user_id: object) -> list[Fact]:
    """Return a user's current facts, strongest first, faded ones too."""
    with core.database.read() as session:
        scope = threads.find_scope(session, check_id("user_id", user_id)) or 0
        rows = _strongest_first(session, core.settings, scope)
        return describe_facts(session, core.settings, scope, rows)


def search(
    core: Core, user: str, query: object = None, wanted: object = None, limit: object = None
) -> Flow[list[Fact]]:
    """Return the current facts whose metadata pass a filter: by a query, or else by strength.

    Shared facts follow the user's own, or with a query take turns with them.
    """
    count = None if limit is None else check_limit(limit)
    if query is not None and not isinstance(query, str):
        raise InvalidInputError(f"query must be a string or None, not {type(query).__name__}.")
    passes, query = read_filter({} if wanted is None else wanted), query and query.strip()
    with core.database.read() as session:
        own = threads.find_scope(session, user)
    lists = []
    for scope, shared_id in [(own, None), *sharing.scopes(core, user).items()]:
        if scope is None:
            continue
        found = (yield from core.recall.search_facts(query, scope, None)) if query else None
        with core.database.read() as session:
            rows = _strongest_first(session, core.settings, scope) if found is None else found
            rows = [f for f in rows if not f.diary_of and passes(unpack_metadata(f.metadata))]
            described = describe_facts(session, core.settings, scope, rows[:count])
        lists.append([replace(fact, shared_id=shared_id) for fact in described])
    return (in_turns(lists) if query else list(chain.from_iterable(lists)))[:count]


def remember(
    core: Core,
    text: object,
    user: str,
    replaces: str | None = None,
    sources: Sequence[int] = (),
    *,
    metadata: object = None,
    pinned: object = False,
    created_at: object = None,
    field: str | None = None,
) -> Flow[Fact]:
    """State a fact. One that has source messages is erased, or abandoned, along with them."""
    packed = pack_metadata(metadata)
    if (mode := running_mode()) != "on":
        raise InvalidInputError(f"No fact can be stated in a run whose memory_mode is {mode!r}.")
    if field is not None:
        text = profiles.text_of(core.settings.profile, field, text)
    if not isinstance(text, str) or not 0 < len(text.strip()) <= MAX_FACT_CHARACTERS:
        raise InvalidInputError(
            f"A fact must be a text of 1 to {MAX_FACT_CHARACTERS:,} characters. "
            "Keep longer texts in a thread, with `add`."
        )
    if not isinstance(pinned, bool):
        raise InvalidInputError(f"pinned must be True or False, not {pinned!r}.")
    said_at = core.settings.now() if created_at is None else created_at
    if not isinstance(said_at, datetime) or said_at.utcoffset() is None:
        raise InvalidInputError(
            f"created_at must be an aware datetime, such as datetime.now(UTC), not {said_at!r}."
        )
    with core.database.write() as session:
        scope = threads.ensure_scope(session, user)
        session.lock(scope)
        old = [] if replaces is None else [ledger.parse_id(str(replaces))]
        replaced = [fact for fact in facts.by(session, scope, "id", old) if not fact.diary_of]
        if old and not replaced:
            raise InvalidInputError(
                f"This user has no fact {replaces!r} to replace. Use an id from their facts."
            )
        kind = STATED_IN_A_TURN if sources else STATED
        # Editing a field's fact sets that field.
        if replaced and not field and replaced[0].field and core.settings.profile:
            field = replaced[0].field
            text = profiles.text_of(core.settings.profile, field, text.removeprefix(f"{field}: "))
        importance = VITAL if field else NOTABLE
        new = ledger.statement(text.strip(), said_at, kind, field=field, importance=importance)
        fact = ledger.record(session, scope, new, sources, old)
        # Saying a fact again takes nothing from it, unless the application replaces it by itself.
        if kind == STATED and fact.id in old:
            fact = replace(fact, pinned=pinned, metadata=packed)
        else:
            fact = replace(fact, pinned=pinned or fact.pinned, metadata=packed or fact.metadata)
        facts.update(session, scope, fact)
        facts.expire_standing(session, scope)
        # One that is dated before what it was to replace has joined that fact's history.
        later = [] if fact.is_current else facts.by(session, scope, "id", old)
        stated, *others = describe_facts(session, core.settings, scope, [fact, *later])
        stated = next((was for one in others for was in one.history if was.id == stated.id), stated)
    if old or field:
        core.recalled.clear()
    yield from embed_facts(core, scope)
    return stated


def learn(core: Core, user: str) -> Flow[list[Fact]]:
    """Read all that is unread, and return the current facts that it stated or repeated."""
    limit = window_limit(core.settings.max_tokens, core.model)
    with core.database.read() as session:
        scope = threads.find_scope(session, user)
    if scope is None or core.extractor is None:
        return []
    core.recall.refresh(scope)
    ids: set[int] = set()
    while (found := (yield from core.extractor.read(scope, limit, newest=False))) is not None:
        ids |= {fact.id for fact in found}
    yield from embed_facts(core, scope)
    with core.database.read() as session:
        rows = [fact for fact in facts.by(session, scope, "id", ids) if fact.is_current]
        return describe_facts(session, core.settings, scope, sorted(rows, key=lambda fact: fact.id))


def profile(core: Core, user_id: str) -> BaseModel:
    """Return a user's profile."""
    if core.settings.profile is None:
        raise InvalidInputError(
            "This memory has no profile. Give RollingMemory profile=, a Pydantic model."
        )
    with core.database.read() as session:
        scope = threads.find_scope(session, user_id)
        return profiles.filled(core.settings.profile, facts.of_profile(session, scope or 0))


def _strongest_first(session: Session, settings: Settings, scope: int) -> list[FactRow]:
    rows = [fact for fact in reversed(facts.every(session, scope)) if fact.is_current]
    return sorted(rows, key=lambda fact: strength_of(fact, settings), reverse=True)


def describe_facts(
    session: Session, settings: Settings, scope: int, rows: Sequence[FactRow]
) -> list[Fact]:
    known = {fact.id: fact for fact in rows}
    before: dict[int, list[int]] = defaultdict(list)
    frontier = set(known)
    while frontier:
        pairs = facts.successions(session, scope, "later", frontier)
        for earlier, later in pairs:
            before[later].append(earlier)
        frontier = {earlier for earlier, _ in pairs} - known.keys()
        known |= {fact.id: fact for fact in facts.by(session, scope, "id", frontier)}
    sources = _sources(session, scope, known)

    def describe(fact: FactRow, successor: FactRow | None, history: list[Fact]) -> Fact:
        return Fact(
            fact.ref,
            profiles.value_in(fact),
            strength_of(fact, settings),
            fact.valid_from,
            successor.valid_from if successor else None,
            bool(fact.stated),
            tuple(sources[fact.id]),
            tuple(history),
            unpack_metadata(fact.metadata),
            fact.pinned,
            importance=fact.importance,
            expires_at=fact.expires_at,
            contradicts=f"{facts.REF_PREFIX}{fact.contradicts}" if fact.contradicts else None,
            field=fact.field,
        )

    def history(fact: FactRow) -> list[Fact]:
        ended: dict[int, FactRow] = {}
        stack = [(earlier, fact) for earlier in before[fact.id]]
        while stack:
            key, successor = stack.pop()
            if key not in ended or successor.valid_from < ended[key].valid_from:
                ended[key] = successor
                # A fact from an abandoned branch never held, so it ended nothing.
                following = known[key] if known[key].supported else successor
                stack += [(earlier, following) for earlier in before[key]]
        order = sorted(ended, key=lambda key: (known[key].valid_from, key), reverse=True)
        return [describe(known[key], ended[key], []) for key in order if known[key].supported]

    return [describe(fact, None, history(fact)) for fact in rows]


def _sources(session: Session, scope: int, ids: Collection[int]) -> dict[int, list[Source]]:
    pairs = facts.sources(session, scope, "fact", ids)
    records = {r.id: r for r in messages.records(session, scope, {key for _, key, _ in pairs})}
    names = {key: threads.get(session, key).name for key in {r.thread for r in records.values()}}
    sources = defaultdict(list)
    for fact, key, _ in pairs:
        if record := records.get(key):
            sources[fact].append(Source(names[record.thread], record.message.id or record.ref))
    return sources
