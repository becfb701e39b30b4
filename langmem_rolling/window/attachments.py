"""Decides which images and files stay when a window has no room, in tokens or bytes, for all."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from langchain_core.messages import BaseMessage

from langmem_rolling.messages.providers import blocks
from langmem_rolling.messages.providers.calls import content_of
from langmem_rolling.messages.providers.limits import MOST_BYTES
from langmem_rolling.messages.providers.media import file_text, inline_bytes
from langmem_rolling.window.cut import cut, left_out
from langmem_rolling.window.draft import Frame
from langmem_rolling.window.steps import Slot, Step, altered, is_pinned_step, is_user_step, size_of

logger = logging.getLogger(__name__)

_NOTE = 40


def attachments_of(message: BaseMessage) -> list[Mapping[str, Any]]:
    if type(message.content) is str and not message.additional_kwargs:
        return []
    return list(blocks.attachments_in(content_of(message)))


def bytes_of(slots: Sequence[Slot]) -> int:
    return bytes_in(slot.message for slot in slots)


def bytes_in(messages: Iterable[BaseMessage]) -> int:
    return sum(inline_bytes(block) for message in messages for block in attachments_of(message))


def newest_attached(steps: Sequence[Step]) -> Slot | None:
    """Return the last message that has an attachment."""
    slots = (slot for step in reversed(steps) for slot in reversed(step))
    return next((slot for slot in slots if attachments_of(slot.message)), None)


def without_oldest(steps: list[Step], room: int, frame: Frame) -> list[Step]:
    """Return the steps without their oldest attachments, as far as that makes room for the newest.

    Cutting all messages to one size would lose two big images where one of them fits.
    """
    if (newest := newest_attached(steps)) is None:
        return steps
    steps = [list(step) for step in steps]
    holders = [
        (step, at) for step in steps for at in range(len(step)) if attachments_of(step[at].message)
    ]
    holders.sort(key=lambda holder: (holder[0][holder[1]] is newest, is_pinned_step(holder[0])))
    most = MOST_BYTES if frame.attachment_bytes is None else frame.attachment_bytes
    tokens, size = size_of(steps) - room, sum(map(bytes_of, steps)) - most
    # A limit of our own choosing is no reason to keep the newest from the provider. But if the
    # user spoke again and it got no answer, it was probably refused, as every later turn would be.
    is_spared = frame.attachment_bytes is None and not any(
        is_user_step(following) and newest.message.type != "ai" and newest in step
        for step, following in pairwise(steps)
    )
    for step, at in holders:
        slot, is_newest = step[at], step[at] is newest
        is_heavy = size > 0 and not (is_newest and is_spared)
        may_go = tokens > 0 and not (is_newest or is_pinned_step(step))
        if is_heavy or (may_go and not _has_only_text_files(slot)):
            step[at] = _lightened(slot, size if is_newest else math.inf, frame)
            tokens -= slot.size - step[at].size
            size -= bytes_of([slot]) - bytes_of([step[at]])
    return steps


def _has_only_text_files(slot: Slot) -> bool:
    """Those are cut later, as any text is."""
    return all(file_text(block) is not None for block in attachments_of(slot.message))


def _lightened(slot: Slot, excess: float, frame: Frame) -> Slot:
    """Return a slot without so many bytes of its attachments, largest first."""
    gone = []
    for block in sorted(attachments_of(slot.message), key=inline_bytes, reverse=True):
        if excess > 0:
            gone.append(block)
            excess -= inline_bytes(block)
    content = blocks.blocks_of(content_of(slot.message))
    rest = [block for block in content if block not in gone]
    if len(content) - len(rest) < len(gone) or slot.message.type == "ai":
        # They are inside other blocks, or tied to them.
        prices = sum(map(frame.counter.attachment, attachments_of(slot.message)))
        return cut(slot, slot.size - prices + _NOTE, frame.counter, frame.addressable)
    note = blocks.text_block(left_out(gone, slot.pointer(frame.addressable)))
    return slot.showing(altered(slot.message, content=[*rest, note]), frame.counter)


def log_what_is_unseen(given: Step, shown: Step) -> None:
    """Log that the newest step was cut, since the model has then never seen all of it."""
    before, after = (sum(len(attachments_of(s.message)) for s in step) for step in (given, shown))
    if before > after:
        logger.warning(
            "%d of the newest message's attachments don't fit in the window. The model is told "
            "so, and they are still in the archive. Raise max_tokens, or send smaller ones.",
            before - after,
        )
    elif (left := size_of([shown])) < size_of([given]):
        # An agent's big results are routine, and it can read on.
        logger.log(
            logging.WARNING if is_user_step(given) else logging.INFO,
            "The newest message was cut from %d to %d tokens, to its ends and the passages that "
            "match the request. The archive has all of it. Raise max_tokens to send more.",
            size_of([given]),
            left,
        )
