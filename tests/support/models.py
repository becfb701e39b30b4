"""Scripted chat models. They show plumbing, never the quality of an answer."""

import asyncio
import json
import time
from collections.abc import Callable
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field


def count(text):
    """A tokenizer for tests: a token for each four ASCII characters, and for any other one."""
    plain = len(text.encode("ascii", "ignore"))
    return (plain + 3) // 4 + len(text) - plain


def tokens_of(messages, tools=(), count=count):
    """Count a request the way OpenAI documents it, without any code of the package."""
    total = 3 + sum(count(json.dumps(tool, ensure_ascii=False)) for tool in tools)
    for message in messages:
        total += 3 + count(str(message.text)) + (1 + count(message.name) if message.name else 0)
        for call in calls_of(message):
            arguments = call["args"]
            if not isinstance(arguments, str):
                arguments = json.dumps(arguments, ensure_ascii=False)
            total += 3 + count(call["name"] or "") + count(arguments)
    return total


def calls_of(message):
    return [*getattr(message, "tool_calls", []), *getattr(message, "invalid_tool_calls", [])]


def fault_in(messages):
    """Return why the strictest provider would refuse these messages, or None."""
    said = list(messages)
    while said and said[0].type == "system":
        said.pop(0)
    if not said or said[0].type != "human":
        return "no user message follows the system messages"
    waiting, seen = set(), set()
    for message in said:
        if message.type == "system":
            return "a system message stands in mid-conversation"
        if message.type == "tool":
            if message.tool_call_id not in waiting:
                return f"the result {message.tool_call_id} has no call"
            waiting.remove(message.tool_call_id)
            continue
        if waiting:
            return f"the calls {sorted(waiting)} have no result"
        for call in calls_of(message):
            if call["id"] in seen:
                return f"the call id {call['id']} is used twice"
            seen.add(call["id"])
            waiting.add(call["id"])
    return f"the calls {sorted(waiting)} have no result" if waiting else None


class RefusedError(Exception):
    """A strict provider's refusal."""


class ScriptedModel(BaseChatModel):
    """Answers by `reply(messages)`, and refuses what is invalid or over `limit`."""

    reply: Callable[[list], Any] = lambda messages: "Noted."
    limit: int | None = None
    tokenizer: Callable[[str], int] = count
    delay: float = 0
    calls: list = Field(default_factory=list)

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def with_structured_output(self, schema, **kwargs):
        raise NotImplementedError

    def _answer(self, messages, tools):
        if fault := fault_in(messages):
            raise RefusedError(fault)
        if self.limit and (size := tokens_of(messages, tools, self.tokenizer)) > self.limit:
            raise RefusedError(f"{size} tokens pass the limit of {self.limit}")
        self.calls.append(list(messages))
        answer = self.reply(messages)
        return AIMessage(answer) if isinstance(answer, str) else answer

    def _generate(self, messages, stop=None, run_manager=None, tools=(), **kwargs):
        if self.delay:
            time.sleep(self.delay)
        return ChatResult(generations=[ChatGeneration(message=self._answer(messages, tools))])

    async def _agenerate(self, messages, stop=None, run_manager=None, tools=(), **kwargs):
        await asyncio.sleep(self.delay)
        return ChatResult(generations=[ChatGeneration(message=self._answer(messages, tools))])

    def _stream(self, messages, stop=None, run_manager=None, tools=(), **kwargs):
        answer = self._answer(messages, tools)
        chunk = AIMessageChunk(answer.content, tool_calls=answer.tool_calls)
        yield ChatGenerationChunk(message=chunk)


def calling(name, call_id, **arguments):
    """Return a reply that calls one tool."""
    return AIMessage("", tool_calls=[{"name": name, "id": call_id, "args": arguments}])


def text_of(messages):
    return "\n".join(str(message.text) for message in messages)
