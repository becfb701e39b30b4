"""What a reader leaves out of a file, by design or because it can't be read."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

from pydantic import ValidationError

from langmem_rolling.errors import InvalidInputError

_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)

BOOKKEEPING = "bookkeeping"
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

    def omit(self, kind: str, number: int = 1) -> None:
        """Count what was understood, and is no part of the conversation."""
        if number:
            self.omitted[kind] += number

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


def quoted(names: Iterable[object]) -> str:
    """Return the first few of a file's own names, for a report."""
    return ", ".join(repr(str(name)[:40]) for name in islice(names, 6))
