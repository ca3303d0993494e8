"""Hands a pipeline to a system, checks its result and times it."""

import functools
import importlib
import timeit

import numpy as np

import fusewright as fw
from benchmarks.pipelines import for_numpy

CALLS = 7


@functools.lru_cache(1)
def bound(system, name, count):
    """A call that returns when its work is done, or None if the system has no such pipeline."""
    np.empty(31 << 20, np.uint8)  # Once glibc has freed this, temporaries cost no page faults.
    arrays = for_numpy.arguments(name, count)
    expected = getattr(for_numpy, name)(*arrays)
    module = f"benchmarks.pipelines.for_{'numpy' if system == 'ours' else system}"
    if not (function := getattr(importlib.import_module(module), name, None)):
        return None
    if system == "ours":
        function = fw.jit(function, strict=True)
    elif system == "inductor":
        import torch

        function, arrays = torch.compile(function), list(map(torch.tensor, arrays))
    elif system == "xla":
        import jax

        compiled, arrays = jax.jit(function), list(map(jax.device_put, arrays))

        def function(*arrays):
            return compiled(*arrays).block_until_ready()

    np.testing.assert_allclose(function(*arrays), expected, rtol=1e-3, atol=1e-4)
    return functools.partial(function, *arrays)


def seconds(system, name, count):
    call = bound(system, name, count)
    return min(timeit.repeat(call, number=1, repeat=CALLS)) if call else float("inf")
