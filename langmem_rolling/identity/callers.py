"""Who is calling: a run's thread, user and mode, as its config and its context give them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Any, Literal, cast, get_args
from uuid import UUID
from zoneinfo import ZoneInfo

from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.runtime import get_runtime

from langmem_rolling._internal.langgraph_internals import RUN_KEY, config_of_run, is_stateless
from langmem_rolling.errors import InvalidInputError, WrongUserError
from langmem_rolling.identity import users
from langmem_rolling.settings import Settings
from langmem_rolling.storage.threads import Thread

MAX_ID_BYTES = 512
NOBODY = ""
"""The user of a run that gives `user_id=None`: as a rule, it has failed to look its user up."""

Mode = Literal["on", "read_only", "off"]
"""A run's `memory_mode`. Each is stricter than the one before."""
_MODES = get_args(Mode)
_INHERITED_MODE = "__langmem_rolling_memory_mode"
"""In a run's metadata. The underscores keep it out of checkpoints."""


@dataclass(frozen=True)
class Caller:
    """The thread and the user of a call. They come from its run, never from a model."""

    thread_id: str | None
    user_id: str | None = None
    namespace: str = field(default="", compare=False)
    """Where in the caller's graphs the call is made."""
    thread_at_start: Thread | None = field(default=None, compare=False)
    """The thread as it was when the run began, if our checkpointer saw that."""
    mode: Mode = "on"
    chain: str = ""
    """The name of the chain that holds its messages if it is doing a task, or else ""."""
    is_aside: bool = False
    """Whether it only reads, and leaves the turn that is under way as it is."""
    timezone: tzinfo | None = field(default=None, compare=False)
    """The user's own, if the run gives one."""

    @classmethod
    def named(
        cls, thread_id: object, user_id: object, mode: object = None, timezone: object = None
    ) -> "Caller":
        """Return the caller that a public call's arguments name. Inside a run, its mode holds."""
        ids = check_id("thread_id", thread_id), optional_id("user_id", user_id)
        return cls(
            *ids,
            mode=_strictest(mode, running_mode()),
            timezone=_zone_named(timezone) or _zone_of(ensure_config(), _running_context()),
        )

    @property
    def graph(self) -> str:
        """The namespace of the graph whose node is calling."""
        return self.namespace.rpartition("|")[0]


def identify(settings: Settings, config: RunnableConfig, context: object) -> Caller:
    """Read the caller from a run's config and its context."""
    configurable = config.get("configurable") or {}
    thread_id = optional_id("thread_id", configurable.get("thread_id"))
    user_id, namespace = _user_of(settings, config, context), configurable.get("checkpoint_ns")
    if (mode := _mode_of(config, context)) != "on":
        _hand_down_mode(config, context)
    return Caller(
        thread_id,
        user_id,
        namespace or "",
        thread_at_start(config),
        mode,
        timezone=_zone_of(config, context),
    )


def _user_of(settings: Settings, config: RunnableConfig, context: object) -> str | None:
    if (given := users.identified(settings, config, context)) is not None:
        return check_id("What identify returns", given)
    in_context, in_config = (optional_id("user_id", one) for one in users.claimed(config, context))
    if signed_in := optional_id("The authenticated user's id", users.authenticated(config)):
        check_user(signed_in, in_context)
        check_user(signed_in, in_config)
    elif in_context and in_config and in_context != in_config:
        raise InvalidInputError(
            f"The run's context has the user_id {in_context!r}, and its config {in_config!r}. "
            "Give the user in one of them only."
        )
    return (
        signed_in
        or in_context
        or in_config
        or (NOBODY if users.is_denied(config, context) else None)
    )


def identify_outside_run(settings: Settings, config: RunnableConfig) -> Caller:
    """Read the caller of `get_state` and its like. With `identify`, that alone names the user."""
    if settings.identify is None:
        return identify(settings, config, None)
    user_id = optional_id("What identify returns", users.identified_reader(settings, config))
    thread_id = optional_id("thread_id", config["configurable"].get("thread_id"))
    return Caller(thread_id, user_id, mode=_mode_of(config, None))


def bound_user(settings: Settings, config: RunnableConfig | None = None) -> str | None:
    """Return the user to whom the run under way is held: `identify`'s, or the authenticated one."""
    config = ensure_config(config)
    given = users.identified(settings, config, _running_context()) if settings.identify else None
    return optional_id("The run's user", users.authenticated(config) if given is None else given)


def check_user(bound: str | None, named: str | None, shared: Iterable[str] = ()) -> None:
    """Refuse a run that names another user than its own, or than a shared id that it may read."""
    if bound and named not in (None, bound) and named not in shared:
        raise WrongUserError(
            f"This run's user is {bound!r}, so it can't act for {named!r}. Leave user_id out. "
            "If a trusted backend acts for many users, give RollingMemory identify=, a function "
            "from the run's config and context to the user's id."
        )


def thread_at_start(config: RunnableConfig) -> Thread | None:
    """Return the config's thread as it was when its run began, if our checkpointer saw that."""
    configurable = config.get("configurable") or {}
    run = configurable.get(RUN_KEY)
    thread: Thread | None = run and run.caller.thread_at_start
    return thread if thread and thread.name == str(configurable.get("thread_id")) else None


def running_caller(settings: Settings, config: RunnableConfig | None = None) -> Caller:
    """Return the caller of the run that is under way, inside a graph or not."""
    return identify(settings, ensure_config(config), _running_context())


def running_mode() -> Mode:
    """Return the mode of the run that is under way, or "on" outside any."""
    return _mode_of(ensure_config(), _running_context())


def _running_context() -> Any:
    try:
        return getattr(get_runtime(), "context", None)
    except (RuntimeError, KeyError):
        return None


def _mode_of(config: RunnableConfig, context: object) -> Mode:
    named = context.get("memory_mode") if isinstance(context, Mapping) else None
    in_config = (config.get("configurable") or {}).get("memory_mode")
    inherited = (config.get("metadata") or {}).get(_INHERITED_MODE)
    stateless = "read_only" if is_stateless(config) else None
    return _strictest(in_config, getattr(context, "memory_mode", named), inherited, stateless)


def _zone_of(config: RunnableConfig, context: object) -> tzinfo | None:
    named = context.get("timezone") if isinstance(context, Mapping) else None
    in_context = getattr(context, "timezone", named)
    return _zone_named(in_context or (config.get("configurable") or {}).get("timezone"))


def _zone_named(name: Any) -> tzinfo | None:
    if name is None or isinstance(name, tzinfo):
        return name
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, TypeError, OSError):
        raise InvalidInputError(
            f'timezone must be an IANA name, such as "Asia/Taipei", not {name!r:.80}.'
        ) from None


def _hand_down_mode(config: RunnableConfig, context: object) -> None:
    """A graph that a run calls with a thread or a context of its own inherits only metadata."""
    if run := config_of_run(config):
        run["metadata"] = {**run.get("metadata", {}), _INHERITED_MODE: _mode_of(run, context)}


def _strictest(*given: object) -> Mode:
    modes = [mode for mode in given if mode is not None]
    for mode in modes:
        if mode not in _MODES:
            raise InvalidInputError(
                f'memory_mode must be "on", "read_only" or "off", not {mode!r:.80}.'
            )
    return cast(Mode, _MODES[max(map(_MODES.index, modes), default=0)])


def check_id(argument: str, value: object) -> str:
    """Return an id as text. LangGraph users pass numbers and UUIDs too."""
    if isinstance(value, bool) or not isinstance(value, str | int | UUID) or value == "":
        raise InvalidInputError(f"{argument} must be a string that isn't empty, not {value!r}.")
    text = str(value)
    if len(text.encode("utf-8", "surrogatepass")) > MAX_ID_BYTES:
        raise InvalidInputError(f"{argument} is over {MAX_ID_BYTES} bytes. Use a shorter one.")
    return text


def optional_id(argument: str, value: object) -> str | None:
    return None if value is None else check_id(argument, value)
