"""exp, and the functions that are built on it: expm1, tanh and erf.

All write x = n log(2) + r with n whole and |r| <= log(2) / 2, so that exp(x) = 2^n exp(r).
For x = 10, n is 14 and r is 0.296: exp(10) = 16384 * 1.344.
"""

from __future__ import annotations

import math

from fusewright.codegen.math import coefficients
from fusewright.codegen.math.primitives import ldexp, ldexp_or_zero
from fusewright.codegen.math.vector import (
    Vector,
    at_least,
    at_most,
    copysign,
    from_exponent,
    multiply_add,
    polynomial,
    round_product,
)

LOG_2 = math.log(2)

# By float width, a point past which the result no longer changes.
EXP_IS_INFINITE = {32: 89.0, 64: 710.0}
EXP_IS_ZERO = {32: -104.0, 64: -746.0}
_EXPM1_IS_MINUS_ONE = {32: -18.0, 64: -38.0}
_TANH_IS_ONE = {32: 10.0, 64: 20.0}
_ERF_IS_ONE = {32: 4.0, 64: 6.0}


def _reduce(x: Vector) -> tuple[Vector, Vector]:
    """n and r. The subtraction cancels most of x, so it needs log(2) to more than one float."""
    n, _ = round_product(x, 1 / LOG_2)
    for piece in coefficients.LOG_2[x.width]:
        x = multiply_add(n, -piece, x)
    return n, x


def _small_expm1(r: Vector) -> Vector:
    return multiply_add(r * r, polynomial(r, coefficients.EXPM1[r.width]), r)


def exp(x: Vector) -> Vector:
    n, r = _reduce(at_most(x, EXP_IS_INFINITE[x.width]))
    vanishes = x < EXP_IS_ZERO[x.width]  # Common: a softmax is masked with -inf or -1e10.
    return ldexp_or_zero(polynomial(r, (1, *coefficients.EXP[x.width])), n, vanishes)


def expm1(x: Vector) -> Vector:
    """exp(x) - 1 = 2^n (expm1(r) + 1 - 2^-n), where nothing cancels for n = 0."""
    n, r = _reduce(at_least(at_most(x, EXP_IS_INFINITE[x.width]), _EXPM1_IS_MINUS_ONE[x.width]))
    # 2^-64 is as good as 0 next to 1, and unlike 2^-n it always has a normal exponent.
    _, negated = round_product(at_most(n, 64), -1, offset=x.format.bias)
    return copysign(ldexp(_small_expm1(r) + (1 - from_exponent(negated)), n), x)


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


def erf(x: Vector) -> Vector:
    """erf(a) = -expm1(log(erfc(a))), for a = |x|.

    The logarithm is nearly a parabola, so one polynomial serves from 0 to where erf reaches 1.
    """
    a = at_most(abs(x), _ERF_IS_ONE[x.width])
    log_erfc = -multiply_add(a, polynomial(a, coefficients.ERF[x.width]), a)
    n, biased = round_product(log_erfc, 1 / LOG_2, offset=x.format.bias)
    r = multiply_add(n, -LOG_2, log_erfc)  # One piece, as in tanh.
    scale = from_exponent(biased)
    return copysign(multiply_add(scale, _small_expm1(r), scale - 1), x)
