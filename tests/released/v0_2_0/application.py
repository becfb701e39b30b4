"""The application that wrote these databases, and that the tests reopen them with.

The names of its tools are stored in the checkpoints. Every message has a fixed id, so that the
two databases hold the same conversations.
"""

import json

from langchain.agents import create_agent
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from tests.released.v0_1_0.application import refund_agent
from tests.support.models import ScriptedModel

OWNERS = dict.fromkeys(("monday", "short", "long", "orders", "research"), "ming")
OWNERS |= {"refund": "lena"}
INCOGNITO = {"peek": "ming", "private-refund": "lena"}
CHECKPOINTED = ("short", "long", "orders", "research", "refund", *INCOGNITO)
ROWS = 6


def config(thread_id, **more):
    user_id = (OWNERS | INCOGNITO)[thread_id]
    return {"configurable": {"thread_id": thread_id, "user_id": user_id, **more}}


def open_store(memory):
    return memory.store(owner=lambda namespace: namespace[1] if namespace[0] == "users" else None)


def result(text, runtime):
    return ToolMessage(text, tool_call_id=runtime.tool_call_id, id=f"{runtime.tool_call_id}-result")


def call(name, call_id, **arguments):
    return AIMessage("", tool_calls=[{"name": name, "id": call_id, "args": arguments}], id=call_id)


@tool
def get_order(row: int, runtime: ToolRuntime) -> ToolMessage:
    """Return an order."""
    terms = "Ships when ready. " * 40
    return result(json.dumps({"terms": terms, "order_id": f"A-{7100 + row}"}), runtime)


def reply(messages):
    """Read every order, hand over a task or do one, as the message's id says. Else just answer."""
    last = messages[-1]
    rows = ["read-orders", *(f"row-{row}-result" for row in range(ROWS - 1))]
    if last.id in rows:
        return call("get_order", f"row-{rows.index(last.id)}", row=rows.index(last.id))
    if last.type == "human" and last.id.startswith("delegate"):
        return call("research", f"{last.id}-call", city="Tainan")
    if last.id.startswith("task"):
        return AIMessage("Go to Anping. Its lighthouse is whitewashed.", id=f"{last.id}-reply")
    return AIMessage("Noted.", id=f"{last.id}-reply")


def assistant(memory, model=None, tools=None):
    """Return ming's agent, which has the middleware, the checkpointer and a sub-agent."""
    model = model or ScriptedModel(reply=reply)
    researcher = create_agent(model, middleware=[memory.middleware()])

    @tool
    def research(city: str, runtime: ToolRuntime) -> ToolMessage:
        """Ask a researcher."""
        task = HumanMessage(f"List the lighthouses of {city}.", id=f"task-{runtime.tool_call_id}")
        answer = researcher.invoke({"messages": [task]})["messages"][-1].text
        # The rest of the answer is then in the chain alone.
        return result(answer.partition(" Its ")[0], runtime)

    return create_agent(
        model,
        tools or [get_order, research],
        middleware=[memory.middleware()],
        checkpointer=memory.checkpointer(),
    )


def graph_of(memory, thread_id):
    return refund_agent(memory) if thread_id.endswith("refund") else assistant(memory)


def say(agent, thread_id, message_id, text, **more):
    return agent.invoke(
        {"messages": [HumanMessage(text, id=message_id)]}, config(thread_id, **more)
    )


def conversation_in(snapshot):
    """Return a graph's state without the memory's own message, whose wording may change."""
    return {
        "next": list(snapshot.next),
        "interrupts": [interrupt.value for interrupt in snapshot.interrupts],
        "messages": [
            [message.id, message.text[:60]]
            for message in snapshot.values.get("messages", [])
            if message.type != "system"
        ],
    }
