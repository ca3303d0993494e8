"""The tables of NumPy's functions and methods that have loops of ours, and the odd ones out.

Each handler takes the arguments that it names.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from fusewright.frontends.numpy.loops.arrays import (
    creation,
    elementwise,
    indexing,
    reductions,
    shapes,
    statistics,
    storing,
    views,
)
from fusewright.frontends.numpy.loops.arrays.arguments import (
    as_array,
    as_constant,
    as_dtype,
    as_lazy,
    common_dtype,
)
from fusewright.frontends.numpy.loops.arrays.elementwise import call_ufunc, dtype_of
from fusewright.frontends.numpy.loops.scalars import arithmetic, numpys
from fusewright.frontends.numpy.loops.scalars import functions as scalar_functions
from fusewright.frontends.numpy.loops.scalars.functions import Handler
from fusewright.frontends.numpy.loops.scalars.numbers import number, value_of
from fusewright.frontends.numpy.loops.values import (
    MAX_SIZE,
    NONE,
    Array,
    Compound,
    Known,
    Selected,
    Value,
    is_none,
)
from fusewright.frontends.numpy.loops.writer import Unsupported, Writer
from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops.expressions import DOUBLE, INT, ZERO, Expr

_LEFT = Known("left")
_ZERO = value_of(0)
_ONE = value_of(1)
_LAST = value_of(-1)


def ufunc_handler(ufunc: np.ufunc) -> Handler:
    return lambda w, *operands, out=NONE: call_ufunc(w, ufunc, *operands, out=out)


def _fill(w: Writer, a: Value, value: Value, /) -> Value:
    if isinstance(value, Array):
        raise Unsupported("fills an array with another")
    indexing.write(w, as_array(a), Known(...), value)
    return NONE


def _clip(w: Writer, a: Value, min: Value = NONE, max: Value = NONE) -> Value:
    if (is_none(min) and is_none(max)) or (
        not isinstance(a, Array) and set(elementwise.kinds_of(a)) & {int, float}
    ):
        raise Unsupported("clips in a way that a loop has no code for")
    a = a if is_none(min) else call_ufunc(w, np.maximum, a, min)
    return a if is_none(max) else call_ufunc(w, np.minimum, a, max)


def _searchsorted(w: Writer, a: Value, v: Value, side: Value = _LEFT) -> Value:
    x = as_lazy(w, a)
    dtype = common_dtype([x, v])
    if len(x.shape) != 1 or dtype.is_complex or as_constant(side) not in ("left", "right"):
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
            _sorts_before(probe, key) if as_constant(side) == "left" else ~_sorts_before(key, probe)
        )
        w.write(low, ex.select(goes_on, middle + 1, first))
        w.write(high, ex.select(goes_on, last, middle))
    return number(w.read(low, (0, x.shape[0].high)))


def _sorts_before(x: Expr, y: Expr) -> Expr:
    return (x < y) | ex.apply("isnan", y) & ~ex.apply("isnan", x)


def attribute(w: Writer, a: Array, name: str) -> Value | None:
    """None for a method."""
    match name:
        case "dtype":
            return Known(dtype_of(a).numpy)
        case "shape":
            return Compound(tuple(number(size, int) for size in as_lazy(w, a).shape))
        case "ndim":
            return value_of(1 if isinstance(a, Selected) else len(a.shape))
        case "size":
            return number(ex.bounded(ex.product(as_lazy(w, a).shape), 0, MAX_SIZE), int)
        case "T":
            return shapes.transpose(w, a)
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
    "sum": statistics.sum_,
    "prod": statistics.reduction("multiply", np.prod),
    "max": statistics.reduction("maximum", np.max),
    "min": statistics.reduction("minimum", np.min),
    "any": statistics.reduction("maximum", np.any),
    "all": statistics.reduction("minimum", np.all),
    "argmax": functools.partial(statistics.arg_extreme, "maximum"),
    "argmin": functools.partial(statistics.arg_extreme, "minimum"),
    "mean": statistics.mean,
    "var": statistics.variance,
    "std": lambda w, a, axis=NONE: call_ufunc(w, np.sqrt, statistics.variance(w, a, axis)),
    "cumsum": statistics.cumsum,
    "dot": reductions.matmul,
    "clip": _clip,
    "searchsorted": _searchsorted,
    "transpose": shapes.transpose,
    "ravel": lambda w, a: shapes.reshape(w, a, _LAST),
}

METHODS: dict[str, Handler] = {
    **_COMMON,
    "astype": lambda w, a, dtype: elementwise.cast(w, a, as_dtype(dtype, DOUBLE)),
    "conj": lambda w, a: elementwise.call(w, np.conjugate, a) if dtype_of(a).is_complex else a,
    "copy": lambda w, a: creation.copy(w, a, is_fortran=False),
    "fill": _fill,
    "flatten": lambda w, a: creation.copy(
        w, shapes.reshape(w, storing.stored(w, creation.copy(w, a, False)), _LAST)
    ),
    "reshape": shapes.reshape,
}

HANDLERS: dict[Any, Handler] = {
    **{getattr(np, name): handler for name, handler in _COMMON.items()},
    np.zeros: creation.maker(_ZERO),
    np.ones: creation.maker(_ONE),
    np.empty: creation.maker(None),
    np.full: creation.full,
    np.zeros_like: functools.partial(creation.like, _ZERO),
    np.ones_like: functools.partial(creation.like, _ONE),
    np.empty_like: functools.partial(creation.like, None),
    np.full_like: lambda w, a, fill_value, dtype=NONE: creation.like(fill_value, w, a, dtype),
    np.amax: _COMMON["max"],
    np.amin: _COMMON["min"],
    np.arange: creation.arange,
    np.array: creation.make_array,
    np.asarray: creation.asarray,
    np.concatenate: creation.concatenate,
    np.copy: lambda w, a: creation.copy(w, a),
    np.count_nonzero: lambda w, a: statistics.sum_(
        w, elementwise.call(w, np.not_equal, as_array(a), _ZERO)
    ),
    np.diff: shapes.diff,
    np.eye: creation.eye,
    np.imag: functools.partial(_part, "imag"),
    np.linalg.norm: statistics.norm,
    np.matmul: reductions.matmul,
    np.outer: shapes.outer,
    np.real: functools.partial(_part, "real"),
    np.reshape: lambda w, a, shape: shapes.reshape(w, a, shape),
    np.roll: shapes.roll,
    np.stack: creation.stack,
    np.where: elementwise.where,
    operator.matmul: reductions.matmul,
}
