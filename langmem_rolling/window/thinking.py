"""Keeps a thinking block only where all that precedes it is what Claude saw when it wrote it.

This is the last thing done to a window, so it needn't know what changed: a summary, a cleared
result, recall, the system prompt or the tools. It compares fingerprints.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from langchain_core.messages import BaseMessage
from xxhash import xxh3_64

from langmem_rolling._internal.cache import Cache
from langmem_rolling.messages.identity import digest_of, standing_for, unmarked
from langmem_rolling.messages.providers.blocks import blocks_of, server_result_id, without_citations
from langmem_rolling.messages.providers.thinking import (
    thinking_of,
    up_to_last_thinking,
    without_thinking,
)
from langmem_rolling.messages.text import listed_calls, to_json
from langmem_rolling.storage.messages import Record
from langmem_rolling.window.fit import Window
from langmem_rolling.window.provider_summaries import WRITTEN_IN_EPOCH, compactions_in
from langmem_rolling.window.steps import Slot

_WRITTEN_AFTER = "langmem_rolling_written_after"

Served = Cache[tuple[int, int, int], str]
"""The fingerprints of windows whose replies we don't see being made, by their last message."""


def with_valid_thinking(window: Window, served: Served) -> Window:
    """Return the window without the thinking that its provider would refuse."""
    if not any(thinking_of(slot.message) for slot in window.slots[window.request :]):
        return window
    prefix, kept, contents = _Prefix(window), list[int](), window.draft.contents
    # The window may lack the message that a reply followed.
    follows = {reply.id: last for last, reply in pairwise(contents.kept)}
    # A reply of unknown origin is taken to have been written after the thread just as it stands.
    is_verbatim = not (window.notes.text or window.draft.lead or contents.thread.scope_epoch)
    for at, slot in enumerate(window.slots):
        if thinking_of(slot.message):
            written_after = slot.message.response_metadata.get(_WRITTEN_AFTER)
            if not written_after and slot.record and slot.record.id in follows:
                written_after = served.get(_key(follows[slot.record.id]))
            earlier, is_intact = [window.slots[index] for index in kept], _opens_as_written(slot)
            fits = written_after == prefix.fingerprint(earlier) if written_after else is_verbatim
            if is_intact and fits:
                kept.append(at)
            elif is_intact and written_after == prefix.fingerprint([]):
                kept = [at]
            else:
                is_verbatim = False
        prefix.add(slot)
        is_verbatim = is_verbatim and _is_as_given(slot, len(contents.prompt) + at)
    return keeping(window, kept)


def keeping(window: Window, kept: Sequence[int]) -> Window:
    """Return the window with thinking only in the slots at these indexes."""
    counter, staying = window.draft.frame.counter, set(kept)
    slots = [
        slot if at in staying else slot.showing(without_thinking(slot.message), counter)
        for at, slot in enumerate(window.slots)
    ]
    return replace(window, slots=slots)


def note_served(window: Window, served: Served) -> None:
    """Remember what the next reply of a thread will have been written after."""
    if records := window.draft.contents.kept:
        served.put(_key(records[-1]), _fingerprint(window))


def stamp(reply: BaseMessage, window: Window) -> None:
    """Write in a reply what it was written after, so that any process can tell."""
    if thinking_of(reply):
        reply.response_metadata[_WRITTEN_AFTER] = _fingerprint(window)
    if compactions_in(reply):
        reply.response_metadata[WRITTEN_IN_EPOCH] = window.draft.contents.thread.scope_epoch


def without_stale_thinking(
    before: Sequence[BaseMessage], after: Sequence[BaseMessage]
) -> list[BaseMessage]:
    """Return a list that takes another's place, with no thinking from its first change on.

    Citations of an earlier message go too, since that may be what has gone.
    """
    pairs = enumerate(zip(before, after, strict=False))
    changes = (at for at, (old, new) in pairs if old is not new and _said(old) != _said(new))
    first = next(changes, min(len(before), len(after)))
    return [*after[:first], *map(_standing_without_thinking, after[first:])]


def _standing_without_thinking(message: BaseMessage) -> BaseMessage:
    plain = without_thinking(message)
    if message.type == "ai" and not any(map(server_result_id, blocks_of(plain.content))):
        plain = without_citations(plain)
    is_same = plain is message or digest_of(plain) == digest_of(message)
    return plain if is_same else standing_for(plain, digest_of(message))


def _is_as_given(slot: Slot, position: int) -> bool:
    """Earlier turns' thinking may be gone: Claude allows that of the blocks that come first."""
    if slot.record is None or slot.record.position != position:
        return False
    given = slot.record.message
    return slot.message is given or _said(slot.message) == _said(without_thinking(given))


def _opens_as_written(slot: Slot) -> bool:
    given = slot.record.message if slot.record else slot.message
    return given is slot.message or up_to_last_thinking(given) == up_to_last_thinking(slot.message)


def _key(record: Record) -> tuple[int, int, int]:
    return record.thread, record.id, record.digest


def _fingerprint(window: Window) -> str:
    prefix = _Prefix(window)
    for slot in window.slots:
        prefix.add(slot)
    return prefix.fingerprint([slot for slot in window.slots if thinking_of(slot.message)])


class _Prefix:
    """A running hash of a request: its tools, its system prompt and its messages so far."""

    def __init__(self, window: Window) -> None:
        draft, self._hash = window.draft, xxh3_64()
        tools = [draft.budget.schemas, list(map(_described, draft.frame.schemas))]
        for part in (tools, *map(_said, window.opening)):
            self._hash.update(_encoded(part))

    def add(self, slot: Slot) -> None:
        message = slot.message
        is_given = slot.record and message is slot.record.message and unmarked(message) is message
        # A reply must hash the same with its thinking and without, and others may hold images.
        if slot.record and is_given and message.type != "ai":
            self._hash.update(slot.record.digest.to_bytes(8, signed=True))
        else:
            self._hash.update(_encoded(_said(without_thinking(message))))

    def fingerprint(self, thinking: Sequence[Slot]) -> str:
        """Return the hash so far, with that of the thinking that is sent among those messages."""
        whole = self._hash.copy()
        for slot in thinking:
            whole.update(_encoded(thinking_of(slot.message)))
        return whole.hexdigest()


def _encoded(value: object) -> bytes:
    return to_json(value).encode("utf-8", "surrogatepass")


def _said(message: BaseMessage) -> list[Any]:
    """Return what a provider is sent of a message. Cache marks move, and aren't compared."""
    content = message.content
    if isinstance(content, list):
        content = [
            {k: v for k, v in block.items() if k != "cache_control"}
            if isinstance(block, dict)
            else block
            for block in content
        ]
    return [message.type, content, listed_calls(message), vars(message).get("tool_call_id")]


def _described(schema: object) -> object:
    if isinstance(schema, dict):
        return schema
    return [getattr(schema, name, None) for name in ("name", "__name__", "description")]
