"""The hyperbolic functions and their inverses."""

from __future__ import annotations

import math

from fusewright.codegen.math import coefficients
from fusewright.codegen.math.exponential import EXP_IS_INFINITE, LOG_2, reduce
from fusewright.codegen.math.logarithm import log1p
from fusewright.codegen.math.primitives import ldexp
from fusewright.codegen.math.vector import (
    Vector,
    at_most,
    copysign,
    from_exponent,
    multiply_add,
    polynomial,
    round_product,
    select,
    sqrt,
)

_TANH_IS_ONE = {32: 10.0, 64: 20.0}  # By float width.


def sinh(x: Vector) -> Vector:
    return copysign(_half_sum(abs(x), sign=-1), x)


def cosh(x: Vector) -> Vector:
    return _half_sum(abs(x), sign=1)


def _half_sum(a: Vector, sign: int) -> Vector:
    """(exp(a) + sign * exp(-a)) / 2, with no division, and no overflow before the last step.

    With a = n log(2) + r and w = sign * 4^-n, it is 2^(n - 1) ((1 + w) cosh(r) + (1 - w) sinh(r)).
    """
    n, r = reduce(at_most(a, EXP_IS_INFINITE[a.width] + 1))
    _, biased = round_product(at_most(n, 32), -2, offset=a.format.bias)  # 4^-32 is as good as 0.
    even, odd = (multiply_add(from_exponent(biased), factor, 1) for factor in (sign, -sign))
    z = r * r
    sinh_r = multiply_add(r * z, polynomial(z, coefficients.SINH[a.width]), r)
    cosh_tail = z * polynomial(z, coefficients.COSH[a.width])
    return ldexp(even + multiply_add(odd, sinh_r, even * cosh_tail), n - 1)


def tanh(x: Vector) -> Vector:
    """tanh(a) = (exp(2a) - 1) / (exp(2a) + 1), for a = |x|.

    With 2a = n log(2) + 2r and u = r coth(r), exp(2r) = (u + r) / (u - r). The division that tanh
    needs anyway absorbs that one, and u is even, so its polynomial has half the terms:

        tanh(a) = top / (top + u - r),  where top = (2^n - 1) / 2 * (u + r) + r.
    """
    a = at_most(abs(x), _TANH_IS_ONE[x.width])
    n, biased = round_product(a, 2 / LOG_2, offset=x.format.bias)
    # One piece of log(2) is enough: its error grows with n, but its effect shrinks as 2^-n.
    r = multiply_add(n, -LOG_2 / 2, a)
    u = polynomial(r * r, (1, *coefficients.COTH[x.width]))
    top = multiply_add(multiply_add(from_exponent(biased), 0.5, -0.5), u + r, r)
    return copysign(top / (top + (u - r)), x)


def arcsinh(x: Vector) -> Vector:
    """log(a + sqrt(a^2 + 1)), with the 1 taken out of the root so that nothing cancels."""
    a = abs(x)
    square = a * a
    return copysign(_log_of_growth(a + square / (sqrt(square + 1) + 1), a), x)


def arccosh(x: Vector) -> Vector:
    """log(x + sqrt(x^2 - 1)), in terms of t = x - 1."""
    t = x - 1
    return select(x < 1, math.nan, _log_of_growth(t + sqrt(multiply_add(t, t, t + t)), x))


def _log_of_growth(growth: Vector, a: Vector) -> Vector:
    """log(1 + growth), or log(2a), which is the same, where the square of `a` might overflow."""
    is_large = a > 2.0 ** (a.width - 2)
    return log1p(select(is_large, a, growth)) + select(is_large, LOG_2, a.like(0))


def arctanh(x: Vector) -> Vector:
    a = abs(x)
    return copysign(log1p((a + a) / (1 - a)) * 0.5, x)
