"""The `forget` command."""

import sys
from typing import TYPE_CHECKING

import click

from langmem_rolling.cli import options
from langmem_rolling.cli.program import PARTLY_DONE
from langmem_rolling.cli.terminal import counted, say, warn

if TYPE_CHECKING:
    from langmem_rolling.types import Erased


@click.command()
@options.user("A user, with all their threads and facts.")
@options.thread("A thread.")
@click.option("--message", "message_id", metavar="ID", help="A message's id, or its address.")
@click.option("--fact", "fact_id", metavar="ID", help="A fact.")
@click.option("-y", "--yes", is_flag=True, help="Don't ask for confirmation.")
@click.option("--dry-run", is_flag=True, help="Only say what would be erased.")
@options.vector_store("The OpenAI vector store to delete from too.")
@options.database
def forget(
    yes: bool, dry_run: bool, vector_store: str | None, database: str, **given: str | None
) -> None:
    """Erase a user, a thread, a message or a fact.

    The options narrow one another. This can't be undone, so it asks first, and without a
    terminal it needs --yes.
    """
    from langmem_rolling._internal.flow import run
    from langmem_rolling.archive import browsing as browse
    from langmem_rolling.erasure import erase
    from langmem_rolling.integrations.vector_store.mirror import Mirror
    from langmem_rolling.integrations.vector_store.option import OpenAIVectorStore

    ids = {name: value for name, value in given.items() if value is not None}
    if not ids:
        raise click.UsageError("Give --user, --thread, --message or --fact.")
    if not (yes or dry_run or sys.stdin.isatty()):
        raise click.UsageError("There is no terminal to confirm on, so pass --yes.")
    core = options.open_core(database)
    if vector_store is not None:
        Mirror(core, OpenAIVectorStore(vector_store))
    if dry_run or not yes:
        doomed = _described(run(erase.forget(core, ids, dry_run=True)))
        if dry_run:
            say(f"Would erase {doomed}.")
            return
        if not click.confirm(f"Erase {doomed} for good?", err=True):
            raise click.ClickException("Nothing was erased.")
    say(f"Erased {_described(run(erase.forget(core, ids)))}.")
    if left := browse.files_to_delete(core):
        warn(f"A vector store may still hold {counted(left, 'file')} of erased text. Run `sync`.")
        raise click.exceptions.Exit(PARTLY_DONE)


def _described(erased: "Erased") -> str:
    if not erased:
        raise click.ClickException("Nothing in the archive or the facts matches those ids.")
    counts = {
        "thread": erased.threads,
        "message": erased.messages,
        "summary": erased.summaries,
        "fact": erased.facts,
        "item": erased.items,
    }
    return ", ".join(counted(count, noun) for noun, count in counts.items() if count)
