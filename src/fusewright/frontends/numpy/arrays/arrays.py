"""NumPy's mutable arrays and views, on top of the tape's immutable values.

An `Array` is a storage and a chain of steps from the storage's root. A write runs the chain
backwards to make a new value of the root, and any view that is read later is derived afresh:

    row = x[0]          row is Slice(x)
    row[:] = y          x now has the value update_slice(x, unsqueeze(y))
    x.T                 permute(update_slice(x, unsqueeze(y)))
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays import orders, views
from fusewright.frontends.numpy.arrays import strides as layout
from fusewright.frontends.numpy.arrays.overlap import CallerMemory
from fusewright.frontends.numpy.arrays.stores import Mask, StoreLog
from fusewright.frontends.numpy.arrays.strides import Order, Strides
from fusewright.frontends.numpy.arrays.views import Step
from fusewright.frontends.numpy.record.journal import is_small_part
from fusewright.frontends.numpy.record.spans import Span
from fusewright.frontends.numpy.record.symbols import Symbol
from fusewright.frontends.numpy.record.tape import Ranges, Shape, Tape, Value
from fusewright.ir.arrays import summed_strides
from fusewright.ir.core.dtypes import Array as NDArray

_ADDRESS_SPACE = 2**48
_MIN_REUSED_BYTES = 2**18  # NumPy's `NPY_MIN_ELIDE_BYTES`.


@dataclass(slots=True, eq=False)
class Input:
    """The real array with which a storage starts."""

    array: NDArray
    name: str  # Its variable in the cache entry.
    is_external: bool  # The caller's. If not, the function made it from scalars alone.
    symbols: Sequence[Symbol] = ()  # Those that it was made from.
    form: tuple[Shape, Strides] | None = None  # If it is symbolic.
    value: Value | None = None  # It joins the tape when first read.


@dataclass(slots=True, eq=False)
class Storage:
    """One block of memory."""

    # Whether the root's strides are surely the ones that NumPy would have chosen.
    is_layout_known: bool = True
    input: Input | None = None
    may_be_borrowed: bool = False  # Whether NumPy may have given it the layout of a temporary.
    version: int = 0  # The number of writes so far.
    series: Span | None = None  # What it started with, if `np.arange` made it.
    # Storages that NumPy may have made one, this among them: see `Array.maybe_alias`.
    maybe_aliases: list[Storage] | None = None
    is_stale: bool = False
    is_inspected: bool = False  # Whether Python knows its layout, which a returned view must keep.
    is_entangled: bool = False  # Whether a write to another storage may reach it, or the reverse.
    # For an external array, which others may overlap:
    memory: CallerMemory | None = None
    root: Array | None = None
    log: StoreLog | None = None
    seen: int = 0  # The time, by the clock of `memory`, up to which the root has every write.

    @property
    def is_external(self) -> bool:
        return self.input is not None and self.input.is_external

    @property
    def known_input(self) -> Input | None:
        """The input, if the function made it from scalars and has not changed it."""
        return None if self.is_external or self.version or self.is_stale else self.input


@dataclass(slots=True, eq=False)
class Array:
    """An `ndarray`, or with `is_scalar` a NumPy scalar, whose elements are not known."""

    storage: Storage
    shape: Shape
    dtype: np.dtype[Any]
    strides: Strides
    is_scalar: bool = False
    is_broadcast: bool = False
    origin: tuple[Array, Step] | None = None  # None for the root.
    proxy: Any = None  # A weak reference to the one object that stands for it, so that `is` works.
    _value: Value | None = None
    _version: int = 0  # The version of the storage to which `_value` belongs.

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        return layout.is_contiguous(self.shape, self.strides, self.dtype.itemsize)

    # New storages.

    @staticmethod
    def of_input(source: Input) -> Array:
        array = source.array
        storage = Storage(source.is_external or array.flags.c_contiguous, source)
        shape, strides = source.form or (array.shape, array.strides)
        return Array(storage, shape, array.dtype, strides)

    @staticmethod
    def of(value: Value, operands: Sequence[Array] = ()) -> Array:
        """A new array, laid out as a ufunc lays out what it makes of `operands`."""
        shape = value.shape
        if not shape:
            return Array(Storage(), shape, value.dtype, (), _value=value)
        if all(layout.follows(x.shape, x.strides, range(x.ndim)) for x in operands):
            return Array.in_order(value, None, operands)
        result = Array.in_order(value, orders.of_iteration(len(shape), operands), operands)
        if any(_may_be_reused(x, result) for x in operands):
            result.storage.is_layout_known, result.storage.may_be_borrowed = False, True
        return result

    @staticmethod
    def in_order(value: Value, order: Order | None, sources: Sequence[Array] = ()) -> Array:
        """A new array with no gaps. Its `order`, by default C's, follows from the `sources`."""
        shape = value.shape
        if math.prod(shape) * value.dtype.itemsize > _ADDRESS_SPACE:
            raise ValueError(f"an array of shape {shape} is too big")
        is_known = len(shape) - shape.count(1) < 2 or all(
            x.storage.is_layout_known for x in sources
        )
        strides = layout.dense_strides(shape, value.dtype.itemsize, order)
        is_borrowed = not is_known and any(x.storage.may_be_borrowed for x in sources)
        storage = Storage(is_known, may_be_borrowed=is_borrowed)
        return Array(storage, shape, value.dtype, strides, _value=value)

    @staticmethod
    def as_made_by(value: Value, function: Callable[..., Any], *operands: Array) -> Array:
        """A new array, laid out as `function` lays out what it makes of `operands`."""
        if len(value.shape) - value.shape.count(1) < 2 or 0 in value.shape:
            return Array.of(value)
        with np.errstate(all="ignore"):
            sample = function(*map(orders.model, operands))
        return Array.in_order(value, layout.memory_order(sample.shape, sample.strides), operands)

    def maybe_alias(self, new: Array) -> Array:
        """Note that NumPy may have made the `new` array as a view of this one, and return it.

        The difference shows only if one is written and the other read afterwards, or if both reach
        the caller. The trace is abandoned then.
        """
        new.storage.maybe_aliases = self.storage.maybe_aliases = self.storage.maybe_aliases or [
            self.storage
        ]
        new.storage.maybe_aliases.append(new.storage)
        new.storage.is_entangled = self.storage.is_entangled = True
        new.is_broadcast = self.is_broadcast
        return new

    def decayed(self) -> Array:
        """This new array as ufuncs and reductions return it: a scalar if it has no axes."""
        self.is_scalar = not self.shape
        return self

    # Views.

    def permute(self, axes: tuple[int, ...]) -> Array:
        shape, strides = (tuple(sizes[a] for a in axes) for sizes in (self.shape, self.strides))
        return self._view(views.Permute(axes), shape, strides)

    def slice(self, ranges: Ranges, dropped: tuple[int, ...] = ()) -> Array:
        """It is taken of the root if it can be, so that a write to it touches nothing between."""
        if self.origin and (view := self._slice_of(*self.origin, ranges, dropped)):
            return view
        shape, strides = [], []
        for axis, kept in enumerate(ranges):
            if axis not in dropped:
                shape.append(self.shape[axis] if kept is None else kept.length)
                strides.append(self.strides[axis] * (1 if kept is None else kept.step))
        return self._view(views.Slice(ranges, dropped), tuple(shape), tuple(strides))

    def _slice_of(
        self, parent: Array, step: Step, ranges: Ranges, dropped: tuple[int, ...]
    ) -> Array | None:
        if type(step) is views.Slice:
            return parent.slice(*step.followed_by(ranges, dropped))
        if type(step) is views.Part:
            return parent.slice(ranges, dropped).part(step.name)
        if type(step) is views.Unsqueeze and all(
            ranges[at] in (None, Span(0, 1)) for at in step.axes
        ):
            old = [axis for axis in range(self.ndim) if axis not in step.axes]
            gone = [old.index(axis) for axis in dropped if axis in old]
            view = parent.slice(tuple(ranges[axis] for axis in old), tuple(gone))
            left = [axis for axis in range(self.ndim) if axis not in dropped]
            new = tuple(left.index(axis) for axis in step.axes if axis in left)
            return view.unsqueeze(new) if new else view
        if type(step) is views.Permute:
            gone = sorted(step.axes[axis] for axis in dropped)
            cut = tuple(ranges[step.axes.index(axis)] for axis in range(self.ndim))
            axes = [axis for axis in step.axes if axis not in gone]
            return parent.slice(cut, tuple(gone)).permute(tuple(map(sorted(axes).index, axes)))
        return None

    def pick(self, axis: int, index: Value) -> Array:
        shape, strides = (sizes[:axis] + sizes[axis + 1 :] for sizes in (self.shape, self.strides))
        return self._view(views.Pick(axis, index), shape, strides)

    def squeeze(self, axes: tuple[int, ...]) -> Array:
        kept = [axis for axis in range(self.ndim) if axis not in axes]
        shape, strides = (tuple(sizes[a] for a in kept) for sizes in (self.shape, self.strides))
        return self._view(views.Squeeze(axes), shape, strides)

    def unsqueeze(self, axes: tuple[int, ...]) -> Array:
        shape, strides = list(self.shape), list(self.strides)
        for axis in sorted(axes):
            shape.insert(axis, 1)
            strides.insert(axis, 0)
        return self._view(views.Unsqueeze(axes), tuple(shape), tuple(strides))

    def broadcast_to(self, shape: Shape, *, is_writable: bool = False) -> Array:
        own = (0 if n == 1 else s for n, s in zip(self.shape, self.strides, strict=True))
        strides = (0,) * (len(shape) - self.ndim) + tuple(own)
        view = self._view(views.Broadcast(shape, is_writable), shape, strides)
        view.is_broadcast |= not is_writable
        return view

    def stretch(self, shape: Shape) -> Array:
        """As `broadcast_to`, but not read-only."""
        return self._view(views.Stretch(shape), shape, self.broadcast_to(shape).strides)

    def restride(self, terms: tuple[tuple[int, ...], ...], shape: Shape) -> Array:
        strides = summed_strides(self.strides, terms, len(shape))
        return self._view(views.Restride(terms, shape), shape, strides)

    def part(self, name: str) -> Array:
        view = self._view(views.Part(name), self.shape, self.strides)
        view.dtype = np.finfo(self.dtype).dtype
        return view

    def reshape(self, tape: Tape, shape: Shape) -> Array:
        """A view where NumPy gives one, and otherwise a copy."""
        strides = layout.reshaped_strides(self.shape, self.strides, self.dtype.itemsize, shape)
        if not self.storage.is_layout_known:
            guess = Array.of(tape.reshape(self.read(tape), shape))
            guess.strides, guess.storage.is_layout_known = strides or guess.strides, False
            return self.maybe_alias(guess)
        if strides is None:
            return Array.of(tape.reshape(self.read(tape), shape))
        return self._view(views.Reshape(shape), shape, strides)

    def _view(self, step: Step, shape: Shape, strides: Strides) -> Array:
        assert not self.is_scalar
        return Array(
            self.storage, shape, self.dtype, strides, False, self.is_broadcast, (self, step)
        )

    def recipe(self) -> tuple[Array, tuple[Step, ...]]:
        """The root of the storage, and the steps from it to this array."""
        array, steps = self, []
        while array.origin:
            array, step = array.origin
            steps.append(step)
        return array, tuple(reversed(steps))

    def region(self) -> tuple[Step, ...]:
        """The steps of `recipe` that do anything. Views with equal regions are the same view."""
        return tuple(step for step in self.recipe()[1] if not _is_whole_slice(step))

    # Contents.

    def read(self, tape: Tape) -> Value:
        """The elements as they are now."""
        if not self.storage.is_entangled:
            version = self.storage.version
            if self._value and self._version == version:
                return self._value
            if not self.origin or self.origin[0].origin or not (whole := self.origin[0]._value):
                return self.last_value(tape)
            self._value, self._version = (value := self.origin[1].read(tape, whole)), version
            return value
        for storage in self.storage.maybe_aliases or (self.storage,):
            if storage.memory and storage.root and storage.seen < storage.memory.clock:
                storage.root._refresh(tape, storage.memory)
        if self.storage.is_stale:
            raise Abandon("reads an array after a write to what may be a view of it")
        return self.last_value(tape)

    def _refresh(self, tape: Tape, memory: CallerMemory) -> None:
        storage = self.storage
        if value := memory.refresh(tape, self):
            storage.version += 1
            self._value, self._version = value, storage.version
            for alias in storage.maybe_aliases or ():
                alias.is_stale |= alias is not storage

    def last_value(self, tape: Tape) -> Value:
        """The elements as their own storage has them, whatever has been written elsewhere."""
        storage, array, outdated = self.storage, self, []
        while array.origin and (array._value is None or array._version != storage.version):
            outdated.append((array, array.origin[1]))
            array = array.origin[0]
        if array._value is None:
            source = storage.input
            assert source is not None
            if source.value is None:
                source.value = tape.input(source.array, source.name, array.shape)
            array._value = source.value
        value = array._value
        for view, step in reversed(outdated):
            value = view._value = step.read(tape, value)
            view._version = storage.version
        return value

    def known_element(self, positions: list[int]) -> np.generic | None:
        """That of a root which the function has made of plain numbers, and has not changed."""
        storage = self.storage
        if self.origin or storage.version or storage.is_stale:
            return None
        if storage.series is not None:
            return cast(np.generic, self.dtype.type(int(storage.series.at(positions[0]))))
        source = storage.known_input
        return source.array[tuple(map(int, positions))] if source and not source.symbols else None

    def locate(self, positions: list[int]) -> tuple[Array, list[int]]:
        """The same element in the array of which this is a slice, if it is one."""
        parent, step = self.origin or (self, None)
        if type(step) is not views.Slice:
            return self, positions
        given = iter(positions)
        return parent, [
            next(given) if kept is None else kept.at(0 if axis in step.dropped else next(given))
            for axis, kept in enumerate(step.ranges)
        ]

    def write_where(self, tape: Tape, mask: Value, value: Value) -> None:
        """As `write`, for the elements where `mask` holds."""
        value = tape.elementwise(
            "where_selected", mask, tape.cast(value, self.dtype), self.read(tape)
        )
        value, _ = self._write(tape, value)
        if log := self.storage.log:
            log.add_masked(self.region(), value, lambda: mask)

    def update(self, tape: Tape, value: Value, mask: Mask | None = None) -> None:
        """As `write`, for the result of an op that has stored into only some of the elements.

        The `mask` says which. For a small view that costs less than a copy of the whole array.
        """
        value, whole = self._write(tape, value)
        log = self.storage.log
        # After an earlier write, the host op's operand is a view of such a copy in any case.
        if log and mask and not log.count and is_small_part(self.shape, whole.shape):
            log.add_masked(self.region(), value, mask)
        elif log:
            log.add_scattered(self.region())

    def write(self, tape: Tape, value: Value) -> None:
        """Replace the elements by `value`, which is cast and broadcast as an assignment does."""
        value, whole = self._write(tape, value)
        if (log := self.storage.log) and not log.is_whole:
            log.add(self.region(), value, whole.shape)

    def _write(self, tape: Tape, value: Value) -> tuple[Value, Value]:
        """Returns the new values of this array and of its root."""
        storage = self.storage
        if self.is_broadcast and storage.maybe_aliases:
            raise Abandon("writes to what may be a broadcast view")
        if self.is_broadcast or (storage.input and not storage.input.array.flags.writeable):
            raise ValueError("assignment destination is read-only")
        value = tape.broadcast_to(tape.cast(value, self.dtype), self.shape)

        (self.origin[0] if self.origin else self).read(tape)  # Brings the chain up to date.
        storage.version += 1
        array, whole = self, value
        array._value, array._version = whole, storage.version
        while array.origin:
            array, step = array.origin
            assert array._value is not None
            whole = step.write(tape, array._value, whole)
            array._value, array._version = whole, storage.version

        for alias in storage.maybe_aliases or ():
            alias.is_stale = alias is not storage
        if storage.memory:
            storage.memory.note_write(array)
        return value, whole


def _is_whole_slice(step: Step) -> bool:
    return isinstance(step, views.Slice) and all(r is None for r in step.ranges)


def _may_be_reused(operand: Array, result: Array) -> bool:
    """Whether NumPy may put `result` in the memory of `operand`, whose layout is another.

    An operator does so with a large temporary, on some platforms.
    """
    if operand.origin or operand.storage.is_external or operand.dtype != result.dtype:
        return False
    order = layout.memory_order(result.shape, result.strides)
    if operand.shape != result.shape or orders.is_dense(operand, order):
        return False
    return result.size * result.dtype.itemsize >= _MIN_REUSED_BYTES
