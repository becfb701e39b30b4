"""The notebooks run with no key and no network, and what they say is so."""

import json
import os
import re
import shutil
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient

from tests.support.openai_server import OpenAIServer, calls
from tests.support.vocabularies import encodings

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).parents[1] / "notebooks"
NAMES = sorted(path.stem for path in FOLDER.glob("*.ipynb"))
SWITCH = "MODEL = None"
FIGURES = {
    "1_rolling_window": 2,
    "2_checkpointer": 1,
    "3_recall_and_facts": 1,
    "5_long_tool_loop": 1,
}

WATCH_NETWORK = """
import sys
reached = set()
sys.addaudithook(lambda event, args: event == "socket.getaddrinfo" and reached.add(args[0]))
"""
# Each runs after its notebook's last cell, on that notebook's variables.
CLAIMS = {
    "1_rolling_window": """
assert max(sent) <= LIMIT < whole[-1] / 2 and sent[0] > whole[0]
assert "<summary" not in before[0].text and "<summary" in after[0].text
assert [m.type for m in after[1:]] == ["human", "ai", "tool"]
assert after[2].tool_calls[0]["id"] == after[3].tool_call_id
assert all(m.text != questions[0] for m in windows[-1])
assert questions[0] in windows[-1][-1].text
assert [m.text for m in history if m.type == "human"][:-1] == questions
assert [m.text for m in history if m.type == "tool"] == [
    forecast.invoke({"town": towns[day // 4], "day": day}) for day in range(1, 31)
]
""",
    "2_checkpointer": """
assert state[0].type == "system" and len(state) < 14
assert not any("peanuts" in m.text for m in state[1:])
""",
    "3_recall_and_facts": """
assert set(strengths["Is allergic to peanuts."].values()) == {1}
sourdough, cat = strengths["Is learning to bake sourdough."], strengths["養了一隻貓，名叫麻糬。"]
assert [round(sourdough[day], 6) for day in (7, 37, 67)] == [1, 0.5, 0.25]
assert cat[49] == cat[126] == 1 and cat[44] < cat[79] < cat[156]
assert (max(strengths["Lives in Taipei."]), min(strengths["住在台南。"])) == (97, 98)
assert "住在台南" in context.messages[0].text and "Taipei" not in context.messages[0].text
assert "2025-02-24" in context.messages[-1].text and "陳醫師" in context.messages[-1].text
assert [m.text for m in other.messages] == ["麻糬的獸醫是誰？"]
assert "2025-07-05" in context.messages[-1].text
""",
    "4_import_export_erase": """
text = "".join(page.extract_text() for page in pdf.pages)
assert "Kamogawa" in text and "潤餅" in text and "June" not in text
""",
    "5_long_tool_loop": """
assert len(sent) == len(whole) == 35 and max(sent) <= LIMIT < whole[-1] / 2
assert [m.tool_calls for m in windows[first] if m.type == "ai"] == [
    m.tool_calls for m in messages[1 : 2 * first : 2]
]
assert [m.text for m in closing[1:4]] == [m.text for m in messages[:3]]
assert closing[2].tool_calls == messages[1].tool_calls
assert ["CHG-48213" in m.text for m in closing] == [True] + [False] * (len(closing) - 1)
""",
    "6_own_graph": """
assert sum("Lithium" in str(w) or "Cobalt" in str(w) for w in windows) == 2
assert not any("Lithium" in str(w) and "Cobalt" in str(w) for w in windows)
assert "When do I get my refund?" in windows[-1][-1].text
""",
}
# Patterns that the printed output holds, in this order.
PRINTS = {
    "1_rolling_window": ["Tools run: forecast", "the archive all 124"],
    "2_checkpointer": [
        "the archive 28",
        r"Approve\? Book the garden room",
        r"Waiting at: \('approve',\)",
        "Book the garden room.\n.*\n.*Yes, it is yours",
        "Book the rooftop room.\n.*\n.*mind the stairs",
        r"garden → \[\]\nrooftop → \['Book the rooftop room.'\]\npeanuts → \['My daughter",
    ],
    "3_recall_and_facts": [
        "from day-14, day-49, day-126",
        "replaced 'Lives in Taipei.' on 14 April",
        r"sourdough → .*18 hours.*strength 0\.02",
        r"疫苗 → .*陳醫師.*\n兽医 → .*陳醫師.*\nvaccine → \[\]",
        "2025-04-14  我上週搬到台南了。",
        r"excerpt  2025-01-13  I started baking.*18 hours.*\(thread day-7\)",
        r"excerpts: \[\], missing: 2",
    ],
    "4_import_export_erase": [
        r"Imported\(threads=2, messages=6",
        r"Imported\(threads=0, messages=0",
        r"expire\?\n  2024-03-04  kyoto  My passport expires on 9 November.*\n(?!.*June)",
        "花生\n  2024-06-15  night-market",
        r"\['Is vegetarian.', '對花生過敏。'\]",
        r"before: True\nErased\(threads=2, messages=6, summaries=0, facts=2, .*\n.*after: False",
        r"ming \[\] \[\]\nalex \['My passport expires in June.'\]",
    ],
    "6_own_graph": [
        "Which desk",
        r"Passages: Refunds take five days.*And my parcel",
        r"History: \['When do I get my refund\?', 'And my parcel\?'\]",
        "Messages in the history: 2",
        r"Paused before: \('answer',\)",
    ],
    "5_long_tool_loop": [
        r"Patched web-01.*cleared.*archive:7",
        r"open_ticket\(\) → ticket_id: CHG-48213",
        "before read_memory: False\n.*after it: True",
        "Closed CHG-48213: Warning: the disk is nearly full.",
        "the request +True +False\nthe plan +True +False\nthe ticket's id +True +False",
    ],
}


def read(name):
    return nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)


def run(notebook, tmp_path, checks, **environment):
    folder = shutil.copytree(FOLDER, tmp_path / "notebooks")
    code = nbformat.v4.new_code_cell
    notebook.cells = [code(WATCH_NETWORK), *notebook.cells, code(checks)]
    # With no folder to find others in, the kernel is this interpreter's own.
    kernel = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    environment["IPYTHONDIR"] = str(tmp_path / "ipython")
    client = NotebookClient(notebook, km=kernel, timeout=120)
    return client.execute(cwd=folder, env=os.environ | environment, cleanup_kc=True)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def printed(notebook):
    return "".join(
        output.text if "text" in output else output.get("data", {}).get("text/plain", "") + "\n"
        for output in outputs(notebook)
    )


def warnings(notebook):
    found = [output.text for output in outputs(notebook) if output.get("name") == "stderr"]
    return [text for text in found if "building the font cache" not in text]


def check_outputs(name, notebook):
    assert warnings(notebook) == []
    figures = [output for output in outputs(notebook) if "image/png" in output.get("data", {})]
    assert len(figures) == FIGURES.get(name, 0)
    text = printed(notebook)
    assert re.findall(r"(?<![\w<])/\w+/\S*|\b[A-Z]:\\\S*", text) == []
    for pattern in PRINTS[name]:
        found = re.search(pattern, text)
        assert found, f"{pattern} is not in:\n{text}"
        text = text[found.end() :]


@pytest.fixture(params=["no vocabulary", "cached vocabulary"])
def tiktoken_cache(request, tmp_path, monkeypatch):
    """Tokens are counted exactly if tiktoken has a vocabulary on disk, and else estimated."""
    if request.param == "cached vocabulary":
        encodings()
    else:
        monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path / "empty"))


@pytest.mark.usefixtures("tiktoken_cache")
@pytest.mark.parametrize("name", NAMES)
def test_a_notebook_runs_offline_and_shows_what_it_says(name, tmp_path):
    check_outputs(name, run(read(name), tmp_path, f"{CLAIMS[name]}\nassert not reached, reached"))


@pytest.mark.parametrize("name", NAMES)
def test_a_notebook_is_saved_with_the_outputs_of_one_clean_run(name):
    notebook = read(name)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert "What is scripted" in notebook.cells[0].source
    check_outputs(name, notebook)


def answer(body):
    if "response_format" in body:
        return json.dumps({"facts": [{"text": "A fact from the server.", "sources": [1]}]})
    can_patch = any(tool["function"]["name"] == "patch" for tool in body.get("tools", []))
    if can_patch and sum(message["role"] == "tool" for message in body["messages"]) < 3:
        return calls(("patch", {"server": "web-01"}))
    return "Some words from the server, which go on for as long as a short reply does. " * 2


@pytest.mark.usefixtures("tiktoken_cache")
@pytest.mark.parametrize("name", NAMES)
def test_one_cell_switches_a_notebook_to_a_real_model(name, tmp_path):
    notebook = read(name)
    (switch,) = [cell for cell in notebook.cells if SWITCH in cell.source]
    switch.source = switch.source.replace(SWITCH, 'MODEL = "openai:loopback"')
    with OpenAIServer() as server:
        server.always["loopback"] = answer
        checks = "assert reached == {'127.0.0.1'}, reached"
        run(notebook, tmp_path, checks, OPENAI_BASE_URL=server.url, OPENAI_API_KEY="none")
    assert (server.refused, warnings(notebook)) == ([], [])
    assert "from the server" in printed(notebook)
    assert "extractive" not in printed(notebook)
