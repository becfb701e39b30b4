"""Rebuilds all that was said in a thread, by comparing each checkpoint with its parent."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from difflib import SequenceMatcher
from inspect import iscoroutinefunction
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from langmem_rolling._internal.flow import Call, Flow, call
from langmem_rolling._internal.langgraph_internals import sql_cursor
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.integrations.checkpointer import blobs, marks, state
from langmem_rolling.integrations.checkpointer.savers import Saver, alisted, ask, listed
from langmem_rolling.integrations.checkpointer.state import MESSAGES
from langmem_rolling.messages.identity import digest_of, is_from_a_window, is_said
from langmem_rolling.messages.parse import is_log, parse_message
from langmem_rolling.messages.text import role_of

_PLACEHOLDERS = {"SqliteSaver": "?", "PostgresSaver": "%s"}
_ROOT = "FROM checkpoints WHERE checkpoint_ns = ''"


@dataclass(eq=False, repr=False)
class Said:
    """A message in its last wording, dated by the first checkpoint that held it."""

    message: BaseMessage
    created_at: datetime
    parent: "Said | None" = None
    is_aside: bool = False
    """Whether it was put among older messages, as a summary is, and so is on no branch."""
    is_incognito: bool = False
    is_answered: bool = False

    @property
    def is_recovered_summary(self) -> bool:
        """Whether it sums up messages that older checkpoints still hold."""
        return self.is_aside and _is_summary(self.message)


class _State(NamedTuple):
    """What a checkpoint's children are compared with."""

    version: object = None
    messages: Sequence[BaseMessage] = ()
    held: Sequence[Said] = ()
    head: Said | None = None
    writes: Sequence[object] = ()


def _is_summary(message: BaseMessage) -> bool:
    """Tell whether LangChain's SummarizationMiddleware wrote this."""
    return bool(message.additional_kwargs.get("lc_source") == "summarization")


class History:
    """A thread's messages. What leaves a state's start stays, and what leaves its end branches."""

    def __init__(self) -> None:
        self.every: list[Said] = []
        self.head: Said | None = None
        """The end of the newest checkpoint's branch."""
        self.refused: Counter[str] = Counter()
        """How many items of the state are no messages, by the reason."""
        self._by_id: dict[str | None, Said] = {}

    def advance(self, before: _State, given: list[BaseMessage], found: CheckpointTuple) -> _State:
        messages = list(filter(is_said, given))
        kept = _kept(before.held, messages)
        newest = max(kept, default=-1)
        head = _head_after(before, list(kept.values()), messages[newest + 1 :])
        modes = {marks.get(found, marks.MODE), found.metadata.get("memory_mode")}
        is_incognito = "off" in modes or "read_only" in modes
        moment = datetime.fromisoformat(found.checkpoint["ts"])
        # A message that had left the state is back when a client resends it.
        is_back = any(m.id in self._by_id for at, m in enumerate(messages) if at not in kept)
        on_branch, earlier = set(), head if is_back else None
        while earlier:
            on_branch.add(earlier)
            earlier = earlier.parent
        held: list[Said] = []
        for at, message in enumerate(messages):
            said = kept.get(at)
            if said is None and (known := self._by_id.get(message.id)) in on_branch:
                said = known
            if said is None:
                said = Said(message, moment, is_incognito=is_incognito)
                if at > newest:
                    head = said = self._append(head, said)
                else:
                    self._insert(held, said, next(s for i, s in kept.items() if i > at))
            elif _is_reworded(said, message):
                if said is head and said.is_answered and not _says(said, message):
                    # What answered the old wording is on another branch.
                    head = said = self._attach(said.parent, Said(message, moment))
                said.message = message
            held.append(said)
        return _State(None, messages, held, head)

    def messages_among(self, items: list[Any]) -> list[BaseMessage]:
        """Return those of a state's items that are messages, and count the others."""
        messages, refused = [], Counter[str]()
        for item in () if is_log(items) else items:
            try:
                messages.append(parse_message(item))
            except InvalidInputError as error:
                refused[str(error)] += 1
        self.refused |= refused
        return messages

    def _append(self, head: Said | None, said: Said) -> Said:
        # A run from an old checkpoint applies its input again.
        known = self._by_id.get(said.message.id)
        if known and known.parent is head and _says(known, said.message):
            return known
        return self._attach(head, said)

    def _insert(self, held: list[Said], said: Said, following: Said) -> None:
        """Place a message that has come before an older one, such as a missing tool result."""
        previous = held[-1] if held else None
        is_apart = following.is_aside or _is_summary(said.message)
        fits = previous is following.parent and not is_apart
        said.is_aside = not fits
        self._attach(following.parent, said)
        if fits:
            following.parent, said.created_at, said.is_answered = said, following.created_at, True

    def _attach(self, parent: Said | None, said: Said) -> Said:
        said.parent = parent
        self.every.append(said)
        if parent:
            parent.is_answered = True
        if said.message.id:
            self._by_id[said.message.id] = said
        return said


def read(saver: Saver, thread_id: str) -> Flow[History]:
    """Read a thread's checkpoints one by one. A state is kept only until its children are read."""
    parents = yield from _parents(saver, thread_id)
    unread = Counter(parents.values())
    history, last = History(), _State()
    states: dict[str | None, _State] = {}
    for key, parent in parents.items():
        where = {"thread_id": thread_id, "checkpoint_ns": "", "checkpoint_id": key}
        config: RunnableConfig = {"configurable": where}
        found: CheckpointTuple | None = yield from ask(saver, "get_tuple", config)
        if found is None:
            continue
        # Where the parent was pruned, the thread goes on from the last that is left.
        before = states.get(parent, last)
        version = found.checkpoint["channel_versions"].get(MESSAGES)
        if parent in states and version == before.version:
            last = before
        elif parent in states and MESSAGES not in found.checkpoint["channel_values"]:
            # The saver would replay this delta channel from its last snapshot every time.
            messages = state.replayed(list(before.messages), before.writes)
            last = history.advance(before, messages, found)
        else:
            items, messages = yield from state.read(saver, found)
            last = history.advance(before, messages or history.messages_among(items), found)
        writes = [value for _, channel, value in found.pending_writes or () if channel == MESSAGES]
        last = last._replace(version=version, writes=writes)
        unread[parent] -= 1
        if not unread[parent]:
            states.pop(parent, None)
        if unread[key]:
            states[key] = last
    history.head = last.head
    return history


def _kept(held: Sequence[Said], messages: list[BaseMessage]) -> dict[int, Said]:
    """Return what the parent's state had too, by its index in this one."""
    if all(message.id for message in messages):
        by_id = {said.message.id: said for said in held}
        return {at: by_id[m.id] for at, m in enumerate(messages) if m.id in by_id}
    old, new = ([m.id or digest_of(m) for m in ms] for ms in ([s.message for s in held], messages))
    if old[: len(new)] == new[: len(old)]:
        return dict(enumerate(held[: len(new)]))
    blocks = SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
    return {block.b + step: held[block.a + step] for block in blocks for step in range(block.size)}


def _head_after(before: _State, kept: list[Said], new: list[BaseMessage]) -> Said | None:
    """Return the message that new ones follow. It is an earlier one if the end was taken back."""
    spoken = [said for said in kept if not said.is_aside and role_of(said.message) != "system"]
    is_taken_back = before.head in before.held and before.head not in kept
    if not (is_taken_back and spoken) or any(map(_is_summary, new)):
        return before.head
    removed = before.held[before.held.index(spoken[-1]) + 1 :]
    # An edit asks anew, and a regeneration removes no request. Anything else sums up what went.
    is_summed_up = new and _asks(said.message for said in removed) and not _asks(new)
    return before.head if is_summed_up else spoken[-1]


def _says(said: Said, message: BaseMessage) -> bool:
    return digest_of(said.message) == digest_of(message)


def _asks(messages: Iterable[BaseMessage]) -> bool:
    return any(role_of(message) == "user" for message in messages)


def _is_reworded(said: Said, message: BaseMessage) -> bool:
    """Tell an edit from the same message, and from our own cut or erased copy of it."""
    is_same = message is said.message or message == said.message
    return not (is_same or is_from_a_window(message) or blobs.is_stub(message))


def thread_ids(saver: Saver) -> Flow[list[str]]:
    """Return the ids of all threads, in order."""
    if _placeholder(saver):
        rows = yield from _select(saver, f"SELECT DISTINCT thread_id {_ROOT}")
        return sorted(thread_id for (thread_id,) in rows)
    return sorted({thread_id for thread_id, _, _ in (yield from _scan(saver, None))})


def _parents(saver: Saver, thread_id: str) -> Flow[dict[str, str | None]]:
    """Return the ids of a root graph's checkpoints, oldest first, each with its parent's."""
    if mark := _placeholder(saver):
        sql = f"SELECT checkpoint_id, parent_checkpoint_id {_ROOT} AND thread_id = {mark}"
        return dict(sorted((yield from _select(saver, sql, thread_id))))
    found = yield from _scan(saver, {"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}})
    return dict(sorted((key, parent) for _, key, parent in found))


def _placeholder(saver: Saver) -> str | None:
    """Return how an SQL saver's driver writes a parameter, or None for any other saver.

    A saver's `list` decodes every state, and PostgreSQL's fetches them all first. So the keys of
    LangGraph's SQL savers are read from their table.
    """
    bases = (base for base in type(saver).__mro__ if base.__module__.startswith("langgraph."))
    names = (base.__name__.removeprefix("Async") for base in bases)
    return next(filter(None, map(_PLACEHOLDERS.get, names)), None)


def _select(saver: Any, sql: str, *params: str) -> Flow[list[Any]]:
    is_async = iscoroutinefunction(saver.setup)

    def blocking() -> list[Any]:
        if is_async:
            raise InvalidInputError(
                f"{type(saver).__name__} is async. Use `await memory.aimport_checkpoints(...)`."
            )
        with sql_cursor(saver) as cursor:
            return list(cursor.execute(sql, params))

    async def awaitable() -> list[Any]:
        if hasattr(saver, "is_setup"):
            # SQLite's makes its tables at their first use.
            await saver.setup()
        async with sql_cursor(saver) as cursor:
            await cursor.execute(sql, params)
            return list(await cursor.fetchall())

    rows = yield from call(Call(blocking, awaitable if is_async else None))
    return [tuple(row.values() if isinstance(row, dict) else row) for row in rows]


def _scan(saver: Saver, config: RunnableConfig | None) -> Flow[list[tuple[str, str, str | None]]]:
    def keys(found: CheckpointTuple) -> tuple[str, str, str | None]:
        parent = (found.parent_config or {}).get("configurable", {}).get("checkpoint_id")
        return found.config["configurable"]["thread_id"], found.checkpoint["id"], parent

    async def awaitable() -> list[tuple[str, str, str | None]]:
        return [keys(found) async for found in alisted(saver, config)]

    return call(Call(lambda: list(map(keys, listed(saver, config))), awaitable))
