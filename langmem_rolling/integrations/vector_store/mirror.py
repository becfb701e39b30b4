"""Keeps a copy of the archive in an OpenAI vector store, and recalls from it."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial

from langchain_core.runnables import RunnableConfig, RunnableLambda

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Call, Flow, arun, both, call_all, pause, run
from langmem_rolling._internal.workers import on_daemon_thread
from langmem_rolling.errors import RollingMemoryError
from langmem_rolling.integrations.vector_store import search
from langmem_rolling.integrations.vector_store.client import (
    TOO_MANY_REQUESTS,
    StoreClient,
    explain,
    status_of,
)
from langmem_rolling.integrations.vector_store.option import OpenAIVectorStore
from langmem_rolling.integrations.vector_store.uploading import LATE_SECONDS, Uploader, clear
from langmem_rolling.recall.retrievers import READABLE, Backoff, Readable
from langmem_rolling.storage import summaries, threads, uploads
from langmem_rolling.storage.threads import Thread
from langmem_rolling.types import Hit, Synced

logger = logging.getLogger(__name__)

Progress = Callable[[int, int], None]
"""Is told how many threads are done, and of how many."""

# The longest, in seconds, that each of these waits.
_SEARCH = 3.0
_PUSH = 1.0
_DELETION = 10.0
_INDEXING = 20.0
_CLOSING = 10.0

_RATE_LIMIT_REST = 20.0


class Mirror:
    """Only `sync` raises. After any other failure, turns leave the store alone for a while."""

    def __init__(self, core: Core, store: OpenAIVectorStore) -> None:
        self._database, self._settings = core.database, core.settings
        self._option = store
        self._client = StoreClient(store.client, core.settings.timeout)
        self._backoff = Backoff()
        self._pushes: dict[Future[None], asyncio.AbstractEventLoop | None] = {}
        """The uploads under way, each with the loop that it runs on, if any."""
        core.retrievers.add(RunnableLambda(self._invoke, self._ainvoke, name="OpenAIVectorStore"))
        core.hooks.after_compaction.append(self.push)
        core.hooks.after_erasure.append(self.purge)
        core.closing.callback(self.close)

    def sync(self, progress: Progress | None = None) -> Flow[Synced]:
        """Make the store hold every thread's current branch, and nothing else of ours."""
        if self._pushes:
            yield from call_all([Call(self._await_pushes, None)])
        try:
            synced = yield from self._sync(progress)
        except RollingMemoryError:
            raise
        except Exception as error:
            raise explain(error) from error
        self._backoff.recovered()
        return synced

    def push(self, thread: Thread) -> Flow[None]:
        """Start to upload what has left a thread's window. A turn waits a second at most."""
        if thread.chain or self._backoff.is_resting:
            return
        work = self._guarded(self._push(thread), "an upload waits for the next one")

        async def astart() -> object:
            push = self._start(work, asyncio.get_running_loop() if self._client.is_async else None)
            return await asyncio.wait([asyncio.wrap_future(push)], timeout=_PUSH)

        yield from call_all([Call(lambda: wait([self._start(work, None)], _PUSH), astart)])

    def search(self, question: str, config: RunnableConfig) -> Flow[list[Hit]]:
        """Return the archived messages that the store finds, of those that a turn may recall."""
        readable: Readable = config["configurable"][READABLE]
        if not readable.scope or self._backoff.is_resting:
            return []
        try:
            with self._database.read() as session:
                store = uploads.find_store(session, self._option.id_or_name)
                if store is None or not uploads.any_attached(session, store, readable.scope):
                    return []
            query = search.query(store, readable, self._settings, question)
            page = yield from self._client.ask(
                "vector_stores.search", self._within(_SEARCH), **query
            )
            self._backoff.recovered()
            with self._database.read() as session:
                return search.hits(session, self._settings, readable, question, page.data)
        except Exception as error:
            self._failed(error, "recall is local only")
            return []

    _invoke, _ainvoke = both(search)

    def purge(self) -> Flow[None]:
        """Delete from the store what has been erased here."""
        work = clear(self._database, self._client, self._within(_DELETION))
        yield from self._guarded(work, "erased text stays there until a sync")

    def close(self) -> None:
        """Give uploads under way a moment to finish. A later sync does what they don't."""
        self._await_pushes()
        self._client.close()

    def _sync(self, progress: Progress | None) -> Flow[Synced]:
        # Erasures come first, so that no trouble with an upload can hold them up.
        deleted = yield from clear(self._database, self._client)
        uploader = Uploader(self._database, self._client, self._option)
        indexing = yield from uploader.review()
        unfinished = uploader.unfinished()
        with self._database.read() as session:
            every = threads.every(session)
        while True:
            before = len(uploader.uploaded)
            try:
                yield from uploader.send(_reporting(every, progress))
                break
            except Exception as error:
                # A large sync meets the limit on requests a minute. Go on while that gets on.
                if status_of(error) != TOO_MANY_REQUESTS or len(uploader.uploaded) == before:
                    raise
            yield from pause(self._within(_RATE_LIMIT_REST))
        yield from uploader.take_over(unfinished)
        indexing += yield from uploader.await_indexing(self._within(_INDEXING))
        deleted += yield from clear(self._database, self._client)
        return Synced(len(uploader.uploaded), deleted, indexing, uploader.failed)

    def _push(self, thread: Thread) -> Flow[None]:
        with self._database.read() as session:
            stop = max((summary.stop for summary in summaries.shown(session, thread)), default=0)
        yield from clear(self._database, self._client)
        uploader = Uploader(self._database, self._client, self._option)
        yield from uploader.open_store()
        yield from uploader.send([thread], stop)
        yield from uploader.take_over(uploader.unfinished(older_than=LATE_SECONDS))
        # What was erased while it was on its way.
        yield from clear(self._database, self._client)
        self._backoff.recovered()

    def _guarded(self, work: Flow[object], consequence: str) -> Flow[None]:
        try:
            yield from work
        except Exception as error:
            self._failed(error, consequence)

    def _start(self, work: Flow[None], loop: asyncio.AbstractEventLoop | None) -> Future[None]:
        if loop:
            push = asyncio.run_coroutine_threadsafe(arun(work), loop)
        else:
            push = on_daemon_thread(partial(run, work))
        self._pushes[push] = loop
        push.add_done_callback(self._pushes.pop)
        return push

    def _await_pushes(self) -> None:
        blocked = None
        with suppress(RuntimeError):
            blocked = asyncio.get_running_loop()
        going = [
            push
            for push, loop in self._pushes.copy().items()
            if loop is None or (loop is not blocked and loop.is_running())
        ]
        wait(going, self._within(_CLOSING))

    def _within(self, seconds: float) -> float:
        return min(seconds, self._settings.timeout)

    def _failed(self, error: Exception, consequence: str) -> None:
        self._backoff.failed()
        cause = error if isinstance(error, RollingMemoryError) else explain(error)
        logger.warning("%s For now, %s.", cause, consequence)


def _reporting(every: list[Thread], progress: Progress | None) -> Iterator[Thread]:
    for done, thread in enumerate(every, 1):
        yield thread
        if progress:
            progress(done, len(every))
