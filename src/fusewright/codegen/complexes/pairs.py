"""Numbers of about 104 bits, as the sums of two float64 values, with operators."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

from fusewright.codegen.math.pairs import exact_product, exact_sum, multiply, ordered_sum
from fusewright.codegen.math.vector import Vector, select, sqrt

PI = Fraction("3.1415926535897932384626433832795028841972")
LOG_2 = Fraction("0.6931471805599453094172321214581765680755")
LOG_10 = Fraction("2.3025850929940456840179914546843642076011")


@dataclass(frozen=True, slots=True, eq=False)
class Pair:
    """`high` is the number rounded, and `low` is the rest. An infinity turns into NaN."""

    high: Vector
    low: Vector

    @staticmethod
    def of(x: Vector) -> Pair:
        return Pair(x, x.like(0))

    @staticmethod
    def product(a: Vector, b: Vector) -> Pair:
        return Pair(*exact_product(a, b))

    @staticmethod
    def sum(a: Vector, b: Vector) -> Pair:
        return Pair(*exact_sum(a, b))

    def like(self, operand: Operand) -> Pair:
        if isinstance(operand, Pair):
            return operand
        if isinstance(operand, Vector):
            return Pair.of(operand)
        high = float(operand)
        return Pair(self.high.like(high), self.high.like(float(operand - Fraction(high))))

    def scaled(self, factor: Vector | float) -> Pair:
        """Times a power of two, or its negative."""
        return Pair(self.high * factor, self.low * factor)

    def unless(self, condition: Vector, other: Pair) -> Pair:
        high = select(condition, other.high, self.high)
        return Pair(high, select(condition, other.low, self.low))

    def __neg__(self) -> Pair:
        return Pair(-self.high, -self.low)

    def __add__(self, operand: Operand) -> Pair:
        other = self.like(operand)
        total = Pair.sum(self.high, other.high)
        return _rounded(total.high, total.low + (self.low + other.low))

    def __sub__(self, operand: Operand) -> Pair:
        return self + -self.like(operand)

    def __mul__(self, operand: Operand) -> Pair:
        other = self.like(operand)
        return _rounded(*multiply((self.high, self.low), (other.high, other.low)))

    def __truediv__(self, other: Pair) -> Pair:
        quotient = self.high / other.high
        return _rounded(quotient, (self - other * quotient).high / other.high)

    def sqrt(self) -> Pair:
        root = sqrt(self.high)
        step = (self - Pair.product(root, root)).high / (root + root)
        return _rounded(root, select(root > 0, step, 0))


Operand = Pair | Vector | Fraction | int


def _rounded(large: Vector, small: Vector) -> Pair:
    return Pair(*ordered_sum(large, small))
