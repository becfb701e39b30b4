"""The group that runs a command, and turns whatever ends it into one line and an exit code."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import click

from langmem_rolling.cli import terminal
from langmem_rolling.errors import RollingMemoryError

FAILED, MISUSED, PARTLY_DONE = 1, 2, 3
# What a shell reports for a process that SIGINT or SIGPIPE has ended.
INTERRUPTED, PIPE_CLOSED = 130, 141


class Program(click.Group):
    """A group whose commands are listed in the order they were added."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def main(self, *args: Any, **options: Any) -> NoReturn:
        with terminal.set_up():
            try:
                code = super().main(*args, **{**options, "standalone_mode": False})
            except click.exceptions.NoArgsIsHelpError as error:
                error.show()
                code = MISUSED
            except click.UsageError as error:
                hint = f" See '{error.ctx.command_path} --help'." if error.ctx else ""
                code = _fail(error.format_message() + hint, MISUSED)
            except click.ClickException as error:
                code = _fail(error.format_message(), error.exit_code)
            except RollingMemoryError as error:
                code = _fail(str(error), FAILED)
            except OSError as error:
                where = f": {error.filename}" if error.filename else ""
                code = _fail(f"{error.strerror or error}{where}.", FAILED)
                _abandon_output()
            except click.Abort:
                code = INTERRUPTED
        sys.exit(code or 0)

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except BrokenPipeError:
            _abandon_output()
            ctx.exit(PIPE_CLOSED)


@contextmanager
def model_failures(advice: str = "") -> Iterator[None]:
    """End the command with whatever a model raises. Each provider has errors of its own."""
    try:
        yield
    except (RollingMemoryError, click.ClickException, BrokenPipeError):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise click.ClickException(f"The model failed ({cause}).{advice}") from error


def _fail(message: str, code: int) -> int:
    terminal.warn(f"Error: {message}")
    return code


def _abandon_output() -> None:
    """Keep Python from complaining, as it exits, of output that it can't write."""
    try:
        sys.stdout.flush()
    except OSError:
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
