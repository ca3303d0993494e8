"""Reductions and products. Where a sum is cut depends on its shape, and not on the threads."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fusewright.frontends.numpy.loops.arrays import elementwise, storing, sweeps, views
from fusewright.frontends.numpy.loops.scalars.numbers import number
from fusewright.frontends.numpy.loops.values import Array, Lazy, Number, Shape, Value
from fusewright.frontends.numpy.loops.writer import Unsupported, Writer
from fusewright.ir.core.dtypes import DType
from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops.expressions import INT, ONE, ZERO, Expr

Element = Callable[[Sequence[Expr]], Expr]

_RUN = 256  # The terms of a float sum that are added up apart, before they join its total.
_PART = 8192  # The elements that one thread reduces at a time.
_MANY_ROWS, _ROWS, _STRIP = 64, 8, 128
_MAX_PRODUCT = 32**3  # A larger product of matrices belongs to a scheduled kernel.


def _identity(name: str, dtype: DType) -> Expr:
    if name in ("add", "multiply"):
        return ex.constant(name == "multiply", dtype)
    if dtype.is_complex:
        raise Unsupported("orders complex numbers")
    low, high = (-math.inf, math.inf) if dtype.is_float else ex.range_of(dtype)
    return ex.constant(low if name == "maximum" else high, dtype)


def _total(w: Writer, name: str, dtype: DType, shape: Shape, element: Element) -> Expr:
    """Of all elements, on one thread."""
    axes, terms = sweeps.long_axes(shape), [_identity(name, dtype)]
    if not axes:
        sweeps.unroll(shape, {}, lambda at: terms.append(ex.cast(element(at), dtype)))
        return functools.reduce(functools.partial(ex.apply, name), terms)
    is_inexact = name == "add" and dtype.is_inexact
    total = st.Slot(_carried_as(dtype) if is_inexact else dtype)
    w.write(total, _identity(name, total.dtype))
    length = shape[axes[-1]]
    with sweeps.nest(w, shape, axes[:-1]) as outer:
        counters = {at: loop.counter for at, loop in outer.items()}

        def run(slot: st.Slot, start: Expr, stop: Expr) -> None:
            with w.counting(stop, start) as loop:
                sweeps.unroll(
                    shape,
                    {**counters, axes[-1]: loop.counter},
                    lambda at: terms.append(ex.cast(element(at), dtype)),
                )
                w.write(
                    slot,
                    functools.reduce(functools.partial(ex.apply, name), terms[1:], w.read(slot)),
                )
            total.lanes = slot.lanes = loop.lanes = sweeps.lanes_for(w, loop, vectors=2)

        if is_inexact:
            with w.counting(ex.ceil_divide(length, _RUN)) as runs:
                w.write(partial := st.Slot(dtype), terms[0])
                run(partial, runs.counter * _RUN, ex.minimum(runs.counter * _RUN + _RUN, length))
                w.write(total, ex.apply(name, w.read(total), ex.cast(w.read(partial), total.dtype)))
        else:
            run(total, ZERO, length)
    w.emit(
        st.Alias(
            result := ex.symbol(total.dtype),
            ex.make("fold", total.dtype, w.read(total), detail=name),
        )
    )
    return ex.cast(result, dtype)


def _carried_as(dtype: DType) -> DType:
    return DType.COMPLEX128 if dtype.is_complex else DType.FLOAT64


def _whole(w: Writer, name: str, dtype: DType, x: Lazy) -> Expr:
    """In an outermost loop the arrays may be large, so threads reduce parts first."""
    x = x.flat or x
    axes = sweeps.long_axes(x.shape)
    if w.depth > 1 or not axes or ex.product(x.shape).high <= _PART:
        return _total(w, name, dtype, x.shape, x.element)
    axis, size = axes[0], _PART if len(axes) == 1 else 1
    length = x.shape[axis]
    parts = storing.allocate(w, dtype, (ex.ceil_divide(length, size),))
    with w.counting(parts.shape[0]) as loop:
        first = loop.counter * size
        own = ONE if size == 1 else ex.bounded(ex.minimum(length - first, size), 0, size)
        shape = (*x.shape[:axis], own, *x.shape[axis + 1 :])
        total = _total(
            w,
            name,
            dtype,
            shape,
            lambda at: x.element([*at[:axis], at[axis] + first, *at[axis + 1 :]]),
        )
        w.emit(st.Store(parts.memory, (loop.counter,), total))
    sweeps.spread(w, loop)
    return _total(w, name, dtype, parts.shape, storing.lazy(w, parts).element)


def reduce(
    w: Writer,
    name: str,
    array: Array,
    axes: Sequence[int] | None,
    dtype: DType,
    keeps: bool = False,
) -> Value:
    """`name` is that of an op. With no `axes`, all are reduced."""
    x = storing.lazy(w, array)
    axes = range(len(x.shape)) if axes is None else sorted(axes)
    kept = [at for at in range(len(x.shape)) if at not in axes]
    inner, outer = tuple(x.shape[at] for at in axes), tuple(x.shape[at] for at in kept)
    if name in ("maximum", "minimum") and dtype is not ex.BOOL:
        w.check(ex.all_of(size > 0 for size in inner))
    if not kept and not keeps:
        return number(ex.cast(_whole(w, name, dtype.working, x), dtype))

    def element(outside: Sequence[Expr], inside: Sequence[Expr]) -> Expr:
        found = dict(zip((*kept, *axes), (*outside, *inside), strict=True))
        return x.element([found[at] for at in range(len(x.shape))])

    def total(at: Sequence[Expr]) -> Expr:
        return ex.cast(_total(w, name, dtype.working, inner, functools.partial(element, at)), dtype)

    long = sweeps.long_axes(x.shape, x.is_fortran)
    result: Array
    if not sweeps.long_axes(inner):
        result = replace(
            storing.moved(x, outer, total, (x.cost + 1) * ex.product(inner).high), dtype=dtype
        )
    elif long and long[-1] in kept:
        result = _by_rows(w, name, dtype, outer, inner, element)
    else:
        result = view = storing.allocate(w, dtype, outer)
        with sweeps.nest(
            w, outer, [at for at, size in enumerate(outer) if size is not ONE]
        ) as loops:
            at = [loops[axis].counter if axis in loops else ZERO for axis in range(len(outer))]
            w.emit(st.Store(view.memory, tuple(at), total(at)))
        if loops:
            sweeps.spread(w, next(iter(loops.values())))
    if not keeps:
        return result
    index = [views.Slice() if at in kept else None for at in range(len(x.shape))]
    return views.indexed(w, storing.stored(w, result), index)


def _by_rows(
    w: Writer, name: str, dtype: DType, outer: Shape, inner: Shape, element: Callable[..., Expr]
) -> Array:
    """The axis that has the lanes is kept, so one row after another is added to the result."""
    own = _carried_as(dtype) if name == "add" and dtype.is_inexact else dtype.working
    totals = storing.stored(w, storing.filled(_identity(name, own), outer))

    def add_rows(shape: Shape, start: Expr, rows: Sequence[Sequence[Expr]]) -> None:
        def visit(within: Sequence[Expr]) -> None:
            at = (*within[:-1], within[-1] + start)
            value = w.load(totals.memory, at)
            for inside in rows:
                value = ex.apply(name, value, ex.cast(element(at, inside), own))
            w.emit(st.Store(totals.memory, at, value))

        sweeps.sweep(w, shape, visit, may_spread=False)

    if len(inner) > 1 or len(outer) > 1 or (ex.example_of(inner[0]) or 0) < _MANY_ROWS:
        sweeps.in_order(w, inner, lambda inside: add_rows(outer, ZERO, [inside]))
    else:  # Threads share the columns, and each total is loaded once for several rows.
        whole = ex.apply("floor_divide", inner[0], _ROWS)
        with w.counting(ex.ceil_divide(outer[0], _STRIP)) as strips:
            start = strips.counter * _STRIP
            strip = (ex.bounded(ex.minimum(outer[0] - start, _STRIP), 0, _STRIP),)
            with w.counting(whole) as loop:
                add_rows(strip, start, [[loop.counter * _ROWS + at] for at in range(_ROWS)])
            with w.counting(inner[0], whole * _ROWS) as loop:
                add_rows(strip, start, [[loop.counter]])
        sweeps.spread(w, strips)
    return totals if own is dtype else elementwise.cast(w, totals, dtype)


def arg_extreme(w: Writer, name: str, array: Array, axis: int | None) -> Value:
    """The first place of the extreme, which is that of the first NaN if there is one."""
    x = storing.lazy(w, storing.stored(w, array) if storing.lazy(w, array).cost > 1 else array)
    if axis is None and len((x := x.flat or x).shape) > 1:
        raise Unsupported("looks for an extreme in an array that may not be contiguous")
    along = axis or 0
    best = reduce(w, name, x, [along], x.dtype, keeps=len(x.shape) > 1)
    places = Lazy(INT, x.shape, lambda at: at[along])

    def place(element: Expr, extreme: Expr, index: Expr) -> Expr:
        return ex.select(
            ex.equal(element, extreme) | ex.apply("isnan", element), index, ex.constant(ex.MAX)
        )

    found = elementwise.combine(w, place, [x, elementwise.operand(w, best, x.dtype), places], 3)
    storing.lazy(w, found).is_fortran = x.is_fortran
    first = reduce(w, "minimum", found, [along], INT)
    return (
        number(ex.bounded(first.expr, 0, x.shape[along].high))
        if isinstance(first, Number)
        else first
    )


def matmul(w: Writer, left: Value, right: Value, /) -> Value:
    if not isinstance(left, Array) or not isinstance(right, Array):
        raise Unsupported("multiplies a matrix by something other than an array")
    a, b = storing.lazy(w, left), storing.lazy(w, right)
    if max(len(a.shape), len(b.shape)) > 2:
        raise Unsupported("multiplies stacks of matrices")
    w.check(ex.equal(a.shape[-1], b.shape[0]))
    if len(a.shape) == len(b.shape) == 2:
        work = ex.product(ex.minimum(size, 2**20) for size in (*a.shape, b.shape[1]))
        if (ex.example_of(work) or 0) > _MAX_PRODUCT:
            raise Unsupported("multiplies large matrices")
        w.check(work <= 8 * _MAX_PRODUCT)
    if len(b.shape) == 2:
        rows = storing.lazy(w, storing.stored(w, left)) if a.cost else a
        a = storing.moved(rows, (*a.shape, ONE), lambda at: rows.element(at[:-1]))
    terms = storing.lazy(w, elementwise.call(w, np.multiply, a, b))
    terms.is_fortran = b.is_fortran and len(terms.shape) == 2 if len(b.shape) == 2 else a.is_fortran
    return reduce(w, "add", terms, [len(terms.shape) - len(b.shape)], terms.dtype)
