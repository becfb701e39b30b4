"""OpenAI's client as calls that a flow can yield, whether that client is sync or async."""

import asyncio
import inspect
from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from typing import Any

from langmem_rolling._internal.flow import Call, Flow, call, call_all
from langmem_rolling._internal.forks import new_lock
from langmem_rolling.errors import VectorStoreError

Arguments = dict[str, Any]

NOT_FOUND = 404
TOO_MANY_REQUESTS = 429

_CURES = {
    401: "Check the API key.",
    403: "Check that the API key may use files and vector stores.",
    NOT_FOUND: "Check the store's id, and that the API key belongs to its project.",
    TOO_MANY_REQUESTS: "Check the account's limits, and sync again later.",
}


class StoreClient:
    """Calls the client's methods by name, such as "files.delete", and within a time limit.

    `within` is a shorter limit in seconds, which also rules out retries.
    """

    def __init__(self, client: Any, timeout: float) -> None:
        self._client, self._owned, self._timeout = client, client is None, timeout
        self._opening = new_lock()

    @property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(getattr(self._client, "close", None))

    def ask(self, method: str, within: float | None = None, **arguments: Any) -> Flow[Any]:
        return call(self._call(method, arguments, within))

    def ask_all(
        self, method: str, each: Iterable[Arguments], within: float | None = None
    ) -> Flow[list[Any]]:
        """Make requests at once, and return the answer or the error of each."""
        return call_all([self._call(method, arguments, within) for arguments in each])

    def ask_about(
        self, method: str, each: Iterable[Arguments], within: float | None = None
    ) -> Flow[list[Any]]:
        """Make requests at once, and return each answer, or None for what is not found."""
        outcomes = yield from self.ask_all(method, each, within)
        for outcome in outcomes:
            if isinstance(outcome, Exception) and status_of(outcome) != NOT_FOUND:
                raise outcome
        return [None if isinstance(outcome, Exception) else outcome for outcome in outcomes]

    def list_all(self, method: str, within: float | None = None, **query: Any) -> Flow[list[Any]]:
        """Return the items on every page of a list, oldest first."""
        items: list[Any] = []
        while True:
            page = yield from self.ask(method, within, order="asc", **query)
            items += page.data
            if not page.has_next_page():
                return items
            query["after"] = page.data[-1].id

    def close(self) -> None:
        if self._owned and self._client is not None:
            self._client.close()

    def _call(self, method: str, arguments: Arguments, within: float | None) -> Call[Any]:
        def request(api: Any) -> Any:
            return attrgetter(method)(api)(**arguments)

        options = {"timeout": within, "max_retries": 0} if within else {"timeout": self._timeout}
        client = self._open().with_options(**options)
        # The client's own time-out is for each read, which a trickling answer never reaches.
        limit = within or self._timeout * (client.max_retries + 1)
        if self.is_async:
            return Call(partial(_on_own_loop, client, request), lambda: request(client), limit)
        return Call(partial(request, client), None, limit)

    def _open(self) -> Any:
        with self._opening:
            if self._client is None:
                import openai

                try:
                    self._client = openai.OpenAI()
                except openai.OpenAIError as error:
                    raise VectorStoreError(
                        "The vector store has no credentials. Set OPENAI_API_KEY, "
                        "or pass `client` to OpenAIVectorStore."
                    ) from error
        # This imports much of the package, which mustn't count against a request's time limit.
        _ = self._client.vector_stores, self._client.files
        return self._client


def status_of(error: Exception) -> int | None:
    """Return the HTTP status of an error from the service."""
    return getattr(error, "status_code", None)


def explain(error: Exception) -> VectorStoreError:
    """Return a failure of the client as an error of ours."""
    status = status_of(error)
    body = getattr(error, "body", None)
    said = body.get("message") if isinstance(body, dict) else None
    cause = " ".join(str(said or error or type(error).__name__).split())[:300].rstrip(".")
    cure = _CURES.get(status or 0, "Sync again when it is back; nothing is lost.")
    return VectorStoreError(
        f"The vector store failed{f' with status {status}' if status else ''}: {cause}. {cure}"
    )


def _on_own_loop(client: Any, request: Callable[[Any], Any]) -> Any:
    from openai import DefaultAsyncHttpxClient

    async def attempt() -> Any:
        # The given client's connections belong to the caller's loop, and would break on this one.
        async with DefaultAsyncHttpxClient() as connections:
            return await request(client.with_options(http_client=connections))

    return asyncio.run(attempt())
