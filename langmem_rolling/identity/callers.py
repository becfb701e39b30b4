"""Who is calling, and which threads they may use. Ownership is checked here and nowhere else."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, cast, get_args
from uuid import UUID

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.runtime import get_runtime

from langmem_rolling._internal.langgraph_internals import RUN_KEY, config_of_run, is_stateless
from langmem_rolling.archive.placing import awaits_erased_reply
from langmem_rolling.errors import InvalidInputError, OwnershipError, WrongUserError
from langmem_rolling.identity import users
from langmem_rolling.identity.workers import Worker, worker_of
from langmem_rolling.messages.identity import hash_text
from langmem_rolling.recall import index
from langmem_rolling.settings import Settings
from langmem_rolling.storage import messages, threads, uploads
from langmem_rolling.storage.protocol import Session
from langmem_rolling.storage.threads import Thread

MAX_ID_BYTES = 512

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
    namespace: str = ""
    """Where in the caller's graphs the call is made."""
    tool_call: str | None = None
    """The tool call inside which it is made, if the thread is the one that made that call."""
    thread_at_start: Thread | None = field(default=None, compare=False)
    """The thread as it was when the run began, if our checkpointer saw that."""
    mode: Mode = "on"
    worker: Worker | None = None

    @classmethod
    def named(cls, thread_id: object, user_id: object, mode: object = None) -> "Caller":
        """Return the caller that a public call's arguments name. Inside a run, its mode holds."""
        ids = check_id("thread_id", thread_id), optional_id("user_id", user_id)
        return cls(*ids, mode=_strictest(mode, running_mode()))

    @property
    def chain(self) -> str:
        """The name of the chain of an agent that runs inside a tool or a worker, or else ""."""
        if self.tool_call:
            return f"{self.graph}#{hash_text(self.tool_call):x}"
        return f"{self.worker.namespace}#" if self.worker else ""

    @property
    def graph(self) -> str:
        """The namespace of the graph whose node is calling."""
        return self.namespace.rpartition("|")[0]


def identify(
    settings: Settings,
    config: RunnableConfig | None,
    context: object,
    handed: Sequence[BaseMessage] | None = None,
) -> Caller:
    """Read the caller from a run's config and its context. `handed` is as in `worker_of`."""
    configurable = (config or {}).get("configurable") or {}
    thread_id = optional_id("thread_id", configurable.get("thread_id"))
    metadata = (config or {}).get("metadata") or {}
    # A sub-agent that was given a thread of its own still has its parent's in its metadata.
    inherited = str(metadata.get("thread_id", thread_id)) == thread_id
    tool_call = metadata.get("lc_tool_call_id") if inherited else None
    namespace = configurable.get("checkpoint_ns") or ""
    user_id, start = _user_of(settings, config or {}, context), thread_at_start(config or {})
    if (mode := _mode_of(config or {}, context)) != "on":
        _hand_down_mode(config or {}, context)
    worker = worker_of(config or {}, handed) if inherited else None
    return Caller(thread_id, user_id, namespace, tool_call and str(tool_call), start, mode, worker)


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
    return signed_in or in_context or in_config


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
    thread: Thread | None = getattr(configurable.get(RUN_KEY), "thread", None)
    return thread if thread and thread.name == str(configurable.get("thread_id")) else None


def was_erased_since(start: Thread | None, thread: Thread | None) -> bool:
    """Tell whether the whole thread has been erased since `start`."""
    return bool(start and thread and start.id == thread.id and start.erasures < thread.erasures)


def was_erased_in_mid_turn(session: Session, caller: Caller, thread: Thread) -> bool:
    """Tell whether the turn in which a tool or a sub-agent runs has been erased."""
    if caller.thread_at_start:
        return was_erased_since(caller.thread_at_start, thread)
    return awaits_erased_reply(session, thread)


def running_caller(
    settings: Settings,
    config: RunnableConfig | None = None,
    handed: Sequence[BaseMessage] | None = None,
) -> Caller:
    """Return the caller of the run that is under way, inside a graph or not."""
    return identify(settings, ensure_config(config), _running_context(), handed)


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


def check_owner(thread: Thread, user_id: str | None) -> None:
    if user_id is not None and thread.user_id not in (None, user_id):
        raise OwnershipError(
            f"The thread {thread.name!r} belongs to another user than {user_id!r}. "
            "Give each user's conversation a thread_id of its own. For several people in one "
            "thread, run it under one user_id, such as the group's, and give each message the "
            "name of its speaker."
        )


def find_thread(session: Session, name: str | None, user_id: str | None) -> Thread | None:
    """Return a thread to read, if it exists."""
    if thread := threads.find(session, name) if name else None:
        check_owner(thread, user_id)
    return thread


class Access(NamedTuple):
    """What an agent's tools may use."""

    user_id: str | None
    """The owner of the run's thread, or else the run's user."""
    thread: Thread | None
    chains: list[Thread]
    """For a sub-agent, its own and those of its sub-agents. For any other, all of the thread's."""
    request: int | None
    """The row id of the message that is being answered, if it is in the archive."""
    is_sub_agent: bool = False


def access_of(session: Session, caller: Caller) -> Access:
    if (thread := find_thread(session, caller.thread_id, caller.user_id)) is None:
        return Access(caller.user_id, None, [], None)
    if thread.erasures and was_erased_in_mid_turn(session, caller, thread):
        return Access(None, None, [], None)
    chains = [chain for chain in threads.with_chains(session, thread.name) if chain.chain]
    own = [_graph_of(c) for c in chains if f"{caller.graph}|".startswith(f"{_graph_of(c)}|")]
    if inmost := max(own, key=len, default=""):
        chains = [c for c in chains if f"{_graph_of(c)}|".startswith(f"{inmost}|")]
    user_id = thread.user_id or caller.user_id
    return Access(user_id, thread, chains, _request_in(session, thread), bool(inmost))


def _graph_of(chain: Thread) -> str:
    return chain.chain.rpartition("#")[0]


def open_thread(session: Session, name: str, user_id: str | None, chain: str = "") -> Thread:
    """Return a thread, locked for writing: created if new, and claimed if it has no owner."""
    return enter(session, lock_thread(session, name, user_id), user_id, chain)


def lock_thread(session: Session, name: str, user_id: str | None) -> Thread:
    """The first half of `open_thread`. A thread that exists is neither checked nor claimed."""
    return _locked(session, name, "", user_id)


def enter(session: Session, thread: Thread, user_id: str | None, chain: str = "") -> Thread:
    """The second half of `open_thread`."""
    if user_id not in (None, thread.user_id):
        if not is_erased(session, thread):
            check_owner(thread, user_id)
        thread = _claim(session, thread, user_id)
    return _locked(session, thread.name, chain, None) if chain else thread


def _locked(session: Session, name: str, chain: str, user_id: str | None) -> Thread:
    thread = threads.find(session, name, chain)
    if thread is None:
        # A thread's chains share a scope, which feeds neither facts nor the user's recall.
        family = threads.with_chains(session, name) if chain else []
        scope = next((other.scope for other in family if other.chain), None)
        scope = scope or threads.ensure_scope(session, user_id)
        thread = threads.create(session, name, chain, scope)
    # On SQLite the transaction had the whole file to itself before the thread was read.
    return thread if session.dialect == "sqlite" else threads.locked(session, thread)


def is_erased(session: Session, thread: Thread) -> bool:
    """Tell whether nobody has used the thread since it was erased, which frees its id."""
    if thread.opened_at >= thread.length:
        return False
    last = messages.links(session, thread, thread.length - 1, thread.length)
    return bool(last) and last[0].erased == messages.ERASED_WITH_THREAD


def reopen(session: Session, thread: Thread) -> Thread:
    """Note that an erased thread is in use again, though nothing of that is archived yet."""
    threads.save(session, thread := replace(thread, opened_at=thread.length))
    return thread


def _claim(session: Session, thread: Thread, user_id: str | None) -> Thread:
    scope = threads.ensure_scope(session, user_id)
    session.lock(scope)
    records = messages.branch(session, thread)
    if records:
        index.remove(session, records)
        uploads.retract(session, thread, None)
    thread = threads.move(session, thread, scope)
    if records:
        index.add(session, [record._replace(scope=scope) for record in records])
    return thread


def _request_in(session: Session, thread: Thread) -> int | None:
    # With the checkpointer alone, the request isn't archived until its turn is over.
    last = messages.links(session, thread, thread.length - 1, thread.length)
    if not last or last[0].role == "assistant":
        return None
    at = messages.nearest(session, thread, ("user",), thread.length, back=True)
    request = [] if at is None else messages.links(session, thread, at, at + 1)
    return request[0].id if request else None
