"""Values with operators, so that a formula in the math library looks like the formula."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fusewright.codegen.emitter import Emitter, Value
from fusewright.ir.core.dtypes import DType, Number


@dataclass(frozen=True, slots=True)
class Format:
    """An IEEE 754 layout: a sign bit, the exponent plus `bias`, and `fraction_bits` bits."""

    floats: DType
    integers: DType
    fraction_bits: int
    bias: int

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)


_FORMATS = {
    32: Format(DType.FLOAT32, DType.INT32, fraction_bits=23, bias=127),
    64: Format(DType.FLOAT64, DType.INT64, fraction_bits=52, bias=1023),
}


@dataclass(frozen=True, slots=True, eq=False)
class Vector:
    """A value with any number of lanes. Each operator emits one instruction."""

    builder: Emitter
    value: Value

    @property
    def width(self) -> int:
        """The bits in an element: the key to a table of coefficients."""
        return self.value.dtype.bits

    @property
    def format(self) -> Format:
        return _FORMATS[self.width]

    @property
    def has_fma(self) -> bool:
        return self.builder.module.target.has_fma

    def wrap(self, value: Value) -> Vector:
        return Vector(self.builder, value)

    def like(self, operand: Operand) -> Vector:
        """`operand` as a vector. A number takes the type of this one."""
        if isinstance(operand, Vector):
            return operand
        return self.wrap(self.builder.like(self.value, operand))

    def cast(self, dtype: DType) -> Vector:
        return self.wrap(self.builder.cast(self.value, dtype))

    def as_bits(self) -> Vector:
        return self.wrap(self.builder.bitcast(self.value, self.format.integers))

    def as_float(self) -> Vector:
        return self.wrap(self.builder.bitcast(self.value, self.format.floats))

    def instruction(self, opcode: str, *others: Operand) -> Vector:
        return self.wrap(self.builder.instruction(opcode, self.value, *map(_plain, others)))

    def intrinsic(self, name: str, *others: Operand) -> Vector:
        return self.wrap(self.builder.intrinsic(name, self.value, *map(_plain, others)))

    def compare(self, predicate: str, other: Operand) -> Vector:
        return self.wrap(self.builder.compare(predicate, self.value, _plain(other)))

    def equals(self, other: Operand) -> Vector:
        return self.compare("oeq", other)

    def frozen(self) -> Vector:
        """The same, but with some fixed value in a lane that a masked load left undefined."""
        return self.instruction("freeze")

    def _arithmetic(self, opcode: str, other: Operand) -> Vector:
        return self.instruction(f"f{opcode}" if self.value.dtype.is_float else opcode, other)

    def __add__(self, other: Operand) -> Vector:
        return self._arithmetic("add", other)

    def __sub__(self, other: Operand) -> Vector:
        return self._arithmetic("sub", other)

    def __rsub__(self, other: Number) -> Vector:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Vector:
        return self._arithmetic("mul", other)

    def __truediv__(self, other: Operand) -> Vector:
        return self.instruction("fdiv", other)

    def __neg__(self) -> Vector:
        return self.instruction("fneg")

    def __abs__(self) -> Vector:
        return self.intrinsic("llvm.fabs")

    def __lt__(self, other: Operand) -> Vector:
        return self.compare("olt", other)

    def __gt__(self, other: Operand) -> Vector:
        return self.compare("ogt", other)

    def __ge__(self, other: Operand) -> Vector:
        return self.compare("oge", other)

    def __invert__(self) -> Vector:
        return self ^ -1

    def __and__(self, other: Operand) -> Vector:
        return self.instruction("and", other)

    def __or__(self, other: Operand) -> Vector:
        return self.instruction("or", other)

    def __xor__(self, other: Operand) -> Vector:
        return self.instruction("xor", other)

    def __lshift__(self, count: int) -> Vector:
        return self.instruction("shl", count)

    def __rshift__(self, count: int) -> Vector:
        """Shifts in zeros."""
        return self.instruction("lshr", count)


Operand = Vector | Number


def _plain(operand: Operand) -> Value | Number:
    return operand.value if isinstance(operand, Vector) else operand


def select(condition: Vector, if_true: Operand, if_false: Operand) -> Vector:
    builder = condition.builder
    return condition.wrap(builder.select(condition.value, _plain(if_true), _plain(if_false)))


def at_most(x: Vector, limit: float) -> Vector:
    """min(x, limit). A NaN stays a NaN."""
    return select(x > limit, limit, x)


def at_least(x: Vector, limit: float) -> Vector:
    """max(x, limit). A NaN stays a NaN."""
    return select(x < limit, limit, x)


def copysign(magnitude: Vector, sign: Vector) -> Vector:
    return magnitude.intrinsic("llvm.copysign", sign)


def sqrt(x: Vector) -> Vector:
    return x.intrinsic("llvm.sqrt")


def multiply_add(a: Vector, b: Operand, c: Operand) -> Vector:
    """a * b + c, rounded once if the target can. Callers must be accurate enough either way."""
    # Not `llvm.fmuladd`, which leaves LLVM free to round differently in different places.
    return a.intrinsic("llvm.fma", b, c) if a.has_fma else a * b + c


def polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    """Horner's rule. The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


def round_product(x: Vector, factor: float, offset: int = 0) -> tuple[Vector, Vector]:
    """n = round(x * factor) as a float, and an integer whose low bits hold n + offset.

    Float32 values near 1.5 * 2^23 are 1 apart, so adding that number rounds to an integer and
    leaves it in the low bits: 5.3 + 0xC00000 is 0xC00005. |n| must be well below 2^22.
    """
    shifter = 1.5 * 2**x.format.fraction_bits + offset
    shifted = multiply_add(x, factor, shifter)
    return shifted - shifter, shifted.as_bits()


def from_exponent(biased: Vector) -> Vector:
    """2^n, from an integer whose low bits hold n + bias. The other bits are shifted out."""
    return (biased << biased.format.fraction_bits).as_float()
