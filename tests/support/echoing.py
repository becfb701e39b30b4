"""Random sequences in which every model repeats all that it is shown, and things are erased.

Each message has a word of its own, such as `w17x`. Once that is erased, it may stand only in what
people and the agent said. If no reply has repeated it, it may stand nowhere in the database.
"""

import json
import random
import re
from itertools import count

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from langmem_rolling import RollingMemory
from tests.support import models
from tests.support.graphs import stored_bytes
from tests.support.memories import is_fact_request, numbered
from tests.support.models import ScriptedModel, text_of

WORD = re.compile(r"\bw\d+x\b")
THREADS = {"a1": "ann", "a2": "ann", "a3": "ann", "b1": "bob", "team1": "team"}
_MOST_REPEATED = 12


def words_in(text):
    return list(dict.fromkeys(WORD.findall(text)))


@tool
def approve() -> str:
    """Ask for approval."""
    return interrupt("May I?")


class Echoing:
    """One seed's play, on an empty database."""

    def __init__(self, seed, database):
        self.random, self.database, self.serials = random.Random(seed), database, count(100)
        self.teams = {"ann": ["team"], "bob": ["team"]}
        self.memory = RollingMemory(
            ScriptedModel(reply=self.derive) if seed % 4 else None,
            database=database,
            max_tokens=self.random.choice([2_500, 6_000]),
            tokenizer=models.count,
            shared_ids=self.teams.get,
        )
        way = self.random.choice(["ours", "ours", "wrapped", "plain"])
        saver = None if way == "ours" else InMemorySaver()
        self.agent = create_agent(
            ScriptedModel(reply=self.reply),
            [approve, *self.memory.tools()],
            middleware=[self.memory.middleware()],
            checkpointer=saver if way == "plain" else self.memory.checkpointer(saver),
        )
        self.erased, self.withheld, self.repeated = set(), set(), set()
        self.teams_words, self.paused, self.calls = set(), set(), []
        self.own_word = {}
        self.user, self.runs, self.log = "ann", 0, [f"seed {seed}, {way}"]

    def play(self, steps=14):
        moves = [self.turn] * 7 + [self.resume, self.learn, self.compact, self.leave]
        moves += [self.erase_thread, self.erase_message, self.erase_fact, self.revise]
        try:
            for _ in range(steps):
                thread, move = self.random.choice(list(THREADS)), self.random.choice(moves)
                self.log.append(f"{move.__name__} {thread}")
                self.user = THREADS[thread]
                move(thread)
            for user in sorted(set(THREADS.values())):
                self.check(user)
            self.memory.scrub()
            stored = set(re.findall(r"w\d+x", stored_bytes(self.database).decode("latin-1")))
            assert not (found := stored & self.erased - self.repeated), f"{found} is in the file"
        except BaseException as error:
            error.add_note("\n".join(self.log))
            raise
        finally:
            self.memory.close()

    # The models.

    def said(self, kind, text="", **fields):
        word = f"w{next(self.serials)}x"
        self.own_word[word[:-1]] = word
        if self.user == "team":
            self.teams_words.add(word)
        self.log.append(f"  {kind.__name__}: {word} {text}")
        return kind(f"I recall lorem {word} {text}", id=word[:-1], **fields)

    def reply(self, window):
        for message in window:
            # A person's or the agent's own words may stay. Recall comes with them, in tags.
            is_said = message.id in self.own_word and message.type in ("human", "ai")
            parts = re.findall(r"(?s)<(?:recalled|facts)>.*</(?:recalled|facts)>", message.text)
            self.check_text(" ".join(parts) if is_said else message.text, self.user, "a window")
        if calls := self.calls:
            self.calls = []
            return self.said(AIMessage, tool_calls=calls)
        shown = words_in(text_of(window))
        shown = self.random.sample(
            shown, min(len(shown), self.random.choice([0, 2, _MOST_REPEATED]))
        )
        self.repeated.update(shown)
        return self.said(AIMessage, " ".join(shown))

    def derive(self, prompt):
        text = prompt[-1].text
        if not is_fact_request(prompt):
            return "Summary: " + " ".join(words_in(text)[:_MOST_REPEATED])
        known = words_in(" ".join(numbered(text, "known").values()))
        facts = [
            {
                "text": " ".join(
                    ["Likes", *words_in(said), *self.random.sample(known, bool(known))]
                ),
                "sources": [n],
            }
            for n, said in numbered(text, "conversation").items()
        ]
        entry = {"conversation": 1, "text": "About " + " ".join(words_in(text)[:_MOST_REPEATED])}
        return json.dumps({"facts": facts, "diary": [entry]})

    # What callers do.

    def run(self, thread, given):
        self.runs += 1
        where = {"configurable": {"thread_id": thread, "user_id": THREADS[thread]}}
        is_paused = "__interrupt__" in self.agent.invoke(given, where, durability="sync")
        (self.paused.add if is_paused else self.paused.discard)(thread)

    def turn(self, thread):
        tools = self.random.choice([[], [], ["search_memory"], ["search_memory", "approve"]])
        self.calls = [
            {
                "name": name,
                "id": f"c{next(self.serials)}",
                "args": {} if name == "approve" else {"query": "lorem"},
            }
            for name in tools
        ]
        self.run(thread, {"messages": self.said(HumanMessage, "What did I say of lorem?")})

    def resume(self, thread):
        if thread in self.paused:
            self.run(thread, Command(resume="yes"))

    def learn(self, thread):
        self.memory.learn(self.user)

    def compact(self, thread):
        self.memory.compact(thread)

    def leave(self, thread):
        self.teams.pop(self.user, None)

    def erase_thread(self, thread):
        self.erased |= {self.own_word.get(message.id) for message in self.memory.history(thread)}
        self.memory.forget(thread_id=thread, scrub=False)
        self.paused.discard(thread)

    def pick(self, thread):
        said = [
            m for m in self.memory.history(thread) if m.id in self.own_word and m.type != "tool"
        ]
        return said and self.random.choice(said)

    def erase_message(self, thread):
        if message := self.pick(thread):
            self.log.append(f"  {message.id}")
            self.erased.add(self.own_word[message.id])
            self.memory.forget(thread_id=thread, message_id=message.id, scrub=False)

    def erase_fact(self, thread):
        if facts := [fact for fact in self.memory.facts(self.user) if not fact.shared_id]:
            fact = self.random.choice(facts)
            self.log.append(f"  {fact.text}")
            self.withheld |= {self.own_word[source.message_id] for source in fact.sources}
            self.memory.forget(fact_id=fact.id, scrub=False)

    def revise(self, thread):
        if thread not in self.paused and (old := self.pick(thread)) and old.type == "human":
            self.withheld.add(self.own_word[old.id])
            word = self.own_word[old.id] = f"w{next(self.serials)}x"
            self.teams_words |= {word} if self.user == "team" else set()
            self.log.append(f"  {old.id} to {word}")
            where = {"configurable": {"thread_id": thread, "user_id": self.user}}
            new = HumanMessage(f"I recall lorem {word}", id=old.id)
            said = [new if m.id == old.id else m for m in self.memory.history(thread)]
            self.memory.prepare(said, thread_id=thread)
            if any(m.id == old.id for m in self.agent.get_state(where).values.get("messages", [])):
                self.agent.update_state(
                    where, {"messages": [new]}, as_node="SummarizationMiddleware.after_agent"
                )

    # What must be true.

    def check(self, user):
        # A turn is what finds that its user has left a team.
        probe = self.memory.prepare(
            "What did I say of lorem?", thread_id=f"new {user}", user_id=user
        )
        self.check_text(text_of(probe.messages), user, "a new thread")
        hits = self.memory.search("lorem", user_id=user, limit=200)
        self.check_text(text_of(hit.message for hit in hits), user, "a search")
        self.check_text(" ".join(fact.text for fact in self.memory.facts(user)), user, "a fact")
        for thread in self.memory.threads(user):
            self.check_text(thread.diary or "", user, "the diary")
            self.check_text(
                self.memory.prepare(thread_id=thread.id).summary or "", user, "a summary"
            )

    def check_text(self, text, user, where):
        gone = self.erased | self.withheld
        gone |= set() if user == "team" or user in self.teams else self.teams_words
        assert not (found := gone.intersection(words_in(text))), f"{found} is in {where}: {text}"
