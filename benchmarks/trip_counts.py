"""Time the first call of a loop at 10 to 10**9 iterations, and print a Markdown table.

    python -m benchmarks.trip_counts [--powers 1 5 9]

A figure is the time of the first call less that of the second, which is the run itself. Each has a
process of its own, with an empty disk cache, that has compiled a trivial loop before. The longer
the run, the more of its noise is in the difference.
"""

import argparse
import sys

import numpy as np

import fusewright as fw
from benchmarks import contest
from benchmarks.isolation import Failure


def scalar_loop(x, steps):
    for step in range(steps):
        if step & 1:
            x += 0.25
        else:
            x *= 0.5
    return x


def array_loop(x, steps):
    for _ in range(steps):
        x = 0.5 * x + 0.25
    return x


LOOPS = {"Scalar loop": (scalar_loop, 1.0), "Array loop": (array_loop, np.linspace(0, 1, 4))}
STEPS_TO_SETTLE = 10_000
"""Both loops have reached a fixed point by then, so Python need not run any more of them."""


def measure(title, steps):
    """The seconds of the first call and of the second."""
    function, start = LOOPS[title]
    contest.warm_up(fw.jit)
    jitted = fw.jit(function)
    first, got = contest.timed(jitted, (start, steps))
    second, _ = contest.timed(jitted, (start, steps))
    contest.assert_same(got[0], function(start, min(steps, STEPS_TO_SETTLE)), "the result")
    return first, second


def main():
    parser = argparse.ArgumentParser(
        "python -m benchmarks.trip_counts",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--powers", nargs="+", type=int, default=range(1, 10), help="of ten")
    parser.add_argument("--limit", type=float, default=60, help="seconds for each")
    options = parser.parse_args()

    contest.print_header(*(f"{title}, s (the run)" for title in LOOPS))
    costs, failures = {title: [] for title in LOOPS}, {}
    for power in options.powers:
        cells = []
        for title in LOOPS:
            with contest.fresh_worker(options.limit) as worker:
                try:
                    first, second = worker(measure, title, 10**power)
                    costs[title].append(first - second)
                    cells.append(f"{first - second:.3f} ({second:.2g})")
                except Failure as failure:
                    failures[f"{title}, 10^{power}"] = failure
                    cells.append("FAILED")
        contest.print_row(f"10^{power}", *cells)
    spans = (f"{min(each):.3f} to {max(each):.3f}" if each else "" for each in costs.values())
    contest.print_row("Range", *spans)
    contest.print_failures(failures)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
