"""Uploads the stretches that a vector store lacks, and deletes those that were retracted.

A stretch is reserved in the database before it is sent, so two processes never send the same
one. A reservation can be retracted at any moment, by an erasure or by a sync that takes it for
a crash's remains. Its holder learns of that at its next step, and deletes what it sent.
"""

import logging
import math
import re
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from langmem_rolling._internal.flow import Flow, pause
from langmem_rolling.integrations.vector_store import stretches
from langmem_rolling.integrations.vector_store.client import (
    NOT_FOUND,
    Arguments,
    StoreClient,
    explain,
    status_of,
)
from langmem_rolling.integrations.vector_store.option import OpenAIVectorStore
from langmem_rolling.storage import lineage, messages, threads, uploads
from langmem_rolling.storage.messages import Record
from langmem_rolling.storage.protocol import Database, Session
from langmem_rolling.storage.threads import Thread
from langmem_rolling.storage.uploads import ATTACHED, RESERVED, RETRACTED, Store, Upload

T = TypeVar("T")

AT_ONCE = 4
"""How many requests are in flight together."""
PAGE = 100
LATE_SECONDS = 3_600
"""How long an upload may take to land, or to be indexed, before we stop expecting it."""

_CREATED_BY = "langmem_rolling_creation"
_STORE_ID = re.compile(r"vs_\w+", re.ASCII)
logger = logging.getLogger(__name__)
# Recall is counted in messages. The service's default of 800 tokens would span dozens.
_CHUNKING = {"type": "static", "static": {"max_chunk_size_tokens": 200, "chunk_overlap_tokens": 50}}
_ABOUT_ONE_FILE = (400, 413, 415, 422)


def clear(database: Database, client: StoreClient, within: float | None = None) -> Flow[int]:
    """Delete retracted files and stray copies, and return how many. Only ours are touched."""

    def delete(file_ids: Iterable[str | None]) -> Flow[int]:
        each = [{"file_id": file_id} for file_id in file_ids]
        answers = yield from client.ask_about("files.delete", each, within)
        return len(answers) - answers.count(None)

    with database.read() as session:
        due = uploads.to_clear(session)
    deleted = 0
    for batch in _batches(upload for upload in due if upload.state == RETRACTED):
        known = [upload for upload in batch if upload.file_id]
        yield from client.ask_about("vector_stores.files.delete", map(_in_store, known), within)
        deleted += yield from delete(upload.file_id for upload in known)
        with database.write() as session:
            uploads.set_deleted(session, batch)
    # Only their names identify the copies that a crash or a retry left.
    if doubtful := {upload.filename: upload for upload in due if upload.in_doubt}:
        overdue = [upload for upload in doubtful.values() if _age(upload) > LATE_SECONDS]
        files = yield from client.list_all("files.list", within, purpose="assistants")
        ours = (file for file in files if file.filename in doubtful)
        for strays in _batches(f.id for f in ours if f.id != doubtful[f.filename].file_id):
            deleted += yield from delete(strays)
        with database.write() as session:
            uploads.settle(session, overdue)
    return deleted


class _Reservation(NamedTuple):
    upload: Upload
    thread: Thread
    records: list[Record]


class Uploader:
    """One run of uploads to one store, with its tally. It begins with `open_store` or `review`."""

    store: Store

    def __init__(self, database: Database, client: StoreClient, option: OpenAIVectorStore) -> None:
        self.database, self.client = database, client
        self.id_or_name, self.format = option.id_or_name, option.format
        self.uploaded: list[Upload] = []
        self.failed = 0

    def open_store(self) -> Flow[None]:
        """Read our record of the store, finding or creating the store the first time."""
        with self.database.read() as session:
            store = uploads.find_store(session, self.id_or_name)
        if store is None:
            name = None if _STORE_ID.fullmatch(self.id_or_name) else self.id_or_name
            found = yield from (
                _oldest_named(self.client, name)
                if name
                else self.client.ask("vector_stores.retrieve", vector_store_id=self.id_or_name)
            )
            with self.database.write() as session:
                store = uploads.register_store(session, Store(found.id, secrets.token_hex(8)), name)
        self.store = store

    def review(self) -> Flow[int]:
        """Retract the files that the store has lost or failed on. Count those being indexed."""
        yield from self.open_store()
        with self.database.read() as session:
            ours = uploads.in_state(session, self.store, ATTACHED)
        try:
            files = yield from self.client.list_all(
                "vector_stores.files.list", vector_store_id=self.store.id, limit=PAGE
            )
        except Exception as error:
            if status_of(error) != NOT_FOUND or _STORE_ID.fullmatch(self.id_or_name):
                raise
            logger.warning("The vector store %s is gone, and is made anew.", self.store.id)
            with self.database.write() as session:
                uploads.drop_store(session, self.store)
            yield from self.open_store()
            return 0
        ready = {file.id for file in files if file.status == "completed"}
        # A list may lag, so each file that it leaves in question is asked after.
        waiting, _ = yield from self._look([u for u in ours if u.file_id not in ready])
        return len(waiting)

    def send(self, chosen: Iterable[Thread], stop: int | None = None) -> Flow[None]:
        """Upload what is missing of these threads, up to the position `stop`."""
        for batch in _batches(due for thread in chosen for due in self._reserve(thread, stop)):
            try:
                yield from self._send(batch)
            except Exception:
                self._give_up(stretch.upload for stretch in batch)
                raise

    def unfinished(self, older_than: float = -math.inf) -> list[Upload]:
        """Return the reservations that are being sent, or that a crash has left."""
        with self.database.read() as session:
            reserved = uploads.in_state(session, self.store, RESERVED)
        return [upload for upload in reserved if _age(upload) > older_than]

    def take_over(self, unfinished: Sequence[Upload]) -> Flow[None]:
        """Send afresh those of these reservations that nobody has finished."""
        for orphan in self._give_up(unfinished) if unfinished else []:
            with self.database.read() as session:
                thread = threads.get(session, orphan.thread)
            yield from self.send([thread], orphan.stop)

    def await_indexing(self, patience: float) -> Flow[int]:
        """Wait for this run's files, and return how many aren't ready."""
        waiting = self.uploaded
        deadline, interval = time.monotonic() + patience, 0.1
        while True:
            waiting, lost = yield from self._look(waiting)
            self.failed += lost
            left = deadline - time.monotonic()
            if not waiting or left <= 0:
                return len(waiting)
            yield from pause(min(interval, left))
            interval *= 2

    def _look(self, chosen: Sequence[Upload]) -> Flow[tuple[list[Upload], int]]:
        """Return the files that are being indexed, and the count of those given up on."""
        waiting, lost = [], 0
        for batch in _batches(chosen):
            each = map(_in_store, batch)
            files = yield from self.client.ask_about("vector_stores.files.retrieve", each)
            for upload, file in zip(batch, files, strict=True):
                status = file.status if file else "missing"
                if status == "in_progress" and _age(upload) < LATE_SECONDS:
                    waiting.append(upload)
                elif status != "completed" and self._give_up([upload], ATTACHED):
                    reason = getattr(getattr(file, "last_error", None), "message", status)
                    logger.warning("The vector store lacks %s: %s", upload.filename, reason)
                    lost += 1
        return waiting, lost

    def _reserve(self, thread: Thread, stop: int | None) -> Iterator[_Reservation]:
        start = 0
        while True:
            # Most threads have nothing new, which needs no lock to find out.
            with self.database.read() as session:
                if not self._gap(session, threads.get(session, thread.id), start, stop):
                    return
            with self.database.write() as session:
                thread = threads.locked(session, thread)
                gap = self._gap(session, thread, start, stop)
                found = lineage.usable(
                    session, thread, messages.branch(session, thread, gap.start, gap.stop)
                )
                start = gap.stop or thread.length
                if not (records := stretches.first_file(found)):
                    continue
                start = records[-1].position + 1
                name = f"memory-{secrets.token_hex(12)}.{self.format}"
                span = range(gap.start, start)
                upload = uploads.reserve(session, self.store, thread, span, name, int(time.time()))
            yield _Reservation(upload, thread, records)

    def _gap(self, session: Session, thread: Thread, start: int, stop: int | None) -> range:
        """Return the first positions, from `start` on, that no file covers."""
        stop = thread.length if stop is None else min(stop, thread.length)
        for taken in uploads.covered(session, self.store, thread):
            if taken.start > start:
                stop = min(stop, taken.start)
                break
            start = max(start, taken.stop)
        return range(start, min(stop, start + stretches.MAX_MESSAGES)) if start < stop else range(0)

    def _send(self, batch: list[_Reservation]) -> Flow[None]:
        """Upload the files, and then attach those that are still wanted."""
        files: dict[Upload, Arguments] = {}
        labels = {upload: stretches.attributes(self.store, thread) for upload, thread, _ in batch}
        for upload, thread, records in batch:
            content = stretches.write_up(thread, records, self.format)
            files[upload] = {"file": (upload.filename, content), "purpose": "assistants"}
        attachments: dict[Upload, Arguments] = {}

        def note_file(session: Session, upload: Upload, answer: Any) -> None:
            sent = upload._replace(file_id=answer.parse().id)
            # A request that was retried may have landed twice.
            if uploads.set_file(session, sent, in_doubt=answer.retries_taken > 0):
                options = {"attributes": labels[upload], "chunking_strategy": _CHUNKING}
                attachments[sent] = _in_store(sent) | options

        def note_attached(session: Session, upload: Upload, _: Any) -> None:
            if uploads.set_attached(session, upload):
                self.uploaded.append(upload)

        yield from self._step("files.with_raw_response.create", files, note_file)
        yield from self._step("vector_stores.files.create", attachments, note_attached)

    def _step(
        self,
        method: str,
        each: dict[Upload, Arguments],
        note: Callable[[Session, Upload, Any], None],
    ) -> Flow[None]:
        """Make one request a file, and record every answer before any failure is raised."""
        outcomes = yield from self.client.ask_all(method, each.values())
        outage = None
        with self.database.write() as session:
            for upload, outcome in zip(each, outcomes, strict=True):
                if not isinstance(outcome, Exception):
                    note(session, upload, outcome)
                elif not uploads.withdraw(session, upload, RESERVED):
                    continue
                elif status_of(outcome) in _ABOUT_ONE_FILE:
                    logger.warning("%s was refused. %s", upload.filename, explain(outcome))
                    self.failed += 1
                else:
                    outage = outcome
        if outage is not None:
            raise outage

    def _give_up(self, chosen: Iterable[Upload], state: int = RESERVED) -> list[Upload]:
        with self.database.write() as session:
            return [upload for upload in chosen if uploads.withdraw(session, upload, state)]


def _oldest_named(client: StoreClient, name: str) -> Flow[Any]:
    def named() -> Flow[list[Any]]:
        stores = yield from client.list_all("vector_stores.list", limit=PAGE)
        return [store for store in stores if store.name == name and store.status != "expired"]

    if existing := (yield from named()):
        return existing[0]
    mark = {_CREATED_BY: secrets.token_hex(8)}
    created = yield from client.ask("vector_stores.create", name=name, metadata=mark)
    # Names aren't unique. A retry, or another process, may have made one too: all take the oldest.
    oldest, *others = (yield from named()) or [created]
    for spare in others:
        if spare.metadata == mark:
            yield from client.ask("vector_stores.delete", vector_store_id=spare.id)
    return oldest


def _batches(items: Iterable[T]) -> Iterator[list[T]]:
    waiting = iter(items)
    while batch := list(islice(waiting, AT_ONCE)):
        yield batch


def _in_store(upload: Upload) -> Arguments:
    return {"vector_store_id": upload.store, "file_id": upload.file_id}


def _age(upload: Upload) -> float:
    return time.time() - upload.created_at
