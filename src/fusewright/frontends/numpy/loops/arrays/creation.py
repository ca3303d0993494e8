"""The functions that make, copy or join arrays."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from fusewright.frontends.numpy.loops.arrays import (
    elementwise,
    indexing,
    storing,
    views,
)
from fusewright.frontends.numpy.loops.arrays.arguments import (
    as_axis,
    as_dtype,
    as_lazy,
    as_shape,
    common_dtype,
)
from fusewright.frontends.numpy.loops.arrays.elementwise import dtype_of
from fusewright.frontends.numpy.loops.scalars import arithmetic, numpys
from fusewright.frontends.numpy.loops.scalars.functions import Handler
from fusewright.frontends.numpy.loops.scalars.numbers import value_of
from fusewright.frontends.numpy.loops.values import (
    MAX_SIZE,
    NONE,
    Array,
    Compound,
    Lazy,
    Scalar,
    Shape,
    Value,
    is_none,
)
from fusewright.frontends.numpy.loops.writer import Unsupported, Writer
from fusewright.ir.core.dtypes import DType
from fusewright.loops import expressions as ex
from fusewright.loops.expressions import DOUBLE, INT, ONE, ZERO

_ZERO = value_of(0)


def _filled(
    w: Writer, shape: Shape, value: Value | None, dtype: DType, is_fortran: bool = False
) -> Value:
    if value is None:
        return storing.allocate(w, dtype, shape, is_fortran)
    element = arithmetic.as_dtype(w, value, lambda x: numpys.as_element(w, x, dtype))
    return storing.filled(element, shape, is_fortran)


def maker(value: Value | None) -> Handler:
    return lambda w, shape, dtype=NONE: _filled(
        w, as_shape(w, shape), value, as_dtype(dtype, DOUBLE)
    )


def full(w: Writer, shape: Value, fill_value: Value, dtype: Value = NONE) -> Value:
    own = as_dtype(dtype, DOUBLE) if not is_none(dtype) else common_dtype([fill_value])
    return _filled(w, as_shape(w, shape), fill_value, own)


def like(value: Value | None, w: Writer, a: Value, dtype: Value = NONE) -> Value:
    model = as_lazy(w, a)
    return _filled(w, model.shape, value, as_dtype(dtype, model.dtype), model.is_fortran)


def copy(w: Writer, a: Value, is_fortran: bool | None = None) -> Lazy:
    x = as_lazy(w, a)
    return replace(x, is_fortran=x.is_fortran if is_fortran is None else is_fortran)


def make_array(w: Writer, object: Value, dtype: Value = NONE) -> Value:
    if isinstance(object, Array):
        return elementwise.cast(w, object, as_dtype(dtype, dtype_of(object)))
    if not isinstance(object, Compound) or object.kind not in (tuple, list) or not object.items:
        raise Unsupported("makes an array of something that a loop has no code for")
    if not all(isinstance(x, Scalar) for x in object.items):
        return stack(w, Compound(tuple(make_array(w, x, dtype) for x in object.items)))
    own = common_dtype(object.items) if is_none(dtype) else as_dtype(dtype, DOUBLE)
    convert = functools.partial(numpys.as_element, w, dtype=own)
    return indexing.table([arithmetic.as_dtype(w, x, convert) for x in object.items])


def asarray(w: Writer, a: Value, dtype: Value = NONE) -> Value:
    is_ready = isinstance(a, Array) and as_dtype(dtype, dtype_of(a)) is dtype_of(a)
    return a if is_ready else make_array(w, a, dtype)


def arange(w: Writer, first: Value, stop: Value | None = None, /) -> Value:
    if any(set(elementwise.kinds_of(x)) - {int, np.int64} for x in (first, stop or first)):
        raise Unsupported("calls arange with something other than integers")
    start, end = (
        w.within(arithmetic.as_index(w, x), -MAX_SIZE // 2, MAX_SIZE // 2)
        for x in ((first, stop) if stop else (_ZERO, first))
    )
    return Lazy(INT, (ex.maximum(end - start, 0),), lambda at: at[0] + start)


def eye(w: Writer, N: Value, *, dtype: Value = NONE) -> Value:
    own = as_dtype(dtype, DOUBLE)
    return Lazy(own, as_shape(w, Compound((N, N))), lambda at: ex.cast(ex.equal(at[0], at[1]), own))


def concatenate(w: Writer, arrays: Value, axis: Value = _ZERO) -> Value:
    if not isinstance(arrays, Compound) or arrays.kind not in (tuple, list) or not arrays.items:
        raise Unsupported("joins something other than a tuple of arrays")
    parts = [as_lazy(w, asarray(w, x)) for x in arrays.items]
    if len({len(x.shape) for x in parts}) > 1:
        raise Unsupported("joins arrays of different ranks")
    at, shape = as_axis(axis, len(parts[0].shape)), list(parts[0].shape)
    w.check(
        ex.all_of(
            ex.equal(size, x.shape[each])
            for x in parts
            for each, size in enumerate(shape)
            if each != at
        )
    )
    shape[at] = w.within(ex.combine(*((x.shape[at], 1) for x in parts)), 0, MAX_SIZE)
    result, first = storing.allocate(w, common_dtype(parts), tuple(shape)), ZERO
    for x in parts:
        storing.fill(w, views.part(result, at, first, x.shape[at]), replace(x, flat=None))
        first += x.shape[at]
    return result


def stack(w: Writer, arrays: Value, axis: Value = _ZERO) -> Value:
    if not isinstance(arrays, Compound) or not arrays.items:
        raise Unsupported("stacks something other than a tuple of arrays")
    at = as_axis(axis, len(as_lazy(w, arrays.items[0]).shape) + 1)

    def widened(x: Lazy) -> Lazy:
        return storing.moved(
            x, (*x.shape[:at], ONE, *x.shape[at:]), lambda i: x.element([*i[:at], *i[at + 1 :]])
        )

    return concatenate(
        w, replace(arrays, items=tuple(widened(as_lazy(w, x)) for x in arrays.items)), value_of(at)
    )
