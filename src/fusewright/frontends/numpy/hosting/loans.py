"""How an array is handed to a host function that can tell how it lies in memory, or can change it.

A value of the tape has no layout and no memory of its own: `a.copy()` is `a`, and a kernel stores
its results as it likes. So the function gets a copy with NumPy's strides, which is compared with
the original afterwards. A large array of the caller's is costly to copy, and is *shared* as a
read-only view where `lending` finds that safe.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fusewright.frontends.numpy.arrays import orders, strides
from fusewright.frontends.numpy.arrays.strides import Order
from fusewright.ir.core.dtypes import Array as NDArray

if TYPE_CHECKING:
    from fusewright.frontends.numpy.arrays.arrays import Array

LARGE_BYTES = 2**20
_SMALL_BYTES = 2**14
_MAX_SPREAD = 4


@dataclass(frozen=True, slots=True)
class Loan:
    """It holds no size, so that one program serves all sizes."""

    index: int  # Among the operands.
    order: Order | None  # None for C's.
    first_stride: int | None  # If it has gaps, the position of the operands that are its strides.
    is_writable: bool
    is_callers: bool  # Whether it is a large array of the caller's, as the call found it.
    is_shared: bool

    @staticmethod
    def of(array: Array, index: int, lift: Callable[[int], int], *, is_trusted: bool) -> Loan:
        """`lift` adds an operand and gives its position. A trusted function changes nothing."""
        shape, steps, itemsize = array.shape, array.strides, array.dtype.itemsize
        order = strides.memory_order(shape, steps)
        reaches = (abs(step) * (size - 1) for size, step in zip(shape, steps, strict=True))
        span = 0 if 0 in shape else sum(reaches) + itemsize
        is_callers = array.storage.is_external and not array.storage.version and is_large(span)
        is_shared = is_trusted or is_callers
        first_stride = None
        if not orders.is_dense(array, order):
            if (
                not is_shared
                and is_large(span)
                and span > _MAX_SPREAD * math.prod(shape) * itemsize
            ):
                # A column of a large matrix keeps its gaps, but not their width.
                steps = strides.with_gaps(shape, steps, itemsize, order)
            first_stride, *_ = map(lift, steps)
        kept = None if order == orders.by_rows(array.ndim) else order
        return Loan(index, kept, first_stride, not array.is_broadcast, is_callers, is_shared)

    def copy(self, operands: Sequence[Any]) -> NDArray:
        source = np.asarray(operands[self.index])
        if self.order is None and self.first_stride is None:
            copy = source.copy()
        else:
            copy = strides.zeros(source.shape, self._strides(operands), source.dtype)
            copy[...] = source
        if not self.is_writable:
            copy.flags.writeable = False
        return copy

    def share(self, operands: Sequence[Any]) -> NDArray:
        """A view that is read-only, unless the operand lies otherwise than it should."""
        view: NDArray = np.asarray(operands[self.index]).view()
        forms = zip(view.shape, view.strides, self._strides(operands), strict=True)
        if any(extent > 1 and stride != wanted for extent, stride, wanted in forms):
            return self.copy(operands)
        view.flags.writeable = False
        return view

    def _strides(self, operands: Sequence[Any]) -> tuple[int, ...]:
        source = operands[self.index]
        if self.first_stride is None:
            return strides.dense_strides(source.shape, source.itemsize, self.order)
        return tuple(map(int, operands[self.first_stride : self.first_stride + source.ndim]))


def is_large(nbytes: int) -> bool:
    return nbytes >= LARGE_BYTES


def differ(one: NDArray, other: NDArray) -> bool:
    """Bit for bit, so that a NaN equals itself."""
    if one.nbytes < _SMALL_BYTES:
        return one.tobytes() != other.tobytes()
    if one.dtype.kind == "c":
        return differ(one.real, other.real) or differ(one.imag, other.imag)
    return not np.array_equal(one.view(f"u{one.itemsize}"), other.view(f"u{other.itemsize}"))
