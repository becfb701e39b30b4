"""How a window's tokens are shared out."""

from dataclasses import dataclass

from langmem_rolling.errors import WindowTooSmallError

COMPRESS_AT = 0.8
COMPRESS_AHEAD_AT = 0.65
"""In the background a compaction starts earlier, to be done before its room is needed."""


@dataclass(frozen=True)
class Budget:
    """A limit, and the part of it that can't be compressed."""

    limit: int
    prompt: int
    schemas: int
    recall: int

    @property
    def room(self) -> int:
        """What is left for notes, messages and recall."""
        return self.limit - self.prompt - self.schemas

    @property
    def notes(self) -> int:
        """The share of facts and summaries together."""
        return min(self.limit * 3 // 10, self.room * 2 // 5)

    @property
    def facts(self) -> int:
        return self.notes // 3

    @property
    def least_notes(self) -> int:
        """What the notes keep when room is short."""
        return self.notes // 3

    @property
    def least_message(self) -> int:
        """The size below which a cut message is of no use."""
        return min(80, self.room // 4)

    def too_small(self, messages: int) -> WindowTooSmallError:
        return WindowTooSmallError(
            f"The window can't fit in {self.limit} tokens: the system prompt takes {self.prompt}, "
            f"the tool schemas and response format {self.schemas}, and the messages at least "
            f"{messages}. Raise max_tokens, shorten the prompt, or pass fewer tools."
        )
