"""Has a model or a function write summaries, and notices when it can't."""

import logging
import sys
from collections.abc import Sequence
from datetime import tzinfo
from functools import partial
from typing import NamedTuple

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableLambda, RunnableSequence

from langmem_rolling._internal.flow import Flow, call_all
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.messages.providers.limits import input_limit, unwrapped
from langmem_rolling.messages.providers.models import Model, ask, describe, resolve_model
from langmem_rolling.messages.providers.refusals import is_overflow
from langmem_rolling.messages.text import role_of
from langmem_rolling.settings import Settings
from langmem_rolling.storage.messages import Record
from langmem_rolling.summaries import prompt
from langmem_rolling.summaries.prompt import Brief
from langmem_rolling.summaries.transcript import pieces, transcript
from langmem_rolling.window.cut import cut_text
from langmem_rolling.window.tokens import Counter

logger = logging.getLogger(__name__)

_CALLS_AT_ONCE = 16
_LEAST_ROOM = 200
_MOST_BACKGROUND, _OF_A_CHAT = 1_200, 250
"""A chat's stretch can be read alone, and needs little background. Tool work can't."""
_SHORTEST_RESULT, _LONGEST_RESULT, _LONGEST_REPLY = 120, 160, 400
_CUT_NOTE = 12
# A model that could read far more would still have to squeeze it into one short summary.
_MOST_WINDOWS_A_PIECE = 4
# A large window is summarised in pieces side by side, which is quicker and keeps more.
_USUAL_PIECE, _PIECES = 32_000, 12


class Length(NamedTuple):
    """How long a summary should be, and past which length the model is rambling."""

    target: int
    most: int


class Writer(NamedTuple):
    """What writes a memory's summaries."""

    model: Model | None
    is_prompted: bool = True
    """True for a chat model, which gets our prompt. Anything else gets the messages themselves."""

    @classmethod
    def of(cls, summarizer: object, model: Model | None) -> "Writer":
        """Read the `summarizer` option."""
        if summarizer is None:
            return cls(model)
        if isinstance(summarizer, str) and summarizer:
            return cls(resolve_model(summarizer, "summarizer"))
        if isinstance(summarizer, Runnable):
            is_model = isinstance(unwrapped(summarizer), BaseChatModel)
            return cls(summarizer, is_model and not isinstance(summarizer, RunnableSequence))
        if callable(summarizer):
            return cls(RunnableLambda(summarizer), is_prompted=False)
        raise InvalidInputError(
            "summarizer must be a function or a runnable from messages to a text, a chat model, "
            f'"provider:name" or None, not {summarizer!r:.80}.'
        )


class Summariser:
    """The writer's part in one compaction. After an outage it makes no further call."""

    def __init__(
        self,
        writer: Writer,
        counter: Counter,
        settings: Settings,
        limit: int,
        length: Length,
        brief: Brief,
    ) -> None:
        self._model, self._is_prompted = writer
        model = writer.model if writer.is_prompted else None
        self._counter = counter if model is None else counter.for_model(model)
        self._settings, self._most = settings, length.most
        self.answered, self.available = False, writer.model is not None
        self.brief = brief
        """What every call is told. Each adds its own gist."""
        # With no profile to go by, the model is taken to read what the agent's model reads.
        reads = min(input_limit(model) or limit, _MOST_WINDOWS_A_PIECE * limit)
        reads = min(reads, max(_USUAL_PIECE, limit // _PIECES))
        self._target = min(length.target, max(reads // 8, 20))
        self._longest_result = max(_LONGEST_RESULT, reads // 32)
        # A summary has a sentence or two for a reply. Its opening and its close give those.
        self._longest_reply = max(_LONGEST_REPLY, limit // 100)
        most, part = (_MOST_BACKGROUND, 10) if brief.is_tool_work else (_OF_A_CHAT, 50)
        self._least_background = min(reads // part, most)
        self._most_background = min(reads // 8, most)
        longest = brief._replace(request="…", gist="…")
        framing = prompt.request(settings.summary_prompt, "", self._target, longest)
        room = reads * 49 // 50 - sum(map(self._counter.message, framing)) - self._least_background
        self.room = max(room, min(_LEAST_ROOM, reads // 2))

    def count(self, text: str) -> int:
        return self._counter.text(text)

    def lines(self, records: Sequence[Record], zone: tzinfo | None) -> list[str]:
        """Return a transcript with its results clipped, further if one call can then read it."""
        longest, clip_reply = self._longest_result, partial(self._clip, tokens=self._longest_reply)
        has_results = any(role_of(record.message) == "tool" for record in records)
        while True:
            lines = transcript(records, partial(self._clip, tokens=longest), zone, clip_reply)
            longest //= 2
            if longest < _SHORTEST_RESULT or not has_results:
                return lines
            if sum(self.count(line) + 1 for line in lines) <= self.room - 16:
                return lines

    def _clip(self, text: str, tokens: int) -> str:
        """Return a text, or its head and tail if it has more than `tokens`."""
        if len(text) <= tokens // 2 or self._counter.clip(text, tokens) == text:
            return text
        return cut_text(text, tokens, self._counter)

    def _prompt(self, text: str, brief: Brief) -> list[BaseMessage]:
        """The background takes the room that the text leaves, so it never costs a second call."""
        if not self._is_prompted:
            return list(brief.messages)
        left = self._least_background + max(0, self.room - self.count(text))
        left = min(left, self._most_background)
        request = self._within(brief.request, left * 2 // 3 if brief.gist else left)
        gist = self._within(brief.gist, left - self.count(request))
        brief = brief._replace(request=request, gist=gist)
        return prompt.request(self._settings.summary_prompt, text, self._target, brief)

    def _within(self, text: str, tokens: int) -> str:
        head = self._counter.clip(text, tokens)
        needs_note = head != text and tokens >= 3 * _CUT_NOTE
        return self._clip(text, tokens - _CUT_NOTE) if needs_note else head

    def summarise(self, texts: Sequence[tuple[Sequence[str], Brief]]) -> Flow[list[str | None]]:
        """Return a summary of each list of lines, or None where the model gave no usable one."""
        if not self.available:
            return [None] * len(texts)
        room = self.room if self._is_prompted else sys.maxsize
        split = [(pieces(lines, room, self.count), brief) for lines, brief in texts]
        asked = [(part, brief) for parts, brief in split for part in parts]
        answers = iter((yield from self._ask(asked)))
        results: list[str | None] = []
        for parts, brief in split:
            written = [next(answers, None) for _ in parts]
            usable = [text for text in written if text]
            if len(usable) < len(written) or not usable:
                results.append(None)
            elif self.count(joined := "\n".join(usable)) <= self._most:
                results.append(joined)
            elif len(pieces(usable, self.room, self.count)) < len(parts):
                results += yield from self.summarise([(usable, brief._replace(merging=True))])
            else:
                results.append(None)
        return results

    def _ask(self, texts: Sequence[tuple[str, Brief]]) -> Flow[list[str | None]]:
        """Return the answers in order, as far as an outage."""
        results: list[str | None] = []
        for start in range(0, len(texts), _CALLS_AT_ONCE):
            if self._model is None or not self.available:
                break
            batch = texts[start : start + _CALLS_AT_ONCE]
            requests, timeout = [self._prompt(*each) for each in batch], self._settings.timeout
            answers = yield from call_all(
                [ask(self._model, request, "summarise", timeout) for request in requests]
            )
            for (text, brief), answer in zip(batch, answers, strict=True):
                results.append((yield from self._read(text, answer, brief)))
        return results

    def _read(self, text: str, answer: object, brief: Brief) -> Flow[str | None]:
        # A function's text is taken as it is. A model's may be wrapped, or be a refusal.
        plain = answer.strip() if isinstance(answer, str) and not self._is_prompted else ""
        if isinstance(answer, Exception):
            if self._is_prompted and is_overflow(answer) and self.count(text) > _LEAST_ROOM:
                self.room = min(self.room, self.count(text) * 3 // 5)
                return (yield from self.summarise([(text.split("\n"), brief)]))[0]
            self.available = False
            problem = f"failed ({describe(answer)})"
        elif not (summary := plain or prompt.read_answer(answer)):
            problem = "gave an empty, refused, looping or cut-off answer"
        elif self.count(summary) > self._most:
            problem = f"wrote more than {self._most} tokens"
        else:
            self.answered = True
            return summary
        logger.warning("The summariser %s. An extractive summary stands in for now.", problem)
        return None
