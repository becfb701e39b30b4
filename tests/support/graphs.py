"""Small graphs and savers for the checkpointer's tests."""

import sqlite3
from pathlib import Path

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from tests.support.chats import config
from tests.support.postgres import run_sql


def chatbot(model, checkpointer, state=MessagesState):
    """Return the graph of LangGraph's tutorials, which sends its whole state to the model."""

    def answer(values):
        return {"messages": [model.invoke(values["messages"])]}

    builder = StateGraph(state).add_node("answer", answer).add_edge(START, "answer")
    return builder.compile(checkpointer=checkpointer)


def add_memory_nodes(builder, memory, then):
    """Wire the four nodes ahead of the node `then`. Return the name of the first."""
    nodes = memory.nodes
    builder.add_sequence([nodes.archive, nodes.check_tokens])
    builder.add_sequence([nodes.summarize_and_trim, nodes.retrieve]).add_edge("retrieve", then)
    routes = {True: "summarize_and_trim", False: "retrieve"}
    builder.add_conditional_edges("check_tokens", lambda state: state["over"], routes)
    return "archive"


def question(n):
    return f"question q{n}x " + "lorem " * 20


def talk(app, turns, first=0, where=None, **options):
    """Ask some questions, whose ids are u0, u1 and so on. Return the last state."""
    for n in range(first, first + turns):
        asked = {"role": "user", "content": question(n), "id": f"u{n}"}
        state = app.invoke({"messages": [asked]}, where or config(), **options)
    return state


def asked_in(messages):
    """Return the numbers of the questions among some messages."""
    texts = [str(message.content) for message in messages if message.type == "human"]
    return [int(text.split()[1][1:-1]) for text in texts if text.startswith("question q")]


def stored_bytes(database):
    """Return every byte of a SQLite database's files, or of a PostgreSQL schema's rows."""
    if "://" not in database:
        return b"".join(
            p.read_bytes() for p in Path(database).parent.glob(Path(database).name + "*")
        )
    columns = run_sql(
        database,
        """SELECT table_name, column_name, data_type FROM information_schema.columns
           WHERE table_schema = current_schema() AND data_type IN ('bytea', 'text', 'jsonb')""",
    )
    selects = [
        f"SELECT {column}" + f" FROM {table}"
        if kind == "bytea"
        else f"SELECT convert_to({column}::text, 'UTF8') FROM {table}"
        for table, column, kind in columns
    ]
    return b"\n".join(
        bytes(value or b"") for (value,) in run_sql(database, " UNION ALL ".join(selects))
    )


def sync_only(path):
    from langgraph.checkpoint.sqlite import SqliteSaver

    return SqliteSaver(sqlite3.connect(path, check_same_thread=False))


class AsyncOnlySaver(BaseCheckpointSaver):
    """A saver that, like many written for an async driver, has no sync methods."""

    def __init__(self):
        super().__init__()
        inner = InMemorySaver()
        self.aget_tuple, self.alist = inner.aget_tuple, inner.alist
        self.aput, self.aput_writes = inner.aput, inner.aput_writes
        self.adelete_thread, self.get_next_version = inner.adelete_thread, inner.get_next_version
