"""NumPy's rules for strides. They matter because they decide whether a reshape is a view.

Sizes and strides may be symbolic, so each comparison here holds in every call of the trace.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fusewright.frontends.memory import span
from fusewright.frontends.numpy.record.tape import Shape
from fusewright.ir.core.dtypes import Array as NDArray

Strides = tuple[int, ...]
Order = tuple[int, ...]  # Axes, from the outermost in memory to the innermost.


def dense_strides(shape: Shape, itemsize: int, order: Order | None = None) -> Strides:
    strides = [0] * len(shape)
    for axis in reversed(order or range(len(shape))):
        strides[axis] = itemsize
        itemsize *= shape[axis] or 1
    return tuple(strides)


def with_gaps(shape: Shape, like: Strides, itemsize: int, order: Order) -> Strides:
    """Strides that skip every other element, and have the signs of some others."""
    narrow = dense_strides(shape, 2 * itemsize, order)
    return tuple(((x > 0) - (x < 0)) * y for x, y in zip(like, narrow, strict=True))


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
    # The axes are taken in the shortest runs that have as many elements before as after.
    old = [(size, stride) for size, stride in zip(shape, strides, strict=True) if size != 1]
    axes, result = [axis for axis, size in enumerate(new) if size != 1], [0] * len(new)
    while axes:
        size, stride = old.pop()
        covered = 1
        while covered != size:
            if covered < size:
                result[axis := axes.pop()] = stride * covered
                covered *= new[axis]
            elif old[-1][1] == stride * size:
                size *= old.pop()[0]
            else:
                return None
    return tuple(result)


def zeros(shape: Shape, strides: Strides, dtype: np.dtype[Any]) -> NDArray:
    """A new array with just these strides. The gaps are never touched, and so cost no memory."""
    covered = span(shape, strides, dtype.itemsize)
    return np.ndarray(shape, dtype, np.zeros(len(covered), np.uint8), -covered.start, strides)


def owner_of(array: NDArray) -> NDArray:
    """The array that every view of the same memory keeps alive."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def may_overlap(left: NDArray, right: NDArray) -> bool:
    # A little work tells two columns of one matrix apart. An exact answer can take for ever.
    return np.may_share_memory(left, right, 1000)  # type: ignore[arg-type]
