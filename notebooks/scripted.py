"""Stand-ins for a chat model. They understand nothing, and say nothing of a real one's quality."""

import json
import re
from collections.abc import Callable

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult


class ScriptedModel(BaseChatModel):
    """Replies with `script(messages)`: a text or a message."""

    script: Callable

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        reply = self.script(messages)
        message = AIMessage(reply) if isinstance(reply, str) else reply
        return ChatResult(generations=[ChatGeneration(message=message)])


def scripted_facts(facts, replaces=None):
    """Return a model that gives `facts[words]` when it is asked about a message with those words.

    `replaces` maps a fact to the earlier one that it makes untrue.
    """

    def extract(messages):
        # The memory's prompt numbers the known facts and the user's messages.
        numbered = re.findall(r"^(\d+)\. (.*)", messages[-1].text, re.MULTILINE)
        known = {line: int(number) for number, line in numbered}
        found = []
        for words, fact in facts.items():
            sources = [n for line, n in known.items() if words in line and line != fact]
            old = known.get((replaces or {}).get(fact))
            if sources:
                found.append({"text": fact, "sources": sources, "replaces": [old] if old else []})
        return json.dumps({"facts": found}, ensure_ascii=False)

    return ScriptedModel(script=extract)
