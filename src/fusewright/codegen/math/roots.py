"""cbrt and hypot. Both are exact where they can be, as for cbrt(27) and hypot(3, 4)."""

from __future__ import annotations

import math

from fusewright.codegen.math import coefficients
from fusewright.codegen.math.logarithm import decompose
from fusewright.codegen.math.vector import (
    Vector,
    copysign,
    from_exponent,
    multiply_add,
    polynomial,
    round_product,
    select,
    sqrt,
)


def cbrt(x: Vector) -> Vector:
    """With |x| = 8^n m, the root is 2^n cbrt(m): a guess y, and one step of Halley's method."""
    a, bits = abs(x), x.format.fraction_bits
    exponent, f = decompose(a)
    n, biased = round_product(exponent, -1 / (3 * 2**bits), offset=x.format.bias)
    left_over = multiply_add(exponent, -(2.0**-bits), n * -3)

    def scaled(value: Vector, base: float) -> Vector:
        """value * base^left_over, where that power is -1, 0 or 1."""
        return value * select(left_over < 0, 1 / base, select(left_over > 0, base, x.like(1)))

    m = scaled(f + 1, 2)
    shifter = 1.5 * 2 ** (bits // 2 + 1)  # Leaves y half of its bits, so that y * y is exact.
    y = scaled(polynomial(f, coefficients.CBRT[x.width]), 2 ** (1 / 3)) + shifter - shifter
    excess = multiply_add(y * y, y, -m)
    root = multiply_add(-y, excess / multiply_add(m, 3, excess + excess), y)
    return select((a > 0) & (a < math.inf), copysign(root * from_exponent(biased), x), x)


def hypot(x: Vector, y: Vector) -> Vector:
    """Huge and tiny operands are scaled, so that the larger square is a normal number."""
    a, b = abs(x), abs(y)
    limit = 2.0 ** (3 * (x.format.bias + 1) // 8)
    is_huge, is_tiny = a + b > limit, a + b < 1 / limit

    def scale(factor: float) -> Vector:
        return select(is_huge, 1 / factor, select(is_tiny, factor, x.like(1)))

    x, y = x * scale(limit**2), y * scale(limit**2)
    length = sqrt(multiply_add(x, x, y * y)) * scale(limit**-2)
    return select(a.equals(math.inf) | b.equals(math.inf), math.inf, length)  # Even beside a NaN.
