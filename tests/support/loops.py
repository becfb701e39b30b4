"""Small agent runs for tests."""

import json

from langchain_core.messages import HumanMessage, ToolMessage

from tests.support.models import calling, text_of

TASK = "Rename the billing module and keep its tests green."


def step(n, result, name="read_file", **arguments):
    """Return a call and its result. As in OpenAI's format, the result doesn't name its tool."""
    reply = calling(name, f"c{n}", **arguments)
    reply.id = f"call-{n}"
    text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
    return [reply, ToolMessage(text, tool_call_id=f"c{n}", id=f"result-{n}")]


def reads(steps, first=0, words=200):
    """Return steps that each read a file of prose."""
    return [
        message
        for n in range(first, first + steps)
        for message in step(n, f"Contents of part {n}\n" + "text " * words, path=f"src/part{n}.py")
    ]


def loop(*messages):
    return [HumanMessage(TASK, id="task"), *messages]


def replay(memory, messages, **where):
    """Ask for a window before each reply, and after the last message. Return the contexts."""
    stops = [at for at, message in enumerate(messages) if message.type == "ai"] + [len(messages)]
    return [memory.prepare(messages[:stop], **{"thread_id": "t", **where}) for stop in stops]


def working_notes(messages):
    return text_of(messages[:3]).partition("<working_notes>")[2].partition("</working_notes>")[0]
