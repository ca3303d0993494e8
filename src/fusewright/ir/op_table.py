"""The elementwise ops: for each, its type rule, its reference evaluation and its code.

An op has the name and the results of a NumPy ufunc. There is no promotion: as in NumPy's inner
loops, the operands have one type, and a row lists only the types for which its code is right.

The code of an op is defined for *every* operand, since the lanes past the end of an array hold
arbitrary values. Nothing here may trap or yield LLVM's poison.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusewright.ir.builder import Builder, V
from fusewright.ir.dtypes import DType

Emit = Callable[..., Any]  # (builder, *operands) -> result


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class ElementwiseOp:
    """One row of the table. Rows are compared by identity."""

    name: str
    arity: int
    cost: int  # Roughly, the instructions for one vector of elements.
    reference: Callable[..., Any]  # Evaluates the op on NumPy arrays or scalars.
    emit: Emit
    result_type: Callable[..., DType]  # Raises `ValueError` for types that the op does not take.

    def __repr__(self) -> str:
        return self.name


def _refusal(name: str, dtypes: tuple[DType, ...]) -> ValueError:
    return ValueError(f"{name} does not take operands of type ({', '.join(map(str, dtypes))})")


def _row(
    name: str, arity: int, cost: int, code: dict[str, Emit], result: DType | None = None
) -> ElementwiseOp:
    """An op whose result has the type `result`, or else that of its operands.

    A key of `code` lists the kinds of operand that it serves: bool, int, unsigned and float.
    """
    by_kind = {kind: emit for kinds, emit in code.items() for kind in kinds}

    def result_type(*dtypes: DType) -> DType:
        if len(dtypes) != arity or len(set(dtypes)) != 1 or dtypes[0].kind not in by_kind:
            raise _refusal(name, dtypes)
        return result or dtypes[0]

    def emit(builder: Builder[V], *operands: V) -> Any:
        return by_kind[operands[0].dtype.kind](builder, *operands)

    reference = _erf if name == "erf" else getattr(np, name)
    return ElementwiseOp(name, arity, cost, reference, emit, result_type)


def _erf(x: Any) -> Any:
    """NumPy has no `erf`, and SciPy is not a dependency."""
    return np.vectorize(math.erf, otypes=[np.asarray(x).dtype])(x)[()]


def _where_type(*dtypes: DType) -> DType:
    if len(dtypes) != 3 or dtypes[0] is not DType.BOOL or dtypes[1] is not dtypes[2]:
        raise _refusal("where", dtypes)
    return dtypes[1]


# Code that is one call of the builder.


def _opcode(opcode: str) -> Emit:
    return lambda builder, *operands: builder.instruction(opcode, *operands)


def _intrinsic(name: str) -> Emit:
    return lambda builder, *operands: builder.intrinsic(name, *operands)


def _compare(predicate: str) -> Emit:
    return lambda builder, left, right: builder.compare(predicate, left, right)


def _always(answer: bool) -> Emit:
    return lambda builder, x: builder.like(builder.cast(x, DType.BOOL), answer)


def _identity(builder: Builder[V], x: V) -> V:
    return x


# Families of rows.


def _comparison(name: str, floats: str, signed: str, unsigned: str) -> ElementwiseOp:
    code = {"f": _compare(floats), "i": _compare(signed), "bu": _compare(unsigned)}
    return _row(name, 2, 1, code, DType.BOOL)


def _logical(name: str, opcode: str) -> ElementwiseOp:
    def emit(builder: Builder[V], *operands: V) -> V:
        return builder.instruction(opcode, *(builder.cast(x, DType.BOOL) for x in operands))

    return _row(name, 2, 1, {"biuf": emit}, DType.BOOL)


def _extremum(name: str, which: str, keeps_nan: bool) -> ElementwiseOp:
    """A maximum or minimum, as `which` is "max" or "min"."""

    def of_floats(builder: Builder[V], left: V, right: V) -> V:
        # One x86 instruction, which gives `left` when either operand is NaN. Only a NaN in
        # `right` needs a test, and in a reduction that test does not wait for the accumulator.
        right_wins = builder.compare("ogt" if which == "max" else "olt", right, left)
        best = builder.select(right_wins, right, left)
        if keeps_nan:  # With `right` for the NaN, LLVM would merge the selects and lose that.
            return builder.select(_is_nan(builder, right), math.nan, best)
        return builder.select(_is_nan(builder, left), right, best)

    signed, unsigned = _intrinsic(f"llvm.s{which}"), _intrinsic(f"llvm.u{which}")
    return _row(name, 2, 2, {"f": of_floats, "i": signed, "bu": unsigned})


def _rounding(name: str) -> ElementwiseOp:
    return _row(name, 1, 1, {"f": _intrinsic(f"llvm.{name}"), "biu": _identity})


def _library(name: str, arity: int, cost: int) -> ElementwiseOp:
    return _row(name, arity, cost, {"f": lambda builder, *xs: builder.math(name, *xs)})


# Signs and classes of numbers.


def _is_nan(builder: Builder[V], x: V) -> V:
    return builder.compare("uno", x, x)


def _against_infinity(predicate: str) -> Emit:
    return lambda builder, x: builder.compare(
        predicate, builder.intrinsic("llvm.fabs", x), math.inf
    )


def _sign_bit(builder: Builder[V], x: V) -> V:
    return builder.compare("slt", builder.bitcast(x, DType(f"int{x.dtype.bits}")), 0)


def _float_sign(builder: Builder[V], x: V) -> V:
    unit = builder.intrinsic("llvm.copysign", builder.like(x, 1), x)
    zero_or_nan = builder.instruction("fadd", x, 0.0)  # The sign of -0.0 is +0.0.
    return builder.select(builder.compare("one", x, 0), unit, zero_or_nan)


def _signed_sign(builder: Builder[V], x: V) -> V:
    return builder.intrinsic("llvm.smin", builder.intrinsic("llvm.smax", x, -1), 1)


def _unsigned_sign(builder: Builder[V], x: V) -> V:
    return builder.intrinsic("llvm.umin", x, 1)


def _negate(builder: Builder[V], x: V) -> V:
    return builder.instruction("sub", builder.like(x, 0), x)


def _signed_absolute(builder: Builder[V], x: V) -> V:
    return builder.intrinsic("llvm.smax", x, _negate(builder, x))


def _logical_not(builder: Builder[V], x: V) -> V:
    return builder.instruction("xor", builder.cast(x, DType.BOOL), True)


def _reciprocal(builder: Builder[V], x: V) -> V:
    return builder.instruction("fdiv", builder.like(x, 1), x)


# Integer division. Hardware traps on x / 0 and on INT_MIN / -1, where NumPy gives 0 and INT_MIN.


def _safe_divisor(builder: Builder[V], divisor: V) -> V:
    """`divisor`, with 1 in place of 0 and -1. All three leave the remainder 0."""
    if divisor.dtype.kind == "u":
        return builder.intrinsic("llvm.umax", divisor, 1)
    is_small = builder.compare("ule", builder.instruction("add", divisor, 1), 1)
    return builder.select(is_small, 1, divisor)


def _truncated_remainder(builder: Builder[V], x: V, divisor: V) -> V:
    opcode = "urem" if x.dtype.kind == "u" else "srem"
    return builder.instruction(opcode, x, _safe_divisor(builder, divisor))


def _was_rounded_up(builder: Builder[V], remainder: V, divisor: V) -> V:
    """Whether truncation went above the floor: the division is inexact, and the signs differ."""
    signs_differ = builder.compare("slt", builder.instruction("xor", remainder, divisor), 0)
    return builder.instruction("and", signs_differ, builder.compare("ne", remainder, 0))


def _signed_remainder(builder: Builder[V], x: V, divisor: V) -> V:
    remainder = _truncated_remainder(builder, x, divisor)
    wrapped = builder.instruction("add", remainder, divisor)
    return builder.select(_was_rounded_up(builder, remainder, divisor), wrapped, remainder)


def _signed_floor_divide(builder: Builder[V], x: V, divisor: V) -> V:
    safe = _safe_divisor(builder, divisor)
    quotient = builder.instruction("sdiv", x, safe)
    remainder = builder.instruction("sub", x, builder.instruction("mul", quotient, safe))
    excess = builder.cast(_was_rounded_up(builder, remainder, safe), x.dtype)
    floor = builder.instruction("sub", quotient, excess)
    # For the divisors 0 and -1, the product is the answer.
    product = builder.instruction("mul", x, divisor)
    return builder.select(builder.compare("eq", safe, divisor), floor, product)


def _unsigned_floor_divide(builder: Builder[V], x: V, divisor: V) -> V:
    quotient = builder.instruction("udiv", x, _safe_divisor(builder, divisor))
    return builder.select(builder.compare("eq", divisor, 0), 0, quotient)


# Float division. `frem` is C's `fmod`: exact, and called once for each lane, as NumPy calls it.


def _float_remainders(builder: Builder[V], x: V, divisor: V) -> tuple[V, V]:
    """The remainder with the sign of `x`, and whether its quotient is above the floor."""
    remainder = builder.instruction("frem", x, divisor)
    negatives = builder.compare("olt", remainder, 0), builder.compare("olt", divisor, 0)
    signs_differ = builder.instruction("xor", *negatives)
    return remainder, builder.instruction("and", signs_differ, builder.compare("one", remainder, 0))


def _float_remainder(builder: Builder[V], x: V, divisor: V) -> V:
    remainder, rounded_up = _float_remainders(builder, x, divisor)
    wrapped = builder.select(rounded_up, builder.instruction("fadd", remainder, divisor), remainder)
    return builder.intrinsic("llvm.copysign", wrapped, divisor)


def _float_floor_divide(builder: Builder[V], x: V, divisor: V) -> V:
    """Not floor(x / divisor), which can round up to a whole number: 1 // 0.1 is 9."""
    remainder, rounded_up = _float_remainders(builder, x, divisor)
    truncated = builder.instruction("fdiv", builder.instruction("fsub", x, remainder), divisor)
    nearly_whole = builder.instruction("fsub", truncated, builder.cast(rounded_up, x.dtype))
    floor = builder.intrinsic("llvm.floor", nearly_whole)
    fell_short = builder.compare("ogt", builder.instruction("fsub", nearly_whole, floor), 0.5)
    whole = builder.instruction("fadd", floor, builder.cast(fell_short, x.dtype))
    quotient = builder.instruction("fdiv", x, divisor)
    signed = builder.intrinsic("llvm.copysign", whole, quotient)
    return builder.select(builder.compare("oeq", divisor, 0), quotient, signed)


# Shifts. NumPy reads the count as unsigned, and a count past the width shifts every bit out.


def _logical_shift(opcode: str) -> Emit:
    def emit(builder: Builder[V], x: V, count: V) -> V:
        fits = builder.compare("ult", count, x.dtype.bits)
        return builder.select(fits, builder.instruction(opcode, x, count), 0)

    return emit


def _arithmetic_shift(builder: Builder[V], x: V, count: V) -> V:
    return builder.instruction("ashr", x, builder.intrinsic("llvm.umin", count, x.dtype.bits - 1))


def _square(opcode: str) -> Emit:
    return lambda builder, x: builder.instruction(opcode, x, x)


_ROWS = (
    _row("add", 2, 1, {"f": _opcode("fadd"), "iu": _opcode("add"), "b": _opcode("or")}),
    _row("subtract", 2, 1, {"f": _opcode("fsub"), "iu": _opcode("sub")}),
    _row("multiply", 2, 1, {"f": _opcode("fmul"), "iu": _opcode("mul"), "b": _opcode("and")}),
    _row("divide", 2, 6, {"f": _opcode("fdiv")}),
    _row(
        "floor_divide",
        2,
        60,
        {"f": _float_floor_divide, "i": _signed_floor_divide, "u": _unsigned_floor_divide},
    ),
    _row(
        "remainder",
        2,
        60,
        {"f": _float_remainder, "i": _signed_remainder, "u": _truncated_remainder},
    ),
    _row("fmod", 2, 60, {"f": _opcode("frem"), "iu": _truncated_remainder}),
    _row("negative", 1, 1, {"f": _opcode("fneg"), "iu": _negate}),
    _row("positive", 1, 0, {"iuf": _identity}),
    _row("absolute", 1, 1, {"f": _intrinsic("llvm.fabs"), "i": _signed_absolute, "bu": _identity}),
    _row("fabs", 1, 1, {"f": _intrinsic("llvm.fabs")}),
    _row("sign", 1, 3, {"f": _float_sign, "i": _signed_sign, "u": _unsigned_sign}),
    _row("square", 1, 1, {"f": _square("fmul"), "iu": _square("mul")}),
    _row("reciprocal", 1, 6, {"f": _reciprocal}),
    _row("sqrt", 1, 8, {"f": _intrinsic("llvm.sqrt")}),
    _extremum("maximum", "max", keeps_nan=True),
    _extremum("minimum", "min", keeps_nan=True),
    _extremum("fmax", "max", keeps_nan=False),
    _extremum("fmin", "min", keeps_nan=False),
    _rounding("floor"),
    _rounding("ceil"),
    _rounding("trunc"),
    _row("rint", 1, 1, {"f": _intrinsic("llvm.rint")}),
    _row("copysign", 2, 1, {"f": _intrinsic("llvm.copysign")}),
    _row("signbit", 1, 1, {"f": _sign_bit}, DType.BOOL),
    _row("isnan", 1, 1, {"f": _is_nan, "biu": _always(False)}, DType.BOOL),
    _row("isinf", 1, 2, {"f": _against_infinity("oeq"), "biu": _always(False)}, DType.BOOL),
    _row("isfinite", 1, 2, {"f": _against_infinity("olt"), "biu": _always(True)}, DType.BOOL),
    _comparison("equal", "oeq", "eq", "eq"),
    _comparison("not_equal", "une", "ne", "ne"),
    _comparison("less", "olt", "slt", "ult"),
    _comparison("less_equal", "ole", "sle", "ule"),
    _comparison("greater", "ogt", "sgt", "ugt"),
    _comparison("greater_equal", "oge", "sge", "uge"),
    _logical("logical_and", "and"),
    _logical("logical_or", "or"),
    _logical("logical_xor", "xor"),
    _row("logical_not", 1, 1, {"biuf": _logical_not}, DType.BOOL),
    _row("bitwise_and", 2, 1, {"biu": _opcode("and")}),
    _row("bitwise_or", 2, 1, {"biu": _opcode("or")}),
    _row("bitwise_xor", 2, 1, {"biu": _opcode("xor")}),
    _row("invert", 1, 1, {"biu": lambda builder, x: builder.instruction("xor", x, -1)}),
    _row("left_shift", 2, 2, {"iu": _logical_shift("shl")}),
    _row("right_shift", 2, 2, {"i": _arithmetic_shift, "u": _logical_shift("lshr")}),
    _library("exp", 1, 15),
    _library("expm1", 1, 20),
    _library("log", 1, 20),
    _library("log1p", 1, 25),
    _library("tanh", 1, 20),
    _library("erf", 1, 25),
    _library("sin", 1, 25),
    _library("cos", 1, 25),
    # Not of integers: a negative exponent is an error there, which a kernel cannot raise.
    _library("power", 2, 90),
    ElementwiseOp(
        name="where",
        arity=3,
        cost=1,
        reference=lambda *operands: np.where(*operands)[()],
        emit=lambda builder, *operands: builder.select(*operands),
        result_type=_where_type,
    ),
)

OPS: dict[str, ElementwiseOp] = {op.name: op for op in _ROWS}
