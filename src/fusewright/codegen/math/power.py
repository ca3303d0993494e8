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
from fusewright.codegen.math.control import redo_where
from fusewright.codegen.math.exponential import EXP_IS_INFINITE, EXP_IS_ZERO, LOG_2
from fusewright.codegen.math.logarithm import decompose
from fusewright.codegen.math.pairs import Pair, add, exact_product, multiply, ordered_sum
from fusewright.codegen.math.primitives import fix_logarithm, ldexp
from fusewright.codegen.math.vector import (
    Vector,
    at_least,
    at_most,
    copysign,
    from_exponent,
    multiply_add,
    polynomial,
    round_product,
    select,
)
from fusewright.ir.core.dtypes import DType

# Taylor's, for log2((1 + s) / (1 - s)) / s in s^2, and for 2^r.
_LOG2_SERIES = [2 / LOG_2 / (2 * k + 1) for k in range(7)]
_EXP2_SERIES = [LOG_2**k / math.factorial(k) for k in range(9)]


def power(x: Vector, y: Vector) -> Vector:
    # Any larger exponent, infinity included, is also even and gives the same 0, 1 or infinity.
    y = at_least(at_most(y, 2.0**64), -(2.0**64))
    base = abs(x)
    if x.width == 32:
        result = _narrow_power(base, y)
    else:
        high, low = _precise_log(base)
        product, error = exact_product(y, fix_logarithm(high, base))
        result = _precise_exp(product, multiply_add(y, low, error))

    def with_special_cases() -> list[Vector]:
        is_fraction = _is_fraction(y)
        is_odd = _is_fraction(y * 0.5) & ~is_fraction
        signed = select(is_odd, copysign(result, x), result)
        signed = select(is_fraction & (x < 0) & (base < math.inf), math.nan, signed)
        return [select(x.equals(1) | y.equals(0), 1, signed)]

    is_special = (x.as_bits().compare("slt", 0)) | result.compare("uno", result)
    return redo_where(is_special, [result], with_special_cases)[0]


def _narrow_power(x: Vector, y: Vector) -> Vector:
    """In float64, but with series only as long as a float32 needs. No step can overflow."""
    wide = DType.FLOAT64
    field, f = decompose(x)
    exponent = fix_logarithm(field * -(2.0**-x.format.fraction_bits), x)
    f = f.cast(wide)
    s = f / (f + 2)
    logarithm = multiply_add(s, polynomial(s * s, _LOG2_SERIES), exponent.cast(wide))
    product = at_least(at_most(y.cast(wide) * logarithm, 160), -160)
    n, biased = round_product(product, 1, offset=product.format.bias)
    return (polynomial(product - n, _EXP2_SERIES) * from_exponent(biased)).cast(DType.FLOAT32)


def _is_fraction(y: Vector) -> Vector:
    return y.intrinsic("llvm.trunc").compare("one", y)


def _precise_log(x: Vector) -> Pair:
    """log(x) to about 64 bits, by the series of `log`: e log(2) + 2s + s^3 (2/3 + z P(z))."""
    exponent, f = decompose(x)
    divisor, divisor_error = ordered_sum(f.like(2), f)
    quotient = f / divisor
    product, product_error = exact_product(quotient, divisor)
    remainder = multiply_add(-quotient, divisor_error, f - product - product_error)
    s = quotient, remainder / divisor

    z = multiply(s, s)
    rest = multiply_add(
        z[0],
        polynomial(z[0], coefficients.PRECISE_LOG[64]),
        float(Fraction(2, 3) - Fraction(2 / 3)),
    )
    odd_terms = multiply(multiply(z, s), ordered_sum(f.like(2 / 3), rest))
    of_fraction = add((s[0] * 2, s[1] * 2), odd_terms)

    high, low = (exponent * (-piece / 2**52) for piece in coefficients.LOG_2[64])
    return ordered_sum(*add((high, low), of_fraction))


def _precise_exp(high: Vector, low: Vector) -> Vector:
    """exp(high + low). The only sizeable error is that of the last addition."""
    clamped = at_least(at_most(high, EXP_IS_INFINITE[64]), EXP_IS_ZERO[64])
    low = select(clamped.equals(high), low, 0)
    n, _ = round_product(clamped, 1 / LOG_2)
    first, second = coefficients.LOG_2[64]
    r, r_error = ordered_sum(multiply_add(n, -first, clamped), multiply_add(n, -second, low))
    head, head_error = ordered_sum(r.like(1), r)
    tail = multiply_add(r_error, head, head_error)
    return ldexp(head + multiply_add(r * r, polynomial(r, coefficients.EXPM1[64]), tail), n)
