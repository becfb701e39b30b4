"""Small exports for the tests to build on, and ways to see what an import made of them."""

import io
import json
from collections import Counter

from langmem_rolling.messages.text import full_text
from langmem_rolling.storage.messages import CURRENT
from langmem_rolling.transfer.readers import formats
from langmem_rolling.transfer.readers.report import Report

NOON = 1_709_553_600
"""4 March 2024, 12:00 UTC."""


def gpt_node(key, parent, role, text, at=NOON, **fields):
    content = text if isinstance(text, dict) else {"content_type": "text", "parts": [text]}
    message = {"id": key, "author": {"role": role}, "create_time": at, "content": content}
    return {"id": key, "parent": parent, "message": message | fields}


def gpt_tree(*nodes, **fields):
    mapping = {node["id"]: node for node in nodes}
    return {"id": "chat", "current_node": nodes[-1]["id"], "mapping": mapping} | fields


def gpt_nodes(*texts):
    roles = ("user", "assistant")
    return [
        gpt_node(f"m{n}", f"m{n - 1}" if n else None, roles[n % 2], text, NOON + 60 * n)
        for n, text in enumerate(texts)
    ]


def gpt_chat(*texts, **fields):
    return gpt_tree(*gpt_nodes(*texts), **fields)


def claude_message(key, sender, text="", minute=0, **fields):
    created_at = f"2024-03-04T12:{minute:02}:00.000000Z"
    return {"uuid": key, "sender": sender, "text": text, "created_at": created_at} | fields


def claude_chat(*messages, **fields):
    return {"uuid": "chat", "name": "A chat", "chat_messages": list(messages)} | fields


def turns(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def as_lines(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


def read(data, name="chats.json"):
    """Return the parts that a file gives, and the (line, reason) of all that is skipped."""
    skipped = []
    text = io.StringIO(data if isinstance(data, str) else json.dumps(data))
    report = Report(lambda *fault: skipped.append(fault), Counter())
    return list(formats.read(name, text, report)), skipped


def shown(data):
    """Return the current branch's messages, of a file that holds one sound conversation."""
    (part,), skipped = read(data)
    assert skipped == []
    return [node.item.message for node in part.nodes if node.active == CURRENT]


def said(messages):
    return [full_text(message) for message in messages]


def export_whole(memory, path, user_id=None, thread_id=None):
    """Export as an operator does, with the system messages."""
    return memory.export(path, user_id=user_id, thread_id=thread_id, whole=True)


def exported(memory, folder, **ids):
    """Return the lines of a lossless export, without its header and its end."""
    path = export_whole(memory, folder / "seen.jsonl", **ids)
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()][1:-1]


def histories(memory, folder, user_id):
    """Return the texts of each of a user's threads, by its id."""
    lines = exported(memory, folder, user_id=user_id)
    names = [line["thread_id"] for line in lines if line["type"] == "thread"]
    return {name: said(memory.history(name)) for name in names}


def bring(memory, folder, data, user_id="ming"):
    """Import data, or a text, through a file."""
    path = folder / "chats.json"
    path.write_text(data if isinstance(data, str) else json.dumps(data), encoding="utf-8")
    return memory.import_file(path, user_id=user_id)


def left_out(data):
    """Return the counts of what reading a file leaves out by design."""
    counts = Counter()
    file = io.StringIO(data if isinstance(data, str) else json.dumps(data))
    list(formats.read("chats.json", file, Report(lambda *_: None, counts)))
    return counts


def text(words):
    return {"type": "text", "text": words}


def code_line(number, parent, kind, content, reply=None, **fields):
    """Return a line of Claude Code's log. The lines of one reply share its id."""
    return {
        "type": kind,
        "sessionId": "session",
        "uuid": f"u{number}",
        "parentUuid": parent and f"u{parent}",
        "timestamp": f"2024-03-04T12:{number:02}:00.000Z",
        "message": {"role": kind, "content": content, "id": reply},
    } | fields


def _tool_run(*steps):
    return [{"role": "user", "content": "Low tide?"}, *steps, {"role": "ai", "content": "At six."}]


def _says(role, *blocks, key="content"):
    return {"role": role, key: list(blocks)}


_PORT = {"port": "Anping"}
_TIDES = {"name": "tides", "arguments": json.dumps(_PORT)}
_USE = {"name": "tides", "input": _PORT}
TOOL_RUNS = {
    "anthropic": _tool_run(
        _says("assistant", {"type": "thinking"}, {"type": "tool_use", "id": "c", **_USE}),
        _says("user", {"type": "tool_result", "tool_use_id": "c", "content": [text("06:00")]}),
    ),
    "anthropic-hosted": _tool_run(
        _says(
            "assistant",
            {"type": "server_tool_use", "id": "srvtoolu_1", **_USE},
            {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": "06:00"},
        )
    ),
    "responses": _tool_run(
        {"type": "function_call", "call_id": "c", **_TIDES},
        {"type": "function_call_output", "call_id": "c", "output": "06:00"},
    ),
    "responses-hosted": _tool_run({"type": "mcp_call", "id": "mcp_1", "output": "06:00", **_TIDES}),
    "functions": _tool_run(
        {"role": "assistant", "content": None, "function_call": _TIDES},
        {"role": "function", "name": "tides", "content": "06:00"},
    ),
    "gemini": _tool_run(
        _says("model", {"functionCall": {"name": "tides", "args": _PORT}}, key="parts"),
        _says("user", {"function_response": {"name": "tides", "response": "06:00"}}, key="parts"),
    ),
    "bedrock": _tool_run(
        _says("assistant", {"toolUse": {"toolUseId": "c", **_USE}}),
        _says("user", {"toolResult": {"toolUseId": "c", "content": [{"json": ["06:00"]}]}}),
    ),
    "sharegpt": _tool_run(
        {"from": "function_call", "value": json.dumps(_TIDES)},
        {"from": "observation", "value": "06:00"},
    ),
}
"""One exchange with a tool step, in each form."""
