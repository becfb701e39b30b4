"""The commands that erase: `forget` and `prune`."""

import sys
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from langmem_rolling.cli import options
from langmem_rolling.cli.program import PARTLY_DONE
from langmem_rolling.cli.terminal import counted, say, tally, warn

if TYPE_CHECKING:
    from langmem_rolling._internal.core import Core
    from langmem_rolling._internal.flow import Flow
    from langmem_rolling.types import Erased

_DAYS: dict[str, Any] = {"metavar": "DAYS", "type": click.IntRange(1, 365_000)}
_yes = click.option("-y", "--yes", is_flag=True, help="Don't ask for confirmation.")
_dry_run = click.option("--dry-run", is_flag=True, help="Only say what would be erased.")
_vector_store = options.vector_store("The OpenAI vector store to delete from too.")


@click.command()
@options.user("A user, with all their threads and facts.")
@options.thread("A thread.")
@click.option("--message", "message_id", metavar="ID", help="A message's id, or its address.")
@click.option("--fact", "fact_id", metavar="ID", help="A fact.")
@_yes
@_dry_run
@_vector_store
@options.database
def forget(yes: bool, dry_run: bool, vector_store: str | None, database: str, **given: Any) -> None:
    """Erase a user, a thread, a message or a fact.

    The options narrow one another. This can't be undone, so it asks first, and without a
    terminal it needs --yes.
    """
    from langmem_rolling.erasure import erase

    ids = {name: value for name, value in given.items() if value is not None}
    if not ids:
        raise click.UsageError("Give --user, --thread, --message or --fact.")
    core = options.open_core(database)
    if not _erase(core, lambda counts: erase.forget(core, ids, counts), yes, dry_run, vector_store):
        raise click.ClickException("Nothing in the archive or the facts matches those ids.")


@click.command()
@click.option("--older-than", help="Only what is older than this.", **_DAYS)
@click.option("--weaker-than", type=float, metavar="S", help="Only what has faded below S, 0 to 1.")
@click.option("--half-life", help="Your agent's half_life, which --weaker-than needs.", **_DAYS)
@options.user("Only this user's.")
@_yes
@_dry_run
@_vector_store
@options.database
def prune(
    older_than: int | None,
    weaker_than: float | None,
    half_life: int | None,
    user_id: str | None,
    database: str,
    **manner: Any,
) -> None:
    """Erase what is old or has faded, except pins and stated facts.

    It asks first, so a scheduled job needs --yes. Finding nothing to erase is no failure.
    """
    from langmem_rolling.erasure import erase
    from langmem_rolling.identity.callers import optional_id

    if older_than is None and weaker_than is None:
        raise click.UsageError("Give --older-than, --weaker-than or both.")
    if weaker_than is not None and half_life is None:
        raise click.UsageError("--weaker-than needs --half-life: the database doesn't record it.")
    age, fading = (timedelta(days) if days else None for days in (older_than, half_life))
    core = options.open_core(database, half_life=fading)
    pruning = partial(erase.prune, core, age, weaker_than, optional_id("--user", user_id))
    if not _erase(core, pruning, **manner):
        say("There is nothing to erase.")


def _erase(
    core: "Core",
    erasure: "Callable[[bool], Flow[Erased]]",
    yes: bool,
    dry_run: bool,
    vector_store: str | None,
) -> bool:
    """Confirm and run an erasure, which is told whether only to count. Return if it found any."""
    from langmem_rolling._internal.flow import run
    from langmem_rolling.archive import browsing as browse
    from langmem_rolling.integrations.vector_store.mirror import Mirror
    from langmem_rolling.integrations.vector_store.option import OpenAIVectorStore

    if not (yes or dry_run or sys.stdin.isatty()):
        raise click.UsageError("There is no terminal to confirm on, so pass --yes.")
    if vector_store is not None:
        Mirror(core, OpenAIVectorStore(vector_store))
    if dry_run or not yes:
        if not (doomed := run(erasure(True))):
            return False
        if dry_run:
            say(f"Would erase {_described(doomed)}.")
            return True
        if not click.confirm(f"Erase {_described(doomed)} for good?", err=True):
            raise click.ClickException("Nothing was erased.")
    if not (erased := run(erasure(False))):
        return False
    say(f"Erased {_described(erased)}.")
    if left := browse.files_to_delete(core):
        warn(f"A vector store may still hold {counted(left, 'file')} of erased text. Run `sync`.")
        raise click.exceptions.Exit(PARTLY_DONE)
    return True


def _described(erased: "Erased") -> str:
    said = tally(thread=erased.threads, message=erased.messages, summary=erased.summaries)
    return ", ".join(said + tally(fact=erased.facts, item=erased.items))
