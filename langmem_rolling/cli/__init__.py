"""The `langmem-rolling` command. Each subcommand imports what it needs, so `--help` is quick."""

import click

from langmem_rolling.cli import files, forget, inspection, reading, running
from langmem_rolling.cli.program import Program


@click.group(
    "langmem-rolling",
    Program,
    commands=[
        *(running.demo, running.chat, running.mcp),
        *(reading.users, reading.threads, reading.history, reading.search, reading.facts),
        inspection.inspect,
        *(forget.forget, forget.prune, files.import_, files.export, files.sync, files.migrate),
    ],
    context_settings={
        "help_option_names": ["-h", "--help"],
        "max_content_width": 100,
        "show_default": True,
    },
)
@click.option(
    "-d",
    "--database",
    metavar="PATH|URL",
    help="The memory to use. It may also follow the command.",
)
@click.version_option(package_name="langmem-rolling")
def main(database: str | None) -> None:
    """Conversation memory for LangChain and LangGraph."""
