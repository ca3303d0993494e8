"""NumPy's rules for strides. They matter because they decide whether a reshape is a view."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from fusewright.frontends.numpy.tape import Shape

Strides = tuple[int, ...]
Order = tuple[int, ...]  # Axes, from the outermost in memory to the innermost.


def dense_strides(shape: Shape, itemsize: int, order: Order | None = None) -> Strides:
    strides = [0] * len(shape)
    for axis in reversed(order or range(len(shape))):
        strides[axis] = itemsize
        itemsize *= shape[axis] or 1
    return tuple(strides)


def is_contiguous(shape: Shape, strides: Strides, itemsize: int) -> bool:
    dense = dense_strides(shape, itemsize)
    return 0 in shape or all(
        n == 1 or a == b for n, a, b in zip(shape, strides, dense, strict=True)
    )


def memory_order(shape: Shape, strides: Strides) -> Order:
    """Axes that do not move through memory keep their places."""
    moving = [axis for axis, extent in enumerate(shape) if extent > 1 and strides[axis]]
    by_stride = iter(sorted(moving, key=lambda axis: -abs(strides[axis])))
    return tuple(next(by_stride) if axis in moving else axis for axis in range(len(shape)))


def follows(shape: Shape, strides: Strides, order: Sequence[int]) -> bool:
    """Whether an array, broadcast to the rank of `order`, lies in memory in that order."""
    missing = len(order) - len(shape)
    axes = (axis - missing for axis in order if axis >= missing)
    steps = [abs(strides[axis]) for axis in axes if shape[axis] > 1 and strides[axis]]
    return all(outer > inner for outer, inner in itertools.pairwise(steps))


def reshaped_strides(shape: Shape, strides: Strides, itemsize: int, new: Shape) -> Strides | None:
    """The strides of a reshaped view, or None if NumPy would copy."""
    if is_contiguous(shape, strides, itemsize):
        return dense_strides(new, itemsize)
    # This array has no memory behind it, and `copy=False` keeps NumPy from reading any.
    hollow = np.lib.stride_tricks.as_strided(np.empty(1, f"V{itemsize}"), shape, strides)
    try:
        return hollow.reshape(new, copy=False).strides
    except ValueError:
        return None


def may_overlap_itself(shape: Shape, strides: Strides, itemsize: int) -> bool:
    """False if each axis steps past all that the axes inside it span."""
    span = itemsize
    for stride, extent in sorted(zip(map(abs, strides), shape, strict=True)):
        if extent > 1 and stride < span:
            return 0 not in shape
        span += stride * (extent - 1)
    return False
