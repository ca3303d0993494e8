"""gammaln(x) = log(|Gamma(x)|).

With t = x - floor(x), one polynomial gives 1 / Gamma(1 + t), and Gamma(x + 1) = x Gamma(x) leads
from there to x. For 3.25 that is Gamma(x) = 2.25 * 1.25 * Gamma(1.25). The result is 0 at 1 and at
2, so the quotient is kept in twice the precision until its logarithm is taken. From 8 on,
Stirling's series takes over.
"""

from __future__ import annotations

import math

from fusewright.codegen.math import coefficients
from fusewright.codegen.math.control import Vectors, redo_where, repeat_while
from fusewright.codegen.math.logarithm import log_in_parts
from fusewright.codegen.math.pairs import Pair, exact_product, multiply, ordered_sum
from fusewright.codegen.math.vector import (
    Vector,
    at_least,
    at_most,
    multiply_add,
    polynomial,
    select,
)

_LARGE = 8

# By float width. Past minus this, the terms of the reflection formula no longer cancel.
_FAR = {32: 16, 64: 32}


def gammaln(x: Vector) -> Vector:
    x = x.frozen()  # An undefined lane must not keep a loop going.
    usual = _of_positive(abs(x))
    (result,) = redo_where(x < 0, [usual], lambda: [_of_negative(x, usual)])
    return select(abs(x) < math.inf, result, x)


def _of_positive(x: Vector) -> Vector:
    is_large, small = x >= _LARGE, at_most(x, _LARGE)
    inverse = _times(_inverse_gamma(_fraction(small)), at_most(small, 1))
    factors = at_least(small - 1, 1)
    for step in range(2, _LARGE - 1):
        factors *= at_least(small - step, 1)

    # 1 / Gamma(x) is the quotient times 1 + error. For a large x, the division gives 1 / x.
    quotient = select(is_large, 1, inverse[0]) / select(is_large, x, factors)
    product, product_error = exact_product(quotient, factors)
    error = (inverse[0] - product - product_error + inverse[1]) / inverse[0]
    high, low = log_in_parts(select(is_large, x, quotient))
    near = select(x.equals(0), math.inf, 0 - (high + (low + error)))

    # Half of (x - 1/2) (log(x) - 1) + the series, so that no part overflows before the whole.
    series = quotient * polynomial(quotient * quotient, coefficients.STIRLING[x.width])
    rest = multiply_add(series, 0.5, (math.log(2 * math.pi) - 1) / 4)
    half = multiply_add(x, 0.5, -0.25)
    return select(is_large, multiply_add(half, high - 1, multiply_add(half, low, rest)) * 2, near)


def _of_negative(x: Vector, of_magnitude: Vector) -> Vector:
    """1 / |Gamma(x)| is |x (x + 1) ... t| / Gamma(1 + t).

    Far from 0 it is Gamma(|x|) |x sin(pi t) / pi|, and that sine over pi is
    t (1 - t) / (Gamma(1 + t) Gamma(2 - t)).
    """
    t, is_far = _fraction(x), x < -_FAR[x.width]

    def step(left: Vector, high: Vector, low: Vector) -> Vectors:
        return at_least(left - 1, 0), *_times((high, low), select(left > 0, left, 1))

    first = select(is_far, x * t * (t - 1) * _inverse_gamma(1 - t)[0], t)
    start = select(is_far, 0, -x), first, x.like(0)
    _, *factors = repeat_while(lambda left, *_: left > 0, step, *start)
    inverse, error = multiply((factors[0], factors[1]), _inverse_gamma(t))
    high, low = log_in_parts(inverse)
    total = select(is_far, of_magnitude, 0) + (high + (low + error / inverse))
    return select(t.equals(0), math.inf, -total)


def _fraction(x: Vector) -> Vector:
    return x - x.intrinsic("llvm.floor")


def _inverse_gamma(t: Vector) -> Pair:
    """1 / Gamma(1 + t) = 1 + p / 2 + p P(t - 1/2), where p = t (1 - t) and P is small."""
    p, p_error = exact_product(t, 1 - t)
    shape = polynomial(t - 0.5, coefficients.INVERSE_GAMMA[t.width])
    rest = multiply_add(p, shape, p_error * 0.5)
    head, head_error = ordered_sum(t.like(1), p * 0.5)
    return ordered_sum(head, rest + head_error)


def _times(pair: Pair, factor: Vector) -> Pair:
    high, error = exact_product(pair[0], factor)
    return high, multiply_add(pair[1], factor, error)
