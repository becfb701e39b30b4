"""Writes the databases, exports and answers of release 0.1.0 into this folder.

The files stand for what users already have, so never write them again to make a test pass. A
later release gets a folder of its own. To see how these came about, in a clone:

    git worktree add ../release 073b9ab
    cp -r tests/released ../release/tests/
    cd ../release
    python -m tests.released.v0_1_0.make postgresql://postgres@localhost/postgres

That needs the extras `test` and `postgres`, a superuser's URL on a server with pgvector, and
its `pg_dump` on the PATH. Checkpoints have random ids, so the databases differ from run to run.
"""

import json
import sys
from datetime import timedelta
from itertools import count
from pathlib import Path

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from langmem_rolling import pin
from tests.released.answers import fact_data, hit_data, message_data, records_in, state_data
from tests.released.v0_1_0.application import (
    NOW,
    OWNERS,
    TopicEmbeddings,
    chatbot,
    config,
    graph_of,
    open_memory,
    refund_agent,
)
from tests.released.writing import require_commit, write_release
from tests.support.command import listed
from tests.support.memories import fact_reader, is_fact_request
from tests.support.models import ScriptedModel

HERE = Path(__file__).parent
RELEASE = "073b9ab"
USERS = ("ming", "lena")

FACTS = {
    "tortoise": ("pet", "Keeps a tortoise called Biscuit."),
    "live in Paris": ("home", "Lives in Paris."),
    "moved to Chengdu": ("home", "Lives in Chengdu."),
    "花生過敏": ("allergy", "對花生過敏。"),
    "play the cello": ("music", "Plays the cello."),
}
# Each is a user, a query, and the message that answers it.
SEARCHES = {
    "keyword": [
        ("ming", "locker code", "locker"),
        ("ming", "tortoises", "tortoise"),
        ("ming", "cello", "cello"),
        ("ming", "Pelican", "hotel"),
        ("ming", "drizzle", "weather-result"),
        ("ming", "花生過敏", "peanuts"),
        ("ming", "图书馆", "library"),
        ("lena", "sourdough oven", "oven"),
        ("lena", "grinder", "grinder"),
    ],
    "vector": [
        ("ming", "Schildkröte", "tortoise"),
        ("ming", "Ausweis", "passport"),
        ("lena", "Backofen", "oven"),
    ],
}
LISTINGS = ["threads", "history garden", "facts --user ming", "search locker --user ming -n 1"]


def scripted_model():
    """Return a model that finds `FACTS`, and whose summaries each have a number of their own."""
    read_facts, numbers = fact_reader(FACTS).reply, count(1)

    def reply(messages):
        if is_fact_request(messages):
            return read_facts(messages)
        return (
            f"Account {next(numbers):02}: the user went through their plans one by one, and the "
            "assistant noted each of them. Nothing was decided, and no task was left open. "
            "They agreed to speak again soon."
        )

    return ScriptedModel(reply=reply)


def exchange(name, text):
    return [HumanMessage(text, id=name), AIMessage("Noted.", id=f"{name}-reply")]


def small_talk(prefix, turns, sentences=5):
    filler = "The train ran late and the platform was crowded again. " * sentences
    return [
        message
        for n in range(turns)
        for message in exchange(f"{prefix}-{n}", f"Remark {n}. {filler}".strip())
    ]


def play(memory, thread_id, messages):
    """Hand in a growing list, as an application would."""
    for stop in range(2, len(messages) + 1, 2):
        memory.prepare(messages[:stop], thread_id=thread_id, user_id=OWNERS[thread_id])


def write_garden(memory):
    """A thread from long ago, whose facts have faded or been superseded."""
    said = exchange("tortoise", "My tortoise Biscuit sleeps under the fig tree.")
    said += exchange("paris", "I live in Paris, near the canal.")
    memory.add(said, thread_id="garden", user_id="ming")
    memory.learn("ming")


def write_trip(memory):
    """A long thread with a pin, a tool call, a revision, a branch and an erased message."""
    call = {"name": "weather", "id": "call-weather", "args": {"city": "成都", "days": 2}}
    picture = {"type": "image", "url": "https://example.com/map.png"}
    said = [
        pin(HumanMessage("Always answer in metric units.", id="metric")),
        AIMessage("Noted.", id="metric-reply"),
        *exchange("locker", "My locker code is marzipan 4417."),
        *exchange("chengdu", "I have moved to Chengdu."),
        *exchange("peanuts", "我對花生過敏，點菜的時候請提醒我。"),
        *exchange("library", "我每個星期六都去圖書館看書。"),
        *exchange("hotel", "We are staying at the Albatross hotel."),
        HumanMessage("Will it rain?", id="weather", name="Ming"),
        AIMessage("", tool_calls=[call], id="weather-call"),
        ToolMessage(
            "Drizzle, 14 °C", tool_call_id="call-weather", id="weather-result", artifact=b"\0\xff"
        ),
        AIMessage("Take an umbrella.", id="weather-reply", response_metadata={"model": "scripted"}),
        *exchange("map", [{"type": "text", "text": "Here is the map."}, picture]),
        *exchange("safe", "The safe opens with quokka 9035."),
        *exchange("passport", "My passport is in the blue folder."),
        *small_talk("trip", 30, sentences=8),
    ]
    ids = {"thread_id": "trip", "user_id": "ming"}
    play(memory, "trip", said)
    said[10] = HumanMessage("We are staying at the Pelican hotel.", id="hotel")
    memory.prepare(said + exchange("ferry", "Let us take the catamaran."), **ids)
    memory.prepare(said + exchange("bus", "Let us take the night bus."), **ids)
    memory.forget(thread_id="trip", message_id="safe")
    memory.prepare(**ids)


def write_chat(memory):
    """Checkpoints: a state of more than 16 messages, then trimmed ones, and an erasure."""
    app = chatbot(memory)
    opening = exchange("cello", "I play the cello on Sundays.")
    opening += exchange("alarm", "The alarm stops with wombat 7710.")
    app.invoke({"messages": opening + small_talk("short", 7, sentences=0)[:-1]}, config("chat"))
    memory.forget(thread_id="chat", message_id="alarm")
    memory.learn("ming")
    window = memory.remember("Prefers a window seat.", user_id="ming")
    memory.remember("Prefers an aisle seat.", user_id="ming", replaces=window.id)
    for name, text in (
        ("diary", "Here is my diary. " + "It rained all day. " * 135),
        ("thanks", "Thank you."),
        ("rehearsal", "The rehearsal is in the Juniper hall."),
    ):
        app.invoke({"messages": [HumanMessage(text, id=name)]}, config("chat"))


def write_lena(memory):
    """Another user, with no model: extractive summaries, and a turn that waits for approval."""
    said = exchange("oven", "My sourdough needs 45 minutes in the oven at Hartmann's bakery.")
    play(memory, "bakery", said + small_talk("bakery", 9, sentences=8))
    memory.remember("Runs a bakery in Graz.", user_id="lena")
    agent = refund_agent(memory)
    for name, text in (("grinder", "The grinder came broken."), ("please", "Please refund it.")):
        agent.invoke({"messages": [HumanMessage(text, id=name)]}, config("refund"))


def write(database):
    model = scripted_model()
    for writer, its_model, days_ago in (
        (write_garden, model, 200),
        (write_trip, model, 3),
        (write_chat, model, 2),
        (write_lena, None, 1),
    ):
        moment = NOW - timedelta(days_ago)
        options = {"embeddings": TopicEmbeddings(), "clock": lambda moment=moment: moment}
        with open_memory(database, its_model, **options) as memory:
            writer(memory)
            for user_id in USERS:
                # A search embeds whatever is still waiting.
                memory.search("anything", user_id=user_id)


def ask(database, folder):
    """Return the release's answers, and export each user into a folder."""
    answers = {"listings": {line: listed(*line.split(), database=database) for line in LISTINGS}}
    # These go by the real clock, or by the ranking.
    answers = json.loads(
        json.dumps(answers),
        object_hook=lambda row: {k: v for k, v in row.items() if k not in ("strength", "score")},
    )
    for kind, embeddings in (("keyword", None), ("vector", TopicEmbeddings())):
        with open_memory(database, embeddings=embeddings) as memory:
            answers[f"{kind}_searches"] = [
                {"user_id": user_id, "query": query, "answer": answer}
                | {"hits": [hit_data(hit) for hit in memory.search(query, user_id=user_id)]}
                for user_id, query, answer in SEARCHES[kind]
            ]
    with open_memory(database) as memory:
        exports = [memory.export(folder / f"{user}.jsonl", user_id=user) for user in USERS]
        records = [record for path in exports for record in records_in(path)]
        check_coverage(records)
        texts = sorted({record["text"] for record in records if record.get("text")})
        answers["summaries_and_facts"] = texts
        answers["history"] = {t: list(map(message_data, memory.history(t))) for t in OWNERS}
        answers["facts"] = {user: list(map(fact_data, memory.facts(user))) for user in USERS}
        answers["state"], answers["state_history"], answers["windows"] = {}, {}, {}
        for thread_id in ("chat", "refund"):
            app, where = graph_of(memory, thread_id), config(thread_id)
            answers["state"][thread_id] = state_data(app.get_state(where), answers)
            states = [state_data(state, answers) for state in app.get_state_history(where)]
            answers["state_history"][thread_id] = states
        for thread_id in ("trip", "chat", "bakery"):
            context = memory.prepare(thread_id=thread_id, user_id=OWNERS[thread_id])
            answers["windows"][thread_id] = {
                "summary": context.summary,
                "holds": [text for text in texts if text in context.messages[0].text],
                "messages": [message.id for message in context.messages[1:]],
            }
    assert max(len(state["messages"]) for state in answers["state_history"]["chat"]) > 16
    assert answers["windows"]["chat"]["summary"]
    assert answers["state"]["refund"]["interrupts"]
    return answers


def check_coverage(records):
    summaries = [record for record in records if record["type"] == "summary" and record["shown"]]
    kinds = {(bool(summary["extractive"]), summary["level"] > 0) for summary in summaries}
    assert kinds >= {(False, False), (False, True), (True, False)}, kinds
    assert len({record["branch"] for record in records if record["type"] == "message"}) == 3


def main(server):
    require_commit(RELEASE)
    # LangGraph's two savers keep a turn's input differently, and equal vectors tie differently.
    write_release(HERE, server, write, ask, may_differ={"state_history", "vector_searches"})


if __name__ == "__main__":
    main(*sys.argv[1:])
