"""Running totals: `cumsum`, `cumprod` and the ufuncs' `accumulate`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fusewright.frontends.common import scans
from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.library import reductions
from fusewright.frontends.numpy.library.operands import Operand, as_array, deliver, miniature
from fusewright.frontends.numpy.library.registry import Recorder, adapt, records
from fusewright.frontends.numpy.record.trace import Trace
from fusewright.ir.core.reducers import RUNNING

UFUNCS = [ufunc for ufunc, kind in reductions.UFUNCS.items() if kind in RUNNING]
_LOGARITHMIC = np.logaddexp, np.logaddexp2


def accumulate(
    trace: Trace, ufunc: np.ufunc, x: Array, axis: Any, dtype: Any, out: Operand = None
) -> Array:
    """With no `axis`, along the flattened array."""
    if trace.is_on_gpu or not x.shape:
        raise Abandon("takes running totals on a GPU, or of a scalar")
    tape, is_flat = trace.tape, axis is None
    dtype = ufunc.accumulate(miniature(x), 0 if is_flat else axis, dtype).dtype
    is_rounded_twice = dtype.itemsize == 2 and ufunc in _LOGARITHMIC
    if is_rounded_twice or (dtype.kind == "c" and ufunc is not np.add):
        raise Abandon(f"accumulates {dtype} by {ufunc.__name__}")
    axes = tuple(range(x.ndim)) if is_flat else (normalize_axis_index(axis, x.ndim),)
    kind = reductions.kind_for(reductions.UFUNCS[ufunc], dtype)
    value = tape.cast(x.read(tape), dtype)
    if ufunc in _LOGARITHMIC:
        value = tape.formula(x.shape, dtype, scans.logsumexp, value, *axes, ufunc is np.logaddexp2)
    else:
        value = tape.scan(kind, value, axes)
    if is_flat:
        return deliver(trace, Array.of(tape.reshape(value, (x.size,))), out)
    result = Array.as_made_by(value, functools.partial(np.add.accumulate, axis=axis), x)
    return deliver(trace, result, out)


def accumulate_recorder(ufunc: np.ufunc) -> Recorder:
    def record(
        trace: Trace, array: Operand, axis: Any = 0, dtype: Any = None, out: Operand = None
    ) -> Array:
        if type(axis) is not int:
            raise Abandon("accumulates along something that is not one axis")
        return accumulate(trace, ufunc, as_array(trace, array), axis, dtype, out)

    return adapt(record, f"numpy.{ufunc.__name__}.accumulate")


def _register(ufunc: np.ufunc, function: Any, method: str | None = None) -> None:
    @records(function, method=method, folds=True)
    def record(
        trace: Trace, a: Operand, axis: Any = None, dtype: Any = None, out: Operand = None
    ) -> Array:
        if function in (np.nancumsum, np.nancumprod):
            a = reductions.without_nans(trace, a, float(ufunc.identity))
        return accumulate(trace, ufunc, as_array(trace, a), axis, dtype, out)


def _register_standard(ufunc: np.ufunc, function: Any) -> None:
    @records(function, folds=True)
    def record(
        trace: Trace,
        x: Operand,
        *,
        axis: Any = None,
        dtype: Any = None,
        include_initial: Any = False,
    ) -> Array:
        tape, array = trace.tape, as_array(trace, x)
        function(miniature(array), axis=axis, dtype=dtype)
        totals = accumulate(trace, ufunc, array, axis or 0, dtype)
        if not include_initial:
            return totals
        along = normalize_axis_index(axis or 0, array.ndim)
        widths = [(int(at == along), 0) for at in range(array.ndim)]
        start = tape.scalar(totals.dtype.type(ufunc.identity).item(), totals.dtype)
        model = functools.partial(function, axis=axis, include_initial=True)
        return Array.as_made_by(tape.pad(totals.read(tape), widths, start), model, array)


_register(np.add, np.cumsum, "cumsum")
_register(np.add, np.nancumsum)
_register(np.multiply, np.cumprod, "cumprod")
_register(np.multiply, np.nancumprod)
_register_standard(np.add, np.cumulative_sum)
_register_standard(np.multiply, np.cumulative_prod)
