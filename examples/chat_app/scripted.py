"""Stands in for a model, so that the application runs with no key. It only repeats its window."""

import re
import time
import uuid
from collections.abc import Iterator
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult

REMEMBER = re.compile(r"(?im)^remember(?: that)? (.+)$")
RECALLED = re.compile(r"(?m)^.*\barchive:\d+.*?\] user: (.+)$")
HELP = "I am a scripted model. Say “Remember that …” or “Fail”, or ask about another chat."


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


class ScriptedModel(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, *args: Any, **kwargs: Any) -> "ScriptedModel":
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        return generate_from_stream(self._stream(messages))

    def _stream(
        self, messages: list[BaseMessage], *args: Any, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        last = messages[-1]
        if re.search(r"(?im)^fail$", last.text):
            raise RuntimeError("The scripted model was told to fail.")
        if last.type == "tool":
            reply = last.text
        elif fact := REMEMBER.search(last.text):
            call = {"name": "remember_fact", "args": {"fact": fact[1]}, "id": uuid.uuid4().hex}
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_calls=[call]))
            return
        elif recalled := RECALLED.findall(last.text):
            asked = words(last.text.rpartition("</recalled>")[2])
            best = max(reversed(recalled), key=lambda said: len(words(said) & asked))
            reply = f"You told me: {best}"
        else:
            reply = HELP
        for word in re.findall(r"\S+\s*", reply):
            time.sleep(0.02)
            yield ChatGenerationChunk(message=AIMessageChunk(word))
