"""NumPy's rules: the types of a ufunc's loop, its code, and what an array takes for an element."""

from __future__ import annotations

import functools
import operator
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from fusewright.frontends.numpy.library import ufunc_loops
from fusewright.frontends.numpy.loops.scalars import floats, integers
from fusewright.frontends.numpy.loops.scalars.numbers import DTYPES, PYTHONS, parts
from fusewright.frontends.numpy.loops.values import Number, Value
from fusewright.frontends.numpy.loops.writer import Unsupported, Writer
from fusewright.ir.core.dtypes import DType
from fusewright.ir.op_table import OPS
from fusewright.loops import expressions as ex
from fusewright.loops.expressions import BOOL, DOUBLE, Expr


def kind_of(x: Value) -> type:
    """Of a number that has only one."""
    return x.kinds[0] if isinstance(x, Number) else int


def name_of(ufunc: np.ufunc) -> str | None:
    """That of its row in the op table."""
    name = ufunc_loops.op_names(ufunc)[0]
    return name if ufunc_loops.is_known(ufunc) and name in OPS and ufunc.nout == 1 else None


def resolve(ufunc: np.ufunc, kinds: Sequence[type], out: DType | None = None) -> list[DType]:
    """The types of its operands and its result. A number of Python's takes that of the others."""
    types = (x if x in (int, float, complex) else np.dtype(x) for x in kinds)
    try:
        return [DType.of(x) for x in ufunc.resolve_dtypes((*types, out and out.numpy))]
    except (TypeError, ValueError):
        raise Unsupported(f"calls {ufunc.__name__} with types that it does not take") from None


def converted(w: Writer, x: Value, dtype: DType) -> Expr:
    """An operand of a ufunc. A Python int has to fit int64 to become a bool."""
    if (kind := kind_of(x)) is int:
        if dtype is BOOL:
            return ex.apply("not_equal", integers.narrow(w, x), 0)
        return integers.to_dtype(w, x, dtype)
    assert isinstance(x, Number)
    if kind is str:
        raise Unsupported("computes with a string")
    if x.expr.is_constant and x.expr.dtype.is_inexact and dtype.is_inexact:
        return ex.constant(x.expr.detail, dtype)
    return ex.cast(x.expr, dtype)


def truth(w: Writer, x: Value) -> Expr:
    if isinstance(x := integers.exact(w, x), Number):
        if x.kinds == (str,):
            return ex.TRUE
        return ex.apply("not_equal", x.expr, 0) if x.expr.dtype is ex.INT else ex.cast(x.expr, BOOL)
    return ex.apply("not_equal", x.low | x.high, 0)


def compute(name: str, operands: Sequence[Expr]) -> Expr:
    """As the loop of an array does. An exponent that is a signed integer has been checked."""
    first = operands[0]
    if name == "power" and (small := _small_power(*operands)) is not None:
        return small
    if name == "power" and first.dtype.kind == "i":
        unsigned = DType(f"uint{first.dtype.bits}")
        return ex.cast(ex.apply(name, *(ex.cast(x, unsigned) for x in operands)), first.dtype)
    try:
        return ex.apply(name, *operands)
    except ValueError:
        raise Unsupported(f"calls {name} with types for which it has no kernel") from None


def _small_power(base: Expr, exponent: Expr) -> Expr | None:
    if not exponent.is_constant:
        return None
    if base.dtype.is_inexact and exponent.detail in (-1, 0.5):
        return ex.apply("sqrt" if exponent.detail == 0.5 else "reciprocal", base)
    if exponent.detail not in range(1, ufunc_loops.MAX_MULTIPLIED[base.dtype.kind] + 1):
        return None
    return ufunc_loops.by_squaring(base, int(exponent.detail.real), operator.mul)


def compute_scalar(w: Writer, name: str, operands: Sequence[Expr], is_operator: bool) -> Expr:
    """NumPy's operators on scalars have code of their own, which fuses nothing."""
    first, dtype = operands[0], operands[0].dtype
    if name == "power" and dtype.kind == "i":
        w.check(operands[1] >= 0)
    if is_operator and dtype.is_complex:
        if name == "multiply":
            return floats.multiply_complex(*operands)
        if name == "divide":
            return floats.divide_as_numpy(*operands)
        if name == "power" and operands[1].is_constant and operands[1].detail == 2:
            return floats.multiply_complex(first, first)
        if name == "absolute":
            return ex.cast(
                floats.libm("hypot", *(ex.cast(x, DOUBLE) for x in parts(first))), dtype.part
            )
    if is_operator and name == "power" and dtype.is_float:
        return ex.cast(floats.power(w, *(ex.cast(x, dtype.working) for x in operands)), dtype)
    return compute(name, operands)


def as_element(w: Writer, x: Value, dtype: DType) -> Expr:
    """What `array[i] = x` stores."""
    if (kind := kind_of(x)) is int and dtype is BOOL:
        return truth(w, x)
    if kind is int or kind is str or dtype is BOOL:
        return converted(w, x, dtype)
    assert isinstance(x, Number)
    own = x.expr
    if own.dtype.is_complex and not dtype.is_complex:
        raise Unsupported("stores a complex number in a real array")
    if dtype.kind in "iu" and own.dtype.is_float:
        return ex.cast(w.within(floats.to_int(w, own), *ex.range_of(dtype)), dtype)
    if dtype.kind in "iu" and not _wraps(kind, dtype):
        w.check(ex.within(own, *ex.range_of(dtype)))
    return converted(w, x, dtype)


@functools.cache
def _wraps(kind: type, dtype: DType) -> bool:
    """Whether NumPy stores every integer of this kind, even if it does not fit."""
    if kind in PYTHONS:
        return False
    ends: Any = np.array(ex.range_of(DTYPES[kind]), kind)
    try:
        with warnings.catch_warnings(action="error"):
            for end in ends:
                np.empty(1, dtype.numpy)[0] = end
    except (OverflowError, Warning):
        return False
    return True
