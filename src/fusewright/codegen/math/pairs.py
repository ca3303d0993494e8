"""Arithmetic in twice the precision, on pairs (high, low) that stand for their exact sum."""

from __future__ import annotations

from fusewright.codegen.math.vector import Vector, multiply_add

Pair = tuple[Vector, Vector]


def ordered_sum(large: Vector, small: Vector) -> Pair:
    """The rounded sum and its rounding error. |large| >= |small|, unless it is 0."""
    total = large + small
    return total, small - (total - large)


def exact_sum(a: Vector, b: Vector) -> Pair:
    """The rounded sum and its rounding error, whichever operand is larger."""
    total = a + b
    gained = total - a
    return total, (a - (total - gained)) + (b - gained)


def exact_product(a: Vector, b: Vector) -> Pair:
    """The rounded product and its rounding error."""
    product = a * b
    if a.has_fma:
        return product, multiply_add(a, b, -product)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(x: Vector) -> Pair:
    """Two floats of half the bits whose sum is x. The product of two such floats is exact."""
    spread = x * (2.0 ** (x.format.fraction_bits // 2 + 1) + 1)
    high = spread - (spread - x)
    return high, x - high


def multiply(a: Pair, b: Pair) -> Pair:
    high, error = exact_product(a[0], b[0])
    return high, multiply_add(a[0], b[1], multiply_add(a[1], b[0], error))


def add(large: Pair, small: Pair) -> Pair:
    high, error = ordered_sum(large[0], small[0])
    return high, error + (large[1] + small[1])
