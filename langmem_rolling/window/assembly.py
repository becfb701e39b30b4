"""Puts a fitted window's parts in their order."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from langchain_core.messages import BaseMessage

from langmem_rolling.storage.messages import Record
from langmem_rolling.types import Context, Hit
from langmem_rolling.window.draft import Draft
from langmem_rolling.window.fit import fit
from langmem_rolling.window.notes import Notes
from langmem_rolling.window.steps import Slot, is_user_step


@dataclass(frozen=True)
class Window:
    """What the model is given for one call."""

    draft: Draft
    notes: Notes
    slots: list[Slot]
    request: int | None
    """Where the current user message stands in `slots`."""
    recalled: Sequence[Hit] = ()

    @classmethod
    def of(cls, draft: Draft) -> "Window":
        """Return the draft, cut if need be to fit its limit."""
        steps, notes = fit(draft.steps, draft.notes, draft.budget, draft.frame.counter)
        slots: list[Slot] = []
        request = None
        for step in steps:
            request = len(slots) if is_user_step(step) else request
            slots += step
        return cls(draft, notes, slots, request)

    @cached_property
    def memory(self) -> BaseMessage | None:
        """Our message of facts and summaries."""
        return self.notes.message()

    @property
    def kept(self) -> list[Record]:
        """The messages that no summary replaces."""
        return self.draft.contents.kept

    @cached_property
    def tokens(self) -> int:
        budget = self.draft.budget
        notes = self.notes.size(self.draft.frame.counter)
        return budget.limit - budget.room + notes + sum(slot.size for slot in self.slots)

    @cached_property
    def context(self) -> Context:
        memory = [self.memory] if self.memory else []
        messages = [*self.draft.prompt, *memory, *(slot.message for slot in self.slots)]
        return Context(messages, self.tokens, self.notes.summary, list(self.recalled))

    def with_recall(self, text: str, hits: Sequence[Hit]) -> "Window":
        """Return the window with a text added to its request, if that still fits."""
        if not text or self.request is None:
            return self
        slot = self.slots[self.request]
        said = slot.message.content
        # With the excerpts last, a small model recites them instead of answering.
        content = f"{text}\n\n{said}" if isinstance(said, str) else [_block(text), *said]
        longer = slot.message.model_copy(update={"content": content})
        slots = list(self.slots)
        slots[self.request] = slot.showing(longer, self.draft.frame.counter.message)
        window = Window(self.draft, self.notes, slots, self.request, hits)
        return window if window.tokens <= self.draft.budget.limit else self


def _block(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}
