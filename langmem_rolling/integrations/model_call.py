"""Reads an agent's model request: its conversation, its prompt, and what else takes tokens."""

from dataclasses import dataclass
from typing import Any, get_args

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import BaseMessage

from langmem_rolling.messages.text import role_of
from langmem_rolling.window.assembly import Window


@dataclass(frozen=True)
class ModelCall:
    """A request's messages, parted into the conversation and what other middleware slipped in."""

    request: ModelRequest[Any]
    conversation: list[BaseMessage]
    system: list[BaseMessage]
    before: list[BaseMessage]
    """Sent ahead of the current user message, in this call only."""
    after: list[BaseMessage]

    @classmethod
    def of(cls, request: ModelRequest[Any]) -> "ModelCall":
        messages: list[BaseMessage] = list(request.messages)
        system: list[BaseMessage] = [request.system_message] if request.system_message else []
        in_state = request.state.get("messages") or []
        if len(messages) <= len(in_state):
            return cls(request, messages, system, [], [])
        ids = {message.id for message in in_state} - {None}
        if not ids or not ids <= {message.id for message in messages}:
            return cls(request, messages, system, [], [])
        last = max(at for at, message in enumerate(messages) if message.id in ids)
        call = cls(request, [], system, [], [])
        for at, message in enumerate(messages):
            role = role_of(message)
            # A result here is the agent's own repair of a malformed call, and it enters the state.
            if message.id in ids or (role == "tool" and call.conversation):
                call.conversation.append(message)
            elif role == "system":
                call.system.append(message)
            else:
                (call.before if at < last else call.after).append(message)
        return call

    @property
    def schemas(self) -> list[Any]:
        """The tools and the response format."""
        wanted = self.request.response_format
        if wanted is None:
            return self.request.tools
        if specs := getattr(wanted, "schema_specs", None):
            return [*self.request.tools, *(spec.json_schema for spec in specs)]
        schema = getattr(wanted, "schema", wanted) if not isinstance(wanted, type) else wanted
        return [*self.request.tools, *(get_args(schema) or [schema])]

    def with_window(self, window: Window) -> ModelRequest[Any]:
        """Return the request with the window in place of its messages."""
        messages: list[Any] = list(window.context.messages)
        at = len(messages) - len(window.slots) + (window.request or 0)
        messages[at:at] = self.before
        # The agent puts its system message in front by itself.
        own = 1 if self.request.system_message else 0
        messages += self.after
        return self.request.override(messages=messages[own:])
