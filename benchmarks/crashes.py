"""Crowds, kills, restarts and a full disk: is anything lost that a caller was told is stored?

python -m benchmarks.crashes [crowds] [kills] [restarts] [disk]

The full disk is a small file system that the benchmark mounts, so that part needs root.
"""

import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.backends import BACKENDS, empty, heading, own_server, row
from tests.support import ordeals
from tests.support.postgres_server import Server
from tests.support.workers import WAYS, Ledger

AUDIT = ("failed turns", "acknowledged", "lost", "doubled", "unfindable", "on another branch")


def audit(ledger: Ledger, location: str) -> tuple[int, ...]:
    for error in sorted(set(ledger.errors)):
        print(error, file=sys.stderr)
    return len(ledger.errors), *astuple(ledger.audit(location))


def crowds(server: Server) -> None:
    heading("Eight processes, 25 turns each", "back end", "way in", "they share", *AUDIT)
    for backend, way, sharing in product(BACKENDS, WAYS, ordeals.SHARING):
        with empty(backend, server) as location:
            ledger = ordeals.crowd(location, way, sharing, processes=8, turns=25)
            row(backend, way, sharing, *audit(ledger, location))


def kills(server: Server) -> None:
    heading("kill -9 at 15 random moments", "back end", "way in", *AUDIT)
    for backend, way in product(BACKENDS, WAYS):
        with empty(backend, server) as location:
            row(backend, way, *audit(ordeals.kills(location, way, count=15), location))


def restarts(server: Server) -> None:
    title = "PostgreSQL restarted 5 times, and crashed 5 times, during turns"
    heading(title, "way in", *AUDIT, "failed once it was back")
    for way in WAYS:
        with empty("PostgreSQL", server) as url:
            ledger, failed_after = ordeals.restarts(server, url, way, ["fast", "immediate"] * 5)
            row(way, *audit(ledger, url), failed_after)


def disk(_: Server) -> None:
    if os.geteuid() != 0:
        print("\nThe full disk was not tried: mounting a small one needs root.")
        return
    heading("A full disk", "back end", "way in", *AUDIT, "the next turn, with space")
    for backend, way in product(BACKENDS, WAYS):
        with small_disk() as folder, own_server(folder) as server:
            ballast = Path(folder, "ballast")
            with empty(backend, server, folder) as location:
                steps = partial(fill, ballast), ballast.unlink
                ledger, recovered = ordeals.full_disk(location, way, *steps)
                row(backend, way, *audit(ledger, location), "works" if recovered else "FAILS")


@contextmanager
def small_disk() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=160m", "tmpfs", folder], check=True)
        try:
            yield folder
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)


def fill(ballast: Path) -> None:
    with suppress(OSError), ballast.open("wb", buffering=0) as file:
        while file.write(bytes(2**20)):
            pass


def main() -> None:
    # It warns of each connection that a restart ends.
    logging.getLogger("psycopg.pool").setLevel(logging.ERROR)
    parts = {part.__name__: part for part in (crowds, kills, restarts, disk)}
    with own_server() as server:
        for name in [name for name in sys.argv[1:] if name in parts] or parts:
            parts[name](server)


if __name__ == "__main__":
    main()
