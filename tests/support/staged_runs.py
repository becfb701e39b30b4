"""One small agent built on each way in, and runs of it that wait where they are told to."""

import threading
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, before_agent
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config
from langgraph.graph import START, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import interrupt

from langmem_rolling import MemoryState
from tests.support.graphs import add_memory_nodes
from tests.support.models import ScriptedModel

PATIENCE = 60


class Way(NamedTuple):
    window: str | None
    """What bounds the model's input: "middleware", "runnable", "wrap", "nodes" or nothing."""
    saver: str | None
    """It is "ours", a plain one "wrapped" in ours, a "plain" one, or none."""
    trim: bool = True

    @property
    def name(self):
        return f"{self.window}-{self.saver}" + ("" if self.trim else "-untrimmed")

    @property
    def has_state(self):
        return self.saver is not None

    @property
    def has_our_checkpointer(self):
        return self.saver in ("ours", "wrapped")

    @property
    def last_node(self):
        return "SummarizationMiddleware.after_agent" if self.window == "middleware" else "model"


WAYS = [
    Way(None, "ours"),
    Way(None, "ours", trim=False),
    Way(None, "wrapped"),
    Way(None, "wrapped", trim=False),
    Way("middleware", "ours"),
    Way("middleware", "ours", trim=False),
    Way("middleware", "wrapped"),
    Way("middleware", "plain"),
    Way("middleware", None),
    Way("runnable", "ours"),
    Way("runnable", "plain"),
    Way("wrap", "ours"),
    Way("wrap", "wrapped"),
    Way("wrap", "plain"),
    Way("wrap", None),
    Way("nodes", "ours"),
    Way("nodes", "plain"),
]


@dataclass
class Run:
    """One call of an app, and the same of its twin if it has one."""

    serial: int
    user: str
    waits: str | None = None
    """Where it waits to be finished: at its "start", in the "model" or in the "tool"."""
    durability: str = "sync"
    tool: str | None = None
    """Whether it calls a tool that "answers" or "pauses"."""
    clears: bool = False
    """Whether the graph removes the earlier messages from its state."""
    repeats: bool = False
    """Whether it says the same words as other runs."""
    request: object = field(default=None, repr=False)
    players: list = field(default_factory=list, repr=False)

    def says(self, offset=0):
        if self.repeats:
            return ["yes", "", "done", "OK."][offset]
        return f"{self.user}{self.serial * 10 + offset}x " + "lorem " * 20

    def start(self, apps, given):
        """Run until the point to wait at. Return whether it is waiting there."""
        self.players = [_Player(self, app, where, given) for app, where in apps]
        return not self.players[0].is_done

    def finish(self):
        for player in self.players:
            player.finish()

    def __getattr__(self, name):
        if name in ("result", "error", "windows", "said"):
            return getattr(self.players[0], name)
        raise AttributeError(name)


class _Player:
    def __init__(self, run, app, where, given):
        self.run, self.result, self.error, self.is_done = run, None, None, False
        self.windows, self.said = [], [run.request]
        self._stopped, self._go = threading.Event(), threading.Event()
        where = {"configurable": where["configurable"] | {"player": self}}
        self._thread = threading.Thread(target=self._invoke, args=(app, where, given), daemon=True)
        self._thread.start()
        assert self._stopped.wait(PATIENCE)

    def _invoke(self, app, where, given):
        options = {"durability": self.run.durability} if app.checkpointer else {}
        try:
            self.result = app.invoke(given, where, **options)
        except Exception as error:
            self.error = error
        self.is_done = True
        self._stopped.set()

    def reach(self, point):
        if point == self.run.waits:
            self._stopped.set()
            assert self._go.wait(PATIENCE)

    def finish(self):
        self._go.set()
        self._thread.join(PATIENCE)
        assert self.is_done


def _player():
    return get_config()["configurable"]["player"]


def _begin(state, runtime=None):
    player = _player()
    player.reach("start")
    if player.run.clears:
        return {"messages": [RemoveMessage(m.id) for m in state["messages"][:-1]]}
    return None


def _reply(window):
    player = _player()
    run = player.run
    player.windows.append(window)
    player.reach("model")
    if run.tool and len(player.said) == 1:
        call = {"name": "look", "args": {}, "id": f"call{run.serial}"}
        reply = AIMessage(run.says(1), id=f"c{run.serial}", tool_calls=[call])
    else:
        reply = AIMessage(run.says(3), id=f"r{run.serial}")
    player.said.append(reply.model_copy())
    return reply


@tool
def look(tool_call_id: Annotated[str, InjectedToolCallId]):
    """Look something up."""
    player = _player()
    player.reach("tool")
    if player.run.tool == "pauses":
        interrupt("May I?")
    result = ToolMessage(player.run.says(2), tool_call_id=tool_call_id, id=f"o{player.run.serial}")
    player.said.append(result.model_copy())
    return result


class _LenientModel(ScriptedModel):
    """With no window made for it, a model is sent calls that another run left unanswered."""

    def _answer(self, messages, tools):
        return self.reply(messages)


class _Idle(AgentMiddleware):
    """Gives an agent the same nodes as the memory's middleware does."""

    name = "SummarizationMiddleware"

    def after_agent(self, state, runtime):
        return None


def make_app(way, memory, saver=None):
    """Return the agent on a way in. With no memory, the same agent on the saver alone."""
    if memory and way.has_our_checkpointer:
        inner = InMemorySaver() if way.saver == "wrapped" else None
        saver = memory.checkpointer(inner, trim=way.trim)
    elif way.saver == "plain":
        saver = InMemorySaver()
    model = _LenientModel(reply=_reply)
    if way.window == "middleware":
        last = memory.middleware() if memory else _Idle()
        return create_agent(
            model, [look], middleware=[before_agent(_begin), last], checkpointer=saver
        )
    builder = StateGraph(MemoryState).add_node("begin", lambda state: _begin(state))
    first = "model"
    if way.window == "nodes":
        first = add_memory_nodes(builder, memory, then="model")
        builder.add_node(
            "model", lambda state: {"messages": model.invoke(state["context"].messages)}
        )
    else:
        if memory and way.window:
            model = memory.wrap(model) if way.window == "wrap" else memory.as_runnable() | model
        builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_node("tools", ToolNode([look])).add_conditional_edges("model", tools_condition)
    builder.add_edge(START, "begin").add_edge("begin", first).add_edge("tools", first)
    return builder.compile(checkpointer=saver)
