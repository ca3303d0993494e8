"""Quotients that are whole, and remainders."""

from __future__ import annotations

from fusewright.ir.op_table.builder import Builder, V
from fusewright.ir.op_table.rows import library, magnitude, row

# Integer division. Hardware traps on x / 0 and on INT_MIN / -1, where NumPy gives 0 and INT_MIN.


def _safe_divisor(builder: Builder[V], divisor: V) -> V:
    """`divisor`, with 1 in place of 0 and -1. All three leave the remainder 0."""
    if divisor.dtype.kind == "u":
        return builder.intrinsic("llvm.umax", divisor, 1)
    is_small = builder.compare("ule", builder.instruction("add", divisor, 1), 1)
    return builder.select(is_small, 1, divisor)


def _truncated_remainder(builder: Builder[V], x: V, divisor: V) -> V:
    safe = _safe_divisor(builder, divisor)
    quotient = builder.math("quotient", x, safe)
    return builder.instruction("sub", x, builder.instruction("mul", quotient, safe))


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
    quotient = builder.math("quotient", x, safe)
    remainder = builder.instruction("sub", x, builder.instruction("mul", quotient, safe))
    excess = builder.cast(_was_rounded_up(builder, remainder, safe), x.dtype)
    floor = builder.instruction("sub", quotient, excess)
    # For the divisors 0 and -1, the product is the answer.
    product = builder.instruction("mul", x, divisor)
    return builder.select(builder.compare("eq", safe, divisor), floor, product)


def _unsigned_floor_divide(builder: Builder[V], x: V, divisor: V) -> V:
    quotient = builder.math("quotient", x, _safe_divisor(builder, divisor))
    return builder.select(builder.compare("eq", divisor, 0), 0, quotient)


def _gcd(builder: Builder[V], x: V, y: V) -> V:
    divisor = builder.math("unsigned_gcd", magnitude(builder, x), magnitude(builder, y))
    return builder.cast(divisor, x.dtype)


def _lcm(builder: Builder[V], x: V, y: V) -> V:
    a, b = magnitude(builder, x), magnitude(builder, y)
    quotient = _unsigned_floor_divide(builder, a, _gcd(builder, a, b))
    return builder.cast(builder.instruction("mul", quotient, b), x.dtype)


# Float division, by NumPy's steps from the exact `fmod`.


def _float_remainders(builder: Builder[V], x: V, divisor: V) -> tuple[V, V]:
    """The remainder with the sign of `x`, and whether its quotient is above the floor."""
    remainder = builder.math("fmod", x, divisor)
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


ROWS = (
    row(
        "floor_divide",
        2,
        60,
        {"f": _float_floor_divide, "i": _signed_floor_divide, "u": _unsigned_floor_divide},
    ),
    row(
        "remainder",
        2,
        60,
        {"f": _float_remainder, "i": _signed_remainder, "u": _truncated_remainder},
    ),
    row("fmod", 2, 60, {"f": library("fmod"), "iu": _truncated_remainder}),
    row("gcd", 2, 200, {"iu": _gcd}),
    row("lcm", 2, 260, {"iu": _lcm}),
)
