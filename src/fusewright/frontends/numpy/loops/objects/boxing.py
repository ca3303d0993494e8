"""Makes an object of a value."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from fusewright.frontends.numpy.loops.scalars import integers, numbers
from fusewright.frontends.numpy.loops.scalars.numbers import TAGS
from fusewright.frontends.numpy.loops.values import (
    Compound,
    Known,
    Maybe,
    Number,
    Object,
    Value,
    View,
    Wide,
)
from fusewright.frontends.numpy.loops.writer import Unsupported, Writer
from fusewright.ir.core.dtypes import DType
from fusewright.loops import expressions as ex
from fusewright.loops import statements as st
from fusewright.loops.expressions import INT, ZERO, Expr


def box(w: Writer, x: Value) -> Expr:
    """A new reference, or 0 for want of memory. `x` is settled."""
    match x:
        case Known(value):
            return w.call("box_object", w.frame, ex.address_of(value))
        case Object(pointer):
            return w.call("box_object", w.frame, pointer)
        case Wide(low, high):
            return w.call("box_number", w.frame, TAGS[int], low, high)
        case Number():
            words = ZERO, ZERO
            for each, condition in numbers.cases(x):
                own = _words(each)
                words = (
                    own
                    if words == (ZERO, ZERO)
                    else (
                        ex.select(condition, own[0], words[0]),
                        ex.select(condition, own[1], words[1]),
                    )
                )
            return w.call("box_number", w.frame, x.tag, *words)
        case Compound(items, kind):
            boxed = w.call("box_tuple", w.frame, tuple(box(w, item) for item in items), len(items))
            return (
                boxed
                if kind is tuple
                else w.call("box_object", w.frame, call(w, _constructor(kind), [boxed]))
            )
        case Maybe(is_present, value, otherwise):
            slot = st.Slot(INT)
            with w.when(is_present) as branch:
                w.write(slot, box(w, value))
            with w.inside(branch.otherwise):
                w.write(slot, box(w, otherwise))
            return w.read(slot)
        case View():
            form = (*x.shape, *(stride * x.dtype.itemsize for stride in x.strides))
            described = ex.address_of(x.dtype.numpy), x.own_memory.address, len(x.shape), form
            return w.call("box_array", w.frame, x.owner, ex.cast(x.is_whole, INT), *described)
    raise Unsupported("keeps a method of an object")


@functools.cache
def _constructor(kind: Any) -> Callable[[tuple[Any, ...]], Any]:
    return list if kind is list else lambda items: kind(*items)


def _words(x: Number) -> tuple[Expr, Expr]:
    def bits(part: Expr) -> Expr:
        raw = (
            ex.make("bitcast", DType(f"uint{part.dtype.bits}"), part)
            if part.dtype.is_float
            else part
        )
        return ex.cast(raw, INT)

    if x.kinds == (int,):
        return integers.words(x)
    if not x.expr.dtype.is_complex:
        return bits(x.expr), ZERO
    first, second = map(bits, numbers.parts(x.expr))
    return (first, second) if x.expr.dtype.bits == 128 else (first | second * 2**32, ZERO)


def call(w: Writer, function: Any, arguments: list[Expr], keywords: tuple[str, ...] = ()) -> Expr:
    """It takes over the `arguments`. The result is held, or 0 with the error in the frame."""
    callee = function if isinstance(function, Expr) else ex.address_of(function)
    names = ex.address_of(keywords) if keywords else ZERO
    counts = len(arguments), len(arguments) - len(keywords)
    return w.call("call_object", w.frame, callee, tuple(arguments), *counts, names)
