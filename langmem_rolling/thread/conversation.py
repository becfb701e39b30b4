"""Tells whether a model call belongs to the user's conversation or to a task, by where it runs."""

from collections.abc import Mapping, Sequence
from itertools import dropwhile
from typing import Any, Literal, NamedTuple, get_args

from langchain_core.messages import BaseMessage

from langmem_rolling._internal.langgraph_internals import NodeRun
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.messages.identity import digest_of, hash_text, is_said, key_of
from langmem_rolling.messages.parse import conversation_in, parse_messages
from langmem_rolling.messages.text import role_of

Kind = Literal["conversation", "task", "aside"]

MESSAGES = "messages"
TASK = "langmem_rolling_task"


class Place(NamedTuple):
    """Where a call's messages belong."""

    chain: str = ""
    """The name of its task's chain, or "" for the user's thread."""
    state: Sequence[BaseMessage] = ()
    """The messages of its graph. With none, the list that it was handed is all there is."""


def check_kind(kind: Any) -> Kind | None:
    if kind not in (None, *get_args(Kind)):
        raise InvalidInputError(
            f'kind must be "conversation", "task", "aside" or None, not {kind!r:.80}.'
        )
    checked: Kind | None = kind
    return checked


def place_of(
    nodes: Sequence[NodeRun],
    handed: Sequence[BaseMessage],
    kind: Kind | None,
    tool_call: str | None,
    agent_state: Sequence[BaseMessage] | None = None,
) -> Place:
    """Return a call's place. `nodes` are those that it runs in, inmost first.

    `agent_state` is given by a call that is an agent's own, and so can't be a task within it.
    """
    depth = next(
        (at for at in range(len(nodes)) if _starts_task(nodes, at, handed, agent_state)), -1
    )
    state = agent_state
    if state is None:
        state = conversation_in(nodes[0].graph.value(MESSAGES)) if nodes and depth else []
    if kind in ("conversation", "aside") or not (kind or tool_call or depth >= 0):
        return Place("", _without_own_prompt(state, nodes))

    theirs = _conversation_around(nodes[max(depth, 0) :]) or []
    if nodes and not tool_call:
        _mark_tasks(state if state and depth > 0 else handed, theirs)
    graph = nodes[max(depth - 1, 0)].graph.namespace if nodes else ""
    if depth > 0 and state and (agent_state is not None or not kind):
        return Place(f"{graph}#{hash_text(tool_call):x}" if tool_call else f"{graph}#", state)
    # One node or graph may do any number of tasks. Each is known by the message that sets it.
    keys = set(map(key_of, theirs))
    requests = [message for message in agent_state or handed if role_of(message) == "user"]
    task = next((m for m in requests if key_of(m) not in keys), requests[-1] if requests else None)
    node = "" if agent_state is not None or not nodes else nodes[0].name
    name = [tool_call, task and (task.id, digest_of(task)), node if kind else ""]
    where = nodes[0].namespace if depth == 0 else graph
    return Place(f"{where}#{hash_text(repr(name)):x}", agent_state or ())


def value_in(state: object, key: str) -> Any:
    """Return a key's value in a state, which may be a dict, a dataclass or a Pydantic model."""
    return state.get(key) if isinstance(state, Mapping) else getattr(state, key, None)


def is_task(message: BaseMessage) -> bool:
    """Tell whether a message in the user's role was written for a worker."""
    return TASK in message.additional_kwargs


def _mark_tasks(messages: Sequence[BaseMessage], conversation: Sequence[BaseMessage]) -> None:
    """Mark the worker's own objects, which its graph may merge into the user's conversation."""
    keys = set(map(key_of, conversation))
    for message in messages:
        if role_of(message) == "user" and key_of(message) not in keys and not is_task(message):
            # A saver may be reading the old dict on another thread.
            message.additional_kwargs = {**message.additional_kwargs, TASK: True}


def _without_own_prompt(
    state: Sequence[BaseMessage], nodes: Sequence[NodeRun]
) -> Sequence[BaseMessage]:
    """Leave out the system messages with which a subgraph was handed the conversation."""
    if not (
        state and role_of(state[0]) == "system" and (around := _conversation_around(nodes[1:]))
    ):
        return state
    keys = set(map(key_of, around))
    return list(dropwhile(lambda m: role_of(m) == "system" and key_of(m) not in keys, state))


def _starts_task(
    nodes: Sequence[NodeRun],
    depth: int,
    handed: Sequence[BaseMessage],
    agent_state: Sequence[BaseMessage] | None,
) -> bool:
    """Tell whether a node gives a task to what it calls: the model at depth 0, or else a graph."""
    node = nodes[depth]
    if node.tool_call:
        return True
    if depth == 0 and (agent_state is not None or not node.is_sent):
        return False
    conversation = _conversation_around(nodes[depth:])
    if depth:
        called = nodes[depth - 1].graph
        if not called.has(MESSAGES):
            return node.is_sent or conversation is not None
        handed = _messages_given(called.input)
    if not conversation:
        return node.is_sent
    keys = set(map(key_of, conversation))
    request = next((m for m in reversed(handed) if role_of(m) == "user"), None)
    if request is None:
        return keys.isdisjoint(map(key_of, handed))
    # A handoff passes on the user's request. Workers side by side may each be sent its words.
    if node.is_sent and conversation[-1].id:
        return request.id not in keys
    return key_of(request) not in keys and digest_of(request) not in map(digest_of, conversation)


def _conversation_around(nodes: Sequence[NodeRun]) -> list[BaseMessage] | None:
    """Return the messages of the inmost graph that has a key for them, or None if none has."""
    graph = next((node.graph for node in nodes if node.graph.has(MESSAGES)), None)
    return list(filter(is_said, conversation_in(graph.value(MESSAGES)))) if graph else None


def _messages_given(graph_input: object) -> list[BaseMessage]:
    try:
        return parse_messages(value_in(graph_input, MESSAGES) or [])
    except InvalidInputError:
        return []
