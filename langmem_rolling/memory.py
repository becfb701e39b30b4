"""`RollingMemory`: the one object that applications hold."""

import os
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime, timedelta
from functools import partial
from typing import IO, TYPE_CHECKING, Any, Literal, Self

from langchain_core.messages import BaseMessage, SystemMessage

from langmem_rolling._internal.core import Core
from langmem_rolling._internal.flow import Flow, both, plain
from langmem_rolling._internal.telemetry import traced
from langmem_rolling.archive import browsing as browse
from langmem_rolling.archive.placing import Listing, Origin
from langmem_rolling.erasure import erase
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.facts import known as known_facts
from langmem_rolling.graph import Compiled, Graph, Nodes
from langmem_rolling.identity.callers import Caller, check_id
from langmem_rolling.identity.sharing import acting_user
from langmem_rolling.integrations.checkpointer import erasing
from langmem_rolling.integrations.vector_store.mirror import Mirror
from langmem_rolling.integrations.vector_store.option import OpenAIVectorStore
from langmem_rolling.messages.parse import parse_messages
from langmem_rolling.recall.shared_search import search as search_archive
from langmem_rolling.settings import Settings
from langmem_rolling.thread import incognito, storing
from langmem_rolling.thread.compaction import compact_thread
from langmem_rolling.thread.conversation import Kind, check_kind
from langmem_rolling.thread.open_thread import running_stream
from langmem_rolling.thread.turn import Turn, system_messages, tool_list
from langmem_rolling.types import (
    ArchivedMessage,
    Context,
    Erased,
    Explanation,
    Fact,
    Hit,
    Imported,
    Synced,
    ThreadInfo,
)
from langmem_rolling.window.explain import explain as explain_reply

if TYPE_CHECKING:
    from langchain.agents.middleware import AgentMiddleware
    from langchain_core.embeddings import Embeddings
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import ToolCall
    from langchain_core.retrievers import BaseRetriever
    from langchain_core.runnables import Runnable, RunnableConfig
    from langchain_core.tools import BaseTool
    from langgraph.checkpoint.base import BaseCheckpointSaver
    from langgraph.store.base import TTLConfig
    from pydantic import BaseModel

    from langmem_rolling.integrations.server import Factory
    from langmem_rolling.integrations.store.store import RollingStore
    from langmem_rolling.integrations.wrap import WrappedModel

StrPath = str | os.PathLike[str]

_NOT_GIVEN: Any = ...


def open_core(settings: Settings, database: object, **options: Any) -> Core:
    """Open a core. Its erasures reach the database's checkpoints, whichever process wrote them."""
    core = Core(settings, database, **options)
    core.hooks.erase_messages.append(erasing.erase)
    core.hooks.erase_quotes.append(erasing.erase_quotes)
    core.hooks.erase_derived.append(erasing.erase_derived)
    return core


class RollingMemory:
    """Conversation memory that keeps a model's window in bounds and loses nothing.

    One memory serves any number of users, threads and tasks. Each call that does I/O has an async
    form, with an `a` before its name.

    Args:
        model: Writes summaries and facts: a chat model or "provider:name". With None, summaries
            are extractive and no model is ever called.
        database: A path, ":memory:" or a "postgresql://" URL.
        max_tokens: The hard limit on the model's input, lowered to the model's own limit where
            its profile gives one. "model" means all of that limit.
        keep_last: How many of the newest messages stay verbatim.
        keep_tokens: How much of the newest stays word for word at a compaction. None means a tenth
            of the limit. It is never less than `keep_last` messages.
        compact_at: The share of the limit at which a compaction starts. None means about 0.8.
        keep_tools: Names of tools whose latest call and result never leave the window, and
            functions that are given a tool call and say whether its result stays for the turn.
        recall_tokens: The most that recall may take. None means a tenth of the limit, and more
            for a question about the past. 0 turns recall and the diary off.
        recall_scope: Whether recall reads all of the user's threads, or only the current one.
        embeddings: An `Embeddings`, "provider:name", "local" or "local-multilingual". With None,
            recall is by keyword.
        tokenizer: A tiktoken encoding's name, or a function from a text to its count of tokens.
        vector_store: An OpenAI vector store that mirrors the archive.
        retrievers: LangChain retrievers, or runnables from a query to `Document`s. They are asked
            once a turn, and their documents share `recall_tokens` with the archive's excerpts.
        summarizer: Writes summaries in the place of `model`: a function (sync or async) or a
            runnable from messages to a text, or another chat model or its "provider:name".
        summary_prompt: Replaces our instructions to the summariser.
        fact_prompt: Replaces our instructions on what counts as a fact.
        summary_role: The role of the message that holds facts and summaries.
        timeout: Seconds for each call to the memory's model, summariser, embedder or retrievers.
        extract_facts: Whether the model extracts lasting facts about each user.
        profile: A Pydantic model whose fields extraction fills. Each field is a fact with a key.
        half_life: How long an unmentioned memory takes to fade by half. With None, none fades.
        background: Whether to compress, extract and embed ahead of need, off the turn's path.
        stream_events: Whether to write compactions and recall to a graph's `custom` stream.
        clock: Gives the time, as an aware datetime.
        shared_ids: Gives, for a user's id, other ids such as a team's, whose facts and messages
            that user also reads. Nothing is written to those.
        identify: Gives, for a run's config and context, its user's id, in the place of the
            authenticated user and of `user_id`. Where it gives None, those count as usual.
    """

    def __init__(
        self,
        model: "BaseChatModel | str | None" = None,
        *,
        database: StrPath = "memory.db",
        max_tokens: int | Literal["model"] = 16_000,
        keep_last: int = 3,
        keep_tokens: int | None = None,
        compact_at: float | None = None,
        keep_tools: "Sequence[str | Callable[[ToolCall], bool]]" = Settings.keep_tools,
        recall_tokens: int | None = None,
        recall_scope: Literal["user", "thread"] = "user",
        embeddings: "Embeddings | str | None" = None,
        tokenizer: str | Callable[[str], int] | None = None,
        vector_store: OpenAIVectorStore | None = None,
        retrievers: "Sequence[Runnable[str, Any]]" = (),
        summarizer: "Callable[[list[Any]], Any] | Runnable[Any, Any] | str | None" = None,
        summary_prompt: str | None = None,
        fact_prompt: str | None = None,
        summary_role: Literal["system", "user"] = "system",
        timeout: float = 60,
        extract_facts: bool = True,
        profile: "type[BaseModel] | None" = None,
        half_life: timedelta | None = timedelta(days=30),
        background: bool = False,
        stream_events: bool = True,
        clock: Callable[[], datetime] | None = None,
        shared_ids: Callable[[str], Iterable[str] | None] | None = None,
        identify: "Callable[[RunnableConfig, Any], str | None] | None" = None,
    ) -> None:
        settings = Settings(
            max_tokens=max_tokens,
            keep_last=keep_last,
            keep_tokens=keep_tokens,
            compact_at=compact_at,
            keep_tools=keep_tools,
            recall_tokens=recall_tokens,
            recall_scope=recall_scope,
            summary_prompt=summary_prompt,
            fact_prompt=fact_prompt,
            summary_role=summary_role,
            timeout=timeout,
            extract_facts=extract_facts,
            profile=profile,
            half_life=half_life,
            background=background,
            stream_events=stream_events,
            clock=clock,
            shared_ids=shared_ids,
            identify=identify,
        )
        if vector_store is not None and not isinstance(vector_store, OpenAIVectorStore):
            raise InvalidInputError(
                f"vector_store must be an OpenAIVectorStore or None, not {vector_store!r}."
            )
        self._core = open_core(
            settings,
            database,
            model=model,
            embeddings=embeddings,
            tokenizer=tokenizer,
            summarizer=summarizer,
            retrievers=retrievers,
        )
        self._graph = Graph(self._core)
        self._middleware: dict[object, AgentMiddleware[Any, Any, Any]] = {}
        self._mirror = Mirror(self._core, vector_store) if vector_store else None

    @property
    def graph(self) -> Compiled:
        """The four nodes as one compiled graph. It takes `messages`, and gives `context`."""
        return self._for_windows().compiled

    @property
    def nodes(self) -> Nodes:
        """The four nodes, to wire into a graph whose state is a `MemoryState`."""
        return self._for_windows().nodes

    def middleware(
        self, *, name: str = "SummarizationMiddleware", kind: Kind | None = None
    ) -> "AgentMiddleware[Any, Any, Any]":
        """Return middleware for `create_agent` and deep agents. List it last.

        Args:
            name: A deep agent gives up its own summariser only to middleware of the default name.
            kind: What the agent's messages are, as for `wrap`.
        """
        from langmem_rolling.integrations.middleware import RollingMiddleware

        made = RollingMiddleware(self._core, self._for_windows(kind), name, check_kind(kind))
        return self._middleware.setdefault((name, kind), made)

    def wrap(
        self,
        model: "Runnable[Any, Any] | str",
        *,
        system: str | SystemMessage | None = None,
        kind: Kind | None = None,
    ) -> "WrappedModel":
        """Return the model with memory: each call gets a window, and its reply is archived.

        Args:
            model: A chat model, with or without tools bound, or its "provider:name".
            system: A prompt to put before every call's messages.
            kind: "conversation" is the user's thread. "task" has a chain of its own for each task.
                "aside" reads facts and recall and stores nothing, as a router or a title should.
                None goes by the state of the graph in which the model is called.
        """
        from langmem_rolling.integrations.wrap import WrappedModel, model_to_wrap

        options = model_to_wrap(model), system_messages(system), check_kind(kind)
        return WrappedModel(self._core, self._for_windows(kind), *options)

    def checkpointer(
        self, saver: "BaseCheckpointSaver[Any] | None" = None, *, trim: bool = True
    ) -> "BaseCheckpointSaver[Any]":
        """Return a checkpointer, in the memory's own database or around your saver.

        Args:
            saver: A LangGraph saver, sync or async, to keep the checkpoints in.
            trim: Whether a summary takes the place of old messages in the graph's state.
        """
        from langmem_rolling.integrations.checkpointer.checkpointer import make_checkpointer

        return make_checkpointer(self._core, self._graph, saver, trim)

    def store(
        self,
        *,
        owner: Callable[[tuple[str, ...]], str | None] | None = None,
        ttl: "TTLConfig | float | None" = None,
        unmatched: bool = False,
    ) -> "RollingStore":
        """Return a LangGraph store, in the memory's database and searched by its index.

        Args:
            owner: Gives, for a namespace, the user whose `forget` and `export` reach it, or None.
            ttl: The minutes that an item lives by default, or LangGraph's settings for that.
            unmatched: Whether a query also returns the items that don't match it, last.
        """
        from langmem_rolling.integrations.store.store import RollingStore

        return RollingStore(self._core, owner, ttl, unmatched)

    def server_factories(
        self, *, trim: bool = False, **store_options: Any
    ) -> "tuple[Factory[BaseCheckpointSaver[Any]], Factory[RollingStore]]":
        """Return the checkpointer and the store for `langgraph.json`. The options are theirs.

        The state is not trimmed by default, since the server's clients draw the chat from it.
        """
        from langmem_rolling.integrations.server import factory_of

        return factory_of(self.checkpointer(trim=trim)), factory_of(self.store(**store_options))

    def as_runnable(
        self,
        *,
        system: str | SystemMessage | None = None,
        tools: Sequence[Any] = (),
        kind: Kind | None = None,
    ) -> "Runnable[Any, list[BaseMessage]]":
        """Return a runnable from messages to their window, for the thread and user of the run.

        Args:
            system: A prompt to put before the messages.
            tools: The tools that the model will be given, whose schemas count towards the limit.
            kind: What the messages are, as for `wrap`.
        """
        from langmem_rolling.integrations.runnable import make_runnable

        options = system_messages(system), tool_list(tools), check_kind(kind)
        return make_runnable(self._core, self._for_windows(kind), *options)

    def as_retriever(
        self, *, user_id: str | None = None, thread_id: str | None = None, limit: int = 10
    ) -> "BaseRetriever":
        """Return `search` as a LangChain retriever."""
        from langmem_rolling.integrations.retriever import make_retriever

        return make_retriever(self._core, user_id=user_id, thread_id=thread_id, limit=limit)

    def tools(self, *, prefix: str = "") -> "list[BaseTool]":
        """Return tools to search and read the archive, and to remember and forget facts.

        A `prefix` keeps their names apart from another library's, such as langmem's.
        """
        from langmem_rolling.integrations.tools import make_tools

        return make_tools(self._core, prefix)

    def _prepare(
        self,
        messages: Any = None,
        *,
        thread_id: str,
        user_id: str | None = None,
        system: str | SystemMessage | None = None,
        tools: Sequence[Any] = (),
        memory_mode: Literal["on", "read_only", "off"] | None = None,
        timezone: str | None = None,
    ) -> Flow[Context]:
        """Archive what is new in `messages`, and return the window to send to the model.

        Args:
            messages: The whole conversation, or only its new messages.
            thread_id: The conversation's id.
            user_id: Its owner, whose facts and other threads the window may draw on.
            system: A prompt to put before the messages.
            tools: The tools that the model will be given, whose schemas count towards the limit.
            memory_mode: "read_only" stores nothing, and "off" reads nothing either.
            timezone: The user's, as an IANA name. It decides what "today" is.
        """
        listing = Listing.of([] if messages is None else parse_messages(messages))
        caller = Caller.named(thread_id, acting_user(self._core, user_id), memory_mode, timezone)
        asked = Turn(
            incognito.settled(self._core, caller, listing, Origin()),
            listing,
            system=system_messages(system),
            schemas=tool_list(tools),
            emit=running_stream(),
        )
        return (yield from self._graph.window(asked)).context

    def _add(
        self,
        messages: Any,
        *,
        thread_id: str,
        user_id: str | None = None,
        created_at: datetime | None = None,
        memory_mode: Literal["on", "read_only", "off"] | None = None,
    ) -> Flow[None]:
        """Append messages to a thread, and make no window.

        Args:
            messages: One or many. One whose id the thread knows is not stored twice.
            thread_id: The conversation's id.
            user_id: Its owner.
            created_at: When they were said, as an aware datetime, if not now.
            memory_mode: With "read_only" or "off", nothing is stored.
        """
        caller = Caller.named(thread_id, acting_user(self._core, user_id), memory_mode)
        return storing.add(self._core, caller, parse_messages(messages), created_at)

    def _compact(self, thread_id: str, *, user_id: str | None = None) -> Flow[None]:
        """Compress a thread's window now, as if it had just reached the limit."""
        caller = Caller.named(thread_id, acting_user(self._core, user_id))
        return traced("compact", caller.user_id, thread_id, compact_thread(self._core, caller))

    def _history(self, thread_id: str, *, user_id: str | None = None) -> Flow[list[BaseMessage]]:
        """Return the thread's current branch, whole. Another's `user_id` is refused."""
        user_id = acting_user(self._core, user_id, reads=True)
        return plain(partial(browse.history, self._core, thread_id, user_id))

    def _transcript(
        self,
        thread_id: str,
        *,
        user_id: str | None = None,
        limit: int | None = None,
        before: str | None = None,
    ) -> Flow[list[ArchivedMessage]]:
        """Return a thread's messages for a UI, oldest first, with dates and no system prompt.

        Args:
            thread_id: The conversation's id.
            user_id: If given, another user's thread is refused.
            limit: Only this many of the last.
            before: Only those before this `ref`, for the next page.
        """
        user_id = acting_user(self._core, user_id, reads=True)
        return plain(partial(browse.transcript, self._core, thread_id, user_id, limit, before))

    def _threads(
        self, user_id: str, *, limit: int | None = 50, before: str | None = None
    ) -> Flow[list[ThreadInfo]]:
        """Return a user's threads by their last message, the newest first.

        Args:
            user_id: Their owner.
            limit: The size of a page, or None for all.
            before: The `id` or the `cursor` of the last thread on the page before.
        """
        user = self._named(user_id, reads=True)
        return plain(partial(browse.list_threads, self._core, user, limit, before))

    def _explain(
        self, thread_id: str, message_id: str, *, user_id: str | None = None
    ) -> Flow[Explanation | None]:
        """Return what the model was given for a reply, which its id or its `ref` names.

        It is None for a reply that wasn't written from one of this memory's windows.
        """
        user_id = acting_user(self._core, user_id, reads=True)
        return plain(partial(explain_reply, self._core, thread_id, message_id, user_id))

    def _users(self, *, prefix: str | None = None) -> Flow[list[str]]:
        """Return user ids in order: all, or those that begin with a prefix, such as a tenant's."""
        return plain(partial(browse.users, self._core, prefix))

    def _search(
        self,
        query: str,
        *,
        user_id: str | None = None,
        thread_id: str | None = None,
        limit: int = 10,
        since: datetime | date | None = None,
        until: datetime | date | None = None,
    ) -> Flow[list[Hit]]:
        """Return the archived messages that bear on a query, best first.

        Args:
            query: Words or a question, which may name a time.
            user_id: Search all of this user's threads.
            thread_id: Search only this thread.
            limit: The most hits to return.
            since: The first moment to search. A date stands for its whole day.
            until: The moment before which to search, or the last day.
        """
        user_id = acting_user(self._core, user_id, reads=True)
        return search_archive(self._core, query, user_id, thread_id, limit, since, until)

    def _facts(
        self,
        user_id: str,
        query: str | None = None,
        *,
        filter: dict[str, Any] | None = None,
        limit: int | None = None,
    ) -> Flow[list[Fact]]:
        """Return a user's current facts.

        Args:
            user_id: Whose facts.
            query: Only those that bear on it, best first.
            filter: Picks by metadata, as in `{"topic": "diet", "rank": {"$gte": 3}}`.
            limit: The most facts to return.
        """
        return known_facts.search(
            self._core, self._named(user_id, reads=True), query, filter, limit
        )

    def _remember(
        self,
        text: Any,
        *,
        user_id: str,
        replaces: str | None = None,
        metadata: dict[str, Any] | None = None,
        pinned: bool = False,
        created_at: datetime | None = None,
        field: str | None = None,
    ) -> Flow[Fact]:
        """State a fact that never fades.

        Args:
            text: One short sentence, or with `field` that field's value.
            user_id: Whom it is about.
            replaces: The id of a fact that it makes untrue.
            metadata: Any JSON, for `facts(filter=...)`.
            pinned: Whether it stands in every window of its user.
            created_at: When it became true, if not now.
            field: The field of the `profile` that it sets.
        """
        return known_facts.remember(
            self._core,
            text,
            self._named(user_id),
            replaces,
            metadata=metadata,
            pinned=pinned,
            created_at=created_at,
            field=field,
        )

    def _profile(self, user_id: str) -> Flow[Any]:
        """Return a user's instance of the `profile` model. An unknown required field is None."""
        return plain(partial(known_facts.profile, self._core, self._named(user_id, reads=True)))

    def _learn(self, user_id: str) -> Flow[list[Fact]]:
        """Extract facts now from all that the user said and that wasn't read yet."""
        return traced("learn", user_id, None, known_facts.learn(self._core, self._named(user_id)))

    def _forget(
        self,
        *,
        user_id: str = _NOT_GIVEN,
        thread_id: str = _NOT_GIVEN,
        message_id: str = _NOT_GIVEN,
        fact_id: str = _NOT_GIVEN,
        sources: bool = False,
        scrub: bool = True,
    ) -> Flow[Erased]:
        """Erase something, and all that the memory made from it. The ids narrow one another.

        Args:
            user_id: A user, with all their threads, facts and stored items.
            thread_id: A thread, with its checkpoints.
            message_id: A message's id or its `ref`.
            fact_id: A fact. The messages that it came from stay, and are recalled no more.
            sources: Whether those messages are erased too.
            scrub: If False, stale bytes may stay in the database's files until `scrub` is called.
        """
        ids = dict(user_id=user_id, thread_id=thread_id, message_id=message_id, fact_id=fact_id)  # noqa: C408
        given = {name: value for name, value in ids.items() if value is not _NOT_GIVEN}
        if given and (user := self._narrowed_to(user_id)):
            given["user_id"] = user
        return erase.forget(self._core, given, scrub=scrub, sources=sources)

    def _scrub(self) -> Flow[None]:
        """Rewrite the database's files, once for all erasures that have put it off."""
        return plain(partial(erase.scrub, self._core))

    def _prune(
        self,
        *,
        older_than: timedelta | datetime | None = None,
        weaker_than: float | None = None,
        user_id: str = _NOT_GIVEN,
        dry_run: bool = False,
    ) -> Flow[Erased]:
        """Erase what passes every bound that is given, but for pins and stated facts.

        Args:
            older_than: An age, or the moment before which things were said.
            weaker_than: A strength between 0 and 1.
            user_id: Only this user's memory.
            dry_run: Whether only to count what would go.
        """
        return erase.prune(self._core, older_than, weaker_than, self._narrowed_to(user_id), dry_run)

    def _sync(self) -> Flow[Synced]:
        """Bring the vector store up to date."""
        if self._mirror is None:
            raise InvalidInputError(
                "There is no vector store to sync. Pass vector_store=OpenAIVectorStore(...)."
            )
        return self._mirror.sync()

    def _import_file(self, path: StrPath, *, user_id: str) -> Flow[Imported]:
        """Add what is new in a ChatGPT or Claude export, a message list, or our own export."""
        from langmem_rolling.transfer.importing import import_file

        return import_file(self._core, path, self._named(user_id))

    def _import_checkpoints(
        self,
        saver: "BaseCheckpointSaver[Any]",
        *,
        user_of: Callable[[str], str | None],
        progress: Callable[[int, int], object] | None = None,
    ) -> Flow[Imported]:
        """Archive a saver's threads with their own dates, and what summaries had replaced in them.

        Args:
            saver: The LangGraph saver to read.
            user_of: Gives a thread's user, or None to leave the thread out.
            progress: Is called after each thread, with the count of those done and of all.
        """
        from langmem_rolling.transfer.checkpoints.importing import import_checkpoints

        return import_checkpoints(self._core, saver, user_of, progress)

    def _export(
        self,
        path: StrPath | IO[bytes],
        *,
        user_id: str | None = None,
        thread_id: str | None = None,
        format: Literal["txt", "md", "pdf", "jsonl"] | None = None,
        whole: bool = False,
    ) -> Flow[Any]:
        """Write a user or a thread to a path or a binary stream, and return that `Path` or stream.

        Args:
            path: Where to write.
            user_id: Export all of this user's threads, facts and stored items.
            thread_id: Export this thread, and the facts taken from it.
            format: By default that of the path's suffix. Only "jsonl" can be imported again.
            whole: Include the application's system messages, as an operator's backup should.
        """
        from langmem_rolling.transfer.exporting import export

        user_id = acting_user(self._core, user_id)
        return plain(
            partial(export, self._core, path, user_id, thread_id, format=format, whole=whole)
        )

    def _close(self) -> Flow[None]:
        """Finish or abandon work in the background, and release the database."""
        return plain(self._core.close)

    def _for_windows(self, kind: Kind | None = None) -> Graph:
        """Return the graph, for a way in that makes the conversation's windows itself."""
        self._core.makes_windows |= kind in (None, "conversation")
        return self._graph

    def _named(self, user_id: object, *, reads: bool = False) -> str:
        """Return a `user_id` that must be given, unless the run under way may not name it."""
        acting_user(self._core, named := check_id("user_id", user_id), reads=reads)
        return named

    def _narrowed_to(self, user_id: object) -> str | None:
        """Return whose memory an erasure may reach: the user named, or else the run's, or any."""
        return acting_user(self._core, None) if user_id is _NOT_GIVEN else self._named(user_id)

    prepare, aprepare = both(_prepare)
    add, aadd = both(_add)
    compact, acompact = both(_compact)
    history, ahistory = both(_history)
    transcript, atranscript = both(_transcript)
    threads, athreads = both(_threads)
    users, ausers = both(_users)
    explain, aexplain = both(_explain)
    search, asearch = both(_search)
    facts, afacts = both(_facts)
    remember, aremember = both(_remember)
    profile, aprofile = both(_profile)
    learn, alearn = both(_learn)
    forget, aforget = both(_forget)
    scrub, ascrub = both(_scrub)
    prune, aprune = both(_prune)
    sync, async_ = both(_sync)
    import_file, aimport_file = both(_import_file)
    import_checkpoints, aimport_checkpoints = both(_import_checkpoints)
    export, aexport = both(_export)
    close, aclose = both(_close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()
