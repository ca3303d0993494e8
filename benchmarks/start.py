"""Time what the first call adds to a new process, with an empty disk cache and with a full one.

    python -m benchmarks.start [NAME ...]

The workloads are those of `benchmarks.programs`. A process loads the workload and runs it plainly.
The clock then covers `fw.jit`, with all that it imports, and the first call. A warm call's time is
taken off. Each figure is the least of some processes, and each result is checked.
"""

import argparse
import contextlib
import os
import statistics
import sys
import tempfile
import time
import warnings
from pkgutil import resolve_name

import fusewright as fw
from benchmarks.isolation import Worker
from benchmarks.library_functions import FUNCTIONS
from benchmarks.programs import WARM_UPS, assert_agree, quietly, timed, workload


def added_seconds(name):
    function, arguments = workload(name)
    assert "llvmlite" not in sys.modules
    with quietly(), warnings.catch_warnings(action="ignore"):
        _, expected = timed(function, arguments)
        start = time.perf_counter()
        jitted = fw.jit(function)
        loading = time.perf_counter() - start
        first, got = timed(jitted, arguments)
        warm = min(timed(jitted, arguments)[0] for _ in range(WARM_UPS + 1))
    assert_agree(got, expected)
    return loading + first - warm


def in_new_process(name):
    with contextlib.closing(Worker(time.time, seconds=180)) as worker:
        return worker(added_seconds, name)


def cold_and_second(name):
    with tempfile.TemporaryDirectory() as os.environ["FUSEWRIGHT_CACHE_DIR"]:
        return in_new_process(name), in_new_process(name)


def main():
    parser = argparse.ArgumentParser(
        "python -m benchmarks.start",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    known = [*FUNCTIONS, *resolve_name("benchmarks.whole_programs:PROGRAMS")]
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--repeats", type=int, default=2, help="processes for each figure")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"no workload is named {unknown[0]}. There are: {', '.join(known)}")

    print("| Seconds added | Empty cache | Second process |\n|---|--:|--:|")
    rows = []
    for name in options.names or known:
        runs = [cold_and_second(name) for _ in range(options.repeats)]
        rows.append(row := [min(column) for column in zip(*runs, strict=True)])
        print(f"| `{name}` | {row[0]:.2f} | {row[1]:.2f} |", flush=True)
    for title, summary in ("Median", statistics.median), ("Longest", max):
        cold, second = map(summary, zip(*rows, strict=True))
        print(f"| {title} | {cold:.2f} | {second:.2f} |")


if __name__ == "__main__":
    main()
