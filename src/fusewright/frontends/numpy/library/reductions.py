"""Sums, products and extremes, and the positions of extremes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays import orders
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.library.creation import in_order
from fusewright.frontends.numpy.library.operands import (
    ABSENT,
    DType,
    Operand,
    arrays_in,
    as_array,
    as_mask,
    assignable,
    deliver,
    is_number,
    miniature,
)
from fusewright.frontends.numpy.library.registry import Recorder, adapt, folding, records
from fusewright.frontends.numpy.record.tape import Tape, Value
from fusewright.frontends.numpy.record.trace import Trace
from fusewright.ir.core import dtypes

UFUNCS: dict[np.ufunc, str] = {
    np.add: "sum",
    np.multiply: "prod",
    np.maximum: "max",
    np.minimum: "min",
    np.fmax: "fmax",
    np.fmin: "fmin",
    np.logical_or: "max",
    np.logical_and: "min",
    np.logical_xor: "xor",
    np.bitwise_and: "and",
    np.bitwise_or: "or",
    np.bitwise_xor: "xor",
    np.gcd: "gcd",
    np.hypot: "hypot",
    np.logaddexp: "logaddexp",
    np.logaddexp2: "logaddexp2",
}
_ROUNDED_AT_EACH_STEP = np.hypot, np.logaddexp, np.logaddexp2
_ON_BOOLEANS = {"sum": "max", "prod": "min"}
_INDEX = np.dtype(np.int64)

Axes = tuple[int, ...]


def axes_of(x: Array, axis: Any) -> Axes:
    if axis is None or not x.shape:
        return tuple(range(x.ndim))
    return tuple(sorted(normalize_axis_tuple(axis, x.ndim)))


def count_along(x: Array, axes: Axes) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def finish(
    trace: Trace, iterated: Operand, value: Value, axes: Axes, keepdims: Any, out: Operand
) -> Array:
    """The result of a reduction that goes over the `iterated` arrays: its operand, and any mask."""
    arrays = arrays_in(iterated)
    order = orders.of_iteration(arrays[0].ndim, arrays)
    if keepdims:
        value = trace.tape.unsqueeze(value, axes)
    else:
        order = orders.without(order, axes)
    if isinstance(out, Array):
        value = trace.tape.cast(value, out.dtype)
    return deliver(trace, Array.in_order(value, order, arrays).decayed(), out)


def working_type(x: Array, dtype: Any, out: Operand) -> Any:
    """The `dtype=` that a reduction into `out` implies."""
    if dtype is not None or not isinstance(out, Array):
        return dtype
    if np.can_cast(x.dtype, out.dtype):
        return out.dtype
    if x.dtype.kind != "f" or out.dtype.kind != "f":  # NumPy casts the partial results too.
        raise Abandon("reduces into an out= that cannot hold the elements")
    return None


def kind_for(kind: str, dtype: DType) -> str:
    return _ON_BOOLEANS.get(kind, kind) if dtype.kind == "b" else kind


def combine(tape: Tape, kind: str, value: Value, axes: Axes) -> Value:
    return tape.reduce(kind_for(kind, value.dtype), value, axes)


def reduce(
    trace: Trace,
    ufunc: np.ufunc,
    a: Operand,
    axis: Any = None,
    dtype: Any = None,
    out: Operand = None,
    keepdims: Any = False,
    initial: Operand = ABSENT,
    where: Operand = True,
) -> Array:
    """`ufunc.reduce`. NumPy finds any error, in an array of one element."""
    tape, x = trace.tape, as_array(trace, a)
    mask, options = as_mask(trace, where, x.shape), dict[str, Any]()
    if mask is not None:
        options["where"] = np.ones((), bool)
    if initial is not ABSENT:
        options["initial"] = miniature(initial)
    if not ufunc.__name__.startswith("logical"):
        dtype = working_type(x, dtype, out)
    result = ufunc.reduce(miniature(x), axis, dtype, **options)
    axes, dtype = axes_of(x, axis), result.dtype if dtype is None else np.dtype(dtype)
    if ufunc in _ROUNDED_AT_EACH_STEP and dtype.itemsize == 2:
        raise Abandon("reduces 16-bit floats, which NumPy rounds at each step")

    start = None if initial is ABSENT or initial is None else _start(trace, initial, dtype)
    value = tape.cast(x.read(tape), dtype)
    if mask is not None:
        # With no identity there is an `initial`, which an extreme may meet any number of times.
        if ufunc.identity is None and start is not None:
            neutral = start
        else:
            neutral = tape.scalar(np.array(ufunc.identity).astype(dtype).item(), dtype)
        value = tape.elementwise("where_selected", mask, value, neutral)
    if ufunc is np.add and initial is ABSENT and dtype.kind != "b":
        value = tape.total(value, axes)
    elif start is None:
        value = combine(tape, UFUNCS[ufunc], value, axes)
    else:
        working = dtypes.DType.of(dtype).working.numpy  # Only the result is rounded to 16 bits.
        value = combine(tape, UFUNCS[ufunc], tape.cast(value, working), axes)
        value = tape.cast(tape.elementwise(ufunc.__name__, tape.cast(start, working), value), dtype)
    return finish(trace, [x, where], value, axes, keepdims, out)


def _start(trace: Trace, initial: Operand, dtype: DType) -> Value:
    if not (is_number(initial) or (isinstance(initial, Array) and not initial.shape)):
        raise Abandon("passes an initial= that is not a number")
    return assignable(trace, initial, dtype)


def reduce_recorder(ufunc: np.ufunc) -> Recorder:
    def record(
        trace: Trace,
        array: Operand,
        axis: Any = 0,
        dtype: Any = None,
        out: Operand = None,
        keepdims: Any = False,
        initial: Operand = ABSENT,
        where: Operand = True,
    ) -> Array:
        return reduce(trace, ufunc, array, axis, dtype, out, keepdims, initial, where)

    recorder = adapt(record, f"numpy.{ufunc.__name__}.reduce")
    return folding(ufunc.reduce, recorder)


def may_hold_nan(x: Array) -> bool:
    """As the `nan` functions see it, which leave out bfloat16."""
    return x.dtype.kind in "fc"


def without_nans(trace: Trace, a: Operand, replacement: float) -> Array:
    tape, x = trace.tape, as_array(trace, a)
    if not may_hold_nan(x):
        return x
    value = x.read(tape)
    is_nan = tape.elementwise("isnan", value)
    return in_order(tape.where(is_nan, tape.scalar(replacement, x.dtype), value), "K", x)


def _register_total(ufunc: np.ufunc, function: Any, method: str | None = None) -> None:
    @records(function, method=method, folds=True)
    def record(
        trace: Trace,
        a: Operand,
        axis: Any = None,
        dtype: Any = None,
        out: Operand = None,
        keepdims: Any = False,
        initial: Operand = ABSENT,
        where: Operand = True,
    ) -> Array:
        if function in (np.nansum, np.nanprod):
            a = without_nans(trace, a, float(ufunc.identity))
        return reduce(trace, ufunc, a, axis, dtype, out, keepdims, initial, where)


def _register_extreme(ufunc: np.ufunc, *functions: Any, method: str | None = None) -> None:
    @records(*functions, method=method, folds=True)
    def record(
        trace: Trace,
        a: Operand,
        axis: Any = None,
        out: Operand = None,
        keepdims: Any = False,
        initial: Operand = ABSENT,
        where: Operand = True,
    ) -> Array:
        return reduce(trace, ufunc, a, axis, None, out, keepdims, initial, where)


def _register_logical(ufunc: np.ufunc, function: Any) -> None:
    @records(function, method=function.__name__, folds=True)
    def record(
        trace: Trace,
        a: Operand,
        axis: Any = None,
        out: Operand = None,
        keepdims: Any = False,
        *,
        where: Operand = True,
    ) -> Array:
        return reduce(trace, ufunc, a, axis, None, out, keepdims, where=where)


_register_total(np.add, np.sum, "sum")
_register_total(np.add, np.nansum)
_register_total(np.multiply, np.prod, "prod")
_register_total(np.multiply, np.nanprod)
_register_extreme(np.maximum, np.max, np.amax, method="max")
_register_extreme(np.minimum, np.min, np.amin, method="min")
_register_extreme(np.fmax, np.nanmax)
_register_extreme(np.fmin, np.nanmin)
_register_logical(np.logical_or, np.any)
_register_logical(np.logical_and, np.all)


@records(np.ptp, folds=True)
def _ptp(
    trace: Trace, a: Operand, axis: Any = None, out: Operand = None, keepdims: Any = False
) -> Array:
    tape, x = trace.tape, as_array(trace, a)
    np.ptp(miniature(x), axis)
    if isinstance(out, Array) and out.dtype != x.dtype:
        raise Abandon("passes ptp an out= of another dtype")
    axes, value = axes_of(x, axis), x.read(tape)
    ends = tape.grouped_reduce(("max", "min"), value, axes) if axes else (value, value)
    return finish(trace, x, tape.elementwise("subtract", *ends), axes, keepdims, out)


@records(np.count_nonzero, folds=True)
def _count_nonzero(trace: Trace, a: Operand, axis: Any = None, *, keepdims: Any = False) -> Array:
    x = as_array(trace, a)
    np.count_nonzero(miniature(x), axis, keepdims=keepdims)
    truths = (
        x
        if x.dtype == bool
        else in_order(trace.tape.cast(x.read(trace.tape), np.dtype(bool)), "K", x)
    )
    return reduce(trace, np.add, truths, axis, np.intp, keepdims=keepdims)


def _register_position(kind: str, function: Any, method: str | None = None) -> None:
    @records(function, method=method, folds=True)
    def record(
        trace: Trace, a: Operand, axis: Any = None, out: Operand = None, *, keepdims: Any = False
    ) -> Array:
        tape, x = trace.tape, as_array(trace, a)
        function(miniature(x), axis, miniature(out), keepdims=keepdims)
        axes, is_missing = axes_of(x, axis), None
        if function in (np.nanargmax, np.nanargmin) and may_hold_nan(x):
            is_all_nan = tape.reduce("min", tape.elementwise("isnan", x.read(tape)), axes)
            if tape.is_on_gpu(is_all_nan):  # CuPy gives -1 where NumPy raises.
                is_missing = is_all_nan
            else:
                tape.forbid(is_all_nan)
            x = without_nans(trace, x, -np.inf if kind == "max" else np.inf)
        value = tape.full((), 0, _INDEX)
        if axes:
            shape = tuple(n if at in axes else 1 for at, n in enumerate(x.shape))
            positions = tape.reshape(tape.iota(count := count_along(x, axes)), shape)
            if x.dtype.itemsize < 8 and count < 2**31:  # A position then fills no more lanes.
                positions = tape.cast(positions, np.dtype(np.int32))
            value = tape.cast(tape.arg_reduce(kind, x.read(tape), positions, axes), _INDEX)
        if is_missing:
            value = tape.where(is_missing, tape.scalar(-1, _INDEX), value)
        if keepdims:
            value = tape.unsqueeze(value, axes)
        return deliver(trace, Array.of(value).decayed(), out, casts=True)


_register_position("max", np.argmax, "argmax")
_register_position("min", np.argmin, "argmin")
_register_position("max", np.nanargmax)
_register_position("min", np.nanargmin)
