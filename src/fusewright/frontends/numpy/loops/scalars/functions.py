"""`math`, and the builtins and the types of NumPy's that take numbers."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fusewright.frontends.numpy.loops import forms
from fusewright.frontends.numpy.loops.scalars import floats, integers, numpys
from fusewright.frontends.numpy.loops.scalars.arithmetic import as_index, as_int, by_kinds, operate
from fusewright.frontends.numpy.loops.scalars.numbers import (
    COMPLEX,
    DTYPES,
    PYTHONS,
    number,
    parts,
    value_of,
)
from fusewright.frontends.numpy.loops.scalars.numpys import converted, kind_of
from fusewright.frontends.numpy.loops.values import Compound, Known, Number, Value
from fusewright.frontends.numpy.loops.writer import Unsupported, Writer
from fusewright.loops import expressions as ex
from fusewright.loops.expressions import DOUBLE, Expr

Handler = Callable[..., Value]
"""Takes the writer, and the values of a call's arguments."""

_OF_LIBM = """acos acosh asin asinh atan atanh cbrt cos cosh erf erfc exp exp2 expm1 log10 log1p
    log2 sin sinh tan tanh"""


def _double(w: Writer, x: Value) -> Expr:
    if DTYPES[kind_of(x)].is_complex:
        raise Unsupported("takes a complex number for a real one")
    return converted(w, x, DOUBLE)


def _of_doubles(compute: Callable[..., Expr], arity: int = 1) -> Handler:
    def handler(w: Writer, *operands: Value) -> Value:
        def each(*values: Value) -> Value:
            result = compute(w, *(_double(w, x) for x in values))
            return number(result, float if result.dtype is DOUBLE else bool)

        if len(operands) != arity:
            raise Unsupported("calls a function with the wrong number of arguments")
        return by_kinds(w, each, *operands)

    return handler


def _libm(name: str, w: Writer, *operands: Expr) -> Expr:
    result = floats.power(w, *operands) if name == "pow" else floats.libm(name, *operands)
    return floats.checked(w, result, *operands)


def _table(name: str, w: Writer, *operands: Expr) -> Expr:
    return ex.apply(name, *operands)


def _sqrt(w: Writer, x: Expr) -> Expr:
    if not _is_never_negative(x):
        w.note_rule()
        w.check(~(x < 0))
    return ex.apply("sqrt", x)


def _is_never_negative(x: Expr, depth: int = 8) -> bool:
    if x.op == "add" and depth:
        return all(_is_never_negative(each, depth - 1) for each in x.operands)
    is_square = x.op == "multiply" and x.operands[0] is x.operands[1]
    return is_square or x.op in ("absolute", "fabs") or (x.is_constant and x.detail >= 0)


def _log(w: Writer, x: Value, base: Value | None = None) -> Value:
    natural = _of_doubles(functools.partial(_libm, "log"))
    return operate(w, operator.truediv, natural(w, x), natural(w, base)) if base else natural(w, x)


def _to_int(rounding: str) -> Handler:
    def convert(w: Writer, x: Value) -> Value:
        if not DTYPES[kind := kind_of(x)].is_inexact and kind is not str:
            if rounding != "trunc" and kind not in PYTHONS:  # They go by way of a float.
                integers.as_exact_double(w, as_int(x))
            return as_int(x)
        return number(floats.to_int(w, _double(w, x), rounding), int)

    return lambda w, x, /: by_kinds(w, functools.partial(convert, w), x)


def _only_of(kinds: tuple[type, ...], handler: Handler) -> Handler:
    def checked(w: Writer, x: Value, /) -> Value:
        if isinstance(x, Number) and not all(issubclass(kind, kinds) for kind in x.kinds):
            raise Unsupported("rounds a type of number that has other rules")
        return handler(w, x)

    return checked


def _complex(w: Writer, real: Value, imag: Value | None = None) -> Value:
    if imag is None:
        return by_kinds(w, lambda x: number(converted(w, x, COMPLEX), complex), real)
    return by_kinds(
        w,
        lambda *xs: number(ex.apply("complex", *(_double(w, x) for x in xs)), complex),
        real,
        imag,
    )


def _gcd(w: Writer, x: Value, y: Value, /) -> Value:
    def each(*values: Value) -> Value:
        if any(DTYPES[kind_of(x)].kind not in "iu" for x in values):
            raise Unsupported("takes the gcd of something other than integers")
        sizes = (integers.narrow(w, integers.absolute(w, as_int(x))) for x in values)
        return number(ex.bounded(ex.apply("gcd", *sizes), 0, ex.MAX), int)

    return by_kinds(w, each, x, y)


def _scalar_type(kind: type) -> Handler:
    def convert(w: Writer, x: Value) -> Value:
        dtype, own = DTYPES[kind], DTYPES[kind_of(x)]
        is_cast = kind_of(x) not in PYTHONS and own.kind in "biu"
        return number(converted(w, x, dtype) if is_cast else numpys.as_element(w, x, dtype))

    return lambda w, x, /: by_kinds(w, functools.partial(convert, w), x)


def extreme(w: Writer, wins: Callable[..., Any], *items: Value) -> Value:
    """Python's `min` or `max`. The result is one of the items, of whichever type that is."""
    best, *others = (forms.settled(w, x) for x in items)
    for other in others:
        is_better = numpys.truth(w, operate(w, wins, other, best))
        best = forms.selected(w, [(is_better, other), (~is_better, best)])
    return best


def part(w: Writer, x: Value, name: str) -> Value:
    """`real`, `imag`, or the result of `conjugate`."""

    def each(x: Value) -> Value:
        if (kind := kind_of(x)) in (bool, int):
            return value_of(0) if name == "imag" else as_int(x)
        if not isinstance(x, Number) or kind in (str, np.bool_):
            raise Unsupported(f"asks for {name}")
        if name == "conjugate":
            return number(ex.apply(name, x.expr), kind)
        return number(parts(x.expr)[name == "imag"], float if kind in PYTHONS else None)

    return by_kinds(w, each, x)


def item(w: Writer, x: Value) -> Value:
    def each(x: Value) -> Value:
        if not isinstance(x, Number) or kind_of(x) in PYTHONS:
            raise Unsupported("asks a Python number for its item")
        kind = {"b": bool, "f": float, "c": complex}.get(x.expr.dtype.kind)
        return number(ex.cast(x.expr, DTYPES[kind]), kind) if kind else as_int(x)

    return by_kinds(w, each, x)


def _ord(w: Writer, x: Value, /) -> Value:
    if isinstance(x, Known) and type(x.value) is str and len(x.value) == 1:
        return value_of(ord(x.value))
    if not isinstance(x, Number) or x.kinds != (str,):
        raise Unsupported("calls ord with something other than one character")
    return number(x.expr, int)


def _chr(w: Writer, x: Value, /) -> Value:
    return number(w.within(as_index(w, x), 0, 0x10FFFF), str)


def _divmod(w: Writer, x: Value, y: Value, /) -> Value:
    return Compound(tuple(operate(w, op, x, y) for op in (operator.floordiv, operator.mod)))


HANDLERS: dict[Any, Handler] = {
    **{getattr(math, x): _of_doubles(functools.partial(_libm, x)) for x in _OF_LIBM.split()},
    **{
        getattr(math, x): _of_doubles(functools.partial(_libm, x), 2)
        for x in ("atan2", "fmod", "pow")
    },
    **{
        getattr(math, x): _of_doubles(functools.partial(_table, x))
        for x in ("fabs", "isfinite", "isinf", "isnan")
    },
    **{kind: _scalar_type(kind) for kind in DTYPES if kind not in PYTHONS},
    math.copysign: _of_doubles(functools.partial(_table, "copysign"), 2),
    math.degrees: _of_doubles(functools.partial(_table, "rad2deg")),
    math.radians: _of_doubles(functools.partial(_table, "deg2rad")),
    math.sqrt: _of_doubles(_sqrt),
    math.log: _log,
    math.floor: _to_int("floor"),
    math.ceil: _to_int("ceil"),
    math.trunc: _only_of((int, float), _to_int("trunc")),
    math.gcd: _gcd,
    int: _to_int("trunc"),
    round: _only_of((int, float, np.integer, np.floating), _to_int("rint")),
    float: _of_doubles(lambda w, x: x),
    complex: _complex,
    divmod: _divmod,
    ord: _ord,
    chr: _chr,
}
