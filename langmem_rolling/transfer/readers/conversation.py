"""What every source is read into: conversations, each a tree of messages."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from pydantic import ValidationError

from langmem_rolling.errors import InvalidInputError
from langmem_rolling.messages.identity import Item
from langmem_rolling.transfer.lossless_format import MessageLine, ThreadLine
from langmem_rolling.transfer.readers.fields import quoted

PART_MESSAGES = 2_000
PART_CHARACTERS = 4_000_000

_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)

INJECTED = "hidden and injected messages"
LABELLED = "attachments, kept as labels"


class Report(NamedTuple):
    """Is told what a reader leaves out of one place in a file."""

    skip: Callable[[int, str], None]
    """Takes a line's number and a reason."""
    omitted: Counter[str]
    line: int = 0
    place: str = ""

    def at(self, line: int, place: str = "") -> "Report":
        return Report(self.skip, self.omitted, line, self.place + place)

    def unread(self, reason: str) -> None:
        """Report what wasn't understood."""
        self.skip(self.line, self.place + reason)

    def omit(self, kind: str, count: int = 1) -> None:
        """Count what was understood, and is no part of the conversation."""
        if count:
            self.omitted[kind] += count

    @contextmanager
    def faults(self) -> Iterator[None]:
        """Report malformed data that ends the block, and go on after it."""
        try:
            yield
        except InvalidInputError as error:
            self.unread(str(error))
        except KeyError as error:
            self.unread(f"it lacks {str(error)[:80]}")
        except ValidationError as error:
            fault = error.errors()[0]
            self.unread(f"its {quoted(fault['loc'][:1])} is wrong: {fault['msg']}")
        except _MALFORMED as error:
            cause = str(error).partition("\n")[0][:160]
            self.unread(f"a field has the wrong type or value ({cause})")


class Node(NamedTuple):
    """A message in a conversation's tree. It comes after its parent."""

    key: int
    parent: int | None
    item: Item
    active: int
    changed_at: datetime | None = None
    """Dates a message that has no date. Unlike that, it may differ in the next export."""
    exported: MessageLine | None = None


@dataclass(frozen=True, eq=False)
class Conversation:
    """A thread as a file has it. Its nodes must be taken before the next conversation's."""

    report: Report
    id: str | None
    nodes: Iterable[Node]
    exported: ThreadLine | None = None


class Part(NamedTuple):
    """The messages of a conversation that are written together."""

    conversation: Conversation
    nodes: list[Node]
    characters: int = 0
    """Its size, where the position in the file doesn't show that."""


def in_parts(conversation: Conversation) -> Iterator[Part]:
    """Yield a conversation of any length in parts of a bounded size, and in one at least."""
    nodes: list[Node] = []
    size = 0
    for node in conversation.nodes:
        if size > PART_CHARACTERS or len(nodes) >= PART_MESSAGES:
            yield Part(conversation, nodes, size)
            nodes, size = [], 0
        nodes.append(node)
        size += len(str(vars(node.item.message)))
    yield Part(conversation, nodes, size)
