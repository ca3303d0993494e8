"""The functions that reduce an array, or accumulate along it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusewright.frontends.numpy.loops.arrays import (
    elementwise,
    reductions,
    storing,
    sweeps,
)
from fusewright.frontends.numpy.loops.arrays.arguments import (
    as_array,
    as_axes,
    as_axis,
    as_constant,
    as_lazy,
)
from fusewright.frontends.numpy.loops.arrays.elementwise import call_ufunc, dtype_of
from fusewright.frontends.numpy.loops.scalars.functions import Handler
from fusewright.frontends.numpy.loops.scalars.numbers import number, value_of
from fusewright.frontends.numpy.loops.values import (
    NONE,
    Compound,
    Selected,
    Value,
    is_none,
)
from fusewright.frontends.numpy.loops.writer import Unsupported, Writer
from fusewright.ir.core.dtypes import DType
from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops.expressions import BOOL, DOUBLE, Expr

_FALSE = value_of(False)


def reduction(name: str, model: Callable[..., Any]) -> Handler:
    def handler(w: Writer, a: Value, axis: Value = NONE, *, keepdims: Value = _FALSE) -> Value:
        x, dtype = as_array(a), DType.of(model(np.ones(1, dtype_of(as_array(a)).numpy)).dtype)
        if (
            isinstance(x, Selected)
            and not x.view
            and name == "add"
            and is_none(axis)
            and not as_constant(keepdims)
        ):
            x = elementwise.combine(
                w, lambda mask, y: ex.select(mask, y, ex.like(y, 0)), [x.mask, x.whole], 1
            )
        x = storing.lazy(w, x)
        if dtype is BOOL and model in (np.max, np.min):
            w.check(ex.product(x.shape) > 0)
        return reductions.reduce(
            w, name, x, as_axes(axis, len(x.shape)), dtype, bool(as_constant(keepdims))
        )

    return handler


sum_ = reduction("add", np.sum)


def arg_extreme(name: str, w: Writer, a: Value, axis: Value = NONE) -> Value:
    along = None if is_none(axis) else as_axis(axis, len(as_lazy(w, a).shape))
    return reductions.arg_extreme(w, name, as_array(a), along)


def mean(w: Writer, a: Value, axis: Value = NONE, *, keepdims: Value = _FALSE) -> Value:
    x = as_lazy(w, a)
    axes = as_axes(axis, len(x.shape))
    if x.dtype.is_half:
        raise Unsupported("takes a mean of 16-bit floats")
    count = ex.product(x.shape if axes is None else (x.shape[at] for at in axes))
    total = sum_(
        w, x if x.dtype.is_inexact else elementwise.cast(w, x, DOUBLE), axis, keepdims=keepdims
    )
    return call_ufunc(w, np.divide, total, number(ex.cast(count, DOUBLE), float))


def _squares(w: Writer, a: Value) -> Value:
    x = as_array(a)
    x = x if dtype_of(x).is_inexact else elementwise.cast(w, x, DOUBLE)
    return elementwise.call(
        w, np.square, elementwise.call(w, np.absolute, x) if dtype_of(x).is_complex else x
    )


def variance(w: Writer, a: Value, axis: Value = NONE) -> Value:
    x = storing.stored(w, as_array(a))
    centre = mean(w, x, axis, keepdims=value_of(not is_none(axis)))
    return mean(w, _squares(w, call_ufunc(w, np.subtract, x, centre)), axis)


def norm(w: Writer, x: Value, *, axis: Value = NONE, keepdims: Value = _FALSE) -> Value:
    if isinstance(axis, Compound):
        raise Unsupported("takes the norms of matrices")
    return call_ufunc(w, np.sqrt, sum_(w, _squares(w, x), axis, keepdims=keepdims))


def cumsum(w: Writer, a: Value) -> Value:
    x = as_lazy(w, a)
    if len(x.shape) != 1:
        raise Unsupported("takes the cumulative sum of a matrix")
    result = storing.allocate(w, DType.of(np.cumsum(np.ones(1, x.dtype.numpy)).dtype), x.shape)
    w.write(total := st.Slot(result.dtype), ex.constant(-0.0, result.dtype))

    def visit(at: Sequence[Expr]) -> None:
        w.write(total, new := ex.apply("add", w.read(total), ex.cast(x.element(at), result.dtype)))
        w.emit(st.Store(result.memory, tuple(at), new))

    sweeps.in_order(w, x.shape, visit)
    return result
