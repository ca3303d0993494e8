"""The inverse functions, by the formulas of Kahan's "Branch cuts for complex elementary functions".

Each is worked out in the first quadrant, where nothing cancels, and then given its signs.
"""

from __future__ import annotations

import math

from fusewright.codegen.complexes.arithmetic import sqrt
from fusewright.codegen.complexes.pairs import Pair
from fusewright.codegen.complexes.parts import (
    Parts,
    choose,
    is_infinite,
    is_zero,
    larger_size,
    real,
)
from fusewright.codegen.math.vector import Vector, copysign, multiply_add, select

_HUGE = 2.0**400
"""Far past where 1 is nothing beside z, and short of where z^2 overflows."""


def _arcsine(x: Vector, y: Vector) -> Parts:
    """d and |h|, where arcsin(z) = arctan2(x, d) + ih.

    With p = sqrt(1 - z) and q = sqrt(1 + z), d is Re(pq) and sinh(h) is Im(conj(p) q).
    """
    a, b = abs(x), abs(y)
    is_huge = larger_size(a, b) > _HUGE
    scale = select(is_huge, a.like(0.25), 1)
    p, q = sqrt(1 - a * scale, b * scale), sqrt(a * scale + 1, b * scale)
    across = select(is_huge, b, multiply_add(p[0], q[0], p[1] * q[1]))
    height = real("arcsinh", multiply_add(p[0], q[1], p[1] * q[0]))
    height += select(is_huge, a.like(math.log(4)), 0)
    return select(is_zero(x), 1, across), select(is_infinite(x) | is_infinite(y), math.inf, height)


def arcsin(x: Vector, y: Vector) -> Parts:
    across, height = _arcsine(x, y)
    return real("arctan2", x, across), copysign(height, y)


def arccos(x: Vector, y: Vector) -> Parts:
    across, height = _arcsine(x, y)
    return real("arctan2", across, x), copysign(height, -y)


def arccosh(x: Vector, y: Vector) -> Parts:
    across, height = _arcsine(x, y)
    return height, copysign(real("arctan2", across, x), y)


def arctanh(x: Vector, y: Vector) -> Parts:
    """log1p(4x / ((1 - x)^2 + y^2)) / 4 + i arctan2(2y, 1 - x^2 - y^2) / 2."""
    a, b = abs(x), abs(y)
    gap, square = Pair.sum(a.like(1), -a), Pair.product(b, b)
    first = real("log1p", a * 4 / (gap * gap + square).high) * 0.25
    second = real("arctan2", b + b, (gap * Pair.sum(a.like(1), a) - square).high) * 0.5
    # Right beside the pole y^2 underflows, and far away the result is 1 / z + i pi / 2.
    is_at_pole = a.equals(1) & (b < 1 / _HUGE)
    at_pole = (math.log(2) - real("log", b)) * 0.5, select(is_zero(b), b, math.pi / 4)
    size = real("hypot", a * 0.5, b * 0.5)
    far = (
        select(is_infinite(size), 0, a * 0.25 / size / size),
        select(b.compare("uno", b), b, math.pi / 2),
    )
    first, second = choose(size > _HUGE, far, choose(is_at_pole, at_pole, (first, second)))
    return select(is_zero(x), x, copysign(first, x)), copysign(second, y)
