"""Time fusewright against NumPy, PyTorch eager, XLA and Inductor, and print Markdown tables.

From the repository's root:

    pip install '.[bench]'
    python -m benchmarks.race --sizes 256x1024 --only softmax rope

A time is that of a whole warm call: dispatch, allocation of the results, and kernels. Each system
has a process of its own, so thread pools do not interfere. On each workload the systems take turns
for several rounds, so a busy spell of the machine reaches them all, and each keeps its best round.
Every result is checked against NumPy in float64. The exit code is 1 if fusewright fails anywhere.
"""

import argparse
import contextlib
import importlib.metadata
import importlib.util
import math
import multiprocessing
import re
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field

from benchmarks import worker
from benchmarks.systems import SYSTEMS
from benchmarks.workloads import WORKLOADS

OURS = "fusewright"
PEERS = [system for system in SYSTEMS if system != OURS]
ROUNDS = 3
PAUSE_SECONDS = 0.03
"""Idle worker threads spin for a while. This lets them fall asleep before the next turn."""

# In epsilons. A peer is allowed more, since ruling one out for a sloppy sum would flatter us.
OUR_TOLERANCE, PEER_TOLERANCE = 500, 50_000


@dataclass(slots=True)
class Heat:
    """One workload at one size. A system has either its two times, in seconds, or a failure."""

    first_call: dict[str, float] = field(default_factory=dict)
    warm_call: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def ratio(self):
        """The best peer's time over ours, or None if either is missing."""
        peers = [seconds for system, seconds in self.warm_call.items() if system != OURS]
        return min(peers) / self.warm_call[OURS] if peers and OURS in self.warm_call else None


def run_heat(processes, name, size):
    heat = Heat()
    for system, process in processes.items():
        tolerance = OUR_TOLERANCE if system == OURS else PEER_TOLERANCE
        try:
            loading = process.submit(worker.load, system, name, size, tolerance)
            heat.first_call[system] = loading.result()
        except Exception as error:  # Inductor without a C++ compiler, say. The others race on.
            heat.failures[system] = f"{type(error).__name__}: {error}".splitlines()[0]
    for _ in range(ROUNDS):
        for system in heat.first_call:
            time.sleep(PAUSE_SECONDS)
            seconds = processes[system].submit(worker.take_turn).result()
            heat.warm_call[system] = min(seconds, heat.warm_call.get(system, math.inf))
    return heat


def race(processes, names, size):
    """Print the table of one size, a row at a time. Return whether fusewright never failed."""
    print(f"\n## {size[0]} x {size[1]}\n")
    print_row("workload, µs", [*processes, "best peer / ours"])
    print_row("---", ["---:"] * (len(processes) + 1))
    heats = {}
    for name in names:
        heat = heats[name] = run_heat(processes, name, size)
        times = [
            f"{heat.warm_call[system] * 1e6:,.1f}" if system in heat.warm_call else "failed"
            for system in processes
        ]
        print_row(name, [*times, f"{heat.ratio:.2f}x" if heat.ratio else ""])

    # Columns can be compared only over the rows that every one of them has.
    if complete := [heat for heat in heats.values() if not heat.failures]:
        mean = statistics.geometric_mean
        warm = [mean(heat.warm_call[system] for heat in complete) for system in processes]
        first = [mean(heat.first_call[system] for heat in complete) for system in processes]
        print_row("geometric mean", [*(f"{seconds * 1e6:,.1f}" for seconds in warm), ""])
        print_row("first call, ms", [*(f"{seconds * 1e3:,.1f}" for seconds in first), ""])
    if ratios := {name: heat.ratio for name, heat in heats.items() if heat.ratio}:
        worst = min(ratios, key=ratios.get)
        print(
            f"\nBest peer / ours, geometric mean: {statistics.geometric_mean(ratios.values()):.2f}x"
            f" over {len(ratios)} workloads. Worst: {ratios[worst]:.2f}x, on {worst}."
        )
    for name, heat in heats.items():
        for system, failure in heat.failures.items():
            print(f"\n- {system} failed on {name}: {failure}")
    return not any(OURS in heat.failures for heat in heats.values())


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
    print("The first call includes compiling, or reading a system's own disk cache if it is warm.")


def parse_size(text):
    match = re.fullmatch(r"(\d+)x(\d+)", text)
    # The stencils need an interior.
    if not match or min(map(int, match.groups())) < 3:
        raise argparse.ArgumentTypeError(f"{text!r} is not ROWSxCOLUMNS, with each at least 3")
    return int(match[1]), int(match[2])


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    sizes = [(8, 64), (256, 1024), (8192, 4096)]
    parser.add_argument("--sizes", nargs="+", type=parse_size, default=sizes, metavar="RxC")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, metavar="WORKLOAD")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    options = parser.parse_args()

    peers = [peer for peer in options.peers if importlib.util.find_spec(SYSTEMS[peer].package)]
    print_setting([*peers, OURS])
    if absent := [peer for peer in options.peers if peer not in peers]:
        print(f"Not installed, so left out: {', '.join(absent)}. The `bench` extra has them.")
    with contextlib.ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        processes = {
            system: stack.enter_context(ProcessPoolExecutor(1, spawn)) for system in [*peers, OURS]
        }
        sound = [race(processes, options.only or WORKLOADS, size) for size in options.sizes]
    return 0 if all(sound) else 1


if __name__ == "__main__":
    sys.exit(main())
