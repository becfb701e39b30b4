"""Clears old tool steps: a result becomes a line and a pointer, and huge arguments are shortened.

This runs for every cleared message of every window, so it goes by characters and counts nothing.
"""

import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from langmem_rolling.messages.providers.opaque import without_base64
from langmem_rolling.messages.secrets import without_secrets
from langmem_rolling.messages.text import content_text, to_json, tool_calls_of
from langmem_rolling.window.steps import Slot, Step, altered, is_pinned_step, request_in, with_calls
from langmem_rolling.window.tokens import Counter

logger = logging.getLogger(__name__)

# In tokens: a smaller message would gain too little from losing its text.
_SMALL_RESULT, _SMALL_CALL = 80, 200
# In characters.
_LINE, _HEAD, _LONG_TEXT, _LONG_JSON = 60, 160, 400, 800
_SCANNED = 2_000
"""Enough of a text to tell whether its head is base64."""
_LONGEST_SECRET = 120
"""Enough beyond an excerpt to recognise a secret that its edge goes through."""
_LAST_WORD = re.compile(r"[\w./@-]+\Z", re.ASCII)


def clear_before(
    steps: Iterable[Step], position: int, kept: Collection[int], counter: Counter, addressable: bool
) -> list[Step]:
    """Clear the steps before a position. Results at the `kept` positions stay whole."""

    def cleared(slot: Slot, step: Step) -> Slot:
        is_reply, message = slot is step[0], slot.message
        is_small = slot.size <= (_SMALL_CALL if is_reply else _SMALL_RESULT)
        if is_small or slot.record is None or holds_any(step if is_reply else [slot], kept):
            return slot
        note = f"[… cleared{slot.pointer(addressable)}]"
        if is_reply:
            message = _shortened_reply(message, note)
        else:
            line = " ".join(_head(content_text(message, verbatim=True), _LINE).split())
            message = altered(message, content=f"{line} {note}")
        smaller = slot.shortened(message, counter)
        return smaller if smaller.size < slot.size else slot

    return [
        [cleared(slot, step) for slot in step]
        if len(step) > 1 and position_of(step) < position and not is_pinned_step(step)
        else step
        for step in steps
    ]


def position_of(step: Step) -> int:
    return step[0].record.position if step and step[0].record else -1


def holds_any(step: Step, positions: Collection[int]) -> bool:
    return any(slot.record and slot.record.position in positions for slot in step)


def results_by_call(steps: Iterable[Step]) -> Iterator[tuple[dict[str, Any], Slot, int]]:
    """Yield each call with its result and that result's position, oldest first."""
    for reply, *results in steps:
        calls = {call["id"]: call for call in tool_calls_of(reply.message)} if results else {}
        for slot in results:
            if slot.record and (call := calls.get(getattr(slot.message, "tool_call_id", None))):
                yield call, slot, slot.record.position


def kept_results(
    steps: Sequence[Step], keep_tools: Collection[Any], room: int
) -> dict[object, int]:
    """Return the position of each named tool's latest result, and of those that functions choose.

    The functions choose among this turn's calls, newest first, as far as `room` goes.
    """
    request = position_of(request_in(steps))
    choosers = [tool for tool in keep_tools if callable(tool)]
    kept: dict[object, int] = {}
    for call, slot, position in reversed(list(results_by_call(steps))):
        key = call["name"]
        if key in keep_tools:
            kept.setdefault(key, position)
        elif position > request and slot.size <= room and _is_chosen(call, choosers):
            is_latest = kept.setdefault((key, to_json(call["args"])), position) == position
            room -= slot.size * is_latest
    return kept


def _is_chosen(call: dict[str, Any], choosers: Sequence[Callable[[Any], object]]) -> bool:
    for choose in choosers if isinstance(call["args"], dict) else ():
        try:
            if choose(call):
                return True
        except Exception as error:
            logger.warning("A function in keep_tools raised %s for %s.", type(error), call["name"])
    return False


def _shortened_reply(reply: BaseMessage, note: str) -> BaseMessage:
    def value(given: Any) -> Any:
        text, most = (given, _LONG_TEXT) if type(given) is str else (to_json(given), _LONG_JSON)
        return given if len(text) <= most else f"{_head(text, _HEAD)} {note}"

    def arguments(given: Any) -> Any:
        return {k: value(v) for k, v in given.items()} if isinstance(given, dict) else value(given)

    calls = tool_calls_of(reply)
    shorter = [{**call, "args": arguments(call["args"])} for call in calls]
    if shorter != calls and isinstance(reply, AIMessage):
        reply = with_calls(reply, shorter)
    if isinstance(reply.content, str):
        return altered(reply, content=_shortened_remark(reply.content, note))
    blocks = [
        {**block, "text": _shortened_remark(block["text"], note)}
        if isinstance(block, dict) and block.get("type") == "text" and "text" in block
        else block
        for block in reply.content
    ]
    return altered(reply, content=blocks)


def _shortened_remark(text: str, note: str) -> str:
    """What a model says before a call ends with what it has decided."""
    if len(text) <= 2 * _LONG_TEXT:
        return text
    tail = without_secrets(text[-_LONG_TEXT - _LONGEST_SECRET :])[-_LONG_TEXT:]
    return f"{_head(text, _HEAD)} {note} {tail.partition(' ')[2] or tail}"


def _head(text: str, length: int) -> str:
    """Return a text's start, without a last word that might be half of an identifier."""
    text = without_secrets(without_base64(text[:_SCANNED])[: length + _LONGEST_SECRET])
    return text if len(text) <= length else _LAST_WORD.sub("", text[:length]).rstrip()
