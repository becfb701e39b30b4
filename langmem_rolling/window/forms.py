"""Puts a fitted window's tool steps into the forms that their providers take.

Steps are arranged, cleared and cut in LangChain's form. Whatever that did to them is mended here.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from langmem_rolling.messages.identity import as_ours
from langmem_rolling.messages.providers import blocks, calls
from langmem_rolling.messages.providers.blocks import kind_of
from langmem_rolling.messages.providers.caching import MOST_MARKS, count_marks, with_newest_marks
from langmem_rolling.messages.text import content_text, declared_role, listed_calls, role_of
from langmem_rolling.window.steps import Slot, Step, altered, request_in

_HALF_A_PAIR = blocks.text_block("[A server tool's step is left out.]")
_MOVED_IMAGES = "[The images follow.]"
_IMAGES_OF_RESULTS = blocks.text_block("These images are the tool's:")


def in_providers_forms(steps: list[Step], *, has_gaps: bool, as_given: bool) -> list[Step]:
    """Return the steps as they are to be sent.

    With `as_given`, steps that came in Anthropic's form go back into it. Else they stay in
    LangChain's, which any client takes.
    """
    steps = _without_half_pairs(steps, has_gaps)
    return [_in_form(step, as_given) for step in steps]


def with_few_marks(slots: list[Slot], others: Sequence[Any]) -> list[Slot]:
    """Drop the caller's older cache marks. A place stays free for that of the whole request."""
    most = MOST_MARKS - count_marks(others)
    messages = with_newest_marks([slot.message for slot in slots], most - (most > 1))
    return list(map(Slot.showing, slots, messages))


def without_response_id(slot: Slot) -> Slot:
    """By this id, `use_previous_response_id` would send OpenAI's copy in the window's place."""
    metadata = slot.message.response_metadata
    if not (metadata and str(metadata.get("id")).startswith("resp_")):
        return slot
    rest = {key: value for key, value in metadata.items() if key != "id"}
    return slot.showing(altered(slot.message, response_metadata=rest))


def _without_half_pairs(steps: list[Step], has_gaps: bool) -> list[Step]:
    """A server tool's call and result may stand in two replies, of which one has gone."""
    replies = [step[0] for step in steps if step[0].message.type == "ai"]
    shown = _blocks_in([slot.message for slot in replies])
    called = set(map(blocks.server_call_id, shown))
    called |= {calls.call_id(block) for block in shown if kind_of(block) == "tool_use"}
    answered = set(map(blocks.server_result_id, shown))
    given = _blocks_in([slot.record.message for slot in replies if slot.record])
    ever_answered = set(map(blocks.server_result_id, given))

    def mended(block: Any, is_running: bool) -> Any:
        call, result = blocks.server_call_id(block), blocks.server_result_id(block)
        # A call of the running turn may still be waiting for the provider to answer it.
        is_open = call and call not in answered and (call in ever_answered or not is_running)
        if is_open or (result and result not in called):
            return _HALF_A_PAIR
        if not isinstance(block, dict):
            return block
        caller = block.get("caller")
        if isinstance(caller, dict) and caller.get("tool_id") not in called | {None}:
            return {key: value for key, value in block.items() if key != "caller"}
        # LangChain's standard blocks hold the caller among their extras.
        extras = block.get("extras")
        return block | {"extras": mended(extras, is_running)} if extras else block

    result, request = [], request_in(steps)
    is_running = not request
    for step in steps:
        first, *rest = step
        if isinstance(content := first.message.content, list) and first.message.type == "ai":
            reply = altered(first.message, content=[mended(b, is_running) for b in content])
            has_sources = set(map(blocks.server_result_id, content)) & called - {None}
            is_adrift = has_gaps and not has_sources
            first = first.showing(blocks.without_citations(reply) if is_adrift else reply)
        result.append([first, *rest])
        has_gaps = has_gaps or not all(slot.whole for slot in step)
        is_running = is_running or step is request
    return result


def _blocks_in(messages: Sequence[BaseMessage]) -> list[Any]:
    return [block for m in messages if isinstance(m.content, list) for block in m.content]


def _in_form(step: Step, as_given: bool) -> Step:
    reply, *results = step
    if not (results and reply.record and isinstance(reply.message, AIMessage)):
        return step
    given = reply.record.message
    kinds = {key: kind_of(block) for key, block in calls.call_blocks(given.content).items()}
    if special := {key: kind for key, kind in kinds.items() if kind in blocks.SPECIAL_CALLS}:
        reply, results = _paired(reply, reply.message, results, special)
    roles = {declared_role(slot.record.message) for slot in results if slot.record}
    has_anthropics_results = roles == {"user"} or not (roles or listed_calls(given))
    if as_given and set(kinds.values()) == {"tool_use"} and has_anthropics_results:
        reply, results = _as_tool_use(reply, given), _as_tool_results(results)
    if not calls.takes_images_in_results(given):
        results = _with_images_after(results)
    return [reply, *results]


def _paired(
    reply: Slot, message: AIMessage, results: list[Slot], kinds: Mapping[str | None, str]
) -> tuple[Slot, list[Slot]]:
    """OpenAI's special calls take only their own kind of result.

    Where that is gone, as a screenshot that had no room, both become an ordinary call and result.
    """
    content, made = blocks.blocks_of(message.content), {c["id"]: c for c in message.tool_calls}
    answers = []
    for slot in results:
        key = getattr(slot.message, "tool_call_id", None)
        kind, is_there = kinds.get(key), key in calls.call_blocks(content)
        if kind == "custom_tool_call" and key in made:
            content = content if is_there else [*content, calls.as_call_block(kind, made[key])]
            answers.append(_as_custom_output(slot))
        elif kind and is_there and (answer := _in_kind(slot, blocks.SPECIAL_CALLS[kind])):
            # With an entry in `tool_calls`, the client would send the call a second time.
            made.pop(key, None)
            answers.append(answer)
        else:
            if kind and is_there:
                content = blocks.unpaired([b for b in content if calls.call_id(b) != key])
            answers.append(_as_function_output(slot))
    paired = altered(message, content=content or "", tool_calls=list(made.values()))
    return _as_given_if_same(reply, paired), answers


def _as_custom_output(slot: Slot) -> Slot:
    kind = blocks.SPECIAL_CALLS["custom_tool_call"]
    if kind in map(kind_of, blocks.blocks_of(slot.message.content)):
        return slot
    output = {"type": kind, "output": content_text(slot.message, verbatim=True)}
    return slot.showing(altered(slot.message, content=[output]))


def _in_kind(slot: Slot, kind: str) -> Slot | None:
    """Return a result in the special form that it came in, if it still can be."""
    message = slot.message
    if (block := _given_block(slot)) is not None:
        is_same = kind_of(block) == kind and blocks.result_content(block) == message.content
        return _in_users_role([slot], [block]) if is_same else None
    content = blocks.blocks_of(calls.content_of(message))
    has_screenshot = calls.is_computer_output(message) and "input_image" in map(kind_of, content)
    return slot if has_screenshot or kind in map(kind_of, content) else None


def _as_function_output(slot: Slot) -> Slot:
    message, content = slot.message, calls.content_of(slot.message)
    if not (calls.is_computer_output(message) or calls.result_blocks(content)):
        return slot
    if calls.result_blocks(content):
        content = content_text(message, verbatim=True)
    extras = {key: value for key, value in message.additional_kwargs.items() if key != "type"}
    return slot.showing(altered(message, content=content, additional_kwargs=extras))


def _given_block(slot: Slot) -> Mapping[str, Any] | None:
    """Return the block of a user's message that a result was read from, if it was."""
    if slot.record is None or declared_role(slot.record.message) != "user":
        return None
    key = getattr(slot.message, "tool_call_id", None)
    given = calls.result_blocks(slot.record.message.content)
    return next((block for block in given if calls.answered_id(block) == key), None)


def _as_tool_use(reply: Slot, given: BaseMessage) -> Slot:
    message, there = reply.message, calls.call_blocks(reply.message.content)
    listed = listed_calls(message)
    made = (calls.as_call_block("tool_use", call) for call in listed if call["id"] not in there)
    message = altered(message, content=[*blocks.blocks_of(message.content), *filter(None, made)])
    message = message if listed_calls(given) else altered(message, tool_calls=[])
    return _as_given_if_same(reply, message)


def _as_tool_results(results: Sequence[Slot]) -> list[Slot]:
    def block_of(slot: Slot) -> Mapping[str, Any]:
        given, message = _given_block(slot), slot.message
        assert isinstance(message, ToolMessage)
        is_same = given is not None and blocks.result_content(given) == message.content
        return given if given and is_same else calls.as_tool_result(message)

    groups = [list(group) for _, group in groupby(results, lambda s: s.record and s.record.id)]
    return [_in_users_role(slots, list(map(block_of, slots))) for slots in groups]


def _in_users_role(slots: Sequence[Slot], results: list[Any]) -> Slot:
    """Return the results that one message held, as one message again."""
    record, size = slots[0].record, sum(slot.size for slot in slots)
    whole = all(slot.whole for slot in slots)
    if record is None or role_of(record.message) == "user":
        # The user's words follow in a message of their own, which stands for the original.
        return Slot(as_ours(HumanMessage(results, id=None)), size, record, whole)
    slot, given = (
        Slot(record.message, size, record, whole),
        calls.result_blocks(record.message.content),
    )
    is_same = len(results) == len(given) and all(result in given for result in results)
    return slot if is_same else slot.showing(altered(record.message, content=results))


def _as_given_if_same(slot: Slot, message: BaseMessage) -> Slot:
    given = slot.record.message if slot.record else message
    is_same = given.content == message.content and listed_calls(given) == listed_calls(message)
    return slot._replace(message=given) if is_same else slot.showing(message)


def _with_images_after(results: list[Slot]) -> list[Slot]:
    """Move results' images to a message in the user's role, the only one that may hold any."""
    images, moved = [], []
    for slot in results:
        content = blocks.blocks_of(slot.message.content)
        if own := [block for block in content if blocks.is_attachment(block)]:
            said = [block for block in content if not blocks.is_attachment(block)]
            said.append(blocks.text_block(_MOVED_IMAGES))
            slot = slot.showing(altered(slot.message, content=said))
        images += own
        moved.append(slot)
    if not images:
        return results
    return [*moved, Slot(as_ours(HumanMessage([_IMAGES_OF_RESULTS, *images], id=None)), 0, None)]
