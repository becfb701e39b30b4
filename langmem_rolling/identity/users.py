"""Reads a run's user from its config and its context."""

from collections.abc import Mapping
from contextlib import suppress

from langchain_core.runnables import RunnableConfig

from langmem_rolling._internal.langgraph_internals import config_of_run
from langmem_rolling.settings import Settings

_AUTHENTICATED = "langgraph_auth_user_id"
"""LangGraph Server sets it, and lets no client do so."""
_INHERITED = "__langmem_rolling_user"
"""In a run's metadata. The underscores keep it out of checkpoints."""


class _Vouched(str):
    """An id that we put in a run's metadata. A client's metadata can't hold this type."""


def claimed(config: RunnableConfig, context: object) -> tuple[object, object]:
    """Return the `user_id` in a run's context and that in its config. A client can set both."""
    named = context.get("user_id") if isinstance(context, Mapping) else None
    return getattr(context, "user_id", named), (config.get("configurable") or {}).get("user_id")


def is_denied(config: RunnableConfig, context: object) -> bool:
    """Tell whether a run says that it has no user, unlike one that leaves its user unsaid."""
    in_context = (
        "user_id" in context if isinstance(context, Mapping) else hasattr(context, "user_id")
    )
    return in_context or "user_id" in (config.get("configurable") or {})


def identified(settings: Settings, config: RunnableConfig, context: object) -> object:
    """Return what the application's `identify` says, if there is one and a run to ask it about."""
    has_run = config.get("configurable") or context is not None
    return settings.identify(config, context) if settings.identify and has_run else None


def identified_reader(settings: Settings, config: RunnableConfig) -> object:
    """The same outside a run. There is no context then, and `identify` may well count on one."""
    with suppress(LookupError, AttributeError, TypeError):
        return identified(settings, config, None)
    return None


def authenticated(config: RunnableConfig) -> object:
    """Return the id of the user who signed in for this run, or for the run that started it."""
    if (user := (config.get("configurable") or {}).get(_AUTHENTICATED)) in (None, ""):
        inherited = (config.get("metadata") or {}).get(_INHERITED)
        return inherited if isinstance(inherited, _Vouched) else None
    # A graph that the run calls with a thread of its own inherits only metadata.
    if (run := config_of_run(config)) and run["configurable"].get(_AUTHENTICATED) == user:
        run["metadata"] = {**run.get("metadata", {}), _INHERITED: _Vouched(user)}
    return user
