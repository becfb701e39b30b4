"""Places the summaries that a provider wrote itself: Claude's and OpenAI's compaction blocks."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from langmem_rolling.messages.identity import as_ours, digest_of, is_pinned, standing_for
from langmem_rolling.messages.providers import blocks
from langmem_rolling.messages.providers.limits import name_of, unwrapped
from langmem_rolling.messages.text import role_of, tool_calls_of
from langmem_rolling.storage.messages import Record
from langmem_rolling.window.tokens import Counter

WRITTEN_IN_EPOCH = "langmem_rolling_written_in_epoch"
"""In a reply's metadata: its scope's epoch, which each erasure moves on, when it was written."""


def compactions_in(message: BaseMessage) -> list[Any]:
    content = message.content if type(message.content) is list else ()
    return [block for block in content if blocks.kind_of(block) == blocks.COMPACTION]


def without_compactions(message: BaseMessage) -> BaseMessage:
    if not (found := compactions_in(message)):
        return message
    rest = [block for block in message.content if block not in found]
    return standing_for(message.model_copy(update={"content": rest or ""}), digest_of(message))


def placed(
    records: Sequence[Record], reader: object, counter: Counter, most_tokens: int, epoch: int
) -> tuple[list[BaseMessage], list[Record]]:
    """Return Claude's newest block as the message to send first, and what is to follow it.

    A block is left out if it is larger than `most_tokens`, another provider's, or from before
    `epoch`. The archive has what it summarises.
    """
    is_for_claude = "claude" in name_of(unwrapped(reader))
    lead, shown = list[BaseMessage](), list[Record]()
    for at, record in enumerate(records):
        for block in map(blocks.unwrapped, compactions_in(record.message)[-1:]):
            alone = as_ours(AIMessage([dict(block)], id=None))
            is_current = record.message.response_metadata.get(WRITTEN_IN_EPOCH, 0) == epoch
            fits = is_current and counter.message(alone) <= most_tokens
            if "id" in block and fits and not is_for_claude:
                break  # It is one of OpenAI's items, which may stand anywhere.
            record = record._replace(message=without_compactions(record.message))
            if block.get("content") and fits and (is_for_claude or reader is None):
                following = [record] if record.message.content else records[at + 1 : at + 2]
                lead, shown = [alone], _staying(shown, following)
        if record.message.content or record is records[at] or tool_calls_of(record.message):
            shown.append(record)
    return lead, shown


def _staying(before: Sequence[Record], following: Sequence[Record]) -> list[Record]:
    """Claude ignores what precedes its block, so the pins and the request move behind it."""
    requests = [record for record in before if role_of(record.message) == "user"]
    asks_anew = any(role_of(record.message) == "user" for record in following)
    request = None if asks_anew or not requests else requests[-1]
    return [record for record in before if is_pinned(record.message) or record is request]
