"""Copies a thread. Its checkpoints hold only the recent messages, so the archive goes along."""

from bisect import bisect_left
from dataclasses import replace

from langmem_rolling._internal.flow import Flow
from langmem_rolling.archive import writing
from langmem_rolling.archive.placing import Listing
from langmem_rolling.identity.callers import check_id
from langmem_rolling.identity.ownership import check_owner, open_thread
from langmem_rolling.integrations.checkpointer.savers import Saver, ask
from langmem_rolling.messages.identity import Item
from langmem_rolling.storage import messages, summaries, threads
from langmem_rolling.storage.protocol import Database, Session
from langmem_rolling.storage.threads import Thread
from langmem_rolling.summaries import tiling


def copy_thread(database: Database, saver: Saver, source_id: str, target_id: str) -> Flow[None]:
    """Make the target a thread of the same user, with the same checkpoints and messages."""
    source_name, target_name = check_id("thread_id", source_id), check_id("thread_id", target_id)
    with database.read() as session:
        source, target = threads.find(session, source_name), threads.find(session, target_name)
    if source and target:
        check_owner(target, source.user_id)
    yield from ask(saver, "copy_thread", source_id, target_id)
    if source and source_name != target_name:
        with database.write() as session:
            source = threads.locked(session, source)
            target = open_thread(session, target_name, source.user_id)
            # The copied checkpoints are stamped with the source's count.
            threads.save(session, target := replace(target, erasures=source.erasures))
            _copy_archive(session, source, target)


def _copy_archive(session: Session, source: Thread, target: Thread) -> None:
    records = messages.branch(session, source)
    if not records:
        return
    listing = Listing([], [Item.of(record.message, record.created_at) for record in records])
    stored = writing.store(session, target, listing, writing.ADDITION, records[-1].created_at)
    if target.length or len(stored.added) != len(records):
        return
    # Erased messages aren't copied, so the positions close up.
    positions = [record.position for record in records]
    for summary in summaries.on_branch(session, source):
        start, stop = bisect_left(positions, summary.start), bisect_left(positions, summary.stop)
        if start < stop:
            last = stored.added[stop - 1].id
            copy = replace(summary, start=start, stop=stop, last_message=last)
            summaries.insert(session, stored.thread, copy)
    covered = summaries.covered(summaries.shown(session, source))
    tiling.retile(session, stored.thread, bisect_left(positions, covered))
