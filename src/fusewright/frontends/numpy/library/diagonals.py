"""Diagonals and triangles."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fusewright.frontends.common import formulas
from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.library.creation import as_shape, in_order
from fusewright.frontends.numpy.library.operands import Operand, as_array, assignable
from fusewright.frontends.numpy.library.reductions import reduce
from fusewright.frontends.numpy.library.registry import (
    Integers,
    records,
    require_default,
    require_wide,
)
from fusewright.frontends.numpy.python.inspection import wraps_easily
from fusewright.frontends.numpy.record import sizes
from fusewright.frontends.numpy.record.journal import Placeholder
from fusewright.frontends.numpy.record.sizes import Size
from fusewright.frontends.numpy.record.spans import EMPTY, Span
from fusewright.frontends.numpy.record.tape import Tape, Value
from fusewright.frontends.numpy.record.trace import Trace

_FAR = 2**61


def _diagonal_test(tape: Tape, comparison: str, rows: Any, columns: Any, offset: Any) -> Value:
    """A matrix of `row + offset` compared with `column`."""
    offset = offset if type(offset) is Size else operator.index(offset)
    if not -_FAR < offset < _FAR:  # The sum could wrap around.
        offset = max(-rows, min(offset, columns))
    numbers = tape.extent(rows), tape.extent(columns), tape.lift(offset)
    entry = formulas.diagonal_test, Placeholder.FUSION, comparison, *numbers
    return tape.formula((rows, columns), np.dtype(bool), *entry)


def _check_offset(columns: int, k: Any) -> None:
    """NumPy counts from `-k` in int64."""
    if isinstance(k, int | np.integer | Size) and -_FAR < k < _FAR:
        return
    if not isinstance(k, int | np.integer) or not -(2**63) <= -int(k) <= 2**63 - 1 - int(columns):
        raise Abandon("takes a triangle at an offset that is not an integer, or that overflows")


@records(np.tri)
def _tri(trace: Trace, N: Integers, M: Integers = None, k: Integers = 0, dtype: Any = float) -> Any:
    if any(wraps_easily(x) or not isinstance(x, int | np.integer | Size | None) for x in (N, M, k)):
        return trace.evaluate(np.tri, N, M, k, dtype)
    rows, columns = (_count(n) for n in (N, N if M is None else M))
    _check_offset(columns, k)
    lower = _diagonal_test(trace.tape, "greater_equal", rows, columns, k)
    return Array.of(trace.tape.cast(lower, np.dtype(dtype)))


def _count(n: Any) -> int:
    return Span.of(0, n if type(n) is Size else operator.index(n)).length


@records(np.eye)
def _eye(
    trace: Trace,
    N: Integers,
    M: Integers = None,
    k: Integers = 0,
    dtype: Any = float,
    order: Any = "C",
    *,
    device: Any = None,
) -> Array:
    require_default("device", device, None, "cpu")
    rows, columns = as_shape((N, N if M is None else M))
    ones = _diagonal_test(trace.tape, "equal", rows, columns, k)
    return in_order(trace.tape.cast(ones, np.dtype(dtype)), order)


@records(np.identity)
def _identity(trace: Trace, n: Integers, dtype: Any = None) -> Array:
    return _eye(trace, n, dtype=dtype)


def _triangle(trace: Trace, m: Operand, comparison: str, k: Any) -> Array:
    tape, x = trace.tape, as_array(trace, m)
    require_wide(k)
    _check_offset(x.shape[-1] + (comparison == "less_equal"), k)
    rows = x.shape[-min(x.ndim, 2)]  # A vector stands for a square matrix of equal rows.
    kept = _diagonal_test(tape, comparison, rows, x.shape[-1], k)
    value = tape.where(kept, x.read(tape), tape.scalar(0, x.dtype))
    return Array.of(value, [Array.of(kept), x])


@records(np.tril)
def _tril(trace: Trace, m: Operand, k: Integers = 0) -> Array:
    return _triangle(trace, m, "greater_equal", k)


@records(np.triu)
def _triu(trace: Trace, m: Operand, k: Integers = 0) -> Array:
    return _triangle(trace, m, "less_equal", k)


@records(np.diagonal, method="diagonal")
def _diagonal(trace: Trace, a: Operand, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Array:
    x = as_array(trace, a)
    np.empty(sizes.examples(x.shape), []).diagonal(offset, axis1, axis2)
    axes = normalize_axis_tuple((axis1, axis2), x.ndim)
    starts = dict(zip(axes, (max(-int(offset), 0), max(int(offset), 0)), strict=True))
    length = _count(min(x.shape[axis] - start for axis, start in starts.items()))
    windows = {axis: Span(start, length) if length else EMPTY for axis, start in starts.items()}
    square = x.slice(tuple(map(windows.get, range(x.ndim))))
    others = [axis for axis in range(x.ndim) if axis not in axes]
    terms = tuple((len(others) if axis in axes else others.index(axis),) for axis in range(x.ndim))
    view = square.restride(terms, (*(x.shape[axis] for axis in others), length))
    return view.broadcast_to(view.shape)  # Which makes it read-only.


@records(np.diag)
def _diag(trace: Trace, v: Operand, k: Any = 0) -> Array:
    tape, x = trace.tape, as_array(trace, v)
    if x.ndim == 2:
        return _diagonal(trace, x, k)
    require_wide(k)
    (length,), offset, zero = x.shape, operator.index(k), tape.scalar(0, x.dtype)
    square = tape.where(_diagonal_test(tape, "equal", length, length, 0), x.read(tape), zero)
    below, above = max(-offset, 0), max(offset, 0)
    return Array.of(tape.pad(square, [(below, above), (above, below)], zero) if k else square)


@records(np.trace, method="trace", folds=True)
def _trace(
    trace: Trace,
    a: Operand,
    offset: Any = 0,
    axis1: Any = 0,
    axis2: Any = 1,
    dtype: Any = None,
    out: Operand = None,
) -> Array:
    return reduce(trace, np.add, _diagonal(trace, a, offset, axis1, axis2), -1, dtype, out)


@records(np.fill_diagonal)
def _fill_diagonal(trace: Trace, a: Operand, val: Operand) -> None:
    if not isinstance(a, Array) or a.ndim != 2:
        raise Abandon("fills the diagonal of something that is not a matrix")
    tape, value = trace.tape, assignable(trace, val, a.dtype)
    if value.shape and a.shape != value.shape * 2:
        raise Abandon("fills a diagonal with values that repeat or are left over")
    is_on = _diagonal_test(tape, "equal", a.shape[0], a.shape[1], 0)
    a.write_where(tape, is_on, value)
