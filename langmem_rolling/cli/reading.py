"""The commands that list what a memory holds."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from langmem_rolling.cli import options
from langmem_rolling.cli.terminal import entry, one_line, say_found, table

if TYPE_CHECKING:
    from langmem_rolling.types import ArchivedMessage, Hit

_DAY = click.DateTime(["%Y-%m-%d"])


@click.command()
@options.user("Only this user's threads.")
@options.count("-n", "--limit", help="Only the first N threads.")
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
    data = [
        {"thread_id": t.id, "user_id": t.user_id, "messages": t.messages}
        | {"first_at": t.created_at.astimezone(UTC), "last_at": t.updated_at}
        | {"title": t.title, "cursor": t.cursor}
        for t in found
    ]
    rows = [(t.id, t.user_id or "-", t.messages, stamp(t.updated_at), t.title) for t in found]
    header = "THREAD", "USER", "MESSAGES", "LAST MESSAGE", "TITLE"
    say_found(as_json, data, table(header, rows), "No threads.")


@click.command()
@click.option("--prefix", metavar="TEXT", help="Only the ids that begin so, such as a tenant's.")
@options.as_json
@options.database
def users(prefix: str | None, as_json: bool, database: str) -> None:
    """List the users, in order."""
    from langmem_rolling.archive import browsing as browse

    found = browse.users(options.open_core(database), prefix)
    say_found(as_json, found, map(one_line, found), "No users.")


@click.command()
@click.argument("thread_id", metavar="THREAD")
@options.count("-n", "--last", help="Only the last N messages.")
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
    said = zip(records, transcript(records), strict=True)
    entries = (entry(f"{record.ref} · {x.label}", x.text) for record, x in said)
    say_found(as_json, list(map(_described, records)), entries)


@click.command()
@click.argument("query", nargs=-1, required=True)
@options.user("Search all of this user's threads.")
@options.thread("Search this thread.")
@options.count("-n", "--limit", default=10, help="The most messages to print.")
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
    data, entries = [], []
    for hit in hits:
        about = {"thread_id": hit.thread_id, "score": hit.score, "strength": hit.strength}
        data.append(about | _described(hit))
        label = f"{hit.ref} · {stamp(hit.created_at)} · {role_of(hit.message)}"
        text = hit.excerpt or full_text(hit.message)
        entries.append(entry(f"{label} · thread {hit.thread_id}", text))
    say_found(as_json, data, entries, "Nothing found.")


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
    rows = [
        (f.id, "stated" if f.stated else f"{f.strength:.2f}", f.valid_from.date(), f.text)
        for f in found
    ]
    header = "ID", "STRENGTH", "SINCE", "FACT"
    say_found(as_json, list(map(asdict, found)), table(header, rows), "No facts.")


def _described(found: "ArchivedMessage | Hit") -> dict[str, Any]:
    from langmem_rolling.messages.text import content_text, role_of, tool_calls_of

    message = found.message
    return {
        "ref": found.ref,
        "id": message.id,
        "created_at": found.created_at,
        "role": role_of(message),
        "name": message.name,
        "content": content_text(message, verbatim=True),
        "tool_calls": tool_calls_of(message),
    }
