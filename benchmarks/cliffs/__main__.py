"""Time random programs against their uncompiled code, and shrink those that lose.

From the repository's root:

    python -m benchmarks.cliffs 0 2000
    python -m benchmarks.cliffs 0 200 --library numpy --shrink 5
    python -m benchmarks.cliffs --seeds 17 52

Seeds are counted from the first number, until so many draws have taken 20 us or more uncompiled.
One in three is PyTorch's. Each core compiles a few draws, and then they are timed one at a time.
"""

import argparse
import contextlib
import itertools
import os
import statistics
from concurrent.futures import ThreadPoolExecutor

import fusewright as fw
from benchmarks.cliffs import draws
from benchmarks.cliffs.jobs import LOSING, prepare, shrink, time_ready
from benchmarks.isolation import Failure, Worker, temporary_caches

CLIFF = 0.7
_BATCH, _SECONDS = 6, 120


def run(workers, seeds, library, failures):
    """Yields a result for each of the seeds that takes long enough."""

    def prepare_batch(worker, batch):
        for seed in batch:
            try:
                worker(prepare, seed, library or ("numpy" if seed % 3 else "torch"))
            except Failure as failure:
                failures[seed] = failure

    with ThreadPoolExecutor(len(workers)) as threads:
        while batch := list(itertools.islice(seeds, _BATCH * len(workers))):
            shares = [batch[at :: len(workers)] for at in range(len(workers))]
            list(threads.map(prepare_batch, workers, shares))
            for worker in workers:
                yield from worker(time_ready)


def print_results(title, results):
    print(f"\n{title}\n\n| Seed | Speed | Of the roofline | µs | Draw |\n|--:|--:|--:|--:|---|")
    for seed, given, times in results:
        cells = f"{times.speed:.2f}x | {_share(times):.0%} | {times.compiled * 1e6:.0f}"
        print(f"| {seed} | {cells} | {draws.describe(given)} |", flush=True)


def _share(times):
    return (times.roofline + times.entry) / times.compiled


def print_summary(title, speeds):
    if speeds:
        holding = sum(x >= LOSING for x in speeds) / len(speeds)
        print(
            f"| {title} | {len(speeds)} | {statistics.geometric_mean(speeds):.2f}x | {holding:.1%} "
            f"| {sum(x < CLIFF for x in speeds)} | {min(speeds):.2f}x |"
        )


def report(results, count):
    print(f"| | Draws | Mean | At {LOSING}x or better | Below {CLIFF}x | Lowest |")
    print("|---|" + "--:|" * 5)
    print_summary("All", [x.times.speed for x in results])
    for library in draws.LIBRARIES:
        print_summary(library, [x.times.speed for x in results if x.draw.library == library])
    bare = [x.times.plain / x.times.compiled for x in results if x.times.entry]
    print_summary("torch, with no allowance for entering `torch.compile`", bare)
    print_results("Slowest against the uncompiled code", results[:count])
    by_share = sorted(results, key=lambda x: _share(x.times))
    print_results("Furthest from the roofline", by_share[: count // 4])
    if differing := [x for x in results if not x.times.agrees]:
        print_results("RESULTS DIFFER", differing)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("first", type=int, nargs="?", default=0, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=200, help="how many draws to time")
    parser.add_argument("--seeds", type=int, nargs="+", help="time these instead")
    parser.add_argument("--library", choices=draws.LIBRARIES)
    parser.add_argument("--worst", type=int, default=10, metavar="N", help="list so many")
    parser.add_argument("--shrink", type=int, default=0, metavar="N", help="shrink so many losers")
    options, failures = parser.parse_args(), {}
    with temporary_caches(), contextlib.ExitStack() as stack:
        workers = [
            stack.enter_context(contextlib.closing(Worker(fw.stats, _SECONDS)))
            for _ in range(min(os.cpu_count(), 8))
        ]
        seeds = iter(options.seeds or itertools.count(options.first))
        found = run(workers, seeds, options.library, failures)
        results = sorted(itertools.islice(found, options.count), key=lambda x: x.times.speed)
        report(results, options.worst)
        if losers := [x for x in results[: options.shrink] if x.times.speed < LOSING]:
            print_results("Shrunk", (workers[0](shrink, x) for x in losers))
    for seed, failure in failures.items():
        print(f"\nSeed {seed} FAILED: {failure}")
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
