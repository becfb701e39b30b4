"""Empty databases on both back ends, for the benchmarks that run on each."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.support.postgres import SERVER_VARIABLE, scratch_database
from tests.support.postgres_server import Server, find_programs, private_server

BACKENDS = ("SQLite", "PostgreSQL")


@contextmanager
def own_server(disk: str | None = None) -> Iterator[Server]:
    """Start a PostgreSQL server with its default settings, so that each commit is flushed."""
    url, initdb = os.environ.get(SERVER_VARIABLE), shutil.which("initdb")
    programs = (url and find_programs(url)) or (initdb and Path(initdb).parent)
    if not programs:
        sys.exit("This benchmark starts PostgreSQL, with pgvector: put its initdb on PATH.")
    with private_server(programs, disk) as server:
        yield server


@contextmanager
def empty(backend: str, server: Server, disk: str | None = None) -> Iterator[str]:
    """Give the location of an empty database, and remove it afterwards."""
    if backend == "PostgreSQL":
        with scratch_database(server.url) as url:
            yield url
    else:
        with tempfile.TemporaryDirectory(dir=disk) as folder:
            yield os.path.join(folder, "memory.db")


def heading(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells: object) -> None:
    texts = [f"{cell:,}" if type(cell) is int else str(cell) for cell in cells]
    print(f"| {' | '.join(texts)} |", flush=True)
