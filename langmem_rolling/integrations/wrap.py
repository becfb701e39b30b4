"""A chat model with memory, for a hand-built graph or a chain."""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

from langchain_core.language_models import LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage, message_chunk_to_message
from langchain_core.runnables import Runnable, RunnableConfig
from pydantic_core import to_json

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Call, Flow, arun, run
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.graph import Graph
from langmem_rolling.identity.callers import running_caller
from langmem_rolling.integrations.retrying import Accepted, send, with_each_model
from langmem_rolling.integrations.runnable import messages_in
from langmem_rolling.messages.providers.limits import bound_options, unwrapped
from langmem_rolling.messages.providers.models import Model, resolve_model
from langmem_rolling.messages.providers.thinking import thinking_of
from langmem_rolling.thread.conversation import Kind
from langmem_rolling.thread.open_thread import ModelCall, config_in_run, model_call
from langmem_rolling.window.fit import Window
from langmem_rolling.window.thinking import note_served

_FORMATS = ("response_format", "output_config", "output_format", "response_json_schema", "format")


@dataclass(eq=False, repr=False)
class WrappedModel(Runnable[LanguageModelInput, Any]):
    """What `RollingMemory.wrap()` returns. It is called as the model is."""

    _core: Core
    _graph: Graph
    model: Runnable[Any, Any]
    _system: Sequence[BaseMessage]
    _kind: Kind | None
    name: str | None = "RollingMemory"

    @property
    def profile(self) -> Any:
        return getattr(unwrapped(self.model), "profile", None)

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> "WrappedModel":
        """Return the model with tools, whose schemas count towards the limit."""
        return replace(self, model=self._method("bind_tools")(tools, **options))

    def with_structured_output(self, schema: Any = None, **options: Any) -> "WrappedModel":
        """Return the model with a schema for its answer, which counts towards the limit."""
        return replace(self, model=self._method("with_structured_output")(schema, **options))

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return run(self._invoke(input, config, kwargs))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await arun(self._invoke(input, config, kwargs))

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[Any]:
        asked, accepted = run(self._open_stream(input, config, kwargs))
        chunks, rest = accepted.response
        yield from chunks[:]
        for chunk in rest:
            chunks.append(chunk)
            yield chunk
        run(self._close_stream(asked, accepted, chunks))

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        asked, accepted = await arun(self._open_stream(input, config, kwargs))
        chunks, rest = accepted.response
        for chunk in chunks[:]:
            yield chunk
        async for chunk in rest:
            chunks.append(chunk)
            yield chunk
        await arun(self._close_stream(asked, accepted, chunks))

    def _invoke(self, given: Any, config: RunnableConfig | None, kwargs: Any) -> Flow[Any]:
        def sending(model: Model, window: Window) -> Call[Any]:
            messages, options = _marked(model, window, kwargs)
            forms = model.invoke, model.ainvoke
            return Call(*(partial(form, messages, config, **options) for form in forms))  # type: ignore[arg-type]

        asked, accepted = yield from self._send(given, config, kwargs, sending)
        accepted.learn_from(reply := _reply_in(accepted.response))
        yield from asked.keep([reply])
        return accepted.response

    def _open_stream(
        self, given: Any, config: RunnableConfig | None, kwargs: Any
    ) -> Flow[tuple[ModelCall, Accepted[Any]]]:
        """A provider refuses a window before the first chunk, so that one is fetched here."""

        def start(model: Model, window: Window) -> object:
            messages, options = _marked(model, window, kwargs)
            stream = iter(model.stream(messages, config, **options))
            return [chunk for chunk in [next(stream, None)] if chunk is not None], stream

        async def astart(model: Model, window: Window) -> object:
            messages, options = _marked(model, window, kwargs)
            stream = aiter(model.astream(messages, config, **options))
            return [chunk for chunk in [await anext(stream, None)] if chunk is not None], stream

        return self._send(
            given, config, kwargs, lambda *both: Call(partial(start, *both), partial(astart, *both))
        )

    def _close_stream(
        self, asked: ModelCall, accepted: Accepted[Any], chunks: list[Any]
    ) -> Flow[None]:
        if not chunks:
            return
        # A message comes in parts, and a parsed answer as ever fuller copies.
        parts = [part for chunk in chunks if (part := _message_in(chunk))]
        reply = message_chunk_to_message(reduce(add, parts)) if parts else _reply_in(chunks[-1])
        accepted.learn_from(reply)
        parsed = [x["parsed"] for x in chunks if parts and isinstance(x, dict) and x.get("parsed")]
        if thinking_of(reply):
            # The caller joins the chunks into a reply of their own, which has no stamp.
            note_served(accepted.window, self._core.served)
        yield from asked.keep([_reply_in(parsed[-1]) if parsed else reply])

    def _send(
        self,
        given: Any,
        config: RunnableConfig | None,
        kwargs: Mapping[str, Any],
        sending: Callable[[Model, Window], Call[Any]],
    ) -> Flow[tuple[ModelCall, Accepted[Any]]]:
        core, run_config = self._core, config_in_run(config)

        def attempt(model: Model) -> Flow[tuple[ModelCall, Accepted[Any]]]:
            options = bound_options(model) | dict(kwargs)
            formats = [
                options[key] for key in _FORMATS if isinstance(options.get(key), Mapping | type)
            ]
            asked = model_call(
                core,
                running_caller(core.settings, run_config),
                run_config,
                messages_in(given),
                self._kind,
                system=self._system,
                schemas=[*(options.get("tools") or ()), *formats],
            )
            turn, callbacks = asked.for_model(model, kwargs), run_config["callbacks"]
            return asked, (
                yield from send(core, self._graph, turn, partial(sending, model), callbacks)
            )

        return with_each_model(self.model, run_config, attempt)

    def _method(self, name: str) -> Callable[..., Runnable[Any, Any]]:
        method: Callable[..., Runnable[Any, Any]] | None = getattr(self.model, name, None)
        if method is None:
            raise InvalidInputError(f"The wrapped {type(self.model).__name__} has no {name}.")
        return method


def model_to_wrap(model: object) -> Runnable[Any, Any]:
    """Read `wrap`'s argument."""
    model = resolve_model(model) if isinstance(model, str) else model
    if not isinstance(model, Runnable) or isinstance(model, WrappedModel):
        raise InvalidInputError(
            f'wrap takes a chat model or its "provider:name", not a {type(model).__name__}.'
        )
    return model


def _marked(
    model: Model, window: Window, options: dict[str, Any]
) -> tuple[list[BaseMessage], dict[str, Any]]:
    return window.marked(window.messages, window.draft.frame.schemas, options, model)


def _message_in(output: object) -> BaseMessage | None:
    raw = output.get("raw") if isinstance(output, dict) else output
    return raw if isinstance(raw, BaseMessage) else None


def _reply_in(output: object) -> BaseMessage:
    """Return a model's output as the message to archive. A parsed answer is kept as JSON."""
    if isinstance(output, BaseMessage):
        return output
    if isinstance(output, dict) and (raw := _message_in(output)) and output.get("parsed") is None:
        return raw
    parsed = output["parsed"] if isinstance(output, dict) and _message_in(output) else output
    return AIMessage(parsed if isinstance(parsed, str) else to_json(parsed, fallback=str).decode())
