"""Anthropic's Messages API, with thinking that is bound to all that precedes it."""

import base64
import json
import math
import struct

from langchain_anthropic import ChatAnthropic

from tests.support.providers.caches import MOST_MARKS, marks_in
from tests.support.providers.server import Request, Server, events, require, signed

STALE = (
    "messages.{}.content.{}: Invalid `signature` in `thinking` block. The block is bound to a "
    "different conversation. Remove the block."
)


def image_tokens(data):
    """One token for each patch of 28 pixels square, up to the most that an image is scaled to."""
    width, height = struct.unpack_from(">II", base64.b64decode(data[:32]), 16)
    return min(math.ceil(width / 28) * math.ceil(height / 28), 4_784)


def _turns(messages):
    """The API joins messages that run on in one role, and doesn't compare cache marks."""
    turns = []
    for message in messages:
        content = message["content"]
        require(content, "messages: all messages must have non-empty content")
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if not turns or turns[-1][0] != message["role"]:
            turns.append((message["role"], []))
        turns[-1][1].extend({k: v for k, v in b.items() if k != "cache_control"} for b in blocks)
    return turns


class ClaudeServer(Server):
    too_long = "prompt is too long: {tokens} tokens > {limit} maximum"
    thinks = True

    def chat(self, **options):
        options = {"model": "claude-test", "max_retries": 0, "max_tokens": 2_000} | options
        return ChatAnthropic(base_url=self.url, api_key="none", **options)

    def read(self, body):
        marks = marks_in([body.get("tools"), body.get("system"), body["messages"]])
        lives = [m.get("ttl", "5m") for m in [*marks, *filter(None, [body.get("cache_control")])]]
        require(len(lives) <= MOST_MARKS, "A maximum of 4 blocks with cache_control is allowed.")
        require(lives == sorted(lives), "A 1h cache_control block must not follow a 5m one.")
        system, turns = body.get("system", ""), _turns(body["messages"])
        system = system if isinstance(system, str) else "\n".join(b["text"] for b in system)
        request = Request(body, system, tools=[tool["name"] for tool in body.get("tools", [])])
        request.must_call = body.get("tool_choice", {}).get("type") in ("tool", "any")
        is_compacted = turns[0][1][0]["type"] == "compaction"
        require(
            is_compacted or turns[0][0] == "user",
            "messages: the first message must use the user role",
        )
        require(turns[-1][0] == "user", "This model does not support assistant message prefill.")
        waiting, seen, served, searched = [], set(), set(), False
        for at, (role, blocks) in enumerate(turns):
            answers = [block.get("tool_use_id") for block in blocks[: len(waiting)]]
            require(
                set(answers) == set(waiting), f"`tool_use` ids without `tool_result`: {waiting}"
            )
            answering, waiting = waiting, []
            for number, block in enumerate(blocks):
                kind = block["type"]
                if kind == "thinking":
                    own = signed(body.get("system"), body.get("tools"), turns[:at], blocks[:number])
                    require(block["signature"] == own, STALE.format(at, number))
                    request.thinking += 1
                    request.texts.append(block["thinking"])
                elif kind == "compaction":
                    require(at == number == 0, "The `compaction` block must be the first.")
                    request.texts.append(block["content"])
                elif kind == "tool_use":
                    require(block["id"] not in seen, "`tool_use` ids must be unique")
                    seen.add(block["id"])
                    waiting.append(block["id"])
                    request.texts.append(json.dumps(block["input"], ensure_ascii=False))
                elif kind == "tool_result":
                    require(block["tool_use_id"] in answering, "unexpected `tool_use_id`")
                    content = block.get("content", "")
                    parts = [{"type": "text", "text": content}] if type(content) is str else content
                    request.result("\n".join(self._read_part(part, request) for part in parts))
                elif kind == "server_tool_use":
                    served.add(block["id"])
                elif kind == "web_search_tool_result":
                    require(block["tool_use_id"] in served, "a result has no `server_tool_use`")
                    served.remove(block["tool_use_id"])
                    searched = True
                    sealed = sum(len(page["encrypted_content"]) for page in block["content"])
                    request.other_tokens += sealed // 6
                else:
                    require(searched or not block.get("citations"), "Could not find search result")
                    require(role == "user" or kind == "text", "an assistant's turn takes no image")
                    require(block.get("text", ".").strip(), "text blocks must not be blank")
                    request.texts.append(self._read_part(block, request))
            is_running = all(b["type"] == "tool_result" for _, bs in turns[at + 1 :: 2] for b in bs)
            require(role == "user" or is_running or not served, "`server_tool_use` has no result")
        return request

    def _read_part(self, block, request):
        require(block["type"] in ("text", "image", "document"), f"unknown block {block['type']}")
        if block["type"] == "image":
            request.images.append(block["source"]["data"])
            request.other_tokens += image_tokens(block["source"]["data"])
        return block.get("text", "")

    def write(self, request, say):
        body, blocks = request.body, []
        if self.thinks and not request.must_call:
            own = signed(body.get("system"), body.get("tools"), _turns(body["messages"]), [])
            blocks.append({"type": "thinking", "thinking": "Let me see.", "signature": own})
        blocks += [*say.own, *([{"type": "text", "text": say.text}] if say.text else [])]
        blocks += [
            {"type": "tool_use", "id": self.new_id("toolu"), "name": name, "input": arguments}
            for name, arguments in say.calls
        ]
        return {
            "id": self.new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": blocks,
            "stop_reason": "max_tokens"
            if say.cut_short
            else "tool_use"
            if say.calls
            else "end_turn",
            "usage": {"input_tokens": request.tokens, "output_tokens": 9} | say.usage,
        }

    def streamed(self, path, request, response):
        if not request.body.get("stream"):
            return None
        sent = [
            {"type": "message_start", "message": response | {"content": [], "stop_reason": None}}
        ]
        for index, block in enumerate(response["content"]):
            start, deltas = dict(block), []
            for name in ("text", "thinking", "signature"):
                if name in block:
                    start[name] = ""
                    deltas.append({"type": f"{name}_delta", name: block[name]})
            if block["type"] == "tool_use":
                start["input"] = {}
                deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
            sent.append({"type": "content_block_start", "index": index, "content_block": start})
            sent += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
            sent.append({"type": "content_block_stop", "index": index})
        end = {"stop_reason": response["stop_reason"], "stop_sequence": None}
        sent.append({"type": "message_delta", "delta": end, "usage": response["usage"]})
        return events([*sent, {"type": "message_stop"}], named=True)

    def error(self, refusal):
        kind = "request_too_large" if refusal.status == 413 else "invalid_request_error"
        return {"type": "error", "error": {"type": kind, "message": str(refusal)}}
