"""A PostgreSQL server of a test's own, which it may stop, crash and lock with a password."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from tests.support.ports import free_port
from tests.support.postgres import run_sql

PASSWORD = "s3cr@t/w0rd"


class Server:
    def __init__(self, programs, folder):
        self._programs, self._folder = programs, folder
        self.port = free_port()
        self.url = (
            f"postgresql://postgres:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/postgres"
        )
        (folder / "password").write_text(PASSWORD)
        options = ["-U", "postgres", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8"]
        self._run("initdb", *options, "--locale=C", "--no-sync")

    def start(self):
        self._run("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {self.port} -k ''")

    def stop(self, mode="fast"):
        """Stop the server. In "immediate" mode it quits as in a crash, and must recover."""
        if (self._folder / "data" / "postmaster.pid").exists():
            self._run("pg_ctl", "stop", "-m", mode)

    def restart(self, mode="fast"):
        self.stop(mode)
        self.start()

    def _run(self, program, *arguments):
        # PostgreSQL refuses to run as root.
        user = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}
        command = [self._programs / program, "-D", self._folder / "data", *arguments]
        subprocess.run(command, cwd=self._folder, check=True, stdout=subprocess.DEVNULL, **user)


def find_programs(url):
    """Return the folder of the programs behind a server, or None if it isn't on this machine."""
    ((folder,),) = run_sql(url, "SELECT setting FROM pg_config WHERE name = 'BINDIR'")
    return Path(folder) if (Path(folder) / "initdb").exists() else None


@contextmanager
def private_server(programs, disk=None):
    with tempfile.TemporaryDirectory(dir=disk) as folder:
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
        server = Server(programs, Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.stop("immediate")
