"""Functions that repeat or shift elements. They are made of views, so loads stay contiguous."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.library import ufuncs
from fusewright.frontends.numpy.library.creation import in_order
from fusewright.frontends.numpy.library.indexing import slice_axis
from fusewright.frontends.numpy.library.joins import concatenate
from fusewright.frontends.numpy.library.operands import ABSENT, Operand, as_array, assignable
from fusewright.frontends.numpy.library.registry import Integers, records, require_wide
from fusewright.frontends.numpy.library.shapes import flatten
from fusewright.frontends.numpy.record import sizes
from fusewright.frontends.numpy.record.sizes import Size
from fusewright.frontends.numpy.record.spans import Span
from fusewright.frontends.numpy.record.tape import Tape, Value
from fusewright.frontends.numpy.record.trace import Trace
from fusewright.ir.core.dtypes import Array as NDArray

_COPYING_MODES = ("edge", "reflect", "symmetric", "wrap")


def _part(tape: Tape, x: Value, axis: int, positions: Span) -> Value:
    return tape.slice(x, tuple(positions if at == axis else None for at in range(len(x.shape))))


def _resized(x: Value, axis: int, *extents: int) -> tuple[int, ...]:
    return (*x.shape[:axis], *extents, *x.shape[axis + 1 :])


def _examples(nested: Any) -> Any:
    return list(map(_examples, nested)) if type(nested) in (list, tuple) else sizes.example(nested)


def _objects(nested: Any) -> NDArray:
    """An array of Python's numbers, in which a `Size` stays one."""

    def leaves(part: Any) -> list[Any]:
        if type(part) in (list, tuple):
            return [leaf for item in part for leaf in leaves(item)]
        return [part] if type(part) is Size else list(np.ravel(part).tolist())

    return np.fromiter(leaves(nested), object).reshape(np.shape(_examples(nested)))


@records(np.roll, folds=True)
def _roll(trace: Trace, a: Operand, shift: Integers, axis: Any = None) -> Array:
    tape, x = trace.tape, as_array(trace, a)
    value = tape.reshape(x.read(tape), (x.size,)) if axis is None else x.read(tape)
    axes = normalize_axis_tuple(0 if axis is None else axis, len(value.shape), allow_duplicate=True)
    distances = _objects(shift)
    if distances.ndim > 1 or not value.shape:
        raise ValueError("roll takes an array with axes, and a number or a sequence of shifts")
    shifts = dict.fromkeys(axes, 0)
    for distance, at in np.broadcast(distances, axes):
        shifts[at] += distance if type(distance) is Size else int(distance)
    for at, distance in shifts.items():
        extent = value.shape[at]
        if not -extent < distance < extent:
            distance %= max(extent, 1)
        if cut := extent - distance if distance > 0 else -distance:
            halves = Span.of(cut, extent), Span.of(0, cut)
            pieces = [_part(tape, value, at, half) for half in halves]
            value = tape.concatenate(pieces, at)
    return Array.of(tape.reshape(value, x.shape)) if axis is None else in_order(value, "K", x)


def _repeated(tape: Tape, x: Value, axis: int, outer: int, inner: int) -> Value:
    """The whole axis `outer` times, with each element `inner` times."""
    spread = tape.unsqueeze(x, (axis, axis + 2))
    spread = tape.broadcast_to(spread, _resized(x, axis, outer, x.shape[axis], inner))
    return tape.reshape(spread, _resized(x, axis, outer * x.shape[axis] * inner))


def _counts(given: Any) -> list[int]:
    examples, counts = np.asarray(_examples(given)), list(_objects(given).flat)
    is_integral = examples.ndim <= 1 and (not counts or examples.dtype.kind in "iu")
    if not is_integral or any(count < 0 for count in counts):
        raise Abandon("repeats by something other than natural numbers")
    return list(map(sizes.extent, counts))


@records(np.tile, folds=True)
def _tile(trace: Trace, A: Operand, reps: Integers) -> Array:
    tape, x = trace.tape, as_array(trace, A)
    require_wide(*(reps if np.iterable(reps) else [reps]))
    counts = _counts(reps)
    value = tape.unsqueeze(x.read(tape), tuple(range(len(counts) - x.ndim)))
    for axis, count in enumerate(counts, len(value.shape) - len(counts)):
        value = _repeated(tape, value, axis, count, 1)
    is_view = not x.size and any(count != 1 for count in counts)  # So it may be read-only.
    if is_view:
        return x.reshape(tape, value.shape)
    return Array.as_made_by(
        value, lambda model: np.tile(model, np.minimum(sizes.examples(counts), 2)), x
    )


def _repeated_positions(extent: int, counts: Any) -> NDArray:
    return np.arange(extent).repeat(counts)


@records(np.repeat, method="repeat", folds=True)
def _repeat(trace: Trace, a: Operand, repeats: Integers, axis: Any = None) -> Array:
    tape, x = trace.tape, as_array(trace, a)
    if axis is None or not x.shape:
        x = flatten(trace, x)
    axis = normalize_axis_index(0 if axis is None else axis, x.ndim)
    if np.size(_examples(repeats)) != 1:
        positions = trace.evaluate(_repeated_positions, x.shape[axis], repeats)
        return Array.of(tape.lookup(x.read(tape), axis, positions.read(tape)))
    (count,) = _counts(repeats)
    return Array.of(_repeated(tape, x.read(tape), axis, 1, count))


@records(np.diff, folds=True)
def _diff(
    trace: Trace,
    a: Operand,
    n: Any = 1,
    axis: Any = -1,
    prepend: Operand = ABSENT,
    append: Operand = ABSENT,
) -> Any:
    if n == 0:
        return a
    x = as_array(trace, a)
    if n < 0:
        raise ValueError("the order of a difference cannot be negative")
    axis = normalize_axis_index(axis, x.ndim)
    edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    pieces = [as_array(trace, piece) for piece in (prepend, x, append) if piece is not ABSENT]
    if len(pieces) > 1:
        x = concatenate(trace, [y if y.shape else y.broadcast_to(edge) for y in pieces], axis)
    for _ in range(n):
        later, earlier = (slice_axis(x, axis, part) for part in (slice(1, None), slice(-1)))
        x = ufuncs.call(trace, np.not_equal if x.dtype == bool else np.subtract, later, earlier)
    return x


@records(np.ediff1d, folds=True)
def _ediff1d(trace: Trace, ary: Operand, to_end: Operand = None, to_begin: Operand = None) -> Array:
    x = flatten(trace, as_array(trace, ary))
    later, earlier = (slice_axis(x, 0, part) for part in (slice(1, None), slice(-1)))
    head, tail = (
        [] if end is None else [flatten(trace, as_array(trace, end))] for end in (to_begin, to_end)
    )
    steps = ufuncs.call(trace, np.subtract, later, earlier)
    return concatenate(trace, [*head, steps, *tail], dtype=x.dtype)


@records(np.pad, folds=True)
def _pad(
    trace: Trace,
    array: Operand,
    pad_width: Integers,
    mode: Any = "constant",
    *,
    constant_values: Operand = ABSENT,
    reflect_type: Any = ABSENT,
    end_values: Any = ABSENT,
    stat_length: Any = ABSENT,
) -> Array:
    tape, x, widths = trace.tape, as_array(trace, array), np.asarray(_examples(pad_width))
    if not x.shape or widths.ndim > 2:
        raise Abandon("pads a scalar, or by widths in an unusual form")
    if widths.dtype.kind != "i" or any(width < 0 for width in _objects(pad_width).flat):
        raise ValueError("the widths must be integers, and not negative")
    pairs = np.broadcast_to(_objects(pad_width), (x.ndim, 2)).tolist()
    is_plain = end_values is ABSENT and stat_length is ABSENT
    if is_plain and mode == "constant" and reflect_type is ABSENT:
        fills = 0 if constant_values is ABSENT else constant_values
        return in_order(_pad_with_constants(trace, x, pairs, fills), "A", x)
    is_plain &= reflect_type is ABSENT or (
        reflect_type == "even" and mode in ("reflect", "symmetric")
    )
    if not (is_plain and mode in _COPYING_MODES and constant_values is ABSENT and x.size):
        raise Abandon("pads with values that are computed")
    value = x.read(tape)
    for axis, (before, after) in enumerate(pairs):
        value = pad_with_copies(trace, value, axis, before, after, mode)
    return in_order(value, "A", x)


def _pad_with_constants(trace: Trace, x: Array, pairs: list[list[int]], fills: Operand) -> Value:
    tape = trace.tape
    value = x.read(tape)
    # NumPy checks that an integer is in range, which needs its value.
    if (
        isinstance(fills, Array)
        and not fills.shape
        and (x.dtype.kind == "f" or fills.dtype == x.dtype)
    ):
        shape = tuple(sizes.extent(n + sum(pair)) for n, pair in zip(x.shape, pairs, strict=True))
        return tape.pad(value, pairs, tape.broadcast_to(assignable(trace, fills, x.dtype), shape))
    fills = trace.concrete(fills)
    # The centre of each face of a padded point shows what NumPy makes of that side's value.
    faces = np.pad(np.zeros((1,) * x.ndim, x.dtype), 1, constant_values=fills)
    if not np.ndim(fills):
        return tape.pad(value, pairs, tape.scalar(faces.item(0), x.dtype))
    for axis, (before, after) in enumerate(pairs):
        for side, pair in ((0, (before, 0)), (2, (0, after))):
            fill = faces.item(*(side if at == axis else 1 for at in range(x.ndim)))
            if any(pair):
                widths = [pair if at == axis else (0, 0) for at in range(x.ndim)]
                value = tape.pad(value, widths, tape.scalar(fill, x.dtype))
    return value


def _padded_positions(extent: int, before: int, after: int, mode: Any) -> NDArray:
    positions: NDArray = np.pad(np.arange(extent), (before, after), mode)
    return positions


def pad_with_copies(trace: Trace, x: Value, axis: int, before: int, after: int, mode: str) -> Value:
    tape, extent = trace.tape, x.shape[axis]
    before, after = sizes.extent(before), sizes.extent(after)
    skip = int(mode == "reflect")  # It does not repeat the edge.
    if mode == "edge":
        sides = Span(0, 1), Span(extent - 1, 1)
    elif before > extent - skip or after > extent - skip:  # More than one period.
        positions = trace.evaluate(_padded_positions, extent, before, after, mode)
        return tape.lookup(x, axis, positions.read(tape))
    elif mode == "wrap":
        sides = Span(extent - before, before), Span(0, after)
    else:
        sides = Span(skip, before).reversed(), Span(extent - skip - after, after).reversed()
    head, tail = (
        [tape.broadcast_to(_part(tape, x, axis, side), _resized(x, axis, width))] if width else []
        for side, width in zip(sides, (before, after), strict=True)
    )
    return tape.concatenate([*head, x, *tail], axis)
