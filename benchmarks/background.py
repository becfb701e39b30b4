"""With a summariser that takes 2 seconds, who waits for it?

python -m benchmarks.background
"""

import asyncio
import gc
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from benchmarks.backends import BACKENDS, empty, heading, own_server, row
from langmem_rolling import RollingMemory
from tests.support.postgres_server import Server
from tests.support.workers import Chat, Replier, fresh_text

SUMMARY_SECONDS = 2
MAX_TOKENS = 2_000
TURNS, PAUSE_SECONDS = 70, 1.0
CONVERSATIONS = 50


class SlowWriter(BaseChatModel):
    """Writes summaries, and finds no facts, in `SUMMARY_SECONDS` a call."""

    summaries: int = 0

    @property
    def _llm_type(self) -> str:
        return "slow"

    def _generate(self, messages: Any, stop: Any = None, run_manager: Any = None, **_: Any) -> Any:
        time.sleep(SUMMARY_SECONDS)
        return self._answer(messages)

    async def _agenerate(
        self, messages: Any, stop: Any = None, run_manager: Any = None, **_: Any
    ) -> Any:
        await asyncio.sleep(SUMMARY_SECONDS)
        return self._answer(messages)

    def _answer(self, messages: Any) -> ChatResult:
        wants_facts = "JSON" in messages[0].text
        self.summaries += not wants_facts
        text = '{"facts": []}' if wants_facts else "Parcels left the depot for the harbour."
        return ChatResult(generations=[ChatGeneration(message=AIMessage(text))])


def paced_chat(server: Server, backend: str, background: bool) -> list[object]:
    writer, seconds = SlowWriter(), []
    with (
        empty(backend, server) as location,
        RollingMemory(
            writer, database=location, max_tokens=MAX_TOKENS, background=background
        ) as memory,
    ):
        chat = Chat(memory, "checkpointer", "thread", "user")
        for _ in range(TURNS):
            started = time.perf_counter()
            chat.turn()
            seconds.append(time.perf_counter() - started)
            time.sleep(PAUSE_SECONDS)
    waited = sum(taken > SUMMARY_SECONDS / 4 for taken in seconds)
    times = [f"{1000 * figure(seconds):,.0f}" for figure in (statistics.median, max)]
    return [backend, str(background), writer.summaries, waited, *times]


async def at_once(location: str) -> list[object]:
    writer, stalls = SlowWriter(), [0.0]

    async def watch() -> None:
        while True:
            before = time.perf_counter()
            await asyncio.sleep(0.005)
            stalls.append(time.perf_counter() - before - 0.005)

    async with RollingMemory(writer, database=location, max_tokens=MAX_TOKENS) as memory:
        agent = create_agent(Replier(), middleware=[memory.middleware()])
        ids = [{"thread_id": str(n), "user_id": str(n)} for n in range(CONVERSATIONS)]
        for each in ids:
            await memory.aadd([(role, fresh_text()) for role in ["user", "assistant"] * 28], **each)
        # A full collection of the imported libraries' objects would be the longest pause.
        gc.freeze()
        watcher, started = asyncio.create_task(watch()), time.perf_counter()
        await asyncio.gather(
            *(agent.ainvoke({"messages": fresh_text()}, {"configurable": each}) for each in ids)
        )
        seconds = time.perf_counter() - started
        watcher.cancel()
    return [writer.summaries, f"{seconds:.1f}", f"{1000 * max(stalls):.0f}"]


def main() -> None:
    with own_server() as server:
        title = f"{CONVERSATIONS} async conversations that compact at once"
        heading(title, "back end", "summaries", "seconds", "the event loop's longest pause, ms")
        for backend in BACKENDS:
            with empty(backend, server) as location:
                row(backend, *asyncio.run(at_once(location)))

        title = f"A chat of {TURNS} turns, {PAUSE_SECONDS:g} s apart"
        columns = ("summaries", "turns over 0.5 s", "median turn, ms", "slowest turn, ms")
        heading(title, "back end", "`background`", *columns)
        with ThreadPoolExecutor() as pool:
            cases = product(BACKENDS, (False, True))
            for cells in pool.map(lambda case: paced_chat(server, *case), cases):
                row(*cells)


if __name__ == "__main__":
    main()
