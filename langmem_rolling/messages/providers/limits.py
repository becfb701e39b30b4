"""How much a model reads: by its profile, and by what its provider reports and refuses."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableParallel, RunnableSequence, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase

from langmem_rolling.errors import InvalidInputError
from langmem_rolling.messages.providers import blocks
from langmem_rolling.settings import DEFAULT_LIMIT

logger = logging.getLogger(__name__)

MOST_BYTES = 20_000_000
"""Past this, older attachments go. Anthropic refuses a request of 32 MB, and others of 20 MB."""

_OLLAMA_DEFAULT = 4_096
_DEFERRING_CLIENTS = ("langchain_anthropic", "langchain_openai", "langchain_core")
_OWN_BLOCKS = {"text", "refusal", *blocks.REASONING, *blocks.CALLS}
_MOST_RATIO = 2.0
# A correction may stem from one odd message, so it wears off unless it is seen again.
_WEARS_OFF = 0.995
_FAR_BELOW = 0.75


@dataclass(frozen=True)
class Calibration:
    """What is known of one model. It only ever lowers a limit."""

    ratio: float = 1.0
    """The provider's count over ours."""
    ceiling: float | None = None
    """A size, by our count, that the model accepted after it refused a larger one."""
    attachment_bytes: int | None = None
    """The same for the attachments of one request."""
    takes_marks: bool = True
    """False once the provider has refused a cache mark."""

    def lowered(self, limit: int) -> int:
        return int(min(limit / self.ratio, self.ceiling or limit))

    def after(self, counted: int, reported: int | None, limit: int) -> "Calibration":
        """Return the calibration after a call that was accepted."""
        ratio = max(1.0, self.ratio * _WEARS_OFF)
        # In a small window, what a provider adds to every request would pass for a ratio.
        if reported and counted > limit // 4:
            seen = reported / counted
            was_odd = seen < ratio * _FAR_BELOW
            ratio = min(max(1.0 if was_odd else ratio, seen), _MOST_RATIO)
        ceiling = self.ceiling and self.ceiling / _WEARS_OFF
        ceiling = ceiling if ceiling and ceiling < limit else None
        most_bytes = self.attachment_bytes and int(self.attachment_bytes / _WEARS_OFF)
        return Calibration(ratio, ceiling, most_bytes, self.takes_marks)


def prompt_tokens(reply: BaseMessage | None) -> int | None:
    """Return the provider's count of a request, unless it includes what its own tools fetched."""
    usage = getattr(reply, "usage_metadata", None)
    if reply is None or not usage:
        return None
    metadata = reply.additional_kwargs | reply.response_metadata
    raw = metadata.get("usage") or metadata.get("token_usage")
    counts = raw if isinstance(raw, dict) else {}
    server_calls = counts.get("server_tool_use")
    kinds = map(blocks.kind_of, reply.content) if isinstance(reply.content, list) else ()
    has_fetched = (
        (isinstance(server_calls, dict) and any(server_calls.values()))
        or len(counts.get("iterations") or ()) > 1
        or any(counts.get(key) for key in ("num_search_queries", "num_sources_used"))
        or any(metadata.get(key) for key in ("grounding_metadata", "citations", "annotations"))
        or not _OWN_BLOCKS.issuperset(kinds)
    )
    return None if has_fetched else usage.get("input_tokens")


def input_limit(model: object) -> int | None:
    """Return how many tokens a model reads, where its profile or its context's size says."""
    profile = getattr(unwrapped(model), "profile", None)
    limit = profile.get("max_input_tokens") if isinstance(profile, dict) else None
    known = (limit, _room_in_context(model))
    return min((size for size in known if isinstance(size, int) and size > 0), default=None)


def _room_in_context(model: object) -> int | None:
    """Ollama's `num_ctx` holds the prompt and the answer. Past it, Ollama cuts without a word."""
    fields = getattr(unwrapped(model), "__dict__", {})
    if "num_ctx" not in fields:
        return None
    options = bound_options(model).get("options") or fields
    size, answer = options.get("num_ctx"), options.get("num_predict")
    if not isinstance(size, int):
        if str(fields.get("model")).endswith("cloud"):
            return None
        _warn_of_unknown_context()
        size = _OLLAMA_DEFAULT
    return size - min(answer if isinstance(answer, int) and answer > 0 else size // 8, size // 2)


@cache
def _warn_of_unknown_context() -> None:
    logger.warning(
        "The Ollama model has no num_ctx, so it is sent no more than its server's default of %d "
        "tokens holds. Set num_ctx on the model to send more.",
        _OLLAMA_DEFAULT,
    )


def unwrapped(model: object) -> object:
    """Look through `bind`, `with_retry`, `with_fallbacks` and `with_structured_output`."""
    return _layers(model)[-1]


def name_of(model: object) -> str:
    """Return the name by which a chat model's provider knows it."""
    fields = getattr(model, "__dict__", {})
    keys = ("base_model_id", "model_name", "model_id", "model", "deployment_name")
    return next((name for key in keys if isinstance(name := fields.get(key), str) and name), "")


def may_defer_tools(model: object) -> bool:
    """Only Claude and OpenAI's models search for tools. Other clients send every schema."""
    inner = unwrapped(model)
    package = type(inner).__module__.partition(".")[0]
    is_other = package.startswith("langchain_") and package not in _DEFERRING_CLIENTS
    return not is_other or "claude" in name_of(inner)


def bound_options(model: object) -> dict[str, Any]:
    """Return the options that every call of a model is given, such as its tools."""
    bindings = (x for x in reversed(_layers(model)) if isinstance(x, RunnableBindingBase))
    return {key: value for binding in bindings for key, value in binding.kwargs.items()}


def own_options(model: object) -> dict[str, Any]:
    """Return all that a model is set to send with a call: its fields, and what is bound to it."""
    fields = getattr(unwrapped(model), "__dict__", {})
    options = {**fields, **(fields.get("model_kwargs") or {}), **bound_options(model)}
    return options | dict(options.get("extra_body") or {})


def takes_options(model: object) -> bool:
    """Tell whether a call's options reach the model. With `include_raw=True` they don't."""
    return not any(isinstance(layer, RunnableParallel) for layer in _layers(model))


def readers_of(model: object) -> list[object]:
    """Return the chat models that a runnable may hand its input to: its own, then any fallbacks."""
    *outer, inmost = _layers(model)
    fallbacks = [x for layer in outer for x in vars(layer).get("fallbacks", ())]
    return [inmost, *(reader for fallback in fallbacks for reader in readers_of(fallback))]


def refuse_server_state(model: object, options: Mapping[str, Any]) -> None:
    """Raise if OpenAI would keep the conversation itself, and read more than it is sent."""
    given = own_options(model) | dict(options) | dict(options.get("extra_body") or {})
    for name in ("use_previous_response_id", "previous_response_id", "conversation"):
        if given.get(name):
            raise InvalidInputError(
                f"The model is given {name}, so its provider keeps the conversation and reads all "
                "of it. Neither max_tokens nor forget could hold. Leave that option out: the "
                "memory sends what the model needs."
            )


def _layers(model: object) -> list[object]:
    """Return a runnable and those inside it that are handed its input, the model last."""
    inner: object = None
    if isinstance(model, RunnableBindingBase):
        inner = model.bound
    elif isinstance(model, RunnableSequence):
        inner = model.first
    elif isinstance(model, RunnableWithFallbacks):
        inner = model.runnable
    elif isinstance(model, RunnableParallel):
        inner = model.steps__.get("raw")
    return [model] if inner is None else [model, *_layers(inner)]


def window_limit(max_tokens: int | Literal["model"], own: object, reader: object = None) -> int:
    """Return the limit of a window for the model that will read it.

    Where that isn't known, our own model stands for it, unless `max_tokens` was raised on purpose.
    """
    if max_tokens != "model":
        if reader is None and max_tokens > DEFAULT_LIMIT:
            return max_tokens
        return min(max_tokens, input_limit(own if reader is None else reader) or max_tokens)
    if reads := input_limit(reader) or input_limit(own):
        return reads
    raise InvalidInputError(
        'max_tokens="model" needs a model whose profile gives max_input_tokens. '
        "Set the model's `profile`, or give max_tokens as a number."
    )
