"""Searches the archive and the facts, on request and unasked."""

import math
import re
import sys
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from math import inf
from typing import NamedTuple

import numpy as np

from langmem_rolling._internal.background import Background
from langmem_rolling._internal.flow import Flow
from langmem_rolling.messages.text import content_text, role_of
from langmem_rolling.recall import excerpts, index, terms
from langmem_rolling.recall import question as questions
from langmem_rolling.recall.embedder import Embedder
from langmem_rolling.recall.excerpts import EXCERPT_CHARACTERS, excerpt
from langmem_rolling.recall.items import ItemRanking
from langmem_rolling.recall.meaning import Meaning
from langmem_rolling.recall.question import (
    Earlier,
    Question,
    about_earlier_talk,
    naming,
    read_question,
    with_preferences,
)
from langmem_rolling.recall.ranking import Ranked, SearchArea, rank
from langmem_rolling.recall.rebuild import Rebuilder
from langmem_rolling.recall.related import rank_facts
from langmem_rolling.recall.scoring import Meanings
from langmem_rolling.recall.small_talk import assents, is_small_talk
from langmem_rolling.recall.weights import Weights
from langmem_rolling.settings import Settings
from langmem_rolling.storage import entries, facts, messages, postings
from langmem_rolling.storage.columns import EVERYWHERE, Bounds, pack_time, place_of
from langmem_rolling.storage.entries import FACTS, MESSAGES, section_of
from langmem_rolling.storage.facts import FactRow
from langmem_rolling.storage.messages import Record
from langmem_rolling.storage.postings import Directory
from langmem_rolling.storage.protocol import Database, Session
from langmem_rolling.storage.threads import Thread
from langmem_rolling.storage.vectors import Values
from langmem_rolling.types import Hit
from langmem_rolling.window import vocabulary

# The postings that one search may read. A narrowed search can't tell which ones it will keep.
_TURN_POSTINGS, _SEARCH_POSTINGS, _NARROWED_POSTINGS = 1_000, 30_000, 1_000_000
_TURN_SHORTLIST, _SEARCH_SHORTLIST = 36, 64
# The least tokens that a recalled message takes besides its terms.
_HEADING_TOKENS = 14
_TURN_BACKLOG_SECONDS = 0.5
_TURN_REBUILD_SECONDS, _SEARCH_REBUILD_SECONDS = 0.2, 2
_MOST_RECALLED = 30
_MOST_FACTS = 20
_MOST_MENTIONED = 5
_MOST_MENTIONING = 4
_BARE_QUESTION = re.compile(r"[^.!。！\n]*[?？]")


class Recalled(NamedTuple):
    """What bears on a request, best first."""

    hits: Sequence[Hit] = ()
    facts: Sequence[FactRow] = ()
    share: float = 1
    """How much of recall's budget the hits are worth."""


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
        self.weights = Weights()
        self._database = database
        self._settings = settings
        limit = settings.max_tokens
        self._budget = settings.recall_budget(sys.maxsize if limit == "model" else limit)
        # In English that is a quarter of the budget, so that a small one still holds a few.
        self._excerpt_size = max(min(self._budget, EXCERPT_CHARACTERS), EXCERPT_CHARACTERS // 5)
        self._meaning = Meaning(database, embedder, settings.timeout) if embedder else None
        self.items = ItemRanking(database, settings, self._rebuilder, self._meaning)

    def search(self, query: str, scope: int, bounds: Bounds, limit: int) -> Flow[list[Hit]]:
        """Return a scope's best messages within the bounds."""
        self._rebuilder.refresh(scope, _SEARCH_REBUILD_SECONDS)
        vector = yield from self._vector(scope, query, self._settings.timeout)
        most = _SEARCH_POSTINGS if bounds == EVERYWHERE else _NARROWED_POSTINGS
        with self._database.read() as session:
            held = postings.directory(session, scope)
            question = self._read(session, held, query)
            area = SearchArea(held, max(most, 2 * limit), _SEARCH_SHORTLIST + limit, bounds)
            ranked = self._rank(session, area, question, vector)
            return _hits(session, scope, ranked[:limit], question)

    def search_facts(self, query: str, scope: int, limit: int | None) -> Flow[list[FactRow]]:
        """Return the current facts that bear on a query, best first."""
        self.refresh(scope)
        section = section_of(scope, FACTS)
        vector = yield from self._vector(section, query, self._settings.timeout)
        with self._database.read() as session:
            held = postings.directory(session, section)
            question = self._read(session, held, query)
            return self._facts(session, held, question, vector, limit)

    def for_turn(
        self, thread: Thread, request: Record, earlier: Sequence[Record], shown: Collection[int]
    ) -> Flow[Recalled]:
        """Return what bears on a request, other than the `shown` rows, and count the mention."""
        return self.for_request(thread.scope, request, earlier, shown, thread)

    def for_request(
        self,
        scope: int,
        request: Record,
        earlier: Sequence[Record],
        shown: Collection[int],
        thread: Thread | None = None,
    ) -> Flow[Recalled]:
        """The same for any scope. With no thread the request isn't in it, and mentions nothing."""
        text = content_text(request.message)
        before = _before(earlier)
        if is_small_talk(text):
            # "Yes, please" may take up an offer to look back, and then asks what was asked before.
            if not (assents(text) and (asked := about_earlier_talk(before, self._settings.now()))):
                return Recalled()
            text = asked
        self.refresh(scope)
        vector = None
        if self._meaning and not self._meaning.hanging:
            seconds = 0 if self._settings.background else _TURN_BACKLOG_SECONDS
            vector = yield from self._vector(scope, text, seconds, before)
        with self._database.read() as session:
            held = postings.directory(session, scope)
            question = self._read(session, held, text, before)
            places = [place_of(r.thread, r.position) for r in earlier if r.id in shown]
            area = self._area_of(held, request, places)
            if thread and thread.chain:
                area = replace(area, bounds=EVERYWHERE.in_thread(thread.id))
            ranked = self._rank(session, area, question, vector)
            share = self._share(question, text)
            recalled = self._unasked(ranked, shown, question, share)
            hits = _hits(session, scope, recalled, question, self._excerpt_size, thread)
            has_facts = thread is None or thread.user_id
            known = (
                self._unasked_facts(session, scope, question, vector, shown) if has_facts else []
            )
        if thread:
            self._mention(request, ranked)
        # A question that only stands near a match answers nothing, and may pass for the request.
        hits = [
            hit
            for hit in hits
            if hit.matched or hit is hits[0] or not _BARE_QUESTION.fullmatch(hit.excerpt)
        ]
        return Recalled(hits, known, share)

    def reinforce(self, thread: Thread, records: Sequence[Record]) -> None:
        """Count what the last few user messages mention, where no turn has recalled for them."""
        if self._settings.half_life is None:
            return
        said = [record for record in records if role_of(record.message) == "user"]
        for record in said[-_MOST_MENTIONING:]:
            if not is_small_talk(text := content_text(record.message)):
                with self._database.read() as session:
                    held = postings.directory(session, thread.scope)
                    question = self._read(session, held, text, now=record.created_at)
                    ranked = self._rank(session, self._area_of(held, record), question)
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

    def _read(
        self,
        session: Session,
        held: Directory,
        text: str,
        earlier: Earlier | None = None,
        now: datetime | None = None,
    ) -> Question:
        now = now or self._settings.now()
        question = read_question(text, now, self.weights, held.languages, earlier)
        speakers = entries.speakers(session, held.section, question.terms)
        question = naming(question, speakers, self.weights) if speakers else question
        return with_preferences(question, self.weights, unasked=earlier is not None)

    def _vector(
        self, section: int, text: str, seconds: float, earlier: Earlier | None = None
    ) -> Flow[Values | None]:
        if self._meaning is None:
            return None
        with self._database.read() as session:
            question = self._read(session, postings.directory(session, section), text, earlier)
        return (yield from self._meaning.embed(section, question.text, seconds))

    def _area_of(self, held: Directory, request: Record, shown: Sequence[int] = ()) -> SearchArea:
        whole = self._settings.recall_scope == "user"
        bounds = EVERYWHERE if whole else EVERYWHERE.in_thread(request.thread)
        place, places = (
            place_of(request.thread, request.position),
            np.array(sorted(shown), np.int64),
        )
        return SearchArea(held, _TURN_POSTINGS, _TURN_SHORTLIST, bounds, place, places, True)

    def _meanings(
        self, session: Session, area: SearchArea, question: Question, vector: Values | None
    ) -> Meanings | None:
        if self._meaning is None or vector is None:
            return None
        nearest = self._meaning.nearest(session, area.scope, vector, area.bounds, area.shortlist)
        return Meanings(
            nearest, area.request, question, self.weights, self._meaning.is_multilingual
        )

    def _rank(
        self, session: Session, area: SearchArea, question: Question, vector: Values | None = None
    ) -> list[Ranked]:
        meanings = self._meanings(session, area, question, vector)
        return rank(session, area, question, meanings, self._settings.half_life, self.weights)

    def _facts(
        self,
        session: Session,
        held: Directory,
        question: Question,
        vector: Values | None,
        limit: int | None,
        unasked: bool = False,
    ) -> list[FactRow]:
        meanings = self._meanings(session, SearchArea(held, 0, limit or 0), question, vector)
        return rank_facts(session, held, question, meanings, self.weights, limit, unasked=unasked)

    def _unasked_facts(
        self,
        session: Session,
        scope: int,
        question: Question,
        vector: Values | None,
        shown: Collection[int],
    ) -> list[FactRow]:
        """Return the facts that bear on a question, unless the window shows their source."""
        held = postings.directory(session, section_of(scope, FACTS))
        found = (
            self._facts(session, held, question, vector, _MOST_FACTS, True) if held.entries else []
        )
        sources = facts.sources(session, scope, "fact", [f.id for f in found]) if found else []
        in_sight = {fact for fact, message, _ in sources if message in shown}
        return [fact for fact in found if fact.id not in in_sight]

    def _share(self, question: Question, text: str) -> float:
        """Recall is never cached, and a turn that brings its own context needs little of it."""
        if question.looks_back:
            return 1
        return min(max((self.weights.brief_turn / len(text)) ** 2, self.weights.least_room), 1)

    def _unasked(
        self, ranked: Sequence[Ranked], shown: Collection[int], question: Question, share: float
    ) -> list[Ranked]:
        weights = self.weights
        fresh, faded = weights.fresh_bar, weights.faded_bar
        passing = [
            one
            for one in ranked
            if one.grounded
            and one.match >= faded + (fresh - faded) * one.strength
            and one.message not in shown
        ]
        chosen: list[Ranked] = []
        room, best = share * self._budget, passing[0].score if passing else 0
        if not question.looks_back:
            in_sight = max((one.score for one in ranked if one.message in shown), default=0)
            bar = weights.beside_shown * in_sight
            # A later match may be the update of the best one, which alone would mislead.
            first = passing[0].message if passing and best >= bar else inf
            passing = [
                one for one in passing if one.score >= bar or (one.matched and one.message > first)
            ]
        # Decoding is the dearest part of a turn's recall, so stop when the budget is surely spent.
        for one in passing:
            least = weights.least_share if one.near else weights.neighbour_share
            if room > 0 and len(chosen) < _MOST_RECALLED and one.score >= least * best:
                chosen.append(one)
                room -= _HEADING_TOKENS + min(one.length, self._excerpt_size // 6)
        return chosen

    def _mention(self, request: Record, ranked: Sequence[Ranked]) -> None:
        if self._settings.half_life is None or role_of(request.message) != "user":
            return
        # Talk of one subject in one sitting is one mention, and so is a turn that is retried.
        at = pack_time(request.created_at)
        before = at - min(self._settings.half_life / 100, timedelta(days=1)) // timedelta.resolution
        bar = self.weights.mention_bar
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
    recent = [(role_of(r.message), r.message) for r in reversed(earlier[-12:])]
    asked = [content_text(message) for role, message in recent if role == "user"]
    replied = next((content_text(message) for role, message in recent if role == "assistant"), "")
    return Earlier(asked[:3], replied)


def _hits(
    session: Session,
    scope: int,
    ranked: Sequence[Ranked],
    question: Question,
    size: int = EXCERPT_CHARACTERS,
    current: Thread | None = None,
) -> list[Hit]:
    if not ranked:
        return []
    records = {r.id: r for r in messages.records(session, scope, [one.message for one in ranked])}
    names = {current.id: current.name} if current else {}
    if others := {record.thread for record in records.values()} - names.keys():
        names |= entries.thread_names(session, others)
    outdated = facts.outdated_sources(session, scope, records)
    return [
        Hit(
            record.message,
            one.score,
            one.strength,
            names[record.thread],
            record.created_at,
            excerpt(index.searchable_text(record.message), question, size),
            record.ref,
            one.matched,
            record.id in outdated,
        )
        for one in ranked
        if (record := records.get(one.message))
    ]
