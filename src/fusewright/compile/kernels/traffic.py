"""The bytes that a kernel has to move: each element that it needs, read once or written once.

That is the least that it could cost, and so what bandwidth is measured by. A tile that is loaded
again from a cache does not count.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from typing import NamedTuple

from fusewright.ir import Fusion, Scalar, Scatter, TensorView, View, ops_of
from fusewright.ir.core.exprs import Lookup


class Traffic(NamedTuple):
    read: Scalar
    written: Scalar


def traffic_of(fusion: Fusion) -> Traffic:
    """In terms of the fusion's symbols. Of a sliced or indexed input, only that part is read."""
    zero, results = fusion.size(0), fusion.results
    needed = {tensor: _count(tensor) for tensor in fusion.roots}

    for scatter in ops_of(fusion, Scatter):
        updates = (axis.extent for axis in scatter.lined_up(1) if axis)
        needed[scatter.output] = functools.reduce(operator.mul, updates, fusion.size(1))

    def settled(tensor: TensorView) -> Scalar:
        return needed.get(tensor, zero).at_most(_count(tensor))

    for op in reversed(fusion.ops):
        for position, operand in op.operands:
            is_picked = isinstance(op, View | Lookup | Scatter) and position == 0
            part = settled(op.output) if is_picked else _count(operand)
            needed[operand] = needed.get(operand, zero) + part

    def total(tensors: Iterable[TensorView]) -> Scalar:
        return sum((settled(tensor) * tensor.dtype.itemsize for tensor in tensors), zero)

    return Traffic(total(fusion.inputs), total(results))


def _count(tensor: TensorView) -> Scalar:
    """Its elements in memory. An axis whose stride is 0 has one."""
    extents = [
        axis.extent.at_most(stride.at_least(stride * -1) * axis.extent + 1)
        if (stride := tensor.strides.get(axis))
        else axis.extent
        for axis in tensor.axes
    ]
    return functools.reduce(operator.mul, extents, tensor.fusion.size(1))
