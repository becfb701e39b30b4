"""Follows what is gone into all that was made from it.

Erasing, editing away and leaving a team all take this one walk. What the memory made is dropped,
and made again if need be. What a person or an agent said stays in its thread, and is *withheld*:
never again recalled, summarised or read for facts.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence, Set
from dataclasses import replace
from typing import Literal

from langmem_rolling.erasure.echoes import Trace, Usual, Words, says_again, trace_of, words_of
from langmem_rolling.facts import ledger
from langmem_rolling.messages.text import full_text, role_of
from langmem_rolling.recall import index
from langmem_rolling.recall.related import said_with
from langmem_rolling.storage import (
    facts,
    lineage,
    messages,
    summaries,
    threads,
    uploads,
    working_notes,
)
from langmem_rolling.storage.facts import FactRow
from langmem_rolling.storage.lineage import Edge, fact_key, message_key
from langmem_rolling.storage.messages import CURRENT, Link, Record
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.summaries import covered
from langmem_rolling.storage.threads import Thread
from langmem_rolling.summaries import tiling

# How many earlier messages tell which words a thread had from elsewhere.
_BACKGROUND = 50
# How many of the user's latest messages tell which words are theirs to say anyway.
_OWN_BACKGROUND = 200
_BACKGROUND_CHARACTERS = 5_000
_READ_AT_ONCE = 500
_WITHHELD_IN_SIGHT = 20
_MOST_HEIRS = 20


class Walk:
    """One walk, in one transaction. Name each thing before it goes, and then call `finish`."""

    def __init__(self, session: Session, *, finds_echoes: bool = True) -> None:
        self._session, self._finds_echoes = session, finds_echoes
        self._ahead: list[tuple[Edge, Collection[Trace]]] = []
        self._followed: defaultdict[Edge, set[Trace]] = defaultdict(set)
        self._usual: dict[int, Usual] = {}
        self._gone_words: defaultdict[int, set[str]] = defaultdict(set)
        """By thread: what has gone of its messages, unless all of them have."""
        self.sources: set[int] = set()
        """All that it has followed."""
        self.facts: defaultdict[int, list[FactRow]] = defaultdict(list)
        """The facts that it has dropped, by scope."""
        self.summaries = 0
        self.threads: dict[int, Thread] = {}
        """Those that were given any of it."""

    def from_messages(
        self,
        thread: Thread,
        links: Sequence[Link],
        *,
        in_thread: bool,
        narrow: Callable[[Trace], Trace] = lambda trace: trace,
    ) -> None:
        """Follow messages, or what `narrow` leaves of each.

        With `in_thread`, their thread has later ones that may repeat them.
        """
        session, keys = self._session, {message_key(link.id) for link in links}
        self.sources |= keys
        edges = lineage.leading_from(session, keys)
        for other in threads.with_chains(session, thread.name) if in_thread else ():
            edges += [Edge(key, other.id, since=key // 2 + 1) for key in keys]
        traces = {
            message_key(record.id): [narrow(_trace(record))]
            for record in messages.records(session, thread.scope, {e.source // 2 for e in edges})
        }
        self._ahead += [(edge, traces.get(edge.source, ())) for edge in edges]
        self._gone_words[thread.id].update(*(trace.words for (trace,) in traces.values()))

    def drop_facts_of(
        self, thread: Thread, links: Sequence[Link], how: Literal["edited", "erased", "with thread"]
    ) -> None:
        """Drop the facts that were taken from some messages, and their thread's diary entry.

        What is still true of them will be written again, so replies may go on repeating that.
        """
        session, gone = self._session, self._gone_words[thread.id]
        taken = ledger.taken_from(session, thread.scope, [link.id for link in links])
        self.drop_facts(thread.scope, taken, only=gone if how == "edited" else None)
        entries = facts.diary(session, thread.scope, [thread.id])
        self.drop_facts(thread.scope, entries, only=None if how == "with thread" else gone)

    def drop_facts(
        self,
        scope: int,
        rows: Iterable[FactRow],
        *,
        is_forgotten: bool = False,
        only: Set[str] | None = None,
    ) -> None:
        """Drop facts, and follow them, or `only` some of their words."""
        new = {fact_key(fact.id): fact for fact in rows if fact_key(fact.id) not in self.sources}
        if not new:
            return
        self.sources |= new.keys()
        whole = {key: trace_of(fact.text, is_told=True) for key, fact in new.items()}
        traces = {
            key: [(x if only is None else x.within(only))._replace(is_forgotten=is_forgotten)]
            for key, x in whole.items()
        }
        edges = lineage.leading_from(self._session, new)
        for key, fact in new.items() if is_forgotten else ():
            edges += [
                Edge(key, x.thread, since=x.id) for x in self._tellings(scope, fact, whole[key])
            ]
        self._ahead += [(edge, traces[edge.source]) for edge in edges]
        for key in () if only is None else new:
            self._hand_over(scope, whole[key].words, [e for e in edges if e.source == key])
        ledger.drop(self._session, scope, new.values())
        lineage.delete(self._session, new)
        self.facts[scope] += new.values()

    def _hand_over(self, scope: int, words: Words, edges: Sequence[Edge]) -> None:
        """Record that a dropped fact's readers have had its other words from the messages."""
        readers = [edge._replace(made=0) for edge in edges if edge.thread]
        heirs = said_with(self._session, scope, words, 1, _MOST_HEIRS) if readers else []
        lineage.add(
            self._session, [x._replace(source=message_key(row)) for row in heirs for x in readers]
        )

    def _tellings(self, scope: int, fact: FactRow, trace: Trace) -> list[Record]:
        """Return a fact's sources, and the other messages in which the user said it."""
        session = self._session
        sources = [message for _, message, _ in facts.sources(session, scope, "fact", [fact.id])]
        words = Words().union(*trace.clauses)
        others = _records(session, scope, said_with(session, scope, words, len(words)))
        return messages.records(session, scope, sources) + [
            x for x in others if says_again(full_text(x.message), trace)
        ]

    def along(self, edges: Sequence[Edge]) -> None:
        """Follow only these edges. Their sources stay, or have gone already."""
        for edge in edges:
            self.sources.add(edge.source)
            row, is_fact = divmod(edge.source, 2)
            if is_fact:
                rows = facts.by(self._session, edge.shared, "id", [row])
                traces = [trace_of(fact.text, is_told=True) for fact in rows]
            else:
                traces = list(map(_trace, messages.records(self._session, edge.shared, [row])))
            self._ahead.append((edge, traces))

    def withhold(self, thread: Thread, links: Sequence[Link]) -> None:
        """Take messages out of all that the memory recalls or writes."""
        session, thread = self._session, threads.get(self._session, thread.id)
        withdraw(session, thread, links)
        self.summaries += len(tiling.outdate(session, thread, links))
        lineage.withhold(session, thread.scope, [link.id for link in links])
        self.drop_facts_of(thread, [], "edited")
        self.threads[thread.id] = changed(session, thread)

    def take_back(self, record: Record, about: Words = frozenset()) -> None:
        """Withhold what a user said. Of a message on several things, only `about` may not recur."""
        thread = threads.get(self._session, record.thread)
        links = messages.links_by(self._session, thread, "id", [record.id])
        whole = trace_of(full_text(record.message), is_told=True)
        clauses = [clause for clause in whole.clauses if clause & about] or whole.clauses
        trace = whole.within(Words().union(*clauses))
        trace = trace._replace(
            clauses=(*trace.clauses, *filter(None, [whole.words & about])), is_forgotten=True
        )
        self.from_messages(thread, links, in_thread=True, narrow=lambda _: trace)
        self.withhold(thread, links)
        note_reason(self._session, thread.scope, record.id, trace)

    def finish(self, remove_quotes: Callable[[Thread, list[Link]], None] | None = None) -> None:
        """Walk to the end. Our tools' results are withheld, unless `remove_quotes` takes them."""
        session = self._session
        while self._ahead:
            by_thread: defaultdict[int, list[tuple[Edge, Collection[Trace]]]] = defaultdict(list)
            for edge, traces in self._ahead:
                by_thread[edge.thread].append((edge, traces))
            self._ahead = []
            for made in sorted({edge.made for edge, _ in by_thread.pop(0, ())}):
                if scope := facts.scope_of(session, made):
                    self.drop_facts(scope, facts.by(session, scope, "id", [made]))
            for key, arrived in sorted(by_thread.items()):
                thread = self.threads[key] = threads.locked(session, threads.get(session, key))
                quotes = _live(
                    messages.links_by(session, thread, "id", {e.made for e, _ in arrived})
                )
                wanted = {trace for _, traces in arrived for trace in traces}
                # Where the source has gone already, its quote is all there is to go by.
                orphans = {edge.made for edge, traces in arrived if not traces}
                wanted.update(map(_trace, messages.records(session, thread.scope, orphans)))
                if quotes:
                    (remove_quotes or self.withhold)(thread, quotes)
                if wanted and self._finds_echoes:
                    self.find_echoes(thread, min(edge.since for edge, _ in arrived), wanted)

    def find_echoes(self, thread: Thread, since: int, traces: Collection[Trace]) -> None:
        """Withhold what repeats these traces, from a row id on, and follow that in turn."""
        session, thread = self._session, threads.get(self._session, thread.id)
        hidden = lineage.withheld(session, thread)
        ids = lineage.rows_around(session, thread, since, _BACKGROUND)
        usual, known, found = self._usual_words(thread), set[str](), dict[int, Trace]()
        for record in _records(session, thread.scope, ids):
            words = words_of(full_text(record.message))
            # What the user says is their own, whatever the model had been given.
            is_own = role_of(record.message) in ("user", "system") and not thread.chain
            if record.id < since:
                echo = None
            elif is_own:
                echo = self._mention(record, traces)
            else:
                echo = usual.echo(words, traces, known)
            if echo:
                found[record.id] = echo
            elif (record.id < since or is_own) and record.id not in hidden:
                known |= words
        self.sources.update(map(message_key, found))
        for edge in lineage.leading_from(session, map(message_key, found)):
            if new := set(traces) - self._followed[edge]:
                self._followed[edge] |= new
                self._ahead.append((edge, new))
        self._gone_words[thread.id].update(*(trace.words for trace in found.values()))
        if fresh := found.keys() - hidden:
            self.withhold(thread, messages.links_by(session, thread, "id", fresh))
        earlier = reasons(session, thread.scope, found)
        for row in fresh | earlier.keys():
            both = found[row].joined(earlier[row]) if row in earlier else found[row]
            note_reason(session, thread.scope, row, both)
        # An agent may have kept it as a fact of its own.
        later = ledger.taken_from(session, thread.scope, [key for key in ids if key >= since])
        kept = (fact for fact in later if fact.stated == facts.STATED_IN_A_TURN)
        copies = [fact for fact in kept if usual.echo(words_of(fact.text) - known, traces, known)]
        self.drop_facts(thread.scope, copies)

    def _mention(self, record: Record, traces: Iterable[Trace]) -> Trace | None:
        """Return the forgotten fact that a user's message says, unless it stands for another."""
        text = full_text(record.message)
        for trace in traces:
            if trace.is_forgotten and says_again(text, trace):
                staying = ledger.taken_from(self._session, record.scope, [record.id])
                if not any(words_of(x.text) > trace.words for x in staying if not x.diary_of):
                    return trace
        return None

    def _usual_words(self, thread: Thread) -> Usual:
        session, scope = self._session, thread.scope

        def words_in(ids: Sequence[int]) -> list[frozenset[str]]:
            texts = (full_text(record.message) for record in _records(session, scope, ids))
            return [words_of(text[:_BACKGROUND_CHARACTERS]) for text in texts]

        if scope not in self._usual:
            # An agent wrote a chain's requests.
            own = lineage.latest(session, scope, "user", 0 if thread.chain else _OWN_BACKGROUND)
            said = [row for row, is_kept in own if is_kept and message_key(row) not in self.sources]
            replies = [row for row, _ in lineage.latest(session, scope, "assistant", _BACKGROUND)]
            self._usual[scope] = Usual.of(words_in(said), words_in(replies))
        return self._usual[scope]


def withhold_repeats(session: Session, thread: Thread, added: Sequence[Record]) -> None:
    """Withhold new messages that repeat a withheld one, which their model could still see."""
    if not (added and (hidden := lineage.withheld(session, thread) - {r.id for r in added})):
        return
    walk, links = Walk(session), messages.links_by(session, thread, "id", hidden)
    # An edit further up, or a regenerated reply, puts a copy of a message on the new branch.
    left = {link.digest for link in links if link.active != CURRENT}
    if copies := [record.id for record in added if record.digest in left]:
        walk.withhold(thread, messages.links_by(session, thread, "id", copies))
    start = covered(summaries.shown(session, thread))
    in_sight = sorted(x.id for x in links if x.active == CURRENT and x.position >= start)
    records = messages.records(session, thread.scope, [*in_sight[-_WITHHELD_IN_SIGHT:], *copies])
    noted = reasons(session, thread.scope, [record.id for record in records])
    traces = [noted.get(record.id) or _trace(record) for record in records]
    if traces and any(thread.chain or role_of(record.message) != "user" for record in added):
        walk.find_echoes(thread, added[0].id, traces)
    walk.finish()


def withdraw(session: Session, thread: Thread, links: Sequence[Link]) -> None:
    """Take messages out of recall, here and in the vector store."""
    current = [link.id for link in links if link.active == CURRENT]
    if records := messages.records(session, thread.scope, current):
        index.remove(session, records)
        uploads.retract(session, thread, [record.position for record in records])


def changed(session: Session, thread: Thread) -> Thread:
    """Save a thread under a new epoch, so that work begun on the old one is dropped."""
    working_notes.delete(session, thread)
    threads.save(session, replace(thread, epoch=thread.epoch + 1))
    return threads.get(session, thread.id)


def note_reason(session: Session, scope: int, row: int, trace: Trace) -> None:
    """Keep which of a message's words may not recur, in a later message or as a fact."""
    clauses = [sorted(clause) for clause in trace.clauses]
    reason = [clauses, sorted(trace.marks), trace.is_told, trace.is_forgotten, trace.lacks]
    lineage.set_reason(session, scope, row, reason)


def reasons(session: Session, scope: int, rows: Iterable[int]) -> dict[int, Trace]:
    """Return what `note_reason` has kept for these messages."""
    return {
        row: Trace(tuple(map(frozenset, clauses)), frozenset(marks), *flags)
        for row, (clauses, marks, *flags) in lineage.reasons(session, scope, rows).items()
    }


def _records(session: Session, scope: int, ids: Sequence[int]) -> Iterator[Record]:
    for start in range(0, len(ids), _READ_AT_ONCE):
        yield from messages.records(session, scope, ids[start : start + _READ_AT_ONCE])


def _trace(record: Record) -> Trace:
    return trace_of(full_text(record.message), is_told=role_of(record.message) == "user")


def _live(links: Iterable[Link]) -> list[Link]:
    return [link for link in links if not link.erased]
