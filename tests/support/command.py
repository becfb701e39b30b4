"""Runs `langmem-rolling`, in this process or as one of its own."""

import json
import subprocess
import sys

from click.testing import CliRunner

from langmem_rolling.cli import main

PROGRAM = [sys.executable, "-c", "from langmem_rolling.cli import main; main()"]
HOSTILE = "\x1b[2J\x1b]0;title\x07\x9b31m\rover\u202eright\u2066\0\ud800"
"""What a terminal would obey, or choke on."""


def command(*arguments, database=None, code=0, charset="utf-8", **options):
    """Run a command and check its exit code."""
    words = [*map(str, arguments), *(["--database", str(database)] if database else [])]
    result = CliRunner(charset).invoke(main, words, catch_exceptions=False, **options)
    assert result.exit_code == code, result.output
    return result


def listed(*arguments, **options):
    return json.loads(command(*arguments, "--json", **options).stdout)


def start(*arguments, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([*PROGRAM, *map(str, arguments)], **{**pipes, **options})
