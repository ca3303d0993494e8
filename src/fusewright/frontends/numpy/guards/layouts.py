"""Gives an array from outside a symbolic shape and strides, and guards its layout."""

from __future__ import annotations

from typing import Any

from fusewright import budget
from fusewright.frontends.numpy.arrays.strides import Strides, dense_strides
from fusewright.frontends.numpy.guards.entries import Guards
from fusewright.frontends.numpy.record import sizes
from fusewright.frontends.numpy.record.numbers import Numbers
from fusewright.frontends.numpy.record.tape import Shape
from fusewright.ir.core.dtypes import Array as NDArray
from fusewright.ir.core.layout import Layout, has_element_strides
from fusewright.runtime.calculator import Opcode, Source

_MAX_INDEPENDENT = 48
"""Past so many axes, one that is as long as an earlier one is assumed to stay so. That is nearly
always true of a model's weights, and they then share a few sizes."""


class Layouts:
    def __init__(self, guards: Guards, numbers: Numbers) -> None:
        self._guards, self._table, self._assumptions = guards, numbers.table, numbers.assumptions
        self._extents: dict[int, Any] = {}  # The last for each example.
        self._count = 0

    def enter(self, array: NDArray, name: str) -> tuple[Shape, Strides]:
        """Every array that passes the guards has the same `Layout`."""
        if not (array.ndim and array.nbytes and has_element_strides(array)):
            self._guards.require_like(name, array)
            return array.shape, array.strides
        self._guards.require_array(name, array)
        budget.spend(budget.AXIS * array.ndim)
        axes = enumerate(array.shape)
        shape = tuple(self._extent(n, Source(Opcode.EXTENT, name, axis)) for axis, n in axes)
        self._assumptions.expect(Source(Opcode.IS_CONTIGUOUS, name), int(array.flags.c_contiguous))
        if array.flags.c_contiguous:
            return shape, dense_strides(shape, array.itemsize)
        return shape, self._strides(array, name, shape)

    def _extent(self, example: int, source: Source) -> Any:
        self._count += 1
        earlier = self._extents.get(example) if self._count > _MAX_INDEPENDENT else None
        if example == 1 or earlier is not None:
            self._assumptions.expect(source, size := 1 if example == 1 else sizes.current(earlier))
            return size
        self._extents[example] = sizes.extent(sizes.given(self._table, example, source))
        return self._extents[example]

    def _strides(self, array: NDArray, name: str, shape: Shape) -> Strides:
        """Each comparison that `Layout.of` makes is made here, of symbolic strides."""
        strides = [
            sizes.given(self._table, stride, Source(Opcode.STRIDE, name, axis))
            for axis, stride in enumerate(array.strides)
        ]
        dense, inner = array.itemsize, None
        for axis in reversed(Layout.of(array).order):
            if (stride := strides[axis]) != dense:
                sizes.assume(stride % array.itemsize == 0)
                if stride and inner is not None:  # Of two that are equal, the first is the outer.
                    sizes.assume(abs(stride) - abs(strides[inner]) >= int(axis > inner))
            dense, inner = stride * shape[axis], axis
        for stride, extent in zip(strides, array.shape, strict=True):
            sizes.assume(extent > 1 or stride % array.itemsize == 0)
        return tuple(map(sizes.current, strides))
