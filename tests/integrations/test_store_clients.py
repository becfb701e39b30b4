"""langmem's tools and deep agents' files on our store, beside our own tools."""

import json

import pytest
from deepagents import create_deep_agent
from deepagents.backends import StoreBackend
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.messages import ToolMessage
from langmem import create_manage_memory_tool, create_search_memory_tool

from langmem_rolling import InvalidInputError
from tests.support.models import ScriptedModel, calling, text_of


def relay():
    """A model that calls the tool that the user's JSON names, and then says "Done"."""

    def reply(messages):
        if messages[-1].type == "tool":
            return "Done"
        name, arguments = json.loads(messages[-1].text.splitlines()[-1])
        return calling(name, f"call{len(messages)}", **arguments)

    return ScriptedModel(reply=reply)


def request(name, thread, **arguments):
    config = {"configurable": {"thread_id": thread, "user_id": "ming"}}
    return {"messages": json.dumps([name, arguments])}, config


def use(agent, name, thread, **arguments):
    return agent.invoke(*request(name, thread, **arguments))["messages"][-2].text


async def test_langmems_tools_work_beside_ours(memory):
    namespace, store = ("memories", "{user_id}"), memory.store(owner=lambda ns: ns[1])
    theirs = [create_manage_memory_tool(namespace), create_search_memory_tool(namespace)]
    tools = [*theirs, *memory.tools(prefix="chat_")]
    agent = create_agent(relay(), tools, middleware=[memory.middleware()], store=store)
    memory.add("My locker code is 4417", thread_id="old", user_id="ming")
    use(agent, "manage_memory", "a", content="Prefers dark mode")
    await agent.ainvoke(*request("manage_memory", "b", content="对花生过敏"))
    (found,) = json.loads(use(agent, "search_memory", "c", query="花生"))
    assert found["value"] == {"content": "对花生过敏"}
    assert "4417" in use(agent, "chat_search_memory", "d", query="locker")
    use(agent, "manage_memory", "e", action="delete", id=found["key"])
    assert memory.forget(user_id="ming").items == 1


def test_a_deep_agent_keeps_its_files_in_the_store(open_memory):
    memory = open_memory(max_tokens=16_000)
    store = memory.store()
    agent = create_deep_agent(
        relay(),
        backend=StoreBackend(namespace=lambda runtime: ("files", "ming")),
        middleware=[memory.middleware()],
        store=store,
    )
    use(agent, "write_file", "a", file_path="/plan.md", content="Book the\nferry")
    use(agent, "edit_file", "b", file_path="/plan.md", old_string="ferry", new_string="train")
    assert "train" in use(agent, "read_file", "c", file_path="/plan.md")
    assert "/plan.md" in use(agent, "ls", "d", path="/")
    assert [item.key for item in store.search(("files",), query="train")] == ["/plan.md"]
    assert store.search(("files",), query="ferry") == []


def test_what_prefixed_tools_quote_is_not_recalled_and_is_erased_with_its_source(memory):
    agent = create_agent(relay(), memory.tools(prefix="chat_"), middleware=[memory.middleware()])
    memory.add("My locker code is 4417", thread_id="old", user_id="ming")
    use(agent, "chat_search_memory", "a", query="locker")
    use(agent, "chat_remember_fact", "b", fact="Plays the oboe")
    assert "Plays the oboe" in use(agent, "chat_forget_fact", "c", fact="an oboe")
    hits = memory.search("locker oboe", user_id="ming", limit=50)
    assert {hit.message.type for hit in hits if hit.matched} == {"human"}
    memory.forget(thread_id="old")
    memory.forget(fact_id=memory.facts("ming")[0].id)
    assert "4417" not in text_of(memory.history("a"))
    assert [message.type for message in memory.history("b")] == ["human", "ai"]


def test_another_tool_whose_name_ends_like_ours_is_recalled(memory):
    said = [calling("gdb_read_memory", "c", address="0xbeef")]
    said.append(ToolMessage("segfault", tool_call_id="c", name="gdb_read_memory"))
    memory.add(["Look", *said], thread_id="t")
    for word, kind in (("0xbeef", "ai"), ("segfault", "tool")):
        assert memory.search(word, thread_id="t")[0].message.type == kind


def test_named_middleware_stands_beside_langchains(memory):
    model = ScriptedModel()
    middleware = [SummarizationMiddleware(model), memory.middleware(name="memory")]
    config = {"configurable": {"thread_id": "t"}}
    create_agent(model, middleware=middleware).invoke({"messages": "Hi"}, config)
    assert text_of(memory.history("t")) == "Hi\nNoted."
    assert memory.middleware(name="memory") is middleware[1] is not memory.middleware()


def test_bad_names_are_refused(memory):
    with pytest.raises(InvalidInputError, match="prefix must be"):
        memory.tools(prefix="chat.")
    with pytest.raises(InvalidInputError, match="name must be"):
        memory.middleware(name="")
