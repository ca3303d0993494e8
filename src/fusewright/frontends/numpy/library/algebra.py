"""The named products of linear algebra: `cross`, `kron`, `vdot` and `vander`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.library import ufuncs
from fusewright.frontends.numpy.library.indexing import getitem
from fusewright.frontends.numpy.library.operands import Operand, as_array, load
from fusewright.frontends.numpy.library.reductions import combine
from fusewright.frontends.numpy.library.registry import records
from fusewright.frontends.numpy.library.shapes import moveaxis
from fusewright.frontends.numpy.record.spans import Span
from fusewright.frontends.numpy.record.trace import Trace
from fusewright.ir.core.dtypes import DType

_MAX_POWERS = 16


@records(np.cross, folds=True)
def _cross(
    trace: Trace,
    a: Operand,
    b: Operand,
    axisa: Any = -1,
    axisb: Any = -1,
    axisc: Any = -1,
    axis: Any = None,
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    left, right = (_vectors(trace, x, at) for x, at in ((a, axisa), (b, axisb)))
    dtype = np.promote_types(left.dtype, right.dtype)

    def product(i: int, j: int) -> Array:
        factors = (getitem(trace, x, (..., at % 3, None)) for x, at in ((left, i), (right, j)))
        return ufuncs.call(trace, np.multiply, *factors, dtype=dtype)

    components = [
        ufuncs.call(trace, np.subtract, product(at + 1, at + 2), product(at + 2, at + 1))
        for at in range(3)
    ]
    last = components[0].ndim - 1
    result = Array.of(trace.tape.concatenate([x.read(trace.tape) for x in components], last))
    return moveaxis(trace, result, -1, normalize_axis_index(axisc, result.ndim))


def _vectors(trace: Trace, operand: Operand, axis: Any) -> Array:
    x = as_array(trace, operand)
    if x.shape[axis := normalize_axis_index(axis, x.ndim)] != 3:
        raise Abandon("crosses vectors that do not have three components")  # NumPy warns.
    return moveaxis(trace, x, axis, -1)


@records(np.linalg.cross, folds=True)
def _linalg_cross(trace: Trace, x1: Operand, x2: Operand, *, axis: Any = -1) -> Array:
    return _cross(trace, x1, x2, axis=operator.index(axis))


@records(np.kron, folds=True)
def _kron(trace: Trace, a: Operand, b: Operand) -> Array:
    """Each axis of `a` is followed by one of `b`, and the two are then merged."""
    left, right = as_array(trace, a), as_array(trace, b)
    if not (left.ndim and right.ndim):
        raise Abandon("takes a Kronecker product with a number")
    rank = max(left.ndim, right.ndim)
    left, right = (x.unsqueeze(tuple(range(rank - x.ndim))) for x in (left, right))
    shape = tuple(map(operator.mul, left.shape, right.shape))
    evens, odds = (tuple(range(start, 2 * rank, 2)) for start in (0, 1))
    products = ufuncs.call(trace, np.multiply, left.unsqueeze(odds), right.unsqueeze(evens))
    return products.reshape(trace.tape, shape)


@records(np.vdot, folds=True)
def _vdot(trace: Trace, a: Operand, b: Operand) -> Array:
    tape, left, right = trace.tape, as_array(trace, a), as_array(trace, b)
    if left.size != right.size:
        raise ValueError(f"cannot multiply arrays of shapes {left.shape} and {right.shape}")
    if "V" in (left.dtype.kind, right.dtype.kind) or not (left.ndim and right.ndim):
        raise Abandon("calls vdot with bfloat16, or with a number")
    dtype = np.promote_types(left.dtype, right.dtype)
    if dtype.kind == "c" and all(_is_stored(trace, x, dtype) for x in (left, right)):
        raise Abandon("calls vdot with complex arrays that BLAS can read")  # It is twice as quick.
    working = DType.of(dtype).working.numpy  # No product is rounded to 16 bits.
    first, second = (load(trace, x, working) for x in (left, right))
    if first.shape != second.shape:
        first, second = (tape.reshape(x, (left.size,)) for x in (first, second))
    if dtype.kind == "c":
        first = tape.elementwise("conjugate", first)
    products = tape.elementwise("multiply", first, second)
    total = combine(tape, "sum", products, tuple(range(len(products.shape))))
    return Array.of(tape.cast(total, dtype)).decayed()


def _is_stored(trace: Trace, x: Array, dtype: np.dtype[Any]) -> bool:
    is_given = x.storage.input is not None and not x.storage.version
    is_in_memory = is_given or trace.tape.is_host_result(x.read(trace.tape))
    return is_in_memory and x.is_contiguous and x.dtype == dtype


@records(np.vander, folds=True)
def _vander(trace: Trace, x: Operand, N: Any = None, increasing: Any = False) -> Array:
    """As in NumPy, each power is the one before it times `x`."""
    tape, points = trace.tape, as_array(trace, x)
    if points.ndim != 1:
        raise ValueError("vander takes a vector")
    count = points.shape[0] if N is None else operator.index(N)
    if not 1 < count <= _MAX_POWERS:
        raise Abandon("makes a Vandermonde matrix with many columns, or with fewer than two")
    column = load(trace, points.unsqueeze((1,)), np.promote_types(points.dtype, int))
    exponents = tape.arange(Span(0, count) if increasing else Span(0, count).reversed())
    result, power = tape.scalar(1, column.dtype), column
    for exponent in range(1, count):
        is_there = tape.elementwise("equal", exponents, tape.scalar(exponent, exponents.dtype))
        result = tape.where(is_there, power, result)
        power = tape.elementwise("multiply", power, column)
    return Array.of(result)
