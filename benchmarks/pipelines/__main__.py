"""Race the pipelines against NumPy, numba, XLA and Inductor, and print a Markdown table.

    python -m benchmarks.pipelines [NAME ...] [--elements 1000000] [--peers numpy numba]

Each system has a process of its own, and arrays that are its own already. They take turns for three
rounds, and each keeps its best call. Every result is checked against NumPy's.
"""

import argparse
import contextlib
import functools
import importlib
import timeit

import numpy as np

import fusewright as fw
from benchmarks import contest
from benchmarks.isolation import Worker
from benchmarks.pipelines import for_numpy

PEERS = {"numpy": "NumPy", "numba": "numba", "xla": "XLA", "inductor": "Inductor"}
ROUNDS, CALLS = 3, 7


@functools.lru_cache(1)
def bound(system, name, count):
    """A call that returns when its work is done, or None if the system has no such pipeline."""
    np.empty(31 << 20, np.uint8)  # Once glibc has freed this, temporaries cost no page faults.
    arrays = for_numpy.arguments(name, count)
    expected = getattr(for_numpy, name)(*arrays)
    module = f"benchmarks.pipelines.for_{'numpy' if system == 'ours' else system}"
    if not (function := getattr(importlib.import_module(module), name, None)):
        return None
    if system == "ours":
        function = fw.jit(function, strict=True)
    elif system == "inductor":
        import torch

        function, arrays = torch.compile(function), list(map(torch.tensor, arrays))
    elif system == "xla":
        import jax

        compiled, arrays = jax.jit(function), list(map(jax.device_put, arrays))

        def function(*arrays):
            return compiled(*arrays).block_until_ready()

    np.testing.assert_allclose(function(*arrays), expected, rtol=1e-3, atol=1e-4)
    return functools.partial(function, *arrays)


def seconds(system, name, count):
    call = bound(system, name, count)
    return min(timeit.repeat(call, number=1, repeat=CALLS)) if call else float("inf")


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
