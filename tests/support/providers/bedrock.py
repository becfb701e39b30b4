"""Bedrock's Converse API in front of Claude. It doesn't stream."""

import json

from botocore.config import Config
from langchain_aws import ChatBedrockConverse

from tests.support.providers.caches import MOST_MARKS, marks_in, without_marks
from tests.support.providers.claude import STALE, image_tokens
from tests.support.providers.server import Request, Server, require, signed


class BedrockServer(Server):
    too_long = "Input is too long for requested model."

    def chat(self, **options):
        return ChatBedrockConverse(
            endpoint_url=self.url,
            region_name="us-east-1",
            aws_access_key_id="none",
            aws_secret_access_key="none",
            config=Config(retries={"total_max_attempts": 1}, defaults_mode="standard"),
            disable_streaming=True,
            **({"model": "anthropic.claude-test"} | options),
        )

    def read(self, body):
        require(len(marks_in(body)) <= MOST_MARKS, "A maximum of 4 cache points is allowed.")
        given, body = body, without_marks(body)
        messages, tools = body["messages"], body.get("toolConfig", {})
        request = Request(given, "\n".join(block["text"] for block in body.get("system", [])))
        request.tools = [tool["toolSpec"]["name"] for tool in tools.get("tools", [])]
        request.must_call = bool(tools.get("toolChoice", {}).keys() & {"tool", "any"})
        roles = [message["role"] for message in messages]
        require(
            roles == ["user", "assistant"] * (len(roles) // 2) + ["user"],
            "A conversation must alternate between user and assistant roles, and end with a user.",
        )
        waiting = []
        for at, message in enumerate(messages):
            blocks = message["content"]
            require(blocks, f"The content field at messages.{at} is empty.")
            answers = [
                block["toolResult"]["toolUseId"] for block in blocks if "toolResult" in block
            ]
            require(sorted(answers) == sorted(waiting), f"Expected toolResult blocks for {waiting}")
            waiting = [block["toolUse"]["toolUseId"] for block in blocks if "toolUse" in block]
            require(tools or not waiting, "The toolConfig field must be defined.")
            for number, block in enumerate(blocks):
                if thought := block.get("reasoningContent"):
                    own = signed(body.get("system"), tools, messages[:at], blocks[:number])
                    require(thought["reasoningText"]["signature"] == own, STALE.format(at, number))
                    request.thinking += 1
                elif call := block.get("toolUse"):
                    request.texts.append(json.dumps(call["input"], ensure_ascii=False))
                elif result := block.get("toolResult"):
                    request.result(
                        "\n".join(_read_part(part, request) for part in result["content"])
                    )
                else:
                    request.texts.append(_read_part(block, request))
        require(len(request.images) <= 20, "too many images and documents: 21 + 0 > 20")
        return request

    def write(self, request, say):
        body = without_marks(request.body)
        own = signed(body.get("system"), body.get("toolConfig", {}), body["messages"], [])
        thought = {"reasoningContent": {"reasoningText": {"text": "Let me see.", "signature": own}}}
        blocks = [] if request.must_call else [thought]
        blocks += [*say.own, *([{"text": say.text}] if say.text else [])]
        blocks += [
            {"toolUse": {"toolUseId": self.new_id("tooluse"), "name": name, "input": arguments}}
            for name, arguments in say.calls
        ]
        tokens = request.tokens
        return {
            "output": {"message": {"role": "assistant", "content": blocks}},
            "stopReason": "max_tokens"
            if say.cut_short
            else "tool_use"
            if say.calls
            else "end_turn",
            "usage": {"inputTokens": tokens, "outputTokens": 9, "totalTokens": tokens + 9},
            "metrics": {"latencyMs": 1},
        }

    def error(self, refusal):
        return {"__type": "ValidationException", "message": str(refusal)}


def _read_part(block, request):
    require(block.get("text", ".").strip(), "The text field in the ContentBlock object is blank.")
    if image := block.get("image"):
        request.images.append(image["source"]["bytes"])
        request.other_tokens += image_tokens(image["source"]["bytes"])
    return block.get("text", "")
