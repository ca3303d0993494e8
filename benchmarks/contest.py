"""What the benchmarks of loops share: numba's version of a function, timing, and a table's rows."""

import contextlib
import copy
import functools
import os
import statistics
import tempfile
import time
import types
import warnings

import numpy as np

import fusewright as fw
from benchmarks.isolation import Failure, Worker
from benchmarks.programs import assert_agree

TURNS = 5
SECONDS_OF_TURNS = 2
"""A contestant that has used this much gets no more turns."""


def with_numba(function):
    """`numba.njit` of a copy of the function, whose helpers are such copies too.

    So is a helper that is jitted already: its code may be in memory, or in numba's disk cache.
    """
    import numba

    @functools.cache
    def rebuilt(source):
        names = dict(source.__globals__)
        twin = types.FunctionType(source.__code__, names, None, source.__defaults__)
        for name in names.keys() & source.__code__.co_names:
            value = names[name]
            if numba.extending.is_jitted(value):
                names[name] = rebuilt(value.py_func)
            elif isinstance(value, types.FunctionType) and value.__module__ == source.__module__:
                names[name] = rebuilt(value)
        return numba.njit(twin)

    return rebuilt(function)


def _trivial(x):
    for i in range(len(x)):
        x[i] += 1.0


@functools.cache
def warm_up(compiler):
    """Loading a compiler is no part of a function's first call."""
    # Once glibc has freed a block this large, it reuses the memory of temporaries.
    np.empty(31 << 20, np.uint8)
    with warnings.catch_warnings(action="ignore"):
        compiler(_trivial)(np.zeros(1000))


def timed(function, arguments):
    """The seconds of one call, and all that it gave or may have changed."""
    arguments = copy.deepcopy(arguments)
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, [result, *arguments]


def assert_same(got, expected, place):
    """numba gives Python's numbers for NumPy's, so that difference is let pass."""

    def plain(value):
        if isinstance(value, list | tuple):
            return [plain(each) for each in value]
        return value.item() if isinstance(value, np.generic) else value

    assert_agree(plain(got), plain(expected), place)


def best_times(contestants):
    """Each is a function of no arguments that returns seconds. They take turns."""
    times = {name: [] for name in contestants}
    for _ in range(TURNS):
        for name, run in contestants.items():
            if sum(times[name]) < SECONDS_OF_TURNS:
                times[name].append(run())
    return {name: min(each) for name, each in times.items()}


def timer(function, arguments):
    return lambda: timed(function, arguments)[0]


@contextlib.contextmanager
def fresh_worker(seconds):
    """A process whose disk cache is empty."""
    with (
        tempfile.TemporaryDirectory() as os.environ["FUSEWRIGHT_CACHE_DIR"],
        contextlib.closing(Worker(fw.stats, seconds)) as worker,
    ):
        yield worker


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*titles):
    print_row("", *titles)
    print("|---|" + "--:|" * len(titles))


def print_rows(names, measure, cells, seconds):
    """A row for each name. Returns the measurements and the failures, by name."""
    results, failures = {}, {}
    with fresh_worker(seconds) as worker:
        for name in names:
            try:
                results[name] = worker(measure, name)
                print_row(f"`{name}`", *cells(results[name]))
            except Failure as failure:
                failures[name] = failure
                print_row(f"`{name}`", "FAILED")
    print()
    return results, failures


def print_mean(title, ratios):
    if ratios:
        mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.get)
        lowest = f"the lowest is `{worst}`, at {ratios[worst]:.2f}x"
        print(f"- {title}: geometric mean {mean:.2f}x of {len(ratios)}; {lowest}")


def print_failures(failures):
    for name, failure in failures.items():
        print(f"\n`{name}` FAILED, and is not in the figures above. {failure}")
