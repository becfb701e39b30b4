"""One process serves 10,000 users: does its memory stop growing?

python -m benchmarks.caches
"""

import gc
import os
from pathlib import Path

from langchain_core.embeddings import DeterministicFakeEmbedding

from benchmarks.backends import BACKENDS, empty, heading, own_server, row
from langmem_rolling import RollingMemory
from tests.support.workers import fresh_text, together

MARKS = (100, 2_500, 5_000, 7_500, 10_000)


def resident_megabytes() -> int:
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") // 10**6


def serve(locations: list[str], number: int) -> list[int]:
    """Give each user a short history, and a turn that recalls from it by vector."""
    sizes, embeddings = [], DeterministicFakeEmbedding(size=384)
    with RollingMemory(database=locations[number], embeddings=embeddings) as memory:
        for user in range(1, MARKS[-1] + 1):
            said = [(role, fresh_text()) for role in ("user", "assistant")]
            memory.add(said, thread_id=f"{user}/old", user_id=str(user))
            memory.prepare(fresh_text(), thread_id=f"{user}/new", user_id=str(user))
            if user in MARKS:
                sizes.append(resident_megabytes())
    return sizes


def main() -> None:
    with own_server() as server, empty(BACKENDS[0], server) as a, empty(BACKENDS[1], server) as b:
        heading("Resident MB, by users served", "back end", *(f"{mark:,}" for mark in MARKS))
        for backend, sizes in zip(BACKENDS, together(serve, [a, b], 2), strict=True):
            row(backend, *sizes)


if __name__ == "__main__":
    main()
