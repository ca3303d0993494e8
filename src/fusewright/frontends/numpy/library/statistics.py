"""Means, variances and norms."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.library import ufuncs
from fusewright.frontends.numpy.library.creation import in_order
from fusewright.frontends.numpy.library.operands import (
    ABSENT,
    DType,
    Operand,
    as_array,
    as_mask,
    as_operand,
    common_type,
    load,
    miniature,
)
from fusewright.frontends.numpy.library.reductions import (
    Axes,
    axes_of,
    count_along,
    finish,
    may_hold_nan,
    reduce,
    working_type,
)
from fusewright.frontends.numpy.library.registry import records
from fusewright.frontends.numpy.record import sizes
from fusewright.frontends.numpy.record.sizes import Size
from fusewright.frontends.numpy.record.tape import Tape, Value, broadcast_shapes
from fusewright.frontends.numpy.record.trace import Trace

# A reduction of more elements than this, spread over more memory than this, leaves the cache.
_MANY = 1024
_CACHE_BYTES = 2**25

_INDEX, _SINGLE, _DOUBLE = np.dtype(np.int64), np.dtype(np.float32), np.dtype(np.float64)


class _Sample:
    """The elements of `x` that a statistic along some axes takes in."""

    def __init__(self, trace: Trace, x: Array, axis: Any, where: Operand, skips_nans: bool) -> None:
        if not x.shape and axis is not None:
            raise Abandon("averages along an axis of a scalar")
        np.add.reduce(miniature(x), axis)
        self.tape, self.x, self.axes = trace.tape, x, axes_of(x, axis)
        self.mask = as_mask(trace, where, x.shape)
        self.iterated = [x, where]
        if skips_nans and may_hold_nan(x):
            apply, value = self.tape.elementwise, x.read(self.tape)
            self.iterated[0] = in_order(value, "K", x)  # NumPy replaces the NaNs in a copy.
            is_number = apply("invert", apply("isnan", value))
            self.mask = apply("bitwise_and", self.mask, is_number) if self.mask else is_number
        # Not a `cached_property`, whose lock a fork could leave taken for ever.
        self.count = functools.cache(self._count)

    def _count(self) -> Value:
        tape = self.tape
        if self.mask is None:
            return _as_double(tape, count_along(self.x, self.axes))
        ones = tape.broadcast_to(tape.cast(self.mask, _INDEX), self.x.shape)
        return tape.cast(tape.reduce("sum", ones, self.axes), _DOUBLE)

    def total(self, value: Value, dtype: DType) -> Value:
        tape = self.tape
        value = tape.cast(value, dtype)
        if self.mask is not None:
            value = tape.elementwise("where_selected", self.mask, value, tape.scalar(0, dtype))
        return tape.total(value, self.axes)

    def mean(self, dtype: DType) -> Value:
        """Of the elements as `dtype`, in a type that is wide enough to add them."""
        elements = self.tape.cast(self.x.read(self.tape), dtype)
        return _ratio(self.tape, self.total(elements, _widened(dtype)), self.count())

    def squared_deviations(self, centre: Value | None, dtype: DType) -> Value:
        """Their sum. The mean square less the squared mean would cancel, so NumPy takes two passes.

        Where the second would miss the cache, Welford's one pass in float64 is as accurate.
        """
        tape, x, axes = self.tape, self.x, self.axes
        may_stream = x.dtype == dtype == _SINGLE and self.mask is None and centre is None
        spans = (abs(x.strides[axis]) * x.shape[axis] for axis in axes)
        if may_stream and any(n > _CACHE_BYTES for n in spans) and count_along(x, axes) > _MANY:
            _, total, _ = tape.welford(tape.cast(x.read(tape), _DOUBLE), axes)
            return tape.cast(total, dtype)
        centre = centre or tape.unsqueeze(self.mean(dtype), axes)
        wide = np.result_type(x.dtype, centre.dtype)
        offset = tape.elementwise(
            "subtract", tape.cast(x.read(tape), wide), tape.cast(centre, wide)
        )
        parts = (
            [tape.elementwise(x, offset) for x in ("real", "imag")]
            if wide.kind == "c"
            else [offset]
        )
        squares = (tape.elementwise("square", part) for part in parts)
        square = functools.reduce(functools.partial(tape.elementwise, "add"), squares)
        return self.total(square, np.finfo(_widened(dtype)).dtype)


def _as_double(tape: Tape, count: Any) -> Value:
    return tape.scalar(count if type(count) is Size else float(count), _DOUBLE)


def _ratio(tape: Tape, total: Value, count: Value) -> Value:
    return tape.elementwise("divide", total, tape.cast(count, total.dtype))


def _widened(dtype: DType) -> DType:
    """A sum of 16-bit floats, or their number, may overflow where their mean does not."""
    return np.promote_types(dtype, _SINGLE)


def _inexact_type(x: Array, dtype: Any, out: Operand) -> DType:
    if dtype is None and x.dtype.kind in "biu":
        dtype = _DOUBLE
    dtype = working_type(x, dtype, out)
    found: DType = x.dtype if dtype is None else np.dtype(dtype)
    if found.kind in "biu" or (isinstance(out, Array) and out.dtype.kind in "biu"):
        raise Abandon("averages in an integer type")
    return found


def _mean(
    trace: Trace, sample: _Sample, dtype: Any, out: Operand = None, keepdims: Any = False
) -> Array:
    result_type = _inexact_type(sample.x, dtype, out)
    value = trace.tape.cast(sample.mean(result_type), result_type)
    return finish(trace, sample.iterated, value, sample.axes, keepdims, out)


def _register_mean(function: Any, method: str | None = None) -> None:
    @records(function, method=method, folds=True)
    def record(
        trace: Trace,
        a: Operand,
        axis: Any = None,
        dtype: Any = None,
        out: Operand = None,
        keepdims: Any = False,
        *,
        where: Operand = True,
    ) -> Array:
        sample = _Sample(trace, as_array(trace, a), axis, where, function is np.nanmean)
        return _mean(trace, sample, dtype, out, keepdims)


def _register_spread(function: Any, method: str | None = None) -> None:
    skips_nans = function in (np.nanvar, np.nanstd)

    @records(function, method=method, folds=True)
    def record(
        trace: Trace,
        a: Operand,
        axis: Any = None,
        dtype: Any = None,
        out: Operand = None,
        ddof: Any = 0,
        keepdims: Any = False,
        *,
        where: Operand = True,
        mean: Operand = None,
        correction: Any = ABSENT,
    ) -> Array:
        tape, x = trace.tape, as_array(trace, a)
        if correction is not ABSENT and ddof != 0:
            raise ValueError("ddof and correction are one option")
        sample, of_mean = _Sample(trace, x, axis, where, skips_nans), _inexact_type(x, dtype, out)
        total = sample.squared_deviations(_given_mean(trace, x, mean), of_mean)

        lost = float(ddof if correction is ABSENT else correction)
        if sample.mask is None and lost.is_integer():
            freedom = _as_double(tape, sizes.greatest(count_along(x, sample.axes) - int(lost), 0))
        else:
            zero = tape.scalar(0.0, _DOUBLE)
            freedom = tape.elementwise("subtract", sample.count(), tape.scalar(lost, _DOUBLE))
            least = tape.scalar(np.nan, _DOUBLE) if skips_nans and may_hold_nan(x) else zero
            freedom = tape.where(tape.elementwise("greater", freedom, zero), freedom, least)
        value = _ratio(tape, total, freedom)
        if function in (np.std, np.nanstd):
            value = tape.elementwise("sqrt", value)
        value = tape.cast(value, np.empty(0, of_mean).real.dtype if dtype is None else of_mean)
        return finish(trace, sample.iterated, value, sample.axes, keepdims, out)


def _given_mean(trace: Trace, x: Array, mean: Operand) -> Value | None:
    if mean is None:
        return None
    mean = as_operand(trace, mean)
    centre = load(trace, mean, common_type(x, mean))
    if centre.dtype.kind in "biu" or broadcast_shapes([centre.shape, x.shape]) != x.shape:
        raise Abandon("passes a mean= that is not a float, or is larger than the array")
    return centre


_register_mean(np.mean, "mean")
_register_mean(np.nanmean)
_register_spread(np.var, "var")
_register_spread(np.std, "std")
_register_spread(np.nanvar)
_register_spread(np.nanstd)


@records(np.average, folds=True)
def _average(
    trace: Trace,
    a: Operand,
    axis: Any = None,
    weights: Operand = None,
    returned: Any = False,
    *,
    keepdims: Any = False,
) -> Array | tuple[Array, Array]:
    tape, x = trace.tape, as_array(trace, a)
    axis = None if axis is None else normalize_axis_tuple(axis, x.ndim)
    if weights is None:
        mean = _mean(trace, _Sample(trace, x, axis, True, False), None, keepdims=keepdims)
        scale = tape.cast(_as_double(tape, x.size // mean.size), mean.dtype)
    else:
        weight = _aligned_weights(x, as_array(trace, weights), axis)
        dtype = np.result_type(x.dtype, weight.dtype, _DOUBLE if x.dtype.kind in "biu" else x.dtype)
        total = reduce(trace, np.add, weight, axis, dtype, keepdims=keepdims)
        scale = total.read(tape)
        tape.forbid(tape.elementwise("equal", scale, tape.scalar(0, dtype)))
        product = ufuncs.call(trace, np.multiply, x, weight, dtype=dtype)
        weighted = reduce(trace, np.add, product, axis, keepdims=keepdims)
        mean = ufuncs.call(trace, np.divide, weighted, total)
        if returned and total.shape == mean.shape:
            return mean, total
    return (mean, Array.of(tape.broadcast_to(scale, mean.shape)).decayed()) if returned else mean


def _aligned_weights(x: Array, weight: Array, axes: Axes | None) -> Array:
    if weight.shape == x.shape:
        return weight
    if axes is None or weight.shape != tuple(x.shape[axis] for axis in axes):
        raise ValueError(f"weights of shape {weight.shape} do not fit {x.shape} along {axes}")
    in_order = weight.permute(tuple(np.argsort(axes).tolist()))
    return in_order.unsqueeze(tuple(axis for axis in range(x.ndim) if axis not in axes))


@records(np.linalg.norm, folds=True)
def _norm(
    trace: Trace, x: Operand, ord: Any = None, axis: Any = None, keepdims: Any = False
) -> Any:
    a = as_array(trace, x)
    np.linalg.norm(miniature(a), ord, axis)
    axes = normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)
    if len(axes) != 2 or ord in (None, "f", "fro"):
        return _norm_along(
            trace, a, axis=axes, keepdims=keepdims, ord=2 if len(axes) != 1 or ord is None else ord
        )
    if ord in (2, -2, "nuc") or not a.size:
        raise Abandon("takes a norm that is made of singular values")
    summed, compared = axes if ord in (1, -1) else axes[::-1]
    sums = _norm_along(trace, a, axis=summed, keepdims=True, ord=1)
    extreme = np.maximum if ord > 0 else np.minimum
    return reduce(trace, extreme, sums, (summed, compared), keepdims=keepdims)


@records(np.linalg.matrix_norm, folds=True)
def _matrix_norm(trace: Trace, x: Operand, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return _norm(trace, x, ord, (-2, -1), keepdims)


@records(np.linalg.vector_norm, folds=True)
def _vector_norm(
    trace: Trace, x: Operand, *, axis: Any = None, keepdims: Any = False, ord: Any = 2
) -> Array:
    a = as_array(trace, x)
    norm = _norm_along(trace, a, axis=axis, keepdims=keepdims, ord=ord)
    function = functools.partial(np.linalg.vector_norm, axis=axis, keepdims=keepdims)
    return Array.as_made_by(norm.read(trace.tape), function, a).decayed()


def _norm_along(trace: Trace, a: Array, *, axis: Any, keepdims: Any, ord: Any) -> Array:
    dtype = np.linalg.vector_norm(miniature(a), axis=axis, ord=ord).dtype
    apply = functools.partial(ufuncs.call, trace)
    size = apply(np.absolute, a, dtype=dtype if a.dtype.kind in "biuV" else None)

    def along(ufunc: np.ufunc, terms: Array, initial: Operand = ABSENT) -> Array:
        return reduce(trace, ufunc, terms, axis, dtype, keepdims=keepdims, initial=initial)

    if ord is None or ord == 2:
        return apply(np.sqrt, along(np.add, apply(np.multiply, size, size)))
    if ord in (np.inf, -np.inf):
        return along(np.maximum, size, 0) if ord > 0 else along(np.minimum, size)
    if ord in (0, 1):
        return along(np.add, size if ord else apply(np.not_equal, size, 0))
    total = along(np.add, apply(np.power, size, ord, dtype=dtype))
    return apply(np.power, total, np.reciprocal(ord, dtype=dtype))
