"""Time scalar programs and the loops of installed packages against numba, and print Markdown.

    python -m benchmarks.scalars [NAME ...] [--scale 0.1]

`fw.jit` and `numba.njit` get the same source. They take turns, and each keeps the best of five warm
calls, or of fewer once those have taken 2 s. Results and arguments are checked against numba's, in
the first call and in a warm one. A first call finds no cache on disk, but each compiler has
compiled a trivial loop before, and the programs share a process.
"""

import argparse
import functools
import sys
import warnings
from dataclasses import dataclass
from pkgutil import resolve_name

import fusewright as fw
from benchmarks import contest
from benchmarks.numba_packages import FUNCTIONS
from benchmarks.scalar_programs import PROGRAMS

GROUPS = {"programs": PROGRAMS, "packages": FUNCTIONS}


@dataclass(frozen=True)
class Measurement:
    """Times are in seconds, by compiler."""

    warm: dict[str, float]
    first: dict[str, float]
    kernel_runs: int
    fallback: str | None


def workload(name, scale):
    """The plain function and its arguments."""
    if name in FUNCTIONS:
        place, make_arguments = FUNCTIONS[name]
        return resolve_name(place).py_func, make_arguments(scale)
    function, make_arguments = PROGRAMS[name]
    return function, make_arguments(scale)


def measure(name, scale):
    function, arguments = workload(name, scale)
    contest.warm_up(contest.with_numba)
    contest.warm_up(fw.jit)
    systems, first = {"numba": contest.with_numba(function), "ours": fw.jit(function)}, {}
    with warnings.catch_warnings(record=True, action="always") as caught:
        first["numba"], expected = contest.timed(systems["numba"], arguments)
        first["ours"], got = contest.timed(systems["ours"], arguments)
        contest.assert_same(got, expected, "the first call")
        before = fw.stats().kernel_runs
        contest.assert_same(contest.timed(systems["ours"], arguments)[1], expected, "a warm call")
        kernel_runs = fw.stats().kernel_runs - before
        warm = contest.best_times({key: contest.timer(f, arguments) for key, f in systems.items()})
    fallback = next((str(x.message) for x in caught if x.category is fw.FallbackWarning), None)
    return Measurement(warm, first, kernel_runs, fallback)


def speedup(times):
    return times["numba"] / times["ours"]


def cells(result):
    return [
        *(f"{seconds * 1e3:.2f}" for seconds in result.warm.values()),
        f"{speedup(result.warm):.2f}x",
        *(f"{seconds:.2f}" for seconds in result.first.values()),
        str(result.kernel_runs),
    ]


def print_summary(results):
    for title, names in {**GROUPS, "all": results}.items():
        ratios = {name: speedup(results[name].warm) for name in names if name in results}
        contest.print_mean(f"Warm, {title}", ratios)
    slow = [f"`{name}`" for name, each in results.items() if speedup(each.warm) < 0.7]
    print(f"- Below 0.7x: {', '.join(slow) or 'none'}")
    contest.print_mean("First call", {name: speedup(each.first) for name, each in results.items()})
    print("- Before any first call, each compiler had compiled a trivial loop.")
    for name, each in results.items():
        if each.fallback:
            print(f"- `{name}`: {each.fallback}")


def main():
    parser = argparse.ArgumentParser(
        "python -m benchmarks.scalars",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="or: programs, packages")
    parser.add_argument("--scale", type=float, default=1, help="of the work")
    parser.add_argument("--limit", type=float, default=30, help="seconds for each")
    options = parser.parse_args()
    names = [name for each in options.names or GROUPS for name in GROUPS.get(each, [each])]
    known = [*PROGRAMS, *FUNCTIONS]
    if unknown := [name for name in names if name not in known]:
        parser.error(f"no program is named {unknown[0]}. There are: {', '.join(known)}")

    firsts = "numba's first call, s", "Our first call, s"
    contest.print_header("numba, ms", "ours, ms", "numba / ours", *firsts, "Kernel runs")
    at_scale = functools.partial(measure, scale=options.scale)
    results, failures = contest.print_rows(names, at_scale, cells, options.limit)
    if results:
        print_summary(results)
    contest.print_failures(failures)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
