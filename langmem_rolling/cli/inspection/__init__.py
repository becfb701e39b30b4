"""The `inspect` command: one page on what an agent remembers of a thread, and why."""

import sys

import click

from langmem_rolling.cli import options
from langmem_rolling.cli.terminal import one_line, progress_bar, say


@click.command()
@click.argument("thread_id", metavar="[THREAD]", required=False)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True),
    default="memory.html",
    help="The file to write, or - for standard output.",
)
@click.option(
    "--max-tokens",
    type=int,
    metavar="N",
    help="A limit to draw, in the place of the one that the last reply was written under.",
)
@options.count(
    "--last",
    help="Quote only the last N summarised messages, recent ones and replies.",
    default=5_000,
)
@options.database
def inspect(
    thread_id: str | None, output: str, max_tokens: int | None, last: int, database: str
) -> None:
    """Write a page on what is remembered, and why.

    One HTML file shows a thread's tokens with each compaction, its window now, what each reply
    was given, each summary beside the messages it replaced, and the user's facts. THREAD is the
    latest one by default.
    """
    from langmem_rolling.archive.browsing import list_threads
    from langmem_rolling.archive.report import Report
    from langmem_rolling.cli.inspection.page import render
    from langmem_rolling.transfer.paths import check_path, replacing

    options.refuse_to_overwrite(database, output)
    limit = {} if max_tokens is None else {"max_tokens": max_tokens}
    core = options.open_core(database, **limit)  # type: ignore[arg-type]
    if thread_id is None:
        if not (every := list_threads(core, None, 1, None)):
            raise click.ClickException("The memory has no thread yet.")
        thread_id = every[0].id
    with progress_bar("Reading") as progress:
        report = Report(core, thread_id, max_tokens, last, progress)
    if not report.dates:
        raise options.no_such_thread(thread_id)
    page = render(report).encode()
    if output == "-":
        sys.stdout.buffer.write(page)
    else:
        with replacing(check_path(output)) as file:
            file.write(page)
        say(f"Wrote {one_line(output)}")
