"""Does PostgreSQL recall what SQLite does?

python -m benchmarks.parity DATA

The rows with embeddings need the `local` extra.
"""

import sys
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean

from langchain_core.embeddings import Embeddings

from benchmarks.backends import BACKENDS, empty, heading, own_server, row
from benchmarks.recall_data import USER, History, Remembering, data_sets
from langmem_rolling import RollingMemory


def top_tens(location: str, history: History, embeddings: Embeddings | None) -> list[list[str]]:
    now = history.now
    with RollingMemory(database=location, embeddings=embeddings, clock=lambda: now) as memory:
        history.archive(memory)
        searches = (memory.search(q["question"], user_id=USER) for q in history.questions)
        return [[str(hit.message.id) for hit in hits] for hits in searches]


def main(folder: Path) -> None:
    embedders = {"keywords": None}
    if find_spec("onnxruntime"):
        embedders['`"local"`'] = Remembering()
    heading("R@10 on each back end", "data", "recall by", *BACKENDS, "same ten, in the same order")
    with own_server() as server:
        for name, histories in data_sets(folder):
            evidence = [set(q["evidence"]) for history in histories for q in history.questions]
            for kind, embeddings in embedders.items():
                found: dict[str, list[list[str]]] = {backend: [] for backend in BACKENDS}
                for history in histories:
                    for backend in BACKENDS:
                        with empty(backend, server) as location:
                            found[backend] += top_tens(location, history, embeddings)
                shares = [
                    fmean(len(e & set(ids)) / len(e) for e, ids in zip(evidence, tops, strict=True))
                    for tops in found.values()
                ]
                same = fmean(a == b for a, b in zip(*found.values(), strict=True))
                row(name, kind, *(f"{100 * share:.1f}" for share in shares), f"{same:.1%}")


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
