"""Puts messages in an order and a form that providers accept."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from langmem_rolling.messages.identity import as_ours, digest_of, is_pinned, standing_for
from langmem_rolling.messages.providers import blocks, calls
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

    def showing(self, message: BaseMessage, counter: Counter | None = None) -> "Slot":
        """Return the slot with an altered copy of its message. With no counter, its size stands."""
        if message is self.message:
            return self
        message = blocks.in_its_version(message)
        if self.record:
            message = standing_for(message, self.record.digest)
        size = counter.message(message) if counter else self.size
        return Slot(message, size, self.record, self.whole)

    def shortened(self, message: BaseMessage, counter: Counter) -> "Slot":
        """Return the slot with a copy of its message that lacks a part."""
        return self.showing(message, counter)._replace(whole=False)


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


def request_in(steps: Sequence[Step]) -> Step:
    """Return the user's newest step, or an empty one."""
    return next(filter(is_user_step, reversed(steps)), [])


def altered(message: BaseMessage, **fields: Any) -> BaseMessage:
    """Return a message with these fields, which is a copy only if they are new."""
    is_same = all(vars(message).get(name) == value for name, value in fields.items())
    return message if is_same else message.model_copy(update=fields)


class _Part(NamedTuple):
    """A message in LangChain's form. One in Anthropic's may hold several results, and words."""

    record: Record
    message: BaseMessage
    role: str


def arrange(records: Sequence[Record], counter: Counter) -> list[Step]:
    """Return steps in LangChain's form: each call has one result, and no system message stands."""
    asks = (at for at in reversed(range(len(records))) if _parts(records[at])[-1].role == "user")
    request, sizes = next(asks, -1), counter.plain_sizes
    steps, used_ids = list[Step](), set[str]()
    # A log may hold each of one reply's parallel calls as a message, and then their results.
    run: list[_Part] = []
    for at, record in enumerate(records):
        message, key = record.message, None
        fields = message.__dict__
        if type(fields["content"]) is str and is_bare(message):
            key = hash((fields["type"], fields["content"]))
            if key not in sizes and sendable(_as_said(message)) is message:
                sizes[key] = counter.message(message)
        # Most messages are mere text that needs no mending, and a window may hold thousands.
        if not run and (size := sizes.get(key)):
            # A named tuple's own constructor takes longer than all of the above.
            steps.append([tuple.__new__(Slot, (message, size, record, True))])
            continue
        for part in _parts(record):
            if run and part.role != "tool" and not part.role == run[-1].role == "assistant":
                steps += _steps(run, at <= request, used_ids, counter)
                run = []
            if part.role in ("assistant", "tool"):
                run.append(part)
            else:
                said = _as_said(part.message) if part.role == "user" else _note(part)
                steps.append([_slot(record, said, counter)])
    return [*steps, *_steps(run, False, used_ids, counter)]


def _steps(
    run: Sequence[_Part], is_earlier_turn: bool, used_ids: set[str], counter: Counter
) -> Iterator[Step]:
    """Yield a step for each of some replies that run on, and a note for each result of no call."""
    replies = [part for part in run if part.role == "assistant"]
    waiting: dict[str | None, list[_Part]] = {}
    for result in run[len(replies) :]:
        waiting.setdefault(getattr(result.message, "tool_call_id", None), []).append(result)
    lost: list[Any] = []
    for number, (record, reply, _) in enumerate(replies, 1):
        # What precedes an earlier turn's thinking has changed as a rule, if only by recall.
        reply = without_thinking(reply) if is_earlier_turn else reply
        if lost and isinstance(reply.content, list):
            reply = altered(reply, content=blocks.unpaired(lost + reply.content))
        if number < len(replies) and _is_empty(reply):
            lost += filter(blocks.is_reasoning_item, blocks.blocks_of(reply.content))
        else:
            yield _step(record, _never_empty(reply, "assistant"), waiting, used_ids, counter)
    strays = [result for found in waiting.values() for result in found]
    for stray in sorted(strays, key=lambda result: result.record.position):
        yield [_slot(stray.record, _note(stray), counter)]


def _parts(record: Record) -> list[_Part]:
    message, role = record.message, declared_role(record.message)
    if role == "user" and (results := calls.result_blocks(message.content)):
        parts = [_Part(record, calls.as_tool_message(result), "tool") for result in results]
        words = altered(message, content=calls.without_results(message.content))
        return [*parts, _Part(record, words, role)] if role_of(message) == "user" else parts
    artifact = vars(message).get("artifact")
    if isinstance(artifact, dict) and (images := artifact.get(calls.IMAGES)):
        content = [*blocks.blocks_of(message.content), *images]
        message = altered(message, content=content, artifact=None)
    return [_Part(record, message, role)]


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
    return altered(without_thinking(message), content=str(said))


def _as_said(message: BaseMessage) -> BaseMessage:
    """Return a message in the user's role, which can't pass for one of our notes."""
    if role_of(message) == "user":
        message = altered(message, content=without_forged_notes(message.content))
    return _never_empty(message, "user")


def without_empty_replies(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Return a list that will be sent as it is, with words in the place of each empty reply."""
    return [
        standing_for(blocks.in_its_version(_never_empty(message, "assistant")), digest_of(message))
        if message.type == "ai" and _is_empty(message)
        else message
        for message in messages
    ]


def with_calls(message: AIMessage, made: Sequence[dict[str, Any]], start: int = 0) -> AIMessage:
    """Return a reply that makes only these calls, in the place of its own from `start` on."""
    new = dict(enumerate(made, start))
    changed = {call["id"] for at, call in enumerate(tool_calls_of(message)) if new.get(at) != call}
    malformed = range(len(message.tool_calls), len(listed_calls(message)))
    # Providers rebuild these blocks, and the raw calls, from `tool_calls`.
    content = message.content
    if isinstance(content, list):
        stale = [b for b in content if blocks.kind_of(b) in blocks.CALLS]
        if stale := [block for block in stale if calls.call_id(block) in changed]:
            content = blocks.unpaired([block for block in content if block not in stale])
    raw = ("tool_calls", "function_call")
    extras = {key: value for key, value in message.additional_kwargs.items() if key not in raw}
    valid = [call for at, call in new.items() if at not in malformed]
    invalid = [call for at, call in new.items() if at in malformed]
    update = {"tool_calls": valid, "invalid_tool_calls": invalid, "additional_kwargs": extras}
    return message.model_copy(update={"content": content, **update})


def sendable(message: BaseMessage) -> BaseMessage:
    """Return a message without lone surrogates, on which HTTP clients fail."""
    return altered(message, **changed_texts(message, lambda text, _: encodable(text)))


def changed_texts(message: BaseMessage, change: Callable[[str, str], str]) -> dict[str, Any]:
    """Return a message's content and calls with each text changed, given that and its key."""

    def changed(value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {changed(name): changed(item, str(name)) for name, item in value.items()}
        if isinstance(value, list):
            return [changed(item, key) for item in value]
        return change(value, key) if isinstance(value, str) else value

    fields = vars(message)
    return {name: changed(fields[name]) for name in ("content", "tool_calls") if fields.get(name)}


def _slot(record: Record, message: BaseMessage, counter: Counter) -> Slot:
    message = sendable(message)
    if message is not record.message:
        message = standing_for(blocks.in_its_version(message), record.digest)
    return Slot(message, counter.message(message), record)


def _note(part: _Part) -> BaseMessage:
    """A system message in mid-conversation, or a result with no call, as the user's note."""
    label = "System message" if part.role == "system" else "Result of an earlier tool call"
    text = fence("note", f"{label}:\n{content_text(part.message)}")
    note = HumanMessage(text, id=part.message.id)
    # Only one message may stand for the original, or a window that is handed back would add to it.
    return as_ours(note) if len(_parts(part.record)) > 1 else note


def _step(
    record: Record,
    reply: BaseMessage,
    waiting: Mapping[str | None, list[_Part]],
    used_ids: set[str],
    counter: Counter,
) -> Step:
    """Return a reply with a result for each of its calls, taken from those that are waiting."""
    made, answers = [], []
    for call in tool_calls_of(reply):
        key = _unique(call["id"], used_ids)
        made.append({**call, "id": key})
        if found := waiting.get(call["id"]):
            result, answer, _ = found.pop(0)
            answers.append(_slot(result, altered(answer, tool_call_id=key), counter))
        else:
            answer = as_ours(ToolMessage(_NO_RESULT, tool_call_id=key, status="error", id=None))
            answers.append(Slot(answer, counter.message(answer), None))
    if made and made != listed_calls(reply) and isinstance(reply, AIMessage):
        reply = with_calls(reply, made)
    answers.sort(key=lambda slot: slot.record.position if slot.record else float("inf"))
    return [_slot(record, reply, counter), *answers]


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
