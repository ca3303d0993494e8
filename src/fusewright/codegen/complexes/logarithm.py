"""Logarithms: log|z| + i arg(z).

Near the unit circle, log|z| depends on digits of x^2 + y^2 that one float does not hold. So that
sum is a pair, whose logarithm is log(high) + low / high.
"""

from __future__ import annotations

import math
from fractions import Fraction

from fusewright.codegen.complexes.pairs import LOG_2, LOG_10, Pair
from fusewright.codegen.complexes.parts import Parts, is_infinite, is_zero, larger_size, real
from fusewright.codegen.math.vector import Vector, multiply_add, select

_SAFE = 2.0**400
_SHIFT = 700


def scale_for_squares(x: Vector, y: Vector) -> Parts:
    """2^-n and n, such that x^2 + y^2 is far from both ends of the range when scaled."""
    size = larger_size(x, y)
    is_huge, is_tiny = size > _SAFE, size < 1 / _SAFE
    scale = select(is_huge, 2.0**-_SHIFT, select(is_tiny, x.like(2.0**_SHIFT), 1))
    return scale, select(is_huge, _SHIFT, select(is_tiny, x.like(-_SHIFT), 0))


def _log(x: Pair, y: Vector) -> Parts:
    scale, exponent = scale_for_squares(x.high, y)
    square = x.scaled(scale) * x.scaled(scale) + Pair.product(y * scale, y * scale)
    twice = real("log", square.high) + square.low / square.high
    size = multiply_add(exponent, math.log(2), twice * 0.5)
    size = select(is_zero(square.high), -math.inf, size)
    return select(is_infinite(x.high) | is_infinite(y), math.inf, size), real("arctan2", y, x.high)


def log(x: Vector, y: Vector) -> Parts:
    return _log(Pair.of(x), y)


def log1p(x: Vector, y: Vector) -> Parts:
    return _log(Pair.sum(x, x.like(1)), y)


def _in_base(x: Vector, y: Vector, log_of_base: Fraction) -> Parts:
    # Both pieces of the factor are positive, so that infinities and zeros keep their signs.
    high = math.nextafter(float(1 / log_of_base), 0)
    low = float(1 / log_of_base - Fraction(high))
    first, second = (multiply_add(part, high, part * low) for part in log(x, y))
    return first, second


def log2(x: Vector, y: Vector) -> Parts:
    return _in_base(x, y, LOG_2)


def log10(x: Vector, y: Vector) -> Parts:
    return _in_base(x, y, LOG_10)
