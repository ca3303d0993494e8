"""Operators on numbers. Python itself says of which type a result is, and so whose rules hold."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fusewright.frontends.numpy.loops import forms
from fusewright.frontends.numpy.loops.scalars import floats, integers, numpys
from fusewright.frontends.numpy.loops.scalars.numbers import (
    COMPLEX,
    DTYPES,
    PYTHONS,
    cases,
    constant_of,
    number,
    parts,
    value_of,
)
from fusewright.frontends.numpy.loops.scalars.numpys import converted, kind_of
from fusewright.frontends.numpy.loops.values import Number, Scalar, Value
from fusewright.frontends.numpy.loops.writer import Unsupported, Writer
from fusewright.loops import expressions as ex
from fusewright.loops.expressions import DOUBLE, Expr

Operator = Callable[..., Any]

UFUNCS: dict[Operator, np.ufunc] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    operator.pow: np.power,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.invert: np.invert,
    operator.abs: np.absolute,
}
_COMPARISONS = "less", "less_equal", "equal", "not_equal"
_MIRRORED = {"greater": "less", "greater_equal": "less_equal"}
# A trace leaves these of a Python number to NumPy, and libm is nearer to that than a kernel is.
_AS_IN_LIBM = "sin", "cos", "tan", "exp", "log", "tanh"


def by_kinds(w: Writer, function: Callable[..., Value], *operands: Value) -> Value:
    """Calls `function` with numbers that have one kind each, and selects among its results."""
    if not all(isinstance(x, Scalar) for x in operands):
        raise Unsupported("computes with something that is no number")
    options = [list(cases(x)) if isinstance(x, Number) else [(x, ex.TRUE)] for x in operands]
    if all(len(each) == 1 for each in options):
        return function(*operands)
    results, failure = [], None
    for choice in itertools.product(*options):
        if (condition := ex.all_of(test for _, test in choice)) is ex.FALSE:
            continue
        with w.supposing(condition):
            try:
                results.append((condition, forms.settled(w, function(*(x for x, _ in choice)))))
            except Unsupported as error:
                failure = error
                w.check(ex.FALSE)
    if not results:
        raise failure or Unsupported("has a number of no type")
    return forms.selected(w, results)


def operate(w: Writer, op: Operator, *operands: Value) -> Value:
    return by_kinds(w, functools.partial(_operate, w, op), *operands)


def call_ufunc(w: Writer, ufunc: np.ufunc, *operands: Value) -> Value:
    return by_kinds(w, functools.partial(_numpys, w, ufunc, False), *operands)


def as_index(w: Writer, x: Value) -> Expr:
    def convert(each: Value) -> Value:
        if DTYPES[kind := kind_of(each)].kind not in "iu" or kind is str:
            raise Unsupported("uses something other than an integer as an index or a size")
        return number(integers.narrow(w, as_int(each)), int)

    return integers.low_word(by_kinds(w, convert, x))


def as_int(x: Value) -> Value:
    """Of a bool or an integer."""
    return integers.of(x.expr) if isinstance(x, Number) else x


def as_dtype(w: Writer, x: Value, convert: Callable[[Value], Expr]) -> Expr:
    """`convert` has to give one dtype for all kinds."""
    found = by_kinds(w, lambda each: number(convert(each)), x)
    assert isinstance(found, Number)
    return found.expr


@functools.cache
def _result_kind(op: Operator, kinds: tuple[type, ...]) -> type:
    if str in kinds:
        if set(kinds) == {str} and UFUNCS[op].__name__ in (*_COMPARISONS, *_MIRRORED):
            return bool
        raise Unsupported("computes with a string")
    if op is operator.invert and kinds == (bool,):
        raise Unsupported("inverts a bool")
    try:
        return type(op(*(kind(1) for kind in kinds)))
    except TypeError:
        raise Unsupported(f"applies {op.__name__} to types that it does not take") from None


def _operate(w: Writer, op: Operator, *operands: Value) -> Value:
    kinds = tuple(map(kind_of, operands))
    result, name = _result_kind(op, kinds), UFUNCS[op].__name__
    if result not in PYTHONS:
        return _numpys(w, UFUNCS[op], True, *operands)
    constants = list(map(constant_of, operands))
    is_huge = name in ("power", "left_shift") and result is int and abs(constants[1] or 0) > 128
    if None not in constants and not is_huge:
        try:
            return value_of(op(*constants))
        except (ArithmeticError, ValueError):
            w.check(ex.FALSE)
    if name in _MIRRORED:
        name, operands = _MIRRORED[name], operands[::-1]
    letters = {DTYPES[kind].kind for kind in kinds}
    if letters <= {"b", "i"}:
        return _of_integers(w, name, result, *operands)
    if name in _COMPARISONS:
        dtype = COMPLEX if "c" in letters else DOUBLE
        sides = (
            integers.as_exact_double(w, x) if kind_of(x) is int else converted(w, x, dtype)
            for x in operands
        )
        return number(ex.apply(name, *(ex.cast(x, dtype) for x in sides)), bool)
    values = [converted(w, x, COMPLEX if kind_of(x) is complex else DOUBLE) for x in operands]
    if name == "absolute" and "c" in letters:
        return number(
            floats.checked(w, floats.libm("hypot", *parts(values[0])), *parts(values[0])), float
        )
    if len(values) == 1:
        return number(ex.apply(name, *values), result)
    return number((floats.complex_ if "c" in letters else floats.real)(w, name, *values), result)


def _of_integers(w: Writer, name: str, result: type, *operands: Value) -> Value:
    if name in _COMPARISONS:
        return number(integers.compare(w, name, *operands), bool)
    if result is bool:
        return number(ex.apply(name, *(converted(w, x, ex.BOOL) for x in operands)), bool)
    x, *others = map(as_int, operands)
    match name:
        case "positive":
            return x
        case "negative" | "invert":
            return integers.ring(w, "subtract", value_of(-(name == "invert")), x)
        case "absolute":
            return integers.absolute(w, x)
        case "left_shift":
            return integers.shift_left(w, x, *others)
        case "right_shift":
            return integers.shift_right(w, x, *others)
        case "floor_divide" | "remainder":
            return integers.divide(w, name, x, *others)
        case "divide":
            return integers.true_divide(w, x, *others)
        case "power" if integers.interval(others[0])[1] < 0:
            return number(
                floats.real(w, name, *(converted(w, y, DOUBLE) for y in (x, *others))), float
            )
        case "power":
            return integers.power(w, x, *others)
    return integers.ring(w, name, x, *others)


def _numpys(w: Writer, ufunc: np.ufunc, is_operator: bool, *operands: Value) -> Value:
    kinds = list(map(kind_of, operands))
    if not (name := numpys.name_of(ufunc)):
        raise Unsupported(f"calls {ufunc.__name__}, which has no kernel")
    if name in (*_COMPARISONS, *_MIRRORED) and all(
        DTYPES[x].kind in "iu" and x is not str for x in kinds
    ):
        sides = map(as_int, operands[::-1] if name in _MIRRORED else operands)
        return number(integers.compare(w, _MIRRORED.get(name, name), *sides))
    *dtypes, _ = numpys.resolve(ufunc, kinds)
    values = [converted(w, x, dtype) for x, dtype in zip(operands, dtypes, strict=True)]
    if name in _AS_IN_LIBM and kinds in ([int], [float]):
        return number(floats.libm(name, *values))
    return number(numpys.compute_scalar(w, name, values, is_operator))
