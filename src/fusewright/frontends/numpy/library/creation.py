"""Functions that make, copy or convert arrays."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays import Array
from fusewright.frontends.numpy.inspection import is_scalar
from fusewright.frontends.numpy.library.operands import (
    DType,
    Operand,
    arrays_in,
    as_array,
    load,
)
from fusewright.frontends.numpy.library.registry import (
    FUNCTIONS,
    folding,
    records,
    require_default,
)
from fusewright.frontends.numpy.tape import Shape, Tape, Value
from fusewright.frontends.numpy.trace import Trace

_INDEX = np.dtype(np.int64)


def _shape(shape: Any) -> Shape:
    return tuple(np.empty(shape, []).shape)


# Copies and casts.


def _converted(trace: Trace, x: Array, dtype: Any, order: Any) -> Array:
    require_default("order", order, "K", "C", None)
    value = load(trace, x, x.dtype if dtype is None else np.dtype(dtype))
    if order == "C":
        return Array.of(value)
    # A copy puts the axes of a broadcast view innermost, where a ufunc leaves them in place.
    is_dense = all(stride or extent == 1 for extent, stride in zip(x.shape, x.strides, strict=True))
    return Array.of(value, [x], is_known=is_dense)


@records(np.array)
def array(
    trace: Trace, object: Operand, dtype: Any = None, *, copy: Any = True, order: Any = "K"
) -> Array:
    require_default("copy", copy, True, None)
    require_default("order", order, "K", "C", None)
    dtype = None if dtype is None else np.dtype(dtype)
    x = as_array(trace, object, dtype)
    if (copy and x is object) or (dtype is not None and dtype != x.dtype):
        return _converted(trace, x, dtype, order)
    if order == "C" and not x.storage.is_layout_known:
        return x.twin(x.read(trace.tape))
    return _converted(trace, x, dtype, order) if order == "C" and not x.is_contiguous else x


@records(np.asarray, np.asanyarray)
def asarray(
    trace: Trace, a: Operand, dtype: Any = None, order: Any = None, *, copy: Any = None
) -> Array:
    return array(trace, a, dtype, copy=copy, order=order)


@records(np.ascontiguousarray)
def _ascontiguousarray(trace: Trace, a: Operand, dtype: Any = None) -> Array:
    x = asarray(trace, a, dtype, "C")
    return x if x.ndim else x.unsqueeze((0,))


@records(np.copy)
def _copy(trace: Trace, a: Operand, order: Any = "K") -> Array:
    return array(trace, a, order=order)


@records(method="copy")
def _copy_method(trace: Trace, a: Array, order: Any = "C") -> Array:
    return a if a.is_scalar else _converted(trace, a, None, order)


@records(np.astype, method="astype")
def _astype(trace: Trace, x: Operand, dtype: Any, *, copy: Any = True) -> Array:
    if not isinstance(x, Array):
        raise Abandon("calls numpy.astype on something that is not an array")
    if not copy and np.dtype(dtype) == x.dtype:
        return x
    result = _converted(trace, x, np.dtype(dtype), "K")
    return result.decayed() if x.is_scalar else result


# Arrays of one value. `np.empty` may hold anything, and here it holds zeros.


def _filled(trace: Trace, shape: Shape, fill_value: Operand, dtype: DType | None) -> Value:
    if arrays_in(fill_value):
        filler = as_array(trace, fill_value)
    elif is_scalar(fill_value):
        element = np.full((), fill_value, dtype)
        return trace.tape.full(shape, element.item(), element.dtype)
    else:
        filler = trace.evaluate(np.full, np.shape(fill_value), fill_value, dtype)
    if filler.ndim > len(shape):
        raise Abandon("fills an array with one that has more axes")
    return trace.tape.broadcast_to(load(trace, filler, dtype or filler.dtype), shape)


@records(np.full)
def _full(trace: Trace, shape: Any, fill_value: Operand, dtype: Any = None) -> Array:
    dtype = None if dtype is None else np.dtype(dtype)
    return Array.of(_filled(trace, _shape(shape), fill_value, dtype))


@records(np.full_like)
def _full_like(
    trace: Trace, a: Operand, fill_value: Operand, dtype: Any = None, *, shape: Any = None
) -> Array:
    blank = _constant_like(trace, 0, a, dtype, shape)
    blank.write(trace.tape, _filled(trace, blank.shape, fill_value, blank.dtype))
    return blank


def _constant_like(trace: Trace, number: int, a: Operand, dtype: Any, shape: Any) -> Array:
    x = as_array(trace, a)
    dtype = x.dtype if dtype is None else np.dtype(dtype)
    value = trace.tape.full(x.shape if shape is None else _shape(shape), number, dtype)
    return Array.of(value, [x], is_known=x.is_contiguous)


def _register_constant(number: int, function: Any, function_like: Any) -> None:
    @records(function)
    def record(trace: Trace, shape: Any, dtype: Any = None, order: Any = "C") -> Array:
        require_default("order", order, "C")
        return Array.of(trace.tape.full(_shape(shape), number, np.dtype(dtype)))

    @records(function_like)
    def record_like(trace: Trace, a: Operand, dtype: Any = None, *, shape: Any = None) -> Array:
        return _constant_like(trace, number, a, dtype, shape)


_register_constant(0, np.zeros, np.zeros_like)
_register_constant(1, np.ones, np.ones_like)
_register_constant(0, np.empty, np.empty_like)


# Arrays that are functions of position.


@records(np.arange)
def _arange(trace: Trace, start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    bounds = (*((0, start) if stop is None else (start, stop)), 1 if step is None else step)
    if all(isinstance(bound, int | np.signedinteger) for bound in bounds):
        positions = range(*bounds)
        result_type = np.dtype(_INDEX if dtype is None else dtype)
        if _holds_exactly(result_type, max(abs(positions.start), abs(positions.stop))):
            return Array.of(trace.tape.cast(trace.tape.arange(positions), result_type))
    return trace.evaluate(np.arange, start, stop, step, dtype)


def _holds_exactly(dtype: DType, magnitude: int) -> bool:
    """Whether NumPy, which counts in `dtype` itself, gets what counting in int64 gives."""
    if dtype.kind == "f":
        return bool(magnitude <= 2 ** np.finfo(dtype).nmant)
    return dtype.kind == "i" and magnitude <= np.iinfo(dtype).max // 2


def _diagonal_test(tape: Tape, comparison: str, rows: Any, columns: Any, offset: Any) -> Value:
    """A matrix of `row + offset` compared with `column`."""
    rows, columns, offset = map(operator.index, (rows, columns, offset))
    shifted_rows = tape.unsqueeze(tape.arange(range(offset, offset + rows)), (1,))
    return tape.elementwise(comparison, shifted_rows, tape.arange(range(columns)))


@records(np.tri)
def _tri(trace: Trace, N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    if not all(isinstance(number, int | np.integer | None) for number in (N, M, k)):
        return trace.evaluate(np.tri, N, M, k, dtype)
    lower = _diagonal_test(trace.tape, "greater_equal", N, N if M is None else M, k)
    return Array.of(trace.tape.cast(lower, np.dtype(dtype)))


@records(np.eye)
def _eye(trace: Trace, N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Array:
    rows, columns = _shape((N, N if M is None else M))
    diagonal = _diagonal_test(trace.tape, "equal", rows, columns, k)
    return Array.of(trace.tape.cast(diagonal, np.dtype(dtype)))


@records(np.identity)
def _identity(trace: Trace, n: Any, dtype: Any = None) -> Array:
    return _eye(trace, n, dtype=dtype)


def _triangle(trace: Trace, m: Operand, comparison: str, k: Any) -> Array:
    tape, x = trace.tape, as_array(trace, m)
    if not isinstance(k, int | np.integer):
        raise Abandon("takes a triangle at an offset that is not an integer")
    rows = x.shape[-min(x.ndim, 2)]  # A vector stands for a square matrix of equal rows.
    kept = _diagonal_test(tape, comparison, rows, x.shape[-1], k)
    value = tape.where(kept, x.read(tape), tape.scalar(0, x.dtype))
    return Array.of(value, is_known=x.storage.is_layout_known and x.is_contiguous)


@records(np.tril)
def _tril(trace: Trace, m: Operand, k: Any = 0) -> Array:
    return _triangle(trace, m, "greater_equal", k)


@records(np.triu)
def _triu(trace: Trace, m: Operand, k: Any = 0) -> Array:
    return _triangle(trace, m, "less_equal", k)


# Calls that NumPy makes while the function is traced, since no array goes into them.


def _register_evaluated(function: Any) -> None:
    def refuse(trace: Trace, /, *args: Any, **kwargs: Any) -> None:
        raise Abandon(f"calls numpy.{function.__name__} with an array")

    FUNCTIONS[id(function)] = folding(function, refuse)


for _function in (np.linspace, np.logspace, np.geomspace, np.indices, np.hanning, np.hamming):
    _register_evaluated(_function)


@records(np.errstate)
def _errstate(
    trace: Trace,
    *,
    all: Any = None,
    divide: Any = None,
    over: Any = None,
    under: Any = None,
    invalid: Any = None,
) -> np.errstate:
    if not {all, divide, over, under, invalid} <= {None, "ignore", "warn"}:
        raise Abandon("asks for floating-point errors, which kernels do not raise")
    return np.errstate(all=all, divide=divide, over=over, under=under, invalid=invalid)
