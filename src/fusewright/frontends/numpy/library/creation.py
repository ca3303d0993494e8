"""Functions that make, copy or convert arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from fusewright.frontends.numpy.abandon import Abandon
from fusewright.frontends.numpy.arrays import orders
from fusewright.frontends.numpy.arrays.arrays import Array
from fusewright.frontends.numpy.library.operands import (
    DType,
    Operand,
    arrays_in,
    as_array,
    load,
)
from fusewright.frontends.numpy.library.registry import (
    Integers,
    records,
    require_default,
)
from fusewright.frontends.numpy.python.inspection import CopyMode, is_scalar
from fusewright.frontends.numpy.record import sizes
from fusewright.frontends.numpy.record.sizes import Size
from fusewright.frontends.numpy.record.symbols import Symbol
from fusewright.frontends.numpy.record.tape import Shape, Value
from fusewright.frontends.numpy.record.trace import Trace

_COPY_MODES = {CopyMode.ALWAYS: True, CopyMode.IF_NEEDED: None, CopyMode.NEVER: False}
_SCALAR_TYPES = "b1 i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16"


def as_shape(shape: Any) -> Shape:
    given = shape if type(shape) in (tuple, list) else (shape,)
    if Size not in map(type, given):
        return tuple(np.empty(shape, []).shape)
    if any(size < 0 for size in given):
        raise ValueError("a size cannot be negative")
    checked = np.empty(sizes.examples(given), []).shape
    pairs = zip(given, checked, strict=True)
    return tuple(sizes.extent(size) if type(size) is Size else n for size, n in pairs)


def in_order(value: Value, order: Any, model: Array | None = None) -> Array:
    """A new array, laid out as `order=` asks. "A" and "K" follow the `model`."""
    require_default("order", order, "C", "F", None, *("AK" if model else ""))
    rank = len(value.shape)
    if model and order in ("K", None):
        return Array.in_order(value, orders.of_copy(model, rank), [model])
    if model and order == "A":
        return Array.in_order(
            value, orders.by_columns(rank) if orders.is_fortran(model) else None, [model]
        )
    return Array.in_order(value, orders.by_columns(rank) if order == "F" else None)


# Copies and casts.


def _converted(trace: Trace, x: Array, dtype: Any, order: Any) -> Array:
    return in_order(load(trace, x, x.dtype if dtype is None else np.dtype(dtype)), order, x)


def _in_order_if_needed(trace: Trace, x: Array, order: Any) -> Array:
    """`x` itself if it is laid out by rows or by columns as asked, and otherwise a copy that is."""
    if not x.storage.is_layout_known:
        return x.maybe_alias(_converted(trace, x, None, order))
    axes = orders.by_columns(x.ndim) if order == "F" else orders.by_rows(x.ndim)
    return x if orders.is_dense(x, axes) else _converted(trace, x, None, order)


@records(np.array)
def array(
    trace: Trace,
    object: Operand,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: Any = False,
    ndmin: Any = 0,
) -> Array:
    if ndmin:
        x = array(trace, object, dtype, copy=copy, order=order)
        if (count := np.array(0, ndmin=ndmin).ndim - x.ndim) > 0 and x.ndim > 1:
            raise Abandon("adds axes with ndmin=, whose strides depend on the order")
        return x.unsqueeze(tuple(range(count))) if count > 0 else x
    copy = _COPY_MODES[copy] if type(copy) is CopyMode else copy
    order = order.upper() if type(order) is str else order
    require_default("subok", subok, False, True)
    require_default("ndmin", ndmin, 0)
    require_default("copy", copy, True, None)
    require_default("order", order, "K", "A", "C", "F", None)
    dtype = None if dtype is None else np.dtype(dtype)
    x = as_array(trace, object, dtype)
    if dtype is not None and dtype != x.dtype:
        return _converted(trace, x, dtype, "K" if order == "A" else order)
    if copy and x is object:
        return _converted(trace, x, dtype, order)
    return _in_order_if_needed(trace, x, order) if order in ("C", "F") else x


@records(np.asarray, np.asanyarray)
def asarray(
    trace: Trace,
    a: Operand,
    dtype: Any = None,
    order: Any = None,
    *,
    copy: Any = None,
    device: Any = None,
) -> Array:
    require_default("device", device, None, "cpu")
    return array(trace, a, dtype, copy=copy, order=order)


@records(np.ascontiguousarray)
def _ascontiguousarray(trace: Trace, a: Operand, dtype: Any = None) -> Array:
    x = asarray(trace, a, dtype, "C")
    return x if x.ndim else x.unsqueeze((0,))


@records(np.asfortranarray)
def _asfortranarray(trace: Trace, a: Operand, dtype: Any = None) -> Array:
    x = asarray(trace, a, dtype, "F")
    return x if x.ndim else x.unsqueeze((0,))


@records(np.copy)
def _copy(trace: Trace, a: Operand, order: Any = "K") -> Array:
    return array(trace, a, order=order)


@records(method="copy")
def _copy_method(trace: Trace, a: Array, order: Any = "C") -> Array:
    return a if a.is_scalar else _converted(trace, a, None, "C" if order is None else order)


@records(np.astype)
def _astype(trace: Trace, x: Operand, dtype: Any, *, copy: Any = True, device: Any = None) -> Array:
    require_default("device", device, None, "cpu")
    if not isinstance(x, Array):
        raise Abandon("calls numpy.astype on something that is not an array")
    return _astype_method(trace, x, dtype, copy=copy)


@records(method="astype")
def _astype_method(
    trace: Trace,
    x: Array,
    dtype: Any,
    order: Any = "K",
    casting: Any = "unsafe",
    *,
    copy: Any = True,
) -> Array:
    if casting not in ("no", "equiv", "safe", "same_kind", "unsafe"):
        raise Abandon("calls astype in a way that depends on the values")
    require_default("order", order, *("KCFA" if copy else "KCF"))
    if not np.can_cast(x.dtype, dtype, casting):
        raise TypeError(f"cannot cast {x.dtype} to {dtype} under the rule {casting!r}")
    if not copy and np.dtype(dtype) == x.dtype:
        return x if order == "K" else _in_order_if_needed(trace, x, order)
    result = _converted(trace, x, np.dtype(dtype), order)
    return result.decayed() if x.is_scalar else result


def _register_scalar_type(kind: type) -> None:
    @records(kind, folds=True)
    def record(trace: Trace, value: Operand) -> Array:
        x = as_array(trace, value, np.dtype(kind))
        if x.dtype.kind == "c" and not issubclass(kind, np.complexfloating):
            raise Abandon("converts complex numbers to a real type")
        if issubclass(kind, float | complex) and x.shape and all(n == 1 for n in x.shape):
            raise Abandon(f"passes {kind.__name__} an array of one element")  # Releases differ.
        if x.shape:
            return asarray(trace, x, kind)
        return Array.of(load(trace, x, np.dtype(kind))).decayed()


for _code in _SCALAR_TYPES.split():
    _register_scalar_type(np.dtype(_code).type)


# Arrays of one value. `np.empty` may hold anything, and here it holds zeros.


def _filled(trace: Trace, shape: Shape, fill_value: Operand, dtype: DType | None) -> Value:
    if arrays_in(fill_value):
        filler = as_array(trace, fill_value)
    elif is_scalar(fill_value):
        element = np.full((), fill_value, dtype)
        return trace.tape.full(shape, element.item(), element.dtype)
    elif type(fill_value) is Symbol and _is_loadable(fill_value.value, dtype):
        own = np.asarray(fill_value.value).dtype if dtype is None else dtype
        return trace.tape.broadcast_to(load(trace, fill_value, own), shape)
    else:
        filler = trace.evaluate(np.full, _shape_of(fill_value), fill_value, dtype)
    if filler.ndim > len(shape):
        raise Abandon("fills an array with one that has more axes")
    return trace.tape.broadcast_to(load(trace, filler, dtype or filler.dtype), shape)


def _is_loadable(number: Any, dtype: DType | None) -> bool:
    """Whether `np.full` converts it as an operand of a ufunc is converted."""
    if isinstance(number, float):
        return dtype is None or dtype.kind == "f"
    return type(number) is int and abs(number) < 2**53 and dtype in (None, np.int64, np.float64)


def _shape_of(nested: Operand) -> Shape:
    if type(nested) in (list, tuple) and nested:
        return len(nested), *_shape_of(nested[0])
    return () if type(nested) is Symbol else np.shape(nested)


@records(np.full)
def _full(
    trace: Trace,
    shape: Integers,
    fill_value: Operand,
    dtype: Any = None,
    order: Any = "C",
    *,
    device: Any = None,
) -> Array:
    require_default("device", device, None, "cpu")
    dtype = None if dtype is None else np.dtype(dtype)
    return in_order(_filled(trace, as_shape(shape), fill_value, dtype), order)


@records(np.full_like)
def _full_like(
    trace: Trace,
    a: Operand,
    fill_value: Operand,
    dtype: Any = None,
    order: Any = "K",
    subok: Any = True,
    shape: Integers = None,
    *,
    device: Any = None,
) -> Array:
    require_default("device", device, None, "cpu")
    x = as_array(trace, a)
    dtype = x.dtype if dtype is None else np.dtype(dtype)
    value = _filled(trace, x.shape if shape is None else as_shape(shape), fill_value, dtype)
    return in_order(value, order, x)


def _register_constant(number: int, function: Any, function_like: Any) -> None:
    @records(function)
    def record(
        trace: Trace, shape: Integers, dtype: Any = None, order: Any = "C", *, device: Any = None
    ) -> Array:
        return _full(trace, shape, number, np.dtype(dtype), order, device=device)

    @records(function_like)
    def record_like(
        trace: Trace,
        a: Operand,
        dtype: Any = None,
        order: Any = "K",
        subok: Any = True,
        shape: Integers = None,
        *,
        device: Any = None,
    ) -> Array:
        return _full_like(trace, a, number, dtype, order, subok, shape, device=device)


_register_constant(0, np.zeros, np.zeros_like)
_register_constant(1, np.ones, np.ones_like)
_register_constant(0, np.empty, np.empty_like)


@records(np.ndarray)
def _ndarray(trace: Trace, shape: Integers, dtype: Any = None, *, order: Any = "C") -> Array:
    return _full(trace, shape, 0, np.dtype(dtype), order)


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
