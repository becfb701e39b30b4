"""A window as it would be if nothing more were compressed or cut."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from langchain_core.messages import BaseMessage

from langmem_rolling.settings import Settings
from langmem_rolling.storage.facts import FactRow
from langmem_rolling.window.budget import COMPRESS_AHEAD_AT, COMPRESS_AT, Budget
from langmem_rolling.window.contents import Contents
from langmem_rolling.window.fit import opened
from langmem_rolling.window.notes import Notes
from langmem_rolling.window.steps import ERASED, Slot, Step, arrange, sendable, size_of
from langmem_rolling.window.tokens import REPLY_PRIMING, Counter


@dataclass(frozen=True)
class Frame:
    """What surrounds the conversation in one model call."""

    settings: Settings
    counter: Counter
    limit: int
    prompt: Sequence[BaseMessage] = ()
    """The caller's system messages. With none, those that open the stored thread are used."""
    schemas: Sequence[Any] = ()
    passing: Sequence[BaseMessage] = ()
    """Messages that are sent in this call only, and not archived."""
    addressable: bool = True
    """Whether there is an archive to point into."""
    reserved: int = 0


@dataclass(frozen=True)
class Draft:
    """A thread's contents and facts in a frame. Making one reads and calls nothing."""

    frame: Frame
    contents: Contents
    facts: Sequence[FactRow] = ()

    @cached_property
    def prompt(self) -> list[BaseMessage]:
        given = self.frame.prompt or [record.message for record in self.contents.prompt]
        return [sendable(message) for message in given]

    @cached_property
    def budget(self) -> Budget:
        frame = self.frame
        fixed = REPLY_PRIMING + sum(map(frame.counter.message, [*self.prompt, *frame.passing]))
        fixed += frame.reserved
        recall = frame.settings.recall_budget(frame.limit)
        return Budget(frame.limit, fixed, frame.counter.schemas(frame.schemas), recall)

    @cached_property
    def notes(self) -> Notes:
        facts = [" ".join(fact.text.split()) for fact in self.facts]
        role = self.frame.settings.summary_role
        return Notes(facts, self.contents.summaries, role, self.frame.addressable)

    @cached_property
    def steps(self) -> list[Step]:
        count = self.frame.counter.message
        if not self.contents.kept and self.contents.thread.length > len(self.contents.prompt):
            return [[Slot(ERASED, count(ERASED), None)]]
        return arrange(self.contents.kept, count)

    @cached_property
    def tokens(self) -> int:
        """The window's size, without recall."""
        counter = self.frame.counter
        said = self.notes.size(counter) + size_of(opened(self.steps, counter))
        return self.budget.limit - self.budget.room + said

    @property
    def in_background(self) -> bool:
        return self.frame.settings.background and self.frame.addressable

    @property
    def is_over(self) -> bool:
        """Whether it is time to compress."""
        share = COMPRESS_AHEAD_AT if self.in_background else COMPRESS_AT
        return self.tokens > share * self.budget.limit

    @property
    def is_outdated(self) -> bool:
        """Whether a revision or an erasure has left a summary to redo."""
        return any(summary.text is None for summary in self.contents.summaries)
