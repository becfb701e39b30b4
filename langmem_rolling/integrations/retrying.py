"""Sends a window to a model, and another if the provider refuses it or a fallback takes over."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Generic, NamedTuple, TypeVar

from langchain_core.callbacks import Callbacks
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableBinding, RunnableConfig, RunnableWithFallbacks
from langgraph.errors import GraphBubbleUp

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Call, Flow, call
from langmem_rolling.archive.placing import Origin
from langmem_rolling.errors import WindowTooSmallError
from langmem_rolling.graph import Graph
from langmem_rolling.messages.providers import refusals
from langmem_rolling.messages.providers.caching import style_of
from langmem_rolling.messages.providers.limits import Calibration, name_of, prompt_tokens, unwrapped
from langmem_rolling.messages.providers.models import as_configured
from langmem_rolling.thread.turn import Turn, limit_for
from langmem_rolling.window.attachments import bytes_of
from langmem_rolling.window.fit import Window
from langmem_rolling.window.thinking import stamp

logger = logging.getLogger(__name__)

T = TypeVar("T")

_SHRINKS = 6
_SHRINK_TO = 0.7
_BYTES_A_TOKEN = 4
_REFITS = 12


class OutgrownError(GraphBubbleUp):
    """Carries a request's size up to us. Retry and fallback middleware let its kind pass."""

    def __init__(self, tokens: int, limit: int) -> None:
        super().__init__(tokens, limit)
        self.tokens = tokens
        self.limit = limit
        """That of the model which the request is now for."""


class Accepted(NamedTuple, Generic[T]):
    """A model's response, and the window that it took."""

    response: T
    window: Window
    learn_from: Callable[[BaseMessage | None], None]
    """Takes the whole reply, to read the provider's count and to stamp its thinking."""


def with_each_model(
    model: Any, config: RunnableConfig, attempt: Callable[[Any], Flow[T]]
) -> Flow[T]:
    """Try a model and then its fallbacks, so that each is given a window of its own."""
    model = as_configured(model, config)
    chain = model.bound if type(model) is RunnableBinding else model
    if not isinstance(chain, RunnableWithFallbacks) or chain.exception_key:
        return (yield from attempt(model))
    errors = []
    for each in chain.runnables:
        bound = each if chain is model else model.model_copy(update={"bound": each})
        try:
            return (yield from with_each_model(bound, config, attempt))
        except (GraphBubbleUp, GeneratorExit):
            raise
        except chain.exceptions_to_handle as error:
            errors.append(error)
    raise errors[0]


def send(
    core: Core,
    graph: Graph,
    turn: Turn,
    sending: Callable[[Window], Call[T]],
    callbacks: Callbacks = None,
) -> Flow[Accepted[T]]:
    """Call the turn's model until it takes a window."""
    limit, model = limit_for(core, turn.model), unwrapped(turn.model)
    key = type(model), name_of(model), turn.caller.thread_id or turn.caller.user_id
    calibration = core.calibrations.get(key) or Calibration()
    turn = replace(
        turn,
        limit=calibration.lowered(limit),
        attachment_bytes=calibration.attachment_bytes,
        marks_cache=turn.marks_cache and calibration.takes_marks,
    )
    refused: list[Exception] = []
    for _ in range(_SHRINKS + _REFITS):
        try:
            window = yield from graph.window(turn, callbacks)
        except WindowTooSmallError:
            if refused:
                raise refused[-1] from None
            if turn.limit == limit:
                raise
            # A correction is a guess, and no reason to refuse a call.
            turn = replace(turn, limit=limit)
            continue
        try:
            response = yield from call(sending(window))
            break
        except OutgrownError as grown:
            turn = replace(turn, reserved=turn.reserved + max(0, grown.tokens - window.tokens))
            if grown.limit < window.draft.frame.limit:
                turn = replace(turn, limit=grown.limit, larger_limit=max(turn.larger_limit, limit))
        except Exception as error:
            is_last = len(refused) == _SHRINKS
            if is_last or not (again := _after_refusal(error, window, turn, calibration)):
                raise
            refused.append(error)
            turn, calibration = again
        if turn.origin.kind == "conversation":
            # The list is archived now, so asking again takes back nothing that came meanwhile.
            start = [item.message for item in turn.listing.items]
            turn = replace(turn, origin=Origin(start=start, edited=False))
    else:
        raise WindowTooSmallError(
            f"Middleware listed after the memory keeps making the request pass {limit} tokens. "
            "List the memory last."
        )

    def learn_from(reply: BaseMessage | None) -> None:
        core.calibrations.put(key, calibration.after(window.tokens, prompt_tokens(reply), limit))
        if reply is not None:
            stamp(reply, window)

    return Accepted(response, window, learn_from)


def _after_refusal(
    error: Exception, window: Window, turn: Turn, calibration: Calibration
) -> tuple[Turn, Calibration] | None:
    """Return how to ask again, if sending less could mend what the provider refused."""
    if turn.keeps_thinking and refusals.is_stale_thinking(error):
        logger.warning("The model refused its earlier thinking. Trying without it.")
        return replace(turn, keeps_thinking=False), calibration
    if not refusals.is_overflow(error):
        if turn.marks_cache and style_of(turn.model) and refusals.is_about_caching(error):
            logger.warning("The model refused our cache marks. Trying without them.")
            return replace(turn, marks_cache=False), replace(calibration, takes_marks=False)
        return None
    size = bytes_of(window.slots)
    if refusals.is_too_many_bytes(error) and size > _BYTES_A_TOKEN * window.tokens:
        logger.warning("The model refused %d bytes of attachments. Trying fewer.", size)
        most = int(size * _SHRINK_TO)
        return replace(turn, attachment_bytes=most), replace(calibration, attachment_bytes=most)
    logger.warning("The model refused %d tokens. Trying fewer.", window.tokens)
    most = int(window.tokens * _SHRINK_TO)
    return replace(turn, limit=most), replace(calibration, ceiling=most)
