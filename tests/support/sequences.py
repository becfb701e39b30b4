"""Random sequences of all that callers do, checked after each step against what must be true.

Every text names its user and its serial number, as in `ann17x`, so a leak is easy to see. Runs
overlap by waiting at a chosen point, and only one moves at a time, so a seed always plays alike.
"""

import random
import re
from dataclasses import dataclass, field

from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from langmem_rolling import OwnershipError, RollingMemory
from tests.support.graphs import stored_bytes
from tests.support.models import count, text_of
from tests.support.staged_runs import WAYS, Run, make_app

USERS = ("ann", "bob")
MARK = re.compile(r"\b(?:ann|bob)\d+x\b")


@dataclass
class Conversation:
    """What we know of one thread."""

    name: str
    owner: str | None = None
    kept: list = field(default_factory=list)
    """The ids of acknowledged messages that the caller hasn't branched off or erased."""
    left: set = field(default_factory=set)
    """The ids of those that the caller has branched off."""
    marks: dict = field(default_factory=dict)
    """By message id, for all that was said since the thread was last erased."""
    ends: list = field(default_factory=list)
    """The config of each finished turn's last checkpoint, in the app and in its twin."""
    erasures: int = 0
    overlapped: bool = False
    comparable: bool = True
    paused: Run | None = None


class Sequence:
    """One seed's play, on an empty database."""

    def __init__(self, seed, database, way=None):
        self.random, self.database = random.Random(seed), database
        self.way = way or WAYS[seed % len(WAYS)]
        limit = self.random.choice([400, 4_000])
        self.memory = RollingMemory(database=database, max_tokens=limit, tokenizer=count)
        self.app = make_app(self.way, self.memory)
        self.twin = None if self.way.trim else make_app(self.way, None, InMemorySaver())
        self.threads = [Conversation("t1"), Conversation("t2")]
        self.waiting, self.erased, self.absent = [], set(), set()
        self.serial = self.runs = 0
        self.log = [f"seed {seed}, {self.way.name}, limit {limit}"]

    def play(self, steps=14):
        moves = [self.turn] * 5 + [self.overlap] * 3 + [self.release] * 2 + [self.resume] * 2
        moves += [self.stranger, self.revise, self.edit, self.travel, self.erase]
        try:
            for _ in range(steps):
                self.random.choice(moves)(self.threads[self.random.random() < 0.15])
                self.check()
            self.release_all()
            self.check()
            self.check_files()
        except BaseException as error:
            error.add_note("\n".join(self.log))
            raise
        finally:
            for run in self.waiting:
                run.finish()
            self.memory.close()

    # What callers do.

    def turn(self, thread, user=None, waits=None, before=(), checkpoint=None):
        run = self.new_run(thread, user or thread.owner or self.random.choice(USERS), waits)
        run.tool = self.random.choice([None, None, "answers", "pauses"])
        run.tool = "answers" if waits == "tool" else run.tool
        run.tool = run.tool if self.way.has_state or run.tool != "pauses" else None
        # A state that is cleared no longer shows what was taken back, so that stays in the thread.
        run.clears = self.random.random() < 0.1 and not before
        # With no saver, the same words sent again before their answer count as a retry.
        may_be_retry = not self.way.has_state and self.waiting_in(thread)
        run.repeats = self.random.random() < 0.3 and not may_be_retry
        if before and not self.way.window:
            # A checkpointer alone tells this from a trim only if it sees the input and the end.
            run.durability, run.tool = "sync", run.tool and "answers"
        if checkpoint and run.clears and not self.way.has_our_checkpointer:
            # Under a plain saver nothing shows how far back this run went, so it may continue.
            thread.left.clear()
        run.request = HumanMessage(run.says(), id=f"q{run.serial}")
        self.start(thread, run, {"messages": [*before, run.request]}, checkpoint)

    def overlap(self, thread):
        if len(self.waiting) < 3:
            self.turn(thread, waits=self.random.choice(["start", "model", "tool"]))

    def stranger(self, thread):
        self.turn(thread, self.random.choice([user for user in USERS if user != thread.owner]))

    def release(self, _):
        if self.waiting:
            self.finish(self.random.choice(self.waiting))

    def resume(self, thread):
        if (paused := thread.paused) and not self.waiting_in(thread):
            run = self.new_run(thread, paused.user, None)
            run.request, run.tool = paused.request, "pauses"
            self.start(thread, run, Command(resume="go"))

    def revise(self, thread):
        if messages := self.settled(thread):
            old = self.random.choice(messages)
            new = old.model_copy(update={"content": self.mark(thread, thread.owner, old.id)})
            self.log.append(f"{thread.name}: revise {old.id}")
            for app, where in self.apps(thread, thread.owner):
                app.update_state(where, {"messages": [new]}, as_node=self.way.last_node)

    def edit(self, thread):
        """Take the last turn back, and ask something else."""
        messages = self.settled(thread)
        requests = [at for at, message in enumerate(messages) if message.type == "human"]
        if len(requests) > 1:
            # A plain saver's state may hold erased messages among them.
            _, where = next(self.apps(thread, thread.owner))
            state = self.app.get_state(where).values["messages"]
            erased = {key for key, marks in thread.marks.items() if marks & self.erased}
            removed = messages[requests[-1] :]
            later = state[state.index(removed[0]) :] if not self.way.has_our_checkpointer else []
            removed += [m for m in later if m.id in erased and m not in removed]
            self.log.append(f"{thread.name}: take back {removed[0].id}")
            self.branch(thread, messages[requests[-1] - 1].id)
            self.turn(thread, before=[RemoveMessage(message.id) for message in removed])

    def travel(self, thread):
        if len(thread.ends) > 1 and not self.waiting_in(thread):
            *checkpoint, last = self.random.choice(thread.ends[:-1])
            if last in thread.kept:
                self.log.append(f"{thread.name}: go back to {last}")
                self.branch(thread, last)
                self.turn(thread, checkpoint=checkpoint)

    def erase(self, thread):
        self.release_unseen()
        kind = self.random.choice(["user", "thread", "message"])
        if kind == "message" and thread.kept:
            key = self.random.choice(thread.kept)
            self.log.append(f"{thread.name}: forget {key}")
            self.memory.forget(thread_id=thread.name, message_id=key)
            self.erased |= thread.marks.get(key, set())
            thread.kept.remove(key)
            thread.comparable = False
        elif kind == "thread" and thread.kept:
            self.log.append(f"{thread.name}: forget")
            self.memory.forget(thread_id=thread.name)
            self.wipe(thread)
        elif kind == "user" and (user := thread.owner):
            self.log.append(f"forget {user}")
            self.memory.forget(user_id=user)
            self.absent.add(user)
            for other in self.threads:
                if other.owner == user:
                    self.wipe(other)

    # The model's bookkeeping.

    def new_run(self, thread, user, waits):
        self.serial += 1
        durability = self.random.choice(["sync", "exit"])
        run = Run(self.serial, user, waits, durability)
        run.thread, run.erasures, run.erased_before = thread, thread.erasures, set(self.erased)
        return run

    def mark(self, thread, user, key):
        self.serial += 1
        thread.marks.setdefault(key, set()).add(text := f"{user}{self.serial * 10}x")
        return text

    def apps(self, thread, user):
        named = {"user_id": user} if user else {}
        yield self.app, {"configurable": {"thread_id": thread.name, **named}}
        if self.twin and thread.comparable:
            yield self.twin, {"configurable": {"thread_id": f"{thread.name}-{thread.erasures}"}}

    def start(self, thread, run, given, checkpoint=None):
        if any(other.user != run.user for other in self.waiting_in(thread)):
            self.release_unseen()
        self.log.append(f"{thread.name}: {run}")
        run.is_refused = thread.owner not in (None, run.user)
        if self.waiting_in(thread):
            thread.overlapped = True
            # A thread with no checkpoint yet starts from what the archive has.
            thread.comparable &= bool(thread.kept)
        apps = list(self.apps(thread, run.user))[: 1 if run.is_refused else 2]
        for (_, where), named in zip(apps, checkpoint or (), strict=False):
            where["configurable"] |= named["configurable"]
        if not run.is_refused:
            thread.owner, thread.paused = run.user, None
            self.absent.discard(run.user)
        elif not self.way.has_our_checkpointer:
            thread.paused = None
        self.waiting.append(run)
        self.runs += 1
        if not run.start(apps, given):
            self.finish(run)

    def finish(self, run):
        thread = run.thread
        self.waiting.remove(run)
        self.log.append(f"{thread.name}: run {run.serial} ends")
        run.finish()
        is_void = run.erasures < thread.erasures
        if run.is_refused or is_void:
            self.erased |= set(MARK.findall(text_of(run.said)))
        if run.is_refused or (is_void and isinstance(run.error, OwnershipError)):
            assert isinstance(run.error, OwnershipError), run.error
            return
        if run.error:
            raise run.error
        for window in run.windows:
            self.check_text(text_of(window), run.user, run.erased_before)
            if not is_void:
                assert [m for m in window if m.type == "human"][-1].id == run.request.id
        if is_void:
            return
        self.note_marks(run)
        thread.paused = run if "__interrupt__" in run.result else None
        if not thread.paused:
            # Under a plain saver, only the middleware can take messages out of the state.
            if self.way.saver != "plain" or self.way.window == "middleware":
                self.check_text(text_of(run.result["messages"]), run.user, set())
            ids = [message.id for message in run.result["messages"]]
            thread.kept += ids[ids.index(run.request.id) :]
            if self.way.has_state:
                ends = [app.get_state(where).config for app, where in self.apps(thread, run.user)]
                thread.ends.append((*ends, ids[-1]))

    def note_marks(self, run):
        for message in run.said:
            run.thread.marks.setdefault(message.id, set()).update(MARK.findall(message.text))

    def waiting_in(self, thread):
        return [run for run in self.waiting if run.thread is thread]

    def release_all(self):
        while self.waiting:
            self.release(None)

    def release_unseen(self):
        """Only our checkpointer knows of a run before its first model call."""
        for run in list(self.waiting):
            if run.waits == "start" and not self.way.has_our_checkpointer:
                self.finish(run)

    def settled(self, thread):
        """Return the acknowledged messages in the state, if it ends with the last of them."""
        if not (self.way.has_state and thread.kept) or self.waiting_in(thread):
            return []
        _, where = next(self.apps(thread, thread.owner))
        messages = self.app.get_state(where).values.get("messages", [])
        is_settled = messages and messages[-1].id == thread.kept[-1]
        return [m for m in messages if m.id in thread.kept] if is_settled else []

    def branch(self, thread, last):
        order = [message.id for message in self.memory.history(thread.name)]
        staying = set(order[: order.index(last) + 1])
        thread.left |= set(thread.kept) - staying
        thread.kept = [key for key in thread.kept if key in staying]

    def wipe(self, thread):
        self.erased = self.erased.union(*thread.marks.values())
        fresh = Conversation(thread.name, erasures=thread.erasures + 1)
        # A plain saver keeps what it had, and hands it to the next run.
        fresh.overlapped = not self.way.has_our_checkpointer
        vars(thread).update(vars(fresh))

    # What must be true.

    def check(self):
        for thread in self.threads:
            history = self.memory.history(thread.name)
            ids = [message.id for message in history]
            assert len(set(ids)) == len(ids), f"doubled: {ids}"
            assert set(thread.kept) <= set(ids), f"lost {set(thread.kept) - set(ids)}: {ids}"
            if not (thread.overlapped or thread.paused or self.waiting_in(thread)):
                assert [key for key in ids if key in thread.kept] == thread.kept
                assert thread.left.isdisjoint(ids), f"not branched off: {ids}"
            self.check_text(text_of(history), thread.owner, self.erased)
            apps = list(self.apps(thread, thread.owner))
            if len(apps) == 2:
                ours, plain = (app.get_state(where) for app, where in apps)
                assert (ours.values, ours.next) == (plain.values, plain.next)
        for user in USERS:
            hits = self.memory.search("lorem", user_id=user, limit=100)
            self.check_text(text_of(hit.message for hit in hits), user, self.erased)

    def check_text(self, text, user, erased):
        marks = set(MARK.findall(text))
        assert all(mark.startswith(user or "?") for mark in marks), f"{user} is shown {marks}"
        assert marks.isdisjoint(erased), f"{marks & erased} outlived its erasure"

    def check_files(self):
        self.memory.scrub()
        stored = stored_bytes(self.database).decode("latin-1")
        found = set(re.findall(r"(?:ann|bob)\d+x", stored)) & self.erased
        assert not found, f"{found} is still in the database"
        with self.memory._core.database.read() as session:
            users = {user for (user,) in session.execute("SELECT user_id FROM memory_scopes")}
        assert users.isdisjoint(self.absent), f"{users & self.absent} came back"
