"""Arguments that share memory, such as `x[1:]` and `x[:-1]`.

Each has a storage of its own. When one is read after another has been written, a host op first lays
the two out as they lie in the caller's memory, and so brings it up to date. Their final values are
stored whole, in the order of their last writes.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from fusewright.frontends.numpy import strides
from fusewright.frontends.numpy.tape import Tape, Value
from fusewright.ir.dtypes import Array as NDArray

if TYPE_CHECKING:
    from fusewright.frontends.numpy.arrays import Array

_INT = np.dtype(np.int64)


@dataclass(slots=True, eq=False)
class CallerMemory:
    """All the arrays that a trace has been given, each as the root of its storage."""

    roots: list[Array] = field(default_factory=list)
    clock: int = 0  # The number of writes so far.
    written: dict[Array, int] = field(default_factory=dict)  # When last, earliest first.

    def add(self, root: Array) -> None:
        self.roots.append(root)
        _entangle(root, self.written)

    def note_write(self, root: Array) -> None:
        if root not in self.written:
            _entangle(root, self.roots)
        self.clock += 1
        self.written.pop(root, None)
        self.written[root] = root.storage.seen = self.clock

    def refresh(self, tape: Tape, root: Array) -> Value | None:
        """The value of `root` after the writes to others that it has not seen, if any reach it."""
        seen, root.storage.seen, value = root.storage.seen, self.clock, None
        for other, time in self.written.items():
            if time > seen and strides.may_overlap(real(root), real(other)):
                old, new = value or root.last_value(tape), other.last_value(tape)
                value = _overlay(tape, root, old, other, new)
        return value


def _entangle(root: Array, others: Iterable[Array]) -> None:
    for other in others:
        if other is not root and strides.may_overlap(real(root), real(other)):
            root.storage.is_entangled = other.storage.is_entangled = True


def real(root: Array) -> NDArray:
    assert root.storage.input is not None
    return root.storage.input.array


def distance(first: NDArray, second: NDArray) -> int:
    """In bytes, from the first element of one to that of the other."""
    return int(second.ctypes.data - first.ctypes.data)


def _overlay(tape: Tape, root: Array, old: Value, other: Array, new: Value) -> Value:
    offset = distance(real(root), real(other))
    if (offset, old.shape, root.strides, old.dtype) == (0, new.shape, other.strides, new.dtype):
        return new
    numbers = [tape.scalar(number, _INT) for number in (offset, *root.strides, *other.strides)]
    operands, forms = [old, new, *numbers], [(old.shape, old.dtype)]
    return tape.host_call("overlap", _overlaid, operands, forms)[0]


def _overlaid(old: NDArray, new: NDArray, *numbers: Any) -> NDArray:
    offset, *both = map(int, numbers)
    old_strides, new_strides = tuple(both[: old.ndim]), tuple(both[old.ndim :])
    old_span = strides.span(old.shape, old_strides, old.itemsize)
    new_span = strides.span(new.shape, new_strides, new.itemsize)
    low = min(old_span.start, offset + new_span.start)
    memory = np.empty(max(old_span.stop, offset + new_span.stop) - low, np.uint8)
    updated: NDArray = np.ndarray(old.shape, old.dtype, memory, -low, old_strides)
    updated[...] = old
    np.ndarray(new.shape, new.dtype, memory, offset - low, new_strides)[...] = new
    return updated
