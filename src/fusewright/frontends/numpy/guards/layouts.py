"""Gives an array from outside a symbolic shape and strides, and guards its layout."""

from __future__ import annotations

from typing import Any

from fusewright import budget
from fusewright.frontends.numpy.arrays.strides import Strides, dense_strides
from fusewright.frontends.numpy.guards.script import Script
from fusewright.frontends.numpy.record import sizes
from fusewright.frontends.numpy.record.quantities import Quantities
from fusewright.frontends.numpy.record.tape import Shape
from fusewright.ir.core.dtypes import Array as NDArray
from fusewright.ir.core.layout import Layout, has_element_strides
from fusewright.runtime.calculator import Opcode, Source


def enter(script: Script, table: Quantities, array: NDArray, name: str) -> tuple[Shape, Strides]:
    """Every array that passes the guards has the same `Layout`.

    That is so because each comparison which `Layout.of` makes is made here, of symbolic strides.
    """
    itemsize = array.itemsize
    if not (array.ndim and array.nbytes and has_element_strides(array)):
        script.require_like(name, array)
        return array.shape, array.strides
    script.require_array(name, array)
    budget.spend(budget.AXIS * array.ndim)

    def read(opcode: Opcode, example: int, axis: int = 0) -> Any:
        return sizes.given(table, example, Source(opcode, name, axis))

    shape = tuple(sizes.extent(read(Opcode.EXTENT, n, at)) for at, n in enumerate(array.shape))
    if read(Opcode.IS_CONTIGUOUS, int(array.flags.c_contiguous)) == 1:
        return shape, dense_strides(shape, itemsize)

    strides = [read(Opcode.STRIDE, stride, at) for at, stride in enumerate(array.strides)]
    dense, inner = itemsize, None
    for axis in reversed(Layout.of(array).order):
        stride = strides[axis]
        if stride != dense:
            sizes.assume(stride % itemsize == 0)
            if stride and inner is not None:  # Of two that are equal, the first is the outer.
                sizes.assume(abs(stride) - abs(strides[inner]) >= int(axis > inner))
        dense, inner = stride * shape[axis], axis
    for axis, extent in enumerate(array.shape):
        if extent == 1:
            sizes.assume(strides[axis] % itemsize == 0)
    return shape, tuple(map(sizes.current, strides))
