"""Reads what a user said for facts, one batch and one model call at a time."""

import logging
import random
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableSequence

from langmem_rolling._internal.cache import Cache
from langmem_rolling._internal.flow import Flow, call
from langmem_rolling.facts import ledger, prompt
from langmem_rolling.facts.sources import Said, answers_a_question, invents_a_number, sources_of
from langmem_rolling.identity import speakers
from langmem_rolling.messages.providers.answers import cut_short
from langmem_rolling.messages.providers.limits import input_limit
from langmem_rolling.messages.providers.models import Model, ask, describe
from langmem_rolling.messages.providers.refusals import is_overflow, status_of
from langmem_rolling.messages.text import own_words
from langmem_rolling.recall.related import subjects, with_keys
from langmem_rolling.recall.small_talk import tells_nothing
from langmem_rolling.settings import Settings
from langmem_rolling.storage import facts, messages, threads
from langmem_rolling.storage.facts import EXTRACTED, READ, FactRow
from langmem_rolling.storage.messages import Record
from langmem_rolling.storage.protocol import Database, Session
from langmem_rolling.summaries.transcript import dated
from langmem_rolling.window.cut import cut_text
from langmem_rolling.window.tokens import Counter

logger = logging.getLogger(__name__)

_MESSAGES_A_BATCH = 1_000
_KNOWN_FACTS = 40
_SUSPECT_AFTER = 3
_GIVEN_UP_AFTER = 12
_USERS = 1_000
_LEAST_ROOM = 300
_MOST_ROOM = 32_000
_ANY_MODEL_READS = 3_000
# Pasted code says nothing of its user, and is most of what some users send.
_CODE = re.compile(r"^```\w+\n(?:[^`]|`(?!``)){200,}+```", re.MULTILINE)


@dataclass(frozen=True)
class _Batch:
    epoch: int
    records: list[Record]
    lines: list[str]
    known: list[FactRow]
    guest: str
    """Who said it all. A model that read two people at once could take one for the other."""


class Extractor:
    """Turns unread messages into facts."""

    def __init__(
        self, database: Database, model: Model, counter: Counter, settings: Settings
    ) -> None:
        self._database, self._model, self._settings = database, model, settings
        self._counter = counter.for_model(model)
        self._structured = _with_schema(model)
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
            batch = self._batch(session, scope, ids, limit)
        texts = (own_words(record.message) for record in batch.records)
        if in_a_hurry and self._settings.fact_prompt is None and all(map(tells_nothing, texts)):
            return None
        on_call()
        known = [speakers.unattributed(fact.text, batch.guest) for fact in batch.known]
        request = prompt.request(
            known,
            batch.lines,
            self._settings.fact_prompt,
            batch.guest,
        )
        claims = yield from self._ask(request, batch)
        failed.note([record.id for record in batch.records], claims is not None)
        self._failures.put(scope, failed)
        return None if claims is None else self._store(scope, batch, claims)

    def _ask(self, request: list[BaseMessage], batch: _Batch) -> Flow[list[prompt.Claim] | None]:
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

    def _adapt(self, error: Exception, batch: _Batch) -> None:
        """Ask otherwise next time, where the failure shows how."""
        if is_overflow(error):
            self._most_room = sum(map(self._counter.text, batch.lines)) // 2
        elif status_of(error) in (400, 422) or isinstance(error, ValueError):
            self._use_schema = not self._use_schema
        logger.warning("Extracting facts failed (%s). It is tried again later.", describe(error))

    def _batch(self, session: Session, scope: int, ids: list[int], limit: int) -> _Batch:
        guest, ids = speakers.of_one_speaker(session, scope, ids)
        count = self._counter.text
        reads = min(input_limit(self._model) or max(limit, _ANY_MODEL_READS), _MOST_ROOM)
        # What the known facts don't take.
        room = (reads - count(prompt.instructions(self._settings.fact_prompt))) * 3 // 4
        room = max(min(room, self._most_room), _LEAST_ROOM)
        chosen: list[tuple[Record, str]] = []
        used = 0
        for key in ids:
            (record,) = messages.records(session, scope, [key])
            text = cut_text(
                _CODE.sub("[code]", own_words(record.message)), room * 3 // 4, self._counter
            )
            same_day = chosen and chosen[-1][0].created_at.date() == record.created_at.date()
            used += count(text) + (3 if same_day else 15)
            if chosen and used > room:
                break
            chosen.append((record, text))
        chosen.sort(key=lambda pair: (pair[0].created_at, pair[0].id))
        lines = dated(chosen, " ", self._settings.zone)

        said = "\n".join(own_words(record.message)[:2_000] for record, _ in chosen)
        candidates = with_keys(session, scope, subjects(said), _KNOWN_FACTS)
        # A contradiction may share no word with its fact, so the freshest fill the spare places.
        candidates += facts.freshest(session, scope, _KNOWN_FACTS)
        candidates = speakers.said_by(session, scope, candidates, guest)
        known, used = [], 0
        for fact in list(dict.fromkeys(candidates))[:_KNOWN_FACTS]:
            if used + (size := count(fact.text) + 3) <= max(room // 4, _LEAST_ROOM // 2):
                known.append(fact)
                used += size
        epoch = threads.scope_epoch(session, scope)
        return _Batch(epoch, [record for record, _ in chosen], lines, known, guest)

    def _store(
        self, scope: int, batch: _Batch, claims: Sequence[prompt.Claim]
    ) -> list[FactRow] | None:
        ids = [record.id for record in batch.records]
        known = dict(enumerate(batch.known, 1))
        said = list(map(Said.of, batch.records))
        shown = batch.lines + [fact.text for fact in batch.known]
        with self._database.write() as session:
            session.lock(scope)
            # Something was erased meanwhile, or another process has read the same messages.
            states = set(facts.read_states(session, scope, ids).values())
            if threads.scope_epoch(session, scope) != batch.epoch or states != {1}:
                return None
            stored: dict[int, FactRow] = {}
            for number, claim in enumerate(claims, 1):
                sources = sources_of(claim, said)
                replaced = [known[n] for n in claim.replaces if n in known]
                replaced += [stored[claim.corrects]] if claim.corrects in stored else []
                basis = [source.text for source in sources]
                basis += [fact.text for fact in replaced]
                # An application's own prompt may well want what was asked, or a guess.
                if self._settings.fact_prompt is None and (
                    answers_a_question(claim, sources) or invents_a_number(claim, basis, shown)
                ):
                    logger.info("Dropped a fact that its messages don't bear out.")
                    continue
                replaces = [fact.id for fact in replaced]
                repeated = None if replaces else known.get(claim.repeats or 0)
                repeats = repeated.id if repeated else None
                said_at = max(source.record.created_at for source in sources)
                keys = [source.record.id for source in sources]
                text = speakers.attributed(claim.text, batch.guest)
                stored[number] = ledger.record(
                    session, scope, text, said_at, EXTRACTED, keys, replaces, repeats
                )
            facts.mark(session, scope, ids, READ)
        logger.info("Read %d messages, and found %d facts.", len(ids), len(stored))
        return list(stored.values())


def _with_schema(model: Model) -> Model | None:
    """Return the model bound to our schema, without the parser: we read its answer ourselves."""
    profile = getattr(model, "profile", None) or {}
    if profile.get("structured_output") is False and not profile.get("tool_calling"):
        return None
    try:
        structured: Model = model.with_structured_output(prompt.SCHEMA)  # type: ignore[attr-defined]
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
