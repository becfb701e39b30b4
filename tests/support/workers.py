"""Worker processes that chat through a memory, and an audit of what they were told is stored."""

import multiprocessing
import uuid
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from multiprocessing.connection import wait

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from langmem_rolling import RollingMemory
from langmem_rolling.storage import messages, threads

WAYS = ("add", "middleware", "checkpointer")
# Small enough for a compaction every few turns.
MAX_TOKENS = 800

_FILLER = "The parcel left the depot in the morning and should reach the harbour by the weekend."
_PATIENCE_SECONDS = 180

# Workers are forked from one process that has done the imports, which saves a second each.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        __name__,
        "pytest",
        "faiss",
        "langchain_openai",
        "langgraph.checkpoint.postgres",
        "langmem_rolling.integrations.middleware",
        "langmem_rolling.integrations.checkpointer.checkpointer",
    ]
)


def fresh_text():
    """Return a message that begins with a word which no other has."""
    return f"code{uuid.uuid4().hex[:12]}x {_FILLER}"


class Replier(BaseChatModel):
    """Never gives the same reply twice."""

    _llm_type = property(lambda self: "replier")

    def _generate(self, *_, **__):
        return ChatResult(generations=[ChatGeneration(message=AIMessage(fresh_text()))])


class Chat:
    """One user's thread, reached in one of the `WAYS`. With a checkpointer, both are used."""

    def __init__(self, memory, way, thread_id, user_id):
        self.memory, self.ids = memory, {"thread_id": thread_id, "user_id": user_id}
        self.agent = None
        if way != "add":
            saver = memory.checkpointer() if way == "checkpointer" else None
            self.agent = create_agent(
                Replier(), middleware=[memory.middleware()], checkpointer=saver
            )

    def turn(self):
        """Take one turn, and return its two texts."""
        question = fresh_text()
        if self.agent:
            state = self.agent.invoke({"messages": question}, {"configurable": self.ids})
            return [question, state["messages"][-1].text]
        reply = fresh_text()
        self.memory.add([("user", question), ("assistant", reply)], **self.ids)
        self.memory.prepare(**self.ids)
        return [question, reply]


@dataclass
class Ledger:
    """What callers were told: each thread's acknowledged texts, and the errors."""

    texts: dict[str, list[str]] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)

    def enter(self, thread_id, outcome):
        if isinstance(outcome, str):
            self.errors.append(outcome)
        else:
            self.texts.setdefault(thread_id, []).extend(outcome)

    def attempt(self, chat):
        """Take a turn and note how it went. Tell whether it worked."""
        outcome = _attempt(chat)
        self.enter(chat.ids["thread_id"], outcome)
        return not isinstance(outcome, str)

    def audit(self, location):
        """Compare the acknowledged texts with what a new memory finds."""
        found = Audit(acknowledged=sum(map(len, self.texts.values())))
        with RollingMemory(database=location) as memory:
            for thread_id, texts in self.texts.items():
                stored = Counter(message.text for message in memory.history(thread_id))
                anywhere = _on_any_branch(memory, thread_id)
                found.lost += len(set(texts) - anywhere)
                found.branched_off += len((set(texts) & anywhere) - stored.keys())
                found.doubled += stored.total() - len(stored)
                for text in filter(stored.get, texts):
                    hits = memory.search(text.split()[0], thread_id=thread_id, limit=3)
                    found.unfindable += text not in [hit.message.text for hit in hits]
        return found


@dataclass
class Audit:
    acknowledged: int
    lost: int = 0
    doubled: int = 0
    unfindable: int = 0
    branched_off: int = 0


class Worker:
    """A process that opens the memory for itself, takes turns, and reports each."""

    def __init__(self, location, way, thread_id, user_id, turns, barrier=None):
        self.thread_id = thread_id
        self.reports, sending = PROCESSES.Pipe(duplex=False)
        job = (sending, barrier, location, way, thread_id, user_id, turns)
        self.process = PROCESSES.Process(target=_work, args=job, daemon=True)
        self.process.start()
        sending.close()

    def hear(self, ledger):
        """Enter the next report. Tell whether there was one."""
        try:
            if not self.reports.poll(_PATIENCE_SECONDS):
                raise TimeoutError("a worker hangs")
            ledger.enter(self.thread_id, self.reports.recv())
        except EOFError:
            return False
        return True


def hear_out(workers, ledger):
    """Enter all the reports of workers, until they have ended."""
    running = {worker.reports: worker for worker in workers}
    while running:
        for reports in wait(running, _PATIENCE_SECONDS) or list(running):
            if not running[reports].hear(ledger):
                running.pop(reports).process.join()


def together(work, argument, processes):
    """Call `work(argument, number)` in several processes at one instant. Return the results."""
    barrier = PROCESSES.Barrier(processes)
    with ProcessPoolExecutor(processes, PROCESSES, barrier.wait, (_PATIENCE_SECONDS,)) as pool:
        jobs = [pool.submit(work, argument, number) for number in range(processes)]
        return [job.result() for job in jobs]


def _on_any_branch(memory, thread_id):
    with memory._core.database.read() as session:
        thread = threads.find(session, thread_id)
        ids = [link.id for link in messages.all_links(session, thread)]
        return {record.message.text for record in messages.records(session, thread.scope, ids)}


def _attempt(chat):
    try:
        return chat.turn()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def _work(reports, barrier, location, way, thread_id, user_id, turns):
    if barrier:
        barrier.wait(_PATIENCE_SECONDS)
    try:
        with RollingMemory(database=location, max_tokens=MAX_TOKENS) as memory:
            chat = Chat(memory, way, thread_id, user_id)
            for _ in range(turns):
                reports.send(_attempt(chat))
    except Exception as error:
        reports.send(f"{type(error).__name__}: {error}")
