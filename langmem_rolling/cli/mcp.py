"""The `mcp` command."""

import os

import click

from langmem_rolling.cli import options
from langmem_rolling.cli.terminal import warn


@click.command()
@options.user("Whose memory to serve.", required=True)
@click.option("--read-only", is_flag=True, help="Offer no tools that remember or forget.")
@options.embeddings
@options.database
def mcp(user_id: str, read_only: bool, embeddings: str | None, database: str) -> None:
    """Serve a user's memory to an MCP client.

    The client starts this command, and speaks to it on its standard input and output.
    """
    from langmem_rolling.archive import browsing as browse
    from langmem_rolling.identity.callers import check_id
    from langmem_rolling.integrations.mcp import MemoryServer

    check_id("--user", user_id)
    core = options.open_core(database, create=not read_only, embeddings=embeddings)
    if user_id not in browse.users(core, user_id):
        warn(
            f"The memory holds nothing of {user_id!r} yet. If it should, check --user, and give "
            f"--database as a full path: the client started this command in {os.getcwd()}."
        )
    MemoryServer(core, user_id, read_only=read_only).run()
