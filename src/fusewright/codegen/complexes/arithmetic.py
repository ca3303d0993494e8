"""Products, quotients, signs and square roots, in either precision."""

from __future__ import annotations

import math

from fusewright.codegen.complexes.parts import (
    Parts,
    choose,
    is_infinite,
    is_zero,
    larger_size,
    real,
)
from fusewright.codegen.math.vector import Vector, copysign, multiply_add, select


def _scale(x: Vector, y: Vector, power: float = 1) -> Vector:
    """A power of 4 that moves x + iy away from both ends of the range, to the given power."""
    size, bias, digits = larger_size(x, y), x.format.bias, x.format.fraction_bits + 1
    if_not_huge = select(size < 2.0 ** (digits - bias), x.like(4.0 ** (digits * power)), 1)
    return select(size > 2.0 ** (bias - 3), 16.0**-power, if_not_huge)


def multiply(a: Vector, b: Vector, c: Vector, d: Vector) -> Parts:
    """It fuses the operations that NumPy's vector loops fuse."""
    return multiply_add(a, c, -(b * d)), multiply_add(a, d, b * c)


def _smith(c: Vector, d: Vector) -> tuple[Vector, Vector, Vector]:
    """Whether d is the larger part, the smaller over the larger, and (c^2 + d^2) / the larger."""
    is_steep = abs(c) < abs(d)
    small, large = choose(is_steep, (c, d), (d, c))
    ratio = small / large
    return is_steep, ratio, multiply_add(small, ratio, large)


def divide(a: Vector, b: Vector, c: Vector, d: Vector) -> Parts:
    """Smith's method, which squares nothing, on operands scaled so that no sum overflows."""
    above, below = _scale(a, b), _scale(c, d)
    factor = below * _scale(a, b, -1)
    is_steep, ratio, divisor = _smith(c * below, d * below)
    numerator, a, b = (a, b), a * above, b * above  # Scaling can turn a small part into 0.
    minor, major = choose(is_steep, (a, b), (b, -a)), choose(is_steep, (b, -a), (a, b))
    x, y = (one * ratio + other for one, other in zip(minor, major, strict=True))
    by_zero = is_zero(c) & is_zero(d)
    (x, y), divisor = choose(by_zero, numerator, (x, y)), select(by_zero, 0, divisor)
    return x / divisor * factor, y / divisor * factor


def reciprocal(c: Vector, d: Vector) -> Parts:
    scale = _scale(c, d)
    is_steep, ratio, divisor = _smith(c * scale, d * scale)
    x, y = choose(is_steep, (ratio, -1), (c.like(1), -ratio))
    return x / divisor * scale, y / divisor * scale


def sign(x: Vector, y: Vector) -> Parts:
    """z / |z|. One infinite part gives the direction, and two give none."""
    scale = _scale(x, y)
    size = real("hypot", x * scale, y * scale)
    unit = choose(is_zero(size), (0, 0), (x * scale / size, y * scale / size))
    unit = choose(is_infinite(x), (copysign(x.like(1), x), 0), unit)
    unit = choose(is_infinite(y), (0, copysign(y.like(1), y)), unit)
    return choose(is_infinite(x) & is_infinite(y), (math.nan, math.nan), unit)


def sqrt(x: Vector, y: Vector) -> Parts:
    """The larger part is sqrt((|x| + |z|) / 2), where nothing cancels. Their product is y / 2."""
    scale = _scale(x, y)
    total = abs(x) * scale + real("hypot", x * scale, y * scale)
    large = (total * 0.5).intrinsic("llvm.sqrt") * _scale(x, y, -0.5)
    small = select(is_zero(large), 0, abs(y) / (large + large))
    large, small = choose(is_infinite(y), (math.inf, math.inf), (large, small))
    first, second = choose(x < 0, (small, large), (large, small))
    return first, copysign(second, y)
