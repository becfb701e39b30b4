"""Search as a LangChain retriever."""

from collections.abc import Callable
from typing import Any

from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableConfig, ensure_config
from pydantic import Field

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow, arun, run
from langmem_rolling.identity.callers import optional_id, running_caller
from langmem_rolling.identity.ownership import find_thread
from langmem_rolling.identity.sharing import acting_user
from langmem_rolling.messages.text import encodable, full_text, role_of
from langmem_rolling.recall.shared_search import search
from langmem_rolling.types import Hit

# A longer message would flood the prompt that a chain builds of its documents.
_LONGEST_WHOLE = 4_000


class MemoryRetriever(BaseRetriever):
    """Gives a document for each message found."""

    search: Callable[[str, RunnableConfig], Flow[list[Hit]]] = Field(exclude=True, repr=False)

    # LangChain doesn't hand a retriever's config on to its search.
    def invoke(self, input: str, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return super().invoke(input, config, **kwargs | {"asking": ensure_config(config)})

    async def ainvoke(self, input: str, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await super().ainvoke(input, config, **kwargs | {"asking": ensure_config(config)})

    def _get_relevant_documents(self, query: str, **passed: Any) -> list[Document]:
        return list(map(_document, run(self.search(query, passed["asking"]))))

    async def _aget_relevant_documents(self, query: str, **passed: Any) -> list[Document]:
        return list(map(_document, await arun(self.search(query, passed["asking"]))))


def make_retriever(
    core: Core, *, user_id: str | None, thread_id: str | None, limit: int
) -> BaseRetriever:
    """Return a retriever of a user's or a thread's messages. With neither, they are the run's."""
    ids = optional_id("user_id", user_id), optional_id("thread_id", thread_id)

    def find(query: str, config: RunnableConfig) -> Flow[list[Hit]]:
        if (caller := running_caller(core.settings, config)).mode == "off":
            return []
        user, thread = acting_user(core, ids[0], reads=True, config=config), ids[1]
        if not any(ids):
            whole = caller.user_id and core.settings.recall_scope == "user"
            user, thread = caller.user_id or None, None if whole else caller.thread_id
            with core.database.read() as session:
                find_thread(session, thread, caller.user_id)
        return (yield from search(core, query, user, thread, limit, zone=caller.timezone))

    return MemoryRetriever(search=find)


def _document(hit: Hit) -> Document:
    text = full_text(hit.message)
    metadata = {
        "message_id": hit.message.id,
        "thread_id": hit.thread_id,
        "role": role_of(hit.message),
        "name": hit.message.name,
        "created_at": hit.created_at.isoformat(),
        "score": hit.score,
        "strength": hit.strength,
    }
    if hit.shared_id:
        metadata["shared_id"] = hit.shared_id
    content = text if len(text) <= _LONGEST_WHOLE else hit.excerpt
    return Document(encodable(content), id=hit.ref, metadata=metadata)
