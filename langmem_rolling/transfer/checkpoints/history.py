"""Rebuilds all that was said in a thread, by comparing each checkpoint with its parent."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from difflib import SequenceMatcher
from typing import NamedTuple

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple

from langmem_rolling._internal.flow import Flow
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.integrations.checkpointer import blobs, incognito, state
from langmem_rolling.integrations.checkpointer.savers import Saver, ask
from langmem_rolling.integrations.checkpointer.state import MESSAGES
from langmem_rolling.messages.identity import digest_of, is_from_a_window, is_said
from langmem_rolling.messages.parse import is_log, parse_message
from langmem_rolling.messages.text import role_of
from langmem_rolling.transfer.checkpoints import listing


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

    def lineage(self) -> "Iterator[Said]":
        """Yield this message and all before it, the newest first."""
        said: Said | None = self
        while said:
            yield said
            said = said.parent


class History(NamedTuple):
    every: list[Said]
    head: Said | None
    """The end of the newest checkpoint's branch."""
    refused: Counter[str]
    """How many items of the state are no messages, by the reason."""


class _State(NamedTuple):
    """What a checkpoint's children are compared with."""

    version: object = None
    messages: Sequence[BaseMessage] = ()
    held: Sequence[Said] = ()
    head: Said | None = None
    writes: Sequence[object] = ()


def read(saver: Saver, thread_id: str) -> Flow[History]:
    """Read a thread's checkpoints one by one. A state is kept only until its children are read."""
    parents = yield from listing.parents(saver, thread_id)
    unread = Counter(parents.values())
    tree, last = _Tree(), _State()
    refused: Counter[str] = Counter()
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
        else:
            if parent in states and MESSAGES not in found.checkpoint["channel_values"]:
                # The saver would replay this delta channel from its last snapshot every time.
                messages = state.replayed(list(before.messages), before.writes)
            else:
                items, messages = yield from state.read(saver, found)
                if not (messages or is_log(items)):
                    messages, reasons = [], Counter[str]()
                    for item in items:
                        try:
                            messages.append(parse_message(item))
                        except InvalidInputError as error:
                            reasons[str(error)] += 1
                    refused |= reasons
            last = tree.advance(before, messages, found)
        writes = [value for _, channel, value in found.pending_writes or () if channel == MESSAGES]
        last = last._replace(version=version, writes=writes)
        unread[parent] -= 1
        if not unread[parent]:
            states.pop(parent, None)
        if unread[key]:
            states[key] = last
    return History(tree.every, last.head, refused)


def _is_summary(message: BaseMessage) -> bool:
    """Tell whether LangChain's SummarizationMiddleware wrote this."""
    return bool(message.additional_kwargs.get("lc_source") == "summarization")


class _Tree:
    """A thread's messages. What leaves a state's start stays, and what leaves its end branches."""

    def __init__(self) -> None:
        self.every: list[Said] = []
        self._by_id: dict[str | None, Said] = {}

    def advance(self, before: _State, given: list[BaseMessage], found: CheckpointTuple) -> _State:
        messages = list(filter(is_said, given))
        kept = _kept(before.held, messages)
        newest = max(kept, default=-1)
        head = _head_after(before, list(kept.values()), messages[newest + 1 :])
        modes = {incognito.stamp_of(found), found.metadata.get("memory_mode")}
        is_incognito = "off" in modes or "read_only" in modes
        moment = datetime.fromisoformat(found.checkpoint["ts"])
        on_branch = set(head.lineage()) if head and self._returns(messages, kept) else set()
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
                if (
                    said is head
                    and said.is_answered
                    and digest_of(message) != digest_of(said.message)
                ):
                    # What answered the old wording is on another branch.
                    head = said = self._attach(said.parent, Said(message, moment))
                said.message = message
            held.append(said)
        return _State(None, messages, held, head)

    def _returns(self, messages: list[BaseMessage], kept: dict[int, Said]) -> bool:
        """Tell whether a message that had left the state is back, as when a client resends it."""
        return any(m.id in self._by_id for at, m in enumerate(messages) if at not in kept)

    def _append(self, head: Said | None, said: Said) -> Said:
        # A run from an old checkpoint applies its input again.
        known = self._by_id.get(said.message.id)
        if known and known.parent is head and digest_of(known.message) == digest_of(said.message):
            return known
        return self._attach(head, said)

    def _insert(self, held: list[Said], said: Said, following: Said) -> None:
        """Place a message that has come before an older one, such as a missing tool result."""
        previous = held[-1] if held else None
        fits = previous is following.parent and not (
            following.is_aside or _is_summary(said.message)
        )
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


def _asks(messages: Iterable[BaseMessage]) -> bool:
    return any(role_of(message) == "user" for message in messages)


def _is_reworded(said: Said, message: BaseMessage) -> bool:
    """Tell an edit from the same message, and from our own cut or erased copy of it."""
    is_same = message is said.message or message == said.message
    return not (is_same or is_from_a_window(message) or blobs.is_stub(message))
