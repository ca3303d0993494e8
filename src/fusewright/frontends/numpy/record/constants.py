"""The inputs that a function makes for itself: fixed arrays, and numbers from symbols.

`np.array([cos(t), sin(t)])` is an input of the tape, and `step * dt` is a scalar argument if `dt`
may change. But a loop cannot take another of those in each iteration. So where one place in the
user's code makes many, they are parts of one input, a *constant pool*.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from fusewright.frontends.numpy.abandon import Retrace
from fusewright.frontends.numpy.arrays.arrays import Input
from fusewright.frontends.numpy.guards.entries import Guards
from fusewright.frontends.numpy.guards.guards import tuple_of
from fusewright.frontends.numpy.record.numbers import MAX_SYMBOLS, Numbers
from fusewright.frontends.numpy.record.spans import Span
from fusewright.frontends.numpy.record.symbols import Symbol, Variable
from fusewright.frontends.numpy.record.tape import Tape, Value
from fusewright.ir.core.dtypes import Array as NDArray

_MAX_SEPARATE = 2
_POOL_SIZE = 2**21  # Only the pages that are filled take memory.
_MAX_SEPARATE_SCALARS = 4
_INDEX = np.dtype(np.int64)
_FLOATS = np.dtype(np.float32), np.dtype(np.float64)


class Constants:
    def __init__(self, tape: Tape, guards: Guards) -> None:
        self._tape, self._guards = tape, guards
        self.names: set[str] = set()  # The cache entry's, for all of its inputs.
        self._inputs: dict[Hashable, Input] = {}  # Equal arrays are one.
        self._counts = Counter[Hashable]()
        self._pools: dict[np.dtype[Any], tuple[Value, int]] = {}  # With how much is filled.

    def input(self, array: NDArray) -> Input:
        place = self._tape.place
        if self._counts[place] > _MAX_SEPARATE and array.size:
            return Input(
                array, "", is_external=False, load=functools.partial(self._add_to_pool, array)
            )
        key = array.dtype, array.shape, array.strides, array.flags.writeable, array.tobytes()
        if key not in self._inputs:
            self._inputs[key] = Input(array, self._guards.constant(array), is_external=False)
            self.names.add(self._inputs[key].name)
            self._counts[place] += 1
        return self._inputs[key]

    def finish(self) -> None:
        """Cut each pool down to what it holds, since the cache entry keeps it."""
        for pool, filled in self._pools.values():
            kept = self._tape.arrays[~pool.ref][: max(filled, 2)].copy()  # A size of 1 is special.
            self._tape.arrays[~pool.ref], pool.shape = kept, kept.shape
            self._guards.rebind(self._tape.input_names[~pool.ref], kept)

    def _add_to_pool(self, array: NDArray) -> Value:
        tape = self._tape
        pool, start = self._pools.get(array.dtype, (None, 0))
        if pool is None or start + array.size > pool.shape[0]:
            blank = np.zeros(max(_POOL_SIZE, array.size), array.dtype)
            pool, start = tape.input(blank, self._guards.constant(blank)), 0
            self.names.add(tape.input_names[~pool.ref])
        stop = start + array.size
        tape.arrays[~pool.ref][start:stop] = array.ravel()
        self._pools[array.dtype] = pool, stop
        window = tape.slice(pool, (Span(start, array.size),))
        return window if array.ndim == 1 else tape.reshape(window, array.shape)


class Scalars:
    """Symbols as values of the tape. One that its dtype cannot hold makes the cache entry miss."""

    def __init__(
        self, tape: Tape, guards: Guards, numbers: Numbers, looped: frozenset[Hashable]
    ) -> None:
        self._tape, self._guards, self._numbers, self._looped = tape, guards, numbers, looped
        self._variables: dict[tuple[Symbol, np.dtype[Any]], Variable] = {}
        self._counts = Counter[Hashable]()
        self._pools: dict[np.dtype[Any], tuple[Value, dict[Symbol, int]]] = {}

    def load(self, symbol: Symbol, dtype: np.dtype[Any], can_roll: bool) -> Value:
        tape = self._tape
        if symbol.computed:
            return tape.cast(symbol.computed, dtype)
        if symbol.size is not None and (dtype.kind in "iu" or dtype in _FLOATS):
            return tape.scalar(_within(symbol.size.current(), dtype), dtype)
        if (place := tape.place) in self._looped:
            return self._add_to_pool(symbol, dtype)
        if (symbol, dtype) not in self._variables:
            self._variables[symbol, dtype] = self._variable(symbol, dtype)
            self._counts[place] += can_roll and symbol.is_volatile and bool(symbol.operands)
            if self._counts[place] > _MAX_SEPARATE_SCALARS:
                raise Retrace(self._looped | {x for x, n in self._counts.items() if n > 2})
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

    def finish(self) -> None:
        """Have the cache entry fill the pools."""
        guards = self._guards
        for dtype, (pool, symbols) in self._pools.items():
            names = map(self._numbers.name_of, symbols)
            filled = guards.call(_filled, tuple_of(names), guards.constant(dtype))
            self._tape.input_names[~pool.ref] = guards.read(filled)

    def _add_to_pool(self, symbol: Symbol, dtype: np.dtype[Any]) -> Value:
        tape = self._tape
        if dtype not in self._pools:
            self._pools[dtype] = tape.input(np.zeros(MAX_SYMBOLS, dtype), ""), {}
        pool, symbols = self._pools[dtype]
        if (at := symbols.setdefault(symbol, len(symbols))) == MAX_SYMBOLS:
            raise Retrace
        tape.arrays[~pool.ref][at] = np.asarray(symbol.value, dtype)
        return tape.slice(pool, (Span(at, 1),), (0,))


def _within(size: Any, dtype: np.dtype[Any]) -> Any:
    """The guards compute in int64, and fail where that overflows."""
    if dtype.kind in "iu" and dtype != _INDEX:
        limits = np.iinfo(dtype)
        if not limits.min <= size <= limits.max:
            raise OverflowError(f"{size} is out of bounds for {dtype}")
    return size


def _filled(numbers: Sequence[Any], dtype: np.dtype[Any]) -> NDArray:
    pool = np.empty(MAX_SYMBOLS, dtype)
    pool[: len(numbers)] = np.asarray(numbers, dtype)
    return pool
