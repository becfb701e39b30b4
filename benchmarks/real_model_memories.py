"""The memories whose windows a real model is given: ours, and the simple ways to do without."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from langchain.agents.middleware import AgentMiddleware, SummarizationMiddleware, wrap_model_call
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, HumanMessage

from benchmarks.real_model_cases import TODAY
from benchmarks.recall_peers import fts5_search, fts5_table
from langmem_rolling import RollingMemory
from langmem_rolling.window.tokens import make_counter

TOKENIZER = "cl100k_base"
TIMEOUT = 7_200
RECALL_PART = 4
"""Old messages get a quarter of the window. At so small a limit, our default tenth holds one."""

counter = make_counter(TOKENIZER)


def tokens(messages: Iterable[Any]) -> int:
    return sum(map(counter.message, messages))


@dataclass
class Setting:
    """What every memory is given."""

    writer: BaseChatModel
    limit: int
    now: datetime = TODAY
    dates: dict[str | None, datetime] = field(default_factory=dict)
    """When each message was first seen, by its id."""


@contextmanager
def rolling(setting: Setting, with_model: bool, **options: Any) -> Iterator[AgentMiddleware]:
    with RollingMemory(
        setting.writer if with_model else None,
        database=":memory:",
        max_tokens=setting.limit,
        recall_tokens=setting.limit // RECALL_PART,
        tokenizer=TOKENIZER,
        timeout=TIMEOUT,
        clock=lambda: setting.now,
        **options,
    ) as memory:
        yield memory.middleware()


@contextmanager
def summarization(setting: Setting) -> Iterator[AgentMiddleware]:
    # Its default of keeping 20 messages would pass the trigger by itself, at a limit this small.
    yield SummarizationMiddleware(
        setting.writer,
        trigger=("tokens", setting.limit * 8 // 10),
        keep=("messages", 3),
        token_counter=tokens,
    )


def _last_that_fit(messages: list[BaseMessage], room: int) -> list[BaseMessage]:
    """Return the newest whole turns, or the request and the newest steps of a longer turn."""
    request = max(at for at, message in enumerate(messages) if message.type == "human")
    for start, message in enumerate(messages):
        kept = messages[start:] if start <= request else [messages[request], *messages[start:]]
        if message.type == ("human" if start <= request else "ai") and tokens(kept) <= room:
            return kept
    return [messages[request]]


@contextmanager
def last_messages(setting: Setting) -> Iterator[AgentMiddleware]:
    @wrap_model_call
    def keep_last(request: Any, handler: Callable[[Any], Any]) -> Any:
        room = setting.limit - tokens([request.system_message])
        return handler(request.override(messages=_last_that_fit(request.messages, room)))

    yield keep_last


@contextmanager
def last_messages_and_bm25(setting: Setting) -> Iterator[AgentMiddleware]:
    """The last messages, and in the rest of the room the best older ones, with their dates."""

    @wrap_model_call
    def keep_last_and_hits(request: Any, handler: Callable[[Any], Any]) -> Any:
        room = setting.limit - tokens([request.system_message])
        kept = _last_that_fit(request.messages, room - setting.limit // RECALL_PART)
        older = [message for message in request.messages if message not in kept]
        at = max(at for at, message in enumerate(kept) if message.type == "human")
        question = kept[at].text
        with closing(sqlite3.connect(":memory:")) as connection:
            fts5_table(connection, [message.text for message in older])
            hits = fts5_search(connection, question)
        chosen: list[int] = []
        for hit in hits:
            lines = [
                f"[{setting.dates.get(m.id, setting.now).date()}] {m.type}: {m.text}"
                for m in (older[n] for n in sorted([*chosen, hit]))
            ]
            asked = HumanMessage("\n".join(["Earlier messages:", *lines, "", question]))
            if tokens(longer := [*kept[:at], asked, *kept[at + 1 :]]) <= room:
                kept, chosen = longer, [*chosen, hit]
        return handler(request.override(messages=kept))

    yield keep_last_and_hits


MEMORIES: dict[str, Callable[[Setting], AbstractContextManager[AgentMiddleware]]] = {
    "ours": lambda setting: rolling(setting, True),
    "ours, no model": lambda setting: rolling(setting, False),
    "ours, no model, local": lambda setting: rolling(setting, False, embeddings="local"),
    "last messages and BM25": last_messages_and_bm25,
    "last messages": last_messages,
    "SummarizationMiddleware": summarization,
}
