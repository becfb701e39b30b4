"""Uploads the stretches that a vector store lacks, and deletes those that were retracted.

A stretch is reserved in the database before it is sent, so two processes never send the same
one. A reservation can be retracted at any moment, by an erasure or by a sync that takes it for
a crash's remains. Its holder learns of that at its next step, and deletes what it sent.
"""

import logging
import math
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from langmem_rolling._internal.flow import Flow
from langmem_rolling.integrations.vector_store import stretches
from langmem_rolling.integrations.vector_store.client import (
    NOT_FOUND,
    Request,
    StoreClient,
    explain,
    pause,
    status_of,
)
from langmem_rolling.integrations.vector_store.option import is_store_id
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
logger = logging.getLogger(__name__)
# Recall is counted in messages. The service's default of 800 tokens would span dozens.
_CHUNKING = {"type": "static", "static": {"max_chunk_size_tokens": 200, "chunk_overlap_tokens": 50}}
_ABOUT_ONE_FILE = (400, 413, 415, 422)


def open_store(database: Database, client: StoreClient, id_or_name: str) -> Flow[Store]:
    """Return our record of a store, finding or creating the store the first time."""
    with database.read() as session:
        if store := uploads.find_store(session, id_or_name):
            return store
    if is_store_id(id_or_name):
        found = yield from client.ask(lambda api: api.vector_stores.retrieve(id_or_name))
        name = None
    else:
        found = yield from _oldest_named(client, id_or_name)
        name = id_or_name
    with database.write() as session:
        return uploads.register_store(session, Store(found.id, secrets.token_hex(8)), name)


def clear(database: Database, client: StoreClient, within: float | None = None) -> Flow[int]:
    """Delete retracted files and stray copies, and return how many. Only ours are touched."""
    with database.read() as session:
        due = uploads.to_clear(session)
    deleted = 0
    for batch in batches([upload for upload in due if upload.state == RETRACTED]):
        known = [upload for upload in batch if upload.file_id]
        yield from _delete(client, [partial(_detach, upload) for upload in known], within)
        deleted += yield from _delete(client, [partial(_drop, u.file_id) for u in known], within)
        with database.write() as session:
            for upload in batch:
                uploads.set_deleted(session, upload)
            uploads.drop_deleted(session)
    if doubtful := [upload for upload in due if upload.in_doubt]:
        deleted += yield from _sweep(database, client, doubtful, within)
    return deleted


def batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + AT_ONCE] for start in range(0, len(items), AT_ONCE))


def _oldest_named(client: StoreClient, name: str) -> Flow[Any]:
    def named() -> Flow[list[Any]]:
        stores = yield from client.list_all(lambda api: api.vector_stores.list, limit=PAGE)
        return [store for store in stores if store.name == name and store.status != "expired"]

    if existing := (yield from named()):
        return existing[0]
    mark = {_CREATED_BY: secrets.token_hex(8)}
    created = yield from client.ask(lambda api: api.vector_stores.create(name=name, metadata=mark))
    # Names aren't unique. A retry, or another process, may have made one too: all take the oldest.
    oldest, *others = (yield from named()) or [created]
    for spare in others:
        if spare.metadata == mark:
            yield from client.ask(partial(_drop_store, spare.id))
    return oldest


def _sweep(
    database: Database, client: StoreClient, doubtful: list[Upload], within: float | None
) -> Flow[int]:
    """Delete the copies that a crash or a retry left, which only their names identify."""
    began = time.time()
    kept = {upload.filename: upload.file_id for upload in doubtful}
    files = yield from client.list_all(lambda api: api.files.list, within, purpose="assistants")
    strays = [file.id for file in files if kept.get(file.filename, file.id) != file.id]
    deleted = 0
    for batch in batches(strays):
        deleted += yield from _delete(client, [partial(_drop, stray) for stray in batch], within)
    with database.write() as session:
        for upload in doubtful:
            if began - upload.created_at > LATE_SECONDS:
                uploads.settle(session, upload)
        uploads.drop_deleted(session)
    return deleted


def _delete(client: StoreClient, requests: list[Request], within: float | None) -> Flow[int]:
    outcomes = yield from client.ask_all(requests, within)
    for outcome in outcomes:
        if isinstance(outcome, Exception) and status_of(outcome) != NOT_FOUND:
            raise outcome
    return sum(not isinstance(outcome, Exception) for outcome in outcomes)


def _detach(upload: Upload, api: Any) -> Any:
    return api.vector_stores.files.delete(upload.file_id, vector_store_id=upload.store)


def _drop(file_id: str | None, api: Any) -> Any:
    return api.files.delete(file_id)


def _drop_store(store_id: str, api: Any) -> Any:
    return api.vector_stores.delete(store_id)


@dataclass(frozen=True)
class _Reservation:
    upload: Upload
    thread: Thread
    records: list[Record]


@dataclass
class Uploader:
    """One run of uploads to one store, with its tally."""

    database: Database
    client: StoreClient
    store: Store
    format: str
    uploaded: list[Upload] = field(default_factory=list)
    failed: int = 0

    def send(self, chosen: Iterable[Thread], stop: int | None = None) -> Flow[None]:
        """Upload what is missing of these threads, up to the position `stop`."""
        due = (stretch for thread in chosen for stretch in self._reserve(thread, stop))
        while batch := list(islice(due, AT_ONCE)):
            try:
                yield from self._send(batch)
            except Exception:
                self._give_up(stretch.upload for stretch in batch)
                raise

    def unfinished(self, older_than: float = -math.inf) -> list[Upload]:
        """Return the reservations that are being sent, or that a crash has left."""
        with self.database.read() as session:
            reserved = uploads.in_state(session, self.store, RESERVED)
        return [upload for upload in reserved if time.time() - upload.created_at > older_than]

    def take_over(self, unfinished: Sequence[Upload]) -> Flow[None]:
        """Send afresh those of these reservations that nobody has finished."""
        for orphan in self._give_up(unfinished) if unfinished else []:
            with self.database.read() as session:
                thread = threads.get(session, orphan.thread)
            yield from self.send([thread], orphan.stop)

    def review(self) -> Flow[list[Upload]]:
        """Retract the files that the store has lost or failed on. Return those being indexed."""
        with self.database.read() as session:
            ours = uploads.in_state(session, self.store, ATTACHED)
        files = yield from self.client.list_all(
            lambda api: partial(api.vector_stores.files.list, self.store.id), limit=PAGE
        )
        ready = {file.id for file in files if file.status == "completed"}
        # A list may lag, so each file that it leaves in question is asked after.
        waiting, _ = yield from self._look([u for u in ours if u.file_id not in ready])
        return waiting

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
        for batch in batches(chosen):
            outcomes = yield from self.client.ask_all([partial(_status, u) for u in batch])
            for upload, file in zip(batch, outcomes, strict=True):
                if isinstance(file, Exception) and status_of(file) != NOT_FOUND:
                    raise file
                status = "missing" if isinstance(file, Exception) else file.status
                if status == "in_progress" and time.time() - upload.created_at < LATE_SECONDS:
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
        def note_file(session: Session, upload: Upload, answer: Any) -> Upload | None:
            file_id = answer.parse().id
            # A request that was retried may have landed twice.
            wanted = uploads.set_file(session, upload, file_id, answer.retries_taken > 0)
            return upload._replace(file_id=file_id) if wanted else None

        def note_attached(session: Session, upload: Upload, _: Any) -> Upload | None:
            if uploads.set_attached(session, upload):
                self.uploaded.append(upload)
            return None

        files = {s.upload: stretches.write_up(s.thread, s.records, self.format) for s in batch}
        labels = {s.upload.id: stretches.attributes(self.store, s.thread) for s in batch}
        sent = yield from self._step({u: partial(_upload, u, files[u]) for u in files}, note_file)
        attach = {upload: partial(_attach, upload, labels[upload.id]) for upload in sent}
        yield from self._step(attach, note_attached)

    def _step(
        self,
        requests: dict[Upload, Any],
        note: Callable[[Session, Upload, Any], Upload | None],
    ) -> Flow[list[Upload]]:
        """Make one request a file, record every answer, and return the files that go on."""
        outcomes = yield from self.client.ask_all(list(requests.values()))
        going, outage = [], None
        with self.database.write() as session:
            for upload, outcome in zip(requests, outcomes, strict=True):
                if not isinstance(outcome, Exception):
                    going.append(note(session, upload, outcome))
                elif not uploads.withdraw(session, upload, RESERVED):
                    continue
                elif status_of(outcome) in _ABOUT_ONE_FILE:
                    logger.warning("%s was refused. %s", upload.filename, explain(outcome))
                    self.failed += 1
                else:
                    outage = outcome
        if outage is not None:
            raise outage
        return [upload for upload in going if upload]

    def _give_up(self, chosen: Iterable[Upload], state: int = RESERVED) -> list[Upload]:
        with self.database.write() as session:
            return [upload for upload in chosen if uploads.withdraw(session, upload, state)]


def _upload(upload: Upload, content: bytes, api: Any) -> Any:
    return api.files.with_raw_response.create(file=(upload.filename, content), purpose="assistants")


def _attach(upload: Upload, attributes: dict[str, str], api: Any) -> Any:
    return api.vector_stores.files.create(
        upload.store, file_id=upload.file_id, attributes=attributes, chunking_strategy=_CHUNKING
    )


def _status(upload: Upload, api: Any) -> Any:
    return api.vector_stores.files.retrieve(upload.file_id, vector_store_id=upload.store)
