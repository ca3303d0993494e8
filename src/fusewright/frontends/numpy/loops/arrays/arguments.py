"""Reads what NumPy's functions are given: arrays, axes, shapes and dtypes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fusewright.frontends.numpy.loops.arrays import (
    elementwise,
    storing,
)
from fusewright.frontends.numpy.loops.scalars import arithmetic
from fusewright.frontends.numpy.loops.scalars.numbers import DTYPES, constant_of
from fusewright.frontends.numpy.loops.values import (
    MAX_SIZE,
    Array,
    Compound,
    Known,
    Lazy,
    Shape,
    Value,
    is_none,
)
from fusewright.frontends.numpy.loops.writer import Unsupported, Writer
from fusewright.ir.core.dtypes import DType
from fusewright.loops.expressions import Expr


def as_array(x: Value) -> Array:
    if not isinstance(x, Array):
        raise Unsupported("gives NumPy something other than an array")
    return x


def as_lazy(w: Writer, x: Value) -> Lazy:
    return storing.lazy(w, as_array(x))


def as_constant(x: Value) -> Any:
    if isinstance(x, Compound):
        return tuple(map(as_constant, x.items))
    if (found := constant_of(x)) is None and not isinstance(x, Known):
        raise Unsupported("gives NumPy an axis or an option that is not constant")
    return x.value if isinstance(x, Known) else found


def as_dtype(x: Value, default: DType) -> DType:
    try:
        found = default if is_none(x) else DType.of(as_constant(x))
    except (TypeError, ValueError):
        raise Unsupported("makes an array of a dtype that is not supported") from None
    if found.numpy.type not in DTYPES:
        raise Unsupported(f"makes an array of {found.value}")
    return found


def as_axes(axis: Value, rank: int) -> Sequence[int] | None:
    given = as_constant(axis)
    axes = given if type(given) is tuple else (given,)
    if given is not None and not all(type(x) is int and -rank <= x < rank for x in axes):
        raise Unsupported("has an axis that is out of range")
    if given is not None and len({x % rank for x in axes}) < len(axes):
        raise Unsupported("names an axis twice")
    return None if given is None else [x % rank for x in axes]


def as_axis(axis: Value, rank: int) -> int:
    if (axes := as_axes(axis, rank)) is None and rank == 1:
        return 0
    if not axes or len(axes) > 1:
        raise Unsupported("needs one axis")
    return axes[0]


def as_sizes(w: Writer, shape: Value) -> list[Expr]:
    if isinstance(shape, Compound) and shape.kind in (tuple, list) and shape.items:
        return [arithmetic.as_index(w, x) for x in shape.items]
    return [arithmetic.as_index(w, shape)]


def as_shape(w: Writer, shape: Value) -> Shape:
    return tuple(w.within(size, 0, MAX_SIZE) for size in as_sizes(w, shape))


def common_dtype(items: Sequence[Value]) -> DType:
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
