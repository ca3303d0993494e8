"""arctan, arctan2, arcsin and arccos."""

from __future__ import annotations

import math

from fusewright.codegen.math import coefficients
from fusewright.codegen.math.vector import (
    Vector,
    copysign,
    multiply_add,
    polynomial,
    select,
    sqrt,
)


def arctan(x: Vector) -> Vector:
    return copysign(_radians(*_angle(abs(x), x.like(1))), x)


def arctan2(y: Vector, x: Vector) -> Vector:
    octants, rest = _angle(abs(y), abs(x))
    return copysign(_radians(*_mirror(x.as_bits().compare("slt", 0), 4, octants, rest)), y)


def _angle(y: Vector, x: Vector) -> tuple[Vector, Vector]:
    """The angle of a point in the first quadrant, as a whole number of octants and a small rest.

    The rest is measured from an axis or from the diagonal, and so is 0 for a point on one.
    """
    is_steep = y > x
    low, high = select(is_steep, x, y), select(is_steep, y, x)
    scale = select(high > 1, 0.5, high.like(1))  # Keeps a sum finite.
    is_diagonal = (low * scale * 2 >= high * scale) & (high > 0)  # Then low - high is exact.
    rise = select(is_diagonal, (low - high) * scale, low)
    run = select(is_diagonal, multiply_add(low, scale, high * scale), high)
    t = select(low.equals(high), 0, rise / run)  # Two zeros, or two infinities, have no quotient.
    z = t * t
    rest = multiply_add(t * z, polynomial(z, coefficients.ARCTAN[t.width]), t)
    return _mirror(is_steep, 2, select(is_diagonal, 1, t.like(0)), rest)


def _mirror(mask: Vector, total: int, octants: Vector, rest: Vector) -> tuple[Vector, Vector]:
    """In the lanes of `mask`, what the angle leaves of `total` octants."""
    return select(mask, total - octants, octants), select(mask, -rest, rest)


def _radians(octants: Vector, rest: Vector) -> Vector:
    return multiply_add(octants, math.pi / 4, rest)


def arcsin(x: Vector) -> Vector:
    is_large, angle = _small_arcsin(abs(x))
    return copysign(select(is_large, multiply_add(angle, -2, math.pi / 2), angle), x)


def arccos(x: Vector) -> Vector:
    is_large, angle = _small_arcsin(abs(x))
    signed = copysign(angle, x)
    near_an_end = multiply_add(signed, 2, select(x < 0, math.pi, x.like(0)))
    return select(is_large, near_an_end, math.pi / 2 - signed)


def _small_arcsin(a: Vector) -> tuple[Vector, Vector]:
    """Whether `a` is over 1/2. If so, arcsin(sqrt((1 - a) / 2)), or half of arccos(a).

    Otherwise, arcsin(a).
    """
    is_large = a > 0.5
    z = select(is_large, multiply_add(a, -0.5, 0.5), a * a)
    s = select(is_large, sqrt(z), a)
    return is_large, multiply_add(s * z, polynomial(z, coefficients.ARCSIN[a.width]), s)
