"""A result of our tools that is archived only after an erasure doesn't bring its text back."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.messages import HumanMessage

from tests.support.chats import config, contents
from tests.support.graphs import stored_bytes
from tests.support.models import ScriptedModel, calling

SECRET = "xylophone"
WAYS = pytest.mark.parametrize("has_middleware", [False, True])


def run(memory, call, has_middleware, after_tool=lambda: None):
    """Have an agent make one call and then take another turn. Return its model."""

    @wrap_tool_call
    def meanwhile(request, handler):
        result = handler(request)
        after_tool()
        return result

    model = ScriptedModel(reply=lambda messages: call if len(model.calls) == 1 else "Done.")
    middleware = [meanwhile, *[memory.middleware()] * has_middleware]
    agent = create_agent(
        model, memory.tools(), middleware=middleware, checkpointer=memory.checkpointer()
    )
    for text in ("Go on", "Thanks"):
        agent.invoke({"messages": text}, config())
    return model


@WAYS
@pytest.mark.parametrize(
    "call",
    [
        calling("search_memory", "c", query="instrument"),
        calling("read_memory", "c", ref="archive:1"),
    ],
    ids=["search", "read"],
)
def test_a_quote_goes_if_its_source_was_erased_while_the_tool_returned(
    memory, database, call, has_middleware
):
    memory.add(f"My instrument is a {SECRET}", thread_id="old", user_id="ming")
    model = run(memory, call, has_middleware, lambda: memory.forget(thread_id="old"))
    assert SECRET not in repr(model.calls[-1])
    assert SECRET.encode() not in stored_bytes(database)
    assert contents(memory.history("t")) == ["Go on", "", "Done.", "Thanks", "Done."]


@WAYS
def test_a_fact_that_is_forgotten_by_its_text_leaves_that_call_when_the_turn_ends(
    memory, database, has_middleware
):
    fact = memory.remember(f"Plays the {SECRET}.", user_id="ming")
    model = run(memory, calling("forget_fact", "c", fact=fact.text), has_middleware)
    assert "The fact is erased" in model.calls[1][-1].text
    assert SECRET not in repr(model.calls[-1])
    assert SECRET.encode() not in stored_bytes(database)
    assert contents(memory.history("t")) == ["Go on", "Done.", "Thanks", "Done."]


@WAYS
@pytest.mark.parametrize(
    "call",
    [calling("search_memory", "c", query="goats"), calling("read_memory", "c", ref="archive:2")],
    ids=["search", "read"],
)
def test_a_result_stays_though_its_message_cites_an_erased_address(memory, call, has_middleware):
    memory.add([SECRET, "See archive:1 and fact:9 on goats"], thread_id="old", user_id="ming")
    memory.forget(message_id="archive:1")
    run(memory, call, has_middleware)
    assert "on goats" in memory.history("t")[2].text


@WAYS
def test_a_quote_goes_if_its_source_was_edited_while_the_tool_returned(memory, has_middleware):
    def tell(instrument):
        said = HumanMessage(f"My instrument is a {instrument}", id="m")
        memory.prepare([said], thread_id="old", user_id="ming")

    tell(SECRET)
    call = calling("search_memory", "c", query="instrument")
    model = run(memory, call, has_middleware, lambda: tell("harp"))
    assert SECRET not in repr(model.calls[-1])
    assert contents(memory.history("t")) == ["Go on", "", "Done.", "Thanks", "Done."]
