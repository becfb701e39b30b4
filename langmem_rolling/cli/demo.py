"""The demo's scenes: a real agent and memory play against a scripted model, within 80 columns."""

import json
import re
import textwrap
import tomllib
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, Self

import click
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    ModelRequest,
    ModelResponse,
    TodoListMiddleware,
)
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, trim_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from langmem_rolling.cli.program import model_failures
from langmem_rolling.cli.terminal import say
from langmem_rolling.memory import RollingMemory
from langmem_rolling.messages.providers.models import resolve_model
from langmem_rolling.messages.text import full_text
from langmem_rolling.types import Explanation
from langmem_rolling.window.tokens import REPLY_PRIMING, make_counter

_SCRIPTED = (
    "The model is scripted, so this shows what a model is sent, and not how well one answers. "
    "The agent and its memory are real. Summaries here are made of picked sentences. "
    "For a real model in the chats, add --model."
)
_WITH_MODEL = (
    "The user's lines are scripted. In the chats, replies and summaries are by {name}. "
    "The tool loop's model is always scripted."
)
_CHAT_LIMIT = 600
_RECALL_TOKENS = 130
_SYSTEM = "You help to plan trips. Reply in one or two sentences, in the user's language."
_PLANNING_DAY = datetime(2025, 4, 18, 19, tzinfo=UTC)
_ARRIVAL_DAY = datetime(2025, 5, 9, 16, tzinfo=UTC)

_LOOP_LIMIT = 4_000
_SERVERS = [f"web-{number:02}" for number in range(1, 31)]
_REQUEST = f"Open a ticket, patch all {len(_SERVERS)} web servers, then close the ticket."
_PLAN = ["Open a change ticket", "Patch each server in turn", "Close the change ticket"]
_TICKET_ID = "CHG-48213"
_PATCH_LOG = (
    "Took the server out of the load balancer and waited for open connections to finish. "
    "Downloaded the security updates, checked their signatures and installed them. "
    "Restarted the web service, and waited until it answered its health check. "
    "Put the server back into the load balancer, where it is taking traffic again. "
    "Watched its error rate and its response times for a while, and both stayed as they were. "
    "Removed the downloaded packages, and rotated the logs to free some room on the disk. "
    "The old packages are kept for a week, in case the update has to be rolled back. "
    "No configuration file was changed, and no reboot is needed."
)

_COLUMNS = 80
_CHART_ROWS, _CHART_COLUMNS = 6, 64


class Script(NamedTuple):
    """One language's entry in `demo_conversations.toml`."""

    title: str
    turns: list[list[str]]
    question: str
    code_follows: str
    answer: str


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


class ModelCall(NamedTuple):
    """One call to the model. Both lists begin with the system prompt."""

    window: Sequence[BaseMessage]
    whole_thread: Sequence[BaseMessage]
    """What the model would have been sent with no memory."""
    tokens: Callable[[Sequence[BaseMessage]], int]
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
        window, whole = [*system, *request.messages], [*system, *request.state["messages"]]
        call = ModelCall(window, whole, lambda said: overhead + sum(map(counter.message, said)))
        self.calls.append(call)
        return handler(request)


def play(model_name: str | None, language: str | None) -> None:
    """Say what is scripted. Play the chat in each language or in `language`, then the tool loop."""
    model = resolve_model(model_name)
    say_wrapped(_SCRIPTED if model is None else _WITH_MODEL.format(name=model_name))
    text = Path(__file__).with_name("demo_conversations.toml").read_text("utf-8")
    scripts = tomllib.loads(text)
    for number, name in enumerate([language] if language else scripts):
        _play_chat(Script(**scripts[name]), model, shows_window=number == 0)
    # The tool loop has no translation.
    if language in (None, "en"):
        _play_tool_loop()


def _play_chat(script: Script, model: Any, *, shows_window: bool) -> None:
    """A thread outgrows its window, and three weeks later another asks for an early detail."""
    now, recorder, replies = _PLANNING_DAY, CallRecorder(), (reply for _, reply in script.turns)
    scripted = ScriptedModel(
        script=lambda window: AIMessage(next(replies, None) or _answer(window, script))
    )
    limits: dict[str, Any] = {"max_tokens": _CHAT_LIMIT, "recall_tokens": _RECALL_TOKENS}
    with RollingMemory(model, database=":memory:", clock=lambda: now, **limits) as memory:
        agent = create_agent(
            model or scripted,
            system_prompt=_SYSTEM,
            middleware=[memory.middleware(), recorder],
            checkpointer=InMemorySaver(),
        )
        for said, _ in script.turns:
            _, given = _ask(agent, memory, said, "planning")
        if shows_window:
            say("\n== A long chat stays under its limit ==")
            say(f"On {now:%Y-%m-%d}, a user plans a trip in {len(script.turns)} turns.")
            say_chart(recorder.calls, _CHAT_LIMIT)
            kept = len(memory.history("planning"))
            say(f"The archive keeps all {kept} messages. The window sums up the older ones:")
            say_wrapped("\n".join(given.summaries) or "(no summary)", "    ")
        now = _ARRIVAL_DAY
        answer, given = _ask(agent, memory, script.question, "arrival")

    say(f"\n== A later thread recalls a detail ({script.title}) ==")
    say(f"On {now:%Y-%m-%d}, the user opens a new thread.\n")
    say_wrapped(script.question, "    user:  ")
    say_wrapped(answer, "    reply: ")
    say(f"\nmemory.explain() says that this reply's window of {given.tokens} tokens held:")
    for fact in given.facts:
        say_wrapped(fact.text, "    fact: ")
    for hit in given.recalled:
        speaker = "the user" if hit.message.type == "human" else "the assistant"
        say(f'    what {speaker} said in thread "{hit.thread_id}" on {hit.created_at.date()}:')
        say_wrapped(hit.excerpt, "        ")
    if not given.recalled:
        say("    no excerpt")


def _ask(agent: Any, memory: RollingMemory, said: str, thread_id: str) -> tuple[str, Explanation]:
    """Return the reply, and what the memory put in its window."""
    config = {"configurable": {"thread_id": thread_id, "user_id": "traveller"}}
    with model_failures(" Check its name, key and address, or leave out --model."):
        reply = agent.invoke({"messages": said}, config)["messages"][-1]
    given = memory.explain(thread_id, reply.id)
    assert given is not None, "the middleware made this reply's window"
    return reply.text, given


def _answer(window: str, script: Script) -> str:
    """Fill in the answer with the code, and the date on the line of the window that has it."""
    found = re.search(rf"(\d{{4}}-\d\d-\d\d).*{re.escape(script.code_follows)}(\d+)", window)
    if found is None:
        raise click.ClickException("The demo failed: the window held no excerpt with the code.")
    return script.answer.format(day=found[1], code=found[2])


@tool
def open_ticket() -> str:
    """Open a change ticket."""
    return json.dumps({"ticket_id": _TICKET_ID, "state": "open"})


@tool
def patch(server: str) -> str:
    """Install the security updates on a server."""
    return f"Patched {server}. {_PATCH_LOG}"


@tool
def close_ticket(ticket_id: str) -> str:
    """Close a change ticket."""
    if ticket_id != _TICKET_ID:
        raise click.ClickException(f"The demo failed: there is no ticket {ticket_id}.")
    return f"Closed {ticket_id}."


def _play_tool_loop() -> None:
    """One long turn, whose last step needs an id from its first."""
    recorder = CallRecorder()
    with RollingMemory(database=":memory:", max_tokens=_LOOP_LIMIT) as memory:
        middleware: list[Any] = [TodoListMiddleware(), memory.middleware(), recorder]
        tools = [open_ticket, patch, close_ticket]
        agent: Any = create_agent(_patching_model(), tools, middleware=middleware)
        agent.invoke({"messages": _REQUEST}, {"configurable": {"thread_id": "patching"}})

    calls = recorder.calls
    say("\n== A long tool loop keeps its plan and its identifiers ==")
    say(f'One request: "{_REQUEST}"')
    say("Call 1 writes a plan, and call 2 opens the ticket.")
    say_chart(calls, _LOOP_LIMIT)

    # The very last call only reports that the work is done.
    closing = calls[-2]
    ours, trimmed = _contents(closing.window, closing), _contents(_trimmed(closing), closing)
    say(f"Call {len(calls) - 1} has to close the ticket. At the same limit, its window holds:\n")
    say(f"    {'':<26}{'with this memory':<20}with trim_messages")
    for name in ours:
        say(f"    {name:<26}{ours[name]:<20}{trimmed[name]}")
    say("\nThe scripted model read the id from this note in its window:")
    say_wrapped(_line_with_ticket(text_of(closing.window)), "    ")
    say(f"and close_ticket answered: {calls[-1].window[-1].text}")
    say("\nSuch notes have limited room. An agent finds the rest with memory.tools().")


def _patching_model() -> ScriptedModel:
    """Return a model whose steps are fixed, but which must find the ticket's id in its window."""
    todos = [{"content": step, "status": "pending"} for step in _PLAN]
    steps = [_calling("write_todos", "plan", todos=todos), _calling("open_ticket", "open")]
    steps += [_calling("patch", server, server=server) for server in _SERVERS]

    def reply(window: str) -> AIMessage:
        if steps:
            return steps.pop(0)
        if "Closed CHG-" in window:
            return AIMessage("Every server is patched, and the ticket is closed.")
        ticket_id = re.findall(r"CHG-\d+", _line_with_ticket(window))[0]
        return _calling("close_ticket", "close", ticket_id=ticket_id)

    return ScriptedModel(script=reply)


def _calling(name: str, call_id: str, **arguments: Any) -> AIMessage:
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": call_id}])


def _line_with_ticket(window: str) -> str:
    if found := re.search(r".*CHG-\d+.*", window):
        return found[0]
    raise click.ClickException("The demo failed: the window no longer held the ticket's id.")


def _trimmed(call: ModelCall) -> list[BaseMessage]:
    """Return the system prompt and the last messages that fit, counted as the memory counts."""
    # It counts the system prompt and the rest apart, which would charge for the schemas twice.
    schemas = call.tokens([])
    return trim_messages(
        call.whole_thread,
        max_tokens=_LOOP_LIMIT - schemas,
        token_counter=lambda messages: call.tokens(messages) - schemas,
        include_system=True,
        start_on=("human", "ai"),
    )


def _contents(window: Sequence[BaseMessage], call: ModelCall) -> dict[str, str]:
    """Return one column of the comparison."""
    text = text_of(window)
    has = {
        "the user's request": _REQUEST in text,
        "the write_todos plan": all(step in text for step in _PLAN),
        f"the ticket id, {_TICKET_ID}": _TICKET_ID in text,
    }
    whole_logs = sum(isinstance(m, ToolMessage) and _PATCH_LOG in m.text for m in window)
    return {
        **{name: "yes" if is_held else "no" for name, is_held in has.items()},
        "patch logs in full": f"{whole_logs} of {len(_SERVERS)}",
        "tokens": f"{call.tokens(window):,}",
    }


def text_of(messages: Sequence[BaseMessage]) -> str:
    """Return all that a model can read in these messages, their tool calls included."""
    return "\n".join(map(full_text, messages))


def say_wrapped(text: str, label: str = "") -> None:
    """Print a text after a label, with its further lines indented to match."""
    for line in text.splitlines():
        indent = " " * len(label)
        say(textwrap.fill(line, _COLUMNS, initial_indent=label, subsequent_indent=indent))
        label = indent


def say_chart(calls: Sequence[ModelCall], limit: int) -> None:
    """Draw a column for each call, as high as its window is large."""
    sizes = [call.tokens(call.window) for call in calls]
    width = _CHART_COLUMNS // len(sizes)
    heights = [max(1, round(_CHART_ROWS * size / limit)) for size in sizes]
    say(f"\n{limit:>7,} +{'-' * width * len(sizes)} limit")
    for row in range(_CHART_ROWS, 0, -1):
        columns = "".join(("#" if height >= row else "").ljust(width) for height in heights)
        say(f"{'tokens' if row == _CHART_ROWS else '':>7} |{columns}".rstrip())
    axis = f" a column for each of {len(sizes)} calls ".center(width * len(sizes), "-")
    say(f"{0:>7} +{axis}\n")
    whole = calls[-1].tokens(calls[-1].whole_thread)
    say(f"The largest window was {max(sizes):,} tokens. The whole thread grew to {whole:,}.")
