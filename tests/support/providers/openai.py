"""OpenAI's two APIs. The Responses server doesn't stream."""

import json

from langchain_openai import ChatOpenAI

from tests.support.openai_server import _chunks, _disorder
from tests.support.providers.caches import MOST_MARKS, marks_in
from tests.support.providers.server import Request, Server, events, require, signed

CACHING_GPT = "gpt-6-test"
"""The one model here that takes cache marks."""
_IMAGE_TOKENS = 765
_CALLS = ("function_call", "custom_tool_call", "computer_call", "apply_patch_call", "clock_call")


def _read_parts(content, kinds, request):
    """Return the text of a message's content, which may hold only parts of these kinds."""
    if isinstance(content, str):
        return content
    for part in content:
        require(part["type"] in kinds, f"Invalid value: {part['type']!r}. Supported are {kinds}.")
        if url := part.get("image_url"):
            url = url if isinstance(url, str) else url["url"]
            require(url.startswith(("data:image/", "http")), "Invalid 'image_url'.")
            request.images.append(url.rpartition(",")[2])
            request.other_tokens += _IMAGE_TOKENS
    return "\n".join(part.get("text", "") for part in content)


def _check_marks(body, items):
    if body.get("model") != CACHING_GPT:
        require(not (marks_in(body) or "prompt_cache_options" in body), "Unknown parameter.")
    replies = [item for item in items if item.get("role") == "assistant"]
    require(not marks_in(replies), "An assistant's message takes no breakpoint.")
    require(len(marks_in(body)) <= MOST_MARKS, "Too many breakpoints.")


class CompletionsServer(Server):
    too_long = (
        "This model's maximum context length is {limit} tokens. However, your messages resulted "
        "in {tokens} tokens."
    )

    def chat(self, **options):
        options = {"model": "gpt-test", "max_retries": 0, "use_responses_api": False} | options
        return ChatOpenAI(base_url=self.url, api_key="none", **options)

    def read(self, body):
        _check_marks(body, body["messages"])
        require(not (problem := _disorder(body["messages"])), problem)
        request = Request(body, tools=[tool["function"]["name"] for tool in body.get("tools", [])])
        request.must_call = isinstance(body.get("tool_choice"), dict)
        for message in body["messages"]:
            role, calls = message["role"], message.get("tool_calls") or []
            kinds = ["text", "image_url", "file"] if role == "user" else ["text"]
            text = _read_parts(message.get("content") or "", kinds, request)
            require(role != "assistant" or text or calls, "An assistant message must not be empty.")
            if role in ("system", "developer"):
                request.system += text
            elif role == "tool":
                request.result(text)
            else:
                request.texts += [text, *(call["function"]["arguments"] for call in calls)]
        return request

    def write(self, request, say):
        message = {"role": "assistant", "content": say.text or None}
        if say.calls:
            functions = [
                {"name": name, "arguments": json.dumps(given)} for name, given in say.calls
            ]
            message["tool_calls"] = [
                {"id": self.new_id("call"), "type": "function", "function": f} for f in functions
            ]
        reason = "length" if say.cut_short else "tool_calls" if say.calls else "stop"
        tokens = request.tokens
        return {
            "id": self.new_id("chatcmpl"),
            "object": "chat.completion",
            "created": 0,
            "model": "gpt-test",
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {"prompt_tokens": tokens, "completion_tokens": 9, "total_tokens": tokens + 9},
        }

    def streamed(self, path, request, response):
        if request.body.get("stream"):
            return events(_chunks(request.body, response)) + "data: [DONE]\n\n"
        return None


class ResponsesServer(Server):
    too_long = "Your input exceeds the context window of this model. Please adjust your input."

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self._reasoning_before = {}

    def chat(self, **options):
        options = {"model": "gpt-test", "max_retries": 0, "disable_streaming": True} | options
        options["use_responses_api"] = True
        return ChatOpenAI(base_url=self.url, api_key="none", **options)

    def read(self, body):
        request = Request(body, tools=[tool.get("name") for tool in body.get("tools", [])])
        request.must_call = isinstance(body.get("tool_choice"), dict)
        items, waiting = body["input"], {}
        _check_marks(body, items)
        ids = [item["id"] for item in items if item.get("id")]
        require(len(ids) == len(set(ids)), "Duplicate item found.")
        for item, following in zip(items, [*items[1:], {}], strict=True):
            kind, key = item.get("type", "message"), item.get("id")
            needed = self._reasoning_before.get(key)
            require(not needed or needed in ids, f"{key} lacks its required 'reasoning' item.")
            if kind == "reasoning":
                is_followed = self._reasoning_before.get(following.get("id")) == key
                require(is_followed, f"{key} was provided without its required following item.")
                request.thinking += 1
            elif kind in _CALLS:
                require(item["call_id"] not in waiting, "Duplicate call_id.")
                waiting[item["call_id"]] = kind
                request.texts.append(item.get("arguments") or item.get("input") or "")
            elif kind.endswith("_call_output"):
                called = waiting.pop(item["call_id"], None)
                require(f"{called}_output" == kind, f"No tool call found for this {kind}.")
                output = item["output"]
                is_screenshot = isinstance(output, dict)
                require(is_screenshot == (kind == "computer_call_output"), "Invalid 'output'.")
                parts = [output] if is_screenshot else output
                kinds = ["input_text", "input_image", "input_file", "computer_screenshot"]
                request.result(_read_parts(parts, kinds, request))
            elif kind == "message":
                is_reply = item["role"] == "assistant"
                kinds = ["output_text"] if is_reply else ["input_text", "input_image", "input_file"]
                text = _read_parts(item["content"], kinds, request)
                if item["role"] in ("system", "developer"):
                    request.system += text
                else:
                    request.texts.append(text)
        require(not waiting, f"No tool output found for {list(waiting)}.")
        return request

    def write(self, request, say):
        items = [{"id": self.new_id("item"), "status": "completed"} | item for item in say.own]
        if say.text:
            part = {"type": "output_text", "text": say.text, "annotations": []}
            spoken = {"type": "message", "role": "assistant", "content": [part]}
            items.append(spoken | {"id": self.new_id("msg"), "status": "completed"})
        for name, arguments in say.calls:
            ids = {"id": self.new_id("fc"), "call_id": self.new_id("call")}
            items.append(
                ids | {"type": "function_call", "name": name, "arguments": json.dumps(arguments)}
            )
        key = self.new_id("rs")
        self._reasoning_before |= {item["id"]: key for item in items}
        reasoning = {
            "type": "reasoning",
            "id": key,
            "summary": [],
            "encrypted_content": signed(key),
        }
        tokens = request.tokens
        return {
            "id": self.new_id("resp"),
            "object": "response",
            "created_at": 0,
            "model": "gpt-test",
            "status": "incomplete" if say.cut_short else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if say.cut_short else None,
            "output": [reasoning, *items],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": tokens,
                "input_tokens_details": {"cached_tokens": 0},
                "output_tokens": 9,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": tokens + 9,
            }
            | say.usage,
        }
