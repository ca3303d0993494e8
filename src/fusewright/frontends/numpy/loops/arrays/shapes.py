"""The functions that rearrange an array, or pair its elements with others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fusewright.frontends.numpy.loops.arrays import (
    elementwise,
    storing,
    views,
)
from fusewright.frontends.numpy.loops.arrays.arguments import (
    as_array,
    as_axis,
    as_lazy,
    as_sizes,
)
from fusewright.frontends.numpy.loops.scalars import arithmetic
from fusewright.frontends.numpy.loops.scalars.numbers import value_of
from fusewright.frontends.numpy.loops.values import (
    MAX_SIZE,
    NONE,
    Compound,
    Value,
    View,
)
from fusewright.frontends.numpy.loops.writer import Unsupported, Writer
from fusewright.loops import expressions as ex
from fusewright.loops.expressions import BOOL, ONE, ZERO, Expr

_LAST = value_of(-1)


def roll(w: Writer, a: Value, shift: Value, axis: Value = NONE) -> Value:
    x = storing.stored(w, as_array(a))
    at = as_axis(axis, len(x.shape))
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


def diff(w: Writer, a: Value, *, axis: Value = _LAST) -> Value:
    x = storing.stored(w, as_array(a))
    at = as_axis(axis, len(x.shape))
    later, earlier = (
        views.part(x, at, first, ex.maximum(x.shape[at] - 1, 0)) for first in (ONE, ZERO)
    )
    return elementwise.call(w, np.not_equal if x.dtype is BOOL else np.subtract, later, earlier)


def transpose(w: Writer, a: Value) -> View:
    return views.transposed(storing.stored(w, as_array(a)))


def reshape(w: Writer, a: Value, *shape: Value) -> Value:
    x = storing.stored(w, as_array(a))
    sizes = as_sizes(w, shape[0] if len(shape) == 1 else Compound(shape))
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


def outer(w: Writer, a: Value, b: Value) -> Value:
    x, y = as_lazy(w, a), as_lazy(w, b)
    if len(x.shape) != 1 or len(y.shape) != 1:
        raise Unsupported("takes the outer product of matrices")
    return elementwise.call(
        w, np.multiply, storing.moved(x, (*x.shape, ONE), lambda at: x.element(at[:1])), y
    )
