"""Who is calling: a run's thread, user and mode, as its config and its context give them."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Any, Literal, cast, get_args
from uuid import UUID
from zoneinfo import ZoneInfo

from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.runtime import get_runtime

from langmem_rolling._internal.langgraph_internals import RUN_KEY, config_of_run, is_stateless
from langmem_rolling.errors import InvalidInputError, WrongUserError
from langmem_rolling.settings import Settings
from langmem_rolling.storage.threads import Thread

MAX_ID_BYTES = 512
NOBODY = ""
"""The user of a run that gives `user_id=None`: as a rule, it has failed to look its user up."""

Mode = Literal["on", "read_only", "off"]
"""A run's `memory_mode`. Each is stricter than the one before."""
_MODES = get_args(Mode)
_AUTHENTICATED = "langgraph_auth_user_id"
"""LangGraph Server sets it, and lets no client do so."""
# A graph that a run calls with a thread or a context of its own inherits only metadata.
# The underscores keep these keys out of checkpoints.
_INHERITED_MODE, _INHERITED_USER = "__langmem_rolling_memory_mode", "__langmem_rolling_user"


class _Vouched(str):
    """An id that we put in a run's metadata. A client's metadata can't hold this type."""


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
        strictest = _strictest(mode, running_mode())
        zone = _zone_named(timezone) or _zone_of(ensure_config(), _running_context())
        return cls(*ids, mode=strictest, timezone=zone)

    @property
    def graph(self) -> str:
        """The namespace of the graph whose node is calling."""
        return self.namespace.rpartition("|")[0]


def identify(settings: Settings, config: RunnableConfig, context: object) -> Caller:
    """Read the caller from a run's config and its context."""
    configurable = config.get("configurable") or {}
    thread_id = optional_id("thread_id", configurable.get("thread_id"))
    user_id, namespace = _user_of(settings, config, context), configurable.get("checkpoint_ns")
    mode, zone = _mode_of(config, context), _zone_of(config, context)
    if mode != "on" and (run := config_of_run(config)):
        run["metadata"] = {**run.get("metadata", {}), _INHERITED_MODE: _mode_of(run, context)}
    return Caller(thread_id, user_id, namespace or "", thread_at_start(config), mode, timezone=zone)


def identify_outside_run(settings: Settings, config: RunnableConfig) -> Caller:
    """Read the caller of `get_state` and its like. With `identify`, that alone names the user."""
    if settings.identify is None:
        return identify(settings, config, None)
    user_id = None
    # There is no context outside a run, and `identify` may well count on one.
    with suppress(LookupError, AttributeError, TypeError):
        user_id = _identified(settings, config, None)
    thread_id = optional_id("thread_id", config["configurable"].get("thread_id"))
    return Caller(thread_id, user_id, mode=_mode_of(config, None))


def bound_user(settings: Settings, config: RunnableConfig | None = None) -> str | None:
    """Return the user to whom the run under way is held: `identify`'s, or the authenticated one."""
    config = ensure_config(config)
    given = _identified(settings, config, _running_context()) if settings.identify else None
    return given or _authenticated(config)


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


def _values_of(name: str, config: RunnableConfig, context: object) -> list[Any]:
    """Return what a run's context says of a name, and then its config. A client can set both."""
    configurable = config.get("configurable") or {}
    in_config = [configurable[name]] if name in configurable else []
    if isinstance(context, Mapping) and name in context:
        return [context[name], *in_config]
    return [getattr(context, name), *in_config] if hasattr(context, name) else in_config


def _user_of(settings: Settings, config: RunnableConfig, context: object) -> str | None:
    if given := _identified(settings, config, context):
        return given
    values = _values_of("user_id", config, context)
    named = [check_id("user_id", value) for value in values if value is not None]
    if signed_in := _authenticated(config):
        for user_id in named:
            check_user(signed_in, user_id)
        return signed_in
    if len(set(named)) > 1:
        raise InvalidInputError(
            f"The run's context has the user_id {named[0]!r}, and its config {named[-1]!r}. "
            "Give the user in one of them only."
        )
    return next(iter(named), NOBODY) if values else None


def _identified(settings: Settings, config: RunnableConfig, context: object) -> str | None:
    """Return what the application's `identify` says, if there is one and a run to ask it about."""
    if settings.identify and (config.get("configurable") or context is not None):
        return optional_id("What identify returns", settings.identify(config, context))
    return None


def _authenticated(config: RunnableConfig) -> str | None:
    """Return the id of the user who signed in for this run, or for the run that started it."""
    if (user := (config.get("configurable") or {}).get(_AUTHENTICATED)) in (None, ""):
        inherited = (config.get("metadata") or {}).get(_INHERITED_USER)
        user = inherited if isinstance(inherited, _Vouched) else None
    elif (run := config_of_run(config)) and run["configurable"].get(_AUTHENTICATED) == user:
        run["metadata"] = {**run.get("metadata", {}), _INHERITED_USER: _Vouched(user)}
    return optional_id("The authenticated user's id", user)


def _mode_of(config: RunnableConfig, context: object) -> Mode:
    inherited = (config.get("metadata") or {}).get(_INHERITED_MODE)
    stateless = "read_only" if is_stateless(config) else None
    return _strictest(*_values_of("memory_mode", config, context), inherited, stateless)


def _zone_of(config: RunnableConfig, context: object) -> tzinfo | None:
    return _zone_named(next(filter(None, _values_of("timezone", config, context)), None))


def _zone_named(name: Any) -> tzinfo | None:
    if name is None or isinstance(name, tzinfo):
        return name
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, TypeError, OSError):
        raise InvalidInputError(
            f'timezone must be an IANA name, such as "Asia/Taipei", not {name!r:.80}.'
        ) from None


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
