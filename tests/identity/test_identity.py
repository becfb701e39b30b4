"""A run's authenticated user, and `identify=`, in every way in."""

from datetime import UTC, datetime

import pytest
from langchain.agents import create_agent
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver

from langmem_rolling import InvalidInputError, OwnershipError
from tests.support.models import ScriptedModel, text_of

QUESTION = "What is my locker code?"
FAR_AHEAD = datetime(2100, 1, 1, tzinfo=UTC)


def signed_in(user, thread="new", **more):
    return {"configurable": {"thread_id": thread, "langgraph_auth_user_id": user, **more}}


def within(config, work):
    return RunnableLambda(lambda _: work()).invoke(None, config)


def through_agent(memory, config, **parts):
    model = ScriptedModel()
    create_agent(model, **parts).invoke({"messages": QUESTION}, config)
    return text_of(model.calls[-1])


WAYS = {
    "middleware": lambda m, c: through_agent(m, c, middleware=[m.middleware()]),
    "checkpointer": lambda m, c: through_agent(m, c, checkpointer=m.checkpointer()),
    "runnable": lambda m, c: text_of(m.as_runnable().invoke(QUESTION, c)),
    "graph": lambda m, c: text_of(m.graph.invoke({"messages": QUESTION}, c)["context"].messages),
    "retriever": lambda m, c: str(m.as_retriever().invoke(QUESTION, c)),
    "tool": lambda m, c: m.tools()[0].invoke({"query": QUESTION}, c),
}
NAMING = {
    "state": lambda m, user: m.graph.invoke({"messages": QUESTION, "user_id": user}),
    "retriever": lambda m, user: m.as_retriever(user_id=user).invoke(QUESTION),
    "prepare": lambda m, user: m.prepare(QUESTION, thread_id="new", user_id=user),
    "add": lambda m, user: m.add("Hi", thread_id="new", user_id=user),
    "search": lambda m, user: m.search(QUESTION, user_id=user),
    "facts": lambda m, user: m.facts(user),
    "threads": lambda m, user: m.threads(user),
    "history": lambda m, user: m.history(user, user_id=user),
    "remember": lambda m, user: m.remember("Likes tea", user_id=user),
    "put": lambda m, user: m.store(owner=lambda ns: ns[0]).put((user, "new"), "k", {}),
    "get": lambda m, user: m.store().get((user,), "k"),
    "delete": lambda m, user: m.store().delete((user,), "k"),
    "forget": lambda m, user: m.forget(user_id=user),
}


def filled(memory):
    for user, code in (("alice", 4417), ("bob", 9052)):
        memory.add(f"My locker code is {code}", thread_id=user, user_id=user)
        memory.remember(f"Has the locker code {code}", user_id=user)
        memory.store(owner=lambda ns: ns[0]).put((user,), "k", {"locker": code})
    return memory


@pytest.mark.parametrize("way", WAYS)
def test_the_authenticated_user_is_the_user_and_another_is_refused(memory, way):
    filled(memory)
    with pytest.raises(OwnershipError, match="identify="):
        WAYS[way](memory, signed_in("bob", user_id="alice"))
    assert memory.history("new") == []
    shown = WAYS[way](memory, signed_in("bob"))
    assert "9052" in shown and "4417" not in shown


def test_no_call_inside_a_run_can_name_another_user(memory):
    filled(memory)
    for call in NAMING.values():
        with pytest.raises(OwnershipError, match="identify="):
            within(signed_in("bob"), lambda call=call: call(memory, "alice"))
        within(signed_in("bob"), lambda call=call: call(memory, "bob"))
    assert len(memory.facts("alice")) == len(memory.store().search(())) == 1
    for read in (
        lambda: memory.history("alice"),
        lambda: memory.as_retriever(thread_id="alice").invoke(QUESTION),
        lambda: memory.graph.invoke({"messages": QUESTION, "thread_id": "alice"}),
    ):
        with pytest.raises(OwnershipError):
            within(signed_in("bob"), read)


def test_an_erasure_inside_a_run_reaches_only_its_user(memory):
    filled(memory)
    said, fact = memory.transcript("alice"), memory.facts("alice")[0]
    for ids in ({"thread_id": "alice"}, {"message_id": said[0].ref}, {"fact_id": fact.id}):
        assert not within(signed_in("bob"), lambda ids=ids: memory.forget(**ids))
    with pytest.raises(InvalidInputError, match="at least one"):
        within(signed_in("bob"), memory.forget)
    assert within(signed_in("bob"), lambda: memory.prune(older_than=FAR_AHEAD)).threads == 1
    assert (memory.transcript("alice"), memory.history("bob")) == (said, [])
    assert within(signed_in("alice"), lambda: memory.forget(fact_id=fact.id)).facts == 1


def test_a_run_reads_its_users_namespaces_the_shared_ones_and_nobodys(open_memory):
    memory = filled(open_memory(shared_ids=lambda user: ["team"]))
    store = memory.store(owner=lambda ns: None if ns[0] == "all" else ns[0])
    for name in ("team", "all"):
        store.put((name,), "k", {"locker": 1})
    memory.remember("Meets on Mondays", user_id="team")

    def work():
        assert store.list_namespaces() == [("all",), ("bob",), ("team",)]
        assert len(store.search((), query="locker")) == len(store.search(())) == 3
        assert store.get(("team",), "k") and memory.facts("team")
        store.put(("all",), "k", {})
        store.put(("team",), "k", {})

    with pytest.raises(OwnershipError, match="'team'"):
        within(signed_in("bob"), work)
    assert store.get(("all",), "k").value == {} != store.get(("team",), "k").value


@pytest.mark.parametrize("way", WAYS)
def test_identify_lets_a_trusted_backend_act_for_its_users(open_memory, way):
    def identify(config, context):
        given = config["configurable"]
        return given["user_id"] if given["langgraph_auth_user_id"] == "backend" else None

    memory = filled(open_memory(identify=identify))
    with pytest.raises(OwnershipError):
        WAYS[way](memory, signed_in("bob", user_id="alice"))
    assert "4417" in WAYS[way](memory, signed_in("backend", user_id="alice"))


def test_identify_reads_the_context_and_a_state_can_still_be_read(open_memory):
    memory = open_memory(identify=lambda config, context: f"{context['tenant']}/bob")
    agent = create_agent(
        ScriptedModel(), middleware=[memory.middleware()], checkpointer=memory.checkpointer()
    )
    config = signed_in("bob", user_id="bob")
    agent.invoke({"messages": "Hi"}, config, context={"tenant": "acme"})
    assert memory.users() == ["acme/bob"]
    assert len(next(agent.get_state_history(config)).values["messages"]) == 2


@pytest.mark.parametrize("own_saver", [False, True])
def test_another_users_state_is_neither_read_nor_edited(memory, own_saver):
    saver = memory.checkpointer(InMemorySaver() if own_saver else None)
    agent = create_agent(ScriptedModel(), checkpointer=saver)
    agent.invoke({"messages": "Hi"}, signed_in("alice"))
    for config in (signed_in("bob"), signed_in("bob", user_id="alice")):
        for call in (
            agent.get_state,
            lambda config: list(agent.get_state_history(config)),
            lambda config: agent.update_state(config, {"messages": "Planted"}),
        ):
            with pytest.raises(OwnershipError):
                call(config)
    assert text_of(agent.get_state(signed_in("alice")).values["messages"]) == "Hi\nNoted."


def test_a_graph_with_a_thread_of_its_own_is_held_to_the_same_user(memory):
    filled(memory)

    def run(config, **own):
        def reply(messages):
            return WAYS["middleware"](memory, {"configurable": {"thread_id": "inner", **own}})

        agent = create_agent(ScriptedModel(reply=reply), checkpointer=memory.checkpointer())
        return agent.invoke({"messages": "Hi"}, config)["messages"][-1].text

    forged = {"metadata": {"__langmem_rolling_user": "alice"}}
    assert "4417" not in WAYS["middleware"](memory, forged)
    with pytest.raises(OwnershipError, match="identify="):
        run(signed_in("bob") | forged, user_id="alice")
    assert "9052" in run(signed_in("bob", "second"))


def test_a_bad_identify_is_named(open_memory):
    with pytest.raises(InvalidInputError, match="identify must be"):
        open_memory(identify="bob")
    with pytest.raises(InvalidInputError, match="What identify returns must be"):
        open_memory(identify=lambda *_: ["bob"]).as_runnable().invoke("Hi", signed_in("bob"))
