"""What a conversation's input costs under today's prompt caches, beside SummarizationMiddleware's.

python -m benchmarks.bill DATA [--half held-out] [--provider openai] [--only assistant people]

Each request is made by the provider's real client, and priced from its body: reads at a tenth,
writes at 1.25, and the memory's own calls in full. DATA holds agents/*.jsonl and recall/*.jsonl.
o200k_base must be in tiktoken's cache.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.messages import BaseMessage, convert_to_messages, merge_message_runs
from langgraph.runtime import Runtime

from benchmarks.agent_runs import HALVES, Run, agent_runs, count, entries, parser, size, table
from langmem_rolling import RollingMemory
from tests.support.models import ScriptedModel
from tests.support.providers import ClaudeServer, CompletionsServer, Request, Say
from tests.support.providers.caches import PromptCache, cost
from tests.support.providers.openai import CACHING_GPT

LIMITS = {"assistant": 16_000, "people": 8_000, "support dialogues": 5_000, "tool loops": 8_000}
CHATS = {"assistant": "beam", "people": "realtalk"}
CHAT_MESSAGES = 1_000
SUMMARY_WORDS = 150

Ask = Callable[[Run], BaseMessage]
"""Sends what was said since the last reply, and returns the next."""


def chats(path: Path, half: str) -> list[Run]:
    """Return the start of each history, its threads joined into one and its speakers in turns."""
    histories = [
        [(m["role"], m["content"]) for thread in entry["threads"] for m in thread["messages"]]
        for entry in entries(path)[HALVES[half]]
    ]
    return [merge_message_runs(convert_to_messages(said[:CHAT_MESSAGES])) for said in histories]


def summariser() -> ScriptedModel:
    """Both contenders get summaries of the same length, each different from the one before."""

    def reply(messages: list[BaseMessage]) -> str:
        if "lasting facts" in messages[0].text:
            return '{"facts": []}'
        words = [w for w in dict.fromkeys(messages[-1].text.split()) if w.isalpha() and len(w) < 12]
        return f"Summary {len(model.calls)}: {' '.join(words[-SUMMARY_WORDS:])}"

    model = ScriptedModel(reply=reply)
    return model


@contextmanager
def ours(chat: Any, prompt: Run, limit: int, model: ScriptedModel) -> Iterator[Ask]:
    with RollingMemory(model, database=":memory:", max_tokens=limit, tokenizer=count) as memory:
        wrapped = memory.wrap(chat, system=prompt[0].text if prompt else None)
        yield lambda new: wrapped.invoke(new, {"configurable": {"thread_id": "t", "user_id": "u"}})


@contextmanager
def peer(chat: Any, prompt: Run, limit: int, model: ScriptedModel) -> Iterator[Ask]:
    """As in `create_agent`, the system prompt is no part of the state that it counts."""
    middleware: Any = SummarizationMiddleware(
        model, trigger=("tokens", limit * 4 // 5), keep=("messages", 3)
    )
    state: Run = []
    if chat.get_name() == "ChatAnthropic":
        chat = chat.bind(cache_control={"type": "ephemeral"})

    def ask(new: Run) -> BaseMessage:
        state.extend(new)
        if update := middleware.before_model({"messages": state}, Runtime()):
            state[:] = update["messages"][1:]
        state.append(chat.invoke([*prompt, *state]))
        return state[-1]

    yield ask


def bill(contender: Any, provider: str, run: Run, limit: int) -> Counter[str]:
    """Replay a run, with a server that gives the recorded replies."""
    tally: Counter[str] = Counter()
    is_openai, model = provider == "openai", summariser()
    cache, prompt = PromptCache(is_openai, count), [m for m in run[:1] if m.type == "system"]
    with CompletionsServer() if is_openai else ClaudeServer() as server:
        server.thinks, server.read = False, Request
        chat = server.chat(model=CACHING_GPT) if is_openai else server.chat()
        with contender(chat, prompt, limit, model) as ask:
            new: Run = []
            ids: dict[str, str] = {}
            for at, message in enumerate(run[len(prompt) :]):
                if message.type == "ai" and new:
                    calls = getattr(message, "tool_calls", [])
                    say = Say(message.text, [(call["name"], call["args"]) for call in calls])
                    server.reply = lambda _, say=say: say
                    made = ask(new).tool_calls
                    ids = {old["id"]: call["id"] for old, call in zip(calls, made, strict=True)}
                    tally += cache.see(server.requests.pop().body)
                    new = []
                elif message.type != "ai":
                    new.append(message.model_copy(update={"id": f"m{at}"}))
                    if message.type == "tool":
                        new[-1].tool_call_id = ids.get(message.tool_call_id, "none")
    tally["own"] = sum(map(size, model.calls))
    tally["own calls"] = len(model.calls)
    return tally


def rows(kinds: dict[str, list[Run]], provider: str) -> Iterator[list[object]]:
    for kind, runs in kinds.items():
        mine, theirs = (
            sum((bill(contender, provider, run, LIMITS[kind]) for run in runs), Counter())
            for contender in (ours, peer)
        )
        ratio = (cost(mine) + mine["own"]) / (cost(theirs) + theirs["own"])
        parts = ("read", "written", "plain", "own", "own calls")
        cells = [f"{mine[part]:,} / {theirs[part]:,}" for part in parts]
        yield [f"{kind} at {LIMITS[kind]:,}", len(runs), f"{ratio:.2f}", *cells]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--only", nargs="+", choices=LIMITS, default=list(LIMITS))
    options.add_argument("--provider", choices=("openai", "claude"), default="openai")
    options.add_argument("--runs", type=int, help="the most runs of each kind")
    arguments = options.parse_args()
    kinds = agent_runs(arguments.data, arguments.half)
    for kind, name in CHATS.items():
        kinds[kind] = chats(arguments.data / "recall" / f"{name}.jsonl", arguments.half)
    chosen = {kind: kinds[kind][: arguments.runs] for kind in arguments.only}
    columns = ["runs", "our bill ÷ theirs", "read", "written", "plain", "own tokens", "own calls"]
    table("ours / SummarizationMiddleware", columns, rows(chosen, arguments.provider))


if __name__ == "__main__":
    main()
