"""Lets one worker at a time summarise a thread, so that no stretch is paid for twice.

A lock can't be held across a model call, so this is a row that expires unless it is renewed.
It only saves money: a compaction is stored correctly with or without it.
"""

import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from langmem_rolling._internal.flow import Flow, on_daemon_thread, pause
from langmem_rolling.errors import StorageError
from langmem_rolling.storage.protocol import Database

T = TypeVar("T")

_TERM_SECONDS = 4.0
_RETRY_SECONDS = 0.05


def alone(database: Database, thread: int, patience: float, work: Callable[[], Flow[T]]) -> Flow[T]:
    """Do work once no other worker holds the thread's lease, or after `patience` seconds."""
    lease, deadline = _Lease(database, thread), time.monotonic() + patience
    while not lease.take():
        if time.monotonic() > deadline:
            return (yield from work())
        yield from pause(_RETRY_SECONDS)
    done = threading.Event()
    keeper = on_daemon_thread(partial(lease.keep, done, time.monotonic() + patience))
    try:
        result = yield from work()
    finally:
        # A cancelled flow may be closed on the event loop, where nothing may wait.
        done.set()
    keeper.result()
    return result


class _Lease:
    def __init__(self, database: Database, thread: int) -> None:
        self._database, self._key = database, (thread, secrets.randbits(63))

    def take(self) -> bool:
        """Take or renew the lease, unless another holds it."""
        now = time.time_ns() // 10**6
        with self._database.write(flush=False) as session:
            return bool(
                session.execute(
                    """INSERT INTO memory_leases (thread, holder, expires_at) VALUES (?, ?, ?)
                       ON CONFLICT (thread) DO UPDATE
                       SET holder = excluded.holder, expires_at = excluded.expires_at
                       WHERE memory_leases.holder = excluded.holder OR memory_leases.expires_at < ?
                       RETURNING 1""",
                    [*self._key, now + int(_TERM_SECONDS * 1000), now],
                )
            )

    def keep(self, done: threading.Event, deadline: float) -> None:
        with suppress(StorageError):
            while not done.wait(_TERM_SECONDS / 4) and time.monotonic() < deadline:
                self.take()
            with self._database.write(flush=False) as session:
                session.execute(
                    "DELETE FROM memory_leases WHERE thread = ? AND holder = ?", self._key
                )
