"""A memory's options, checked once."""

from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache
from inspect import iscoroutinefunction
from typing import Annotated, Any, Literal, get_args

from langchain_core.messages import ToolCall
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, TypeAdapter, ValidationError

from langmem_rolling.errors import InvalidInputError

MIN_TOKENS, DEFAULT_LIMIT = 64, 16_000
MAX_RECALL_TOKENS = 4_000


def reads_a_skill(call: ToolCall) -> bool:
    """Tell whether a call reads a SKILL.md file, as a deep agent does to learn a skill."""
    path = str(call["args"].get("file_path"))
    return call["name"] == "read_file" and path.rpartition("/")[2] == "SKILL.md"


def _not_async(function: object) -> object:
    if iscoroutinefunction(function):
        raise ValueError
    return function


_Sync = AfterValidator(_not_async)
_Text = Annotated[str, Field(pattern=r"\S")]
_Flag = Annotated[bool, "True or False"]
_Prompt = Annotated[_Text | None, "None, or a text of instructions"]
_Part = Annotated[
    Annotated[int, Field(ge=0)] | None, "None, or a whole number from 0 to below max_tokens"
]


@dataclass(frozen=True)
class Settings:
    """The options of `RollingMemory` that are plain values, each with what an error says of it."""

    max_tokens: Annotated[
        Annotated[int, Field(ge=MIN_TOKENS)] | Literal["model"],
        f'a whole number of at least {MIN_TOKENS}, or "model"',
    ] = DEFAULT_LIMIT
    keep_last: Annotated[int, Field(ge=1), "a whole number of at least 1"] = 3
    keep_tokens: _Part = None
    compact_at: Annotated[
        Annotated[float, Field(gt=0, le=1)] | None, "None, or a share above 0 and at most 1"
    ] = None
    keep_tools: Annotated[
        Sequence[_Text | Annotated[Callable[[ToolCall], bool], _Sync]],
        BeforeValidator(lambda tools: [*tools] if isinstance(tools, Set) else tools),
        'a list of tools\' names, such as ["write_todos"], and of functions (not async) of a call',
    ] = ("write_todos", reads_a_skill)
    recall_tokens: _Part = None
    recall_scope: Annotated[Literal["user", "thread"], '"user" or "thread"'] = "user"
    summary_prompt: _Prompt = None
    fact_prompt: _Prompt = None
    summary_role: Annotated[Literal["system", "user"], '"system" or "user"'] = "system"
    timeout: Annotated[float, Field(gt=0, allow_inf_nan=False), "a number of seconds above 0"] = 60
    extract_facts: _Flag = True
    profile: Annotated[type[BaseModel] | None, "a Pydantic model's class, or None"] = None
    half_life: Annotated[
        Annotated[timedelta, Field(gt=timedelta(0))] | None, "None, or a timedelta above zero"
    ] = timedelta(days=30)
    background: _Flag = False
    stream_events: _Flag = True
    clock: Annotated[Callable[[], datetime] | None, "None, or a callable"] = None
    shared_ids: Annotated[
        Callable[[str], Iterable[str] | None] | None,
        _Sync,
        "None, or a function (not async) from a user's id to a list of ids",
    ] = None
    identify: Annotated[
        Callable[[Any, Any], object] | None,
        _Sync,
        "None, or a function (not async) from a run's config and context to a user's id",
    ] = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            try:
                _checker(name).validate_python(value, strict=True)
            except ValidationError:
                raise self._error(name) from None
        for name in ("keep_tokens", "recall_tokens"):
            if self.max_tokens != "model" and (getattr(self, name) or 0) >= self.max_tokens:
                raise self._error(name)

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

    @property
    def keeps_diary(self) -> bool:
        return self.recall_scope == "user" and self.recall_tokens != 0

    def recall_budget(self, limit: int) -> int:
        """Return how many tokens of a window of this size recall may take."""
        if self.recall_tokens is None:
            return min(limit // 10, MAX_RECALL_TOKENS)
        return self.recall_tokens

    def _error(self, name: str) -> InvalidInputError:
        wanted = get_args(Settings.__annotations__[name])[-1]
        return InvalidInputError(f"{name} must be {wanted}, not {getattr(self, name)!r}.")


@cache
def _checker(name: str) -> TypeAdapter[Any]:
    return TypeAdapter(Settings.__annotations__[name])
