"""A number of several possible kinds is held in one *carrier*, in which each of them is exact.

An op is written for each kind, and the tag selects a result. Mostly they are one expression, and
then the tag is not needed: `s + x[i]` is the same sum whether `s` is `0` or a `np.float64`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from fusewright.frontends.numpy.loops.values import Known, Number, Value, Wide
from fusewright.frontends.numpy.loops.writer import Unsupported, Writer
from fusewright.ir.core.dtypes import DType
from fusewright.loops import expressions as ex
from fusewright.loops.expressions import BOOL, DOUBLE, INT, UINT, Expr
from fusewright.runtime.loops import KINDS

COMPLEX = DType.COMPLEX128
PYTHONS = {bool: BOOL, int: INT, float: DOUBLE, complex: COMPLEX, str: INT}
DTYPES = {kind: PYTHONS.get(kind) or DType.of(kind) for kind in KINDS}
TAGS = {kind: ex.constant(tag) for tag, kind in enumerate(KINDS)}
EXACT = 2**53
"""Every integer up to this is a double."""


def number(expr: Expr, kind: type | None = None) -> Number:
    """By default it is a scalar of NumPy's."""
    kind = kind or expr.dtype.numpy.type
    assert DTYPES[kind] is expr.dtype, (kind, expr.dtype)
    return Number(expr, (kind,), TAGS[kind])


def value_of(constant: Any) -> Value:
    kind = type(constant)
    if kind is int and not ex.MIN <= constant <= ex.MAX:
        if abs(constant) >= 2**127:
            raise Unsupported("computes with an integer of more than 128 bits")
        return Wide(ex.constant(constant), ex.constant(constant >> 64), (constant, constant))
    if kind in DTYPES and kind is not str:
        plain = constant.item() if isinstance(constant, np.generic) else constant
        return number(ex.constant(plain, DTYPES[kind]), kind)
    return Known(constant)


def constant_of(value: Value) -> Any:
    """The Python number that it always is, or None."""
    if isinstance(value, Wide) and value.interval[0] == value.interval[1]:
        return value.interval[0]
    if (
        isinstance(value, Number)
        and value.expr.is_constant
        and value.kinds in [(bool,), (int,), (float,), (complex,)]
    ):
        return value.kinds[0](value.expr.detail)
    return None


def carrier_of(kinds: Collection[type]) -> DType:
    dtypes = {DTYPES[kind] for kind in kinds}
    if str in kinds and len(kinds) > 1:
        raise Unsupported("has a variable that is a number at one time and a string at another")
    if len(dtypes) == 1:
        return dtypes.pop()
    letters = {dtype.kind for dtype in dtypes}
    return COMPLEX if "c" in letters else DOUBLE if "f" in letters else INT


def cases(x: Number) -> Iterator[tuple[Number, Expr]]:
    """It as each of its kinds, with the condition under which it has that."""
    if len(x.kinds) == 1:
        yield x, ex.TRUE
        return
    carrier = x.expr.dtype
    for kind in x.kinds:
        dtype = DTYPES[kind]
        if dtype is UINT and carrier is INT:
            own = ex.cast(x.expr, UINT)
        else:
            low, high = ex.range_of(dtype)
            limits = (max(low, -EXACT), min(high, EXACT)) if carrier.is_inexact else None
            own = ex.narrowed(x.expr, dtype, limits)
        yield number(own, kind), ex.equal(x.tag, TAGS[kind])


def carried(w: Writer, x: Number, carrier: DType) -> Expr:
    if x.expr.dtype is carrier:
        return x.expr
    found = None
    for each, condition in cases(x):
        if carrier.is_inexact and not each.expr.dtype.is_inexact:
            with w.supposing(condition):
                w.check(ex.within(each.expr, -EXACT, EXACT))
        own = ex.cast(each.expr, carrier)
        found = own if found is None else ex.select(condition, own, found)
    assert found is not None
    return found


def parts(x: Expr) -> tuple[Expr, Expr]:
    if not x.dtype.is_complex:
        return x, ex.constant(0, x.dtype)
    if x.is_constant:
        return ex.constant(x.detail.real, x.dtype.part), ex.constant(x.detail.imag, x.dtype.part)
    return (
        (x.operands[0], x.operands[1])
        if x.op == "complex"
        else (ex.apply("real", x), ex.apply("imag", x))
    )
