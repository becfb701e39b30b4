"""Work that is done off the turn's path."""

import asyncio
import logging
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait

from langmem_rolling._internal.flow import Call, Flow, call, on_daemon_thread, run
from langmem_rolling._internal.forks import after_fork, new_lock
from langmem_rolling.messages.providers.models import describe

logger = logging.getLogger(__name__)

_JOBS_AT_ONCE = 64
_GRACE_SECONDS = 5


class Background:
    """Runs flows on threads of their own, one at a time for each key.

    All such work can be redone by a later turn, so a job may be refused or abandoned.
    """

    def __init__(self) -> None:
        self._jobs: dict[Hashable, Future[None]] = {}
        self._lock = new_lock()
        self._closed = False
        after_fork(self, lambda background: background._jobs.clear())

    def start(self, key: Hashable, work: Callable[[], Flow[object]]) -> None:
        with self._lock:
            if not self._closed and key not in self._jobs and len(self._jobs) < _JOBS_AT_ONCE:
                self._jobs[key] = on_daemon_thread(lambda: self._run(key, work))

    def is_running(self, key: Hashable) -> bool:
        return key in self._jobs

    def join(self, key: Hashable) -> Flow[bool]:
        """Wait for the job with this key. Return whether there was one."""
        with self._lock:
            job = self._jobs.get(key)
        if job is not None:
            yield from call(Call(job.result, lambda: asyncio.shield(asyncio.wrap_future(job))))
        return job is not None

    def close(self) -> None:
        """Give jobs a moment to finish. The rest find the database closed, and store nothing."""
        with self._lock:
            self._closed = True
            jobs = list(self._jobs.values())
        if abandoned := wait(jobs, _GRACE_SECONDS).not_done:
            logger.info("Abandoned %d background jobs. Later turns redo them.", len(abandoned))

    def _run(self, key: Hashable, work: Callable[[], Flow[object]]) -> None:
        try:
            run(work())
        except Exception as error:
            if not self._closed:
                logger.warning("Background work failed (%s). It is redone later.", describe(error))
        finally:
            with self._lock:
                del self._jobs[key]
