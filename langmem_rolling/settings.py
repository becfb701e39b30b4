"""A memory's options, checked once."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from inspect import iscoroutinefunction
from typing import Any, Literal

from pydantic import BaseModel

from langmem_rolling.errors import InvalidInputError

MIN_TOKENS = 64
MAX_RECALL_TOKENS = 4_000


@dataclass(frozen=True)
class Settings:
    """The options of `RollingMemory` that are plain values."""

    max_tokens: int | Literal["model"] = 16_000
    keep_last: int = 3
    keep_tokens: int | None = None
    compact_at: float | None = None
    keep_tools: Sequence[Any] = ("write_todos",)
    recall_tokens: int | None = None
    recall_scope: Literal["user", "thread"] = "user"
    summary_prompt: str | None = None
    fact_prompt: str | None = None
    summary_role: Literal["system", "user"] = "system"
    timeout: float = 60
    extract_facts: bool = True
    profile: type[BaseModel] | None = None
    half_life: timedelta | None = timedelta(days=30)
    background: bool = False
    stream_events: bool = True
    clock: Callable[[], datetime] | None = None
    shared_ids: Callable[[str], Iterable[str] | None] | None = None
    identify: Callable[[Any, Any], object] | None = None

    def __post_init__(self) -> None:
        limit, recall = self.max_tokens, self.recall_tokens
        self._require(
            "max_tokens",
            limit == "model" or _is_count(limit, MIN_TOKENS),
            f'a whole number of at least {MIN_TOKENS}, or "model"',
        )
        self._require("keep_last", _is_count(self.keep_last, 1), "a whole number of at least 1")
        self._require(
            "keep_tools",
            isinstance(self.keep_tools, list | tuple | set | frozenset)
            and all(isinstance(name, str) and name for name in self.keep_tools),
            'a list of tools\' names, such as ["write_todos"]',
        )
        self._require(
            "recall_tokens",
            recall is None or (_is_count(recall, 0) and (limit == "model" or recall < limit)),
            "None, or a whole number from 0 to below max_tokens",
        )
        self._require("recall_scope", self.recall_scope in ("user", "thread"), '"user" or "thread"')
        for name in ("summary_prompt", "fact_prompt"):
            prompt = getattr(self, name)
            is_text = isinstance(prompt, str) and bool(prompt.strip())
            self._require(name, prompt is None or is_text, "None, or a text of instructions")
        self._require("summary_role", self.summary_role in ("system", "user"), '"system" or "user"')
        self._require(
            "timeout",
            type(self.timeout) in (int, float) and 0 < self.timeout < math.inf,
            "a number of seconds above 0",
        )
        self._require(
            "half_life",
            self.half_life is None
            or (isinstance(self.half_life, timedelta) and self.half_life > timedelta(0)),
            "None, or a timedelta above zero",
        )
        for flag in ("extract_facts", "background", "stream_events"):
            self._require(flag, isinstance(getattr(self, flag), bool), "True or False")
        self._require("clock", self.clock is None or callable(self.clock), "None, or a callable")
        self._require(
            "shared_ids",
            self.shared_ids is None
            or (callable(self.shared_ids) and not iscoroutinefunction(self.shared_ids)),
            "None, or a function (not async) from a user's id to a list of ids",
        )
        self._require(
            "identify",
            self.identify is None
            or (callable(self.identify) and not iscoroutinefunction(self.identify)),
            "None, or a function (not async) from a run's config and context to a user's id",
        )

    def now(self, zone: tzinfo | None = None) -> datetime:
        """Read the clock, in its own time zone or in another."""
        moment = datetime.now(UTC) if self.clock is None else self.clock()
        if not isinstance(moment, datetime) or moment.utcoffset() is None:
            raise InvalidInputError(
                f"clock must give an aware datetime, such as datetime.now(UTC), not {moment!r}."
            )
        return moment.astimezone(zone) if zone else moment

    @property
    def zone(self) -> tzinfo | None:
        """The clock's time zone, in which days are counted and printed."""
        return UTC if self.clock is None else self.now().tzinfo

    def recall_budget(self, limit: int) -> int:
        """Return how many tokens of a window of this size recall may take."""
        if self.recall_tokens is None:
            return min(limit // 10, MAX_RECALL_TOKENS)
        return self.recall_tokens

    def _require(self, name: str, holds: bool, wanted: str) -> None:
        if not holds:
            raise InvalidInputError(f"{name} must be {wanted}, not {getattr(self, name)!r}.")


def _is_count(value: object, least: int) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value >= least
