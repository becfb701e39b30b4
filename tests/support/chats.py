"""Small conversations for tests."""

from langchain_core.messages import AIMessage, HumanMessage


def turn(n, ids=True, words=20):
    """Return a question and its answer, each with a word of its own."""
    return [
        HumanMessage(f"question q{n}x " + "lorem " * words, id=f"u{n}" if ids else None),
        AIMessage(f"answer a{n}x " + "ipsum " * words, id=f"a{n}" if ids else None),
    ]


def chat(turns, first=0, **options):
    return [message for n in range(first, first + turns) for message in turn(n, **options)]


def play(memory, messages, **where):
    """Hand in a growing list before each reply, as an app would. Return the contexts."""
    where = {"thread_id": "t", **where}
    return [
        memory.prepare(messages[:at], **where)
        for at, message in enumerate(messages)
        if message.type == "ai"
    ]


def contents(messages):
    return [message.content for message in messages]


def config(thread="t", user="ming"):
    return {"configurable": {"thread_id": thread, "user_id": user}, "recursion_limit": 1000}
