"""`cov` and `corrcoef`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.hosting import host
from fusewright.frontends.numpy.library import ufuncs
from fusewright.frontends.numpy.library.creation import array
from fusewright.frontends.numpy.library.joins import concatenate
from fusewright.frontends.numpy.library.operands import Operand, as_array
from fusewright.frontends.numpy.library.registry import FUNCTIONS, records, require_default
from fusewright.frontends.numpy.library.shapes import at_least, squeeze
from fusewright.frontends.numpy.record.tape import Tape, Value
from fusewright.frontends.numpy.record.trace import Trace
from fusewright.ir.core.dtypes import Array as NDArray

_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
_FEW_VARIABLES, _FEW_TERMS = 12, 2**18


def _variables(trace: Trace, m: Operand, y: Operand, rowvar: Any, dtype: Any) -> Array:
    """A row for each variable, and a column for each observation."""
    given = [as_array(trace, x) for x in ([m] if y is None else [m, y])]
    if any(x.ndim > 2 for x in given):
        raise ValueError("a sample has at most two axes")
    dtype = np.result_type(*(x.dtype for x in given), _DOUBLE) if dtype is None else np.dtype(dtype)
    is_usual = all(x.dtype.kind in "biuf" and x.ndim and 0 not in x.shape for x in given)
    # Releases of NumPy differ on whether a matrix of one row is a variable.
    has_one_row = not rowvar and any(x.ndim == 2 and x.shape[0] == 1 for x in given)
    if dtype not in (_SINGLE, _DOUBLE) or not is_usual or has_one_row or trace.is_on_gpu:
        raise Abandon("takes the covariance of an unusual sample")
    rows = [at_least(2, x) if rowvar or x.ndim == 1 else x.permute((1, 0)) for x in given]
    return concatenate(trace, [array(trace, x, dtype, copy=None) for x in rows])


def _gram(x: NDArray) -> Any:
    return x @ x.T


def _products_of_rows(tape: Tape, x: Value) -> Value:
    """NumPy has BLAS compute one triangle. That is symmetric to the last bit, and half the work."""
    count, length = x.shape
    if count > _FEW_VARIABLES and count * count * length > _FEW_TERMS:
        return host.call(tape, _gram, "matmul", [x], (count, count), x.dtype)
    sums = tape.matmul(x, tape.permute(x, (1, 0)), (count, count))
    positions = tape.iota(count)
    is_upper = tape.elementwise("less_equal", tape.unsqueeze(positions, (1,)), positions)
    return tape.where(is_upper, sums, tape.permute(sums, (1, 0)))


def _covariances(trace: Trace, x: Array, lost: int) -> Array:
    tape, freedom = trace.tape, x.shape[1] - lost
    if freedom <= 0:
        raise Abandon("takes a covariance with no degree of freedom")  # NumPy warns.
    means = FUNCTIONS[id(np.mean)](trace, x, 1, keepdims=True)
    sums = _products_of_rows(tape, ufuncs.call(trace, np.subtract, x, means).read(tape))
    scale = tape.elementwise("reciprocal", tape.cast(tape.lift(freedom), _DOUBLE))
    scaled = tape.elementwise("multiply", tape.cast(sums, _DOUBLE), scale)
    return Array.of(tape.cast(scaled, x.dtype))


@records(np.cov, folds=True)
def _cov(
    trace: Trace,
    m: Operand,
    y: Operand = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    *,
    dtype: Any = None,
) -> Array:
    require_default("bias", bias, False, True, 0, 1)
    if type(ddof) not in (int, type(None)):
        raise Abandon("passes cov a ddof= that is not an int")
    lost = int(not bias) if ddof is None else ddof
    return squeeze(trace, _covariances(trace, _variables(trace, m, y, rowvar, dtype), lost))


@records(np.corrcoef, folds=True)
def _corrcoef(
    trace: Trace, x: Operand, y: Operand = None, rowvar: Any = True, *, dtype: Any = None
) -> Array:
    apply = functools.partial(ufuncs.call, trace)
    c = _cov(trace, x, y, rowvar, dtype=dtype)
    if not c.shape:
        return apply(np.divide, c, c)
    spreads = apply(np.sqrt, c.restride(((0,), (0,)), c.shape[:1]))
    ratios = apply(np.divide, apply(np.divide, c, spreads.unsqueeze((1,))), spreads)
    return apply(np.minimum, apply(np.maximum, ratios, -1), 1)
