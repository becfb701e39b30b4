"""The demo's scripted model, and a record of the windows that a model is sent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from langmem_rolling.messages.text import full_text
from langmem_rolling.window.tokens import REPLY_PRIMING, make_counter


class ScriptedModel(BaseChatModel):
    """Replies with what `script` makes of the window's text."""

    script: Callable[[str], AIMessage]

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **options: Any) -> Self:
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **options: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self.script(text_of(messages)))])


@dataclass(frozen=True)
class ModelCall:
    """One call to the model. Both lists begin with the system prompt."""

    window: list[BaseMessage]
    whole_thread: list[BaseMessage]
    """What the model would have been sent with no memory."""
    count: Callable[[Sequence[BaseMessage]], int]
    """Counts messages as the memory does, with this call's tool schemas."""


class CallRecorder(AgentMiddleware):
    """Listed after the memory, it sees each window as the model does."""

    def __init__(self) -> None:
        self.calls: list[ModelCall] = []
        self._counter = make_counter(None)

    def wrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]
    ) -> ModelResponse:
        counter = self._counter.for_model(request.model)
        overhead = REPLY_PRIMING + counter.schemas(request.tools)
        system = [request.system_message] if request.system_message else []
        self.calls.append(
            ModelCall(
                window=[*system, *request.messages],
                whole_thread=[*system, *request.state["messages"]],
                count=lambda messages: overhead + sum(map(counter.message, messages)),
            )
        )
        return handler(request)


def text_of(messages: Sequence[BaseMessage]) -> str:
    """Return all that a model can read in these messages, their tool calls included."""
    return "\n".join(map(full_text, messages))
