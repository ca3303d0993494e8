"""power(x, y) = exp(y log(x)).

An absolute error in y log(x) becomes a relative error of the result, and that product can be in
the hundreds. So it needs about ten bits more than the result has: float32 is computed in float64,
and float64 in pairs (high, low) that stand for their exact sum. Powers that a float can hold,
such as 3^2, then come out exactly.
"""

from __future__ import annotations

import math
from fractions import Fraction

from fusewright.codegen.math import coefficients
from fusewright.codegen.math.exponential import EXP_IS_INFINITE, EXP_IS_ZERO, LOG_2, exp
from fusewright.codegen.math.logarithm import decompose, log
from fusewright.codegen.math.primitives import fix_logarithm, ldexp
from fusewright.codegen.math.vector import (
    Vector,
    at_least,
    at_most,
    copysign,
    multiply_add,
    polynomial,
    round_product,
    select,
)
from fusewright.ir.dtypes import DType

Pair = tuple[Vector, Vector]


def power(x: Vector, y: Vector) -> Vector:
    # Any larger exponent, infinity included, is also even and gives the same 0, 1 or infinity.
    y = at_least(at_most(y, 2.0**64), -(2.0**64))
    base = abs(x)
    if x.width == 32:
        result = exp(y.cast(DType.FLOAT64) * log(base.cast(DType.FLOAT64))).cast(DType.FLOAT32)
    else:
        high, low = _precise_log(base)
        product, error = _exact_product(y, fix_logarithm(high, base))
        result = _precise_exp(product, multiply_add(y, low, error))

    is_fraction = _is_fraction(y)
    is_odd = _is_fraction(y * 0.5) & (is_fraction ^ True)
    result = select(is_odd, copysign(result, x), result)
    result = select(is_fraction & (x < 0) & (base < math.inf), math.nan, result)
    return select(x.compare("oeq", 1) | y.compare("oeq", 0), 1, result)


def _is_fraction(y: Vector) -> Vector:
    return y.intrinsic("llvm.trunc").compare("one", y)


def _exact_sum(large: Vector, small: Vector) -> Pair:
    """The rounded sum and its rounding error. |large| >= |small|, unless it is 0."""
    total = large + small
    return total, small - (total - large)


def _exact_product(a: Vector, b: Vector) -> Pair:
    """The rounded product and its rounding error."""
    product = a * b
    if a.has_fma:
        return product, multiply_add(a, b, -product)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(x: Vector) -> Pair:
    """Two floats of 26 bits whose sum is x. The product of two such floats is exact."""
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


def _multiply(a: Pair, b: Pair) -> Pair:
    high, error = _exact_product(a[0], b[0])
    return high, multiply_add(a[0], b[1], multiply_add(a[1], b[0], error))


def _add(large: Pair, small: Pair) -> Pair:
    high, error = _exact_sum(large[0], small[0])
    return high, error + (large[1] + small[1])


def _precise_log(x: Vector) -> Pair:
    """log(x) to about 64 bits, by the series of `log`: e log(2) + 2s + s^3 (2/3 + z P(z))."""
    exponent, f = decompose(x)
    divisor, divisor_error = _exact_sum(f.like(2), f)
    quotient = f / divisor
    product, product_error = _exact_product(quotient, divisor)
    remainder = multiply_add(-quotient, divisor_error, f - product - product_error)
    s = quotient, remainder / divisor

    z = _multiply(s, s)
    rest = multiply_add(
        z[0],
        polynomial(z[0], coefficients.PRECISE_LOG[64]),
        float(Fraction(2, 3) - Fraction(2 / 3)),
    )
    odd_terms = _multiply(_multiply(z, s), _exact_sum(f.like(2 / 3), rest))
    of_fraction = _add((s[0] * 2, s[1] * 2), odd_terms)

    high, low = (exponent * (-piece / 2**52) for piece in coefficients.LOG_2[64])
    return _exact_sum(*_add((high, low), of_fraction))


def _precise_exp(high: Vector, low: Vector) -> Vector:
    """exp(high + low). The only sizeable error is that of the last addition."""
    clamped = at_least(at_most(high, EXP_IS_INFINITE[64]), EXP_IS_ZERO[64])
    low = select(clamped.compare("oeq", high), low, 0)
    n, _ = round_product(clamped, 1 / LOG_2)
    first, second = coefficients.LOG_2[64]
    r, r_error = _exact_sum(multiply_add(n, -first, clamped), multiply_add(n, -second, low))
    head, head_error = _exact_sum(r.like(1), r)
    tail = multiply_add(r_error, head, head_error)
    return ldexp(head + multiply_add(r * r, polynomial(r, coefficients.EXPM1[64]), tail), n)
