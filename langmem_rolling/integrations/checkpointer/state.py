"""The messages in a graph's state: how they are read from a checkpoint, and replaced in it."""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from operator import is_
from typing import Any

from langchain_core.messages import BaseMessage, RemoveMessage, convert_to_openai_messages
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointTuple
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Overwrite

from langmem_rolling._internal.flow import Flow
from langmem_rolling._internal.langgraph_internals import is_finished, private
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.integrations.checkpointer import marks
from langmem_rolling.integrations.checkpointer.savers import Saver, ask
from langmem_rolling.messages.identity import MEMORY_OPENING, is_ours, is_sealed
from langmem_rolling.messages.parse import conversation_in, parse_message
from langmem_rolling.messages.text import role_of
from langmem_rolling.storage.threads import Thread
from langmem_rolling.thread.conversation import MESSAGES as MESSAGES
from langmem_rolling.window.thinking import without_stale_thinking

_OVERWRITE = "__overwrite__"
_SNAPSHOT_NOW = (2**31, 2**31)
COVERS_KEY = "langmem_rolling_covers"
CHECKED_KEY = "langmem_rolling_thinking_checked"


def is_notes(message: BaseMessage) -> bool:
    """Tell whether this is one of our messages of facts, summaries and working notes."""
    content = message.content
    return isinstance(content, str) and content.startswith(MEMORY_OPENING) and is_ours(message)


def leading_prompt(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Return the system messages with which a list opens."""
    return list(takewhile(lambda message: role_of(message) == "system", messages))


def led_by(notes: Sequence[BaseMessage], messages: list[BaseMessage]) -> list[BaseMessage]:
    after = len(leading_prompt(messages))
    return [*messages[:after], *notes, *messages[after:]] if notes else messages


def read(saver: Saver, found: CheckpointTuple) -> Flow[tuple[list[Any], list[BaseMessage]]]:
    """Return the items in the messages channel, and the same as messages if they are such."""
    checkpoint, config = found.checkpoint, found.config
    value, writes = checkpoint["channel_values"].get(MESSAGES), []
    if value is None and MESSAGES in checkpoint["channel_versions"]:
        histories = yield from ask(
            saver, "get_delta_channel_history", config=config, channels=[MESSAGES]
        )
        value, writes = histories[MESSAGES].get("seed", []), histories[MESSAGES]["writes"]
    if isinstance(value, private().transcript_ref | private().transcript_write):
        stored: CheckpointTuple = yield from ask(saver, "get_tuple", config)
        value = stored.checkpoint["channel_values"].get(MESSAGES, value)
    if isinstance(value, private().transcript_ref):
        transcript = yield from ask(saver, "get_transcript", config=config, ref=value)
        value = [entry.value for entry in transcript.entries]
    if isinstance(value, private().delta_snapshot):
        value = value.value
    items = list(value) if isinstance(value, list) else []
    try:
        if writes:
            items = replayed(items, [write for _, _, write in writes])
    except InvalidInputError:
        return items, []
    return items, conversation_in(items)


class Opening(list[BaseMessage]):
    """What a new thread's state starts with, before any input has shown the graph's form.

    LangGraph's message reducers take it for the list that it is. One that joins with `+` gets it in
    the form of what is joined, and without it if that is no conversation.
    """

    def __init__(self, messages: Sequence[BaseMessage] = ()) -> None:
        super().__init__(messages)
        self._length = len(messages)

    def __add__(self, items: Any) -> Any:
        if len(self) != self._length:
            # A reducer has added to it in place, so now it is the graph's own list.
            return list(self) + items
        if not isinstance(items, list):
            return items
        if not items:
            return self
        return in_form(list(self), [], items) + items if conversation_in(items) else items

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def keeps_marks(items: Sequence[Any]) -> bool:
    """Tell whether a state holds message objects. Without its mark, a cut copy reads as an edit."""
    return not items or any(isinstance(item, BaseMessage) for item in items)


def in_form(
    shown: list[BaseMessage], messages: Sequence[BaseMessage], items: Sequence[Any]
) -> list[Any]:
    """Return the channel's own items where they stay, and ours as dicts or pairs if those are."""
    own = {id(message): item for message, item in zip(messages, items, strict=False)}
    if keeps_marks(items):
        return [own.get(id(message), message) for message in shown]
    plain = _as_pair if all(isinstance(item, list | tuple) for item in items) else _as_dict
    return [own.get(id(message)) or plain(message) for message in shown]


def _as_pair(message: BaseMessage) -> Any:
    fields = _as_dict(message)
    # Only a dict has room for a tool call or its id.
    return (fields["role"], fields["content"]) if len(fields) == 2 else fields


def _as_dict(message: BaseMessage) -> Any:
    fields: Any = convert_to_openai_messages(message)
    # A dict carries no mark, so our notes are known by their checksum or by the system's role.
    is_plain = is_notes(message) and not is_sealed(message.text)
    return fields | {"role": "system"} if is_plain else fields


def put_empty(saver: Saver, config: RunnableConfig, thread: Thread) -> Flow[CheckpointTuple]:
    """Store a checkpoint for a new thread to start from. Delta channels need it to be stored."""
    checkpoint = private().empty_checkpoint()
    metadata = {"source": "input", "step": -2, "parents": {}}
    stamped = marks.added(metadata, {marks.ERASURES: thread.erasures or None})
    where: RunnableConfig = {"configurable": config["configurable"] | {"checkpoint_ns": ""}}
    saved = yield from ask(saver, "put", where, checkpoint, stamped, {})
    return CheckpointTuple(saved, checkpoint, stamped, None, [])


def showing(
    found: CheckpointTuple, shown: list[BaseMessage], messages: list[BaseMessage], items: list[Any]
) -> CheckpointTuple:
    """Return the checkpoint with `shown` in the place of the `messages` that its `items` are."""
    if len(shown) == len(messages) and all(map(is_, shown, messages)):
        return found
    formed = in_form(shown, messages, items)
    # The first release left Claude's thinking behind what it had trimmed.
    is_unchecked = any(
        is_notes(m) and COVERS_KEY in m.additional_kwargs and CHECKED_KEY not in m.additional_kwargs
        for m in messages
    )
    for at, valid in enumerate(without_stale_thinking([] if is_unchecked else messages, shown)):
        if valid is not shown[at]:
            formed[at] = _like(formed[at], valid)
    return replaced(found, formed)


def _like(item: Any, message: BaseMessage) -> Any:
    """Return a message that has lost blocks, in the form of the item that it was read from."""
    if isinstance(item, dict):
        return item | {"content": message.content}
    return (item[0], message.content) if isinstance(item, list | tuple) else message


def replaced(found: CheckpointTuple, items: list[Any]) -> CheckpointTuple:
    """Return the checkpoint with another list in its messages channel. Nothing is stored."""
    checkpoint, metadata = found.checkpoint.copy(), found.metadata.copy()
    stored = checkpoint["channel_values"].get(MESSAGES)
    checkpoint["channel_values"] = checkpoint["channel_values"] | {MESSAGES: items}
    if stored is None or isinstance(stored, private().delta_snapshot):
        # A delta channel is replayed from its last snapshot, so the next step has to take one.
        counters = metadata.get("counters_since_delta_snapshot", {})
        metadata["counters_since_delta_snapshot"] = counters | {MESSAGES: _SNAPSHOT_NOW}
    return found._replace(checkpoint=checkpoint, metadata=metadata)


def next_version(saver: Saver, checkpoint: Checkpoint) -> tuple[Any, Any]:
    """Return the version of a checkpoint's messages, and one for a list that takes their place."""
    version = checkpoint["channel_versions"].get(MESSAGES)
    return version, saver.get_next_version(version, None)


def versioned(
    checkpoint: Checkpoint, new_versions: ChannelVersions, versions: tuple[Any, Any] | None
) -> tuple[Checkpoint, ChannelVersions]:
    """Give a replaced list its own version, until the graph does. Savers store a version once."""
    if not versions or MESSAGES not in checkpoint["channel_values"]:
        return checkpoint, new_versions
    old, new = versions
    if checkpoint["channel_versions"].get(MESSAGES) != old:
        return checkpoint, new_versions
    checkpoint = checkpoint.copy()
    checkpoint["channel_versions"] = checkpoint["channel_versions"] | {MESSAGES: new}
    return checkpoint, new_versions | {MESSAGES: new}


def is_replaced(
    saver: Saver, config: RunnableConfig, edited: Checkpoint, new_versions: ChannelVersions
) -> Flow[bool]:
    """Tell whether an edit of other channels carries a list that we replaced when it was read."""
    shown = edited["channel_values"].get(MESSAGES)
    if MESSAGES in new_versions or not isinstance(shown, list):
        return False
    named = config["configurable"].get("checkpoint_id")
    parent: CheckpointTuple | None = (yield from ask(saver, "get_tuple", config)) if named else None
    return parent is not None and parent.checkpoint["channel_values"].get(MESSAGES) != shown


def replayed(seed: list[Any], writes: Iterable[Any]) -> list[Any]:
    """Do what a messages reducer does. `add_messages` would make up ids that the graph lacks."""
    state: dict[object, Any] = {}
    for write in (seed, *writes):
        if isinstance(write, dict) and write.keys() == {_OVERWRITE}:
            write = Overwrite(write[_OVERWRITE])
        if isinstance(write, Overwrite):
            state, write = {}, write.value or []
        for item in write if isinstance(write, list) else [write]:
            message = parse_message(item)
            if not isinstance(message, RemoveMessage):
                state[message.id or object()] = message
            elif message.id == REMOVE_ALL_MESSAGES:
                state.clear()
            else:
                state.pop(message.id, None)
    return list(state.values())


def is_between_turns(found: CheckpointTuple) -> bool:
    return not found.pending_writes and is_finished(found.checkpoint, found.metadata)
