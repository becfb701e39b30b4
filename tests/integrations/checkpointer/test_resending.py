"""An app that keeps the conversation itself, and sends all of it at every turn."""

import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool

from tests.support.chats import config
from tests.support.graphs import asked_in, chatbot, question
from tests.support.models import ScriptedModel, calling


def resend(app, turns):
    shown = []
    for n in range(turns):
        shown.append(HumanMessage(question(n), id=f"u{n}"))
        shown.append(app.invoke({"messages": shown}, config())["messages"][-1])


def test_no_message_is_archived_or_summarised_twice(open_memory, writer):
    memory = open_memory()
    resend(chatbot(ScriptedModel(), memory.checkpointer()), 16)
    assert asked_in(memory.history("t")) == list(range(16)) and len(memory.history("t")) == 32
    assert sum("q0x" in str(call) for call in writer.calls) == 1


@pytest.mark.parametrize("trim", [True, False])
def test_with_the_middleware_the_model_gets_the_newest_turns_in_order(open_memory, model, trim):
    @tool
    def look() -> str:
        """Look."""
        return "Seen."

    memory = open_memory()
    model.reply = lambda m: "Done." if m[-1].type == "tool" else calling("look", m[-1].id)
    checkpointer = memory.checkpointer(trim=trim)
    agent = create_agent(model, [look], middleware=[memory.middleware()], checkpointer=checkpointer)
    resend(agent, 12)
    assert asked_in(memory.history("t")) == list(range(12)) and len(memory.history("t")) == 48
    for asked in map(asked_in, model.calls):
        assert asked == list(range(asked[0], asked[-1] + 1))
