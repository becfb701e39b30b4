"""`langmem-rolling mcp`, through the SDK's own client."""

import json
import re
import sys
from contextlib import closing
from pathlib import Path

from langchain_core.messages import HumanMessage
from mcp import Client, StdioServerParameters

from langmem_rolling import RollingMemory
from langmem_rolling.integrations.mcp import MemoryServer
from langmem_rolling.memory import open_core
from langmem_rolling.settings import Settings
from tests.support.command import PROGRAM, command

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJ"
    "AAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


def chatgpt_export(text):
    content = {"content_type": "text", "parts": [text]}
    message = {"id": "m", "author": {"role": "user"}, "content": content, "create_time": 1.7e9}
    mapping = {"m": {"id": "m", "message": message, "parent": None, "children": []}}
    return json.dumps([{"id": "c", "title": "Home", "current_node": "m", "mapping": mapping}])


async def use(client, name, *, fails=False, **arguments):
    result = await client.call_tool(name, arguments)
    assert result.is_error == fails, result
    return result.content[0].text


async def test_a_chatgpt_history_is_searched_over_stdio(tmp_path):
    database, export = tmp_path / "memory.db", tmp_path / "conversations.json"
    export.write_text(chatgpt_export("我家大门的密码是 8821"))
    command("import", export, "--user", "ming", database=database)
    with RollingMemory(database=database) as memory:
        memory.add("大门的密码是 5150", thread_id="t", user_id="ann")
        theirs = memory.transcript("t")[0].ref
    program = StdioServerParameters(
        command=PROGRAM[0],
        args=[*PROGRAM[1:], "mcp", "--user", "ming", "--database", str(database)],
        cwd=Path(__file__).parents[2],
    )
    async with Client(program) as client:
        tools = (await client.list_tools()).tools
        assert {t.name: [*t.input_schema["properties"]] for t in tools} == {
            "search_memory": ["query", "since", "until"],
            "read_memory": ["ref", "page"],
            "remember_fact": ["fact", "replaces"],
            "forget_fact": ["fact", "sources"],
        }
        assert [t.annotations.read_only_hint for t in tools] == [True, True, False, False]
        found = await use(client, "search_memory", query="大门密码")
        assert "8821" in found and "2023-11-14" in found and "5150" not in found
        assert "8821" in await use(client, "read_memory", ref=re.search(r"archive:\d+", found)[0])
        assert "Nothing has that address" in await use(
            client, "read_memory", ref=theirs, fails=True
        )
        assert "YYYY-MM-DD" in await use(client, "search_memory", since="soon", fails=True)
        assert "Nothing was erased" in await use(client, "forget_fact", fact="None", fails=True)
        await use(client, "remember_fact", fact="x" * 3000, fails=True)
        refusal = await use(client, "search_memory", query="密码", user_id="ann", fails=True)
        assert "has no 'user_id'" in refusal
        assert "page" in await use(client, "read_memory", ref=theirs, page="last", fails=True)

        await use(client, "remember_fact", fact="Plays the oboe")
        assert "Plays the oboe" in command("facts", "--user", "ming", database=database).output
        assert "is erased" in await use(client, "forget_fact", fact="Plays the oboe")
        assert "oboe" not in await use(client, "search_memory", query="oboe")


async def test_a_read_only_server_shows_images_and_odd_text(memory, database):
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}}
    said = HumanMessage([{"type": "text", "text": "A whiteboard \ud800"}, image])
    memory.add(said, thread_id="t", user_id="ming")
    with closing(open_core(Settings(), database)) as core:
        async with Client(MemoryServer(core, "ming", read_only=True)) as client:
            assert len((await client.list_tools()).tools) == 2
            assert "no tool" in await use(client, "remember_fact", fact="Tea", fails=True)
            assert "whiteboard \ufffd" in await use(client, "search_memory", query="whiteboard")
            read = await client.call_tool("read_memory", {"ref": memory.transcript("t")[0].ref})
            assert (read.content[1].mime_type, read.content[1].data) == ("image/png", PIXEL)


def test_what_is_missing_is_named(tmp_path, monkeypatch):
    database = tmp_path / "memory.db"
    assert "--user" in command("mcp", database=database, code=2).stderr
    refused = command("mcp", "--user", "u", "--read-only", database=database, code=1)
    assert "There is no memory" in refused.stderr
    monkeypatch.delitem(sys.modules, "langmem_rolling.integrations.mcp")
    monkeypatch.setitem(sys.modules, "mcp.server", None)
    assert '".[mcp]"' in command("mcp", "--user", "u", database=database, code=1).stderr
    assert not database.exists()
