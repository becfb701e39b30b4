"""Base64 and ciphertext reach neither a prompt, as text, nor the index."""

import base64
import json
import random
from textwrap import indent
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from langmem_rolling.messages.providers.opaque import readable, without_base64
from tests.support.chats import chat
from tests.support.models import ScriptedModel, calling, text_of
from tests.support.providers import png
from tests.support.providers.agents import CONFIG

DATA = png(512, 512, size=60_000)
RAW = base64.b64decode(DATA)
LINES = base64.encodebytes(RAW).decode().split()
PIECES = [DATA[at : at + 16] for at in range(76, len(DATA) - 76, 76)]


@pytest.mark.parametrize(
    "content",
    [
        [{"type": "image_generation_call", "id": "ig_1", "result": DATA}],
        [{"type": "non_standard", "value": {"type": "image_generation_call", "result": DATA}}],
        [{"type": "never_seen", "encrypted_content": DATA}],
        [{"type": "never_seen", "pages": [{"title": "Leeks", "payload": DATA}]}],
        [{"type": "never_seen", "payload": RAW}],
        [{"type": "code_interpreter_call", "outputs": [{"url": f"data:image/png;base64,{DATA}"}]}],
        [{"image": {"format": "png", "source": {"bytes": RAW}}}],
        [{"type": "mcp_call", "output": json.dumps({"screenshot": DATA})}],
        [{"type": "text", "text": f"Here it is: ![chart](data:image/png;base64,{DATA})"}],
        json.dumps({"name": "chart.png", "content": base64.encodebytes(RAW).decode()}),
        base64.encodebytes(RAW).decode(),
        "chart: !!binary |\n" + indent(base64.encodebytes(RAW).decode(), "    "),
        json.dumps({"chart": DATA}).replace("/", "\\/").replace("+", "\\u002B"),
        json.dumps([{"encrypted_content": DATA[at : at + 400]} for at in range(0, 8_000, 400)]),
        [{"type": "never_seen", "state": f"v1.{DATA[:600]}.{DATA[600:]}"}],
        [{"type": "never_seen", "chunks": LINES}],
        [{"type": "never_seen", "encrypted_parts": [line[:40] for line in LINES]}],
        "\n".join(f"{number:6}\t{line}" for number, line in enumerate(LINES, 1)),
        indent("\n".join(LINES), "> "),
        json.dumps(json.dumps({"chart": "\n".join(LINES)})),
        quote(DATA, safe=""),
    ],
    ids=range(21),
)
def test_encoded_data_is_never_read_as_words(open_memory, content):
    writer = ScriptedModel(reply=lambda _: "A chart was drawn.")
    memory = open_memory(writer, extract_facts=False)
    messages = [HumanMessage("Draw a chart."), AIMessage(content, id="chart")]
    cut = memory.prepare([*messages, "Well?"], thread_id="t").messages
    later = memory.prepare([*chat(16), "Show the chart again."], thread_id="t").messages
    read = text_of([*cut, *later, *(message for call in writer.calls for message in call)])
    assert not any(piece in read for piece in PIECES)
    assert 1 <= len(writer.calls) <= 4
    words = [word for word in DATA.replace("+", "/").split("/") if 8 < len(word) < 20]
    assert memory.search(" ".join(words[:9]), thread_id="t") == []
    assert memory.history("t")[1].content == content


def test_a_cleared_call_keeps_no_part_of_its_encoded_argument(open_memory):
    memory, data = open_memory(), DATA[76:]
    call = AIMessage("", tool_calls=[{"name": "upload", "args": {"file": data}, "id": "c"}])
    messages = ["Upload it.", call, ToolMessage("Done.", tool_call_id="c"), "Well?"]
    shown = memory.prepare(messages, thread_id="t").messages
    (sent,) = [call["args"]["file"] for m in shown for call in getattr(m, "tool_calls", ())]
    assert "encoded data" in sent
    assert data[:16] not in str(shown)


def test_read_memory_gives_a_tools_text_as_it_was(open_memory):
    memory = open_memory(max_tokens=16_000)
    key = DATA[:3_000]
    memory.add(
        [calling("f", "c"), ToolMessage(f"The key is {key}", tool_call_id="c")],
        **CONFIG["configurable"],
    )
    (hit,) = memory.search("key", thread_id="t", limit=1)
    assert key not in hit.excerpt
    assert key in memory.tools()[1].invoke({"ref": hit.ref}, CONFIG)


@pytest.mark.parametrize(
    "text",
    [
        f"My key is ssh-rsa {DATA[100:816]} ming@home",
        "START" + "x" * 5_000 + "END1",
        "-" * 2_000,
        "".join(random.Random(0).choices("ACGT", k=5_000)),
        "31415926535" * 200,
        "豆子要在五月播種。" * 300,
        "\n".join(f"src/components/Button{n}/index" for n in range(200)),
        "\n".join(
            f"src/main/java/com/acme/Shop/catalogue/SeedLists/vegetables/Row{n}" for n in range(99)
        ),
    ],
    ids=range(8),
)
def test_what_only_looks_dense_stays(text):
    assert without_base64(text) == text


def test_a_checksum_in_an_unknown_block_stays():
    block = {"type": "x", "sha256": RAW[100:132].hex()}
    assert readable(block) == block


def test_bedrocks_own_reasoning_is_not_searched(open_memory):
    memory = open_memory()
    thought = {"reasoningContent": {"reasoningText": {"text": "Leeks?", "signature": "Eo8B"}}}
    memory.add(["Well?", AIMessage([thought, {"text": "Beans."}])], thread_id="t")
    assert memory.search("leeks", thread_id="t") == []
    assert memory.search("beans", thread_id="t")


def test_what_is_readable_in_an_unknown_block_stays():
    block = {
        "type": "x",
        "signature": "def sow(seed)",
        "of": {"signature": "Eo8B", "url": "a.example"},
    }
    assert readable(block) == {
        "type": "x",
        "signature": "def sow(seed)",
        "of": {"url": "a.example"},
    }


@given(
    st.integers(800, 3_000),
    st.sampled_from(["b64encode", "urlsafe_b64encode", "encodebytes", "b16encode"]),
)
def test_the_words_around_encoded_data_stay(size, encoding):
    data = getattr(base64, encoding)(random.Random(size).randbytes(size)).decode().strip()
    before, _, after = without_base64(f"Saved as {data}\nand sent.").partition(" characters of ")
    assert (before.rstrip("0123456789"), after) == ("Saved as [", "encoded data]\nand sent.")
