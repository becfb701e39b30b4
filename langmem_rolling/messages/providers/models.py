"""Calls to the memory's own chat model, summariser and retrievers."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, ensure_config
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import merge_configs, var_child_runnable_config
from langchain_core.runnables.configurable import DynamicRunnable
from langgraph.constants import TAG_HIDDEN, TAG_NOSTREAM

from langmem_rolling._internal import telemetry
from langmem_rolling._internal.flow import Call
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.messages.providers.limits import unwrapped
from langmem_rolling.messages.providers.refusals import status_of

Model = Runnable[Any, Any]


def resolve_model(model: object, option: str = "model") -> Model | None:
    """Return the chat model that an option is or names."""
    if model is None or isinstance(model, Runnable):
        return model
    if not isinstance(model, str):
        raise InvalidInputError(
            f'model must be a chat model, "provider:name" or None, not {type(model).__name__}.'
        )
    if "://" in model:
        # It isn't shown, since a URL may hold a password.
        raise InvalidInputError(
            f"{option} must not be a URL. A database's URL goes in `database=`."
        )
    from langchain.chat_models import init_chat_model

    try:
        return init_chat_model(model)
    except Exception as error:
        raise InvalidInputError(f"Can't set up the {option} {model!r}: {error}") from error


def as_configured(model: Any, config: RunnableConfig) -> Any:
    """Return the model that a configurable one stands for in a run."""
    if isinstance(model, DynamicRunnable):
        chosen, _ = model.prepare(config)
        return chosen.with_config(model.config) if model.config else chosen
    if type(model).__name__ == "_ConfigurableModel":
        # It is what `init_chat_model` returns, and has no public way to say.
        return model._model(config)
    if isinstance(model, RunnableBindingBase):
        inner = as_configured(model.bound, merge_configs(model.config, config))
        return model if inner is model.bound else model.model_copy(update={"bound": inner})
    return model


def ask(
    model: Model,
    prompt: object,
    purpose: str,
    timeout: float,
    configurable: Mapping[str, Any] | None = None,
) -> Call[Any]:
    """Return a call that callbacks and tracing see, and that no token stream does."""
    config: RunnableConfig = {
        "run_name": f"langmem_rolling.{purpose}",
        "tags": [TAG_NOSTREAM, TAG_HIDDEN, "langmem_rolling"],
        "metadata": {**ensure_config()["metadata"], **telemetry.attribution()},
    }
    if configurable:
        config["configurable"] = dict(configurable)

    def invoke() -> Any:
        if isinstance(model, RunnableLambda) and not hasattr(model, "func"):
            # It is async only. A call with a time limit has a thread of its own, with no loop.
            return asyncio.run(asyncio.wait_for(ainvoke(), timeout))
        with _out_of_streams(), telemetry.timed_call(purpose):
            return _counted(model.invoke(prompt, config), purpose)

    async def ainvoke() -> Any:
        with _out_of_streams(), telemetry.timed_call(purpose):
            return _counted(await model.ainvoke(prompt, config), purpose)

    return Call(invoke, ainvoke if _is_async(model) else None, timeout)


def _counted(answer: Any, purpose: str) -> Any:
    if isinstance(answer, AIMessage) and (usage := answer.usage_metadata):
        for kind, tokens in (("input", usage["input_tokens"]), ("output", usage["output_tokens"])):
            telemetry.model_tokens.add(tokens, {"purpose": purpose, "type": kind})
    return answer


@contextmanager
def _out_of_streams() -> Iterator[None]:
    """Hide from a call the handlers that feed its caller's streams. Some of them ignore our tags.

    `stream=False` would do, but some clients reject it and others send it to their provider.
    """

    def others(handlers: list[BaseCallbackHandler]) -> list[BaseCallbackHandler]:
        return [handler for handler in handlers if not hasattr(handler, "tap_output_aiter")]

    running = var_child_runnable_config.get() or {}
    callbacks = running.get("callbacks")
    if isinstance(callbacks, BaseCallbackManager):
        callbacks = callbacks.copy()
        callbacks.handlers = others(callbacks.handlers)
        callbacks.inheritable_handlers = others(callbacks.inheritable_handlers)
    else:
        callbacks = callbacks and others(callbacks)
    token = var_child_runnable_config.set(running | {"callbacks": callbacks})
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


def _is_async(model: Model) -> bool:
    """Tell whether a model has an async form of its own.

    The inherited one takes one of asyncio's few threads, and keeps it past any time-out.
    """
    inner = unwrapped(model)
    for base, form in ((BaseChatModel, "_agenerate"), (BaseRetriever, "_aget_relevant_documents")):
        if isinstance(inner, base):
            return any(getattr(type(inner), f) is not getattr(base, f) for f in ("ainvoke", form))
    if isinstance(model, RunnableLambda):
        return hasattr(model, "afunc")
    return type(model).ainvoke is not Runnable.ainvoke


def describe(error: BaseException) -> str:
    """Name a failure for the log. Its text is left out, since it may quote the conversation."""
    status = status_of(error)
    return type(error).__name__ + (f" {status}" if status else "")
