"""What production does to a memory. The tests run these small, and the benchmarks large."""

import random
import time
from functools import partial

from langmem_rolling import RollingMemory
from langmem_rolling._internal.flow import on_daemon_thread
from tests.support.workers import MAX_TOKENS, PROCESSES, Chat, Ledger, Worker, hear_out

SHARING = {
    "one thread": lambda number: ("thread", "user"),
    "one user": lambda number: (f"thread {number}", "user"),
    "a user each": lambda number: (f"thread {number}", f"user {number}"),
}


def crowd(location, way, sharing, processes, turns):
    """Start processes at the same instant on an empty database, and let each take its turns."""
    ledger, barrier = Ledger(), PROCESSES.Barrier(processes)
    places = map(SHARING[sharing], range(processes))
    hear_out([Worker(location, way, *place, turns, barrier) for place in places], ledger)
    return ledger


def kills(location, way, count, seed=0):
    """Kill each of a series of workers on one thread at a random moment after its first turn.

    So each worker shows that the thread works after the previous one's death.
    """
    ledger, chance = Ledger(), random.Random(seed)
    for _ in range(count):
        worker = Worker(location, way, "thread", "user", turns=10_000)
        try:
            worker.hear(ledger)
            time.sleep(chance.uniform(0, 0.15))
        finally:
            worker.process.kill()
        hear_out([worker], ledger)
    hear_out([Worker(location, way, "thread", "user", turns=1)], ledger)
    return ledger


def restarts(server, location, way, modes):
    """Restart a server under a memory that never stops chatting.

    Return the ledger, and how often the first turn after a restart failed.
    """
    ledger, failed_after = Ledger(), 0
    with RollingMemory(database=location, max_tokens=MAX_TOKENS) as memory:
        chat = Chat(memory, way, "thread", "user")
        for mode in modes:
            ledger.attempt(chat)
            restart = on_daemon_thread(partial(server.restart, mode))
            while not restart.done():
                ledger.attempt(chat)
            restart.result()
            failed_after += not ledger.attempt(chat)
    return ledger, failed_after


def full_disk(location, way, fill, free):
    """Chat until a filled disk has refused three turns, then free it and take one more.

    Return the ledger, and whether that last turn worked.
    """
    ledger = Ledger()
    with RollingMemory(database=location, max_tokens=MAX_TOKENS) as memory:
        chat = Chat(memory, way, "thread", "user")
        for _ in range(10):
            ledger.attempt(chat)
        fill()
        try:
            for _ in range(2_000):
                if not ledger.attempt(chat) and len(ledger.errors) == 3:
                    break
        finally:
            free()
        return ledger, ledger.attempt(chat)
