"""NumPy's functions and methods that have loops of ours. Each takes the arguments that it names."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fusewright.frontends.numpy.loops.arrays import (
    elementwise,
    indexing,
    reductions,
    storing,
    sweeps,
    views,
)
from fusewright.frontends.numpy.loops.arrays.elementwise import dtype_of
from fusewright.frontends.numpy.loops.arrays.indexing import is_none
from fusewright.frontends.numpy.loops.scalars import arithmetic, numpys
from fusewright.frontends.numpy.loops.scalars import functions as scalar_functions
from fusewright.frontends.numpy.loops.scalars.functions import Handler
from fusewright.frontends.numpy.loops.scalars.numbers import DTYPES, constant_of, number, value_of
from fusewright.frontends.numpy.loops.values import (
    MAX_SIZE,
    NONE,
    Array,
    Compound,
    Known,
    Lazy,
    Scalar,
    Selected,
    Shape,
    Value,
    View,
)
from fusewright.frontends.numpy.loops.writer import Unsupported, Writer
from fusewright.ir.core.dtypes import DType
from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops.expressions import BOOL, DOUBLE, INT, ONE, ZERO, Expr

_LEFT = Known("left")
_FALSE, _ZERO, _ONE, _LAST = value_of(False), value_of(0), value_of(1), value_of(-1)


def call_ufunc(w: Writer, ufunc: np.ufunc, *operands: Value, out: Value = NONE) -> Value:
    if len(operands) == ufunc.nin + 1 and out is NONE:
        operands, out = operands[:-1], operands[-1]
    if len(operands) != ufunc.nin:
        raise Unsupported(f"calls {ufunc.__name__} with the wrong number of arguments")
    if not any(isinstance(x, Array) for x in operands) and is_none(out):
        return arithmetic.call_ufunc(w, ufunc, *operands)
    if is_none(out):
        return elementwise.call(w, ufunc, *operands)
    if not isinstance(out, Array) or not any(isinstance(x, Array) for x in operands):
        raise Unsupported("has an `out` that a loop has no code for")
    return elementwise.update(w, ufunc, out, *operands)


def ufunc_handler(ufunc: np.ufunc) -> Handler:
    return lambda w, *operands, out=NONE: call_ufunc(w, ufunc, *operands, out=out)


# Arguments.


def _array(x: Value) -> Array:
    if not isinstance(x, Array):
        raise Unsupported("gives NumPy something other than an array")
    return x


def _lazy(w: Writer, x: Value) -> Lazy:
    return storing.lazy(w, _array(x))


def _constant(x: Value) -> Any:
    if isinstance(x, Compound):
        return tuple(map(_constant, x.items))
    if (found := constant_of(x)) is None and not isinstance(x, Known):
        raise Unsupported("gives NumPy an axis or an option that is not constant")
    return x.value if isinstance(x, Known) else found


def _dtype(x: Value, default: DType) -> DType:
    try:
        found = default if is_none(x) else DType.of(_constant(x))
    except (TypeError, ValueError):
        raise Unsupported("makes an array of a dtype that is not supported") from None
    if found.numpy.type not in DTYPES:
        raise Unsupported(f"makes an array of {found.value}")
    return found


def _axes(axis: Value, rank: int) -> Sequence[int] | None:
    given = _constant(axis)
    axes = given if type(given) is tuple else (given,)
    if given is not None and not all(type(x) is int and -rank <= x < rank for x in axes):
        raise Unsupported("has an axis that is out of range")
    if given is not None and len({x % rank for x in axes}) < len(axes):
        raise Unsupported("names an axis twice")
    return None if given is None else [x % rank for x in axes]


def _axis(axis: Value, rank: int) -> int:
    if (axes := _axes(axis, rank)) is None and rank == 1:
        return 0
    if not axes or len(axes) > 1:
        raise Unsupported("needs one axis")
    return axes[0]


def _sizes(w: Writer, shape: Value) -> list[Expr]:
    if isinstance(shape, Compound) and shape.kind in (tuple, list) and shape.items:
        return [arithmetic.as_index(w, x) for x in shape.items]
    return [arithmetic.as_index(w, shape)]


def _shape(w: Writer, shape: Value) -> Shape:
    return tuple(w.within(size, 0, MAX_SIZE) for size in _sizes(w, shape))


# Making arrays.


def _filled(
    w: Writer, shape: Shape, value: Value | None, dtype: DType, is_fortran: bool = False
) -> Value:
    if value is None:
        return storing.allocate(w, dtype, shape, is_fortran)
    element = arithmetic.as_dtype(w, value, lambda x: numpys.as_element(w, x, dtype))
    return storing.filled(element, shape, is_fortran)


def _maker(value: Value | None) -> Handler:
    return lambda w, shape, dtype=NONE: _filled(w, _shape(w, shape), value, _dtype(dtype, DOUBLE))


def _full(w: Writer, shape: Value, fill_value: Value, dtype: Value = NONE) -> Value:
    own = _dtype(dtype, DOUBLE) if not is_none(dtype) else _common_dtype([fill_value])
    return _filled(w, _shape(w, shape), fill_value, own)


def _like(value: Value | None, w: Writer, a: Value, dtype: Value = NONE) -> Value:
    model = _lazy(w, a)
    return _filled(w, model.shape, value, _dtype(dtype, model.dtype), model.is_fortran)


def _common_dtype(items: Sequence[Value]) -> DType:
    """Here a number of Python's is not weak."""
    dtypes = {
        frozenset(DTYPES[kind] for kind in elementwise.kinds_of(x) if kind is not str)
        for x in items
    }
    if frozenset() in dtypes:
        raise Unsupported("makes an array of strings")
    options: set[Any] = {np.dtype(bool)}
    for each in dtypes:
        options = {np.result_type(x, dtype.numpy) for x in options for dtype in each}
    if len(options) > 1:
        raise Unsupported("makes an array whose dtype changes")
    return DType.of(options.pop())


def _copy(w: Writer, a: Value, is_fortran: bool | None = None) -> Lazy:
    x = _lazy(w, a)
    return replace(x, is_fortran=x.is_fortran if is_fortran is None else is_fortran)


def _make_array(w: Writer, object: Value, dtype: Value = NONE) -> Value:
    if isinstance(object, Array):
        return elementwise.cast(w, object, _dtype(dtype, dtype_of(object)))
    if not isinstance(object, Compound) or object.kind not in (tuple, list) or not object.items:
        raise Unsupported("makes an array of something that a loop has no code for")
    if not all(isinstance(x, Scalar) for x in object.items):
        return _stack(w, Compound(tuple(_make_array(w, x, dtype) for x in object.items)))
    own = _common_dtype(object.items) if is_none(dtype) else _dtype(dtype, DOUBLE)
    convert = functools.partial(numpys.as_element, w, dtype=own)
    return indexing.table([arithmetic.as_dtype(w, x, convert) for x in object.items])


def _asarray(w: Writer, a: Value, dtype: Value = NONE) -> Value:
    is_ready = isinstance(a, Array) and _dtype(dtype, dtype_of(a)) is dtype_of(a)
    return a if is_ready else _make_array(w, a, dtype)


def _arange(w: Writer, first: Value, stop: Value | None = None, /) -> Value:
    if any(set(elementwise.kinds_of(x)) - {int, np.int64} for x in (first, stop or first)):
        raise Unsupported("calls arange with something other than integers")
    start, end = (
        w.within(arithmetic.as_index(w, x), -MAX_SIZE // 2, MAX_SIZE // 2)
        for x in ((first, stop) if stop else (_ZERO, first))
    )
    return Lazy(INT, (ex.maximum(end - start, 0),), lambda at: at[0] + start)


def _eye(w: Writer, N: Value, *, dtype: Value = NONE) -> Value:
    own = _dtype(dtype, DOUBLE)
    return Lazy(own, _shape(w, Compound((N, N))), lambda at: ex.cast(ex.equal(at[0], at[1]), own))


def _concatenate(w: Writer, arrays: Value, axis: Value = _ZERO) -> Value:
    if not isinstance(arrays, Compound) or arrays.kind not in (tuple, list) or not arrays.items:
        raise Unsupported("joins something other than a tuple of arrays")
    parts = [_lazy(w, _asarray(w, x)) for x in arrays.items]
    if len({len(x.shape) for x in parts}) > 1:
        raise Unsupported("joins arrays of different ranks")
    at, shape = _axis(axis, len(parts[0].shape)), list(parts[0].shape)
    w.check(
        ex.all_of(
            ex.equal(size, x.shape[each])
            for x in parts
            for each, size in enumerate(shape)
            if each != at
        )
    )
    shape[at] = w.within(ex.combine(*((x.shape[at], 1) for x in parts)), 0, MAX_SIZE)
    result, first = storing.allocate(w, _common_dtype(parts), tuple(shape)), ZERO
    for x in parts:
        storing.fill(w, views.part(result, at, first, x.shape[at]), replace(x, flat=None))
        first += x.shape[at]
    return result


def _stack(w: Writer, arrays: Value, axis: Value = _ZERO) -> Value:
    if not isinstance(arrays, Compound) or not arrays.items:
        raise Unsupported("stacks something other than a tuple of arrays")
    at = _axis(axis, len(_lazy(w, arrays.items[0]).shape) + 1)

    def widened(x: Lazy) -> Lazy:
        return storing.moved(
            x, (*x.shape[:at], ONE, *x.shape[at:]), lambda i: x.element([*i[:at], *i[at + 1 :]])
        )

    return _concatenate(
        w, replace(arrays, items=tuple(widened(_lazy(w, x)) for x in arrays.items)), value_of(at)
    )


# Moving elements.


def _roll(w: Writer, a: Value, shift: Value, axis: Value = NONE) -> Value:
    x = storing.stored(w, _array(a))
    at = _axis(axis, len(x.shape))
    size = w.within(x.shape[at], 1, MAX_SIZE)
    wrapped = ex.apply("remainder", arithmetic.as_index(w, shift), size)
    if at == len(x.shape) - 1:  # The lanes must not wrap round.
        halves = views.part(x, at, size - wrapped, wrapped), views.part(x, at, ZERO, size - wrapped)
        result = storing.allocate(w, x.dtype, x.shape, views.is_fortran(x))
        for first, half in zip((ZERO, wrapped), halves, strict=True):
            storing.fill(w, views.part(result, at, first, half.shape[at]), storing.lazy(w, half))
        return result
    source = storing.lazy(w, x)

    def element(indices: Sequence[Expr]) -> Expr:
        index = indices[at] - wrapped
        return source.element(
            [*indices[:at], ex.select(index < 0, index + size, index), *indices[at + 1 :]]
        )

    return replace(storing.moved(source, x.shape, element), is_fortran=source.is_fortran)


def _diff(w: Writer, a: Value, *, axis: Value = _LAST) -> Value:
    x = storing.stored(w, _array(a))
    at = _axis(axis, len(x.shape))
    later, earlier = (
        views.part(x, at, first, ex.maximum(x.shape[at] - 1, 0)) for first in (ONE, ZERO)
    )
    return elementwise.call(w, np.not_equal if x.dtype is BOOL else np.subtract, later, earlier)


def _transpose(w: Writer, a: Value) -> View:
    return views.transposed(storing.stored(w, _array(a)))


def _reshape(w: Writer, a: Value, *shape: Value) -> Value:
    x, sizes = (
        storing.stored(w, _array(a)),
        _sizes(w, shape[0] if len(shape) == 1 else Compound(shape)),
    )
    count, unknown = ex.product(x.shape), ex.constant(-1)
    sizes = [
        size if size is unknown else w.within(size, 0, 2**20 if len(sizes) > 2 else 2**31)
        for size in sizes
    ]
    if sizes.count(unknown) > 1 or len(sizes) > 3:
        raise Unsupported("reshapes in a way that a loop has no code for")
    if unknown in sizes:
        rest = w.within(ex.product(size for size in sizes if size is not unknown), 1, ex.MAX)
        sizes[sizes.index(unknown)] = ex.bounded(ex.apply("floor_divide", count, rest), 0, MAX_SIZE)
    w.check(ex.equal(ex.product(sizes), count))
    return views.reshaped(x, tuple(sizes))


def _outer(w: Writer, a: Value, b: Value) -> Value:
    x, y = _lazy(w, a), _lazy(w, b)
    if len(x.shape) != 1 or len(y.shape) != 1:
        raise Unsupported("takes the outer product of matrices")
    return elementwise.call(
        w, np.multiply, storing.moved(x, (*x.shape, ONE), lambda at: x.element(at[:1])), y
    )


def _fill(w: Writer, a: Value, value: Value, /) -> Value:
    if isinstance(value, Array):
        raise Unsupported("fills an array with another")
    indexing.write(w, _array(a), Known(...), value)
    return NONE


def _clip(w: Writer, a: Value, min: Value = NONE, max: Value = NONE) -> Value:
    if (is_none(min) and is_none(max)) or (
        not isinstance(a, Array) and set(elementwise.kinds_of(a)) & {int, float}
    ):
        raise Unsupported("clips in a way that a loop has no code for")
    a = a if is_none(min) else call_ufunc(w, np.maximum, a, min)
    return a if is_none(max) else call_ufunc(w, np.minimum, a, max)


def _searchsorted(w: Writer, a: Value, v: Value, side: Value = _LEFT) -> Value:
    x = _lazy(w, a)
    dtype = _common_dtype([x, v])
    if len(x.shape) != 1 or dtype.is_complex or _constant(side) not in ("left", "right"):
        raise Unsupported("searches in a way that a loop has no code for")
    key = arithmetic.as_dtype(w, v, lambda each: numpys.converted(w, each, dtype))
    w.write(low := st.Slot(INT), ZERO)
    w.write(high := st.Slot(INT), x.shape[0])
    w.emit(st.Block(end := st.Label(), [loop := st.Forever([])]))
    with w.inside(loop.body):
        first, last = (w.read(slot, (0, MAX_SIZE)) for slot in (low, high))
        w.emit(st.If(first >= last, [st.Jump(end)]))
        middle = ex.apply("right_shift", first + last, 1)
        probe = ex.cast(x.element([middle]), dtype)
        goes_on = (
            _sorts_before(probe, key) if _constant(side) == "left" else ~_sorts_before(key, probe)
        )
        w.write(low, ex.select(goes_on, middle + 1, first))
        w.write(high, ex.select(goes_on, last, middle))
    return number(w.read(low, (0, x.shape[0].high)))


def _sorts_before(x: Expr, y: Expr) -> Expr:
    return (x < y) | ex.apply("isnan", y) & ~ex.apply("isnan", x)


# Reductions.


def _reduction(name: str, model: Callable[..., Any]) -> Handler:
    def handler(w: Writer, a: Value, axis: Value = NONE, *, keepdims: Value = _FALSE) -> Value:
        x, dtype = _array(a), DType.of(model(np.ones(1, dtype_of(_array(a)).numpy)).dtype)
        if (
            isinstance(x, Selected)
            and not x.view
            and name == "add"
            and is_none(axis)
            and not _constant(keepdims)
        ):
            x = elementwise.combine(
                w, lambda mask, y: ex.select(mask, y, ex.like(y, 0)), [x.mask, x.whole], 1
            )
        x = storing.lazy(w, x)
        if dtype is BOOL and model in (np.max, np.min):
            w.check(ex.product(x.shape) > 0)
        return reductions.reduce(
            w, name, x, _axes(axis, len(x.shape)), dtype, bool(_constant(keepdims))
        )

    return handler


_sum = _reduction("add", np.sum)


def _arg_extreme(name: str, w: Writer, a: Value, axis: Value = NONE) -> Value:
    along = None if is_none(axis) else _axis(axis, len(_lazy(w, a).shape))
    return reductions.arg_extreme(w, name, _array(a), along)


def _mean(w: Writer, a: Value, axis: Value = NONE, *, keepdims: Value = _FALSE) -> Value:
    x = _lazy(w, a)
    axes = _axes(axis, len(x.shape))
    if x.dtype.is_half:
        raise Unsupported("takes a mean of 16-bit floats")
    count = ex.product(x.shape if axes is None else (x.shape[at] for at in axes))
    total = _sum(
        w, x if x.dtype.is_inexact else elementwise.cast(w, x, DOUBLE), axis, keepdims=keepdims
    )
    return call_ufunc(w, np.divide, total, number(ex.cast(count, DOUBLE), float))


def _squares(w: Writer, a: Value) -> Value:
    x = _array(a)
    x = x if dtype_of(x).is_inexact else elementwise.cast(w, x, DOUBLE)
    return elementwise.call(
        w, np.square, elementwise.call(w, np.absolute, x) if dtype_of(x).is_complex else x
    )


def _var(w: Writer, a: Value, axis: Value = NONE) -> Value:
    x = storing.stored(w, _array(a))
    mean = _mean(w, x, axis, keepdims=value_of(not is_none(axis)))
    return _mean(w, _squares(w, call_ufunc(w, np.subtract, x, mean)), axis)


def _norm(w: Writer, x: Value, *, axis: Value = NONE, keepdims: Value = _FALSE) -> Value:
    if isinstance(axis, Compound):
        raise Unsupported("takes the norms of matrices")
    return call_ufunc(w, np.sqrt, _sum(w, _squares(w, x), axis, keepdims=keepdims))


def _cumsum(w: Writer, a: Value) -> Value:
    x = _lazy(w, a)
    if len(x.shape) != 1:
        raise Unsupported("takes the cumulative sum of a matrix")
    result = storing.allocate(w, DType.of(np.cumsum(np.ones(1, x.dtype.numpy)).dtype), x.shape)
    w.write(total := st.Slot(result.dtype), ex.constant(-0.0, result.dtype))

    def visit(at: Sequence[Expr]) -> None:
        w.write(total, new := ex.apply("add", w.read(total), ex.cast(x.element(at), result.dtype)))
        w.emit(st.Store(result.memory, tuple(at), new))

    sweeps.in_order(w, x.shape, visit)
    return result


def attribute(w: Writer, a: Array, name: str) -> Value | None:
    """None for a method."""
    match name:
        case "dtype":
            return Known(dtype_of(a).numpy)
        case "shape":
            return Compound(tuple(number(size, int) for size in _lazy(w, a).shape))
        case "ndim":
            return value_of(1 if isinstance(a, Selected) else len(a.shape))
        case "size":
            return number(ex.bounded(ex.product(_lazy(w, a).shape), 0, MAX_SIZE), int)
        case "T":
            return _transpose(w, a)
        case "real" | "imag" if dtype_of(a).is_complex:
            return views.complex_part(storing.stored(w, a), name == "imag")
        case "real":
            return a
    if not callable(getattr(np.ndarray, name, None)):
        raise Unsupported(f"reads an array's {name}")
    return None


def _part(name: str, w: Writer, val: Value) -> Value:
    found = (
        attribute(w, val, name) if isinstance(val, Array) else scalar_functions.part(w, val, name)
    )
    assert found
    return found


_COMMON: dict[str, Handler] = {
    "sum": _sum,
    "prod": _reduction("multiply", np.prod),
    "max": _reduction("maximum", np.max),
    "min": _reduction("minimum", np.min),
    "any": _reduction("maximum", np.any),
    "all": _reduction("minimum", np.all),
    "argmax": functools.partial(_arg_extreme, "maximum"),
    "argmin": functools.partial(_arg_extreme, "minimum"),
    "mean": _mean,
    "var": _var,
    "std": lambda w, a, axis=NONE: call_ufunc(w, np.sqrt, _var(w, a, axis)),
    "cumsum": _cumsum,
    "dot": reductions.matmul,
    "clip": _clip,
    "searchsorted": _searchsorted,
    "transpose": _transpose,
    "ravel": lambda w, a: _reshape(w, a, _LAST),
}

METHODS: dict[str, Handler] = {
    **_COMMON,
    "astype": lambda w, a, dtype: elementwise.cast(w, a, _dtype(dtype, DOUBLE)),
    "conj": lambda w, a: elementwise.call(w, np.conjugate, a) if dtype_of(a).is_complex else a,
    "copy": lambda w, a: _copy(w, a, is_fortran=False),
    "fill": _fill,
    "flatten": lambda w, a: _copy(w, _reshape(w, storing.stored(w, _copy(w, a, False)), _LAST)),
    "reshape": _reshape,
}

HANDLERS: dict[Any, Handler] = {
    **{getattr(np, name): handler for name, handler in _COMMON.items()},
    np.zeros: _maker(_ZERO),
    np.ones: _maker(_ONE),
    np.empty: _maker(None),
    np.full: _full,
    np.zeros_like: functools.partial(_like, _ZERO),
    np.ones_like: functools.partial(_like, _ONE),
    np.empty_like: functools.partial(_like, None),
    np.full_like: lambda w, a, fill_value, dtype=NONE: _like(fill_value, w, a, dtype),
    np.amax: _COMMON["max"],
    np.amin: _COMMON["min"],
    np.arange: _arange,
    np.array: _make_array,
    np.asarray: _asarray,
    np.concatenate: _concatenate,
    np.copy: lambda w, a: _copy(w, a),
    np.count_nonzero: lambda w, a: _sum(w, elementwise.call(w, np.not_equal, _array(a), _ZERO)),
    np.diff: _diff,
    np.eye: _eye,
    np.imag: functools.partial(_part, "imag"),
    np.linalg.norm: _norm,
    np.matmul: reductions.matmul,
    np.outer: _outer,
    np.real: functools.partial(_part, "real"),
    np.reshape: lambda w, a, shape: _reshape(w, a, shape),
    np.roll: _roll,
    np.stack: _stack,
    np.where: elementwise.where,
    operator.matmul: reductions.matmul,
}
