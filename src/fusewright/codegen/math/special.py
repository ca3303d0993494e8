"""The functions of `scipy.special`: erf, erfc, ndtr, expit and logit."""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.codegen.math import coefficients
from fusewright.codegen.math.exponential import EXP_IS_ZERO, LOG_2, reduce, small_expm1
from fusewright.codegen.math.logarithm import log1p
from fusewright.codegen.math.pairs import exact_product
from fusewright.codegen.math.primitives import ldexp_or_zero
from fusewright.codegen.math.vector import (
    Vector,
    at_most,
    copysign,
    from_exponent,
    multiply_add,
    polynomial,
    round_product,
    select,
)

_ERF_IS_ONE = {32: 4.0, 64: 6.0}  # By float width.


def erf(x: Vector) -> Vector:
    """erf(a) = -expm1(log(erfc(a))), for a = |x|.

    The logarithm is nearly a parabola, so one polynomial serves from 0 to where erf reaches 1.
    """
    a = at_most(abs(x), _ERF_IS_ONE[x.width])
    log_erfc = -multiply_add(a, polynomial(a, coefficients.ERF[x.width]), a)
    n, biased = round_product(log_erfc, 1 / LOG_2, offset=x.format.bias)
    r = multiply_add(n, -LOG_2, log_erfc)  # One piece, as in tanh.
    scale = from_exponent(biased)
    return copysign(multiply_add(scale, small_expm1(r), scale - 1), x)


def erfc(x: Vector) -> Vector:
    a = abs(x)
    tail = _gaussian_tail(a, -a, a / (a + 2), multiply_add(a, 2, 1), coefficients.ERFC[x.width])
    return select(x < 0, 2 - tail, tail)


def ndtr(x: Vector) -> Vector:
    """Not erfc(-x / sqrt(2)) / 2, where the rounding of that quotient would cost x^2 ulp."""
    a = abs(x)
    divisor = multiply_add(a, 2, 2)
    tail = _gaussian_tail(a, a * -0.5, a / (a + 3), divisor, coefficients.NDTR[x.width])
    return select(x > 0, 1 - tail, tail)


def _gaussian_tail(
    a: Vector, factor: Vector, t: Vector, divisor: Vector, table: Sequence[float]
) -> Vector:
    """exp(a * factor) (1 + t P(t - 1/2)) / divisor, where t goes from 0 to 1 as `a` grows.

    The divisor has most of the shape of the tail, so P is small, and its errors count for little.
    """
    exponent, error = exact_product(a, factor)
    n, r = reduce(exponent, error)
    growth, shape = small_expm1(r), t * polynomial(t - 0.5, table)
    both = multiply_add(growth, shape, shape) + growth
    return ldexp_or_zero((both + 1) / divisor, n, exponent < EXP_IS_ZERO[a.width])


def expit(x: Vector) -> Vector:
    """1 / (1 + exp(-x)), from exp(-|x|), which cannot overflow."""
    exponent = -abs(x)
    n, r = reduce(exponent)
    small = ldexp_or_zero(small_expm1(r) + 1, n, exponent < EXP_IS_ZERO[x.width])
    return select(x < 0, small, 1) / (small + 1)


def logit(x: Vector) -> Vector:
    """log(x / (1 - x)) = +-log(1 + |2x - 1| / p), where p is the smaller of x and 1 - x."""
    lead = multiply_add(x, 2, -1)
    p = select(lead > 0, 1 - x, x + 0.0)  # The sum makes -0.0 positive.
    is_subnormal = p < x.format.smallest_normal  # Then the quotient could overflow.
    scaled = log1p(abs(lead) / select(is_subnormal & (p > 0), p * 2.0**x.width, p))
    return copysign(scaled + select(is_subnormal, x.width * LOG_2, x.like(0)), lead)
