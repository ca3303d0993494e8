"""Strides as the user's code sees and sets them: `.strides`, `as_strided`, a new `.shape`."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.lib.stride_tricks import as_strided

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays import orders
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.arrays.strides import Strides
from fusewright.frontends.numpy.library import shapes
from fusewright.frontends.numpy.library.creation import as_shape
from fusewright.frontends.numpy.library.operands import Operand, as_array
from fusewright.frontends.numpy.library.registry import ATTRIBUTES, Integers, records
from fusewright.frontends.numpy.record import sizes
from fusewright.frontends.numpy.record.sizes import Size, example
from fusewright.frontends.numpy.record.spans import Span
from fusewright.frontends.numpy.record.tape import Shape
from fusewright.frontends.numpy.record.trace import Trace
from fusewright.runtime.calculator import Opcode, Source


def inspect_layout(x: Array) -> None:
    """Python is about to learn how `x` lies in memory."""
    if not x.storage.is_layout_known:
        raise Abandon("depends on how an array lies in memory, which is not known")
    x.storage.is_inspected = True


def _strides(trace: Trace, x: Array) -> Strides:
    """Along an axis of one element any stride will do, so the trace does not follow NumPy's."""
    inspect_layout(x)
    source = x.storage.input
    if source and source.is_external and not x.origin:
        if trace.is_on_gpu or not sizes.is_symbolic(x.shape):
            test = f"{source.name}.strides == {trace.guards.constant(source.array.strides)}"
            if not trace.is_on_gpu:  # A CuPy array's own guard fixes them.
                trace.guards.require(test, source.name, "has other strides")
            return source.array.strides
        table, real = trace.numbers.table, source.array.strides
        return tuple(
            x.strides[axis]
            if extent > 1
            else sizes.given(table, real[axis], Source(Opcode.STRIDE, source.name, axis))
            for axis, extent in enumerate(x.shape)
        )
    if trace.is_on_gpu or not all(extent > 1 for extent in x.shape):
        raise Abandon("reads the strides of a new array or a view, with an axis of 0 or 1 elements")
    return x.strides


ATTRIBUTES["strides"] = _strides


# A new shape in place.


def with_shape(trace: Trace, x: Array, shape: Operand) -> Array:
    """The view that takes the place of `x` when its `.shape` is assigned."""
    _require_private(x)
    view = shapes.reshape(trace, x, trace.integers(shape))
    if view.storage is not x.storage:
        raise AttributeError("the array cannot take that shape in place")
    return view


def resized(trace: Trace, x: Array, *shape: Operand, refcheck: Operand = True) -> Array:
    """The same for `x.resize`. Whether it may change the size depends on who refers to `x`."""
    _require_private(x)
    trace.concrete(refcheck)
    given = trace.integers(shape[0] if len(shape) == 1 else shape)
    if not shape or given is None:
        return x
    new = as_shape(given)
    if math.prod(new) != x.size:
        raise Abandon("resizes an array to another number of elements")
    if not (x.is_contiguous or orders.is_fortran(x)):
        raise ValueError("resize takes a contiguous array")
    return shapes.reshape(trace, x, new, "A")


def _require_private(x: Array) -> None:
    if x.storage.is_external and not x.origin:
        raise Abandon("changes the shape of an array that it did not create")
    if x.storage.maybe_aliases or not x.storage.is_layout_known:
        raise Abandon("changes the shape of an array that may or may not be a copy")


# `as_strided`.


class _Move(NamedTuple):
    """One step along an axis of the view goes so many `places` along each of some `axes`."""

    axes: tuple[int, ...]
    places: int


@records(as_strided)
def _as_strided(
    trace: Trace,
    x: Operand,
    shape: Integers = None,
    strides: Integers = None,
    subok: Any = False,
    writeable: Any = True,
) -> Array:
    """For a matrix, `as_strided(x, (k, 3), (2 * x.strides[0], x.strides[1]))` is `x[::2, :3]`."""
    base = as_array(trace, x)
    inspect_layout(base)
    new = base.shape if shape is None else as_shape(tuple(shape))
    if strides is None and shape is not None:  # What that means depends on the layout.
        raise Abandon("calls as_strided with a shape and no strides")
    given = base.strides if strides is None else strides
    steps = [step if type(step) is Size else operator.index(step) for step in given]
    if len(steps) != len(new):
        raise ValueError("as_strided takes one stride for each axis")
    if 0 in new or 0 in base.shape:
        raise Abandon("calls as_strided on an empty array, or for one")
    view = _strided_view(base, new, steps)
    if view is None and base.is_contiguous:  # The view may run from one row into the next.
        view = _strided_view(base.reshape(trace.tape, (base.size,)), new, steps)
    if view is None:
        raise Abandon("calls as_strided for a view that does not go along the array's own axes")
    return view if writeable else view.broadcast_to(view.shape)


def _strided_view(x: Array, shape: Shape, steps: Sequence[Any]) -> Array | None:
    moves: dict[int, _Move] = {}
    for at, (extent, step) in enumerate(zip(shape, steps, strict=True)):
        if extent > 1 and step != 0:
            if (move := _move(x, step)) is None:
                return None
            moves[at] = move
    # First every place is taken that the view's steps pass over, and then a slice skips some.
    passed = [sizes.extent((shape[at] - 1) * move.places + 1) for at, move in moves.items()]
    terms = [
        tuple(at for at, move in enumerate(moves.values()) if axis in move.axes)
        for axis in range(x.ndim)
    ]
    reaches = [sum(passed[at] - 1 for at in term) + 1 for term in terms]
    if not all(reach <= extent for reach, extent in zip(reaches, x.shape, strict=True)):
        return None
    unused = tuple(axis for axis, term in enumerate(terms) if not term)
    windows = (
        None if term and reach is sizes.current(extent) else Span(0, sizes.extent(reach))
        for term, reach, extent in zip(terms, reaches, x.shape, strict=True)
    )
    view, used = x.slice(tuple(windows), unused), tuple(filter(None, terms))
    if sorted(used) == [(at,) for at in range(len(moves))]:
        view = view.permute(tuple(used.index((at,)) for at in range(len(moves))))
    else:
        view = view.restride(used, tuple(passed))
    if any(move.places > 1 for move in moves.values()):
        skips = (Span(0, shape[at], move.places) for at, move in moves.items())
        view = view.slice(tuple(span if span.step > 1 else None for span in skips))
    if still := tuple(at for at in range(len(shape)) if at not in moves):
        view = view.unsqueeze(still)
    return view.stretch(shape) if any(shape[at] > 1 for at in still) else view


def _move(x: Array, step: Any) -> _Move | None:
    """It is found for this call's strides, and holds in those where the last comparison does."""
    moving = [axis for axis in range(x.ndim) if x.shape[axis] > 1 and example(x.strides[axis])]
    rest, counts = example(step), {}
    for axis in sorted(moving, key=lambda axis: -abs(example(x.strides[axis]))):
        stride = example(x.strides[axis])
        if rest * stride > 0 and abs(rest) >= abs(stride):
            counts[axis], rest = divmod(rest, stride)
    if rest or len(set(counts.values())) != 1:
        return None
    move = _Move(tuple(counts), max(counts.values()))
    sizes.assume(step == move.places * sum(x.strides[axis] for axis in move.axes))
    return move
