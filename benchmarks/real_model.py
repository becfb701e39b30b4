"""A real model's answers: python -m benchmarks.real_model DATA_FOLDER --base-url URL --model NAME

Twenty details are planted in a recorded conversation, which is replayed through a real agent.
The model writes the summaries and facts, and then answers a question about each detail.
"""

import argparse
import json
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, SummarizationMiddleware, wrap_model_call
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, trim_messages
from langchain_openai import ChatOpenAI

from langmem_rolling import RollingMemory
from langmem_rolling.window.tokens import make_counter

SYSTEM = "You are a helpful assistant. Answer the user's questions in one short sentence."
TOKENIZER = "cl100k_base"
TIMEOUT = 900
CONFIG = {"configurable": {"thread_id": "chat", "user_id": "user"}}

# What the user says, what they ask at the end, and the word that a right answer holds.
DETAILS = [
    ("My tortoise is called Pickwick.", "What is my tortoise's name?", "Pickwick"),
    ("The code for my gym locker is 7391.", "What is my locker code?", "7391"),
    ("I'm allergic to kiwi.", "Which allergy do I have?", "kiwi"),
    ("My dentist is Dr. Okafor.", "Who is my dentist?", "Okafor"),
    ("I grew up in Tromso.", "Where did I spend my childhood?", "Tromso"),
    ("I drive an old Skoda.", "What make of car do I drive?", "Skoda"),
    ("My rent is 865 a month.", "How much rent do I pay?", "865"),
    ("I've started learning the oboe.", "Which instrument am I learning?", "oboe"),
    ("My landlord's name is Barnaby.", "What is my landlord called?", "Barnaby"),
    ("I booked flight KL642 for the holidays.", "What is my flight number?", "KL642"),
    ("My cousin has moved to Montevideo.", "Where does my cousin live now?", "Montevideo"),
    ("I take evening classes in Hungarian.", "Which language am I studying?", "Hungarian"),
    ("My office is in room 518.", "What is the number of my office?", "518"),
    ("My favourite tea is rooibos.", "Which tea do I like best?", "rooibos"),
    ("I painted my kitchen turquoise.", "What colour is my kitchen?", "turquoise"),
    ("My grandfather worked as a beekeeper.", "What was my grandfather's job?", "beekeeper"),
    ("The wifi password at home is plumtree.", "What is my wifi password?", "plumtree"),
    ("I play badminton on Tuesdays.", "Which sport do I play?", "badminton"),
    ("My passport expires in 2034.", "When does my passport run out?", "2034"),
    ("I lent my ladder to Ingrid.", "Who has my ladder?", "Ingrid"),
]

counter = make_counter(TOKENIZER)


def tokens(messages: Any) -> int:
    return sum(map(counter.message, messages))


def conversation(path: Path, history: int, size: int) -> list[tuple[str, str]]:
    """Return turns of at least `size` tokens, with the details spread evenly through them."""
    threads = json.loads(path.read_text("utf-8").split("\n")[history])["threads"]
    messages = [message for thread in threads for message in thread["messages"]]
    said = [
        " ".join(m["content"] for m in run) for _, run in groupby(messages, lambda m: m["role"])
    ]
    turns: list[tuple[str, str]] = []
    for turn in zip(said[::2], said[1::2], strict=False):
        if size > 0:
            turns.append(turn)
            size -= tokens(map(HumanMessage, turn))
    if size > 0 or len(turns) < len(DETAILS):
        raise SystemExit("This history can't make a conversation of that length.")
    for index, (detail, _, _) in enumerate(DETAILS):
        at = index * len(turns) // len(DETAILS)
        turns[at] = (f"{turns[at][0]} By the way: {detail}", turns[at][1])
    return turns


class Spending(BaseCallbackHandler):
    """What a memory's own model calls cost, by the server's count, and what they wrote."""

    def __init__(self) -> None:
        self.answers: list[AIMessage] = []

    def on_llm_end(self, response: Any, **_: Any) -> None:
        self.answers.append(response.generations[0][0].message)

    def total(self, kind: str) -> int:
        return sum((answer.usage_metadata or {}).get(kind, 0) for answer in self.answers)


@dataclass
class Stage(AgentMiddleware):
    """Notes each window, and gives the recorded reply in the model's place while there is one."""

    reply: str | None = None
    windows: list[list[BaseMessage]] = field(default_factory=list)

    def wrap_model_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        self.windows.append([request.system_message, *request.messages])
        return handler(request) if self.reply is None else AIMessage(self.reply)


@contextmanager
def rolling(writer: ChatOpenAI | None, limit: int) -> Iterator[AgentMiddleware]:
    options = {"database": ":memory:", "tokenizer": TOKENIZER, "timeout": TIMEOUT}
    with RollingMemory(writer, max_tokens=limit, **options) as memory:
        yield memory.middleware()


@contextmanager
def summarization(writer: ChatOpenAI, limit: int) -> Iterator[AgentMiddleware]:
    # Its default of keeping 20 messages would pass the trigger by itself, at a limit this small.
    yield SummarizationMiddleware(
        writer, trigger=("tokens", limit * 8 // 10), keep=("messages", 3), token_counter=tokens
    )


@contextmanager
def last_messages(_: ChatOpenAI, limit: int) -> Iterator[AgentMiddleware]:
    @wrap_model_call
    def keep_last(request: Any, handler: Callable[[Any], Any]) -> Any:
        room = limit - tokens([request.system_message])
        kept = trim_messages(
            request.messages, max_tokens=room, token_counter=tokens, start_on="human"
        )
        return handler(request.override(messages=kept))

    yield keep_last


MEMORIES = {
    "RollingMemory": rolling,
    "RollingMemory, no model": lambda _, limit: rolling(None, limit),
    "SummarizationMiddleware": summarization,
    "last messages": last_messages,
}


def holds(text: str, word: str) -> bool:
    return bool(re.search(rf"\b{word}", text, re.IGNORECASE))


def measure(name: str, turns: list[tuple[str, str]], options: argparse.Namespace) -> str:
    def chat(longest: int, **more: Any) -> ChatOpenAI:
        key = os.environ.get("OPENAI_API_KEY", "none")
        return ChatOpenAI(
            model=options.model,
            base_url=options.base_url,
            api_key=key,
            temperature=0,
            max_tokens=longest,
            timeout=TIMEOUT,
            **more,
        )

    spending, stage = Spending(), Stage()
    writer = chat(options.limit // 3, callbacks=[spending])
    right = shown = 0
    with MEMORIES[name](writer, options.limit) as middleware:
        agent = create_agent(chat(40), system_prompt=SYSTEM, middleware=[middleware, stage])
        messages: list[Any] = []
        for said, reply in turns:
            stage.reply = reply
            messages = agent.invoke({"messages": [*messages, said]}, CONFIG)["messages"]
        stage.reply = None
        # Each question follows the same conversation, so none pushes a detail out for the next.
        for _, question, word in DETAILS:
            answer = agent.invoke({"messages": [*messages, question]}, CONFIG)["messages"][-1].text
            present = holds("\n".join(message.text for message in stage.windows[-1]), word)
            right, shown = right + holds(answer, word), shown + present
            if options.show:
                print(
                    f"  {word}, {'in' if present else 'not in'} the window: {answer!r}", flush=True
                )
    if options.show:
        print(*(f"  wrote: {answer.text!r}" for answer in spending.answers), sep="\n")
        print(*(f"  last window: {message.text}" for message in stage.windows[-1]), sep="\n")
    figures = [right, shown, max(map(tokens, stage.windows)), len(spending.answers)]
    figures += [spending.total("input_tokens"), spending.total("output_tokens")]
    return f"| {name} | {' | '.join(f'{figure:,}' for figure in figures)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds recall/locomo.jsonl")
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--limit", type=int, default=1_200, help="the window, in tokens")
    parser.add_argument("--history", type=int, default=1, help="which line of the file to replay")
    parser.add_argument("--only", action="append", choices=MEMORIES)
    parser.add_argument("--jobs", type=int, default=1, help="how many memories to run at once")
    parser.add_argument("--show", action="store_true", help="print answers, summaries and facts")
    options = parser.parse_args()

    turns = conversation(options.folder / "recall/locomo.jsonl", options.history, 5 * options.limit)
    size = tokens(HumanMessage(text) for turn in turns for text in turn)
    print(f"{options.model}: {len(turns)} turns, {size:,} tokens, limit {options.limit:,}\n")
    print(
        f"| memory | right answers of {len(DETAILS)} | detail in the window | largest window "
        "| calls that finished | tokens they read | tokens they wrote |\n| --- |" + " ---: |" * 6
    )
    with ThreadPoolExecutor(options.jobs) as pool:
        for row in pool.map(lambda name: measure(name, turns, options), options.only or MEMORIES):
            print(row, flush=True)


if __name__ == "__main__":
    main()
