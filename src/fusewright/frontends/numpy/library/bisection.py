"""Places in a sorted vector: `searchsorted`, `digitize` and `interp`.

What NumPy finds in a vector that is not sorted depends on its path. So the search is a host op if
the traced call has such a vector. Otherwise a kernel checks, and a call that fails runs uncompiled.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.library.operands import DType, Operand, as_array, is_number, load
from fusewright.frontends.numpy.library.registry import records, require_default
from fusewright.frontends.numpy.record.spans import Span
from fusewright.frontends.numpy.record.tape import Tape, Value
from fusewright.frontends.numpy.record.trace import Trace

_FLOAT, _INDEX = np.dtype(np.float64), np.dtype(np.int64)

# With fewer keys, the check of the order would cost more than the kernel saves.
_MIN_KEYS, _MAX_ENTRIES_PER_KEY = 64, 8


def operands(
    trace: Trace, table: Operand, keys: Operand, dtype: DType | None = None
) -> tuple[Value, Value]:
    """In one type, by default their common one."""
    entries, x = as_array(trace, table), as_array(trace, keys)
    if (
        trace.is_on_gpu
        or entries.ndim != 1
        or not x.shape
        or not {entries.dtype.kind, x.dtype.kind} <= set("iuf")
    ):
        raise Abandon("searches on a GPU, for one key, or in what is no vector of real numbers")
    if entries.size < 2 or x.size < _MIN_KEYS or x.size * _MAX_ENTRIES_PER_KEY < entries.size:
        raise Abandon("searches for few keys")
    dtype = np.result_type(entries.dtype, x.dtype) if dtype is None else dtype
    return load(trace, entries, dtype), load(trace, x, dtype)


def neighbours(tape: Tape, line: Value) -> tuple[Value, Value]:
    """All but the last element, and all but the first."""
    count = line.shape[0] - 1
    return tape.slice(line, (Span(0, count),)), tape.slice(line, (Span(1, count),))


def ends(tape: Tape, line: Value) -> tuple[Value, Value]:
    return tape.slice(line, (Span(0, 1),), (0,)), tape.slice(
        line, (Span(line.shape[0] - 1, 1),), (0,)
    )


def bisect(trace: Trace, table: Value, keys: Value, side: str) -> Value:
    """A NaN in the table fails the check too."""
    tape = trace.tape
    is_in_order = tape.elementwise("less_equal", *neighbours(tape, table))
    trace.samples.test_assertions()
    if not trace.samples.of([is_in_order])[0].all():
        raise Abandon("searches a vector that is not sorted")
    tape.forbid(tape.elementwise("logical_not", is_in_order))
    return tape.bisect(table, keys, side)


@records(np.searchsorted, method="searchsorted", folds=True)
def _searchsorted(trace: Trace, a: Operand, v: Operand, side: Any = "left") -> Array:
    require_default("side", side, "left", "right")
    return Array.of(bisect(trace, *operands(trace, a, v), side))


@records(np.digitize, folds=True)
def _digitize(trace: Trace, x: Operand, bins: Operand, right: Any = False) -> Array:
    """Edges that fall are searched from their end."""
    tape, (edges, keys) = trace.tape, operands(trace, bins, x)
    count, falls = edges.shape[0], tape.elementwise("greater", *ends(tape, edges))
    backward = tape.slice(edges, (Span(count - 1, count, -1),))
    rising = tape.segment_boundary(tape.where(falls, backward, edges))
    places = bisect(trace, rising, keys, "left" if right else "right")
    from_end = tape.elementwise("subtract", tape.scalar(count, _INDEX), places)
    return Array.of(tape.where(falls, from_end, places))


@records(np.interp, folds=True)
def _interp(
    trace: Trace, x: Operand, xp: Operand, fp: Operand, left: Operand = None, right: Operand = None
) -> Array:
    tape, heights = trace.tape, as_array(trace, fp)
    knots, at = operands(trace, xp, x, _FLOAT)
    are_numbers = all(end is None or is_number(end) for end in (left, right))
    if heights.shape != knots.shape or heights.dtype.kind not in "iuf" or not are_numbers:
        raise Abandon("interpolates what is no vector of real numbers")
    apply, values = tape.elementwise, load(trace, heights, _FLOAT)
    (x0, x1), (y0, y1) = neighbours(tape, knots), neighbours(tape, values)
    slopes = apply("divide", apply("subtract", y1, y0), apply("subtract", x1, x0))
    interval = apply("subtract", bisect(trace, knots, at, "right"), tape.scalar(1, _INDEX))
    slope, x0, x1, y0, y1 = (tape.take_nearest(each, interval) for each in (slopes, x0, x1, y0, y1))
    forward, backward = (
        apply("add", apply("multiply", slope, apply("subtract", at, knot)), height)
        for knot, height in ((x0, y0), (x1, y1))
    )
    # Next to an infinity, the line may still be drawn from its other end, or be level.
    is_level = apply("logical_and", apply("isnan", backward), apply("equal", y0, y1))
    y = apply(
        "where_selected", apply("isnan", forward), tape.where(is_level, y0, backward), forward
    )
    y = tape.where(apply("equal", at, x0), y0, y)
    (first, last), outer = ends(tape, knots), ends(tape, values)
    y = tape.where(apply("equal", at, last), outer[1], y)
    for test, knot, given, height in zip(
        ("less", "greater"), (first, last), (left, right), outer, strict=True
    ):
        beyond = height if given is None else load(trace, given, _FLOAT)
        y = tape.where(apply(test, at, knot), beyond, y)
    return Array.of(tape.where(apply("isnan", at), at, y))
