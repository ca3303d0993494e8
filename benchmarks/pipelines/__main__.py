"""Race the pipelines against NumPy, numba, XLA and Inductor, and print a Markdown table.

    python -m benchmarks.pipelines [NAME ...] [--elements 1000000] [--peers numpy numba]

Each system has a process of its own, and arrays that are its own already. They take turns for three
rounds, and each keeps its best call. Every result is checked against NumPy's.
"""

import argparse
import contextlib

import numpy as np

import fusewright as fw
from benchmarks import contest
from benchmarks.isolation import Worker
from benchmarks.pipelines import for_numpy
from benchmarks.pipelines.timing import seconds

PEERS = {"numpy": "NumPy", "numba": "numba", "xla": "XLA", "inductor": "Inductor"}
ROUNDS = 3


def main():
    parser = argparse.ArgumentParser(
        "python -m benchmarks.pipelines",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--elements", type=int, default=10**6)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in for_numpy.NAMES]:
        parser.error(f"no pipeline is named {unknown[0]}. There are: {', '.join(for_numpy.NAMES)}")

    contest.print_header(*map(PEERS.get, options.peers), "fusewright", "Best peer / ours")
    ratios = {}
    with contextlib.ExitStack() as stack:
        workers = {
            system: stack.enter_context(contextlib.closing(Worker(fw.stats, 180)))
            for system in (*options.peers, "ours")
        }
        for name in options.names or for_numpy.NAMES:
            rounds = [
                [each(seconds, system, name, options.elements) for system, each in workers.items()]
                for _ in range(ROUNDS)
            ]
            *peers, ours = times = np.min(rounds, 0)
            ratios[name] = min(peers) / ours
            cells = (f"{time * 1e3:.2f}" if np.isfinite(time) else "" for time in times)
            contest.print_row(f"`{name}`", *cells, f"{ratios[name]:.2f}x")
    print("\nTimes are in milliseconds.")
    contest.print_mean("Best peer / ours", ratios)


if __name__ == "__main__":
    main()
