"""Random sequences of turns, overlaps, edits and erasures: does any lose or leak a message?

python -m benchmarks.orderings [--sqlite 5000] [--postgres 1000] [--first-seed 1000] [--echoing]
"""

import argparse
import logging
import sys
import traceback

from benchmarks.backends import BACKENDS, empty, heading, own_server, row
from tests.support.echoing import Echoing
from tests.support.sequences import Sequence


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sqlite", type=int, default=5_000)
    parser.add_argument("--postgres", type=int, default=1_000)
    parser.add_argument("--first-seed", type=int, default=1_000)
    parser.add_argument("--echoing", action="store_true", help="models repeat all that they see")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    heading("Orderings", "back end", "sequences", "runs", "failed")
    with own_server() as server:
        for backend, count in zip(BACKENDS, (options.sqlite, options.postgres), strict=True):
            runs = failed = 0
            for seed in range(options.first_seed, options.first_seed + count):
                with empty(backend, server) as location:
                    sequence = (Echoing if options.echoing else Sequence)(seed, location)
                    try:
                        sequence.play()
                    except Exception:
                        failed += 1
                        traceback.print_exc(file=sys.stderr)
                    runs += sequence.runs
            row(backend, count, runs, failed)


if __name__ == "__main__":
    main()
