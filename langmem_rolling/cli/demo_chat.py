"""The demo's chat: a thread outgrows its window, and a later thread asks for an early detail."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, BaseMessage
from langgraph.checkpoint.memory import InMemorySaver

from langmem_rolling.cli.demo_model import CallRecorder, ModelCall, ScriptedModel
from langmem_rolling.cli.demo_output import say_chart, say_heading, say_wrapped
from langmem_rolling.cli.terminal import say
from langmem_rolling.errors import RollingMemoryError
from langmem_rolling.memory import RollingMemory
from langmem_rolling.types import Explanation

LIMIT = 600
_RECALL_TOKENS = 130
_SYSTEM = "You help to plan trips. Reply in one or two sentences, in the user's language."
_PLANNING_DAY = datetime(2025, 4, 18, 19, tzinfo=UTC)
_ARRIVAL_DAY = datetime(2025, 5, 9, 16, tzinfo=UTC)


@dataclass(frozen=True)
class Script:
    """One language's entry in `demo_conversations.toml`."""

    title: str
    turns: list[list[str]]
    question: str
    code_follows: str
    answer: str


@dataclass(frozen=True)
class Chat:
    """What happened when a script was played."""

    script: Script
    planning_calls: list[ModelCall]
    summaries: list[str]
    """Those in the first thread's last window."""
    archived: int
    answer: str
    given: Explanation
    """What the memory put in the window for the answer."""


def load_scripts() -> dict[str, Script]:
    """Return the scripts by their language's code."""
    text = Path(__file__).with_name("demo_conversations.toml").read_text("utf-8")
    return {language: Script(**fields) for language, fields in tomllib.loads(text).items()}


def run_chat(script: Script, model: Any) -> Chat:
    """Play the turns in one thread, and the question three weeks later in another."""
    now, recorder = _PLANNING_DAY, CallRecorder()
    with RollingMemory(
        model,
        database=":memory:",
        max_tokens=LIMIT,
        recall_tokens=_RECALL_TOKENS,
        clock=lambda: now,
    ) as memory:
        agent = create_agent(
            model or _scripted_model(script),
            system_prompt=_SYSTEM,
            middleware=[memory.middleware(), recorder],
            checkpointer=InMemorySaver(),
        )
        replies = [_ask(agent, said, "planning") for said, _ in script.turns]
        now = _ARRIVAL_DAY
        answer = _ask(agent, script.question, "arrival")
        return Chat(
            script,
            planning_calls=recorder.calls[: len(replies)],
            summaries=_explain(memory, "planning", replies[-1]).summaries,
            archived=len(memory.history("planning")),
            answer=answer.text,
            given=_explain(memory, "arrival", answer),
        )


def show_rolling(chat: Chat) -> None:
    say_heading("A long chat stays under its limit")
    turns = len(chat.planning_calls)
    say(f"On {_PLANNING_DAY:%Y-%m-%d}, a user plans a trip in {turns} turns.")
    say_chart(chat.planning_calls, LIMIT)
    say(f"The archive keeps all {chat.archived} messages. The window sums up the older ones:")
    say_wrapped("\n".join(chat.summaries) or "(no summary)", "    ")


def show_recall(chat: Chat) -> None:
    say_heading(f"A later thread recalls a detail ({chat.script.title})")
    say(f"On {_ARRIVAL_DAY:%Y-%m-%d}, the user opens a new thread.\n")
    say_wrapped(chat.script.question, "    user:  ")
    say_wrapped(chat.answer, "    reply: ")
    given = chat.given
    say(f"\nmemory.explain() says that this reply's window of {given.tokens} tokens held:")
    for fact in given.facts:
        say_wrapped(fact.text, "    fact: ")
    for hit in given.recalled:
        speaker = "the user" if hit.message.type == "human" else "the assistant"
        day = hit.created_at.date()
        say(f'    what {speaker} said in thread "{hit.thread_id}" on {day}:')
        say_wrapped(hit.excerpt, "        ")
    if not given.recalled:
        say("    no excerpt")


def _scripted_model(script: Script) -> ScriptedModel:
    replies: Iterator[str] = (reply for _, reply in script.turns)
    return ScriptedModel(
        script=lambda window: AIMessage(next(replies, None) or _answer_from(window, script))
    )


def _answer_from(window: str, script: Script) -> str:
    """Fill in the answer with the code, and the date on the line of the window that has it."""
    found = re.search(rf"(\d{{4}}-\d\d-\d\d).*{re.escape(script.code_follows)}(\d+)", window)
    if found is None:
        raise click.ClickException("The demo failed: the window held no excerpt with the code.")
    return script.answer.format(day=found[1], code=found[2])


def _ask(agent: Any, said: str, thread_id: str) -> BaseMessage:
    config = {"configurable": {"thread_id": thread_id, "user_id": "traveller"}}
    try:
        reply: BaseMessage = agent.invoke({"messages": said}, config)["messages"][-1]
    except (RollingMemoryError, click.ClickException):
        raise
    except Exception as error:
        raise click.ClickException(
            f"The model failed ({type(error).__name__}: {error}). Check its name, key and "
            "address, or leave out --model."
        ) from error
    return reply


def _explain(memory: RollingMemory, thread_id: str, reply: BaseMessage) -> Explanation:
    given = memory.explain(thread_id, str(reply.id))
    assert given is not None, "the middleware made this reply's window"
    return given
