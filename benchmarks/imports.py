"""How fast, and in how much memory, large files are imported and exported.

python -m benchmarks.imports [DATA] [--megabytes 500]

With a data folder, the generated exports are filled with the sentences of its recall/*.jsonl.
"""

import argparse
import itertools
import json
import multiprocessing
import random
import resource
import string
import sys
import tempfile
import time
import uuid
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

MB = 10**6
SMALL = 20
"""The other formats, and the exports, are measured at this fraction of the size."""


def sentences(folder, chance):
    """Return real sentences, or else made-up ones whose words follow Zipf's law."""
    if folder:
        return [
            message["content"]
            for file in sorted(Path(folder, "recall").glob("*.jsonl"))
            for line in file.read_bytes().splitlines()
            for thread in json.loads(line)["threads"]
            for message in thread["messages"]
        ]
    letters, hanzi = string.ascii_lowercase, [chr(0x4E00 + n) for n in range(3_000)]
    words = ["".join(chance.choices(letters, k=chance.randint(2, 9))) for _ in range(30_000)]
    made = []
    for joiner, items, count in ((" ", words, 16_000), ("", hanzi, 4_000)):
        weights = list(itertools.accumulate(1 / rank for rank in range(1, len(items) + 1)))
        made += [
            joiner.join(chance.choices(items, cum_weights=weights, k=20)) for _ in range(count)
        ]
    return made


def chats(pool, chance):
    """Yield conversations of (id, role, text, time): short questions, and longer answers."""
    for began in itertools.count(1_700_000_000, 3_600):
        roles = [("user", 2), ("assistant", 14)] * chance.randint(1, 20)
        yield [
            (
                str(uuid.UUID(int=chance.getrandbits(128))),
                role,
                " ".join(chance.choices(pool, k=chance.randint(1, most))),
                began + 30 * number,
            )
            for number, (role, most) in enumerate(roles)
        ]


def as_chatgpt(chat):
    keys = [None, *(key for key, *_ in chat)]
    mapping = {
        key: {
            "id": key,
            "parent": keys[number],
            "children": keys[number + 2 : number + 3],
            "message": {
                "id": key,
                "author": {"role": role, "name": None, "metadata": {}},
                "create_time": at,
                "content": {"content_type": "text", "parts": [text]},
                "status": "finished_successfully",
                "metadata": {"model_slug": "gpt-4o", "citations": [], "parent_id": keys[number]},
                "recipient": "all",
            },
        }
        for number, (key, role, text, at) in enumerate(chat)
    }
    return {"id": keys[1], "title": "A chat", "current_node": keys[-1], "mapping": mapping}


def as_claude(chat):
    messages = [
        {
            "uuid": key,
            "sender": "human" if role == "user" else role,
            "text": text,
            "content": [{"type": "text", "text": text}],
            "created_at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(at)),
        }
        for key, role, text, at in chat
    ]
    return {"uuid": chat[0][0], "name": "A chat", "chat_messages": messages}


def as_claude_code(chats):
    """Yield the lines of one endless session."""
    parent = None
    for key, role, text, at in itertools.chain.from_iterable(chats):
        yield {
            "type": role,
            "sessionId": "session",
            "uuid": key,
            "parentUuid": parent,
            "timestamp": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(at)),
            "message": {"id": key, "role": role, "content": [{"type": "text", "text": text}]},
        }
        parent = key


def fill(path, values, size):
    """Write values until the file has the size: as JSON Lines, or as a list on one line."""
    opening, between, closing = ("", "\n", "\n") if path.suffix == ".jsonl" else "[,]"
    with path.open("w") as out:
        written = out.write(opening + json.dumps(next(values)))
        while written < size:
            written += out.write(between + json.dumps(next(values)))
        out.write(closing)
    return path


def step(database, call, path):
    """Run one call. Return its result, its CPU seconds, the index's part of those, and peak MB."""
    from langmem_rolling import RollingMemory
    from langmem_rolling.recall import index

    add, indexing = index.add, []

    def timed_add(*arguments):
        start = time.process_time()
        add(*arguments)
        indexing.append(time.process_time() - start)

    index.add = timed_add
    with RollingMemory(database=str(database)) as memory:
        start = time.process_time()
        result = getattr(memory, call)(path, user_id="reader")
        cpu = time.process_time() - start
    unit = 1 if sys.platform == "darwin" else 1024
    return (
        result,
        cpu,
        sum(indexing),
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / MB,
    )


def measure(label, database, call, path, messages=None, size=None):
    """Print the row of a call that is made in a fresh process. Return its count of messages."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result, cpu, indexing, peak = pool.submit(step, database, call, path).result()
    if call == "import_file" and (result.skipped or bool(result.messages) == bool(messages)):
        raise SystemExit(f"{label}: unexpected result {result}")
    messages = messages or result.messages
    print(
        f"| {label} | {(size or path.stat().st_size) / MB:,.0f} | {messages:,} "
        f"| {messages / cpu:,.0f} | {indexing / messages * 1e6:,.0f} "
        f"| {(cpu - indexing) / messages * 1e6:,.0f} | {peak:.0f} |",
        flush=True,
    )
    return messages


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?")
    parser.add_argument("--megabytes", type=int, default=500)
    options = parser.parse_args()
    size, chance = options.megabytes * MB, random.Random(0)
    source = chats(sentences(options.data, chance), chance)

    print("| work | file, MB | messages | messages a second | index, µs | the rest, µs | peak MB |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        path = fill(folder / "chatgpt.json", map(as_chatgpt, source), size)
        count = measure("import ChatGPT's JSON", folder / "1.db", "import_file", path)
        measure("the same again", folder / "1.db", "import_file", path, count)

        path = fill(folder / "conversations.json", map(as_claude, source), size // SMALL)
        zipped = folder / "claude.zip"
        with zipfile.ZipFile(zipped, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.write(path, path.name)
        unpacked = path.stat().st_size
        count = measure(
            "import Claude's ZIP", folder / "2.db", "import_file", zipped, size=unpacked
        )
        for suffix in ("txt", "md", "pdf", "jsonl"):
            path = folder / f"memory.{suffix}"
            measure(f"export that as `.{suffix}`", folder / "2.db", "export", path, count)
        measure("import that `.jsonl`", folder / "3.db", "import_file", path)

        loose = ({"role": role, "content": text} for chat in source for _, role, text, _ in chat)
        path = fill(folder / "thread.jsonl", loose, size // SMALL)
        count = measure("import one thread, a message a line", folder / "4.db", "import_file", path)
        measure("the same again", folder / "4.db", "import_file", path, count)

        path = fill(folder / "session.jsonl", as_claude_code(source), size // 5)
        measure("import one session of Claude Code", folder / "6.db", "import_file", path)

        pairs = ({"messages": [next(loose), next(loose)]} for _ in itertools.count())
        path = fill(folder / "pairs.jsonl", pairs, size // SMALL)
        measure("import threads of two messages", folder / "5.db", "import_file", path)


if __name__ == "__main__":
    main()
