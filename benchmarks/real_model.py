"""How often does a real model answer rightly from each memory's window?

python -m benchmarks.real_model DATA_FOLDER --base-url URL --model NAME

Details are planted in recorded conversations, which are replayed through a real agent. The model
writes the summaries and facts, and then answers a question about each detail.
"""

import argparse
import os
import re
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import AIMessage, BaseMessage
from langchain_openai import ChatOpenAI

from benchmarks import real_model_cases as cases
from benchmarks.real_model_memories import MEMORIES, TIMEOUT, Setting, tokens
from benchmarks.recall_data import print_table
from langmem_rolling import RollingMemory

SYSTEM = (
    "You are a helpful assistant. Answer the user's questions in one short sentence. "
    f"Today is {cases.TODAY.date()}."
)
CONFIG = {"configurable": {"thread_id": "chat", "user_id": "user"}, "recursion_limit": 1_000}
LOOPS = 3
LONGEST_ANSWER = 40
CHARACTERS_A_TOKEN = 4

_FRAMING = re.compile(r"</?[a-z_]+[ >]|\[(?:\d{4}-|Today)|archive:\d|Earlier messages")


@dataclass
class Stage(AgentMiddleware):
    """Notes each window, and gives the recorded replies in the model's place while they last."""

    replies: list[AIMessage] = field(default_factory=list)
    windows: list[list[BaseMessage]] = field(default_factory=list)

    def wrap_model_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        self.windows.append([request.system_message, *request.messages])
        return (
            self.replies.pop(0).model_copy()
            if self.replies
            else handler(request.override(tools=[]))
        )


def chat_model(options: argparse.Namespace, longest: int) -> ChatOpenAI:
    return ChatOpenAI(
        model=options.model,
        base_url=options.base_url,
        api_key=os.environ.get("OPENAI_API_KEY", "none"),
        temperature=0,
        max_tokens=longest,
        timeout=TIMEOUT,
    )


def measure(memory: str, case: cases.Case, options: argparse.Namespace) -> Counter[Any]:
    """Count the checks of each kind that were asked, known from the window, and answered."""
    setting, stage = Setting(chat_model(options, options.limit // 6), options.limit), Stage()
    tally: Counter[Any] = Counter()
    with MEMORIES[memory](setting) as middleware:
        agent = create_agent(
            chat_model(options, LONGEST_ANSWER),
            tools=[] if case.turns else [cases.warehouse],
            system_prompt=SYSTEM,
            middleware=[middleware, stage],
        )

        def take(turn: cases.Turn, before: list[BaseMessage]) -> list[BaseMessage]:
            setting.now, stage.replies = turn.at, list(turn.replies)
            after = agent.invoke({"messages": [*before, turn.said]}, CONFIG)["messages"]
            setting.dates = {message.id: turn.at for message in after} | setting.dates
            return after

        messages: list[BaseMessage] = []
        for turn in case.turns:
            messages = take(turn, messages)
        for question in case.questions:
            answer = take(question, messages)[-1].text
            window = "\n".join(message.text for message in stage.windows[-1])
            tally["copied"] += (copied := bool(_FRAMING.search(answer)))
            for check in question.checks:
                known = all(cases.holds(window, word) for word in check.evidence)
                right = check.is_met(answer) and not copied
                tally.update({(check.kind, "asked"): 1, (check.kind, "known"): known})
                tally[check.kind, "right"] += right
                if options.show:
                    print(
                        f"{memory} | {case.name} | {check.right} | {known=} {right=} {answer!r}",
                        flush=True,
                    )
    tally["over"] = sum(tokens(window) > options.limit for window in stage.windows)
    return tally


def facts_in(question: str, options: argparse.Namespace) -> list[str]:
    """Return the facts that are kept from a question that nobody answered, which has none."""
    model = chat_model(options, 2 * LONGEST_ANSWER)
    with RollingMemory(
        model, database=":memory:", timeout=TIMEOUT, clock=lambda: cases.TODAY
    ) as memory:
        memory.add(question, thread_id="chat", user_id="user")
        facts = [fact.text for fact in memory.learn("user")]
    if options.show:
        print(f"facts | {question} | {facts}", flush=True)
    return facts


def row(tally: Counter[Any]) -> list[str]:
    def cell(kinds: list[str]) -> str:
        right, known = (sum(tally[kind, what] for kind in kinds) for what in ("right", "known"))
        return f"{right} ({known})"

    by_kind = [cell([kind]) for kind in cases.KINDS]
    return [cell(cases.KINDS), *by_kind, str(tally["copied"]), str(tally["over"])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds recall/*.jsonl")
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--limit", type=int, default=1_200, help="the window, in tokens")
    parser.add_argument(
        "--tuning", action="store_true", help="run the cases that prompts are chosen on"
    )
    parser.add_argument("--only", action="append", choices=MEMORIES)
    parser.add_argument("--show", action="store_true", help="print every answer")
    parser.add_argument("--jobs", type=int, default=1, help="how many cases run at once")
    options = parser.parse_args()

    names = [name for name in cases.PLANTED if (name == "tuning") == options.tuning]
    characters = 4 * options.limit * CHARACTERS_A_TOKEN
    chosen = [cases.conversation(options.folder, name, characters) for name in names]
    chosen += map(cases.tool_loop, range(LOOPS, LOOPS + 3) if options.tuning else range(LOOPS))
    with ThreadPoolExecutor(options.jobs) as pool:
        runs = {
            memory: [pool.submit(measure, memory, case, options) for case in chosen]
            for memory in options.only or MEMORIES
        }
        alone = [question.said for case in chosen if case.turns for question in case.questions]
        invented = list(pool.map(lambda text: facts_in(text, options), alone))
    tallies = {memory: sum((job.result() for job in runs[memory]), Counter()) for memory in runs}
    asked = next(iter(tallies.values()))
    kinds = [f"{kind}, of {asked[kind, 'asked']}" for kind in cases.KINDS]
    print_table(
        ["right (in the window)", "all", *kinds, "copied the framing", "windows over the limit"],
        {memory: row(tally) for memory, tally in tallies.items()},
    )
    print(f"Of {len(invented)} questions read alone, {sum(map(bool, invented))} left a fact.")


if __name__ == "__main__":
    main()
