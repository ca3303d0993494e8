"""The order in memory that NumPy gives the axes of a new array.

It has three rules of its own: for what an iterator fills, for a copy, and for a concatenation. Of
any other function the order is learnt by calling it on small `model`s of its operands.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from fusewright.frontends.numpy.arrays import strides
from fusewright.frontends.numpy.arrays.strides import Order, Strides
from fusewright.frontends.numpy.record.sizes import examples
from fusewright.frontends.numpy.record.tape import Shape
from fusewright.ir.core.dtypes import Array as NDArray


class Strided(Protocol):
    @property
    def shape(self) -> Shape: ...

    @property
    def strides(self) -> Strides: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...


def by_rows(rank: int) -> Order:
    return tuple(range(rank))


def by_columns(rank: int) -> Order:
    return tuple(reversed(range(rank)))


def is_dense(x: Strided, order: Order) -> bool:
    """Whether `x` has its axes in this order, and no gaps."""
    shape, steps = (tuple(sizes[axis] for axis in order) for sizes in (x.shape, x.strides))
    return strides.is_contiguous(shape, steps, x.dtype.itemsize)


def is_fortran(x: Strided) -> bool:
    """Whether it is contiguous by columns and not by rows, which is what `order="A"` asks."""
    rank = len(x.shape)
    return is_dense(x, by_columns(rank)) and not is_dense(x, by_rows(rank))


def of_iteration(rank: int, operands: Iterable[Strided]) -> Order:
    """That of a ufunc's result, or of a reduction before its axes are dropped."""
    steps = [
        [0] * (rank - len(x.shape))
        + [0 if n == 1 else abs(stride) for n, stride in zip(x.shape, x.strides, strict=True)]
        for x in operands
    ]

    def is_inside(one: int, other: int) -> list[bool]:
        return [each[one] < each[other] for each in steps if each[one] and each[other]]

    return _sorted_by_vote(by_columns(rank), is_inside)[::-1]


def of_copy(x: Strided, rank: int | None = None) -> Order:
    """That of `x.copy("K")`, or of `np.empty_like(x)` with a shape of this rank."""
    own = len(x.shape)
    if rank not in (None, own) or is_dense(x, by_rows(own)):
        return by_rows(own if rank is None else rank)
    if is_dense(x, by_columns(own)):
        return by_columns(own)
    return tuple(sorted(range(own), key=lambda axis: -abs(x.strides[axis])))


def of_join(pieces: Sequence[Strided]) -> Order:
    """That of `np.concatenate`."""

    def is_outside(one: int, other: int) -> list[bool]:
        voters = (x for x in pieces if x.shape[one] != 1 and x.shape[other] != 1)
        return [abs(x.strides[one]) > abs(x.strides[other]) for x in voters]

    return _sorted_by_vote(by_rows(len(pieces[0].shape)), is_outside)


def _sorted_by_vote(axes: Order, votes: Callable[[int, int], list[bool]]) -> Order:
    """An insertion sort. An axis goes before another if all who vote agree that it should.

    A pair on which nobody votes neither moves the axis nor stops it.
    """
    result: list[int] = []
    for axis in axes:
        place = len(result)
        for position in reversed(range(len(result))):
            if cast := votes(axis, result[position]):
                if not all(cast):
                    break
                place = position
        result.insert(place, axis)
    return tuple(result)


def without(order: Order, dropped: Sequence[int]) -> Order:
    """The order of the axes that are left, numbered anew."""
    kept = [axis for axis in range(len(order)) if axis not in dropped]
    return tuple(kept.index(axis) for axis in order if axis not in dropped)


def model(x: Strided) -> NDArray:
    """Zeros with at most two elements along each axis, and strides that compare as those of `x`.

    It is contiguous just where `x` is.
    """
    shape, itemsize = x.shape, x.dtype.itemsize
    moving = [axis for axis, n in enumerate(shape) if n > 1 and x.strides[axis]]
    moving.sort(key=lambda axis: abs(x.strides[axis]))
    steps, step, dense = [0] * len(shape), itemsize, itemsize
    for stride, axes in itertools.groupby(moving, lambda axis: abs(x.strides[axis])):
        step *= 1 if stride == dense else 2
        for axis in axes:
            steps[axis] = step if x.strides[axis] > 0 else -step
            dense = stride * shape[axis]
        step *= 2
    return strides.zeros(tuple(min(n, 2) for n in examples(shape)), tuple(steps), x.dtype)
