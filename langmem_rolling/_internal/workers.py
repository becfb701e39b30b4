"""The threads that all async callers share. Calls that hang can fill asyncio's own."""

import contextvars
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache, partial
from queue import SimpleQueue
from typing import TypeVar

from langmem_rolling._internal.forks import after_fork

T = TypeVar("T")
Jobs = SimpleQueue[Callable[[], None]]

_THREADS = min(32, (os.cpu_count() or 1) + 4)
_this_thread = threading.local()


def on_shared_thread(work: Callable[[], T]) -> Future[T]:
    """Queue work that waits for nothing but the database."""
    future: Future[T] = Future()
    _jobs().put(partial(contextvars.copy_context().run, _settle, future, work))
    return future


def on_daemon_thread(work: Callable[[], T]) -> Future[T]:
    """Start work that may hang. Its thread can't hold up the exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(_settle, future, work), daemon=True).start()
    return future


def stop_sharing_thread() -> None:
    """Call this before a long wait. If the thread is a shared one, a new one takes its place."""
    if jobs := vars(_this_thread).pop("jobs", None):
        _start(jobs)


@cache
def _jobs() -> Jobs:
    jobs = Jobs()
    after_fork(jobs, lambda _: _jobs.cache_clear())
    for _ in range(_THREADS):
        _start(jobs)
    return jobs


def _start(jobs: Jobs) -> None:
    def serve() -> None:
        _this_thread.jobs = jobs
        while hasattr(_this_thread, "jobs"):
            jobs.get()()

    threading.Thread(target=serve, name="langmem_rolling", daemon=True).start()


def _settle(future: Future[T], work: Callable[[], T]) -> None:
    if future.running() or future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
