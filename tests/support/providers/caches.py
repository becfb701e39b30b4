"""Prompt caches that write only at marks, priced from a request's body as its provider would."""

import json
from collections import Counter
from hashlib import blake2b

from tests.support.models import count as count_tokens

READ, WRITE = 0.1, 1.25
MOST_MARKS = 4
_KEYS = ("cache_control", "prompt_cache_breakpoint")
_LOOKBACK = 20


def without_marks(value):
    if isinstance(value, dict):
        return {key: without_marks(item) for key, item in value.items() if key not in _KEYS}
    if isinstance(value, list):
        kept = (item for item in value if not (isinstance(item, dict) and "cachePoint" in item))
        return [without_marks(item) for item in kept]
    return value


def marks_in(value):
    """Return every mark in a body, in order."""
    if isinstance(value, dict):
        own = [value[key] for key in (*_KEYS, "cachePoint") if key in value]
        return [*marks_in(list(value.values())), *own]
    return [mark for item in value for mark in marks_in(item)] if isinstance(value, list) else []


def _blocks(body):
    """Yield each block of a request, in any of the four APIs, with its role."""
    for tool in body.get("tools") or body.get("toolConfig", {}).get("tools") or []:
        yield "tool", tool
    system = {"role": "system", "content": body.get("system")}
    for item in [system, *(body.get("messages") or body["input"])]:
        content = item.get("content") or item.get("output") or []
        for block in [{"text": content}] if isinstance(content, str) else content:
            yield item.get("role", "tool"), block
        for call in item.get("tool_calls") or ([item] if "arguments" in item else []):
            function = call.get("function", call)
            yield "assistant", {"text": f"{function['name']} {function['arguments']}"}


def _text(block):
    said = block.get("text", block.get("content"))
    if isinstance(said, list):
        return "".join(map(_text, said))
    return said if isinstance(said, str) else json.dumps(without_marks(block), ensure_ascii=False)


class PromptCache:
    """`see` takes each request in turn, and returns its tokens as read, written and plain.

    OpenAI reads only at a request's marks, unless it is left to mark the end by itself. Claude
    looks 20 blocks back from each. Nothing expires.
    """

    def __init__(self, is_openai, count=count_tokens, least=1_024):
        self._is_openai, self._count, self._least = is_openai, count, least
        self._written = set()

    def see(self, body):
        prefix, ends, marks = blake2b(), [(b"", 0)], []
        for role, block in _blocks(body):
            if "cachePoint" not in block:
                prefix.update(f"\0{role}\0{_text(block)}".encode())
                ends.append((prefix.digest(), ends[-1][1] + 4 + self._count(_text(block))))
            if marks_in(block):
                marks.append(len(ends) - 1)
        lookback = _LOOKBACK
        is_automatic = "cache_control" in body
        if self._is_openai:
            is_automatic = body.get("prompt_cache_options", {}).get("mode") != "explicit"
            lookback = len(ends) if is_automatic else 0
        marks += [len(ends) - 1] * is_automatic
        looked_at = [ends[at] for mark in marks for at in range(max(0, mark - lookback), mark + 1)]
        read = max((tokens for key, tokens in looked_at if key in self._written), default=0)
        kept = [ends[mark] for mark in marks if ends[mark][1] >= self._least]
        self._written.update(key for key, _ in kept)
        written = max([read, *(tokens for _, tokens in kept)]) - read
        return Counter(read=read, written=written, plain=ends[-1][1] - read - written)


def cost(tokens):
    return READ * tokens["read"] + WRITE * tokens["written"] + tokens["plain"]
