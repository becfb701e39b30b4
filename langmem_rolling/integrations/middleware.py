"""The memory as agent middleware: it bounds each model call, and leaves the state alone."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config
from langgraph.runtime import Runtime

from langmem_rolling.archive.threads import open_thread
from langmem_rolling.archive.writing import Intent, finish
from langmem_rolling.cache import Cache
from langmem_rolling.errors import WindowTooSmallError
from langmem_rolling.flow import Call, Flow, arun, call, run
from langmem_rolling.graph.builder import Graph
from langmem_rolling.graph.caller import Caller, identify
from langmem_rolling.graph.request import Request
from langmem_rolling.graph.run import prepare
from langmem_rolling.integrations.model_call import ModelCall
from langmem_rolling.messages.text import role_of
from langmem_rolling.models import is_overflow
from langmem_rolling.parts import Parts
from langmem_rolling.window.calibration import Calibration

logger = logging.getLogger(__name__)

Handler = Callable[[ModelRequest[Any]], Any]

_SHRINKS = 6
_SHRINK_TO = 0.7
_RUNNING_TURNS = 10_000
_MODELS = 64


class RollingMiddleware(AgentMiddleware[AgentState[Any], Any, Any]):
    """What `RollingMemory.middleware()` returns."""

    def __init__(self, parts: Parts, graph: Graph) -> None:
        self._parts, self._graph = parts, graph
        self._calibrations: Cache[tuple[object, ...], Calibration] = Cache(_MODELS)
        # Replies wait here, by thread and id, until they have passed the agent's redaction.
        self._unarchived: Cache[tuple[str | None, str | None], bool] = Cache(_RUNNING_TURNS)

    @property
    def name(self) -> str:
        """A deep agent gives up its own summariser only to middleware of this name."""
        return "SummarizationMiddleware"

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return run(self._call_model(request, handler))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        return await arun(self._call_model(request, handler))

    def after_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        run(self._archive_reply(state["messages"], runtime))

    async def aafter_agent(self, state: AgentState[Any], runtime: Runtime[Any]) -> None:
        await arun(self._archive_reply(state["messages"], runtime))

    def _call_model(self, asked: ModelRequest[Any], handler: Handler) -> Flow[ModelResponse[Any]]:
        model_call, config = ModelCall.of(asked), _running_config()
        caller = identify(config, getattr(asked.runtime, "context", None))
        limit = self._parts.limit(asked.model)
        model, calibration = self._calibration(asked.model)
        request = Request(
            model_call.conversation,
            caller.thread_id,
            caller.user_id,
            caller.chain,
            model_call.system,
            model_call.schemas,
            [*model_call.before, *model_call.after],
            asked.model,
            calibration.lowered(limit),
            intent=self._intent(caller, model_call.conversation, config),
        )
        try:
            window = yield from prepare(self._graph, request)
        except WindowTooSmallError:
            if request.limit == limit:
                raise
            # A correction is a guess, and no reason to refuse a call.
            window = yield from prepare(self._graph, replace(request, limit=limit))

        for shrinks_left in reversed(range(_SHRINKS + 1)):
            send = partial(handler, model_call.with_window(window))
            try:
                response: ModelResponse[Any] = yield from call(Call(send, send))
                break
            except Exception as error:
                if not (shrinks_left and is_overflow(error)):
                    raise
                logger.warning("The model refused %d tokens. Trying fewer.", window.tokens)
                smaller = int(window.tokens * _SHRINK_TO)
                calibration = replace(calibration, ceiling=smaller)
                try:
                    window = yield from prepare(self._graph, replace(request, limit=smaller))
                except WindowTooSmallError:
                    raise error from None

        reply = response.result[0] if response.result else None
        usage = getattr(reply, "usage_metadata", None) or {}
        calibration = calibration.after(window.tokens, usage.get("input_tokens"), limit)
        self._calibrations.put(model, calibration)
        if reply is not None and reply.id is not None:
            self._unarchived.put((caller.thread_id, reply.id), True)
        return response

    def _archive_reply(self, messages: Sequence[BaseMessage], runtime: Runtime[Any]) -> Flow[None]:
        caller = identify(_running_config(), runtime.context)
        if caller.thread_id is None:
            return
        turn = _last_turn(messages)
        ours = [at for at, m in enumerate(turn) if self._unarchived.pop((caller.thread_id, m.id))]
        with self._parts.database.write() as session:
            thread = open_thread(session, caller.thread_id, caller.user_id, caller.chain)
            finish(session, thread, turn, min(ours, default=None), self._parts.settings.now())
        if self._parts.settings.background:
            yield from self._parts.embed(thread.scope)

    def _calibration(self, model: object) -> tuple[tuple[object, ...], Calibration]:
        key = type(model), str(getattr(model, "model_name", None) or getattr(model, "model", ""))
        known = self._calibrations.get(key)
        if known is None and getattr(model, "use_previous_response_id", False):
            logger.warning(
                "The model has use_previous_response_id=True, so the provider keeps the whole "
                "conversation and max_tokens can't hold. Turn it off."
            )
        return key, known or Calibration()

    def _intent(
        self, caller: Caller, messages: Sequence[BaseMessage], config: RunnableConfig
    ) -> Intent:
        """Tell a turn that goes on, maybe beside another worker's, from a step back in time."""
        replies = (m for m in reversed(messages) if role_of(m) == "assistant")
        reply = next(replies, None)
        waited = reply and self._unarchived.pop((caller.thread_id, reply.id))
        if waited and role_of(messages[-1]) != "user":
            return "extend"
        return "rewind" if config.get("metadata", {}).get("checkpoint_id") else "unknown"


def _last_turn(messages: Sequence[BaseMessage]) -> Sequence[BaseMessage]:
    users = (at for at in reversed(range(len(messages))) if role_of(messages[at]) == "user")
    return messages[next(users, 0) :]


def _running_config() -> RunnableConfig:
    try:
        return get_config()
    except RuntimeError:
        return {}
