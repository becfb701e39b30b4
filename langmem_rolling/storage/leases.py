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
    key, done = (thread, secrets.randbits(63)), threading.Event()
    deadline = time.monotonic() + patience
    while not _take(database, key):
        if time.monotonic() > deadline:
            return (yield from work())
        yield from pause(_RETRY_SECONDS)
    keeper = on_daemon_thread(partial(_keep, database, key, done, time.monotonic() + patience))
    try:
        result = yield from work()
    finally:
        # A cancelled flow may be closed on the event loop, where nothing may wait.
        done.set()
    keeper.result()
    return result


def _take(database: Database, key: tuple[int, int]) -> bool:
    """Take or renew the lease of a thread for a holder, unless another holds it."""
    now = time.time_ns() // 10**6
    with database.write(flush=False) as session:
        taken = session.execute(
            """INSERT INTO memory_leases (thread, holder, expires_at) VALUES (?, ?, ?)
               ON CONFLICT (thread) DO UPDATE
               SET holder = excluded.holder, expires_at = excluded.expires_at
               WHERE memory_leases.holder = excluded.holder OR memory_leases.expires_at < ?
               RETURNING 1""",
            [*key, now + int(_TERM_SECONDS * 1000), now],
        )
    return bool(taken)


def _keep(database: Database, key: tuple[int, int], done: threading.Event, until: float) -> None:
    with suppress(StorageError):
        while not done.wait(_TERM_SECONDS / 4) and time.monotonic() < until:
            _take(database, key)
        with database.write(flush=False) as session:
            session.execute("DELETE FROM memory_leases WHERE thread = ? AND holder = ?", key)
