"""Asks retrievers for what bears on a request, and lets none of them fail the turn."""

import logging
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from langchain_core.documents import Document
from langchain_core.messages import ChatMessage
from langchain_core.runnables import Runnable

from langmem_rolling._internal.flow import Flow, call_all
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.messages.providers.models import ask, describe
from langmem_rolling.messages.secrets import without_secrets
from langmem_rolling.recall.index import searchable_text
from langmem_rolling.types import Hit

logger = logging.getLogger(__name__)

READABLE = "__langmem_rolling_readable"
"""The key in `configurable` under which a retriever of the archive finds its `Readable`."""

_MOST_DOCUMENTS = 20
_FIRST_REST, _LONGEST_REST = 5.0, 300.0


class Readable(NamedTuple):
    """The part of the archive that a turn may recall from, by row ids."""

    scope: int
    thread: int
    """No scope or thread has the id 0, which stands for none."""
    shown: Collection[int]
    """The messages to leave out, since the window has them."""


class Backoff:
    """Leaves a failing service alone, for twice as long after each further failure."""

    def __init__(self) -> None:
        self._seconds = self._until = 0.0

    @property
    def is_resting(self) -> bool:
        return time.monotonic() < self._until

    def failed(self, least: float = 0) -> None:
        if not self.is_resting:
            self._seconds = min(max(2 * self._seconds, _FIRST_REST, least), _LONGEST_REST)
            self._until = time.monotonic() + self._seconds

    def recovered(self) -> None:
        self._seconds = self._until = 0.0


class Retrievers:
    """One memory's retrievers. Each gives `Document`s, or `Hit`s if it searches the archive."""

    def __init__(self, given: object, timeout: float) -> None:
        if not (isinstance(given, list | tuple) and all(isinstance(r, Runnable) for r in given)):
            raise InvalidInputError(
                "retrievers must be a list of retrievers or runnables, such as "
                "[store.as_retriever()]. Wrap a function in RunnableLambda."
            )
        self._timeout = timeout
        self._all = [(retriever, Backoff()) for retriever in given]

    def __bool__(self) -> bool:
        return bool(self._all)

    def add(self, retriever: Runnable[str, Any]) -> None:
        self._all.append((retriever, Backoff()))

    def search(
        self, query: str, configurable: Mapping[str, Any], now: datetime, cut: Callable[[str], str]
    ) -> Flow[list[list[Hit]]]:
        """Ask side by side, and return each one's hits. `cut` makes an excerpt of a document."""
        asked = [(retriever, backoff) for retriever, backoff in self._all if not backoff.is_resting]
        answers = yield from call_all(
            [
                ask(retriever, query, "retrieve", self._timeout, configurable)
                for retriever, _ in asked
            ]
        )
        found = []
        for (retriever, backoff), answer in zip(asked, answers, strict=True):
            # An error costs no time and may be down to one user, so only a hang earns a rest.
            if isinstance(answer, TimeoutError):
                backoff.failed(least=5 * self._timeout)
            else:
                backoff.recovered()
            try:
                found.append(_hits(answer, now, cut))
            except Exception as error:
                problem = f"failed ({describe(error)})" if error is answer else "gave no Documents"
                logger.warning("The retriever %s %s.", retriever.get_name(), problem)
        return found


def _hits(answer: object, now: datetime, cut: Callable[[str], str]) -> list[Hit]:
    if not isinstance(answer, list | tuple):
        raise answer if isinstance(answer, Exception) else TypeError
    hits = []
    for one in answer[:_MOST_DOCUMENTS]:
        if isinstance(one, Hit):
            # An excerpt may have begun in the middle of a credential.
            text = searchable_text(one.message)
            safe = without_secrets(text, one.ref)
            shown = one.excerpt if safe == text else cut(safe)
            hits.append(replace(one, excerpt=shown, reason="retriever"))
        elif not isinstance(one, Document):
            raise TypeError
        elif text := one.page_content.strip():
            message = ChatMessage(content=text, role="document", id=one.id)
            source = str(one.metadata.get("source") or "")
            shown = cut(without_secrets(text))
            hits.append(Hit(message, 0.0, 1.0, "", now, shown, reason="retriever", source=source))
    return hits
