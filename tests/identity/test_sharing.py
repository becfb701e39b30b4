"""A team's memory, read beside each member's own."""

import io

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage

from langmem_rolling import InvalidInputError, RollingMemory
from tests.support.chats import config
from tests.support.graphs import stored_bytes
from tests.support.models import ScriptedModel, calling, text_of

WIFI = "The office wifi network is marzipan42."
RULE = "Releases happen on Tuesdays."
QUESTION = "What is the office wifi network?"


@pytest.fixture
def teams():
    return {"ming": ["team"], "ada": ["team", "unknown", "ada"]}


@pytest.fixture
def memory(open_memory, teams, clock):
    memory = open_memory(shared_ids=teams.get, max_tokens=4_000)
    memory.add(HumanMessage(WIFI, id="wifi"), thread_id="wiki", user_id="team")
    memory.remember(RULE, user_id="team")
    memory.add("My home wifi network is ada77.", thread_id="hers", user_id="ada")
    memory.remember("Keeps bees.", user_id="ada")
    memory.remember("Lives in Paris.", user_id="ming")
    clock.advance(days=40)
    return memory


def window(memory, user="ming", **options):
    return text_of(memory.prepare(QUESTION, thread_id=user, user_id=user, **options).messages)


def line_with(text, words):
    (line,) = [line for line in text.splitlines() if words in line]
    return line


def exported(memory, user):
    return memory.export(io.BytesIO(), user_id=user, format="jsonl").getvalue().splitlines()[1:]


def use(memory, name, user="ming", **arguments):
    (tool,) = [tool for tool in memory.tools() if tool.name == name]
    return tool.invoke(arguments, config(user, user))


@pytest.mark.parametrize("mode", ["on", "read_only"])
def test_a_member_is_given_the_teams_memory_labelled_and_no_other_members(memory, mode):
    before, text = exported(memory, "team"), window(memory, memory_mode=mode)
    assert "shared by team" in line_with(text, WIFI)
    assert "shared by team" in line_with(text, RULE)
    assert "shared" not in line_with(text, "Paris")
    assert "ada77" not in text
    assert "bees" not in text
    assert exported(memory, "team") == before
    assert "marzipan" not in str(exported(memory, "ming"))
    for outside in (window(memory, "zoe"), window(memory, memory_mode="off")):
        assert (WIFI in outside, RULE in outside) == (False, False)


def test_the_calls_say_what_is_shared(memory):
    hits = memory.search("wifi network", user_id="ada")
    assert {(hit.thread_id, hit.shared_id) for hit in hits} == {("hers", None), ("wiki", "team")}
    assert len(memory.search("wifi network", user_id="ada", limit=1)) == 1
    assert [hit.thread_id for hit in memory.search("wifi", thread_id="hers")] == ["hers"]
    assert [hit.thread_id for hit in memory.search("wifi", user_id="team")] == ["wiki"]
    described = [(fact.text, fact.shared_id) for fact in memory.facts("ming")]
    assert described == [("Lives in Paris.", None), (RULE, "team")]
    assert [fact.text for fact in memory.facts("ming", "releases", limit=1)] == [RULE]
    (document,) = memory.as_retriever(user_id="ming").invoke("wifi")
    assert document.metadata["shared_id"] == "team"


def test_the_tools_read_it_and_cannot_change_it(memory):
    before, (rule,) = exported(memory, "team"), memory.facts("team")
    (shared,), (hers,) = memory.transcript("wiki"), memory.transcript("hers")
    assert "shared by team" in line_with(use(memory, "search_memory", query="wifi"), WIFI)
    assert "shared by team" in line_with(use(memory, "search_memory", query="releases"), RULE)
    assert "shared by team" in line_with(use(memory, "read_memory", ref=shared.ref), WIFI)
    assert "Nothing has that address" in use(memory, "read_memory", ref=hers.ref)
    assert "Nothing has that address" in use(memory, "read_memory", "zoe", ref=shared.ref)
    for wanted in (RULE, rule.id):
        assert "Nothing was erased" in use(memory, "forget_fact", fact=wanted)
        assert "Nothing was stored" in use(
            memory, "remember_fact", fact="Fridays.", replaces=wanted
        )
    use(memory, "remember_fact", fact=RULE)
    assert not memory.forget(user_id="ming", fact_id=rule.id)
    memory.forget(user_id="ming")
    assert exported(memory, "team") == before


def test_one_who_leaves_stops_reading_at_once(memory, teams):
    assert WIFI in window(memory)
    memory.add(AIMessage("It is on the wiki.", id="r"), thread_id="ming")
    given = memory.explain("ming", "r")
    assert [hit.shared_id for hit in given.recalled] == ["team"]
    assert [fact.shared_id for fact in given.facts] == [None, "team"]
    window(memory)
    del teams["ming"]
    text = text_of(memory.prepare(thread_id="ming").messages)
    assert (WIFI in text, RULE in text, memory.explain("ming", "r").missing) == (False, False, 2)


@pytest.mark.parametrize("erased", ["message and fact", "team"])
def test_an_erasure_reaches_every_reader_and_their_tools_results(
    memory, open_memory, database, erased
):
    def reply(window):
        searches = calling("search_memory", f"c{len(model.calls)}", query="wifi releases")
        return "It is on the wiki." if window[-1].type == "tool" else searches

    model = ScriptedModel(reply=reply)
    agent = create_agent(
        model, memory.tools(), middleware=[memory.middleware()], checkpointer=memory.checkpointer()
    )
    for user in ("ming", "ada"):
        assert WIFI in agent.invoke({"messages": QUESTION}, config(user, user))["messages"][-2].text
    assert WIFI in window(memory)

    elsewhere = open_memory()
    if erased == "team":
        elsewhere.forget(user_id="team")
    else:
        elsewhere.forget(fact_id=elsewhere.facts("team")[0].id)
        elsewhere.forget(message_id="wifi")
    for text in (
        stored_bytes(database),
        text_of(memory.prepare(thread_id="ming").messages).encode(),
    ):
        assert (b"marzipan" in text, b"Tuesdays" in text) == (False, False)
    assert memory.history("ada")[0].text == QUESTION


def test_recall_within_a_thread_takes_only_the_teams_facts(memory, open_memory, teams):
    text = window(open_memory(shared_ids=teams.get, recall_scope="thread", max_tokens=4_000))
    assert (RULE in text, WIFI in text) == (True, False)


def test_a_teams_many_facts_leave_room_for_the_members_and_come_back_when_asked(memory, clock):
    for n in range(150):
        clock.advance(minutes=1)
        memory.remember(f"Server {n} stands in rack {n}.", user_id="team")
    context = memory.prepare("When do releases happen?", thread_id="t", user_id="ming")
    assert context.tokens < 1_000
    assert "Paris" in context.messages[0].text
    assert "shared by team" in line_with(context.messages[-1].text, RULE)


def test_a_wrong_function_is_named(open_memory):
    with pytest.raises(InvalidInputError, match="shared_ids must be None, or a function"):
        RollingMemory(database=":memory:", shared_ids=["team"])
    for wrong, cause in [("team", "a list of ids"), ([""], "A shared id"), (range(101), "at most")]:
        with pytest.raises(InvalidInputError, match=cause):
            window(open_memory(shared_ids=lambda _, wrong=wrong: wrong))
