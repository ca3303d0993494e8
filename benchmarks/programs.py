"""Time real functions and whole programs under one `jit` against NumPy, and print Markdown tables.

    python -m benchmarks.programs [NAME ...]

Each has a process of its own, and the disk cache starts empty. The plain function, the jitted one
and any twin that was jitted by hand take turns, and each keeps its best time. Results, arguments
and the random stream are checked against the plain run, in the first call and in a warm one.
"""

import argparse
import contextlib
import copy
import inspect
import os
import statistics
import sys
import tempfile
import threading
import time
import warnings
from dataclasses import dataclass
from pkgutil import resolve_name

import numpy as np
from tqdm import tqdm

import fusewright as fw
from benchmarks.isolation import Failure, Worker
from benchmarks.library_functions import FUNCTIONS

WARM_UPS = 2  # A break may be found only once the code before it has run.
MIN_TURNS = 5
TOLERANCE = 1e-9
"""Of an array's largest element. Everything is in float64, and a solver's roundings add up."""


@dataclass(frozen=True)
class Measurement:
    """Times are in seconds."""

    numpy: float
    first: float
    warm: float
    twin: float | None
    fallback: str | None
    has_kernels: bool
    kernel_share: float

    @property
    def speedup(self):
        return self.numpy / self.warm


def workload(name):
    """The function and its arguments."""
    if name in FUNCTIONS:
        place, make_arguments = FUNCTIONS[name]
        return resolve_name(place), make_arguments()
    function, make_arguments = resolve_name("benchmarks.whole_programs:PROGRAMS")[name]
    return function, make_arguments(1)


def timed(function, arguments):
    """The seconds of one call, and all that it gave or may have changed."""
    arguments = copy.deepcopy(arguments)
    np.random.seed(0)
    start = time.perf_counter()
    result = function(*arguments)
    seconds = time.perf_counter() - start
    return seconds, {"result": result, "arguments": arguments, "stream": np.random.random()}


def assert_agree(got, expected, place=""):
    kind = type(expected)
    assert type(got) is kind, f"{place} is a {type(got).__name__}, not a {kind.__name__}"
    if isinstance(expected, np.ndarray | np.generic | float):
        got, expected = np.asarray(got), np.asarray(expected)
        if expected.dtype.kind in "fc":
            bound = TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=0)
            np.testing.assert_allclose(got, expected, 0, bound, err_msg=place, strict=True)
        else:
            np.testing.assert_array_equal(got, expected, place, strict=True)
    elif (parts := _parts(expected)) is not None:
        ours = _parts(got)
        assert ours.keys() == parts.keys(), f"{place} has {list(ours)}, not {list(parts)}"
        for key in parts:
            assert_agree(ours[key], parts[key], f"{place}/{key}")
    else:
        assert got == expected, f"{place} is {got!r}, not {expected!r}"


def _parts(value):
    """What is compared of an object, by name. None if it is compared with `==`."""
    package = type(value).__module__.partition(".")[0]
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if package == "pandas":
        labels = [np.asarray(axis) for axis in value.axes]
        return {"values": value.to_numpy(), "labels": labels, "name": getattr(value, "name", None)}
    if package == "xarray":
        return value.to_dict(data="array")
    is_code = inspect.isroutine(value) or inspect.isclass(value)
    return None if is_code else getattr(value, "__dict__", None)


@contextlib.contextmanager
def quietly():
    tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which outlives a killed process.
    with (
        open(os.devnull, "w", encoding="utf-8") as nowhere,
        contextlib.redirect_stdout(nowhere),
        contextlib.redirect_stderr(nowhere),
    ):
        yield


def measure(name, seconds):
    # Once glibc has freed a block this large, it reuses the memory of NumPy's temporaries, as in
    # a process that has worked for a while. Until then page faults slow NumPy several times over.
    np.empty(31 << 20, np.uint8)
    function, arguments = workload(name)
    twin = None if name in FUNCTIONS else resolve_name("benchmarks.hand_twins:TWINS").get(name)
    # Loading the compiler is no part of a function's first call.
    fw.jit(lambda x: np.exp(x * x + x).sum())(np.ones(100_000))
    jitted = fw.jit(function)
    contestants = [function, jitted, *([twin] if twin else [])]
    with quietly(), warnings.catch_warnings(record=True, action="always") as caught:
        _, expected = timed(function, arguments)
        first, got = timed(jitted, arguments)
        assert_agree(got, expected, "the first call")
        for each, title in zip(contestants[1:], ("a warm call", "the twin"), strict=False):
            for _ in range(WARM_UPS):
                _, got = timed(each, arguments)
            assert_agree(got, expected, title)
        del got, expected

        turns, end = [], time.perf_counter() + seconds
        while len(turns) < MIN_TURNS or time.perf_counter() < end:
            turns.append([timed(each, arguments)[0] for each in contestants])
        numpy, warm, *by_hand = map(min, zip(*turns, strict=True))

        kernel_runs = fw.stats().kernel_runs
        timed(jitted, arguments)
        has_kernels = fw.stats().kernel_runs > kernel_runs
        share = statistics.median(kernel_share(jitted, arguments) for _ in range(3))
    fallback = next((str(x.message) for x in caught if x.category is fw.FallbackWarning), None)
    return Measurement(numpy, first, warm, min(by_hand, default=None), fallback, has_kernels, share)


def kernel_share(function, arguments):
    with fw.profile() as profile:
        seconds, _ = timed(function, arguments)
    rows = [row for row in profile.rows if not row.name.startswith("host op")]
    return sum(row.seconds or 0 for row in rows) / seconds


def print_row(name, result):
    cells = [
        f"`{name}`",
        f"{result.numpy * 1e3:.3g} ms",
        f"{result.first:.2f} s",
        f"{result.speedup:.2f}x",
        "yes" if result.fallback else "no",
        "yes" if result.has_kernels else "no",
        f"{result.kernel_share:.0%}",
        f"{result.twin / result.warm:.2f}x" if result.twin else "",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def print_summary(results):
    def spread(ratios):
        if not ratios:
            return "None was run"
        mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.get)
        slow = sum(ratio < 0.9 for ratio in ratios.values())
        return (
            f"Geometric mean {mean:.2f}x; {slow} of {len(ratios)} below 0.9x; "
            f"the lowest is `{worst}`, at {ratios[worst]:.2f}x"
        )

    def share(count):
        return f"{count} of {len(results)} ({count / len(results):.0%})"

    fallbacks = {name: each.fallback for name, each in results.items() if each.fallback}
    rows = {
        "Functions that fall back whole": share(len(fallbacks)),
        "Functions that run no kernel": share(sum(not x.has_kernels for x in results.values())),
        "Warm, against NumPy": spread({name: each.speedup for name, each in results.items()}),
        "Against the same with its parts jitted by hand": spread(
            {name: each.twin / each.warm for name, each in results.items() if each.twin}
        ),
    }
    print("\n| | Measured |\n|---|---|")
    for title, text in rows.items():
        print(f"| {title} | {text} |")
    print()
    for name, message in fallbacks.items():
        print(f"- `{name}`: {message}")


def main():
    parser = argparse.ArgumentParser(
        "python -m benchmarks.programs",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--seconds", type=float, default=0.7, help="of turns, for each")
    options = parser.parse_args()
    known = [*FUNCTIONS, *resolve_name("benchmarks.whole_programs:PROGRAMS")]
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"no workload is named {unknown[0]}. There are: {', '.join(known)}")

    print("| | NumPy | First call | Warm | Falls back | Kernels | Time in them | Against hand |")
    print("|---|---|---|---|---|---|---|---|")
    results, failures = {}, {}
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FUSEWRIGHT_CACHE_DIR"] = cache
        for name in options.names or known:
            with contextlib.closing(Worker(fw.stats, seconds=180)) as worker:
                try:
                    results[name] = worker(measure, name, options.seconds)
                    print_row(name, results[name])
                except Failure as failure:
                    failures[name] = failure
                    print(f"| `{name}` | FAILED |", flush=True)
    if results:
        print_summary(results)
    for name, failure in failures.items():
        print(f"\n`{name}` FAILED, and is not in the figures above. {failure}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
