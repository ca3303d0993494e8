"""The contents of arguments. This file is copied into each failure's script."""

import ml_dtypes
import numpy as np
from ml_dtypes import bfloat16

FILLS = ("small", "ordinary", "special", "wide")


def is_float(dtype):
    return dtype == bfloat16 or np.dtype(dtype).kind in "fc"


def filled(dtype, count, fill, seed, misalignment=0):
    """The memory under an argument, with elements of one of `FILLS`."""
    dtype, rng = np.dtype(dtype), np.random.default_rng(seed)
    memory = np.zeros(count * dtype.itemsize + misalignment, np.uint8)[misalignment:].view(dtype)
    with np.errstate(all="ignore"):
        if dtype.kind == "b":
            memory[:] = rng.random(count) < rng.choice([0.03, 0.5, 0.5, 0.97])
        elif not is_float(dtype):
            memory[:] = _integers(rng, dtype, count, fill)
        else:
            for part in (memory.real, memory.imag) if dtype.kind == "c" else (memory,):
                part[:] = _floats(rng, part.dtype, count, fill)
    return memory


def _integers(rng, dtype, count, fill):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if fill == "wide":
        return rng.integers(low, high, count, dtype, endpoint=True)
    reach = 100 if fill == "ordinary" else 4
    numbers = rng.integers(max(low, -reach), reach + 1, count, dtype)
    bits = 8 * dtype.itemsize
    edges = np.array([low, low + 1, high, high - 1, high // 2 + 1, 0, bits, bits - 1], dtype)
    return _sprinkled(rng, numbers, edges) if fill == "special" else numbers


def _floats(rng, dtype, count, fill):
    if fill == "small":
        return rng.integers(-8, 9, count) / 2
    if fill == "wide":
        numbers = rng.integers(0, 256, count * dtype.itemsize, np.uint8).view(dtype)
        return np.where(np.isnan(numbers), dtype.type(np.nan), numbers)  # None is signalling.
    numbers = rng.standard_normal(count) * rng.choice([1, 1, 30])
    info = ml_dtypes.finfo(dtype)
    edges = [0, 0, 1, 0.5, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal]
    edges = [sign * float(edge) for edge in edges for sign in (1, -1)]
    return _sprinkled(rng, numbers, np.array(edges)) if fill == "special" else numbers


def _sprinkled(rng, numbers, edges):
    """Some arrays get only a few edge values, so that a sum of the rest still says something."""
    share = rng.choice([0.6, 0.2, 3 / (numbers.size + 3)])
    return np.where(rng.random(numbers.size) < share, rng.choice(edges, numbers.size), numbers)
