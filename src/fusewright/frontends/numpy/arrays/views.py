"""The steps that lead from an array to a view of it.

A step is used in three ways: `read` records it on the tape, `write` records its inverse, and
`apply` performs it on a real array, so that a returned view shares memory as it does in NumPy.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, SupportsIndex

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon, unknown_values
from fusewright.frontends.numpy.record.spans import EMPTY, Span
from fusewright.frontends.numpy.record.tape import Ranges, Shape, Tape, Value
from fusewright.ir.arrays import restrided
from fusewright.ir.core.dtypes import Array as NDArray


@dataclass(frozen=True, slots=True)
class Permute:
    axes: tuple[int, ...]

    def read(self, tape: Tape, base: Value) -> Value:
        return tape.permute(base, self.axes)

    def write(self, tape: Tape, base: Value, view: Value) -> Value:
        return tape.permute(view, tuple(map(self.axes.index, range(len(self.axes)))))

    def apply(self, base: NDArray) -> NDArray:
        return base.transpose(self.axes)


@dataclass(slots=True, unsafe_hash=True)  # A frozen one takes three times as long to make.
class Slice:
    ranges: Ranges
    dropped: tuple[int, ...] = ()  # The axes that an integer selects one position of.

    def followed_by(
        self, ranges: Ranges, dropped: tuple[int, ...]
    ) -> tuple[Ranges, tuple[int, ...]]:
        """The one slice that is this and then another."""
        kept = [axis for axis in range(len(self.ranges)) if axis not in self.dropped]
        whole = list(self.ranges)
        for axis, inner in zip(kept, ranges, strict=True):
            if (outer := whole[axis]) is None or inner is None:
                whole[axis] = outer if inner is None else inner
            elif inner.length:
                step = outer.step * inner.step if inner.length > 1 else 1
                whole[axis] = Span(outer.at(inner.start), inner.length, step)
            else:
                whole[axis] = EMPTY
        return tuple(whole), tuple(sorted([*self.dropped, *(kept[axis] for axis in dropped)]))

    def read(self, tape: Tape, base: Value) -> Value:
        return tape.slice(base, self.ranges, self.dropped)

    def write(self, tape: Tape, base: Value, view: Value) -> Value:
        return tape.update_slice(base, view, self.ranges, self.dropped)

    def index(self) -> tuple[Any, ...]:
        """What NumPy is indexed by to give this view."""
        items: list[Any] = []
        for axis, kept in enumerate(self.ranges):
            if kept is None or axis in self.dropped:
                items.append(slice(None) if kept is None else kept.start)
                continue
            stop = kept.at(kept.length)  # A slice would count a negative one from the end.
            items.append(slice(kept.start, stop if stop >= 0 else None, kept.step))
        return *items, ...

    def apply(self, base: NDArray) -> NDArray:
        view: NDArray = base[self.index()]
        return view


@dataclass(frozen=True, slots=True)
class Squeeze:
    axes: tuple[int, ...]

    def read(self, tape: Tape, base: Value) -> Value:
        return tape.squeeze(base, self.axes)

    def write(self, tape: Tape, base: Value, view: Value) -> Value:
        return tape.unsqueeze(view, self.axes)

    def apply(self, base: NDArray) -> NDArray:
        return base.squeeze(self.axes)


@dataclass(frozen=True, slots=True)
class Unsqueeze:
    axes: tuple[int, ...]  # Positions in the view.

    def read(self, tape: Tape, base: Value) -> Value:
        return tape.unsqueeze(base, self.axes)

    def write(self, tape: Tape, base: Value, view: Value) -> Value:
        return tape.squeeze(view, self.axes)

    def apply(self, base: NDArray) -> NDArray:
        return np.expand_dims(base, self.axes)


@dataclass(frozen=True, slots=True)
class Reshape:
    shape: Shape

    def read(self, tape: Tape, base: Value) -> Value:
        return tape.reshape(base, self.shape)

    def write(self, tape: Tape, base: Value, view: Value) -> Value:
        return tape.reshape(view, base.shape)

    def apply(self, base: NDArray) -> NDArray:
        return base.reshape(self.shape)


@dataclass(frozen=True, slots=True)
class Broadcast:
    shape: Shape
    is_writable: bool = False  # As those of `np.broadcast_arrays` are, with a warning.

    def read(self, tape: Tape, base: Value) -> Value:
        return tape.broadcast_to(base, self.shape)

    def write(self, tape: Tape, base: Value, view: Value) -> Value:
        raise Abandon("writes to a view whose elements overlap")

    def apply(self, base: NDArray) -> NDArray:
        if self.is_writable:
            return np.broadcast_arrays(base, np.broadcast_to(base, self.shape))[0]
        return np.broadcast_to(base, self.shape)


@dataclass(frozen=True, slots=True)
class Stretch(Broadcast):
    """Strides of 0 that `as_strided` was given. NumPy lets such a view be written."""

    def apply(self, base: NDArray) -> NDArray:
        strides = np.broadcast_to(base, self.shape).strides
        return np.lib.stride_tricks.as_strided(base, self.shape, strides)


@dataclass(frozen=True, slots=True)
class Part:
    """The real or the imaginary parts of complex numbers."""

    name: str  # "real" or "imag"

    def read(self, tape: Tape, base: Value) -> Value:
        return tape.elementwise(self.name, base)

    def write(self, tape: Tape, base: Value, view: Value) -> Value:
        if self.name == "real":
            return tape.elementwise("complex", view, tape.elementwise("imag", base))
        return tape.elementwise("complex", tape.elementwise("real", base), view)

    def apply(self, base: NDArray) -> NDArray:
        return base.real if self.name == "real" else base.imag


@dataclass(frozen=True, slots=True)
class Restride:
    """Sliding windows or a diagonal: see `ops.restride`."""

    terms: tuple[tuple[int, ...], ...]
    shape: Shape

    def read(self, tape: Tape, base: Value) -> Value:
        return tape.restride(base, self.terms, self.shape)

    def write(self, tape: Tape, base: Value, view: Value) -> Value:
        if any(len(axes) > 1 for axes in self.terms):
            raise Abandon("writes to a view whose elements overlap")
        rank = len(self.terms)
        firsts = [self.terms.index((at,)) for at in range(len(self.shape))]
        others = tuple(axis for axis in range(rank) if axis not in firsts)
        order = tuple(sorted(range(len(firsts)), key=firsts.__getitem__))
        value = tape.unsqueeze(tape.permute(view, order), others)
        for axis in others:
            count = tape.arange(Span(0, base.shape[axis]))
            one, other = (
                tape.unsqueeze(count, tuple(range(1, rank - at)))
                for at in (axis, firsts[self.terms[axis][0]])
            )
            value = tape.where(tape.elementwise("equal", one, other), value, base)
        return value

    def apply(self, base: NDArray) -> NDArray:
        return restrided(base, self.terms, self.shape)


@dataclass(frozen=True, slots=True)
class Pick:
    """One position of an axis, computed from arrays, as in `x[errors.argmin()]`."""

    axis: int
    index: Value

    def read(self, tape: Tape, base: Value) -> Value:
        return tape.lookup(base, self.axis, self.index)

    def write(self, tape: Tape, base: Value, view: Value) -> Value:
        ranges: list[Value | None] = [None] * len(base.shape)
        ranges[self.axis] = tape.position(base, self.axis, self.index)
        return tape.update_slice(base, view, ranges, [self.axis])

    def apply(self, base: NDArray) -> NDArray:
        raise unknown_values()


def picked(base: NDArray, axis: SupportsIndex, index: SupportsIndex) -> NDArray:
    """What a `Pick` gives, once its index is known."""
    position: Any = (*[slice(None)] * int(axis), int(index), ...)
    view: NDArray = base[position]
    return view


Step = Pick | Permute | Slice | Squeeze | Unsqueeze | Reshape | Broadcast | Part | Restride


def apply_steps(base: NDArray, steps: tuple[Step, ...]) -> NDArray:
    for step in steps:
        base = step.apply(base)
    return base
