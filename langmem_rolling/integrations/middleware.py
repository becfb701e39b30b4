"""The memory as agent middleware: it bounds each model call, and trims no state."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, get_args

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ModelRequest,
    ModelResponse,
    ToolCallRequest,
)
from langchain_core.messages import RemoveMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config
from langgraph.runtime import Runtime

from langmem_rolling._internal import flow
from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Call, Flow, both
from langmem_rolling.errors import InvalidInputError, OwnershipError
from langmem_rolling.graph import Graph
from langmem_rolling.identity.callers import Caller, identify
from langmem_rolling.identity.ownership import check_owner, is_erased
from langmem_rolling.integrations.retrying import OutgrownError, send, with_each_model
from langmem_rolling.messages.providers.caching import without_our_marks
from langmem_rolling.messages.providers.limits import (
    input_limit,
    may_defer_tools,
    readers_of,
    refuse_server_state,
)
from langmem_rolling.messages.providers.models import as_configured
from langmem_rolling.storage import threads
from langmem_rolling.thread.conversation import Kind
from langmem_rolling.thread.open_thread import end_of_agent, model_call
from langmem_rolling.thread.turn import limit_for
from langmem_rolling.window.fit import Window
from langmem_rolling.window.tokens import REPLY_PRIMING

Handler = Callable[[ModelRequest[Any]], Any]

_NOT_RUN = "This call was not run, since the user has not approved it."


class RollingMiddleware(AgentMiddleware[AgentState[Any], Any, Any]):
    """What `RollingMemory.middleware()` returns."""

    def __init__(self, core: Core, graph: Graph, name: str, kind: Kind | None) -> None:
        if not (isinstance(name, str) and name) or {":", "|"} & {*name}:
            raise InvalidInputError(f"name must be a string with no : or |, not {name!r:.80}.")
        self._core, self._graph, self._name, self._kind = core, graph, name, kind

    @property
    def name(self) -> str:
        return self._name

    def _wrap_model_call(
        self, request: ModelRequest[Any], handler: Handler
    ) -> Flow[ModelResponse[Any]]:
        def attempt(model: Any) -> Flow[ModelResponse[Any]]:
            return self._ask(request.override(model=model), handler, model)

        # Later middleware is left the caller's own model, unless a fallback reads less.
        reader = as_configured(request.model, config := _running_config())
        limits = filter(None, map(input_limit, readers_of(reader)[1:]))
        if any(limit < limit_for(self._core, reader) for limit in limits):
            return with_each_model(reader, config, attempt)
        return self._ask(request, handler, reader)

    def _ask(
        self, request: ModelRequest[Any], handler: Handler, reader: object
    ) -> Flow[ModelResponse[Any]]:
        config, system = _running_config(), list(filter(None, [request.system_message]))
        asked = model_call(
            self._core,
            identify(self._core.settings, config, getattr(request.runtime, "context", None)),
            config,
            request.messages,
            self._kind,
            system=system,
            schemas=_schemas(request),
            agent_state=request.state.get("messages") or [],
        )

        def sending(window: Window) -> Call[ModelResponse[Any]]:
            # The agent puts its system message in front by itself.
            messages: list[Any] = window.messages[len(system) :]
            go = partial(handler, _watched(request.override(messages=messages), window, reader))
            return Call(go, go)

        turn = replace(asked.for_model(reader, request.model_settings), flush=False)
        accepted = yield from send(self._core, self._graph, turn, sending)
        accepted.learn_from(next(iter(accepted.response.result), None))
        yield from asked.keep(accepted.response.result)
        return accepted.response

    def _wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]
    ) -> Flow[Any]:
        """Run no tool for a user who resumes another's thread. Their next step is refused."""
        config, call = _running_config(), request.tool_call
        caller = identify(self._core.settings, config, getattr(request.runtime, "context", None))
        try:
            if caller.user_id is not None and caller.thread_id:
                self._check_owner(caller)
        except OwnershipError:
            # Raising would leave the call approved, for the owner's next resume to run.
            return ToolMessage(_NOT_RUN, name=call["name"], tool_call_id=call["id"], status="error")
        go = partial(handler, request)
        return (yield from flow.call(Call(go, go)))

    def _check_owner(self, caller: Caller) -> None:
        with self._core.database.read() as session:
            thread = threads.find(session, caller.thread_id or "")
            if thread and caller.user_id != thread.user_id and not is_erased(session, thread):
                check_owner(thread, caller.user_id)

    def _after_agent(
        self, state: AgentState[Any], runtime: Runtime[Any]
    ) -> Flow[dict[str, Any] | None]:
        if self._kind == "aside":
            return None
        config, messages = _running_config(), state["messages"]
        caller = identify(self._core.settings, config, runtime.context)
        barred = yield from end_of_agent(self._core, caller, config, messages, self._kind)
        return {"messages": [RemoveMessage(key) for key in barred if key]} if barred else None

    wrap_model_call, awrap_model_call = both(_wrap_model_call)
    wrap_tool_call, awrap_tool_call = both(_wrap_tool_call)
    after_agent, aafter_agent = both(_after_agent)


def _running_config() -> RunnableConfig:
    try:
        return get_config()
    except RuntimeError:
        return {}


def _schemas(request: ModelRequest[Any]) -> list[Any]:
    wanted = request.response_format
    if wanted is None:
        return request.tools
    if specs := getattr(wanted, "schema_specs", None):
        return [*request.tools, *(spec.json_schema for spec in specs)]
    schema = wanted if isinstance(wanted, type) else getattr(wanted, "schema", wanted)
    return [*request.tools, *(get_args(schema) or [schema])]


def _watched(request: ModelRequest[Any], window: Window, reader: object) -> ModelRequest[Any]:
    """Return the request with its cache marks, and such that we see what is made from it.

    A deep agent adds its skills, memory files and cache marks after us, wherever we are listed.
    """
    system = list(filter(None, [request.system_message]))
    messages, options = window.marked(
        [*system, *request.messages], request.tools, request.model_settings, reader
    )
    marked = {
        "messages": messages[len(system) :],
        "system_message": messages[0] if system else None,
    }
    watched = object.__new__(_WatchedRequest)
    vars(watched).update(vars(request), **marked, model_settings=options, _window=window)
    return watched


class _WatchedRequest(ModelRequest[Any]):
    _window: Window

    def override(self, **overrides: Any) -> ModelRequest[Any]:
        changed = super().override(**overrides)
        if (window := getattr(self, "_window", None)) is None:
            return changed
        reader = as_configured(changed.model, _running_config())
        refuse_server_state(reader, changed.model_settings)
        frame = window.draft.frame
        counter, schemas = frame.counter, _schemas(changed)
        messages = without_our_marks([*filter(None, [changed.system_message]), *changed.messages])
        tokens = REPLY_PRIMING + sum(map(counter.message, messages))
        is_alike = may_defer_tools(reader) == may_defer_tools(frame.reader)
        tokens += (counter if is_alike else counter.for_model(reader)).schemas(schemas)
        if tokens > (limit := min(frame.limit, input_limit(reader) or frame.limit)):
            raise OutgrownError(tokens, limit)
        return _watched(changed, window, reader)
