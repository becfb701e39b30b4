"""The demo's tool loop: one long turn, whose last step needs an id from its first."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import click
from langchain.agents import create_agent
from langchain.agents.middleware import TodoListMiddleware
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, trim_messages
from langchain_core.tools import tool

from langmem_rolling.cli.demo_model import CallRecorder, ModelCall, ScriptedModel, text_of
from langmem_rolling.cli.demo_output import say_chart, say_heading, say_wrapped
from langmem_rolling.cli.terminal import say
from langmem_rolling.memory import RollingMemory

LIMIT = 4_000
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


def run_tool_loop() -> list[ModelCall]:
    """Run the turn, and return its model calls."""
    recorder = CallRecorder()
    with RollingMemory(database=":memory:", max_tokens=LIMIT) as memory:
        middleware: list[Any] = [TodoListMiddleware(), memory.middleware(), recorder]
        agent: Any = create_agent(
            _scripted_model(), [open_ticket, patch, close_ticket], middleware=middleware
        )
        agent.invoke({"messages": _REQUEST}, {"configurable": {"thread_id": "patching"}})
    return recorder.calls


def show_tool_loop(calls: Sequence[ModelCall]) -> None:
    say_heading("A long tool loop keeps its plan and its identifiers")
    say(f'One request: "{_REQUEST}"')
    say("Call 1 writes a plan, and call 2 opens the ticket.")
    say_chart(calls, LIMIT)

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


def _scripted_model() -> ScriptedModel:
    """Return a model whose steps are fixed, but which must find the ticket's id in its window."""
    steps = _steps_before_closing()

    def reply(window: str) -> AIMessage:
        if step := next(steps, None):
            return step
        if "Closed CHG-" in window:
            return AIMessage("Every server is patched, and the ticket is closed.")
        ticket_id = re.findall(r"CHG-\d+", _line_with_ticket(window))[0]
        return _calling("close_ticket", "close", ticket_id=ticket_id)

    return ScriptedModel(script=reply)


def _steps_before_closing() -> Iterator[AIMessage]:
    todos = [{"content": step, "status": "pending"} for step in _PLAN]
    yield _calling("write_todos", "plan", todos=todos)
    yield _calling("open_ticket", "open")
    for server in _SERVERS:
        yield _calling("patch", server, server=server)


def _calling(name: str, call_id: str, **arguments: Any) -> AIMessage:
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": call_id}])


def _line_with_ticket(window: str) -> str:
    if found := re.search(r".*CHG-\d+.*", window):
        return found[0]
    raise click.ClickException("The demo failed: the window no longer held the ticket's id.")


def _trimmed(call: ModelCall) -> list[BaseMessage]:
    """Return the system prompt and the last messages that fit, counted as the memory counts."""
    # It counts the system prompt and the rest apart, which would charge for the schemas twice.
    schemas = call.count([])
    return trim_messages(
        call.whole_thread,
        max_tokens=LIMIT - schemas,
        token_counter=lambda messages: call.count(messages) - schemas,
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
        "tokens": f"{call.count(window):,}",
    }
