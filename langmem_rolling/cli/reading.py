"""The commands that list what a memory holds."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from langmem_rolling.cli import options
from langmem_rolling.cli.terminal import one_line, say, say_entry, say_json, say_table, warn

if TYPE_CHECKING:
    from langchain_core.messages import BaseMessage

    from langmem_rolling.types import ThreadInfo

_DAY = click.DateTime(["%Y-%m-%d"])


@click.command()
@options.user("Only this user's threads.")
@click.option(
    "-n", "--limit", type=click.IntRange(1), metavar="N", help="Only the first N threads."
)
@click.option("--before", metavar="THREAD", help="Only those after this one in the list.")
@options.as_json
@options.database
def threads(
    user_id: str | None, limit: int | None, before: str | None, as_json: bool, database: str
) -> None:
    """List the threads, the latest first."""
    from langmem_rolling.archive import browsing as browse
    from langmem_rolling.transfer.pages.model import stamp

    found = browse.list_threads(options.open_core(database), user_id, limit, before)
    if as_json:
        say_json([_described_thread(thread) for thread in found])
    elif found:
        rows = [(t.id, t.user_id or "-", t.messages, stamp(t.updated_at), t.title) for t in found]
        say_table(("THREAD", "USER", "MESSAGES", "LAST MESSAGE", "TITLE"), rows)
    else:
        warn("No threads.")


@click.command()
@click.option("--prefix", metavar="TEXT", help="Only the ids that begin so, such as a tenant's.")
@options.as_json
@options.database
def users(prefix: str | None, as_json: bool, database: str) -> None:
    """List the users, in order."""
    from langmem_rolling.archive import browsing as browse

    found = browse.users(options.open_core(database), prefix)
    if as_json:
        say_json(found)
    elif found:
        say("\n".join(map(one_line, found)))
    else:
        warn("No users.")


@click.command()
@click.argument("thread_id", metavar="THREAD")
@click.option("-n", "--last", type=click.IntRange(1), metavar="N", help="Only the last N messages.")
@click.option("--before", metavar="ADDRESS", help="Only the messages before this one.")
@options.user("Refuse the thread if it is another user's.")
@options.as_json
@options.database
def history(
    thread_id: str,
    last: int | None,
    before: str | None,
    user_id: str | None,
    as_json: bool,
    database: str,
) -> None:
    """Print a thread's messages, whole and in order.

    Each has an address, such as archive:12, that --before and `forget --message` take.
    """
    from langmem_rolling.archive import browsing as browse
    from langmem_rolling.transfer.pages.model import transcript

    records = browse.transcript(options.open_core(database), thread_id, user_id, last, before)
    if not records and before is None:
        raise options.no_such_thread(thread_id)
    if as_json:
        say_json([_described(r.message, r.ref, r.created_at) for r in records])
    else:
        for record, entry in zip(records, transcript(records), strict=True):
            say_entry(f"{record.ref} · {entry.label}", entry.text)


@click.command()
@click.argument("query", nargs=-1, required=True)
@options.user("Search all of this user's threads.")
@options.thread("Search this thread.")
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(1),
    metavar="N",
    default=10,
    show_default=True,
    help="The most messages to print.",
)
@click.option("--since", type=_DAY, metavar="DAY", help="The first day to search, in UTC.")
@click.option("--until", type=_DAY, metavar="DAY", help="The last day to search.")
@options.as_json
@options.database
def search(
    query: tuple[str, ...],
    user_id: str | None,
    thread_id: str | None,
    limit: int,
    since: datetime | None,
    until: datetime | None,
    as_json: bool,
    database: str,
) -> None:
    """Find messages by keyword, best first.

    Give --user, --thread or both. A search doesn't strengthen what it finds.
    """
    from langmem_rolling._internal.flow import run
    from langmem_rolling.messages.text import full_text, role_of
    from langmem_rolling.recall.search import search as search_archive
    from langmem_rolling.transfer.pages.model import stamp

    if user_id is None and thread_id is None:
        raise click.UsageError("Give --user or --thread.")
    core = options.open_core(database)
    days = since and since.date(), until and until.date()
    hits = run(search_archive(core, " ".join(query), user_id, thread_id, limit, *days))
    if as_json:
        found = [
            {"thread_id": hit.thread_id, "score": hit.score, "strength": hit.strength}
            | _described(hit.message, hit.ref, hit.created_at)
            for hit in hits
        ]
        say_json(found)
    elif hits:
        for hit in hits:
            label = f"{hit.ref} · {stamp(hit.created_at)} · {role_of(hit.message)}"
            say_entry(f"{label} · thread {hit.thread_id}", hit.excerpt or full_text(hit.message))
    else:
        warn("Nothing found.")


@click.command()
@options.user("Whose facts to list.", required=True)
@options.as_json
@options.database
def facts(user_id: str, as_json: bool, database: str) -> None:
    """List what is known about a user.

    With --json, each fact has its sources and the facts that it superseded.
    """
    from langmem_rolling.facts.known import current

    found = current(options.open_core(database), user_id)
    if as_json:
        say_json([asdict(fact) for fact in found])
    elif found:
        rows = [
            (f.id, "stated" if f.stated else f"{f.strength:.2f}", f.valid_from.date(), f.text)
            for f in found
        ]
        say_table(("ID", "STRENGTH", "SINCE", "FACT"), rows)
    else:
        warn("No facts.")


def _described_thread(thread: "ThreadInfo") -> dict[str, Any]:
    return {
        "thread_id": thread.id,
        "user_id": thread.user_id,
        "messages": thread.messages,
        "first_at": thread.created_at.astimezone(UTC),
        "last_at": thread.updated_at,
        "title": thread.title,
        "cursor": thread.cursor,
    }


def _described(message: "BaseMessage", ref: str, created_at: datetime) -> dict[str, Any]:
    from langmem_rolling.messages.text import content_text, role_of, tool_calls_of

    return {
        "ref": ref,
        "id": message.id,
        "created_at": created_at,
        "role": role_of(message),
        "name": message.name,
        "content": content_text(message, verbatim=True),
        "tool_calls": tool_calls_of(message),
    }
