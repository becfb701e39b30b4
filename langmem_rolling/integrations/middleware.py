"""The memory as agent middleware: it bounds each model call, and trims no state."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import is_
from typing import Any, get_args

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain_core.messages import BaseMessage, RemoveMessage
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp
from langgraph.runtime import Runtime

from langmem_rolling._internal.cache import Cache
from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Call, Flow, both, call
from langmem_rolling._internal.langgraph_internals import step_of
from langmem_rolling.archive import unkept
from langmem_rolling.archive.placing import Listing, Origin
from langmem_rolling.errors import InvalidInputError, WindowTooSmallError
from langmem_rolling.graph import Graph, running_stream
from langmem_rolling.identity.callers import Caller, identify
from langmem_rolling.messages.identity import digest_of, edited_from
from langmem_rolling.messages.providers.limits import Calibration, prompt_tokens
from langmem_rolling.messages.providers.refusals import (
    is_overflow,
    is_stale_thinking,
    is_too_many_bytes,
)
from langmem_rolling.messages.text import role_of
from langmem_rolling.thread.turn import (
    Turn,
    archive,
    limit_for,
    names_checkpoint,
    origin_of,
    run_of,
)
from langmem_rolling.window.attachments import bytes_of
from langmem_rolling.window.fit import Window
from langmem_rolling.window.thinking import stamp
from langmem_rolling.window.tokens import REPLY_PRIMING, Counter

logger = logging.getLogger(__name__)

Handler = Callable[[ModelRequest[Any]], Any]

_SHRINKS = 6
_SHRINK_TO = 0.7
_BYTES_A_TOKEN = 4
_REFITS = 12
_THREADS = 10_000


class RollingMiddleware(AgentMiddleware[AgentState[Any], Any, Any]):
    """What `RollingMemory.middleware()` returns."""

    def __init__(self, core: Core, graph: Graph, name: str) -> None:
        if not (isinstance(name, str) and name) or {":", "|"} & {*name}:
            raise InvalidInputError(f"name must be a string with no : or |, not {name!r:.80}.")
        self._core, self._graph, self._name = core, graph, name
        # By model and thread: one user's odd attachment mustn't shrink everyone's window.
        self._calibrations: Cache[tuple[object, ...], Calibration] = Cache(_THREADS)
        # Replies wait here, by thread and id, until they have passed the agent's redaction.
        # With each go the ids that its state must lose: a refused user's, and an erased thread's.
        self._unarchived: Cache[tuple[str | None, str | None], set[str | None]] = Cache(_THREADS)

    @property
    def name(self) -> str:
        return self._name

    def _wrap_model_call(
        self, request: ModelRequest[Any], handler: Handler
    ) -> Flow[ModelResponse[Any]]:
        model_call, config = ModelCall.of(request), _running_config()
        caller = identify(self._core.settings, config, getattr(request.runtime, "context", None))
        limit = limit_for(self._core, request.model)
        key, calibration = self._calibration(request.model, caller)
        barred: set[str | None] = set()
        turn = Turn(
            caller,
            Listing.of(model_call.conversation),
            self._origin(caller, model_call.conversation, config),
            model_call.system,
            _schemas(request),
            [*model_call.before, *model_call.after],
            request.model,
            calibration.lowered(limit),
            attachment_bytes=calibration.attachment_bytes,
            flush=False,
            emit=running_stream(),
            on_barred=lambda messages: barred.update(message.id for message in messages),
        )
        refusals: list[Exception] = []
        for _ in range(_SHRINKS + _REFITS):
            try:
                window = yield from self._graph.window(turn)
            except WindowTooSmallError:
                if refusals:
                    raise refusals[-1] from None
                if turn.limit == limit:
                    raise
                # A correction is a guess, and no reason to refuse a call.
                turn = replace(turn, limit=limit)
                continue
            # The list is archived now, so asking again takes back nothing that came meanwhile.
            turn = replace(turn, origin=Origin(start=model_call.conversation, edited=False))
            send = partial(handler, _watched(model_call.with_window(window), _check_of(window)))
            try:
                response: ModelResponse[Any] = yield from call(Call(send, send))
                break
            except OutgrownError as grown:
                turn = replace(turn, reserved=turn.reserved + grown.tokens - window.tokens)
            except Exception as error:
                is_last = len(refusals) == _SHRINKS
                if is_last or not (again := _after_refusal(error, window, turn, calibration)):
                    raise
                refusals.append(error)
                turn, calibration = again
        else:
            raise WindowTooSmallError(
                f"Middleware listed after the memory keeps making the request pass {limit} tokens. "
                "List the memory last."
            )

        reply = response.result[0] if response.result else None
        self._calibrations.put(key, calibration.after(window.tokens, prompt_tokens(reply), limit))
        if reply is not None:
            stamp(reply, window, model_call.after)
        if caller.mode != "on":
            unkept.mark(caller.thread_id, response.result)
        elif reply is not None and reply.id is not None:
            self._unarchived.put((caller.thread_id, reply.id), barred)
        return response

    def _after_agent(
        self, state: AgentState[Any], runtime: Runtime[Any]
    ) -> Flow[dict[str, Any] | None]:
        config = _running_config()
        caller = identify(self._core.settings, config, runtime.context)
        if caller.thread_id is None or caller.mode != "on":
            return None
        messages: Sequence[BaseMessage] = state["messages"]
        run, known = run_of(self._core, caller, config), origin_of(self._core, caller, config)
        said = _last_turn(messages)
        popped = {m.id: self._unarchived.pop((caller.thread_id, m.id)) for m in said}
        waiting = {key: ids for key, ids in popped.items() if ids is not None}
        barred = set().union(*waiting.values())
        if barred := barred and barred & {message.id for message in messages}:
            own = _last_turn([message for message in messages if message.id not in barred])
            # A turn that was erased while it ran keeps its messages, to have an answer to give.
            said, barred = (own, barred) if own and role_of(own[0]) == "user" else (said, set())
        origin = Origin(
            "end of turn",
            step=step_of(config) if known.checkpointed and not (run or caller.chain) else None,
            checkpointed=known.checkpointed,
            reply_id=next(iter(waiting), None),
        )
        turn = Turn(caller, Listing.of(said), origin, flush=not (run and run.flushes))
        if (added := (yield from archive(self._core, turn))) and run:
            run.archived = added[-1]
        removals = [RemoveMessage(key) for key in barred if key] if known.checkpointed else []
        return {"messages": removals} if removals else None

    wrap_model_call, awrap_model_call = both(_wrap_model_call)
    after_agent, aafter_agent = both(_after_agent)

    def _calibration(self, model: object, caller: Caller) -> tuple[tuple[object, ...], Calibration]:
        name = str(getattr(model, "model_name", None) or getattr(model, "model", ""))
        key = type(model), name, caller.thread_id or caller.user_id
        known = self._calibrations.get(key)
        if known is None and getattr(model, "use_previous_response_id", False):
            logger.warning(
                "The model has use_previous_response_id=True, so the provider keeps the whole "
                "conversation and max_tokens can't hold. Turn it off."
            )
        return key, known or Calibration()

    def _origin(
        self, caller: Caller, messages: Sequence[BaseMessage], config: RunnableConfig
    ) -> Origin:
        origin = origin_of(self._core, caller, config)
        reply = next((m for m in reversed(messages) if role_of(m) == "assistant"), None)
        is_new = reply and self._unarchived.pop((caller.thread_id, reply.id)) is not None
        if reply and is_new and role_of(messages[-1]) != "user":
            return replace(origin, reply_id=reply.id, rewound=False)
        if origin.start is not None or caller.chain or not names_checkpoint(config):
            return origin
        # The checkpoint that the run names may be the newest, such as one that cleared the state.
        return replace(origin, names_checkpoint=True, step=step_of(config))


def _after_refusal(
    error: Exception, window: Window, turn: Turn, calibration: Calibration
) -> tuple[Turn, Calibration] | None:
    """Return how to ask again, if sending less could mend what the provider refused."""
    if turn.keeps_thinking and is_stale_thinking(error):
        logger.warning("The model refused its earlier thinking. Trying without it.")
        return replace(turn, keeps_thinking=False), calibration
    if not is_overflow(error):
        return None
    size = bytes_of(window.slots)
    if is_too_many_bytes(error) and size > _BYTES_A_TOKEN * window.tokens:
        logger.warning("The model refused %d bytes of attachments. Trying fewer.", size)
        most = int(size * _SHRINK_TO)
        return replace(turn, attachment_bytes=most), replace(calibration, attachment_bytes=most)
    logger.warning("The model refused %d tokens. Trying fewer.", window.tokens)
    most = int(window.tokens * _SHRINK_TO)
    return replace(turn, limit=most), replace(calibration, ceiling=most)


def _check_of(window: Window) -> Callable[[ModelRequest[Any]], None]:
    frame = window.draft.frame

    def check(request: ModelRequest[Any]) -> None:
        if (tokens := _size_of(request, frame.counter)) > frame.limit:
            raise OutgrownError(tokens)

    return check


def _last_turn(messages: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
    users = (at for at in reversed(range(len(messages))) if role_of(messages[at]) == "user")
    return messages[next(users, 0) :]


def _running_config() -> RunnableConfig:
    try:
        return get_config()
    except RuntimeError:
        return {}


@dataclass(frozen=True)
class ModelCall:
    """A request's messages, parted into the conversation and what other middleware slipped in."""

    request: ModelRequest[Any]
    conversation: list[BaseMessage]
    system: list[BaseMessage]
    before: list[BaseMessage]
    """Sent ahead of the current user message, in this call only."""
    after: list[BaseMessage]

    @classmethod
    def of(cls, request: ModelRequest[Any]) -> "ModelCall":
        system: list[BaseMessage] = [request.system_message] if request.system_message else []
        in_state = request.state.get("messages") or []
        messages = _marking_edits(request.messages, in_state)
        if len(messages) <= len(in_state):
            return cls(request, messages, system, [], [])
        ids = {message.id for message in in_state} - {None}
        if not ids or not ids <= {message.id for message in messages}:
            return cls(request, messages, system, [], [])
        last = max(at for at, message in enumerate(messages) if message.id in ids)
        call = cls(request, [], system, [], [])
        for at, message in enumerate(messages):
            role = role_of(message)
            # A result here is the agent's own repair of a malformed call, and it enters the state.
            if message.id in ids or (role == "tool" and call.conversation):
                call.conversation.append(message)
            elif role == "system":
                call.system.append(message)
            else:
                (call.before if at < last else call.after).append(message)
        return call

    def with_window(self, window: Window) -> ModelRequest[Any]:
        """Return the request with the window in place of its messages."""
        messages: list[Any] = window.messages
        at = len(messages) - len(window.slots) + (window.request or 0)
        messages[at:at] = self.before
        # The agent puts its system message in front by itself.
        own = 1 if self.request.system_message else 0
        messages += self.after
        return self.request.override(messages=messages[own:])


def _size_of(request: ModelRequest[Any], counter: Counter) -> int:
    """Count a request as it stands."""
    messages = [*filter(None, [request.system_message]), *request.messages]
    return REPLY_PRIMING + sum(map(counter.message, messages)) + counter.schemas(_schemas(request))


def _schemas(request: ModelRequest[Any]) -> list[Any]:
    wanted = request.response_format
    if wanted is None:
        return request.tools
    if specs := getattr(wanted, "schema_specs", None):
        return [*request.tools, *(spec.json_schema for spec in specs)]
    schema = wanted if isinstance(wanted, type) else getattr(wanted, "schema", wanted)
    return [*request.tools, *(get_args(schema) or [schema])]


def _marking_edits(sent: Sequence[BaseMessage], state: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Mark what other middleware rewrote for this call only, which is no revision."""
    if len(sent) == len(state) and all(map(is_, sent, state)):
        return list(sent)
    originals = {message.id: message for message in state if message.id}
    marked = []
    for message in sent:
        original = originals.get(message.id or "", message)
        is_edited = original is not message and digest_of(original) != digest_of(message)
        marked.append(edited_from(message, digest_of(original)) if is_edited else message)
    return marked


class OutgrownError(GraphBubbleUp):
    """Carries a request's size up to us. Retry and fallback middleware let its kind pass."""

    def __init__(self, tokens: int) -> None:
        super().__init__(tokens)
        self.tokens = tokens


Check = Callable[[ModelRequest[Any]], None]


def _watched(request: ModelRequest[Any], check: Check) -> ModelRequest[Any]:
    """Return the request, such that each one that inner middleware makes from it is checked.

    A deep agent adds its skills and memory files to the prompt after us, wherever we are listed.
    """
    copy = object.__new__(_WatchedRequest)
    vars(copy).update(vars(request), _check=check)
    return copy


class _WatchedRequest(ModelRequest[Any]):
    _check: Check

    def override(self, **overrides: Any) -> ModelRequest[Any]:
        changed = super().override(**overrides)
        if (check := getattr(self, "_check", None)) is not None:
            object.__setattr__(changed, "_check", check)
            check(changed)
        return changed
