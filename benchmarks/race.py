"""Time fusewright against NumPy, PyTorch eager, XLA, Inductor, numba and numexpr.

From the repository's root:

    pip install '.[bench]'
    python -m benchmarks.race --chart docs/images/race.svg
    python -m benchmarks.race --races 256x1024 1000x12:float64 --only softmax rope

A time is that of a whole warm call: dispatch, allocation of the results, and kernels. Each system
has a process of its own, so thread pools do not interfere. On each workload the systems take turns
for several rounds, so a busy spell of the machine reaches them all, and each keeps its best round.
Every result is checked against NumPy in float64. The exit code is 1 if fusewright fails anywhere.
"""

import argparse
import contextlib
import functools
import importlib.metadata
import importlib.util
import math
import multiprocessing
import operator
import os
import re
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field

from benchmarks import worker
from benchmarks.systems import SYSTEMS
from benchmarks.workloads import WORKLOADS, make_arguments

OURS = "fusewright"
PEERS = [system for system in SYSTEMS if system != OURS]
ROUNDS = 3
PAUSE_SECONDS = 0.03
"""Idle worker threads spin for a while. This lets them fall asleep before the next turn."""

RACES = ["8x64", "256x1024", "4096x4096", "256x1024:float64", "256x1024:float16"]
DTYPES = ["float32", "float64", "float16", "bfloat16"]


@dataclass(slots=True)
class Heat:
    """One workload at one size. A system has its two times in seconds, a failure, or neither."""

    first_call: dict[str, float] = field(default_factory=dict)
    warm_call: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def ratio(self):
        """The best peer's time over ours, or None if either is missing."""
        peers = [seconds for system, seconds in self.warm_call.items() if system != OURS]
        return min(peers) / self.warm_call[OURS] if peers and OURS in self.warm_call else None


@contextlib.contextmanager
def processes_for(systems):
    with contextlib.ExitStack() as stack:
        os.environ["FUSEWRIGHT_CACHE_DIR"] = stack.enter_context(tempfile.TemporaryDirectory())
        spawn = multiprocessing.get_context("spawn")
        yield {system: stack.enter_context(ProcessPoolExecutor(1, spawn)) for system in systems}


def run_heat(processes, name, draw, dtype):
    heat = Heat()
    for system, process in processes.items():
        try:
            loading = process.submit(worker.load, system, name, draw, dtype, system == OURS)
            if seconds := loading.result():
                heat.first_call[system] = seconds
        except Exception as error:  # Inductor without a C++ compiler, say. The others race on.
            heat.failures[system] = f"{type(error).__name__}: {error}".splitlines()[0]
    for _ in range(ROUNDS):
        for system in heat.first_call:
            time.sleep(PAUSE_SECONDS)
            seconds = processes[system].submit(worker.take_turn).result()
            heat.warm_call[system] = min(seconds, heat.warm_call.get(system, math.inf))
    return heat


def race(processes, names, size, dtype):
    """Print one Markdown table, a row at a time. Return the heat of each workload."""
    print(f"\n## {title(size, dtype)}\n")
    print_row("workload, µs", [*processes, "best peer / ours"])
    print_row("---", ["---:"] * (len(processes) + 1))
    heats = {}
    for name in names:
        draw = functools.partial(make_arguments, name, *size)
        heats[name] = run_heat(processes, name, draw, dtype)
        print_heat(name, heats[name], processes)

    def summary(calls, combine):
        """A geometric mean for each system, over the workloads that both it and we have run."""
        for system in processes:
            values = [combine(x[system], x[OURS]) for x in calls if system in x and OURS in x]
            yield f"{statistics.geometric_mean(values):,.2f}" if values else ""

    warm, first = zip(*((x.warm_call, x.first_call) for x in heats.values()), strict=True)
    print_row("theirs / ours", [*summary(warm, operator.truediv), ""])
    print_row("first call, ms", [*summary(first, lambda seconds, _: seconds * 1e3), ""])
    if ratios := {name: heat.ratio for name, heat in heats.items() if heat.ratio}:
        worst = min(ratios, key=ratios.get)
        print(
            f"\nBest peer / ours, geometric mean: {statistics.geometric_mean(ratios.values()):.2f}x"
            f" over {len(ratios)} workloads. Worst: {ratios[worst]:.2f}x, on {worst}."
        )
    for name, heat in heats.items():
        for system, failure in heat.failures.items():
            print(f"\n- {system} failed on {name}: {failure}")
    return heats


def title(size, dtype):
    return f"{size[0]} x {size[1]}, {dtype}"


def print_heat(label, heat, systems):
    cells = dict.fromkeys(systems, "") | dict.fromkeys(heat.failures, "failed")
    cells |= {system: f"{seconds * 1e6:,.1f}" for system, seconds in heat.warm_call.items()}
    print_row(label, [*cells.values(), f"{heat.ratio:.2f}x" if heat.ratio else ""])


def print_row(label, cells):
    padded = [cell.rjust(11) for cell in cells[:-1]]
    print(f"| {label:<18} | {' | '.join(padded)} | {cells[-1]:>16} |", flush=True)


def print_setting(systems):
    # Imported here, since every worker imports this module.
    from fusewright import get_num_threads
    from fusewright.targets import host_target

    packages = dict.fromkeys(SYSTEMS[system].package for system in systems)
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    print(f"{versions}. CPU: {host_target().cpu}. Threads: {get_num_threads()}.")
    print("The first call includes compiling. Our disk cache starts empty; Inductor keeps its own.")


def parse_race(text):
    match = re.fullmatch(rf"(\d+)x(\d+)(?::({'|'.join(DTYPES)}))?", text)
    # The stencils need an interior.
    if not match or min(int(match[1]), int(match[2])) < 3:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not ROWSxCOLUMNS[:DTYPE], with sizes from 3 and one of {DTYPES}"
        )
    return (int(match[1]), int(match[2])), match[3] or DTYPES[0]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    races = list(map(parse_race, RACES))
    parser.add_argument("--races", nargs="+", type=parse_race, default=races, metavar="RxC[:DTYPE]")
    parser.add_argument("--chart", metavar="FILE.svg")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, metavar="WORKLOAD")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    options = parser.parse_args()

    peers = [peer for peer in options.peers if importlib.util.find_spec(SYSTEMS[peer].package)]
    print_setting([*peers, OURS])
    if absent := [peer for peer in options.peers if peer not in peers]:
        print(f"Not installed, so left out: {', '.join(absent)}. The `bench` extra has them.")
    results = {}
    for size, dtype in options.races:
        with processes_for([*peers, OURS]) as processes:
            results[title(size, dtype)] = race(processes, options.only or WORKLOADS, size, dtype)
    if options.chart:
        from benchmarks import chart

        ratios = {
            key: {name: heat.ratio for name, heat in heats.items() if heat.ratio}
            for key, heats in results.items()
        }
        chart.draw(ratios, options.chart)
    return int(any(OURS in heat.failures for heats in results.values() for heat in heats.values()))


if __name__ == "__main__":
    sys.exit(main())
