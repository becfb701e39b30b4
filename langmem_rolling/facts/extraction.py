"""Reads what a user said for facts, one batch and one model call at a time."""

import logging
import random
from collections import defaultdict
from collections.abc import Callable, Sequence

from langchain_core.runnables import RunnableSequence

from langmem_rolling._internal.cache import Cache
from langmem_rolling._internal.flow import Flow, call
from langmem_rolling.facts import prompt
from langmem_rolling.facts.batch import LEAST_ROOM, Batch
from langmem_rolling.messages.providers.answers import cut_short
from langmem_rolling.messages.providers.limits import input_limit
from langmem_rolling.messages.providers.models import Model, ask, describe
from langmem_rolling.messages.providers.refusals import is_overflow, status_of
from langmem_rolling.recall.small_talk import tells_nothing
from langmem_rolling.settings import Settings
from langmem_rolling.storage import facts
from langmem_rolling.storage.facts import FactRow
from langmem_rolling.storage.protocol import Database
from langmem_rolling.window.tokens import Counter

logger = logging.getLogger(__name__)

_MESSAGES_A_BATCH = 1_000
_SUSPECT_AFTER = 3
_GIVE_UP_AT = 12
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
            failed = self._failures.get(scope) or _Failures()
            ids = facts.unread(session, scope, _MESSAGES_A_BATCH, newest, without_thread)
            if not (ids := failed.pick(ids)):
                return None
            batch = Batch(session, self._settings, scope, ids, self._room(limit), self._counter)
        is_empty = all(tells_nothing(one.text) for one in batch.said)
        if in_a_hurry and self._settings.fact_prompt is None and is_empty:
            return None
        on_call()
        answer = yield from self._ask(batch)
        failed.note(batch.ids, answer is not None)
        self._failures.put(scope, failed)
        if answer is None:
            return None
        with self._database.write() as session:
            return batch.store(session, answer)

    def _ask(self, batch: Batch) -> Flow[prompt.Answer | None]:
        model = self._structured if self._structured and self._use_schema else self._model
        asking = ask(model, batch.request(), "extract_facts", self._settings.timeout)
        try:
            answer = yield from call(asking)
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


class _Failures:
    """One user's messages that were in failed batches, so that none holds up the others.

    A restart gives them all a new chance.
    """

    def __init__(self) -> None:
        self.failures: defaultdict[int, int] = defaultdict(int)
        self.last_worked, self.luck = True, random.Random(0)

    def pick(self, unread: Sequence[int]) -> list[int]:
        """Return the messages to read now: the others first, and suspects by random halves."""
        counts = {key: self.failures.get(key, 0) for key in unread}
        chosen = {key for key in unread if counts[key] < _SUSPECT_AFTER}
        suspects = [key for key in unread if _SUSPECT_AFTER <= counts[key] < _GIVE_UP_AT]
        if suspects and (self.last_worked or not chosen):
            chosen.update(self.luck.sample(suspects, max(1, len(suspects) // 2)))
        return [key for key in unread if key in chosen]

    def note(self, batch: Sequence[int], worked: bool) -> None:
        for key in batch:
            if worked:
                self.failures.pop(key, None)
            # Failure upon failure speaks against the model, not against a message.
            elif self.last_worked or self.failures[key] < _SUSPECT_AFTER:
                self.failures[key] += 1
        self.last_worked = worked
