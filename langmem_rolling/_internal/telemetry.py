"""Spans and metrics for OpenTelemetry. None holds a message's text or a user's id."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from opentelemetry import metrics, trace

from langmem_rolling._internal.flow import Flow, within

T = TypeVar("T")

_NAME = "langmem_rolling"
_tracer, _meter = trace.get_tracer(_NAME), metrics.get_meter(_NAME)
_SECONDS = [0.001 * 4**power for power in range(10)]


def _histogram(name: str, unit: str, about: str, buckets: list[float]) -> metrics.Histogram:
    return _meter.create_histogram(
        f"{_NAME}.{name}", unit, about, explicit_bucket_boundaries_advisory=buckets
    )


def _counter(name: str, unit: str, about: str) -> metrics.Counter:
    return _meter.create_counter(f"{_NAME}.{name}", unit, about)


window_tokens = _histogram(
    "window.tokens", "{token}", "The size of a window.", [250 * 2**power for power in range(13)]
)
recalled = _histogram(
    "recall.excerpts", "{excerpt}", "What recall added to a window.", [0, 1, 2, 4, 8, 16, 32, 64]
)
cuts = _counter("window.cuts", "{window}", "Windows that fitted only once they were cut.")
compactions = _counter("compactions", "{compaction}", "Compactions that wrote a summary.")
model_tokens = _counter("model.tokens", "{token}", "Tokens of the memory's own model calls.")
lock_waits = _histogram("lock.wait", "s", "A write's wait for another writer.", _SECONDS)
_call_seconds = _histogram("call.duration", "s", "The memory's own calls.", _SECONDS)

_ids: ContextVar[Mapping[str, str] | None] = ContextVar(f"{_NAME}.ids", default=None)


def traced(name: str, user_id: str | None, thread_id: str | None, flow: Flow[T]) -> Flow[T]:
    """Run a flow in a span, with its model calls attributed to a user and a thread."""
    given = {"user_id": user_id, "thread_id": thread_id}
    ids = {key: value for key, value in given.items() if value}
    span = _tracer.start_span(f"{_NAME}.{name}")

    @contextmanager
    def current() -> Iterator[None]:
        token = _ids.set(ids)
        try:
            # An error's text may quote the conversation.
            with trace.use_span(span, record_exception=False, set_status_on_exception=False):
                yield
        finally:
            _ids.reset(token)

    try:
        return (yield from within(current, flow))
    except Exception as error:
        span.set_status(trace.StatusCode.ERROR, type(error).__name__)
        raise
    finally:
        span.end()


def attribution() -> Mapping[str, str]:
    """Return the ids of the user and the thread that the running flow works for."""
    return _ids.get() or {}


@contextmanager
def timed_call(purpose: str) -> Iterator[None]:
    """Measure a call to the memory's model, summariser or retriever, and note how it failed."""
    labels, started = {"purpose": purpose}, time.monotonic()
    try:
        yield
    except BaseException as error:
        labels["error.type"] = type(error).__name__
        raise
    finally:
        _call_seconds.record(time.monotonic() - started, labels)
