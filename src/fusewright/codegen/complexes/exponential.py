"""exp and the hyperbolic functions: something that grows with x, times cos(y) or sin(y)."""

from __future__ import annotations

import math

from fusewright.codegen.complexes.pairs import LOG_2, Pair
from fusewright.codegen.complexes.parts import Parts, choose, is_finite, is_infinite, is_zero, real
from fusewright.codegen.math.vector import Vector, at_most, copysign, multiply_add, select

_STEP = 600
_EXP_STEP = 3.7730203009299397e260
_EXP_OVERFLOWS = 709
_EXP2_OVERFLOWS = 1023
_TANH_IS_ONE = 22.0
_SMALL_ANGLE = 2.0**-18


def on_circle(angle: Pair) -> Parts:
    """The cosine and the sine. The low part of an angle past 2^35 is too large, and is dropped."""
    cosine, sine = real("cos", angle.high), real("sin", angle.high)
    turn = select(abs(angle.low) < _SMALL_ANGLE, angle.low, 0)
    sag = turn * turn * -0.5
    return cosine + (cosine * sag - sine * turn), sine + (sine * sag + cosine * turn)


def _split(x: Vector, limit: float, factor: float) -> tuple[Vector, Parts]:
    """A smaller x, and two factors to make up for it, as exp(x) overflows before exp(x) sin(y)."""
    first, second = x > limit, x > limit + _STEP
    rest = x - select(second, 2 * _STEP, select(first, x.like(_STEP), 0))
    return rest, (select(first, x.like(factor), 1), select(second, x.like(factor), 1))


def _grown(wave: Vector, factors: Parts, size: Vector) -> Vector:
    """Their product, in which an exact zero wins against an infinity or a NaN."""
    zero = (wave.as_bits() ^ size.as_bits()).as_float()
    product = wave * factors[0] * factors[1] * size
    return select(is_zero(wave) | is_zero(size), copysign(wave.like(0), zero), product)


def _cosine(x: Vector, y: Vector, cosine: Vector) -> Vector:
    """An infinity in an unknown direction is (inf, NaN)."""
    return select(is_infinite(x) & ~is_finite(y), 1, cosine)


def _spiral(x: Vector, y: Vector, circle: Parts, factors: Parts, size: Vector) -> Parts:
    first, second = (
        wave * factors[0] * factors[1] * size for wave in (_cosine(x, y, circle[0]), circle[1])
    )
    vanishes = x.equals(-math.inf) & ~is_finite(y)
    return first, select(is_zero(y) | vanishes, copysign(y.like(0), y), second)


def exp(x: Vector, y: Vector) -> Parts:
    rest, factors = _split(x, _EXP_OVERFLOWS, _EXP_STEP)
    return _spiral(x, y, (real("cos", y), real("sin", y)), factors, real("exp", rest))


def exp2(x: Vector, y: Vector) -> Parts:
    rest, factors = _split(x, _EXP2_OVERFLOWS, 2.0**_STEP)
    log_2 = Pair.of(y).like(LOG_2)
    angle = Pair.product(y, log_2.high)
    circle = on_circle(Pair(angle.high, multiply_add(y, log_2.low, angle.low)))
    return _spiral(x, y, circle, factors, real("exp2", rest))


def expm1(x: Vector, y: Vector) -> Parts:
    """Near a zero, the real part is expm1(x) cos(y) - sin(y)^2 / (1 + cos(y))."""
    rest, factors = _split(x, _EXP_OVERFLOWS, _EXP_STEP)
    cosine, sine = real("cos", y), real("sin", y)
    first, second = _spiral(x, y, (cosine, sine), factors, real("exp", rest))
    near = multiply_add(real("expm1", x), cosine, -(sine * sine / (cosine + 1)))
    return select((abs(x) < 1.25) & (cosine > 0), near, first - 1), second


def _hyperbolas(x: Vector) -> tuple[Vector, Vector, Parts]:
    rest, factors = _split(abs(x), _EXP_OVERFLOWS, _EXP_STEP)
    return real("cosh", rest), copysign(real("sinh", rest), x), factors


def sinh(x: Vector, y: Vector) -> Parts:
    even, odd, factors = _hyperbolas(x)
    first = _grown(_cosine(x, y, real("cos", y)), factors, odd)
    return first, _grown(real("sin", y), factors, even)


def cosh(x: Vector, y: Vector) -> Parts:
    even, odd, factors = _hyperbolas(x)
    first = _grown(_cosine(x, y, real("cos", y)), factors, even)
    return first, _grown(real("sin", y), factors, odd)


def tanh(x: Vector, y: Vector) -> Parts:
    """(s sqrt(1 + s^2) + i sin(y) cos(y)) / (s^2 + cos(y)^2), for s = sinh(x). Nothing cancels."""
    a = at_most(abs(x), _TANH_IS_ONE)
    s, cosine = real("sinh", a), real("cos", y)
    square = Pair.product(s, s)
    divisor = square + Pair.product(cosine, cosine)
    first = ((square + 1).sqrt() * s / divisor).high
    # Past the limit only the imaginary part changes, falling as exp(-2x).
    second = (Pair.product(real("sin", y), cosine) / divisor).high * real("exp", (a - abs(x)) * 2)
    is_far = is_infinite(x) & ~is_finite(y)
    first, second = choose(is_far, (1, copysign(y.like(0), y)), (first, second))
    return select(is_zero(x), x, copysign(first, x)), select(is_zero(y), y, second)
