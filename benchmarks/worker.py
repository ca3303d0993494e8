"""What runs in each system's own process: one workload at a time is checked, and then timed."""

import math
import statistics
import time
import timeit

import numpy as np

from benchmarks.systems import SYSTEMS
from benchmarks.workloads import WORKLOADS, make_arguments

TURN_SECONDS = 0.15
SAMPLE_SECONDS = 2e-4
"""Calls that are shorter than this are timed in batches, so the clock's own cost does not show."""

_call = None


def load(system, name, size, tolerance):
    """Make `name` this process's workload, and check it. Return the seconds of its first call."""
    global _call
    _call = None  # The last workload's arrays go before the next one's are made.
    arrays = make_arguments(name, *size)
    _call = SYSTEMS[system].bind(name, arrays)
    start = time.perf_counter()
    results = _call()
    seconds = time.perf_counter() - start
    check(results, WORKLOADS[name], arrays, tolerance)
    return seconds


def check(results, function, arrays, tolerance):
    """Compare with NumPy in float64. `tolerance` counts epsilons of the largest element."""
    precision = arrays[0].dtype
    exact = function(*(x.astype(np.float64) if x.dtype == precision else x for x in arrays))
    for result, expected in zip(_each(results), _each(exact), strict=True):
        if (result.dtype, result.shape) != (precision, expected.shape):
            raise AssertionError(
                f"gave {result.dtype}{list(result.shape)}, not {precision}{list(expected.shape)}"
            )
        error = np.abs(result - expected).max()
        allowed = tolerance * np.finfo(precision).eps * np.abs(expected).max()
        if not error <= allowed:  # Written so, a NaN fails.
            raise AssertionError(f"off by {error:.2g}, where {allowed:.2g} is allowed")


def take_turn():
    """The median seconds of a warm call of the loaded workload."""
    timer = timeit.Timer(_call)
    batch = math.ceil(SAMPLE_SECONDS / min(timer.repeat(repeat=2, number=1)))
    samples = []
    while len(samples) < 3 or sum(samples) < TURN_SECONDS:
        samples.append(timer.timeit(batch))
    return statistics.median(samples) / batch


def _each(results):
    return map(np.asarray, results if isinstance(results, tuple | list) else [results])
