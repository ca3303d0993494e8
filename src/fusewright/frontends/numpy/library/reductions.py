"""Sums, extremes, and the statistics that are made of them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays import Array
from fusewright.frontends.numpy.library.operands import DType, Operand, as_array, deliver
from fusewright.frontends.numpy.library.registry import Recorder, adapt, folding, records
from fusewright.frontends.numpy.tape import Tape, Value
from fusewright.frontends.numpy.trace import Trace

UFUNCS: dict[np.ufunc, str] = {
    np.add: "sum",
    np.multiply: "prod",
    np.maximum: "max",
    np.minimum: "min",
    np.logical_or: "max",
    np.logical_and: "min",
}
_ON_BOOLEANS = {"sum": "max", "prod": "min", "max": "max", "min": "min"}

# A reduction of more elements than this, spread over more memory than this, leaves the cache.
_MANY = 1024
_CACHE_BYTES = 2**25

Axes = tuple[int, ...]


def _check(ufunc: np.ufunc, x: Array, axis: Any, dtype: Any) -> tuple[Axes, DType]:
    """The axes and the type of a reduction. NumPy finds any error, in an array of one element."""
    miniature = np.zeros([min(extent, 1) for extent in x.shape], x.dtype)
    result = ufunc.reduce(miniature, axis, dtype)
    result_type = result.dtype if dtype is None else np.dtype(dtype)
    if axis is None or not x.shape:
        return tuple(range(x.ndim)), result_type
    return tuple(sorted(normalize_axis_tuple(axis, x.ndim))), result_type


def _finish(trace: Trace, x: Array, value: Value, axes: Axes, keepdims: Any, out: Operand) -> Array:
    if keepdims:
        value = trace.tape.unsqueeze(value, axes)
    return deliver(trace, Array.of(value, [x]).decayed(), out)


def _reduce(
    trace: Trace, ufunc: np.ufunc, a: Operand, axis: Any, dtype: Any, out: Operand, keepdims: Any
) -> Array:
    tape, x = trace.tape, as_array(trace, a)
    axes, dtype = _check(ufunc, x, axis, dtype)
    kind = _ON_BOOLEANS[UFUNCS[ufunc]] if dtype.kind == "b" else UFUNCS[ufunc]
    value = tape.reduce(kind, tape.cast(x.read(tape), dtype), axes)
    return _finish(trace, x, value, axes, keepdims, out)


def reduce_recorder(ufunc: np.ufunc) -> Recorder:
    def record(
        trace: Trace,
        array: Operand,
        axis: Any = 0,
        dtype: Any = None,
        out: Operand = None,
        keepdims: Any = False,
    ) -> Array:
        return _reduce(trace, ufunc, array, axis, dtype, out, keepdims)

    return folding(ufunc.reduce, adapt(record, f"numpy.{ufunc.__name__}.reduce"))


def _register_total(ufunc: np.ufunc, function: Any) -> None:
    @records(function, method=function.__name__, folds=True)
    def record(
        trace: Trace,
        a: Operand,
        axis: Any = None,
        dtype: Any = None,
        out: Operand = None,
        keepdims: Any = False,
    ) -> Array:
        return _reduce(trace, ufunc, a, axis, dtype, out, keepdims)


def _register_extreme(ufunc: np.ufunc, *functions: Any) -> None:
    @records(*functions, method=functions[0].__name__, folds=True)
    def record(
        trace: Trace, a: Operand, axis: Any = None, out: Operand = None, keepdims: Any = False
    ) -> Array:
        return _reduce(trace, ufunc, a, axis, None, out, keepdims)


_register_total(np.add, np.sum)
_register_total(np.multiply, np.prod)
_register_extreme(np.maximum, np.max, np.amax)
_register_extreme(np.minimum, np.min, np.amin)
_register_extreme(np.logical_or, np.any)
_register_extreme(np.logical_and, np.all)


@records(np.ptp, folds=True)
def ptp(
    trace: Trace, a: Operand, axis: Any = None, out: Operand = None, keepdims: Any = False
) -> Array:
    tape, x = trace.tape, as_array(trace, a)
    axes, _ = _check(np.maximum, x, axis, None)
    np.subtract.resolve_dtypes((x.dtype, x.dtype, None))
    value = x.read(tape)
    ends = tape.grouped_reduce(("max", "min"), value, axes) if axes else (value, value)
    return _finish(trace, x, tape.elementwise("subtract", *ends), axes, keepdims, out)


def _check_statistic(x: Array, axis: Any, dtype: Any) -> tuple[Axes, DType]:
    if dtype is None:
        dtype = np.float64 if x.dtype.kind in "biu" else x.dtype
    if np.dtype(dtype).kind in "biu" or (not x.shape and axis is not None):
        raise Abandon("averages in an integer type, or along an axis of a scalar")
    return _check(np.add, x, axis, dtype)


def _count(x: Array, axes: Axes) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _average(tape: Tape, x: Array, axes: Axes, dtype: DType) -> Value:
    total = tape.reduce("sum", tape.cast(x.read(tape), dtype), axes)
    return tape.elementwise("divide", total, tape.scalar(float(_count(x, axes)), dtype))


def _working(dtype: DType) -> DType:
    """A sum of 16-bit floats, or their number, may overflow where their mean does not."""
    return np.promote_types(dtype, np.float32)


def _squared_deviations(tape: Tape, x: Array, axes: Axes, dtype: DType) -> Value:
    """Their sum. The mean square less the squared mean would cancel, so NumPy takes two passes.

    Where the second would miss the cache, Welford's one pass in float64 is at least as accurate.
    """
    span = max((abs(x.strides[axis]) * x.shape[axis] for axis in axes), default=0)
    if x.dtype == dtype == np.float32 and span > _CACHE_BYTES and _count(x, axes) > _MANY:
        _, total, _ = tape.welford(tape.cast(x.read(tape), np.dtype(np.float64)), axes)
        return tape.cast(total, dtype)
    wide = np.result_type(x.dtype, dtype)
    centre = tape.unsqueeze(_average(tape, x, axes, dtype), axes)
    offset = tape.elementwise("subtract", tape.cast(x.read(tape), wide), tape.cast(centre, wide))
    if wide.kind == "c":
        parts = [tape.elementwise(name, offset) for name in ("real", "imag")]
        square = tape.elementwise("add", *(tape.elementwise("square", part) for part in parts))
    else:
        square = tape.elementwise("multiply", offset, offset)
    return tape.reduce("sum", tape.cast(square, np.finfo(dtype).dtype), axes)


@records(np.mean, method="mean", folds=True)
def mean(
    trace: Trace,
    a: Operand,
    axis: Any = None,
    dtype: Any = None,
    out: Operand = None,
    keepdims: Any = False,
) -> Array:
    x = as_array(trace, a)
    axes, dtype = _check_statistic(x, axis, dtype)
    value = trace.tape.cast(_average(trace.tape, x, axes, _working(dtype)), dtype)
    return _finish(trace, x, value, axes, keepdims, out)


def _register_spread(function: Any) -> None:
    @records(function, method=function.__name__, folds=True)
    def record(
        trace: Trace,
        a: Operand,
        axis: Any = None,
        dtype: Any = None,
        out: Operand = None,
        ddof: Any = 0,
        keepdims: Any = False,
    ) -> Array:
        tape, x = trace.tape, as_array(trace, a)
        axes, of_mean = _check_statistic(x, axis, dtype)
        total = _squared_deviations(tape, x, axes, _working(of_mean))
        count = tape.scalar(float(max(_count(x, axes) - ddof, 0)), total.dtype)
        value = tape.elementwise("divide", total, count)
        if function is np.std:
            value = tape.elementwise("sqrt", value)
        value = tape.cast(value, np.empty(0, of_mean).real.dtype if dtype is None else of_mean)
        return _finish(trace, x, value, axes, keepdims, out)


_register_spread(np.var)
_register_spread(np.std)
