"""The commands that move a memory in and out: import, export, sync and migrate."""

from dataclasses import asdict
from typing import Any

import click

from langmem_rolling.cli import options
from langmem_rolling.cli.program import PARTLY_DONE
from langmem_rolling.cli.terminal import counted, one_line, progress_bar, say, say_json, tally, warn


@click.command("import")
@click.argument("path", type=click.Path(exists=True))
@options.user("Whose conversations these are.", required=True)
@options.embeddings
@options.as_json
@options.database
def import_(path: str, user_id: str, embeddings: str | None, as_json: bool, database: str) -> None:
    """Bring in past conversations.

    PATH is a ChatGPT or Claude data export (the ZIP, its folder or the JSON), Claude Code's logs,
    messages in OpenAI's, Anthropic's, Gemini's or ShareGPT's format, or a .jsonl file from
    `export`. Only what is new is added.
    """
    from langmem_rolling._internal.flow import run
    from langmem_rolling.identity.callers import check_id
    from langmem_rolling.transfer.importing import import_file, yields_anything

    check_id("--user", user_id)
    # A file that gives nothing is still read, for its errors, but must leave no database behind.
    is_useful = yields_anything(path)
    database = database if is_useful else ":memory:"
    core = options.open_core(database, create=True, embeddings=embeddings)
    with progress_bar("Importing") as progress:
        done = run(import_file(core, path, user_id, progress))
    for skipped in done.skipped:
        warn(f"Skipped {skipped.where}: {skipped.reason}")
    if done.skipped and not is_useful:
        raise click.ClickException("Nothing in it could be imported.")
    if as_json:
        say_json(asdict(done))
    else:
        added = f"{counted(done.messages, 'message')} in {counted(done.threads, 'thread')}"
        also = tally(
            revision=done.revised, summary=done.summaries, fact=done.facts, item=done.items
        )
        say(f"Imported {', '.join([added, *also])}.")
        if kinds := [f"{kind} ({count:,})" for kind, count in done.left_out.items()]:
            say(f"Left out: {'; '.join(kinds)}.")
    if done.skipped:
        raise click.exceptions.Exit(PARTLY_DONE)


@click.command()
@click.argument("path", type=click.Path(dir_okay=False))
@options.user("Export all of this user's threads, and their facts.")
@options.thread("Export this thread.")
@click.option("--whole", is_flag=True, help="Include the application's system messages.")
@options.database
def export(
    path: str, user_id: str | None, thread_id: str | None, whole: bool, database: str
) -> None:
    """Write a user or a thread as a document.

    PATH ends in .txt, .md or .pdf, or in .jsonl for a copy that `import` reads back. For a
    backup, add --whole.
    """
    from langmem_rolling.transfer import exporting

    if user_id is None and thread_id is None:
        raise click.UsageError("Give --user or --thread.")
    options.refuse_to_overwrite(database, path)
    core = options.open_core(database)
    with progress_bar("Exporting") as progress:
        written = exporting.export(core, path, user_id, thread_id, progress, whole=whole)
    say(f"Wrote {one_line(str(written))}")


@click.command()
@options.vector_store("The store's id, or the name of one to find or create.", required=True)
@options.upload_format
@options.as_json
@options.database
def sync(as_json: bool, database: str, vector_store: str, upload_format: Any) -> None:
    """Bring an OpenAI vector store up to date.

    Uploads what is new, of every user, and deletes what was erased. It reads OPENAI_API_KEY.
    """
    from langmem_rolling._internal.flow import run
    from langmem_rolling.integrations.vector_store.mirror import Mirror
    from langmem_rolling.integrations.vector_store.option import OpenAIVectorStore

    store = OpenAIVectorStore(vector_store, None, upload_format)
    mirror = Mirror(options.open_core(database), store)
    with progress_bar("Syncing") as progress:
        done = run(mirror.sync(progress))
    if as_json:
        say_json(asdict(done))
    else:
        say(f"Uploaded {counted(done.uploaded, 'file')} and deleted {done.deleted:,}.")
    if done.indexing:
        warn(f"The service is still indexing {counted(done.indexing, 'file')}.")
    if done.failed:
        warn(f"The service failed on {counted(done.failed, 'file')}. Sync again to retry.")
        raise click.exceptions.Exit(PARTLY_DONE)


@click.command()
@click.argument("source")
@click.argument("target")
def migrate(source: str, target: str) -> None:
    """Copy a SQLite memory into PostgreSQL.

    SOURCE is the file, which is left as it is. TARGET is the postgresql:// URL of a database or
    schema with no memory in it. All is copied, or nothing.
    """
    from langmem_rolling.transfer.to_postgres import transfer

    with progress_bar("Copying") as progress:
        done = transfer(source, target, progress)
    counts = [counted(count, noun.removesuffix("s")) for noun, count in asdict(done).items()]
    say(f"Copied {', '.join(counts)}.")
