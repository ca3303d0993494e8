"""The inputs that a function makes for itself: fixed arrays, and numbers from symbols.

`np.array([cos(t), sin(t)])` is an input of the tape, and `step * dt` is a scalar argument if `dt`
may change.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from fusewright.frontends.numpy.arrays.arrays import Input
from fusewright.frontends.numpy.guards.entries import Guards
from fusewright.frontends.numpy.record.numbers import Numbers
from fusewright.frontends.numpy.record.symbols import Symbol, Variable
from fusewright.frontends.numpy.record.tape import Tape, Value
from fusewright.ir.core.dtypes import Array as NDArray

_INDEX = np.dtype(np.int64)
_FLOATS = np.dtype(np.float32), np.dtype(np.float64)


class Constants:
    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self.names: set[str] = set()  # The cache entry's, for all of its inputs.
        self._inputs: dict[Hashable, Input] = {}  # Equal arrays are one.

    def input(self, array: NDArray) -> Input:
        key = array.dtype, array.shape, array.strides, array.flags.writeable, array.tobytes()
        if key not in self._inputs:
            self._inputs[key] = Input(array, self._guards.constant(array), is_external=False)
            self.names.add(self._inputs[key].name)
        return self._inputs[key]


class Scalars:
    """Symbols as values of the tape. One that its dtype cannot hold makes the cache entry miss."""

    def __init__(self, tape: Tape, guards: Guards, numbers: Numbers) -> None:
        self._tape, self._guards, self._numbers = tape, guards, numbers
        self._variables: dict[tuple[Symbol, np.dtype[Any]], Variable] = {}

    def load(self, symbol: Symbol, dtype: np.dtype[Any]) -> Value:
        tape = self._tape
        if symbol.computed:
            return tape.cast(symbol.computed, dtype)
        if symbol.size is not None and (dtype.kind in "iu" or dtype in _FLOATS):
            return tape.scalar(_within(symbol.size.current(), dtype), dtype)
        if (symbol, dtype) not in self._variables:
            self._variables[symbol, dtype] = self._variable(symbol, dtype)
        return tape.scalar(self._variables[symbol, dtype], dtype)

    def _variable(self, symbol: Symbol, dtype: np.dtype[Any]) -> Variable:
        guards, name = self._guards, self._numbers.name_of(symbol)
        example = np.asarray(symbol.value, dtype).item()
        if dtype in _FLOATS and isinstance(symbol.value, float | np.float32):
            return Variable(symbol, example, name, is_float=True)
        element = guards.call(np.asarray, name, guards.constant(dtype))
        if dtype.kind in "iu" and dtype.itemsize < 8:
            element = guards.call(np.asarray, element, guards.constant(_INDEX))
        return Variable(symbol, example, guards.read(element), is_float=False)


def _within(size: Any, dtype: np.dtype[Any]) -> Any:
    """The guards compute in int64, and fail where that overflows."""
    if dtype.kind in "iu" and dtype != _INDEX:
        limits = np.iinfo(dtype)
        if not limits.min <= size <= limits.max:
            raise OverflowError(f"{size} is out of bounds for {dtype}")
    return size
