"""Reads what a user said for facts, one batch and one model call at a time."""

import logging
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableSequence

from langmem_rolling._internal.cache import Cache
from langmem_rolling._internal.flow import Flow, call
from langmem_rolling.facts import prompt
from langmem_rolling.facts.batch import LEAST_ROOM, Batch
from langmem_rolling.identity import speakers
from langmem_rolling.messages.providers.answers import cut_short
from langmem_rolling.messages.providers.limits import input_limit
from langmem_rolling.messages.providers.models import Model, ask, describe
from langmem_rolling.messages.providers.refusals import is_overflow, status_of
from langmem_rolling.messages.secrets import without_secrets
from langmem_rolling.recall.small_talk import tells_nothing
from langmem_rolling.settings import Settings
from langmem_rolling.storage import facts
from langmem_rolling.storage.facts import FactRow
from langmem_rolling.storage.protocol import Database
from langmem_rolling.window.tokens import Counter

logger = logging.getLogger(__name__)

_MESSAGES_A_BATCH = 1_000
_SUSPECT_AFTER = 3
_GIVEN_UP_AFTER = 12
_USERS = 1_000
_MOST_ROOM = 32_000
_ANY_MODEL_READS = 3_000


class Extractor:
    """Turns unread messages into facts."""

    def __init__(
        self, database: Database, model: Model, counter: Counter, settings: Settings
    ) -> None:
        self._database, self._model, self._settings = database, model, settings
        self._counter = counter.for_model(model)
        self._structured = _with_schema(model, settings)
        self._use_schema = self._structured is not None
        self._most_room = _MOST_ROOM
        self._failures: Cache[int, _Failures] = Cache(_USERS)

    def read(
        self,
        scope: int,
        limit: int,
        *,
        newest: bool,
        without_thread: int = 0,
        in_a_hurry: bool = False,
        on_call: Callable[[], None] = lambda: None,
    ) -> Flow[list[FactRow] | None]:
        """Read one batch. Return its facts, or None if there was none to read or reading failed.

        In a hurry, a batch that plainly holds no fact is left for another time.
        """
        with self._database.read() as session:
            ids = facts.unread(
                session, scope, _MESSAGES_A_BATCH, newest=newest, without_thread=without_thread
            )
            failed = self._failures.get(scope) or _Failures()
            if not (ids := failed.pick(ids)):
                return None
            batch = Batch.of(session, self._settings, scope, ids, self._room(limit), self._counter)
        is_empty = all(tells_nothing(one.text) for one in batch.said)
        if in_a_hurry and self._settings.fact_prompt is None and is_empty:
            return None
        on_call()
        known = [without_secrets(speakers.unattributed(f.text, batch.guest)) for f in batch.known]
        answer = yield from self._ask(
            prompt.request(self._settings, known, batch.lines, batch.guest), batch
        )
        failed.note([one.record.id for one in batch.said], answer is not None)
        self._failures.put(scope, failed)
        if answer is None:
            return None
        with self._database.write() as session:
            return batch.store(session, answer)

    def _ask(self, request: list[BaseMessage], batch: Batch) -> Flow[prompt.Answer | None]:
        model = self._structured if self._structured and self._use_schema else self._model
        try:
            answer = yield from call(ask(model, request, "extract_facts", self._settings.timeout))
        except Exception as error:
            if (answer := cut_short(error)) is None:
                self._adapt(error, batch)
                return None
        if (claims := prompt.read_answer(answer)) is None:
            # A server may accept a schema and ignore it, and a model may do better without one.
            self._use_schema = not self._use_schema
            logger.warning("The model's facts were malformed. Its messages are read again later.")
        return claims

    def _adapt(self, error: Exception, batch: Batch) -> None:
        """Ask otherwise next time, where the failure shows how."""
        if is_overflow(error):
            self._most_room = sum(self._counter.text(one.text) + 3 for one in batch.said) // 2
        elif status_of(error) in (400, 422) or isinstance(error, ValueError):
            self._use_schema = not self._use_schema
        logger.warning("Extracting facts failed (%s). It is tried again later.", describe(error))

    def _room(self, limit: int) -> int:
        """Return the tokens for messages. The known facts take a quarter as much again."""
        reads = min(input_limit(self._model) or max(limit, _ANY_MODEL_READS), _MOST_ROOM)
        room = (reads - self._counter.text(prompt.instructions(self._settings))) * 3 // 4
        return max(min(room, self._most_room), LEAST_ROOM)


def _with_schema(model: Model, settings: Settings) -> Model | None:
    """Return the model bound to our schema, without the parser: we read its answer ourselves."""
    profile = getattr(model, "profile", None) or {}
    if profile.get("structured_output") is False and not profile.get("tool_calling"):
        return None
    try:
        structured: Model = model.with_structured_output(prompt.schema(settings))  # type: ignore[attr-defined]
    except Exception:
        return None
    return structured.first if isinstance(structured, RunnableSequence) else structured


@dataclass
class _Failures:
    """One user's messages that were in failed batches, so that none holds up the others.

    A restart gives them all a new chance.
    """

    failures: defaultdict[int, int] = field(default_factory=lambda: defaultdict(int))
    last_worked: bool = True
    luck: random.Random = field(default_factory=lambda: random.Random(0))

    def pick(self, unread: Sequence[int]) -> list[int]:
        """Return the messages to read now: the others first, and suspects by random halves."""
        chosen = {key for key in unread if self.failures.get(key, 0) < _SUSPECT_AFTER}
        if self.last_worked or not chosen:
            rest = [
                key for key in unread if key not in chosen and self.failures[key] < _GIVEN_UP_AFTER
            ]
            chosen.update(self.luck.sample(rest, min(len(rest), max(1, len(rest) // 2))))
        return [key for key in unread if key in chosen]

    def note(self, batch: Sequence[int], worked: bool) -> None:
        for key in batch:
            if worked:
                self.failures.pop(key, None)
            # Failure upon failure speaks against the model, not against a message.
            elif self.last_worked or self.failures[key] < _SUSPECT_AFTER:
                self.failures[key] += 1
        self.last_worked = worked
