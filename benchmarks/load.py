"""Many async users on one PostgreSQL server: throughput, fairness and the process's memory.

    python -m benchmarks.load {throughput,fairness,memory} [FOLDER] [--size N]

The messages are those of `benchmarks.turns`, and the models answer at once. Each contender has a
process and a database of its own. They take their rounds in turn, so that drift falls on all alike.
"""

import argparse
import asyncio
import gc
import multiprocessing
import random
import resource
import statistics
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from itertools import count, islice
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from benchmarks.backends import heading, own_server, row
from benchmarks.turns import LIMIT, OURS, PEER, Scripted, script
from langmem_rolling import RollingMemory
from tests.support.postgres import scratch_database

PROCESSES = multiprocessing.get_context("spawn")
CONNECTIONS, ROUNDS = 10, 8
CHATTERS, PAUSE_SECONDS, QUIET_SECONDS, QUEUED = 50, 5.0, 15, 12
TURNS_EACH, AT_ONCE = 5, 50

Turn = Callable[[str, str], Awaitable[object]]
"""Takes a turn for a user, in a thread."""


@asynccontextmanager
async def serving(name: str, url: str, data: Path | None) -> AsyncIterator[Turn]:
    questions, replies, summaries = script(data)
    writer = Scripted(replies=summaries)
    async with AsyncExitStack() as stack:
        if name == OURS:
            memory = stack.enter_context(RollingMemory(writer, database=url, max_tokens=LIMIT))
            saver, middleware = memory.checkpointer(), memory.middleware()
        else:
            options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
            pool: Any = AsyncConnectionPool(url, kwargs=options, min_size=CONNECTIONS, open=False)
            await (saver := AsyncPostgresSaver(await stack.enter_async_context(pool))).setup()
            middleware = SummarizationMiddleware(writer, trigger=("tokens", LIMIT))
        agent = create_agent(Scripted(replies=replies), middleware=[middleware], checkpointer=saver)
        yield lambda user, thread: agent.ainvoke(
            {"messages": [{"role": "user", "content": next(questions)}]},
            {"configurable": {"thread_id": thread, "user_id": user}},
        )


def contend(name: str, url: str, data: Path | None, users: int, pipe: Connection) -> None:
    """Take a turn for all users at once whenever told, and answer with the wall and CPU time."""

    async def rounds() -> None:
        async with serving(name, url, data) as turn:
            while pipe.recv():
                wall, cpu = time.perf_counter(), time.process_time()
                await asyncio.gather(*(turn(f"user {n}", f"chat {n}") for n in range(users)))
                pipe.send((time.perf_counter() - wall, time.process_time() - cpu))

    asyncio.run(rounds())


def throughput(server: str, data: Path | None, users: int = 200) -> None:
    times: dict[str, list[tuple[float, float]]] = {PEER: [], OURS: []}
    with ExitStack() as stack:
        pipes = {}
        for name in times:
            url = stack.enter_context(scratch_database(server))
            pipes[name], far = PROCESSES.Pipe()
            process = PROCESSES.Process(target=contend, args=(name, url, data, users, far))
            process.start()
            far.close()
            stack.callback(process.join)
            stack.callback(pipes[name].send, False)
        for _ in range(1 + ROUNDS):
            for name, pipe in pipes.items():
                pipe.send(True)
                times[name].append(pipe.recv())
    heading(f"{users} users at once, {ROUNDS} turns each", "", "turns a second", "CPU per turn, ms")
    figures = {}
    for name, (_warming_up, *rounds) in times.items():
        wall, cpu = (sum(each) / (users * ROUNDS) for each in zip(*rounds, strict=True))
        figures[name] = 1 / wall, 1000 * cpu
        row(name, *(f"{figure:.1f}" for figure in figures[name]))
    ratios = (ours / peer for ours, peer in zip(figures[OURS], figures[PEER], strict=True))
    row(f"{OURS} ÷ {PEER}", *(f"{ratio:.2f}" for ratio in ratios))


def backfill(url: str, data: Path | None, size: int, pipe: Connection) -> None:
    questions, replies, _ = script(data)
    pairs = islice(zip(questions, replies, strict=True), size // 2)
    old = [message for pair in pairs for message in zip(("user", "ai"), pair, strict=True)]
    with RollingMemory(database=url) as memory:
        pipe.send("ready")
        pipe.recv()
        memory.add(old, thread_id="backfill", user_id="busy")


def fairness(server: str, data: Path | None, size: int = 100_000) -> None:
    async def chat(turn: Turn, user: str, seconds: list[float], pause: float) -> None:
        chance = random.Random(user)
        for number in count():
            await asyncio.sleep(chance.uniform(0, 2 * pause))
            started = time.perf_counter()
            # Cancelling a chat lets its turn finish.
            await asyncio.shield(turn(user.partition("/")[0], f"{user} {number // 20}"))
            seconds.append(time.perf_counter() - started)

    async def phase(title: str, turn: Turn, ending: Awaitable[object], queued: int = 0) -> None:
        others: list[float] = []
        own: list[float] = []
        chats = [chat(turn, f"user {n}", others, PAUSE_SECONDS) for n in range(CHATTERS)]
        chats += [chat(turn, f"busy/{n}", own, PAUSE_SECONDS) for n in range(queued)]
        started, tasks = time.perf_counter(), list(map(asyncio.create_task, chats))
        await ending
        for task in tasks:
            if not task.cancel():
                task.result()
        cuts = statistics.quantiles(others, n=20)
        figures = (f"{1000 * seconds:,.0f}" for seconds in (cuts[9], cuts[18], max(others)))
        row(title, f"{time.perf_counter() - started:.0f}", len(others), *figures, len(own))
        await asyncio.gather(
            *asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True
        )

    async def phases(url: str) -> None:
        async with serving(OURS, url, data) as turn:
            pipe, far = PROCESSES.Pipe()
            (worker := PROCESSES.Process(target=backfill, args=(url, data, size, far))).start()
            far.close()
            await asyncio.gather(*(turn(f"user {n}", f"user {n} 0") for n in range(CHATTERS)))
            pipe.recv()
            await phase("quiet, before", turn, asyncio.sleep(QUIET_SECONDS), QUEUED)
            pipe.send("start")
            await phase("during the backfill", turn, asyncio.to_thread(worker.join), QUEUED)
            if worker.exitcode:
                sys.exit("The backfill failed.")
            await phase("quiet, after", turn, asyncio.sleep(QUIET_SECONDS), QUEUED)

    title = f"{CHATTERS} users' turns, while another adds {size:,} messages and has {QUEUED} chats"
    heading(title, "", "seconds", "turns", "median, ms", "p95, ms", "worst, ms", "their own turns")
    with scratch_database(server) as url:
        asyncio.run(phases(url))


def memory(server: str, data: Path | None, turns: int = 8_000) -> None:
    async def visit(turn: Turn, user: int) -> None:
        for _ in range(TURNS_EACH):
            await turn(f"user {user}", f"chat {user}")

    async def visits(url: str) -> None:
        async with serving(OURS, url, data) as turn:
            for users in range(AT_ONCE, turns // TURNS_EACH + 1, AT_ONCE):
                await asyncio.gather(*(visit(turn, users - n) for n in range(AT_ONCE)))
                if users * TURNS_EACH % 1_000 == 0:
                    gc.collect()
                    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
                    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e3)
                    row(users * TURNS_EACH, users, f"{megabytes:.1f}", sys.getallocatedblocks())

    heading("The process, as new users keep coming", "turns", "users", "peak MB", "Python's blocks")
    with scratch_database(server) as url:
        asyncio.run(visits(url))


def main() -> None:
    parts: dict[str, Any] = {part.__name__: part for part in (throughput, fairness, memory)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", nargs="?", type=Path, help="the data folder")
    parser.add_argument("--size", type=int, help="how many users, backfilled messages or turns")
    options = parser.parse_args()
    with own_server() as server:
        parts[options.part](server.url, options.folder, *filter(None, [options.size]))


if __name__ == "__main__":
    main()
