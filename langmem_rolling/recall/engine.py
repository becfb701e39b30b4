"""Searches the archive and the facts, on request and unasked."""

import math
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta, tzinfo
from functools import partial
from typing import NamedTuple

import numpy as np

from langmem_rolling._internal.background import Background
from langmem_rolling._internal.flow import Flow
from langmem_rolling.facts import ledger
from langmem_rolling.messages.secrets import without_secrets
from langmem_rolling.messages.text import content_text, role_of
from langmem_rolling.recall import excerpts, index, terms, weights
from langmem_rolling.recall import question as questions
from langmem_rolling.recall.embedder import Embedder
from langmem_rolling.recall.excerpts import EXCERPT_CHARACTERS, excerpt
from langmem_rolling.recall.items import ItemRanking
from langmem_rolling.recall.lookup import SEARCH_POSTINGS, look_up
from langmem_rolling.recall.meaning import Meaning
from langmem_rolling.recall.question import (
    Earlier,
    Question,
    about_earlier_talk,
    read_question,
)
from langmem_rolling.recall.ranking import Ranked, SearchArea, own_words, rank
from langmem_rolling.recall.rebuild import Rebuilder
from langmem_rolling.recall.related import rank_facts
from langmem_rolling.recall.room import Room, choose
from langmem_rolling.recall.scoring import Meanings
from langmem_rolling.recall.small_talk import is_small_talk
from langmem_rolling.recall.words import has
from langmem_rolling.settings import Settings
from langmem_rolling.storage import entries, facts, messages, postings
from langmem_rolling.storage.columns import EVERYWHERE, POSITION_BITS, Bounds, pack_time, place_of
from langmem_rolling.storage.entries import FACTS, MESSAGES, section_of
from langmem_rolling.storage.facts import FactRow
from langmem_rolling.storage.messages import Record
from langmem_rolling.storage.postings import Directory, Found
from langmem_rolling.storage.protocol import Database, Session
from langmem_rolling.storage.threads import Thread
from langmem_rolling.storage.vectors import Values
from langmem_rolling.types import Hit
from langmem_rolling.window import vocabulary

# A narrowed search can't tell which postings it will keep, so it may read many more.
_NARROWED_POSTINGS = 1_000_000
_LEAST_SHORTLIST, _SEARCH_SHORTLIST = 16, 64
# What a short message takes with its heading.
_SHORT_TOKENS = 28
_TURN_BACKLOG_SECONDS = 0.5
_TURN_REBUILD_SECONDS, _SEARCH_REBUILD_SECONDS = 0.2, 2
_TURN_FACTS, _PAST_FACTS = 20, 40
# A question that takes more room is given the diary entries of this many of its hits' threads.
_MOST_DIARIES = 20
_MOST_MENTIONED = 5
_MOST_MENTIONING = 4


class Recalled(NamedTuple):
    """What bears on a request, best first."""

    hits: Sequence[Hit] = ()
    facts: Sequence[FactRow] = ()
    room: int = 0
    """The tokens that it is worth, where that is more than an ordinary turn's."""


class Request(NamedTuple):
    """A user's message, and what stands around it in its window."""

    record: Record
    earlier: Sequence[Record]
    shown: Collection[int]
    """The row ids of the messages that need no recalling."""
    room: Room
    zone: tzinfo | None


class Recall:
    """One memory's recall."""

    def __init__(
        self,
        database: Database,
        settings: Settings,
        embedder: Embedder | None,
        background: Background,
    ) -> None:
        self._rebuilder = Rebuilder(database, background)
        self._database = database
        self._settings = settings
        self._meaning = Meaning(database, embedder, settings.timeout) if embedder else None
        self.items = ItemRanking(database, settings, self._rebuilder, self._meaning)

    def search(
        self, query: str, scope: int, bounds: Bounds, limit: int, zone: tzinfo | None = None
    ) -> Flow[list[Hit]]:
        """Return a scope's best messages within the bounds."""
        self._rebuilder.refresh(scope, _SEARCH_REBUILD_SECONDS)
        now = self._settings.now(zone)
        most = max(SEARCH_POSTINGS if bounds == EVERYWHERE else _NARROWED_POSTINGS, 2 * limit)
        vector = yield from self._vector(scope, query, now, self._settings.timeout)
        with self._database.read() as session:
            held = postings.directory(session, scope)
            if not (asked := look_up(session, held, query, now, most=most)):
                return []
            area = SearchArea(held, _SEARCH_SHORTLIST + limit, bounds)
            ranked = self._rank(session, area, *asked, vector)
            # Other exchanges are worth a look only while part of the question has no match.
            if any(one.literal and one.telling for one in ranked):
                ranked = [one for one in ranked if one.near or one.reason != "neighbour"]
            return _hits(session, scope, ranked[:limit], asked[0])

    def search_facts(self, query: str, scope: int, limit: int | None) -> Flow[list[FactRow]]:
        """Return the current facts that bear on a query, best first."""
        self.refresh(scope)
        section, now = section_of(scope, FACTS), self._settings.now()
        vector = yield from self._vector(section, query, now, self._settings.timeout)
        with self._database.read() as session:
            held = postings.directory(session, section)
            question = read_question(query, now, held.languages)
            meanings = self._meanings(session, SearchArea(held, limit or 0), question, vector)
            return rank_facts(session, held, question, meanings, limit)

    def for_request(
        self, scope: int, request: Request, thread: Thread | None = None, *, is_own: bool = True
    ) -> Flow[Recalled]:
        """Return what a scope has for a request. One that stands in a thread counts as a mention.

        Of a scope that isn't the user's own, only what matches is recalled.
        """
        text, now = content_text(request.record.message), self._settings.now(request.zone)
        earlier, shown = _before(request.earlier), request.shown
        if is_small_talk(text):
            # "Yes, please" may take up an offer to look back, and then asks what was asked before.
            text = (has("assents", terms.fold(text)) and about_earlier_talk(earlier, now)) or ""
            if not text:
                return Recalled()
        self.refresh(scope)
        vector = None
        if self._meaning and not self._meaning.hanging:
            seconds = 0 if self._settings.background else _TURN_BACKLOG_SECONDS
            vector = yield from self._vector(scope, text, now, seconds, earlier)
        with self._database.read() as session:
            held, of_facts = postings.directories(session, scope, section_of(scope, FACTS))
            place = place_of(request.record.thread, request.record.position)
            if not (asked := look_up(session, held, text, now, earlier, place)):
                return Recalled()
            question, found = asked
            shortlist = max(request.room.most_for(question) // _SHORT_TOKENS, _LEAST_SHORTLIST)
            places = [place_of(r.thread, r.position) for r in request.earlier if r.id in shown]
            area = self._area_of(held, request.record, shortlist, thread, places)
            ranked = self._rank(session, area, question, found, vector)
            own = partial(own_words, session, area, now, self._settings.half_life)
            chosen, tokens = choose(
                ranked, own if is_own else lambda _: [], shown, question, request.room
            )
            # In English that is a quarter of the room, so that a small one still holds a few.
            size = max(min(tokens, EXCERPT_CHARACTERS), EXCERPT_CHARACTERS // 5)
            hits = _hits(session, scope, chosen, question, size, thread, bool(of_facts.entries))
            known = []
            if of_facts.entries and (thread is None or thread.user_id):
                meanings = self._meanings(session, SearchArea(of_facts, 0), question, vector)
                is_roomy = question.of_the_past and tokens > request.room.ordinary
                most = _PAST_FACTS if is_roomy else _TURN_FACTS
                known = rank_facts(session, of_facts, question, meanings, most, unasked=True)
                if is_roomy and is_own:
                    known = _with_diary(session, scope, known, chosen)
                known = _out_of_sight(session, scope, known, shown)
        if thread:
            self._mention(request.record, ranked)
        return Recalled(hits, known, tokens)

    def reinforce(self, thread: Thread, records: Sequence[Record]) -> None:
        """Count what the last few user messages mention, where no turn has recalled for them."""
        if self._settings.half_life is None:
            return
        said = [record for record in records if role_of(record.message) == "user"]
        for record in said[-_MOST_MENTIONING:]:
            if not is_small_talk(text := content_text(record.message)):
                with self._database.read() as session:
                    held = postings.directory(session, thread.scope)
                    area = self._area_of(held, record, _LEAST_SHORTLIST)
                    asked = look_up(session, held, text, record.created_at, Earlier(), area.request)
                    ranked = self._rank(session, area, *asked) if asked else []
                self._mention(record, ranked)

    def refresh(self, scope: int) -> None:
        """See that a scope's facts are indexed by today's analyser, and its messages soon."""
        self._rebuilder.refresh(scope, _TURN_REBUILD_SECONDS)

    def catch_up(self, scope: int, kinds: Sequence[int] = (MESSAGES, FACTS)) -> Flow[None]:
        """Embed all that lacks vectors. If the embedder fails, the rest waits for the next time."""
        for kind in kinds:
            if self._meaning and not self._meaning.hanging:
                yield from self._meaning.embed(section_of(scope, kind), "", math.inf)

    def drop_caches(self) -> None:
        """Drop all that this process holds of users' text."""
        terms.drop_cache()
        questions.drop_cache()
        excerpts.drop_cache()
        vocabulary.drop_cache()
        if self._meaning:
            self._meaning.drop_cache()

    def _vector(
        self, section: int, text: str, now: datetime, seconds: float, earlier: Earlier | None = None
    ) -> Flow[Values | None]:
        if self._meaning is None:
            return None
        with self._database.read() as session:
            asked = look_up(session, postings.directory(session, section), text, now, earlier)
        return (yield from self._meaning.embed(section, asked[0].text if asked else "", seconds))

    def _area_of(
        self,
        held: Directory,
        request: Record,
        shortlist: int,
        thread: Thread | None = None,
        shown: Sequence[int] = (),
    ) -> SearchArea:
        whole = self._settings.recall_scope == "user" and not (thread and thread.chain)
        bounds = EVERYWHERE if whole else EVERYWHERE.in_thread(request.thread)
        place = place_of(request.thread, request.position)
        return SearchArea(held, shortlist, bounds, place, np.array(sorted(shown), np.int64), True)

    def _meanings(
        self, session: Session, area: SearchArea, question: Question, vector: Values | None
    ) -> Meanings | None:
        if self._meaning is None or vector is None:
            return None
        nearest = self._meaning.nearest(session, area.scope, vector, area.bounds, area.shortlist)
        return Meanings(nearest, area.request, question, self._meaning.is_multilingual)

    def _rank(
        self,
        session: Session,
        area: SearchArea,
        question: Question,
        found: Found,
        vector: Values | None = None,
    ) -> list[Ranked]:
        meanings = self._meanings(session, area, question, vector)
        return rank(session, area, question, found, meanings, self._settings.half_life)

    def _mention(self, request: Record, ranked: Sequence[Ranked]) -> None:
        if self._settings.half_life is None or role_of(request.message) != "user":
            return
        # Talk of one subject in one sitting is one mention, and so is a turn that is retried.
        at = pack_time(request.created_at)
        before = at - min(self._settings.half_life / 100, timedelta(days=1)) // timedelta.resolution
        bar = weights.MENTION_BAR
        older = [
            one
            for one in ranked
            if one.telling and one.own_match >= bar and one.message < request.id
        ]
        if due := [one.message for one in older[:_MOST_MENTIONED] if one.mentioned_at < before]:
            with self._database.write() as session:
                session.lock(request.scope)
                entries.mention(session, request.scope, due, at, before)


def _before(earlier: Sequence[Record]) -> Earlier:
    """Return what a follow-up may refer to: the last three requests, and the last reply."""
    recent = [record.message for record in reversed(earlier[-12:])]
    asked = [message for message in recent if role_of(message) == "user"][:3]
    replied = (content_text(message) for message in recent if role_of(message) == "assistant")
    return Earlier(list(map(content_text, asked)), next(replied, ""))


def _with_diary(
    session: Session, scope: int, known: list[FactRow], chosen: Sequence[Ranked]
) -> list[FactRow]:
    """Add what the diary says of the threads that are quoted, which tells how their talk went."""
    threads = list(dict.fromkeys(one.place >> POSITION_BITS for one in chosen))[:_MOST_DIARIES]
    # An entry that no model wrote only quotes the user, as the excerpts do.
    written = [
        x
        for x in facts.diary(session, scope, threads)
        if x.is_current and x.importance > facts.MINOR
    ]
    written.sort(key=lambda entry: threads.index(entry.diary_of or 0))
    return list({fact.id: fact for fact in (*known, *written)}.values())


def _out_of_sight(
    session: Session, scope: int, known: list[FactRow], shown: Collection[int]
) -> list[FactRow]:
    """Leave out the facts whose source the window shows."""
    sources = facts.sources(session, scope, "fact", [fact.id for fact in known]) if known else []
    in_sight = {fact for fact, message, _ in sources if message in shown}
    return [fact for fact in known if fact.id not in in_sight]


def _hits(
    session: Session,
    scope: int,
    ranked: Sequence[Ranked],
    question: Question,
    size: int | None = None,
    current: Thread | None = None,
    has_facts: bool = True,
) -> list[Hit]:
    """Read the messages. Excerpts of a given `size` are for a window, and hold no credentials."""
    if not ranked:
        return []
    records = {r.id: r for r in messages.records(session, scope, [one.message for one in ranked])}
    names = {current.id: current.name} if current else {}
    if others := {record.thread for record in records.values()} - names.keys():
        names |= entries.thread_names(session, others)
    outdated = ledger.outdated_sources(session, scope, records) if has_facts else ()
    hits = []
    for one in ranked:
        if record := records.get(one.message):
            text, ref = index.searchable_text(record.message), record.ref
            shown = excerpt(
                without_secrets(text, ref) if size else text, question, size or EXCERPT_CHARACTERS
            )
            found = record.message, one.score, one.strength, names[record.thread], record.created_at
            matched = one.reason not in ("neighbour", "room")
            hits.append(Hit(*found, shown, ref, matched, record.id in outdated, reason=one.reason))
    return hits
