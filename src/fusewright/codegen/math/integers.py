"""The functions of integers that LLVM has no portable vector instruction for."""

from __future__ import annotations

import functools
import operator

from fusewright.codegen.emitter import Value
from fusewright.codegen.math.control import redo_where, repeat_while
from fusewright.codegen.math.vector import Vector, select
from fusewright.ir.core.dtypes import DType
from fusewright.targets import CpuTarget

_SHIFTER = 1.5 * 2**52
"""Near it, float64 values are 1 apart, and their low bits are those of an integer."""

_PAIRWISE = {
    4: ("sse2", "sse2.pmadd.wd"),
    8: ("avx2", "avx2.pmadd.wd"),
    16: ("avx512bw", "avx512.pmaddw.d.512"),
}
"""By the lanes: the feature, and its instruction that multiplies int16s and adds up each pair."""


def quotient(x: Vector, divisor: Vector) -> Vector:
    """Rounded toward 0. The divisor is neither 0 nor -1.

    Only floats can be divided by the vector. If a float has a few more digits than the operands,
    its quotient is never rounded up to the next whole number.
    """
    dtype = x.value.dtype

    def one_by_one() -> list[Vector]:
        return [x.instruction("sdiv" if dtype.kind == "i" else "udiv", divisor)]

    if x.value.lanes == 1 or not isinstance(x.builder.module.target, CpuTarget):
        return one_by_one()[0]
    if x.width < 64:
        floats = DType.FLOAT32 if x.width < 32 else DType.FLOAT64
        return (x.cast(floats) / divisor.cast(floats)).cast(dtype)
    shifter = x.wrap(x.builder.constant(_SHIFTER, DType.FLOAT64, x.value.lanes))
    bits, operands = shifter.as_bits(), [each.cast(DType.INT64) for each in (x, divisor)]
    top, bottom = ((each + bits).as_float() - shifter for each in operands)
    usual = (((top / bottom).intrinsic("llvm.trunc") + shifter).as_bits() - bits).cast(dtype)
    offset = 2**50 if dtype.kind == "i" else 0
    is_huge = (((operands[0] + offset) | (operands[1] + offset)) >> 51).cast(DType.BOOL)
    return redo_where(is_huge, [usual], one_by_one)[0]


def dot_pairs(x: Vector, y: Vector) -> Vector:
    """With VNNI, LLVM joins the instruction and the addition after it."""
    builder, lanes = x.builder, x.value.lanes
    feature, name = _PAIRWISE.get(lanes, ("", ""))
    if not (name and builder.module.target.has(feature)):
        return _dot_by_shifts(x, y, 16)
    halves = (_parts(each, DType.INT16) for each in (x, y))
    return x.wrap(builder.call(f"llvm.x86.{name}", DType.INT32, lanes, *halves))


def dot_quads(x: Vector, y: Vector) -> Vector:
    """LLVM puts the addition after it in place of the zero."""
    builder, target = x.builder, x.builder.module.target
    if (
        x.value.lanes != 4
        or not isinstance(target, CpuTarget)
        or target.word_dot != ("dot_quads", 8)
    ):
        return _dot_by_shifts(x, y, 8)
    operands = x.like(0).value, *(_parts(each, DType.INT8) for each in (x, y))
    return x.wrap(builder.call("llvm.aarch64.neon.sdot.v4i32.v16i8", DType.INT32, 4, *operands))


def _parts(x: Vector, dtype: DType) -> Value:
    count = x.value.lanes * 32 // dtype.bits
    return x.builder.value(dtype, count, f"bitcast {x.value.typed} to <{count} x i{dtype.bits}>")


def _dot_by_shifts(x: Vector, y: Vector, bits: int) -> Vector:
    parts = (
        [(v << by).instruction("ashr", 32 - bits) for v in (x, y)] for by in range(0, 32, bits)
    )
    return functools.reduce(operator.add, (left * right for left, right in parts))


def power(base: Vector, exponent: Vector) -> Vector:
    """By repeated squaring. The result wraps around."""

    def step(result: Vector, square: Vector, bits: Vector) -> list[Vector]:
        is_odd = (bits & 1).cast(DType.BOOL)
        return [select(is_odd, result * square, result), square * square, bits >> 1]

    start = base.like(1), base, exponent.frozen()
    return repeat_while(lambda _, __, bits: bits.cast(DType.BOOL), step, *start)[0]


def gcd(x: Vector, y: Vector) -> Vector:
    """Stein's method, since vectors have no division: the gcd of two odd numbers is that of the
    smaller and their difference, from which any factors of 2 can be dropped.
    """

    def step(odd: Vector, other: Vector) -> list[Vector]:
        low, high = _sorted(odd, select(other.cast(DType.BOOL), _odd_part(other), odd))
        return [low, high - low]

    low, high = _sorted(x.frozen(), y.frozen())
    odd, _ = repeat_while(lambda _, other: other.cast(DType.BOOL), step, _odd_part(high), low)
    return odd.instruction("shl", _trailing_zeros(low | high))


def _sorted(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    return a.intrinsic("llvm.umin", b), a.intrinsic("llvm.umax", b)


def _odd_part(x: Vector) -> Vector:
    return x.instruction("lshr", _trailing_zeros(x))


def _trailing_zeros(x: Vector) -> Vector:
    """0 for 0, since a shift by the whole width would be poison."""
    return (~x & (x - 1)).intrinsic("llvm.ctpop") & (x.width - 1)
