"""Tells a worker, which was handed a task, from an agent that was handed the conversation.

A worker gets a chain of its own. As with a branch, that takes evidence: in doubt, an agent shares
its graph's thread.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from langmem_rolling._internal.langgraph_internals import Task, tasks_around
from langmem_rolling.errors import InvalidInputError
from langmem_rolling.messages.identity import Item, is_said
from langmem_rolling.messages.parse import parse_messages
from langmem_rolling.messages.text import content_text, role_of

_TASK = "langmem_rolling_task"


class Worker(NamedTuple):
    """A run of a graph or a node that was handed something other than the conversation."""

    namespace: str
    conversation: frozenset[str]
    """The ids of the messages in the graph that started it."""

    def mark_tasks(self, items: Sequence[Item]) -> None:
        """Mark the state's own objects, which its graph may merge into the user's conversation."""
        for message, *_ in (item for item in items if item.role == "user"):
            if message.id not in self.conversation and not is_task(message):
                # A saver may be reading the old dict on another thread.
                message.additional_kwargs = {**message.additional_kwargs, _TASK: True}


def is_task(message: BaseMessage) -> bool:
    """Tell whether a message in the user's role was written for a worker."""
    return _TASK in message.additional_kwargs


def worker_of(config: RunnableConfig, handed: Sequence[BaseMessage] | None = None) -> Worker | None:
    """Return the inmost worker that a node runs in, if any.

    `handed` is the node's own list, where the node is no agent's but may be a worker itself.
    """
    if handed is None and "|" not in (config.get("configurable", {}).get("checkpoint_ns") or ""):
        return None
    tasks = list(tasks_around(config))
    for at, task in enumerate(tasks):
        if at:
            inner = tasks[at - 1]
            given, namespace = inner.graph_input, inner.namespace.rpartition("|")[0]
            given = given.get("messages") if isinstance(given, Mapping) else given
        elif handed is not None and task.is_sent:
            given, namespace = handed, task.namespace
        else:
            continue
        held = next((outer.graph_messages for outer in tasks[at:] if outer.graph_messages), None)
        if held is None or given is not held:
            conversation = _said(held)
            ids = frozenset(message.id for message in conversation if message.id)
            if _is_a_task(_said(given), conversation, ids, task):
                return Worker(namespace, ids)
    return None


def _is_a_task(
    handed: list[BaseMessage], conversation: list[BaseMessage], ids: frozenset[str], node: Task
) -> bool:
    """Tell whether what a node passes on is something other than the conversation."""
    request = next((m for m in reversed(handed) if role_of(m) == "user"), None)
    is_shared = any(message.id in ids for message in handed)
    if node.is_sent:
        # A handoff sends the conversation on. With a request added to it, it is a worker's.
        if request is None:
            return not is_shared
        return request.id not in ids if ids else request not in conversation
    if is_shared or not (request and conversation):
        return False
    requests = {content_text(m) for m in conversation if role_of(m) == "user"}
    return not any(content_text(m) in requests for m in handed if role_of(m) == "user")


def _said(value: object) -> list[BaseMessage]:
    try:
        messages = parse_messages(value) if value else []
    except InvalidInputError:
        return []
    return [message for message in messages if is_said(message) and role_of(message) != "system"]
