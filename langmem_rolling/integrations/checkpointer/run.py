"""What the checkpointer keeps of a run, from its first checkpoint to its last."""

from dataclasses import dataclass
from typing import Any

from langchain_core.messages import RemoveMessage

from langmem_rolling.archive.placing import Origin
from langmem_rolling.thread.conversation import MESSAGES, value_in
from langmem_rolling.thread.open_thread import OpenThread

RESENT = "langmem_rolling_resent"
"""In the metadata of a run whose client sent earlier messages again."""


@dataclass(eq=False, repr=False)
class Run(OpenThread):
    """The run's open thread. Every other way in finds it in the run's config."""

    origin: Origin = Origin()  # noqa: RUF009
    head_before: int | None = None
    """The row of the thread's last message that is not the run's doing."""
    new_version: tuple[Any, Any] | None = None
    """The version of the stored messages, and one for the list that the run got in their place."""
    input_removes: bool = False
    input_resends: bool = False
    holds_incognito: bool = False
    """Whether its state holds a turn of a run whose memory wasn't on."""

    def read_input(self, graph_input: object) -> None:
        """Note what the run's input does to the messages that it started from."""
        given = value_in(graph_input, MESSAGES)
        given = given if isinstance(given, list) else [given]
        self.input_removes |= any(type(message) is RemoveMessage for message in given)
        if len(given) > 2 and not self.input_removes:
            known = {message.id for message in self.origin.start or ()} - {None}
            self.input_resends |= sum(value_in(message, "id") in known for message in given) > 1
