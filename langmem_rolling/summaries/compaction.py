"""One compaction: summarise the stretch that leaves the window, repair, merge, and store."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import dropwhile

from langchain_core.messages import BaseMessage, HumanMessage

from langmem_rolling._internal.flow import Flow
from langmem_rolling.messages.text import role_of
from langmem_rolling.storage import lineage, messages, summaries, threads
from langmem_rolling.storage.messages import Record
from langmem_rolling.storage.protocol import Database
from langmem_rolling.storage.summaries import Summary, covered
from langmem_rolling.storage.threads import Thread
from langmem_rolling.summaries.extractive import extract
from langmem_rolling.summaries.prompt import Brief
from langmem_rolling.summaries.summariser import Length, Summariser
from langmem_rolling.summaries.tiling import next_merge, tile
from langmem_rolling.summaries.transcript import (
    is_tool_work,
    message_to_summarise,
    spoken,
    transcript,
    whole_steps,
)

_REPAIRS_AT_ONCE = 8
_MOST_ATTEMPTS = 3
_SHORTEST_RESULT = 120


class Compaction:
    """Works on a copy of a thread's summaries, and stores the result if the thread still agrees."""

    def __init__(
        self,
        database: Database,
        thread: Thread,
        shown: Sequence[Summary],
        summariser: Summariser,
        length: Length,
        count: Callable[[str], int],
        now: datetime,
    ) -> None:
        self._database, self._thread, self._shown = database, thread, list(shown)
        self._summariser, self._length, self._count, self._now = summariser, length, count, now
        self._tiles = list(shown)
        self._new: list[Summary] = []
        self._rewritten: dict[int, Summary] = {}
        self._dropped: list[Summary] = []
        self._withheld: set[int] = set()

    def run(self, stretch: Sequence[Record], fits: Callable[[list[Summary]], bool]) -> Flow[bool]:
        """Return whether it was stored. It isn't if another came first, or the thread changed."""
        with self._database.read() as session:
            self._withheld = lineage.withheld(session, self._thread)
        stretch = self._reuse(stretch)
        yield from self._rewrite([summary for summary in self._tiles if summary.text is None])
        yield from self._extend(stretch)
        if self._summariser.working:
            yield from self._repair()
        while len(self._tiles) > 1 and not fits(self._tiles):
            yield from self._merge(next_merge(self._tiles))
        return self._store()

    def _reuse(self, stretch: Sequence[Record]) -> list[Record]:
        """Take up the summaries that were paid for before the thread was rewound."""
        if stretch and self._thread.epoch:
            stop = stretch[-1].position + 1
            with self._database.read() as session:
                while found := [
                    summary
                    for summary in summaries.starting_at(
                        session, self._thread, covered(self._tiles)
                    )
                    if summary.stop <= stop
                ]:
                    self._tiles.append(max(found, key=lambda summary: summary.stop))
        return [record for record in stretch if record.position >= covered(self._tiles)]

    def _extend(self, stretch: Sequence[Record]) -> Flow[None]:
        sizes = [self._summariser.count(line) + 1 for line in self._lines(stretch)]
        groups = whole_steps(stretch, sizes, self._summariser.room - 16)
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
            attempts = summary.attempts + (extractive and self._summariser.answered)
            self._rewritten[summary.id] = replace(
                summary, text=text, extractive=extractive, attempts=attempts, created_at=self._now
            )
        self._tiles = [self._rewritten.get(summary.id, summary) for summary in self._tiles]

    def _write(self, groups: Sequence[Sequence[Record]]) -> Flow[list[tuple[str, bool]]]:
        """Return each group's summary, and whether it is extractive."""
        said = [[r for r in _without_prompt(g) if r.id not in self._withheld] for g in groups]
        texts = yield from self._summariser.summarise(
            [
                (
                    self._lines(g),
                    self._brief(g[0].position if g else 0, map(message_to_summarise, g)),
                )
                for g in said
            ]
        )
        return [
            (text or "", False) if text or not group else (self._extract(spoken(group)), True)
            for group, text in zip(said, texts, strict=True)
        ]

    def _lines(self, records: Sequence[Record]) -> list[str]:
        """Return a transcript with its results clipped, further if one call can then read it."""
        summariser, longest = self._summariser, self._summariser.longest_result
        clip_reply = partial(summariser.clip, tokens=summariser.longest_reply)
        while True:
            clip = partial(summariser.clip, tokens=longest)
            lines = transcript(records, clip, self._now.tzinfo, clip_reply)
            longest //= 2
            if longest < _SHORTEST_RESULT or not is_tool_work(records):
                return lines
            if sum(summariser.count(line) + 1 for line in lines) <= summariser.room - 16:
                return lines

    def _brief(self, start: int, said: Iterable[BaseMessage], merging: bool = False) -> Brief:
        # A stand-in quotes its stretch, which may be the very text that the model refuses.
        earlier = [t.text for t in self._tiles if t.stop <= start and t.text and not t.extractive]
        gist = "\n".join(earlier)
        return self._summariser.brief._replace(gist=gist, merging=merging, messages=said)

    def _repair(self) -> Flow[None]:
        """Have the model redo what was extracted while it was failing."""
        with self._database.read() as session:
            weak = [s for s in summaries.extractive(session, self._thread) if _awaits_repair(s)]
        leaves = [s for s in weak if not s.level and s.id not in self._rewritten]
        yield from self._rewrite(leaves[:_REPAIRS_AT_ONCE])
        self._summariser.resume()
        self._dropped = [summary for summary in weak if summary.level]
        if self._dropped:
            with self._database.read() as session:
                known = summaries.on_branch(session, self._thread)
            gone = {summary.id for summary in self._dropped}
            kept = [self._rewritten.get(s.id, s) for s in known if s.id not in gone]
            stop = self._new[0].start if self._new else covered(self._tiles)
            if covered(tiles := tile(kept, stop)) == stop:
                self._tiles = tiles + self._new
            else:
                self._dropped = []

    def _merge(self, run: slice) -> Flow[None]:
        parts = self._tiles[run]
        texts = [summary.text for summary in parts if summary.text]
        text, attempts = None if texts else "", 0
        # A merge of stand-ins would only be paid for again once they are repaired.
        if texts and not any(map(_awaits_repair, parts)):
            brief = self._brief(parts[0].start, [HumanMessage(t) for t in texts], merging=True)
            (text,) = yield from self._summariser.summarise([(texts, brief)])
            if text is None and self._summariser.answered:
                attempts = 1 + max((summary.attempts for summary in self._dropped), default=0)
        merged = Summary(
            parts[0].start,
            parts[-1].stop,
            parts[-1].last_message,
            max(summary.level for summary in parts) + 1,
            text is None,
            self._now,
            self._extract([("summary", part) for part in texts]) if text is None else text,
            attempts=attempts,
        )
        self._tiles[run] = [merged]
        self._new.append(merged)

    def _extract(self, lines: Sequence[tuple[str, str]]) -> str:
        return extract(lines, self._length.target, self._count)

    def _store(self) -> bool:
        with self._database.write() as session:
            thread = threads.locked(session, self._thread)
            if (
                thread.epoch != self._thread.epoch
                or summaries.shown(session, thread) != self._shown
            ):
                return False
            summaries.delete(session, thread, [summary.id for summary in self._dropped])
            for summary in self._rewritten.values():
                summaries.update(session, thread, summary)
            summaries.set_shown(session, thread, [summary.id for summary in self._shown], False)
            summaries.set_shown(session, thread, [summary.id for summary in self._tiles], True)
            for summary in self._new:
                summaries.insert(session, thread, replace(summary, shown=summary in self._tiles))
            return True


def _without_prompt(group: Sequence[Record]) -> list[Record]:
    """The system prompt is never compressed, so there is no need to read it."""
    if group and group[0].position == 0:
        return list(dropwhile(lambda record: role_of(record.message) == "system", group))
    return list(group)


def _awaits_repair(summary: Summary) -> bool:
    return summary.extractive and summary.attempts < _MOST_ATTEMPTS
