"""The options that commands share, and the memory that they name."""

import os
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from langmem_rolling._internal.core import Core

F = TypeVar("F", bound=Callable[..., Any])

DATABASE_VARIABLE = "LANGMEM_ROLLING_DATABASE"
DEFAULT_DATABASE = "memory.db"


def _inherit(ctx: click.Context, _: click.Parameter, value: str | None) -> str:
    """Let the option stand before the command's name as well as after it."""
    for given in (value, ctx.find_root().params.get("database")):
        if given is not None:
            return str(given)
    return os.environ.get(DATABASE_VARIABLE) or DEFAULT_DATABASE


database = click.option(
    "-d",
    "--database",
    metavar="PATH|URL",
    callback=_inherit,
    help=f"A SQLite file or a postgresql:// URL. [default: ${DATABASE_VARIABLE}, "
    f"or {DEFAULT_DATABASE}]",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
embeddings = click.option(
    "--embeddings",
    metavar="NAME",
    help='"local" or "provider:name", to recall by meaning as well as by keyword.',
)
upload_format = click.option(
    "--format",
    "upload_format",
    type=click.Choice(["txt", "pdf"]),
    default="txt",
    help="The kind of file that is uploaded to the vector store.",
)


def user(help: str, **settings: Any) -> Callable[[F], F]:
    return click.option("-u", "--user", "user_id", metavar="ID", help=help, **settings)


def thread(help: str, **settings: Any) -> Callable[[F], F]:
    return click.option("-t", "--thread", "thread_id", metavar="ID", help=help, **settings)


def count(*names: str, **settings: Any) -> Callable[[F], F]:
    return click.option(*names, type=click.IntRange(1), metavar="N", **settings)


def vector_store(help: str, **settings: Any) -> Callable[[F], F]:
    return click.option(
        "--vector-store",
        metavar="ID|NAME",
        envvar="LANGMEM_ROLLING_VECTOR_STORE",
        show_envvar=True,
        help=help,
        **settings,
    )


def open_core(
    location: str, *, create: bool = False, embeddings: str | None = None, **settings: Any
) -> "Core":
    """Open a memory until the command ends."""
    from langmem_rolling import memory
    from langmem_rolling.archive.browsing import missing_memory
    from langmem_rolling.settings import Settings

    if not create and (place := missing_memory(location)):
        raise click.ClickException(
            f"There is no memory {place}. Name one with --database, or start one with "
            "`chat` or `import`."
        )
    core = memory.open_core(Settings(**settings), location, embeddings=embeddings)
    return click.get_current_context().with_resource(closing(core))


def no_such_thread(thread_id: str) -> click.ClickException:
    return click.ClickException(f"There is no thread {thread_id!r}. `threads` lists them.")


def refuse_to_overwrite(location: str, path: str) -> None:
    """Keep an output file from taking the database's place."""
    with suppress(OSError, ValueError):
        if os.path.samefile(os.path.expanduser(location), os.path.expanduser(path)):
            raise click.ClickException(f"{path} is the database. Write to another file.")
