"""What runs in each system's own process: one workload at a time is checked, and then timed."""

import math
import statistics
import time
import timeit

import ml_dtypes
import numpy as np

from benchmarks import workloads
from benchmarks.systems import SYSTEMS

TURN_SECONDS = 0.15
SAMPLE_SECONDS = 2e-4
"""Calls that are shorter than this are timed in batches, so the clock's own cost does not show."""

_call = None


def load(system, name, draw, dtype, is_ours):
    """Make `name` this process's workload, on the arguments that `draw` gives, and check it.

    Returns the seconds of its first call, or None if the system cannot express it.
    """
    global _call
    _call = None  # The last workload's arrays go before the next one's are made.
    arrays = [x.astype(dtype) if x.dtype == np.float32 else x for x in draw()]
    _call = SYSTEMS[system].bind(name, arrays)
    if _call is None:
        return None
    start = time.perf_counter()
    results = _call()
    seconds = time.perf_counter() - start
    check(results, getattr(workloads, name), arrays, is_ours)
    return seconds


def check(results, function, arrays, is_ours):
    """Compare with NumPy in float64, relative to the largest element."""
    precision = arrays[0].dtype
    exact = function(*(x.astype(np.float64) if x.dtype == precision else x for x in arrays))
    # A peer is allowed more, since ruling one out for a sloppy sum would flatter us.
    epsilons, most = (500, 0.05) if is_ours else (50_000, 0.5)
    tolerance = min(epsilons * float(ml_dtypes.finfo(precision).eps), most)
    for result, expected in zip(_each(results), _each(exact), strict=True):
        if result.shape != expected.shape:
            raise AssertionError(f"gave the shape {result.shape}, not {expected.shape}")
        error, allowed = np.abs(result - expected).max(), tolerance * np.abs(expected).max()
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
    for result in results if isinstance(results, tuple | list) else [results]:
        yield np.asarray(result.double() if hasattr(result, "double") else result, np.float64)
