"""An agent with one tool, run against a provider's server through each way in."""

from langchain.agents import create_agent
from langchain_core.messages import convert_to_messages
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from tests.support.providers.server import Say

CONFIG = {"configurable": {"thread_id": "t", "user_id": "ming"}, "recursion_limit": 2_000}
SYSTEM = "You read a seed catalogue."
SUMMARY = "The user is reading a seed catalogue."
FACT = "Grows beans in Hualien."


@tool
def page(number: int, lines: int = 20) -> str:
    """Read a page of the catalogue."""
    return "\n".join(f"Page {number} line {n}: sow lot B{number}-{n} in May." for n in range(lines))


def reading(pages, lines=20, at_once=1):
    """Return a script that reads so many pages for each request, and then answers."""
    left = [pages]

    def reply(request):
        if left[0] <= 0:
            left[0] = pages
            return "Sow in May. " * 20
        left[0] -= at_once
        numbers = range(pages - left[0] - at_once, pages - left[0])
        return Say(calls=[("page", {"number": number, "lines": lines}) for number in numbers])

    return reply


def writing(request):
    """A script for the memory's own model."""
    if "lasting facts" in request.system:
        return f'{{"facts": [{{"text": "{FACT}", "sources": [1]}}]}}'
    return SUMMARY


def by_middleware(memory, model, tools=(page,), middleware=()):
    agent = create_agent(
        model,
        tools,
        system_prompt=SYSTEM,
        middleware=[*middleware, memory.middleware()],
        checkpointer=memory.checkpointer(),
    )
    return lambda said: agent.invoke({"messages": [said]}, CONFIG)["messages"][-1]


def by_prepare(memory, model, tools=(page,)):
    bound, messages = model.bind_tools(tools), []

    def ask(said):
        messages.extend(convert_to_messages([said]))
        while True:
            window = memory.prepare(
                messages, thread_id="t", user_id="ming", system=SYSTEM, tools=tools
            )
            messages.append(reply := bound.invoke(window.messages))
            if not reply.tool_calls:
                return reply
            by_name = {tool.name: tool for tool in tools}
            messages.extend(by_name[call["name"]].invoke(call, CONFIG) for call in reply.tool_calls)

    return ask


def by_runnable(memory, model, tools=(page,)):
    chain = memory.as_runnable(system=SYSTEM, tools=tools) | model.bind_tools(tools)
    return _by_graph(memory, chain.invoke, tools)


def by_wrap(memory, model, tools=(page,)):
    return _by_graph(memory, memory.wrap(model, system=SYSTEM).bind_tools(tools).invoke, tools)


def by_checkpointer(memory, model, tools=(page,)):
    bound = model.bind_tools(tools)
    return _by_graph(memory, lambda messages: bound.invoke([("system", SYSTEM), *messages]), tools)


def _by_graph(memory, answer, tools):
    builder = StateGraph(MessagesState)
    builder.add_node("model", lambda state: {"messages": [answer(state["messages"])]})
    builder.add_node("tools", ToolNode(tools))
    builder.add_edge(START, "model").add_edge("tools", "model")
    builder.add_conditional_edges("model", tools_condition)
    graph = builder.compile(checkpointer=memory.checkpointer())
    return lambda said: graph.invoke({"messages": [said]}, CONFIG)["messages"][-1]


WINDOWS = [by_middleware, by_prepare, by_runnable, by_wrap]
"""The ways in that bound every call. The checkpointer alone trims between turns."""
