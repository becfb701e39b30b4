"""Logic written once, for sync and async callers.

A flow is a generator. It does its own storage and CPU work, and yields a `Call` for whatever
waits on the network. `run` drives it on the caller's thread. `arun` advances it on a worker
thread and awaits its calls natively, so a slow model holds neither the event loop nor a thread.
A flow must hold no lock or transaction when it yields.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Generator, Sequence
from concurrent.futures import wait
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from functools import WRAPPER_ASSIGNMENTS, partial, wraps
from types import FunctionType
from typing import Any, Generic, ParamSpec, TypeAlias, TypeVar, cast, get_args

from langmem_rolling._internal.workers import on_daemon_thread as on_daemon_thread
from langmem_rolling._internal.workers import on_shared_thread

T = TypeVar("T")
P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Call(Generic[T]):
    """One slow call, in both of its forms."""

    blocking: Callable[[], T]
    awaitable: Callable[[], Awaitable[T]] | None
    """None if there is no async form. The call then gets a thread of its own, as it may hang."""
    timeout: float | None = None


Flow: TypeAlias = Generator[Sequence[Call[Any]], list[Any], T]


def call(request: Call[T]) -> Flow[T]:
    """Make one call. Return its result or raise its error, which may be `TimeoutError`."""
    (outcome,) = yield [request]
    if isinstance(outcome, Exception):
        raise outcome
    return cast(T, outcome)


def call_all(requests: Sequence[Call[T]]) -> Flow[list[T | Exception]]:
    """Make several calls at once, and return the result or the error of each."""
    return (yield requests) if requests else []


def plain(work: Callable[[], T]) -> Flow[T]:
    """Make a flow of work that makes no call."""
    yield from ()
    return work()


def within(setting: Callable[[], AbstractContextManager[object]], flow: Flow[T]) -> Flow[T]:
    """Enter `setting` for each step of a flow, and for each of its calls.

    A `with` inside the flow can't set a context variable, since each step has a context of its own.
    """

    def inside(request: Call[Any]) -> Call[Any]:
        def blocking() -> Any:
            with setting():
                return request.blocking()

        async def awaitable() -> Any:
            with setting():
                return request.awaitable and await request.awaitable()

        return Call(blocking, request.awaitable and awaitable, request.timeout)

    outcomes = None
    with closing(flow):
        while True:
            with setting():
                step = _advance(flow, outcomes)
            if isinstance(step, StopIteration):
                return cast(T, step.value)
            outcomes = yield list(map(inside, step))


def pause(seconds: float) -> Flow[None]:
    """Wait, without holding a shared thread."""
    return call(Call(partial(time.sleep, seconds), partial(asyncio.sleep, seconds)))


def run(flow: Flow[T]) -> T:
    """Drive a flow to its end, blocking."""
    step = _advance(flow, None)
    while not isinstance(step, StopIteration):
        step = _advance(flow, _outcomes(step))
    return cast(T, step.value)


async def arun(flow: Flow[T]) -> T:
    """Drive a flow to its end without blocking the event loop."""
    outcomes = None
    try:
        while True:
            (step,) = await asyncio.wrap_future(
                on_shared_thread(partial(_advance_in_list, flow, outcomes))
            )
            if isinstance(step, StopIteration):
                return cast(T, step.value)
            if len(step) == 1:
                outcomes = [await _aoutcome(step[0])]
            else:
                outcomes = await asyncio.gather(*map(_aoutcome, step))
    finally:
        # A cancellation's traceback would keep the flow from closing, and its lease held.
        del flow


def blocking(start: Callable[P, Flow[T]]) -> Callable[P, T]:
    """Return the sync form of a function that starts a flow."""
    named = _renamed(start, "")

    @_like(named)
    def sync_form(*args: P.args, **kwargs: P.kwargs) -> T:
        return run(named(*args, **kwargs))

    return sync_form


def awaited(start: Callable[P, Flow[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Return the async form of a function that starts a flow."""
    named = _renamed(start, "a")

    @_like(named)
    async def async_form(*args: P.args, **kwargs: P.kwargs) -> T:
        return await arun(named(*args, **kwargs))

    return async_form


def both(
    start: Callable[P, Flow[T]],
) -> tuple[Callable[P, T], Callable[P, Coroutine[Any, Any, T]]]:
    """Return both forms."""
    return blocking(start), awaited(start)


def _like(named: Callable[..., Any]) -> Callable[[F], F]:
    """From Python 3.14 on, `wraps` alone would leave out annotations that were set by hand."""
    return cast(Callable[[F], F], wraps(named, (*WRAPPER_ASSIGNMENTS, "__annotations__")))


def _renamed(start: F, prefix: str) -> F:
    """Copy a function under its form's name and result, which `help` and a `TypeError` show."""
    name = prefix + start.__name__.lstrip("_")
    copy = FunctionType(
        start.__code__, start.__globals__, name, start.__defaults__, start.__closure__
    )
    copy.__qualname__ = start.__qualname__.removesuffix(start.__name__) + name
    copy.__kwdefaults__, copy.__doc__ = start.__kwdefaults__, start.__doc__
    (*_, result) = get_args(start.__annotations__["return"])
    copy.__annotations__ = start.__annotations__ | {"return": result}
    return cast(F, copy)


def _advance(flow: Flow[T], outcomes: Any) -> Sequence[Call[Any]] | StopIteration:
    try:
        return flow.send(outcomes)
    except StopIteration as end:
        return end


def _advance_in_list(flow: Flow[T], outcomes: Any) -> list[Sequence[Call[Any]] | StopIteration]:
    # A future refuses to carry a bare StopIteration, even as its result.
    return [_advance(flow, outcomes)]


def _outcomes(requests: Sequence[Call[Any]]) -> list[Any]:
    if len(requests) == 1 and requests[0].timeout is None:
        return [_outcome(requests[0])]
    started = time.monotonic()
    futures = [on_daemon_thread(partial(_outcome, request)) for request in requests]
    outcomes = []
    for request, future in zip(requests, futures, strict=True):
        left = request.timeout and max(0.0, started + request.timeout - time.monotonic())
        outcomes.append(future.result() if wait([future], left).done else _timed_out(request))
    return outcomes


def _outcome(request: Call[T]) -> T | Exception:
    try:
        return request.blocking()
    except Exception as error:
        return error


async def _aoutcome(request: Call[T]) -> T | Exception:
    deadline = asyncio.timeout(request.timeout)
    try:
        async with deadline:
            if request.awaitable is None:
                return await asyncio.wrap_future(on_daemon_thread(partial(_outcome, request)))
            return await request.awaitable()
    except Exception as error:
        return _timed_out(request) if deadline.expired() else error


def _timed_out(request: Call[Any]) -> TimeoutError:
    return TimeoutError(f"no answer within {request.timeout} seconds")
