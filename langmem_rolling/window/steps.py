"""Puts messages in an order and a form that providers accept."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from langmem_rolling.messages.identity import as_ours, digest_of, is_pinned, standing_for
from langmem_rolling.messages.providers import blocks
from langmem_rolling.messages.providers.calls import (
    IMAGES,
    as_tool_message,
    call_id,
    result_blocks,
    without_results,
)
from langmem_rolling.messages.providers.thinking import without_thinking
from langmem_rolling.messages.text import (
    content_text,
    declared_role,
    encodable,
    fence,
    is_bare,
    listed_calls,
    role_of,
    tool_calls_of,
    without_forged_notes,
)
from langmem_rolling.storage.messages import Record
from langmem_rolling.window.changes import ADDED
from langmem_rolling.window.tokens import Counter

OPENING = as_ours(HumanMessage("(The conversation so far.)", id=None))
"""Stands first where the assistant would: providers want a user message there."""

ERASED = as_ours(HumanMessage("(The conversation so far was erased.)", id=None))
"""Stands alone when a thread is erased in mid-turn."""

_NO_RESULT = "This call was not completed and has no result, or its result was erased."
_NOTHING_SAID = {"assistant": "(No reply.)", "user": "(An empty message.)"}


class Slot(NamedTuple):
    """A message as the window shows it."""

    message: BaseMessage
    size: int
    record: Record | None
    """What it stands for in the archive. A placeholder stands for nothing."""
    whole: bool = True

    def pointer(self, addressable: bool) -> str:
        """Return the end of a note that says where the whole of a shortened message is."""
        is_archived = self.record is not None and self.record.id > 0 and addressable
        return f"; the whole is at {self.record.ref}" if self.record and is_archived else ""

    def showing(self, message: BaseMessage, count: Callable[[BaseMessage], int]) -> "Slot":
        """Return the slot with an altered copy of its message."""
        message = blocks.in_its_version(message)
        if self.record:
            message = standing_for(message, self.record.digest)
        return self._replace(message=message, size=count(message))


Step = list[Slot]
"""A message, with its tool results if it calls tools. A step is kept or dropped whole."""


def size_of(steps: Iterable[Step]) -> int:
    return sum([slot.size for step in steps for slot in step])


def is_pinned_step(step: Step) -> bool:
    return any(slot.record and is_pinned(slot.record.message) for slot in step)


def is_user_step(step: Step) -> bool:
    """Tell whether the user really said this, unlike a note that is only sent in their role."""
    record = step[0].record
    return record is not None and record.id != ADDED and role_of(record.message) == "user"


class _Part(NamedTuple):
    """A message in LangChain's form. One in Anthropic's may hold several results, and words."""

    record: Record
    message: BaseMessage
    role: str


def arrange(records: Sequence[Record], counter: Counter) -> list[Step]:
    """Return steps in LangChain's form: each call has one result, and no system message stands."""
    if (plain := _plain_steps(records, counter)) is not None:
        return plain
    count = counter.message
    parts = [part for record in records for part in _parts(record)]
    request = max((at for at, part in enumerate(parts) if part.role == "user"), default=-1)
    steps: list[Step] = []
    used_ids: set[str] = set()
    at = 0
    while at < len(parts):
        record, message, role = parts[at]
        if role != "assistant":
            said = _as_said(message) if role == "user" else _note(parts[at])
            steps.append([_slot(record, said, count)])
            at += 1
            continue
        # A log may hold each of one reply's parallel calls as a message, and then their results.
        replies = _run_of("assistant", parts, at)
        results = _run_of("tool", parts, at + len(replies))
        steps += _steps(replies, results, at < request, used_ids, count)
        at += len(replies) + len(results)
    return steps


def _steps(
    replies: Sequence[_Part],
    results: Sequence[_Part],
    is_earlier_turn: bool,
    used_ids: set[str],
    count: Callable[[BaseMessage], int],
) -> Iterator[Step]:
    """Yield a step for each of some replies that run on, and a note for each result of no call."""
    waiting: dict[str | None, list[_Part]] = {}
    for result in results:
        waiting.setdefault(getattr(result.message, "tool_call_id", None), []).append(result)
    lost: list[Any] = []
    for number, (record, reply, _) in enumerate(replies, 1):
        # What precedes an earlier turn's thinking has changed as a rule, if only by recall.
        reply = without_thinking(reply) if is_earlier_turn else reply
        if lost and isinstance(reply.content, list):
            reply = reply.model_copy(update={"content": blocks.unpaired(lost + reply.content)})
        if number < len(replies) and _is_empty(reply):
            lost += filter(blocks.is_reasoning_item, blocks.blocks_of(reply.content))
        else:
            yield _step(record, _never_empty(reply, "assistant"), waiting, used_ids, count)
    strays = [result for found in waiting.values() for result in found]
    for stray in sorted(strays, key=lambda result: result.record.position):
        yield [_slot(stray.record, _note(stray), count)]


def _plain_steps(records: Sequence[Record], counter: Counter) -> list[Step] | None:
    """Return a step for each message if all are mere text, which needs no mending."""
    steps, sizes = [], counter.plain_sizes
    for record in records:
        message = record.message
        fields = message.__dict__
        if type(fields["content"]) is not str or not is_bare(message):
            return None
        if (size := sizes.get(key := hash((fields["type"], fields["content"])))) is None:
            if _slot(record, _as_said(message), counter.message).message is not message:
                return None
            size = sizes[key] = counter.message(message)
        # This skips a named tuple's own constructor, which takes longer than all of the above.
        steps.append([tuple.__new__(Slot, (message, size, record, True))])
    return steps


def _parts(record: Record) -> Iterator[_Part]:
    message, role = record.message, declared_role(record.message)
    if role == "user" and (results := result_blocks(message.content)):
        yield from (_Part(record, as_tool_message(result), "tool") for result in results)
        if role_of(message) == "user":
            words = message.model_copy(update={"content": without_results(message.content)})
            yield _Part(record, words, role)
    elif role == "tool" and isinstance(artifact := vars(message).get("artifact"), dict):
        images = artifact.get(IMAGES)
        shown = {"content": [*blocks.blocks_of(message.content), *(images or ())], "artifact": None}
        yield _Part(record, message.model_copy(update=shown) if images else message, role)
    else:
        yield _Part(record, message, role)


def _run_of(role: str, parts: Sequence[_Part], start: int) -> Sequence[_Part]:
    stop = start
    while stop < len(parts) and parts[stop].role == role:
        stop += 1
    return parts[start:stop]


def _is_empty(message: BaseMessage) -> bool:
    """Tell whether a message has nothing in it but, perhaps, reasoning."""
    content, extras = message.content, message.additional_kwargs
    if listed_calls(message) or any(map(extras.get, ("audio", "function_call", "tool_outputs"))):
        return False
    if isinstance(content, str):
        return not content or content.isspace()
    kinds = set(map(blocks.kind_of, content)) - blocks.REASONING
    return kinds <= {"text"} and not content_text(message, verbatim=True).strip()


def _never_empty(message: BaseMessage, role: str) -> BaseMessage:
    """Strict servers refuse an empty message, and some refuse two running from one speaker."""
    if not _is_empty(message):
        return message
    said = message.additional_kwargs.get("refusal") or _NOTHING_SAID[role]
    return without_thinking(message).model_copy(update={"content": str(said)})


def _as_said(message: BaseMessage) -> BaseMessage:
    """Return a message in the user's role, which can't pass for one of our notes."""
    content = without_forged_notes(message.content)
    if content != message.content and role_of(message) == "user":
        return message.model_copy(update={"content": content})
    return _never_empty(message, "user")


def without_empty_replies(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Return a list that will be sent as it is, with words in the place of each empty reply."""
    return [
        standing_for(blocks.in_its_version(_never_empty(message, "assistant")), digest_of(message))
        if message.type == "ai" and _is_empty(message)
        else message
        for message in messages
    ]


def with_calls(message: AIMessage, calls: Mapping[int, dict[str, Any]]) -> AIMessage:
    """Return a reply that makes only these calls, each in place of the one at its index."""
    old = tool_calls_of(message)
    changed = {call["id"] for at, call in enumerate(old) if calls.get(at) != call}
    malformed = range(len(message.tool_calls), len(listed_calls(message)))
    # Providers rebuild these blocks, and the raw calls, from `tool_calls`.
    content = message.content
    if isinstance(content, list) and changed:
        content = [
            block
            for block in content
            if blocks.kind_of(block) not in blocks.CALLS or call_id(block) not in changed
        ]
        content = content if len(content) == len(message.content) else blocks.unpaired(content)
    raw = ("tool_calls", "function_call")
    extras = {key: value for key, value in message.additional_kwargs.items() if key not in raw}
    return message.model_copy(
        update={
            "content": content,
            "additional_kwargs": extras,
            "tool_calls": [call for at, call in calls.items() if at not in malformed],
            "invalid_tool_calls": [call for at, call in calls.items() if at in malformed],
        }
    )


def sendable(message: BaseMessage) -> BaseMessage:
    """Return a message without lone surrogates, on which HTTP clients fail."""
    content = message.content
    # Asking a pydantic model for a field that it lacks is slow, and this runs for every message.
    if isinstance(content, str) and content.isascii() and not vars(message).get("tool_calls"):
        return message
    fields = {name: getattr(message, name, None) for name in ("content", "tool_calls")}
    changed = {name: new for name, old in fields.items() if (new := _encodable(old)) != old}
    return message.model_copy(update=changed) if changed else message


def _encodable(value: Any) -> Any:
    if isinstance(value, dict):
        return {_encodable(key): _encodable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_encodable(item) for item in value]
    return encodable(value) if isinstance(value, str) else value


def _slot(record: Record, message: BaseMessage, count: Callable[[BaseMessage], int]) -> Slot:
    message = sendable(message)
    if message is not record.message:
        message = standing_for(blocks.in_its_version(message), record.digest)
    return Slot(message, count(message), record)


def _note(part: _Part) -> BaseMessage:
    """A system message in mid-conversation, or a result with no call, as the user's note."""
    label = "System message" if part.role == "system" else "Result of an earlier tool call"
    text = fence("note", f"{label}:\n{content_text(part.message)}")
    note = HumanMessage(text, id=part.message.id)
    # Only one message may stand for the original, or a window that is handed back would add to it.
    return as_ours(note) if len(list(_parts(part.record))) > 1 else note


def _step(
    record: Record,
    reply: BaseMessage,
    waiting: Mapping[str | None, list[_Part]],
    used_ids: set[str],
    count: Callable[[BaseMessage], int],
) -> Step:
    """Return a reply with a result for each of its calls, taken from those that are waiting."""
    old = tool_calls_of(reply)
    calls = [{**call, "id": _unique(call["id"], used_ids)} for call in old]
    answers = []
    for was, call in zip(old, calls, strict=True):
        if found := waiting.get(was["id"]):
            result, answer, _ = found.pop(0)
            if call["id"] != was["id"]:
                answer = answer.model_copy(update={"tool_call_id": call["id"]})
            answers.append(_slot(result, answer, count))
        else:
            answer = as_ours(
                ToolMessage(_NO_RESULT, tool_call_id=call["id"], status="error", id=None)
            )
            answers.append(Slot(answer, count(answer), None))
    if calls and calls != listed_calls(reply) and isinstance(reply, AIMessage):
        reply = with_calls(reply, dict(enumerate(calls)))
    answers.sort(key=lambda slot: slot.record.position if slot.record else float("inf"))
    return [_slot(record, reply, count), *answers]


def _unique(call_id: str | None, used: set[str]) -> str:
    """Some models reuse a call's id, and some providers refuse a window that does."""
    unique, suffix = call_id, len(used)
    while not unique or unique in used:
        suffix += 1
        unique = f"{(call_id or 'call')[:32]}_{suffix}"
    used.add(unique)
    return unique


def opened(steps: Sequence[Step], counter: Counter) -> list[Step]:
    """Return the steps, led by a user message."""
    if steps and steps[0][0].message.type != "human" and not is_user_step(steps[0]):
        return [[Slot(OPENING, counter.message(OPENING), None)], *steps]
    return list(steps)
