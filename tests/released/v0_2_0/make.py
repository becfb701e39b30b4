"""Writes the databases, exports, answers and examples of release 0.2.0 into this folder.

The files stand for what users already have, so never write them again to make a test pass. A
later release gets a folder of its own. To see how these came about, in a clone:

    git worktree add ../release 1fae9e2
    cp -r tests/released ../release/tests/
    cp tests/support/pages.py ../release/tests/support/
    cd ../release
    python -m tests.released.v0_2_0.make postgresql://postgres@localhost/postgres

That needs the extras `test` and `postgres`, a superuser's URL on a server with pgvector, and
its `pg_dump` on the PATH. Checkpoints have random ids, so the databases differ from run to run.
"""

import sys
from datetime import timedelta
from pathlib import Path

from tests.released.answers import explanation_data, fact_data, item_data, message_data, records_in
from tests.released.v0_1_0.application import NOW, TopicEmbeddings, open_memory, refund_agent
from tests.released.v0_1_0.make import exchange, scripted_model
from tests.released.v0_2_0.application import (
    CHECKPOINTED,
    OWNERS,
    assistant,
    config,
    conversation_in,
    graph_of,
    open_store,
    say,
)
from tests.released.writing import require_commit, save, write_release
from tests.support.pages import python_blocks

HERE = Path(__file__).parent
RELEASE = "1fae9e2"
USERS = ("ming", "lena")
# Each is a user, a query, and the message that answers it.
SEARCHES = [
    ("ming", "marzipan", "locker"),
    ("ming", "Juniper", "rehearsal"),
    ("ming", "花生過敏", "peanuts"),
    ("lena", "grinder", "grinder"),
]


def write_facts(memory):
    """Facts that were extracted, stated, superseded and pinned."""
    said = exchange("locker", "My locker code is marzipan 4417.")
    said += exchange("peanuts", "我對花生過敏，點菜的時候請提醒我。")
    memory.add(said, thread_id="monday", user_id="ming")
    memory.learn("ming")
    window = memory.remember("Prefers a window seat.", user_id="ming")
    options = {"replaces": window.id, "metadata": {"topic": "travel"}, "pinned": True}
    memory.remember("Prefers an aisle seat.", user_id="ming", **options)


def write_items(memory):
    store = open_store(memory)
    store.put(("users", "ming"), "pet", {"text": "A tortoise from Madagascar", "age": 31})
    store.put(("users", "ming"), "visa", {"text": "Collect the visa"}, ttl=3 * 24 * 60)
    store.put(("users", "ming", "files"), "pin", {"text": "Kestrel 2280"}, index=False)
    store.put(("users", "lena"), "shop", {"name": "Hartmann", "note": "Rye"}, index=["name"])
    store.put(("settings",), "theme", {"dark": True})


def write_runs(memory):
    """Agents' threads: short, compacted, a tool loop, a sub-agent, incognito and paused."""
    agent = assistant(memory)
    say(agent, "short", "hello", "Good morning!")
    say(agent, "short", "ask-locker", "What is my locker code?")
    say(agent, "long", "rehearsal", "The rehearsal is in the Juniper hall.")
    for day in range(4):
        say(agent, "long", f"diary-{day}", f"Diary {day}. " + "It rained all day. " * 45)
    say(agent, "long", "thanks", "Thank you.")
    say(agent, "orders", "read-orders", "Read every order.")
    say(agent, "research", "delegate", "Plan a day by the sea.")
    say(agent, "peek", "secret", "The safe opens with quokka 9035.", memory_mode="read_only")
    refunds = refund_agent(memory)
    say(refunds, "refund", "grinder", "The grinder came broken.")
    say(refunds, "refund", "please", "Please refund it.")
    say(refunds, "private-refund", "wig", "The wig itches. Please refund it.", memory_mode="off")


def write(database):
    options = {"embeddings": TopicEmbeddings(), "clock": lambda: NOW - timedelta(1)}
    with open_memory(database, scripted_model(), **options) as memory:
        write_facts(memory)
        write_items(memory)
        write_runs(memory)
        for user_id in USERS:
            # A search embeds whatever is still waiting.
            memory.search("anything", user_id=user_id)


def ask(database, folder):
    """Return the release's answers, and export each user into a folder."""
    answers = {
        "keyword_searches": [
            {"user_id": user_id, "query": query, "answer": answer}
            for user_id, query, answer in SEARCHES
        ]
    }
    with open_memory(database) as memory:
        exports = [memory.export(folder / f"{user}.jsonl", user_id=user) for user in USERS]
        records = [record for path in exports for record in records_in(path)]
        texts = sorted({record["text"] for record in records if record.get("text")})
        answers["history"] = {t: list(map(message_data, memory.history(t))) for t in OWNERS}
        answers["facts"] = {user: list(map(fact_data, memory.facts(user))) for user in USERS}
        items = open_store(memory).search((), refresh_ttl=False)
        answers["items"] = {item.key: item_data(item) for item in items}
        answers["explanations"] = {
            thread_id: {
                message.id: explanation_data(given)
                for message in memory.history(thread_id)
                if message.type == "ai" and (given := memory.explain(thread_id, message.id))
            }
            for thread_id in OWNERS
        }
        answers["state"], answers["steps"], answers["windows"] = {}, {}, {}
        for thread_id in CHECKPOINTED:
            app, where = graph_of(memory, thread_id), config(thread_id)
            answers["state"][thread_id] = conversation_in(app.get_state(where))
            answers["steps"][thread_id] = [s.metadata["step"] for s in app.get_state_history(where)]
        for thread_id in ("short", "long", "orders"):
            first, *said = memory.prepare(thread_id=thread_id, user_id="ming").messages
            answers["windows"][thread_id] = {
                "holds": [text for text in texts if text in first.text],
                "notes": [line for line in first.text.splitlines() if "order_id" in line],
                "messages": [message.id for message in said],
            }
    check_coverage(answers, records)
    return answers


def check_coverage(answers, records):
    given = [each for thread in answers["explanations"].values() for each in thread.values()]
    assert all(any(each[part] for each in given) for part in ("facts", "summaries", "recalled"))
    assert {"summary", "fact", "item"} <= {record["type"] for record in records}
    assert any(record.get("chain") for record in records)
    assert answers["windows"]["orders"]["notes"]
    assert len(answers["state"]["short"]["messages"]) == len(answers["history"]["short"])
    assert len(answers["state"]["long"]["messages"]) < len(answers["history"]["long"])
    assert all(answers["state"][t]["interrupts"] for t in ("refund", "private-refund"))


def freeze_examples():
    """Copy the Python blocks that the release's own tests ran, a file for each page."""
    root = HERE.parents[2]
    (HERE / "examples").mkdir(exist_ok=True)
    for page in (root / "README.md", *root.glob("docs/*.md")):
        blocks = [f"```python\n{code}```\n" for _, code, is_run in python_blocks(page) if is_run]
        if blocks:
            save(HERE / "examples" / page.name, "\n".join(blocks))


def main(server):
    require_commit(RELEASE)
    write_release(HERE, server, write, ask, may_differ=set())
    freeze_examples()


if __name__ == "__main__":
    main(*sys.argv[1:])
