"""One compaction: summarise the stretch that leaves the window, repair, merge, and store."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import dropwhile

from langchain_core.messages import BaseMessage, HumanMessage

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow
from langmem_rolling.messages.secrets import without_secrets
from langmem_rolling.messages.text import content_text, role_of
from langmem_rolling.storage import lineage, messages, summaries, threads
from langmem_rolling.storage.messages import Record
from langmem_rolling.storage.protocol import Database
from langmem_rolling.storage.summaries import Summary, covered
from langmem_rolling.summaries.extractive import extract, spoken
from langmem_rolling.summaries.prompt import Brief
from langmem_rolling.summaries.summariser import Length, Summariser
from langmem_rolling.summaries.tiling import next_merge, tile
from langmem_rolling.summaries.transcript import message_to_summarise, whole_steps
from langmem_rolling.window.draft import Draft

_REPAIRS_AT_ONCE = 8
_MOST_ATTEMPTS = 3
# The fences and the words around a lone summary.
_FRAMING = 50


class Compaction:
    """Works on a copy of a thread's summaries, and stores the result if the thread still agrees."""

    def __init__(self, core: Core, database: Database, draft: Draft) -> None:
        self._database, self._draft, self._thread = database, draft, draft.contents.thread
        budget, request, self._now = draft.budget, draft.contents.request, core.settings.now()
        room = int(draft.share_in_use * (budget.notes - (budget.facts if draft.facts else 0)))
        self._share = max(room - draft.working_share, room // 3)
        self._length = _length(room, self._share)
        brief = Brief(is_tool_work=draft.has_tool_steps)
        with database.read() as session:
            self._withheld = lineage.withheld(session, self._thread)
        if request and request.id not in self._withheld:
            brief = brief._replace(request=without_secrets(content_text(request.message)))
        self.summariser = Summariser(
            core.writer, core.counter, core.settings, budget.limit, self._length, brief
        )
        self._tiles = list(draft.contents.summaries)
        self._new, self._dropped = list[Summary](), list[Summary]()
        self._rewritten: dict[int, Summary] = {}

    def run(self, stop: int) -> Flow[bool]:
        """Summarise up to a position. Return False if the thread has changed in the meantime."""
        if self._thread.epoch:
            with self._database.read() as session:
                # Take up the summaries that were paid for before the thread was rewound.
                start = covered(self._tiles)
                self._tiles += tile(summaries.on_branch(session, self._thread, start), stop, start)
        yield from self._rewrite([summary for summary in self._tiles if summary.text is None])
        yield from self._extend(stop)
        if self.summariser.answered and self.summariser.available:
            yield from self._repair()
        notes, counter = replace(self._draft.notes, facts=(), working=""), self._draft.frame.counter
        while self._tiles[1:] and replace(notes, summaries=self._tiles).size(counter) > self._share:
            yield from self._merge(next_merge(self._tiles))
        return self._store()

    def _extend(self, stop: int) -> Flow[None]:
        contents, summariser, start = self._draft.contents, self.summariser, covered(self._tiles)
        stretch = [r for r in [*contents.prompt, *contents.recent] if start <= r.position < stop]
        sizes = [summariser.count(line) + 1 for line in summariser.lines(stretch, self._now.tzinfo)]
        groups = whole_steps(stretch, sizes, summariser.room - 16)
        for group, (text, extractive) in zip(groups, (yield from self._write(groups)), strict=True):
            last = group[-1]
            start, stop = covered(self._tiles), last.position + 1
            self._new.append(Summary(start, stop, last.id, 0, extractive, self._now, text))
            self._tiles.append(self._new[-1])

    def _rewrite(self, old: Sequence[Summary]) -> Flow[None]:
        if not old:
            return
        with self._database.read() as session:
            groups = [messages.branch(session, self._thread, s.start, s.stop) for s in old]
        for summary, (text, extractive) in zip(old, (yield from self._write(groups)), strict=True):
            attempts = summary.attempts + (extractive and self.summariser.answered)
            self._rewritten[summary.id] = replace(
                summary, text=text, extractive=extractive, attempts=attempts, created_at=self._now
            )
        self._tiles = [self._rewritten.get(summary.id, summary) for summary in self._tiles]

    def _write(self, groups: Sequence[Sequence[Record]]) -> Flow[list[tuple[str, bool]]]:
        """Return each group's summary, and whether it is extractive."""
        said = [[r for r in _without_prompt(g) if r.id not in self._withheld] for g in groups]
        lines = [self.summariser.lines(group, self._now.tzinfo) for group in said]
        starts = [group[0].position if group else 0 for group in said]
        briefs = map(self._brief, starts, [map(message_to_summarise, group) for group in said])
        texts = yield from self.summariser.summarise(list(zip(lines, briefs, strict=True)))
        return [
            (text or "", False) if text or not group else (self._extract(spoken(group)), True)
            for group, text in zip(said, texts, strict=True)
        ]

    def _brief(self, start: int, said: Iterable[BaseMessage], merging: bool = False) -> Brief:
        # A stand-in quotes its stretch, which may be the very text that the model refuses.
        earlier = [t.text for t in self._tiles if t.stop <= start and t.text and not t.extractive]
        gist = "\n".join(earlier)
        return self.summariser.brief._replace(gist=gist, merging=merging, messages=said)

    def _repair(self) -> Flow[None]:
        """Have the model redo what was extracted while it was failing."""
        with self._database.read() as session:
            weak = [s for s in summaries.extractive(session, self._thread) if _awaits_repair(s)]
        leaves = [s for s in weak if not s.level and s.id not in self._rewritten]
        yield from self._rewrite(leaves[:_REPAIRS_AT_ONCE])
        # It has just answered, so a failure here was down to the text that it was given.
        self.summariser.available = True
        if merges := {summary.id: summary for summary in weak if summary.level}:
            with self._database.read() as session:
                known = summaries.on_branch(session, self._thread)
            kept = [self._rewritten.get(s.id, s) for s in known if s.id not in merges]
            stop = self._new[0].start if self._new else covered(self._tiles)
            if covered(tiles := tile(kept, stop)) == stop:
                self._tiles, self._dropped = tiles + self._new, list(merges.values())

    def _merge(self, run: slice) -> Flow[None]:
        parts = self._tiles[run]
        texts = [summary.text for summary in parts if summary.text]
        text, attempts = None if texts else "", 0
        # A merge of stand-ins would only be paid for again once they are repaired.
        if texts and not any(map(_awaits_repair, parts)):
            brief = self._brief(parts[0].start, [HumanMessage(t) for t in texts], merging=True)
            (text,) = yield from self.summariser.summarise([(texts, brief)])
            if text is None and self.summariser.answered:
                attempts = 1 + max((summary.attempts for summary in self._dropped), default=0)
        extractive, level = text is None, 1 + max(summary.level for summary in parts)
        if text is None:
            text = self._extract([("", part) for part in texts])
        span = parts[0].start, parts[-1].stop, parts[-1].last_message
        self._new.append(Summary(*span, level, extractive, self._now, text, attempts=attempts))
        self._tiles[run] = self._new[-1:]

    def _extract(self, lines: Iterable[tuple[str, str]]) -> str:
        return extract(lines, self._length.target, self._draft.frame.counter.text)

    def _store(self) -> bool:
        with self._database.write() as session:
            thread, shown = threads.locked(session, self._thread), self._draft.contents.summaries
            if thread.epoch != self._thread.epoch or summaries.shown(session, thread) != shown:
                return False
            summaries.delete(session, thread, [summary.id for summary in self._dropped])
            for summary in self._rewritten.values():
                summaries.update(session, thread, summary)
            summaries.set_shown(session, thread, [summary.id for summary in shown], False)
            summaries.set_shown(session, thread, [summary.id for summary in self._tiles], True)
            for summary in self._new:
                summaries.insert(session, thread, replace(summary, shown=summary in self._tiles))
            return True


def _length(room: int, share: int) -> Length:
    """Aim at the summaries' share of the room. A longer answer is cut, and not refused."""
    room, share = (max(tokens - _FRAMING, tokens // 2, 1) for tokens in (room, share))
    target = min(max(room // 4, 80), room, 1_000)
    return Length(min(target, share), min(max(3 * target, 400), room))


def _without_prompt(group: Sequence[Record]) -> list[Record]:
    """The system prompt is never compressed, so there is no need to read it."""
    if group and group[0].position == 0:
        return list(dropwhile(lambda record: role_of(record.message) == "system", group))
    return list(group)


def _awaits_repair(summary: Summary) -> bool:
    return summary.extractive and summary.attempts < _MOST_ATTEMPTS
